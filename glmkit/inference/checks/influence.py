"""How much each row moves a fit, by one Newton step away from the maximum.

For a row with score s and information W in its slots, whose estimates have covariance C, leaving
it out moves the parameters along V s. The best length of that step is 1 / (1 − g), where
g = s′CWCs / s′Cs. The leverage is tr(WC). With one slot the two are a GLM's hat value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.coefficients import term_label
from glmkit.design.information import Covariance
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.preparation import MAX_COEFFICIENTS
from glmkit.design.row_covariance import RowCovariance
from glmkit.errors import GlmkitError
from glmkit.families.slots import SHARED, Gradient, Predictors, times, weighted
from glmkit.inference.checks import hazards
from glmkit.inference.checks.outcomes import scaled_residuals
from glmkit.inference.effects.prediction import require_table
from glmkit.model import Model

#: A row whose leverage is this close to 1 is fitted exactly, and leaves nothing to judge it by.
_EXACT = 1e-10


class _Deletion(NamedTuple):
    hat: Floats
    #: 1 − g, or NaN for a row that is fitted exactly.
    one_minus_hat: Floats
    #: The score statistic s′Cs.
    influence: Floats
    residual: Floats
    #: The root of the dispersion without the row, as R's `influence(m)$sigma`. 1 if not a GLM.
    sigma: Floats
    #: The row's score, on the scale of its deviance residual in a GLM, as R has it.
    score: Gradient


@dataclass(frozen=True)
class Influence:
    """It holds no rows, so it can be sent to them."""

    likelihood: Likelihood
    predictors: Callable[[Block], Predictors]
    #: The inverse information at unit dispersion.
    covariance: Covariance
    parameters: float
    dispersion: float
    deviance: float
    df_dispersion: float

    @classmethod
    def of(cls, model: Model) -> Influence:
        model.objective.require("independent rows", "An influence measure")
        glm, stats = model.family.moments, model.stats
        inverse = model.solution.inverse("expected" if glm else "observed")
        # As in glm.nb, the negative binomial's θ is taken as known.
        parameters = stats.edf - sum(each.defines_deviance for each in model.family.ancillary)
        return cls(
            model.likelihood,
            model.predictors,
            inverse.covariance(),
            parameters,
            stats.dispersion,
            stats.deviance if glm else np.nan,
            stats.df_dispersion,
        )

    @cached_property
    def _rows(self) -> RowCovariance:
        return RowCovariance(self.likelihood, self.covariance)

    def _deletion(self, block: Block) -> _Deletion:
        family, outcome, eta = self.likelihood.family, block.outcome, self.predictors(block)
        weights, residual = outcome.precision, scaled_residuals(family, "deviance", outcome, eta)
        _, score, curvature = family.derivatives(outcome.y, eta)
        if family.moments:
            expected = next(iter(family.expected_curvature(outcome.y, eta)))[2]
            information = weighted(weights, expected)
            variance = np.maximum(self._rows.between(block, SHARED, SHARED), 0)
            hat = np.minimum(information * variance, 1.0)
            one_minus_hat = _one_minus(hat)
            influence = times(hat, weighted(weights, family.pearson(outcome.y, eta)))
            rest = np.maximum(self.deviance - residual**2 / one_minus_hat, 0)
            sigma = np.sqrt(rest / (self.df_dispersion - 1 or np.nan))
            # R takes the residual's sign, which is the wrong one under a falling link.
            score = {SHARED: np.copysign(np.sqrt(information) * residual, score[SHARED])}
            return _Deletion(hat, one_minus_hat, influence, residual, sigma, score)

        between = lru_cache(32)(partial(self._rows.between, block))
        score = {slot: weighted(weights, values) for slot, values in score.items()}
        moves = {slot: np.zeros(block.rows) for slot in score}
        for first, second in combinations_with_replacement(sorted(score), 2):
            moves[first] += between(first, second) * score[second]
            if first != second:
                moves[second] += between(first, second) * score[first]
        hat, along_step, influence = np.zeros((3, block.rows))
        for first, second, values in curvature:
            counted = values if first == second else 2 * values
            hat += counted * between(*sorted([first, second]))
            along_step += counted * moves[first] * moves[second]
        for slot, values in score.items():
            influence += values * moves[slot]
        g = np.where(influence > 0, weighted(weights, along_step) / influence, 0.0)
        hat, influence = weighted(weights, hat), np.maximum(influence, 0)
        return _Deletion(hat, _one_minus(g), influence, residual, np.ones(1), score)

    def measures(self, block: Block) -> Mapping[str, Floats]:
        family = self.likelihood.family
        hat, one_minus_hat, influence, residual, sigma, _ = self._deletion(block)
        student = np.copysign(np.sqrt(residual**2 + influence / one_minus_hat), residual)
        if family.moments:
            shift = residual * np.sqrt(hat)
        else:
            shift = np.copysign(np.sqrt(influence), residual)
        return {
            "hat": hat,
            "cooks_d": influence / (one_minus_hat**2 * (self.dispersion * self.parameters)),
            "std_residual": residual / np.sqrt(self.dispersion * one_minus_hat),
            "student_residual": student / sigma if family.estimates_dispersion else student,
            "dffits": shift / (sigma * one_minus_hat),
        }

    def changes(self, loadings: Floats, block: Block) -> Floats:
        """Each row's step in the parameters, times each column of `loadings`: rows × columns."""
        deletion, y = self._deletion(block), block.outcome.y
        length = 1 / (deletion.one_minus_hat * deletion.sigma)
        changes = np.empty((loadings.shape[1], block.rows))
        for change, loading in zip(changes, loadings.T, strict=True):
            moved = self.likelihood.along(loading)(block)
            parts = (v * moved.at(slot, y) for slot, v in deletion.score.items())
            change[:] = length * sum(parts)
        return changes.T


