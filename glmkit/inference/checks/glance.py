"""One row of statistics on how well a model fits and discriminates."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block
from glmkit.inference.checks.outcomes import TIED, observed, ranking
from glmkit.inference.overview import least_squares_statistics
from glmkit.model import Model
from glmkit.solve.maximise import maximise

_OPTIONAL = ("r_squared", "adj_r_squared", "mcfadden", "nagelkerke", "concordance")


@np.errstate(all="ignore")
def glance(model: Model) -> pd.DataFrame:
    """Every family has the same columns, so that the rows of several fits stack."""
    stats = model.stats
    row = {
        "nobs": stats.nobs,
        "df_residual": stats.df_residual,
        "df_null": stats.df_null,
        "deviance": stats.deviance,
        "null_deviance": stats.null_deviance,
        "loglik": stats.loglik,
        "aic": stats.criterion(2),
        "bic": stats.criterion(math.log(stats.nobs)),
        "dispersion": stats.dispersion,
    }
    return pd.DataFrame([row | dict(zip(_OPTIONAL, _measures(model), strict=True))])


def _measures(model: Model) -> list[float]:
    """Those of a pooled model are the means of its copies'."""
    if model.variance.imputations:
        each = map(_measures, model.copies)
        return list(model.remember("measures", lambda: np.mean([*each], axis=0)))
    stats = model.stats
    found = {"concordance": model.remember("concordance", lambda: concordance(model))}
    if stats.has_deviance and model.family.least_squares:
        found |= least_squares_statistics(model)
    if stats.has_deviance and stats.has_likelihood and model.family.discrete:
        found |= model.remember("pseudo R-squared", lambda: _pseudo_r_squared(model))
    return [found.get(name, math.nan) for name in _OPTIONAL]


def _pseudo_r_squared(model: Model) -> dict[str, float]:
    """Outcomes are counted one by one, so grouping the rows changes nothing."""
    family, loglik, count = model.family, model.stats.loglik, float(model.stats.nobs)
    gain = (model.stats.null_deviance - model.stats.deviance) / 2
    if family.ancillary and math.isfinite(gain):
        # The null deviance keeps the negative binomial's θ, and the null likelihood refits it.
        gain = model.solution.value - maximise(model.objective.without_predictors()).value
    if family.categories or (family.binary and family.moments):
        loglik = model.solution.total(lambda y, eta: family.derivatives(y, eta).loglik)
        count = model.blocks.sum(lambda block: block.all_weights.sum())
    null = loglik - gain
    if not null < 0:
        return {}
    nagelkerke = np.expm1(-2 * gain / count) / np.expm1(2 * null / count)
    return {"mcfadden": gain / -null, "nagelkerke": float(nagelkerke)}


def concordance(model: Model) -> float:
    """The share of pairs with ordered responses whose predictions are in the same order."""
    family, scores = model.family, ranking(model)
    censored = family.censored
    ordered = censored or family.ordered or (family.binary and family.moments)
    if not ordered or not model.blocks.in_memory:
        return math.nan

    def cases(block: Block) -> Floats:
        """Scores, responses, weights, and whether each response is known exactly."""
        y, weights, exact = block.outcome.y, block.all_weights, np.ones(block.rows)
        if censored:
            return np.array([scores(block), y[0], weights, y[1]])
        if y.ndim == 1 and (family.categories or y.dtype == bool):
            return np.array([scores(block), y, weights, exact])
        shares = observed(family, block)
        levels, rows = np.nonzero(shares)
        counts = (shares * weights)[levels, rows]
        return np.array([scores(block)[rows], levels, counts, exact[rows]])

    score, response, weight, exact = np.hstack(model.blocks.collect(cases))
    # A censored time outlasts an event at the same time.
    level = response.astype(np.intp)
    if censored:
        level = 2 * np.unique(response, return_inverse=True)[1] + (exact == 0)
    order = np.argsort(score)
    score = score[order]
    finite = np.abs(score).max(initial=0, where=np.abs(score) < 1e50)
    tie = np.cumsum(np.diff(score, prepend=score[0]) > TIED * finite)
    order = order[np.argsort(tie * (level.max() + 1) + level[order], kind="stable")]
    level, lower, higher = level[order], (weight * exact)[order], weight[order]

    by_level = np.bincount(level, lower)
    comparable = np.bincount(level, higher) @ (by_level.cumsum() - by_level)
    tied = higher @ (_before(lower, tie) - _before(lower, tie * (level.max() + 1) + level))
    return float((_rising_pairs(level, lower, higher) - tied / 2) / comparable)


def _before(values: Floats, runs: Ints) -> Floats:
    """The sum of the earlier values in each one's run. No value is negative."""
    earlier = values.cumsum() - values
    starts = np.diff(runs, prepend=-1) != 0
    return np.asarray(earlier - np.maximum.accumulate(np.where(starts, earlier, 0.0)))


def _rising_pairs(level: Ints, lower: Floats, higher: Floats) -> float:
    """Σ lower_i × higher_j over i < j with level_i < level_j.

    Each pair is counted at the highest bit in which its levels differ, in O(n) a bit.
    """
    total = 0.0
    for bit in reversed(range(int(level.max()).bit_length())):
        high = (level >> bit & 1).astype(bool)
        total += (higher * high) @ _before(lower * ~high, level >> bit + 1)
        order = np.argsort(high, kind="stable")
        level, lower, higher = level[order], lower[order], higher[order]
    return total
