"""Find the maximum, wherever it is: inside the valid region, on its edge, or at infinity."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Information, Inverse
from glmkit.design.likelihood import Block
from glmkit.errors import ConvergenceError
from glmkit.families.base import NamedPredictor
from glmkit.families.slots import Predictors, Slot
from glmkit.frames import Blocks
from glmkit.frames.threads import holding_threads_for
from glmkit.solve.constraints import independent
from glmkit.solve.edges import interior_points, tight_bounds
from glmkit.solve.newton import Climb, NewtonResult, climb_alone, newton, newton_steps
from glmkit.solve.penalties import Ridge
from glmkit.solve.problem import Point, Problem
from glmkit.solve.separation import MAX_SEPARATED, Separation

#: A long step with a smaller decrement than this moves only rows that are at their limits.
_LEVEL = 1e-9
_MAX_LIMITS = 8


class Restriction(NamedTuple):
    """rows @ params = targets, with orthonormal rows."""

    rows: Floats
    targets: Floats

    @classmethod
    def of(cls, rows: Floats, targets: Floats | None = None) -> Restriction:
        """From any consistent equations. The targets default to zero."""
        basis = independent(rows)
        if targets is None or not len(basis):
            return cls(basis, np.zeros(len(basis)))
        lengths = np.linalg.norm(rows, axis=1)
        lengths[lengths == 0] = 1.0
        return cls(basis, np.linalg.lstsq(rows @ basis.T / lengths[:, None], targets / lengths)[0])

    def nearest(self, params: Floats) -> Floats:
        return params + (self.targets - self.rows @ params) @ self.rows


@dataclass(frozen=True)
class Solution:
    #: Under separation, the limiting problem.
    problem: Problem
    point: Point
    iterations: int
    #: The last information that Newton used, which may be rough.
    last_information: Information
    #: The directions that were held fixed: the restriction, and the flat ones of a limit.
    held: Floats
    #: The edges of the valid region on which the parameters lie.
    tight: Floats
    separation: Separation | None = None
    _inverses: dict[str, Inverse] = field(default_factory=dict, init=False, repr=False)

    @property
    def params(self) -> Floats:
        return self.point.params

    @property
    def value(self) -> float:
        return self.point.value

    @property
    def status(self) -> str:
        if self.separation and not self.separation.only_edges:
            return "separated"
        return "boundary" if self.separation or len(self.tight) else "converged"

    def information(self, kind: str) -> Information:
        point = self.point
        suitable = point.kind == kind or self.problem.likelihood.family.canonical
        if point.information is None or not suitable:
            with np.errstate(all="ignore"):
                point = self.problem.evaluate(self.params, kind)
        if point.information is None:
            raise ConvergenceError(f"The {kind} information is not finite at the maximum.")
        return point.information

    @property
    def rows_on_edge(self) -> bool:
        """Whether a fitted value is on an edge, and not only an ancillary parameter."""
        stop = self.problem.likelihood.layout.shared.stop
        return bool(len(self.tight) and (np.abs(self.tight[:, :stop]) > 1e-6).any())

    @property
    def constants_on_edge(self) -> list[tuple[NamedPredictor, Floats]]:
        """The ancillary parameters that rest on an edge, each with its gradient."""
        likelihood = self.problem.likelihood
        constants = likelihood.family.ancillary if len(self.tight) else []
        rows = [(constant, likelihood.layout.unit_row(constant.name)) for constant in constants]
        return [(each, row) for each, row in rows if ((self.tight @ row.T) ** 2).sum() > 0.5]

    def inverse(self, kind: str) -> Inverse:
        """The inverse information. An ancillary parameter on its edge is held there.

        Other edges are held only if nothing else determines the maximum: an estimate that rests
        on one could have fallen well inside it, and holding it would hide that.
        """
        if kind not in self._inverses:
            self._inverses[kind] = self._inverted(self.information(kind))
        return self._inverses[kind]

    def _inverted(self, information: Information) -> Inverse:
        if not len(self.tight):
            return Inverse(information, self.held)
        for edges in ([row for _, row in self.constants_on_edge], [self.tight]):
            held = independent(np.vstack([self.held, *edges]))
            if not (inverse := Inverse(information.on_face(held), held)).singular:
                break
        return inverse

    def total(self, per_row: Callable[[Any, Predictors], Floats]) -> float:
        """The weighted sum of a function of the response and the fitted predictors."""
        predictors = self.problem.likelihood.at(self.params)
        return self.problem.blocks.sum(lambda b: b.total(per_row(b.outcome.y, predictors(b))))

    def refit(self, restriction: Restriction, finish: str | None = None) -> Solution:
        """The maximum under a restriction, from a warm start."""
        return maximise(self.problem.with_drift(None), restriction, self, finish)


@np.errstate(all="ignore")
def maximise(
    problem: Problem,
    restriction: Restriction | None = None,
    near: Solution | None = None,
    finish: str | None = None,
    *,
    above: float = -np.inf,
    known: Solution | None = None,
) -> Solution:
    """Maximise, starting from a maximum `near` by, and ending with the information `finish`.

    A limit at infinity is not worked out unless the value has got `above` the one given, nor
    is a climb to a `known` peak finished.
    """
    if len(ties := problem.ties):
        rows, targets = restriction or (ties[:0], np.zeros(0))
        zeros = np.zeros(len(ties))
        restriction = Restriction.of(np.vstack([rows, ties]), np.append(targets, zeros))
    with holding_threads_for(problem.rows):
        if (table := problem.pooled()) is None:
            return _maximise(problem, restriction, near, finish, above, known)
        solution = _maximise(table, restriction, near, finish, above, known)
        point, limit = solution.point, problem.with_drift(solution.problem.likelihood.drift)
        if finish and point.information is None:
            point = solution.problem.evaluate(point.params, finish)
        return replace(solution, problem=limit, point=point)


def _maximise(
    problem: Problem,
    restriction: Restriction | None,
    near: Solution | None,
    finish: str | None,
    above: float,
    known: Solution | None,
) -> Solution:
    nothing = np.zeros((0, len(problem.start)))
    restriction = restriction or Restriction(nothing, np.zeros(0))
    held = restriction.rows
    point, rough = _first_point(problem, restriction, near)
    levels_off = _levels_off(problem)
    level = _LEVEL * levels_off
    climb = _first_climb(problem, point, held, known, information=rough, finish=finish)
    result = climb_alone(problem, climb)
    iterations, separation = result.iterations, None
    # The limiting model of a likelihood that levels off may have a limit of its own.
    for _ in range(_MAX_LIMITS if levels_off else problem.separable):
        point, were_held = result.point, len(held)
        if result.converged or (levels_off and point.value < above):
            break
        if levels_off:
            problem = replace(problem, likelihood=replace(problem.likelihood, reached=point.params))
        if levels_off and (inside := _higher_inside(problem, point, held)):
            point = inside
        else:
            if found := problem.separation(problem.kept_finite(restriction.rows)):
                separation, flat = found, found.flat
                problem = problem.with_drift(found.direction)
                held = np.vstack([restriction.rows, found.pivots])
                point = problem.evaluate(point.params - flat @ (point.params @ flat), "observed")
            # With no new limit, some rows have further to go.
            level *= 1.0 if len(held) > were_held else 1e-3
        if not np.isfinite(point.value):
            break
        result = newton(problem, point, held, result.last_information, finish=finish, level=level)
        iterations += result.iterations
    if not result.converged:
        raise ConvergenceError(
            f"The fit did not converge in {iterations} iterations: the likelihood seems to have no "
            "maximum. Too many parameters for the data, a group whose responses are all alike, or "
            f"a link that does not suit the response can cause this. {remedy_for(problem)}"
        )
    point, information = result.point, result.last_information
    tight = tight_bounds(problem, point.params) if problem.likelihood.bounded else nothing
    return Solution(problem, point, iterations, information, held, tight, separation)


def may_rise_above(
    height: float, problem: Problem, start: Floats, restriction: Restriction | None, known: Solution
) -> Climb[bool]:
    """Whether `maximise` could end above a height, as far as its first climb shows."""
    restriction = restriction or Restriction(known.held[:0], np.zeros(0))
    with suppress(ConvergenceError):
        point = yield restriction.nearest(start), "observed"
        if point.information is None:
            point = _first_point(replace(problem, start=start), restriction, None)[0]
        result = yield from _first_climb(problem, point, restriction.rows, known=known)
        return result.point.value >= height or not (result.converged or _levels_off(problem))
    return False


def _levels_off(problem: Problem) -> bool:
    return problem.separable and problem.likelihood.family.levels_off


def _first_climb(
    problem: Problem, point: Point, held: Floats, known: Solution | None, **options: Any
) -> Climb[NewtonResult]:
    """As far as a maximum, or the first sign of a limit at infinity."""
    peak = known.point if known and not known.separation else None
    level = _LEVEL * _levels_off(problem)
    early = problem.separable and not level
    return newton_steps(
        problem, point, held, stop_if_diverging=early, level=level, known=peak, **options
    )


def _higher_inside(problem: Problem, point: Point, held: Floats) -> Point | None:
    """A long step can overshoot a maximum, and land where the likelihood is too level to lead back.
    This looks along the way from the start, in each named predictor that may be infinite."""
    layout, best = problem.likelihood.layout, point
    for predictor in problem.likelihood.family.predictors:
        own, way = layout.positions(Slot(predictor.name)), np.zeros(len(point.params))
        way[own] = (problem.start - point.params)[own] * predictor.may_be_infinite
        way -= np.linalg.pinv(held) @ (held @ way)
        for share in (0.25, 0.5, 0.75, 0.9) if np.abs(way).max() > 10 * problem.unit else ():
            trial = problem.evaluate(point.params + share * way)
            best = trial if trial.value > best.value + 1e-7 else best
    return None if best is point else problem.evaluate(best.params, "observed")


def remedy_for(problem: Problem) -> str:
    """What to try when no maximum was found."""
    layout = problem.likelihood.layout
    if not all(predictor.intercept for predictor in problem.likelihood.family.predictors):
        return (
            "The thresholds are those where the variables of scale= are 0, so centre any that lies "
            "far from 0, as in I(year - 2000). Otherwise try a simpler model."
        )
    if problem.separable and layout.size > MAX_SEPARATED:
        return (
            "Such a group is separated, and the limiting model is found for up to "
            f"{MAX_SEPARATED:,} parameters, and this model has {layout.size:,}. Leave out the "
            "group, or round a continuous response to fewer values."
        )
    return "Try a simpler model."


def _first_point(
    problem: Problem, restriction: Restriction, near: Solution | None
) -> tuple[Point, Information | None]:
    """A valid point to start from, and a rough information if that saves forming the exact one."""
    cold = restriction.nearest(problem.start) if len(restriction.rows) else problem.start
    warm, rough = None, None
    if near is not None and near.separation is None:
        warm, shortfall = near.params, restriction.targets - restriction.rows @ near.params
        if len(shortfall):
            warm = warm + Inverse(near.last_information, restriction.rows).onto_face(shortfall)
        if problem.costly_information or problem.quadratic:
            rough = near.last_information
        # The quadratic approximation is not to be trusted far from the maximum.
        if np.abs(warm - near.params).max() > 10 * max(problem.unit, np.abs(near.params).max()):
            warm = None
    elif problem.sample is not None and not problem.quadratic:
        warm, rough = _from_sample(problem, problem.sample, cold, restriction.rows)
    for first, information in [(cold, None)] if warm is None else [(warm, rough), (cold, None)]:
        for params in chain([first], interior_points(problem, first, restriction.rows)):
            point = problem.evaluate(params, None if information else "observed")
            if np.isfinite(point.value):
                return point, information
    raise NoValidModel(
        "No coefficients give every row a valid distribution under this link. "
        "Add an intercept, check the offset, or use the family's default link."
    )


class NoValidModel(ConvergenceError):
    """No coefficients that keep the restriction give every row a positive likelihood."""


def _from_sample(
    problem: Problem, blocks: Blocks[Block], start: Floats, held: Floats
) -> tuple[Floats | None, Information | None]:
    """A rough maximum from a sample of the rows, and its information if that saves time."""
    sample = problem.on_rows(blocks)
    if sample is None or (point := sample.unpenalised(start, "observed")).information is None:
        return None, None
    # A ridge worth one row keeps a level that is rare in the sample from diverging.
    ridge = Ridge(start, np.abs(point.information.dense.diagonal()).max(initial=0) / sample.rows)
    shares = (penalty.on_share(sample.rows / problem.rows) for penalty in problem.penalties)
    ridged = replace(sample, penalties=(*shares, ridge))
    result = newton(ridged, ridged.penalised(point), held, rough=True)
    if not problem.costly_information:
        return result.point.params, None
    # It guides every later pass, so it is formed where the sample's fit ends.
    information = ridged.evaluate(result.point.params, "observed").information
    scale = problem.rows / sample.rows
    return result.point.params, (information or result.last_information).scaled(scale)
