"""Relatives of the gamma function, in forms that keep their digits as overdispersion vanishes."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy
from numpy.polynomial import polynomial

from glmkit.arrays import Floats
from glmkit.families.links import Curve


def _with_derivatives(coefficients: Any) -> Floats:
    """The coefficients of a polynomial's value, slope and bend, one to a column."""
    value, slope, second = (np.pad(polynomial.polyder(coefficients, k), (0, k)) for k in range(3))
    return np.column_stack([value, slope, -second])


_LOG_RATIO_SERIES = _with_derivatives((-1.0) ** np.arange(10) / np.arange(1, 11))
_STIRLING_SERIES = _with_derivatives([0, 1 / 12, 0, -1 / 360, 0, 1 / 1260, 0, -1 / 1680])
_BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _series(x: Floats, coefficients: Floats) -> Curve:
    return Curve(*polynomial.polyval(x, coefficients))


def trigamma(x: Floats) -> Floats:
    """ψ′(x), by ψ′(x) = 1/x² + ψ′(x + 1) and the series for a large x. SciPy's is much slower."""
    steps = 1 / (x * x)
    for k in range(1, 8):
        shifted = x + k
        shifted *= shifted
        steps += np.reciprocal(shifted, out=shifted)
    inverse = 1 / (x + 8)
    square, series = inverse * inverse, np.zeros_like(inverse)
    for number in reversed(_BERNOULLI_NUMBERS):
        series += number
        series *= square
    return steps + inverse * (1 + 0.5 * inverse + series)


def log_ratio(x: Floats) -> Curve:
    """log(1 + x) / x."""
    shrink = 1 / (1 + x)
    value = np.log1p(x) / x
    slope = (shrink - value) / x
    curve = Curve(value, slope, (shrink * shrink + 2 * slope) / x)
    small = np.abs(x) < 0.01
    if np.count_nonzero(small):
        for exact, series in zip(curve, _series(x[small], _LOG_RATIO_SERIES), strict=True):
            exact[small] = series
    return curve


def rising(y: Floats, alpha: Floats) -> Curve:
    """Σ_{j<y} log(1 + jα) = log Γ(y + 1/α) − log Γ(1/α) + y log α, as a function of α."""
    largest, counts = y.max(initial=0), y.astype(np.intp)
    # Each run of rows with one α has a table of the sums, if the tables are short.
    ends = np.append(np.flatnonzero(alpha[1:] != alpha[:-1]), alpha.size - 1)
    if alpha.size and len(ends) * max(largest, 8) < 4 * y.size and (counts == y).all():
        steps = np.arange(largest)
        products = alpha[ends, None] * steps
        slopes, table = steps / (1 + products), np.zeros((3, len(ends), len(steps) + 1))
        table[:, :, 1:] = np.log1p(products), slopes, slopes * slopes
        if len(ends) > 1:
            counts += np.repeat(np.arange(len(ends)) * table.shape[2], np.diff(ends, prepend=-1))
        return Curve(*table.cumsum(axis=2).reshape(3, -1).take(counts, axis=1))
    y, alpha = np.broadcast_arrays(y, alpha)
    curve, large, summed = np.zeros((3, *y.shape)), alpha > 1 / 30, (y != 0) & (y != 1)
    for rows, formula in [(summed & large, _by_gamma), (summed & ~large, _by_stirling)]:
        if rows.any():
            curve[:, rows] = formula(y[rows], alpha[rows])
    return Curve(*curve)


def _by_gamma(y: Floats, alpha: Floats) -> Curve:
    theta, special = 1 / alpha, scipy.special
    value = special.gammaln(y + theta) - special.gammaln(theta) - y * np.log(theta)
    first = special.digamma(y + theta) - special.digamma(theta) - y * alpha
    second = trigamma(y + theta) - trigamma(theta) + y * alpha**2
    return Curve(value, -(theta**2) * first, -(theta**3) * (2 * first + theta * second))


def _by_stirling(y: Floats, alpha: Floats) -> Curve:
    """For a small α the differences of gamma functions cancel, and the series takes over."""
    shrink, ratio = 1 / (1 + alpha * y), log_ratio(alpha * y)
    far, near = _series(alpha * shrink, _STIRLING_SERIES), _series(alpha, _STIRLING_SERIES)
    damped = y * shrink
    return Curve(
        (y - 0.5) * np.log1p(alpha * y) + y * (ratio.value - 1) + far.value - near.value,
        (y - 0.5) * damped + y**2 * ratio.slope + far.slope * shrink**2 - near.slope,
        (y - 0.5) * damped**2
        + y**3 * ratio.bend
        + shrink**2 * (far.bend * shrink**2 + 2 * far.slope * damped)
        - near.bend,
    )
