"""The test that a smooth is zero: Wood (2013), Biometrika 100, 221-228."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.inference.testing.restricted import Tested
from glmkit.inference.wald import f_tail
from glmkit.model import Estimates
from glmkit.objectives.smooths import FittedCurve

#: A smooth that uses this share of what its basis allows beyond a line may want a larger one.
_NEARLY_FULL = 0.85


def smooth_table(model: Estimates) -> pd.DataFrame:
    curves = model.stats.smooths
    rows = [(curve.edf, *smooth_test(model, [curve])[:3]) for curve in curves]
    columns = ["edf", "statistic", "df", "p_value"]
    return pd.DataFrame(rows, [curve.name for curve in curves], columns, float)


@np.errstate(all="ignore")
def smooth_test(model: Estimates, curves: Sequence[FittedCurve]) -> Tested:
    """That some curves are all zero. It is a Wald test of their fitted values, in only as many
    leading directions as they have degrees of freedom, since the penalty has emptied the rest."""
    positions = np.concatenate([curve.positions for curve in curves])
    df = max(sum(curve.reference_df for curve in curves), 1.0)
    if not len(positions) or not model.finite[positions].all():
        return Tested(math.nan, df if len(positions) else 0, math.nan)
    gram = linalg.block_diag(*(curve.gram for curve in curves))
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
    tails = [_tail(statistic + side * mixed, count, part, denominator) for side in (-1, 1)]
    shown = denominator if model.variance.shows_df else math.nan
    return Tested(
        statistic / (1 if math.isinf(model.variance.df) else df), df, sum(tails) / 2, shown
    )


@cache
def _nodes() -> tuple[Floats, Floats]:
    """Gauss-Legendre's, for an average over the angles of a quarter turn."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    return (nodes + 1) * math.pi / 4, weights / 2


def _tail(statistic: float, count: int, part: float, denominator: float) -> float:
    """The tail of χ² on count − 2 df plus two weighted ones on 1, over any estimated dispersion.

    That is χ² on `count` df times the mean weight along a random direction, which two angles fix.
    """
    if part == 1:
        return float(f_tail(statistic / count, count, denominator))
    angles, weights = _nodes()
    pair = (1 + part + math.sqrt(1 - part**2) * np.cos(2 * angles)) / 2
    if count == 2:
        return float(weights @ f_tail(statistic / (count * pair), count, denominator))
    density = weights * np.sin(angles) * np.cos(angles) ** (count - 3)
    means = 1 + np.outer(np.sin(angles) ** 2, pair - 1)
    tails = f_tail(statistic / (count * means), count, denominator)
    return float(density @ tails @ weights / density.sum())


def basis_notes(model: Estimates) -> list[str]:
    """Which smooths are held back by their basis, and not by their penalty."""
    notes = []
    for curve in model.stats.smooths:
        smooth, most = model.spec.terms[curve.term].smooth, len(curve.positions)
        assert smooth
        if not smooth.complete and curve.edf - curve.straight > _NEARLY_FULL * (
            most - curve.straight
        ):
            notes.append(
                f"{curve.name} uses {curve.edf:.1f} of the {most} degrees of freedom that its "
                f"basis allows, so k may be too small. Try k = {2 * len(smooth.spline.knots)}, and "
                "see whether the curve changes."
            )
    return notes
