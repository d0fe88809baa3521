"""The share of pairs with ordered responses whose predictions are in the same order."""

from __future__ import annotations

import math

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, stacked
from glmkit.families.protocols import Censored
from glmkit.families.slots import STILL
from glmkit.inference.checks.outcomes import TIED, observed, ranking
from glmkit.model import Model
from glmkit.objectives.cox.risk_sets import ranked, ranked_times


def concordance(model: Model) -> float:
    """NaN for a response with no order, or on Dask."""
    return model.remember("concordance", lambda: _concordance(model))


@np.errstate(all="ignore")
def _concordance(model: Model) -> float:
    family = model.family
    ordered = family.censored or family.ordered or (family.binary and family.moments)
    if not ordered or not model.blocks.in_memory:
        return math.nan
    if family.censored:
        return _share_in_order(*_times(model, family.censored))
    scores = ranking(model)

    def cases(block: Block) -> Floats:
        y, weights = block.outcome.y, block.all_weights
        if y.ndim == 1 and (family.categories or y.dtype == bool):
            return np.array([scores(block), y, weights])
        shares = observed(family, block)
        levels, rows = np.nonzero(shares)
        return np.array([scores(block)[rows], levels, (shares * weights)[levels, rows]])

    score, level, weight = stacked(model.blocks, cases)
    return _share_in_order(score, level.astype(np.intp), weight, weight)


def _times(model: Model, censored: Censored) -> tuple[Floats, Ints, Floats, Floats, Ints | None]:
    """An event is compared with the rows of its stratum that were at risk then, and outlasted it.

    So a row counts for all the events before its end, and against those before its entry.
    """
    blocks, likelihood = model.blocks, model.likelihood
    finite = likelihood.finite_at(model.params)
    score = stacked(blocks, lambda block: finite(block).shared)
    if likelihood.drift is not None:
        moved = likelihood.along(likelihood.drift)
        drifts = np.rint(stacked(blocks, lambda block: moved(block).shared) / (100 * STILL))
        score = score + ranked(drifts)[0] * (np.ptp(score) + 1)
    lower, upper, start = censored.follow_up(stacked(blocks, lambda block: block.outcome.y))
    weights, every = stacked(blocks, lambda block: block.all_weights), np.arange(len(score))
    strata = stacked(blocks, lambda block: block.groups[0].codes if block.groups else None)
    exact, late = lower == upper, every[: 0 if start is None else None]
    apart = np.flatnonzero(~exact & (upper < np.inf))
    rows = np.concatenate([every, apart, late])
    times = np.concatenate([lower, upper[apart], lower[:0] if start is None else start])
    ended = np.concatenate([exact, np.ones(len(apart), bool), np.zeros(len(late), bool)])
    lasted = np.concatenate([weights, np.zeros(len(apart)), -weights[late]])
    places: Ints = np.zeros(len(times), np.intp)
    known = times > -np.inf
    places[known] = 1 + ranked_times(times[known])[0]
    if strata is not None:
        strata = strata[rows].astype(np.intp)
        places = ranked(strata * (places.max() + 1) + places)[0]
    # A level for each time with an event, and one for all that lies between it and the next.
    passed = (np.bincount(places, ended) > 0).cumsum()[places]
    score = score if censored.prolongs else -score
    return score[rows], 2 * passed - ended, weights[rows] * ended, lasted, strata


def _share_in_order(
    score: Floats, level: Ints, lower: Floats, higher: Floats, strata: Ints | None = None
) -> float:
    """A pair in a stratum counts the `lower` weight of its lower level times the `higher` weight of
    the other. The levels of each stratum are above those of the one before."""
    order = np.argsort(score)
    score = score[order]
    finite = np.abs(score).max(initial=0, where=np.abs(score) < 1e50)
    tie = np.cumsum(np.diff(score, prepend=score[0]) > TIED * finite)
    group = np.zeros(len(tie), np.intp) if strata is None else strata.max() - strata[order]
    if strata is not None:
        # With the later strata first, no pair across strata is in rising order.
        tie = ranked(group * (tie[-1] + 1) + tie)[0]
    keys = tie * (level.max() + 1) + level[order]
    within = np.argsort(keys, kind="stable")
    order, tie, keys, group = order[within], tie[within], keys[within], group[within]
    level, lower, higher = level[order], lower[order], higher[order]

    by_level = np.bincount(level, lower)
    comparable = np.bincount(level, higher) @ (by_level.cumsum() - by_level)
    by_group = np.bincount(group, lower)
    comparable -= np.bincount(group, higher) @ (by_group.sum() - by_group.cumsum())
    tied = higher @ (_before(lower, tie) - _before(lower, keys))
    return float((_rising_pairs(level, lower, higher) - tied / 2) / comparable)


def _before(values: Floats, runs: Ints) -> Floats:
    """The sum of the earlier values in each one's run. No value is negative."""
    earlier = values.cumsum() - values
    starts = np.diff(runs, prepend=-1) != 0
    return np.asarray(earlier - np.maximum.accumulate(np.where(starts, earlier, 0.0)))


def _rising_pairs(level: Ints, lower: Floats, higher: Floats) -> float:
    """Σ lower_i × higher_j over i < j with level_i < level_j.

    Each pair is counted at the highest bit in which its levels differ, in O(n) a bit.
    """
    total = 0.0
    for bit in reversed(range(int(level.max()).bit_length())):
        high = (level >> bit & 1).astype(bool)
        total += (higher * high) @ _before(lower * ~high, level >> bit + 1)
        order = np.argsort(high, kind="stable")
        level, lower, higher = level[order], lower[order], higher[order]
    return total
