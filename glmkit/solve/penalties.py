"""Terms that can be added to any problem, alone or together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Inverse
from glmkit.design.likelihood import Block
from glmkit.design.row_covariance import RowCovariance
from glmkit.design.sums import Sums
from glmkit.families.slots import CATEGORY, SHARED, Slot
from glmkit.solve.problem import Penalty, Point, Problem

#: Central differences of this width are good to ten digits on a link's scale.
WIDTH = 1e-5


@dataclass(frozen=True)
class Ridge(Penalty):
    """−weight ‖params − centre‖² / 2."""

    centre: Floats
    weight: float

    def added(self, total: Point, plain: Point, problem: Problem) -> Point:
        moved = total.params - self.centre
        return total._replace(
            value=total.value - 0.5 * self.weight * float(moved @ moved),
            score=total.score - self.weight * moved,
            information=total.information and total.information.plus_ridge(self.weight),
        )


class Firth(Penalty):
    """Half the log determinant of the expected information, which reduces bias."""

    needs = "expected"
    exact = False

    def added(self, total: Point, plain: Point, problem: Problem) -> Point:
        if plain.information is None or (inverse := Inverse(plain.information)).singular:
            return Point(total.params, -np.inf, total.score)
        likelihood, predictors = problem.likelihood, problem.likelihood.at(total.params)
        covariance = RowCovariance(likelihood, inverse.covariance())
        curvature = likelihood.family.expected_curvature
        slots = [Slot(CATEGORY, k) for k in range(likelihood.equations)] or [SHARED]

        def score(block: Block) -> Sums:
            """½ tr(I⁻¹ ∂I), where only each row's curvature depends on the parameters."""
            eta, y = predictors(block), block.outcome.y
            covariances = [
                covariance.between(block, first, second) * (1 if first == second else 2)
                for first, second, _ in curvature(y, eta)
            ]

            def trace(slot: Slot, shift: float) -> Floats:
                terms = zip(covariances, curvature(y, eta.shifted({slot: shift})), strict=True)
                return sum((variance * term[2] for variance, term in terms), np.zeros(block.rows))

            gradient = {s: (trace(s, WIDTH) - trace(s, -WIDTH)) / (4 * WIDTH) for s in slots}
            return likelihood.first_sums(block, gradient, block.weights)

        return total._replace(
            value=total.value + inverse.log_determinant / 2,
            score=total.score + likelihood.vector(problem.blocks.sum(score)),
        )
