"""Tests that an ordinal model's slopes are the same at every cut."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.errors import GlmkitError, require_choice
from glmkit.inference.parallel.brant import BinaryFits
from glmkit.inference.parallel.cells import expected_counts, is_sparse
from glmkit.inference.parallel.fits import Freed, estimable, shared_terms, slope_table
from glmkit.inference.parallel.pooled import PooledFreed
from glmkit.inference.testing.restricted import (
    Tested,
    headers,
    score_statistic,
    wald_test,
    with_p_value,
)
from glmkit.inference.testing.tables import (
    Tests,
    beside_omnibus,
    blank_untestable,
    model_heading,
    tests_frame,
)
from glmkit.model import Model
from glmkit.progress import progress

_TITLES = {"lrt": "Likelihood-ratio", "score": "Score", "wald": "Wald", "brant": "Brant"}
_NO_SCORE = (
    "There is no score statistic for {}: the covariance of the scores is singular, as when a term "
    "varies in few clusters."
)
_NO_WALD = (
    "There is no Wald statistic for {}: a slope is infinite, or the covariance of the slopes is "
    "singular. Use method='score'."
)


class _Row(NamedTuple):
    """The outcome of freeing some terms."""

    test: Tested
    max_change: float
    #: The status of the freed fit, "undetermined" if there is none, or "aliased".
    status: str
    #: Coefficients × cuts.
    slopes: Floats


def parallel_test(model: Model, method: str | None) -> Tests:
    """A row for all the shared terms freed at once, and one for each freed alone."""
    terms, method = shared_terms(model), _chosen(model, method)
    brant = method == "brant"
    test = partial(_brant_row, BinaryFits.of(model)) if brant else partial(_row, model, method)
    groups = {"Omnibus": tuple(terms)} | {_label(model, k): _with_margins(model, k) for k in terms}
    distinct = list(dict.fromkeys(groups.values()))
    found = {group: test(group) for group in progress(distinct, "parallel")}
    rows = {label: found[group] for label, group in groups.items()}

    frame = tests_frame([row.test for row in rows.values()], list(rows))
    frame["df"] = frame["df"].to_numpy(int)
    frame.insert(0, "statistic", frame.pop("statistic"))
    frame["max_change"] = [row.max_change for row in rows.values()]
    positions = estimable(model, terms)
    estimates = np.vstack(
        [_rows_of(model, k, found[_with_margins(model, k)].slopes) for k in terms]
    )
    cuts = list(model.family.equations)
    slopes = pd.DataFrame(estimates, model.coefficients.names[positions], cuts)
    slopes.insert(0, "shared", model.coef[positions])
    source = "from a binary fit at each" if brant else "with each term freed alone"
    heading = [model_heading(model), "A small p-value says that slopes differ between cuts."]
    heading += ["Smooths stay shared, and are not tested."] * model.spec.has_smooths
    title, notes = f"{_TITLES[method]} tests of parallel slopes", _notes(model, terms, rows, method)
    extra = [(f"Slopes by cut, {source}", slopes)]
    tests = Tests(title, frame, heading, notes, headers(model, "wald"), extra)
    return blank_untestable(tests, model)


def slopes_by_cut(model: Model) -> pd.DataFrame:
    """Each shared coefficient's slope at every cut when its term alone is freed.

    The columns are `term`, `coefficient`, `cut`, `estimate`, `std_error`, `shared_estimate` and
    `shared_std_error`. An infinite slope has a NaN error.
    """
    terms = shared_terms(model)
    known, pairs = _known_slopes(model), []
    for k in terms:
        if (group := _with_margins(model, k)) not in known:
            known[group] = _slopes(model, _freed(model, group), estimable(model, group))
        pairs.append([_rows_of(model, k, values) for values in known[group]])
    estimates, errors = map(np.vstack, zip(*pairs, strict=True))
    return slope_table(model, estimable(model, terms), estimates, errors)


def _with_margins(model: Model, term: int) -> tuple[int, ...]:
    """A term, and the shared ones that leave out only factors of it. Freed without those, an
    interaction's test would depend on the reference levels."""
    terms = model.spec.terms
    least, most = set(terms[term].covariates), terms[term].variables
    return tuple(k for k in shared_terms(model) if least <= terms[k].variables <= most)


def _rows_of(model: Model, term: int, values: Floats) -> Floats:
    """A term's rows, among those of the coefficients freed with it."""
    owners = model.coefficients.term[estimable(model, _with_margins(model, term))]
    return values.compress(owners == term, axis=0)


def _known_slopes(model: Model) -> dict[tuple[int, ...], tuple[Floats, Floats]]:
    """Freed slopes and their errors, cached on the model so that a plot need not refit a test."""
    return vars(model).setdefault("freed_slopes", {})  # type: ignore[no-any-return]


