"""Summaries of a variable, exact over all blocks. They skip missing values and honour `freq`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError
from glmkit.formula.limits import MAX_KNOTS
from glmkit.formula.steps import Vector, operation
from glmkit.formula.values import Value, numbers
from glmkit.frames import Frame

Result = TypeVar("Result")

_DIGIT_BITS = (11, 11, 11, 11, 10, 10)
_SIGN = np.uint64(1 << 63)


def _reduce(
    x: Vector,
    function: Callable[[Floats, Floats | None], Result],
    merge: Callable[[Result, Result], Result],
) -> Result:
    """Merge a function of each block's finite values and their frequencies."""
    step, freq = x.step, x.freq

    def of_block(frame: Frame) -> Result:
        values = numbers(step(frame))
        usable = np.isfinite(values)
        if freq is None:
            return function(values if usable.all() else values[usable], None)
        counts = numbers(freq(frame))
        usable &= counts > 0
        return function(values[usable], counts[usable])

    return x.data.sparingly().reduce(of_block, merge)


def totals(x: Vector, function: Callable[[Floats], list[Floats]]) -> list[float]:
    """The number of values, then the sum of each array that the function makes from them."""

    def of_block(values: Floats, counts: Floats | None) -> Floats:
        if counts is None:
            return np.array([len(values), *(part.sum() for part in function(values))])
        return np.array([counts.sum(), *(part @ counts for part in function(values))])

    sums = _reduce(x, of_block, operator.add)
    if not sums[0]:
        raise DataError(f"{x.label} has no rows with a finite value.")
    return list(sums)


def mean(x: Vector) -> float:
    """The arithmetic mean."""
    count, total = totals(x, lambda values: [values])
    return total / count


def variance(x: Vector, centre: float | None = None) -> float:
    """The sum of squares about the centre, by default the mean, over n - 1."""
    about = mean(x) if centre is None else centre
    count, squares = totals(x, lambda values: [(values - about) ** 2])
    return squares / (count - 1)


def extremes(x: Vector) -> tuple[float, float]:
    """The least and the greatest value."""
    low, high = _reduce(
        x,
        lambda values, _: (values.min(initial=np.inf), values.max(initial=-np.inf)),
        lambda first, second: (min(first[0], second[0]), max(first[1], second[1])),
    )
    if low > high:
        raise DataError(f"{x.label} has no rows with a finite value.")
    return low, high


def quantiles(x: Vector, probabilities: Floats) -> Floats:
    """R's default quantiles, of type 7."""
    if not len(probabilities):
        return probabilities
    (count,) = totals(x, lambda _: [])
    position = (count - 1) * probabilities
    ranks = np.concatenate([np.floor(position), np.ceil(position)]).astype(np.int64)
    if x.data.in_memory and x.freq is None:
        found = np.sort(np.concatenate(_reduce(x, lambda values, _: [values], operator.add)))[ranks]
    else:
        found = order_statistics(partial(_reduce, x, merge=operator.add), ranks)
    low, high = np.split(found, 2)
    return np.where(low == high, low, (1 - position % 1) * low + position % 1 * high)


def order_statistics(total: Callable[[Any], Floats], ranks: NDArray[Any]) -> Floats:
    """The values with these weights below them, found a few bits a pass, in fixed memory.

    `total` sums a function of each block's values and their weights.
    """
    prefixes = np.zeros(len(ranks), dtype=np.uint64)
    remaining = ranks.astype(np.float64)
    shift = 64
    for bits in _DIGIT_BITS:
        shift -= bits
        distinct, which = np.unique(prefixes, return_inverse=True)
        counts = total(partial(_count_digits, distinct, shift, bits))[which]
        below = np.cumsum(counts, axis=1) <= remaining[:, None]
        remaining -= (counts * below).sum(axis=1)
        prefixes = prefixes << np.uint64(bits) | below.sum(axis=1).astype(np.uint64)
    return np.where(prefixes & _SIGN, prefixes ^ _SIGN, ~prefixes).view(np.float64)


