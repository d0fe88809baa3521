"""What `plot.effect` draws: predictions or their averages, the data, and the reader's labels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from glmkit.arrays import Floats
from glmkit.inference.checks.observed import observed
from glmkit.inference.checks.outcomes import models_rates
from glmkit.inference.effects import settings
from glmkit.inference.effects.margins import Request, means
from glmkit.inference.effects.settings import Axis, Grid
from glmkit.model import Model
from glmkit.report import plot_effects
from glmkit.report.labels import Labels


class Effect(NamedTuple):
    kind: str
    level: float
    #: The variables that keep their held value when the rest are averaged over, or None.
    averaged_at: list[str] | None
    data: bool
    labels: Labels


def draw(
    ax: Any, model: Model, grid: Grid, effect: Effect, quantity: str, categories: Axis | None
) -> Any:
    """Without `categories`, there is one quantity."""
    family, kind, labels, seen = model.family, effect.kind, effect.labels, None
    if effect.data or settings.knots_along(model, grid.along.name):
        seen = observed(model, grid, kind.replace("stacked", "cumulative"))
        comparable = effect.data and kind in ("response", "cumulative", "stacked", "mean")
        # An average is over every row's own exposure.
        if not comparable or (effect.averaged_at is not None and models_rates(model)):
            seen = seen._replace(means=None)
    predicted = kind.replace("stacked", "response")
    if effect.averaged_at is None:
        values = settings.predictions(model, grid, predicted, effect.level)
    else:
        held = {name: value for name, value in grid.held.items() if name in effect.averaged_at}
        grid = replace(grid, held=held, averaged=True)
        values = _averages(model, grid, predicted, effect.level)
    grid, name = _relabelled(grid, labels), family.response_name
    if categories is None:
        return plot_effects.by_group(
            ax, grid, values[:, :, 0], _reworded(model, quantity, labels), seen
        )
    categories, ordered = _axis(categories, labels), bool(family.ordered)
    if kind == "stacked":
        return plot_effects.stacked(ax, grid, values[0], categories, seen, ordered=ordered)
    if kind == "cumulative":
        categories = Axis(categories.name, [f"≤ {k}" for k in categories.values[:-1]])
    elif kind == "link":
        categories = Axis(categories.name, list(family.equations))
    quantities = {"response": "Probability", "cumulative": "Cumulative probability"}
    quantity = quantities.get(kind, f"Linear predictor of {labels.variable(name)}")
    return plot_effects.by_category(ax, grid, values, quantity, categories, seen, ordered=ordered)


def _averages(model: Model, grid: Grid, kind: str, level: float) -> Floats:
    at = dict(grid.held) | {axis.name: axis.values for axis in [*grid.splits, grid.along]}
    return grid.arranged(means(model, grid.along.name, Request(at, kind, level=level)))


def _level(labels: Labels, name: str, value: Any) -> Any:
    """A value with no label stays a number, for the plot to round."""
    label = labels.level(name, value)
    return value if label == str(value) else label


def _axis(axis: Axis, labels: Labels) -> Axis:
    values = axis.values if axis.continuous else [_level(labels, axis.name, v) for v in axis.values]
    return axis._replace(name=labels.variable(axis.name), values=values)


def _relabelled(grid: Grid, labels: Labels) -> Grid:
    held = {labels.variable(name): _level(labels, name, value) for name, value in grid.held.items()}
    along, by, across = (_axis(axis, labels) for axis in (grid.along, grid.by, grid.across))
    return replace(grid, along=along, by=by, across=across, held=held)


def _reworded(model: Model, quantity: str, labels: Labels) -> str:
    """An axis's title ends with the event or the response, if it names either."""
    event, name = model.stats.description.event, model.family.response_name
    old, new = (event, labels.event(event)) if event else (name, labels.variable(name))
    return quantity.removesuffix(old) + new if quantity.endswith(f" {old}") else quantity
