"""Satterthwaite's degrees of freedom, for slopes whose covariance depends on several variances."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.design.information import Covariance
from glmkit.model import Model, Variance

#: Small enough to leave the covariance positive. A variance is linear in it, so nothing is lost.
_STEP = 1e-3


@dataclass(frozen=True, kw_only=True)
class Satterthwaite(Variance):
    """A contrast with the variance v has 2v² / Var(v) degrees of freedom, as in lmerTest."""

    #: The derivatives of the slopes' covariance in each later parameter. They take passes over the
    #: rows, so a function stands for them until they are needed.
    slopes: Floats | Callable[[], Floats]

    @classmethod
    def of_model(cls, model: Model) -> Self:
        slopes = partial(model.objective.covariance_slopes, model.solution)
        df = max(model.stats.nobs - model.likelihood.layout.shared.stop, 1)
        return cls(model.covariance, df, shows_df=True, slopes=slopes)

    @cached_property
    def _slopes(self) -> Floats:
        return self.slopes() if callable(self.slopes) else self.slopes

    @property
    def _later(self) -> Floats:
        """The covariance of the later parameters."""
        return self.covariance.core[-len(self._slopes) :, -len(self._slopes) :]

    def without_rows(self, model: Model | None = None) -> Variance:
        return replace(self, slopes=self._slopes)

    def _relative_slopes(self, form: Callable[[Covariance], Floats]) -> Floats:
        """Of the variances that `form` gives, with a last axis for the later parameters."""
        variances, size, found = form(self.covariance), self._slopes.shape[1], []
        for slope, error in zip(self._slopes, np.sqrt(self._later.diagonal().clip(0)), strict=True):
            moved, step = self.covariance.core.copy(), _STEP * error
            moved[:size, :size] += step * slope
            with np.errstate(all="ignore"):
                found.append((form(Covariance(moved)) / variances - 1) / step)
        return np.where(np.isfinite(slopes := np.stack(found, axis=-1)), slopes, 0.0)

    @np.errstate(divide="ignore")
    def _df(self, relative_slopes: Floats) -> Floats:
        return np.asarray(2 / np.abs(np.vecdot(relative_slopes @ self._later, relative_slopes)))

    def df_from(self, form: Callable[[Covariance], Floats]) -> Floats:
        return self._df(self._relative_slopes(form))

    def _principal(self, rows: Floats) -> Floats:
        """The `_relative_slopes` of independent contrasts that span the rows."""
        axes = np.linalg.eigh(self.covariance.of(rows))[1].T @ rows
        return self._relative_slopes(lambda covariance: covariance.variances(axes))

    def joint(self, rows: Floats) -> tuple[float, float]:
        return 1.0, _denominator(self._df(self._principal(rows)))


@dataclass(frozen=True, kw_only=True)
class BiasAdjusted(Satterthwaite):
    """For variances by maximum likelihood, which spends no degrees of freedom on the slopes.

    A contrast's variance v has n degrees of freedom, and falls short of REML's by a share k/n. In
    a balanced linear model, z √(1 − k/n) is then exactly t on n − k. The z of maximum likelihood
    is kept, and is given the degrees of freedom whose t has the same 95% limits.
    """

    @cached_property
    def _towards_reml(self) -> Floats:
        """One Newton step of the later parameters: REML adds log det V / 2, for the slopes' V."""
        size = self._slopes.shape[1]
        precision = np.linalg.pinv(self.covariance.core, 1e-13, hermitian=True)[:size, :size]
        return np.asarray(self._later @ np.tensordot(self._slopes, precision) / 2)

    def _restricted(self, relative_slopes: Floats) -> tuple[Floats, Floats]:
        """1 − k/n, and n − k, which is at least 1."""
        n = np.clip(self._df(relative_slopes), 1.0, 1e15)
        share = np.clip(1 - relative_slopes @ self._towards_reml, 1 / n, 1.0)
        return share, share * n

    def df_from(self, form: Callable[[Covariance], Floats]) -> Floats:
        share, df = self._restricted(self._relative_slopes(form))
        reciprocals, quantiles = _t_quantiles()
        critical = np.interp(1 / df, reciprocals, quantiles) / np.sqrt(share)
        matched = np.interp(critical, quantiles, reciprocals)
        return np.where(matched > 1e-9, 1 / matched, np.inf)

    def joint(self, rows: Floats) -> tuple[float, float]:
        if len(rows) == 1:
            return 1.0, float(np.ravel(self.df_of(rows))[0])
        shares, each = self._restricted(self._principal(rows))
        df = _denominator(each)
        return float(shares.mean()), df if df < 1e9 else math.inf

    def effective_size(self, rows: Floats) -> float:
        shares, each = self._restricted(self._principal(rows))
        return _denominator(each) / float(shares.mean())


def _denominator(each: Floats) -> float:
    """The F with the mean of a sum of independent squared t's: Fai and Cornelius (1996)."""
    if each.min() <= 2 or np.isinf(each).all():
        return float(min(each.mean(), 2) if each.min() <= 2 else np.inf)
    return float(2 + len(each) / (1 / (each - 2)).sum())


@cache
def _t_quantiles() -> tuple[Floats, Floats]:
    """1/df from 0 to 1, and t's 97.5% points, which are nearly linear in it."""
    reciprocals = np.linspace(1e-100, 1, 1001)
    return reciprocals, np.asarray(scipy.special.stdtrit(1 / reciprocals, 0.975), float)
