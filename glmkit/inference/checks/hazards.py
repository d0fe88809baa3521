"""A Cox model's residuals by coefficient, and the influence of its rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, stacked
from glmkit.families.slots import weighted
from glmkit.frames.blocks import require_memory
from glmkit.inference.checks.outcomes import scaled_residuals
from glmkit.model import Model
from glmkit.objectives.cox.objective import PartialLikelihood, partial_likelihood


def _objective(model: Model) -> PartialLikelihood:
    require_memory(model.blocks, "In a Cox model, influence or a residual for each coefficient")
    return partial_likelihood(
        model.objective,
        "Only a Cox model has these residuals.",
    )


def _index(model: Model) -> pd.Index[Any]:
    first, *others = model.blocks.collect(lambda block: block.origin.index)
    index: pd.Index[Any] = first.append(others)
    return index


def schoenfeld(objective: PartialLikelihood, params: Floats) -> tuple[Ints, Floats]:
    """The rows with events, in order of time, and their columns less their risk sets' means."""
    risks, cohort = objective.risks(params), objective.cohort
    rows = np.flatnonzero(cohort.sets.events)
    rows = rows[np.argsort(cohort.sets.times[cohort.sets.last[rows]], kind="stable")]
    means = cohort.terms.by_set(objective.means(risks) * cohort.terms.weights) / cohort.deaths
    return rows, objective.x[:, rows] - means[:, cohort.sets.last[rows]]


@np.errstate(all="ignore")
def residuals_by_coefficient(model: Model, kind: str) -> pd.DataFrame:
    objective, coefficients, index = _objective(model), model.coefficients, _index(model)
    if kind == "schoenfeld":
        rows, working = schoenfeld(objective, model.params)
        index = index[rows]
    else:
        working = objective.risks(model.params).scores(objective.x)
    table = np.full((len(coefficients), working.shape[1]), np.nan)
    kept = np.flatnonzero(~coefficients.aliased)
    table[kept] = np.linalg.inv(coefficients.gradients(kept).T) @ working
    return pd.DataFrame(table.T, index, coefficients.names, copy=False)


def _scores(model: Model) -> tuple[Floats, Floats | None]:
    """Each row's score with its prior weight, and that weight."""
    objective = _objective(model)
    weights = stacked(model.blocks, lambda block: block.outcome.weights)
    return weighted(weights, objective.risks(model.params).scores(objective.x)), weights


@np.errstate(all="ignore")
def dfbetas(model: Model) -> pd.DataFrame:
    gradients, covariance = model.coefficients.gradients(), model.inverse.covariance()
    errors = np.where(model.finite, np.sqrt(covariance.variances(gradients)), np.nan)
    changes = _scores(model)[0].T @ (covariance.times(gradients.T) / errors)
    return pd.DataFrame(changes, _index(model), model.coefficients.names, copy=False)


@np.errstate(all="ignore")
def measures(model: Model) -> Callable[[Block], dict[str, Floats]]:
    """The leverage is a row's share of the information, and Cook's distance that of `dfbetas`."""
    objective = _objective(model)
    covariance = model.inverse.covariance()
    predictors = model.predictors
    scores, weights = _scores(model)
    leverages = objective.leverages(objective.risks(model.params), covariance)
    hat = weighted(weights, leverages).clip(0)
    deviance = partial(scaled_residuals, model.family, "deviance")
    residual = stacked(model.blocks, lambda block: deviance(block.outcome, predictors(block)))
    moved, rest = covariance.variances(scores.T), np.where(hat < 1, 1 - hat, np.nan)
    columns = {
        "hat": hat,
        "cooks_d": moved / max(model.stats.edf, 1),
        "std_residual": residual / np.sqrt(rest),
        "student_residual": np.copysign(np.sqrt(residual**2 + moved / rest), residual),
        "dffits": np.copysign(np.sqrt(moved), residual),
    }
    return lambda block: {name: values[block.positions] for name, values in columns.items()}
