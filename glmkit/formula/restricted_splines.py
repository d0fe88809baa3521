"""Harrell's restricted cubic spline, `rcs`, with the columns and the knots of R's rms."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError
from glmkit.formula.limits import MAX_KNOTS
from glmkit.formula.statistics import quantiles, totals
from glmkit.formula.steps import Vector, operation
from glmkit.formula.values import Matrix, Value, numbers

#: The share of the rows from which a value counts as a heap, such as the zeros of a dose.
_HEAP = 0.05


@operation("restricted_spline")
def _columns(x: Value, knots: Floats, name: str) -> Matrix:
    """x, and then truncated cubes that cancel to a straight line beyond the last knot."""
    values, (before, last) = numbers(x), knots[-2:]
    unit = (last - knots[0]) ** (2 / 3)

    def cube(knot: float) -> Floats:
        return np.asarray((np.maximum(values - knot, 0) / unit) ** 3)

    columns, late, latest = np.empty((len(knots) - 1, len(values))), cube(before), cube(last)
    columns[0] = values
    for column, knot in zip(columns[1:], knots, strict=False):
        column[:] = cube(knot) + ((before - knot) * latest - (last - knot) * late) / (last - before)
    return Matrix(columns, tuple(name + "'" * primes for primes in range(len(columns))))


def _outermost(x: Vector, count: int) -> Floats:
    """The distinct values, but only the `count` least and the `count` greatest."""

    def trimmed(values: Floats) -> Floats:
        distinct = np.unique(values[np.isfinite(values)])
        return np.union1d(distinct[:count], distinct[-count:])

    return x.reduce(lambda v: trimmed(numbers(v)), lambda a, b: trimmed(np.append(a, b)))


def _heaped_ends(x: Vector, low: float, high: float) -> list[bool]:
    """Whether the least and the greatest value are heaps, when no other value is."""
    # Every heap holds one of these quantiles.
    inside = np.setdiff1d(quantiles(x, np.linspace(0, 1, 41)), [low, high])
    count, *ties = totals(x, lambda values: [values == at for at in (low, high, *inside)])
    heaped = [bool(tied / count >= _HEAP) for tied in ties]
    return [bool(each) and not any(heaped[2:]) for each in heaped[:2]]


def _default_knots(x: Vector, count: int) -> Floats:
    """Equally spaced quantiles. Beside a heap at either end, the knot is the next value."""
    values = _outermost(x, count + 2)
    if len(values) <= count + 2:
        return values[1:-1]
    lowest, highest = _heaped_ends(x, values[0], values[-1])
    beside = [*[values[1]] * lowest, *[values[-2]] * highest]
    if beside:
        x = x.then("between", low=values[2 * lowest], high=values[-1 - 2 * highest])
    outer, free = 0.1 if count == 3 else 0.05 if count < 7 else 0.025, count - len(beside)
    shares = np.linspace(outer if free > 2 else 0.5, 1 - outer, free)
    if len(set(quantiles(x, shares))) < min(free, 3):
        shares = np.linspace(outer, 1 - outer, 2 * free)
    (rows,) = totals(x, lambda _: [])
    if rows < 100 and free > 1:
        # The fifth value from each end.
        fifth = min(4 / max(rows - 1, 1), 1.0)
        shares[0] = shares[0] if lowest else fifth
        shares[free - 1] = shares[free - 1] if highest else 1 - fifth
    return np.append(quantiles(x, shares), beside)


def _rcs(x: Vector, k: Vector | None = None, parms: Vector | None = None) -> Vector:
    if k is not None and parms is not None:
        raise FormulaError("Give the number of knots, or the knots, once: rcs(x, 4).")
    given = k or parms
    if given is None or len(given.constant()) == 1:
        knots = _default_knots(x, 5 if given is None else given.whole_number(3, MAX_KNOTS))
    else:
        knots = numbers(given.constant())
        if not np.isfinite(knots).all() or not 3 <= len(set(knots)) <= MAX_KNOTS:
            raise FormulaError(f"It needs from 3 to {MAX_KNOTS} distinct, finite knots.")
    knots = np.unique(knots)
    # Interpolation can leave tied quantiles a rounding error apart.
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-14 * np.abs(knots)]
    if len(knots) < 3:
        raise DataError(
            f"{x.label} has too few distinct values, or too many ties, to place three knots. "
            "Give the knots, as in rcs(x, c(1, 2, 5)), or use a straight line or a factor."
        )
    return x.then("restricted_spline", knots=knots, name=x.label)


FUNCTIONS: dict[str, Callable[..., Vector]] = {"rcs": _rcs}
