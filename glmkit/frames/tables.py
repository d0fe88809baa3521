"""A snapshot of the user's table, whose columns are read when first needed."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from glmkit.errors import DataError
from glmkit.frames.columns import Factor, Stored
from glmkit.frames.labels import date_label, number_label
from glmkit.frames.levels import as_factor
from glmkit.frames.readers import holds_dates, read_narwhals, read_pandas

# From pandas 3 on, an edit to a frame copies what it shares with a shallow copy.
_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class Table(ABC):
    """All the rows of one in-memory table."""

    def __init__(self, names: Iterable[object], nrows: int) -> None:
        self.names = tuple(map(str, names))
        self.nrows = nrows
        self.positions = {name: position for position, name in enumerate(self.names)}
        self._columns: dict[str, Stored] = {}
        self._factors: dict[str, Factor] = {}

    @property
    def index(self) -> pd.Index[Any]:
        """The labels of the rows."""
        return pd.RangeIndex(self.nrows)

    def select(self, names: Iterable[str]) -> Table:
        """A table that shows, and pickles, only these columns.

        It shares the snapshot, which is what keeps the user's edits from columns already read.
        """
        table = object.__new__(type(self))
        positions = {name: self.positions[name] for name in names}
        vars(table).update(vars(self), positions=positions)
        return table

    @abstractmethod
    def _narrow(self, positions: list[int]) -> Any:
        """The library's own frame of only these columns."""

    @abstractmethod
    def _read(self, position: int) -> Stored: ...

    @abstractmethod
    def is_dated(self, position: int) -> bool: ...

    def column(self, name: str) -> Stored:
        """The column, with its numbers as they are stored."""
        if name not in self._columns:
            if len(self.positions) < len(self.names) and self.names.count(name) > 1:
                raise DataError(
                    f"The data have {self.names.count(name)} columns named {name!r}. "
                    "Drop or rename all but one."
                )
            try:
                self._columns[name] = self._read(self.positions[name])
            # Arrow raises the second for a type, such as a union, that pandas has no form for.
            except (DataError, NotImplementedError) as error:
                raise DataError(f"Column {name!r} cannot be used. {error}") from None
        return self._columns[name]

    def factor(self, name: str) -> Factor:
        """The column as categories, with long integer ids exact and dates written as dates."""
        if name not in self._factors:
            column = self.column(name)
            dates = isinstance(column, np.ndarray) and self.is_dated(self.positions[name])
            self._factors[name] = as_factor(column, date_label if dates else number_label)
        return self._factors[name]

    def __reduce__(self) -> tuple[Any, ...]:
        shown = [at for at, name in enumerate(self.names) if name in self.positions]
        return type(self), (self._narrow(shown), self.nrows)


class PandasTable(Table):
    """A pandas frame."""

    def __init__(self, data: pd.DataFrame, nrows: int) -> None:
        self._labels = data.columns.tolist()
        super().__init__(self._labels, nrows)
        self._data = data.copy(deep=not _COPIES_ON_WRITE)

    @property
    def index(self) -> pd.Index[Any]:
        return self._data.index

    def _narrow(self, positions: list[int]) -> Any:
        return self._data.iloc[:, positions]

    def _array(self, position: int) -> Any:
        return self._data[self._labels[position]].array

    def _read(self, position: int) -> Stored:
        return read_pandas(self._array(position))

    def is_dated(self, position: int) -> bool:
        return holds_dates(self._array(position))


class NarwhalsTable(Table):
    """A Polars or Arrow frame."""

    def __init__(self, native: Any, nrows: int) -> None:
        # A slice of every row shares the columns, but not later edits.
        data = nw.from_native(native, eager_only=True).head(nrows)
        super().__init__(data.columns, nrows)
        self._data: nw.DataFrame[Any] = data

    def _series(self, position: int) -> nw.Series[Any]:
        return self._data.get_column(self.names[position])

    def _narrow(self, positions: list[int]) -> Any:
        return self._data.select([self.names[position] for position in positions]).to_native()

    def _read(self, position: int) -> Stored:
        return read_narwhals(self._series(position))

    def is_dated(self, position: int) -> bool:
        return self._series(position).dtype in (nw.Date, nw.Datetime)


