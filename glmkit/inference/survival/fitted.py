"""A model's survival curves for a plot, and the Kaplan–Meier curves to set behind them."""

from __future__ import annotations

import warnings

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import stacked
from glmkit.errors import GlmkitError, GlmkitWarning
from glmkit.families.protocols import require_points
from glmkit.inference.effects.settings import Grid, places_among, predictions
from glmkit.inference.survival.curves import Curve, LifeTable
from glmkit.inference.survival.sample import Subjects
from glmkit.model import Model

#: The most steps of a baseline that are drawn.
_STEPS = 300


def curves(model: Model, grid: Grid, until: float | None, level: float) -> tuple[Floats, Floats]:
    """Times, and the estimates with their limits: 3 × groups × times."""
    if until is None:
        until = model.blocks.reduce(lambda block: block.origin.response.time.max(initial=0), max)
    end, baseline = require_points("survival", until).max(), model.stats.baseline
    times = end * np.linspace(0, 1, 120) ** 2
    if baseline:
        own = np.unique(baseline.times[baseline.times <= end])
        few = len(own) <= _STEPS
        times = np.union1d([0, end], own) if few else np.union1d(times, own[:: len(own) // 100])
    with warnings.catch_warnings():
        # A curve that ends with its stratum's follow-up needs no explanation.
        warnings.simplefilter("ignore" if baseline else "always", GlmkitWarning)
        return times, predictions(model, grid, "survival", level, times)[..., 0]


def observed(model: Model, grid: Grid) -> list[Curve | None]:
    """The curve of each group's rows. A row belongs to the nearest value of a numeric `by`."""
    if "upper" in model.spec.response.levels or not model.blocks.in_memory:
        raise GlmkitError("A Kaplan-Meier curve needs right-censored times, in memory.")
    start, stop, status = (
        stacked(model.blocks, lambda block, name=name: getattr(block.origin.response, name))  # type: ignore[misc]
        for name in ("start", "time", "status")
    )
    weights = stacked(model.blocks, lambda block: block.all_weights)
    subjects = Subjects(start, stop, status.astype(np.intp), weights, None, None)
    if not grid.by.name:
        return [Curve(LifeTable(subjects))]
    codes = stacked(model.blocks, places_among(model, grid.by))
    members = (np.flatnonzero(codes == k) for k in range(len(grid.by.values)))
    return [Curve(LifeTable(subjects.take(rows))) if len(rows) else None for rows in members]
