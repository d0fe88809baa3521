"""Gaussian and gamma responses whose dispersion is a parameter of the likelihood."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.families.base import Description, Family, Form, NamedPredictor, Start
from glmkit.families.distributional import (
    MORE_SPREAD,
    Distributional,
    optional_formula,
    with_log_equation,
)
from glmkit.families.frozen import Frozen
from glmkit.families.gamma_functions import trigamma
from glmkit.families.links import mean_link
from glmkit.families.location_scale import SCALE
from glmkit.families.power_variance import Gamma, Gaussian, PowerVariance
from glmkit.families.slots import (
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Outcome,
    Predictors,
    Slot,
    weighted,
)
from glmkit.families.survival import Tobit
from glmkit.formula import ResponseInfo

_SHAPE = Slot("shape")


@dataclass(frozen=True, repr=False)
class FreeDispersion(Distributional):
    discrete = False

    @property
    @abstractmethod
    def plain(self) -> PowerVariance:
        """The family whose dispersion is estimated afterwards, from the residuals."""

    def check(self, y: Floats) -> None:
        self.plain.check(y)

    @property
    def bounded(self) -> bool:
        return self.plain.bounded

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        return self.plain.bounds(y, eta)

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        return weighted(outcome.precision, self.derivatives(outcome.y, eta).loglik)


@dataclass(frozen=True, repr=False)
class GaussianWithScale(FreeDispersion):
    """A prior weight divides the variance, so it is coded as the trials that y is the mean of."""

    name = "gaussian"
    mean_range = (-np.inf, np.inf)

    scale: str

    @property
    def plain(self) -> PowerVariance:
        return Gaussian(self.link, 0, response=self.response, unit=self.unit)

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [NamedPredictor("scale", self.scale)]

    def nests(self, other: Family) -> int | None:
        alike = isinstance(other, Gaussian | GaussianWithScale) and other.link == self.link
        return 0 if alike else None

    def for_response(self, response: ResponseInfo) -> Family:
        censored = self.plain.for_response(response).censored
        return Tobit(self.scale) if censored else self

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        return Outcome(super().code(response, None).y, trials=weights)

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        return np.append(super().tally(outcome, weights), len(outcome.y))

    def start(self, tally: Floats) -> Start:
        total, first, _, second, rows = tally
        squares = max(second - first**2 / total, 1e-16 * second) or 1.0
        return super().start(tally)._replace(named={"scale": math.log(squares / rows) / 2})

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        return np.exp(2 * eta.at(SCALE)) * np.ones_like(mu)

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        half_square, score, curvature = self.plain.derivatives(y, eta)
        precision, trials = np.exp(-2 * eta.at(SCALE)), self.trials(eta)
        square, by_mean = -2 * precision * half_square, precision * score[SHARED]
        constant = eta.at(SCALE) + 0.5 * np.log(2 * np.pi / trials)
        return Derivatives(
            -0.5 * square - constant / trials,
            {SHARED: by_mean, SCALE: square - 1 / trials},
            [
                *((SHARED, SHARED, precision * values) for *_, values in curvature),
                (SHARED, SCALE, 2 * by_mean),
                (SCALE, SCALE, 2 * square),
            ],
        )

    def expected_curvature(self, y: Floats, eta: Predictors) -> Curvature:
        yield SHARED, SHARED, (self.link.mean(eta.shared).slope * np.exp(-eta.at(SCALE))) ** 2
        yield SCALE, SCALE, 2 / self.trials(eta) * np.ones_like(y)

    def shortfall(self, y: Floats, eta: Predictors) -> Floats:
        return self.plain.deviance(y, eta) * np.exp(-2 * eta.at(SCALE))

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        trials = weighted(outcome.trials, np.ones_like(mu))
        return Frozen(scipy.stats.norm, trials * mu, np.sqrt(trials) * np.exp(eta.at(SCALE)))

    def describe(self, form: Form) -> Description:
        plain = self.plain.describe(form)
        titled = replace(plain, title=f"Gaussian location-scale model: {self.link.name} link")
        return with_log_equation(titled, self.scale, "sigma", MORE_SPREAD)


class GammaWithShape(FreeDispersion):
    """As a part of another likelihood, which needs the whole density."""

    name = "gamma"

    @property
    def plain(self) -> PowerVariance:
        return Gamma(self.link, 2, response=self.response, unit=self.unit)

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [NamedPredictor("shape")]

    @property
    def one_peak(self) -> bool:
        return self.plain.one_peak

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        return mu * mu * np.exp(-eta.at(_SHAPE))

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        kernel, score, curvature = self.plain.derivatives(y, eta)
        shape, log_y = np.exp(eta.at(_SHAPE)), np.log(y)
        exponent, by_mean = shape * (kernel + log_y + eta.at(_SHAPE)), shape * score[SHARED]
        by_shape = exponent + shape * (1 - scipy.special.digamma(shape))
        return Derivatives(
            exponent - scipy.special.gammaln(shape) - log_y,
            {SHARED: by_mean, _SHAPE: by_shape},
            [
                *((SHARED, SHARED, shape * values) for *_, values in curvature),
                (SHARED, _SHAPE, -by_mean),
                (_SHAPE, _SHAPE, shape * (shape * trigamma(shape) - 1) - by_shape),
            ],
        )

    def shortfall(self, y: Floats, eta: Predictors) -> Floats:
        return self.plain.deviance(y, eta) * np.exp(eta.at(_SHAPE))

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        shape = np.exp(eta.at(_SHAPE))
        return Frozen(scipy.stats.gamma, shape, scale=mu / shape)

    def describe(self, form: Form) -> Description:
        description = super().describe(form)
        return replace(description, equations=(*description.equations, "Var = mu^2/shape"))


def gaussian(link: str = "identity", scale: str | None = None) -> Gaussian | GaussianWithScale:
    """Normal errors: g(μ) = xβ and Var(y) = σ²/w. In R: `gaussian(link)`.

    `scale="~ z"` gives log σ = zγ, by maximum likelihood. In R: `glmmTMB(dispformula = ~ z)`.

    >>> gaussian("log")
    gaussian(link='log')
    """
    scale = optional_formula("scale", scale)
    if scale is None:
        return Gaussian(mean_link(link), 0)
    return GaussianWithScale(mean_link(link), scale)
