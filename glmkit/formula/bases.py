"""Polynomial and spline bases with R's columns: `poly`, `bs` and `ns`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.limits import MAX_COLUMNS, MAX_DEGREE, MAX_KNOTS
from glmkit.formula.statistics import extremes, mean, quantiles, totals
from glmkit.formula.steps import Constant, Vector, combine, operation
from glmkit.formula.values import Matrix, Value, numbers, rounded_like

_CHUNK = 16_384


def _basis(x: Value, function: Callable[[Floats], Floats], width: int) -> Matrix:
    """Evaluate a basis a chunk at a time, so that its temporaries stay small."""
    values = numbers(x)
    columns = np.empty((width, len(values)))
    for start in range(0, len(values), _CHUNK):
        columns[:, start : start + _CHUNK] = function(values[start : start + _CHUNK])
    columns[:, ~np.isfinite(values)] = np.nan
    return Matrix.numbered(columns)


@operation("powers")
def _powers(x: Value, degree: int) -> Matrix:
    return _basis(x, lambda chunk: np.array([chunk ** (k + 1) for k in range(degree)]), degree)


def _monic(x: Floats, alpha: Sequence[float], norms2: Sequence[float]) -> list[Floats]:
    """The monic orthogonal polynomials of degree 1 and up, by their three-term recurrence."""
    monic = [np.ones_like(x), x - alpha[0]]
    for k in range(1, len(alpha)):
        monic.append((x - alpha[k]) * monic[k] - norms2[k] / norms2[k - 1] * monic[k - 1])
    return monic[1:]


@operation("orthogonal_polynomials")
def _orthogonal(x: Value, centre: float, alpha: Sequence[float], norms2: Sequence[float]) -> Matrix:
    norms = np.sqrt(norms2[1:])[:, None]
    return _basis(x, lambda chunk: _monic(chunk - centre, alpha, norms2) / norms, len(alpha))


def _poly(
    x: Vector, *others: Vector, degree: Vector | None = None, raw: Vector | None = None
) -> Vector:
    if degree is None and others and isinstance(others[-1].step, Constant):
        others, degree = others[:-1], others[-1]
    if any(isinstance(other.step, Constant) for other in others):
        raise FormulaError("Name its other arguments, as in poly(x, degree = 2, raw = TRUE).")
    highest = 1 if degree is None else degree.whole_number(1, MAX_DEGREE)
    if math.comb(highest + len(others) + 1, highest) > MAX_COLUMNS:
        raise LimitError(f"It has more than {MAX_COLUMNS:,} columns. Lower the degree.")
    parts = [_polynomial(part, highest, raw is not None and raw.flag()) for part in (x, *others)]
    if not others:
        return parts[0]
    # R's order: the power of the first variable varies fastest.
    powers: list[tuple[int, ...]] = [()]
    for _ in parts:
        powers = [(*p, k) for k in range(highest + 1) for p in powers if sum(p) + k <= highest]
    return combine("polynomial_products", parts, x.label, powers=tuple(powers[1:]))


@operation("polynomial_products")
def _products(*bases: Matrix, powers: tuple[tuple[int, ...], ...]) -> Matrix:
    """For each set of powers, the product of those columns of the variables' own bases."""
    columns = np.ones((len(powers), len(bases[0])))
    for product, degrees in zip(columns, powers, strict=True):
        for basis, degree in zip(bases, degrees, strict=True):
            if degree:
                product *= basis.columns[degree - 1]
    return Matrix(columns, tuple(".".join(map(str, degrees)) for degrees in powers))


def _polynomial(x: Vector, width: int, raw: bool) -> Vector:
    if raw:
        return x.then("powers", degree=width)
    centre = mean(x)
    count, total = totals(x, lambda values: [values - centre])
    alpha, norms2 = [total / count], [count]

    def moments(values: Floats) -> list[Floats]:
        last = _basis(values, lambda chunk: _monic(chunk - centre, alpha, norms2)[-1], 1)
        squares = last.columns[0] ** 2
        return [squares, squares * (values - centre)]

    for _ in range(width):
        _, norm, moment = totals(x, moments)
        spread = norms2[1] / count if norms2[1:] else 1e-12 * centre**2
        if not norm / norms2[-1] > 1e-18 * spread:
            raise DataError(f"The degree must be below the number of distinct values of {x.label}.")
        alpha.append(moment / norm)
        norms2.append(norm)
    return x.then("orthogonal_polynomials", centre=centre, alpha=(*alpha[:-1],), norms2=(*norms2,))


