"""The summary of a fit, laid out like R's `summary.glm`, and its brief form."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.frames.results import columns_in
from glmkit.report import numbers
from glmkit.report.document import Document
from glmkit.report.table import Block, Fold, Heading, Lines, Note, Table

_REASONS = {"missing": "missingness", "subset": "the subset"}


@dataclass(frozen=True)
class FitStatistics:
    """The figures below the coefficients. One that is None is left out, and NaN prints as NA."""

    nobs: float | None = None
    events: float | None = None
    concordance: float | None = None
    overall: tuple[str, float, float, float] | None = None  # a test's name, chi-square, df and p
    dispersion: float | None = None
    dispersion_label: str | None = None
    null_deviance: float | None = None
    df_null: float | None = None
    deviance: float | None = None
    df_residual: float | None = None
    loglik: float | None = None
    aic: float | None = None
    bic: float | None = None  # shown in comparisons only
    qic: float | None = None
    reml: float | None = None  # −2 × the restricted log-likelihood
    iterations: int | None = None
    dropped: Mapping[str, int] | None = None  # rows by reason
    sigma: float | None = None
    r_squared: float | None = None
    adj_r_squared: float | None = None
    f_test: tuple[float, float, float, float] | None = None  # F, its two df, and p


@dataclass(frozen=True, eq=False)
class CoefficientSection:
    """Some coefficients under one title, with the columns of `tidy`.

    Without `tests` there are no p-values, and a long section is folded. With `ratio`, such as
    "Odds ratio", the estimates are already exponentiated, and its 95% interval is shown.
    """

    title: str
    names: Sequence[str]
    columns: Mapping[str, Floats]
    tests: bool = True
    ratio: str | None = None
    aliased: int = 0

    @classmethod
    def of(cls, title: str, frame: pd.DataFrame, **options: Any) -> CoefficientSection:
        return cls(title, [*map(str, frame.index)], columns_in(frame), **options)


class Summary(Document):
    """The call, the model, the coefficient tables and the fit statistics. R: `summary`."""

    def __init__(
        self,
        call: str,
        title: str,
        equations: Sequence[str],
        direction: str | None,
        sections: Sequence[CoefficientSection],
        statistic: Literal["z", "t"],
        statistics: FitStatistics,
        notes: Sequence[str],
        random: Sequence[Block] = (),
        smooths: Sequence[Table] = (),
    ) -> None:
        blocks: list[Block] = [Heading(title), _call(call)]
        if equations:
            blocks.append(Lines(equations))
        if direction:
            blocks.append(Note(direction))
        blocks += random
        tables = [_table(section, statistic) for section in sections if section.names]
        tables += smooths
        last_legend = max((i for i, table in enumerate(tables) if table.legend), default=None)
        blocks += [t if i == last_legend else replace(t, legend="") for i, t in enumerate(tables)]
        if not tables:
            blocks.append(Note("No coefficients"))
        for group in [_dispersion, _least_squares, _likelihood, _rows]:
            if lines := list(group(statistics)):
                blocks.append(Lines(lines))
        super().__init__([*blocks, *map(Note, notes)])


def brief(
    call: str,
    title: str,
    coef: pd.Series[float],
    statistics: FitStatistics,
    notes: Sequence[str],
    event: str | None = None,
    random: Sequence[Block] = (),
) -> Document:
    """The estimates and the main fit statistics: what a bare fit shows. R: `print.glm`."""
    fold = Fold(len(coef))
    shown = coef.iloc[fold.shown]
    rows = list(zip(map(str, shown.index), numbers.column(shown, 4), strict=True))
    blocks: list[Block] = [Heading(title), _call(call)]
    if event:
        blocks.append(Lines([f"Event: {event}"]))
    blocks += random
    if rows:
        blocks.append(Table(["", "Estimate"], fold.marked(rows), title="Coefficients:"))
    if lines := [*_likelihood(statistics), *_rows(statistics)]:
        blocks.append(Lines(lines))
    return Document([*blocks, *map(Note, notes)])


def _call(call: str) -> Lines:
    return Lines(["Call:", *call.splitlines()], code=True)


def _table(section: CoefficientSection, statistic: str) -> Table:
    fold = Fold(0 if section.tests else len(section.names))
    shown = np.array(fold.shown) if fold.hidden else np.arange(len(section.names))
    columns = [("", [section.names[k] for k in shown.tolist()])]
    values = {name: column.take(shown).tolist() for name, column in section.columns.items()}
    if section.ratio:
        headers = [section.ratio, "2.5 %", "97.5 %"]
        limits = zip(values["estimate"], values["conf_low"], values["conf_high"], strict=True)
        rows = numbers.ratios(list(limits))
        columns += [(header, [row[j] for row in rows]) for j, header in enumerate(headers)]
    else:
        cells = numbers.coefficients(values["estimate"], values["std_error"])
        columns += zip(["Estimate", "Std. Error"], cells, strict=True)
    if "fmi" in values:
        columns.append(("FMI", ["NA" if math.isnan(f) else f"{f:.2f}" for f in values["fmi"]]))
    if section.tests and "df" in values:
        columns.append(
            (
                "df",
                [
                    "NA" if math.isnan(df) else "Inf" if df > 1e5 else f"{df:.1f}"
                    for df in values["df"]
                ],
            )
        )
    if section.tests or not all(map(math.isnan, values.get("statistic", ()))):
        columns.append((f"{statistic} value", numbers.statistics(values["statistic"])))
    if section.tests:
        columns.append((f"Pr(>|{statistic}|)", numbers.p_values(values["p_value"])))

    title = f"{section.title.removesuffix(':')}:"
    if section.aliased:
        title += f" ({section.aliased} not defined because of singularities)"
    table = Table.of_columns(title, columns, values["p_value"] if section.tests else ())
    return replace(table, rows=fold.marked(table.rows))


def _on(df: float | None, width: int = 0) -> str:
    return "" if df is None else f" on {numbers.count(df):>{width}} degrees of freedom"


def _dispersion(fit: FitStatistics) -> Iterator[str]:
    if fit.dispersion is not None:
        family = f" for {fit.dispersion_label} family" if fit.dispersion_label else ""
        yield f"(Dispersion parameter{family} taken to be {numbers.number(fit.dispersion, 7)})"


def _least_squares(fit: FitStatistics) -> Iterator[str]:
    if fit.sigma is not None:
        yield f"Residual standard error: {numbers.number(fit.sigma, 4)}{_on(fit.df_residual)}"
    shares = {"Multiple R-squared": fit.r_squared, "Adjusted R-squared": fit.adj_r_squared}
    if line := ",  ".join(_labelled(shares, 4)):
        yield line
    if fit.f_test is not None:
        f, df1, df2, p_value = fit.f_test
        yield (
            f"F-statistic: {numbers.number(f, 4)} on {numbers.count(df1)} and "
            f"{numbers.count(df2)} DF,  p-value: {numbers.p_values([p_value], 4)[0]}"
        )


def _likelihood(fit: FitStatistics) -> Iterator[str]:
    both = [("Null", fit.null_deviance, fit.df_null), ("Residual", fit.deviance, fit.df_residual)]
    given = [(name, deviance, df) for name, deviance, df in both if deviance is not None]
    cells = numbers.column([deviance for _, deviance, _ in given], 5)
    df_width = max((len(numbers.count(df or 0)) for _, _, df in given), default=0)
    for (name, _, df), cell in zip(given, cells, strict=True):
        yield f"{name:>8} deviance: {cell:>{max(map(len, cells))}}{_on(df, df_width)}"
    yield from _labelled({"REML criterion": fit.reml}, 5)
    yield from _labelled({"Log-likelihood": fit.loglik, "AIC": fit.aic, "QIC": fit.qic}, 5)
    yield from _labelled({"Concordance": fit.concordance}, 3)
    if fit.overall is not None:
        name, statistic, df, p_value = fit.overall
        yield (
            f"{name} test: {numbers.number(statistic, 4)}{_on(df)},  "
            f"p-value: {numbers.p_values([p_value], 4)[0]}"
        )


def _rows(fit: FitStatistics) -> Iterator[str]:
    if fit.nobs is not None:
        yield f"Number of observations: {numbers.count(fit.nobs)}"
    yield from dropped_rows(fit.dropped or {})
    if fit.events is not None:
        yield f"Number of events: {numbers.count(fit.events)}"
    if fit.iterations is not None:
        yield f"Number of iterations: {fit.iterations}"


def dropped_rows(dropped: Mapping[str, int]) -> Iterator[str]:
    for reason, rows in dropped.items():
        if rows:
            noun = "observation" if rows == 1 else "observations"
            yield f"  ({rows} {noun} deleted due to {_REASONS.get(reason, reason)})"


def _labelled(values: Mapping[str, float | None], digits: int) -> list[str]:
    return [f"{k}: {numbers.number(v, digits)}" for k, v in values.items() if v is not None]
