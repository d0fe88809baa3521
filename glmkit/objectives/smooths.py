"""Smooth terms on any objective: their penalty, and its size by REML."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Inverse
from glmkit.design.likelihood import Block
from glmkit.errors import ConvergenceError
from glmkit.families.slots import weighted
from glmkit.objectives.base import Objective
from glmkit.objectives.curves import penalised_rows, roughness_of
from glmkit.solve.constraints import independent
from glmkit.solve.maximise import Restriction, Solution
from glmkit.solve.penalties import Restricting, Roughness
from glmkit.solve.smoothness import RestrictedLikelihood

#: REML has converged when its next step moves no estimate by this many standard errors, and no
#: smooth by this many degrees of freedom.
_TOLERANCE = 1e-3
_MAX_ROUNDS = 60
#: A curve is running off to separate the outcomes if its information falls to this share.
_VANISHING = 0.05


def as_smooth_as(objective: Objective, fitted: Objective) -> Objective:
    """With the smoothing parameters of a fit that has the same smooths."""
    if (penalty := roughness_of(fitted)) is None:
        return objective
    (rows, new), (_, old) = (penalised_rows(each.coefficients) for each in (objective, fitted))
    precisions = penalty.precisions * new.sum(axis=1) / old.sum(axis=1)
    return replace(objective, penalties=(Roughness.of(rows, precisions),))


def solve_smoothed(objective: Objective, finish: str) -> Solution:
    """The maximum, with any smooths penalised as REML chooses."""
    smooths = [term.smooth for term in objective.encoder.spec.terms if term.smooth]
    if not any(smooth.roughness.any() for smooth in smooths):
        return objective.solve(finish=finish)
    rows, roughness = penalised_rows(objective.coefficients)
    # The first penalty is worth a hundredth of a row on the smoothest column of each curve.
    least = roughness.min(axis=0, where=roughness > 0, initial=np.inf)
    worth = 1.0 if objective.quadratic else objective.unit**-2
    penalty = Roughness.of(rows, roughness @ (0.01 * worth / least))
    # The information of least squares is the same for both kinds, apart from any variances.
    kind = finish if objective.likelihood.family.least_squares else "observed"
    first = replace(objective, penalties=(penalty,)).solve(finish=kind)
    # Where a curve can separate the outcomes, Laplace's approximation rises without limit as the
    # information vanishes. To take the information as fixed in each round removes that reward.
    for laplace in (True, False):
        found = None
        with suppress(ConvergenceError):
            found = _settled(first, kind, rows, roughness, laplace=laplace)
        if found:
            _require_residuals(found)
            return found
    raise ConvergenceError(
        "REML did not settle on the smoothness, as when a curve can separate the outcomes exactly, "
        "or a code for a missing value lies far from the rest. Correct that, or use fewer smooths, "
        "a lower k, or straight lines."
    )


def _require_residuals(solution: Solution) -> None:
    objective = cast(Objective, solution.problem)
    if objective.nobs > len(solution.params):
        return
    stats = objective.statistics(solution)
    if stats.estimates_dispersion and stats.df_residual < 0.1:
        raise ConvergenceError(
            f"The smooths pass through all {stats.nobs} rows, which leaves nothing from which to "
            "estimate the dispersion. Lower k, or use fewer smooths."
        )


def _settled(
    solution: Solution, kind: str, rows: Floats, roughness: Floats, *, laplace: bool
) -> Solution | None:
    """Choose the smoothing parameters and maximise in turn, until neither changes the other."""
    logs, share = None, np.ones(roughness.shape[1])
    slope, (last, most) = np.zeros(rows.shape[1]), np.zeros((2, len(share)))
    constants = _constants(cast(Objective, solution.problem))
    for _ in range(_MAX_ROUNDS):
        information, problem = solution.information(kind), solution.problem
        point = solution.point._replace(information=information, kind=kind)
        solution, penalty = replace(solution, point=point), roughness_of(problem)
        assert penalty
        given, unsettled = solution, 0.0
        if len(constants):
            given = replace(solution, held=independent(np.vstack([solution.held, constants])))
        if laplace and logs is not None and not problem.quadratic:
            slope = problem.information_slope(point.params, given.inverse(kind).covariance(), kind)
            if len(constants):
                solution, unsettled = _restricted(solution, given.inverse(kind), constants, slope)
        criterion, follow = _expanded(given, penalty, rows, roughness, slope)
        most = np.maximum(most, criterion.sizes)
        if slope.any() and problem.separable and (criterion.sizes < _VANISHING * most).any():
            return None
        best = criterion.maximum(criterion.middle if logs is None else logs)
        if logs is not None:
            now, step = criterion.at(logs), best.logs - logs
            share, last = _relaxed(share, step, last), step
            damped = criterion.at(logs + np.minimum(share, 1) * step)
            if max(unsettled, criterion.distance(damped), *abs(damped.edf - now.edf)) < _TOLERANCE:
                final = replace(penalty, uncertainty=criterion.uncertainty(now), laplace=laplace)
                return _with_penalty(solution, final)
            beyond = np.minimum((share - 1) * np.abs(step), 1.0) * np.sign(step)
            best = criterion.at(np.clip(best.logs + beyond, *criterion.bounds))
        logs, chosen = best.logs, Roughness.of(rows, criterion.capped(best.logs))
        near = replace(
            _with_penalty(solution, chosen),
            point=point._replace(params=point.params + follow @ (best.coef - criterion.coef)),
            last_information=information.plus(chosen.matrix - penalty.matrix),
        )
        refitted = near.refit(Restriction.of(rows[:0]), kind)
        solution = replace(refitted, iterations=solution.iterations + refitted.iterations)
    return None


def _constants(objective: Objective) -> Floats:
    """A row for each parameter, such as θ, that REML estimates along with the smoothness."""
    layout, own = objective.likelihood.layout, objective.likelihood.family.ancillary
    names = [] if objective.encoder.random else [c.name for c in own if not c.may_be_infinite]
    return np.vstack([np.zeros((0, layout.size)), *map(layout.unit_row, names)])


def _restricted(
    solution: Solution, given: Inverse, constants: Floats, slope: Floats
) -> tuple[Solution, float]:
    """With REML's term for the constants, and by how many standard errors that will move them.
    `slope` is the term's gradient, and the coefficients follow the constants."""
    assert solution.point.information
    across, (roughness, *last) = (
        solution.point.information.dense @ constants.T,
        solution.problem.penalties,
    )
    slopes = slope @ (constants.T - given.solve(across))
    errors = np.abs((constants @ across).diagonal()) ** -0.5
    change = slopes - (cast(Restricting, last[0]).slopes if last else 0.0)
    term = Restricting(constants, constants @ solution.params, slopes, 10 * errors)
    problem = replace(solution.problem, penalties=(roughness, term))
    return replace(solution, problem=problem), float(np.abs(change * errors).max())


