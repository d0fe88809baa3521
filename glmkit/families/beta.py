"""Proportions strictly between 0 and 1, with Var(y) = μ(1 − μ) / (1 + φ)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.families.base import Description, Family, Form, NamedPredictor, Start
from glmkit.families.distributional import Distributional, optional_formula, with_log_equation
from glmkit.families.frozen import Frozen
from glmkit.families.gamma_functions import trigamma
from glmkit.families.links import LOGIT, distribution_link
from glmkit.families.slots import (
    SHARED,
    Curvature,
    Derivatives,
    Outcome,
    Predictors,
    Slot,
    weighted,
)

PRECISION = Slot("precision")
LESS_SPREAD = "A positive precision coefficient means less spread around that mean."


@dataclass(frozen=True, repr=False)
class Beta(Distributional):
    name = "beta"
    discrete = False
    mean_range = (0.0, 1.0)

    precision: str | None = None

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [NamedPredictor("precision", self.precision)]

    def nests(self, other: Family) -> int | None:
        return 0 if isinstance(other, Beta) and other.link == self.link else None

    def check(self, y: Floats) -> None:
        self.refuse(y, (y < 0) | (y > 1), "between 0 and 1", "Divide a percentage by 100.")

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        ends = [np.count_nonzero(outcome.y == end) for end in (0, 1)]
        return np.append(super().tally(outcome, weights), ends)

    def start(self, tally: Floats) -> Start:
        total, first, _, second, zeros, ones = tally
        if zeros or ones:
            raise self._on_the_ends(int(zeros), int(ones))
        mean = first / total
        variance = max(second / total - mean**2, 1e-12 * mean)
        precision = max(mean * (1 - mean) / variance - 1, 0.01)
        return super().start(tally)._replace(named={"precision": math.log(precision)})

    def _on_the_ends(self, zeros: int, ones: int) -> DataError:
        name = self.response_name
        counts = [(zeros, "zero"), (ones, "one")]
        found = " and ".join(f"{n:,} exact {end}{'s' * (n > 1)}" for n, end in counts if n)
        hurdle = f"hurdle('beta') on I(1 - {name})" if ones else "hurdle('beta')"
        own = "" if zeros and ones else f" To give them a model of their own, use {hurdle}."
        return DataError(
            f"The beta family needs {name} to be strictly between 0 and 1, but it has {found}."
            f"{own} For the mean alone, use quasibinomial with robust(). For counts out of a "
            "total, use beta_binomial with cbind(events, others)."
        )

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        return np.asarray(mu * (1 - mu) / (1 + np.exp(eta.at(PRECISION))))

    def derivatives(self, y: Floats, eta: Predictors, *, observed: bool = True) -> Derivatives:
        mu, phi, special = self.link.mean(eta.shared), np.exp(eta.at(PRECISION)), scipy.special
        a, b = phi * mu.value, phi * (1 - mu.value)
        log_y, log_rest = np.log(y), np.log1p(-y)
        loglik = (a - 1) * log_y + (b - 1) * log_rest
        loglik += special.gammaln(phi) - special.gammaln(a) - special.gammaln(b)
        by_a, by_b = log_y - special.digamma(a), log_rest - special.digamma(b)
        by_mean = phi * (by_a - by_b)
        score = {
            SHARED: by_mean * mu.slope,
            PRECISION: a * by_a + b * by_b + phi * special.digamma(phi),
        }

        def curvature() -> Curvature:
            # The expected information leaves out the terms in the scores, whose means are zero.
            first, second, rate = trigamma(a), trigamma(b), phi * mu.slope
            yield SHARED, SHARED, rate * rate * (first + second) + observed * by_mean * mu.bend
            first, second = a * first, b * second
            yield SHARED, PRECISION, rate * (first - second) - observed * score[SHARED]
            own = a * first + b * second - phi * phi * trigamma(phi)
            yield PRECISION, PRECISION, own - observed * score[PRECISION]

        return Derivatives(loglik, score, curvature())

    def expected_curvature(self, y: Floats, eta: Predictors) -> Curvature:
        return self.derivatives(y, eta, observed=False).curvature

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        return weighted(outcome.weights, self.derivatives(outcome.y, eta).loglik)

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        phi = np.exp(eta.at(PRECISION))
        return Frozen(scipy.stats.beta, phi * mu, phi * (1 - mu))

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        # A draw very near an end is rounded onto it.
        drawn = super().simulate(outcome, eta, dispersion, rng)
        return replace(drawn, y=drawn.y.clip(np.finfo(float).tiny, np.nextafter(1, 0)))

    def describe(self, form: Form) -> Description:
        plain = super().describe(form)
        description = replace(
            plain,
            title=f"Beta regression: {self.link.name} link",
            equations=(*plain.equations, "Var = mu*(1 - mu) / (1 + precision)"),
            ratio="Odds ratio" if self.link == LOGIT else None,
        )
        return with_log_equation(description, self.precision, "precision", LESS_SPREAD)


def beta(link: str = "logit", precision: str | None = None) -> Beta:
    """Proportions strictly between 0 and 1: g(μ) = xβ and Var(y) = μ(1 − μ) / (1 + φ).

    The precision φ is the sum of the two shapes. `precision="~ z"` gives log φ = zγ.
    In R: `betareg::betareg(y ~ x | z)`, or `glmmTMB(family = beta_family(), dispformula = ~ z)`.

    >>> beta(precision="~ dose")
    beta(link='logit', precision='~ dose')
    """
    return Beta(distribution_link(link), optional_formula("precision", precision))
