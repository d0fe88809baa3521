"""Wald statistics, p-values and intervals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError


def critical_value(level: float, df: float = math.inf) -> float:
    """The t quantile for a two-sided interval, or the normal one for infinite `df`."""
    if not isinstance(level, int | float) or not 0 < level < 1:
        raise GlmkitError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    tail = (1 - level) / 2
    return -float(scipy.special.ndtri(tail) if math.isinf(df) else scipy.special.stdtrit(df, tail))


def chi_square_tail(statistic: Any, df: Any) -> Any:
    """P(χ²_df ≥ statistic). NaN with no degrees of freedom."""
    return np.where(np.asarray(df) > 0, scipy.special.chdtrc(df, np.maximum(statistic, 0)), np.nan)[
        ()
    ]


def f_tail(statistic: Any, df: Any, df_residual: float) -> Any:
    """P(F ≥ statistic). NaN with no degrees of freedom."""
    tail = scipy.special.fdtrc(df, df_residual, np.maximum(statistic, 0))
    return np.where(np.asarray(df) > 0, tail, np.nan)[()]


def wald_table(
    estimate: Floats, std_error: Floats, index: Any, level: float, df: float = math.inf
) -> pd.DataFrame:
    """The columns of `tidy`. An estimate that is fixed, with no error, gets no test."""
    reach = critical_value(level, df) * std_error
    with np.errstate(all="ignore"):
        statistic = np.where(std_error > 0, estimate / std_error, np.nan)
        below = -np.abs(statistic)
        tail = scipy.special.ndtr(below) if math.isinf(df) else scipy.special.stdtr(df, below)
        values = [estimate, std_error, statistic, 2 * tail, estimate - reach, estimate + reach]
    columns = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    return pd.DataFrame(np.transpose(values), index, columns)


def limits_in_range(
    estimate: Floats, reach: Floats, valid_range: tuple[float, float]
) -> tuple[Floats, Floats]:
    """estimate ± reach, taken on the log or logit scale if the range has one end or two."""
    low, high = valid_range
    if math.isinf(low):
        return estimate - reach, estimate + reach
    above = estimate - low
    with np.errstate(all="ignore"):
        if math.isinf(high):
            factor = np.exp(np.where(above > 0, reach / above, 0 * reach))
            return low + above / factor, low + above * factor
        below = high - estimate
        shift = np.where(above * below > 0, reach * (high - low) / (above * below), 0 * reach)
        centre = np.log(np.maximum(above, 0)) - np.log(np.maximum(below, 0))
        lower, upper = scipy.special.expit([centre - shift, centre + shift])
        return low + (high - low) * lower, low + (high - low) * upper
