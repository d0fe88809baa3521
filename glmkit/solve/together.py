"""Many climbs of one small likelihood at once, which share Python's overhead on each pass.

Each takes the steps that it would take alone. Their points are evaluated as copies of the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Information
from glmkit.design.likelihood import joined
from glmkit.families.slots import SHARED, Predictors, Slot, weighted
from glmkit.solve.constraints import crossing
from glmkit.solve.newton import Climb
from glmkit.solve.problem import Point, Problem

Result = TypeVar("Result")
#: The most rows in a pass, over all its copies. Longer arrays cost more for each row.
_ROWS = 15_000


def climb_together(problem: Problem, climbs: Sequence[Climb[Result]]) -> list[Result]:
    """Where each climb ends, for a problem that is `stackable`."""
    stack, ends = _Stack(problem), {}
    wanted = {climb: next(climb)[0] for climb in climbs}
    while wanted:
        batch = [*wanted][: max(_ROWS // problem.rows, 1)]
        points = stack.points(np.array([wanted[climb] for climb in batch]))
        for climb, point in zip(batch, points, strict=True):
            try:
                wanted[climb] = climb.send(point)[0]
            except StopIteration as end:
                ends[climb] = end.value
                del wanted[climb]
    return [ends[climb] for climb in climbs]


class _Stack:
    def __init__(self, problem: Problem) -> None:
        self._likelihood = problem.likelihood
        self._block = block = joined(problem.blocks.collect(lambda block: block))
        parts = self._likelihood.layout.parts
        self._designs = {
            Slot(name): parts[name].columns(block.pieces, block.rows)
            for name in (SHARED.part, *self._likelihood.layout.named)
        }

    def points(self, params: Floats) -> list[Point]:
        """One for each row of `params`, with its observed information."""
        block, designs, family = self._block, self._designs, self._likelihood.family
        own = {slot: self._likelihood.layout.positions(slot) for slot in designs}
        copies, size = params.shape

        def tiled(values: Floats) -> Floats:
            return np.concatenate([values] * copies, axis=-1)

        def by_copy(values: Floats) -> Floats:
            return weighted(block.weights, values.reshape(copies, -1))

        named = {slot.part: params[:, own[slot]].dot(x).ravel() for slot, x in designs.items()}
        shared, trials, y = named.pop(SHARED.part), block.outcome.trials, tiled(block.outcome.y)
        eta = Predictors(
            shared if block.offset is None else shared + tiled(block.offset),
            named=named,
            trials=None if trials is None else tiled(trials),
        )
        crossed = np.zeros(copies, bool)
        for bound in family.bounds(y, eta) if family.bounded else ():
            crossed |= crossing(bound, eta, y, family.unit).reshape(copies, -1).any(axis=1)
        loglik, score, curvature = family.derivatives(y, eta)
        scores, half = np.zeros((copies, size)), np.zeros((copies, size, size))
        for slot, values in score.items():
            scores[:, own[slot]] = by_copy(values).dot(designs[slot].T)
        for first, second, values in curvature:
            product = (designs[first] * by_copy(values)[:, None]) @ designs[second].T
            half[:, own[first], own[second]] += product / 2 if first == second else product
        matrices, heights = half + half.mT, by_copy(loglik).sum(axis=1)
        valid = ~crossed & np.isfinite(heights + scores.sum(axis=1) + half.trace(0, 1, 2))
        return [
            Point(params[k], heights.item(k), scores[k], Information(matrices[k]), "observed")
            if valid[k]
            else Point(params[k], -np.inf, scores[k], crossed=crossed.item(k))
            for k in range(copies)
        ]
