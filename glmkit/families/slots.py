"""What a family and a design say to each other: slots, their values and their derivatives.

A slot is a linear predictor that a row's likelihood uses. Every model has a shared one. A
categorical response has one more for each equation, and a family may name any others that it needs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Bools, Floats

#: Stands in for an infinite predictor. Every tail is 0 or 1 here, and 0 × FAR is still 0.
FAR = 1e100

#: A predictor that moves less than this along a unit direction of separation stays finite.
STILL = 1e-9

#: A row whose log-likelihood is this close to its limit in some direction has reached that limit.
NEGLIGIBLE = 1e-7


class Slot(NamedTuple):
    #: `CATEGORY`, the shared predictor's part, or the name of a `NamedPredictor`.
    part: str
    equation: int = 0
    #: Whether the equation is counted from each row's observed level. Thresholds alone may be.
    relative: bool = False


#: The brackets sort these two parts first, and keep them apart from any family's names.
CATEGORY = "(category)"
SHARED = Slot("(shared)")
UPPER_CUT = Slot(CATEGORY, 0, relative=True)
LOWER_CUT = Slot(CATEGORY, -1, relative=True)

#: Each row's derivative with respect to the slots that it depends on.
Gradient: TypeAlias = Mapping[Slot, Floats]

#: Minus each row's second derivatives. A pair of slots appears once, in either order.
Curvature: TypeAlias = Iterable[tuple[Slot, Slot, Floats]]


def outer_product(gradient: Gradient) -> Curvature:
    """Each row's gradient times its transpose."""
    pairs = combinations_with_replacement(gradient, 2)
    return ((first, second, gradient[first] * gradient[second]) for first, second in pairs)


class Derivatives(NamedTuple):
    """For rows of unit weight and unit dispersion.

    `loglik` may leave out terms that are free of the parameters. `curvature` is a generator, so
    a pass that needs only the score does not pay for it.
    """

    loglik: Floats
    score: Gradient
    curvature: Curvature


class Predictors(NamedTuple):
    """The values of the slots for a block of rows."""

    #: One value a row, with the offset.
    shared: Floats
    #: Equations × rows, or one value an equation when only the intercepts differ.
    category: Floats = np.zeros(0)
    #: The family's named predictors: one value a row, or a single value.
    named: Mapping[str, Floats] = {}
    #: Under separation, the direction in which the predictors go to infinity.
    drift: Predictors | None = None
    #: Those of the `Outcome`, for a likelihood that is not a power of one trial's.
    trials: Floats | None = None

    def at(self, slot: Slot, y: Any = None) -> Floats:
        """A slot's finite values, for each row or for them all. A relative one needs the levels."""
        if slot == SHARED:
            return self.shared
        if slot.part != CATEGORY:
            return self.named[slot.part]
        if slot.relative:
            cuts = np.concatenate([[0.0], self.category, [0.0]])
            return np.asarray(cuts[slot.equation + 1 :].take(y))
        return np.atleast_1d(self.category[slot.equation])

    def shifted(self, shifts: Mapping[Slot, Any]) -> Predictors:
        """With some slots moved by a number, or by one for each row."""
        category = self.category
        if any(slot.part == CATEGORY for slot in shifts):
            moves = (shifts.get(Slot(CATEGORY, k), 0.0) for k in range(len(category)))
            category = np.array([cut + move for cut, move in zip(category, moves, strict=True)])
        named = {name: values + shifts.get(Slot(name), 0.0) for name, values in self.named.items()}
        shared = self.shared + shifts.get(SHARED, 0.0)
        return self._replace(shared=shared, category=category, named=named)

    def repeated(self, copies: int) -> Predictors:
        """Of several copies of the rows, one after another."""

        def tiled(values: Floats) -> Floats:
            by_row = values.shape[-1] == len(self.shared)
            return np.concatenate([values] * copies, axis=-1) if by_row else values

        return Predictors(
            tiled(self.shared),
            self.category if self.category.ndim == 1 else tiled(self.category),
            {name: tiled(values) for name, values in self.named.items()},
            self.drift and self.drift.repeated(copies),
            None if self.trials is None else tiled(self.trials),
        )

    def limit(self, slot: Slot) -> Floats:
        """A slot's values, in the limit."""
        return self.at(slot) if self.drift is None else saturate(self.at(slot), self.drift.at(slot))

    @property
    def location(self) -> Floats:
        """The shared predictor, in the limit."""
        return self.shared if self.drift is None else self.limit(SHARED)

    @property
    def differences(self) -> Floats:
        """Each equation's predictor less the shared one: equations × rows."""
        category = self.category[:, None] if self.category.ndim == 1 else self.category
        return category - self.shared

    @property
    def cuts(self) -> Floats:
        """`differences`, in the limit."""
        if self.drift is None:
            return self.differences
        return saturate(self.differences, self.drift.differences)


