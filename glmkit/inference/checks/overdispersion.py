"""Dean's (1992) score test that counts vary more than the variance V(μ) = μ + cμ² allows.

For a mean of n responses with Pearson residual r, the score r² − 1 − (y − μ)V′/V has mean 0,
variance 2s and third cumulant 8s(2s − 1) + 4sV′²/(nV), where s = 1 + c/n. It vanishes for a single
binary outcome, which cannot be overdispersed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.families.slots import weighted
from glmkit.inference.checks.influence import Influence
from glmkit.model import Model


class Overdispersion(NamedTuple):
    #: Standard normal under the model.
    z: float
    #: Pearson's estimate, or None if small expected counts would dominate it.
    dispersion: float | None


def overdispersion(model: Model) -> Overdispersion | None:
    """None if no row can show overdispersion."""
    if not model.blocks.sum(lambda block: block.rows * (block.outcome.y.dtype != bool)):
        return None
    family, predictors, measures = model.family, model.predictors, Influence.of(model).measures

    def totals(block: Block) -> Floats:
        y, eta = block.outcome.y, predictors(block)
        n, hat = weighted(block.outcome.precision, np.ones(block.rows)), measures(block)["hat"]
        mu = family.predict("response", eta).values[0]
        v = mu**2 / family.pearson(np.zeros(block.rows), eta)
        v_slope, s = 2 * v / mu - 1, 1 + (v - mu) / mu**2 / n
        score = n * family.pearson(y, eta) - 1 - (y - mu) * v_slope / v
        # Fitting shrinks the residuals. This is their exact bias in a one-way layout.
        bias = np.where(s > 1e-9, -hat * s / (1 + (s - 1) * hat), 0.0)
        # At full weight, two events in a row that expects 0.001 would decide the test.
        weight = np.minimum(n * v, 1.0)
        variance = weight**2 * (1 - hat) * 2 * s
        third = weight * variance * (4 * (2 * s - 1) + 2 * v_slope**2 / (n * v))
        # The score of small counts moves in steps, and so needs a continuity correction.
        half_step = weight / (n * v)
        rows = [weight * (score - bias), variance, third, variance * half_step, 1 / (n * v)]
        return np.asarray(weighted(block.freq, np.where(v > 1e-12, rows, 0.0)).sum(axis=1))

    score, variance, third, half_steps, reciprocals = model.blocks.sum(totals)
    if not variance > 1e-6 or model.stats.df_residual <= 0:
        return None
    z = _normal_score((score - half_steps / variance) / variance**0.5, third / variance**1.5)
    dispersion = model.stats.pearson / model.stats.df_residual
    return Overdispersion(z, dispersion if reciprocals <= model.stats.nobs else None)


def _normal_score(standardised: float, skewness: float) -> float:
    """Wilson and Hilferty's cube root, for the gamma distribution of that skewness."""
    k = max(skewness, 1e-6) / 6
    return float((np.cbrt(1 + 3 * k * standardised) - 1) / k + k)
