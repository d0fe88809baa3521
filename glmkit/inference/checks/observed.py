"""The data behind an effect plot: where the rows lie along its axis, and their mean responses."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, frame_of
from glmkit.design.pieces import Indexed
from glmkit.formula.values import numbers
from glmkit.frames import Frame
from glmkit.inference.checks import outcomes
from glmkit.inference.effects.settings import Grid, places_among
from glmkit.inference.effects.variables import variables_in
from glmkit.model import Model

#: The most bins along a curve, the fewest rows that each is meant to hold, and the rug's steps.
_BINS, _ROWS_EACH, _RUG_STEPS = 10, 20, 400


class Observed(NamedTuple):
    #: Groups × bins: the mean position and the weight, which is 0 in an empty one.
    positions: Floats
    weights: Floats
    #: Groups × quantities × bins, or None if the data have nothing on the plot's scale.
    means: Floats | None
    #: For each group, the positions that have rows.
    rugs: list[Floats]


def observed(model: Model, grid: Grid, kind: str) -> Observed:
    """Each row joins the nearest curve. A pooled fit shows its first copy."""
    along, count, family = grid.along, len(grid.groups), model.family
    read = variables_in(model.spec)[along.name].read
    coders = [places_among(model, a) for a in grid.splits]
    level_of = None if along.continuous else places_among(model, along)
    low, high = (along.values[0], along.values[-1]) if along.continuous else (0, len(along.values))
    rates = outcomes.models_rates(model)

    def located(block: Block) -> tuple[Block, Floats, Ints]:
        x = level_of(block).astype(float) if level_of else numbers(read(frame_of(block)))
        group, inside = np.zeros(block.rows, np.intp), (x >= low) & (x <= high)
        for coder, axis in zip(coders, grid.splits, strict=True):
            own = coder(block)
            group, inside = group * len(axis.values) + own, inside & (own >= 0)
        return block.take(np.flatnonzero(inside)), x[inside], group[inside]

    rows, limits = model.blocks.map(located), np.arange(len(along.values) - 1) + 0.5
    if along.continuous:
        total = rows.sum(lambda each: each[0].all_weights.sum())
        bins = int(np.clip(total / (count * _ROWS_EACH), 2, _BINS))
        blocks = rows.map(lambda each: each[0])
        if total:
            limits = outcomes.group_limits(blocks, lambda b: numbers(read(frame_of(b))), bins)
    width = len(limits) + 1

    def totals(each: tuple[Block, Floats, Ints]) -> Floats:
        block, x, group = each
        cells = Indexed(group * width + np.searchsorted(limits, x), count * width)
        shown = [np.ones_like(x), x, outcomes.exposure(block, rates)]
        shown += [] if family.censored else list(_responses(model, block, kind))
        return np.array([cells.totals(block.all_weights * values) for values in shown])

    def marks(each: tuple[Block, Floats, Ints]) -> Any:
        steps = np.rint((each[1] - low) / ((high - low) or 1) * _RUG_STEPS).astype(np.intp)
        return np.bincount(each[2] * (_RUG_STEPS + 1) + steps, minlength=count * (_RUG_STEPS + 1))

    weights, positions, exposures, *sums = rows.sum(totals).reshape(-1, count, width)
    line, seen = np.linspace(low, high, _RUG_STEPS + 1), rows.sum(marks).reshape(count, -1) > 0
    with np.errstate(all="ignore"):
        means = (np.array(sums) / exposures).swapaxes(0, 1) if sums and kind != "link" else None
        if means is not None and rates:
            # The curve is for one exposure, to which the observed rates are scaled.
            offset = model.spec.apply(Frame.of(grid.columns)).offset
            held = np.exp(np.reshape(np.asarray(offset), (count, -1)))
            axis = along.values if along.continuous else range(width)
            scales = [
                np.interp(x, axis, own) for x, own in zip(positions / weights, held, strict=True)
            ]
            means = means * np.array(scales)[:, None]
        rugs = [line[own] for own in seen] if along.continuous else []
        return Observed(positions / weights, weights, means, rugs)


def _responses(model: Model, block: Block, kind: str) -> Floats:
    family = model.family
    shares = outcomes.observed(family, block)
    if not family.categories:
        return shares[-1:]
    if kind == "mean":
        numbered = all(isinstance(each, Real) for each in family.classes)
        scores = family.classes if numbered else range(1, len(shares) + 1)
        return np.asarray(np.array([scores], float) @ shares)
    return shares.cumsum(axis=0)[:-1] if kind == "cumulative" else shares
