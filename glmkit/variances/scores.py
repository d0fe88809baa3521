"""The rows' scores, and the sums of them from which a sandwich is made."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import Indexed
from glmkit.design.row_covariance import RowCovariance
from glmkit.design.sums import Sums
from glmkit.errors import GlmkitError
from glmkit.families.slots import SHARED, Gradient, Predictors, outer_product, weighted
from glmkit.model import Model
from glmkit.objectives.base import Units

#: Below this leverage, four terms of a power series give (1 − h)^−p to rounding error.
_SLIGHT = 1e-3
_WHOLE = 1 - 1e-8


@dataclass(frozen=True)
class SlotScores:
    """Gives a block's scores in its slots, at unit weight. It holds no rows."""

    likelihood: Likelihood
    predictors: Callable[[Block], Predictors]
    expected: bool
    #: Each score is multiplied by (1 − leverage)^−power.
    power: float
    covariance: RowCovariance | None

    @classmethod
    def of(cls, model: Model, power: float = 0.0) -> SlotScores:
        covariance = RowCovariance(model.likelihood, model.inverse.covariance()) if power else None
        expected = model.information == "expected"
        return cls(model.likelihood, model.predictors, expected, power, covariance)

    def __call__(self, block: Block) -> Gradient:
        family, parts = self.likelihood.family, self.likelihood.layout.parts
        y, eta = block.outcome.y, self.predictors(block)
        _, score, curvature = family.derivatives(y, eta)
        slots = [slot for slot in score if parts[slot.part].size or slot == SHARED]
        if self.covariance is None:
            return {slot: score[slot] for slot in slots}
        if self.expected and not any(slot.relative for slot in slots):
            curvature = family.expected_curvature(y, eta)
        information, variance = np.zeros((2, len(slots), len(slots), block.rows))
        for first, second, values in curvature:
            if first in slots and second in slots:
                i, j = slots.index(first), slots.index(second)
                information[i, j] += weighted(block.outcome.precision, values)
                information[j, i] = information[i, j]
        for i, j in combinations_with_replacement(range(len(slots)), 2):
            variance[i, j] = variance[j, i] = self.covariance.between(block, slots[i], slots[j])
        scores = np.array([score[slot] for slot in slots])
        return dict(zip(slots, _inflated(scores, information, variance, self.power), strict=True))


def _inflated(scores: Floats, information: Floats, variance: Floats, power: float) -> Floats:
    """(I − H)^−power s, where a row's leverage H is its information times its slots' variance."""
    leverage = np.einsum("ijn,jkn->ikn", information, variance)
    inflated, term = scores.copy(), scores
    for k in range(4):
        term = np.einsum("ijn,jn->in", leverage, term) * ((power + k) / (k + 1))
        inflated += term
    rows = np.flatnonzero(np.abs(leverage).sum(axis=(0, 1)) > _SLIGHT)
    # With variance = R R′, the matrix R′ W R is symmetric and has the eigenvalues of H.
    sizes, axes = np.linalg.eigh(variance[..., rows].T)
    root, weight = axes * np.sqrt(np.maximum(sizes, 0))[:, None], information[..., rows].T
    hats, axes = np.linalg.eigh(root.swapaxes(1, 2) @ weight @ root)
    if (hats > _WHOLE).any():
        raise GlmkitError(
            "HC2 and HC3 divide by 1 - leverage, and a row has leverage 1, as the only row of a "
            "level does. Use type='HC0' or 'HC1', or merge rare levels."
        )
    gain = np.where(hats == 0, power, np.expm1(-power * np.log1p(-hats)) / hats)
    root = root @ axes
    along = gain * np.einsum("nij,in->nj", root, scores[:, rows])
    inflated[:, rows] = scores[:, rows] + np.einsum("nij,nj->in", weight @ root, along)
    return inflated


@dataclass(frozen=True)
class Scores(ABC):
    """Each row's score as a vector of `size` numbers."""

    size: int

    @property
    def width(self) -> int:
        """How many numbers a row's temporaries hold, if that is many."""
        return 0

    @abstractmethod
    def rows(self, block: Block) -> Floats:
        """Rows × size, at unit weight. For few rows at a time."""

    def totals(self, block: Block, groups: Indexed) -> Floats:
        """Groups × size: the weighted sum of each group's scores."""
        return groups.totals(weighted(block.weights, self.rows(block).T)).T

    def squares(self, block: Block, weights: Floats | None) -> Sums:
        """Σ weight × s s′ over a block. `matrix` finishes the sum over all blocks."""
        rows = self.rows(block)
        return Sums(squares=weighted(weights, rows.T) @ rows)

    def matrix(self, sums: Sums) -> Floats:
        return np.asarray(sums.get("squares", np.zeros((self.size, self.size))))


@dataclass(frozen=True)
class GivenScores(Scores):
    """Scores that are not the family's own, such as a Cox model's."""

    #: Gives size × rows.
    given: Callable[[Block], Floats]

    def rows(self, block: Block) -> Floats:
        return self.given(block).T

    def along(self, directions: Floats) -> GivenScores:
        return GivenScores(len(directions), lambda block: directions @ self.given(block))


def units_of(model: Model) -> Units | GivenScores | None:
    """The independent units, or None if they are rows with the family's own scores."""
    if given := model.objective.row_scores(model.solution):
        return GivenScores(len(model.params), given)
    return model.objective.units(model.solution)


@dataclass(frozen=True)
class _FamilyScores(Scores, ABC):
    in_slots: SlotScores

    @property
    def width(self) -> int:
        likelihood = self.in_slots.likelihood
        return (
            likelihood.equations**2 if self.in_slots.power and not likelihood.family.latent else 0
        )


@dataclass(frozen=True)
class ParameterScores(_FamilyScores):
    """Scores in the parameters, summed piece by piece."""

    def rows(self, block: Block) -> Floats:
        return self.in_slots.likelihood.jacobian(block, self.in_slots(block))

    def totals(self, block: Block, groups: Indexed) -> Floats:
        scores = self.in_slots(block)
        return self.in_slots.likelihood.group_sums(block, scores, block.weights, groups)

    def squares(self, block: Block, weights: Floats | None) -> Sums:
        products = outer_product(self.in_slots(block))
        return self.in_slots.likelihood.second_sums(block, products, weights)

    def matrix(self, sums: Sums) -> Floats:
        return self.in_slots.likelihood.matrix(sums, dense=True).dense


@dataclass(frozen=True)
class ProjectedScores(_FamilyScores):
    """Scores along a few directions in the parameters, whose number then does not matter."""

    directions: list[Callable[[Block], Predictors]]

    def rows(self, block: Block) -> Floats:
        scores, rows = self.in_slots(block), np.zeros((self.size, block.rows))
        for row, direction in zip(rows, self.directions, strict=True):
            moved = direction(block)
            for slot, score in scores.items():
                row += score * moved.at(slot, block.outcome.y)
        return rows.T
