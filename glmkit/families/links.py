"""Link functions, evaluated so that nothing is clipped and the tails keep their digits."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.errors import require_choice

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_LARGEST_EXPONENT = 700.0


class Curve(NamedTuple):
    """A function of the linear predictor, its slope, and its bend (minus the second derivative)."""

    value: Floats
    slope: Floats
    bend: Floats

    def log(self) -> Curve:
        ratio = self.slope / self.value
        return Curve(np.log(self.value), ratio, ratio * ratio + self.bend / self.value)


@dataclass(frozen=True)
class Link(ABC):
    """The link g in g(μ) = η."""

    name: str

    #: Whether 1 − μ(η) = μ(−η).
    symmetric = False
    #: For a probability, whether log μ and log(1 − μ) are concave.
    log_concave = True

    @property
    def falling(self) -> bool:
        """Whether the mean falls as η rises."""
        return False

    @abstractmethod
    def __call__(self, mu: Floats) -> Floats:
        """η for a mean."""

    def mean(self, eta: Floats) -> Curve:
        """μ. A link defines this or `log_mean`, and each gives the other."""
        return self.power(eta, 1)

    def inverse(self, eta: Floats) -> Floats:
        """μ, without its derivatives."""
        return self.mean(eta).value

    def log_mean(self, eta: Floats) -> Curve:
        """log μ."""
        return self.mean(eta).log()

    def log_complement(self, eta: Floats) -> Curve:
        """log(1 − μ)."""
        mu = self.mean(eta)
        return Curve(1 - mu.value, -mu.slope, -mu.bend).log()

    def power(self, eta: Floats, exponent: float) -> Curve:
        """μ^e / e, or log μ when e is 0: the building block of power-variance likelihoods."""
        log = self.log_mean(eta)
        if exponent == 0:
            return log
        raised = np.exp(exponent * log.value)
        bend = raised * (log.bend - exponent * log.slope**2)
        return Curve(raised / exponent, raised * log.slope, bend)

    def written(self, mean: str) -> str:
        """The link applied to a mean, as it appears in a model's equation."""
        return f"{self.name}({mean})"


@dataclass(frozen=True)
class PowerLink(Link):
    """μ = η^degree."""

    degree: float
    template: str

    @property
    def falling(self) -> bool:
        return self.degree < 0

    def __call__(self, mu: Floats) -> Floats:
        return np.power(mu, 1 / self.degree)

    def log_mean(self, eta: Floats) -> Curve:
        slope = self.degree / eta
        return Curve(self.degree * np.log(eta), slope, slope / eta)

    def power(self, eta: Floats, exponent: float) -> Curve:
        if exponent == 0:
            return self.log_mean(eta)
        order = self.degree * exponent
        if order == 1:
            return Curve(eta / exponent, np.full_like(eta, self.degree), np.zeros_like(eta))
        bend = self.degree * (1 - order) * eta ** (order - 2)
        return Curve(eta**order / exponent, self.degree * eta ** (order - 1), bend)

    def written(self, mean: str) -> str:
        return self.template.format(mean)


class LogLink(Link):
    def __call__(self, mu: Floats) -> Floats:
        return np.log(mu)

    def log_mean(self, eta: Floats) -> Curve:
        return Curve(eta, np.ones_like(eta), np.zeros_like(eta))

    def log_complement(self, eta: Floats) -> Curve:
        odds = 1 / np.expm1(-eta)
        return Curve(np.log(-np.expm1(eta)), -odds, odds * (1 + odds))

    def power(self, eta: Floats, exponent: float) -> Curve:
        if exponent == 0:
            return self.log_mean(eta)
        raised = np.exp(exponent * eta)
        return Curve(raised / exponent, raised, -exponent * raised)


class DistributionLink(Link):
    """μ = F(η), for the distribution function F of a latent error. Define `cdf` or `log_mean`."""

    symmetric = True

    @abstractmethod
    def log_density(self, eta: Floats) -> Curve:
        """log F′."""

    def log_complement(self, eta: Floats) -> Curve:
        return _mirrored(self.log_mean(-eta))

    def cdf(self, eta: Floats) -> Floats:
        return np.exp(self.log_mean(eta).value)

    def inverse(self, eta: Floats) -> Floats:
        return self.cdf(eta)

    def mean(self, eta: Floats) -> Curve:
        log = self.log_density(eta)
        density = np.exp(log.value)
        return Curve(self.cdf(eta), density, -density * log.slope)


class Logit(DistributionLink):
    def __call__(self, mu: Floats) -> Floats:
        return np.log(mu / (1 - mu))

    def cdf(self, eta: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(-eta)))

    def mean(self, eta: Floats) -> Curve:
        mu, complement = self.cdf(eta), self.cdf(-eta)
        density = mu * complement
        return Curve(mu, density, density * (mu - complement))

    def log_mean(self, eta: Floats) -> Curve:
        odds = np.exp(-eta)
        value = -np.log1p(odds)
        if eta.min(initial=0) < -_LARGEST_EXPONENT:
            value = np.where(eta < -_LARGEST_EXPONENT, eta, value)
            odds = np.minimum(odds, math.exp(_LARGEST_EXPONENT))
        mu = 1 / (1 + odds)
        complement = odds * mu
        return Curve(value, complement, complement * mu)

    def log_density(self, eta: Floats) -> Curve:
        lower = self.log_mean(eta)
        return Curve(2 * lower.value - eta, 2 * lower.slope - 1, 2 * lower.bend)


