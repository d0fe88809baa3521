"""Predictions along one variable, with the others held at typical values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.coefficients import as_list
from glmkit.design.likelihood import Block, frame_of
from glmkit.design.pieces import Indexed
from glmkit.errors import GlmkitError, LimitError
from glmkit.formula.values import numbers
from glmkit.frames import Column, Factor, Frame, read_frame
from glmkit.frames.labels import date_label
from glmkit.inference.effects.prediction import predict
from glmkit.inference.effects.random import KINDS
from glmkit.inference.effects.subgroups import Subgroups
from glmkit.inference.effects.variables import Levels, levels_or_range, look_up, variables_in
from glmkit.inference.wald import LIMITS
from glmkit.model import Model

#: The most curves or panels, and the most levels along an axis, that can be told apart.
MAX_GROUPS, MAX_LEVELS = 12, 60
_CURVE_POINTS = 101
#: A numeric column's quantiles come from about this many rows.
_SAMPLE = 20_000


class Axis(NamedTuple):
    name: str
    values: list[Any]
    continuous: bool = False
    #: Whether continuous values are days since 1970.
    dates: bool = False


NO_AXIS = Axis("", [""])


@dataclass(frozen=True)
class Grid:
    """Every value of `along`, for each value of `by`, for each value of `across`."""

    along: Axis
    by: Axis
    held: Mapping[str, Any]
    #: What becomes of any random effects, as in `predict`.
    random: str | None = None
    #: A second grouping variable, which has a panel for each value.
    across: Axis = NO_AXIS
    #: Whether the variables that are not held are averaged over.
    averaged: bool = False

    @property
    def note(self) -> str:
        rows = ["averaged over the rows"] * self.averaged
        return ", ".join([*rows, KINDS[self.random]] if self.random else rows)

    @property
    def splits(self) -> list[Axis]:
        return [axis for axis in (self.across, self.by) if axis.name]

    @property
    def groups(self) -> list[tuple[Any, ...]]:
        return list(itertools.product(*(axis.values for axis in self.splits)))

    @property
    def columns(self) -> dict[str, Any]:
        along, groups = self.along, self.groups
        columns = {name: [value] * len(along.values) for name, value in self.held.items()}
        columns[along.name] = along.values
        columns = {name: values * len(groups) for name, values in columns.items()}
        for k, axis in enumerate(self.splits):
            columns[axis.name] = [group[k] for group in groups for _ in along.values]
        # An offset that came as an array is held at zero.
        return columns | {"offset=": np.zeros(len(along.values) * len(groups))}

    def arranged(self, table: pd.DataFrame) -> Floats:
        """The estimates and their limits: 3 × groups × quantities × values along the axis."""
        values = table[["estimate", *LIMITS]].to_numpy().T
        return values.reshape(3, len(self.groups), len(self.along.values), -1).swapaxes(2, 3)


def distributions(model: Model) -> dict[str, Any]:
    """For each predictor column, a Series of the weight of each value among the rows fitted."""
    names, rate = model.spec.predictor_columns, _SAMPLE / model.objective.rows

    def by_value(block: Block) -> list[Any]:
        frame, weights = frame_of(block), block.all_weights
        drawn = np.flatnonzero(np.random.default_rng(block.first).random(block.rows) < rate)
        return [_weights_by_value(frame.column(name), weights, drawn) for name in names]

    found = [part for copy in model.each_copy for part in copy.blocks.collect(by_value)]
    columns = zip(names, zip(*found, strict=True), strict=True)
    return {name: pd.concat(parts).groupby(level=0).sum() for name, parts in columns}


def _weights_by_value(column: Column, weights: Floats, drawn: Ints) -> Any:
    """Every level of a factor. Of numbers, those drawn and the two ends."""
    if isinstance(column, np.ndarray):
        ends = [pick.reduce(column, initial=np.nan) for pick in (np.fmin, np.fmax)]
        return pd.Series(np.r_[weights[drawn], 0, 0], np.r_[column[drawn], ends])
    levels = column.levels if isinstance(column, Factor) else (False, True)
    totals: Any = Indexed(column.codes.astype(np.intp) + 1, len(levels) + 1).totals(weights)[1:]
    return pd.Series(totals, np.array(levels, object))[totals > 0]


def _quantiles(weights: pd.Series[float], shares: Sequence[float]) -> list[Any]:
    """Values that the data have, so that they suit a numeric column inside factor() too."""
    found = np.quantile(weights.index, shares, method="inverted_cdf", weights=weights.to_numpy())
    return list(np.unique(found).tolist())


def _typical(weights: pd.Series[float]) -> Any:
    if weights.index.dtype.kind == "f":
        return _quantiles(weights, [0.5])[0]
    return weights.index.tolist()[weights.argmax()]


def grid(model: Model, seen: Mapping[str, Any], along: str | None, by: Any, at: Any) -> Grid:
    """Variables that `at` does not set are held at their median, or their commonest level."""
    if not isinstance(at, Mapping | None):
        raise GlmkitError(f"at takes values by variable, such as {{'age': 40}}, not {at!r}.")
    given = {name: _listed(v) for name, v in (at or {}).items()}
    known = variables_in(model.spec)
    splits = [] if by is None else as_list(by)
    if len(splits) > (1 if along is None else 2):
        raise GlmkitError("by takes one variable or, in plot.effect, a second for the panels.")
    varied = splits if along is None else [along, *splits]
    for name in [*given, *varied]:
        look_up(known, name)
    if along in model.objective.conditioned_on:
        raise GlmkitError(f"{along} does not vary within matched sets, so its effect is unknown.")
    if len(set(varied)) < len(varied):
        raise GlmkitError(f"by must be another variable than {max(varied, key=varied.count)!r}.")
    for name, values in given.items():
        if not values or (len(values) > 1 and name not in varied):
            raise GlmkitError(f"at needs one value for {name!r}. For several, add by={name!r}.")

    dates = {name for name, variable in known.items() if variable.read.zone is not None}

    def shown(name: str, values: list[Any]) -> list[Any]:
        """Dates as their ISO labels, which predictions accept too."""
        zone = known[name].read.zone or ""
        return [
            date_label(v, zone) if name in dates and isinstance(v, float) else v for v in values
        ]

    def whole_range(name: str) -> Axis:
        weights = seen[name]
        levels = levels_or_range(model, [known[name]])[name]
        # Numbers that cut() or a comparison puts into a few levels still lie along a line.
        if isinstance(levels, Levels) and len(levels.values) >= len(weights):
            return Axis(name, shown(name, list(levels.values)))
        count = max(_CURVE_POINTS, 8 * knots_along(model, name) + 1)
        line = np.linspace(weights.index[0], weights.index[-1], count)
        return Axis(name, line.tolist(), continuous=True, dates=name in dates)

    def grouping(name: str) -> Axis:
        groups = whole_range(name)
        if groups.continuous:
            few = len(seen[name]) <= 5
            values = seen[name].index.tolist() if few else _quantiles(seen[name], [0.1, 0.5, 0.9])
            groups = Axis(name, shown(name, values))
        return _within(Axis(name, given.get(name, groups.values)), MAX_GROUPS)

    axis, (groups, across, *_) = NO_AXIS, [*map(grouping, splits), NO_AXIS, NO_AXIS]
    if along is not None:
        axis = whole_range(along)
        values = given.get(along, axis.values)
        if axis.dates and along in given:
            values = numbers(known[along].read(Frame.of({along: values}))).tolist()
        if axis.continuous and not all(isinstance(value, Real) for value in values):
            raise GlmkitError(f"{along} is numeric, so at needs numbers for it.")
        axis = axis._replace(values=sorted(values) if axis.continuous else values)
        axis = axis if axis.continuous else _within(axis, MAX_LEVELS)
    others = [name for name in known if name not in varied]
    held = {name: (given.get(name) or shown(name, [_typical(seen[name])]))[0] for name in others}
    return Grid(axis, groups, held, "average" if model.spec.random else None, across)


def knots_along(model: Model, name: str) -> int:
    """The most knots of any smooth that reads a column, or 0 if none does."""
    smooths = [t.smooth for t in model.spec.terms if t.smooth and name in t.data_columns]
    return max((len(smooth.spline.knots) for smooth in smooths), default=0)


def _listed(values: Any) -> list[Any]:
    # As objects, NumPy's nanosecond dates would become whole numbers.
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "mM":
        return list(pd.Index(np.ravel(values)))
    return list(np.ravel(np.array(values, object)))


def _within(variable: Axis, limit: int) -> Axis:
    if len(variable.values) > limit:
        raise LimitError(
            f"{variable.name} has {len(variable.values):,} values, and the plot has room for "
            f"{limit}. Choose some with at={{{variable.name!r}: [...]}}."
        )
    return variable


def places_among(model: Model, axis: Axis) -> Callable[[Block], Ints]:
    """Gives each row's place among the values: its level's or -1, or for a number the nearest."""
    variable = variables_in(model.spec)[axis.name]
    if isinstance(levels_or_range(model, [variable])[axis.name], Levels):
        return Subgroups([variable], [Levels(axis.values, [], None)]).codes
    values = numbers(variable.read(Frame.of({axis.name: axis.values})))
    return lambda b: np.abs(numbers(variable.read(frame_of(b)))[:, None] - values).argmin(axis=1)


def predictions(model: Model, points: Grid, kind: str, level: float, at: Any = None) -> Floats:
    data, random = read_frame(points.columns), points.random or "average"
    return points.arranged(predict(model, data, kind, "confidence", level, at, random))


def latent_distributions(model: Model, points: Grid) -> tuple[Floats, Floats, Floats]:
    """The thresholds, and the latent centre and spread: groups × values along the axis."""
    if not model.family.latent or model.likelihood.layout.has_specific:
        raise GlmkitError(
            "Only a cumulative model whose slopes are all shared has one latent variable. "
            "Use plot.effect()."
        )
    if model.separation:
        raise GlmkitError("Under separation the latent variable is infinite. Use plot.effect().")
    rows = model.spec.apply(Frame.of(points.columns))
    if rows.nrows < rows.source.nrows:
        raise GlmkitError("at has a missing value. Give each variable a value that it can take.")
    block = model.encoder.predictors(rows)
    eta = model.likelihood.at(model.params)(block)
    thresholds = model.coef[model.coefficients.is_intercept]
    # Centring the columns moved the working thresholds and the predictor alike.
    centre = eta.shared + thresholds[0] - eta.category[0]
    centre = np.where(model.encoder.estimable(block), centre, np.nan)
    spread = np.broadcast_to(model.family.latent.spread(eta), centre.shape)
    groups = len(points.groups)
    return thresholds, centre.reshape(groups, -1), spread.reshape(groups, -1)
