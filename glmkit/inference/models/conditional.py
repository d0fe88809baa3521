"""Fit `y ~ x + strata(set)`: logistic regression given the number of cases in each set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.engine.design.basis import Design
from glmkit.engine.design.pieces import Indexed
from glmkit.engine.design.rank import weak_columns
from glmkit.engine.grouped.conditional import ConditionalLikelihood, ConditionalProblem
from glmkit.engine.grouped.matched import Sets, batches
from glmkit.engine.likelihood import Block
from glmkit.engine.maximise import Maximum, Restriction, maximise
from glmkit.errors import DataError, GlmkitError
from glmkit.families.base import Description, Family
from glmkit.families.conditional import conditional
from glmkit.families.slots import take, weighted
from glmkit.formula import ModelFrame, Spec
from glmkit.frames import Blocks
from glmkit.frames.blocks import LocalBlocks
from glmkit.inference.models.coefficients import Coefficients
from glmkit.inference.models.dependent import require_plain_fit, require_room, stacked, whole_design
from glmkit.inference.models.model import Model
from glmkit.inference.models.preparation import prepare
from glmkit.inference.sandwich.clusters import find_clusters
from glmkit.inference.sandwich.robust import Estimator, robust

#: A column is aliased if earlier ones leave less than this share of its variation within sets.
_ALIASED = 1e-11
#: Working columns are of size 1, so variation below this is rounding error.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class ConditionalModel(Model):
    """Counts give the likelihood of the same subjects written one to a row."""

    sets_used: int = 0
    sets_dropped: int = 0
    #: The columns of the design that are in a combination which is constant within sets.
    removed: tuple[int, ...] = ()

    @property
    def matched_on(self) -> frozenset[str]:
        owners = self.coefficients.term[list(self.removed)]
        return frozenset(name for k in owners for name in self.spec.terms[k].data_columns)

    @property
    def df_residual(self) -> int:
        return self.nobs - self.sets_used - self.rank

    @cached_property
    def loglik(self) -> float:
        return min(self.maximum.value, 0.0)

    @cached_property
    def deviance(self) -> float:
        return abs(2 * self.loglik)

    @cached_property
    def null_maximum(self) -> Maximum:
        return self.maximum.refit(Restriction(np.eye(self.rank), np.zeros(self.rank)))

    @cached_property
    def null_deviance(self) -> float:
        with np.errstate(all="ignore"):
            return -2 * self.problem.with_drift(None).evaluate(np.zeros(self.rank)).value

    @property
    def description(self) -> Description:
        description = super().description
        note = f"Matched sets ({', '.join(self.spec.strata)}): {self.sets_used:,} used"
        if self.sets_dropped:
            note += f", and {self.sets_dropped:,} dropped for having no case or no control"
        return replace(description, notes=(*description.notes, f"{note}."))

    def require_independent_rows(self, what: str) -> None:
        raise GlmkitError(
            f"{what} treats rows as independent, and under strata() those of a set are not. "
            "Use confint() or robust() instead."
        )


def estimate_conditional(
    spec: Spec, rows: Blocks[ModelFrame], family: Family, information: str, method: str
) -> Model:
    family = conditional(family)
    require_plain_fit("strata()", rows, method)
    encoder, problem, _, start, _ = prepare(spec, rows, family)
    blocks, layout = problem.blocks, problem.likelihood.layout
    require_room("strata()", problem.rows, layout)
    codes = _set_codes(blocks)
    copies = stacked(blocks, lambda block: block.weights)
    events = np.rint(weighted(copies, stacked(blocks, lambda block: block.outcome.y * 1.0)))
    cases, subjects = np.bincount(codes, events), np.bincount(codes, copies).round()
    informative = (cases > 0) & (cases < subjects)
    if not informative.any():
        raise DataError(
            f"No set of strata({', '.join(spec.strata)}) has both a case and a control, so there "
            "is nothing to compare. Check that it names the matched sets."
        )
    kept = informative[codes]
    blocks, used = _numbered(blocks, kept), int(kept.sum())
    if used < len(kept):
        dropped = {**spec.dropped, "sets with no information": len(kept) - used}
        spec = replace(spec, rows_used=used, dropped=dropped)
        codes, events = (informative.cumsum() - 1)[codes[kept]], events[kept]
    offset = stacked(blocks, lambda block: block.offset)
    arranged = batches(codes, whole_design(blocks, layout), offset, events, take(copies, kept))
    design, sets = _within_sets(encoder.design, LocalBlocks(list(arranged)), used)

    layout, reporting = design.arrange(0, family.slope_signs, ancillary=False)
    likelihood = ConditionalLikelihood(encoder.family, layout, sets=sets, rows=used)
    maximum = maximise(
        ConditionalProblem(likelihood, blocks, used, np.zeros(layout.size)), finish=information
    )
    return ConditionalModel(
        Coefficients(replace(encoder, spec=spec, design=design), reporting),
        maximum,
        start,
        blocks.sum(lambda block: block.rows if block.freq is None else int(block.freq.sum())),
        information,
        removed=_newly_aliased(encoder.design, design),
        sets_used=int(informative.sum()),
        sets_dropped=int(np.count_nonzero(subjects[~informative])),
    )


@robust.register
def _robust(
    model: ConditionalModel,
    kind: str,
    cluster: Any,
    lags: Any,
    env: Mapping[str, Any] | None = None,
) -> Model:
    """Only a whole set has a score, so the sets, or groups of them, are the clusters."""
    strata = ", ".join(model.spec.strata)
    if kind != "HC0" or lags is not None:
        raise GlmkitError("Under strata(), robust() takes type='HC0' and no lags.")
    if cluster is None:
        cluster = strata if len(model.spec.strata) == 1 else f"interaction({strata})"
    estimator, sets = Estimator.of(kind, cluster, None, env), _set_codes(model.blocks)
    for clusters in find_clusters(model.blocks, estimator.groupings, env):
        codes = np.concatenate(clusters.blocks.collect(lambda pair: pair[1]))
        by_set = np.empty(sets.max() + 1, np.intp)
        by_set[sets] = codes
        if (by_set[sets] != codes).any():
            raise DataError(
                f"A set of strata({strata}) lies in more than one cluster. Each cluster must hold "
                "whole sets."
            )
    return model.changed(sandwich=estimator.apply(model))


def _newly_aliased(before: Design, after: Design) -> tuple[int, ...]:
    if after.aliases is None:
        return ()
    known = 0 if before.aliases is None else before.aliases.shape[1]
    return tuple(np.flatnonzero(after.aliases[:, known:].any(axis=1)).tolist())


def _set_codes(blocks: Blocks[Block]) -> Ints:
    return np.asarray(stacked(blocks, lambda block: block.origin.groups["strata"].codes), np.intp)


def _numbered(blocks: Blocks[Block], kept: Bools) -> Blocks[Block]:
    """The rows kept, each knowing its position among them."""
    numbered, seen, first, used = [], 0, 0, int(kept.sum())
    for block in blocks.collect(lambda block: block):
        chosen = kept[seen : (seen := seen + block.rows)]
        part = block if chosen.all() else block.take(np.flatnonzero(chosen))
        positions = Indexed(np.arange(first, first + part.rows), used)
        numbered.append(part._replace(first=first, groups=[positions]))
        first += part.rows
    return LocalBlocks(numbered)


def _within_sets(design: Design, sets: Blocks[Sets], rows: int) -> tuple[Design, Blocks[Sets]]:
    """Drop the columns that tell no set's rows apart, and scale the rest by how far they do."""
    gram = sets.sum(lambda batch: batch.squares(np.where(batch.rows < 0, 0.0, 1.0)))
    reach: Floats = sets.reduce(lambda batch: np.abs(batch.x).max(axis=(1, 2)), np.maximum)
    weak, hidden = weak_columns(gram, np.maximum(_ALIASED * gram.diagonal(), _ROUNDING**2 * rows))
    design = design.without(weak, design.basis @ hidden)
    strong = np.delete(np.arange(len(gram)), weak)
    reach = reach[strong]
    design = replace(design, maps=[m / reach for m in design.maps], basis=design.basis / reach)
    return design, sets.map(lambda batch: batch._replace(x=batch.x[strong] / reach[:, None, None]))
