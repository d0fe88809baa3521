"""R's functions that make and rearrange factors. Their levels are learnt over all blocks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import DataError, FormulaError
from glmkit.formula.contrasts import Contrast
from glmkit.formula.limits import MAX_SEQUENCE
from glmkit.formula.statistics import extremes
from glmkit.formula.steps import Read, Vector, combine
from glmkit.formula.values import (
    NO_ROWS,
    Value,
    categories,
    conform,
    known_levels,
    numbers,
)
from glmkit.frames import Factor, Logical
from glmkit.frames.labels import Labels
from glmkit.frames.levels import (
    NO_CODES,
    keep_levels,
    levels_present,
    match_levels,
    merge_levels,
    renumber,
    text_factor,
)
from glmkit.frames.text import examples, parse_numbers

_POLYNOMIAL = Contrast("poly")


def levels_of(x: Vector) -> Factor:
    """The levels that a vector has, or would have as a factor."""
    if isinstance(x.kind, Factor | Logical):
        return categories(x.kind)
    if isinstance(x.step, Read):
        name = x.step.name
        return x.data.reduce(lambda frame: frame.factor(name)[NO_ROWS], merge_levels)
    return x.reduce(lambda value: categories(value)[NO_ROWS], merge_levels)


def to_factor(x: Vector) -> Vector:
    """Any vector as a factor, whose codes mean the same in every block."""
    return x if isinstance(x.kind, Factor) else _with_levels(x, levels_of(x))


def _with_levels(x: Vector, levels: Factor) -> Vector:
    if isinstance(x.step, Read):
        return replace(x, step=Read(x.step.name, levels), kind=levels)
    return x.then(conform, kind=levels)


def _used_levels(x: Vector) -> Vector:
    x = to_factor(x)
    present: Bools = x.reduce(lambda value: levels_present(categories(value)), operator.or_)
    if present.all():
        return x
    return x.then(_without_unused, levels=keep_levels(levels_of(x), np.flatnonzero(present)))


def _without_unused(x: Value, levels: Factor) -> Value:
    factor = categories(x)
    return conform(keep_levels(factor, np.flatnonzero(levels_present(factor))), levels)


def _restrict(x: Value, levels: Factor) -> Factor:
    factor = categories(x)
    return levels.with_codes(renumber(factor.codes, match_levels(factor, levels), levels.count))


def _rename(x: Value, old: Factor, new: Factor, new_codes: Ints) -> Factor:
    return new.with_codes(renumber(known_levels(x, old).codes, new_codes, new.count))


def _relabelled(x: Vector, labels: list[str], declared: bool) -> Vector:
    """Give each level a label. Levels given the same one merge."""
    old = levels_of(x)
    if len(labels) != old.count:
        raise FormulaError(
            f"It has {len(labels)} labels for {old.count} levels ({examples(old.labels[:5])})."
        )
    position = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    new = Factor(NO_CODES, tuple(position), old.ordered, declared)
    return x.then(_rename, old=old, new=new, new_codes=np.array([*map(position.get, labels)]))


def _factor(
    x: Vector,
    levels: Vector | None = None,
    labels: Vector | None = None,
    *,
    ordered: Vector | None = None,
) -> Vector:
    if levels is None:
        x = to_factor(x) if isinstance(x.kind, np.ndarray) else _used_levels(x)
    else:
        x, stated = to_factor(x), tuple(levels.texts())
        if len(set(stated)) < len(stated):
            raise FormulaError("Its levels repeat. List each one once.")
        values = numbers(levels.constant()) if isinstance(levels.kind, np.ndarray) else None
        values = None if values is None else values[~np.isnan(values)]
        wanted = Factor(NO_CODES, stated, declared=True, values=values)
        _refuse_misspelt_levels(levels_of(x), wanted)
        x = x.then(_restrict, levels=wanted)
    if labels is not None:
        texts, found = labels.texts(), levels_of(x)
        if len(texts) == 1 < found.count:
            texts = [f"{texts[0]}{number + 1}" for number in range(found.count)]
        x = _relabelled(x, texts, found.declared)
    x = _with_levels(x, replace(levels_of(x), text=False))
    return _as_ordered(x) if ordered is not None and ordered.flag() else x


def _refuse_misspelt_levels(found: Factor, wanted: Factor) -> None:
    """A value left out of `levels=` becomes missing, which a slip of case must not cause."""
    folded = {label.casefold(): label for label in wanted.labels}
    for code in np.flatnonzero(match_levels(found, wanted) < 0).tolist() if found.text else ():
        label = found.labels[code]
        if near := folded.get(label.strip().casefold()):
            raise DataError(f"The data have {label!r} where levels= has {near!r}. Make them agree.")


def _as_ordered(x: Vector) -> Vector:
    return replace(_with_levels(x, replace(levels_of(x), ordered=True)), contrast=_POLYNOMIAL)


def _ordered(x: Vector, levels: Vector | None = None, labels: Vector | None = None) -> Vector:
    return _as_ordered(_factor(x, levels, labels))


def _as_factor(x: Vector) -> Vector:
    return replace(_with_levels(x, replace(levels_of(x), text=False)), contrast=x.contrast)


def _droplevels(x: Vector) -> Vector:
    return replace(_used_levels(x), contrast=x.contrast)


def _level_position(levels: Factor, choice: Vector) -> int:
    """The level named by a label or, as in R, by its number."""
    if isinstance(choice.kind, np.ndarray):
        return choice.whole_number(1, levels.count) - 1
    labels = choice.texts()
    if len(labels) != 1 or labels[0] not in levels.levels:
        raise DataError(f"{choice.label} is not one of the levels {examples(levels.labels[:5])}.")
    return levels.levels.index(labels[0])


def _relevel(x: Vector, ref: Vector) -> Vector:
    x = to_factor(x)
    levels = levels_of(x)
    first = _level_position(levels, ref)
    moved = keep_levels(levels, np.append(first, np.delete(np.arange(levels.count), first)))
    declared = levels.declared or levels.count == 2
    return _with_levels(x, replace(moved, declared=declared, text=False))


def with_contrast(
    contrast: Contrast | None, x: Vector, levels: Vector | None = None, base: Vector | None = None
) -> Vector:
    """R's `C`, which also makes a factor of anything else, as in Python's formulas."""
    x = _as_factor(x) if levels is None else _factor(x, levels)
    if base is not None:
        found = levels_of(x)
        reference = found.labels[_level_position(found, base)]
        contrast = replace(contrast or Contrast(), base=reference)
        if contrast.scheme != "treatment":
            raise FormulaError("Only treatment contrasts have a base level.")
    return replace(x, contrast=contrast or x.contrast)


def _bin(x: Value, breaks: Floats, right: bool, closed: bool, levels: Factor) -> Factor:
    values = numbers(x)
    codes = np.searchsorted(breaks, values, side="left" if right else "right") - 1
    if closed:
        codes[values == breaks[0 if right else -1]] = 0 if right else levels.count - 1
    return levels.with_codes(renumber(codes, [*range(levels.count), -1], levels.count))


def _interval_labels(breaks: Floats, right: bool, closed: bool, digits: int) -> tuple[str, ...]:
    for precision in range(digits, 18):
        ends = [f"{end + 0.0:.{precision}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    if ends[0] == "-Inf" and ends[-1] == "Inf":
        ends[-1] = " Inf"  # R pads the two infinities to one width.
    labels = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if closed:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return tuple(labels)


def _cut(
    x: Vector,
    breaks: Vector,
    labels: Vector | None = None,
    include_lowest: Vector | None = None,
    right: Vector | None = None,
    dig_lab: Vector | None = None,
    ordered_result: Vector | None = None,
) -> Vector:
    edges = np.sort(numbers(breaks.constant()))
    if len(edges) == 1:
        low, high = extremes(x)
        edges = np.linspace(low, high, breaks.whole_number(2, MAX_SEQUENCE) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if len(edges) < 2 or not np.all(np.diff(edges) > 0):
        raise DataError("Its breaks are not distinct numbers. Use fewer, or wrap them in unique().")
    on_right = right is None or right.flag()
    closed = include_lowest is not None and include_lowest.flag()
    digits = 3 if dig_lab is None else dig_lab.whole_number(1, 17)
    levels = Factor(NO_CODES, _interval_labels(edges, on_right, closed, digits), declared=True)
    x = x.then(_bin, breaks=edges, right=on_right, closed=closed, levels=levels)
    if labels is not None:
        if labels.texts() == ["FALSE"]:
            return _as_numeric(x)
        x = _relabelled(x, labels.texts(), declared=True)
    return _as_ordered(x) if ordered_result is not None and ordered_result.flag() else x


def _pair_label(first: Sequence[str], second: Sequence[str], separator: str, key: int) -> str:
    return first[key % len(first)] + separator + second[key // len(first)]


def _pair(left: Value, right: Value, first: Factor, second: Factor, separator: str) -> Factor:
    low, high = known_levels(left, first).codes, known_levels(right, second).codes
    keys = low + first.count * high.astype(np.int64)
    present = (low >= 0) & (high >= 0)
    pairs = categories(keys[present])
    codes = np.full(len(keys), -1, dtype=pairs.codes.dtype)
    codes[present] = pairs.codes
    write = partial(_pair_label, first.labels, second.labels, separator)
    return Factor(codes, Labels(np.asarray(pairs.values, dtype=np.int64), write))


def _unordered(x: Value) -> Factor:
    return replace(categories(x), declared=False, values=None)


def interaction(
    x: Vector, *others: Vector, sep: Vector | None = None, drop: Vector | None = None
) -> Vector:
    """A factor of the combinations that occur, with the first variable varying fastest."""
    separator = "." if sep is None else "".join(sep.texts())
    x = to_factor(x)
    for other in map(to_factor, others):
        pair = partial(_pair, first=levels_of(x), second=levels_of(other), separator=separator)
        x = combine(pair, [x, other], f"{x.label}:{other.label}", probe=True).then(_unordered)
    return x


def _level_numbers(x: Value, levels: Factor) -> Floats:
    codes = known_levels(x, levels).codes
    return np.where(codes < 0, np.nan, codes + 1.0)


def _as_numeric(x: Vector) -> Vector:
    if not isinstance(x.kind, Factor):
        return x.then(numbers)
    return x.then(parse_numbers) if x.kind.text else x.then(_level_numbers, levels=x.kind)


def _as_integer(x: Vector) -> Vector:
    return _as_numeric(x).then(np.trunc)


def _text(x: Value) -> Factor:
    factor = categories(x)
    return text_factor(factor.codes, factor.levels)


def _as_character(x: Vector) -> Vector:
    return to_factor(x).then(_text)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "factor": _factor,
    "ordered": _ordered,
    "as.factor": _as_factor,
    "as.ordered": _ordered,
    "droplevels": _droplevels,
    "relevel": _relevel,
    "cut": _cut,
    "interaction": interaction,
    "as.numeric": _as_numeric,
    "as.double": _as_numeric,
    "as.integer": _as_integer,
    "as.character": _as_character,
}
