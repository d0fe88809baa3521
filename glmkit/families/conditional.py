"""Binary outcomes in matched sets, whose own intercepts are conditioned away."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, GlmkitError
from glmkit.families.base import Description, Family, Form, Prediction
from glmkit.families.binomial import Binomial
from glmkit.families.links import LOGIT
from glmkit.families.slots import Derivatives, Outcome, Predictors

#: Fitted rows have this further predictor: the log odds of being a case, given the set's cases.
#: It is None if a block lacks the other rows of its sets.
WITHIN_SET = "within set"


@dataclass(frozen=True, repr=False)
class Conditional(Binomial):
    """The likelihood belongs to whole sets. What is here describes single rows after the fit."""

    moments = None
    allows_firth = False
    prediction_types = ("link", "response")

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        outcome = super().code(response, weights)
        if outcome.weights is not None:
            raise DataError(
                "The exact conditional likelihood has no prior weights. If a row stands for "
                "several subjects of its set, use freq= or cbind(cases, controls)."
            )
        if outcome.trials is not None:
            counts = outcome.trials * np.array([outcome.y, 1 - outcome.y])
            fractional = np.abs(counts - np.rint(counts)) > 1e-6
            self.refuse(counts, fractional, "whole numbers of cases and controls under strata()")
        return outcome

    def derivatives(self, y: Any, eta: Predictors) -> Derivatives:
        return super().derivatives(y, _within_set(eta))

    def residuals(self, kind: str, y: Floats, eta: Predictors) -> Floats:
        return Binomial(self.link).residuals(kind, y, _within_set(eta))

    def tails(self, outcome: Outcome, eta: Predictors, dispersion: float) -> tuple[Floats, Floats]:
        if outcome.trials is not None:
            raise GlmkitError("Counts in matched sets have no quantile residuals. Use 'pearson'.")
        return super().tails(outcome, _within_set(eta), dispersion)

    def describe(self, form: Form) -> Description:
        description = super().describe(form)
        return replace(
            description,
            title="Conditional logistic regression, by the exact likelihood",
            equations=(description.equations[0].replace("= x*beta", "= alpha[set] + x*beta"),),
        )

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        if kind == "link":
            return super().predict(kind, eta)
        return Prediction(self.mean(_within_set(eta))[None], _no_risks, valid_range=self.mean_range)


def _within_set(eta: Predictors) -> Predictors:
    if WITHIN_SET not in eta.named:
        _no_risks()
    if eta.named[WITHIN_SET] is None:
        raise GlmkitError(
            "A row's chance within its matched set, and so its residual, needs the rows in memory, "
            "so call .compute() on the columns used, or predict with type='link'."
        )
    return Predictors(eta.named[WITHIN_SET])


def _no_risks() -> NoReturn:
    raise GlmkitError(
        "A conditional logistic model does not estimate absolute risks, because strata() removes "
        "each set's intercept. Use type='link' for log odds ratios, or predict() with no new data "
        "and no interval for each fitted row's chance of being a case within its set."
    )


def conditional(family: Family) -> Conditional:
    """The family that strata() turns a binomial one into."""
    if not isinstance(family, Binomial) or family.link != LOGIT:
        raise GlmkitError(
            "strata() asks for conditional logistic regression, which needs family='binomial' "
            f"with the logit link, not {family!r}. For an intercept in each group, write "
            "factor(group), or y ~ x | group for gaussian, Poisson and gamma models."
        )
    return Conditional(LOGIT)
