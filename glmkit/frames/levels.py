"""Making factors, and giving factors from different blocks or frames the same levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.arrays import Bools, Ints
from glmkit.frames.columns import Factor, Logical, Stored, code_type
from glmkit.frames.labels import LONG, Labels, label_order, number_label, pick_labels, sort_labels

LOGICAL_LEVELS = ("FALSE", "TRUE")
NO_CODES = np.empty(0, dtype=np.int8)


def renumber(codes: Ints, new_codes: Sequence[int] | Ints, count: int) -> Ints:
    """Replace code k by `new_codes[k]`, out of `count` levels. Missing rows stay missing."""
    table = np.full(len(new_codes) + 1, -1, dtype=code_type(count))
    table[:-1] = new_codes
    return table[codes]


def text_factor(codes: Ints, labels: Sequence[str | None]) -> Factor:
    """Text with its levels sorted. Labels may repeat, and None stands for missing."""
    distinct = [label for label in dict.fromkeys(labels) if label is not None]
    order = label_order(distinct)
    new_codes = np.argsort(order)
    if len(distinct) < len(labels):
        code_of: dict[str | None, int] = dict(zip(distinct, new_codes.tolist(), strict=True))
        new_codes = np.array([code_of.get(label, -1) for label in labels])
    levels = tuple(map(distinct.__getitem__, order))
    return Factor(renumber(codes, new_codes, len(levels)), levels, text=True)


def as_factor(column: Stored, zone: str | None = None) -> Factor:
    """Any column as categories. Numbers are sorted, and with a `zone` they are times."""
    if isinstance(column, Factor):
        return column
    if isinstance(column, Logical):
        return Factor(column.codes, LOGICAL_LEVELS, declared=True, values=np.array([0.0, 1.0]))
    if column.dtype.kind in "iu" and len(column):
        low, high = int(column.min()), int(column.max())
        # Counting is several times quicker than hashing, and needs a short range.
        if 0 <= low <= high < max(len(column), 1000):
            codes = column.astype(np.intp, copy=False)
            present = np.bincount(codes) > 0
            keys = np.flatnonzero(present)
            return _keyed(renumber(codes, np.cumsum(present) - 1, len(keys)), Labels(keys, zone))
    codes, found = pd.factorize(column)
    keys, new_codes = _distinct(found)
    return _keyed(
        renumber(codes, new_codes, len(keys)), Labels(keys, zone, column.dtype == np.float32)
    )


def _keyed(codes: Ints, labels: Labels) -> Factor:
    return Factor(codes, labels, declared=True, values=labels.keys.astype(np.float64))


def _comparable(*parts: NDArray[Any]) -> list[NDArray[Any]]:
    """Keys in a dtype that they can share without rounding a long integer."""
    if len({part.dtype.kind for part in parts}) > 1 and any(map(has_long, parts)):
        return [part.astype(object) for part in parts]
    return list(parts)


def has_long(numbers: NDArray[Any]) -> bool:
    """Whether any of the numbers is too long for a float to tell it from the next."""
    return bool(np.fmax.reduce(np.abs(numbers.astype(np.float64, copy=False)), initial=0) >= LONG)


def _distinct(numbers: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Sorted levels, and the level of each number. As in R, 0.1 + 0.2 is the level 0.3."""
    keys, codes = np.unique(numbers, return_inverse=True)
    if keys.dtype.kind != "f":
        return keys, codes
    is_new = np.ones(len(keys), dtype=bool)
    for at in np.flatnonzero(np.diff(keys) <= 1e-14 * np.abs(keys[1:])):
        is_new[at + 1] = number_label(keys[at]) != number_label(keys[at + 1])
    return keys[is_new], (np.cumsum(is_new) - 1)[codes]


def merge_levels(first: Factor, second: Factor) -> Factor:
    """A factor with no rows and the levels of both, sorted unless their order was stated."""
    if not first.count or not second.count:
        return second if second.count else first
    if isinstance(first.labels, Labels) and isinstance(second.labels, Labels):
        keys, _ = _distinct(np.concatenate(_comparable(first.labels.keys, second.labels.keys)))
        return _keyed(NO_CODES, replace(first.labels, keys=keys))
    if first.levels == second.levels:
        return first
    labels = list(dict.fromkeys(first.levels + second.levels))
    values = None
    if first.values is not None and second.values is not None:
        value = dict(
            zip(first.levels + second.levels, [*first.values, *second.values], strict=True)
        )
        if all(np.all(np.diff(part) > 0) for part in (first.values, second.values)):
            labels.sort(key=value.__getitem__)
        values = np.array([value[label] for label in labels])
    elif all(
        not part.declared or list(part.levels) in (sorted(part.levels), sort_labels(part.levels))
        for part in (first, second)
    ):
        labels = sort_labels(labels)
    return replace(first, labels=tuple(labels), values=values)


def match_levels(factor: Factor, known: Factor) -> Ints:
    """The position of each of a factor's levels among the known ones, or -1."""
    found = np.full(factor.count, -1)
    if isinstance(factor.labels, Labels) and isinstance(known.labels, Labels):
        keys, wanted = _comparable(known.labels.keys, factor.labels.keys)
        found = pd.Index(keys).get_indexer(pd.Index(wanted))
    unmatched = np.flatnonzero(found < 0)
    if len(unmatched):
        position = {label.strip(): code for code, label in enumerate(known.levels)}
        position.update({label: code for code, label in enumerate(known.levels)})
        found[unmatched] = [
            position.get(label, position.get(label.strip(), -1))
            for label in pick_labels(factor.labels, unmatched)
        ]
    return found


def recode(factor: Factor, known: Factor) -> Factor:
    """Code a factor by the known levels. Any others follow them, for the caller to judge."""
    if factor.labels is known.labels:
        return known.with_codes(factor.codes)
    new_codes = match_levels(factor, known)
    others = np.flatnonzero(new_codes < 0)
    if len(others):
        new_codes[others] = known.count + np.arange(len(others))
        labels = known.levels + tuple(pick_labels(factor.labels, others))
        known = replace(known, labels=labels, values=None)
    return known.with_codes(renumber(factor.codes, new_codes, known.count))


def keep_levels(factor: Factor, positions: Ints) -> Factor:
    """The factor with only these levels, in this order. Rows at other levels become missing."""
    new_codes = np.full(factor.count, -1)
    new_codes[positions] = np.arange(len(positions))
    return replace(
        factor,
        codes=renumber(factor.codes, new_codes, len(positions)),
        labels=pick_labels(factor.labels, positions),
        values=None if factor.values is None else factor.values[positions],
    )


def levels_present(factor: Factor, rows: slice | Ints = slice(None)) -> Bools:
    """Which levels occur in these rows."""
    # The first rows usually show every level, which spares a pass over the rest.
    first = factor.codes[rows][:4096] if isinstance(rows, slice) else factor.codes[rows[:4096]]
    present = np.zeros(factor.count + 1, dtype=bool)
    present[first.astype(np.intp)] = True
    if len(first) == 4096 and not present[:-1].all():
        present[factor.codes[rows]] = True
    return present[:-1]
