"""The terms of a partial likelihood, given the events that are tied in each risk set.

Efron takes d tied events in turn, with 0, 1/d, ..., (d − 1)/d of their risk gone from the set.
Breslow's method has one term for a set, with none of it gone.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Ints

#: The last terms of a set, whose risk may be nearly gone, are taken one by one.
_SINGLE = 32
#: The others are summed by Gauss's rule over stretches that double in length. A term is smooth as
#: far beyond a stretch as that is long, so this many points leave only rounding error.
_POINTS = 10


@dataclass(frozen=True)
class Terms:
    #: The weight of events that each term stands for.
    weights: Floats
    #: How many terms each set has, and the share of its events' risk that is gone in each.
    #: None if every set has one.
    counts: Ints | None = None
    gone: Floats | None = None

    @classmethod
    def efron(cls, weights: Floats, tied: Floats) -> Terms:
        """From the weight and the number of the events in each set."""
        if tied.max(initial=0) <= 1:
            return cls(weights)
        single = np.minimum(tied, _SINGLE).astype(np.intp)
        stretches = np.ceil(np.log2(tied / single)).astype(np.intp)
        counts = single + _POINTS * stretches
        alone = positions_within(counts) < single.repeat(counts)
        left, share = np.empty(len(alone)), np.ones(len(alone))
        left[alone] = 1 + positions_within(single)
        before = _SINGLE * 2.0 ** positions_within(stretches)
        points, sizes = _gauss_rule(np.minimum(before, tied.repeat(stretches) - before))
        left[~alone], share[~alone] = (before[:, None] + points).ravel(), sizes.ravel()
        return cls(share * (weights / tied).repeat(counts), counts, 1 - left / tied.repeat(counts))

    def of_sets(self, values: Floats) -> Floats:
        """Each set's value, for each of its terms."""
        return values if self.counts is None else values.repeat(self.counts, axis=-1)

    def remaining(self, at_risk: Floats, of_events: Floats) -> Floats:
        """What each term has left of a sum over its set."""
        if self.gone is None:
            return at_risk
        return self.of_sets(at_risk) - self.gone * self.of_sets(of_events)

    def by_set(self, values: Floats) -> Floats:
        """The sum over each set's terms."""
        if self.counts is None:
            return values
        return np.add.reduceat(values, self.counts.cumsum() - self.counts, axis=-1)

    def spared(self, values: Floats) -> Floats | float:
        """The part of `by_set` that a set's own events escape by being gone."""
        return 0.0 if self.gone is None else self.by_set(values * self.gone)


def positions_within(lengths: Ints) -> Ints:
    """0, 1, ... within each of some runs."""
    return np.asarray(np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths))


def _gauss_rule(lengths: Floats) -> tuple[Floats, Floats]:
    """Points and weights for a sum over 1, ..., length, by Golub and Welsch's method."""
    distinct, back = np.unique(lengths, return_inverse=True)
    k, jacobi = np.arange(1, _POINTS), np.zeros((len(distinct), _POINTS, _POINTS))
    jacobi[:, k, k - 1] = k * np.sqrt(
        np.maximum(distinct[:, None] ** 2 - k**2, 0) / (16 * k**2 - 4)
    )
    points, vectors = np.linalg.eigh(jacobi)
    return (points + (distinct[:, None] + 1) / 2)[back], vectors[back, 0] ** 2 * lengths[:, None]
