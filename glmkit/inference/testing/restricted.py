"""The four tests of a linear restriction on a fitted model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Information, Inverse
from glmkit.errors import GlmkitError, require_choice
from glmkit.inference.wald import chi_square_tail, f_tail
from glmkit.model import Estimates, Model
from glmkit.solve.constraints import independent
from glmkit.solve.maximise import Restriction, Solution
from glmkit.solve.problem import Point

TESTS = ("lrt", "f", "score", "wald")
#: A difference between two chi-squares that changes no conclusion.
_IMMATERIAL = 0.5


class Tested(NamedTuple):
    statistic: float
    df: float
    p_value: float
    #: Of an F test, where that differs from test to test.
    df_denominator: float = math.nan


def choose_test(model: Estimates, test: str | None) -> str:
    """The test asked for, if it suits the model, or else the model's default."""
    linear_mixed = model.variance.shows_df and model.family.least_squares
    if test is None:
        if not model.variance.model_based or linear_mixed or model.spec.has_smooths:
            return "wald"
        return "f" if model.stats.estimates_dispersion else "lrt"
    # R's own names are understood too.
    test = {"chisq": "lrt", "rao": "score"}.get(str(test).lower(), str(test).lower())
    require_choice("test", test, TESTS)
    if test != "wald":
        model.variance.require_model_based(f"test={test!r}", "Use test='wald'")
    if test == "f" and linear_mixed:
        return "wald"
    if test == "f" and model.spec.has_smooths and model.stats.estimates_dispersion:
        return "wald"
    if test != "wald" and model.spec.has_smooths:
        raise GlmkitError(
            f"test={test!r} does not allow for the penalty of a smooth. Use test='wald'."
        )
    if test == "f" and model.spec.random:
        raise GlmkitError("Of mixed models, only a linear one has F tests. Use test='lrt'.")
    if test == "f" and not model.family.estimates_dispersion:
        raise GlmkitError(
            f"The F test needs an estimated dispersion, and the {model.family.name} family has "
            "none. Use test='lrt', or a quasi family."
        )
    return test


def refit(model: Model, restriction: Restriction, near: Solution | None = None) -> Solution:
    """The maximum under a restriction, on the same rows and from a warm start."""
    if not len(restriction.rows):
        return model.solution
    return model.objective.solve(restriction, near or model.solution)


@np.errstate(all="ignore")
def wald_statistic(model: Estimates, restriction: Restriction) -> float:
    """The chi-square for a restriction.

    NaN if it involves an infinite estimate, or if the covariance is too poor in rank to test it.
    """
    rows, separation = restriction.rows, model.separation
    if not len(rows):
        return 0.0
    if separation and np.abs(rows @ separation.flat).max() > 1e-7:
        return math.nan
    covariance = model.variance.joint_covariance(rows)
    distance = rows @ model.params - restriction.targets
    errors = np.sqrt(covariance.diagonal())
    correlation = covariance / errors / errors[:, None]
    if not np.isfinite(correlation).all():
        return math.nan
    values, vectors = np.linalg.eigh(correlation)
    if values[0] <= 1e-12 * values[-1]:
        return math.nan
    return float((((distance / errors) @ vectors) ** 2 / values).sum())


@np.errstate(all="ignore")
def score_statistic(model: Model, null: Solution, given: Floats | None = None) -> float:
    """Rao's statistic at a restricted maximum, at unit dispersion, against the model that keeps
    only the rows `given`.

    Empty cells make the observed information singular, in directions that have no score. The
    statistic is then that of a generalised inverse. A rare category's few rows say too little of
    the information about its own slopes, so a statistic well above the expected one gives way.
    """
    held = independent(
        np.vstack([null.tight, null.problem.ties, *([] if given is None else [given])])
    )
    # Near an edge the observed information misses much of the score's variance.
    near_edge = model.solution.rows_on_edge or null.rows_on_edge
    point = null.problem.evaluate(null.params, "expected" if near_edge else model.information)
    if model.family.categories and not null.separation and _is_indefinite(point.information, held):
        point = null.problem.evaluate(null.params, "expected")
    statistic = _rao(point, held)
    if (
        point.kind == "observed"
        and null.problem.likelihood.layout.has_specific
        and not model.family.canonical
    ):
        expected = _rao(null.problem.evaluate(null.params, "expected"), held)
        return expected if statistic > expected + _IMMATERIAL else statistic
    return statistic


def _rao(point: Point, held: Floats) -> float:
    if point.information is None:
        return math.nan
    return float(point.score @ Inverse(point.information, held).solve(point.score))


def _is_indefinite(information: Information | None, held: Floats) -> bool:
    """The observed information can be, away from the maximum of a non-concave likelihood."""
    if information is None:
        return False
    ridge = 1e-9 * np.abs(information.dense.diagonal()).max(initial=0)
    return Inverse(information.plus_ridge(ridge), held).singular


def restriction_test(
    model: Model, test: str, restriction: Restriction, largest: Model | None = None
) -> Tested:
    """A test of a restriction against the whole model, with the `largest` one's dispersion."""
    if test == "wald":
        return wald_test(model, restriction)
    null, df = refit(model, restriction), len(restriction.rows)
    if test == "score":
        return with_p_value(largest or model, test, score_statistic(model, null), df)
    tested = with_p_value(largest or model, test, 2 * (model.solution.value - null.value), df)
    return for_few_groups(model, tested, restriction)


@np.errstate(over="ignore")
def for_few_groups(model: Estimates, tested: Tested, restriction: Restriction) -> Tested:
    """A likelihood-ratio test, with the p-value of any equivalent Wald test."""
    rows = restriction.rows
    if not tested.df or math.isinf(size := model.variance.effective_size(rows)):
        return tested
    wald = size * np.expm1(tested.statistic / size)
    equivalent = with_p_value(model, "wald", wald, tested.df, model.variance.joint(rows))
    return tested._replace(p_value=equivalent.p_value)


def wald_test(model: Estimates, restriction: Restriction) -> Tested:
    statistic, rows = wald_statistic(model, restriction), restriction.rows
    joint = model.variance.joint(rows) if len(rows) and not math.isnan(statistic) else None
    return with_p_value(model, "wald", statistic, len(rows), joint)


@np.errstate(all="ignore")
def with_p_value(
    model: Estimates,
    test: str,
    chi_square: float,
    df: float,
    joint: Sequence[float] | None = None,
) -> Tested:
    """A test's result. `chi_square` is at unit dispersion, except for a Wald test, which may have
    the scale and the degrees of freedom of `Variance.joint`."""
    if df <= 0:
        return Tested(math.nan, 0, math.nan)
    scaled = np.maximum(chi_square, 0.0) / (1.0 if test == "wald" else model.stats.divisor)
    if not uses_f(model, test):
        return Tested(scaled, df, chi_square_tail(scaled, df))
    scale, denominator = joint or (1.0, model.variance.df)
    f, shown = scale * scaled / df, denominator if joint and model.variance.shows_df else math.nan
    return Tested(f, df, f_tail(f, df, denominator), shown)


def uses_f(model: Estimates, test: str) -> bool:
    return test == "f" or (test == "wald" and math.isfinite(model.variance.df))


def headers(model: Estimates, test: str) -> dict[str, str]:
    """R's headers for the statistic and its p-value."""
    if uses_f(model, test):
        return {"statistic": "F", "p_value": "Pr(>F)"}
    return {"statistic": {"lrt": "LRT", "score": "Rao", "wald": "Chisq"}[test]}
