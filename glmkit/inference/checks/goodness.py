"""Tests of a model against its data. One that does not hold gives its reason in place of a row."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from glmkit.arrays import Floats
from glmkit.design.layout import Layout
from glmkit.design.likelihood import Block
from glmkit.design.preparation import MAX_CATEGORIES
from glmkit.errors import GlmkitError, require_whole
from glmkit.families.slots import SHARED
from glmkit.inference.checks.counts import excess_zeros, has_counts
from glmkit.inference.checks.outcomes import (
    counts_single_events,
    expected,
    group_limits,
    group_totals,
    grouped,
    has_outcomes,
    observed,
    ranking,
)
from glmkit.inference.checks.overdispersion import overdispersion
from glmkit.inference.checks.patterns import Patterns, is_sparse, pattern_statistics, pool
from glmkit.inference.testing.tables import Tests
from glmkit.inference.wald import chi_square_tail
from glmkit.model import Model
from glmkit.solve.maximise import maximise
from glmkit.solve.rows import RowSum

#: With fewer groups than this, Hosmer and Lemeshow's test has almost no power and the wrong size.
_FEWEST_GROUPS = 6
_MOST_GROUPS = 1000


class Row(NamedTuple):
    test: str
    statistic: float
    df: float
    p_value: float

    @classmethod
    def chi_square(cls, test: str, statistic: float, df: float) -> Row:
        return cls(test, statistic, df, float(chi_square_tail(statistic, df)))


#: Rows of the table, and notes.
Findings = Iterator[Row | str]


@np.errstate(all="ignore")
def goodness_of_fit(model: Model, groups: int) -> Tests:
    require_whole("groups", groups, _FEWEST_GROUPS, _MOST_GROUPS)
    if model.family.partial:
        raise GlmkitError(
            "A Cox model is checked by ph_test() and its residuals, and has no test of fit."
        )
    model.objective.require("independent rows", "A test of fit")
    findings = list(_findings(model, groups))
    rows = [finding for finding in findings if isinstance(finding, Row)]
    values = np.reshape([row[1:] for row in rows], (-1, 3))
    frame = pd.DataFrame(values, [row.test for row in rows], list(Row._fields[1:]))
    notes = [finding for finding in findings if isinstance(finding, str)]
    labels = {"statistic": "Statistic", "p_value": "p-value"}
    return Tests("Goodness of fit", frame, [f"Model: {model.spec.formula}"], notes, labels)


def _findings(model: Model, groups: int) -> Findings:
    if reason := _why_none(model):
        zeros = list(_excess_zeros(model))
        yield from zeros
        yield f"No {'other ' * bool(zeros)}test of fit applies: {reason}."
        return
    family = model.family
    limits = group_limits(model.blocks, ranking(model), groups) if has_outcomes(family) else None
    if len(family.classes) > MAX_CATEGORIES:
        yield f"No test on a table of counts: the response has over {MAX_CATEGORIES} categories."
    else:
        patterns = pool(model)
        yield from _attempt("deviance or Pearson", _over_patterns(model, patterns))
        if limits is not None:
            yield from _attempt("Hosmer-Lemeshow", _hosmer_lemeshow(model, limits, patterns.df))
    if limits is not None and family.ordered:
        yield from _attempt("Lipsitz", _lipsitz(model, limits))
    if family.moments:
        yield from _attempt("overdispersion", _overdispersion(model))
    yield from _excess_zeros(model)
    if not model.variance.model_based:
        yield "These tests assume independent rows and the model's own variance, robust or not."


def _why_none(model: Model) -> str | None:
    family = model.family
    if model.objective.sampled:
        return "its tests count cases, and sampling weights are not counts"
    if family.estimates_dispersion or not family.discrete:
        return (
            "the spread of the response is estimated from the same residuals, so their size says "
            "nothing. Look at plot.diagnostics(), or compare a larger model with anova()"
        )
    if not family.moments and not family.categories:
        return (
            "the counts have no variance function, on which such tests rest. Look at "
            "plot.rootogram(), or compare a larger model with anova()"
        )
    if family.ancillary:
        return (
            f"{family.ancillary[0].name} is estimated from the same residuals, so their size says "
            "nothing. To test overdispersion, compare the Poisson fit with anova()"
        )
    if model.status != "converged":
        return (
            f"the fit's status is {model.status!r}, and the chi-square theory needs an ordinary "
            "maximum"
        )
    return None


def _attempt(name: str, findings: Findings) -> Findings:
    try:
        yield from findings
    except GlmkitError as reason:
        yield f"No {name} test: {str(reason).rstrip('.')}."


def _over_patterns(model: Model, patterns: Patterns) -> Findings:
    deviance, pearson = pattern_statistics(model, patterns)
    yield f"The rows are pooled into {len(patterns.keys):,} covariate patterns."
    for name, statistic, holds in [
        ("Deviance", deviance, patterns.deviance_holds),
        ("Pearson", pearson, patterns.pearson_holds),
    ]:
        if holds:
            yield Row.chi_square(name, statistic, patterns.df)
        else:
            yield f"No {name} test: the expected counts are too small for its chi-square."


def _hosmer_lemeshow(model: Model, limits: Floats, pattern_df: float) -> Findings:
    """With Fagerland and Hosmer's degrees of freedom for nominal (2008) and ordinal (2013) data."""
    family, predictors = model.family, model.predictors
    parallel = not model.likelihood.layout.has_specific
    if not parallel and not (family.categories and family.categories.all_specific):
        raise GlmkitError("its distribution is not known when only some slopes are shared")

    def both(block: Block) -> Floats:
        return np.vstack([observed(family, block), expected(family, predictors(block))])

    counts, cells = np.split(group_totals(model.blocks, ranking(model), limits, both), 2)
    outcomes, groups = cells.shape
    df = (groups - 2) * (outcomes - 1) + (outcomes - 2) * parallel
    if groups < _FEWEST_GROUPS or df >= pattern_df:
        raise GlmkitError("there are too few distinct predictions to group")
    if is_sparse(cells):
        raise GlmkitError("most of its expected counts are below 2")
    yield Row.chi_square("Hosmer-Lemeshow", np.nansum((counts - cells) ** 2 / cells), df)
    yield f"Hosmer-Lemeshow compares observed and expected counts in {groups} groups by prediction."


