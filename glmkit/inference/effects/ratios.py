"""Which coefficients are the logarithms of ratios, and a survival model's hazard ratios."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from glmkit.arrays import Bools
from glmkit.formula import Term
from glmkit.frames.results import columns_in, table_of
from glmkit.inference.wald import delta_table, ratio_columns
from glmkit.model import Estimates

_BASIS = re.compile(r"(\w+::)?(ns|bs|rcs|poly)\(")


def is_basis(term: Term, terms: tuple[Term, ...]) -> bool:
    """Neither of x and I(x^2) can change while the other is held, so they are a basis too."""
    trends = any(f"{factor}.L" in term.columns[0] for factor in term.factors if term.columns)
    own = term.predictor, term.factors, term.data_columns
    alike = sum(own == (t.predictor, t.factors, t.data_columns) for t in terms if t.covariates)
    powers = alike > 1 and bool(term.covariates) and len(term.data_columns) <= len(term.variables)
    return trends or powers or bool(term.smooth) or any(map(_BASIS.match, term.covariates))


def in_basis(model: Estimates) -> Bools:
    """The coefficients of splines, polynomials and an ordered factor's polynomial contrasts."""
    terms = model.spec.terms
    return np.array([is_basis(term, terms) for term in terms], bool)[model.coefficients.term]


def hazard_ratios(model: Estimates, level: float = 0.95) -> pd.DataFrame:
    """exp(−β / scale) for each slope, with limits by the delta method on the log scale."""
    slopes = np.flatnonzero(~model.coefficients.is_intercept & ~in_basis(model))
    scale, gradient = model.ancillary.get("scale", (1.0, np.zeros(1)))
    scale = -1.0 if model.family.partial else scale
    log_ratios = -model.coef[slopes] / scale
    by_scale = np.where(model.finite[slopes], log_ratios, 0)[:, None] * gradient
    gradients = -(model.coefficients.gradients(slopes) + by_scale) / scale
    names = model.coefficients.names[slopes]
    table = columns_in(delta_table(model, log_ratios, gradients, names, level))
    return table_of(table | ratio_columns(table), names)