def saturate(values: Floats, drift: Floats) -> Floats:
    """The limit of `values + t × drift` as t grows."""
    return np.where(np.abs(drift) > STILL, np.copysign(FAR, drift), values)


def unbounded(values: Floats) -> Floats:
    """Saturated predictors as the infinities that they stand for."""
    return np.where(np.abs(values) > FAR**0.5, np.copysign(np.inf, values), values)


def times(weight: Floats, values: Floats) -> Floats:
    """A product in which a zero weight wins over an infinite or undefined value."""
    product = weight * values
    return np.where(weight == 0, 0.0, product) if np.count_nonzero(np.isnan(product)) else product


class Constraint(NamedTuple):
    """`Σ weight × slot ≥ bound`, for some rows."""

    weights: Mapping[Slot, float]
    #: None for every row.
    rows: Bools | None = None
    bound: float = 0.0
    #: For a bound on the valid region: whether the likelihood is still positive on the edge.
    attainable: bool = False
    #: For a direction of recession whose limit is a simpler distribution: what that means.
    edge: str = ""

    def among(self, rows: Bools) -> Constraint:
        return self._replace(rows=rows if self.rows is None else rows & self.rows)


def held_still(weights: Mapping[Slot, float], rows: Bools | None = None) -> list[Constraint]:
    """`Σ weight × slot = 0`, as two constraints."""
    negated = {slot: -weight for slot, weight in weights.items()}
    return [Constraint(weights, rows), Constraint(negated, rows)]


def either_way(slot: Slot, risen: Bools, may_fall: Bools, edge: str, rows: Any) -> list[Constraint]:
    """Of some `rows`, those in which a slot has `risen` to an edge lose nothing by going on. In the
    others it stays, unless it `may_fall`."""
    return [
        Constraint({slot: 1.0}, rows & risen, edge=edge),
        Constraint({slot: -1.0}, rows & ~risen),
        Constraint({slot: 1.0}, rows & ~risen & ~may_fall),
    ]


@dataclass(frozen=True)
class Outcome:
    """The coded response of a block. The last axis of each array runs over rows."""

    #: Numbers, level codes, shares of categories × rows, or whatever else the family needs.
    y: NDArray[Any]
    weights: Floats | None = None
    #: The number of trials that a proportion, or a column of shares, is out of.
    trials: Floats | None = None

    @property
    def precision(self) -> Floats | None:
        """Prior weights times trials."""
        return product(self.weights, self.trials)

    def take(self, rows: Any) -> Outcome:
        return Outcome(self.y[..., rows], take(self.weights, rows), take(self.trials, rows))


def product(first: Floats | None, second: Floats | None) -> Floats | None:
    """A product of weights, in which None stands for ones."""
    if first is None or second is None:
        return second if first is None else first
    return first * second


def weighted(weights: Floats | None, values: Floats) -> Floats:
    return values if weights is None else weights * values


def take(values: Floats | None, rows: Any) -> Floats | None:
    return None if values is None else values[rows]
