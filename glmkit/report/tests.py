"""Tables of tests, laid out like R's `anova`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError, require_whole
from glmkit.frames.tables import COPIES_ON_WRITE
from glmkit.inference.testing.tables import Tests
from glmkit.report import numbers
from glmkit.report.document import Document
from glmkit.report.labels import Labels
from glmkit.report.table import Block, Heading, Lines, Note, Table

INFINITE_NOTE = (
    "An estimate of Inf or -Inf, or a ratio of 0, is infinite: under separation the data bound it "
    "on one side only. A profile interval gives that bound."
)


#: The usual header of each column of results: R's, where it has one.
HEADERS = {
    **{name: name.capitalize() for name in ("estimate", "df", "shared", "early", "late")},
    **{name: name.capitalize() for name in ("apparent", "optimism", "infinite", "missing")},
    **{name: name.capitalize() for name in ("n", "events", "median", "observed", "expected")},
    "max_change": "Max change",
    "std_error": "Std. Error",
    "statistic": "Chisq",
    "p_value": "Pr(>Chi)",
    "p_bootstrap": "Pr(boot)",
    "df_denominator": "Den. Df",
    "df_residual": "Resid. Df",
    "deviance": "Resid. Dev",
    "deviance_change": "Deviance",
    "parameters": "npar",
    "loglik": "logLik",
    "aic": "AIC",
}


class TestTable(Document):
    """Tests by term or by model. `frame` holds the numbers at full precision. R: `anova`."""

    __test__ = False

    def __init__(self, tests: Tests) -> None:
        self.frame = tests.frame
        self._tests = tests._replace(frame=tests.frame.copy(deep=not COPIES_ON_WRITE))

    @cached_property
    def blocks(self) -> tuple[Block, ...]:  # type: ignore[override]
        """Formatted when first shown, which many tables never are."""
        title, frame, heading, notes, labels, extra = self._tests
        blocks: list[Block] = [Heading(title)]
        if heading:
            blocks.append(Lines(heading))
        tables, labels = [("", frame), *extra], {**HEADERS, **labels}
        blocks += [frame_table(table, name, labels) for name, table in tables if len(table)]
        return (*blocks, *map(Note, notes))


def table(
    frame: pd.DataFrame,
    title: str = "",
    *,
    labels: Mapping[Any, str] | None = None,
    digits: int | None = None,
) -> Document:
    """A data frame, such as that of `tidy` or `margins`, as a table for a paper.

    It prints as text, and has `to_markdown`, `to_latex`, `to_html` and `to_docx`. Two levels of
    columns give a header of two rows. `labels` renames columns, variables and levels, and `digits`
    gives a journal's numbers: fixed decimals, short p-values and no stars. In R: `knitr::kable`.

    >>> import glmkit as gk
    >>> m = gk.fit("low ~ smoke", gk.datasets.load("birthwt"), "binomial")
    >>> "Odds ratios" in gk.table(m.tidy(exponentiate=True), "Odds ratios").to_latex()
    True
    """
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise GlmkitError("table takes a pandas DataFrame with rows, as in gk.table(m.tidy()).")
    notes = [Note(INFINITE_NOTE)] if _has_infinite_estimate(frame) else []
    # Means that are bounded, such as risks, come with no test.
    tests = frame.columns.get_level_values(-1).isin(["statistic", "p_value"])
    kept = np.flatnonzero(~tests | frame.notna().to_numpy().any(axis=0))
    frame = frame.take(kept, axis=1) if len(kept) else frame
    if digits is not None:
        require_whole("digits", digits, 0, 10)
    names, levels, index = Labels.of(labels), frame.columns.nlevels, frame.index
    rows = [
        [names.level(name, v) for v in index.get_level_values(k)]
        for k, name in enumerate(index.names)
    ]
    made = frame_table(frame.set_axis(pd.MultiIndex.from_arrays(rows)), str(title), {}, digits)
    corner = ["" if name is None or labels is None else str(name) for name in index.names]
    header = [names.variable(name) for name in [*corner, *made.header[index.nlevels :]]]
    groups = [names.level(frame.columns.names[0], g) for g in made.groups] if levels > 1 else []
    return Document([replace(made, header=header, groups=groups), *notes])


def _has_infinite_estimate(frame: pd.DataFrame) -> bool:
    """A ratio of 0 is told from a coefficient of 0 by its missing limits."""
    frame = frame.set_axis(frame.columns.get_level_values(-1), axis=1)
    known = frame.loc[:, ~frame.columns.duplicated()].select_dtypes("number")
    estimate, low = known.reindex(columns=["estimate", "conf_low"]).astype(float).to_numpy().T
    zero_ratio = (estimate == 0) & np.isnan(low) & ("conf_low" in known)
    return bool((np.isinf(estimate) | zero_ratio).any())


def limit_headers(level: float) -> dict[str, str]:
    tail = 50 * (1 - level)
    return {"conf_low": f"{tail:.6g} %", "conf_high": f"{100 - tail:.6g} %"}


def frame_table(
    frame: pd.DataFrame, title: str, labels: Mapping[str, str], digits: int | None = None
) -> Table:
    """A data frame as a table, with blanks for missing values and stars after `p_value`."""
    index = frame.index
    header = [""] * index.nlevels
    columns = [[str(name) for name in index.get_level_values(k)] for k in range(index.nlevels)]
    left, legend = list(range(index.nlevels)), ""
    groups, levels = [""] * index.nlevels, frame.columns.nlevels
    for key, values in frame.items():
        *upper, name = key if levels > 1 and isinstance(key, tuple) else [key]
        codes = []
        if pd.api.types.is_any_real_numeric_dtype(values.dtype):
            floats = values.to_numpy(float, na_value=np.nan)
            cells, gaps = _cells(floats, str(name), digits), np.isnan(floats).tolist()
            if name == "p_value" and digits is None:
                codes = list(map(numbers.stars, floats.tolist()))
        else:
            left.append(len(columns))
            cells, gaps = [str(value) for value in values], values.isna().tolist()
        header.append(labels.get(str(name), str(name)))
        columns.append(["" if gap else cell for cell, gap in zip(cells, gaps, strict=True)])
        if any(codes):
            left.append(len(columns))
            header.append("")
            columns.append(codes)
            legend = numbers.SIGNIFICANCE_LEGEND
        groups += [", ".join(filter(None, map(str, upper)))] * (len(header) - len(groups))
    rows = list(zip(*columns, strict=True))
    return Table(header, rows, title, left, legend=legend, groups=groups if levels > 1 else ())


def _cells(values: Floats, name: str, digits: int | None) -> list[str]:
    if digits is None:
        return numbers.p_values(values, 4) if name == "p_value" else numbers.measures(values, 5)
    if name in ("p_value", "p_interaction"):
        return list(map(numbers.journal_p, values))
    whole = (values == np.rint(values))[~np.isnan(values)].all()
    return [numbers.count(value) if whole else numbers.fixed(value, digits) for value in values]
