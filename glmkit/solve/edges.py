"""Keep steps inside the valid region, whose edge the maximum may rest on: an active-set method."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from glmkit.arrays import Bools, Floats
from glmkit.design.likelihood import Block
from glmkit.families.slots import Constraint
from glmkit.solve.constraints import (
    LEAST_DISTANCE,
    Chooser,
    cross_product,
    distances,
    nonnegative_fit,
    select,
    split_space,
)
from glmkit.solve.problem import Problem

#: A row this close to an edge, in units of a typical predictor, is on it.
_TIGHT = 1e-9
_BATCH = 40
_MAX_ROWS = 2000


def _near_edges(problem: Problem, params: Floats, within: float, *, attainable: bool) -> Chooser:
    family, predictors = problem.likelihood.family, problem.likelihood.at(params)

    def chooser(block: Block) -> Iterable[tuple[Constraint, Bools, Floats]]:
        eta, y = predictors(block), block.outcome.y
        for bound in family.bounds(y, eta):
            if bound.attainable == attainable:
                distance = distances(bound, eta, y)
                yield bound, distance < within, distance

    return chooser


class WorkingSet:
    """The bounds met so far, rows @ params ≥ floors, while `held @ params` is fixed.

    A step may end on an attainable edge. It may go only most of the way to a barrier, where the
    likelihood is zero, but it can slide along that and need not shrink as a whole.
    """

    def __init__(self, held: Floats) -> None:
        self._held = held
        self.rows, self.floors = held[:0], np.zeros(0)
        self._barriers = np.zeros(0, bool)
        #: The attainable edges that held back the last step, and whether a barrier did.
        self.active, self.at_barrier = self.rows, False

    def free(self, steps: Floats) -> Floats:
        """The part of a step, or of each column of them, that leaves `held @ params` alone."""
        if not len(self._held):
            return steps
        return steps - self._held.T @ np.linalg.lstsq(self._held.T, steps)[0]

    def add_violated(self, problem: Problem, params: Floats, margin: float = 0.0) -> int | None:
        """Add the bounds that `params` breaks, and count the new ones. None if it breaks none.

        With a margin, it must clear every bound by that much.
        """
        added = None
        for attainable, least in LEAST_DISTANCE.items():
            within = 0.5 * margin or least * problem.unit
            chooser = _near_edges(problem, params, within, attainable=attainable)
            rows, distance, _ = select(problem.likelihood, problem.blocks, chooser, _BATCH)
            if len(rows):
                rows, size = self.free(rows.T).T, max(np.abs(params).max(), problem.unit)
                floors, barrier = rows @ params - distance + margin, not attainable and not margin
                added = (added or 0) + self._add(rows, floors, barrier, size)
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

    def project(
        self, params: Floats, step: Floats, solve: Callable[[Floats], Floats]
    ) -> Floats | None:
        """The step nearest to `step` that keeps the bounds, in the metric that `solve` inverts.

        None if there is none. This is a least-distance programme, which Lawson and Hanson reduce
        to non-negative least squares.
        """
        room = (self.floors - self.rows @ params) * np.where(self._barriers, 0.8, 1.0)
        shortfall, self.active, self.at_barrier = room - self.rows @ step, self.rows[:0], False
        if not np.count_nonzero(shortfall > 0):
            return step
        solved = solve(self.rows.T)
        gram = self.rows @ solved
        if len(gram) == 1 and 0 < gram.item() < np.inf:
            # The usual case, of one bound on an ancillary parameter, needs no programme.
            self.active, self.at_barrier = self.rows[~self._barriers], self._barriers.item()
            step, row = step + solved.dot(shortfall) / gram.item(), self.rows[0]
            return np.asarray(step + row * (room - row.dot(step)) / row.dot(row))
        lengths = np.sqrt(np.abs(gram.diagonal()))
        gram, needed = gram / lengths / lengths[:, None], shortfall / lengths
        if not np.isfinite(gram).all():
            return None
        values, vectors = np.linalg.eigh(gram)
        real = values > 1e-14 * values[-1]
        system = np.vstack([(vectors[:, real] * np.sqrt(values[real])).T, needed / needed.max()])
        weights, left = nonnegative_fit(system, np.eye(len(system))[-1])
        if np.linalg.norm(left) < 1e-9:
            return None
        active = weights > 0
        multipliers = np.linalg.lstsq(gram[np.ix_(active, active)], needed[active], rcond=1e-14)[0]
        step = step + solved[:, active] @ (multipliers / lengths[active])
        self.active = self.rows[active & ~self._barriers]
        self.at_barrier = bool(self._barriers[active].any())
        # A poorly conditioned metric leaves the step a little off the edges. Put it on them.
        for _ in range(3):
            missed = room - self.rows @ step
            active |= missed > 0
            step = step + np.linalg.lstsq(self.rows[active], missed[active], rcond=1e-10)[0]
        return np.asarray(step)


def interior_points(problem: Problem, params: Floats, held: Floats) -> Iterable[Floats]:
    """Points near `params` that clear every bound, by a wide margin and then by narrower ones."""
    for margin in problem.unit * np.array([1e-1, 1e-3, 1e-6]) if len(params) else ():
        working, zero = WorkingSet(held), np.zeros_like(params)
        step: Floats | None = zero
        while step is not None:
            added = working.add_violated(problem, params + step, margin)
            if added is None:
                yield params + step
            if not added or len(working.rows) > _MAX_ROWS:
                break
            step = working.project(params, zero, working.free)


def tight_bounds(problem: Problem, params: Floats) -> Floats:
    """Orthonormal rows that span the bounds on which the parameters lie."""
    chooser = _near_edges(problem, params, _TIGHT * problem.unit, attainable=True)
    cross = cross_product(problem.likelihood, problem.blocks, chooser)
    return split_space(cross)[0] if cross.any() else cross[:0]
