"""Generalized estimating equations, Σ D′V⁻¹(y − μ) = 0, and their sandwich covariance.

Once the rows are standardised and whitened, each step is ordinary least squares.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.constraints import outside
from glmkit.engine.grouped.correlation import Structure
from glmkit.engine.information import Information, Inverse
from glmkit.engine.likelihood import Block, Likelihood
from glmkit.errors import ConvergenceError, GlmkitError
from glmkit.families.slots import SHARED, Predictors

_MAX_ITERATIONS = 300
_TOLERANCE = 1e-8
#: A cluster whose leverage is this close to 1 determines a coefficient by itself.
_FULL_LEVERAGE = 1e-9


class Solution(NamedTuple):
    theta: Floats
    alpha: Floats
    #: The directions in which θ was not free.
    held: Floats
    #: Σ D′V⁻¹D at unit dispersion.
    information: Information
    covariance: Floats
    iterations: int


@dataclass(frozen=True)
class Equations:
    likelihood: Likelihood
    #: Every row, sorted by cluster and time, with no pieces.
    rows: Block
    #: The working columns × those rows.
    x: Floats
    structure: Structure
    unit: float

    def solve(self, theta: Floats, held: Floats) -> Solution:
        """Alternate between the correlation and a scoring step, from a valid θ."""
        alpha, step, share = None, np.zeros_like(theta), 1.0
        standardised = self._standardised(theta)
        for iteration in range(1, _MAX_ITERATIONS + 1):
            if standardised is None:
                break
            alpha = self._correlation(standardised[1], alpha)
            table = self._whitened(*standardised, alpha)
            products = table @ table.T
            information = Information(products[:-1, :-1])
            if not np.isfinite(products).all() or (inverse := Inverse(information, held)).singular:
                break
            last, step = step, inverse.solve(products[-1, :-1])
            if np.abs(step).max(initial=0) <= _TOLERANCE * np.abs(theta).max(initial=self.unit):
                table[:-1] *= table[-1]
                pulls = inverse.solve(self.structure.clusters.totals(table[:-1]))
                return Solution(theta + step, alpha, held, information, pulls @ pulls.T, iteration)
            # Scoring can swing from side to side, and shorter steps then settle it.
            if step @ last < -0.7 * (last @ last):
                share /= 2
            for shrink in share / 2.0 ** np.arange(20):
                if (standardised := self._standardised(theta + shrink * step)) is not None:
                    theta = theta + shrink * step
                    break
        raise ConvergenceError(
            f"The estimating equations found no solution in {iteration} iterations. Try a simpler "
            "working correlation, such as gk.independent(id), or the family's default link."
        )

    def corrected_covariance(self, solution: Solution) -> Floats:
        """Mancl and DeRouen's: a cluster's score is solved against the other clusters' information,
        which is the same as inflating its residuals by (I − H)⁻¹."""
        standardised = self._standardised(solution.theta)
        assert standardised is not None
        table = self._whitened(*standardised, solution.alpha)
        values, vectors = np.linalg.eigh(
            Inverse(solution.information, solution.held).covariance().core
        )
        root = vectors * np.sqrt(np.maximum(values, 0))
        # In these coordinates the information is the identity.
        x, size = table[:-1].T @ root, len(root)
        meat = np.zeros((size, size))
        for rows in self.structure.clusters.by_size(size * size):
            own, residuals = x[rows], table[-1][rows][:, :, None]
            if tall := rows.shape[1] > size:
                others, residuals = np.eye(size) - own.mT @ own, own.mT @ residuals
            else:
                others = np.eye(rows.shape[1]) - own @ own.mT
            if np.linalg.eigvalsh(others).min(initial=1) < _FULL_LEVERAGE:
                raise GlmkitError(
                    "One cluster alone determines a coefficient, so the Mancl-DeRouen correction "
                    "does not exist. Merge rare levels, or use the plain sandwich."
                )
            solved = np.linalg.solve(others, residuals)
            pulls = (solved if tall else own.mT @ solved)[:, :, 0]
            meat += pulls.T @ pulls
        return np.asarray(root @ meat @ root.T)

    def _standardised(self, theta: Floats) -> tuple[Floats, Floats] | None:
        """dμ/dη and y − μ, each over the standard deviation. None if θ gives no valid model."""
        family, y, drift = self.likelihood.family, self.rows.outcome.y, self.likelihood.drift
        eta = self._predictors(
            theta @ self.x + (0 if self.rows.offset is None else self.rows.offset)
        )
        if drift is not None:
            eta = eta._replace(drift=self._predictors(drift @ self.x))
        if family.bounded and outside(family.bounds(y, eta), eta, y, self.unit):
            return None
        _, score, curvature = family.derivatives(y, eta)
        ((_, _, precision),) = curvature if family.canonical else family.expected_curvature(y, eta)
        slope = np.sqrt(precision)
        residuals = np.where(slope == 0, 0.0, score[SHARED] / slope)
        return (slope, residuals) if np.isfinite(residuals.sum() + slope.sum()) else None

    @staticmethod
    def _predictors(shared: Floats) -> Predictors:
        return Predictors(shared, np.zeros(0), np.zeros(1))

    def _correlation(self, residuals: Floats, last: Floats | None) -> Floats:
        weights = np.ones(self.rows.rows) if self.rows.weights is None else self.rows.weights
        spread = np.sqrt(self.rows.total(residuals**2) / weights.sum())
        return self.structure.estimate(residuals / (spread or 1.0), weights, last)

    def _whitened(self, slope: Floats, residuals: Floats, alpha: Floats) -> Floats:
        """The columns, and below them the residuals."""
        root = 1.0 if self.rows.weights is None else np.sqrt(self.rows.weights)
        table = np.empty((len(self.x) + 1, self.rows.rows))
        np.multiply(self.x, slope * root, out=table[:-1])
        np.multiply(residuals, root, out=table[-1])
        return self.structure.whiten(table, alpha)
