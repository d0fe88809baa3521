"""A fit's tables: `tidy`, `summary` and `compare`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats
from glmkit.design.coefficients import as_list, term_label
from glmkit.errors import GlmkitError
from glmkit.formula import Term
from glmkit.frames.results import table_of
from glmkit.inference.checks.glance import glance
from glmkit.inference.overview import least_squares_statistics, overall_test, status_notes
from glmkit.inference.wald import LIMITS, delta_table, exponentiated, wald_columns
from glmkit.model import Estimates
from glmkit.report.compare import ComparedFit, Comparison, comparison
from glmkit.report.document import Document
from glmkit.report.labels import Labels
from glmkit.report.summary import CoefficientSection, FitStatistics, Summary, brief
from glmkit.report.tests import INFINITE_NOTE
from glmkit.result.intervals import Intervals
from glmkit.result.random import random_blocks
from glmkit.result.smooths import smooth_notes, smooth_tables, smooths_in_brief

_BASIS = re.compile(r"(\w+::)?(ns|bs|rcs|poly)\(")
_BASIS_NOTE = (
    "The coefficients of a spline or polynomial describe a curve together, and none is a ratio by "
    "itself. plot.effect() draws the curve, and contrast() compares points on it."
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
        coefficients = self._estimates.coefficients
        table = table_of(_tidy_columns(self._estimates, level), coefficients.names)
        chosen = coefficients.chosen(terms := None if terms is None else as_list(terms))
        table = table if terms is None else table.take(chosen)
        if ci != "wald":
            table[["conf_low", "conf_high"]] = self.confint(level, ci, terms=terms).to_numpy()
        if exponentiate:
            ratios = ~coefficients.is_threshold[chosen]
            table.loc[ratios] = exponentiated(table).to_numpy()[ratios]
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
        model = self._estimates
        description, remarks = model.stats.description, status_notes(model, name_rows=name_rows)
        return Summary(
            self._call(),
            description.title,
            description.equations,
            description.direction,
            list(_sections(model, exponentiate)),
            "z" if math.isinf(model.variance.df) else "t",
            replace(_statistics(model), **self._discrimination()),
            [
                *description.notes,
                *_method_notes(model, exponentiate),
                *smooth_notes(model),
                *remarks,
            ],
            list(random_blocks(model)),
            list(smooth_tables(model)),
        )

    def _discrimination(self) -> dict[str, Any]:
        """A Cox model has these in the place of deviances."""
        if not self.family.partial:
            return {}
        concordance = glance(self._model).concordance.item()
        return {"concordance": concordance, "overall": overall_test(self._estimates)}

    def _call(self) -> str:
        shown = [_quoted(self.formula), "data", f"family={self.family!r}".replace("'", '"')]
        given = {k: v for k, v in self._arguments.items() if k not in ("family", "env")}
        shown += [f"{name}={_shown(name, value)}" for name, value in given.items()]
        call = f"fit({', '.join(shown)})"
        return f"pool({call} for data in copies)" if self._estimates.variance.imputations else call

    def _brief(self) -> Document:
        model = self._estimates
        statistics = FitStatistics(
            nobs=model.stats.nobs,
            events=model.stats.event_count,
            deviance=model.stats.deviance
            if model.stats.has_deviance and not model.family.partial
            else None,
            df_residual=round(model.stats.df_residual, 2),
            aic=self.aic if model.stats.has_likelihood else None,
            dropped=model.spec.dropped,
        )
        if model.spec.random:
            statistics = replace(_statistics(model), iterations=None)
        notes = status_notes(model)
        title, event = model.stats.description.title, model.stats.description.event
        others = [*random_blocks(model), *smooth_tables(model, tests=False)]
        coef = self.coef[model.coefficients.parametric]
        return brief(self._call(), title, coef, statistics, notes, event, others)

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
    written_out = name in ("correlation", "design", "quadrature")
    return repr(value).replace("'", '"') if written_out else "[...]"


def _is_basis(term: Term) -> bool:
    trends = any(f"{factor}.L" in term.columns[0] for factor in term.factors if term.columns)
    return trends or bool(term.smooth) or any(map(_BASIS.match, term.covariates))


def in_basis(model: Estimates) -> Bools:
    """The coefficients of splines, polynomials and an ordered factor's polynomial contrasts."""
    return np.array(list(map(_is_basis, model.spec.terms)), bool)[model.coefficients.term]


