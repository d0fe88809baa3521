"""`fit`, and the `Fit` that it returns."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from glmkit.errors import DataError, FormulaError, GlmkitError, require_choice
from glmkit.families import resolve_family
from glmkit.families.base import Family
from glmkit.formula import build_model, update_formula
from glmkit.frames import read_frame
from glmkit.frames.threads import holding_threads_for
from glmkit.objectives.base import Options
from glmkit.objectives.correlation import Correlation
from glmkit.objectives.statistics import Statistics
from glmkit.pipeline import estimate
from glmkit.result.checks import Checks
from glmkit.result.parallel import ParallelCheck
from glmkit.result.predictions import Predictions
from glmkit.result.special import Special
from glmkit.result.summaries import Summaries
from glmkit.result.tests import Testing

_ARGUMENTS = ("weights", "freq", "offset", "subset", "information", "method", "correlation", "env")


class Fit(Summaries, Testing, ParallelCheck, Predictions, Checks, Special):
    """A fitted model, of any family. `glmkit.fit` makes one.

    Later edits to the data do not reach it. It pickles, for the same version of glmkit, with the
    columns that the model uses and no others.
    """

    def update(self, formula: str | None = None, **arguments: Any) -> Fit:
        """Fit again with changes. In the formula, `.` is the same side of the old one.

        A robust fit stays robust. In R: `update(m, formula, ...)`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
        >>> m.update(". ~ . - contact", family=gk.cumulative("probit")).formula
        'rating ~ temp'
        """
        for name in arguments:
            require_choice("argument", name, ["data", "family", *_ARGUMENTS])
        formula = self.formula if formula is None else update_formula(self.formula, formula)
        given = {"data": self._data, **self._arguments, **arguments}
        if given["data"] is None:
            raise GlmkitError("This needs the rows, and a saved fit holds none. Pass data=.")
        new = fit(formula, **{name: value for name, value in given.items() if value is not None})
        stays_robust = self._estimator and not arguments.get("correlation")
        return new._robust(self._estimator) if stays_robust and self._estimator else new

    def __copy__(self) -> Fit:
        return self

    def __deepcopy__(self, memo: object) -> Fit:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        model, data = self._model, self._data
        if data is None or not data.in_memory:
            rowless = replace(model, stats=Statistics.known(model.stats.saved()), fitted=None)
            return Fit, (rowless, None, self._arguments, self._estimator)
        used = list(model.spec.columns_used)
        if self._estimator:
            used += self._estimator.columns(data.peek(lambda frame: frame.names))
        trimmed = data.map(lambda frame: frame.select(used))
        return _fitted_again, (self.formula, trimmed, self._arguments, self._estimator)


def _fitted_again(formula: str, data: Any, arguments: Any, estimator: Any) -> Fit:
    fitted = fit(formula, data, **arguments)
    return fitted._robust(estimator) if estimator else fitted


def fit(
    formula: str,
    data: Any,
    family: str | Family | Callable[[], Family] = "gaussian",
    *,
    weights: Any = None,
    freq: Any = None,
    offset: Any = None,
    subset: Any = None,
    information: str | None = None,
    method: str = "ml",
    correlation: Correlation | None = None,
    env: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit a model by maximum likelihood. In R: `glm`, `clm`, `multinom`, `glm.nb`, `survreg`.

    `formula` is an R formula, and `data` a pandas, Polars, Arrow or Dask frame or a mapping of
    columns. `weights`, `freq`, `offset` and `subset` take an array or an expression in the data.
    `weights` are prior weights, and `freq` says how many identical rows a row stands for.
    `information`, `"expected"` or `"observed"`, affects standard errors only. `method="firth"`
    reduces bias. `correlation` asks for GEE. `env` holds further values and functions.

    >>> import glmkit as gk
    >>> m = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), family="cumulative")
    >>> m.coef[["tempwarm", "contactyes"]].round(3).tolist()
    [2.503, 1.528]
    """
    if isinstance(data, str | Family) or (callable(data) and not hasattr(data, "columns")):
        raise DataError(
            "The data come second, as a data frame, and the family third: "
            "fit(formula, data, family). Read a file first, as with pandas.read_csv."
        )
    family = resolve_family(family)
    if method in ("logistic", "logit", "probit", "cloglog", "loglog", "cauchit"):
        link = "logit" if method == "logistic" else method
        raise GlmkitError(
            f"The link belongs to the family, as in family=gk.cumulative({link!r}). "
            "method is 'ml' or 'firth'."
        )
    require_choice("method", method, ["ml", "firth"])
    if information is not None:
        require_choice("information", information, ["expected", "observed"])
    if not isinstance(correlation, Correlation | None):
        raise GlmkitError(
            "correlation takes gk.independent('id'), gk.exchangeable('id'), gk.ar1('id', 'time') "
            "or gk.unstructured('id', 'time'), with the names of your columns."
        )
    frames = read_frame(data)
    spec, rows = build_model(
        formula,
        frames,
        env=env,
        weights=weights,
        freq=freq,
        offset=offset,
        subset=subset,
        predictors={p.name: (p.formula, p.intercept) for p in family.predictors if p.formula},
        groups=correlation.groups if correlation else None,
        categorical_response=bool(family.categories),
        force_intercept=bool(family.ordered),
    )
    if not spec.response.name:
        raise FormulaError(f"The formula has no response. Write it as 'y {formula.strip()}'.")
    options = Options(information or family.default_information, method, correlation)
    with holding_threads_for(spec.rows_used):
        model = estimate(spec, rows, family, options)
    given = (weights, freq, offset, subset, information, None if method == "ml" else method)
    named = zip(_ARGUMENTS, (*given, correlation, env), strict=True)
    # Copies, so that later edits to an array do not reach `update`.
    arguments = {name: copy.copy(value) for name, value in named if value is not None}
    return Fit(model, frames, {"family": family, **arguments})
