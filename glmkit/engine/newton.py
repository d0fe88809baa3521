"""The one solver: Newton's method with a line search, inside the valid region.

On many rows the information costs several times the score. A rough information, from a sample or
a neighbouring fit, then serves for as long as secant corrections keep the steps shrinking fast.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.edges import WorkingSet
from glmkit.engine.information import Information, Inverse
from glmkit.engine.problem import Point, Problem

MAX_ITERATIONS = 200
#: Converged: the next step moves no coefficient by this much of a typical predictor, and the
#: Newton decrement, which is twice the log-likelihood left to gain, is below its own limit.
_STEP_TOLERANCE = 1e-7
_DECREMENT_TOLERANCE = 1e-7
#: A step this small is taken on trust: its gain could be lost in the rounding of the sum.
_TRUSTED_STEP = 1e-5
_LONGEST_STEP = 20.0
#: A rough information is kept while each decrement is below this share of the last.
_GOOD_CONTRACTION = 0.15
_MAX_SECANTS = 12


class Climb(NamedTuple):
    """Where Newton stopped. Unless it converged, the iterates seem to have no finite limit."""

    point: Point
    iterations: int
    converged: bool
    #: The last information used, which may be rough.
    guide: Information


def newton(
    problem: Problem,
    point: Point,
    held: Floats,
    guide: Information | None = None,
    *,
    finish: str | None = None,
    watchful: bool = False,
) -> Climb:
    """Climb from a valid point, keeping `held @ θ` as it is.

    `finish` names the information that the caller wants at the maximum, so that the last pass can
    form it. A `watchful` climb gives up as soon as the iterates look like those of separation.
    """
    family, working = problem.likelihood.family, WorkingSet(held)
    thrifty = problem.sample is not None or family.least_squares
    secants: list[tuple[Floats, Floats]] = []
    inverse, last_size, last_decrement, formed = None, np.inf, np.inf, 0
    for iteration in range(1, MAX_ITERATIONS + 1):
        fresh = point.information is not None
        if point.information is not None:
            guide, formed = point.information, formed + 1
            secants = [] if problem.exact else secants
        assert guide is not None
        if fresh or inverse is None:
            inverse = _metric(problem, point, guide, held, working)
        solve = partial(_secant_solve, inverse, secants)
        step = _step(point, solve, working)
        unit = problem.unit if problem.unit == 1 else max(problem.unit, _largest(point.theta))
        size, decrement = _largest(step) / unit, float(step @ point.score)

        if watchful and fresh and _diverging(inverse, guide, formed, size, decrement):
            return Climb(point, iteration, False, guide)
        small = decrement <= _DECREMENT_TOLERANCE * min(1.0, abs(point.value))
        stalled = (fresh or family.least_squares) and decrement >= last_decrement / 2
        converged = size <= _STEP_TOLERANCE and (small or stalled)
        if converged and problem.exact and not problem.likelihood.bounded:
            if family.least_squares:
                point = point._replace(information=guide, kind="observed")
            last = point._replace(theta=point.theta + step, value=point.value + decrement / 2)
            return Climb(last, iteration, True, guide)

        wanted: str | None = "observed"
        if family.least_squares and formed:
            wanted = None
        elif thrifty and size < 1 and (fresh or decrement <= _GOOD_CONTRACTION * last_decrement):
            nearly_done = size * min(size / last_size, 1) <= _STEP_TOLERANCE and iteration > 1
            wanted = finish if nearly_done or converged else None
        elif thrifty and iteration == 1 and not fresh:
            wanted = None
        longest = (
            np.inf if family.least_squares else max(_LONGEST_STEP * unit, _largest(point.theta))
        )
        trial = _search(problem, point, step, solve, working, wanted, longest, unit)
        if trial is None:
            if fresh and not secants:
                return Climb(point, iteration, converged, guide)
            point, secants = problem.evaluate(point.theta, "observed"), []
            continue
        if converged and _largest(trial.theta - point.theta) <= _STEP_TOLERANCE * unit:
            return Climb(trial, iteration, True, guide)
        moved, change = trial.theta - point.theta, point.score - trial.score
        if moved @ change > 0 and not family.least_squares:
            secants = [*secants[-_MAX_SECANTS:], (moved, change)]
        point, last_size, last_decrement = trial, size or np.inf, decrement
    assert guide is not None
    return Climb(point, MAX_ITERATIONS, False, guide)


def _largest(values: Floats) -> float:
    return float(np.abs(values).max(initial=0))


def _metric(
    problem: Problem, point: Point, information: Information, held: Floats, working: WorkingSet
) -> Inverse:
    """Where a likelihood is linear up to an edge, only the edge can stop the step. Some curvature
    across the edges in use, and failing that a little everywhere, keeps the step accurate."""
    if len(working.active):
        information = information.stiffened(working.active)
    inverse = Inverse(information, held)
    if inverse.singular and problem.likelihood.bounded:
        typical = max(_largest(information.dense.diagonal()), _largest(point.score) / problem.unit)
        inverse = Inverse(information.plus_ridge(1e-6 * typical), held)
        inverse.singular = True
    return inverse


def _diverging(
    inverse: Inverse, information: Information, formed: int, size: float, decrement: float
) -> bool:
    """Under separation the steps stay long while the gain dies away."""
    patience = 30 if information.lead else 10
    return formed > patience or (decrement < 1e-3 and (size > 0.05 or inverse.singular))


def _secant_solve(inverse: Inverse, secants: list[tuple[Floats, Floats]], values: Floats) -> Floats:
    """Solve against the information after a BFGS update for each step and change in score."""
    if not secants:
        return inverse.solve(values)
    *earlier, (moved, change) = secants
    curvature = moved @ change
    share = moved @ values / curvature
    solution = _secant_solve(inverse, earlier, values - np.multiply.outer(change, share))
    return solution + np.multiply.outer(moved, share - change @ solution / curvature)  # type: ignore[no-any-return]


def _step(point: Point, solve: Callable[[Floats], Floats], working: WorkingSet) -> Floats:
    step = solve(point.score)
    if not len(working.rows):
        return step
    restrained = working.restrain(point.theta, step, solve)
    return step if restrained is None else restrained


def _search(
    problem: Problem,
    point: Point,
    step: Floats,
    solve: Callable[[Floats], Floats],
    working: WorkingSet,
    information: str | None,
    longest: float,
    unit: float,
) -> Point | None:
    """The first point along the step that is valid and no worse, or None."""
    share = 1.0
    for _ in range(100):
        length = _largest(step)
        if share * length > longest:
            share = longest / length
        trial = problem.evaluate(point.theta + share * step, information)
        if trial.crossed and working.add_violated(problem, trial.theta):
            step = _step(point, solve, working)
            continue
        gain = trial.value - point.value
        if gain >= 1e-4 * share * (step @ point.score) - 1e-13 * abs(point.value):
            return trial
        if gain > -np.inf and length <= _TRUSTED_STEP * unit:
            return trial
        share /= 2 if gain > -np.inf else 3
        if share * length < 1e-14 * unit:
            break
    return None
