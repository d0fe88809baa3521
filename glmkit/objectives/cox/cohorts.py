"""The follow-up of a Cox model's rows: all at once in memory, and a partition at a time on Dask."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.groups import as_one, distinct
from glmkit.design.likelihood import Block, Likelihood, stacked
from glmkit.design.pieces import cross_products
from glmkit.design.sums import Sums
from glmkit.families.slots import SHARED, STILL
from glmkit.frames import Blocks, LocalBlocks
from glmkit.objectives.base import whole_design
from glmkit.objectives.cox.risk_sets import RiskSets, Timeline, ranked_times
from glmkit.objectives.cox.risks import Cohort, Risks, Ties

NAME = "a Cox model"


@dataclass(frozen=True)
class Strata:
    """The formula's. In a limit a row outweighs all that drift less, so each drift is one too."""

    likelihood: Likelihood
    #: The least drift of each level.
    drifts: Floats

    @classmethod
    def of(cls, likelihood: Likelihood, blocks: Blocks[Block]) -> Strata:
        if likelihood.drift is None:
            return cls(likelihood, np.zeros(1))
        moved = likelihood.along(likelihood.drift)
        drifts = distinct(blocks, lambda block: moved(block).shared)
        return cls(likelihood, drifts[np.append(True, np.diff(drifts) > 100 * STILL)] - STILL)

    def __call__(self, block: Block) -> Ints | None:
        strata = block.groups[0].codes if block.groups else None
        if self.likelihood.drift is None:
            return strata
        moved = self.likelihood.along(self.likelihood.drift)(block).shared
        levels = self.drifts.searchsorted(moved) - 1
        return levels if strata is None else levels + strata * np.intp(len(self.drifts))


@dataclass(frozen=True)
class Cohorts:
    """It holds no blocks, so it can be sent to them."""

    strata: Strata
    #: On Dask, this has the risk sets and their events, but no rows.
    whole: Cohort
    timeline: Timeline | None = None

    @classmethod
    def of(cls, likelihood: Likelihood, blocks: Blocks[Block]) -> Cohorts:
        strata = Strata.of(likelihood, blocks)
        if blocks.in_memory:
            return cls(strata, _cohort(strata, RiskSets.of, blocks))
        times = ranked_times(distinct(blocks, lambda block: block.outcome.y[::2].ravel()))[1]
        keys = distinct(blocks, lambda b: Timeline.event_keys(times, *_follow_up(strata, b)))
        timeline = Timeline.of(times, keys)
        cohort = partial(_cohort, strata, timeline.sets)
        counts = blocks.by_partition().sum(lambda own: cohort(own).counts)
        none = blocks.peek(lambda block: cohort(LocalBlocks([block])))
        ties = Ties.of(counts, none.efron, blocks.sum(lambda block: block.rows))
        return cls(strata, replace(none, all_ties=ties), timeline)

    def part(self, blocks: Blocks[Block]) -> tuple[Blocks[Block], Cohort]:
        """A partition's blocks, and its rows in the risk sets of the whole."""
        if self.timeline is None:
            return blocks, self.whole
        # Each block returns totals for every set, so there had best be only one.
        one = LocalBlocks([as_one(blocks)])
        return one, replace(_cohort(self.strata, self.timeline.sets, one), all_ties=self.whole.ties)


class Part(NamedTuple):
    """A partition's rows and their risks. Each of its sums is its share of the whole's."""

    likelihood: Likelihood
    blocks: Blocks[Block]
    risks: Risks

    @classmethod
    def of(cls, likelihood: Likelihood, cohorts: Cohorts, risks: Risks, own: Blocks[Block]) -> Part:
        blocks, cohort = cohorts.part(own)
        if cohorts.timeline:
            risks = risks.of_rows(cohort, predictor(likelihood, risks.params, blocks))
        return cls(likelihood, blocks, risks)

    @property
    def x(self) -> Floats:
        return whole_design(NAME, self.likelihood.layout.shared, self.blocks)

    def totals(self, values: Floats) -> Floats:
        """Σ weight × value × x."""
        first_sums = self.likelihood.first_sums
        sums = self.blocks.sum(lambda b: first_sums(b, {SHARED: values[_own(b)]}, b.weights))
        return self.likelihood.vector(sums)

    def squares(self, values: Floats) -> Floats:
        """Σ weight × value × x x′."""
        second_sums = self.likelihood.second_sums
        sums = self.blocks.sum(
            lambda b: second_sums(b, [(SHARED, SHARED, values[_own(b)])], b.weights)
        )
        return self.likelihood.matrix(sums).dense

    def means(self) -> Floats:
        """Columns × terms."""
        risks, part = self.risks, self.likelihood.layout.shared
        if risks.exact or not part.size:
            return risks.means(self.x)
        sets = risks.cohort.sets

        def binned(block: Block) -> Sums:
            rows, pieces = _own(block), [block.pieces[index] for index in part.pieces]
            bins = [each.take(rows) for each in sets.bins]
            tables = cross_products(bins, pieces, risks.mass[rows], symmetric=False)
            return Sums(((k, j), table.T) for k, j, table in tables)

        sums = self.blocks.sum(binned)
        columns: Any = (
            sum(m.T @ sums[k, j] for j, m in enumerate(part.maps)) for k in range(len(sets.bins))
        )
        return risks.means_from(*sets.from_bins(*columns))


def predictor(likelihood: Likelihood, params: Floats | None, blocks: Blocks[Block]) -> Floats:
    """Of some blocks in memory. With no parameters it is 0, whatever the offset."""
    if params is None:
        return np.zeros(blocks.sum(lambda block: block.rows))
    predictors = likelihood.finite_at(params)
    return np.asarray(stacked(blocks, lambda block: predictors(block).shared))


def _own(block: Block) -> slice:
    return slice(block.first, block.first + block.rows)


def _follow_up(strata: Strata, block: Block) -> tuple[Any, ...]:
    stop, events, *start = block.outcome.y
    return start[0] if start else None, stop, events > 0, strata(block)


def _cohort(strata: Strata, sets: Callable[..., RiskSets], blocks: Blocks[Block]) -> Cohort:
    columns = zip(*blocks.collect(partial(_follow_up, strata)), strict=True)
    family = strata.likelihood.family.partial
    assert family
    return Cohort(
        sets(*(None if parts[0] is None else np.concatenate(parts) for parts in columns)),
        stacked(blocks, lambda block: block.weights),
        stacked(blocks, lambda block: block.freq),
        family.ties == "efron",
    )
