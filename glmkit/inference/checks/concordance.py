"""The share of pairs with ordered responses whose predictions are in the same order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, stacked
from glmkit.families.base import Family
from glmkit.families.slots import STILL, Predictors
from glmkit.inference.checks.outcomes import TIED, observed, ranking
from glmkit.model import Model
from glmkit.objectives.cox.risk_sets import ranked, ranked_times

#: Up to this many entries, a table of all the pairs is quicker for scores that come in turn.
_FEW = 400


def concordance(model: Model) -> float:
    """NaN for a response with no order, or on Dask."""
    return model.remember("concordance", lambda: _concordance(model))


@np.errstate(all="ignore")
def _concordance(model: Model) -> float:
    family = model.family
    ordered = family.censored or family.ordered or (family.binary and family.moments)
    if not ordered or not model.blocks.in_memory:
        return math.nan
    blocks, scores = model.blocks, ranking(model)
    if family.censored:
        y = stacked(blocks, lambda b: b.outcome.y)
        weights = stacked(blocks, lambda b: b.all_weights)
        strata = stacked(blocks, lambda block: block.groups[0].codes if block.groups else None)
        eta = blocks.collect(model.likelihood.at(model.params))
        return float(Pairs.of(family, y, strata).concordance(in_order(eta), weights[None])[0])

    def cases(block: Block) -> Floats:
        y, weights = block.outcome.y, block.all_weights
        if y.ndim == 1 and (family.categories or y.dtype == bool):
            return np.array([scores(block), y, weights])
        shares = observed(family, block)
        levels, rows = np.nonzero(shares)
        return np.array([scores(block)[rows], levels, (shares * weights)[levels, rows]])

    score, level, weight = stacked(blocks, cases)
    return float(Pairs.of(family, level, None).concordance(score, weight[None])[0])


def in_order(predictors: Sequence[Predictors]) -> Floats:
    """The shared predictors of some blocks, ranked first by any drift of theirs to infinity."""
    score = np.concatenate([eta.shared for eta in predictors])
    if drifts := [eta.drift.shared for eta in predictors if eta.drift]:
        score += ranked(np.rint(np.concatenate(drifts) / (100 * STILL)))[0] * (np.ptp(score) + 1)
    return score


@dataclass(frozen=True)
class Pairs:
    """Which pairs of some rows are in a known order. Each row has one entry or more. A pair in a
    stratum counts the `lower` weight of its lower level times the other's `higher` weight."""

    rows: Ints
    #: The levels of each stratum are above those of the one before.
    level: Ints
    lower: Floats
    higher: Floats
    strata: Ints | None = None
    #: −1 if a higher score means a lower level.
    sign: float = 1.0

    @classmethod
    def of(cls, family: Family, y: Any, strata: Ints | None) -> Pairs:
        """An event is compared with the rows of its stratum that were at risk then, and outlasted
        it. So a row counts for the events before its end, and against those before its entry."""
        every, ones = np.arange(y.shape[-1]), np.ones(y.shape[-1])
        if not (censored := family.censored):
            return cls(every, y.astype(np.intp), ones, ones)
        lower, upper, start = censored.follow_up(y)
        exact, late = lower == upper, every[: 0 if start is None else None]
        apart = np.flatnonzero(~exact & (upper < np.inf))
        rows = np.concatenate([every, apart, late])
        times = np.concatenate([lower, upper[apart], late if start is None else start])
        ended = np.concatenate([exact, np.ones(len(apart), bool), np.zeros(len(late), bool)])
        lasted = np.concatenate([ones, np.zeros(len(apart)), -ones[late]])
        places: Ints = np.zeros(len(times), np.intp)
        known = times > -np.inf
        places[known] = 1 + ranked_times(times[known])[0]
        if strata is not None:
            strata = strata[rows].astype(np.intp)
            places = ranked(strata * (places.max() + 1) + places)[0]
        # A level for each time with an event, and one for all that lies between it and the next.
        passed = (np.bincount(places, ended) > 0).cumsum()[places]
        sign = 1.0 if censored.prolongs else -1.0
        return cls(rows, 2 * passed - ended, 1.0 * ended, lasted, strata, sign)

    def concordance(self, score: Floats, weights: Floats) -> Floats:
        """The share of pairs that the scores put in order, for each row of `weights`."""
        score, level, strata = self.sign * score[self.rows], self.level, self.strata
        order = np.argsort(score)
        score = score[order]
        finite = np.abs(score).max(initial=0, where=np.abs(score) < 1e50)
        tie: Ints = np.concatenate([[0], np.cumsum(score[1:] - score[:-1] > TIED * finite)])
        if len(order) <= _FEW and len(weights) > 1:
            return self._pair_by_pair(tie[order.argsort()], weights[:, self.rows])
        group = np.zeros(len(tie), np.intp) if strata is None else strata.max() - strata[order]
        if strata is not None:
            # With the later strata first, no pair across strata is in rising order.
            tie = ranked(group * (tie[-1] + 1) + tie)[0]
        keys = tie * (level.max() + 1) + level[order]
        within = np.argsort(keys, kind="stable")
        order, tie, keys, group = order[within], tie[within], keys[within], group[within]
        level, weights = level[order], weights.take(self.rows[order], axis=1)
        lower, higher = weights * self.lower[order], weights * self.higher[order]

        def comparable(lower: Floats, higher: Floats) -> Any:
            by_level, by_group = np.bincount(level, lower), np.bincount(group, lower)
            pairs = np.bincount(level, higher) @ (by_level.cumsum() - by_level)
            return pairs - np.bincount(group, higher) @ (by_group.sum() - by_group.cumsum())

        rising = _rising_pairs(level, lower, higher)
        if tie.max() + 1 < len(tie):
            rising -= np.vecdot(higher, _before(lower, tie) - _before(lower, keys)) / 2
        return np.asarray(rising / list(map(comparable, lower, higher)))

    @cached_property
    def _table(self) -> Floats:
        same = True if self.strata is None else np.equal.outer(self.strata, self.strata)
        return np.outer(self.lower, self.higher) * (np.less.outer(self.level, self.level) & same)

    def _pair_by_pair(self, ranks: Ints, weights: Floats) -> Floats:
        ranks = ranks.astype(np.int16)
        agreed = self._table * np.sign(ranks - ranks[:, None])
        net, pairs = (np.vecdot(weights @ table, weights) for table in (agreed, self._table))
        return np.asarray((1 + net / pairs) / 2)


