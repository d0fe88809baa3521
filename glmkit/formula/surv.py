"""R's `Surv`: times that may be censored on either side, or follow a late entry."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError
from glmkit.formula.events import status_events
from glmkit.formula.factors import levels_of, used_levels
from glmkit.formula.statistics import extremes
from glmkit.formula.steps import Vector, combine, operation
from glmkit.formula.values import Matrix, Value, numbers
from glmkit.formula.vectors import bind_columns
from glmkit.frames import Factor
from glmkit.frames.levels import text_factor

#: The codes of a status, as in R.
RIGHT, EXACT, LEFT, INTERVAL = range(4)
#: How many times, and whether a status, each type takes.
_TYPES = {"right": (1, 2), "left": (1, 2), "counting": (3,), "interval2": (2,)}


@dataclass(frozen=True, eq=False)
class Survival:
    """A `Surv()` response. An `INTERVAL` runs from `time` to `upper`."""

    time: Floats
    status: Floats
    start: Floats | None = None
    upper: Floats | None = None

    def require_valid(self, name: str, *, signed: bool = False) -> None:
        """Refuse intervals that run backwards, and negative times unless they may be `signed`."""
        earliest = self.time if self.start is None else np.minimum(self.start, self.time)
        if (least := earliest.min(initial=0)) < 0 and not signed:
            raise DataError(
                f"{name} has the negative time {least:g}, where zero or more is needed. Correct "
                "it, or count time from an earlier origin."
            )
        if self.start is not None and (wrong := self.time <= self.start).any():
            raise DataError(
                f"In {name}, each stop must be after its start, but {wrong.sum():,} of them "
                f"{'is' if wrong.sum() == 1 else 'are'} not, as in ({self.start[wrong][0]:g}, "
                f"{self.time[wrong][0]:g}]. Correct the times, or leave such rows out with subset=."
            )
        if self.upper is not None and (wrong := self.upper < self.time).any():
            raise DataError(
                f"In {name}, an interval runs backwards, from {self.time[wrong][0]:g} to "
                f"{self.upper[wrong][0]:g}. The lower end comes first."
            )


@operation("event_status")
def _status(event: Value, censored: float, low: float, high: float) -> Floats:
    status = numbers(event) - censored
    other = (status != 0) & (status != 1) & ~np.isnan(status)
    if other.any():
        raise DataError(
            "The status must be 0/1, 1/2 or logical, with the second value for an event, but has "
            f"other values, and runs from {low:g} to {high:g}. "
            "The order is Surv(time, status). Say which is the event, as in "
            "Surv(time, status == 2). Of several causes, the others then count as censored."
        )
    return status


@operation("left_censored")
def _left_censored(time: Value, status: Value) -> Matrix:
    codes = LEFT - numbers(status) * (LEFT - EXACT)
    columns = np.broadcast_arrays(numbers(time), codes, numbers(time))
    return Matrix(np.array(columns), ("time", "status", "upper"))


@operation("interval_censored")
def _interval_censored(lower: Value, upper: Value) -> Matrix:
    """An end that is missing or infinite is open."""
    low, high = np.broadcast_arrays(numbers(lower), numbers(upper))
    no_low, no_high = ~(low > -np.inf), ~(high < np.inf)
    codes = np.select([no_low, no_high, low == high], [LEFT, RIGHT, EXACT], INTERVAL)
    time = np.where(no_low, np.where(no_high, np.nan, high), low)
    columns = np.array([time, codes, np.where(no_high, time, high)])
    return Matrix(columns, ("time", "status", "upper"))


def _events(event: Vector | None) -> Vector:
    if event is None:
        return Vector.of(np.ones(1))
    if isinstance(event.kind, Factor):
        labels = status_events(event.label, levels_of(used_levels(event)).levels) or [""]
        named = Vector.of(text_factor(np.zeros(1, np.int8), labels))
        return combine("operators", [event, named], event.label, operators=("==",))
    low, high = extremes(event)
    return event.then("event_status", censored=float(low >= 1 and high == 2), low=low, high=high)


def surv(
    time: Vector,
    time2: Vector | None = None,
    event: Vector | None = None,
    type_: Vector | None = None,
) -> Vector:
    given = [part for part in (time, time2, event) if part is not None]
    kind = type_.texts()[0] if type_ else "counting" if len(given) == 3 else "right"
    if len(given) not in _TYPES.get(kind, ()):
        raise FormulaError(
            "Its forms are Surv(time, status), Surv(start, stop, status), Surv(time, status, "
            'type = "left") and Surv(lower, upper, type = "interval2").'
        )
    if kind == "interval2":
        return combine("interval_censored", given, time.label)
    status = _events(given[-1] if given[1:] else None)
    if kind == "left":
        return combine("left_censored", [time, status], time.label)
    if kind == "counting":
        return bind_columns([*given[:2], status], ("start", "time", "status"), time.label)
    return bind_columns([time, status], ("time", "status"), time.label)


FUNCTIONS: dict[str, Callable[..., Vector]] = {"Surv": surv}
