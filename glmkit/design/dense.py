"""The assembler for one small block, where Python's overhead outweighs the arithmetic."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Information
from glmkit.design.likelihood import Block, Likelihood
from glmkit.families.slots import Curvature, Gradient, Slot, weighted

#: Rows × coefficients², up to which dense products are the quicker way.
SMALL_WORK = 100_000


class DenseAssembler:
    """Has `Likelihood`'s methods for sums, and keeps each slot's Jacobian between iterations."""

    def __init__(self, likelihood: Likelihood, block: Block) -> None:
        self._likelihood, self._block, self._size = likelihood, block, likelihood.layout.size
        self._jacobians: dict[Slot, Floats] = {}

    def _jacobian(self, slot: Slot) -> Floats:
        if slot not in self._jacobians:
            ones = {slot: np.ones(self._block.rows)}
            self._jacobians[slot] = self._likelihood.jacobian(self._block, ones).T
        return self._jacobians[slot]

    def first_sums(self, block: Block, gradient: Gradient, weights: Floats | None) -> Floats:
        total = np.zeros(self._size)
        for slot, values in gradient.items():
            total += self._jacobian(slot).dot(weighted(weights, values))
        return total

    def second_sums(self, block: Block, curvature: Curvature, weights: Floats | None) -> Floats:
        """Half of the matrix, with each pair of slots entered once."""
        partners: dict[Slot, Floats] = {}
        for first, second, values in curvature:
            share = weighted(weights, 0.5 * values if first == second else values)
            scaled = self._jacobian(first) * share
            partners[second] = partners[second] + scaled if second in partners else scaled
        first_half, *others = (rows.dot(self._jacobian(slot).T) for slot, rows in partners.items())
        return np.asarray(sum(others, first_half))

    def vector(self, sums: Floats) -> Floats:
        return sums

    def matrix(self, sums: Floats) -> Information:
        return Information(sums + sums.T)