def read_table(data: Any) -> Table:
    """A snapshot of a pandas, Polars or Arrow frame, or of a mapping of columns."""
    if isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
        data = _from_mapping(data)
    if isinstance(data, pd.DataFrame):
        return PandasTable(data, len(data))
    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(data, arrow.RecordBatch):
        data = arrow.Table.from_batches([data])
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"The data repeat a column name. Drop or rename it. {error}") from None
    if isinstance(frame, nw.LazyFrame) and frame.implementation.is_polars():
        try:
            frame = frame.collect()
        except Exception as error:
            raise DataError(f"The Polars query of the data failed: {error}") from error
    # Of some libraries' frames, narwhals can tell no more than the names and dtypes.
    if not isinstance(frame, nw.DataFrame) or nw.get_level(frame) != "full":
        raise DataError(
            "The data must be a pandas, Polars, Arrow or Dask frame, or a mapping of columns, "
            f"not {type(data).__name__}."
        )
    return NarwhalsTable(frame.to_native(), len(frame))


def refuse_shifted(data: pd.DataFrame) -> None:
    """Refuse what pandas makes of a CSV file whose rows, but not its header, end in a comma.

    The first column becomes an unnamed index, each name moves to the next column's values, and
    the last column is empty.
    """
    index = data.index
    if isinstance(index, pd.RangeIndex) or index.names != [None] or data.empty:
        return
    # One cell clears nearly every frame, in a hundredth of the time that the column takes.
    if pd.isna(data.iat[0, -1]) is not True or data.iloc[:, -1].notna().any():
        return
    last = data.columns[-1]
    # A header that ends in a comma too leaves the names in place, and one more that pandas makes.
    if not str(last).startswith("Unnamed: ") and _index_is_data(data):
        raise DataError(
            f"The last column, {last!r}, is empty and the index holds values such as "
            f"{index[:1].tolist()[0]!r}. When the rows of a CSV file end in a comma, pandas puts "
            "each name on the wrong column: read it with pandas.read_csv(..., index_col=False). "
            "If the columns are right, drop the empty one."
        )


def _index_is_data(data: pd.DataFrame) -> bool:
    """Whether the index is unlike row names, and unlike what filtering or stacking leaves."""
    distinct = data.index.dropna().unique()
    if data.index.dtype.kind in "fi":
        values = np.sort(distinct.to_numpy(dtype=np.float64))
        if (values < 0).any() or (values != np.floor(values)).any():
            return True
        # Positions that repeat after stacking either start near zero or run in steps of one.
        unlike = len(values) > 10 and values[0] > len(data) and np.median(np.diff(values)) > 1
    else:
        unlike = distinct.inferred_type == "string" and 4 * len(distinct) <= len(data)
    # Resampling repeats a label too, but with the same row.
    return bool(unlike) and data.iloc[:, 0].astype(str).groupby(level=0).nunique().max() > 1


def _from_mapping(data: Any) -> pd.DataFrame:
    if isinstance(data, Mapping):
        lengths = {
            name: len(values)
            for name, values in data.items()
            if np.iterable(values) and isinstance(values, Sized) and not isinstance(values, str)
        }
        if len(set(lengths.values())) > 1:
            sizes = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise DataError(f"The columns must have the same number of rows, but {sizes}.")
        # Rows are matched by position, so no Series may bring its index.
        data = {
            name: values.array if isinstance(values, pd.Series) else values
            for name, values in data.items()
        }
        if not lengths:
            return pd.DataFrame(data, index=range(bool(data)))
    try:
        return pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise DataError(f"Each entry of the data must be one column of values: {error}") from None
