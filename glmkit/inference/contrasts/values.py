"""The values at which a variable is compared or held: its levels, its quartiles, a typical one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block, frame_of
from glmkit.errors import GlmkitError, LimitError
from glmkit.formula.statistics import order_statistics
from glmkit.formula.values import numbers
from glmkit.frames import Factor, Logical
from glmkit.frames.labels import date_label
from glmkit.inference.effects.subgroups import Subgroups
from glmkit.inference.effects.variables import Levels, Variable, levels_or_range
from glmkit.model import Model

_CONTINUOUS, _NOT_KEPT = "continuous", "not kept"
#: A number with no more values than this has a subgroup for each.
FEW_VALUES = 8


def _require_rows(model: Model, variable: Variable) -> None:
    if not model.has_rows:
        name = variable.name
        raise GlmkitError(
            f"Choosing values of {name} needs the rows, and a saved fit holds none. Give those to "
            f"compare as values={{{name!r}: [low, high]}}, or one to hold it at with at=."
        )


def levels_of(model: Model, variable: Variable) -> Levels | None:
    """None if the variable is continuous."""
    remember_levels(model, [variable])
    known = model.remembered.get(f"levels of {variable.name}", _NOT_KEPT)
    if known == _NOT_KEPT:
        _require_rows(model, variable)
        known = levels_or_range(model, [variable])[variable.name]
    return None if known == _CONTINUOUS else Levels(*known)


def remember_levels(model: Model, variables: Sequence[Variable]) -> None:
    """Numbers share one pass. Only levels that show no row's value are kept for a saved fit."""
    wanted = [v for v in variables if f"levels of {v.name}" not in model.remembered]
    if not wanted or not model.has_rows:
        return
    try:
        found = levels_or_range(model, wanted)
    except LimitError:
        if len(wanted) > 1:
            for variable in wanted:
                remember_levels(model, [variable])
            return
        found = {wanted[0].name: math.nan}
    for variable in wanted:
        levels, kept = found[variable.name], _CONTINUOUS
        if isinstance(levels, Levels):
            plain = [list(levels.values), list(levels.labels), levels.prefix]
            kept = plain if _in_design(model, variable, levels) else _NOT_KEPT  # type: ignore[assignment]
        model.remembered[f"levels of {variable.name}"] = kept


def _in_design(model: Model, variable: Variable, levels: Levels) -> bool:
    if levels.prefix is None or isinstance(variable.read.kind, Logical):
        return True
    factors = [model.spec.factors[key] for key in variable.steps if key in model.spec.factors]
    named = any({*factor.levels} >= {*levels.labels} for factor in factors)
    return named and isinstance(variable.read.kind, Factor)


def few_values(model: Model, variable: Variable) -> Levels | None:
    """Its levels or, of a number such as a stage coded 1 to 4, its distinct values."""
    if levels := levels_of(model, variable):
        return levels
    _require_rows(model, variable)
    with suppress(LimitError):
        found = levels_or_range(model, [replace(variable, steps={})])[variable.name]
        if isinstance(found, Levels) and len(found.values) <= FEW_VALUES:
            return found
    return None


def quartiles(model: Model, variable: Variable) -> list[float]:
    """Of the rows fitted, with their weights. If the outer two are equal, the range stands in."""
    _require_rows(model, variable)
    each = [_five_numbers(copy, variable) for copy in model.each_copy]
    least, lower, median, upper, greatest = (each[0] + np.mean(each - each[0], axis=0)).tolist()
    return [lower, median, upper] if lower < upper else [least, median, greatest]


def _five_numbers(model: Model, variable: Variable) -> Floats:
    """R's default quantiles if the weights count rows, and else the least value with each share."""

    def pair(block: Block) -> tuple[Floats, Floats]:
        x = numbers(variable.read(frame_of(block)))
        return x[np.isfinite(x)], block.all_weights[np.isfinite(x)]

    pairs, shares = model.blocks.map(pair), np.linspace(0, 1, 5)
    total, fractional = pairs.sum(lambda p: np.array([p[1].sum(), (p[1] % 1 > 0).any()]))
    position = total * shares * (1 - 1e-12) if fractional else (total - 1) * shares
    ranks = [position] * 2 if fractional else [np.floor(position), np.ceil(position)]
    found = order_statistics(lambda count: pairs.sum(lambda p: count(*p)), np.concatenate(ranks))
    low, high = np.split(found, 2)
    return np.asarray(low + position % 1 * (high - low))


def typical(model: Model, variable: Variable) -> tuple[Any, str]:
    """The median or the commonest level, and its label."""
    if (levels := levels_of(model, variable)) is None:
        median = quartiles(model, variable)[1]
        return median, labels_for(variable, [median])[0]

    def commonest() -> int:
        _require_rows(model, variable)
        totals = partial(_sizes, Subgroups([variable], [levels]))
        return int(np.argmax(sum(copy.blocks.sum(totals) for copy in model.each_copy)))

    k = model.remember(f"commonest level of {variable.name}", commonest)
    return levels.values[k], levels.labels[k]


def _sizes(groups: Subgroups, block: Block) -> Floats:
    return groups.totals(block.all_weights, block)


def labels_for(variable: Variable, values: Sequence[Any]) -> list[str]:
    """Numbers have four significant digits, or as many more as tell them apart."""

    def written(value: Any, digits: int) -> str:
        if isinstance(value, bool | np.bool_):
            return str(value).upper()
        if not isinstance(value, Real) or not math.isfinite(value):
            return str(value)
        if variable.read.zone is not None:
            return date_label(float(value), variable.read.zone)
        whole = math.floor(math.log10(abs(float(value)) or 1)) + 1
        return f"{float(value):.{max(digits, min(whole, 12))}g}"

    for digits in range(4, 18):
        if len({*(labels := [written(value, digits) for value in values])}) == len({*values}):
            break
    return labels
