"""A likelihood that is not concave can have several peaks. Climb from other starts for a higher.

No search is sure to find the highest. Where rows are many and a climb is dear, the starts are first
climbed on a sample, and only the further peaks of that are climbed on all the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.likelihood import Block
from glmkit.engine.maximise import Maximum, Restriction, maximise
from glmkit.engine.problem import Problem
from glmkit.errors import ConvergenceError
from glmkit.families.slots import Part
from glmkit.frames.blocks import LocalBlocks

_SAMPLE_ROWS = 2_000
#: Climbs × rows × coefficients, in one round of the search.
_WORK = 500_000
_MAX_CLIMBS = 30
#: Multiples of the way from the model with no predictors to the peak in hand.
_STRETCHES = (3.0, 10.0, -1.0, -5.0, 0.0)
#: How far one coefficient is pushed, in units of a typical predictor.
_PUSH = 6.0
#: Values of an ancillary parameter that are well inside its range.
_INSIDE = (0.3, 3.0)


@np.errstate(all="ignore")
def highest_peak(
    maximum: Maximum, restriction: Restriction | None = None, finish: str | None = None
) -> Maximum:
    """The highest peak found, starting from one that was climbed under the same restriction."""
    if maximum.problem.likelihood.family.one_peak and not maximum.ancillary_on_edge:
        return maximum
    problem = maximum.problem.with_drift(None)
    for start in chain(_off_the_edge(maximum, restriction), _elsewhere(maximum, restriction)):
        with suppress(ConvergenceError):
            found = maximise(replace(problem, start=start), restriction, finish=finish)
            higher = found.value - maximum.value > 1e-7 * abs(maximum.value)
            if higher and not found.inverse("observed").singular:
                found = replace(found, problem=replace(found.problem, start=problem.start))
                return highest_peak(found, restriction, finish)
    return maximum


def _off_the_edge(maximum: Maximum, restriction: Restriction | None) -> Iterator[Floats]:
    """An edge of an ancillary parameter can be a peak of its own."""
    size = len(maximum.theta)
    if maximum.ancillary_on_edge and not (restriction and restriction.rows[:, -1].any()):
        for inside in _INSIDE:
            rows, targets = np.eye(1, size, size - 1), np.array([inside])
            if restriction:
                rows, targets = np.r_[restriction.rows, rows], np.r_[restriction.targets, targets]
            with suppress(ConvergenceError):
                yield maximum.refit(Restriction(rows, targets)).theta


def _elsewhere(maximum: Maximum, restriction: Restriction | None) -> Iterator[Floats]:
    problem = maximum.problem.with_drift(None)
    if problem.likelihood.family.one_peak:
        return
    climbs = _WORK // max(min(problem.rows, _SAMPLE_ROWS) * len(maximum.theta), 1)
    starts = islice(_starts(problem, maximum.theta), min(max(climbs, 2), _MAX_CLIMBS))
    if problem.rows <= 5 * _SAMPLE_ROWS:
        yield from starts
        return
    share = _SAMPLE_ROWS / problem.rows

    def some_rows(block: Block) -> Block:
        draws = np.random.default_rng(block.first).random(block.rows)
        return block._replace(origin=None).take(np.flatnonzero(draws < share))

    blocks = LocalBlocks(problem.blocks.collect(some_rows))
    sample = replace(problem, blocks=blocks, rows=_SAMPLE_ROWS, sample=None)
    heights: list[float] = []
    for start in chain([maximum.theta], starts):
        with suppress(ConvergenceError):
            found = maximise(replace(sample, start=start), restriction)
            if heights and not np.isclose(found.value, heights, rtol=1e-6).any():
                yield found.theta
            heights.append(found.value)


def _starts(problem: Problem, theta: Floats) -> Iterator[Floats]:
    for stretch in _STRETCHES:
        yield problem.start + stretch * (theta - problem.start)
    # Thresholds and absorbed effects, which lead θ and may be many, follow the slopes.
    layout, size = problem.likelihood.layout, len(theta)
    for position in range(0 if layout.has_specific else layout.parts[Part.SHARED].start, size):
        push = _PUSH * problem.unit * np.eye(1, size, position)[0]
        yield from (theta + push, theta - push)
