"""Fit `y ~ x + strata(set)`: logistic regression given the number of cases in each set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from glmkit.arrays import Bools, Floats
from glmkit.design.basis import Design
from glmkit.design.groups import as_one, codes_of, in_shards, numbered, totals_by_group, with_groups
from glmkit.design.information import Information
from glmkit.design.layout import PartLayout
from glmkit.design.likelihood import Block
from glmkit.design.preparation import Prepared
from glmkit.design.rank import weak_columns
from glmkit.design.sums import Sums
from glmkit.errors import DataError
from glmkit.families.base import Description, Family
from glmkit.families.conditional import WITHIN_SET, conditional
from glmkit.families.slots import FAR, STILL, Predictors, weighted
from glmkit.formula import Spec
from glmkit.frames import Blocks, LocalBlocks
from glmkit.frames.blocks import Result
from glmkit.objectives.base import Objective, Options, Units, whole_design
from glmkit.objectives.sets import Sets, batches
from glmkit.objectives.statistics import Statistics
from glmkit.solve.maximise import Solution
from glmkit.solve.problem import Point
from glmkit.solve.separation import Separation, cone_of_pairs

#: A column is aliased if earlier ones leave less than this share of its variation within sets.
_ALIASED = 1e-11
#: Working columns are of size 1, so variation below this is rounding error.
_ROUNDING = 1e-13
#: How many numbers the pairs of cases and controls may add in one round of the search.
_PAIR_NUMBERS = 10_000_000


class _Shard(NamedTuple):
    """Some whole sets: their rows, with no pieces, and the same in batches."""

    rows: Block
    sets: list[Sets]

    @classmethod
    def of(cls, shared: PartLayout, blocks: Blocks[Block]) -> _Shard:
        rows = as_one(blocks.map(lambda block: block._replace(pieces=[])))
        codes, x = codes_of(rows), whole_design(MatchedSets.name, shared, blocks)
        codes = codes.astype(np.intp) - codes.min()
        return cls(rows, list(batches(codes, x, rows.offset, _cases(rows), rows.weights)))

    def by_row(self, values: Callable[[Sets], Floats]) -> Floats:
        # Spare places write to an extra row at the end.
        gathered = np.empty(self.rows.rows + 1)
        for sets in self.sets:
            gathered[sets.rows] = values(sets)
        return gathered[:-1]

    def by_set(self, values: Callable[[Sets], Floats]) -> Floats:
        """Sets come first, in the order of their numbers."""
        order = np.concatenate([codes_of(self.rows)[sets.rows[0]] for sets in self.sets]).argsort()
        return np.concatenate([*map(values, self.sets)])[order]

    def within_sets(self, params: Floats, drift: Floats | None) -> Floats:
        """Each row's log odds of being a case."""
        chances = self.by_row(partial(_chances, params, drift))
        return np.asarray(special.logit(chances.clip(0, 1)).clip(-FAR, FAR))


def _cases(block: Block) -> Floats:
    return np.rint(weighted(block.weights, block.outcome.y * 1.0))


def _chances(params: Floats, drift: Floats | None, sets: Sets) -> Floats:
    return sets.moments(params, drift, information=False).chances


def _summed(shards: Blocks[_Shard], function: Callable[[Sets], Result]) -> Result:
    return shards.sum(lambda shard: LocalBlocks(shard.sets).sum(function))