def _ratio_notes(model: Estimates) -> Iterator[str]:
    if (in_basis(model) & model.coefficients.parametric).any():
        yield _BASIS_NOTE
    slopes = model.coef[model.finite & ~model.coefficients.is_intercept]
    if (np.abs(slopes) > math.log(np.finfo(float).max)).any():
        yield "A ratio too extreme to compute is shown as Inf or 0. Rescale its predictor."


def _tidy_columns(model: Estimates, level: float = 0.95) -> dict[str, Floats]:
    fmi = model.variance.missing_information(model.coefficients.variances, model.df)
    return wald_columns(model.coef, model.se, level, model.df, fmi)


def _sections(model: Estimates, exponentiate: bool) -> Iterator[CoefficientSection]:
    coefficients, family, table = model.coefficients, model.family, _tidy_columns(model)
    ratio = (model.stats.description.ratio or "exp(Estimate)") if exponentiate else None

    def section(title: str, rows: Any, ratio: str | None, tests: bool = True) -> CoefficientSection:
        rows = rows & coefficients.parametric
        aliased = int(np.count_nonzero(coefficients.aliased[rows]))
        rows = rows & ~coefficients.is_intercept if ratio else rows
        columns = {name: values[rows] for name, values in table.items()}
        if ratio:
            with np.errstate(over="ignore"):
                columns |= {name: np.exp(columns[name]) for name in ("estimate", *LIMITS)}
        names = list(compress(coefficients.labels, rows))
        return CoefficientSection(title, names, columns, tests, ratio, aliased)

    thresholds, basis = coefficients.is_threshold, in_basis(model) & exponentiate
    named = np.array([bool(term.predictor) for term in model.spec.terms], bool)[coefficients.term]
    location = ~(named | thresholds | basis)
    if family.categories and not family.ordered:
        for k, outcome in enumerate(family.equations):
            yield section(f"Outcome {outcome}", location & (coefficients.equation == k), ratio)
    else:
        yield section("Coefficients", location, ratio)
    proportional = family.censored and family.censored.proportional_hazards
    if family.partial and not exponentiate:
        ratios = hazard_ratios(model).drop(columns="statistic")
        yield CoefficientSection.of("As ratios", ratios, tests=False, ratio="Hazard ratio")
    elif exponentiate and proportional and not family.partial:
        yield CoefficientSection.of("As hazards", hazard_ratios(model), ratio="Hazard ratio")
    for each in (predictor for predictor in family.predictors if predictor.formula):
        title = f"{each.name.capitalize()} coefficients" + f" ({each.link} scale)" * (not ratio)
        yield section(title, (coefficients.part == each.name) & ~basis, ratio and each.ratio_name)
    if basis.any():
        yield section("Spline and polynomial coefficients", basis, None)
    if family.ordered:
        yield section("Thresholds", thresholds, None, tests=False)
    shown = [constant.name for constant in family.ancillary]
    shown += ["dispersion"] * ("dispersion" in model.ancillary)
    if shown:
        yield CoefficientSection("Distribution", shown, model.ancillary_columns(shown), tests=False)


def hazard_ratios(model: Estimates, level: float = 0.95) -> pd.DataFrame:
    """exp(−β / scale) for each slope, with limits by the delta method on the log scale."""
    slopes = np.flatnonzero(~model.coefficients.is_intercept & ~in_basis(model))
    scale, gradient = model.ancillary.get("scale", (1.0, np.zeros(1)))
    scale = -1.0 if model.family.partial else scale
    log_ratios = -model.coef[slopes] / scale
    by_scale = np.where(model.finite[slopes], log_ratios, 0)[:, None] * gradient
    gradients = -(model.coefficients.gradients(slopes) + by_scale) / scale
    names = model.coefficients.names[slopes]
    return exponentiated(delta_table(model, log_ratios, gradients, names, level))