class Probit(DistributionLink):
    def __call__(self, mu: Floats) -> Floats:
        return scipy.special.ndtri(mu)

    def cdf(self, eta: Floats) -> Floats:
        return scipy.special.ndtr(eta)

    def log_mean(self, eta: Floats) -> Curve:
        mu = scipy.special.ndtr(eta)
        value, slope = np.log(mu), np.exp(-0.5 * eta * eta - _LOG_ROOT_TWO_PI) / mu
        # The direct forms are several times quicker, but underflow in the far tail.
        far = np.nonzero(eta < -25)
        if far[0].size:
            value[far] = scipy.special.log_ndtr(eta[far])
            slope[far] = math.sqrt(2 / math.pi) / scipy.special.erfcx(eta[far] / -math.sqrt(2))
        return Curve(value, slope, slope * (slope + eta))

    def log_density(self, eta: Floats) -> Curve:
        return Curve(-0.5 * eta * eta - _LOG_ROOT_TWO_PI, -eta, np.ones_like(eta))


class Cauchit(DistributionLink):
    log_concave = False

    def __call__(self, mu: Floats) -> Floats:
        return np.tan(np.pi * (mu - 0.5))

    def cdf(self, eta: Floats) -> Floats:
        return np.arctan2(1, -eta) / np.pi

    def log_density(self, eta: Floats) -> Curve:
        share = 1 / (1 + eta * eta)
        return Curve(np.log(share / np.pi), -2 * eta * share, 2 * share * (2 * share - 1))


class Cloglog(DistributionLink):
    symmetric = False

    def __call__(self, mu: Floats) -> Floats:
        return np.log(-np.log1p(-mu))

    def log_mean(self, eta: Floats) -> Curve:
        hazard = np.exp(np.clip(eta, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        mu = -np.expm1(-hazard)
        slope = hazard / np.expm1(hazard)
        value = np.where(eta < -_LARGEST_EXPONENT, eta, np.log(mu))
        return Curve(value, slope, slope * (hazard / mu - 1))

    def log_complement(self, eta: Floats) -> Curve:
        hazard = np.exp(np.minimum(eta, _LARGEST_EXPONENT))
        return Curve(-hazard, -hazard, hazard)

    def log_density(self, eta: Floats) -> Curve:
        survival = self.log_complement(eta)
        return Curve(eta + survival.value, 1 + survival.slope, survival.bend)


class Loglog(DistributionLink):
    """The mirror image of the complementary log-log: F(η) = exp(−exp(−η))."""

    symmetric = False

    def __call__(self, mu: Floats) -> Floats:
        return -np.log(-np.log(mu))

    def log_mean(self, eta: Floats) -> Curve:
        return _mirrored(CLOGLOG.log_complement(-eta))

    def log_complement(self, eta: Floats) -> Curve:
        return _mirrored(CLOGLOG.log_mean(-eta))

    def log_density(self, eta: Floats) -> Curve:
        return _mirrored(CLOGLOG.log_density(-eta))


def _mirrored(curve: Curve) -> Curve:
    return Curve(curve.value, -curve.slope, curve.bend)


IDENTITY = PowerLink("identity", 1, "{}")
LOG = LogLink("log")
LOGIT = Logit("logit")
PROBIT = Probit("probit")
CLOGLOG = Cloglog("cloglog")

DISTRIBUTION_LINKS: dict[str, DistributionLink] = {
    link.name: link for link in (LOGIT, PROBIT, CLOGLOG, Loglog("loglog"), Cauchit("cauchit"))
}
MEAN_LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        IDENTITY,
        LOG,
        PowerLink("inverse", -1, "1 / {}"),
        PowerLink("sqrt", 2, "sqrt({})"),
        PowerLink("1/mu^2", -0.5, "1 / {}^2"),
    )
}
PROBABILITY_LINKS: dict[str, Link] = {
    **DISTRIBUTION_LINKS,
    **{name: MEAN_LINKS[name] for name in ("log", "identity", "sqrt")},
}


def mean_link(name: str) -> Link:
    """A link for a mean that is not a probability."""
    require_choice("link", name, MEAN_LINKS)
    return MEAN_LINKS[name]


def probability_link(name: str) -> Link:
    """A link for a probability."""
    require_choice("link", name, PROBABILITY_LINKS)
    return PROBABILITY_LINKS[name]


def distribution_link(name: str) -> DistributionLink:
    """A link that maps the whole line onto (0, 1)."""
    require_choice("link", name, DISTRIBUTION_LINKS)
    return DISTRIBUTION_LINKS[name]
