"""`fit`, and the `Fit` that it returns."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from formulaic import Formula

from glmkit.errors import (
    DataError,
    FormulaError,
    GlmkitError,
    GlmkitWarning,
    require_choice,
    require_whole,
)
from glmkit.families import resolve_family
from glmkit.families.base import Family
from glmkit.formula import build_model, update_formula
from glmkit.frames import Blocks, Frame, read_frame
from glmkit.frames.threads import holding_threads_for
from glmkit.model import Model
from glmkit.objectives.base import Options
from glmkit.objectives.correlation import Correlation
from glmkit.pipeline import LearntFormula, estimate
from glmkit.result.checks import Checks
from glmkit.result.paper import Paper
from glmkit.result.predictions import Predictions
from glmkit.result.special import Special
from glmkit.result.summaries import Summaries
from glmkit.result.tests import Testing
from glmkit.result.validation import Validation
from glmkit.saving import document, files
from glmkit.variances.sandwich import Estimator
from glmkit.variances.survey import Sample, Survey

_ARGUMENTS = (
    "weights",
    "freq",
    "offset",
    "subset",
    "information",
    "method",
    "quadrature",
    "correlation",
    "design",
    "env",
)


class Fit(Summaries, Validation, Paper, Testing, Predictions, Checks, Special):
    """A fitted model, of any family. `glmkit.fit` makes one.

    Later edits to the data do not reach it. `save` writes it without its rows. A pickle also holds
    the columns that the model uses, and no others.
    """

    def update(self, formula: str | Formula | None = None, **arguments: Any) -> Fit:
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
        if self._estimates.variance.imputations:
            raise GlmkitError("A saved fit holds no rows. Fit each imputed copy, and pool again.")
        given = {"data": self._data, **self._arguments, **arguments}
        if given["data"] is None:
            raise GlmkitError("This needs the rows, and a saved fit holds none. Pass data=.")
        for name, value in self._arguments.items():
            if value is None and name not in arguments:
                raise GlmkitError(
                    f"{name} had a value for each of the rows, and a saved fit holds none. "
                    f"Pass {name}= again."
                )
        estimator = (
            None if arguments.get("correlation") or arguments.get("design") else self._estimator
        )
        if estimator and any(g.labels is not None and not g.labels for g in estimator.groupings):
            raise GlmkitError(
                "cluster had a label for each of the rows, and a saved fit holds none. "
                "Fit the model afresh, and call robust(cluster=...)."
            )
        new = fit(formula, **{name: value for name, value in given.items() if value is not None})
        return new._robust(replace(estimator, env=given.get("env"))) if estimator else new

    def __copy__(self) -> Fit:
        return self

    def __deepcopy__(self, memo: object) -> Fit:
        return self

    def save(
        self,
        path: str | PathLike[str],
        groups: bool = True,
        *,
        baseline: bool = True,
        exact: bool = False,
    ) -> Path:
        """Write the model, without its rows, as a JSON file that `load` reads. In R: `saveRDS`.

        `groups=False` leaves out the labels and effects of groups, which prediction needs.
        `baseline=False` leaves out a Cox model's baseline hazard, which has a step for each event.
        `exact=True` keeps all that predictions and their intervals need, even where it shows rows.

        >>> import glmkit as gk, tempfile
        >>> m = gk.fit("Volume ~ Girth", gk.datasets.load("trees"))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gk.load(m.save(f"{folder}/trees.json")).predict({"Girth": [12]}).round(1).item()
        23.8
        """
        saved = document.written(
            self._model,
            self._arguments,
            self._estimator,
            groups=groups,
            baseline=baseline,
            exact=exact,
        )
        return files.write(path, saved)

    def __reduce__(self) -> tuple[Any, ...]:
        model, data, estimator = self._estimates, self._data, self._estimator
        rows = (
            document.rows_used(model, data, self._arguments, estimator)
            if data and data.in_memory
            else None
        )
        saved = document.written(
            model, self._arguments, estimator, exact=True, pickling=True, complete=rows is None
        )
        return restore, (saved, document.left_out(self._arguments), rows)


def load(path: str | PathLike[str], env: Mapping[str, Any] | None = None) -> Fit:
    """Read a model that `Fit.save` wrote. No code in the file is run. In R: `readRDS`.

    It prints, predicts new data and gives Wald results. `env` gives the formula's functions again.
    """
    return restore(files.read(path), {} if env is None else {"env": env})


def restore(
    saved: Mapping[str, Any], arguments: Mapping[str, Any], rows: Mapping[str, Any] | None = None
) -> Fit:
    """What unpickling calls: with a saved model, the arrays and `env` given to `fit`, and the
    columns used. It is public so that a pickle outlives a release."""
    model, given, estimator = document.read(saved, arguments.get("env"))
    given |= arguments
    if rows is None:
        return Fit(model, None, given, estimator)
    estimator = estimator and document.with_clusters(estimator, rows["clusters"], given.get("env"))
    data = read_frame(rows["data"])

    def refit() -> Model:
        return fitted_again(model.spec.formula, data, given, estimator)._model

    # Under separation the rows are needed to name them, and to tell which predictions are open.
    if model.separation:
        return Fit(refit(), data, given, estimator)
    return Fit(model, data, given, estimator, refit)


restore.__module__ = "glmkit"


def upgrade_pickle(path: str | PathLike[str]) -> Any:
    """Open a pickle that release 0.1.0 made of a fit, or of a list or dict of fits.

    Each is fitted again, to the same estimates and errors. A fit to a Dask frame has no rows, and
    is like a loaded one. Any pickle can run code, so open only those that you trust.
    """
    from glmkit.saving import upgrade

    return upgrade.read(path, Fit, fitted_again)


def fitted_again(formula: str, data: Any, arguments: Any, estimator: Estimator | None) -> Fit:
    """Without the warnings, which the first fit has given."""
    with warnings.catch_warnings(action="ignore", category=GlmkitWarning):
        fitted = fit(formula, data, **arguments)
        return fitted._robust(estimator) if estimator else fitted


def fit(
    formula: str | Formula,
    data: Any,
    family: str | Family | Callable[[], Family] = "gaussian",
    *,
    weights: Any = None,
    freq: Any = None,
    offset: Any = None,
    subset: Any = None,
    information: str | None = None,
    method: str | None = None,
    quadrature: int | None = None,
    correlation: Correlation | None = None,
    design: Survey | Literal["model"] | None = None,
    env: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit a model by maximum likelihood. In R: `glm`, `clm`, `multinom`, `glm.nb`, `survreg`.

    `formula` is an R formula, and `data` a pandas, Polars, Arrow or Dask frame or a mapping of
    columns. `weights`, `freq`, `offset` and `subset` take an array or an expression in the data.
    `weights` are prior weights, and `freq` says how many identical rows a row stands for.
    `information`, `"expected"` or `"observed"`, affects standard errors only. `method="firth"`
    reduces bias. With random effects, such as `(1 | id)`, a linear model is fitted by `"reml"`
    unless `method="ml"`, and `quadrature` fixes the number of points for other families.
    `correlation` asks for GEE, and `design` for a survey's errors. `env` holds
    further values and functions.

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
            "method is 'ml', 'reml' or 'firth'."
        )
    if method is not None:
        require_choice("method", method, ["ml", "reml", "firth"])
    if quadrature is not None:
        require_whole("quadrature", quadrature, 1, 200)
    if information is not None:
        require_choice("information", information, ["expected", "observed"])
    if not isinstance(correlation, Correlation | None):
        raise GlmkitError(
            "correlation takes gk.independent('id'), gk.exchangeable('id'), gk.ar1('id', 'time') "
            "or gk.unstructured('id', 'time'), with the names of your columns."
        )
    frames = read_frame(data)
    sample = _sample(design, frames, env, weights is not None or freq is not None)
    spec, rows = build_model(
        formula,
        frames,
        env=env,
        weights=sample.weights(frames) if isinstance(sample, Sample) else weights,
        freq=freq,
        offset=offset,
        subset=subset,
        predictors={p.name: (p.formula, p.intercept) for p in family.predictors if p.formula},
        groups=correlation.groups if correlation else None,
        categorical_response=bool(family.categories),
        force_intercept=bool(family.ordered),
        baseline=bool(family.partial),
    )
    if not spec.response.name:
        raise FormulaError(f"The formula has no response. Write it as 'y {spec.formula.strip()}'.")
    options = Options(information, method, correlation, quadrature)
    with holding_threads_for(spec.rows_used):
        like = formula.encoder if isinstance(formula, LearntFormula) else None
        model = estimate(spec, rows, family, options, sample, env, like)
    given = (weights, freq, offset, subset, information, method, quadrature)
    named = zip(_ARGUMENTS, (*given, correlation, design, env), strict=True)
    # Copies, so that later edits to an array do not reach `update`.
    arguments = {name: copy.copy(value) for name, value in named if value is not None}
    return Fit(model, frames, {"family": family, **arguments})


def _sample(
    design: Any, frames: Blocks[Frame], env: Mapping[str, Any] | None, weighted: bool
) -> Sample | Literal["model"] | None:
    if design is None:
        return None
    if not isinstance(design, Survey):
        if isinstance(design, str) and design == "model":
            return "model"
        raise GlmkitError(
            "design takes gk.survey(weights, strata, clusters, fpc), with the names of your "
            "columns, or 'model' to keep the model's own variance."
        )
    if weighted:
        raise GlmkitError(
            "With design=, each row is one respondent and the weights belong to the design. Leave "
            "out weights= and freq=, and write gk.survey(weights=...)."
        )
    return design.learn(frames, env)
