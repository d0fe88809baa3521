"""One row of statistics on how well a model fits and discriminates."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from glmkit.frames.results import table_of
from glmkit.inference.checks.concordance import concordance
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
        "bic": stats.bic,
        "dispersion": stats.dispersion,
    }
    row |= measures(model)
    return table_of({name: [value] for name, value in row.items()}, pd.RangeIndex(1))


def measures(model: Model) -> dict[str, float]:
    return dict(zip(_OPTIONAL, _measures(model), strict=True))


def _measures(model: Model) -> list[float]:
    """Those of a pooled model are the means of its copies'."""
    if model.variance.imputations:
        each = map(_measures, model.copies)
        return list(model.remember("measures", lambda: np.mean([*each], axis=0)))
    stats = model.stats
    found = {"concordance": concordance(model)}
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
        smooth = model.stats.smooths
        plain = model.objective.unpenalised(model.params, None) if smooth else model.solution
        gain = plain.value - maximise(model.objective.without_predictors()).value
    if family.categories or (family.binary and family.moments):
        loglik = model.solution.total(lambda y, eta: family.derivatives(y, eta).loglik)
        count = model.blocks.sum(lambda block: block.all_weights.sum())
    null = loglik - gain
    if not null < 0:
        return {}
    nagelkerke = np.expm1(-2 * gain / count) / np.expm1(2 * null / count)
    return {"mcfadden": gain / -null, "nagelkerke": float(nagelkerke)}
