"""Overdispersed counts, with Var(y) = μ + μ²/θ.

A constant θ is estimated as α = 1/θ, so the Poisson model is the ordinary point α = 0 on the edge
of the valid region. Every formula here stays accurate as α approaches it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import Description, Family, Form, NamedPredictor, Start
from glmkit.families.distributional import (
    Distributional,
    reciprocal,
    through_reciprocal,
    with_log_equation,
)
from glmkit.families.frozen import Frozen
from glmkit.families.gamma_functions import log_ratio, rising
from glmkit.families.glm import GeneralizedLinear
from glmkit.families.links import LOG, PowerLink, mean_link
from glmkit.families.power_variance import Poisson, warn_of_fractions
from glmkit.families.slots import (
    NEGLIGIBLE,
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Outcome,
    Predictors,
    Slot,
    either_way,
    held_still,
    times,
    weighted,
)
from glmkit.formula import formula_text

THETA = Slot("theta")
_POISSON_EDGE = 1e-13
_POISSON = "the counts vary no more than Poisson counts do, so theta is infinite"


@dataclass(frozen=True, repr=False)
class NegativeBinomial(GeneralizedLinear):
    name = "negative_binomial"
    estimates_dispersion = False
    discrete = True
    log_ratio = "Rate ratio"
    prediction_types = ("response", "link", "probability")

    theta: float | None = None

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | ({} if self.theta is None else {"theta": self.theta})

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [_CONSTANT] if self.theta is None else []

    @property
    def one_peak(self) -> bool:
        return self.link == LOG

    def nests(self, other: Family) -> int | None:
        if self.theta is None and getattr(other, "link", None) == self.link:
            if isinstance(other, Poisson):
                return 1
            if isinstance(other, NegativeBinomial):
                return 0
        return super().nests(other)

    def _alpha(self, eta: Predictors) -> Floats:
        alpha = np.array([1 / self.theta]) if self.theta else eta.at(THETA)
        return np.where(alpha > _POISSON_EDGE, alpha, 0.0)

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        return mu * (1 + self._alpha(eta) * mu)

    def describe(self, form: Form) -> Description:
        description = super().describe(form)
        variance = "Var = mu + mu^2/" + ("theta" if self.theta is None else f"{self.theta:g}")
        return replace(description, equations=(*description.equations, variance))

    def check(self, y: Floats) -> None:
        self.refuse(y, y < 0, "zero or positive")
        warn_of_fractions(y, self)

    def start(self, tally: Floats) -> Start:
        mean, square = tally[1] / tally[0], tally[3] / tally[0]
        excess = (square - mean) / mean**2 - 1 if mean else 1.0
        # Predictors explain part of the excess, and Newton is safest from below.
        return super().start(tally)._replace(named={"theta": float(np.clip(excess / 3, 1e-3, 1.0))})

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        alpha, location = self._alpha(eta), eta.location
        mu, log = self.link.mean(location), self.link.log_mean(location)
        excess = alpha * mu.value
        shrink, ratio, sums = 1 / (1 + excess), log_ratio(excess), rising(y, alpha)
        damped = mu.value * shrink
        variance_ratio = (1 + alpha * y) * shrink
        loglik = sums.value + times(y, log.value) - (y * excess + mu.value) * ratio.value
        score = {SHARED: times(y, log.slope) - variance_ratio * mu.slope}
        if self.theta is None:
            score[THETA] = sums.slope - y * damped - mu.value**2 * ratio.slope

        def curvature() -> Curvature:
            bend = times(y, log.bend) - variance_ratio * (mu.bend + alpha * shrink * mu.slope**2)
            yield SHARED, SHARED, bend
            if self.theta is None:
                yield SHARED, THETA, (y - mu.value) * shrink**2 * mu.slope
                own = sums.bend - y * damped**2 - mu.value**2 * mu.value * ratio.bend
                yield THETA, THETA, own

        return Derivatives(loglik, score, curvature())

    def expected_curvature(self, y: Floats, eta: Predictors) -> Curvature:
        yield from super().expected_curvature(y, eta)
        # θ is orthogonal to the mean. As in glm.nb, its own information is the observed one.
        yield from (term for term in self.derivatives(y, eta).curvature if term[0] == THETA)

    @property
    def bounded(self) -> bool:
        return self.theta is None or super().bounded

    @property
    def valid_predictors(self) -> tuple[float, float]:
        return (0.0 if isinstance(self.link, PowerLink) else -np.inf), np.inf

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        yield from super().bounds(y, eta)
        if self.theta is None:
            yield alpha_bound(THETA)

    @property
    def separable(self) -> bool:
        return self.link == LOG or self.link.falling

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        mu, alpha = self.mean(eta), self._alpha(eta)
        gap = (y - mu) / (1 + alpha * mu)
        spread = (1 + alpha * y) * gap * log_ratio(alpha * gap).value
        return 2 * (times(y, np.log(y / mu)) - spread)

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        kernel = self.derivatives(outcome.y, eta).loglik
        return weighted(outcome.weights, kernel - scipy.special.gammaln(outcome.y + 1))

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        alpha = self._alpha(eta)
        if not alpha.any():
            return Frozen(scipy.stats.poisson, mu)
        # Nearer to the Poisson, 1 / (1 + αμ) would lose the mean in rounding.
        alpha = np.where(alpha * mu < 1e-8, 1e-8 / np.maximum(mu, 1e-3), alpha)
        return Frozen(scipy.stats.nbinom, 1 / alpha, 1 / (1 + alpha * mu))


def inverted(alpha: float) -> tuple[float, float]:
    """1/α, and its derivative."""
    return (1 / alpha, -1 / alpha**2) if alpha > _POISSON_EDGE else (math.inf, math.nan)


def alpha_bound(slot: Slot) -> Constraint:
    """α ≥ 0, magnified, because among counts in the millions even α = 1e-9 is not the edge."""
    return Constraint({slot: 1e4}, attainable=True)


_CONSTANT = NamedPredictor(
    "theta",
    inverse_link=inverted,
    defines_deviance=True,
    inside=(0.3, 3.0),
    on_edge=f"{_POISSON} and this is the Poisson fit. Theta has no standard error",
)


@dataclass(frozen=True, repr=False)
class LogTheta(Distributional, NegativeBinomial):
    """With log θ as its named predictor, which may then have a formula."""

    formula: str | None = None

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [NamedPredictor("theta", self.formula, may_be_infinite=True)]

    def _alpha(self, eta: Predictors) -> Floats:
        return reciprocal(THETA, eta)

    def start(self, tally: Floats) -> Start:
        start = super().start(tally)
        return start._replace(named={"theta": -math.log(max(start.named["theta"], 0.1))})

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        return through_reciprocal(super().derivatives(y, eta), THETA, self._alpha(eta))

    def shortfall(self, y: Floats, eta: Predictors) -> Floats:
        return NegativeBinomial.deviance(self, y, eta)

    @property
    def bounded(self) -> bool:
        return isinstance(self.link, PowerLink)

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        return GeneralizedLinear.bounds(self, y, eta)

    @property
    def separable(self) -> bool:
        return True

    def recession(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        yield from super().recession(y, eta) if super().separable else held_still({SHARED: 1.0})
        size = self.mean(eta) + y
        poisson = self._alpha(eta) * (1 + size) < NEGLIGIBLE
        yield from either_way(THETA, poisson, y == 0, _POISSON, ~(size < NEGLIGIBLE))

    def describe(self, form: Form) -> Description:
        meaning = "A positive theta coefficient means less overdispersion."
        return with_log_equation(super().describe(form), self.formula, "theta", meaning)


def negative_binomial(link: str = "log", theta: float | str | None = None) -> NegativeBinomial:
    """Overdispersed counts: g(μ) = xβ and Var(y) = μ + μ²/θ, with θ estimated unless given.

    `theta="~ z"` gives log θ = zγ. In R: `MASS::glm.nb`, `MASS::negative.binomial(theta)`, or
    `glmmTMB(family = nbinom2, dispformula = ~ z)`.

    >>> negative_binomial(theta=2)
    negative_binomial(link='log', theta=2)
    """
    if isinstance(text := formula_text(theta), str) and "~" in text:
        return LogTheta(mean_link(link), formula=text)
    if isinstance(theta, str) or not (theta is None or (isinstance(theta, Real) and theta > 0)):
        raise GlmkitError(
            f"theta must be a positive number, or a formula such as '~ z', not {theta!r}."
        )
    return NegativeBinomial(mean_link(link), theta)
