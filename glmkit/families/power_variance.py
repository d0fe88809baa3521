"""The families whose variance is a power of the mean: from the gaussian to the inverse Gaussian."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError, warn
from glmkit.families.base import Description, Family, Form
from glmkit.families.frozen import Frozen
from glmkit.families.glm import GeneralizedLinear
from glmkit.families.links import IDENTITY, LOG, PowerLink, mean_link
from glmkit.families.slots import (
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Outcome,
    Predictors,
    times,
    weighted,
)
from glmkit.families.survival import Tobit
from glmkit.formula import ResponseInfo


@dataclass(frozen=True, repr=False)
class PowerVariance(GeneralizedLinear):
    """Var(y) = φ μ^p, whose log-likelihood is y μ^(1−p)/(1−p) − μ^(2−p)/(2−p)."""

    estimates_dispersion = True
    discrete = False
    linear_in_response = True

    power: float

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        return mu**self.power

    def check(self, y: Floats) -> None:
        if self.power >= 2:
            self.refuse(y, y <= 0, "positive")
        else:
            self.refuse(y, y < 0, "zero or positive")

    @property
    def canonical(self) -> bool:
        if isinstance(self.link, PowerLink):
            return self.link.degree * (1 - self.power) == 1
        return self.power == 1

    @property
    def one_peak(self) -> bool:
        if not isinstance(self.link, PowerLink):
            return 1 <= self.power <= 2
        # The second derivatives of the log-likelihood's two terms have these signs.
        degree = self.link.degree
        natural, cumulant = (degree * (degree * (k - self.power) - 1) for k in (1, 2))
        return natural <= 0 <= cumulant

    @property
    def separable(self) -> bool:
        return (self.link == LOG or self.link.falling) and 1 <= self.power < 2

    @property
    def absorbing_refusal(self) -> str | None:
        if self.bounded:
            return f"Factors cannot be absorbed under the {self.link.name} link. Use link='log'."
        return None

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        location = eta.location
        if self.link == LOG and self.power in (1, 2):
            return self._log_link_derivatives(y, location)
        natural = self.link.power(location, 1 - self.power)
        cumulant = self.link.power(location, 2 - self.power)

        def curvature() -> Curvature:
            yield SHARED, SHARED, times(y, natural.bend) - cumulant.bend

        score = times(y, natural.slope) - cumulant.slope
        return Derivatives(times(y, natural.value) - cumulant.value, {SHARED: score}, curvature())

    def _log_link_derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        """The Poisson and gamma cases, in a third of the operations."""
        if self.power == 1:
            mu = np.exp(eta)
            return Derivatives(y * eta - mu, {SHARED: y - mu}, [(SHARED, SHARED, mu)])
        ratio = y * np.exp(-eta)
        return Derivatives(-ratio - eta, {SHARED: ratio - 1}, [(SHARED, SHARED, ratio)])

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        if self.link.name == "inverse" and self.power == 3:
            # The inverse Gaussian density has a limit at an infinite mean.
            return [Constraint({SHARED: 1.0}, attainable=True)]
        return super().bounds(y, eta)

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        mu, first, second = self.mean(eta), 1 - self.power, 2 - self.power
        if first == 0:
            return 2 * (times(y, np.log(y / mu)) - (y - mu))
        if second == 0:
            return 2 * ((y - mu) / mu - np.log(y / mu))
        return 2 * (
            y**second / (first * second) - times(y, mu**first) / first + mu**second / second
        )

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        return np.full(len(outcome.y), np.nan)

    @staticmethod
    def precision(outcome: Outcome, dispersion: float) -> Floats:
        return weighted(outcome.weights, 1 / np.full(len(outcome.y), dispersion))


class Gaussian(PowerVariance):
    name = "gaussian"
    mean_range = (-np.inf, np.inf)
    #: The log-likelihood keeps its y², so that it is a sum of squares.
    linear_in_response = False

    def for_response(self, response: ResponseInfo) -> Family:
        return Tobit() if response.kind == "survival" and self.link == IDENTITY else self

    def check(self, y: Floats) -> None:
        return

    @property
    def least_squares(self) -> bool:
        return self.link == IDENTITY

    @property
    def bounded(self) -> bool:
        return isinstance(self.link, PowerLink) and self.link != IDENTITY

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        if self.bounded:
            yield Constraint({SHARED: 1.0}, attainable=self.link.name == "sqrt")

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        if self.least_squares:
            residual = y - eta.shared
            flat = [(SHARED, SHARED, np.ones_like(y))]
            return Derivatives(-0.5 * residual * residual, {SHARED: residual}, flat)
        mu = self.link.mean(eta.location)
        residual = y - mu.value

        def curvature() -> Curvature:
            yield SHARED, SHARED, mu.slope**2 + residual * mu.bend

        return Derivatives(-0.5 * residual * residual, {SHARED: residual * mu.slope}, curvature())

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        return (y - self.mean(eta)) ** 2

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        precision = self.precision(outcome, dispersion)
        if dispersion == 0:
            return precision
        return 0.5 * (np.log(precision / (2 * np.pi)) - precision * self.deviance(outcome.y, eta))

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        return Frozen(scipy.stats.norm, mu, self.precision(outcome, dispersion) ** -0.5)

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        # Making SciPy's distribution takes longer than thousands of draws.
        spread = self.precision(outcome, dispersion) ** -0.5
        return replace(outcome, y=self.mean(eta) + spread * rng.standard_normal(len(outcome.y)))

    def describe(self, form: Form) -> Description:
        description = super().describe(form)
        return replace(description, title="Linear model") if self.least_squares else description


class QuasiPoisson(PowerVariance):
    name = "quasipoisson"
    has_likelihood = False
    discrete = True
    log_ratio = "Rate ratio"


class Poisson(QuasiPoisson):
    name = "poisson"
    estimates_dispersion = False
    has_likelihood = True
    prediction_types = ("response", "link", "probability")

    @property
    def allows_firth(self) -> bool:
        return self.link == LOG

    def check(self, y: Floats) -> None:
        super().check(y)
        warn_of_fractions(y, self)

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        kernel = self.derivatives(outcome.y, eta).loglik
        return weighted(outcome.weights, kernel - scipy.special.gammaln(outcome.y + 1))

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        return Frozen(scipy.stats.poisson, mu)


class Gamma(PowerVariance):
    name = "gamma"

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        shape, y = self.precision(outcome, dispersion), outcome.y
        constant = shape * (np.log(shape) - 1) - scipy.special.gammaln(shape) - np.log(y)
        return np.asarray(constant - 0.5 * shape * self.deviance(y, eta))

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        shape = self.precision(outcome, dispersion)
        return Frozen(scipy.stats.gamma, shape, scale=mu / shape)


class InverseGaussian(PowerVariance):
    name = "inverse_gaussian"

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        return (y / self.mean(eta) - 1) ** 2 / y

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        shape, y = self.precision(outcome, dispersion), outcome.y
        return np.asarray(
            0.5 * (np.log(shape / (2 * np.pi * y**3)) - shape * self.deviance(y, eta))
        )

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        shape = self.precision(outcome, dispersion)
        return Frozen(scipy.stats.invgauss, mu / shape, scale=shape)


class Tweedie(PowerVariance):
    name = "tweedie"
    has_likelihood = False

    def arguments(self) -> dict[str, Any]:
        return {"power": self.power, "link": self.link.name}

    def describe(self, form: Form) -> Description:
        description = super().describe(form)
        return replace(
            description, equations=(*description.equations, f"Var = phi*mu^{self.power:g}")
        )

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        if not 1 < self.power < 2:
            return super().simulate(outcome, eta, dispersion, rng)
        # Between the Poisson and the gamma, y is a Poisson number of gamma amounts.
        mu, precision = self.mean(eta), self.precision(outcome, dispersion)
        below, above = self.power - 1, 2 - self.power
        amounts = rng.poisson(precision * mu**above / above)
        return replace(outcome, y=rng.gamma(amounts * above / below, below * mu**below / precision))


def warn_of_fractions(y: Floats, family: GeneralizedLinear) -> None:
    if (y != np.rint(y)).any() and np.abs(y - np.rint(y)).max() > 1e-7:
        warn(
            f"{family.response_name} has values that are not whole numbers, so the {family.name} "
            "variance may not hold. For rates, model the count with offset(log(exposure)); "
            "otherwise use quasipoisson or robust()."
        )


def poisson(link: str = "log") -> Poisson:
    """Counts: g(μ) = xβ and Var(y) = μ. In R: `poisson(link)`.

    >>> poisson()
    poisson(link='log')
    """
    return Poisson(mean_link(link), 1)


def quasipoisson(link: str = "log") -> QuasiPoisson:
    """Overdispersed counts: Var(y) = φμ, with no likelihood. In R: `quasipoisson(link)`.

    >>> quasipoisson()
    quasipoisson(link='log')
    """
    return QuasiPoisson(mean_link(link), 1)


def gamma(link: str = "inverse") -> Gamma:
    """Positive amounts: g(μ) = xβ and Var(y) = φμ². In R: `Gamma(link)`.

    >>> gamma("log")
    gamma(link='log')
    """
    return Gamma(mean_link(link), 2)


def inverse_gaussian(link: str = "1/mu^2") -> InverseGaussian:
    """Skewed positive amounts: Var(y) = φμ³. In R: `inverse.gaussian(link)`.

    >>> inverse_gaussian()
    inverse_gaussian(link='1/mu^2')
    """
    return InverseGaussian(mean_link(link), 3)


def tweedie(power: float, link: str = "log") -> Tweedie:
    """Var(y) = φμ^power. Powers between 1 and 2 allow exact zeros among positive amounts.

    In R: `statmod::tweedie(var.power, link.power = 0)`.

    >>> tweedie(1.5)
    tweedie(power=1.5, link='log')
    """
    if not isinstance(power, Real) or not 1 <= power < math.inf:
        raise GlmkitError(f"The Tweedie power must be a number, 1 or more, not {power!r}.")
    return Tweedie(mean_link(link), float(power))
