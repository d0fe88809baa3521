"""`compare`: several fits side by side."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit.design.coefficients import as_list, term_label
from glmkit.errors import GlmkitError
from glmkit.inference.effects.ratios import is_basis
from glmkit.inference.effects.variables import in_terms
from glmkit.model import Estimates
from glmkit.report.compare import ComparedFit, Comparison, comparison
from glmkit.report.journal import Layout, Row
from glmkit.report.labels import Labels
from glmkit.report.tests import INFINITE_NOTE
from glmkit.result.journal import Options, layout
from glmkit.result.sections import fit_statistics, ratio_notes
from glmkit.result.summaries import Summaries


def compare(
    fits: Mapping[str, Summaries],
    exponentiate: bool = False,
    level: float = 0.95,
    ci: str = "wald",
    *,
    terms: str | Iterable[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    digits: int | None = None,
    values: Mapping[str, Any] | None = None,
    at: Mapping[str, Any] | None = None,
    title: str = "",
) -> Comparison:
    """Set fits side by side: estimates or ratios with intervals, and fit statistics.

    `terms` names the terms or coefficients to show. Any of `labels`, `digits`, `values` and `at`
    gives the journal's layout of `Fit.table`. In R: `modelsummary::modelsummary(list(...))`.

    >>> import glmkit as gk
    >>> crude = gk.fit("low ~ smoke", gk.datasets.load("birthwt"), "binomial")
    >>> table = gk.compare({"Crude": crude, "Adjusted": crude.update(". ~ . + race")}, True)
    >>> table.frame.loc[("Adjusted", "smoke"), "estimate"].round(2).item()
    3.05
    """
    if not isinstance(fits, Mapping) or not all(isinstance(f, Summaries) for f in fits.values()):
        raise GlmkitError('compare takes a dict of fits by label: {"Crude": m0, "Adjusted": m1}.')
    models = [fit._model for fit in fits.values()]
    names = None if terms is None else as_list(terms)
    for name in names or ():
        if models and not any(len(model.coefficients.matching(name)) for model in models):
            models[-1].coefficients.chosen(name)
    notes = []
    if len({(m.spec.response.name, m.stats.nobs, m.family.discrete) for m in models}) > 1:
        notes.append(
            "These fits model different responses or rows, so their deviances, log-likelihoods, "
            "AIC and BIC cannot be compared."
        )
    elif len({m.stats.extras.get("likelihood", "") for m in models}) > 1:
        notes.append(
            "These log-likelihoods, AIC and BIC cannot be compared: REML needs the same fixed "
            "effects, and an approximation its like. Refit with method='ml' or one quadrature=."
        )
    columns = {label: _compared(fit, level, ci, names) for label, fit in fits.items()}
    if any(option is not None for option in (labels, digits, values, at)):
        if ci != "wald":
            raise GlmkitError("A journal's layout shows contrasts, which have Wald limits only.")
        decimals = 2 if digits is None else digits
        options = Options(exponentiate, False, Labels.of(labels), decimals, values, at, level)
        if merged := _merged(fits, names, options):
            return comparison(columns, exponentiate, notes, merged, str(title))
    labels_by_note: dict[str, list[str]] = {}
    for label, model in zip(fits, models, strict=True):
        for note in _comparison_notes(model, exponentiate):
            labels_by_note.setdefault(note, []).append(str(label))
    notes += [f"{', '.join(own)}: {note}" for note, own in labels_by_note.items()]
    return comparison(columns, exponentiate, notes, title=str(title))


def _comparison_notes(model: Estimates, exponentiate: bool) -> Iterator[str]:
    if model.family.categories or any(term.predictor for term in model.spec.terms):
        yield model.stats.description.direction
    if not model.variance.model_based:
        yield f"intervals and stars use the {model.variance.description}."
    if curves := model.stats.smooths:
        yield f"with the smooths {', '.join(f'{c.name} (edf {c.edf:.1f})' for c in curves)}."
    if exponentiate:
        yield from ratio_notes(model)
    if np.isinf(model.coef).any():
        yield INFINITE_NOTE


def _compared(fit: Summaries, level: float, ci: str, names: list[str] | None) -> ComparedFit:
    model = fit._model
    coefficients, spec = model.coefficients, model.spec
    slopes = np.flatnonzero(~coefficients.is_intercept)
    labels = [term_label(spec.terms[k]) for k in coefficients.term[slopes]]
    terms = dict(zip(coefficients.names[slopes], labels, strict=True))
    references = {}
    for term in spec.terms:
        if term.factors and len(term.variables) == 1 and not term.predictor:
            baseline = np.flatnonzero(~term.coding.any(axis=1))
            if len(baseline) == 1 and set(np.unique(term.coding)) == {0, 1}:
                references[term.label] = spec.levels[term.factors[0]][baseline[0]]
    statistics = fit_statistics(model)
    if model.stats.has_likelihood:
        statistics = replace(statistics, loglik=model.stats.loglik)
    ratio = model.stats.description.ratio or "exp(Estimate)"
    own = names and [name for name in names if len(coefficients.matching(name))]
    table, event = fit.tidy(False, level, ci, terms=own), model.stats.description.event
    table = table if names else table[model.coefficients.parametric]
    ratios = {each.name: each.ratio_name for each in model.family.predictors}
    apart = {
        term_label(term): ("", "exp(Estimate)")
        if is_basis(term, spec.terms)
        else (term.predictor, ratios[term.predictor])
        for term in spec.terms
        if term.predictor or is_basis(term, spec.terms)
    }
    return ComparedFit(table, terms, references, statistics, ratio, level, apart, event)


def _merged(
    fits: Mapping[str, Any], terms: Sequence[str] | None, options: Options
) -> Layout | None:
    """A row is blank where a fit lacks it. None if no fit has a variable to show."""
    layouts = {label: _own(fit, terms, options) for label, fit in fits.items()}
    shown = [each for each in layouts.values() if each]
    if not shown:
        return None
    by_variable: dict[str, dict[tuple[str, ...], dict[int, Row]]] = {}
    notes: dict[str, list[str]] = {}
    for k, (label, own) in enumerate(layouts.items()):
        for path, row in _paths(own.rows if own else []):
            by_variable.setdefault(row.variable, {}).setdefault(path, {})[k] = row
        for note in own.notes if own else []:
            notes.setdefault(note, []).append(str(label))
    return replace(
        shown[0],
        rows=[_joined(own, len(fits)) for paths in by_variable.values() for own in paths.values()],
        fits=[str(label) for label in fits],
        measures=[own.measures[0] if own else "" for own in layouts.values()],
        notes=[
            note if len(labels) == len(shown) else f"{', '.join(labels)}: {note}"
            for note, labels in notes.items()
        ],
    )


def _own(fit: Any, terms: Sequence[str] | None, options: Options) -> Layout | None:
    spec, coefficients = fit._estimates.spec, fit._estimates.coefficients
    names = present = in_terms(spec)
    if terms is not None:
        owners = [k for name in terms for k in coefficients.term[coefficients.matching(name)]]
        names = [name for k in owners for name in present if name in spec.terms[k].data_columns]
    # A setting may be for a variable that only another fit has.
    values, at = (
        {k: v for k, v in given.items() if k in present} if isinstance(given, Mapping) else given
        for given in (options.values, options.at)
    )
    return layout(fit, names, None, replace(options, values=values, at=at)) if names else None


def _paths(rows: Sequence[Row]) -> Iterator[tuple[tuple[str, ...], Row]]:
    """Each row, with the labels of the headings above it and its own."""
    path: tuple[str, ...] = ()
    for row in rows:
        path = (*path[: row.depth], row.label)
        yield path, row


def _joined(rows: Mapping[int, Row], count: int) -> Row:
    """Counts are shown where the fits agree on them."""
    first, *rest = rows.values()
    agreed = {
        name: own if all(getattr(row, name) == own for row in rest) else math.nan
        for name, own in [("n", first.n), ("events", first.events)]
    }
    entries = [rows[k].entries[0] if k in rows else None for k in range(count)]
    return first._replace(entries=entries, n=agreed["n"], events=agreed["events"])
