"""Tests of one fit against another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from glmkit.errors import GlmkitError, require_whole
from glmkit.inference.intervals.replicates import generator
from glmkit.inference.testing.nesting import nesting
from glmkit.inference.testing.random import (
    added_covariances,
    comparable,
    highest_loglik,
    refit_notes,
)
from glmkit.inference.testing.restricted import (
    choose_test,
    for_few_groups,
    headers,
    restriction_test,
    with_p_value,
)
from glmkit.inference.testing.simulated import bootstrap_p_value
from glmkit.inference.testing.smooths import difference_test
from glmkit.inference.testing.tables import UNTESTED, Tests, blank_untestable, cautions, tests_frame
from glmkit.inference.wald import chi_square_tail
from glmkit.model import Estimates, Model


def _differ_in_slopes_alone(smaller: Model, larger: Model) -> bool:
    later = {len(m.params) - m.likelihood.layout.shared.stop for m in (smaller, larger)}
    alike = len(later) == 1 and repr(smaller.family) == repr(larger.family)
    return alike and bool(larger.spec.random)


def between(models: Sequence[Model], test: str | None) -> Tests:
    """Each fit against the one before it. The dispersion is the largest model's."""
    mixed, test = any(model.spec.random for model in models), _test_between(models, test)
    results, notes = [UNTESTED], cautions(models, test)
    if mixed and test != "wald":
        given, models = models, _comparable(models, test)
        notes += refit_notes(given, models)
    largest = max(models, key=_size)
    for number, pair in enumerate(pairwise(models), 1):
        smaller, larger = sorted(pair, key=_size)
        nested = nesting(smaller, larger, (f"Model {number}", f"model {number + 1}"))
        df = _size(larger) - _size(smaller)
        if test != "lrt" and (nested.on_edge or any(added_covariances(smaller, larger, ""))):
            advice = ", which smooths rule out. Compare AIC" if larger.spec.has_smooths else ""
            raise GlmkitError(f"A parameter on the edge of its range needs test='lrt'{advice}.")
        if larger.variance.model_based and not smaller.variance.model_based:
            raise GlmkitError(
                "The Wald test uses the larger fit's covariance, and only the smaller fit is "
                "robust. Call robust() on the larger one."
            )
        # A penalty depends on the design, so a penalised null is refitted in the larger one's.
        # A fit that estimates its dispersion apart leaves that out of the value it maximises.
        unlike = smaller.stats.estimates_dispersion != larger.stats.estimates_dispersion
        if larger.spec.has_smooths or smaller.spec.has_smooths:
            result = difference_test(smaller, larger, nested.restriction())
        elif test == "lrt" and (mixed or unlike):
            statistic = 2 * (_loglik(larger) - _loglik(smaller))
            result = with_p_value(larger, test, statistic, df)
            if _differ_in_slopes_alone(smaller, larger) and not larger.family.least_squares:
                result = for_few_groups(larger, result, nested.restriction())
        elif test in ("lrt", "f") and larger.method == "ml":
            statistic = 2 * (maximum(larger) - maximum(smaller))
            result = with_p_value(largest, test, statistic, df)
        else:
            result = restriction_test(larger, test, nested.restriction(), largest)
        if nested.on_edge and _loses_slopes(smaller, larger):
            result = result._replace(p_value=math.nan)
            notes.append(
                "On its edge the larger model has slopes that do nothing, so the statistic has no "
                "chi-square distribution. Pass bootstrap=999, or test the formula '~ 1' first."
            )
        elif nested.on_edge:
            result = result._replace(p_value=_mixture_tail(result.statistic, df))
            notes.append(
                f"Model {number + (smaller is pair[1])} lies on the edge of the other, so the "
                f"p-value is from an equal mixture of chi-squares on {df - 1} and {df} df."
                + " With several parameters on edges, that is an upper bound."
                * (nested.on_edge > 1)
            )
        results.append(result)
    frame = tests_frame(results, range(1, len(models) + 1))
    if mixed:
        frame.insert(0, "parameters", list(map(_size, models)))
    else:
        frame.insert(0, "df_residual", [model.stats.df_residual for model in models])
    if mixed and test != "wald":
        frame.insert(1, "loglik", list(map(_loglik, models)))
        frame.insert(1, "aic", 2 * (frame["parameters"] - frame["loglik"]))
    elif test != "wald":
        frame.insert(1, "deviance", [model.stats.deviance for model in models])
        if largest.family.estimates_dispersion:
            frame.insert(3, "deviance_change", frame["deviance"].diff().abs())
        elif largest.stats.has_likelihood:
            frame.insert(2, "loglik", [model.stats.loglik for model in models])
    alike = len({repr(model.family) for model in models}) == 1
    heading = [
        f"Model {number}: {model.spec.formula}" + ("" if alike else f", {model.family!r}")
        for number, model in enumerate(models, 1)
    ]
    tests = Tests("Analysis of Deviance Table", frame, heading, notes, headers(largest, test))
    return blank_untestable(tests, largest)


