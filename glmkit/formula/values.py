"""What an expression evaluates to, and the conversions between kinds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import DataError
from glmkit.frames.columns import Factor, Logical, Stored, widen
from glmkit.frames.levels import as_factor, levels_present, merge_levels, recode
from glmkit.frames.text import examples, parse_numbers


@dataclass(frozen=True, eq=False)
class Matrix:
    """Several numeric columns, as from `poly` or `cbind`. The shape is (columns, rows)."""

    columns: Floats
    names: tuple[str, ...]

    @classmethod
    def numbered(cls, columns: Floats) -> Matrix:
        """Columns named 1, 2 and so on."""
        return cls(columns, tuple(str(number + 1) for number in range(len(columns))))

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def __getitem__(self, rows: slice | Ints) -> Matrix:
        return Matrix(self.columns[:, rows], self.names)


#: Numbers may have any NumPy dtype, until `numbers` widens them.
Value: TypeAlias = Stored | Matrix

NO_ROWS = np.empty(0, dtype=np.intp)
NO_NUMBERS = np.empty(0)
#: The kinds of float32 and float16, which keep their dtype for `rounded_like`.
_LOW_PRECISION = {char: np.empty(0, dtype=char) for char in "fe"}


def kind_of(value: Value) -> Value:
    """The value without its rows, which leaves its kind, levels and column names."""
    if isinstance(value, np.ndarray):
        return _LOW_PRECISION.get(value.dtype.char, NO_NUMBERS)
    return value[NO_ROWS]


def merge_kinds(first: Value | None, second: Value | None) -> Value | None:
    """The kind that covers two blocks. None is that of a block with only missing values."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, Factor) and isinstance(second, Factor):
        return merge_levels(first, second)
    if type(first) is not type(second):
        raise DataError("It holds different kinds of value in different partitions of the data.")
    return first


def kind_if_present(value: Value) -> Value | None:
    """The kind of a block's value, unless it is numeric only for want of any value."""
    # A NaN differs from itself, so the first test settles nearly every column.
    if isinstance(value, np.ndarray) and not (len(value) and value[0] == value[0]):
        return None if np.isnan(value).all() else kind_of(value)
    return kind_of(value)


def missing_rows(value: Value) -> Bools:
    """Which rows have no value."""
    if isinstance(value, Factor | Logical):
        return value.codes < 0
    return np.asarray(
        np.isnan(value.columns).any(0) if isinstance(value, Matrix) else np.isnan(value)
    )


def single_column(value: Value) -> Stored:
    """The value as one column, whose numbers keep their dtype."""
    if not isinstance(value, Matrix):
        return value
    if len(value.columns) != 1:
        raise DataError(f"One column is needed, not {len(value.columns)}.")
    return np.asarray(value.columns[0])


def numbers(value: Value) -> Floats:
    """The value as numbers, for arithmetic."""
    value = widen(single_column(value))
    if isinstance(value, Factor):
        raise DataError(f"Numbers are needed, not categories such as {examples(value.labels[:5])}.")
    return value.as_floats() if isinstance(value, Logical) else value


def is_low_precision(value: Value) -> bool:
    """Whether these are floats of less than double precision."""
    return isinstance(value, np.ndarray) and value.dtype.char in _LOW_PRECISION


def rounded_like(value: Value, other: Value) -> Value:
    """Round numbers as the other value is stored, so that a float32 column can equal 0.1."""
    if isinstance(value, np.ndarray) and isinstance(other, np.ndarray) and is_low_precision(other):
        return value.astype(other.dtype, copy=False)
    return value


def logical(value: Value) -> Logical:
    """The value as truth values. As in R, any number but zero is true."""
    if isinstance(value, Logical):
        return value
    floats = numbers(value)
    return Logical.of(floats != 0, np.isnan(floats))


def categories(value: Value) -> Factor:
    """The value as a factor with the levels that these rows have."""
    return as_factor(single_column(value))


def conform(value: Value, kind: Value) -> Value:
    """Give a block, or new data, the kind and the level codes that were learnt."""
    if isinstance(kind, Factor):
        return recode(categories(value), kind)
    if type(value) is type(kind) or isinstance(kind, Matrix):
        return value
    if isinstance(value, Factor):
        spelt = [{"TRUE": "1", "FALSE": "0"}.get(label.upper(), label) for label in value.labels]
        value = parse_numbers(Factor(value.codes, spelt))
    floats = numbers(value)
    if not isinstance(kind, Logical):
        return floats
    if not np.isin(floats[~np.isnan(floats)], (0, 1)).all():
        raise DataError("It was true or false in the fitted data, and must be here too.")
    return logical(floats)


def known_levels(value: Value, known: Factor, rows: slice | Ints = slice(None)) -> Factor:
    """Code by the known levels, and refuse any other level that occurs in these rows."""
    factor = recode(categories(value), known)
    if factor.count == known.count:
        return factor
    unseen = np.flatnonzero(levels_present(factor, rows)[known.count :]) + known.count
    if len(unseen):
        raise DataError(
            f"The model was not fitted to {examples(factor.labels[code] for code in unseen[:5])}. "
            f"Its levels are {examples(known.labels[:5])}: use one of those, or drop these rows."
        )
    return known.with_codes(np.where(factor.codes < known.count, factor.codes, -1))
