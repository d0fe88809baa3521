"""Proportional hazards with any baseline: h(t) = h₀(t) exp(xβ)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError, require_choice
from glmkit.families.base import Description, Family, Form, Prediction, Start, link_prediction
from glmkit.families.protocols import Censored, FollowUp, Partial
from glmkit.families.slots import SHARED, Derivatives, Outcome, Predictors
from glmkit.formula import ResponseInfo

#: Fitted rows have this further predictor: the cumulative hazard over their own follow-up.
EXPECTED = "expected events"


@dataclass(frozen=True, repr=False)
class Cox(Family, Censored, Partial):
    """The likelihood belongs to whole risk sets. What is here describes single rows after the fit.

    The response is coded as rows of the stop time, 1 for an event, and any start time.
    """

    name = "cox"
    estimates_dispersion = discrete = False
    default_information = "observed"
    prediction_types = ("response", "link", "quantile", "survival", "rmst")
    residual_types = ("deviance", "martingale", "score", "schoenfeld", "pearson", "quantile")
    canonical = one_peak = allows_firth = separable = proportional_hazards = True
    prolongs = False

    ties: str = "efron"

    def arguments(self) -> dict[str, Any]:
        return {"ties": self.ties}

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = replace(self, response=response)
        if response.kind != "survival":
            raise known.unfit_response("Surv(time, status) or Surv(start, stop, status)")
        if "upper" in response.levels:
            raise known.unfit_response(
                "right-censored. For left or interval censoring, use a family such as weibull"
            )
        return known

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        response.require_valid(self.response_name)
        start = [] if response.start is None else [response.start]
        return Outcome(np.array([response.time, response.status, *start]), weights)

    def follow_up(self, y: Floats) -> FollowUp:
        return FollowUp(y[0], np.where(y[1] > 0, y[0], np.inf), y[2] if len(y) > 2 else None)

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        return np.array([outcome.y[1].sum()])

    def start(self, tally: Floats) -> Start:
        if not tally[0]:
            raise self.unfit_response("times with at least one event, but all are censored")
        return Start()

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        """Of the Poisson likelihood that takes the baseline as known."""
        expected = eta.named[EXPECTED]
        loglik = special.xlogy(y[1], expected) - expected
        return Derivatives(loglik, {SHARED: y[1] - expected}, [(SHARED, SHARED, expected)])

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        return self.derivatives(outcome.y, eta).loglik

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        return np.asarray(np.maximum(-2 * (self.derivatives(y, eta).loglik + y[1]), 0.0))

    def residuals(self, kind: str, y: Floats, eta: Predictors) -> Floats:
        expected = eta.named[EXPECTED]
        martingale: Floats = y[1] - expected
        if kind == "pearson":
            return np.where(expected > 0, martingale / np.sqrt(expected), 0.0)
        if kind == "deviance":
            return np.asarray(np.copysign(np.sqrt(self.deviance(y, eta)), martingale))
        return martingale

    def tails(self, outcome: Outcome, eta: Predictors, dispersion: float) -> tuple[Floats, Floats]:
        expected = eta.named[EXPECTED]
        return -np.expm1(-expected), outcome.y[1] * np.exp(-expected)

    def describe(self, form: Form) -> Description:
        return Description(
            title=f"Cox proportional hazards model: {self.ties.capitalize()} ties",
            equations=(f"h(t) = h0(t) * exp({form.written()})",),
            direction="A positive coefficient means a higher hazard, and so a shorter time.",
            ratio="Hazard ratio",
        )

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        """Of the types that need the baseline, only the range is known here."""
        if kind == "link":
            return link_prediction(eta)
        risk, most = np.exp(eta.location), 1.0 if kind == "survival" else np.inf
        return Prediction(risk[None], lambda: [{SHARED: risk}], valid_range=(0.0, most))

    def simulate(self, *_: Any, **__: Any) -> NoReturn:
        raise GlmkitError(
            "A Cox model leaves the distribution of times open, so it cannot simulate them: use "
            "the case bootstrap, or a parametric family such as weibull."
        )

    as_observed = simulate


def cox(ties: str = "efron") -> Cox:
    """Cox's model, h(t) = h₀(t) exp(xβ), with a baseline h₀ of any shape in each of `strata()`.

    exp(β) is a hazard ratio. `ties` is `"efron"` or `"breslow"`. In R: `survival::coxph`.

    >>> import glmkit as gk
    >>> m = gk.fit("Surv(time, status) ~ karno + trt", gk.datasets.load("veteran"), gk.cox())
    >>> m.hazard_ratios().estimate.round(3).to_dict()
    {'karno': 0.967, 'trt': 1.194}
    """
    require_choice("ties", ties, ["efron", "breslow"])
    return Cox(ties)
