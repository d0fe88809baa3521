"""One factor from several columns: `interaction`, `a:b` and `paste`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from glmkit.formula.factors import levels_of, missing_as_level, to_factor
from glmkit.formula.steps import Vector, combine, operation
from glmkit.formula.values import Value, categories, known_levels
from glmkit.frames import Factor
from glmkit.frames.labels import CrossedLabels
from glmkit.frames.levels import text_factor


def _pair(first: Factor, second: Factor, separator: str, lexical: bool = False) -> Factor:
    """The combinations that occur. The first factor varies fastest, unless `lexical`."""
    fast, slow = (second, first) if lexical else (first, second)
    keys = fast.codes + fast.count * slow.codes.astype(np.int64)
    present = (fast.codes >= 0) & (slow.codes >= 0)
    pairs = categories(keys[present])
    codes = np.full(len(keys), -1, dtype=pairs.codes.dtype)
    codes[present] = pairs.codes
    found = np.asarray(pairs.values, dtype=np.int64)
    labels = CrossedLabels(
        found, fast=fast.labels, slow=slow.labels, separator=separator, slow_first=lexical
    )
    return Factor(codes, labels)


@operation("interaction")
def _known_pair(
    left: Value, right: Value, levels: tuple[Factor, Factor], separator: str, lexical: bool
) -> Factor:
    return _pair(known_levels(left, levels[0]), known_levels(right, levels[1]), separator, lexical)


@operation("as_nominal")
def _unordered(x: Value) -> Factor:
    return replace(categories(x), declared=False, values=None)


def cross(x: Vector, others: Sequence[Vector], separator: str, *, lexical: bool) -> Vector:
    """A factor of the combinations that occur in any block."""
    x = to_factor(x)
    for other in map(to_factor, others):
        label, levels = f"{x.label}:{other.label}", (levels_of(x), levels_of(other))
        learnt: dict[str, Any] = {"levels": levels, "separator": separator, "lexical": lexical}
        x = combine("interaction", [x, other], label, probe=True, **learnt).then("as_nominal")
    return x


def _separator(sep: Vector | None, default: str) -> str:
    return default if sep is None else "".join(sep.texts())


def _interaction(
    x: Vector,
    *others: Vector,
    sep: Vector | None = None,
    drop: Vector | None = None,
    lex_order: Vector | None = None,
) -> Vector:
    lexical = lex_order is not None and lex_order.flag()
    return cross(x, others, _separator(sep, "."), lexical=lexical)


@operation("paste")
def _joined(*parts: Value, separator: str) -> Factor:
    # As in R, a missing value is pasted as the letters NA.
    factors = [missing_as_level(categories(part)) for part in parts]
    pairs = reduce(partial(_pair, separator=separator), factors)
    return text_factor(pairs.codes, pairs.levels)


def _paste(default: str, x: Vector, *others: Vector, sep: Vector | None = None) -> Vector:
    parts = [*map(to_factor, (x, *others))]
    label = f"paste({', '.join(part.label for part in parts)})"
    return combine("paste", parts, label, probe=True, separator=_separator(sep, default))


def _paste0(x: Vector, *others: Vector) -> Vector:
    return _paste("", x, *others)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "interaction": _interaction,
    "paste": partial(_paste, " "),
    "paste0": _paste0,
}
