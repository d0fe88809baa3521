"""Firth's bias reduction: the log-likelihood plus half the log determinant of the information."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.information import Inverse
from glmkit.engine.likelihood import Block
from glmkit.engine.problem import Point, Problem
from glmkit.engine.quadratic import RowCovariance
from glmkit.engine.sums import Sums
from glmkit.families.slots import SHARED, Part, Predictors, Slot

#: Central differences of this width are good to ten digits on a link's scale.
_WIDTH = 1e-5


@dataclass(frozen=True)
class FirthProblem(Problem):
    """The penalty keeps the maximum finite. The information returned leaves out its curvature."""

    exact = False

    @property
    def separable(self) -> bool:
        return False

    def evaluate(self, theta: Floats, information: str | None = None) -> Point:
        point = super().evaluate(theta, "expected")
        if point.information is None or (inverse := Inverse(point.information)).singular:
            return Point(theta, -np.inf, point.score)
        likelihood, predictors = self.likelihood, self.likelihood.at(theta)
        covariance = RowCovariance(likelihood, inverse.covariance())
        slots = [Slot(Part.CATEGORY, k) for k in range(likelihood.equations)] or [SHARED]

        def penalty_score(block: Block) -> Sums:
            """½ tr(I⁻¹ ∂I/∂θ), where only each row's curvature depends on θ."""
            eta, y, curvature = (
                predictors(block),
                block.outcome.y,
                likelihood.family.expected_curvature,
            )
            spread = [
                covariance.between(block, first, second) * (1 if first == second else 2)
                for first, second, _ in curvature(y, eta)
            ]

            def trace(slot: Slot, shift: float) -> Floats:
                terms = zip(spread, curvature(y, _shifted(eta, slot, shift)), strict=True)
                return sum((variance * term[2] for variance, term in terms), np.zeros(block.rows))

            gradient = {s: (trace(s, _WIDTH) - trace(s, -_WIDTH)) / (4 * _WIDTH) for s in slots}
            return likelihood.first_sums(block, gradient, block.weights)

        return point._replace(
            value=point.value + inverse.log_determinant / 2,
            score=point.score + likelihood.vector(self.blocks.sum(penalty_score)),
        )


def _shifted(eta: Predictors, slot: Slot, shift: float) -> Predictors:
    if slot == SHARED:
        return eta._replace(shared=eta.shared + shift)
    category = eta.category.copy()
    category[slot.equation] += shift
    return eta._replace(category=category)