def _count_digits(
    prefixes: NDArray[np.uint64], shift: int, bits: int, values: Floats, counts: Floats | None
) -> Floats:
    """For each prefix, how many values continue it with each digit."""
    raw = values.view(np.uint64)
    # These integers sort as the floats do.
    keys = np.where(raw & _SIGN, ~raw, raw | _SIGN) >> np.uint64(shift)
    leading = keys >> np.uint64(bits)
    which = np.minimum(np.searchsorted(prefixes, leading), len(prefixes) - 1)
    matches = prefixes[which] == leading
    cells = which[matches] * 2**bits + (keys[matches] % np.uint64(2**bits)).astype(np.intp)
    tally = np.bincount(cells, None if counts is None else counts[matches], len(prefixes) * 2**bits)
    return tally.reshape(len(prefixes), -1).astype(np.float64)


def _summary(
    function: Callable[[Vector], Any], x: Vector, *, na_rm: Vector | None = None
) -> Vector:
    return Vector.of(np.atleast_1d(np.asarray(function(x), dtype=np.float64)))


def _extreme(side: int, x: Vector, *rest: Vector, na_rm: Vector | None = None) -> Vector:
    found = sorted(extremes(part)[side] for part in (x, *rest))
    return Vector.of(np.array([found[side]]))


def _quantile(
    x: Vector,
    probs: Vector | None = None,
    na_rm: Vector | None = None,
    names: Vector | None = None,
) -> Vector:
    probabilities = np.linspace(0, 1, 5) if probs is None else numbers(probs.constant())
    if len(probabilities) > MAX_KNOTS or not np.all((probabilities >= 0) & (probabilities <= 1)):
        raise FormulaError(f"It needs at most {MAX_KNOTS} probabilities, each from 0 to 1.")
    return Vector.of(quantiles(x, probabilities))


@operation("standardise")
def _standardise(x: Value, centre: float, spread: float) -> Floats:
    return (numbers(x) - centre) / spread


def _scale(x: Vector, center: Vector | None = None, scale: Vector | None = None) -> Vector:
    def setting(given: Vector | None, learn: Callable[[], float], neutral: float) -> float:
        if given is not None and isinstance(given.kind, np.ndarray):
            return given.number()
        return learn() if given is None or given.flag() else neutral

    centre = setting(center, lambda: mean(x), 0.0)
    spread = setting(scale, lambda: np.sqrt(variance(x, centre)), 1.0)
    if not abs(spread) > 1e-15 * abs(centre):
        raise DataError(f"{x.label} is constant, so it has no scale. Remove the term.")
    return x.then("standardise", centre=centre, spread=spread)


def _center(x: Vector) -> Vector:
    return x.then("standardise", centre=mean(x), spread=1.0)


_SUMMARIES: dict[str, Callable[[Vector], Any]] = {
    "mean": mean,
    "median": lambda x: quantiles(x, np.array([0.5])),
    "sum": lambda x: totals(x, lambda values: [values])[1],
    "var": variance,
    "sd": lambda x: np.sqrt(variance(x)),
    # NumPy divides by n.
    "np.std": lambda x: np.sqrt(variance(x) * (1 - 1 / totals(x, lambda _: [])[0])),
    "range": extremes,
    "IQR": lambda x: np.diff(quantiles(x, np.array([0.25, 0.75]))),
}
_SUMMARIES |= {f"np.{name}": _SUMMARIES[name] for name in ("mean", "median", "sum")}

FUNCTIONS: dict[str, Callable[..., Vector]] = {
    **{name: partial(_summary, function) for name, function in _SUMMARIES.items()},
    **dict.fromkeys(["min", "np.min"], partial(_extreme, 0)),
    **dict.fromkeys(["max", "np.max"], partial(_extreme, -1)),
    **dict.fromkeys(["quantile", "np.quantile"], _quantile),
    "scale": _scale,
    "center": _center,
}
