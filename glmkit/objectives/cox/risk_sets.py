"""Who is at risk at each event time, and sums over them in linear time.

There is a risk set for each stratum and distinct event time, in that order, so a row is at risk in
a run of neighbouring sets. A sum over each set adds every row into the last set of its run, takes
it out before the first, and cumulates backwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.pieces import Indexed
from glmkit.errors import DataError

#: Times are tied if they differ by this share of their size, or of their range if that is less.
_ROUNDING = 1.5e-8
#: A set's total may be this many times smaller than the average row taken out to reach it.
_CANCELLATION = 1e3
#: Enough values to show whether most are distinct.
_GLIMPSE = 10_000


def ranked(values: Floats | Ints) -> tuple[Ints, Any]:
    """Each value's place among the distinct ones, and those in order. Hashing spares a sort
    of values that are often tied."""
    if 2 * len(pd.unique(values[:_GLIMPSE])) > min(len(values), _GLIMPSE):
        return np.unique(values, return_inverse=True)[::-1]
    codes, distinct = pd.factorize(values)
    order = np.argsort(distinct)
    places = np.empty(len(order), np.intp)
    places[order] = np.arange(len(order))
    return places[codes], distinct[order]


def ranked_times(times: Floats) -> tuple[Ints, Floats]:
    """`ranked`, with times that differ only by rounding as one.

    >>> ranked_times(np.array([0.1 + 0.2, 0.7, 0.3]))[0].tolist()
    [0, 1, 0]
    """
    places, distinct = ranked(times)
    size = np.abs(distinct[1:])
    gap = _ROUNDING * np.minimum(size, distinct[-1] - distinct[0]) + 1e-14 * size
    if (new := np.append(True, np.diff(distinct) > gap)).all():
        return places, distinct
    return (new.cumsum() - 1)[places], distinct[new]


def reached(times: Floats, at: Floats) -> Ints:
    """How many of some ordered times are no later than each of `at`, but for rounding."""
    return times.searchsorted(at + 1e-12 * np.abs(at), "right")


def running_totals(values: Floats, starts: Ints) -> Floats:
    """Cumulative sums along the last axis, which begin again at each of `starts`."""
    if len(starts) <= 1:
        return values.cumsum(axis=-1)
    # Each run's total is taken out after it, and then the rounding error that this leaves.
    totals = np.add.reduceat(values, starts, axis=-1)
    sums = np.insert(values, starts, -np.roll(totals, 1, axis=-1) * (starts > 0), axis=-1)
    sums, gaps = sums.cumsum(axis=-1), starts + np.arange(len(starts))
    lengths = np.diff(starts, append=values.shape[-1])
    return np.delete(sums, gaps, axis=-1) - sums[..., gaps].repeat(lengths, axis=-1)


@dataclass(frozen=True)
class RiskSets:
    """Arrays of values have rows, or sets, along their last axis."""

    #: The time and the stratum of each set.
    times: Floats
    strata: Ints
    events: Bools
    #: Each row's last set, which for an event is its own. `size` if it is in none.
    last: Ints
    #: The set before each row's first, or `size` if its stratum has none. None if so for all.
    missed: Ints | None

    @classmethod
    def of(
        cls, start: Floats | None, stop: Floats, events: Bools, strata: Ints | None = None
    ) -> RiskSets:
        """A row is at risk in (start, stop]."""
        rows = len(stop)
        places, times = ranked_times(stop if start is None else np.concatenate([stop, start]))
        if start is not None:
            _require_later(stop, places[:rows] == places[rows:])
        owners = np.zeros(len(times), np.intp)
        if strata is not None:
            keys = np.tile(strata.astype(np.intp), len(places) // rows) * len(times) + places
            places, distinct = ranked(keys)
            owners, within = np.divmod(distinct.astype(np.intp), len(times))
            times = times[within]
        has_event = np.bincount(places[:rows], events, len(times)) > 0
        size, latest = int(has_event.sum()), has_event.cumsum() - 1
        latest[np.append(owners[has_event], -1)[latest] != owners] = size
        missed = None if start is None else latest[places[rows:]]
        sets = cls.of_runs(
            times[has_event], owners[has_event], events, latest[places[:rows]], missed
        )
        return sets if missed is None or (missed < size).any() else replace(sets, missed=None)

    @classmethod
    def of_runs(
        cls, times: Floats, strata: Ints, events: Bools, last: Ints, missed: Ints | None
    ) -> RiskSets:
        """From the latest set at each row's stop and start, which are overwritten."""
        if missed is not None:
            never = np.flatnonzero(last == missed)
            last[never] = missed[never] = len(times)
        return cls(times, strata, events, last, missed)

    @property
    def size(self) -> int:
        return len(self.times)

    @cached_property
    def starts(self) -> Ints:
        """The first set of each stratum."""
        return np.flatnonzero(np.diff(self.strata, prepend=-1))

    @cached_property
    def first(self) -> Ints:
        """Each row's first set, or `size` if it is in none."""
        opening = self.starts.repeat(np.diff(self.starts, append=self.size))
        first = np.append(opening, self.size)[self.last]
        if self.missed is None:
            return first
        return np.where(self.missed < self.size, self.missed + 1, first)

    @cached_property
    def bins(self) -> list[Indexed]:
        """Where the rows leave, with the events apart from the rest, and where any enter late."""
        width = self.size + 1
        exits = Indexed(self.last + width * self.events, 2 * width)
        return [exits] if self.missed is None else [exits, Indexed(self.missed, width)]

    def from_bins(self, exits: Floats, entries: Floats | None = None) -> tuple[Floats, Floats]:
        """`totals`, from those in `bins`."""
        of_events = exits[..., self.size + 1 : -1]
        changes = exits[..., : self.size] + of_events
        if entries is not None:
            changes -= entries[..., :-1]
        ends = np.append(0, self.size - self.starts[:0:-1])
        return running_totals(changes[..., ::-1], ends)[..., ::-1], of_events

    def cancels(self, at_risk: Floats, exits: Floats, rows: int) -> bool:
        """Whether these totals of positive values are lost among the rows that were taken out."""
        taken_out = 1e-14 * exits.sum() * (len(self.starts) > 1)
        if self.missed is not None:
            taken_out = taken_out + self.from_bins(exits)[0]
        return not (taken_out <= _CANCELLATION * rows * at_risk).all()

    def totals(self, values: Floats, *, exact: bool = False) -> tuple[Floats, Floats]:
        """The sum of the rows' values over each set, and over its events alone.

        An `exact` sum subtracts nothing, and takes n log n time.
        """
        at_risk, of_events = self.from_bins(*(bins.totals(values) for bins in self.bins))
        if exact:
            at_risk = np.zeros((*values.shape[:-1], self._padded))
            for rows, ends, width, step in self._halves():
                totals = Indexed(ends, self._padded).totals(values[..., rows])
                at_risk += _within_blocks(totals, width, step)
        return at_risk[..., : self.size], of_events

    def while_at_risk(
        self, values: Floats, at_event: Floats | float = 0.0, *, exact: bool = False
    ) -> Floats:
        """The sum of the sets' values over each row's run, plus `at_event` of an event's set."""
        table = np.zeros((*values.shape[:-1], 2, self.size + 1))
        if not exact:
            table[..., :-1] = running_totals(values, self.starts)[..., None, :]
        table[..., 1, :-1] += at_event
        sums = self.bins[0].times(table.reshape(*values.shape[:-1], 2 * self.size + 2))
        if exact:
            padded = np.zeros((*values.shape[:-1], self._padded))
            padded[..., : self.size] = values
            for rows, ends, width, step in self._halves():
                sums[..., rows] += _within_blocks(padded, width, -step)[..., ends]
        elif self.missed is not None:
            sums -= self.bins[1].times(table[..., 0, :])
        return sums

    @property
    def _padded(self) -> int:
        return 1 << self.size.bit_length()

    def _halves(self) -> Iterator[tuple[Ints, Ints, int, int]]:
        """Cut at the highest bit in which its ends differ, a run is the end of one aligned block
        and the start of the next. Yields rows, one of their ends, the blocks' width, and the
        direction from that end to the cut."""
        bits = np.where(self.last < self.size, np.frexp(self.first ^ self.last)[1], -1)
        for bit in np.unique(bits[bits >= 0]).tolist():
            rows = np.flatnonzero(bits == bit)
            yield rows, self.first[rows], 1 << max(bit - 1, 0), 1
            if bit:
                yield rows, self.last[rows], 1 << bit - 1, -1

    def lowest(self, values: Floats) -> Ints:
        """For each row that is in any set, the one of its sets with the least value."""
        first, last = (ends[self.last < self.size] for ends in (self.first, self.last))
        order = np.argsort(values)
        least, found = order.argsort(), np.empty(len(last), np.intp)
        powers = np.frexp(last - first + 1)[1] - 1
        # Two windows whose width is a power of two cover any run.
        for power in range(powers.max(initial=0) + 1):
            rows, width = np.flatnonzero(powers == power), 1 << power
            found[rows] = np.minimum(least[first[rows]], least[last[rows] - width + 1])
            least = np.minimum(least[:-width], least[width:])
        return order[found]


