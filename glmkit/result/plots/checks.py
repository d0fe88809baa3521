"""The plots that check a model against its data."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.inference.checks import diagnostics
from glmkit.inference.checks.counts import frequencies
from glmkit.inference.checks.outcomes import has_outcomes, models_rates, ranks_by_location
from glmkit.inference.effects.random import KINDS
from glmkit.inference.validation.cases import cases_of, has_cases
from glmkit.inference.validation.curves import Risks
from glmkit.report import plot_checks, plot_validation
from glmkit.result.plots.base import Subject


class CheckPlots(Subject):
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
        by_row = family.partial or "independent rows" in model.objective.capabilities
        cases = diagnostics.influence_points(model, seed) if by_row else None
        return plot_checks.diagnostics(ax, (fitted, residual), points, trend, cases, labels)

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
        model, family = self._model, self._model.family
        in_memory = model.fitted is None or model.blocks.in_memory
        one_event = has_cases(model) and not family.ordered and in_memory
        averaged = f", {KINDS['average']}" * bool(model.spec.random)
        if data is None and at is None and not one_event:
            curves = diagnostics.calibration(model, groups, level)
            quantity = f"{'rate of' if models_rates(model) else 'mean'} {family.response_name}"
            quantity = self._of_event("proportion") if has_outcomes(family) else quantity
            titles = [f"{self._categories().name} = {level}" for level in family.classes]
            return plot_checks.calibration(ax, curves, titles, quantity + averaged)
        if hasattr(groups, "columns"):
            raise GlmkitError("Give new rows by name, as in plot.calibration(data=new).")
        cases = cases_of(model, data, at)
        risks = Risks.of(model, cases)
        if data is None and family.binary:
            (points,) = diagnostics.calibration(model, groups, level)
        else:
            (points,) = risks.grouped(groups, level)
        quantity = f"{'risk' if family.censored else 'proportion'} of {cases.event(model)}"
        # The band takes the cases as independent, and would be too narrow where they are not.
        independent = model.variance.model_based and not model.stats.estimates_dispersion
        band = level if independent and not model.spec.random else None
        smooth, histogram = risks.smooth(level), risks.histogram()
        return plot_validation.calibration(ax, points, smooth, histogram, quantity + averaged, band)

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
        cases = cases_of(self._model, data, at)
        return plot_validation.roc(ax, Risks.of(self._model, cases).roc(), cases.event(self._model))
