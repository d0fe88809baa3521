"""Satterthwaite's degrees of freedom, for slopes whose covariance depends on several variances."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Covariance
from glmkit.model import Model, Variance

#: Small enough to leave the covariance positive. A variance is linear in it, so nothing is lost.
_STEP = 1e-3


@dataclass(frozen=True, kw_only=True)
class Satterthwaite(Variance):
    """A contrast with the variance v has 2v² / Var(v) degrees of freedom, as in lmerTest."""

    #: How the slopes' covariance changes with each independent error in the variances.
    changes: Floats

    @classmethod
    def of_model(cls, model: Model, slopes: Floats) -> Satterthwaite:
        """`slopes` has the derivatives of that covariance in the parameters that follow it."""
        size = slopes.shape[1]
        values, vectors = np.linalg.eigh(model.covariance.core[size:, size:])
        changes = np.tensordot((vectors * np.sqrt(values.clip(0))).T, slopes, 1)
        return cls(model.covariance, model.stats.nobs - size, shows_df=True, changes=changes)

    @np.errstate(all="ignore")
    def df_from(self, form: Callable[[Covariance], Floats]) -> Floats:
        variances, size = form(self.covariance), self.changes.shape[1]
        squares = np.zeros_like(variances)
        for change in self.changes:
            moved = self.covariance.core.copy()
            moved[:size, :size] += _STEP * change
            squares += ((form(Covariance(moved)) - variances) / _STEP) ** 2
        return np.where(squares > 0, 2 * variances**2 / squares, np.inf)

    def joint(self, rows: Floats) -> tuple[float, float]:
        """The F with the mean of a sum of independent squared t's: Fai and Cornelius (1996)."""
        each = np.asarray(self.df_of(np.linalg.eigh(self.covariance.of(rows))[1].T @ rows))
        if each.min() <= 2 or np.isinf(each).all():
            return 1.0, float(min(each.mean(), 2) if each.min() <= 2 else np.inf)
        return 1.0, float(2 + len(each) / (1 / (each - 2)).sum())
