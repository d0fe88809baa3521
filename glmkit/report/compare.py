"""Several fits side by side, as a paper's table shows them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import TypeAlias

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.inference.wald import exponentiated
from glmkit.report import numbers
from glmkit.report.document import Document
from glmkit.report.journal import Layout, as_table
from glmkit.report.summary import FitStatistics
from glmkit.report.table import Fold, Note, Table

# A row's term, which is None for an intercept or threshold, and its label.
_Key: TypeAlias = tuple[str | None, str]

_STATISTICS: list[tuple[str, str, Callable[[float], str]]] = [
    ("Observations", "nobs", numbers.count),
    ("Events", "events", numbers.count),
    ("Residual df", "df_residual", numbers.count),
    ("Deviance", "deviance", numbers.estimate),
    ("Log-likelihood", "loglik", numbers.estimate),
    ("AIC", "aic", numbers.estimate),
    ("BIC", "bic", numbers.estimate),
    ("QIC", "qic", numbers.estimate),
    ("R-squared", "r_squared", numbers.estimate),
    ("Adjusted R-squared", "adj_r_squared", numbers.estimate),
]


@dataclass(frozen=True, eq=False)
class ComparedFit:
    """One fit's column.

    `tidy` is on the scale of the coefficients, with `level` intervals. `terms` gives the term of
    each slope; any other coefficient, such as an intercept or threshold, is listed last and has
    no ratio. `references` gives a factor term's reference level, and `ratio` is the name of an
    exponentiated slope, unless its term is listed `apart`, with its predictor and its own name
    for that, as a spline or a term of the zero part is.
    """

    tidy: pd.DataFrame
    terms: Mapping[str, str]
    references: Mapping[str, str]
    statistics: FitStatistics
    ratio: str = "exp(Estimate)"
    level: float = 0.95
    apart: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    event: str | None = None


class Comparison(Document):
    """Fits side by side. `frame` has estimates, limits and p-values by model and coefficient."""

    def __init__(self, table: Table, frame: pd.DataFrame, notes: Sequence[str]) -> None:
        super().__init__([table, *map(Note, notes)])
        self.frame = frame


def comparison(
    columns: Mapping[str, ComparedFit],
    exponentiate: bool,
    notes: Sequence[str] = (),
    layout: Layout | None = None,
    title: str = "",
) -> Comparison:
    """Estimates, or the slopes' ratios, with intervals, stars and fit statistics. A `layout` is
    printed in place of the coefficients."""
    if not columns:
        raise GlmkitError('There are no fits to compare. Pass {"label": fit, ...}.')
    fits, notes = list(columns.values()), [*notes, *_unlike_deviances(columns)]
    frames = [_shown_values(fit, exponentiate) for fit in fits]
    frame = pd.concat(frames, keys=list(columns), names=["model", "coefficient"])
    if layout:
        footer = [[row[0], *row[1::2]] for row in _statistics(fits)]
        return Comparison(as_table(layout, title, footer), frame, [" ".join(layout.notes), *notes])
    entries = [dict(_entries(fit, frame)) for fit, frame in zip(fits, frames, strict=True)]

    def row(key: _Key) -> Sequence[str]:
        return [key[1], *(cell for entry in entries for cell in _cells(entry, key))]

    by_term: dict[str | None, list[_Key]] = {}
    for key in dict.fromkeys(key for entry in entries for key in entry):
        by_term.setdefault(key[0], []).append(key)
    others = by_term.pop(None, [])
    fold = Fold(len(others))
    apart = {term: own for fit in fits for term, own in fit.apart.items() if exponentiate}
    sections: dict[tuple[str, str] | None, list[Sequence[str]]] = {}
    for term, keys in by_term.items():
        sections.setdefault(apart.get(str(term)), []).extend(map(row, keys))
    slopes = sections.pop(None, []) + fold.marked([row(others[i]) for i in fold.shown])

    def headed(rows: list[Sequence[str]], measures: Sequence[str]) -> list[Sequence[str]]:
        cells = [f"{m} ({100 * f.level:.6g}% CI)" for m, f in zip(measures, fits, strict=True)]
        return [_unstarred("", cells), *rows] if rows else []

    events = [fit.event or "" for fit in fits]
    rows: list[Sequence[str]] = [_unstarred("Event", events)] if any(events) else []
    rows += headed(slopes, [fit.ratio if exponentiate else "Estimate" for fit in fits])
    for section, own in sections.items():
        rows += headed(own, [section[1]] * len(fits)) if section else []
    table = Table(
        header=_unstarred("", [str(label) for label in columns]),
        rows=rows,
        left=range(0, 2 * len(fits) + 1, 2),
        footer=list(_statistics(fits)),
        legend=numbers.SIGNIFICANCE_LEGEND,
        title=title,
    )
    return Comparison(table, frame, notes)


def _shown_values(fit: ComparedFit, exponentiate: bool) -> pd.DataFrame:
    frame = fit.tidy[["estimate", "conf_low", "conf_high", "p_value"]]
    return exponentiated(frame[frame.index.isin(list(fit.terms))]) if exponentiate else frame


def _entries(fit: ComparedFit, frame: pd.DataFrame) -> Iterator[tuple[_Key, list[float] | None]]:
    """Each coefficient's values, with None for a reference level ahead of its term."""
    references = dict(fit.references)
    for name, values in zip(frame.index, frame.to_numpy(float).tolist(), strict=True):
        term = fit.terms.get(name)
        if term is not None and term in references:
            yield (term, f"{term}{references.pop(term)}"), None
        yield (term, str(name)), values


def _cells(entries: Mapping[_Key, list[float] | None], key: _Key) -> tuple[str, str]:
    if key not in entries:
        return "", ""
    if (values := entries[key]) is None:
        return "reference", ""
    estimate, low, high = numbers.interval(*values[:3])
    interval = "" if np.isnan(values[1:3]).all() else f" ({low}, {high})"
    return estimate + interval, numbers.stars(values[3])


def _statistics(fits: Sequence[ComparedFit]) -> Iterator[list[str]]:
    for label, name, write in _STATISTICS:
        values = [getattr(fit.statistics, name) for fit in fits]
        cells = ["" if pd.isna(value) else write(value) for value in values]
        if any(cells):
            yield _unstarred(label, cells)


def _unlike_deviances(columns: Mapping[str, ComparedFit]) -> list[str]:
    """A note, if only some of the deviances are just −2 loglik."""
    pairs = ((fit.statistics.deviance, fit.statistics.loglik) for fit in columns.values())
    deviances, logliks = np.array(list(pairs), float).T
    plain = np.isclose(deviances, -2 * logliks)
    if not plain.any() or (plain | np.isnan(deviances)).all():
        return []
    names = ", ".join(map(str, compress(columns, plain)))
    return [f"The deviance is -2 log-likelihood for {names}, and is not comparable with the rest."]


def _unstarred(label: str, cells: Sequence[str]) -> list[str]:
    return [label, *(part for cell in cells for part in (cell, ""))]
