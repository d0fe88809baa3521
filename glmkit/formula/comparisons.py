"""What may be compared with what. A test that no row could meet would keep or drop them all."""

from __future__ import annotations

import operator

import numpy as np

from glmkit.errors import DataError
from glmkit.formula.dates import in_one_zone, refuse_unquoted
from glmkit.formula.factors import levels_of, refuse_absent, to_factor
from glmkit.formula.steps import Constant, Read, Vector
from glmkit.formula.values import Matrix, categories, missing_rows, numbers
from glmkit.frames import Factor, Logical
from glmkit.frames.levels import LOGICAL_LEVELS, has_long
from glmkit.frames.text import examples, spelt_numbers


def comparable(left: Vector, right: Vector, sign: str) -> list[Vector]:
    """The two sides of a comparison or of `%in%`, in forms that compare as the user means."""
    left, right = in_one_zone([left, right])
    left, right = (_comparable_with(left, right, sign), _comparable_with(right, left, sign))
    return [left.as_stored(), right.as_stored() if sign != "%in%" else right]


def _comparable_with(x: Vector, other: Vector, sign: str) -> Vector:
    if isinstance(x.step, Constant) or isinstance(x.kind, Matrix):
        return x
    equality = sign in ("==", "!=", "%in%")
    if x.zone is not None:
        refuse_unquoted(other)
    elif not isinstance(other.step, Constant):
        words = isinstance(x.kind, Factor) and spelt_numbers(x.kind.labels) is None
        if words and isinstance(other.kind, np.ndarray) and _has_values(other):
            raise DataError(
                f"{x.label} has labels, {examples(levels_of(x).labels[:5])}, and {other.label} "
                "has numbers. Code them alike."
            )
    elif isinstance(x.kind, Factor):
        if equality:
            refuse_absent(x, other)
    elif isinstance(other.kind, Factor):
        return _comparable_with_text(x, other.texts(), equality)
    elif equality and has_long(numbers(other.constant())):
        return _comparable_with_long_id(x, other)
    return x


def _has_values(x: Vector) -> bool:
    """A column that is all missing has the kind of numbers, whatever it was meant to hold."""
    return bool(x.reduce(lambda value: not missing_rows(value).all(), operator.or_))


def _comparable_with_text(x: Vector, texts: list[str], equality: bool) -> Vector:
    texts = [text for text in texts if text.strip()]
    if isinstance(x.kind, Logical):
        holds, suits = "TRUE and FALSE", {*texts} <= {*LOGICAL_LEVELS}
    elif (spelt := spelt_numbers(texts)) is not None:
        return to_factor(x) if equality and has_long(spelt) else x
    else:
        # A function may have made numbers of dates, which still compare with a quoted one.
        holds = "numbers"
        suits = not isinstance(x.step, Read) and all(text[0].isdigit() for text in texts)
    if not suits and _has_values(x):
        raise DataError(
            f"{x.label} holds {holds}, and cannot be compared with the text {examples(texts)}. "
            "Compare it with one of its own values."
        )
    return x


def _comparable_with_long_id(x: Vector, other: Vector) -> Vector:
    """Ids are compared as levels, which keep every digit."""
    if categories(other.constant()).labels.keys.dtype.kind != "f":  # type: ignore[attr-defined]
        return to_factor(x)
    if any(label.isdigit() and len(label) > 15 for label in levels_of(x).labels[-1:]):
        raise DataError(
            f"{other.label} is too long a number to keep its last digits. Put each id in quotes."
        )
    return x
