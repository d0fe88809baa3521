"""What likelihood ratios need when a fit has random effects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any, cast

import scipy

from glmkit.errors import GlmkitError
from glmkit.families.slots import weighted
from glmkit.model import Estimates, Model
from glmkit.objectives.base import Objective
from glmkit.solve.maximise import Solution
from glmkit.variances.satterthwaite import BiasAdjusted


def comparable(model: Model, *others: Model) -> Model:
    """The fit whose likelihood can be set against theirs, or with no others its own submodels'."""
    if (objective := model.objective.comparable([o.objective for o in others])) is model.objective:
        return model
    solution = objective.solve(None, model.solution, model.information)
    found = Model.of(solution, model.information, "ml" if model.method == "reml" else model.method)
    if model.family.least_squares:
        return found
    return replace(found, variance=BiasAdjusted.of_model(found))


def refit_notes(given: Sequence[Model], used: Sequence[Model]) -> list[str]:
    """Which likelihood was compared, if it is not simply that of the fits given."""
    if used[0].method == "reml":
        return ["The fixed effects are the same, so restricted likelihoods are compared."]
    if any(model.method == "reml" for model in given):
        return ["The REML fits were fitted again by maximum likelihood."]
    if any(old is not new for old, new in zip(given, used, strict=True)):
        return ["The fits were made again with the same approximation to the likelihood."]
    return []


def _covariances(model: Estimates) -> set[tuple[frozenset[str], frozenset[str]]]:
    return {
        (frozenset(term.grouping), frozenset(pair))
        for term in model.spec.random
        for pair in combinations_with_replacement(term.columns, 2)
        if term.correlated or pair[0] == pair[1]
    }


def added_covariances(smaller: Estimates, larger: Estimates, both: str) -> tuple[int, int]:
    """How many variances the larger fit adds, and how many correlations."""
    if not _covariances(smaller) <= _covariances(larger):
        raise GlmkitError(
            f"{both} are not nested: the one with fewer parameters has a random effect or a "
            "correlation that the other lacks. Compare their AIC instead."
        )
    sizes = [len(effects) for _, effects in _covariances(larger) - _covariances(smaller)]
    return sizes.count(1), sizes.count(2)


def highest_loglik(solution: Solution) -> float:
    """With any dispersion at its own maximum, as in a mixed model. R's is only near that."""
    objective = cast(Objective, solution.problem)
    stats, family = objective.statistics(solution), objective.likelihood.family
    if not stats.estimates_dispersion or family.least_squares:
        return stats.loglik
    predictors = objective.predictors(solution.params)

    def loss(log_dispersion: Any) -> float:
        def total(block: Any) -> float:
            rows = family.log_density(block.outcome, predictors(block), math.exp(log_dispersion))
            return -float(weighted(block.freq, rows).sum())

        return objective.blocks.sum(total)

    near = math.log(stats.deviance / stats.nobs)
    return -float(scipy.optimize.minimize_scalar(loss, (near - 0.1, near)).fun)
