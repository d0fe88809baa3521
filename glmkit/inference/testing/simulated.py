"""The parametric bootstrap of a test between nested fits."""

from __future__ import annotations

import math

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.errors import ConvergenceError, GlmkitError
from glmkit.inference.intervals.replicates import drawn, observations, replicate, with_outcome
from glmkit.inference.testing.nesting import nesting
from glmkit.inference.testing.random import highest_loglik
from glmkit.model import Model
from glmkit.progress import progress
from glmkit.solve.maximise import Solution
from glmkit.solve.peaks import highest_peak


@np.errstate(all="ignore")
def bootstrap_p_value(
    smaller: Model, larger: Model, count: int, rng: np.random.Generator
) -> tuple[float, int]:
    """(1 + replicates as extreme) / (1 + replicates), and how many failed and so count as extreme.

    The responses are drawn from the smaller fit, and the statistic is the likelihood ratio over
    the larger fit's dispersion.
    """
    if smaller.family.estimates_dispersion != larger.family.estimates_dispersion:
        raise GlmkitError("For a bootstrap p-value, fit the smaller model with scale='~ 1'.")
    small, large = observations(smaller), observations(larger)
    penalised, family = larger.method == "firth", larger.family
    restriction = nesting(smaller, larger, ("", "")).restriction() if penalised else None

    def statistic(full: Solution, null: Solution) -> float:
        if larger.spec.random:
            return highest_loglik(full) - highest_loglik(null)
        scale = full.total(family.pearson) if family.estimates_dispersion else 1.0
        return (full.value - null.value) / np.float64(scale)

    def refitted(model: Model, blocks: list[Block]) -> Solution:
        # A mixture often has a higher peak when the model is too large, as it is here.
        found = replicate(model, blocks).solution
        return highest_peak(found) if model.family.levels_off else found

    def replicated() -> float:
        outcome = drawn(smaller, small, rng)
        try:
            full = refitted(larger, with_outcome(large, outcome))
            if restriction is not None:
                return statistic(full, full.refit(restriction))
            return statistic(full, refitted(smaller, with_outcome(small, outcome)))
        except ConvergenceError:
            return math.nan

    null = smaller.solution if restriction is None else larger.solution.refit(restriction)
    observed = statistic(larger.solution, null)
    statistics: Floats = np.array([replicated() for _ in progress(range(count), "bootstrap")])
    # Discrete data tie, and rounding must not break the tie.
    below = np.count_nonzero(statistics < observed - 1e-8 * max(observed, 1 / larger.stats.nobs))
    return (1 + count - below) / (1 + count), int(np.isnan(statistics).sum())
