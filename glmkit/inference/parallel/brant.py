"""Brant's test: a binary fit at each cut, and a Wald test that their slopes agree.

Brant (1990), Biometrics 46, 1171-1178. The logit is his case. The same argument serves any link.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Ints
from glmkit.design.information import Information, Inverse
from glmkit.design.layout import Layout, PartLayout
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.sums import Sums
from glmkit.errors import GlmkitError
from glmkit.families.binomial import binomial
from glmkit.families.links import DistributionLink
from glmkit.families.slots import FAR, SHARED, Outcome
from glmkit.model import Model
from glmkit.solve.constraints import independent
from glmkit.solve.maximise import Solution, maximise
from glmkit.solve.problem import Problem
from glmkit.solve.rows import RowSum
from glmkit.solve.separation import in_the_limit

#: An eigenvalue of a correlation matrix below this is taken for zero.
_SINGULAR = 1e-12


@dataclass(frozen=True)
class BinaryFits:
    """The fits of Y ≤ k, for every cut k, with the signs of the ordinal fit."""

    model: Model
    maxima: list[Solution]
    #: Of every fit's parameters, one fit after another.
    covariance: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model) -> BinaryFits:
        link, design = _link(model), model.encoder.design
        layout = Layout.of({SHARED.part: PartLayout.of(design.maps)})
        likelihood = Likelihood(binomial(link.name), layout)
        maxima = []
        for cut, threshold in enumerate(model.objective.constants.category):
            start = np.eye(1, layout.size)[0] * threshold
            maxima.append(maximise(_binary(model.objective, likelihood, cut, start)))

        scores = _score_covariance(model, maxima, link)
        own = np.split(np.arange(len(scores)), len(maxima))
        inverses = [
            Inverse(Information(scores[np.ix_(at, at)]), solution.held).covariance().core
            for solution, at in zip(maxima, own, strict=True)
        ]
        bread = linalg.block_diag(*inverses)
        return cls(model, maxima, bread @ scores @ bread)

    @property
    def separated(self) -> bool:
        return any(solution.separation for solution in self.maxima)

    def _gradients(self, positions: Ints) -> Floats:
        """Of some of the ordinal fit's coefficients, in one binary fit's parameters."""
        columns = self.model.coefficients.column[positions]
        return self.model.family.slope_signs[0] * self.model.encoder.design.basis[columns]

    def _between_cuts(self, gradients: Floats) -> Floats:
        """The covariance of the slopes, as cuts × cuts × coefficients × coefficients."""
        cuts, size = len(self.maxima), gradients.shape[1]
        blocks = self.covariance.reshape(cuts, size, cuts, size).swapaxes(1, 2)
        return gradients @ blocks @ gradients.T

    def slopes(self, positions: Ints) -> Floats:
        """For some of the ordinal fit's coefficients: coefficients × cuts."""
        rows = self._gradients(positions)
        slopes = [in_the_limit(rows @ fit.params, rows, fit.separation) for fit in self.maxima]
        return np.transpose(slopes)

    def statistic(self, positions: Ints) -> float:
        """NaN if a slope is infinite, or if the fits cross so far that they give no covariance."""
        slopes = self.slopes(positions)
        if not np.isfinite(slopes).all():
            return math.nan
        blocks, cuts = self._between_cuts(self._gradients(positions)), range(len(self.maxima))
        # R's car::poTest puts the block of two cuts on both sides of the diagonal without
        # transposing it. This does the same, so that the two agree.
        covariance = np.block([[blocks[min(j, k), max(j, k)] for k in cuts] for j in cuts])
        contrasts = np.kron(np.diff(np.eye(len(cuts)), axis=0), np.eye(len(slopes)))
        gaps, spread = contrasts @ slopes.T.ravel(), contrasts @ covariance @ contrasts.T
        errors = np.sqrt(np.abs(spread.diagonal()))
        gaps, spread = gaps / errors, spread / errors / errors[:, None]
        if np.linalg.eigvalsh(spread + spread.T)[0] < _SINGULAR:
            return math.nan
        return float(gaps @ np.linalg.solve(spread, gaps))

    def largest_change(self, freed: Ints, shared: Ints) -> float:
        """The most that a probability moves when the `freed` among the `shared` slopes may differ.

        The slopes that stay equal are pooled by weighted least squares, which needs no more fits.
        """
        likelihood, link = self.maxima[0].problem.likelihood, _link(self.model)
        before, after = (
            [likelihood.at(params) for params in self._pooled(equal)]
            for equal in (shared, np.setdiff1d(shared, freed))
        )

        def largest(block: Block) -> float:
            rows = _with_offset_negated(block)
            old, new = (np.array([at(rows).shared for at in fits]) for fits in (before, after))
            changes = np.diff(link.cdf(new) - link.cdf(old), axis=0, prepend=0, append=0)
            return float(np.abs(changes).max(initial=0))

        return self.model.blocks.reduce(largest, max)

    def _pooled(self, positions: Ints) -> Floats:
        """Each fit's parameters, moved as little as their covariance allows to equate slopes."""
        params = np.array([solution.params for solution in self.maxima])
        gradients = independent(self._gradients(positions))
        equal = np.kron(np.diff(np.eye(len(params)), axis=0), gradients)
        cross_covariance = self.covariance @ equal.T
        multipliers = np.linalg.lstsq(equal @ cross_covariance, equal @ params.ravel())[0]
        return np.asarray(params - (cross_covariance @ multipliers).reshape(params.shape))


def _link(model: Model) -> DistributionLink:
    family = model.family
    if not family.latent or family.predictors:
        raise GlmkitError(
            "Brant's test compares binary fits of P(Y <= k), so it serves cumulative models "
            "with no scale=. Use method='wald' or 'lrt'."
        )
    return family.latent.link


def _binary(problem: Problem, likelihood: Likelihood, cut: int, start: Floats) -> Problem:
    blocks, sample = problem.blocks.map(split := partial(_dichotomised, cut)), problem.sample
    sample = sample and sample.map(split)
    return RowSum(
        likelihood=likelihood, blocks=blocks, rows=problem.rows, start=start, sample=sample
    )


def _dichotomised(cut: int, block: Block) -> Block:
    y = block.outcome.y
    below = y <= cut if y.ndim == 1 else np.where(y[cut + 1 :].any(axis=0), y[: cut + 1].sum(0), 1)
    return _with_offset_negated(block)._replace(outcome=Outcome(below))


def _with_offset_negated(block: Block) -> Block:
    """The ordinal model subtracts its predictor from the thresholds, and a binary one adds it."""
    return block if block.offset is None else block._replace(offset=-block.offset)


def _score_covariance(model: Model, maxima: list[Solution], link: DistributionLink) -> Floats:
    """Between the scores of cuts j ≤ k it is Σ w x x′ f_j f_k / ((1 − F_j) F_k)."""
    likelihood = maxima[0].problem.likelihood
    predictors = [solution.problem.likelihood.at(solution.params) for solution in maxima]
    pairs = list(combinations_with_replacement(range(len(maxima)), 2))

    def products(block: Block) -> Sums:
        binary = _with_offset_negated(block)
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
