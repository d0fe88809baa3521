"""The plots of a model's coefficients and random effects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmkit.errors import GlmkitError, LimitError, require_choice
from glmkit.families.slots import SHARED
from glmkit.inference.effects.random import effects_table
from glmkit.inference.effects.ratios import in_basis
from glmkit.inference.effects.settings import MAX_GROUPS, MAX_LEVELS
from glmkit.inference.intervals.profile import confidence_limits, critical_root, profile_curve
from glmkit.inference.parallel.table import slopes_by_cut
from glmkit.inference.survival.proportional import trends
from glmkit.inference.wald import critical_value
from glmkit.report import plot_coefficients, plot_forest, plot_random
from glmkit.report.labels import Labels
from glmkit.report.plot_survival import hazard_trends
from glmkit.result.journal import Options, layout
from glmkit.result.plots.base import Settings, Subject, Terms


class CoefficientPlots(Subject):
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

    def profile(self, terms: Terms = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """The profile log-likelihood of each slope, or of some `terms`, with its interval.

        In R: `plot(profile(m))`.
        """
        model, names = self._model, self._names(terms, MAX_GROUPS)
        if model.variance.model_based and model.variance.shows_df and model.family.least_squares:
            raise GlmkitError("This model's limits are t limits, not a profile's. Use plot.coef().")
        stats = model.stats
        absolute = model.method == "ml" and not stats.estimates_dispersion and not stats.smooths
        top, curves = model.stats.loglik if absolute else 0.0, {}
        for name in names:
            values, falls = profile_curve(model, position := model.coefficients.position(name))
            curves[name] = values, top - falls, top - critical_root(model, position, level) ** 2 / 2
        limits = confidence_limits(model, level, "profile", names)
        quantity = "Log-likelihood" if absolute else "Relative log-likelihood"
        direction = model.stats.description.direction
        return plot_coefficients.profiles(ax, curves, limits, quantity, direction)

    def parallel(self, terms: Terms = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """An ordinal model's slopes at each cut, when a term is freed, against the shared slope."""
        model, coefficients = self._model, self._model.coefficients
        shared = (
            (coefficients.part == SHARED.part) & coefficients.parametric & ~coefficients.aliased
        )
        # Too many panels are refused before any refit. Other refusals are those of the refits.
        if terms is None and shared.any() and model.family.ordered:
            terms = list(coefficients.names[shared])
        names = [] if terms is None else self._names(terms, MAX_GROUPS)
        table = slopes_by_cut(model)
        table = table[table["coefficient"].isin(names)]
        if table.empty:
            raise GlmkitError(f"{terms!r} has no shared slope. Use plot.coef().")
        direction = model.stats.description.direction
        return plot_coefficients.slopes_by_cut(ax, table, critical_value(level), direction)

    def ph(
        self, terms: Terms = None, *, transform: str = "km", level: float = 0.95, ax: Any = None
    ) -> Any:
        """A Cox model's log hazard ratios over time, against the shared ones.

        Time is on the scale of `ph_test`. In R: `plot(cox.zph(m))`.
        """
        model, names = self._model, self._names(terms, MAX_GROUPS)
        chosen = np.array([model.coefficients.position(name) for name in names])
        found = trends(model, transform, chosen)
        return hazard_trends(ax, found, names, model.coef[chosen], critical_value(level))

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
        return plot_random.caterpillars(ax, effects, critical_value(level), caption, labels=labels)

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
