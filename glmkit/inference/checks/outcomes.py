"""Binary and categorical responses as tables of outcomes, and rows grouped by their predictions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Indexed
from glmkit.families.base import Family
from glmkit.families.links import LOG
from glmkit.families.slots import Outcome, Predictors, weighted
from glmkit.formula.statistics import order_statistics
from glmkit.frames import Blocks
from glmkit.model import Model

#: Scores closer than this share of their range differ by rounding only.
TIED = 1e-11


def has_outcomes(family: Family) -> bool:
    return bool(family.categories or family.binary)


def models_rates(model: Model) -> bool:
    """Whether the mean is a rate times an exposure, exp(offset), as in a person-time model."""
    logarithmic = model.family.moments is not None and model.family.moments.link == LOG
    return model.spec.has_offset and logarithmic and not has_outcomes(model.family)


def exposure(block: Block, rates: bool) -> Floats:
    return np.exp(block.offset) if rates and block.offset is not None else np.ones(block.rows)


def counts_single_events(model: Model) -> bool:
    """Whether every count is 0 or 1. Follow-up may then end at the event, so that a row's
    exposure is part of its outcome, and its count is not Poisson though the likelihood is."""
    if has_outcomes(model.family) or not model.family.discrete:
        return False
    return not model.blocks.sum(lambda block: np.isin(block.outcome.y, [0, 1], invert=True).sum())


def observed(family: Family, block: Block) -> Floats:
    """Each outcome's share of each row, or else the response: quantities × rows."""
    y = block.outcome.y
    if not family.categories:
        return np.array([1.0 - y, y] if family.binary else [y])
    return y if y.ndim == 2 else np.equal.outer(np.arange(len(family.classes)), y) * 1.0


def expected(family: Family, eta: Predictors) -> Floats:
    """The fitted mean of `observed`."""
    mean = family.predict("response", eta).values
    return np.vstack([1 - mean, mean]) if family.binary else mean


def scaled_residuals(family: Family, kind: str, outcome: Outcome, eta: Predictors) -> Floats:
    """Deviance and Pearson residuals carry the root of the prior weight, as in R."""
    values = family.residuals(kind, outcome.y, eta)
    if outcome.precision is None or kind not in ("deviance", "pearson"):
        return values
    return values * np.sqrt(outcome.precision)


def ranks_by_location(model: Model) -> bool:
    return not model.likelihood.layout.has_specific and not model.separation


def ranking(
    model: Model, predictors: Callable[[Block], Predictors] | None = None
) -> Callable[[Block], Floats]:
    """Scores that rise with the predicted response or rate, or away from the first category."""
    family, predictors = model.family, predictors or model.predictors
    by_location, rates = ranks_by_location(model), models_rates(model)

    def scores(block: Block) -> Floats:
        if rates and block.offset is not None:
            return predictors(block).location - block.offset
        if by_location or not family.categories:
            return predictors(block).location
        levels = np.arange(len(family.classes))
        values = levels if family.ordered else levels > 0
        chunks = block.chunks(len(levels))
        return np.concatenate([values @ expected(family, predictors(chunk)) for chunk in chunks])

    return scores


def group_limits(blocks: Blocks[Block], scores: Callable[[Block], Floats], groups: int) -> Floats:
    """The upper limits of all but the last of some equal groups, as R's `quantile` cuts them.

    Ties stay together, so there may be fewer. No rows are gathered.
    """
    pairs = blocks.map(lambda block: (np.asarray(scores(block), float), block.all_weights))
    ends = pairs.collect(lambda pair: (pair[0].min(initial=np.inf), pair[0].max(initial=-np.inf)))
    low, high = min(end[0] for end in ends), max(end[1] for end in ends)
    grid, shares = np.linspace(low, high, 1000), np.arange(1, groups) / groups
    below = pairs.sum(lambda pair: grouped(grid, pair[0]).totals(pair[1])).cumsum()
    if below[-1] > groups and np.allclose(below, np.rint(below), rtol=0, atol=1e-6):
        ranks = np.floor((below[-1] - 1) * shares + 1e-9) + 0.5
    else:
        # Weights that are not counts give the least score that has each share at or below it.
        ranks = below[-1] * shares * (1 - 1e-12)
    limits = order_statistics(lambda count: pairs.sum(lambda pair: count(*pair)), ranks)
    tied = TIED * max(high - low, abs(high))
    limits = limits[np.diff(limits, prepend=-np.inf) > tied] + tied
    return np.asarray(limits[limits < high])


def grouped(limits: Floats, scores: Floats) -> Indexed:
    """The group of each score, as a piece whose products are totals by group."""
    return Indexed(np.searchsorted(limits, scores), len(limits) + 1)


def group_totals(
    blocks: Blocks[Block],
    scores: Callable[[Block], Floats],
    limits: Floats,
    values: Callable[[Block], Floats],
) -> Floats:
    """The weighted sums of some quantities in each group: quantities × groups."""
    return blocks.sum(lambda b: grouped(limits, scores(b)).totals(weighted(b.weights, values(b))))
