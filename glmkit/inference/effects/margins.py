"""Tables of average marginal effects and of average predictions, by the delta method."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.coefficients import as_list
from glmkit.errors import GlmkitError, LimitError, require_choice, warn
from glmkit.families.base import POINTS
from glmkit.frames.results import index_of
from glmkit.inference.effects import subgroups
from glmkit.inference.effects.baseline_errors import BaselineErrors
from glmkit.inference.effects.multiplicity import adjusted, require_adjustment
from glmkit.inference.effects.pooled import blank_prediction, pooled_table
from glmkit.inference.effects.prediction import prediction_points
from glmkit.inference.effects.routes import Effects, Population, averager_of
from glmkit.inference.effects.variables import (
    Levels,
    Variable,
    as_in_data,
    in_terms,
    levels_or_range,
    look_up,
    settings_in,
    variables_in,
)
from glmkit.inference.wald import as_ratios, critical_value, table_in_range, wald_table
from glmkit.model import Model

#: The most rows in a table, and the most numbers in their gradients.
MAX_ROWS = 20_000
_MAX_NUMBERS = 100_000_000


class Request(NamedTuple):
    """What to average, and over which rows."""

    at: Any = None
    kind: str = "response"
    times: Any = None
    level: float = 0.95
    over: Any = None
    weights: Any = None


def margins(model: Model, names: Any, request: Request, adjust: str | None = None) -> pd.DataFrame:
    """Slopes of continuous variables, and each level's difference from the reference."""
    require_adjustment(adjust, pairwise=False)
    tables = [_margins(copy, names, _Table(copy, request)) for copy in model.each_copy]
    result = pooled_table(model, tables, request.level) if model.copies else tables[0]
    return adjusted(result, adjust, request.level, model.variance.df)


def _margins(model: Model, names: Any, table: _Table) -> pd.DataFrame:
    names = in_terms(model.spec) if names is None else as_list(names)
    chosen = [look_up(table.variables, name) for name in names]
    if not chosen:
        raise GlmkitError("There are no predictors, so there are no marginal effects.")
    found = levels_or_range(model, chosen)
    table.require_room(sum(len(f.values) if isinstance(f, Levels) else 1 for f in found.values()))
    continuous = [(v, spread) for v in chosen if not isinstance(spread := found[v.name], Levels)]
    for place, population in table.populations():
        slopes = population.slopes(continuous)
        for variable in chosen:
            levels = found[variable.name]
            if not isinstance(levels, Levels):
                table.add(variable, place, [variable.name], slopes[variable.name])
                continue
            averages = population.means(variable, levels.values)
            prefix = levels.prefix
            labels = [prefix + label if prefix else variable.name for label in levels.labels[1:]]
            differences = _differences(averages, _pairs(len(levels.values), False))
            table.add(variable, place, labels, table.without_null_errors(differences))
    return table.finish("variable")


def means(
    model: Model,
    name: str,
    request: Request,
    contrast: str | None = None,
    pairwise: bool = False,
    adjust: str | None = None,
) -> pd.DataFrame:
    """Average predictions at each value of a variable, or their differences or ratios."""
    require_adjustment(adjust, pairwise=pairwise)
    if adjust and contrast is None:
        raise GlmkitError("adjust= is for comparisons. Add contrast='difference' or 'ratio'.")
    level, df, each = request.level, model.variance.df, []
    for copy in model.each_copy:
        each.append(_means(copy, table := _Table(copy, request), name, contrast, pairwise))
    # A ratio is pooled as its logarithm.
    result = pooled_table(model, each, level) if model.copies else each[0]
    if contrast is None:
        result = table_in_range(result, table.valid_range, level, df)
        # That a probability or a rate is 0 is no hypothesis.
        untested = {} if math.isinf(table.valid_range[0]) else {"statistic", "p_value"}
        return result.assign(**dict.fromkeys(untested, np.nan))
    result = adjusted(result, adjust, level, df, table.cases)
    return as_ratios(result) if contrast == "ratio" else result


