"""A fit's tables: `tidy`, `summary` and `compare`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Bools
from glmkit.errors import GlmkitError
from glmkit.families.slots import Part
from glmkit.formula import Term
from glmkit.inference.models.coefficients import as_names
from glmkit.inference.models.model import Model
from glmkit.inference.models.overview import least_squares_statistics, status_notes
from glmkit.inference.wald import wald_table
from glmkit.report.compare import ComparedFit, Comparison, comparison
from glmkit.report.document import Document
from glmkit.report.summary import CoefficientSection, FitStatistics, Summary, brief
from glmkit.report.tests import INFINITE_NOTE
from glmkit.result.intervals import Intervals

_ESTIMATES = ["estimate", "conf_low", "conf_high"]
_BASIS = re.compile(r"(\w+::)?(ns|bs|poly)\(")
_BASIS_NOTE = (
    "The coefficients of a spline or polynomial describe a curve together, and none is a ratio by "
    "itself. plot.effect() draws the curve, and means() compares points on it."
)


class Summaries(Intervals):
    def tidy(
        self,
        exponentiate: bool = False,
        level: float = 0.95,
        ci: str = "wald",
        *,
        terms: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """`estimate`, `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`.

        `ci` is `"wald"` or `"profile"`. `exponentiate` gives exp(β) and its limits for the slopes,
        and for a single intercept; thresholds and the other columns stay as they are.
        `terms` names the terms or coefficients wanted. In R: `broom::tidy(m, conf.int = TRUE)`.

        >>> import glmkit as gk
        >>> m = gk.fit("low ~ smoke", gk.datasets.load("birthwt"), "binomial")
        >>> m.tidy(exponentiate=True).loc["smoke", ["estimate", "p_value"]].round(3).tolist()
        [2.022, 0.028]
        """
        model, coefficients = self._model, self._model.coefficients
        table = wald_table(model.coef, model.se, coefficients.names, level, model.wald_df)
        chosen = coefficients.chosen(terms := None if terms is None else as_names(terms))
        table = table if terms is None else table.take(chosen)
        if ci != "wald":
            table[["conf_low", "conf_high"]] = self.confint(level, ci, terms=terms).to_numpy()
        if exponentiate:
            ratios = ~(coefficients.is_intercept[chosen] & model.family.has_thresholds)
            with np.errstate(over="ignore"):
                table.loc[ratios, _ESTIMATES] = np.exp(table.loc[ratios, _ESTIMATES].to_numpy())
        return table

    def summary(self, exponentiate: bool = False) -> Summary:
        """The call, the model's equation, the coefficients and the fit statistics.

        It prints as text, shows as HTML in a notebook, and has `to_markdown`, `to_latex` and
        `to_html`. `exponentiate` shows the slopes as ratios with intervals. In R: `summary(m)`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp", gk.datasets.load("wine"), "cumulative")
        >>> "logit(P(rating <= k)) = alpha_k - x*beta" in str(m.summary())
        True
        """
        return self._summary(exponentiate, name_rows=True)

    def _summary(self, exponentiate: bool, *, name_rows: bool) -> Summary:
        model = self._model
        description, remarks = model.description, status_notes(model, name_rows=name_rows)
        return Summary(
            self._call(),
            description.title,
            description.equations,
            description.direction,
            list(_sections(model, self.tidy(), exponentiate)),
            "z" if math.isinf(model.wald_df) else "t",
            _statistics(model),
            [*description.notes, *_method_notes(model, exponentiate), *remarks],
        )

    def _call(self) -> str:
        shown = [_quoted(self.formula), "data", f"family={self.family!r}".replace("'", '"')]
        given = {k: v for k, v in self._arguments.items() if k not in ("family", "env")}
        shown += [f"{name}={_shown(name, value)}" for name, value in given.items()]
        return f"fit({', '.join(shown)})"

    def _brief(self) -> Document:
        model = self._model
        statistics = FitStatistics(
            nobs=model.nobs,
            deviance=model.deviance if model.has_deviance else None,
            df_residual=model.df_residual,
            aic=self.aic if model.has_likelihood else None,
            dropped=model.spec.dropped,
        )
        notes = status_notes(model)
        title, event = model.description.title, model.description.event
        return brief(self._call(), title, self.coef, statistics, notes, event)

    def __repr__(self) -> str:
        return repr(self._brief())

    def _repr_html_(self) -> str:
        return self._brief().to_html()


def _quoted(text: str) -> str:
    """A Python literal, in double quotes unless the text holds some."""
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


def _shown(name: str, value: Any) -> str:
    if isinstance(value, str):
        return _quoted(value)
    return repr(value).replace("'", '"') if name == "correlation" else "[...]"


def _is_basis(term: Term) -> bool:
    trends = any(f"{factor}.L" in term.columns[0] for factor in term.factors if term.columns)
    return trends or any(map(_BASIS.match, term.covariates))


def in_basis(model: Model) -> Bools:
    """The coefficients of splines, polynomials and an ordered factor's polynomial contrasts."""
    return np.array(list(map(_is_basis, model.spec.terms)), bool)[model.coefficients.term]


