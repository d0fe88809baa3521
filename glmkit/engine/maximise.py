"""Find the maximum, wherever it is: inside the valid region, on its edge, or at infinity."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.constraints import independent
from glmkit.engine.edges import interior_points, tight_bounds
from glmkit.engine.information import Information, Inverse
from glmkit.engine.newton import newton
from glmkit.engine.pooling import pooled
from glmkit.engine.problem import Point, Problem
from glmkit.engine.separation import MAX_SEPARATED, Separation, find_separation
from glmkit.errors import ConvergenceError
from glmkit.families.slots import Part
from glmkit.frames.threads import holding_threads_for


class Restriction(NamedTuple):
    """rows @ θ = targets, with orthonormal rows."""

    rows: Floats
    targets: Floats

    @classmethod
    def of(cls, rows: Floats, targets: Floats | None = None) -> Restriction:
        """From any consistent equations. The targets default to zero."""
        basis = independent(rows)
        if targets is None or not len(basis):
            return cls(basis, np.zeros(len(basis)))
        lengths = np.linalg.norm(rows, axis=1)
        lengths[lengths == 0] = 1.0
        return cls(basis, np.linalg.lstsq(rows @ basis.T / lengths[:, None], targets / lengths)[0])

    def nearest(self, theta: Floats) -> Floats:
        return theta + (self.targets - self.rows @ theta) @ self.rows


@dataclass(frozen=True)
class Maximum:
    #: Under separation, the limiting problem.
    problem: Problem
    point: Point
    iterations: int
    #: The last information that Newton used, which may be rough.
    guide: Information
    #: The directions in which θ was not free: the restriction, and the flat ones of a limit.
    held: Floats
    #: The edges of the valid region on which θ rests.
    tight: Floats
    separation: Separation | None = None

    @property
    def theta(self) -> Floats:
        return self.point.theta

    @property
    def value(self) -> float:
        return self.point.value

    @property
    def status(self) -> str:
        return "separated" if self.separation else "boundary" if len(self.tight) else "converged"

    def information(self, kind: str) -> Information:
        point = self.point
        suitable = point.kind == kind or self.problem.likelihood.family.canonical
        if point.information is None or not suitable:
            with np.errstate(all="ignore"):
                point = self.problem.evaluate(self.theta, kind)
        if point.information is None:
            raise ConvergenceError(f"The {kind} information is not finite at the maximum.")
        return point.information

    @property
    def rows_on_edge(self) -> bool:
        """Whether a fitted value is on an edge, and not only an ancillary parameter."""
        located = self.problem.likelihood.layout.parts[Part.SCALE].start
        return bool((np.abs(self.tight[:, :located]) > 1e-6).any())

    @property
    def ancillary_on_edge(self) -> bool:
        has_one = self.problem.likelihood.family.ancillary is not None
        return has_one and bool((self.tight[:, -1] ** 2).sum() > 0.5)

    def inverse(self, kind: str) -> Inverse:
        """The inverse information. An ancillary parameter on its edge is held there.

        Other edges are held only if nothing else determines the maximum: an estimate that rests
        on one could have fallen well inside it, and holding it would hide that.
        """
        information = self.information(kind)
        if not len(self.tight):
            return Inverse(information, self.held)
        last = np.eye(1, len(self.theta), len(self.theta) - 1)
        for edges in (last if self.ancillary_on_edge else last[:0], self.tight):
            held = independent(np.vstack([self.held, edges]))
            if not (inverse := Inverse(information.on_face(held), held)).singular:
                break
        return inverse

    def refit(self, restriction: Restriction, finish: str | None = None) -> Maximum:
        """The maximum under a restriction, from a warm start."""
        return maximise(self.problem.with_drift(None), restriction, self, finish)


@np.errstate(all="ignore")
def maximise(
    problem: Problem,
    restriction: Restriction | None = None,
    near: Maximum | None = None,
    finish: str | None = None,
) -> Maximum:
    """Maximise, starting from a maximum `near` by, and ending with the information `finish`."""
    with holding_threads_for(problem.rows):
        if (table := pooled(problem)) is None:
            return _maximise(problem, restriction, near, finish)
        maximum = _maximise(table, restriction, near, finish)
        return replace(maximum, problem=problem.with_drift(maximum.problem.likelihood.drift))


def _maximise(
    problem: Problem, restriction: Restriction | None, near: Maximum | None, finish: str | None
) -> Maximum:
    nothing = np.zeros((0, len(problem.start)))
    restriction = restriction or Restriction(nothing, np.zeros(0))
    held = restriction.rows
    point, guide = _first_point(problem, restriction, near)
    climb = newton(problem, point, held, guide, finish=finish, watchful=problem.separable)
    iterations, separation = climb.iterations, None
    if not climb.converged and problem.separable:
        point, separation = climb.point, find_separation(problem, held)
        if separation:
            problem, flat = problem.with_drift(separation.direction), separation.flat
            held = np.vstack([held, separation.pivots])
            point = problem.evaluate(point.theta - flat @ (point.theta @ flat), "observed")
        if np.isfinite(point.value):
            climb = newton(problem, point, held, climb.guide, finish=finish)
            iterations += climb.iterations
    if not climb.converged:
        raise ConvergenceError(
            f"The fit did not converge in {iterations} iterations: the likelihood seems to have no "
            "maximum. Too many parameters for the data, a group whose responses are all alike, or "
            f"a link that does not suit the response can cause this. {remedy_for(problem)}"
        )
    tight = tight_bounds(problem, climb.point.theta) if problem.likelihood.bounded else nothing
    return Maximum(problem, climb.point, iterations, climb.guide, held, tight, separation)


def remedy_for(problem: Problem) -> str:
    """What to try when no maximum was found."""
    layout = problem.likelihood.layout
    if problem.likelihood.family.scale_formula:
        return (
            "The thresholds are those where the variables of scale= are 0, so centre any that lies "
            "far from 0, as in I(year - 2000). Otherwise try a simpler model."
        )
    if problem.separable and layout.size > MAX_SEPARATED:
        return (
            "Such a group is separated, and the limiting model is found for up to "
            f"{MAX_SEPARATED:,} parameters, and this model has {layout.size:,}. Leave out the "
            "group, or round a continuous response to fewer values."
        )
    return "Try a simpler model."


def _first_point(
    problem: Problem, restriction: Restriction, near: Maximum | None
) -> tuple[Point, Information | None]:
    """A valid point to start from, and a rough information if that saves forming the exact one."""
    cold = restriction.nearest(problem.start) if len(restriction.rows) else problem.start
    warm, guide = None, None
    if near is not None and near.separation is None and len(restriction.rows):
        shortfall = restriction.targets - restriction.rows @ near.theta
        warm = near.theta + Inverse(near.guide, restriction.rows).onto_face(shortfall)
        guide = near.guide if problem.sample or problem.likelihood.family.least_squares else None
        # The quadratic approximation is not to be trusted far from home.
        if np.abs(warm - near.theta).max() > 10 * max(problem.unit, np.abs(near.theta).max()):
            warm = None
    elif problem.sample is not None and not problem.likelihood.family.least_squares:
        warm, guide = _from_sample(problem, problem.sample, cold, restriction.rows)
    for first, rough in [(cold, None)] if warm is None else [(warm, guide), (cold, None)]:
        for theta in chain([first], interior_points(problem, first, restriction.rows)):
            point = problem.evaluate(theta, None if rough else "observed")
            if np.isfinite(point.value):
                return point, rough
    raise NoValidModel(
        "No coefficients give every row a valid distribution under this link. "
        "Add an intercept, check the offset, or use the family's default link."
    )


class NoValidModel(ConvergenceError):
    """No coefficients that keep the restriction give every row a positive likelihood."""


@dataclass(frozen=True)
class _Ridged(Problem):
    """A ridge worth one row keeps a level that is rare in a sample from running off."""

    ridge: float = 0.0

    def evaluate(self, theta: Floats, information: str | None = None) -> Point:
        point, moved = super().evaluate(theta, information), theta - self.start
        return point._replace(
            value=point.value - 0.5 * self.ridge * float(moved @ moved),
            score=point.score - self.ridge * moved,
            information=point.information and point.information.plus_ridge(self.ridge),
        )


def _from_sample(
    problem: Problem, sample: Problem, start: Floats, held: Floats
) -> tuple[Floats | None, Information | None]:
    """A rough maximum and information from a sample of the rows."""
    point = sample.evaluate(start, "observed")
    if point.information is None:
        return None, None
    ridge = np.abs(point.information.dense.diagonal()).max(initial=0) / sample.rows
    ridged = _Ridged(sample.likelihood, sample.blocks, sample.rows, start, sample.unit, ridge=ridge)
    point = point._replace(information=point.information.plus_ridge(ridge))
    climb = newton(ridged, point, held, rough=True)
    return climb.point.theta, climb.guide.scaled(problem.rows / sample.rows)
