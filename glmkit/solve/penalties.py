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


@dataclass(frozen=True)
class Restricting(Penalty):
    """What REML takes from the likelihood of constants such as θ: half the log determinant of the
    coefficients' information. It has that slope at the `centre`, and levels off far from there."""

    #: Picks the constants from the parameters.
    rows: Floats
    centre: Floats
    slopes: Floats
    widths: Floats

    def holds(self, size: int) -> Floats:
        return np.zeros((0, size))

    def on_share(self, share: float) -> Self:
        return replace(self, slopes=share * self.slopes)

    def added(self, total: Point, plain: Point, problem: Problem) -> Point:
        moved = np.tanh((self.rows @ total.params - self.centre) / self.widths)
        slopes = self.slopes * (1 - moved**2)
        curvature = self.rows.T * (-2 * slopes * moved / self.widths) @ self.rows
        return total._replace(
            value=total.value - float(self.slopes * self.widths @ moved),
            score=total.score - slopes @ self.rows,
            information=total.information and total.information.plus(curvature),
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
