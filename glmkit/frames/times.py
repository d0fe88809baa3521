"""Dates and times as days since 1970, and the time zones in which they are written.

A zoned time is the number of its instant, in UTC. A time with no zone is that of its clock.
"""

from __future__ import annotations

import datetime as dt
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from glmkit.arrays import Floats
from glmkit.errors import DataError

SECONDS_PER_DAY = 86_400
#: The zone of times that have none. That of a column which holds no times is None.
NAIVE = ""
#: What pandas infers of Python objects that are dates.
DATE_KINDS = frozenset({"date", "datetime", "datetime64"})

_MILLISECONDS_PER_DAY = 1000 * SECONDS_PER_DAY
_DAY = np.timedelta64(1, "D")
_YEAR_FIRST = re.compile(r"\d{4}([-/]\d\d?([-/]\d\d?([ T]\d.*)?)?)?|\d{8}")


def date_days(times: Any) -> Floats:
    """Days since 1970, of an array of dates or a list of them."""
    if isinstance(times, list):
        # Nanoseconds, which pandas 2 would choose, end in the year 2262.
        times = np.array([*map(_without_zone, times)], dtype="datetime64[us]")
    elif isinstance(times.dtype, pd.ArrowDtype):
        times = times.__arrow_array__().to_numpy()
    else:
        times = np.asarray(times.tz_convert(None) if times.tz else times)
    return np.asarray(times.astype("M8[us]").view("m8[us]") / _DAY)


def _without_zone(time: Any) -> Any:
    return time.astimezone(dt.UTC).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time


def duration_days(durations: Any) -> Floats:
    """Durations in days."""
    series = pd.Series(durations)
    series = series if series.dtype.kind == "m" else pd.to_timedelta(series)
    seconds = series.dt.total_seconds().to_numpy(dtype=np.float64, na_value=np.nan)
    return seconds / SECONDS_PER_DAY


def zone_of(array: Any) -> str | None:
    """The zone of a pandas array of times."""
    if array.dtype.kind == "M":
        return _zone_name(getattr(getattr(array.dtype, "pyarrow_dtype", array.dtype), "tz", None))
    if not pd.api.types.is_object_dtype(array.dtype):
        return None
    values = np.asarray(array)
    first = values[pd.notna(values)][:1000].tolist()
    if infer_dtype(first) not in DATE_KINDS:
        return None
    return _zone_name(getattr(first[0], "tzinfo", None))


def _zone_name(zone: Any) -> str:
    """A name that pandas reads back."""
    if isinstance(zone, dt.tzinfo) and (offset := zone.utcoffset(None)) is not None:
        return str(dt.timezone(offset))
    return NAIVE if zone is None else re.sub(r"tzfile\('(.*)'\)", r"dateutil/\1", str(zone))


def rezoned(days: Floats, source: str, target: str) -> Floats:
    """The clock times of zoned ones, or the reverse. Two zones agree on every instant."""
    if bool(source) == bool(target):
        return days
    known = np.isfinite(days)
    clock = pd.DatetimeIndex(np.rint(days[known] * _MILLISECONDS_PER_DAY).astype("M8[ms]"))
    if source:
        clock = clock.tz_localize("UTC").tz_convert(source).tz_localize(None)
    else:
        earlier = np.ones(len(clock), dtype=bool)
        clock = clock.tz_localize(target, ambiguous=earlier, nonexistent="shift_forward")
    moved = days.copy()
    moved[known] = date_days(clock.array)
    return moved


def date_labels(days: Floats, zone: str = NAIVE) -> list[str]:
    """The ISO forms of times, on the clocks of their zone."""
    clock = rezoned(days, zone, NAIVE)
    texts = np.rint(clock * _MILLISECONDS_PER_DAY).astype("M8[ms]").astype(str).tolist()
    labels = [
        text.replace("T", " ").removesuffix(".000").removesuffix(" 00:00:00") for text in texts
    ]
    # When the clocks go back an hour comes twice, and its offset tells the second from the first.
    for at in np.flatnonzero(days - rezoned(clock, NAIVE, zone) > 1 / SECONDS_PER_DAY):
        labels[at] = str(pd.Timestamp(round(days[at] * SECONDS_PER_DAY), unit="s", tz=zone))
    return labels


def parse_date(text: str, zone: str = NAIVE) -> float:
    """The time that text names, in the zone if it gives none. As in pandas, '2021' is 1 January."""
    if _YEAR_FIRST.fullmatch(text.strip()):
        with suppress(ValueError):
            time = pd.Timestamp(text.strip())
            return float(rezoned(date_days([time]), _zone_name(time.tzinfo), zone)[0])
    raise DataError(f"{text!r} is not a date with its year first, such as '2021-03-01'.")
