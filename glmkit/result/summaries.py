"""A fit's tables: `tidy`, `summary`, and what a bare fit shows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from glmkit.design.coefficients import as_list
from glmkit.frames.results import table_of
from glmkit.inference.checks.glance import measures
from glmkit.inference.overview import overall_test, status_notes
from glmkit.inference.wald import exponentiated
from glmkit.report.document import Document
from glmkit.report.summary import FitStatistics, Summary, brief
from glmkit.result.intervals import Intervals
from glmkit.result.sections import (
    coefficient_sections,
    fit_statistics,
    method_notes,
    random_blocks,
    smooth_notes,
    smooth_tables,
    tidy_columns,
)


class Summaries(Intervals):
    def tidy(
        self,
        exponentiate: bool = False,
        level: float = 0.95,
        ci: str = "wald",
        *,
        terms: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """`estimate`, `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`.

        `ci` is `"wald"` or `"profile"`. `exponentiate` gives exp(β) and its limits for the slopes,
        and for a single intercept; thresholds and the other columns stay as they are.
        `terms` names the terms or coefficients wanted. In R: `broom::tidy(m, conf.int = TRUE)`.

        >>> import glmkit as gk
        >>> m = gk.fit("low ~ smoke", gk.datasets.load("birthwt"), "binomial")
        >>> m.tidy(exponentiate=True).loc["smoke", ["estimate", "p_value"]].round(3).tolist()
        [2.022, 0.028]
        """
        model, coefficients = self._estimates, self._estimates.coefficients
        columns = tidy_columns(model, level)
        columns = {name: own for name, own in columns.items() if name not in model.omitted_columns}
        table = table_of(columns, coefficients.names)
        chosen = coefficients.chosen(terms := None if terms is None else as_list(terms))
        table = table if terms is None else table.take(chosen)
        if ci != "wald":
            table[["conf_low", "conf_high"]] = self.confint(level, ci, terms=terms).to_numpy()
        if exponentiate:
            ratios = ~coefficients.is_threshold[chosen]
            table.loc[ratios] = exponentiated(table).to_numpy()[ratios]
        return table

    def summary(self, exponentiate: bool = False) -> Summary:
        """The call, the model's equation, the coefficients and the fit statistics.

        It prints as text, shows as HTML in a notebook, and has `to_markdown`, `to_latex` and
        `to_html`. `exponentiate` shows the slopes as ratios with intervals. In R: `summary(m)`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp", gk.datasets.load("wine"), "cumulative")
        >>> "logit(P(rating <= k)) = alpha_k - x*beta" in str(m.summary())
        True
        """
        return self._summary(exponentiate, name_rows=True)

    def _summary(self, exponentiate: bool, *, name_rows: bool) -> Summary:
        model = self._estimates
        description, statistics = model.stats.description, fit_statistics(model)
        if self.family.partial:
            # A Cox model has these in the place of deviances.
            concordance = measures(self._model)["concordance"]
            statistics = replace(statistics, concordance=concordance, overall=overall_test(model))
        notes = [*description.notes, *method_notes(model, exponentiate), *smooth_notes(model)]
        return Summary(
            self._call(),
            description.title,
            description.equations,
            description.direction,
            list(coefficient_sections(model, exponentiate)),
            "z" if math.isinf(model.variance.df) else "t",
            statistics,
            notes + status_notes(model, name_rows=name_rows),
            list(random_blocks(model)),
            list(smooth_tables(model)),
        )

    def _call(self) -> str:
        shown = [_quoted(self.formula), "data", f"family={self.family!r}".replace("'", '"')]
        given = {k: v for k, v in self._arguments.items() if k not in ("family", "env")}
        shown += [f"{name}={_shown(name, value)}" for name, value in given.items()]
        call = f"fit({', '.join(shown)})"
        return f"pool({call} for data in copies)" if self._estimates.variance.imputations else call

    def _brief(self) -> Document:
        model, stats = self._estimates, self._estimates.stats
        if model.spec.random:
            statistics = fit_statistics(model)
        else:
            statistics = FitStatistics(
                nobs=stats.nobs,
                events=stats.event_count,
                deviance=stats.deviance if stats.has_deviance and not self.family.partial else None,
                df_residual=round(stats.df_residual, 2),
                aic=self.aic if stats.has_likelihood else None,
                dropped=model.spec.dropped,
            )
        notes = status_notes(model)
        title, event = model.stats.description.title, model.stats.description.event
        others = [*random_blocks(model), *smooth_tables(model, tests=False)]
        coef = self.coef[model.coefficients.parametric]
        return brief(self._call(), title, coef, statistics, notes, event, others)

    def __repr__(self) -> str:
        return repr(self._brief())

    def _repr_html_(self) -> str:
        return self._brief().to_html()


def _quoted(text: str) -> str:
    """A Python literal, in double quotes unless the text holds some."""
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


def _shown(name: str, value: Any) -> str:
    if isinstance(value, str):
        return _quoted(value)
    written_out = name in ("correlation", "design", "quadrature")
    return repr(value).replace("'", '"') if written_out else "[...]"