def _chosen(model: Model, method: str | None) -> str:
    if method is None:
        return "lrt" if model.variance.model_based else "score"
    require_choice("method", method, _TITLES)
    if method == "brant" and model.spec.random:
        raise GlmkitError("Brant's test treats rows as independent. Use method='lrt'.")
    if method == "brant" and model.spec.has_smooths:
        raise GlmkitError("Brant's test does not allow for a smooth's penalty. Use method='lrt'.")
    if method not in ("score", "wald"):
        model.variance.require_model_based(f"method={method!r}", "Use method='score'")
    return method


def _label(model: Model, term: int) -> str:
    return beside_omnibus(model.spec.terms[term].label)


def _freed(model: Model, terms: Sequence[int], *, errors: bool = True) -> Freed | None:
    present = [k for k in terms if len(estimable(model, [k]))]
    free = PooledFreed.of_copies if model.copies else Freed.of
    return free(model, present, errors) if present else None


def _slopes(model: Model, freed: Freed | None, positions: Ints) -> tuple[Floats, Floats]:
    unknown = np.full((len(positions), len(model.family.equations)), np.nan)
    return freed.slopes(positions) if freed else (unknown, unknown)


def _row(model: Model, method: str, terms: Sequence[int]) -> _Row:
    # A score test takes its sandwich at the shared fit, and needs none at the freed one.
    errors = method == "wald" or model.each_copy[0].variance.model_based
    positions, freed = estimable(model, terms), _freed(model, terms, errors=errors)
    slopes, _ = found = _slopes(model, freed, positions)
    if errors:
        _known_slopes(model)[tuple(terms)] = found
    if freed is None:
        status = "undetermined" if len(positions) else "aliased"
        return _Row(Tested(math.nan, slopes[:, 1:].size, math.nan), math.nan, status, slopes)
    change = freed.largest_change()
    # A variance of zero is on the boundary too, with no curves that meet.
    inside = freed.model.status == "boundary" and not freed.model.stats.on_edge
    status = "converged" if inside else freed.model.status
    return _Row(_tested(freed, method), change, status, slopes)


def _brant_row(binary: BinaryFits, terms: Sequence[int]) -> _Row:
    model, positions = binary.model, estimable(binary.model, terms)
    slopes = binary.slopes(positions)
    if not len(positions):
        return _Row(Tested(math.nan, 0, math.nan), math.nan, "aliased", slopes)
    if binary.separated:
        # Infinite slopes cannot be pooled.
        freed = _freed(model, terms)
        change = freed.largest_change() if freed else math.nan
    else:
        change = binary.largest_change(positions, estimable(model, shared_terms(model)))
    status = "converged" if np.isfinite(slopes).all() else "separated"
    test = with_p_value(model, "wald", binary.statistic(positions), slopes[:, 1:].size)
    return _Row(test, change, status, slopes)


def _tested(freed: Freed, method: str) -> Tested:
    if method == "wald":
        return wald_test(freed.model, freed.restriction)
    if not freed.shared.variance.model_based:
        return freed.robust_score()
    statistic = 2 * (freed.model.solution.value - freed.shared.solution.value)
    if method == "score":
        statistic = score_statistic(
            replace(freed.shared, information="observed"), freed.null_maximum()
        )
    return with_p_value(freed.shared, method, statistic, freed.df)


def _notes(model: Model, terms: Sequence[int], rows: dict[str, _Row], method: str) -> list[str]:
    def having(*statuses: str) -> list[str]:
        return [label for label, row in rows.items() if row.status in statuses]

    fitted = having("converged", "separated", "boundary")
    cells = expected_counts(model.each_copy[0], terms)
    sparse = [k for k, counts in cells.items() if is_sparse(counts)]
    remarks = {
        "Sparse cells make the chi-square doubtful for {}: some expected counts are below "
        "5. Merging neighbouring categories helps.": [_label(model, k) for k in sparse],
        "Some freed slopes are infinite (separation) for {}, so the limiting model is used.": (
            having("separated")
        ),
        "The freed cumulative curves meet at an observed row for {}, and are kept from crossing.": (
            having("boundary")
        ),
        _NO_SCORE if method == "score" else _NO_WALD: [
            label
            for label in fitted
            if math.isnan((test := rows[label].test).statistic)
            and test.df <= model.variance.largest_test
        ],
        "The data do not determine the freed model for {}."
        + " A term that is also in scale= can cause this." * bool(model.family.predictors): (
            having("undetermined")
        ),
        "An interaction is freed together with the terms that leave out its factors: {}.": [
            _label(model, k) for k in terms if len(_with_margins(model, k)) > 1
        ],
        "Aliased, and so not tested: {}.": having("aliased"),
    }
    notes = [
        "Max change is the largest change in any fitted probability when the slopes are freed."
    ]
    if method == "brant":
        notes[0] += " Brant's method approximates it from the binary fits."
    if not model.variance.model_based:
        notes.append(f"The tests use the {model.variance.description}.")
    own = model.each_copy[0].variance
    if not own.model_based and method == "wald":
        notes.append("With a sandwich, Wald tests on many degrees of freedom reject too often.")
    return notes + [text.format(", ".join(labels)) for text, labels in remarks.items() if labels]