def _means(
    model: Model, table: _Table, name: str, contrast: str | None, pairwise: bool
) -> pd.DataFrame:
    """A Wald table, in which ratios are logged."""
    variable = look_up(table.variables, name)
    given = table.at.pop(name, None)
    values, labels = (given, given) if given else _own_values(model, variable)
    if contrast is not None:
        require_choice("contrast", contrast, ["difference", "ratio"])
        if len(values) < 2:
            raise GlmkitError(f"A contrast needs at least two values of {name}.")
    elif pairwise:
        raise GlmkitError("pairwise=True needs contrast='difference' or 'ratio'.")
    table.require_room(math.comb(len(values), 2) if pairwise else len(values))
    pairs, table.cases = _pairs(len(values), pairwise), len(values)
    if contrast is not None:
        sign = "/" if contrast == "ratio" else "-"
        labels = [f"{labels[i]} {sign} {labels[j]}" for i, j in zip(*pairs, strict=True)]
    for place, population in table.populations():
        averages = population.means(variable, values)
        if contrast == "ratio":
            averages = _logarithms(averages)
        if contrast is not None:
            averages = _differences(averages, pairs)
        table.add(variable, place, labels, table.without_null_errors(averages))
    return table.finish(name)


def _own_values(model: Model, variable: Variable) -> tuple[Sequence[Any], Sequence[Any]]:
    """The values of a categorical variable, and their labels as the data have them."""
    name = variable.name
    levels = levels_or_range(model, [variable])[name]
    if not isinstance(levels, Levels):
        raise GlmkitError(
            f"{name} is continuous, so give its values: means({name!r}, at={{{name!r}: [...]}})."
        )
    return levels.values, as_in_data(variable, levels)


def _pairs(count: int, every: bool) -> tuple[Any, Any]:
    """The later and the earlier case of each comparison."""
    earlier, later = np.triu_indices(count, 1) if every else ([0] * (count - 1), range(1, count))
    return np.array(later, int), np.array(earlier, int)


@np.errstate(all="ignore")
def _differences(estimates: Effects, pairs: tuple[Any, Any]) -> Effects:
    return Effects(*(part[pairs[0]] - part[pairs[1]] for part in estimates))


@np.errstate(all="ignore")
def _logarithms(estimates: Effects) -> Effects:
    if (estimates.values < 0).any():
        raise GlmkitError("Some averages are negative, so use contrast='difference', not ratios.")
    return Effects(np.log(estimates.values), estimates.gradients / estimates.values[..., None])


