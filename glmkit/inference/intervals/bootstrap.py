"""The bootstrap: of the coefficients, and of a test between nested fits."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.engine.likelihood import Block
from glmkit.engine.maximise import Maximum
from glmkit.errors import ConvergenceError, GlmkitError, LimitError, require_choice, warn
from glmkit.inference.effects.prediction import MAX_TABLE
from glmkit.inference.intervals.replicates import (
    drawn,
    generator,
    observations,
    refittable_blocks,
    replicate,
    require_count,
    with_counts,
    with_outcome,
)
from glmkit.inference.models.model import Model
from glmkit.inference.sandwich.clusters import find_clusters, read_groupings
from glmkit.inference.sandwich.robust import Robust
from glmkit.inference.testing.nesting import nesting
from glmkit.progress import progress


class Replicates(NamedTuple):
    """A bootstrap, as plain values."""

    description: str
    estimate: pd.Series[float]
    samples: pd.DataFrame
    #: Each replicate's status as a fit, or "incomplete" or "failed".
    status: pd.Series[str]


def bootstrap_coefficients(
    model: Model, count: int, seed: Any, kind: str, clusters: Ints | None
) -> Replicates:
    require_count("n", count, 2)
    require_choice("kind", kind, ["case", "parametric"])
    if kind == "case" and model.df_residual <= 0:
        raise GlmkitError(
            "The model is saturated, so every resample of its rows gives the same estimates, or "
            "none. Use kind='parametric', or give the rows one by one or with freq=."
        )
    names = model.coefficients.names
    if count * len(names) > MAX_TABLE:
        raise LimitError(
            f"{count:,} replicates of {len(names):,} coefficients are past the limit of "
            f"{MAX_TABLE:,} numbers. Ask for fewer replicates."
        )
    description, resample = _scheme(model, generator(seed), kind, clusters)
    samples, status = np.full((count, len(names)), np.nan), ["failed"] * count
    for k in progress(range(count), "bootstrap"):
        try:
            fitted = replicate(model, resample())
        except ConvergenceError:
            continue
        with np.errstate(all="ignore"):
            samples[k] = fitted.coef(model)
        status[k] = "separated" if fitted.beyond.any() else fitted.maximum.status
        if status[k] != "separated" and np.isnan(samples[k, ~model.coefficients.aliased]).any():
            status[k] = "incomplete"
    if irregular := int((~np.isfinite(samples[:, ~model.coefficients.aliased])).any(axis=1).sum()):
        warn(
            f"{irregular:,} of {count:,} replicates have an infinite or missing estimate, which "
            "se leaves out. Print the result for the counts, and prefer its confint()."
        )
    estimate = pd.Series(model.coef, names)
    return Replicates(description, estimate, pd.DataFrame(samples, None, names), pd.Series(status))


def _scheme(
    model: Model, rng: np.random.Generator, kind: str, clusters: Ints | None
) -> tuple[str, Callable[[], Sequence[Block]]]:
    """A way to draw a replicate's rows, and its name."""
    if kind == "parametric":
        if clusters is not None:
            raise GlmkitError("A parametric bootstrap draws independent rows. Use kind='case'.")
        rows = observations(model)
        return "Parametric bootstrap", lambda: with_outcome(rows, drawn(model, rows, rng))
    blocks = refittable_blocks(model)
    freq = np.concatenate([np.ones(b.rows) if b.freq is None else b.freq for b in blocks])
    if clusters is None:
        shares = freq / freq.sum()
        return "Case bootstrap", lambda: with_counts(
            blocks, rng.multinomial(model.nobs, shares).astype(float)
        )
    size = int(clusters.max()) + 1

    def by_cluster() -> Sequence[Block]:
        counts = np.bincount(rng.integers(size, size=size), minlength=size)
        return with_counts(blocks, freq * counts[clusters])

    return f"Bootstrap of {size:,} clusters", by_cluster


def cluster_codes(model: Model, cluster: Any, env: Mapping[str, Any] | None) -> Ints | None:
    """The cluster of each row used: as given, or else as in a robust fit's covariance."""
    groupings = () if cluster is None else read_groupings(cluster)
    if cluster is None and isinstance(model.sandwich, Robust):
        groupings = model.sandwich.estimator.groupings
        if model.sandwich.estimator.lags:
            raise GlmkitError(
                "Drawing single rows would ignore the autocorrelation that this fit allows for. "
                "Give cluster=, with one label for each run of consecutive rows."
            )
    if not groupings:
        return None
    if len(groupings) > 1:
        raise GlmkitError("The bootstrap draws clusters of one kind. Give cluster= one column.")
    refittable_blocks(model)
    coded = find_clusters(model.blocks, groupings, env)[0].blocks.collect(lambda pair: pair[1])
    return np.unique(np.concatenate(coded), return_inverse=True)[1]


def bootstrap_p_value(
    smaller: Model, larger: Model, count: int, rng: np.random.Generator
) -> tuple[float, int]:
    """(1 + replicates as extreme) / (1 + replicates), and how many failed and so count as extreme.

    The responses are drawn from the smaller fit, and the statistic is the likelihood ratio over
    the larger fit's dispersion.
    """
    small, large = observations(smaller), observations(larger)
    penalised = larger.method != "ml"
    restriction = nesting(smaller, larger, ("", "")).restriction() if penalised else None

    def statistic(full: Maximum, null: Callable[[], Maximum]) -> float:
        gain = full.value - (null() if restriction is None else full.refit(restriction)).value
        return gain / (_pearson(full) if larger.family.estimates_dispersion else 1.0)

    def replicated() -> float:
        outcome = drawn(smaller, small, rng)
        try:
            full = replicate(larger, with_outcome(large, outcome)).maximum
            return statistic(full, lambda: replicate(smaller, with_outcome(small, outcome)).maximum)
        except ConvergenceError:
            return math.nan

    with np.errstate(all="ignore"):
        observed = statistic(larger.maximum, lambda: smaller.maximum)
        statistics: Floats = np.array([replicated() for _ in progress(range(count), "bootstrap")])
    # Discrete data tie, and rounding must not break the tie.
    below = np.count_nonzero(statistics < observed - 1e-8 * max(observed, 1 / larger.nobs))
    return (1 + count - below) / (1 + count), int(np.isnan(statistics).sum())


def _pearson(maximum: Maximum) -> np.float64:
    family, predictors = (
        maximum.problem.likelihood.family,
        maximum.problem.likelihood.at(maximum.theta),
    )
    total = maximum.problem.blocks.sum(
        lambda b: b.total(family.pearson(b.outcome.y, predictors(b)))
    )
    return np.float64(total)
