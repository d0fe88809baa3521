"""The plots of what a model predicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.design.coefficients import as_list
from glmkit.errors import GlmkitError, LimitError, require_choice
from glmkit.inference.checks.observed import observed
from glmkit.inference.checks.outcomes import models_rates
from glmkit.inference.effects import settings
from glmkit.inference.effects.margins import Request, means
from glmkit.inference.effects.settings import MAX_GROUPS, Axis, Grid
from glmkit.inference.effects.variables import in_terms
from glmkit.inference.survival import fitted
from glmkit.model import Model
from glmkit.report import plot_effects
from glmkit.report.labels import Labels
from glmkit.report.plot_survival import fitted_curves
from glmkit.result.plots.base import Settings, Subject, Terms

#: Fewer values than this along an axis are filled in, so that a curve is not drawn as its chords.
_FEWEST_POINTS = 50
_PARTS = {
    "zero": "Probability of the zero part of {}",
    "conditional": "Mean {} outside the zero part",
}
#: What a model of censored times predicts, by the name of its ratios.
_PREDICTED: Mapping[str | None, str] = {
    "Time ratio": "Time to event, exp(xβ)",
    "Hazard ratio": "Relative hazard",
}


class EffectPlots(Subject):
    def effect(
        self,
        variable: str | None = None,
        by: Terms = None,
        *,
        type: str | None = None,
        at: Settings = None,
        average: bool = False,
        data: bool = False,
        labels: Mapping[Any, str] | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """Predictions along a variable with confidence bands, for each value of `by`.

        A second `by` variable makes panels. `data` adds the observed means and a rug, which a
        smooth always has. Other variables are held at `at`, and else at typical values or, with
        `average`, as in `means`. The curve spans the values that `at` gives `variable`. `type` is
        `"response"` or `"link"`, and for categories also `"cumulative"`, `"stacked"` or `"mean"`.
        A two-part model has `"zero"` and `"conditional"`.
        In R: `marginaleffects::plot_predictions(m, condition)`.

        >>> import glmkit as gk
        >>> from matplotlib.figure import Figure
        >>> m = gk.fit("low ~ lwt + race", gk.datasets.load("birthwt"), "binomial")
        >>> len(m.plot.effect("lwt", by="race", ax=Figure().subplots()).lines)
        3
        """
        model, family = self._model, self._model.family
        many = family.ordered and len(family.classes) > MAX_GROUPS
        kind = type or ("mean" if many else family.prediction_types[0])
        for_categories = ["cumulative", "stacked", "mean"] if family.categories else []
        parts = [each for each in _PARTS if each in family.prediction_types]
        require_choice("type", kind, ["response", "link", *for_categories, *parts])
        grid = _filled(self._grid(variable, by, at))
        single = not family.categories or kind == "mean"
        if not single and len(grid.groups) > MAX_GROUPS:
            raise LimitError(f"The plot has room for {MAX_GROUPS} panels. Choose some with at=.")
        words = Labels.of(labels)
        categories = None if single else _axis(self._categories(), words)
        seen = None
        if data or settings.knots_along(model, grid.along.name):
            seen = observed(model, grid, kind.replace("stacked", "cumulative"))
            # An average is over every row's own exposure.
            if not data or kind in ("link", *_PARTS) or (average and models_rates(model)):
                seen = seen._replace(means=None)
        predicted = kind.replace("stacked", "response")
        if average:
            held = {name: value for name, value in grid.held.items() if name in (at or ())}
            grid = replace(grid, held=held, averaged=True)
            place = held | {axis.name: axis.values for axis in [*grid.splits, grid.along]}
            table = means(model, grid.along.name, Request(place, predicted, level=level))
            values = grid.arranged(table)
        else:
            values = settings.predictions(model, grid, predicted, level)
        grid = _relabelled(grid, words)
        if categories is None:
            quantity = _reworded(model, self._quantity(kind), words)
            return plot_effects.by_group(ax, grid, values[:, :, 0], quantity, seen)
        ordered, quantity = bool(family.ordered), "Probability"
        if kind == "stacked":
            return plot_effects.stacked(ax, grid, values[0], categories, seen, ordered=ordered)
        if kind == "cumulative":
            categories = Axis(categories.name, [f"≤ {k}" for k in categories.values[:-1]])
            quantity = "Cumulative probability"
        elif kind == "link":
            categories = Axis(categories.name, list(family.equations))
            quantity = f"Linear predictor of {words.variable(family.response_name)}"
        return plot_effects.by_category(
            ax, grid, values, quantity, categories, seen, ordered=ordered
        )

    def latent(
        self,
        variable: str | None = None,
        by: str | None = None,
        *,
        at: Settings = None,
        ax: Any = None,
    ) -> Any:
        """A cumulative model's latent y* = xβ + ε along a variable, sliced by the thresholds.

        The area of each slice is the probability of its category.
        """
        model, chosen = self._model, self._grid(variable, by, at)
        grid = replace(_filled(chosen), random=chosen.random and "zero")
        distributions = settings.latent_distributions(model, grid)
        assert model.family.latent
        link, categories, marked = model.family.latent.link, self._categories(), chosen.along.values
        return plot_effects.latent(ax, grid, distributions, link, categories, marked)

    def survival(
        self,
        by: str | None = None,
        *,
        at: Settings = None,
        until: float | None = None,
        observed: bool = False,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """The fitted P(T > t) with bands, for each value of `by`, over the follow-up or `until`.

        `observed` draws the Kaplan–Meier curve of each group's own rows behind it.
        """
        model, grid = self._model, settings.grid(self._model, self._seen, None, by, at)
        if not model.family.censored:
            raise GlmkitError(
                "Only a model of Surv() times has survival curves. Use plot.effect()."
            )
        times, values = fitted.curves(model, grid, until, level)
        behind = fitted.observed(model, grid) if observed else []
        grid = replace(grid, along=Axis("Time", times.tolist(), continuous=True))
        return fitted_curves(ax, grid, values, behind, stepped=bool(model.family.partial))

    def _quantity(self, kind: str) -> str:
        family, description = self._model.family, self._model.stats.description
        if kind == "link":
            return self._of_event("Linear predictor")
        if kind in _PARTS:
            return _PARTS[kind].format(family.response_name)
        if family.censored:
            return _PREDICTED.get(description.ratio, "Mean before censoring")
        return (
            self._of_event("Probability") if description.event else f"Mean {family.response_name}"
        )

    @cached_property
    def _seen(self) -> Mapping[str, Any]:
        return settings.distributions(self._model)

    def _grid(self, variable: str | None, by: Terms, at: Settings) -> Grid:
        if variable is None:
            variable = next((n for n in in_terms(self._model.spec) if n not in as_list(by)), None)
        if variable is None:
            raise GlmkitError("The model has no variable to plot its predictions against.")
        return settings.grid(self._model, self._seen, variable, by, at)


def _filled(grid: Grid) -> Grid:
    """The grid with further values between those that `at` gave a continuous variable."""
    along = grid.along
    if not along.continuous or len(along.values) >= _FEWEST_POINTS:
        return grid
    between = np.linspace(along.values[0], along.values[-1], 2 * _FEWEST_POINTS + 1)
    return replace(grid, along=along._replace(values=np.union1d(along.values, between).tolist()))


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
