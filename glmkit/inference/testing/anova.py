"""Tests of terms within one fit, and of one fit against another."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.design.coefficients import term_label
from glmkit.errors import GlmkitError, require_whole
from glmkit.formula import Term
from glmkit.frames.results import index_of, table_of
from glmkit.inference.intervals.replicates import generator
from glmkit.inference.testing.balanced import balanced_rows
from glmkit.inference.testing.nesting import nesting
from glmkit.inference.testing.random import (
    added_covariances,
    comparable,
    highest_loglik,
    refit_notes,
)
from glmkit.inference.testing.restricted import (
    Tested,
    choose_test,
    headers,
    refit,
    restriction_test,
    score_statistic,
    wald_statistic,
    wald_test,
    with_p_value,
)
from glmkit.inference.testing.simulated import bootstrap_p_value
from glmkit.inference.testing.smooths import difference_test, term_test
from glmkit.inference.wald import chi_square_tail
from glmkit.model import Estimates, Model
from glmkit.progress import progress
from glmkit.solve.maximise import NoValidModel, Restriction, Solution

_BASELINE = Tested(math.nan, math.nan, math.nan)


class Tests(NamedTuple):
    """A table of tests, as plain values."""

    title: str
    frame: pd.DataFrame
    heading: Sequence[str] = ()
    notes: Sequence[str] = ()
    #: The columns' headers, where those are not the usual ones.
    labels: Mapping[str, str] = {}
    extra: Sequence[tuple[str, pd.DataFrame]] = ()


def contains(outer: Term, inner: Term) -> bool:
    """Whether `outer` is an interaction that `inner` is marginal to. A smooth is none."""
    same_side = outer.predictor == inner.predictor
    return inner.variables < outer.variables and same_side and not outer.smooth


class Submodels:
    """The fits that leave some of a model's terms out, each made once."""

    def __init__(self, model: Model, test: str | None) -> None:
        self.test = choose_test(model, test)
        #: Likelihood ratios of a REML fit are those of the fit by maximum likelihood.
        self.model = model if self.test == "wald" else comparable(model)
        self.terms = {k: term for k, term in enumerate(model.spec.terms) if term.variables}
        self.restriction, self.maximum = cache(self._restriction), cache(self._maximum)

    def _restriction(self, dropped: frozenset[int]) -> Restriction:
        coefficients = self.model.coefficients
        positions = coefficients.in_terms(dropped)
        return Restriction.of(coefficients.testable(positions))

    def _maximum(self, dropped: frozenset[int]) -> Solution:
        return refit(self.model, self.restriction(dropped))

    def loss(self, dropped: frozenset[int]) -> float:
        """Twice the fall in log-likelihood, at unit dispersion: infinite if no model is valid."""
        try:
            return 2 * (self.model.solution.value - self.maximum(dropped).value)
        except NoValidModel:
            return math.inf

    def labelled(self, chosen: Collection[int]) -> dict[str, frozenset[int]]:
        """Each term chosen, and then together those that are one term in several predictors."""
        single, same = {}, defaultdict(set)
        for k, term in self.terms.items():
            same[term.variables].add(k)
            if k in chosen:
                single[term_label(term)] = frozenset([k])
        joint = [own for own in same.values() if len(own) > 1 and own <= set(chosen)]
        return single | {f"{self.terms[min(own)].label}[all]": frozenset(own) for own in joint}

    def tested(self, terms: frozenset[int], absent: frozenset[int] = frozenset()) -> Tested:
        """The test of some terms in the model that lacks the `absent` ones."""
        if self.terms[min(terms)].smooth:
            return term_test(self.model, *terms)
        without, given = absent | terms, self.restriction(absent).rows
        df = len(self.restriction(without).rows) - len(given)
        if self.test == "wald":
            wald = partial(self._wald, self.restriction(without), given)
            named = (
                " + ".join(term_label(self.terms[k]) for k in sorted(s)) for s in (terms, absent)
            )
            key = "wald test of term " + " without ".join(filter(None, named))
            return Tested(*self.model.remember(key, wald))
        if self.test == "score":
            statistic = score_statistic(self.model, self.maximum(without), given)
        else:
            statistic = self.loss(without) - self.loss(absent)
        return with_p_value(self.model, self.test, statistic, df)

    def _wald(self, restriction: Restriction, given: Floats) -> list[float]:
        """The test of a restriction, beyond that of the rows `given`, which it includes."""
        model, rows = self.model, restriction.rows
        if not len(given) or len(given) == len(rows):
            return list(wald_test(model, Restriction.of(rows[len(given) :])))
        rows = linalg.null_space(given @ rows.T).T @ rows
        if not model.stats.has_deviance and not model.variance.imputations:
            # As in geepack's anova, equations are solved again, with their own working correlation.
            smaller = Model.of(refit(model, Restriction.of(given)), model.information)
            model = replace(smaller, variance=model.variance.of(smaller))
        elif math.isnan(wald_statistic(model, restriction)):
            return [math.nan, len(rows), math.nan]
        else:
            # What is left of the rows once they are regressed on those given.
            across = model.covariance.times(given.T)
            rows = rows - np.linalg.solve(given @ across, (rows @ across).T).T @ given
        return list(wald_test(model, Restriction.of(rows)))

    @property
    def shows_deviance(self) -> bool:
        """Whether a submodel's deviance is the model's plus its loss."""
        moves = any(predictor.defines_deviance for predictor in self.model.family.predictors)
        return self.test != "wald" and self.model.method == "ml" and not moves


