"""A fit's plots. Importing this module loads matplotlib."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from glmkit.design.coefficients import as_list
from glmkit.errors import GlmkitError, LimitError, require_choice
from glmkit.families.slots import SHARED
from glmkit.inference.checks import diagnostics
from glmkit.inference.checks.counts import frequencies
from glmkit.inference.checks.outcomes import has_outcomes, models_rates, ranks_by_location
from glmkit.inference.effects import settings
from glmkit.inference.effects.random import KINDS, effects_table
from glmkit.inference.effects.settings import MAX_GROUPS, MAX_LEVELS, Axis, Grid
from glmkit.inference.effects.variables import in_terms
from glmkit.inference.intervals.profile import confidence_limits, profile_curve
from glmkit.inference.parallel.table import slopes_by_cut
from glmkit.inference.wald import critical_value
from glmkit.model import Model
from glmkit.report import plot_checks, plot_coefficients, plot_effects, plot_forest, plot_random
from glmkit.report.labels import Labels
from glmkit.result import plots_survival, validation_plots
from glmkit.result.journal import Options, layout
from glmkit.result.plots_effect import Effect, draw
from glmkit.result.summaries import in_basis

Terms = str | Iterable[str] | None
Settings = Mapping[str, Any] | None

#: Fewer values than this along an axis are filled in, so that a curve is not drawn as its chords.
_FEWEST_POINTS = 50
_PARTS = {
    "zero": "Probability of the zero part of {}",
    "conditional": "Mean {} outside the zero part",
}


@dataclass(frozen=True, repr=False)
class Plots:
    """Each plot returns its new Figure, or draws on `ax` and returns that.

    A plot with several panels takes as many Axes, or divides the space of one.
    """

    _model: Model
    _fit: Any = None

    def __repr__(self) -> str:
        return f"Plots: {', '.join(name for name in vars(Plots) if name[0] != '_')}"

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise GlmkitError(f"Name a plot: R's plot(m) is m.plot.diagnostics(). {self!r}.")

    def diagnostics(self, *, labels: int = 3, seed: int = 0, ax: Any = None) -> Any:
        """Residuals against fitted values, normal quantiles, scale and leverage. In R: `plot(m)`.

        Discrete and censored responses get quantile residuals. The `labels` rows with the largest
        Cook's distances are named.
        """
        model, family = self._model, self._model.family
        residual, points, trend = diagnostics.residual_points(model, seed)
        fitted = "Fitted value" if family.least_squares else self._of_event("Linear predictor")
        if models_rates(model):
            fitted = "Log rate"
        elif family.categories and ranks_by_location(model):
            fitted = "Linear predictor, centred"
            # The thresholds absorb any constant, so the predictor has no origin of its own.
            centre = np.average(trend["fitted"], weights=trend["rows"])
            points, trend = (t.assign(fitted=t["fitted"] - centre) for t in (points, trend))
        elif family.categories:
            fitted = "Mean category, from 0" if family.ordered else "1 − P(first category)"
        fitted += f", {KINDS['conditional']}" * bool(model.spec.random)
        has_cases = family.partial or "independent rows" in model.objective.capabilities
        cases = diagnostics.influence_points(model, seed) if has_cases else None
        return plot_checks.diagnostics(ax, (fitted, residual), points, trend, cases, labels)

    def _of_event(self, quantity: str) -> str:
        event = self._model.stats.description.event
        return f"{quantity} of {event}" if event else quantity

    def influence(self, *, labels: int = 3, seed: int = 0, ax: Any = None) -> Any:
        """Studentised residuals against leverage, sized by Cook's distance.

        In R: `car::influencePlot(m)`.
        """
        cases = diagnostics.influence_points(self._model, seed)
        return plot_checks.influence(ax, cases, labels, self._of_event("Influence on the model"))

    def calibration(
        self,
        groups: int = 10,
        *,
        data: Any = None,
        at: Any = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """The mean response against the mean prediction, in `groups` of similar predictions.

        A model with an exposure, such as `offset(log(years))`, is grouped and drawn by rate.
        The risk of an event has a smooth curve too, and may be drawn for new `data`. The event is
        that of `validate`, set by `at`. With neither, each ordinal category has a panel.
        In R: `rms::val.prob`.
        """
        family = self._model.family
        if data is not None or at is not None or validation_plots.has_one_event(self._model):
            return validation_plots.calibration(self._model, groups, data, at, level, ax)
        curves = diagnostics.calibration(self._model, groups, level)
        quantity = f"{'rate of' if models_rates(self._model) else 'mean'} {family.response_name}"
        quantity = self._of_event("proportion") if has_outcomes(family) else quantity
        quantity += f", {KINDS['average']}" * bool(self._model.spec.random)
        titles = [f"{self._categories().name} = {level}" for level in family.classes]
        return plot_checks.calibration(ax, curves, titles, quantity)

    def rootogram(self, up_to: int | None = None, *, ax: Any = None) -> Any:
        """The root of each count's frequency, hung from the root of the frequency expected.

        Counts beyond `up_to`, by default the 99th percentile, share the last bar.
        In R: `topmodels::rootogram(m)`.
        """
        table = frequencies(self._model, up_to)
        name = self._model.stats.description.event or self._model.family.response_name
        return plot_checks.rootogram(ax, *table, name)

    def roc(self, data: Any = None, *, at: Any = None, ax: Any = None) -> Any:
        """Sensitivity against 1 − specificity, for the rows fitted or for new `data`.

        The event is that of `validate`, set by `at`. In R: `pROC::roc`, `timeROC::timeROC`.
        """
        return validation_plots.roc(self._model, data, at, ax)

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
        wanted = Effect(kind, level, list(at or ()) if average else None, data, Labels.of(labels))
        categories = None if single else self._categories()
        return draw(ax, model, grid, wanted, self._quantity(kind), categories)

    def _quantity(self, kind: str) -> str:
        if kind == "link":
            return self._of_event("Linear predictor")
        if kind in _PARTS:
            return _PARTS[kind].format(self._model.family.response_name)
        if self._model.family.censored:
            return plots_survival.PREDICTED.get(
                self._model.stats.description.ratio, "Mean before censoring"
            )
        if self._model.stats.description.event:
            return self._of_event("Probability")
        return f"Mean {self._model.family.response_name}"

    @cached_property
    def _seen(self) -> Mapping[str, Any]:
        return settings.distributions(self._model)

    def _grid(self, variable: str | None, by: Terms, at: Settings) -> Grid:
        if variable is None:
            variable = next((n for n in in_terms(self._model.spec) if n not in as_list(by)), None)
        if variable is None:
            raise GlmkitError("The model has no variable to plot its predictions against.")
        return settings.grid(self._model, self._seen, variable, by, at)

    def _categories(self) -> Axis:
        family = self._model.family
        if len(family.classes) > MAX_GROUPS:
            raise LimitError(
                f"{family.response_name} has {len(family.classes):,} categories, and the plot has "
                f"room for {MAX_GROUPS}. Use plot.effect(type='mean'), or plot predict() yourself."
            )
        return Axis("outcome" if family.grouped else family.response_name, list(family.classes))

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
        grid = settings.grid(self._model, self._seen, None, by, at)
        return plots_survival.curves(ax, self._model, grid, until, observed, level)

    def ph(
        self, terms: Terms = None, *, transform: str = "km", level: float = 0.95, ax: Any = None
    ) -> Any:
        """A Cox model's log hazard ratios over time, against the shared ones.

        Time is on the scale of `ph_test`. In R: `plot(cox.zph(m))`.
        """
        names = self._names(terms, MAX_GROUPS)
        return plots_survival.ratios(ax, self._model, names, transform, level)

    def coef(
        self,
        terms: Terms = None,
        *,
        exponentiate: bool = False,
        level: float = 0.95,
        ci: str = "wald",
        ax: Any = None,
    ) -> Any:
        """A forest plot of the slopes, or of some `terms`. `ci` is `"wald"` or `"profile"`.

        A plot of ratios leaves out splines and polynomials, unless `terms` names them.
        """
        model, coefficients = self._model, self._model.coefficients
        named = np.array([bool(term.predictor) for term in model.spec.terms])[coefficients.term]
        explained = model.family.categories or named.any()
        notes = [model.stats.description.direction] if explained else []
        basis = in_basis(model)
        is_ratio = ~basis & ~coefficients.is_intercept
        ratios = coefficients.names[is_ratio & ~coefficients.aliased]
        if exponentiate and terms is None and basis.any() and len(ratios):
            terms = list(ratios)
            notes.append("Splines and polynomials are left out. plot.effect() draws them.")
        names = self._names(terms, MAX_LEVELS)
        table = confidence_limits(model, level, ci, names)
        positions = [coefficients.position(name) for name in table.index]
        table["estimate"] = model.coef[positions]
        ratio = model.stats.description.ratio if (is_ratio & ~named)[positions].all() else None
        quantity = (ratio or "exp(Estimate)") if exponentiate else "Estimate"
        event = f" for {model.stats.description.event}" if model.stats.description.event else ""
        label = f"{quantity}{event}, with {100 * level:g}% interval"
        return plot_coefficients.forest(ax, table, label, notes, ratios=exponentiate)

    def forest(
        self,
        variables: Terms = None,
        by: Terms = None,
        *,
        exponentiate: bool | None = None,
        unadjusted: bool = False,
        labels: Mapping[Any, str] | None = None,
        digits: int = 2,
        values: Any = None,
        at: Settings = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """`table` as a forest plot, with its reference rows and its numbers beside the intervals.

        `by` draws one variable in subgroups. In R: `forestmodel::forest_model`.
        """
        options = Options(exponentiate, unadjusted, Labels.of(labels), digits, values, at, level)
        return plot_forest.forest(ax, layout(self._fit, variables, by, options))

    def _names(self, terms: Terms, limit: int) -> list[str]:
        coefficients = self._model.coefficients
        if terms is None:
            slopes = ~coefficients.is_intercept & ~coefficients.aliased
            plain = slopes & coefficients.parametric
            slopes = plain if plain.any() else slopes
            names = coefficients.names[slopes if slopes.any() else ~coefficients.aliased]
        else:
            names = coefficients.names[coefficients.chosen(terms)]
        if not 0 < len(names) <= limit:
            raise LimitError(
                f"There are {len(names):,} coefficients to plot, and room for 1 to {limit}. "
                "Name some with terms=."
            )
        return list(names)

    def profile(self, terms: Terms = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """The profile log-likelihood of each slope, or of some `terms`, with its interval.

        In R: `plot(profile(m))`.
        """
        model, names = self._model, self._names(terms, MAX_GROUPS)
        if model.variance.model_based and model.variance.shows_df:
            raise GlmkitError("This model's limits are t limits, not a profile's. Use plot.coef().")
        absolute = (
            model.method == "ml"
            and not model.stats.estimates_dispersion
            and not model.stats.smooths
        )
        top, curves = model.stats.loglik if absolute else 0.0, {}
        for name in names:
            values, falls = profile_curve(model, model.coefficients.position(name))
            curves[name] = values, top - falls
        limits = confidence_limits(model, level, "profile", names)
        cutoff = top - critical_value(level, model.variance.df) ** 2 / 2
        quantity = "Log-likelihood" if absolute else "Relative log-likelihood"
        direction = model.stats.description.direction
        return plot_coefficients.profiles(ax, curves, limits, cutoff, quantity, direction)

    def random(
        self, group: str | None = None, *, labels: bool = True, level: float = 0.95, ax: Any = None
    ) -> Any:
        """Each level's random effects in order, with intervals: for every grouping, or one `group`.

        Many levels, or any with `labels=False`, are drawn against normal quantiles, where normal
        effects lie on a line.
        In R: `lattice::dotplot(ranef(m))` and `qqmath(ranef(m))`.
        """
        table = effects_table(self._model)
        if group is not None:
            require_choice("group", group, table.index.unique("group"))
            table = table.loc[[group]]
        panels: Any = table.groupby(level=["group", "term"], sort=False)
        effects = {key: own.droplevel(["group", "term"]) for key, own in panels}
        if len(effects) > MAX_GROUPS:
            raise LimitError(f"The plot has room for {MAX_GROUPS} effects. Plot random_effects().")
        caption = f"Conditional modes, with {100 * level:g}% intervals"
        return plot_random.caterpillars(
            ax, effects, float(critical_value(level)), caption, labels=labels
        )

    def parallel(self, terms: Terms = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """An ordinal model's slopes at each cut, when a term is freed, against the shared slope."""
        model, coefficients = self._model, self._model.coefficients
        shared = coefficients.names[(coefficients.part == SHARED.part) & ~coefficients.aliased]
        # Too many panels are refused before any refit. Other refusals are those of the refits.
        if terms is None and len(shared) and model.family.ordered:
            terms = (
                list(shared.intersection(coefficients.names[model.coefficients.parametric])) or None
            )
        names = [] if terms is None else self._names(terms, MAX_GROUPS)
        table = slopes_by_cut(model)
        table = table[table["coefficient"].isin(names)]
        if table.empty:
            raise GlmkitError(f"{terms!r} has no shared slope. Use plot.coef().")
        direction = model.stats.description.direction
        return plot_coefficients.slopes_by_cut(ax, table, critical_value(level), direction)


def _filled(grid: Grid) -> Grid:
    """The grid with further values between those that `at` gave a continuous variable."""
    along = grid.along
    if not along.continuous or len(along.values) >= _FEWEST_POINTS:
        return grid
    between = np.linspace(along.values[0], along.values[-1], 2 * _FEWEST_POINTS + 1)
    return replace(grid, along=along._replace(values=np.union1d(along.values, between).tolist()))
