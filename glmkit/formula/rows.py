"""The rows that a model uses, and which rows those are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import DataError
from glmkit.formula.steps import Apply, Step, undefined_rows
from glmkit.formula.surv import Survival
from glmkit.formula.syntax import shorten
from glmkit.formula.values import Matrix, Value, categories, missing_rows, numbers
from glmkit.frames import Column, Factor, Frame
from glmkit.frames.columns import Rows, as_index, rows_within, widen

#: A variable's part in the model, and its label. The parts are "response", "predictor", "offset",
#: "group", "weights", "freq" and "subset".
Key: TypeAlias = tuple[str, str]
#: Why rows are dropped. A row counts under the first that applies.
REASONS = ("subset", "zero weight", "missing")


@dataclass(frozen=True, eq=False)
class Counts:
    """A `cbind()` response, with shape (categories, rows)."""

    columns: Floats


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The rows used of one block. Variables are kept whole, and cut to the rows when read."""

    source: Frame
    rows: Rows
    #: Each variable, for all rows of the source.
    variables: Mapping[Key, Value]
    #: The variables that play each part.
    parts: Mapping[str, tuple[Key, ...]]
    survival: bool = False

    @property
    def nrows(self) -> int:
        """The number of rows."""
        return len(self.rows)

    @property
    def positions(self) -> Ints | None:
        """Where the rows are in the source, or None if they are all of it."""
        if not isinstance(self.rows, range):
            return self.rows
        whole = self.rows == range(self.source.nrows)
        return None if whole else np.arange(self.rows.start, self.rows.stop, self.rows.step)

    @property
    def index(self) -> pd.Index[Any]:
        """The pandas index of the rows."""
        return self.source.index[as_index(self.rows)]

    def slice(self, rows: slice | Ints) -> ModelFrame:
        """Some of the rows, by their position among these. Nothing is copied."""
        chosen = rows_within(self.rows, rows)
        return ModelFrame(self.source, chosen, self.variables, self.parts, self.survival)

    def copied(self) -> ModelFrame:
        """These rows' variables alone, which keep none of the source alive."""
        variables = {key: self.value(key) for key in self.variables}
        return ModelFrame(Frame.of({}), range(self.nrows), variables, self.parts, self.survival)

    def value(self, key: Key) -> Value:
        """One variable, for these rows."""
        return self.variables[key][as_index(self.rows)]

    @property
    def response(self) -> Column | Counts | Survival:
        """The response. New data have none."""
        value = self.value(self.parts["response"][0])
        if isinstance(value, Matrix):
            named = dict(zip(value.names, value.columns, strict=True))
            return Survival(**named) if self.survival else Counts(value.columns)
        return widen(value)

    @property
    def offset(self) -> Floats | None:
        """The sum of the offset() terms and the offset argument."""
        return self._total("offset")

    @property
    def weights(self) -> Floats | None:
        """The prior weights."""
        return self._total("weights")

    @property
    def freq(self) -> Floats | None:
        """How many identical rows each row stands for."""
        return self._total("freq")

    @property
    def groups(self) -> Mapping[str, Factor]:
        """The absorbed factors, the crossed "strata", and any further groups, by name."""
        return {key[1]: categories(self.value(key)) for key in self.parts.get("group", ())}

    def _total(self, part: str) -> Floats | None:
        if part not in self.parts:
            return None
        first, *rest = (numbers(self.value(key)) for key in self.parts[part])
        return sum(rest, first)


class Variables(Mapping[Key, Value]):
    """Of a frame. Any that are not `known` are computed when they are first used."""

    def __init__(self, frame: Frame, steps: Mapping[Key, Step], known: dict[Key, Value]) -> None:
        self.frame, self.steps, self.known = frame, steps, known

    def __getitem__(self, key: Key) -> Value:
        if key not in self.known:
            self.known[key] = self.steps[key](self.frame)
        return self.known[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)