def _before(values: Floats, runs: Ints) -> Floats:
    """The sum of the earlier values in each one's run."""
    earlier = values.cumsum(axis=1) - values
    starts = np.flatnonzero(np.concatenate([[True], runs[1:] != runs[:-1]]))
    lengths = np.diff(starts, append=len(runs))
    return np.asarray(earlier - earlier[:, starts].repeat(lengths, axis=1))


def _rising_pairs(level: Ints, lower: Floats, higher: Floats) -> Floats:
    """Σ lower_i × higher_j over i < j with level_i < level_j.

    Each pair is counted at the highest bit in which its levels differ, in O(n) a bit.
    """
    total, level = np.zeros(len(lower)), level.astype(np.min_scalar_type(level.max()))
    for bit in reversed(range(int(level.max()).bit_length())):
        high, runs = (level & 1 << bit) > 0, level >> bit >> 1
        starts = np.flatnonzero(np.concatenate([[True], runs[1:] != runs[:-1]]))
        below, above = (lower * ~high).cumsum(axis=1), higher * high
        # Those of the earlier runs differ in a higher bit.
        in_runs = np.add.reduceat(above, starts, axis=1)[:, 1:]
        total += np.vecdot(above, below) - np.vecdot(in_runs, below[:, starts[1:] - 1])
        if bit:
            order = np.argsort(high, kind="stable")
            level, lower, higher = level.take(order), lower.take(order, 1), higher.take(order, 1)
    return total
