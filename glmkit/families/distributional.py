"""What the families have in common whose further parameters are estimated along with the mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import Description, Family, NamedPredictor
from glmkit.families.glm import GeneralizedLinear
from glmkit.families.slots import SHARED, Curvature, Derivatives, Outcome, Predictors, Slot
from glmkit.formula import formula_text

#: exp(−this) is lost in rounding beside 1, and its powers do not overflow.
LARGEST_LOG = 40.0
MORE_SPREAD = "A positive scale coefficient means more spread."


@dataclass(frozen=True, repr=False)
class Distributional(GeneralizedLinear):
    """One number a row, coded and predicted as in a GLM. But the mean alone does not give its
    distribution, so there is no variance function, and the deviance is −2 × log-likelihood."""

    estimates_dispersion = False
    default_information = "observed"
    moments = None

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | formula_arguments(self.predictors)

    @property
    def one_peak(self) -> bool:
        return False

    def expected_curvature(self, y: Floats, eta: Predictors) -> Curvature:
        return Family.expected_curvature(self, y, eta)

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        return per_trial(-2 * self.log_density(Outcome(y, trials=eta.trials), eta, 1.0), eta)

    def shortfall(self, y: Floats, eta: Predictors) -> Floats:
        """The squared deviance residual: twice what a row would gain from a mean of its own."""
        inside = np.clip(y, 1e-12, self.mean_range[1] - 1e-12)
        start = self.link(inside)
        best = fitted = self.derivatives(y, eta).loglik
        for _ in range(50):
            moved = eta._replace(shared=start, drift=eta.drift and eta.drift._replace(shared=0 * y))
            loglik, score, curvature = self.derivatives(y, moved)
            bend = next(values for one, other, values in curvature if one == other == SHARED)
            step = np.nan_to_num(score[SHARED] / np.abs(bend)).clip(-1, 1)
            best, start = np.fmax(best, loglik), start + step
            if not (step * score[SHARED] > 1e-13).any():
                break
        return np.asarray(2 * (best - fitted))

    def quantile(self, probability: float, eta: Predictors, dispersion: float) -> Floats:
        if self.out_of_trials:
            raise GlmkitError(
                "A prediction interval would depend on the number of trials. Use "
                "interval='confidence', or type='probability' for the rows fitted."
            )
        return super().quantile(probability, eta, dispersion)

    def residuals(self, kind: str, y: Floats, eta: Predictors) -> Floats:
        if kind not in ("deviance", "working"):
            return GeneralizedLinear.residuals(self, kind, y, eta)
        mean = self.predict("response", eta)
        raw: Floats = y - mean.values[0]
        if kind == "working":
            return np.where(raw == 0, 0.0, raw / next(iter(mean.gradients()))[SHARED])
        return np.copysign(np.sqrt(np.maximum(self.shortfall(y, eta), 0)), raw)


def checked_formula(name: str, formula: object) -> str:
    if not isinstance(text := formula_text(formula), str):
        raise GlmkitError(f"{name} must be a formula such as '~ z', not {formula!r}.")
    return text


def optional_formula(name: str, formula: object) -> str | None:
    return None if formula is None else checked_formula(name, formula)


def formula_arguments(predictors: Sequence[NamedPredictor]) -> dict[str, Any]:
    return {each.name: each.formula for each in predictors if each.formula}


def with_log_equation(
    description: Description, formula: str | None, name: str, meaning: str
) -> Description:
    """If a parameter has a formula: with its equation, and what its coefficients mean."""
    if formula is None:
        return description
    return replace(
        description,
        equations=(*description.equations, f"log({name}) = z*gamma"),
        direction=f"{description.direction} {meaning}",
    )


def per_trial(values: Floats, eta: Predictors) -> Floats:
    return values if eta.trials is None else values / eta.trials


def for_one_trial(whole: Derivatives, eta: Predictors) -> Derivatives:
    """A row has the weight of its trials, so a likelihood of them all is shared among them."""
    if eta.trials is None:
        return whole
    return Derivatives(
        whole.loglik / eta.trials,
        {slot: values / eta.trials for slot, values in whole.score.items()},
        ((first, second, values / eta.trials) for first, second, values in whole.curvature),
    )


def reciprocal(slot: Slot, eta: Predictors) -> Floats:
    """α = exp(−slot), which is 0 where the slot is infinite."""
    return np.exp(-np.maximum(eta.limit(slot), -LARGEST_LOG))


def through_reciprocal(by_alpha: Derivatives, slot: Slot, alpha: Floats) -> Derivatives:
    """Turn derivatives with respect to α = exp(−slot) into those with respect to the slot."""
    own = -alpha * by_alpha.score[slot]

    def curvature() -> Curvature:
        for first, second, values in by_alpha.curvature:
            if first == second == slot:
                yield first, second, alpha * alpha * values + own
            else:
                yield first, second, -alpha * values if slot in (first, second) else values

    return Derivatives(by_alpha.loglik, {**by_alpha.score, slot: own}, curvature())
