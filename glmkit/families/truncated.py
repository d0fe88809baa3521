"""Counts that cannot be zero: P(y) = f(y) / (1 − f(0))."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Description, Form, Prediction, Start
from glmkit.families.beta_binomial import BetaBinomial
from glmkit.families.distributional import LARGEST_LOG, per_trial
from glmkit.families.glm import GeneralizedLinear
from glmkit.families.modified import Modified, Rescaled, count_family
from glmkit.families.negative_binomial import THETA, LogTheta, NegativeBinomial
from glmkit.families.slots import (
    NEGLIGIBLE,
    SHARED,
    STILL,
    Constraint,
    Curvature,
    Derivatives,
    Gradient,
    Outcome,
    Predictors,
    Slot,
    held_still,
    saturate,
    times,
    weighted,
)

_LOGARITHMIC = (
    "the counts have a longer tail than any negative binomial's, so theta and the mean before "
    "truncation are 0, and the positive counts follow the logarithmic series"
)
_NO_MEAN = (
    "the positive counts are more skewed than any beta-binomial's, so the mean before truncation "
    "is 0"
)


@dataclass(frozen=True, repr=False)
class Truncated(Modified):
    name = "truncated"
    prediction_types = ("response", "link", "probability")

    def arguments(self) -> dict[str, Any]:
        return {"family": self.inner}

    @property
    def one_peak(self) -> bool:
        """Truncation leaves an exponential family concave in its natural parameter."""
        return self.inner.canonical

    @property
    def levels_off(self) -> bool:
        return isinstance(self.inner, BetaBinomial) or super().levels_off

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        return np.append(self.inner.tally(outcome, weights), np.count_nonzero(outcome.y == 0))

    def start(self, tally: Floats) -> Start:
        if zeros := int(tally[-1]):
            raise self.unfit_response(
                f"positive counts, but it has {zeros:,} zero{'s' * (zeros > 1)}. "
                "Use hurdle() to model them too, or subset= to leave them out"
            )
        return self.inner.start(tally[:-1])

    def _near_limit(self, eta: Predictors, least: float = 1e-80) -> Predictors:
        """As the mean falls to 0, or θ does with it, f(y) / (1 − f(0)) has a limit. It is taken
        at predictors so far out that the rest is rounding error."""
        location, named, drift = eta.location, eta.named, eta.drift
        floor = self.link(np.array([least]))
        if isinstance(self.inner, BetaBinomial):
            # Its curvature is a difference, which rounding would swamp further out.
            floor = self.link(NEGLIGIBLE / self.trials(eta))
        if isinstance(self.inner, LogTheta):
            log_theta, ratio = eta.limit(THETA), eta.shared - eta.at(THETA)
            if drift is not None:
                ratio = saturate(ratio, drift.shared - drift.at(THETA))
            vanished, log_theta = log_theta < -LARGEST_LOG, np.maximum(log_theta, -LARGEST_LOG)
            location = np.where(vanished, ratio + log_theta, location)
            named, floor = {**named, THETA.part: log_theta}, floor + np.minimum(log_theta, 0)
        elif drift is not None:
            named = {name: eta.limit(Slot(name)) for name in named}
        return eta._replace(shared=np.maximum(location, floor), named=named, drift=None)

    def _at_zero(self, near: Predictors) -> tuple[Derivatives, Floats, Floats]:
        """The inner family's derivatives at 0, then 1 − f(0), and the odds of 0."""
        zero = self.inner.derivatives(np.zeros_like(near.shared), near)
        log = self.trials(near) * zero.loglik
        positive = -np.expm1(log)
        return zero, positive, np.exp(log) / positive

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        near = self._near_limit(eta)
        seen, (zero, positive, odds) = self.inner.derivatives(y, near), self._at_zero(near)
        gains = {slot: times(odds, values) for slot, values in zero.score.items()}
        # Below its floor the mean has no effect.
        moves = near.shared <= eta.location if isinstance(self.inner, BetaBinomial) else True

        def curvature() -> Curvature:
            share = self.trials(near) / positive
            for (one, other, own), (*_, lost) in zip(seen.curvature, zero.curvature, strict=True):
                outer = times(gains[one], zero.score[other]) * share
                values = own + times(odds, lost) - outer
                yield one, other, values * moves if SHARED in (one, other) else values

        score = {slot: values + gains[slot] for slot, values in seen.score.items()}
        score[SHARED] = score[SHARED] * moves
        return Derivatives(seen.loglik - per_trial(np.log(positive), near), score, curvature())

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        near = self._near_limit(eta)
        lost = weighted(outcome.weights, np.log(self._at_zero(near)[1]))
        return np.where(outcome.y > 0, self.inner.log_density(outcome, near, 1.0) - lost, -np.inf)

    def recession(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        """A count of 1 gains from a falling mean, as a zero does without truncation."""
        single = np.rint(y * self.trials(eta)) == 1
        # One event in one trial is certain, whatever the predictors.
        rows = self.trials(eta) > 1 if self.out_of_trials else np.ones(len(y), bool)
        if isinstance(self.inner, LogTheta):
            near = self._near_limit(eta)
            series = np.broadcast_to(near.at(THETA) < np.log(NEGLIGIBLE), y.shape)
            yield Constraint({THETA: -1.0}, series, edge=_LOGARITHMIC)
            yield Constraint({SHARED: -1.0, THETA: 1.0}, series & single)
            yield from held_still({SHARED: 1.0, THETA: -1.0}, series & ~single)
            rows = ~series
        elif isinstance(self.inner, BetaBinomial):
            vanished = rows & (self.inner.mean(eta) * self.trials(eta) < 10 * NEGLIGIBLE)
            yield Constraint({SHARED: -1.0}, vanished & ~single, edge=_NO_MEAN)
            rows &= single | ~vanished
        certain = single & (np.abs(self.derivatives(y, eta).loglik) < NEGLIGIBLE)
        for constraint in self.inner.recession(np.where(single, 0.0, y), eta):
            if SHARED in constraint.weights:
                yield constraint.among(rows)
            else:
                # The spread matters to a count of 1 until that is certain.
                yield constraint.among(rows & ~single)
        for constraint in self.inner.recession(y, eta):
            if SHARED not in constraint.weights:
                yield constraint.among(rows & single & ~certain)

    def deciding_contrasts(self, eta: Predictors, kind: str) -> Iterable[Constraint]:
        if not isinstance(self.inner, LogTheta) or eta.drift is None or kind == "link":
            return self.inner.deciding_contrasts(eta, kind)
        series = np.broadcast_to(eta.drift.at(THETA) < -STILL, eta.shared.shape)
        return [Constraint({SHARED: 1.0}, ~series), Constraint({SHARED: 1.0, THETA: -1.0}, series)]

    def mean(self, eta: Predictors) -> Floats:
        near = self._near_limit(eta)
        return self.inner.mean(near) / self._at_zero(near)[1]

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        near = self._near_limit(eta)
        whole, positive = self.inner.mean(near), self._at_zero(near)[1]
        variance = self.inner.variance(whole, near) / positive
        return np.maximum(variance + self.trials(eta) * mu * (whole - mu), 0.0)

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        if kind != "response":
            return super().predict(kind, eta, at)
        near = self._near_limit(eta)
        zero, positive, odds = self._at_zero(near)
        mean = self.inner.mean(near) / positive

        def gradients() -> Iterable[Gradient]:
            weight = mean * odds * self.trials(near)
            gradient = {slot: times(weight, values) for slot, values in zero.score.items()}
            yield gradient | {SHARED: gradient[SHARED] + self.link.mean(near.shared)[1] / positive}

        return Prediction(mean[None], gradients, valid_range=self.mean_range)

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        # SciPy finds some tails from 1 − p, so they must show beside 1.
        near = self._near_limit(eta, 1e-8)
        inner = self.inner.distribution(self.inner.mean(near), outcome, near, dispersion)
        return Rescaled(inner, np.zeros(1), 1 / inner.sf(0))

    def describe(self, form: Form) -> Description:
        inner = self.inner.describe(form)
        first, *others = inner.equations
        return replace(
            inner,
            title=f"Zero-truncated model: {self.inner.name} family, {self.link.name} link",
            equations=(f"{first}, before truncation to {self.symbol} > 0", *others),
        )


def without_zeros(family: GeneralizedLinear) -> Truncated:
    if type(family) is NegativeBinomial and family.theta is None:
        # θ can now fall to 0 along with the mean, which is a straight line only in log θ.
        family = LogTheta(family.link)
    return Truncated(family.link, family)


def truncated(family: object) -> Truncated:
    """Counts that cannot be zero, such as nights in hospital: P(y) = f(y) / (1 − f(0)).

    f is `poisson`, `negative_binomial`, `binomial` or `beta_binomial`. The coefficients describe
    its mean, and `predict()` gives the mean after truncation.
    In R: `glmmTMB(family = truncated_poisson())`, or `VGAM::pospoisson`.

    >>> truncated("poisson")
    truncated(family=poisson(link='log'))
    """
    return without_zeros(count_family(family, "truncated"))
