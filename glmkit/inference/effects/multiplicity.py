"""P-values and intervals that allow for the number of comparisons."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError, require_choice
from glmkit.inference.wald import critical_value


def require_adjustment(method: str | None, *, pairwise: bool) -> None:
    if method is not None:
        require_choice("adjust", method, ["holm", "bonferroni", "tukey"])
    if method == "tukey" and not pairwise:
        raise GlmkitError(
            "Tukey's method is for every pair of means, so it needs means(..., pairwise=True). "
            "For other comparisons use adjust='holm'."
        )


def adjusted(
    table: pd.DataFrame, method: str | None, level: float, df: float, means: int = 2
) -> pd.DataFrame:
    """A Wald table with simultaneous tests and limits.

    Tukey's hold within each set of so many `means`. The others hold for the whole table, and
    Holm's tests, which have no limits of their own, get Bonferroni's.
    """
    if method is None:
        return table
    p, statistic = table["p_value"].to_numpy(), table["statistic"].abs().to_numpy()
    own, count = np.broadcast_to(table.get("df", df), len(table)), np.count_nonzero(~np.isnan(p))
    if not count or (method == "tukey" and means == 2):
        return table
    if method == "tukey":
        spread = scipy.stats.studentized_range
        distinct, which = np.unique(own, return_inverse=True)
        critical = np.take(spread.ppf(level, means, distinct), which) / math.sqrt(2)
        # The integral is lost in rounding far out in the tail, where Bonferroni's bound is close.
        bound, tail = p * math.comb(means, 2), spread.sf(math.sqrt(2) * statistic, means, own)
        p = np.where(bound < 1e-9, bound, np.minimum(tail, bound))
    else:
        critical = critical_value(1 - (1 - level) / int(count), own)
        p = _holm(p, int(count)) if method == "holm" else p * count
    estimate, half_width = table["estimate"], critical * table["std_error"]
    return table.assign(
        p_value=np.minimum(p, 1), conf_low=estimate - half_width, conf_high=estimate + half_width
    )


def _holm(p: Floats, count: int) -> Floats:
    order, stepped = np.argsort(p)[:count], p.copy()
    stepped[order] = np.maximum.accumulate(p[order] * np.arange(count, 0, -1))
    return stepped