@dataclass(frozen=True, kw_only=True)
class MatchedSets(Objective):
    name = "strata()"
    capabilities = frozenset(["partitions"])

    #: Each row's set is its first group.
    shards: Blocks[_Shard]
    count: int
    #: The sets with no case or no control.
    dropped: int
    #: The design's columns that are in a combination which is constant within sets.
    removed: Bools

    @classmethod
    def is_wanted(cls, spec: Spec, family: Family, options: Options) -> bool:
        return bool(spec.strata) and not spec.has_baseline

    @classmethod
    def suited(cls, family: Family, options: Options) -> Family:
        return conditional(family)

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> Self:
        encoder, spec = prepared.encoder, prepared.encoder.spec
        blocks = prepared.blocks.map(with_groups(["strata"]))
        sizes, cases, subjects = totals_by_group(
            blocks, [lambda _: None, _cases, lambda b: b.weights]
        )
        subjects = subjects.round()
        informative = (cases > 0) & (cases < subjects)
        if not informative.any():
            raise DataError(
                f"No set of strata({', '.join(spec.strata)}) has both a case and a control, so "
                "there is nothing to compare. Check that it names the matched sets."
            )
        kept = with_groups(["strata"], informative)
        blocks, used = numbered(prepared.blocks.map(kept)), int(sizes[informative].sum())
        if used < spec.rows_used:
            dropped = {**spec.dropped, "sets with no information": spec.rows_used - used}
            spec = replace(spec, rows_used=used, dropped=dropped)
        nobs = blocks.sum(lambda block: block.rows if block.freq is None else int(block.freq.sum()))
        shared = encoder.arrange().layout.shared
        shards = in_shards(blocks, sizes[informative], partial(_Shard.of, shared))
        design, shards, removed = _within_sets(encoder.design, shards, used)
        encoder = replace(encoder, spec=spec, design=design)
        prepared = prepared._replace(encoder=encoder, blocks=blocks, nobs=nobs)
        return cls(
            **cls.fields(prepared, start=np.zeros(len(design.kept))),
            shards=shards,
            count=int(informative.sum()),
            dropped=int(np.count_nonzero(subjects[~informative])),
            removed=removed,
        )

    def unpenalised(self, params: Floats, information: str | None) -> Point:
        drift = self.likelihood.drift

        def totals(sets: Sets) -> Sums:
            loglik, chances, matrix = sets.moments(params, drift, information=bool(information))
            score = sets.total(sets.residuals(chances))
            return Sums(value=loglik, score=score, information=0.0 if matrix is None else matrix)

        sums = _summed(self.shards, totals)
        if not np.isfinite(sums["value"] + sums["score"].sum() + np.sum(sums["information"])):
            return Point(params, -np.inf, sums["score"])
        if drift is not None:
            # A limit may leave no information at all, and rounding error must not pass for some.
            sums["information"] *= np.abs(sums["information"]).max() > _ROUNDING * self.rows / 10
        matrix = Information(sums["information"]) if information else None
        return Point(params, sums["value"], sums["score"], matrix, information)

    def separation(self, held: Floats) -> Separation | None:
        """A direction separates if it puts no control above a case of the same set."""
        size = len(self.start)
        depth = max(_PAIR_NUMBERS // (self.rows * size), 1)

        def pairs(depth: int, direction: Floats, shard: _Shard) -> Floats:
            return np.hstack([_differences(direction, depth, sets) for sets in shard.sets])

        first = partial(pairs, depth, np.ones(size))
        return cone_of_pairs(self.shards, first, partial(pairs, 1), held)

    def predictors(self, params: Floats) -> Callable[[Block], Predictors]:
        plain, drift = self.likelihood.at(params), self.likelihood.drift
        if not self.blocks.in_memory:
            unknown: Any = {WITHIN_SET: None}
            return lambda block: plain(block)._replace(named=unknown)
        log_odds = self.shards.peek(lambda shard: shard.within_sets(params, drift))
        return lambda block: plain(block)._replace(named={WITHIN_SET: log_odds[block.positions]})

    def units(self, solution: Solution) -> Units:
        chances = partial(_chances, solution.params, self.likelihood.drift)

        def totals(sets: Sets) -> Floats:
            return sets.by_set(sets.residuals(chances(sets))).T

        scores = self.shards.collect(lambda shard: shard.by_set(totals))
        strata = self.encoder.spec.strata
        name = strata[0] if len(strata) == 1 else f"interaction({', '.join(strata)})"
        return Units(name, codes_of, np.concatenate(scores))

    @property
    def conditioned_on(self) -> frozenset[str]:
        terms = (self.encoder.spec.terms[k] for k in self.coefficients.term[self.removed])
        return frozenset(name for term in terms for name in term.data_columns)

    def statistics(self, solution: Solution) -> Statistics:
        return _Statistics(self, solution)


class _Statistics(Statistics):
    """Counts give the likelihood of the same subjects written one to a row."""

    _objective: MatchedSets
    _value_is_loglik = True

    @cached_property
    def df_residual(self) -> float:
        return self.nobs - self._objective.count - self.edf

    @cached_property
    @np.errstate(all="ignore")
    def null_deviance(self) -> float:
        return -2 * self._objective.with_drift(None).evaluate(np.zeros(self.rank)).value

    def _total(self, per_row: Callable[[Any, Predictors], Floats]) -> float:
        params, drift = self._solution.params, self._objective.likelihood.drift

        def total(shard: _Shard) -> float:
            log_odds = shard.within_sets(params, drift)
            eta = Predictors(log_odds, named={WITHIN_SET: log_odds})
            return shard.rows.total(per_row(shard.rows.outcome.y, eta))

        return self._objective.shards.sum(total)

    def _gaining(self) -> Callable[[Block], Bools]:
        """The rows that the limit moves off the divide between their set's cases and controls."""
        objective, drift = self._objective, self._objective.likelihood.drift
        assert drift is not None
        moved = objective.likelihood.along(drift)
        # The sets' columns are centred, so a set's divide is found from the mean of its margins.
        sizes, sums = totals_by_group(objective.blocks, [lambda _: None, lambda b: moved(b).shared])

        def total_margin(sets: Sets) -> Floats:
            return np.asarray(sets.margins(drift).sum(axis=0, where=sets.rows >= 0))

        margins = objective.shards.collect(lambda shard: shard.by_set(total_margin))
        divides = (sums - np.concatenate(margins)) / sizes
        return lambda block: np.abs(moved(block).shared - divides[codes_of(block)]) > STILL

    @cached_property
    def description(self) -> Description:
        description, objective = super().description, self._objective
        note = f"Matched sets ({', '.join(self._spec.strata)}): {objective.count:,} used"
        if objective.dropped:
            note += f", and {objective.dropped:,} dropped for having no case or no control"
        return replace(description, notes=(*description.notes, f"{note}."))


def _within_sets(
    design: Design, shards: Blocks[_Shard], rows: int
) -> tuple[Design, Blocks[_Shard], Bools]:
    """Drop the columns that tell no set's rows apart, and scale the rest by how far they do. The
    last result marks the user's columns that the dropped combinations involve."""
    gram = _summed(shards, lambda batch: batch.squares(np.where(batch.rows < 0, 0.0, 1.0)))
    scale = np.max(_summed(shards, lambda batch: [np.abs(batch.x).max(axis=(1, 2))]), axis=0)
    gram = design.with_penalty(gram)
    weak, null = weak_columns(gram, np.maximum(_ALIASED * gram.diagonal(), _ROUNDING**2 * rows))
    design = design.without(weak, design.basis @ null)
    strong = np.delete(np.arange(len(gram)), weak)
    removed = np.zeros(len(design.parts), bool)
    if weak and design.aliases is not None:
        removed |= design.aliases[:, -len(weak) :].any(axis=1)
    scale = np.ones(len(strong)) if design.shared else scale[strong]
    design = replace(design, maps=[m / scale for m in design.maps], basis=design.basis / scale)

    def scaled(shard: _Shard) -> list[_Shard]:
        sets = [batch._replace(x=batch.x[strong] / scale[:, None, None]) for batch in shard.sets]
        return [shard._replace(sets=sets)]

    return design, shards.split(scaled), removed


def _differences(direction: Floats, depth: int, sets: Sets) -> Floats:
    """Case minus control, columns × pairs: every case with the `depth` controls that a direction
    puts highest, and every control with the `depth` cases that it puts lowest."""
    moved, has_case, has_control = sets.along(direction), sets.has_case, sets.has_control
    cases = np.argsort(np.where(has_case, moved, np.inf), axis=0)
    controls = np.argsort(np.where(has_control, -moved, np.inf), axis=0)
    cases, controls = cases[: has_case.sum(axis=0).max()], controls[: has_control.sum(axis=0).max()]
    every, differences = np.arange(moved.shape[1]), []
    for some, others in [(cases[:depth], controls), (cases[depth:], controls[:depth])]:
        real = has_case[some, every][:, None] & has_control[others, every]
        case, control, owner = real.nonzero()
        differences.append(
            sets.x[:, some[case, owner], owner] - sets.x[:, others[control, owner], owner]
        )
    return np.hstack(differences)