def model_heading(model: Estimates) -> str:
    return f"Model: {model.spec.formula}, {model.family!r}"


def beside_omnibus(label: str) -> str:
    """A term's label, kept apart from that of the row which tests them all."""
    return f"`{label}`" if label == "Omnibus" else label


def tests_table(model: Estimates, test: str, title: str, frame: pd.DataFrame, *lines: str) -> Tests:
    """The tests of one fit."""
    heading, notes = [model_heading(model), *lines], cautions([model], test)
    return blank_untestable(Tests(title, frame, heading, notes, headers(model, test)), model)


def tests_frame(results: Sequence[Tested], index: Iterable[Hashable], **fits: Any) -> pd.DataFrame:
    """Any columns that describe the `fits` come after `df`."""
    statistic, df, p_value, denominator = np.array(results, float).reshape(-1, 4).T
    own = {} if all(map(math.isnan, denominator)) else {"df_denominator": denominator}
    columns = {"df": df, **fits, **own, "statistic": statistic, "p_value": p_value}
    return table_of(columns, index_of(index))


def sequential(model: Model, test: str | None) -> Tests:
    """Each term, added to those before it. As in mgcv, smooths give the tests of type 2, since
    their smoothness holds only for the whole model."""
    if model.spec.has_smooths:
        return marginal(model, test)
    fits = Submodels(model, test)
    order = list(fits.terms)
    absent = [frozenset(order[k:]) for k in range(len(order) + 1)]
    steps = progress(range(len(order)), "anova")
    results = [fits.tested(frozenset([order[k]]), absent[k + 1]) for k in steps]
    columns = {}
    if fits.shows_deviance:
        deviance = [fits.model.stats.deviance + fits.loss(terms) for terms in absent]
        if model.stats.estimates_dispersion:
            columns["deviance_change"] = [math.nan, *(a - b for a, b in pairwise(deviance))]
        freed = [len(fits.restriction(terms).rows) for terms in absent]
        columns["df_residual"] = [model.stats.df_residual + each for each in freed]
        columns["deviance"] = deviance
    labels = ["NULL", *map(term_label, fits.terms.values())]
    frame = tests_frame([_BASELINE, *results], labels, **columns)
    order_note = "Terms added sequentially (first to last)"
    return tests_table(model, fits.test, "Analysis of Deviance Table", frame, order_note)


def marginal(model: Model, test: str | None) -> Tests:
    """Type 2: each term, after all those that do not contain it."""
    fits = Submodels(model, test)
    results, terms, rows = [], fits.terms, fits.labelled(fits.terms)
    for own in progress(list(rows.values()), "anova"):
        containing = (j for j in terms for k in own if contains(terms[j], terms[k]))
        results.append(fits.tested(own, frozenset(containing)))
    frame = tests_frame(results, list(rows))
    return tests_table(model, fits.test, "Analysis of Deviance Table (Type II tests)", frame)


def balanced(model: Model, test: str | None) -> Tests:
    """Type 3: each term's average effect, with all the others in the model."""
    fits = Submodels(model, test)
    results = []
    for k in progress(fits.terms, "anova"):
        if fits.terms[k].smooth:
            results.append(fits.tested(frozenset([k])))
        else:
            restriction = Restriction.of(balanced_rows(model, k))
            results.append(restriction_test(fits.model, fits.test, restriction))
    frame = tests_frame(results, [term_label(term) for term in fits.terms.values()])
    return tests_table(model, fits.test, "Analysis of Deviance Table (Type III tests)", frame)


def single_deletions(model: Model, test: str | None) -> Tests:
    """Each term that no other contains, dropped from the whole model."""
    fits = Submodels(model, test)
    terms = fits.terms
    outer = [k for k in terms if not any(contains(other, terms[k]) for other in terms.values())]
    rows = fits.labelled(outer)
    results = [fits.tested(own) for own in progress(list(rows.values()), "drop1")]
    columns = {}
    if fits.test != "wald" and fits.model.method == "ml":
        stats = fits.model.stats
        losses = np.array([0.0, *map(fits.loss, rows.values())])
        if fits.shows_deviance:
            columns["deviance"] = stats.deviance + losses
        if stats.has_likelihood and not stats.estimates_dispersion:
            df = np.array([0, *(result.df for result in results)])
            columns["aic"] = stats.criterion(2) + losses - 2 * df
    frame = tests_frame([_BASELINE, *results], ["<none>", *rows], **columns)
    return tests_table(model, fits.test, "Single term deletions", frame)


