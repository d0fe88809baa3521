"""The tests that smooths are zero, and that they are straight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.design.coefficients import term_label
from glmkit.errors import GlmkitError
from glmkit.frames.results import index_of, table_of
from glmkit.inference.testing.restricted import Tested, wald_test
from glmkit.model import Estimates
from glmkit.objectives.curves import FittedCurve
from glmkit.solve.maximise import Restriction


def _diagonal(blocks: list[Floats]) -> Floats:
    return blocks[0] if len(blocks) == 1 else linalg.block_diag(*blocks)


def smooth_columns(model: Estimates) -> dict[str, Floats]:
    rows = [(curve.edf, *smooth_test(model, [curve])[:3]) for curve in model.stats.smooths]
    columns = np.array(rows, float).reshape(-1, 4).T
    return dict(zip(("edf", "statistic", "df", "p_value"), columns, strict=True))


def smooth_table(model: Estimates) -> pd.DataFrame:
    return table_of(smooth_columns(model), index_of(curve.name for curve in model.stats.smooths))


@np.errstate(all="ignore")
def smooth_test(model: Estimates, curves: Sequence[FittedCurve]) -> Tested:
    """That some curves are all zero. It is a Wald test of their fitted values, in only as many
    leading directions as they have degrees of freedom, since the penalty has emptied the rest:
    Wood (2013), Biometrika 100, 221-228."""
    if not any(curve.straight for curve in curves) and any(len(c.positions) for c in curves):
        return curvature_test(model, curves)
    positions = np.concatenate([curve.positions for curve in curves])
    df = max(sum(curve.reference_df for curve in curves), 1.0)
    if not len(positions) or not model.finite[positions].all():
        return Tested(math.nan, df if len(positions) else 0, math.nan)
    gram = _diagonal([curve.gram for curve in curves])
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    sizes, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
    root = (axes * np.sqrt(np.maximum(sizes, 0))).T * lengths
    rows = root @ model.coefficients.gradients(positions)
    if not np.isfinite(covariance := model.covariance.of(rows)).all():
        return Tested(math.nan, df, math.nan)
    variances, axes = np.linalg.eigh(covariance)
    df = min(df, int(np.count_nonzero(variances > 1e-14 * variances[-1])))
    # What a straight smooth keeps of its curved columns is not worth a further direction.
    count = math.ceil(df - 1e-4)
    if not count or count > model.variance.largest_test:
        return Tested(math.nan, df, math.nan)
    leading = (axes / np.sqrt(variances))[:, ::-1][:, :count].T @ rows
    z, part = leading @ model.params, min(df - count + 1, 1.0)
    scale, denominator = model.variance.joint(leading)
    statistic = scale * (z[:-1] @ z[:-1] + part * z[-1] ** 2)
    # The last two directions are mixed so that the variance is 2 df too. Their signs are arbitrary.
    mixed = scale * math.sqrt(2 * part * (1 - part)) * z[-1] * z[max(count - 2, 0)]
    weights = np.ones(count)
    if count > 1:
        weights[-2:] = (1 + part + np.array([1, -1]) * math.sqrt(1 - part**2)) / 2
    tails = [weighted_tail(statistic + side * mixed, weights, denominator) for side in (-1, 1)]
    return _tested(model, statistic, df, sum(tails) / 2, denominator)


@np.errstate(all="ignore")
def curvature_test(model: Estimates, curves: Sequence[FittedCurve]) -> Tested:
    """That the penalised parts of some curves are zero, which puts a variance on its edge: Wood
    (2013), Biometrika 100, 1005-1010."""
    positions = np.concatenate([curve.positions[curve.straight :] for curve in curves])
    rows = _diagonal([c.whitening for c in curves]) @ model.coefficients.gradients(positions)
    prior = model.stats.divisor * _diagonal([curve.prior for curve in curves])
    covariance, df = model.covariance.of(rows) - prior, len(positions)
    if not np.isfinite(covariance).all() or not covariance.trace() > 0:
        return Tested(math.nan, df, math.nan)
    variances, axes = np.linalg.eigh(covariance)
    weights = variances[variances > 1e-9 * variances[-1]]
    # The test has about this many directions.
    count = round(weights.sum() ** 2 / (weights @ weights))
    if count > model.variance.largest_test:
        return Tested(math.nan, df, math.nan)
    scale, denominator = model.variance.joint(axes.T[-count:] @ rows)
    squares = scale * float(((rows @ model.params) ** 2).sum())
    p_value = weighted_tail(squares, weights, denominator)
    return _tested(model, squares / model.stats.divisor, df, p_value, denominator)


def _tested(model: Estimates, chi_square: float, df: float, p: float, denominator: float) -> Tested:
    statistic = chi_square if math.isinf(model.variance.df) else chi_square / df
    return Tested(statistic, df, p, denominator if model.variance.shows_df else math.nan)


def term_test(model: Estimates, *terms: int) -> Tested:
    """That some smooth terms are zero."""
    return smooth_test(model, [curve for curve in model.stats.smooths if curve.term in terms])


def difference_test(smaller: Estimates, larger: Estimates, restriction: Restriction) -> Tested:
    """A test in the larger fit, if the smaller only leaves out parametric terms, or only leaves
    out smooths, or only makes smooths straight."""
    kept = {term_label(term) for term in smaller.spec.terms if term.smooth}
    terms, rows = larger.spec.terms, restriction.rows
    lacking = [c for c in larger.stats.smooths if term_label(terms[c.term]) not in kept]
    if not lacking and kept <= set(map(term_label, terms)):
        return wald_test(larger, restriction)
    for test, whole in [(smooth_test, True), (curvature_test, False)] if lacking else []:
        positions = np.concatenate([c.positions[0 if whole else c.straight :] for c in lacking])
        own = Restriction.of(larger.coefficients.gradients(positions)).rows
        if len(own) == len(rows) and np.allclose(own @ rows.T @ rows, own, atol=1e-6):
            return test(larger, lacking)
    raise GlmkitError(
        "With smooths, two fits have a test if the smaller only drops parametric terms, only drops "
        "smooths, or only makes smooths straight. Take one step at a time, or compare their AIC."
    )


def weighted_tail(statistic: float, weights: Floats, denominator: float = math.inf) -> float:
    """P(Σ weight × χ²₁ ≥ statistic × χ²_d / d), for the `denominator` d.

    The moment generating function is inverted along a ray from its saddle point, where the
    integrand falls quickly, and far tails keep their digits.
    """
    if not statistic > 1e-12 * weights.sum() or math.isnan(denominator):
        return math.nan if math.isnan(statistic + denominator) else 1.0
    statistic /= weights.max()
    weights, counts = np.unique(weights / weights.max(), return_counts=True)

    def log_integrand(s: Any) -> Any:
        known = math.isinf(denominator)
        own = (
            s * statistic if known else denominator / 2 * np.log1p(2 * s * statistic / denominator)
        )
        return -np.log(1 - 2 * np.outer(s, weights)) @ counts / 2 - own - np.log(s)

    grid = 0.5 / (1 + np.exp(np.arange(-9, 12, 0.1)))
    saddle, spacing = grid[log_integrand(grid).argmin()], 0.025
    # Well short of any singularity the steps lengthen, and a known variance ends the ray early.
    near = min(saddle, 0.5 - saddle) / 20
    far = max(1.0, 500 / statistic) if math.isinf(denominator) else math.exp(30)
    u = np.arange(-3.5, math.log(far / near), spacing)
    ray = near * np.exp(u - np.exp(-u) + 1.45j)
    total = np.exp(log_integrand(saddle + ray)) @ (ray * (1 + np.exp(-u)))
    return float(np.clip(total.imag * spacing / math.pi, 0.0, 1.0))
