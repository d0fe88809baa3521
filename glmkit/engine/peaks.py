"""A likelihood that is not concave can have several peaks. Climb from other starts for a higher.

No search is sure to find the highest. Further peaks come from a few rows that pull their own way,
so they are rare where rows are many, which is also where a climb is dear.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.maximise import Maximum, Restriction, maximise
from glmkit.errors import ConvergenceError
from glmkit.families.slots import Part

_MAX_ROWS = 10_000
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
    if maximum.problem.rows > _MAX_ROWS:
        return maximum
    problem = maximum.problem.with_drift(None)
    climbs = min(_WORK // max(problem.rows * len(maximum.theta), 1), _MAX_CLIMBS)
    for start in islice(_starts(maximum, restriction), max(climbs, len(_INSIDE))):
        with suppress(ConvergenceError):
            found = maximise(replace(problem, start=start), restriction, finish=finish)
            higher = found.value - maximum.value > 1e-7 * abs(maximum.value)
            if higher and not found.inverse("observed").singular:
                found = replace(found, problem=replace(found.problem, start=problem.start))
                return highest_peak(found, restriction, finish)
    return maximum


def _starts(maximum: Maximum, restriction: Restriction | None) -> Iterator[Floats]:
    problem, theta = maximum.problem, maximum.theta
    size = len(theta)
    if maximum.ancillary_on_edge and restriction is None:
        for inside in _INSIDE:
            held = Restriction(np.eye(1, size, size - 1), np.array([inside]))
            with suppress(ConvergenceError):
                yield maximise(problem.with_drift(None), held).theta
    if not problem.likelihood.family.one_peak:
        for stretch in _STRETCHES:
            yield problem.start + stretch * (theta - problem.start)
        # Thresholds and absorbed effects, which lead θ and may be many, follow the slopes.
        layout = problem.likelihood.layout
        for position in range(0 if layout.has_specific else layout.parts[Part.SHARED].start, size):
            push = _PUSH * problem.unit * np.eye(1, size, position)[0]
            yield from (theta + push, theta - push)
