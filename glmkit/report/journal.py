"""A journal's regression table: variables, with their levels beneath them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.report import numbers
from glmkit.report.document import Document
from glmkit.report.table import Note, Table


class Entry(NamedTuple):
    """What one fit says in one row, on the scale of the linear predictor."""

    estimate: float = math.nan
    conf_low: float = math.nan
    conf_high: float = math.nan
    p_value: float = math.nan


REFERENCE = Entry(0.0)


class Row(NamedTuple):
    #: The column of the data that the row is about.
    variable: str
    label: str
    depth: int
    #: One for each fit. A heading's holds only its p-value, and None leaves a fit's cells blank.
    entries: Sequence[Entry | None]
    is_heading: bool = True
    n: float = math.nan
    events: float = math.nan


@dataclass(frozen=True)
class Layout:
    """The rows and the words that the table and the forest plot share."""

    rows: Sequence[Row]
    #: The headings of the fits. The last is the model itself.
    fits: Sequence[str]
    corner: str
    #: What each fit's numbers are.
    measures: Sequence[str]
    p_header: str
    ratios: bool
    digits: int
    notes: Sequence[str]

    def shown(self, entry: Entry) -> list[float]:
        with np.errstate(over="ignore"):
            return list(np.exp(entry[:3]) if self.ratios else entry[:3])

    def counts(self) -> Iterator[tuple[str, list[str]]]:
        """The header and the cells of each column of counts that has any."""
        for header, values in (
            ("N", [r.n for r in self.rows]),
            ("Events", [r.events for r in self.rows]),
        ):
            if not np.isnan(values).all():
                yield header, ["" if math.isnan(value) else f"{value:,.0f}" for value in values]

    def estimates(self, fit: int) -> list[str]:
        return [self._estimate(row, row.entries[fit]) for row in self.rows]

    def _estimate(self, row: Row, entry: Entry | None) -> str:
        if entry is None or row.is_heading:
            return ""
        if entry is REFERENCE:
            return "Reference"
        estimate, low, high = self.shown(entry)
        if math.isnan(estimate):
            return "Not estimable"
        return numbers.with_limits(estimate, low, high, self.digits)

    def p_values(self, fit: int) -> list[str]:
        values = [(row.entries[fit] or Entry()).p_value for row in self.rows]
        return ["" if math.isnan(p) else numbers.journal_p(p) for p in values]


def as_table(layout: Layout, title: str = "", footer: Sequence[Sequence[str]] = ()) -> Table:
    """Each row of the footer has a label, and then a cell for each fit."""
    columns = [(layout.corner, [row.label for row in layout.rows]), *layout.counts()]
    groups, left = [""] * len(columns), [0]
    for k, fit in enumerate(layout.fits):
        left.append(len(columns))
        columns.append((layout.measures[k], layout.estimates(k)))
        if any(cells := layout.p_values(k)):
            columns.append((layout.p_header, cells))
        groups += [fit] * (len(columns) - len(groups))
    placed = [dict(zip(left, row, strict=True)) for row in footer]
    return Table(
        [header for header, _ in columns],
        list(zip(*(cells for _, cells in columns), strict=True)),
        title,
        left,
        [[row.get(j, "") for j in range(len(columns))] for row in placed],
        groups=groups if any(groups) else (),
        indents=[row.depth for row in layout.rows],
    )


class JournalTable(Document):
    """`frame` has the numbers of each printed row, by variable and label, at full precision."""

    def __init__(self, layout: Layout, title: str = "") -> None:
        super().__init__([as_table(layout, title), Note(" ".join(layout.notes))])
        self.frame = _frame(layout)


def _frame(layout: Layout) -> pd.DataFrame:
    prefixes = [*(f"{fit.lower()}_" for fit in layout.fits[:-1]), ""]
    columns = ["n", "events", *(prefix + name for prefix in prefixes for name in Entry._fields)]
    values = [
        [row.n, row.events]
        + [x for e in row.entries for x in [*layout.shown(e or Entry()), (e or Entry()).p_value]]
        for row in layout.rows
    ]
    keys = [(row.variable, row.label) for row in layout.rows]
    return pd.DataFrame(
        values, pd.MultiIndex.from_tuples(keys, names=["variable", "label"]), columns
    )
