"""Averages and predictions over the rows of every imputed copy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import Prediction
from glmkit.families.slots import Predictors
from glmkit.inference.wald import table_in_range, wald_table
from glmkit.model import Estimates, Model
from glmkit.variances.rubin import pooled_estimates


@np.errstate(all="ignore")
def blank_prediction(model: Estimates, kind: str, times: Floats | None = None) -> Prediction:
    """A prediction for no rows, which still has its labels and its valid range."""
    empty, named = np.zeros(0), dict.fromkeys(model.likelihood.layout.named, np.zeros(1))
    no_rows = Predictors(empty, np.zeros(model.likelihood.equations), named, trials=empty)
    return model.family.predict(kind, no_rows, times)


def pooled_table(model: Model, tables: Sequence[pd.DataFrame], level: float) -> pd.DataFrame:
    """Rubin's rules for a Wald table from each copy."""
    if not all(table.index.equals(tables[0].index) for table in tables):
        raise GlmkitError("The variable's values differ between the copies. Choose some with at=.")
    estimates, errors = (np.array([t[name] for t in tables]) for name in ("estimate", "std_error"))
    pairs = zip(model.copies, tables, strict=True)
    df = np.array([t.get("df", np.full(len(t), copy.variance.df)) for copy, t in pairs])
    with np.errstate(all="ignore"):
        estimate, error, df, fraction = pooled_estimates(estimates, errors, df)
    return wald_table(estimate, error, tables[0].index, level, df, fraction)


def pooled_predictions(
    model: Model, each: Iterable[Any], kind: str, interval: str | None, level: float, at: Any
) -> Any:
    """Rubin's rules for predictions that need more than the parameters, such as a copy's rows."""
    if kind == "class" or interval == "prediction":
        raise GlmkitError(
            "Classes and prediction intervals are not averaged over the copies. Pass new data and, "
            "with random effects, random='average'."
        )
    first, *others = tables = list(each)
    if not isinstance(first, pd.DataFrame | pd.Series):
        raise GlmkitError("The copies' predictions are not averaged on Dask. Pass new data.")
    if not all(table.index.equals(first.index) for table in others):
        raise GlmkitError("The copies' fits used different rows. To predict, pass new data.")
    if interval is None:
        result = sum(others, first) / len(tables)
    else:
        # A row's own degrees of freedom are not at hand, so it gets the fewest of any coefficient.
        fewest = np.fmin.reduce(np.ravel([copy.df for copy in model.copies]))
        table = pooled_table(model, [table.assign(df=fewest) for table in tables], level)
        valid_range = blank_prediction(model, kind, at).valid_range
        result = table_in_range(table, valid_range, level, fewest)[first.columns]
    result.attrs = first.attrs
    return result
