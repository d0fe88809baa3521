"""What a summary shows of a model: its tables, its statistics and its notes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.inference.effects.ratios import hazard_ratios, in_basis
from glmkit.inference.overview import least_squares_statistics
from glmkit.inference.testing.smooths import smooth_columns
from glmkit.inference.wald import ratio_columns, wald_columns
from glmkit.model import Estimates
from glmkit.report import numbers
from glmkit.report.summary import CoefficientSection, FitStatistics
from glmkit.report.table import Block, Lines, Table
from glmkit.report.tests import INFINITE_NOTE

_BASIS_NOTE = (
    "The coefficients of a spline or polynomial describe a curve together, and none is a ratio by "
    "itself. plot.effect() draws the curve, and contrast() compares points on it."
)
#: A smooth that uses this share of what its basis allows beyond a line may want a larger one.
_NEARLY_FULL = 0.85


def tidy_columns(model: Estimates, level: float = 0.95) -> dict[str, Floats]:
    fmi = model.variance.missing_information(model.coefficients.variances, model.df)
    return wald_columns(model.coef, model.se, level, model.df, fmi)


def coefficient_sections(model: Estimates, exponentiate: bool) -> Iterator[CoefficientSection]:
    coefficients, family, table = model.coefficients, model.family, tidy_columns(model)
    ratio = (model.stats.description.ratio or "exp(Estimate)") if exponentiate else None

    def section(title: str, rows: Any, ratio: str | None, tests: bool = True) -> CoefficientSection:
        rows = rows & coefficients.parametric
        aliased = int(np.count_nonzero(coefficients.aliased[rows]))
        rows = rows & ~coefficients.is_intercept if ratio else rows
        columns = {name: values[rows] for name, values in table.items()}
        if ratio:
            columns |= ratio_columns(columns)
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


def random_blocks(model: Estimates) -> Iterator[Block]:
    """The variance components, laid out as lme4 does, and then the groups."""
    if not (components := model.encoder.random):
        return
    values = {name: value for name, (value, _) in model.ancillary.items()}
    labels, deviations, correlations = [], [], []
    for grouping in components.groupings:
        for k, effect in enumerate(grouping.effects):
            labels.append(["" if k else grouping.name, effect])
            deviations.append(values[f"sd({effect}|{grouping.name})"])
            names = (f"cor({other},{effect}|{grouping.name})" for other in grouping.effects[:k])
            found = [values[name] for name in names if name in values]
            correlations.append(" ".join("NA" if math.isnan(r) else f"{r:5.2f}" for r in found))
    if "sigma" in values and model.family.least_squares:
        labels.append(["Residual", ""])
        deviations.append(values["sigma"])
        correlations.append("")
    header = ["Groups", "Name", "Variance", "Std. Dev.", *["Corr"] * any(correlations)]
    columns = numbers.column([sd**2 for sd in deviations], 4), numbers.column(deviations, 4)
    cells = zip(labels, *columns, correlations, strict=True)
    rows = [[*label, *rest][: len(header)] for label, *rest in cells]
    yield Table(header, rows, title="Random effects:", left=(0, 1))
    counts = (f"{each.name}, {numbers.count(each.levels)}" for each in components.groupings)
    lines = [f"Number of groups: {'; '.join(counts)}"]
    shares = {name: icc for name, icc in model.stats.extras["icc"].items() if not math.isnan(icc)}
    if shares:
        scale = "" if model.family.least_squares else ", on the latent scale"
        listed = "; ".join(f"{name}, {share:.3f}" for name, share in shares.items())
        lines.append(f"Share of the variance (ICC){scale}: {listed}")
    yield Lines(lines)


def smooth_tables(model: Estimates, *, tests: bool = True) -> Iterator[Table]:
    """Laid out as mgcv does."""
    if not (curves := model.stats.smooths):
        return
    columns = [("", [c.name for c in curves]), ("edf", [numbers.fixed(c.edf, 3) for c in curves])]
    if not tests:
        yield Table.of_columns("Smooth terms:", columns)
        return
    table, statistic = smooth_columns(model), "Chisq" if math.isinf(model.variance.df) else "F"
    columns.append(("Ref. df", [numbers.fixed(df, 3) for df in table["df"]]))
    columns.append((statistic, numbers.statistics(table["statistic"])))
    columns.append(("p-value", numbers.p_values(table["p_value"])))
    yield Table.of_columns("Smooth terms, with smoothness by REML:", columns, table["p_value"])


def fit_statistics(model: Estimates) -> FitStatistics:
    family, stats = model.family, model.stats
    shown: dict[str, Any] = {"nobs": stats.nobs, "events": stats.event_count}
    if model.spec.random:
        if stats.has_deviance:
            restricted = model.method == "reml" and not stats.smooths
            shown |= {"reml": stats.deviance} if restricted else {"loglik": stats.loglik}
            shown |= {"aic": stats.criterion(2), "bic": stats.criterion(math.log(stats.nobs))}
        return FitStatistics(**shown, dropped=model.spec.dropped)
    shown["df_residual"] = round(stats.df_residual, 2)
    if family.moments and not family.least_squares:
        shown |= {"dispersion": stats.dispersion, "dispersion_label": family.name}
    if stats.has_deviance:
        shown |= {"df_null": stats.df_null, "aic": stats.criterion(2), "bic": stats.bic}
        if not family.partial:
            shown |= {"deviance": stats.deviance, "null_deviance": stats.null_deviance}
        if not family.moments:
            shown["loglik"] = stats.loglik
    elif not model.variance.imputations:
        shown |= {"qic": stats.extras["qic"], "dispersion": stats.dispersion}
        shown["dispersion_label"] = None
    if not family.least_squares:
        shown["iterations"] = stats.iterations
    elif stats.has_deviance or model.variance.imputations:
        shown |= least_squares_statistics(model)
    return FitStatistics(**shown, dropped=model.spec.dropped)


def method_notes(model: Estimates, exponentiate: bool) -> Iterator[str]:
    stats = model.stats
    if exponentiate:
        caution = " In this model exp(Estimate) is not a ratio of odds."
        if model.spec.random and not model.family.least_squares:
            yield "A ratio compares rows whose groups have the same effects. means() averages."
        yield "The limits are Wald limits." + ("" if stats.description.ratio else caution)
        yield from ratio_notes(model)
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
        bias = "" if model.family.least_squares else ", lowered for the bias of ML variances"
        yield f"The t tests have Satterthwaite's degrees of freedom{bias}."
    elif model.information != model.family.default_information and not model.spec.random:
        yield f"Standard errors: {model.information} information."


def ratio_notes(model: Estimates) -> Iterator[str]:
    if (in_basis(model) & model.coefficients.parametric).any():
        yield _BASIS_NOTE
    slopes = model.coef[model.finite & ~model.coefficients.is_intercept]
    if (np.abs(slopes) > math.log(np.finfo(float).max)).any():
        yield "A ratio too extreme to compute is shown as Inf or 0. Rescale its predictor."


def smooth_notes(model: Estimates) -> list[str]:
    """Which smooths are held back by their basis, and whether REML had to give way."""
    notes = []
    if not all(curve.laplace for curve in model.stats.smooths):
        notes.append(
            "A curve can all but separate the outcomes, so REML has no maximum. The smoothness is "
            "that of penalised quasi-likelihood, and the data say little about it."
        )
    for curve in model.stats.smooths:
        smooth, most = model.spec.terms[curve.term].smooth, len(curve.positions)
        assert smooth
        nearly_full = curve.edf - curve.straight > _NEARLY_FULL * (most - curve.straight)
        if nearly_full and not smooth.complete:
            notes.append(
                f"{curve.name} uses {curve.edf:.1f} of the {most} degrees of freedom that its "
                f"basis allows, so k may be too small. Try k = {2 * len(smooth.spline.knots)}, and "
                "see whether the curve changes."
            )
    return notes