class _Table:
    """Collects estimates over the grid of `at`, and then gives them their errors."""

    def __init__(self, model: Model, request: Request) -> None:
        at, kind, times, level, over, weights = request
        require_choice("type", kind, [k for k in model.family.prediction_types if k != "class"])
        if (kind in POINTS and kind != "quantile") == (times is None):
            raise GlmkitError(
                "type='survival' or 'rmst' and times=[...] go together, in a survival model. In a "
                "count model, times=[...] gives the counts for type='probability'."
            )
        if model.family.partial and kind in ("response", "quantile"):
            raise GlmkitError(
                "A Cox model averages type='survival' or 'rmst', with times=[...], or type='link'."
            )
        times = None if times is None else prediction_points(kind, times)
        #: A Cox model's curves depend on each step of the baseline too.
        baseline = model.stats.baseline
        self._steps = len(baseline.times) if baseline and times is not None else 0
        critical_value(level)
        self._model, self._level, self._averager = model, level, averager_of(model, kind, times)
        self.variables = variables_in(model.spec)
        self.at = settings_in(self.variables, at)
        self._over = [] if over is None else as_list(over)
        self._rows = subgroups.chosen_rows(model, self._over, weights)
        #: How many values of the variable are compared.
        self.cases = 0
        prediction = blank_prediction(model, kind, times)
        self._quantity = "category"
        self._quantities = prediction.labels if model.family.categories else None
        if times is not None:
            self._quantity, self._quantities = POINTS[kind], times.tolist()
        self.valid_range = prediction.valid_range
        self._keys: list[tuple[Any, ...]] = []
        self._parts: list[Effects] = []

    def require_room(self, cases: int) -> None:
        cases *= len(self._rows)
        rows = cases * math.prod(map(len, self.at.values())) * len(self._quantities or [None])
        limit = min(MAX_ROWS, _MAX_NUMBERS // max(len(self._model.params) + self._steps, 1))
        if rows > limit:
            raise LimitError(
                f"The table needs {rows:,} averages, and the limit for this model is {limit:,}. "
                "Ask for fewer variables or values or, with many categories, for type='mean'."
            )

    def populations(self) -> Iterator[tuple[tuple[Any, ...], Population]]:
        variables = [self.variables[name] for name in self.at]
        for subgroup, blocks in self._rows:
            for place in itertools.product(*self.at.values()):
                setting = list(zip(variables, place, strict=True))
                yield (*subgroup, *place), Population(self._model, self._averager, blocks, setting)

    def without_null_errors(self, estimates: Effects) -> Effects:
        """An estimate that separation settles in every row has no Wald error, not one of zero."""
        if self._model.separation:
            constant = np.abs(estimates.gradients).max(axis=-1, initial=0) < 1e-50
            estimates.gradients[constant] = np.nan
        return estimates

    def add(
        self, variable: Variable, place: tuple[Any, ...], labels: Sequence[Any], estimates: Effects
    ) -> None:
        if variable.name in self._model.objective.conditioned_on:
            estimates = estimates._replace(values=np.full_like(estimates.values, np.nan))
        inner = [()] if self._quantities is None else [(label,) for label in self._quantities]
        self._keys += [(*place, label, *quantity) for label in labels for quantity in inner]
        self._parts.append(estimates)

    def finish(self, name: str) -> pd.DataFrame:
        values, gradients = map(np.concatenate, zip(*self._parts, strict=True))
        values = values.ravel()
        gradients, variance = gradients.reshape(len(values), -1), self._model.variance
        errors = self._errors(values, gradients)
        if self._steps:
            df: Floats | float = BaselineErrors(self._model).df
        else:
            df = variance.df_of(np.where(np.isfinite(gradients), gradients, 0.0))
        if variance.gap and np.isnan(df + errors).sum() > np.isnan(errors).sum():
            warn(variance.gap)
        if np.isnan(values).any():
            warn(
                "Some averages are NaN, because the model gives some rows no valid prediction or "
                "slope there, or because aliasing, matching or separation leaves it undetermined."
            )
        names = [*self._over, *self.at, name] + [self._quantity] * (self._quantities is not None)
        levels = list(zip(*self._keys, strict=True))
        # Such labels name coefficients too.
        named = names == ["variable"] and {*map(type, levels[0])} == {str}
        index = index_of(levels[0]).rename(name) if named else index_in_order(levels, names)
        return wald_table(values, errors, index, self._level, df)

    @np.errstate(all="ignore")
    def _errors(self, values: Floats, gradients: Floats) -> Floats:
        """Standard errors. Values that separation leaves open are set to NaN."""
        known = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
        if separation := self._model.separation:
            flat = separation.flat
            along_flat = np.linalg.norm(gradients[:, : len(flat)] @ flat, axis=1)
            values[known & (along_flat >= 1e-6 * np.linalg.norm(gradients, axis=1))] = np.nan
            known &= ~np.isnan(values)
        errors = np.full(len(values), np.nan)
        variances = partial(self._model.variance.variances, self._model)
        of = BaselineErrors(self._model).variances if self._steps else variances
        errors[known] = np.sqrt(of(gradients[known]))
        return errors


def index_in_order(levels: Sequence[Any], names: list[str]) -> pd.Index[Any]:
    """With levels in order of appearance, so that `loc` and `unstack` keep the table's order."""
    if len(levels) == 1:
        only: pd.Index[Any] = pd.Index(levels[0], name=names[0])
        return only
    codes, uniques = zip(*(pd.Index(level).factorize() for level in levels), strict=True)
    return pd.MultiIndex(uniques, codes, names=names, verify_integrity=False)
