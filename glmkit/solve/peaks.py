"""A likelihood that is not concave can have several peaks. Try other starts for a higher.

No search is sure to find the highest. Where rows are many and a fit is costly, the starts are first
tried on a sample, and only the further peaks of that are refitted to all the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress, islice

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block, joined
from glmkit.errors import ConvergenceError
from glmkit.frames.blocks import LocalBlocks
from glmkit.solve.maximise import Restriction, Solution, maximise, may_rise_above
from glmkit.solve.problem import Problem
from glmkit.solve.together import climb_together

_SAMPLE_ROWS = 2_000
#: Starts × rows × coefficients, in one round of the search.
_WORK = 500_000
_MAX_STARTS = 30
#: Multiples of the way from the model with no predictors to the peak in hand.
_STRETCHES = (3.0, 10.0, -1.0, -5.0, 0.0)
#: How far one coefficient is shifted, in units of a typical predictor.
_SHIFT = 6.0


@np.errstate(all="ignore")
def highest_peak(
    solution: Solution, restriction: Restriction | None = None, finish: str | None = None
) -> Solution:
    """The highest peak found, starting from one that was found under the same restriction."""
    if solution.problem.likelihood.family.one_peak and not solution.constants_on_edge:
        return solution
    problem = solution.problem.with_drift(None)
    floor = solution.value + 1e-7 * abs(solution.value)
    for start in chain(
        _off_the_edge(solution, restriction), _elsewhere(solution, restriction, floor)
    ):
        with suppress(ConvergenceError):
            moved = replace(problem, start=start)
            found = maximise(moved, restriction, finish=finish, above=floor, known=solution)
            if found.value > floor and not found.inverse("observed").singular:
                found = replace(found, problem=replace(found.problem, start=problem.start))
                return highest_peak(found, restriction, finish)
    return solution


def _off_the_edge(solution: Solution, restriction: Restriction | None) -> Iterator[Floats]:
    """An edge of an ancillary parameter can be a peak of its own."""
    rows, targets = restriction or (solution.held[:0], np.zeros(0))
    for constant, row in solution.constants_on_edge:
        for inside in () if (rows @ row.T).any() else constant.inside:
            with suppress(ConvergenceError):
                yield solution.refit(Restriction(np.r_[rows, row], np.r_[targets, inside])).params


def _elsewhere(
    solution: Solution, restriction: Restriction | None, floor: float
) -> Iterator[Floats]:
    problem = solution.problem.with_drift(None)
    if problem.likelihood.family.one_peak:
        return
    affordable = _WORK // max(min(problem.rows, _SAMPLE_ROWS) * len(solution.params), 1)
    starts = islice(_starts(problem, solution.params), min(max(affordable, 2), _MAX_STARTS))
    if problem.stackable:
        listed = list(starts)
        climbs = [may_rise_above(floor, problem, start, restriction, solution) for start in listed]
        yield from compress(listed, climb_together(problem, climbs))
        return
    share = _SAMPLE_ROWS / problem.rows

    def some_rows(block: Block) -> Block:
        draws = np.random.default_rng(block.first).random(block.rows)
        return block._replace(origin=None).take(np.flatnonzero(draws < share))

    many = problem.rows > 5 * _SAMPLE_ROWS
    drawn = many and LocalBlocks([joined(problem.blocks.collect(some_rows))])
    if not (sample := drawn and problem.on_rows(drawn)):
        yield from starts
        return
    heights: list[float] = []
    home = None
    # Further peaks come mostly from having few rows, so fewer starts serve here.
    for start in chain([solution.params], islice(starts, max(affordable // 2, len(_STRETCHES)))):
        with suppress(ConvergenceError):
            best = max(heights, default=-np.inf)
            found = maximise(replace(sample, start=start), restriction, above=best, known=home)
            if heights and not np.isclose(found.value, heights, rtol=1e-6).any():
                yield found.params
            heights.append(found.value)
            home = home or found


def _starts(problem: Problem, params: Floats) -> Iterator[Floats]:
    for stretch in _STRETCHES:
        yield problem.start + stretch * (params - problem.start)
    # Thresholds and absorbed effects, which lead the parameters and may be many, follow the slopes.
    layout, size = problem.likelihood.layout, len(params)
    for position in range(0 if layout.has_specific else layout.shared.start, size):
        shift = _SHIFT * problem.unit * np.eye(1, size, position)[0]
        yield from (params + shift, params - shift)
