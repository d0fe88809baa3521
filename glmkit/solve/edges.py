"""Keep steps inside the valid region, whose edge the maximum may rest on: an active-set method."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from glmkit.arrays import Bools, Floats
from glmkit.design.likelihood import Block
from glmkit.families.slots import Constraint
from glmkit.solve.constraints import (
    CLEARANCE,
    SLACK,
    Chooser,
    best_mix,
    cross_product,
    select,
    slacks,
    split_space,
)
from glmkit.solve.problem import Problem

#: A row this close to an edge, in units of a typical predictor, is on it.
_TIGHT = 1e-9
_BATCH = 40
_MAX_ROWS = 2000


def _near_edges(problem: Problem, params: Floats, reach: float, *, attainable: bool) -> Chooser:
    family, predictors = problem.likelihood.family, problem.likelihood.at(params)

    def chooser(block: Block) -> Iterable[tuple[Constraint, Bools, Floats]]:
        eta, y = predictors(block), block.outcome.y
        for bound, slack in slacks(family.bounds(y, eta), eta, y):
            if bound.attainable == attainable:
                yield bound, slack < reach, slack

    return chooser


class WorkingSet:
    """The bounds that steps have run into so far, rows @ θ ≥ floors, while `held @ θ` is fixed.

    A step may end on an attainable edge. It may go only most of the way to a barrier, where the
    likelihood is zero, but it can slide along that and need not shrink as a whole.
    """

    def __init__(self, held: Floats) -> None:
        self._held = held
        self.rows, self.floors = held[:0], np.zeros(0)
        self._barriers = np.zeros(0, bool)
        #: The attainable edges that held back the last step, and whether a barrier did.
        self.active, self.braking = self.rows, False

    def free(self, steps: Floats) -> Floats:
        """The part of a step, or of each column of them, that leaves `held @ θ` alone."""
        if not len(self._held):
            return steps
        return steps - self._held.T @ np.linalg.lstsq(self._held.T, steps)[0]

    def add_violated(self, problem: Problem, params: Floats, margin: float = 0.0) -> int | None:
        """Add the bounds that θ breaks, and count the new ones. None if it breaks none.

        With a margin, θ must clear every bound by that much.
        """
        added = None
        for attainable, reach in [(True, -SLACK), (False, CLEARANCE)]:
            chooser = _near_edges(
                problem, params, 0.5 * margin or reach * problem.unit, attainable=attainable
            )
            rows, slack, _ = select(problem.likelihood, problem.blocks, chooser, _BATCH)
            if len(rows):
                rows, size = self.free(rows.T).T, max(np.abs(params).max(), problem.unit)
                barrier = not attainable and not margin
                added = (added or 0) + self._add(
                    rows, rows @ params - slack + margin, barrier, size
                )
        return added

    def _add(self, rows: Floats, floors: Floats, barrier: bool, size: float) -> int:
        new = np.abs(rows).max(axis=1) > 1e-9
        for k in np.flatnonzero(new):
            alike = (np.abs(self.rows - rows[k]).max(axis=1) < 1e-12) & (self._barriers >= barrier)
            new[k] = not (self.floors[alike] > floors[k] - 1e-12 * size).any()
        self.rows = np.vstack([self.rows, rows[new]])
        self.floors = np.concatenate([self.floors, floors[new]])
        self._barriers = np.append(self._barriers, np.full(new.sum(), barrier))
        return int(new.sum())

    def restrain(
        self, params: Floats, step: Floats, solve: Callable[[Floats], Floats]
    ) -> Floats | None:
        """The step nearest to `step` that keeps the bounds, in the metric that `solve` inverts.

        None if there is none. This is a least-distance programme, which Lawson and Hanson reduce
        to non-negative least squares.
        """
        room = (self.floors - self.rows @ params) * np.where(self._barriers, 0.8, 1.0)
        shortfall, self.active, self.braking = room - self.rows @ step, self.rows[:0], False
        if not (shortfall > 0).any():
            return step
        pushes = solve(self.rows.T)
        coupling = self.rows @ pushes
        lengths = np.sqrt(np.abs(coupling.diagonal()))
        coupling, needed = coupling / lengths / lengths[:, None], shortfall / lengths
        if not np.isfinite(coupling).all():
            return None
        values, vectors = np.linalg.eigh(coupling)
        real = values > 1e-14 * values[-1]
        system = np.vstack([(vectors[:, real] * np.sqrt(values[real])).T, needed / needed.max()])
        weights, left = best_mix(system, np.eye(len(system))[-1])
        if np.linalg.norm(left) < 1e-9:
            return None
        active = weights > 0
        forces = np.linalg.lstsq(coupling[np.ix_(active, active)], needed[active], rcond=1e-14)[0]
        step = step + pushes[:, active] @ (forces / lengths[active])
        self.active = self.rows[active & ~self._barriers]
        self.braking = bool(self._barriers[active].any())
        # A poorly conditioned metric leaves the step a little off the edges. Put it on them.
        for _ in range(3):
            missed = room - self.rows @ step
            active |= missed > 0
            step = step + np.linalg.lstsq(self.rows[active], missed[active], rcond=1e-10)[0]
        return np.asarray(step)


def interior_points(problem: Problem, params: Floats, held: Floats) -> Iterable[Floats]:
    """Points near θ that clear every bound, by a wide margin first and then by narrower ones."""
    for margin in problem.unit * np.array([1e-1, 1e-3, 1e-6]) if len(params) else ():
        working, still = WorkingSet(held), np.zeros_like(params)
        step: Floats | None = still
        while step is not None:
            added = working.add_violated(problem, params + step, margin)
            if added is None:
                yield params + step
            if not added or len(working.rows) > _MAX_ROWS:
                break
            step = working.restrain(params, still, working.free)


def tight_bounds(problem: Problem, params: Floats) -> Floats:
    """Orthonormal rows that span the bounds on which θ rests."""
    chooser = _near_edges(problem, params, _TIGHT * problem.unit, attainable=True)
    return split_space(cross_product(problem.likelihood, problem.blocks, chooser))[0]
