"""How many quadrature points a fit needs, and the climb that finds out on its way."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Inverse
from glmkit.errors import ConvergenceError, warn
from glmkit.objectives.mixed.integrated import LARGE, Integrated
from glmkit.objectives.mixed.starts import climbed_roughly
from glmkit.solve.maximise import Restriction, Solution, maximise

Chosen = TypeVar("Chosen", bound=Integrated)

#: The numbers of points that are tried in turn, for one, two and three effects a group.
POINTS = {
    1: (5, 7, 11, 17, 25, 41, 65, 101, 161),
    2: (5, 7, 11, 17, 25, 41, 61),
    3: (5, 7, 11, 15, 21),
}
#: Points are enough if those before them gave estimates within this many standard errors and,
#: unless the data are large, a log-likelihood and a logarithm of each error that are as close.
_ENOUGH = 0.005
#: If five points come this close to seven on large data, the integrands are nearly normal, and
#: seven leave about a tenth of the gap.
_ENOUGH_AT_FIRST = 0.025
#: Points that were enough still are, this many typical predictors away.
_NEARBY = 0.05


def climb_choosing(problem: Integrated, restriction: Restriction | None) -> Solution:
    """The points are chosen near the maximum, so that few passes are made with too few or many."""
    held = restriction.rows if restriction else np.zeros((0, len(problem.start)))
    start, checked = restriction.nearest(problem.start) if restriction else problem.start, None
    rough, problem = _coarser(problem), replace(problem, start=start)
    if (result := climbed_roughly(replace(rough, start=start), held)) and result.converged:
        checked = result.point.params
        problem = _with_enough(replace(rough, start=checked), held)
    more = [k for k in POINTS[problem.components.width] if k > problem.points][:2]
    while True:
        try:
            found = maximise(problem, restriction, None, "observed")
        except ConvergenceError:
            # Far too few points give an information that misleads Newton's method.
            if not more or problem.points >= more[-1]:
                raise
            problem = replace(problem, points=more[-1])
            continue
        if checked is not None and np.abs(found.params - checked).max() < _NEARBY * problem.unit:
            return found
        limit = replace(cast(Integrated, found.problem), start=found.params)
        finer = _with_enough(_coarser(limit), np.vstack([found.held, found.tight]))
        if finer.points == problem.points:
            return found
        problem, checked = finer.with_drift(None), found.params


def _coarser(problem: Chosen) -> Chosen:
    ladder = POINTS[problem.components.width]
    return replace(problem, points=ladder[ladder.index(problem.points) - 1])


def _with_enough(problem: Chosen, held: Floats) -> Chosen:
    """The first number of points past its own that agrees, at `start`, with the one before."""
    small, error = problem.rows <= LARGE, 0.0
    last = problem.evaluate(problem.start, "observed" if small else None)
    for points in [k for k in POINTS[problem.components.width] if k > problem.points]:
        problem = replace(problem, points=points)
        point = problem.evaluate(problem.start, "observed")
        if point.information and np.isfinite(last.value):
            inverse, gap = Inverse(point.information, held), point.score - last.score
            error = math.sqrt(abs(gap @ inverse.solve(gap)))
            if small and last.information:
                change = inverse.solve(point.information.dense - last.information.dense).diagonal()
                error = max(error, abs(point.value - last.value), np.abs(change).max() / 2)
            if error < (_ENOUGH if small or points > 7 else _ENOUGH_AT_FIRST):
                return problem
        last = point
    if error > 10 * _ENOUGH:
        warn(
            f"The quadrature has not settled with {problem.points} points, so estimates may be out "
            f"by {error:.1g} standard errors. A very large variance, or a link whose range ends, "
            "causes this. Try fewer random effects, or a log or logit link."
        )
    return problem
