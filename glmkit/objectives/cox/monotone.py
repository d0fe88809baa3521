"""A monotone partial likelihood: a direction that puts no row above an event of its risk sets."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.objectives.cox.risk_sets import RiskSets
from glmkit.objectives.cox.ties import positions_within
from glmkit.solve.separation import Separation, cone_of_pairs

#: How many numbers the pairs that the search starts from may add, beyond one pair a row.
_PAIR_NUMBERS = 10_000_000


def monotone(sets: RiskSets, x: Floats, held: Floats) -> Separation | None:
    """One event leads each set, and the events tied with it must move alike.

    A leader that was at risk in the set before is no higher than that set's. So a row need be
    compared only with the leader of its last set, and with those where late entry breaks the chain.
    """
    events, rows = np.flatnonzero(sets.events), np.flatnonzero(sets.last < sets.size)
    leaders = np.empty(sets.size, np.intp)
    leaders[sets.last[events]] = events

    def differences(higher: Ints, lower: Ints) -> Floats:
        found = x[:, higher] - x[:, lower]
        return found[:, found.any(axis=0)]

    def closest(direction: Floats) -> Floats:
        return differences(leaders[sets.lowest(direction @ x[:, leaders])], rows)

    linked = sets.first[leaders[1:]] < np.arange(1, sets.size)
    pairs = [
        differences(events, leaders[sets.last[events]]),
        differences(leaders[:-1][linked], leaders[1:][linked]),
        differences(leaders[sets.last[rows]], rows),
    ]
    breaks = np.flatnonzero(~linked)
    first, stop = breaks.searchsorted(sets.first[rows]), breaks.searchsorted(sets.last[rows])
    if (counts := stop - first).sum() * len(x) <= _PAIR_NUMBERS:
        crossed = breaks[first.repeat(counts) + positions_within(counts)]
        pairs.append(differences(leaders[crossed], rows.repeat(counts)))
    return cone_of_pairs([np.hstack(pairs)], closest, held)
