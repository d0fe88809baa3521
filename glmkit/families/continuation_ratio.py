"""Sequential models: the chance of stopping at each level, having reached it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Description, Form
from glmkit.families.categorical import Ordinal
from glmkit.families.links import LOGIT, DistributionLink, distribution_link
from glmkit.families.slots import (
    FAR,
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Gradient,
    Predictors,
)


@dataclass(frozen=True, kw_only=True, repr=False)
class ContinuationRatio(Ordinal):
    name = "continuation_ratio"
    sequential = True

    link: DistributionLink

    def arguments(self) -> dict[str, Any]:
        return {"link": self.link.name} | super().arguments()

    @property
    def one_peak(self) -> bool:
        return self.link.log_concave

    def intercepts(self, totals: Floats) -> Floats:
        return self.link(totals[:-1] / (totals[:-1] + _beyond(totals)))

    def derivatives(self, y: Any, eta: Predictors) -> Derivatives:
        return self._derivatives(self.shares(y), eta)

    def _derivatives(self, shares: Floats, eta: Predictors) -> Derivatives:
        cuts, stopped, went_on = eta.cuts, shares[:-1], _beyond(shares)
        stop, go = self.link.log_mean(cuts), self.link.log_complement(cuts)

        def curvature() -> Curvature:
            yield from zip(
                self.slots, self.slots, stopped * stop.bend + went_on * go.bend, strict=True
            )

        loglik = (stopped * stop.value + went_on * go.value).sum(axis=0)
        return self.with_shared(loglik, stopped * stop.slope + went_on * go.slope, curvature())

    def expected_curvature(self, y: Any, eta: Predictors) -> Curvature:
        return self._derivatives(self.probabilities(eta), eta).curvature

    def probabilities(self, eta: Predictors) -> Floats:
        cuts = eta.cuts
        logs = np.zeros((len(self.used), cuts.shape[1]))
        logs[1:] = np.cumsum(self.link.log_complement(cuts).value, axis=0)
        logs[:-1] += self.link.log_mean(cuts).value
        return np.exp(logs)

    def mean_gradient(self, values: Floats, eta: Predictors, probabilities: Floats) -> Gradient:
        cuts, terms = eta.cuts, values[:, None] * probabilities
        stop, go = self.link.log_mean(cuts), self.link.log_complement(cuts)
        return self.gradient(terms[:-1] * stop.slope + _beyond(terms) * go.slope)

    def recession(self, y: Any, eta: Predictors) -> Iterable[Constraint]:
        shares = self.shares(y)
        for slot, stopped, went_on in zip(self.slots, shares, _beyond(shares), strict=False):
            yield Constraint({slot: 1.0, SHARED: -1.0}, stopped > 0)
            yield Constraint({slot: -1.0, SHARED: 1.0}, went_on > 0)

    def deciding_contrasts(self, eta: Predictors, kind: str) -> Iterable[Constraint]:
        reached = np.ones(len(eta.shared), bool)
        for slot, cut in zip(self.slots, eta.cuts, strict=True):
            yield Constraint({slot: 1.0, SHARED: -1.0}, reached)
            reached = reached & (cut < FAR / 2)

    def describe(self, form: Form) -> Description:
        name = self.symbol
        left = self.link.written(f"P({name} = k | {name} >= k)")
        return Description(
            title=f"Continuation-ratio model: {self.link.name} link",
            equations=(f"{left} = {self.predictor_text(form)}",),
            direction=self.direction_text,
            ratio="Odds ratio" if self.link == LOGIT else None,
            notes=self.unused_note(),
        )


def _beyond(values: Floats) -> Floats:
    """For each level but the last, the sum over the levels above it."""
    return np.cumsum(values[:0:-1], axis=0)[::-1]


def continuation_ratio(
    link: str = "logit", parallel: bool = True, sign: str = "-"
) -> ContinuationRatio:
    """An ordinal response reached in stages: P(Y = k | Y ≥ k) = F(α_k − xβ).

    In R: `VGAM::sratio(link, parallel)`, whose slopes are those of `sign="+"`.

    >>> continuation_ratio("cloglog")
    continuation_ratio(link='cloglog')
    """
    return ContinuationRatio(link=distribution_link(link), parallel=parallel, sign=sign)
