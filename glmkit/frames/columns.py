"""The three kinds of column: numbers, logicals and factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Bools, Floats, Ints
from glmkit.frames.labels import Labels


@dataclass(frozen=True, eq=False)
class Factor:
    """A column of categories: `codes` are positions in `levels`, and -1 where missing."""

    codes: Ints
    labels: Sequence[str]
    ordered: bool = False
    #: Whether the order of the levels was stated, or is that of numbers.
    declared: bool = False
    #: The number that each level stands for, if the factor was made from numbers.
    values: Floats | None = None
    #: Whether this is plain text, which nobody has said is categorical.
    text: bool = False

    @property
    def levels(self) -> tuple[str, ...]:
        """The label of each level."""
        return self.labels.written if isinstance(self.labels, Labels) else tuple(self.labels)

    @property
    def count(self) -> int:
        """The number of levels, found without writing their labels."""
        return len(self.labels)

    def with_codes(self, codes: Ints) -> Factor:
        """Other rows of the same levels."""
        return Factor(codes, self.labels, self.ordered, self.declared, self.values, self.text)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Ints) -> Factor:
        return self.with_codes(self.codes[rows])


@dataclass(frozen=True, eq=False)
class Logical:
    """A column of truth values: `codes` are 1 for true, 0 for false and -1 where missing."""

    codes: Ints

    @classmethod
    def of(cls, truth: Bools, missing: Bools | None = None) -> Logical:
        """Code an array of booleans."""
        codes = truth.view(np.int8)
        return cls(codes if missing is None else np.where(missing, np.int8(-1), codes))

    def as_floats(self) -> Floats:
        """Ones and zeros, with NaN where missing."""
        floats = self.codes.astype(np.float64)
        floats[self.codes < 0] = np.nan
        return floats

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Ints) -> Logical:
        return Logical(self.codes[rows])


Column: TypeAlias = Floats | Logical | Factor
#: A column whose numbers still have the user's dtype, so that it is not a copy.
Stored: TypeAlias = NDArray[Any] | Logical | Factor
#: Positions of rows. A range costs no memory, and indexes without copying.
Rows: TypeAlias = range | Ints


def widen(stored: Stored) -> Column:
    """The column with its numbers in float64."""
    return stored.astype(np.float64, copy=False) if isinstance(stored, np.ndarray) else stored


def code_type(count: int) -> type[np.signedinteger[Any]]:
    """The smallest signed integer type that codes this many levels."""
    return np.int8 if count < 2**7 else np.int16 if count < 2**15 else np.int32


def as_index(rows: Rows) -> slice | Ints:
    """What to put in square brackets to get these rows."""
    if not isinstance(rows, range):
        return rows
    if not rows:
        return slice(0)
    return slice(rows.start, rows.stop if rows.stop >= 0 else None, rows.step)


def rows_within(rows: Rows, chosen: slice | Ints) -> Rows:
    """The positions of a choice among rows that are themselves a choice."""
    if isinstance(chosen, slice):
        return rows[chosen]
    if isinstance(rows, range):
        return rows.start + rows.step * np.asarray(chosen, dtype=np.intp)
    return rows[chosen]
