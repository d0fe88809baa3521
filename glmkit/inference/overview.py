"""What a summary says about a model, beyond its coefficients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from glmkit.design.coefficients import term_label
from glmkit.inference.testing.restricted import judged, wald_statistic
from glmkit.model import Model
from glmkit.solve.maximise import Restriction

#: A share of the null deviance that residuals of rounding error alone stay below.
_ROUNDING = 1e-24


def least_squares_statistics(model: Model) -> dict[str, Any]:
    """What `summary.lm` adds: the residual standard error, R-squared and the overall F test."""
    statistics: dict[str, Any] = {"sigma": math.sqrt(model.stats.dispersion)}
    df = model.stats.df_null - model.stats.df_residual
    if df <= 0 or not model.stats.null_deviance > 0:
        return statistics
    unexplained = model.stats.deviance / model.stats.null_deviance
    statistics["r_squared"] = 1 - unexplained
    if model.stats.df_residual > 0:
        statistics["adj_r_squared"] = (
            1 - unexplained * model.stats.df_null / model.stats.df_residual
        )
        if model.variance.description:
            if df > model.variance.largest_test:
                return statistics
            slopes = model.coefficients.testable(np.flatnonzero(~model.coefficients.is_intercept))
            chi_square = wald_statistic(model, Restriction.of(slopes))
            df = len(slopes)
            f, _, p_value = judged(model, "wald", chi_square, df)
        else:
            f, _, p_value = judged(model, "f", model.stats.null_deviance - model.stats.deviance, df)
        statistics["f_test"] = (f, df, model.variance.df, p_value)
    return statistics


def status_notes(model: Model, *, name_rows: bool = True) -> list[str]:
    """Why the maximum is not an ordinary one, and what follows from that."""
    notes = []
    if (~model.finite & ~model.coefficients.aliased).any():
        notes.append(_separation_note(model, name_rows))
    if (
        model.family.estimates_dispersion
        and not math.isinf(model.variance.df)
        and model.variance.df != model.stats.df_residual
    ):
        notes.append(
            f"The dispersion and the t and F tests have {model.variance.df:,} degrees of freedom, "
            "from the rows that are not fitted exactly."
        )
    edges = [c for c in model.family.ancillary if math.isinf(model.ancillary[c.name][0])]
    notes += [f"Boundary: {constant.on_edge}." for constant in edges]
    if model.stats.on_edge and not edges:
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
    if _is_perfect(model):
        notes.append(
            "The fit is essentially perfect: the residuals are rounding error, so standard "
            "errors, tests and intervals mean nothing. Check whether the response was computed "
            "from the predictors."
        )
    return notes


def _is_perfect(model: Model) -> bool:
    if not (
        model.family.estimates_dispersion
        and model.stats.has_deviance
        and model.stats.df_residual > 0
    ):
        return False
    return model.stats.dispersion * model.stats.df_residual <= _ROUNDING * model.stats.null_deviance


def _separation_note(model: Model, name_rows: bool) -> str:
    coefficients = model.coefficients
    infinite = ~model.finite & ~coefficients.aliased
    involved = [model.spec.terms[k] for k in np.unique(coefficients.term[infinite])]
    terms = [term_label(term) for term in involved if term.variables] or ["the intercept"]
    count, labels = model.stats.separated_rows
    listed = ", ".join(map(str, labels)) + (", ..." if count > len(labels) else "")
    rows = f"{count:,} {'row' if count == 1 else 'rows'}" + f" ({listed})" * bool(
        name_rows and labels
    )
    remedy = ", or method='firth' for finite estimates" if model.family.allows_firth else ""
    return (
        f"Separation by {', '.join(terms)}: in {rows} the likelihood keeps rising as the estimates "
        f"grow, so {int(infinite.sum())} of them "
        f"{'is' if infinite.sum() == 1 else 'are'} not finite (NA if even the sign is open). The "
        "other results are those of the limiting model. Use confint() for one-sided limits, and "
        f"likelihood-ratio tests{remedy}."
    )
