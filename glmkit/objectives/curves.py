"""The curves of a model's smooth terms, and what the penalty leaves of each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.coefficients import Coefficients
from glmkit.design.information import Information
from glmkit.families.slots import CATEGORY
from glmkit.solve.maximise import Solution
from glmkit.solve.penalties import Roughness
from glmkit.solve.problem import Problem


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
    #: Takes its penalised coefficients to a vector whose Bayesian covariance is the identity.
    whitening: Floats
    #: The part of that covariance which is the prior's. Both are at unit dispersion.
    prior: Floats
    #: Whether its smoothness is at a maximum of Laplace's approximation.
    laplace: bool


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


def penalised_rows(coefficients: Coefficients) -> tuple[Floats, Floats]:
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


def roughness_of(problem: Problem) -> Roughness | None:
    return next((each for each in problem.penalties if isinstance(each, Roughness)), None)


def fitted_curves(coefficients: Coefficients, solution: Solution) -> tuple[FittedCurve, ...]:
    if not coefficients.encoder.spec.has_smooths:
        return ()
    kind = "observed" if solution.rows_on_edge else coefficients.encoder.family.default_information
    every, information = list(curves(coefficients)), solution.information(kind)
    bent = np.sort(np.concatenate([curve.positions[curve.roughness > 0] for curve in every]))
    rows, precisions = coefficients.gradients(bent), np.zeros(0)
    if penalty := roughness_of(solution.problem):
        information = information.plus(-penalty.matrix)
        precisions = penalty.precisions / (rows**2).sum(axis=1)
    covariance = rows @ solution.inverse(kind).solve(rows.T)
    # It is similar to I − F.
    shrunk = covariance * np.sqrt(np.outer(precisions, precisions))
    moves, fitted = _moves(coefficients, information), []
    for name, term, positions, roughness in every:
        own, size = bent.searchsorted(positions[roughness > 0]), len(positions)
        edf, reference = (size - float(lost.sum()) for lost in (shrunk[own, own], shrunk[own] ** 2))
        gram = moves[:, positions].T @ information.dense @ moves[:, positions]
        curved = _whitened(covariance[np.ix_(own, own)], precisions[own], roughness[roughness > 0])
        sizes = max(edf, 0.0), max(reference, 0.0), size - len(own)
        laplace = not penalty or penalty.laplace
        fitted.append(FittedCurve(name, term, positions, *sizes, gram, *curved, laplace))
    return tuple(fitted)


def _moves(coefficients: Coefficients, information: Information) -> Floats:
    """How the parameters change with each coefficient, leaving out any leading block."""
    leading = coefficients.is_threshold & bool(information.lead)
    kept = np.flatnonzero(~coefficients.aliased & ~leading)
    gradients = coefficients.gradients(kept)[:, information.lead :]
    used, moves = gradients.any(axis=0), np.zeros((gradients.shape[1], len(coefficients)))
    moves[np.ix_(used, kept)] = np.linalg.inv(gradients[:, used])
    return moves


def _whitened(covariance: Floats, precisions: Floats, roughness: Floats) -> tuple[Floats, Floats]:
    """`FittedCurve.whitening` and `prior`, as they would be if the penalty had no cap."""
    precision = np.linalg.inv(covariance)
    capped = roughness * (precisions / roughness).max(initial=0) - precisions
    spread = np.linalg.inv(np.linalg.cholesky(precision + np.diag(capped)))
    return spread @ precision, spread * precisions @ spread.T
