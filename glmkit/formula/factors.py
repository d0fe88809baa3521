"""R's functions that make and rearrange factors. Their levels are learnt over all blocks."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import DataError, FormulaError
from glmkit.formula.contrasts import Contrast
from glmkit.formula.dates import in_one_zone, refuse_unquoted
from glmkit.formula.limits import MAX_SEQUENCE
from glmkit.formula.statistics import extremes
from glmkit.formula.steps import Read, Vector, operation
from glmkit.formula.values import (
    NO_ROWS,
    Value,
    categories,
    conform,
    known_levels,
    missing_rows,
    numbers,
    rounded_like,
    single_column,
)
from glmkit.frames import Factor, Logical
from glmkit.frames.labels import pick_labels
from glmkit.frames.levels import (
    NO_CODES,
    as_factor,
    keep_levels,
    levels_present,
    match_levels,
    merge_levels,
    recode,
    renumber,
    text_factor,
)
from glmkit.frames.text import (
    examples,
    level_numbers,
    refuse_numbers_as_text,
    refuse_typo,
    spelt_numbers,
)

_POLYNOMIAL = Contrast("poly")
_NA = "NA"


def levels_of(x: Vector) -> Factor:
    """The levels that a vector has, or would have as a factor."""
    if isinstance(x.kind, Factor | Logical):
        return categories(x.kind)
    if isinstance(x.step, Read) and x.zone is None:
        name = x.step.name
        return x.data.sparingly().reduce(lambda frame: frame.factor(name)[NO_ROWS], merge_levels)
    zone = x.zone
    return x.reduce(lambda value: as_factor(single_column(value), zone)[NO_ROWS], merge_levels)


def to_factor(x: Vector) -> Vector:
    """Any vector as a factor, whose codes mean the same in every block."""
    return x if isinstance(x.kind, Factor) else _with_levels(x, levels_of(x))


def _with_levels(x: Vector, levels: Factor) -> Vector:
    if isinstance(x.step, Read):
        return replace(x, step=replace(x.step, kind=levels), kind=levels)
    return x.then("as_kind", kind=levels)


def used_levels(x: Vector) -> Vector:
    """The vector as a factor of only the levels that have rows."""
    x = to_factor(x)
    present: Bools = x.reduce(lambda value: levels_present(categories(value)), operator.or_)
    if present.all():
        return x
    return x.then("drop_levels", levels=keep_levels(levels_of(x), np.flatnonzero(present)))


@operation("drop_levels")
def _without_unused(x: Value, levels: Factor) -> Value:
    factor = categories(x)
    return conform(keep_levels(factor, np.flatnonzero(levels_present(factor))), levels)


@operation("keep_levels")
def _restrict(x: Value, levels: Factor) -> Factor:
    factor = categories(x)
    return levels.with_codes(renumber(factor.codes, match_levels(factor, levels), levels.count))


@operation("rename_levels")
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
    return x.then(
        "rename_levels", old=old, new=new, new_codes=np.array([*map(position.get, labels)])
    )


def missing_as_level(factor: Factor) -> Factor:
    """The factor with a last level, NA, for its missing rows."""
    codes = np.where(factor.codes < 0, np.int32(factor.count), factor.codes)
    return replace(factor, codes=codes, labels=(*factor.labels, _NA), values=None, text=False)


@operation("missing_as_level")
def _fill_missing(x: Value, levels: Factor) -> Factor:
    return recode(missing_as_level(categories(x)), levels)


def _add_na(x: Vector, ifany: Vector | None = None) -> Vector:
    x = to_factor(x)
    if _NA in levels_of(x).levels:
        raise DataError(f"{x.label} has the label 'NA' already. Rename it, or make it missing.")
    x = x.then("missing_as_level", levels=missing_as_level(levels_of(x)))
    return used_levels(x) if ifany is not None and ifany.flag() else x


def _stated_levels(x: Vector, levels: Vector, keeps_missing: bool) -> Vector:
    listed = categories(levels.constant())
    listed = missing_as_level(listed) if keeps_missing else listed
    stated = tuple(Vector.of(listed).texts())
    if len(set(stated)) < len(stated):
        raise FormulaError("Its levels repeat. List each one once.")
    numeric = isinstance(levels.kind, np.ndarray) and _NA not in stated
    values = numbers(levels.constant())[listed.codes >= 0] if numeric else None
    wanted = Factor(NO_CODES, stated, declared=True, values=values)
    _refuse_misspelt_levels(levels_of(x), wanted)
    refuse_absent(x, levels)
    return x.then("keep_levels", levels=wanted)


@operation("exclude_levels")
def _exclude(x: Value, excluded: Factor) -> Factor:
    factor = categories(x)
    return keep_levels(factor, np.flatnonzero(match_levels(factor, excluded) < 0))


def _factor(
    x: Vector,
    levels: Vector | None = None,
    labels: Vector | None = None,
    exclude: Vector | None = None,
    *,
    ordered: Vector | None = None,
) -> Vector:
    # By default NA is what is excluded, so any `exclude` without it makes it a level.
    keeps_missing = exclude is not None and not missing_rows(exclude.constant()).any()
    x = _add_na(x) if keeps_missing else x
    if levels is None:
        x = to_factor(x) if isinstance(x.kind, np.ndarray) else used_levels(x)
    else:
        x = _stated_levels(to_factor(x), levels, keeps_missing)
    if exclude is not None and exclude.texts():
        refuse_absent(x, exclude)
        x = x.then("exclude_levels", excluded=categories(exclude.constant()))
    if labels is not None:
        texts, found = labels.texts(), levels_of(x)
        if len(texts) == 1 < found.count:
            texts = [f"{texts[0]}{number + 1}" for number in range(found.count)]
        x = _relabelled(x, texts, found.declared)
    x = _with_levels(x, replace(levels_of(x), text=False))
    return _as_ordered(x) if ordered is not None and ordered.flag() else x


def _refuse_misspelt_levels(found: Factor, wanted: Factor) -> None:
    """A value left out of `levels=` becomes missing, which a wrong case must not cause."""
    folded = {label.casefold(): label for label in wanted.labels}
    for code in np.flatnonzero(match_levels(found, wanted) < 0).tolist() if found.text else ():
        label = found.labels[code]
        if near := folded.get(label.strip().casefold()):
            raise DataError(f"The data have {label!r} where levels= has {near!r}. Make them agree.")


def refuse_absent(x: Vector, stated: Vector) -> None:
    """Refuse stated values that match no level of a factor through a typo, and not by chance."""
    levels, listed = levels_of(x), categories(stated.constant())
    at = match_levels(listed, levels)
    absent = np.flatnonzero((at < 0) & levels_present(listed))
    if not len(absent) or not levels.count:
        return
    if not isinstance(stated.kind, Factor):
        own = level_numbers(levels, ignoring=_NA)
        # Where every label is a number, as "01" is, only another spelling of one is a typo.
        if own is None or np.isin(np.asarray(listed.values)[absent], own).any():
            raise DataError(
                f"{x.label} has labels, {examples(levels.labels[:9], 8)}, and "
                f"{listed.labels[absent[0]]} is not one. Name a label, in quotes."
            )
    elif levels.values is not None and spelt_numbers(levels.labels[:1]) is not None:
        texts = [label for label in stated.texts() if label.strip()]
        if len(absent) == listed.count and spelt_numbers(texts) is None:
            raise DataError(f"{x.label} holds numbers, and no label such as {examples(texts)}.")
    else:
        # Among thousands of ids, one that is absent is always near another.
        others = np.delete(np.arange(levels.count), at[at >= 0]) if levels.count < 1000 else NO_ROWS
        for code in absent[:20].tolist():
            refuse_typo(x.label, listed.labels[code], pick_labels(levels.labels, others))


def _as_ordered(x: Vector) -> Vector:
    return replace(_with_levels(x, replace(levels_of(x), ordered=True)), contrast=_POLYNOMIAL)


def _ordered(x: Vector, levels: Vector | None = None, labels: Vector | None = None) -> Vector:
    return _as_ordered(_factor(x, levels, labels))


def _as_factor(x: Vector) -> Vector:
    return replace(_with_levels(x, replace(levels_of(x), text=False)), contrast=x.contrast)


def _droplevels(x: Vector) -> Vector:
    return replace(used_levels(x), contrast=x.contrast)


def _levels(x: Vector) -> Vector:
    if not isinstance(x.kind, Factor):
        raise DataError(f"{x.label} is not a factor. Write levels(factor({x.label})).")
    return Vector.of(text_factor(np.arange(x.kind.count), x.kind.levels))


def _level_position(x: Vector, choice: Vector) -> int:
    """The level named by a label or, as in R, by its number."""
    levels = levels_of(x)
    if isinstance(choice.kind, np.ndarray):
        return choice.whole_number(1, levels.count) - 1
    labels = choice.texts()
    if len(labels) != 1 or labels[0] not in levels.levels:
        refuse_typo(x.label, "".join(labels), ())
        raise DataError(f"{choice.label} is not one of the levels {examples(levels.labels[:5])}.")
    return levels.levels.index(labels[0])


def _relevel(x: Vector, ref: Vector) -> Vector:
    x = to_factor(x)
    levels = levels_of(x)
    first = _level_position(x, ref)
    moved = keep_levels(levels, np.append(first, np.delete(np.arange(levels.count), first)))
    declared = levels.declared or levels.count == 2
    return _with_levels(x, replace(moved, declared=declared, text=False))


def with_contrast(
    contrast: Contrast | None, x: Vector, levels: Vector | None = None, base: Vector | None = None
) -> Vector:
    """R's `C`, which also makes a factor of anything else, as in Python's formulas."""
    x = _as_factor(x) if levels is None else _factor(x, levels)
    if base is not None:
        reference = levels_of(x).labels[_level_position(x, base)]
        contrast = replace(contrast or Contrast(), base=reference)
        if contrast.scheme != "treatment":
            raise FormulaError("Only treatment contrasts have a base level.")
    return replace(x, contrast=contrast or x.contrast)


@operation("cut")
def _bin(x: Value, breaks: Floats, right: bool, closed: bool, levels: Factor) -> Factor:
    values, breaks = numbers(x), numbers(rounded_like(breaks, x))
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
    if x.zone is not None and len(breaks.constant()) > 1:
        x, breaks = in_one_zone([x, breaks])
        refuse_unquoted(breaks)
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
    x = x.as_stored().then("cut", breaks=edges, right=on_right, closed=closed, levels=levels)
    if labels is not None:
        if labels.texts() == ["FALSE"]:
            return x.then("level_numbers", levels=levels)
        x = _relabelled(x, labels.texts(), declared=True)
    return _as_ordered(x) if ordered_result is not None and ordered_result.flag() else x


@operation("level_numbers")
def _level_numbers(x: Value, levels: Factor) -> Floats:
    codes = known_levels(x, levels).codes
    return np.where(codes < 0, np.nan, codes + 1.0)


def _as_numeric(x: Vector) -> Vector:
    if not isinstance(x.kind, Factor):
        return x.then("single_column" if isinstance(x.kind, np.ndarray) else "as_numbers")
    if x.kind.text and x.kind.declared:
        refuse_numbers_as_text(x.label, x.kind)
    # as.numeric(factor(x)) can only be meant to rank the values, as it does in R.
    stored = isinstance(x.step, Read) and x.label == x.step.name
    if x.kind.text or (stored and spelt_numbers(x.kind.labels) is not None):
        return x.then("parse_numbers")
    return x.then("level_numbers", levels=x.kind)


def _as_integer(x: Vector) -> Vector:
    return _as_numeric(x).then("call", name="trunc", keywords=(None,))


@operation("as_text")
def _text(x: Value) -> Factor:
    factor = categories(x)
    return text_factor(factor.codes, factor.levels)


def _as_character(x: Vector) -> Vector:
    return to_factor(x).then("as_text")


def _as_vector(x: Vector) -> Vector:
    return _as_character(x) if isinstance(x.kind, Factor) else x.then("single_column")


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "factor": _factor,
    "ordered": _ordered,
    "as.factor": _as_factor,
    "as.ordered": _ordered,
    "droplevels": _droplevels,
    "relevel": _relevel,
    "cut": _cut,
    "addNA": _add_na,
    "levels": _levels,
    "as.numeric": _as_numeric,
    "as.double": _as_numeric,
    "as.integer": _as_integer,
    "as.character": _as_character,
    "as.vector": _as_vector,
}
