"""One in-memory table, whatever library it came from."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Ints
from glmkit.errors import DataError, suggestion
from glmkit.frames.blocks import Blocks, LocalBlocks
from glmkit.frames.columns import Column, Factor, Rows, Stored, as_index, rows_within, widen
from glmkit.frames.readers import naming, read_factor, read_values
from glmkit.frames.tables import BareTable, Table, read_table, refuse_shifted
from glmkit.frames.text import examples


@dataclass(frozen=True, eq=False)
class Frame:
    """Some rows of a snapshot of the user's table, with some columns added or replaced."""

    table: Table
    names: tuple[str, ...]
    rows: Rows
    #: Columns that are not the table's, with one value for each of this frame's rows.
    added: Mapping[str, Stored]

    @classmethod
    def of(cls, data: Any) -> Frame:
        """A snapshot of a pandas, Polars or Arrow frame, or of a mapping of columns."""
        table = read_table(data)
        return cls(table, table.names, range(table.nrows), {})

    @classmethod
    def of_values(cls, name: str, values: Any) -> Frame:
        """One column that holds no times, without the cost of a pandas frame."""
        with naming(f"Column {name!r}"):
            column = read_values(values)
        return cls(BareTable((), len(column)), (name,), range(len(column)), {name: column})

    @property
    def nrows(self) -> int:
        """The number of rows."""
        return len(self.rows)

    @property
    def index(self) -> pd.Index[Any]:
        """The pandas index of the rows, or their positions in a table that has none."""
        return self.table.index if self._is_whole else self.table.index[as_index(self.rows)]

    @property
    def row_labels(self) -> list[pd.Index[Any]]:
        """The pandas indexes that came with these rows."""
        return [labels[as_index(self.rows)] for labels in self.table.row_labels]

    @property
    def _is_whole(self) -> bool:
        return isinstance(self.rows, range) and self.rows == range(self.table.nrows)

    def __contains__(self, name: str) -> bool:
        return name in self.added or name in self.table.positions

    def column(self, name: str) -> Column:
        """A column as float64 numbers, a Logical or a Factor. Dates are days since 1970."""
        return widen(self.stored(name))

    def stored(self, name: str) -> Stored:
        """A column whose numbers keep their dtype."""
        if name in self.added:
            return self.added[name]
        if name not in self.table.positions:
            raise unknown_column(name, self.names)
        column = self.table.column(name)
        return column if self._is_whole else column[as_index(self.rows)]

    def factor(self, name: str) -> Factor:
        """A column as categories, whatever its kind."""
        if name in self.added or name not in self.table.positions:
            column = self.added.get(levels_name(name)) or self.stored(name)
            with naming(f"Column {name!r}"):
                return read_factor(column, None, lambda: np.asarray(column).tolist())
        return self.table.factor(name)[as_index(self.rows)]

    def zone(self, name: str) -> str | None:
        """The zone of a table's column of times, or None for any other column."""
        return None if name in self.added or name not in self else self.table.zone(name)

    @property
    def keys(self) -> tuple[str, ...]:
        """Those of the names that are levels of the index."""
        return self.table.names[len(self.table.columns) :]

    def attach(self, columns: Mapping[str, Stored]) -> Frame:
        """Add or replace columns. New ones are not in `names`."""
        return replace(self, added={**self.added, **columns})

    def take(self, rows: slice | Ints) -> Frame:
        """Some of the rows, by position. No column of the table is copied until it is read."""
        added = {name: column[rows] for name, column in self.added.items()}
        return Frame(self.table, self.names, rows_within(self.rows, rows), added)


def levels_name(name: str) -> str:
    """The name under which an attached column of long ids also has its exact levels."""
    return f"levels of {name}="


def read_frame(data: Any) -> Blocks[Frame]:
    """The user's data as blocks of rows. An in-memory frame is one block, as is a partition."""
    if isinstance(data, Blocks):
        return data
    # Whoever has a Dask frame has imported Dask.
    if isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ())):
        from glmkit.frames.dask import DaskBlocks

        return DaskBlocks.of(data)
    if isinstance(data, pd.DataFrame):
        refuse_shifted(data)
    return LocalBlocks([data if isinstance(data, Frame) else Frame.of(data)])


def unknown_column(name: str, names: tuple[str, ...]) -> DataError:
    """The error for a column that is not there, with the likeliest reason."""
    joined = [known for known in names if name in re.split(r"\s*[;\t,|]\s*", known)]
    if joined:
        hint = (
            f" One column is named {joined[0][:60]!r}, so the file has another separator: "
            "read it with pandas.read_csv(..., sep=';') or the like."
        )
    elif names and (len(names) == 1 or names[1].startswith("Unnamed: ")):
        hint = suggestion(name, names) or (
            f" The columns are {examples(names)}. If the file starts with a title row, "
            "read it with pandas.read_csv(..., skiprows=1)."
        )
    else:
        hint = suggestion(name, names) or f" The columns are {examples(names) or 'none'}."
    return DataError(f"The data have no column {name!r}.{hint}")