def _one_minus(leverage: Floats) -> Floats:
    return np.where(leverage < 1 - _EXACT, 1 - leverage, np.nan)


def influence(model: Model) -> Any:
    if model.family.partial:
        return model.by_row(hazards.measures(model))
    return model.by_row(Influence.of(model).measures)


def dfbetas(model: Model) -> Any:
    """Each coefficient less its value without the row, in standard errors."""
    if model.family.partial:
        return hazards.dfbetas(model)
    coefficients, measures = model.coefficients, Influence.of(model)
    shown = np.arange(len(coefficients))
    if len(shown) > MAX_COEFFICIENTS:
        shown = np.flatnonzero(~coefficients.is_intercept)
    if model.blocks.in_memory:
        what = f"DFBETAs for {model.objective.rows:,} rows and {len(shown):,} coefficients"
        require_table(model.objective.rows * len(shown), what, "Use the cooks_d of influence()")
    gradients, names = coefficients.gradients(shown), coefficients.names[shown]
    errors = np.sqrt(measures.covariance.variances(gradients))
    known = model.finite[shown] & (errors > 0)
    loadings = measures.covariance.times(gradients.T) / np.where(known, errors, 1.0)

    def table(block: Block) -> pd.DataFrame:
        changes = measures.changes(loadings, block)
        changes[:, ~known] = np.nan
        return pd.DataFrame(changes, block.origin.index, names, copy=False)

    return model.blocks.gather(table)


def variance_inflation(model: Model) -> pd.DataFrame:
    """Fox and Monette's (1992) det(R_term) det(R_others) / det(R), for the slopes' correlations."""
    coefficients = model.coefficients
    slopes = np.flatnonzero(~coefficients.is_intercept)
    if not len(slopes):
        raise GlmkitError("The model has no predictors, so no variance is inflated.")
    if not model.finite[slopes].all():
        names = ", ".join(coefficients.names[slopes[~model.finite[slopes]]][:8])
        raise GlmkitError(
            f"Variance inflation is unbounded, because these are aliased or infinite: {names}. "
            "Remove their terms from the model."
        )
    covariance = model.inverse.covariance().of(coefficients.gradients(slopes))
    with np.errstate(all="ignore"):
        errors = np.sqrt(covariance.diagonal())
        correlation = np.nan_to_num(covariance / errors / errors[:, None])
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < 1e-14:
        raise GlmkitError(
            "Variance inflation is unbounded: collinearity, or the edge of the valid region, "
            "fixes a combination of the slopes."
        )
    precision, rows = (vectors / values) @ vectors.T, {}
    for term in np.unique(coefficients.term[slopes]):
        own = np.flatnonzero(coefficients.term[slopes] == term)
        log = sum(np.linalg.slogdet(m[np.ix_(own, own)])[1] for m in (correlation, precision))
        df = sum(curve.edf for curve in model.stats.smooths if curve.term == term) or len(own)
        rows[term_label(model.spec.terms[term])] = np.exp(log), df, np.exp(log / 2 / df)
    return pd.DataFrame(list(rows.values()), list(rows), ["gvif", "df", "se_factor"])
