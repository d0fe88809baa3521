"""Smooth terms on any objective: their penalty, its size by REML, and what it leaves of each."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.coefficients import Coefficients
from glmkit.design.information import Inverse
from glmkit.design.likelihood import Block
from glmkit.errors import ConvergenceError
from glmkit.families.slots import CATEGORY, weighted
from glmkit.solve.maximise import Restriction, Solution
from glmkit.solve.penalties import Roughness
from glmkit.solve.smoothness import RestrictedLikelihood

if TYPE_CHECKING:
    from glmkit.objectives.base import Objective

#: REML has converged when its next step moves no estimate by this many standard errors, and no
#: smooth by this many degrees of freedom.
_TOLERANCE = 1e-3
#: After a step this short, the slope of the log determinant has not changed enough to matter.
_NEARBY = 0.05
_MAX_ROUNDS = 100


class Curve(NamedTuple):
    """One smooth, or that of one level of `by` or of one equation. It has a λ of its own."""

    name: str
    term: int
    #: Of its coefficients, other than aliased ones.
    positions: Ints
    roughness: Floats


class FittedCurve(NamedTuple):
    name: str
    term: int
    positions: Ints
    #: tr(F) and tr(2F − F²) over its coefficients, where F = (H + S)⁻¹H.
    edf: float
    reference_df: float
    #: The edf of its straight part.
    straight: int
    #: The weighted cross-product of its columns.
    gram: Floats


def curves(coefficients: Coefficients) -> Iterator[Curve]:
    equations = coefficients.encoder.family.equations
    for k, term in enumerate(coefficients.encoder.spec.terms):
        if not (smooth := term.smooth):
            continue
        own = np.flatnonzero(coefficients.term == k)
        by_category = coefficients.part[own[0]] == CATEGORY
        labels = equations if by_category else [term.predictor]
        for name, level in zip(smooth.names, np.split(own, len(smooth.names)), strict=True):
            for label, positions in zip(labels, level.reshape(-1, len(labels)).T, strict=True):
                kept = ~coefficients.aliased[positions]
                labelled = f"{name}[{label}]" if label else name
                yield Curve(labelled, k, positions[kept], smooth.roughness[kept])


def _penalised(coefficients: Coefficients) -> tuple[Floats, Floats]:
    """A unit row in the parameters for each penalised coefficient, and its roughness in each
    curve that has any."""
    bent = [curve for curve in curves(coefficients) if curve.roughness.any()]
    each = np.zeros((len(coefficients), len(bent)))
    for j, curve in enumerate(bent):
        each[curve.positions, j] = curve.roughness
    positions = np.flatnonzero(each.any(axis=1))
    rows = coefficients.gradients(positions)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / lengths, each[positions] * lengths**2


def roughness_of(objective: Objective) -> Roughness | None:
    return next((each for each in objective.penalties if isinstance(each, Roughness)), None)


def as_smooth_as(objective: Objective, fitted: Objective) -> Objective:
    """With the smoothing parameters of a fit that has the same smooths."""
    if (penalty := roughness_of(fitted)) is None:
        return objective
    rows = _penalised(objective.coefficients)[0]
    return replace(objective, penalties=(Roughness.of(rows, penalty.precisions),))


def solve_smoothed(objective: Objective, finish: str) -> Solution:
    """Maximise and choose the smoothing parameters in turn, until neither changes the other."""
    smooths = [term.smooth for term in objective.encoder.spec.terms if term.smooth]
    if not any(smooth.roughness.any() for smooth in smooths):
        return objective.solve(finish=finish)
    rows, roughness = _penalised(objective.coefficients)
    # The first penalty is worth a hundredth of a row on the smoothest column of each curve.
    least = roughness.min(axis=0, where=roughness > 0, initial=np.inf)
    worth = 1.0 if objective.quadratic else objective.unit**-2
    penalty = Roughness.of(rows, roughness @ (0.01 * worth / least))
    # The information of least squares is the same for both kinds, apart from any variances.
    kind = finish if objective.likelihood.family.least_squares else "observed"
    solution = replace(objective, penalties=(penalty,)).solve(finish=kind)
    logs, share, distance = None, 1.0, math.inf
    slope, last = np.zeros(rows.shape[1]), np.zeros(roughness.shape[1])
    for _ in range(_MAX_ROUNDS):
        problem, inverse = cast("Objective", solution.problem), solution.inverse(kind)
        if logs is not None and distance > _NEARBY and not problem.quadratic:
            slope = problem.information_slope(solution.params, inverse.covariance(), kind)
        criterion, follow = _expanded(solution, kind, rows, roughness, slope)
        best = criterion.maximum(criterion.middle if logs is None else logs)
        if logs is not None:
            now = criterion.at(logs)
            change = best.edf - now.edf
            # The rounds can overshoot where the information changes quickly, as in sparse data.
            if change @ last < -0.5 * last @ last:
                share /= 2
            last = change
            distance = share * max(criterion.distance(best), np.abs(change).max())
            if distance < _TOLERANCE:
                final = replace(penalty, uncertainty=criterion.uncertainty(now))
                return _with_penalty(solution, final)
            best = best if share == 1 else criterion.at(logs + share * (best.logs - logs))
        logs, before = best.logs, penalty
        penalty = Roughness.of(rows, criterion.capped(logs))
        near = replace(
            _with_penalty(solution, penalty),
            point=solution.point._replace(
                params=solution.params + follow @ (best.coef - criterion.coef)
            ),
            last_information=solution.information(kind).plus(penalty.matrix - before.matrix),
        )
        refitted = near.refit(Restriction.of(rows[:0]), kind)
        solution = replace(refitted, iterations=solution.iterations + refitted.iterations)
    raise ConvergenceError(
        "REML did not settle on the smoothness. Lower k, or use a fixed spline such as ns(x, 4)."
    )


def _with_penalty(solution: Solution, penalty: Roughness) -> Solution:
    return replace(solution, problem=replace(solution.problem, penalties=(penalty,)))


def _expanded(
    solution: Solution, kind: str, rows: Floats, roughness: Floats, slope: Floats
) -> tuple[RestrictedLikelihood, Floats]:
    """The criterion near a maximum, and how all the parameters follow the penalised ones."""
    penalty = roughness_of(cast("Objective", solution.problem))
    assert penalty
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
    objective = cast("Objective", solution.problem)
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
    return stats.deviance, max(count - stats.rank + penalised, 1.0)


def fitted_curves(objective: Objective, solution: Solution) -> tuple[FittedCurve, ...]:
    coefficients = objective.coefficients
    if not coefficients.encoder.spec.has_smooths:
        return ()
    kind = "observed" if solution.rows_on_edge else objective.likelihood.family.default_information
    information, lost = solution.information(kind), np.zeros((2, len(coefficients)))
    every = list(curves(coefficients))
    if penalty := roughness_of(objective):
        information = information.plus(-penalty.matrix)
        bent = np.sort(np.concatenate([curve.positions[curve.roughness > 0] for curve in every]))
        lost[:, bent] = _shrinkage(penalty, solution.inverse(kind), len(solution.params))
    # Parameters × coefficients, leaving out a leading block of thresholds or absorbed effects.
    kept = np.flatnonzero(
        ~coefficients.aliased & ~(coefficients.is_threshold & bool(information.lead))
    )
    gradients = coefficients.gradients(kept)[:, information.lead :]
    used = gradients.any(axis=0)
    moves = np.zeros((gradients.shape[1], len(coefficients)))
    moves[np.ix_(used, kept)] = np.linalg.inv(gradients[:, used])
    return tuple(
        FittedCurve(
            name,
            term,
            positions,
            max(len(positions) - float(lost[0, positions].sum()), 0.0),
            max(len(positions) - float(lost[1, positions].sum()), 0.0),
            int(np.count_nonzero(roughness == 0)),
            moves[:, positions].T @ information.dense @ moves[:, positions],
        )
        for name, term, positions, roughness in every
    )


def _shrinkage(penalty: Roughness, inverse: Inverse, size: int) -> Floats:
    """The diagonals of I − F and of its square."""
    root = penalty.holds(size) * np.sqrt(penalty.precisions)[:, None]
    shrunk = root @ inverse.solve(root.T)
    return np.array([shrunk.diagonal(), (shrunk**2).sum(axis=1)])