def _statistics(model: Estimates) -> FitStatistics:
    family = model.family
    if model.spec.random:
        stats = model.stats
        given: dict[str, Any] = (
            {"reml": stats.deviance}
            if model.method == "reml" and not stats.smooths
            else {"loglik": stats.loglik}
        )
        given |= {"aic": stats.criterion(2), "bic": stats.criterion(math.log(stats.nobs))}
        given = (given if stats.has_deviance else {}) | {"events": stats.event_count}
        return FitStatistics(**given, nobs=stats.nobs, dropped=model.spec.dropped)
    fields: dict[str, Any] = {"nobs": model.stats.nobs}
    fields["df_residual"] = round(model.stats.df_residual, 2)
    fields["events"] = model.stats.event_count
    if family.moments and not family.least_squares:
        fields |= {"dispersion": model.stats.dispersion, "dispersion_label": family.name}
    if model.stats.has_deviance:
        fields |= {"deviance": model.stats.deviance, "null_deviance": model.stats.null_deviance}
        fields |= {"df_null": model.stats.df_null, "aic": model.stats.criterion(2)}
        fields |= {"bic": model.stats.bic}
        if family.least_squares:
            fields |= least_squares_statistics(model)
        if not family.moments:
            fields["loglik"] = model.stats.loglik
    elif model.variance.imputations:
        fields |= least_squares_statistics(model) if family.least_squares else {}
    else:
        fields |= {"qic": model.stats.extras["qic"], "dispersion": model.stats.dispersion}
        fields["dispersion_label"] = None
    if family.partial:
        fields |= {"deviance": None, "null_deviance": None}
    iterations = None if family.least_squares else model.stats.iterations
    return FitStatistics(**fields, dropped=model.spec.dropped, iterations=iterations)


def _method_notes(model: Estimates, exponentiate: bool) -> Iterator[str]:
    stats = model.stats
    if exponentiate:
        caution = " In this model exp(Estimate) is not a ratio of odds."
        if model.spec.random and not model.family.least_squares:
            yield "A ratio compares rows whose groups have the same effects. means() averages."
        yield "The limits are Wald limits." + ("" if stats.description.ratio else caution)
        yield from _ratio_notes(model)
        if np.isinf(model.coef).any():
            yield INFINITE_NOTE
    if model.family.categories and not math.isclose(stats.cases, stats.nobs):
        yield f"With their counts and weights, the rows stand for {stats.cases:,.8g} responses."
    slopes = stats.df_null - stats.df_residual
    if model.family.least_squares and stats.has_deviance and slopes > model.variance.largest_test:
        yield "There are too few clusters for an F test of all the slopes."
    if model.variance.imputations:
        yield "FMI is the fraction of the information about a coefficient that is missing."
    elif model.method == "firth":
        yield (
            "Firth's bias reduction: the estimates maximise the penalised likelihood. confint() "
            "and drop1() give penalised intervals and tests, which are better than Wald's here."
        )
    if not model.variance.model_based:
        yield f"Standard errors: {model.variance.description}."
    elif model.variance.shows_df:
        yield "The t tests have Satterthwaite's degrees of freedom."
    elif model.information != model.family.default_information and not model.spec.random:
        yield f"Standard errors: {model.information} information."


