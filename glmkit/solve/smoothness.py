"""The restricted likelihood of the smoothing parameters, near one penalised maximum.

With the penalty −Σ λ_j b′S_j b / 2 and the information H, Laplace's approximation is

    loglik − b′Sb / 2 + log|S|₊ / 2 − log|H + S| / 2.

Here the log-likelihood is its quadratic expansion, and log|H + S| is linear in b, so no rows are
needed. At the λ of the expansion itself, the gradient is that of the true criterion.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats

#: A penalty this many times the information leaves nothing of a coefficient.
_STRAIGHT = 1e6
_UNPENALISED = 1e-8
_LONGEST_STEP = 4.0
_FLAT = 1e-6


class Smoothing(NamedTuple):
    """The criterion at some log λ, and the penalised coefficients that it implies."""

    logs: Floats
    value: float
    score: Floats
    information: Floats
    coef: Floats
    #: Minus the coefficients' derivatives in log λ.
    slopes: Floats
    #: What each smooth has beyond its straight part.
    edf: Floats
    dispersion: float


@dataclass(frozen=True)
class RestrictedLikelihood:
    """In the penalised coefficients, with all other parameters integrated out."""

    #: Coefficients × smooths: the diagonal of each S_j.
    roughness: Floats
    #: The maximum, the penalty's diagonal there, and the information without the penalty.
    coef: Floats
    precisions: Floats
    information: Floats
    #: The gradient of log|H + S| / 2 in the coefficients.
    slope: Floats
    #: A typical information of each smooth's coefficients.
    sizes: Floats
    #: If a dispersion is profiled out, the deviance and its degrees of freedom.
    residual: tuple[float, float] | None = None

    @cached_property
    def _members(self) -> Floats:
        return np.sign(self.roughness)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        least = self.roughness.min(axis=0, where=self.roughness > 0, initial=np.inf)
        low = _UNPENALISED * self.sizes / self.roughness.max(axis=0)
        return np.log(low), np.log(_STRAIGHT * self.sizes / least)

    @property
    def middle(self) -> Floats:
        """The log λ that shrink a typical coefficient by half."""
        members = self._members
        return np.asarray(
            np.log(self.sizes) - np.log(self.roughness.sum(axis=1)) @ members / members.sum(axis=0)
        )

    def capped(self, logs: Floats) -> Floats:
        """The penalty's diagonal, no larger than it need be, since that would cost digits."""
        return np.minimum(self.roughness @ np.exp(logs), _STRAIGHT * self._members @ self.sizes)

    def at(self, logs: Floats) -> Smoothing:
        each = self.roughness * np.exp(logs)
        penalty, pull = each.sum(axis=1), self.precisions * self.coef
        root = lapack.dpotrf(self.information + np.diag(penalty))[0]
        covariance = lapack.dpotrs(root, np.eye(len(root)))[0]
        coef = covariance @ (self.information @ self.coef + pull)
        moved, pulls = coef - self.coef, each * coef[:, None]
        squares, traces, slopes = coef @ pulls, covariance.diagonal() @ each, covariance @ pulls
        loss = float(moved @ (self.information @ moved - 2 * pull) + squares.sum())
        dispersion, information = 1.0, -(each.T @ covariance**2 @ each) / 2
        if self.residual:
            deviance, df = self.residual
            loss = max(deviance + loss, 1e-12 * deviance, 1e-300)
            dispersion = loss / df
            information -= df / 2 * np.outer(squares / loss, squares / loss)
            loss = df * math.log(loss)
        ranks, shifts = self._members.sum(axis=0), self.slope @ slopes
        own = (squares / dispersion + traces) / 2 - shifts
        crossed = (each * (covariance @ self.slope)[:, None]).T @ slopes
        information += np.diag(own) - pulls.T @ slopes / dispersion + crossed + crossed.T
        value = (ranks @ logs - loss) / 2 - np.log(root.diagonal()).sum() - self.slope @ moved
        return Smoothing(
            logs, value, ranks / 2 - own, information, coef, slopes, ranks - traces, dispersion
        )

    def maximum(self, start: Floats) -> Smoothing:
        """By Newton's method. Towards a straight line the criterion levels off like exp(−log λ),
        so the search starts where it can still tell which way is up."""
        low, high = self.bounds
        point = self.at(start.clip(low, high - math.log(1e3)))
        for _ in range(200):
            logs, score = point.logs, point.score
            free = np.where(score > 0, logs < high, logs > low) & (np.abs(score) > _FLAT)
            if not free.any():
                break
            sizes, axes = np.linalg.eigh(point.information[free][:, free])
            step = np.zeros(len(logs))
            step[free] = axes @ (score[free] @ axes / np.maximum(np.abs(sizes), _FLAT / 10))
            step *= min(1.0, _LONGEST_STEP / np.abs(step).max())
            # Newton's steps along that level stretch are all of length 1.
            step[(point.edf < 0.02) & (step > 0.8) & (score > 0)] = _LONGEST_STEP
            while np.abs(step).max() > _FLAT:
                if (trial := self.at((logs + step).clip(low, high))).value > point.value:
                    break
                step /= 2
            else:
                break
            point = trial
        return point

    def distance(self, point: Smoothing) -> float:
        """How far a point's coefficients are from the expansion's, in standard errors."""
        moved = point.coef - self.coef
        return math.sqrt(max(float(moved @ self.information @ moved), 0.0) / point.dispersion)

    def uncertainty(self, point: Smoothing) -> float:
        """The degrees of freedom that estimating λ adds, by the delta method: Wood, Pya and Säfken
        (2016), Journal of the American Statistical Association 111, 1548-1563."""
        sizes, axes = np.linalg.eigh(point.information)
        moves = point.slopes @ axes[:, sizes > _FLAT] / np.sqrt(sizes[sizes > _FLAT])
        return float(np.vdot(moves, self.information @ moves)) / point.dispersion