def _lipsitz(model: Model, limits: Floats) -> Findings:
    """The likelihood ratio for a shift in each group: Lipsitz and others (1996)."""
    if model.family.ordered and not model.family.ordered.parallel:
        raise GlmkitError("it needs slopes that the categories share")
    if model.spec.has_smooths:
        raise GlmkitError("its likelihood ratio does not allow for the penalty of a smooth")
    scores, groups = ranking(model), len(limits) + 1

    def with_groups(block: Block) -> Block:
        return block._replace(pieces=[*block.pieces, grouped(limits, scores(block))])

    blocks = model.blocks.map(with_groups)
    last = blocks.peek(lambda block: len(block.pieces) - 1)
    layout = model.likelihood.layout
    shared = layout.shared

    def widened(coding: Floats) -> RowSum:
        added, size = coding.shape[1], shared.size + coding.shape[1]
        maps = [m @ sparse.eye_array(shared.size, size, format="csr") for m in shared.maps]
        maps.append(np.hstack([np.zeros((groups, shared.size)), coding]))
        part = shared._replace(pieces=(*shared.pieces, last), maps=tuple(maps), size=size)
        start = np.insert(model.params, shared.stop, np.zeros(added))
        wider = Layout.of({**layout.parts, SHARED.part: part})
        likelihood = replace(model.likelihood, layout=wider)
        return RowSum(likelihood=likelihood, blocks=blocks, rows=model.objective.rows, start=start)

    # Keep only the shifts that the model's own terms cannot make.
    every = widened(np.eye(groups))
    information = every.evaluate(every.start, "observed").information
    assert information is not None
    new = np.arange(shared.stop, shared.stop + groups)
    rows = [block for block in (information.border, information.dense) if block is not None]
    columns = np.vstack(rows)[:, new - information.lead]
    across = np.delete(columns, new, axis=0)
    left = columns[new] - across.T @ model.solution.inverse("observed").solve(across)
    values, vectors = np.linalg.eigh(left)
    coding = vectors[:, np.abs(values) > 1e-7 * np.abs(columns[new]).max()]
    if not coding.size:
        raise GlmkitError("the model's terms already give each group its own shift")
    gain = maximise(widened(coding)).value - model.solution.value
    yield Row.chi_square("Lipsitz", max(2 * gain, 0.0), coding.shape[1])
    yield f"Lipsitz adds a shift for each of {groups} groups by prediction, and tests them."


def _overdispersion(model: Model) -> Findings:
    if counts_single_events(model):
        raise GlmkitError("every count is 0 or 1, and single events cannot be overdispersed")
    if test := overdispersion(model):
        yield Row("Overdispersion", test.z, math.nan, float(special.ndtr(-test.z)))
        remedy = "quasibinomial" if has_outcomes(model.family) else "quasipoisson"
        yield (
            "Overdispersion is a one-sided score test, with a normal statistic, of whether the "
            "rows vary more than the model allows. A missing term can cause that too. If none is "
            f"missing, the {remedy} family allows for it."
        )
        if test.dispersion is not None:
            yield f"Pearson's estimate of the dispersion is {test.dispersion:.3g}, against 1."


def _excess_zeros(model: Model) -> Findings:
    if "zero" in model.family.prediction_types or model.status == "separated":
        return
    # A weight may be an exposure, and single events may end their own follow-up.
    weighted = model.blocks.sum(lambda block: block.outcome.weights is not None)
    if weighted or not has_counts(model) or counts_single_events(model):
        return
    if test := excess_zeros(model):
        yield Row("Excess zeros", test.z, math.nan, test.p_value)
        yield (
            "Excess zeros is a one-sided test of the "
            f"{test.observed:,.0f} zeros seen against the {test.expected:,.1f} expected. "
            "Overdispersion can cause an excess too. If it does not, zero_inflated() and "
            "hurdle() allow for one."
        )
