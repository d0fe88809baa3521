"""The likelihood of which rows in a set are the cases, given how many of them are.

With one case it is a softmax. With k cases, the denominator is a sum over all ways to choose them.
Adding a constant to a set's predictors changes nothing, so one is added that makes k the expected
number K of independent events. The likelihood is then the ordinary binomial one over P(K = k),
which is large, and is one coefficient of the polynomial Π(q + p z). A discrete Fourier transform
gives that coefficient and its derivatives to rounding error from at most about 30 values of z,
however large the set.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Bools, Floats, Ints
from glmkit.families.slots import STILL, weighted

#: A predictor that makes a row's outcome certain.
_CERTAIN = 1e6
#: A probability below exp(−this) is lost in rounding.
_NEGLIGIBLE = 42.0
_BATCH_ROWS = 2**15


class Moments(NamedTuple):
    loglik: float
    #: Each row's chance of being a case.
    chances: Floats
    information: Floats | None


class Sets(NamedTuple):
    """Sets of like size, as arrays of places × sets. Spare places hold a certain control."""

    #: The row in each place, or −1.
    rows: Ints
    #: Columns × places × sets, centred within each set.
    x: Floats
    offset: Floats
    events: Floats
    #: How many subjects each place holds, if not one.
    copies: Floats | None
    one_case: bool

    @property
    def has_case(self) -> Bools:
        return self.events > 0

    @property
    def has_control(self) -> Bools:
        return (self.events < (1 if self.copies is None else self.copies)) & (self.rows >= 0)

    def along(self, direction: Floats) -> Floats:
        return np.tensordot(direction, self.x, 1)

    def margins(self, direction: Floats) -> Floats:
        """How far a direction lifts each row above the divide between cases and controls."""
        moved = self.along(direction)
        lowest_case = moved.min(axis=0, where=self.has_case, initial=np.inf)
        highest_control = moved.max(axis=0, where=self.has_control, initial=-np.inf)
        return np.asarray(moved - (lowest_case + highest_control) / 2)

    def moments(self, params: Floats, drift: Floats | None, *, information: bool) -> Moments:
        eta = self.along(params) + self.offset
        if drift is not None:
            margins = self.margins(drift)
            settled = (np.abs(margins) > STILL) & (self.rows >= 0)
            eta = np.where(settled, np.copysign(_CERTAIN, margins), eta)
        return (_one_case if self.one_case else _many_cases)(self, eta, information)

    def total(self, values: Floats) -> Floats:
        """Σ values × x."""
        return np.tensordot(self.x, values, 2)

    def by_set(self, values: Floats) -> Floats:
        """Σ values × x within each set: columns × sets."""
        return np.einsum("cps,ps->cs", self.x, values)  # type: ignore[no-any-return]

    def squares(self, values: Floats) -> Floats:
        """Σ values × x x′."""
        flat = self.x.reshape(len(self.x), values.size)
        return (flat * values.ravel()) @ flat.T

    def residuals(self, chances: Floats) -> Floats:
        return self.events - weighted(self.copies, chances)


def batches(
    codes: Ints, x: Floats, offset: Floats | None, events: Floats, copies: Floats | None
) -> Iterator[Sets]:
    """Arrange rows by their sets, which are numbered without gaps. `x` is columns × rows."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = sizes.cumsum() - sizes
    # Sizes within a fifth of each other share a batch.
    kinds = 2 * np.ceil(4 * np.log2(sizes)) + (np.bincount(codes, events) == 1)
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        places = np.arange(sizes[alike].max())[:, None]
        length = max(_BATCH_ROWS // len(places), 1)
        for first in range(0, len(alike), length):
            chosen = alike[first : first + length]
            real = places < sizes[chosen]
            rows = order[starts[chosen] + places * real]
            shift = 0.0 if offset is None else _centred(offset[rows], real)
            yield Sets(
                np.where(real, rows, -1),
                _centred(x.take(rows, axis=1), real),
                np.where(real, shift, -_CERTAIN),
                events[rows] * real,
                None if copies is None else copies[rows],
                one_case=bool(kind % 2),
            )


def _centred(values: Floats, real: Bools) -> Floats:
    """Spare places repeat the first, so taking it away leaves exact zeros if nothing varies."""
    values -= values[..., :1, :].copy()
    values -= values.sum(axis=-2, keepdims=True) / real.sum(axis=0)
    return values


def _one_case(sets: Sets, eta: Floats, information: bool) -> Moments:
    eta -= eta.max(axis=0)
    chances = np.exp(eta)
    totals = weighted(sets.copies, chances).sum(axis=0)
    chances /= totals
    loglik = float(np.vdot(sets.events, eta) - np.log(totals).sum())
    if not information:
        return Moments(loglik, chances, None)
    shares = weighted(sets.copies, chances)
    means = sets.by_set(shares)
    return Moments(loglik, chances, sets.squares(shares) - means @ means.T)


def _many_cases(sets: Sets, eta: Floats, information: bool) -> Moments:
    copies = np.ones_like(eta) if sets.copies is None else sets.copies
    cases, subjects = sets.events.sum(axis=0), copies.sum(axis=0)
    eta = eta + _tilt(eta, copies, cases)
    p, q = special.expit(eta), special.expit(-eta)
    spread = p * q
    variance = (copies * spread).sum(axis=0)
    roots = _root_count(variance, cases, subjects - cases)

    # The term for z = 1 starts each sum. The others come in conjugate pairs.
    mass, excess, bend = np.ones_like(cases), np.zeros_like(p), spread.copy()
    by_root = []
    for angle, counted in _angles(roots, variance):
        z = np.exp(1j * angle)
        factors = q + p * z
        if sets.copies is None:
            weight = 2 * counted * factors.prod(axis=0) * np.exp(-1j * angle * cases)
        else:
            logs = copies * special.log1p(p * special.expm1(1j * angle))
            weight = 2 * counted * np.exp(logs.sum(axis=0) - 1j * angle * cases)
        ratio = spread / factors
        mass += weight.real
        excess += (ratio * (weight * (z - 1))).real
        if information:
            bend += (ratio / factors * (weight * z)).real
            moved = weighted(sets.copies, ratio)
            sums = sets.by_set(moved.real) + 1j * sets.by_set(moved.imag)
            by_root.append((weight, sums * (z - 1)))

    # Written so that a row whose outcome is certain adds exactly nothing.
    neg_loglik = sets.events * np.maximum(-eta, 0) + (copies - sets.events) * np.maximum(eta, 0)
    neg_loglik += copies * np.log1p(np.exp(-np.abs(eta)))
    loglik, excess = -float(neg_loglik.sum() + np.log(mass / roots).sum()), excess / mass
    if not information:
        return Moments(loglik, p + excess, None)
    means = sets.by_set(copies * excess)
    matrix = sets.squares(copies * bend / mass) - means @ means.T
    for weight, sums in by_root:
        matrix += ((sums * (weight / mass)) @ sums.T).real
    return Moments(loglik, p + excess, matrix)


def _tilt(eta: Floats, copies: Floats, cases: Floats) -> Floats:
    """The constant for each set that makes it expect its number of cases, near enough."""
    tilt: Floats = special.logit(cases / copies.sum(axis=0))
    low, high = tilt - eta.max(axis=0), tilt - eta.min(axis=0)
    for _ in range(200):
        p = special.expit(eta + tilt)
        expected = copies * p
        surplus = expected.sum(axis=0) - cases
        if not (unsettled := np.abs(surplus) > 0.2).any():
            break
        low, high = np.where(surplus < 0, tilt, low), np.where(surplus > 0, tilt, high)
        step = tilt - surplus / (expected * (1 - p)).sum(axis=0)
        step = np.where((step > low) & (step < high), step, (low + high) / 2)
        tilt = np.where(unsettled, step, tilt)
    return tilt


def _root_count(variance: Floats, cases: Floats, controls: Floats) -> Floats:
    """N roots of unity give P(K = k modulo N), so K = k ± N must be impossible, or negligible by
    Bernstein's inequality. An odd N keeps z from −1, where a factor could vanish."""
    third = _NEGLIGIBLE / 3
    half_width = third + np.sqrt(third**2 + 2 * _NEGLIGIBLE * variance)
    return np.asarray(2 * np.ceil(np.minimum(half_width + 1, np.maximum(cases, controls)) / 2) + 1)


def _angles(roots: Floats, variance: Floats) -> Iterator[tuple[Floats, Bools]]:
    """The angle of each set's next root above the real axis, and whether its term counts."""
    for turn in itertools.count(1):
        angle = 2 * np.pi * turn / roots
        counted = (2 * turn < roots) & (variance * (1 - np.cos(angle)) < _NEGLIGIBLE)
        if not counted.any():
            return
        yield angle * counted, counted
