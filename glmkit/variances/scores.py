"""The rows' scores, and the sums of them from which a sandwich is made."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import Indexed, cross_products
from glmkit.design.row_covariance import RowCovariance
from glmkit.design.sums import Sums
from glmkit.errors import GlmkitError
from glmkit.families.slots import SHARED, Gradient, Predictors, weighted
from glmkit.model import Model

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

    in_slots: SlotScores
    size: int

    @abstractmethod
    def rows(self, block: Block) -> Floats:
        """Rows × size, at unit weight. For few rows at a time."""

    @abstractmethod
    def totals(self, block: Block, groups: Indexed) -> Floats:
        """Groups × size: the weighted sum of each group's scores."""

    @abstractmethod
    def squares(self, block: Block, weights: Floats | None) -> Sums:
        """Σ weight × s s′ over a block. `matrix` finishes the sum over all blocks."""

    @abstractmethod
    def matrix(self, sums: Sums) -> Floats: ...


@dataclass(frozen=True)
class ParameterScores(Scores):
    """Scores in the parameters, summed piece by piece."""

    def rows(self, block: Block) -> Floats:
        return self.in_slots.likelihood.jacobian(block, self.in_slots(block))

    def totals(self, block: Block, groups: Indexed) -> Floats:
        layout, totals = self.in_slots.likelihood.layout, np.zeros((groups.size, self.size))
        for slot, score in self.in_slots(block).items():
            part, values = layout.parts[slot.part], weighted(block.weights, score)
            if slot.relative:
                cuts = block.outcome.y.astype(np.intp) + slot.equation
                inside = (cuts >= 0) & (cuts < part.stop)
                cells = groups.codes * self.size + cuts
                np.add.at(totals.reshape(-1), cells[inside], values[inside])
                continue
            for index, piece_map in zip(part.pieces, part.maps, strict=True):
                piece = block.pieces[index]
                table: Any
                if isinstance(piece, Indexed) and groups.size * piece.size > block.rows:
                    entries = weighted(piece.values, values), (groups.codes, piece.codes)
                    table = sparse.coo_array(entries, shape=(groups.size, piece.size))
                else:
                    table = next(cross_products([groups], [piece], values, symmetric=False))[2]
                # A piece feeds only a run of the columns, and the rest need not be touched.
                fed = np.flatnonzero(abs(piece_map).sum(axis=0))
                run = slice(fed[0], fed[-1] + 1)
                product = table @ piece_map[:, run]
                product = product if isinstance(product, np.ndarray) else product.toarray()
                totals[:, layout.positions(slot)][:, run] += product
        return totals

    def squares(self, block: Block, weights: Floats | None) -> Sums:
        scores = list(self.in_slots(block).items())
        products = (
            (first, second, one * other)
            for k, (first, one) in enumerate(scores)
            for second, other in scores[k:]
        )
        return self.in_slots.likelihood.second_sums(block, products, weights)

    def matrix(self, sums: Sums) -> Floats:
        return self.in_slots.likelihood.matrix(sums, dense=True).dense


@dataclass(frozen=True)
class ProjectedScores(Scores):
    """Scores along a few directions in the parameters, whose number then does not matter."""

    directions: list[Callable[[Block], Predictors]]

    def rows(self, block: Block) -> Floats:
        scores, rows = self.in_slots(block), np.zeros((self.size, block.rows))
        for row, direction in zip(rows, self.directions, strict=True):
            moved = direction(block)
            for slot, score in scores.items():
                row += score * moved.at(slot, block.outcome.y)
        return rows.T

    def totals(self, block: Block, groups: Indexed) -> Floats:
        return groups.totals(weighted(block.weights, self.rows(block).T)).T

    def squares(self, block: Block, weights: Floats | None) -> Sums:
        rows = self.rows(block)
        return Sums(squares=weighted(weights, rows.T) @ rows)

    def matrix(self, sums: Sums) -> Floats:
        return np.asarray(sums.get("squares", np.zeros((self.size, self.size))))
