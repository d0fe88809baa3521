"""The bootstrap of the coefficients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block
from glmkit.errors import ConvergenceError, GlmkitError, require_choice, require_whole, warn
from glmkit.inference.effects.prediction import require_table
from glmkit.inference.intervals.replicates import (
    drawn,
    generator,
    observations,
    refittable_blocks,
    replicate,
    with_copies,
    with_counts,
    with_outcome,
)
from glmkit.model import Model
from glmkit.progress import progress
from glmkit.variances.clusters import find_clusters, read_groupings
from glmkit.variances.sandwich import Estimator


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
    require_whole("n", count, 2)
    require_choice("kind", kind, ["case", "parametric"])
    if kind == "case" and model.stats.df_residual <= 0:
        raise GlmkitError(
            "The model is saturated, so every resample of its rows gives the same estimates, or "
            "none. Use kind='parametric', or give the rows one by one or with freq=."
        )
    random, sigma = model.encoder.random, model.family.least_squares

    def components(params: Floats) -> dict[str, float]:
        reported = random.reported(params, sigma=sigma) if random else ()
        return {name: value for name, value, _ in reported}

    own = components(model.params)
    names, estimated = model.coefficients.names, np.flatnonzero(~model.coefficients.aliased)
    names = names.append(pd.Index(list(own))) if own else names
    what = f"{count:,} replicates of {len(names):,} coefficients"
    require_table(count * len(names), what, "Ask for fewer replicates")
    description, resample = _scheme(model, generator(seed), kind, clusters)
    samples, status = np.full((count, len(names)), np.nan), ["failed"] * count
    for k in progress(range(count), "bootstrap"):
        try:
            fitted = replicate(model, resample())
        except ConvergenceError:
            continue
        with np.errstate(all="ignore"):
            samples[k] = [*fitted.coef(model), *components(fitted.solution.params).values()]
        if fitted.beyond.any() or fitted.solution.separation:
            status[k] = "separated"
        elif np.isnan(samples[k, estimated]).any():
            status[k] = "incomplete"
        else:
            status[k] = fitted.solution.status
    if irregular := int((~np.isfinite(samples[:, estimated])).any(axis=1).sum()):
        warn(
            f"{irregular:,} of {count:,} replicates have an infinite or missing estimate, which "
            "se leaves out. Print the result for the counts, and prefer its confint()."
        )
    estimate = pd.Series([*model.coef, *own.values()], names)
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
    cases = Resampling.of(model, refittable_blocks(model), clusters)
    return cases.description, lambda: cases.rows(cases.counts(rng))


class Resampling(NamedTuple):
    """Draws rows, or whole clusters of them, with replacement."""

    blocks: Sequence[Block]
    freq: Floats
    clusters: Ints | None
    #: Whether the model has groups, of which one that is drawn twice becomes two.
    grouped: bool

    @classmethod
    def of(cls, model: Model, blocks: Sequence[Block], clusters: Ints | None) -> Resampling:
        if units := model.spec.random and model.objective.units(model.solution):
            codes = np.concatenate([*map(units.codes, blocks)])
            clusters = codes if clusters is None else clusters
            if len(np.unique([codes, clusters], axis=1)[0]) > len(units.scores):
                raise GlmkitError(f"Each level of {units.name} must lie within one cluster.")
        freq = np.concatenate([np.ones(b.rows) if b.freq is None else b.freq for b in blocks])
        return cls(blocks, freq, clusters, bool(units))

    @property
    def description(self) -> str:
        if self.clusters is None:
            return "Case bootstrap"
        return f"Bootstrap of {self.clusters.max() + 1:,} clusters"

    def counts(self, rng: np.random.Generator) -> Floats:
        """How often each row is in a resample."""
        if self.clusters is None:
            total = self.freq.sum()
            return rng.multinomial(int(total), self.freq / total).astype(float)
        size = int(self.clusters.max()) + 1
        return self.freq * np.bincount(rng.integers(size, size=size), minlength=size)[self.clusters]

    def rows(self, counts: Floats) -> list[Block]:
        if self.grouped:
            return with_copies(self.blocks, (counts / self.freq).astype(np.intp))
        return with_counts(self.blocks, counts)


def cluster_codes(
    model: Model, cluster: Any, estimator: Estimator | None, env: Mapping[str, Any] | None
) -> Ints | None:
    """The cluster of each row used: as given, or else as in a robust fit's estimator."""
    groupings = () if cluster is None else read_groupings(cluster)
    if cluster is None and estimator is not None:
        groupings = estimator.groupings
        if estimator.lags:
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