def parts_of(keys: Mapping[Key, Any]) -> dict[str, tuple[Key, ...]]:
    """Sort variables by the part that they play."""
    parts: dict[str, list[Key]] = {}
    for key in keys:
        parts.setdefault(key[0], []).append(key)
    return {part: tuple(members) for part, members in parts.items()}


def select_rows(
    frame: Frame, steps: Mapping[Key, Step], values: Mapping[Key, Value]
) -> tuple[Rows, dict[str, int]]:
    """The rows to use, and how many were dropped for each reason.

    A value that cannot be right is refused, unless its row is dropped anyway.
    """
    incomplete = [key for key, value in values.items() if not is_complete(value)]
    keep: Bools | None = None
    dropped: dict[str, int] = {}
    undefined: dict[Key, Bools] = {}
    for reason, rows in _rows_to_drop(frame, steps, values, incomplete, undefined):
        if count := int(np.count_nonzero(rows if keep is None else rows & keep)):
            dropped[reason] = dropped.get(reason, 0) + count
            keep = ~rows if keep is None else keep & ~rows

    def refuse(key: Key, wrong: Bools, problem: str, remedy: str) -> None:
        found = np.flatnonzero(wrong if keep is None else wrong & keep)
        if len(found):
            what = key[1] if key[0] in ("predictor", "response") else f"{key[0]} {key[1]}"
            first = frame.index[found[:1]].tolist()[0]
            where = f"{len(found):,} rows, the first being" if len(found) > 1 else "row"
            raise DataError(f"{shorten(what.strip())} is {problem} in {where} {first!r}. {remedy}")

    for key in incomplete:
        value = values[key]
        remedy = "Correct the data or the expression, or leave these rows out with subset=."
        if key in undefined:
            refuse(key, undefined[key], "not a number, as log(-1) or 0/0 is,", remedy)
        if isinstance(value, np.ndarray | Matrix):
            infinite = np.isinf(value.columns if isinstance(value, Matrix) else value[None])
            refuse(key, np.asarray(infinite.any(axis=0)), "infinite", remedy)
    for key, value in values.items():
        if key[0] in ("weights", "freq"):
            refuse(key, numbers(value) < 0, "negative", f"{key[0]} must be zero or more.")
        if key[0] == "freq":
            fractional = numbers(value) != np.floor(numbers(value))
            refuse(key, fractional, "not a whole number", "For fractions, use weights=.")
    return range(frame.nrows) if keep is None else np.flatnonzero(keep), dropped


def is_complete(value: Value) -> bool:
    """A quick test that passes only if no value is missing or infinite."""
    if isinstance(value, Matrix):
        value = value.columns
    if isinstance(value, np.ndarray):
        return value.dtype.kind != "f" or math.isfinite(np.vdot(value, value))
    return bool(np.minimum.reduce(value.codes, initial=0) >= 0)


def _rows_to_drop(
    frame: Frame,
    steps: Mapping[Key, Step],
    values: Mapping[Key, Value],
    incomplete: list[Key],
    undefined: dict[Key, Bools],
) -> Iterator[tuple[str, Bools]]:
    """Each reason for dropping rows, with its rows. Failed arithmetic goes in `undefined`."""
    for key, value in values.items():
        if key[0] == "subset":
            chosen = numbers(value)
            if ((chosen != 0) & (chosen != 1) & ~np.isnan(chosen)).any():
                raise DataError("subset must be true or false for each row, as in 'age > 30'.")
            yield "subset", chosen != 1
    for key, value in values.items():
        if key[0] in ("weights", "freq"):
            yield "zero weight", numbers(value) == 0
    for key in incomplete:
        missing = missing_rows(values[key])
        if isinstance(steps.get(key), Apply) and missing.any():
            undefined[key] = undefined_rows(steps[key], frame)[1]
            missing &= ~undefined[key]
        yield "missing", missing