def bootstrapped(models: Sequence[Model], test: str | None, count: int, seed: Any) -> Tests:
    """`between`, with a p-value from responses drawn from the smaller fit of each pair."""
    require_whole("bootstrap", count, 1)
    model_based = all(model.variance.model_based for model in models)
    if not model_based or _test_between(models, test) not in ("lrt", "f"):
        raise GlmkitError(
            "The bootstrap p-value is for the likelihood-ratio or F test, between fits that are "
            "neither robust nor GEE, and have no smooths."
        )
    table, rng, p_values, failed = between(models, test), generator(seed), [math.nan], 0
    for pair in pairwise(_comparable(models, "lrt")):
        smaller, larger = sorted(pair, key=_size)
        alike = _size(smaller) == _size(larger)
        p_value, lost = (math.nan, 0) if alike else bootstrap_p_value(smaller, larger, count, rng)
        p_values.append(p_value)
        failed += lost
    note = f"Pr(boot) is from {count:,} responses drawn from the smaller model."
    if failed:
        note += f" The refit failed for {failed:,}, which count as extreme."
    frame = table.frame.assign(p_bootstrap=p_values)
    return table._replace(frame=frame, notes=[*table.notes, note])


def _size(model: Estimates) -> int:
    """The number of parameters, with any dispersion."""
    return model.stats.rank + model.stats.estimates_dispersion


def _test_between(models: Sequence[Model], test: str | None) -> str:
    wald_only = [m for m in models if not m.variance.model_based or m.spec.has_smooths]
    by_ratio = not wald_only and test is None and any(model.spec.random for model in models)
    return "lrt" if by_ratio else choose_test((wald_only or [max(models, key=_size)])[0], test)


def _comparable(models: Sequence[Model], test: str) -> list[Model]:
    kinds = {model.stats.extras.get("likelihood") for model in models if model.spec.random}
    alike = len(kinds) == len({model.method for model in models}) == 1
    if alike and not all(model.has_rows for model in models):
        return list(models)
    return [comparable(model, *(models if test == "lrt" else ())) for model in models]


def maximum(model: Model) -> float:
    """The objective's value, which is the log-likelihood at unit dispersion, less any constant."""
    return model.remember("maximum", lambda: float(model.solution.value))


def _loglik(model: Model) -> float:
    at_maximum = not model.stats.estimates_dispersion or model.family.least_squares
    return model.stats.loglik if at_maximum else highest_loglik(model.solution)


def _loses_slopes(smaller: Model, larger: Model) -> bool:
    """Whether a predictor that only the larger model has holds a numeric variable."""
    kept = {predictor.name for predictor in smaller.family.predictors}
    return any(t.covariates for t in larger.spec.terms if t.predictor and t.predictor not in kept)


def _mixture_tail(statistic: float, df: int) -> float:
    if statistic < 1e-8:
        return 1.0
    fewer = chi_square_tail(statistic, df - 1) if df > 1 else 0.0
    return float(fewer + chi_square_tail(statistic, df)) / 2