@operation("between")
def _between(x: Value, low: float, high: float) -> Floats:
    values, ends = numbers(x), numbers(rounded_like(np.array([low, high]), x))
    return np.where((values >= ends[0]) & (values <= ends[1]), values.clip(low, high), np.nan)


def _knots(
    x: Vector, df: Vector | None, knots: Vector | None, boundary: Vector | None, fewest: int
) -> tuple[Floats, float, float]:
    """The interior and boundary knots of a basis that has `fewest` columns with no knots."""
    ends = np.array(extremes(x)) if boundary is None else np.sort(numbers(boundary.constant()))
    if len(ends) != 2 or not np.isfinite(ends).all() or ends[0] == ends[1]:
        raise DataError(f"It needs two distinct boundary knots, or two values of {x.label}.")
    low, high = ends
    if knots is not None:
        inner = np.sort(numbers(knots.constant()))
        if len(inner) > MAX_KNOTS or not np.all((inner >= low) & (inner <= high)):
            raise FormulaError(
                f"It needs at most {MAX_KNOTS} knots, all between {low:g} and {high:g}. "
                "Move them, or widen Boundary.knots."
            )
        return inner, low, high
    count = 0 if df is None else df.whole_number(fewest, fewest + MAX_KNOTS) - fewest
    inner = quantiles(x.then("between", low=low, high=high), np.linspace(0, 1, count + 2)[1:-1])
    # As R does from 4.3 on, move a knot that ties with a boundary an eighth of the way to the next.
    for end in (low, high):
        tied = inner == end
        if tied.any():
            if tied.all():
                raise DataError(f"Most values of {x.label} are {end:g}. Give the knots yourself.")
            inner[tied] += (inner[~tied][0 if end == low else -1] - end) / 8
    return inner, low, high


@operation("spline")
def _spline(x: Value, knots: Floats, coefficients: Floats, degree: int, natural: bool) -> Matrix:
    """Combinations of B-splines. A natural spline goes on straight beyond its boundary knots."""
    from scipy.interpolate import BSpline

    spline = BSpline(knots, coefficients, degree)

    def evaluate(chunk: Floats) -> Floats:
        inside = np.clip(chunk, knots[0], knots[-1]) if natural else chunk
        columns: Floats = spline(inside).T
        beyond = np.flatnonzero(inside != chunk)
        columns[:, beyond] += spline(inside[beyond], nu=1).T * (chunk - inside)[beyond]
        return columns

    return _basis(x, evaluate, coefficients.shape[1])


def _bs(
    x: Vector,
    df: Vector | None = None,
    knots: Vector | None = None,
    degree: Vector | None = None,
    intercept: Vector | None = None,
    boundary_knots: Vector | None = None,
) -> Vector:
    power = 3 if degree is None else degree.whole_number(1, MAX_DEGREE)
    complete = intercept is not None and intercept.flag()
    inner, low, high = _knots(x, df, knots, boundary_knots, power + complete)
    ends = np.ones(power + 1)
    splines = np.eye(len(inner) + power + 1)[:, 1 - complete :]
    # A knot on a boundary adds a spline that is zero, and an empty interval that has no polynomial.
    first, stop = np.count_nonzero(inner == low), np.count_nonzero(inner < high)
    all_knots = np.concatenate([low * ends, inner[first:stop], high * ends])
    kept = splines[first : stop + power + 1]
    return x.then("spline", knots=all_knots, coefficients=kept, degree=power, natural=False)


def _ns(
    x: Vector,
    df: Vector | None = None,
    knots: Vector | None = None,
    intercept: Vector | None = None,
    boundary_knots: Vector | None = None,
) -> Vector:
    from scipy.interpolate import BSpline

    complete = intercept is not None and intercept.flag()
    inner, low, high = _knots(x, df, knots, boundary_knots, 1 + complete)
    if np.isin(inner, (low, high)).any():
        raise FormulaError("A knot lies on a boundary knot. Move it inside.")
    all_knots = np.concatenate([[low] * 4, inner, [high] * 4])
    splines = np.eye(len(inner) + 4)[:, 1 - complete :]
    curvature = BSpline(all_knots, splines, 3)([low, high], nu=2)
    # The combinations with no curvature at either boundary, in the basis that R's QR picks.
    straight = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    return x.then(
        "spline", knots=all_knots, coefficients=splines @ straight, degree=3, natural=True
    )


FUNCTIONS: dict[str, Callable[..., Vector]] = {"poly": _poly, "bs": _bs, "ns": _ns}
