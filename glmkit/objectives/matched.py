"""Fit `y ~ x + strata(set)`: logistic regression given the number of cases in each set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import special

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.basis import Design
from glmkit.design.information import Information
from glmkit.design.likelihood import Block, stacked
from glmkit.design.preparation import Prepared
from glmkit.design.rank import weak_columns
from glmkit.design.sums import Sums
from glmkit.errors import DataError
from glmkit.families.base import Description, Family
from glmkit.families.conditional import WITHIN_SET, conditional
from glmkit.families.slots import FAR, STILL, Predictors, take, weighted
from glmkit.formula import Spec
from glmkit.frames import Blocks, LocalBlocks
from glmkit.objectives.base import Objective, Options, Units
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


@dataclass(frozen=True, kw_only=True)
class MatchedSets(Objective):
    name = "strata()"

    sets: Blocks[Sets]
    #: The set of each row fitted.
    codes: Ints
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
        encoder, blocks, spec = prepared.encoder, prepared.blocks, prepared.encoder.spec
        codes = stacked(blocks, lambda block: block.origin.groups["strata"].codes).astype(np.intp)
        copies = stacked(blocks, lambda block: block.weights)
        events = np.rint(weighted(copies, stacked(blocks, lambda block: block.outcome.y * 1.0)))
        cases, subjects = np.bincount(codes, events), np.bincount(codes, copies).round()
        informative = (cases > 0) & (cases < subjects)
        if not informative.any():
            raise DataError(
                f"No set of strata({', '.join(spec.strata)}) has both a case and a control, so "
                "there is nothing to compare. Check that it names the matched sets."
            )
        kept = informative[codes]
        blocks, used = _numbered(blocks, kept), int(kept.sum())
        if used < len(kept):
            dropped = {**spec.dropped, "sets with no information": len(kept) - used}
            spec = replace(spec, rows_used=used, dropped=dropped)
            codes, events = (informative.cumsum() - 1)[codes[kept]], events[kept]
        nobs = blocks.sum(lambda block: block.rows if block.freq is None else int(block.freq.sum()))
        prepared = prepared._replace(blocks=blocks, nobs=nobs)
        x, offset = cls.whole_design(prepared, used), stacked(blocks, lambda block: block.offset)
        arranged = LocalBlocks(list(batches(codes, x, offset, events, take(copies, kept))))
        design, sets, removed = _within_sets(encoder.design, arranged, used)
        prepared = prepared._replace(encoder=replace(encoder, spec=spec, design=design))
        return cls(
            **cls.fields(prepared, start=np.zeros(len(design.kept))),
            sets=sets,
            codes=codes,
            dropped=int(np.count_nonzero(subjects[~informative])),
            removed=removed,
        )

    def unpenalised(self, params: Floats, information: str | None) -> Point:
        drift = self.likelihood.drift

        def totals(sets: Sets) -> Sums:
            loglik, chances, matrix = sets.moments(params, drift, information=bool(information))
            score = sets.total(sets.residuals(chances))
            return Sums(value=loglik, score=score, information=0.0 if matrix is None else matrix)

        sums = self.sets.sum(totals)
        if not np.isfinite(sums["value"] + sums["score"].sum() + np.sum(sums["information"])):
            return Point(params, -np.inf, sums["score"])
        if drift is not None:
            # A limit may leave no information at all, and rounding error must not pass for some.
            sums["information"] *= np.abs(sums["information"]).max() > _ROUNDING * self.rows / 10
        matrix = Information(sums["information"]) if information else None
        return Point(params, sums["value"], sums["score"], matrix, information)

    def separation(self, held: Floats) -> Separation | None:
        """A direction separates if it puts no control above a case of the same set."""
        size, sets = len(self.start), self.sets
        depth = max(_PAIR_NUMBERS // (self.rows * size), 1)
        pairs = sets.collect(partial(_differences, np.ones(size), depth))
        return cone_of_pairs(
            pairs, lambda d: np.hstack(sets.collect(partial(_differences, d, 1))), held
        )

    def by_row(self, values: Callable[[Sets], Floats]) -> Floats:
        # Spare places write to an extra row at the end.
        gathered = np.empty(self.rows + 1)
        for rows, found in self.sets.collect(lambda sets: (sets.rows, values(sets))):
            gathered[rows] = found
        return gathered[:-1]

    def _chances(self, params: Floats, sets: Sets) -> Floats:
        return sets.moments(params, self.likelihood.drift, information=False).chances

    def predictors(self, params: Floats) -> Callable[[Block], Predictors]:
        chances, plain = self.by_row(partial(self._chances, params)), self.likelihood.at(params)
        log_odds = special.logit(chances.clip(0, 1)).clip(-FAR, FAR)
        return lambda block: plain(block)._replace(named={WITHIN_SET: log_odds[block.positions]})

    def units(self, solution: Solution) -> Units:
        scores, strata = np.empty((self.codes.max() + 1, len(self.start))), self.encoder.spec.strata

        def totals(sets: Sets) -> tuple[Ints, Floats]:
            residuals = sets.residuals(self._chances(solution.params, sets))
            return self.codes[sets.rows[0]], sets.by_set(residuals).T

        for codes, total in self.sets.collect(totals):
            scores[codes] = total
        name = strata[0] if len(strata) == 1 else f"interaction({', '.join(strata)})"
        return Units(name, self.codes, scores)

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
        return self.nobs - int(self._objective.codes.max() + 1) - self.edf

    @cached_property
    @np.errstate(all="ignore")
    def null_deviance(self) -> float:
        return -2 * self._objective.with_drift(None).evaluate(np.zeros(self.rank)).value

    def _gaining(self) -> Callable[[Block], Bools]:
        drift = self._objective.likelihood.drift
        assert drift is not None
        margins = self._objective.by_row(lambda sets: sets.margins(drift))
        return lambda block: np.abs(margins[block.positions]) > STILL

    @cached_property
    def description(self) -> Description:
        description, objective = super().description, self._objective
        note = f"Matched sets ({', '.join(self._spec.strata)}): {objective.codes.max() + 1:,} used"
        if objective.dropped:
            note += f", and {objective.dropped:,} dropped for having no case or no control"
        return replace(description, notes=(*description.notes, f"{note}."))


def _numbered(blocks: Blocks[Block], kept: Bools) -> Blocks[Block]:
    """The rows kept, each knowing its position among them."""
    numbered, seen, first = [], 0, 0
    for block in blocks.collect(lambda block: block):
        chosen = kept[seen : (seen := seen + block.rows)]
        part = block if chosen.all() else block.take(np.flatnonzero(chosen))
        numbered.append(part._replace(first=first, positions=np.arange(first, first + part.rows)))
        first += part.rows
    return LocalBlocks(numbered)


def _within_sets(
    design: Design, sets: Blocks[Sets], rows: int
) -> tuple[Design, Blocks[Sets], Bools]:
    """Drop the columns that tell no set's rows apart, and scale the rest by how far they do. The
    last result marks the user's columns that the dropped combinations involve."""
    gram = sets.sum(lambda batch: batch.squares(np.where(batch.rows < 0, 0.0, 1.0)))
    scale: Floats = sets.reduce(lambda batch: np.abs(batch.x).max(axis=(1, 2)), np.maximum)
    gram = design.with_penalty(gram)
    weak, null = weak_columns(gram, np.maximum(_ALIASED * gram.diagonal(), _ROUNDING**2 * rows))
    design = design.without(weak, design.basis @ null)
    strong = np.delete(np.arange(len(gram)), weak)
    removed = np.zeros(len(design.parts), bool)
    if weak and design.aliases is not None:
        removed |= design.aliases[:, -len(weak) :].any(axis=1)
    scale = np.ones(len(strong)) if design.shared else scale[strong]
    design = replace(design, maps=[m / scale for m in design.maps], basis=design.basis / scale)
    return design, sets.map(lambda b: b._replace(x=b.x[strong] / scale[:, None, None])), removed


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
