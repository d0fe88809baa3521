"""The estimates and statistics of a fit, and the rest of what its other members build on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from glmkit.families.base import Family
from glmkit.frames import Blocks, Frame
from glmkit.model import Model
from glmkit.variances.sandwich import Estimator, robust


class Attributes:
    def __init__(
        self,
        model: Model,
        data: Blocks[Frame] | None,
        arguments: Mapping[str, Any],
        estimator: Estimator | None = None,
        refit: Callable[[], Model] | None = None,
    ) -> None:
        #: `_estimates` serves the members that need no rows, and `_model` serves any.
        self._estimates, self._refit = model, refit
        self._data, self._arguments = data, arguments
        #: What `robust` asked for, which `update` and `bootstrap` follow.
        self._estimator = estimator

    @cached_property
    def _model(self) -> Model:
        """An unpickled fit is fitted again when this is first wanted."""
        return self._refit() if self._refit else self._estimates

    def _robust(self, estimator: Estimator) -> Self:
        return type(self)(robust(self._model, estimator), self._data, self._arguments, estimator)

    def _series(self, values: Any) -> pd.Series[float]:
        return pd.Series(np.array(values), self._estimates.coefficients.names, copy=False)

    @property
    def formula(self) -> str:
        """The formula, with any `.` written out. In R: `formula(m)`."""
        return self._estimates.spec.formula

    @property
    def family(self) -> Family:
        """The family. In R: `family(m)`."""
        return self._estimates.family

    @property
    def coef(self) -> pd.Series[float]:
        """The estimates: NaN if aliased, ±inf under separation. In R: `coef(m)`."""
        return self._series(self._estimates.coef)

    @property
    def se(self) -> pd.Series[float]:
        """The standard errors. In R: `sqrt(diag(vcov(m)))`."""
        return self._series(self._estimates.se)

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the estimates, φ I⁻¹, or a robust fit's sandwich. In R: `vcov(m)`."""
        names = self._estimates.coefficients.names
        return pd.DataFrame(self._estimates.vcov(), names, names)

    @property
    def ancillary(self) -> pd.DataFrame:
        """The `estimate` and `std_error` of `theta` or `scale`. In R: `m$theta`, `m$scale`."""
        return self._estimates.ancillary_table()

    @property
    def status(self) -> str:
        """`"converged"`, `"separated"` or `"boundary"`."""
        return self._estimates.status

    @property
    def loglik(self) -> float:
        """The log-likelihood with its constants, or NaN if there is none. In R: `logLik(m)`."""
        return self._estimates.stats.loglik

    @property
    def aic(self) -> float:
        """−2 loglik + 2 × parameters. In R: `AIC(m)`."""
        return self._estimates.stats.criterion(2)

    @property
    def bic(self) -> float:
        """−2 loglik + log(nobs) × parameters, or in a Cox model log(events). In R: `BIC(m)`."""
        return self._estimates.stats.bic

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood short of the saturated model's. In R: `deviance(m)`."""
        return self._estimates.stats.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with only intercepts and the offset. In R: `m$null.deviance`."""
        return self._estimates.stats.null_deviance

    @property
    def df_residual(self) -> float:
        """Rows × equations − coefficients, of which a smooth counts its `edf`.
        In R: `df.residual(m)`."""
        return self._estimates.stats.df_residual

    @property
    def nobs(self) -> int:
        """The number of rows used, each counted `freq` times. In R: `nobs(m)`."""
        return self._estimates.stats.nobs

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over `df_residual`, or 1 if fixed. Under separation, that of the
        limiting model. In R: `summary(m)$dispersion`."""
        return self._estimates.stats.dispersion
