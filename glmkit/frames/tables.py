"""A snapshot of the user's table, whose columns are read when first needed."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sized
from typing import Any, NoReturn

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from glmkit.errors import DataError
from glmkit.frames.alignment import refuse_reordered
from glmkit.frames.columns import Factor, Stored
from glmkit.frames.readers import naming, read_factor, read_series, series_zone, unrounded

# From pandas 3 on, an edit to a frame copies what it shares with a shallow copy.
COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class Table(ABC):
    """All the rows of one in-memory table."""

    #: The pandas indexes that came with the columns, which no Series may contradict.
    row_labels: tuple[pd.Index[Any], ...] = ()

    def __init__(self, columns: Iterable[object], nrows: int, keys: Iterable[object] = ()) -> None:
        """`keys` name the levels of an index, which serve as further columns."""
        self.columns = tuple(map(str, columns))
        self.names = self.columns + tuple(map(str, keys))
        self.nrows = nrows
        self.positions = {name: position for position, name in enumerate(self.names)}
        self._columns: dict[str, Stored] = {}
        self._factors: dict[str, Factor] = {}
        self._zones: dict[str, str | None] = {}

    @property
    def index(self) -> pd.Index[Any]:
        """The labels of the rows."""
        return pd.RangeIndex(self.nrows)

    @property
    def read(self) -> frozenset[str]:
        """The columns that have been read so far."""
        return frozenset(self._columns)

    @abstractmethod
    def _narrow(self, positions: list[int]) -> Any:
        """The library's own frame of only these columns."""

    @abstractmethod
    def _series(self, position: int) -> pd.Series[Any] | nw.Series[Any]: ...

    def zone(self, name: str) -> str | None:
        """The zone of a column of times, or None for any other column."""
        if name not in self._zones:
            column = self.column(name)
            floats = isinstance(column, np.ndarray) and column.dtype == np.float64
            self._zones[name] = series_zone(self._series(self.positions[name])) if floats else None
        return self._zones[name]

    def column(self, name: str) -> Stored:
        """The column, with its numbers as they are stored."""
        if name not in self._columns:
            if len(self.positions) < len(self.names) and self.names.count(name) > 1:
                raise DataError(
                    f"The data have {self.names.count(name)} columns named {name!r}. "
                    "Drop or rename all but one."
                )
            series = self._series(self.positions[name])
            with naming(f"Column {name!r}"):
                self._columns[name] = read_series(series)
            if isinstance(series, pd.Series) and series.dtype.kind == "f":
                # This spares the commonest column a second look.
                self._zones[name] = None
        return self._columns[name]

    def factor(self, name: str) -> Factor:
        """The column as categories, with long integer ids exact and dates written as dates."""
        if name not in self._factors:
            column, zone, at = self.column(name), self.zone(name), self.positions[name]
            with naming(f"Column {name!r}"):
                self._factors[name] = read_factor(column, zone, lambda: self._series(at).to_list())
        return self._factors[name]

    def native(self, names: Collection[str]) -> Any:
        """The library's own frame of the columns that have these names."""
        return self._narrow([at for at, name in enumerate(self.columns) if name in names])

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            (self.native(self.positions), self.nrows),
            {"row_labels": self.row_labels},
        )


class BareTable(Table):
    """Rows with no columns, for a frame whose columns have all been read already."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise AssertionError("There are no columns.")

    _narrow = _series = _refuse


class PandasTable(Table):
    """A pandas frame."""

    def __init__(self, data: pd.DataFrame, nrows: int) -> None:
        self._labels = data.columns.tolist()
        self._keys = index_keys(data)
        super().__init__(self._labels, nrows, self._keys)
        self._data = data.copy(deep=not COPIES_ON_WRITE)
        self.row_labels = (self._data.index,)

    @property
    def index(self) -> pd.Index[Any]:
        return self._data.index

    def _narrow(self, positions: list[int]) -> Any:
        return self._data.iloc[:, positions]

    def _series(self, position: int) -> pd.Series[Any]:
        if position < len(self._labels):
            return self._data[self._labels[position]]
        return pd.Series(self.index.get_level_values(self._keys[position - len(self._labels)]))


def index_keys(data: Any) -> list[Any]:
    """The names of a pandas frame's index levels, except those that a column has too."""
    names = data.index.names
    return [n for n in names if n is not None and names.count(n) == 1 and n not in data.columns]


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


def read_table(data: Any) -> Table:
    """A snapshot of a pandas, Polars or Arrow frame, or of a mapping of columns."""
    if isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
        columns = from_mapping(data)
        table = PandasTable(columns, len(columns))
        table.row_labels = _row_labels(data) if isinstance(data, Mapping) else ()
        return table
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


def _row_labels(data: Mapping[Any, Any]) -> tuple[pd.Index[Any], ...]:
    """The distinct indexes of a mapping's Series."""
    found: list[pd.Index[Any]] = []
    for name, values in data.items():
        if isinstance(values, pd.Series) and not any(map(values.index.equals, found)):
            refuse_reordered(f"Column {name!r}", values.index, found)
            found.append(values.index)
    return tuple(found)


def from_mapping(data: Any) -> pd.DataFrame:
    """A pandas frame of a mapping of columns, or of a structured array."""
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
            name: values.array if isinstance(values, pd.Series) else unrounded(values)
            for name, values in data.items()
        }
        if not lengths:
            return pd.DataFrame(data, index=range(bool(data)))
    try:
        return pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise DataError(f"Each entry of the data must be one column of values: {error}") from None
