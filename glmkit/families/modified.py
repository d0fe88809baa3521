"""What the families have in common that change another family's probability of zero."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import Family, NamedPredictor
from glmkit.families.beta_binomial import BetaBinomial, require_trials, with_trials
from glmkit.families.binomial import Binomial
from glmkit.families.distributional import Distributional
from glmkit.families.glm import GeneralizedLinear
from glmkit.families.links import LOG, DistributionLink
from glmkit.families.negative_binomial import NegativeBinomial
from glmkit.families.power_variance import Poisson
from glmkit.families.slots import Constraint, Outcome, Predictors
from glmkit.formula import ResponseInfo


@dataclass(frozen=True, repr=False)
class Modified(Distributional):
    """The response, the link and the further parameters are those of the `inner` family."""

    separable = True

    inner: GeneralizedLinear

    def __post_init__(self) -> None:
        if self.inner.unit != self.unit:
            object.__setattr__(self, "inner", replace(self.inner, unit=self.unit))

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.inner.discrete

    @property
    def out_of_trials(self) -> bool:  # type: ignore[override]
        return self.inner.out_of_trials

    @property
    def mean_range(self) -> tuple[float, float]:  # type: ignore[override]
        return self.inner.mean_range

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [each._replace(defines_deviance=False) for each in self.inner.predictors]

    def nests(self, other: Family) -> int | None:
        alike = isinstance(other, Modified) and type(other) is type(self)
        return self.inner.nests(other.inner) if alike else None  # type: ignore[attr-defined]

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = replace(self, response=response)
        if self.out_of_trials:
            require_trials(known)
        return replace(known, inner=self.inner.learn(response, level_totals))

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        if self.out_of_trials:
            counts = Binomial(self.link, response=self.response).code(response, weights)
            return with_trials(self, counts)
        outcome = super().code(response, weights)
        return replace(outcome, y=np.rint(outcome.y)) if self.discrete else outcome

    def check(self, y: Floats) -> None:
        self.refuse(y, y < 0, "zero or positive")
        if self.discrete:
            remedy = "For amounts with exact zeros, use hurdle(gk.gamma('log'))."
            self.refuse(y, np.abs(y - np.rint(y)) > 1e-7, "whole numbers", remedy)
        else:
            self.inner.check(y[y > 0])

    @property
    def bounded(self) -> bool:
        return self.inner.bounded

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        return self.inner.bounds(y, eta)

    def decode(self, outcome: Outcome) -> Any:
        return self.inner.decode(outcome)


class Rescaled(NamedTuple):
    """P(Y = 0) = zero, and a positive value is `factor` times as likely as under `inner`."""

    inner: Any
    zero: Floats
    factor: Floats
    discrete: bool = True

    def cdf(self, y: Floats) -> Floats:
        positive = self.factor * (self.inner.cdf(y) - self.inner.cdf(0))
        # Each form keeps its digits at one end.
        below = np.where(self.factor > 2, 1 - self.sf(y), self.zero + positive)
        return np.where(y < 0, 0.0, below.clip(0, 1))

    def sf(self, y: Floats) -> Floats:
        return np.where(y < 0, 1.0, np.minimum(self.factor * self.inner.sf(y), 1.0))

    def isf(self, above: Any) -> Floats:
        if self.discrete:
            return self._least_count(above)
        positive = above < 1 - self.zero
        return np.where(positive, self.inner.isf(np.where(positive, above / self.factor, 0.5)), 0.0)

    def _least_count(self, above: Any) -> Floats:
        """By bisection, because SciPy's own quantiles lose a tail that is tiny beside 1."""
        high: Floats = np.zeros_like(self.sf(np.zeros(1)) + above)
        while (short := self.sf(high) > above).any():
            high = np.where(short, 2 * high + 1, high)
        low = np.floor((high - 1) / 2)
        for _ in range(int(high.max(initial=0)).bit_length()):
            middle = np.ceil((low + high) / 2)
            short = self.sf(middle) > above
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return high

    def ppf(self, probability: float) -> Floats:
        return self.isf(1 - probability)

    def rvs(self, size: int, random_state: np.random.Generator) -> Floats:
        return self.isf(random_state.random(size))


def count_family(given: object, constructor: str, others: str = "") -> GeneralizedLinear:
    """A family of counts whose mean is in range for any coefficients."""
    family = resolved(given)
    if not isinstance(family, Poisson | NegativeBinomial | Binomial | BetaBinomial):
        raise GlmkitError(
            f"{constructor}() takes {others}poisson, negative_binomial, binomial or beta_binomial, "
            f"not {family.name}. For amounts or proportions with exact zeros, use "
            "hurdle(gk.gamma('log')) or hurdle('beta')."
        )
    link, trials = family.link, family.out_of_trials
    if not (isinstance(link, DistributionLink) if trials else link == LOG):
        raise GlmkitError(
            f"{constructor}() cannot take {family!r}, whose mean can leave its range. "
            f"Use the {'logit' if trials else 'log'} link."
        )
    return family


def resolved(given: object) -> Family:
    # The registry imports every family, and so cannot be imported before them.
    from glmkit.families import resolve_family

    return resolve_family(given)
