"""Multinomial and adjacent-category logits: log probabilities that are linear in the slots."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError, suggestion
from glmkit.families.base import Description, Family, Form
from glmkit.families.categorical import Categorical, Ordinal
from glmkit.families.protocols import Categories
from glmkit.families.slots import (
    FAR,
    SHARED,
    STILL,
    Constraint,
    Curvature,
    Derivatives,
    Gradient,
    Predictors,
)
from glmkit.formula import ResponseInfo


class LogLinear(Categorical):
    """P(Y = k) ∝ exp(Σ_j contrasts[k, j] η_j), where the contrasts are indicators."""

    canonical = True
    one_peak = True

    @property
    @abstractmethod
    def contrasts(self) -> Floats:
        """Categories × equations. Any two columns are disjoint, or the later holds the earlier."""

    def _utilities(self, eta: Predictors) -> Floats:
        """Each category's log probability, less that of the likeliest."""
        utility = self.contrasts @ eta.differences
        if eta.drift is not None:
            drift = self.contrasts @ eta.drift.differences
            utility[drift < drift.max(axis=0) - STILL] = -FAR
        utility -= utility.max(axis=0)
        return utility

    def probabilities(self, eta: Predictors) -> Floats:
        odds = np.exp(self._utilities(eta))
        return np.asarray(odds / odds.sum(axis=0))

    def derivatives(self, y: Any, eta: Predictors) -> Derivatives:
        shares, utility = self.shares(y), self._utilities(eta)
        probabilities = np.exp(utility)
        probabilities /= (total := probabilities.sum(axis=0))
        # The complement is summed, not subtracted, to keep its digits near certainty.
        inside, outside = self.contrasts.T @ probabilities, (1 - self.contrasts.T) @ probabilities
        seen = self.contrasts.T @ shares
        overlaps = self.contrasts.T @ self.contrasts > 0

        def curvature() -> Curvature:
            for k, slot in enumerate(self.slots):
                for j in range(k + 1):
                    other = outside[k] if overlaps[j, k] else -inside[k]
                    yield self.slots[j], slot, inside[j] * other

        scores = seen * outside - (1 - seen) * inside
        loglik = np.einsum("ij,ij->j", shares, utility) - np.log(total)
        return self.with_shared(loglik, scores, curvature())

    def mean_gradient(self, values: Floats, eta: Predictors, probabilities: Floats) -> Gradient:
        centred = values[:, None] - values @ probabilities
        return self.gradient(self.contrasts.T @ (centred * probabilities))

    def recession(self, y: Any, eta: Predictors) -> Iterable[Constraint]:
        for level, own in enumerate(self.contrasts):
            seen = self.seen(y, level)
            for lead in own - np.delete(self.contrasts, level, axis=0):
                weights = {self.slots[j]: lead[j] for j in np.flatnonzero(lead)}
                yield Constraint(weights | {SHARED: -lead.sum()}, seen)


@dataclass(frozen=True, kw_only=True, repr=False)
class AdjacentCategory(Ordinal, LogLinear):
    name = "adjacent_category"

    @cached_property
    def contrasts(self) -> Floats:
        return np.triu(np.ones((len(self.used), len(self.used) - 1)))

    def intercepts(self, totals: Floats) -> Floats:
        return -np.diff(np.log(totals))

    def describe(self, form: Form) -> Description:
        name = self.symbol
        return Description(
            title="Adjacent-category logit model",
            equations=(f"log(P({name} = k) / P({name} = k+1)) = {self.predictor_text(form)}",),
            direction=self.direction_text,
            ratio="Odds ratio",
            notes=self.unused_note(),
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class Multinomial(LogLinear):
    name = "multinomial"
    all_specific = True
    allows_firth = True
    offset_sign = -1.0

    reference: str | float | None = None
    #: The position of the reference among the levels.
    baseline: int = 0

    def arguments(self) -> dict[str, Any]:
        return {} if self.reference is None else {"reference": self.reference}

    def nests(self, other: Family) -> int | None:
        return 0 if isinstance(other, LogLinear) else None

    def equations_from(self, other: Categories) -> Floats | None:
        if not isinstance(other, AdjacentCategory):
            return None
        against_reference: Floats = other.contrasts - other.contrasts[self.baseline]
        return np.delete(against_reference, self.baseline, axis=0)

    @cached_property
    def equations(self) -> Sequence[str]:
        return [level for k, level in enumerate(self.levels) if k != self.baseline]

    @cached_property
    def contrasts(self) -> Floats:
        return np.delete(np.eye(len(self.used)), self.baseline, axis=1)

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = super().learn(response, level_totals)
        if self.reference is None:
            return known
        if str(self.reference) in known.levels:
            return replace(known, baseline=known.levels.index(str(self.reference)))
        if response.values is not None and self.reference in known.scores.tolist():
            return replace(known, baseline=known.scores.tolist().index(self.reference))
        raise GlmkitError(
            f"The reference {self.reference!r} is not a category of {response.name} in the rows "
            f"used.{suggestion(self.reference, known.levels)} "
            f"The categories are: {', '.join(known.levels[:20])}."
        )

    def intercepts(self, totals: Floats) -> Floats:
        return np.delete(np.log(totals / totals[self.baseline]), self.baseline)

    def describe(self, form: Form) -> Description:
        name, reference = self.symbol, self.levels[self.baseline]
        return Description(
            title="Multinomial logit model",
            equations=(
                f"log(P({name} = k) / P({name} = {reference})) = {form.written('x*beta_k')}",
            ),
            direction=f"A positive coefficient makes its outcome more likely against {reference}.",
            ratio="Relative risk ratio",
            notes=self.unused_note(),
        )


def adjacent_category(parallel: bool = True, sign: str = "-") -> AdjacentCategory:
    """An ordinal response compared level by level: log P(Y = k) / P(Y = k+1) = α_k − xβ.

    In R: `VGAM::acat(reverse = TRUE, parallel)`, whose slopes are those of `sign="+"`.

    >>> adjacent_category(parallel=False)
    adjacent_category(parallel=False)
    """
    return AdjacentCategory(parallel=parallel, sign=sign)


def multinomial(reference: str | float | None = None) -> Multinomial:
    """A nominal response: log P(Y = k) / P(Y = reference) = xβ_k.

    The reference is the first level by default.
    In R: `nnet::multinom` or `VGAM::multinomial(refLevel)`.

    >>> multinomial("Fish")
    multinomial(reference='Fish')
    """
    return Multinomial(reference=reference)
