"""Keep steps inside the valid region, whose edge the maximum may rest on: an active-set method."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from glmkit.arrays import Bools, Floats
from glmkit.engine.constraints import SLACK, Chooser, cross_product, select, slacks, split_space
from glmkit.engine.likelihood import Block
from glmkit.engine.problem import Problem
from glmkit.families.slots import Constraint

#: A row this close to an edge, in units of a typical predictor, is on it.
_TIGHT = 1e-9
_BATCH = 40
_MAX_ROUNDS = 200


def _near_edges(problem: Problem, theta: Floats, reach: float, *, barriers: bool) -> Chooser:
    family, predictors = problem.likelihood.family, problem.likelihood.at(theta)

    def chooser(block: Block) -> Iterable[tuple[Constraint, Bools, Floats]]:
        eta, y = predictors(block), block.outcome.y
        for bound, slack in slacks(family.bounds(y, eta), eta, y):
            if bound.attainable or barriers:
                yield bound, slack < reach, slack

    return chooser


class WorkingSet:
    """The bounds that steps have run into so far: rows @ θ ≥ floors."""

    def __init__(self, size: int) -> None:
        self.rows, self.floors = np.zeros((0, size)), np.zeros(0)
        #: The rows that held back the last step.
        self.active = self.rows

    def add_violated(self, problem: Problem, theta: Floats, margin: float = 0.0) -> bool:
        """Add bounds that θ breaks. With a margin, θ must clear every kind of bound by that."""
        reach = 0.5 * margin or -SLACK * problem.unit
        chooser = _near_edges(problem, theta, reach, barriers=margin > 0)
        rows, slack, _ = select(problem.likelihood, problem.blocks, chooser, _BATCH)
        self.rows = np.vstack([self.rows, rows])
        self.floors = np.concatenate([self.floors, rows @ theta - slack + margin])
        return len(rows) > 0

    def restrain(
        self, theta: Floats, step: Floats, solve: Callable[[Floats], Floats]
    ) -> Floats | None:
        """The step nearest to `step` that keeps the bounds, in the metric that `solve` inverts.

        None if there is none. This is a least-distance programme, which Lawson and Hanson reduce
        to non-negative least squares.
        """
        shortfall = self.floors - self.rows @ (theta + step)
        self.active = self.rows[:0]
        if not (shortfall > 0).any():
            return step
        from scipy.optimize import nnls

        pushes = solve(self.rows.T)
        coupling = self.rows @ pushes
        # A bound that no permitted step can move is kept or broken already.
        movable = coupling.diagonal() > 1e-13 * np.abs(solve(np.ones(len(step)))).max()
        lengths = np.sqrt(np.where(movable, coupling.diagonal(), np.inf))
        coupling, needed = coupling / lengths / lengths[:, None], shortfall / lengths
        if not (needed > 0).any():
            return step if shortfall.max() < 1e-9 * (1 + np.abs(theta).max()) else None
        values, vectors = np.linalg.eigh(coupling)
        real = values > 1e-14 * values[-1]
        system = np.vstack([(vectors[:, real] * np.sqrt(values[real])).T, needed / needed.max()])
        weights, residual = nnls(system, np.eye(len(system))[-1], maxiter=30 * len(needed))
        if residual < 1e-7:
            return None
        active = weights > 0
        forces = np.linalg.lstsq(coupling[np.ix_(active, active)], needed[active], rcond=1e-14)[0]
        self.active = self.rows[active]
        return step + pushes[:, active] @ (forces / lengths[active])


def interior_point(
    problem: Problem, theta: Floats, solve: Callable[[Floats], Floats]
) -> Iterable[Floats]:
    """Points near θ that clear every bound, by a wide margin first and then by narrower ones."""
    for margin in problem.unit * np.array([1e-1, 1e-3, 1e-6]):
        working = WorkingSet(len(theta))
        step: Floats | None = np.zeros_like(theta)
        for _ in range(_MAX_ROUNDS):
            if step is None:
                break
            if not working.add_violated(problem, theta + step, margin):
                yield theta + step
                break
            previous, step = step, working.restrain(theta, np.zeros_like(theta), solve)
            if step is not None and np.array_equal(step, previous):
                break


def tight_bounds(problem: Problem, theta: Floats) -> Floats:
    """Orthonormal rows that span the bounds on which θ rests."""
    chooser = _near_edges(problem, theta, _TIGHT * problem.unit, barriers=False)
    return split_space(cross_product(problem.likelihood, problem.blocks, chooser))[0]
