"""A monotone partial likelihood: a direction that puts no row above an event of its risk sets."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.frames import Blocks
from glmkit.objectives.cox.risk_sets import RiskSets
from glmkit.objectives.cox.ties import positions_within
from glmkit.solve.separation import Separation, cone_of_pairs

#: How many numbers the pairs that the search starts from may add, beyond one pair a row.
_PAIR_NUMBERS = 10_000_000


def monotone(parts: Blocks[tuple[RiskSets, Floats]], held: Floats) -> Separation | None:
    """From each partition's sets and columns. One event leads each set, and the events tied with it
    must move alike.

    A leader that was at risk in the set before is no higher than that set's. So a row need be
    compared only with the leader of its last set, and with those where late entry breaks the chain.
    """
    table = parts.reduce(_leaders, lambda first, second: np.where(np.isnan(second), first, second))
    leaders, linked = table[1:], table[0] < np.arange(table.shape[1])
    breaks = np.flatnonzero(~linked[1:])

    def closest(direction: Floats, part: tuple[RiskSets, Floats]) -> Floats:
        sets, x = part
        return _differences(
            leaders[:, sets.lowest(direction @ leaders)], x[:, sets.last < sets.size]
        )

    def first_pairs(part: tuple[RiskSets, Floats]) -> Floats:
        sets, x = part
        rows, own = np.flatnonzero(sets.last < sets.size), sets.last[sets.events]
        chained = np.unique(own[linked[own]])
        pairs = [
            _differences(x[:, sets.events], leaders[:, own]),
            _differences(leaders[:, chained - 1], leaders[:, chained]),
            _differences(leaders[:, sets.last[rows]], x[:, rows]),
        ]
        first, stop = breaks.searchsorted(sets.first[rows]), breaks.searchsorted(sets.last[rows])
        if (counts := stop - first).sum() * len(x) <= _PAIR_NUMBERS:
            crossed = breaks[first.repeat(counts) + positions_within(counts)]
            pairs.append(_differences(leaders[:, crossed], x[:, rows.repeat(counts)]))
        return np.hstack(pairs)

    return cone_of_pairs(parts, first_pairs, closest, held)


def _leaders(part: tuple[RiskSets, Floats]) -> Floats:
    """The first set of each set's last event, above its columns. NaN if these rows have none."""
    sets, x = part
    table = np.full((1 + len(x), sets.size), np.nan)
    table[:, sets.last[sets.events]] = np.vstack([sets.first[sets.events], x[:, sets.events]])
    return table


def _differences(higher: Floats, lower: Floats) -> Floats:
    found = higher - lower
    return found[:, found.any(axis=0)]
