"""Overdispersed counts, with Var(y) = μ + μ²/θ.

Its named predictor is α = 1/θ, so the Poisson model is the ordinary point α = 0 on the edge of the
valid region. Every formula here stays accurate as α approaches it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy
from numpy.polynomial import polynomial

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import Description, Family, Form, NamedPredictor, Start
from glmkit.families.glm import GeneralizedLinear
from glmkit.families.links import LOG, Curve, PowerLink, mean_link
from glmkit.families.power_variance import Poisson, warn_of_fractions
from glmkit.families.slots import (
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Outcome,
    Predictors,
    Slot,
    times,
    weighted,
)

_ALPHA = Slot("theta")
_POISSON_EDGE = 1e-13
_LOG_RATIO_SERIES = (-1.0) ** np.arange(10) / np.arange(1, 11)
_STIRLING_SERIES = np.array([0, 1 / 12, 0, -1 / 360, 0, 1 / 1260, 0, -1 / 1680])


@dataclass(frozen=True, repr=False)
class NegativeBinomial(GeneralizedLinear):
    name = "negative_binomial"
    estimates_dispersion = False
    discrete = True
    log_ratio = "Rate ratio"

    theta: float | None = None

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | ({} if self.theta is None else {"theta": self.theta})

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [_THETA] if self.theta is None else []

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

    def _alpha(self, eta: Predictors) -> float:
        alpha = 1 / self.theta if self.theta else float(eta.at(_ALPHA)[0])
        return alpha if alpha > _POISSON_EDGE else 0.0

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
        shrink, ratio, rising = 1 / (1 + excess), _log_ratio(excess), _rising(y, alpha)
        damped = mu.value * shrink
        variance_ratio = (1 + alpha * y) * shrink
        loglik = rising.value + times(y, log.value) - (y * excess + mu.value) * ratio.value
        score = {SHARED: times(y, log.slope) - variance_ratio * mu.slope}
        if self.theta is None:
            score[_ALPHA] = rising.slope - y * damped - mu.value**2 * ratio.slope

        def curvature() -> Curvature:
            bend = times(y, log.bend) - variance_ratio * (mu.bend + alpha * shrink * mu.slope**2)
            yield SHARED, SHARED, bend
            if self.theta is None:
                yield SHARED, _ALPHA, (y - mu.value) * shrink**2 * mu.slope
                own = rising.bend - y * damped**2 - mu.value**2 * mu.value * ratio.bend
                yield _ALPHA, _ALPHA, own

        return Derivatives(loglik, score, curvature())

    def expected_curvature(self, y: Floats, eta: Predictors) -> Curvature:
        yield from super().expected_curvature(y, eta)
        # θ is orthogonal to the mean. As in glm.nb, its own information is the observed one.
        yield from (term for term in self.derivatives(y, eta).curvature if term[0] == _ALPHA)

    @property
    def bounded(self) -> bool:
        return self.theta is None or super().bounded

    @property
    def valid_predictors(self) -> tuple[float, float]:
        return (0.0 if isinstance(self.link, PowerLink) else -np.inf), np.inf

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        yield from super().bounds(y, eta)
        if self.theta is None:
            # Magnified, because among counts in the millions even α = 1e-9 is not the edge.
            yield Constraint({_ALPHA: 1e4}, attainable=True)

    @property
    def separable(self) -> bool:
        return self.link == LOG or self.link.falling

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        mu, alpha = self.mean(eta), self._alpha(eta)
        gap = (y - mu) / (1 + alpha * mu)
        spread = (1 + alpha * y) * gap * _log_ratio(alpha * gap).value
        return 2 * (times(y, np.log(y / mu)) - spread)

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        kernel = self.derivatives(outcome.y, eta).loglik
        return weighted(outcome.weights, kernel - scipy.special.gammaln(outcome.y + 1))

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        alpha = self._alpha(eta)
        if not alpha:
            return scipy.stats.poisson(mu)
        return scipy.stats.nbinom(1 / alpha, 1 / (1 + alpha * mu))


def _theta(alpha: float) -> tuple[float, float]:
    return (1 / alpha, -1 / alpha**2) if alpha > _POISSON_EDGE else (math.inf, math.nan)


_THETA = NamedPredictor(
    "theta",
    inverse_link=_theta,
    defines_deviance=True,
    inside=(0.3, 3.0),
    on_edge="the counts vary no more than Poisson counts do, so theta is infinite and this is the "
    "Poisson fit. Theta has no standard error",
)


def _series(x: Any, coefficients: Floats) -> Curve:
    value, slope, second = (
        polynomial.polyval(x, polynomial.polyder(coefficients, order)) for order in range(3)
    )
    return Curve(value, slope, -second)


def _log_ratio(x: Floats) -> Curve:
    """log(1 + x) / x."""
    shrink = 1 / (1 + x)
    value = np.log1p(x) / x
    slope = (shrink - value) / x
    curve = Curve(value, slope, (shrink * shrink + 2 * slope) / x)
    small = np.flatnonzero(np.abs(x) < 0.01)
    if small.size:
        for exact, series in zip(curve, _series(x[small], _LOG_RATIO_SERIES), strict=True):
            exact[small] = series
    return curve


def _rising(y: Floats, alpha: float) -> Curve:
    """Σ_{j<y} log(1 + jα) = log Γ(y + θ) − log Γ(θ) − y log θ, as a function of α."""
    largest, counts = y.max(initial=0), y.astype(np.intp)
    if largest < 4 * len(y) and (counts == y).all():
        steps = np.arange(largest)
        slopes = steps / (1 + alpha * steps)
        terms = np.array([np.log1p(alpha * steps), slopes, slopes * slopes])
        return Curve(*np.cumsum(np.insert(terms, 0, 0, axis=1), axis=1).take(counts, axis=1))
    if alpha > 1 / 30:
        theta = 1 / alpha
        value = (
            scipy.special.gammaln(y + theta) - scipy.special.gammaln(theta) - y * math.log(theta)
        )
        first = scipy.special.digamma(y + theta) - scipy.special.digamma(theta) - y * alpha
        second = scipy.special.zeta(2, y + theta) - scipy.special.zeta(2, theta) + y * alpha**2
        return Curve(value, -(theta**2) * first, -(theta**3) * (2 * first + theta * second))
    # For a large θ those differences cancel, and Stirling's series takes over.
    shrink, ratio = 1 / (1 + alpha * y), _log_ratio(alpha * y)
    far, near = _series(alpha * shrink, _STIRLING_SERIES), _series(alpha, _STIRLING_SERIES)
    damped = y * shrink
    return Curve(
        (y - 0.5) * np.log1p(alpha * y) + y * (ratio.value - 1) + far.value - near.value,
        (y - 0.5) * damped + y**2 * ratio.slope + far.slope * shrink**2 - near.slope,
        (y - 0.5) * damped**2
        + y**3 * ratio.bend
        + shrink**2 * (far.bend * shrink**2 + 2 * far.slope * damped)
        - near.bend,
    )


def negative_binomial(link: str = "log", theta: float | None = None) -> NegativeBinomial:
    """Overdispersed counts: g(μ) = xβ and Var(y) = μ + μ²/θ, with θ estimated unless given.

    In R: `MASS::glm.nb`, or `MASS::negative.binomial(theta)`.

    >>> negative_binomial(theta=2)
    negative_binomial(link='log', theta=2)
    """
    if theta is not None and not (isinstance(theta, Real) and theta > 0):
        raise GlmkitError(f"theta must be a positive number, not {theta!r}.")
    return NegativeBinomial(mean_link(link), theta)
