"""Tests of the terms within one fit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.design.coefficients import term_label
from glmkit.formula import Term
from glmkit.inference.testing.balanced import balanced_rows
from glmkit.inference.testing.random import comparable
from glmkit.inference.testing.restricted import (
    Tested,
    choose_test,
    for_few_groups,
    refit,
    restriction_test,
    score_statistic,
    wald_statistic,
    wald_test,
    with_p_value,
)
from glmkit.inference.testing.smooths import term_test
from glmkit.inference.testing.tables import UNTESTED, Tests, tests_frame, tests_table
from glmkit.model import Model
from glmkit.progress import progress
from glmkit.solve.maximise import NoValidModel, Restriction, Solution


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
        self.restriction = cache(self._restriction)
        self._maxima: dict[frozenset[int], Solution] = {}
        #: Whether every way to a submodel's maximum finds the same one.
        self._one_peak = model.family.one_peak and model.method == "ml" and not model.spec.random

    def _restriction(self, dropped: frozenset[int]) -> Restriction:
        coefficients = self.model.coefficients
        positions = coefficients.in_terms(dropped)
        return Restriction.of(coefficients.testable(positions))

    def maximum(self, dropped: frozenset[int]) -> Solution:
        """It starts from the fit with one more term, if that is known and will serve."""
        if dropped not in self._maxima:
            near = self._maxima.get(frozenset(sorted(dropped)[1:]))
            near = near if self._one_peak and near and near.status == "converged" else None
            self._maxima[dropped] = refit(self.model, self.restriction(dropped), near)
        return self._maxima[dropped]

    def loss(self, dropped: frozenset[int]) -> float:
        """Twice the fall in log-likelihood, at unit dispersion: infinite if no model is valid."""
        stats, null = self.model.stats, len(dropped) == len(self.terms) > 0
        comparable_null = self._one_peak and self.shows_deviance and self.model.spec.has_intercept
        if null and comparable_null and math.isfinite(stats.null_deviance):
            return stats.null_deviance - stats.deviance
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
            return with_p_value(self.model, self.test, statistic, df)
        tested = with_p_value(self.model, self.test, self.loss(without) - self.loss(absent), df)
        return for_few_groups(self.model, tested, self.restriction(terms))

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


def sequential(model: Model, test: str | None) -> Tests:
    """Each term, added to those before it. As in mgcv, smooths give the tests of type 2, since
    their smoothness holds only for the whole model."""
    if model.spec.has_smooths:
        return marginal(model, test)
    fits = Submodels(model, test)
    order = list(fits.terms)
    absent = [frozenset(order[k:]) for k in range(len(order) + 1)]
    steps = progress(range(len(order))[::-1], "anova")
    results = [fits.tested(frozenset([order[k]]), absent[k + 1]) for k in steps][::-1]
    columns = {}
    if fits.shows_deviance:
        deviance = [fits.model.stats.deviance + fits.loss(terms) for terms in absent]
        if model.stats.estimates_dispersion:
            columns["deviance_change"] = [math.nan, *(a - b for a, b in pairwise(deviance))]
        freed = [len(fits.restriction(terms).rows) for terms in absent]
        columns["df_residual"] = [model.stats.df_residual + each for each in freed]
        columns["deviance"] = deviance
    labels = ["NULL", *map(term_label, fits.terms.values())]
    frame = tests_frame([UNTESTED, *results], labels, **columns)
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
    frame = tests_frame([UNTESTED, *results], ["<none>", *rows], **columns)
    return tests_table(model, fits.test, "Single term deletions", frame)
