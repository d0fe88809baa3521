"""The bootstrap of a function of the fit, which gets a whole new fit to each resample."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.errors import GlmkitError, GlmkitWarning, require_whole, warn
from glmkit.frames import Frame
from glmkit.inference.effects.prediction import require_table
from glmkit.inference.intervals.bootstrap import Replicates, Resampling
from glmkit.inference.intervals.replicates import generator, refittable_blocks
from glmkit.progress import progress
from glmkit.variances.clusters import read_groupings


def bootstrap_statistic(
    fit: Any, statistic: Callable[[Any], Any], count: int, seed: Any, clusters: Ints | None
) -> Replicates:
    require_whole("n", count, 2)
    if not callable(statistic):
        raise GlmkitError("statistic takes a function of the fit, as in lambda m: m.coef['x'].")
    scheme = Resampling.of(fit._model, refittable_blocks(fit._model), clusters)
    rng, estimate, levels = generator(seed), _numbers(statistic(fit)), _levels(fit)
    what = f"{count:,} replicates of {len(estimate):,} numbers"
    require_table(count * len(estimate), what, "Ask for fewer replicates")
    samples, status = np.full((count, len(estimate)), np.nan), ["failed"] * count
    reason = ""
    for k in progress(range(count), "bootstrap"):
        with warnings.catch_warnings(action="ignore", category=GlmkitWarning):
            lacking = False
            try:
                refit = _refitted(fit, scheme, scheme.counts(rng))
                kept = _levels(refit)
                lacking = [len(each) for each in kept] != [len(each) for each in levels]
                # Against another reference, a coefficient of the same name means something else.
                if not lacking or [each[0] for each in kept] == [each[0] for each in levels]:
                    samples[k] = _aligned(_numbers(statistic(refit)), estimate)
                status[k] = refit.status
            except (GlmkitError, KeyError) as error:
                reason = f" The last error was: {error}"
            if lacking and np.isnan(samples[k]).any():
                status[k] = "incomplete"
    if irregular := int((~np.isfinite(samples[:, np.isfinite(estimate)])).any(axis=1).sum()):
        warn(
            f"{irregular:,} of {count:,} replicates have an infinite or missing value, which se "
            f"leaves out. Print the result for the counts.{reason}"
        )
    table = pd.DataFrame(samples, None, estimate.index)
    return Replicates(scheme.description, estimate, table, pd.Series(status))


def _levels(fit: Any) -> list[Any]:
    factors = fit._model.spec.factors
    return [factor.labels for (part, _), factor in factors.items() if part == "predictor"]


def _numbers(value: Any) -> pd.Series[float]:
    """Of a table of results, such as that of `margins`, the estimates."""
    if isinstance(value, pd.DataFrame):
        value = value["estimate"] if "estimate" in value else value.stack()
    try:
        if isinstance(value, pd.Series | Mapping):
            return pd.Series(value, dtype=float)
        if value is not None:
            values = np.asarray(value, float)
            return pd.Series(values.ravel(), None if values.ndim else ["statistic"])
    except (TypeError, ValueError):
        pass
    raise GlmkitError(f"statistic must return numbers, and gave a {type(value).__name__}.")


def _aligned(values: pd.Series[float], estimate: pd.Series[float]) -> Any:
    if values.index.equals(estimate.index):
        return values
    if isinstance(estimate.index, pd.RangeIndex) or not values.index.is_unique:
        raise GlmkitError("statistic must return the same quantities for every resample.")
    return values.reindex(estimate.index)


def _refitted(fit: Any, scheme: Resampling, counts: Floats) -> Any:
    """The same call, on rows that are written out as often as they were drawn."""
    origins, spec, arguments = [b.origin for b in scheme.blocks], fit._model.spec, fit._arguments
    as_freq = "freq" in arguments and not spec.random
    copies = np.sign(counts) if as_freq else counts / scheme.freq
    chosen = np.arange(len(counts)).repeat(copies.astype(np.intp))
    copy = np.arange(len(chosen)) - np.searchsorted(chosen, chosen)
    rows = np.concatenate([origin.rows for origin in origins]).astype(np.intp)[chosen]
    source: Frame = origins[0].source
    frame = fit._data.peek(lambda whole: whole).take(rows)
    changes: dict[str, Any] = {"subset": None}
    for name in ("weights", "freq", "offset"):
        if f"{name}=" in source:
            changes[name] = source.column(f"{name}=")[rows]
    if as_freq:
        changes["freq"] = counts[chosen]
    if env := arguments.get("env"):
        by_row = {name: pd.Series(env[name]).array[rows] for name in env if name in source.added}
        changes["env"] = {**env, **by_row}
    # A group that is drawn twice is two groups.
    for _, name in spec.grouping_steps:
        if name not in frame or name in spec.predictor_columns:
            raise GlmkitError(f"To resample groups, give {name} a column of its own.")
        groups = frame.factor(name)
        frame = frame.attach({name: groups.codes + copy * float(groups.count)})
    estimator = fit._estimator
    if estimator and estimator.groupings:
        assert scheme.clusters is not None
        labels = scheme.clusters[chosen] + copy * (scheme.clusters.max() + 1)
        estimator = replace(estimator, groupings=read_groupings(labels))
    return type(fit)(fit._model, None, arguments, estimator).update(data=frame, **changes)