class Timeline(NamedTuple):
    """The risk sets of a cohort whose rows are in partitions, among which it places any rows."""

    #: The distinct times of the sets, and each set's key.
    times: Floats
    keys: Ints

    @staticmethod
    def event_keys(
        times: Floats, start: Floats | None, stop: Floats, events: Bools, strata: Ints | None
    ) -> Ints:
        """Of some rows, given the `ranked_times` of all."""
        keys = _keys(times, stop, strata)
        if start is not None:
            _require_later(stop, keys == _keys(times, start, strata))
        return keys[events]

    @classmethod
    def of(cls, times: Floats, event_keys: Ints) -> Timeline:
        strata, places = np.divmod(event_keys, len(times) + 1)
        used = times[np.unique(places) - 1]
        return cls(used, _keys(used, times[places - 1], strata))

    def sets(
        self, start: Floats | None, stop: Floats, events: Bools, strata: Ints | None
    ) -> RiskSets:
        owners, places = np.divmod(self.keys, len(self.times) + 1)

        def latest(at: Floats) -> Ints:
            found = self.keys.searchsorted(_keys(self.times, at, strata), "right") - 1
            own = np.append(owners, -1)[found] == (0 if strata is None else strata)
            return np.where(own, found, len(owners))

        missed = None if start is None else latest(start)
        return RiskSets.of_runs(self.times[places - 1], owners, events, latest(stop), missed)


def _keys(times: Floats, at: Floats, strata: Ints | None) -> Ints:
    """Numbers in the order of the strata, and then of how many of the times have been reached."""
    reached = times.searchsorted(at, "right")
    return reached if strata is None else reached + strata.astype(np.intp) * (len(times) + 1)


def _require_later(stop: Floats, tied_with_start: Bools) -> None:
    if tied_with_start.any():
        raise DataError(
            f"A stop time must be after its start, but {stop[tied_with_start][0]:g} differs from "
            "its start only by rounding. Leave such rows out with subset=."
        )


def _within_blocks(values: Floats, width: int, step: int) -> Floats:
    """Cumulative sums in each block of some width, forwards or, for a step of −1, backwards."""
    blocks = values.reshape(*values.shape[:-1], values.shape[-1] // width, width)
    return blocks[..., ::step].cumsum(axis=-1)[..., ::step].reshape(values.shape)
