"""Split follow-up into periods, for piecewise-exponential and discrete-time models."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress, pairwise
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.formula import Survival
from glmkit.formula.events import status_events
from glmkit.frames import Factor, Frame, Logical, read_frame
from glmkit.frames.levels import has_long, levels_present
from glmkit.frames.tables import from_mapping, index_keys
from glmkit.objectives.cox.ties import positions_within

#: The most rows that a split may give.
MAX_ROWS = 200_000_000
_ROUNDING = 1.5e-8
_ADDED = ("start", "stop", "exposure", "interval")


def split_time(
    data: Any, time: str, status: str, cuts: Any, start: str | None = None
) -> pd.DataFrame:
    """One row for each period (start, stop] in which a subject is at risk.

    `cuts` are the times between periods, and `start` names the times of entry, if they are not 0.
    The result is a pandas frame with the data's columns,
    `time` being the period's end and `status` true, or 1, only in the period of an event. It adds
    `start`, `stop`, `exposure` and `interval`, a category such as `(0, 90]`. A row with a missing
    time or status stays as one row with those four missing.
    In R: `survival::survSplit(Surv(time, status) ~ ., data, cut = cuts)`.

    >>> split_time({"days": [50, 120], "died": [0, 1]}, "days", "died", [90])
        days  died  start   stop  exposure   interval
    0   50.0     0    0.0   50.0      50.0    (0, 90]
    1   90.0     0    0.0   90.0      90.0    (0, 90]
    2  120.0     1   90.0  120.0      30.0  (90, inf)
    """
    if not read_frame(data).in_memory:
        raise DataError("split_time needs the rows in memory. Call .compute() on the data first.")
    edges, source = _edges(cuts), Frame.of(data)
    if taken := [name for name in _ADDED if name in source and name not in (time, start)]:
        raise DataError(f"split_time adds a column {taken[0]!r}, and the data have one. Rename it.")
    times, events = _follow_up(source, time, status)
    entries = np.zeros(len(times)) if start is None else _entries(source, start, time)
    known = ~np.isnan(entries + times + events)
    # A time that misses a cut only by rounding leaves no sliver beside it.
    firsts = np.where(known, edges.searchsorted(entries * (1 + _ROUNDING), "right") - 1, 0)
    counts = np.where(known, edges.searchsorted(times * (1 - _ROUNDING)) - firsts, 1).clip(1)
    if counts.sum() > MAX_ROWS:
        raise LimitError(
            f"These cuts give {counts.sum():,} rows, and the limit is {MAX_ROWS:,}. Use fewer."
        )
    rows = np.arange(len(counts)).repeat(counts)
    piece = positions_within(counts)
    period, is_last = firsts[rows] + piece, piece == counts[rows] - 1
    begin = np.where(known[rows], np.where(piece, edges[period], entries[rows]), np.nan)
    stop = np.where(known[rows], np.where(is_last, times[rows], edges[period + 1]), np.nan)

    frame = _as_pandas(data).take(rows).reset_index(drop=True)
    # As labels or as 1/2, the status would not count the events in a Poisson model.
    if isinstance(source.stored(status), Factor):
        frame[status] = events[rows] if np.isnan(events).any() else events[rows].astype(np.int64)
    elif (frame[status] == 2).any():
        frame[status] -= 1
    # Before its last period a subject is censored.
    if (early := (events[rows] == 1) & ~is_last).any():
        event = frame[status].iloc[early.argmax()]
        frame.loc[early, status] = False if isinstance(event, bool | np.bool_) else 0
    labels = [f"({low:.15g}, {high:.15g}]" for low, high in pairwise(edges[:-1])]
    names = pd.Index([*labels, f"({edges[-2]:.15g}, inf)"])
    interval = pd.Categorical.from_codes(np.where(known[rows], period, -1), names, ordered=True)
    frame[time] = np.where(known[rows], stop, times[rows])
    if start is not None:
        frame[start] = np.where(known[rows], begin, entries[rows])
    return frame.assign(start=begin, stop=stop, exposure=stop - begin, interval=interval)


def _as_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, Mapping | np.ndarray):
        return from_mapping(data)
    if isinstance(data, pd.DataFrame):
        return data.reset_index(keys) if (keys := index_keys(data)) else data
    table = nw.from_native(data).lazy().collect()
    frame = pd.DataFrame(table.to_pandas())
    # With a missing value, pandas would make floats of long ids.
    for name, dtype in table.schema.items():
        rounded = dtype.is_integer() and frame[name].dtype.kind == "f"
        if rounded and has_long(frame[name].to_numpy()):
            frame[name] = pd.array(table[name].to_list())
    return frame


def _edges(cuts: Any) -> Floats:
    try:
        values = np.asarray(cuts, float).ravel()
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not (values >= 0).all():
        raise GlmkitError(f"cuts must be times of zero or more, such as [30, 90], not {cuts!r}.")
    return np.unique(np.concatenate([[0.0, np.inf], values]))


def _entries(data: Frame, start: str, time: str) -> Floats:
    entries, times = data.column(start), data.column(time)
    if not isinstance(entries, np.ndarray) or not isinstance(times, np.ndarray):
        raise DataError(f"{start} must be numbers: the time at which each row's follow-up begins.")
    Survival(times, times, np.nan_to_num(entries, nan=0.0)).require_valid(f"({start}, {time}]")
    return entries


def _follow_up(data: Frame, time: str, status: str) -> tuple[Floats, Floats]:
    """The times, and 1 for an event or 0 for none, read as Surv() reads them."""
    times, events = data.column(time), data.column(status)
    if not isinstance(times, np.ndarray):
        raise DataError(f"{time} must be numbers: the time from the start of follow-up.")
    if (wrong := (times <= 0) | np.isinf(times)).any():
        raise DataError(f"{time} must be positive and finite, but it has {times[wrong][0]:g}.")
    if isinstance(events, Factor):
        present = [*compress(events.labels, levels_present(events))]
        named = np.isin(events.levels, status_events(status, present))
        return times, np.append(named, np.nan)[events.codes]
    events = events.as_floats() if isinstance(events, Logical) else events
    seen = set(np.unique(events[~np.isnan(events)]))
    if seen <= {0, 1} or seen <= {1, 2}:
        return times, events - (2 in seen)
    raise DataError(
        f"{status} must be 0/1, 1/2 or logical, with the second value for an event. Recode it."
    )