def compare(
    fits: Mapping[str, Summaries],
    exponentiate: bool = False,
    level: float = 0.95,
    ci: str = "wald",
    *,
    terms: str | Iterable[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    digits: int | None = None,
    values: Mapping[str, Any] | None = None,
    at: Mapping[str, Any] | None = None,
    title: str = "",
) -> Comparison:
    """Set fits side by side: estimates or ratios with intervals, and fit statistics.

    `terms` names the terms or coefficients to show. Any of `labels`, `digits`, `values` and `at`
    gives the journal's layout of `Fit.table`. In R: `modelsummary::modelsummary(list(...))`.

    >>> import glmkit as gk
    >>> crude = gk.fit("low ~ smoke", gk.datasets.load("birthwt"), "binomial")
    >>> table = gk.compare({"Crude": crude, "Adjusted": crude.update(". ~ . + race")}, True)
    >>> table.frame.loc[("Adjusted", "smoke"), "estimate"].round(2).item()
    3.05
    """
    if not isinstance(fits, Mapping) or not all(isinstance(f, Summaries) for f in fits.values()):
        raise GlmkitError('compare takes a dict of fits by label: {"Crude": m0, "Adjusted": m1}.')
    models = [fit._model for fit in fits.values()]
    names = None if terms is None else as_list(terms)
    for name in names or ():
        if models and not any(len(model.coefficients.matching(name)) for model in models):
            models[-1].coefficients.chosen(name)
    notes = []
    if len({(m.spec.response.name, m.stats.nobs, m.family.discrete) for m in models}) > 1:
        notes.append(
            "These fits model different responses or rows, so their deviances, log-likelihoods, "
            "AIC and BIC cannot be compared."
        )
    elif len({m.stats.extras.get("likelihood", "") for m in models}) > 1:
        notes.append(
            "These log-likelihoods, AIC and BIC cannot be compared: REML needs the same fixed "
            "effects, and an approximation its like. Refit with method='ml' or one quadrature=."
        )
    columns = {label: _compared(fit, level, ci, names) for label, fit in fits.items()}
    if any(option is not None for option in (labels, digits, values, at)):
        from glmkit.result.journal import Options
        from glmkit.result.journal_comparison import merged

        if ci != "wald":
            raise GlmkitError("A journal's layout shows contrasts, which have Wald limits only.")
        decimals = 2 if digits is None else digits
        options = Options(exponentiate, False, Labels.of(labels), decimals, values, at, level)
        if layout := merged(fits, names, options):
            return comparison(columns, exponentiate, notes, layout, str(title))
    labels_by_note: dict[str, list[str]] = {}
    for label, model in zip(fits, models, strict=True):
        for note in _comparison_notes(model, exponentiate):
            labels_by_note.setdefault(note, []).append(str(label))
    notes += [f"{', '.join(own)}: {note}" for note, own in labels_by_note.items()]
    return comparison(columns, exponentiate, notes, title=str(title))


def _comparison_notes(model: Estimates, exponentiate: bool) -> Iterator[str]:
    if model.family.categories or any(term.predictor for term in model.spec.terms):
        yield model.stats.description.direction
    if not model.variance.model_based:
        yield f"intervals and stars use the {model.variance.description}."
    yield from smooths_in_brief(model)
    if exponentiate:
        yield from _ratio_notes(model)
    if np.isinf(model.coef).any():
        yield INFINITE_NOTE


def _compared(fit: Summaries, level: float, ci: str, names: list[str] | None) -> ComparedFit:
    model = fit._model
    coefficients, spec = model.coefficients, model.spec
    slopes = np.flatnonzero(~coefficients.is_intercept)
    labels = [term_label(spec.terms[k]) for k in coefficients.term[slopes]]
    terms = dict(zip(coefficients.names[slopes], labels, strict=True))
    references = {}
    for term in spec.terms:
        if term.factors and len(term.variables) == 1 and not term.predictor:
            baseline = np.flatnonzero(~term.coding.any(axis=1))
            if len(baseline) == 1 and set(np.unique(term.coding)) == {0, 1}:
                references[term.label] = spec.levels[term.factors[0]][baseline[0]]
    statistics = _statistics(model)
    if model.stats.has_likelihood:
        statistics = replace(statistics, loglik=model.stats.loglik)
    ratio = model.stats.description.ratio or "exp(Estimate)"
    own = names and [name for name in names if len(coefficients.matching(name))]
    table, event = fit.tidy(False, level, ci, terms=own), model.stats.description.event
    table = table if names else table[model.coefficients.parametric]
    ratios = {each.name: each.ratio_name for each in model.family.predictors}
    apart = {
        term_label(term): ("", "exp(Estimate)")
        if _is_basis(term)
        else (term.predictor, ratios[term.predictor])
        for term in spec.terms
        if term.predictor or _is_basis(term)
    }
    return ComparedFit(table, terms, references, statistics, ratio, level, apart, event)
