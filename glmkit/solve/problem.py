"""What the solver needs of the function that it maximises."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Covariance, Information
from glmkit.design.likelihood import Block, Likelihood
from glmkit.frames import Blocks
from glmkit.solve.separation import Separation


class Point(NamedTuple):
    """The log-likelihood at some parameters, at unit dispersion and up to a constant."""

    params: Floats
    #: Minus infinity if the parameters give no valid model.
    value: float
    score: Floats
    information: Information | None = None
    #: "observed" or "expected".
    kind: str | None = None
    #: Whether the parameters lie beyond one of the family's bounds.
    crossed: bool = False


class Penalty(ABC):
    """A term added to any problem, alone or with others."""

    #: The kind of information that it is computed from, if any.
    needs: ClassVar[str | None] = None
    #: Whether it adds its own curvature to the information.
    exact: ClassVar[bool] = True

    @abstractmethod
    def added(self, total: Point, plain: Point, problem: Problem) -> Point:
        """`total` with the penalty. `plain` is the same point without any."""

    def holds(self, size: int) -> Floats | None:
        """Rows for the functions of `size` parameters that it keeps finite, or None for all."""
        return None

    def on_share(self, share: float) -> Self:
        """The part of it that goes with this share of the rows."""
        return self


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    likelihood: Likelihood
    blocks: Blocks[Block]
    rows: int
    #: Valid parameters, or nearly, that use no predictor.
    start: Floats
    #: Some of the rows, if there are enough for a first fit to them to save time.
    sample: Blocks[Block] | None = None
    penalties: tuple[Penalty, ...] = ()

    @abstractmethod
    def unpenalised(self, params: Floats, information: str | None) -> Point:
        """One pass over the rows, which also forms the information if its kind is given."""

    def evaluate(self, params: Floats, information: str | None = None) -> Point:
        for penalty in self.penalties:
            information = penalty.needs or information
        return self.penalised(self.unpenalised(params, information))

    def penalised(self, plain: Point) -> Point:
        total = plain
        for penalty in self.penalties:
            total = penalty.added(total, plain, self)
        return total

    @property
    def unit(self) -> float:
        """The size of a typical linear predictor."""
        return self.likelihood.family.unit

    @property
    def ties(self) -> Floats:
        """The likelihood's `ties`, over all the parameters."""
        if not len(rows := self.likelihood.ties):
            return np.zeros((0, len(self.start)))
        return np.pad(rows, [(0, 0), (0, len(self.start) - rows.shape[1])])

    @property
    def exact(self) -> bool:
        """Whether the information is the Hessian, so that Newton converges quadratically."""
        return all(penalty.exact for penalty in self.penalties)

    @property
    def quadratic(self) -> bool:
        """Whether the information is the same everywhere."""
        return self.likelihood.family.least_squares

    @property
    def costly_information(self) -> bool:
        """Whether forming the information costs several passes, so that an old one should serve."""
        return self.sample is not None

    @property
    def tolerance(self) -> float:
        """Newton's method has converged when the next step moves no coefficient by this much of a
        typical predictor, and the decrement is within its own tolerance."""
        return 1e-7

    @property
    def decrement_tolerance(self) -> float:
        """For the square of the next step in standard errors, which is twice its gain."""
        return self.tolerance

    @property
    def separable(self) -> bool:
        free = (penalty.holds(len(self.start)) is not None for penalty in self.penalties)
        return self.likelihood.family.separable and all(free)

    def kept_finite(self, held: Floats) -> Floats:
        """The rows held, and those along which a penalty allows no recession."""
        rows = (penalty.holds(len(self.start)) for penalty in self.penalties)
        return np.vstack([held, *(each for each in rows if each is not None)])

    def information_slope(self, params: Floats, covariance: Covariance, kind: str) -> Floats:
        """The gradient of tr(covariance × information) / 2, which is that of half the information's
        log determinant if the covariance is its inverse. By default, it is taken to be constant."""
        return np.zeros_like(params)

    def separation(self, held: Floats) -> Separation | None:
        """The directions of recession with `held @ d = 0`, or None if the maximum is finite."""
        return None

    def with_drift(self, drift: Floats | None) -> Self:
        """The limit along a direction of recession."""
        if drift is self.likelihood.drift:
            return self
        return replace(self, likelihood=replace(self.likelihood, drift=drift))

    def on_rows(self, blocks: Blocks[Block]) -> Self | None:
        """The same problem on other rows, or None if it is not a sum over single rows."""
        return None

    @property
    def stackable(self) -> bool:
        """Whether it is a plain sum over rows so few that several points should share a pass."""
        return False

    def pooled(self) -> Self | None:
        """The same function from far fewer rows, if there is such a shortcut."""
        return None