def _ratio_notes(model: Model) -> Iterator[str]:
    if in_basis(model).any():
        yield _BASIS_NOTE
    slopes = model.coef[model.finite & ~model.coefficients.is_intercept]
    if (np.abs(slopes) > math.log(np.finfo(float).max)).any():
        yield "A ratio too extreme to compute is shown as Inf or 0. Rescale its predictor."


def _sections(
    model: Model, table: pd.DataFrame, exponentiate: bool
) -> Iterator[CoefficientSection]:
    coefficients, family = model.coefficients, model.family
    ratio = (model.description.ratio or "exp(Estimate)") if exponentiate else None

    def section(title: str, rows: Any, ratio: str | None) -> CoefficientSection:
        frame = table[rows & ~coefficients.is_intercept] if ratio else table[rows]
        if ratio:
            frame = _exponentiated(frame)
        return CoefficientSection(
            title, frame, ratio=ratio, aliased=int(coefficients.aliased[rows].sum())
        )

    thresholds = coefficients.is_intercept & family.has_thresholds
    basis = in_basis(model) & exponentiate
    location = (coefficients.part != Part.SCALE) & ~thresholds & ~basis
    if family.categorical and not family.has_thresholds:
        for k, outcome in enumerate(family.equations):
            yield section(f"Outcome {outcome}", location & (coefficients.equation == k), ratio)
    else:
        yield section("Coefficients", location, ratio)
    if exponentiate and family.proportional_hazards:
        yield CoefficientSection("As hazards", hazard_ratios(model), ratio="Hazard ratio")
    if family.scale_formula:
        title = "Scale coefficients" if ratio else "Scale coefficients (log scale)"
        yield section(title, (coefficients.part == Part.SCALE) & ~basis, ratio and "Scale ratio")
    if basis.any():
        yield section("Spline and polynomial coefficients", basis, None)
    if family.has_thresholds:
        yield CoefficientSection("Thresholds", table[thresholds], tests=False)
    for name, (estimate, error) in model.ancillary.items():
        row = wald_table(np.array([estimate]), np.array([error]), [name], 0.95)
        yield CoefficientSection("Distribution", row.assign(statistic=np.nan), tests=False)


def _exponentiated(frame: pd.DataFrame) -> pd.DataFrame:
    with np.errstate(over="ignore"):
        return frame.assign(**{name: np.exp(frame[name]) for name in _ESTIMATES})


def hazard_ratios(model: Model, level: float = 0.95) -> pd.DataFrame:
    """exp(−β / scale) for each slope, with limits by the delta method on the log scale."""
    slopes = np.flatnonzero(~model.coefficients.is_intercept & ~in_basis(model))
    scale = model.ancillary["scale"][0] if model.ancillary else 1.0
    log_ratios, gradients = (
        -model.coef[slopes] / scale,
        -model.coefficients.gradients(slopes) / scale,
    )
    if model.ancillary:
        gradients[:, -1] = -np.where(model.finite[slopes], log_ratios, 0)
    errors = np.where(model.finite[slopes], np.sqrt(model.covariance.variances(gradients)), np.nan)
    return _exponentiated(wald_table(log_ratios, errors, model.coefficients.names[slopes], level))


def _statistics(model: Model) -> FitStatistics:
    family = model.family
    fields: dict[str, Any] = {"nobs": model.nobs, "df_residual": model.df_residual}
    if family.has_variance_function and not family.least_squares:
        fields |= {"dispersion": model.dispersion, "dispersion_label": family.name}
    if model.has_deviance:
        fields |= {"deviance": model.deviance, "null_deviance": model.null_deviance}
        fields |= {"df_null": model.df_null, "aic": model.criterion(2)}
        fields |= {"bic": model.criterion(math.log(model.nobs))}
        if family.least_squares:
            fields |= least_squares_statistics(model)
            if _lacks_clusters_for_f(model):
                fields.pop("f_test", None)
        if not family.has_variance_function:
            fields["loglik"] = model.loglik
    iterations = None if family.least_squares else model.maximum.iterations
    return FitStatistics(
        **fields | model.extra_statistics, dropped=model.spec.dropped, iterations=iterations
    )


