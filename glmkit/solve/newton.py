"""The one solver: Newton's method with a line search, inside the valid region.

On many rows the information costs several times the score. A rough information, from a sample or
a neighbouring fit, then serves for as long as secant corrections keep the steps shrinking fast.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Information, Inverse
from glmkit.solve.edges import WorkingSet
from glmkit.solve.problem import Point, Problem

MAX_ITERATIONS = 200
_ROUGH_TOLERANCE = 0.1
#: A step this small is taken on trust: its gain could be lost in the rounding of the sum.
_TRUSTED_STEP = 1e-5
_LONGEST_STEP = 20.0
#: A rough information is kept while each decrement is below this share of the last.
_GOOD_CONTRACTION = 0.15
_MAX_SECANTS = 12

_End = TypeVar("_End")
#: Yields the arguments of `Problem.evaluate`, and is sent each result. So climbs can share a pass.
Climb: TypeAlias = Generator[tuple[Floats, str | None], Point, _End]


class NewtonResult(NamedTuple):
    """Where Newton stopped. Unless it converged, the iterates seem to have no finite limit."""

    point: Point
    iterations: int
    converged: bool
    #: The last information used, which may be rough.
    last_information: Information


class _StepSize(NamedTuple):
    #: The largest change in a coefficient, in units of a typical predictor.
    size: float
    #: The Newton decrement, step @ score.
    decrement: float


@dataclass
class _QuasiNewton:
    """An inverse information, with a BFGS update for each step and change in score since."""

    inverse: Inverse
    secants: list[tuple[Floats, Floats]] = field(default_factory=list)

    def update(self, before: Point, after: Point) -> None:
        moved, change = after.params - before.params, before.score - after.score
        if moved @ change > 0:
            self.secants = [*self.secants[-_MAX_SECANTS:], (moved, change)]

    def solve(self, values: Floats) -> Floats:
        if not self.secants:
            return self.inverse.solve(values)
        shares = []
        for moved, change in reversed(self.secants):
            shares.append(moved @ values / (moved @ change))
            values = values - np.multiply.outer(change, shares[-1])
        solution = self.inverse.solve(values)
        for (moved, change), share in zip(self.secants, reversed(shares), strict=True):
            solution += np.multiply.outer(moved, share - change @ solution / (moved @ change))
        return solution


def climb_alone(problem: Problem, climb: Climb[NewtonResult]) -> NewtonResult:
    try:
        wanted = next(climb)
        while True:
            wanted = climb.send(problem.evaluate(*wanted))
    except StopIteration as end:
        result: NewtonResult = end.value
        return result


def newton(problem: Problem, *arguments: Any, **options: Any) -> NewtonResult:
    """Take `newton_steps`, with the same arguments, to their end."""
    return climb_alone(problem, newton_steps(problem, *arguments, **options))


def newton_steps(
    problem: Problem,
    point: Point,
    held: Floats,
    information: Information | None = None,
    *,
    finish: str | None = None,
    stop_if_diverging: bool = False,
    level: float = 0.0,
    rough: bool = False,
    known: Point | None = None,
) -> Climb[NewtonResult]:
    """Maximise from a valid point, keeping `held @ params` as it is.

    `information` serves if the point has none. `finish` names the kind that the caller wants at the
    maximum, so that the last pass can form it. `stop_if_diverging` gives up once the iterates look
    like those of separation, and `level` only once a long step has a decrement below that.
    `rough` stops once a step is smaller than sampling error. A climb that is plainly bound for a
    `known` peak ends there at once.
    """
    quadratic, exact, typical = problem.quadratic, problem.exact, problem.unit
    working = WorkingSet(held)
    tolerance = _ROUGH_TOLERANCE if rough else problem.tolerance
    information = point.information or information
    assert information is not None
    metric = _QuasiNewton(_inverse(problem, point, information, held, working))
    last, formed = _StepSize(np.inf, np.inf), int(point.information is not None)
    for iteration in range(1, MAX_ITERATIONS + 1):
        # Whether the information was formed at this point, or is the same everywhere.
        fresh = point.information is not None or (quadratic and formed > 0)
        were_active = len(working.active)
        step = _step(point, metric, working)
        # A step that leaves an edge is damped by the curvature put across it, and may look small.
        damped = working.at_barrier or len(working.active) < were_active
        # A huge coefficient cannot be placed more finely than its own rounding allows.
        unit = max(typical, _largest(point.params) * (1e-5 if typical == 1 else 1))
        now = _StepSize(_largest(step) / unit, float(step.dot(point.score)))
        if stop_if_diverging and fresh and _diverging(problem, information, metric, formed, now):
            return NewtonResult(point, iteration, False, information)
        if level and fresh and _gains_little(metric, now, level):
            return NewtonResult(point, iteration, False, information)
        regular = not (damped or metric.inverse.singular)
        if known and regular and _nears(known, point, step, typical):
            return NewtonResult(known, iteration, True, information)

        small = now.decrement <= problem.decrement_tolerance * min(1.0, abs(point.value))
        # Rounding can keep the decrement up, but beside a barrier a large one only seems stuck.
        noise = 1e-3 * max(1.0, 1e-6 * abs(point.value)) if not quadratic else np.inf
        stalled = (fresh or quadratic) and last.decrement / 2 <= now.decrement <= noise
        # Where the likelihood is almost flat, the score's rounding error alone makes a longer step.
        score_is_noise = stalled and now.decrement <= 1e-18 * abs(point.value)
        short = now.size <= (100 * _TRUSTED_STEP if score_is_noise else tolerance)
        converged = short and (small or stalled or rough) and not damped
        if converged and (exact or rough) and not problem.likelihood.bounded:
            point = point._replace(information=information, kind="observed") if quadratic else point
            point = point._replace(
                params=point.params + step, value=point.value + now.decrement / 2
            )
            return NewtonResult(point, iteration, True, information)

        keep = quadratic or (converged and fresh)
        wanted = None if keep else _next_information(problem, now, last, fresh, finish)
        trial = yield from _line_search(problem, point, step, metric, working, wanted, unit)
        if trial is None:
            if fresh and not metric.secants:
                return NewtonResult(point, iteration, converged, information)
            trial, metric.secants = (yield point.params, "observed"), []
        elif converged and _largest(trial.params - point.params) <= tolerance * unit:
            if trial.information is None:
                trial = trial._replace(information=point.information, kind=point.kind)
            return NewtonResult(trial, iteration, True, information)
        if not quadratic and (trial.information is None or not exact):
            metric.update(point, trial)
        if trial.information is not None:
            information, formed = trial.information, formed + 1
            secants = [] if exact else metric.secants
            metric = _QuasiNewton(_inverse(problem, trial, information, held, working), secants)
        point, last = trial, now
    return NewtonResult(point, MAX_ITERATIONS, False, information)


def _largest(values: Floats) -> float:
    sizes = np.abs(values)
    return float(sizes[sizes.argmax()]) if len(sizes) else 0.0


def _next_information(
    problem: Problem, now: _StepSize, last: _StepSize, fresh: bool, finish: str | None
) -> str | None:
    """Which information the next pass should form, if any."""
    if not problem.costly_information:
        return "observed"
    if last.size == np.inf:
        return "observed" if fresh and now.size > 1 else None
    if now.size > 1 or (now.decrement > _GOOD_CONTRACTION * last.decrement and not fresh):
        return "observed"
    # One pass too many costs much less than forming the information twice.
    expected_size = 2 * now.size**2 / (last.size or np.inf)
    return finish if min(expected_size, now.size) <= problem.tolerance else None


def _inverse(
    problem: Problem, point: Point, information: Information, held: Floats, working: WorkingSet
) -> Inverse:
    """Where a likelihood is linear up to an edge, only the edge can stop the step. Some curvature
    across the edges in use, and failing that a little everywhere, keeps the step accurate."""
    if len(edges := working.active):
        edges = edges / np.linalg.norm(edges, axis=1, keepdims=True)
        information = information.stiffened(edges)
    if not (inverse := Inverse(information, held)).singular:
        return inverse
    # Across a restriction the likelihood may curve upwards, which need not distort the step.
    # So it may across an edge, where a ridge would hide the way to a limit at infinity.
    across = np.vstack([held, edges]) if problem.likelihood.family.levels_off else held
    if len(across):
        inverse = Inverse(information.on_face(across), held)
    if inverse.singular and problem.likelihood.bounded:
        typical = max(_largest(information.dense.diagonal()), _largest(point.score) / problem.unit)
        inverse = Inverse(information.plus_ridge(1e-6 * typical), held)
        inverse.singular = True
    return inverse


def _diverging(
    problem: Problem, information: Information, metric: _QuasiNewton, formed: int, now: _StepSize
) -> bool:
    """Under separation the steps stay long while the gain dies away.

    Few passes are allowed where one costs more than the linear programme, and many where less.
    """
    costly_pass = problem.sample is not None and problem.rows > len(information.dense) ** 2
    limit = 30 if information.lead else 2 if costly_pass and now.size >= 0.1 else 10
    return formed > limit or _gains_little(metric, now, 1e-3)


def _gains_little(metric: _QuasiNewton, now: _StepSize, decrement: float) -> bool:
    return now.decrement < decrement and (now.size > 0.05 or metric.inverse.singular)


def _nears(peak: Point, point: Point, step: Floats, unit: float) -> bool:
    """Whether the quadratic model at a point has nearly the peak's place and height."""
    way, rise = peak.params - point.params, peak.value - point.value
    well_placed = _largest(way - step) < min(0.6 * unit, _largest(way) / 2)
    return well_placed and abs(step.dot(point.score) / 2 - rise) < rise / 2


def _step(point: Point, metric: _QuasiNewton, working: WorkingSet) -> Floats:
    step = metric.solve(point.score)
    if not len(working.rows):
        return step
    projected = working.project(point.params, step, metric.solve)
    return step if projected is None else projected


def _line_search(
    problem: Problem,
    point: Point,
    step: Floats,
    metric: _QuasiNewton,
    working: WorkingSet,
    information: str | None,
    unit: float,
) -> Climb[Point | None]:
    """The first point along the step that is valid and no worse, or None."""
    share, length = 1.0, _largest(step)
    for _ in range(100):
        if share * length > _LONGEST_STEP * unit and not problem.quadratic:
            share = min(share, max(_LONGEST_STEP * unit, _largest(point.params)) / length)
        trial = yield point.params + share * step, information
        if trial.crossed and working.add_violated(problem, trial.params):
            step = _step(point, metric, working)
            length = _largest(step)
            continue
        gain = trial.value - point.value
        if gain >= 1e-4 * share * step.dot(point.score) - 1e-13 * abs(point.value):
            return trial
        if gain > -np.inf and length <= _TRUSTED_STEP * unit:
            return trial
        share /= 2
        if share * length < 1e-14 * unit:
            break
    return None
