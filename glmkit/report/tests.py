"""Tables of tests, laid out like R's `anova`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.report import numbers
from glmkit.report.document import Document
from glmkit.report.table import Block, Heading, Lines, Note, Table

if TYPE_CHECKING:
    from glmkit.inference.testing.anova import Tests

INFINITE_NOTE = (
    "An estimate of Inf or -Inf, or a ratio of 0, is infinite: under separation the data bound it "
    "on one side only. A profile interval gives that bound."
)


class TestTable(Document):
    """Tests by term or by model. `frame` holds the numbers at full precision. R: `anova`.

    The `labels` of the tests are the columns' printed headers, and `extra` are further tables.
    """

    __test__ = False

    def __init__(self, tests: Tests) -> None:
        title, frame, heading, notes, labels, extra = tests
        self.frame = frame
        blocks: list[Block] = [Heading(title)]
        if heading:
            blocks.append(Lines(heading))
        tables = [("", frame), *extra]
        blocks += [frame_table(table, name, labels) for name, table in tables if len(table)]
        super().__init__([*blocks, *map(Note, notes)])


def table(frame: pd.DataFrame, title: str = "") -> Document:
    """A data frame, such as that of `tidy` or `margins`, as a table for a paper.

    It prints as text, and has `to_markdown`, `to_latex` and `to_html`. In R: `knitr::kable`.

    >>> import glmkit as gk
    >>> m = gk.fit("low ~ smoke", gk.datasets.load("birthwt"), "binomial")
    >>> "Odds ratios" in gk.table(m.tidy(exponentiate=True), "Odds ratios").to_latex()
    True
    """
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise GlmkitError("table takes a pandas DataFrame with rows, as in gk.table(m.tidy()).")
    notes = [Note(INFINITE_NOTE)] if _has_infinite_estimate(frame) else []
    return Document([frame_table(frame, str(title), {}), *notes])


def _has_infinite_estimate(frame: pd.DataFrame) -> bool:
    """A ratio of 0 is told from a coefficient of 0 by its missing limits."""
    known = frame.loc[:, ~frame.columns.duplicated()].select_dtypes("number")
    estimate, low = known.reindex(columns=["estimate", "conf_low"]).astype(float).to_numpy().T
    zero_ratio = (estimate == 0) & np.isnan(low) & ("conf_low" in known)
    return bool((np.isinf(estimate) | zero_ratio).any())


def frame_table(frame: pd.DataFrame, title: str, labels: Mapping[str, str]) -> Table:
    """A data frame as a table, with blanks for missing values and stars after `p_value`."""
    index = frame.index
    header = [""] * index.nlevels
    columns = [[str(name) for name in index.get_level_values(k)] for k in range(index.nlevels)]
    left, legend = list(range(index.nlevels)), ""
    for name, values in frame.items():
        if not pd.api.types.is_any_real_numeric_dtype(values):
            left.append(len(columns))
            cells = [str(value) for value in values]
        else:
            write = numbers.p_values if name == "p_value" else numbers.measures
            cells = write(values.to_numpy(float, na_value=np.nan), 4 if name == "p_value" else 5)
        header.append(labels.get(str(name), str(name)))
        columns.append(["" if gap else c for c, gap in zip(cells, values.isna(), strict=True)])
        if name == "p_value" and any(codes := [numbers.stars(p) for p in values.fillna(1)]):
            left.append(len(columns))
            header.append("")
            columns.append(codes)
            legend = numbers.SIGNIFICANCE_LEGEND
    return Table(header, list(zip(*columns, strict=True)), title, left, legend=legend)