def _size(model: Estimates) -> int:
    """The number of parameters, with any dispersion."""
    return model.stats.rank + model.stats.estimates_dispersion


def _test_between(models: Sequence[Model], test: str | None) -> str:
    wald_only = [m for m in models if not m.variance.model_based or m.spec.has_smooths]
    by_ratio = not wald_only and test is None and any(model.spec.random for model in models)
    return "lrt" if by_ratio else choose_test((wald_only or [max(models, key=_size)])[0], test)


def _comparable(models: Sequence[Model], test: str) -> list[Model]:
    kinds = {model.stats.extras.get("likelihood") for model in models if model.spec.random}
    if (
        len(kinds) == 1
        and len({m.method for m in models}) == 1
        and not all(m.has_rows for m in models)
    ):
        return list(models)
    return [comparable(model, *(models if test == "lrt" else ())) for model in models]


def maximum(model: Model) -> float:
    """The objective's value, which is the log-likelihood at unit dispersion, less any constant."""
    return model.remember("maximum", lambda: float(model.solution.value))


def _loglik(model: Model) -> float:
    at_maximum = not model.stats.estimates_dispersion or model.family.least_squares
    return model.stats.loglik if at_maximum else highest_loglik(model.solution)


def between(models: Sequence[Model], test: str | None) -> Tests:
    """Each fit against the one before it. The dispersion is the largest model's."""
    mixed, test = any(model.spec.random for model in models), _test_between(models, test)
    results, notes = [_BASELINE], cautions(models, test)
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


def _loses_slopes(smaller: Model, larger: Model) -> bool:
    """Whether a predictor that only the larger model has holds a numeric variable."""
    kept = {predictor.name for predictor in smaller.family.predictors}
    return any(t.covariates for t in larger.spec.terms if t.predictor and t.predictor not in kept)


def _mixture_tail(statistic: float, df: int) -> float:
    if statistic < 1e-8:
        return 1.0
    fewer = chi_square_tail(statistic, df - 1) if df > 1 else 0.0
    return float(fewer + chi_square_tail(statistic, df)) / 2


def cautions(models: Sequence[Estimates], test: str) -> list[str]:
    """What a reader of a test table should know about the fits behind it."""
    notes, statuses = [], {model.status for model in models}
    if test == "wald" and any(model.separation or model.status == "separated" for model in models):
        exists = "" if models[-1].spec.has_smooths else " The likelihood-ratio test still exists."
        notes.append(f"An infinite estimate has no Wald test.{exists}")
    elif "separated" in statuses:
        notes.append("Some estimates are infinite (separation). The tests use the limiting model.")
    if any(model.stats.on_edge and model.status == "boundary" for model in models):
        notes.append("A maximum lies on the edge of the valid region, so p-values are approximate.")
    if len(models) == 1 and models[0].method == "reml" and test != "wald":
        notes.append("The model was fitted again by maximum likelihood, as these tests need.")
    if test == "wald" and all(m.variance.model_based and m.variance.shows_df for m in models):
        notes.append("F tests with Satterthwaite's degrees of freedom.")
    if any(model.spec.has_smooths for model in models):
        notes.append("The tests of smooths allow for their penalty, and are approximate.")
    if models[-1].method == "firth" and test == "lrt":
        notes.append("The likelihood ratios are penalised.")
    variance = max(models, key=lambda model: model.stats.rank).variance
    if test == "wald" and not variance.model_based:
        notes.append(f"Wald tests with the {variance.description}.")
    return notes


def blank_untestable(tests: Tests, model: Estimates) -> Tests:
    """The table, with NaN and a note for each test that has too few clusters."""
    most, gap = model.variance.largest_test, model.variance.gap
    if gap and (tests.frame["p_value"].isna() & (tests.frame["df"] > 0)).any():
        tests = tests._replace(notes=[*tests.notes, gap])
    if math.isinf(most) or not (beyond := tests.frame["df"] > most).any():
        return tests
    frame = tests.frame.copy()
    frame.loc[beyond, ["statistic", "p_value"]] = np.nan
    note = (
        f"Too few clusters: {most + 2:,} clusters give no test on {most + 1:,} or more degrees of "
        "freedom. Test fewer coefficients at once, or cluster by smaller units."
    )
    return tests._replace(frame=frame, notes=[*tests.notes, note])
