"""Wald statistics, p-values and intervals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.frames.results import columns_in, table_of
from glmkit.model import Estimates

LIMITS = ["conf_low", "conf_high"]


def _is_normal(df: Floats | float) -> bool:
    return bool(np.isinf(df).all()) if isinstance(df, np.ndarray) else math.isinf(df)


def critical_value(level: float, df: Floats | float = math.inf) -> Any:
    """The t quantile for a two-sided interval, or the normal one for infinite `df`."""
    if not isinstance(level, int | float) or not 0 < level < 1:
        raise GlmkitError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    tail = (1 - level) / 2
    return -(scipy.special.ndtri(tail) if _is_normal(df) else scipy.special.stdtrit(df, tail))


def chi_square_tail(statistic: Any, df: Any) -> Any:
    """P(χ²_df ≥ statistic). NaN with no degrees of freedom."""
    tail = scipy.special.chdtrc(df, np.maximum(statistic, 0))
    return np.where(np.asarray(df) > 0, tail, np.nan)[()]


def f_tail(statistic: Any, df: Any, df_residual: float) -> Any:
    """P(F ≥ statistic). NaN with no degrees of freedom."""
    if math.isinf(df_residual):
        return chi_square_tail(statistic * df, df)
    tail = scipy.special.fdtrc(df, df_residual, np.maximum(statistic, 0))
    return np.where(np.asarray(df) > 0, tail, np.nan)[()]


def wald_table(
    estimate: Floats,
    std_error: Floats,
    index: Any,
    level: float,
    df: Floats | float = math.inf,
    fmi: Floats | None = None,
) -> pd.DataFrame:
    return table_of(wald_columns(estimate, std_error, level, df, fmi), index)


@np.errstate(all="ignore")
def wald_columns(
    estimate: Floats,
    std_error: Floats,
    level: float,
    df: Floats | float = math.inf,
    fmi: Floats | None = None,
) -> dict[str, Floats]:
    """The columns of `tidy`, with any `fmi`, and `df` if each estimate has its own. One that is
    fixed, with no error, gets no test, and one with NaN degrees of freedom gets no error."""
    own = {"df": df} if isinstance(df, np.ndarray) else {}
    std_error = np.where(np.isnan(df), np.nan, std_error) if own else std_error
    own = own if fmi is None else {"fmi": fmi, **own}
    half_width = critical_value(level, df) * std_error
    statistic = np.where(std_error > 0, estimate / std_error, np.nan)
    below = -np.abs(statistic)
    tail = scipy.special.ndtr(below) if _is_normal(df) else scipy.special.stdtr(df, below)
    return {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "p_value": 2 * tail,
        "conf_low": estimate - half_width,
        "conf_high": estimate + half_width,
        **own,
    }


def delta_table(
    model: Estimates, estimates: Floats, gradients: Floats, index: Any, level: float
) -> pd.DataFrame:
    """The Wald table of functions of the parameters, whose gradients come one to a row. One whose
    value or gradient is not finite gets no error."""
    known = np.isfinite(estimates) & np.isfinite(gradients).all(axis=1)
    gradients, variance = np.nan_to_num(gradients, posinf=0.0, neginf=0.0), model.variance
    errors = np.where(known, np.sqrt(model.covariance.variances(gradients)), np.nan)
    df = variance.df_of(gradients)
    # Two values that the model cannot tell apart differ by exactly 0, on any degrees of freedom.
    df = np.where(errors == 0, np.inf, df) if isinstance(df, np.ndarray) else df
    fmi = variance.missing_information(lambda each: each.variances(gradients), df)
    return wald_table(estimates, errors, index, level, df, fmi)


@np.errstate(over="ignore")
def ratio_columns(table: dict[str, Floats] | pd.DataFrame) -> dict[str, Floats]:
    return {column: np.exp(table[column]) for column in ("estimate", *LIMITS)}


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """With the estimates and their limits as ratios."""
    return table.assign(**ratio_columns(table))


def as_ratios(table: pd.DataFrame) -> pd.DataFrame:
    """`exponentiated`, with the errors of the ratios in place of those of their logarithms."""
    table = exponentiated(table)
    return table.assign(std_error=table["std_error"] * table["estimate"])


@np.errstate(all="ignore")
def _on_inner_scale(
    estimate: Floats, error: Floats, valid_range: tuple[float, float]
) -> tuple[Floats, Floats]:
    """On the log or logit scale if the range has one end or two, by the delta method."""
    low, high = valid_range
    if math.isinf(low):
        return estimate, error
    above = np.maximum(estimate - low, 0)
    centre, slope = np.log(above), 1 / above
    if not math.isinf(high):
        below = np.maximum(high - estimate, 0)
        centre, slope = centre - np.log(below), slope + 1 / below
    return centre, np.where(np.isfinite(slope), slope, 0) * error


@np.errstate(all="ignore")
def limits_in_range(
    estimate: Floats, half_width: Floats, valid_range: tuple[float, float]
) -> tuple[Floats, Floats]:
    """estimate ± half_width, taken on the log or logit scale if the range has one end or two."""
    low, high = valid_range
    centre, half_width = _on_inner_scale(estimate, half_width, valid_range)
    limits = np.array([centre - half_width, centre + half_width])
    if not math.isinf(low):
        above = np.exp(limits) if math.isinf(high) else (high - low) * scipy.special.expit(limits)
        limits = low + above
    return limits[0], limits[1]


def table_in_range(
    table: pd.DataFrame, valid_range: tuple[float, float], level: float, df: Floats | float
) -> pd.DataFrame:
    """A Wald table, with its test and limits moved to the scale of `limits_in_range`."""
    given = columns_in(table)
    estimate, std_error, df = given["estimate"], given["std_error"], given.get("df", df)
    inner = _on_inner_scale(estimate, std_error, valid_range)
    low, high = limits_in_range(estimate, critical_value(level, df) * std_error, valid_range)
    outer = {"estimate": estimate, "std_error": std_error, "conf_low": low, "conf_high": high}
    return table_of(wald_columns(*inner, level, df, given.get("fmi")) | outer, table.index)
