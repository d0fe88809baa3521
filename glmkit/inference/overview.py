"""What a summary says about a model, beyond its coefficients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from glmkit.design.coefficients import term_label
from glmkit.inference.testing.restricted import uses_f, wald_test, with_p_value
from glmkit.model import Estimates
from glmkit.solve.maximise import Restriction

#: A share of the null deviance that residuals of rounding error alone stay below.
_ROUNDING = 1e-24


def least_squares_statistics(model: Estimates) -> dict[str, Any]:
    """What `summary.lm` adds: the residual standard error, R-squared and the overall F test."""
    stats = model.stats
    statistics: dict[str, Any] = {"sigma": math.sqrt(stats.dispersion)}
    df = stats.df_null - stats.df_residual
    if df <= 0 or not (stats.null_deviance > 0 or "unexplained" in stats.extras):
        return statistics
    unexplained = stats.extras.get("unexplained", stats.deviance / stats.null_deviance)
    statistics["r_squared"] = 1 - unexplained
    if stats.df_residual > 0:
        statistics["adj_r_squared"] = 1 - unexplained * stats.df_null / stats.df_residual
    if stats.df_residual <= 0 or df > model.variance.largest_test or stats.smooths:
        return statistics
    if model.variance.model_based:
        test = with_p_value(model, "f", stats.null_deviance - stats.deviance, df)
    else:
        slopes = model.coefficients.testable(np.flatnonzero(~model.coefficients.is_intercept))
        test = wald_test(model, Restriction.of(slopes))
    denominator = test.df_denominator if model.variance.shows_df else model.variance.df
    return statistics | {"f_test": (test.statistic, test.df, denominator, test.p_value)}


def status_notes(model: Estimates, *, name_rows: bool = True) -> list[str]:
    """Why the maximum is not an ordinary one, and what follows from that."""
    notes, stats = [], model.stats
    separation = model.separation
    only_edges = separation and separation.only_edges
    if (~model.finite & ~model.coefficients.aliased).any() and not only_edges:
        notes.append(_separation_note(model, name_rows))
    for meaning, rows in separation.edges if separation else ():
        where = "" if rows == model.spec.rows_used else f"in {rows:,} row{'s' * (rows > 1)} "
        notes.append(
            f"Boundary: {where}{meaning}. Estimates that this leaves infinite or open have no "
            "standard errors, and the other results are those of the limiting model."
        )
    if model.variance.gap and np.isnan(model.se[model.finite]).any():
        notes.append(model.variance.gap)
    if (
        stats.estimates_dispersion
        and not model.variance.imputations
        and (df := stats.df_dispersion) == model.variance.df != stats.df_residual
    ):
        notes.append(
            f"The dispersion and the t and F tests have {df:,} degrees of freedom, "
            "from the rows that are not fitted exactly."
        )
    edges = [
        c for c in model.family.ancillary if c.on_edge and math.isinf(model.ancillary[c.name][0])
    ]
    notes += [f"Boundary: {constant.on_edge}." for constant in edges]
    if stats.on_edge and not edges:
        edge = (
            "cumulative curves touch at an observed row, and would otherwise cross"
            if model.family.latent
            else "a fitted mean is at the end of its range"
        )
        notes.append(
            f"Boundary: the maximum lies on the edge of the valid region, where {edge}. The "
            "estimates are the best valid ones. They are not normally distributed there, so "
            "standard errors and Wald results are only a rough guide, and likelihood-ratio "
            "p-values are approximate. Prefer profile or bootstrap intervals."
        )
    if (random := model.encoder.random) and not random.root(model.params).diagonal().all():
        values = {name: value for name, (value, _) in model.ancillary.items()}
        named = [
            f"{name} is {value:g}"
            for name, value in values.items()
            if random.effects_of(name) and abs(value) == (1 if name.startswith("cor(") else 0)
        ]
        edge = ", and ".join(named) or "one random effect is a combination of the others"
        notes.append(
            f"Boundary: {edge}. This is the maximum, and is common with few groups. "
            "confint(terms=...) gives the values that the data allow."
        )
    has_residuals = stats.estimates_dispersion and stats.has_deviance and stats.df_residual > 0
    if has_residuals and stats.dispersion * stats.df_residual <= _ROUNDING * stats.null_deviance:
        notes.append(
            "The fit is essentially perfect: the residuals are rounding error, so standard "
            "errors, tests and intervals mean nothing. Check whether the response was computed "
            "from the predictors."
        )
    return notes


def _separation_note(model: Estimates, name_rows: bool) -> str:
    coefficients = model.coefficients
    infinite = ~model.finite & ~coefficients.aliased
    involved = [model.spec.terms[k] for k in np.unique(coefficients.term[infinite])]
    terms = [term_label(term) for term in involved if term.variables] or ["the intercept"]
    count, labels = model.stats.separated_rows
    if not count and model.separation and model.family.levels_off:
        return (
            f"The data say nothing of {', '.join(coefficients.names[infinite])}, because no row "
            "that involves them informs that part of the model. The other results stand."
        )
    listed = ", ".join(map(str, labels)) + (", ..." if count > len(labels) else "")
    named = f" ({listed})" if name_rows and labels else ""
    rows = f"{count:,} {'row' if count == 1 else 'rows'}{named}"
    remedy = ", or method='firth' for finite estimates" if model.family.allows_firth else ""
    tests = "" if model.spec.has_smooths else f", and likelihood-ratio tests{remedy}"
    return (
        f"Separation by {', '.join(terms)}: in {rows} the likelihood keeps rising as the estimates "
        f"grow, so {int(infinite.sum())} of them "
        f"{'is' if infinite.sum() == 1 else 'are'} not finite (NA if even the sign is open). The "
        "other results are those of the limiting model. Use confint() for one-sided limits"
        f"{tests}."
    )


def overall_test(model: Estimates) -> tuple[str, float, float, float] | None:
    """That every coefficient is zero: by the likelihood ratio, if that holds for the model."""
    stats, df = model.stats, model.stats.rank
    if stats.smooths:
        return None
    if model.variance.model_based and model.method == "ml":
        name = "Likelihood-ratio"
        test = with_p_value(model, "lrt", stats.null_deviance - stats.deviance, df)
    else:
        name = "Wald F" if uses_f(model, "wald") else "Wald"
        test = wald_test(model, Restriction.of(np.eye(df)))
    known = df <= model.variance.largest_test and not math.isnan(test.p_value)
    return (name, test.statistic, df, test.p_value) if known else None
