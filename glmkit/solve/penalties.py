"""Terms that can be added to any problem, alone or together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Inverse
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


@dataclass(frozen=True)
class Roughness(Penalty):
    """−Σ precision × (row @ params)² / 2, the penalty of smooth terms."""

    #: For the last parameters only. Thresholds come first, and a resample may have fewer.
    rows: Floats
    precisions: Floats
    #: The degrees of freedom that went into choosing the precisions.
    uncertainty: float = 0.0
    #: False if the choice had to leave out how the information changes with the parameters.
    laplace: bool = True

    @classmethod
    def of(cls, rows: Floats, precisions: Floats) -> Self:
        return cls(rows[:, rows.any(axis=0).argmax() :], precisions)

    @cached_property
    def matrix(self) -> Floats:
        return self.rows.T * self.precisions @ self.rows

    def holds(self, size: int) -> Floats:
        return np.hstack([np.zeros((len(self.rows), size - self.rows.shape[1])), self.rows])

    def on_share(self, share: float) -> Self:
        return replace(self, precisions=share * self.precisions)

    def added(self, total: Point, plain: Point, problem: Problem) -> Point:
        own, score = slice(-self.rows.shape[1], None), total.score.copy()
        coef = self.rows @ total.params[own]
        score[own] -= self.precisions * coef @ self.rows
        return total._replace(
            value=total.value - float(self.precisions @ coef**2) / 2,
            score=score,
            information=total.information and total.information.plus(self.matrix),
        )


class Firth(Penalty):
    """Half the log determinant of the expected information, which reduces bias."""

    needs = "expected"
    exact = False

    def added(self, total: Point, plain: Point, problem: Problem) -> Point:
        if plain.information is None or (inverse := Inverse(plain.information)).singular:
            return Point(total.params, -np.inf, total.score)
        slope = problem.information_slope(total.params, inverse.covariance(), "expected")
        return total._replace(
            value=total.value + inverse.log_determinant / 2,
            score=total.score + slope,
        )
