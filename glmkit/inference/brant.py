"""Brant's test: a binary fit at each cut, and a Wald test that their slopes agree.

Brant (1990), Biometrics 46, 1171-1178. The logit is his case. The same argument serves any link.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Ints
from glmkit.engine.information import Inverse
from glmkit.engine.layout import Layout
from glmkit.engine.likelihood import Block, Likelihood
from glmkit.engine.maximise import Maximum, maximise
from glmkit.engine.problem import Problem
from glmkit.engine.sums import Sums
from glmkit.errors import GlmkitError
from glmkit.families.binomial import binomial
from glmkit.families.slots import FAR, SHARED, Outcome
from glmkit.inference.model import Model
from glmkit.inference.parallel_fits import differences


@dataclass(frozen=True)
class BinaryFits:
    """The fits of Y ≤ k, for every cut k, with the signs of the ordinal fit."""

    model: Model
    #: Design columns × cuts. Not finite under separation.
    slopes: Floats
    #: Between the entries of `slopes.ravel()`.
    covariance: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model) -> BinaryFits:
        family: Any = model.family
        if not family.can_cross or family.scale_formula:
            raise GlmkitError(
                "Brant's test compares binary fits of P(Y ≤ k), so it serves cumulative models "
                "with no scale=. Use method='wald' or 'lrt'."
            )
        design = model.encoder.design
        nothing = [np.ones((1, 0))]
        layout = Layout.of([nothing, design.maps, nothing], 0)
        likelihood = Likelihood(binomial(family.link.name), layout)
        maxima = []
        for cut, threshold in enumerate(model.start.category):
            start = np.eye(1, layout.size)[0] * threshold
            maxima.append(maximise(_binary(model.problem, likelihood, cut, start)))

        reported = family.slope_signs[0] * design.basis
        slopes = np.transpose([_limits(maximum, reported) for maximum in maxima])
        scores = _score_covariance(model, maxima, family.link)
        own = np.split(np.arange(len(scores)), len(maxima))
        bread = [
            Inverse(replace(maximum.guide, dense=scores[np.ix_(at, at)]), maximum.held)
            for maximum, at in zip(maxima, own, strict=True)
        ]
        influence = linalg.block_diag(*(inverse.solve(reported.T).T for inverse in bread))
        influence = influence[np.arange(slopes.size).reshape(slopes.T.shape).T.ravel()]
        return cls(model, slopes, influence @ scores @ influence.T)

    def by_cut(self, positions: Ints) -> tuple[Floats, Floats]:
        """For some of the ordinal fit's coefficients: estimates and errors, coefficients × cuts."""
        columns = self.model.coefficients.column[positions]
        variances = self.covariance.diagonal().reshape(self.slopes.shape)
        errors = np.sqrt(np.where(np.isfinite(self.slopes), variances, np.nan))
        return self.slopes[columns], errors[columns]

    def statistic(self, positions: Ints) -> float:
        """NaN if a slope is infinite, or if the fits cross so far that they give no covariance."""
        columns, cuts = self.model.coefficients.column[positions], self.slopes.shape[1]
        if not np.isfinite(self.slopes[columns]).all():
            return math.nan
        chosen = (columns[:, None] * cuts + np.arange(cuts)).ravel()
        contrasts = differences(len(columns), cuts)
        covariance = contrasts @ self.covariance[np.ix_(chosen, chosen)] @ contrasts.T
        try:
            root = linalg.cholesky(covariance, lower=True)
        except linalg.LinAlgError:
            return math.nan
        gaps = linalg.solve_triangular(root, contrasts @ self.slopes[columns].ravel(), lower=True)
        return float(gaps @ gaps)


def _binary(problem: Problem, likelihood: Likelihood, cut: int, start: Floats) -> Problem:
    sample = problem.sample and _binary(problem.sample, likelihood, cut, start)
    blocks = problem.blocks.map(partial(_dichotomised, cut))
    return Problem(likelihood, blocks, problem.rows, start, sample=sample)


def _dichotomised(cut: int, block: Block) -> Block:
    y = block.outcome.y
    below = y <= cut if y.ndim == 1 else np.where(y[cut + 1 :].any(axis=0), y[: cut + 1].sum(0), 1)
    # The ordinal model subtracts its predictor from the thresholds.
    offset = None if block.offset is None else -block.offset
    return block._replace(outcome=Outcome(below), offset=offset)


def _limits(maximum: Maximum, gradients: Floats) -> Floats:
    values = gradients @ maximum.theta
    if maximum.separation is None:
        return values
    limits = maximum.separation.limits(gradients)
    return np.where(limits == 0, values, limits)


def _score_covariance(model: Model, maxima: list[Maximum], link: Any) -> Floats:
    """Between the scores of cuts j ≤ k it is Σ w x x′ f_j f_k / ((1 − F_j) F_k)."""
    likelihood = maxima[0].problem.likelihood
    predictors = [maximum.problem.likelihood.at(maximum.theta) for maximum in maxima]
    pairs = list(combinations_with_replacement(range(len(maxima)), 2))

    def products(block: Block) -> Sums:
        binary = _dichotomised(0, block)
        cuts = np.array([predictor(binary).location for predictor in predictors])
        # A row that separation makes certain has no score.
        hazard = np.where(np.abs(cuts) < FAR, -link.log_complement(cuts).slope, 0.0)
        reverse = np.where(np.abs(cuts) < FAR, link.log_mean(cuts).slope, 0.0)
        sums = Sums()
        for j, k in pairs:
            curvature = [(SHARED, SHARED, hazard[j] * reverse[k])]
            sums[j, k] = likelihood.second_sums(block, curvature, block.weights)
        return sums

    by_pair = {pair: likelihood.matrix(s).dense for pair, s in model.blocks.sum(products).items()}
    cuts = range(len(maxima))
    return np.block([[by_pair[min(j, k), max(j, k)] for k in cuts] for j in cuts])