def _lacks_clusters_for_f(model: Model) -> bool:
    if not (model.sandwich and model.family.least_squares and model.has_deviance):
        return False
    from glmkit.inference.sandwich.capacity import largest_df

    slopes = model.finite & ~model.coefficients.is_intercept
    return int(slopes.sum()) > largest_df(model)


def _method_notes(model: Model, exponentiate: bool) -> Iterator[str]:
    if exponentiate:
        yield "The limits are Wald limits." + (
            ""
            if model.description.ratio
            else " In this model exp(Estimate) is not a ratio of odds."
        )
        yield from _ratio_notes(model)
        if np.isinf(model.coef).any():
            yield INFINITE_NOTE
    if model.family.categorical and model.cases != model.nobs:
        yield f"With their counts and weights, the rows stand for {model.cases:,.8g} responses."
    if _lacks_clusters_for_f(model):
        yield "There are too few clusters for an F test of all the slopes."
    if model.method == "firth":
        yield (
            "Firth's bias reduction: the estimates maximise the penalised likelihood. confint() "
            "and drop1() give penalised intervals and tests, which are better than Wald's here."
        )
    if model.sandwich:
        yield f"Standard errors: {model.sandwich.description}."
    elif model.information != model.family.default_information:
        yield f"Standard errors: {model.information} information."


def compare(
    fits: Mapping[str, Summaries],
    exponentiate: bool = False,
    level: float = 0.95,
    ci: str = "wald",
    *,
    terms: str | Iterable[str] | None = None,
) -> Comparison:
    """Set fits side by side: estimates or ratios with intervals, and fit statistics.

    `terms` names the terms or coefficients to show. In R: `modelsummary::modelsummary(list(...))`.

    >>> import glmkit as gk
    >>> crude = gk.fit("low ~ smoke", gk.datasets.load("birthwt"), "binomial")
    >>> table = gk.compare({"Crude": crude, "Adjusted": crude.update(". ~ . + race")}, True)
    >>> table.frame.loc[("Adjusted", "smoke"), "estimate"].round(2).item()
    3.05
    """
    if not isinstance(fits, Mapping) or not all(isinstance(f, Summaries) for f in fits.values()):
        raise GlmkitError('compare takes a dict of fits by label: {"Crude": m0, "Adjusted": m1}.')
    models, names = (
        [fit._model for fit in fits.values()],
        None if terms is None else as_names(terms),
    )
    for name in names or ():
        if models and not any(len(model.coefficients.matching(name)) for model in models):
            models[-1].coefficients.chosen(name)
    notes = []
    if len({(model.spec.response.name, model.nobs, model.family.discrete) for model in models}) > 1:
        notes.append(
            "These fits model different responses or rows, so their deviances, log-likelihoods, "
            "AIC and BIC cannot be compared."
        )
    labels_by_note: dict[str, list[str]] = {}
    for label, model in zip(fits, models, strict=True):
        for note in _comparison_notes(model, exponentiate):
            labels_by_note.setdefault(note, []).append(str(label))
    notes += [f"{', '.join(labels)}: {note}" for note, labels in labels_by_note.items()]
    columns = {label: _compared(fit, level, ci, names) for label, fit in fits.items()}
    return comparison(columns, exponentiate, notes)


def _comparison_notes(model: Model, exponentiate: bool) -> Iterator[str]:
    if model.family.categorical:
        yield model.description.direction
    if model.sandwich:
        yield f"intervals and stars use the {model.sandwich.description}."
    if exponentiate:
        yield from _ratio_notes(model)
    if np.isinf(model.coef).any():
        yield INFINITE_NOTE


def _compared(fit: Summaries, level: float, ci: str, names: list[str] | None) -> ComparedFit:
    model = fit._model
    coefficients, spec = model.coefficients, model.spec
    slopes = np.flatnonzero(~coefficients.is_intercept)
    labels = [spec.terms[k].label for k in coefficients.term[slopes]]
    terms = dict(zip(coefficients.names[slopes], labels, strict=True))
    references = {}
    for term in spec.terms:
        if term.factors and len(term.variables) == 1:
            baseline = np.flatnonzero(~term.coding.any(axis=1))
            if len(baseline) == 1 and set(np.unique(term.coding)) == {0, 1}:
                references[term.label] = spec.levels[term.factors[0]][baseline[0]]
    statistics = _statistics(model)
    if model.has_likelihood:
        statistics = replace(statistics, loglik=model.loglik)
    ratio = model.description.ratio or "exp(Estimate)"
    own = names and [name for name in names if len(coefficients.matching(name))]
    table, bases = (
        fit.tidy(False, level, ci, terms=own),
        [t.label for t in spec.terms if _is_basis(t)],
    )
    return ComparedFit(
        table, terms, references, statistics, ratio, level, bases, model.description.event
    )