def _relaxed(share: Floats, step: Floats, last: Floats) -> Floats:
    """The share of each step to take. Where the information changes quickly, as in sparse data,
    the rounds may overshoot or creep."""
    ratio = np.divide(step, last, out=np.zeros_like(step), where=np.abs(last) > _TOLERANCE)
    return np.asarray(share * np.select([ratio < -0.5, ratio > 0.6], [0.5, 2.0], 1.0))


def _with_penalty(solution: Solution, penalty: Roughness) -> Solution:
    penalties = (penalty, *solution.problem.penalties[1:])
    return replace(solution, problem=replace(solution.problem, penalties=penalties))


def _expanded(
    solution: Solution, penalty: Roughness, rows: Floats, roughness: Floats, slope: Floats
) -> tuple[RestrictedLikelihood, Floats]:
    """The criterion near a maximum, and how all the parameters follow the penalised ones."""
    kind = solution.point.kind
    assert kind
    across = solution.inverse(kind).solve(rows.T)
    precision = np.linalg.inv(rows @ across)
    follow = across @ precision
    sizes, axes = np.linalg.eigh((precision + precision.T) / 2 - np.diag(penalty.precisions))
    unpenalised = np.abs(solution.information(kind).plus(-penalty.matrix).dense.diagonal())
    own = rows[:, -len(unpenalised) :] ** 2 @ unpenalised
    # Separation can leave a curve with no information, and then any penalty will do.
    own = np.maximum(own, max(1e-8 * own.max(), 1e-12 * penalty.precisions.min()))
    criterion = RestrictedLikelihood(
        roughness,
        rows @ solution.params,
        penalty.precisions,
        axes * np.maximum(sizes, 1e-14 * own.max()) @ axes.T,
        slope @ follow,
        own @ np.sign(roughness) / np.sign(roughness).sum(axis=0),
        _residual(solution, len(rows)),
    )
    return criterion, follow


def _residual(solution: Solution, penalised: int) -> tuple[float, float] | None:
    """If a dispersion φ is estimated, the deviance and the divisor that gives φ by REML."""
    objective = cast(Objective, solution.problem)
    stats, family = objective.statistics(solution), objective.likelihood.family
    if not stats.estimates_dispersion:
        return None
    count = float(stats.nobs)
    if family.has_likelihood and not family.least_squares and stats.deviance > 0:
        # The saturated log-likelihood falls by count / 2 for each unit of log φ.
        predictors, typical = objective.predictors(solution.params), stats.deviance / count
        low, high = typical * math.exp(-1e-4), typical * math.exp(1e-4)

        def fall(block: Block) -> float:
            at = [family.log_density(block.outcome, predictors(block), v) for v in (low, high)]
            return float(weighted(block.freq, at[0] - at[1]).sum())

        change = objective.blocks.sum(fall) / 1e-4
        count += change if math.isfinite(change) else 0.0
    # Residuals of mere rounding error are no evidence of a curve.
    deviance = max(stats.deviance, 1e-20 * stats.nobs * objective.unit**2)
    return deviance, max(count - stats.rank + penalised, 1.0)
