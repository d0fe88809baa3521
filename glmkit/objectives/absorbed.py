"""Fit `y ~ x | id + year`: the model with dummies for those factors, without forming them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.absorbed import AbsorbedLikelihood
from glmkit.design.basis import Design
from glmkit.design.effects import EffectsInformation
from glmkit.design.groups import stacked_groups
from glmkit.design.information import Information, Inverse
from glmkit.design.likelihood import Block, stacked
from glmkit.design.preparation import Prepared
from glmkit.design.rank import WEAK, resolved, weak_columns
from glmkit.design.sums import Sums
from glmkit.design.vanishing import Vanishing, find_vanishing
from glmkit.errors import GlmkitError
from glmkit.families.base import Description, Family
from glmkit.families.slots import FAR, SHARED, STILL, Predictors, weighted
from glmkit.formula import Spec
from glmkit.frames import Blocks, LocalBlocks
from glmkit.objectives.base import Objective, Options
from glmkit.objectives.statistics import Statistics
from glmkit.solve.constraints import independent, split_space
from glmkit.solve.maximise import Solution
from glmkit.solve.rows import RowSum
from glmkit.solve.separation import MAX_SEPARATED, Separation, cone_of

#: A column has no variation left if the effects and earlier ones leave less than this share.
_ALIASED = 1e-11
#: With effects of this variance on the log scale, a 5% test rejects 7% of true nulls.
_NOISY = 0.08
#: No slope starts with more than this effect on the predictor.
_LONGEST_START = 3.0


@dataclass(frozen=True, kw_only=True)
class AbsorbedFactors(RowSum, Objective):
    name = "absorbed factors"
    advice = "Use robust(cluster=...), or write them as factor() terms."
    capabilities = frozenset(["independent rows", "simulation"])

    likelihood: AbsorbedLikelihood
    #: The number of effects that other effects can stand in for.
    redundant: int

    @classmethod
    def is_wanted(cls, spec: Spec, family: Family, options: Options) -> bool:
        return bool(spec.absorbed)

    @classmethod
    def suited(cls, family: Family, options: Options) -> Family:
        if family.moments is None or family.predictors:
            raise GlmkitError(
                f"The {family.name} family cannot absorb factors. Write them as factor() terms."
            )
        if family.moments.absorbing_refusal:
            raise GlmkitError(family.moments.absorbing_refusal)
        return family

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> Self:
        encoder, blocks, family = prepared.encoder, prepared.blocks, prepared.encoder.family
        edges = np.cumsum([0, *blocks.peek(lambda block: [group.size for group in block.groups])])
        design, settled, lead = encoder.design, False, int(edges[-1])

        def arranged(design: Design) -> AbsorbedLikelihood:
            return AbsorbedLikelihood(family, design.arrange(family, lead).layout, edges=edges)

        while not settled:
            cross = _CrossProduct.of(arranged(design), blocks)
            weak, weights, effects = cross.weak_slopes(WEAK, design)
            design, settled = resolved(
                design, weak, weights, blocks, encoder.spec.rows_used, effects=effects
            )
            blocks = blocks.map(design.completed)
        likelihood, redundant = arranged(design), len(cross.pinned)
        if len(weak):
            cross = _CrossProduct.of(likelihood, blocks)
        start = _within_slopes(likelihood, blocks, prepared.constants.shared, cross.whole)
        if family.separable and (vanishing := _vanishing(blocks)):
            likelihood = replace(likelihood, vanishing=vanishing)
            effects_only = replace(arranged(design.only([])), vanishing=vanishing)
            cross = _CrossProduct.of(effects_only, blocks)
        if len(cross.pinned):
            probe = np.random.default_rng(0).uniform(0.5, 1, (lead, 1))
            null = design.combined(np.zeros((len(design.kept), 1)), probe - cross.fitted(probe))
            design = replace(design, vanishing=(*design.vanishing, null))
        likelihood = replace(likelihood, pinned=cross.pinned)
        prepared = prepared._replace(encoder=replace(encoder, design=design), blocks=blocks)
        start = _with_level_means(likelihood, blocks, start)
        fields = cls.fields(prepared, lead, likelihood=likelihood, start=start)
        return cls(**fields, redundant=redundant)

    def separation(self, held: Floats) -> Separation | None:
        """A direction separates if it moves no positive response, and raises no zero's mean.

        The first condition leaves few directions, and the search is made within their span.
        """
        likelihood, span = self.likelihood, _null_space(self.likelihood, self.blocks)
        if not 0 < span.shape[1] <= MAX_SEPARATED:
            return None
        zeros = self.blocks.map(lambda block: block.take(np.flatnonzero(block.outcome.y == 0)))
        falls = _cleared(-np.array([stacked(zeros, _moved(likelihood, d)) for d in span.T]))
        falls, held = falls[:, falls.any(axis=0)], independent(_cleared(held @ span))
        if falls.size and (cone := cone_of(LocalBlocks([falls]), held)):
            return Separation(span @ cone.direction, _cleared(span @ cone.flat), cone.faces)
        # A slope that only the rows fitted exactly have can take any value.
        flat = _cleared(span @ split_space(falls @ falls.T + held.T @ held)[1])
        return Separation(np.zeros(len(span)), flat, flat[:0]) if flat.size else None

    def clusters_needed(self, solution: Solution, dispersion: float) -> str | None:
        """Under a canonical link, noise in the effects does no harm. Otherwise the model's own
        errors are too small by about the variance of an effect, and unless the family's variance is
        the square of its mean, the slopes are biased too."""
        family, spec, likelihood = self.likelihood.family, self.encoder.spec, self.likelihood
        if family.canonical or not family.moments:
            return None
        effects = solution.information("expected").leading
        assert effects is not None
        count = likelihood.lead - len(likelihood.pinned)
        if not dispersion * count / effects.diagonal[: likelihood.edges[1]].sum() > _NOISY:
            return None
        if family.moments.variance(np.array([2.0]), Predictors(np.zeros(1))) != 4:
            raise GlmkitError(
                f"With so few rows to a level, absorbing biases the estimates of {family!r}. "
                "The quasipoisson family with robust(cluster=...) estimates the same ratios of "
                "means, without that bias."
            )
        return max(spec.absorbed, key=lambda name: spec.factors["group", name].count)

    def statistics(self, solution: Solution) -> Statistics:
        return _Statistics(self, solution)


class _Statistics(Statistics):
    _objective: AbsorbedFactors

    def __init__(self, objective: AbsorbedFactors, solution: Solution) -> None:
        super().__init__(objective, solution)
        self.rank -= objective.redundant
        self.status = "separated" if objective.likelihood.vanishing else self.status

    @property
    def _infinite(self) -> int:
        objective = self._objective
        return super()._infinite + len(objective.likelihood.pinned) - objective.redundant

    @cached_property
    def description(self) -> Description:
        description, spec, objective = super().description, self._spec, self._objective
        sizes = (f"{name} ({spec.factors['group', name].count:,} levels)" for name in spec.absorbed)
        notes, likelihood = [f"Absorbed: {', '.join(sizes)}."], objective.likelihood
        # Rows that take an infinite slope too have a note of their own.
        separation = self._solution.separation
        by_slopes = separation and separation.flat[likelihood.lead :].any()
        predictors = (likelihood.finite_at if by_slopes else likelihood.at)(self._solution.params)
        if self.status == "separated" and (
            count := objective.blocks.sum(lambda b: (predictors(b).location < -FAR / 2).sum())
        ):
            notes.append(
                f"Separation: infinite effects fit {count:,} of the zeros exactly, as for a level "
                "that has only zeros. Those rows say nothing about the slopes."
            )
        effects = "".join(f" + alpha[{name}]" for name in spec.absorbed)
        equations = tuple(equation + effects for equation in description.equations)
        return replace(description, equations=equations, notes=(*description.notes, *notes))


def _moved(likelihood: AbsorbedLikelihood, direction: Floats) -> Callable[[Block], Floats]:
    moved = likelihood.along(direction)
    return lambda block: moved(block).shared


def _cleared(values: Floats) -> Floats:
    return np.where(np.abs(values) < STILL, 0.0, values)


def _null_space(likelihood: AbsorbedLikelihood, blocks: Blocks[Block]) -> Floats:
    """Orthonormal columns that span the directions which move no positive response, apart from
    the changes in the effects that move no row at all."""
    whole = _CrossProduct.of(likelihood, blocks)
    positive = _CrossProduct.of(likelihood, blocks, positive_only=True)
    _, slopes, effects = positive.weak_slopes(_ALIASED)
    count, rng = len(positive.pinned) - len(whole.pinned) + 1, np.random.default_rng(0)
    # Random null vectors span them all once there are more than enough.
    while True:
        probes = rng.normal(size=(likelihood.lead, count))
        moving = whole.fitted(np.hstack([-effects, probes - positive.fitted(probes)]))
        vectors = np.vstack([moving, np.pad(slopes, [(0, 0), (0, count)])])
        span, sizes, _ = np.linalg.svd(vectors, full_matrices=False)
        span = _cleared(span[:, sizes > 1e-6])
        if span.shape[1] < slopes.shape[1] + count or count > MAX_SEPARATED:
            return span
        count *= 4


class _CrossProduct(NamedTuple):
    """Of the effects' indicators and the columns, in the rows that have not vanished."""

    #: Among the effects alone.
    effects: EffectsInformation
    #: The effects that others can stand in for.
    pinned: Ints
    #: With those held.
    whole: Information

    @classmethod
    def of(
        cls, likelihood: AbsorbedLikelihood, blocks: Blocks[Block], *, positive_only: bool = False
    ) -> _CrossProduct:
        predictors = likelihood.at(np.zeros(likelihood.layout.size))

        def products(block: Block) -> Sums:
            present = block.outcome.y > 0 if positive_only else predictors(block).shared > -FAR / 2
            return likelihood.second_sums(
                block, [(SHARED, SHARED, present.astype(np.float64))], None
            )

        sums = blocks.sum(products)
        effects = EffectsInformation(sums["diagonal"], likelihood.edges, sums["tables"])
        pinned = effects.redundant()
        return cls(effects, pinned, replace(likelihood, pinned=pinned).matrix(sums))

    def fitted(self, effects: Floats) -> Floats:
        """The effects that give the same predictors, and are zero at the pinned levels."""
        assert self.whole.leading is not None
        return self.whole.leading.solve(self.effects.times(effects))

    def weak_slopes(
        self, share: float, design: Design | None = None
    ) -> tuple[Ints, Floats, Floats]:
        """The columns of which the effects and earlier columns leave less than a share. Their
        residuals are the columns @ the second result, less the effects in the third."""
        gram, leading, border = self.whole.dense, self.whole.leading, self.whole.border
        assert leading is not None and border is not None
        explained = leading.solve(border) if border.size else border
        within = gram - border.T @ explained
        within = design.with_penalty(within) if design else within
        weak, weights = weak_columns(within, share * gram.diagonal())
        return np.array(weak, np.intp), weights, explained @ weights


def _vanishing(blocks: Blocks[Block]) -> Vanishing | None:
    positive = stacked(blocks, lambda block: block.outcome.y > 0)
    return find_vanishing(stacked_groups(blocks), positive)


def _scoring_terms(
    likelihood: AbsorbedLikelihood, params: Floats, block: Block
) -> tuple[Floats, Floats]:
    """Each row's score and expected curvature, before its weight."""
    family, eta, y = likelihood.family, likelihood.at(params)(block), block.outcome.y
    ((_, _, curvature),) = family.expected_curvature(y, eta)
    return family.derivatives(y, eta).score[SHARED], curvature


def _within_slopes(
    likelihood: AbsorbedLikelihood, blocks: Blocks[Block], constant: float, cross: Information
) -> Floats:
    """The constant, and the slopes of a scoring step from it that gives the rows equal weight."""
    family, params = likelihood.family, np.zeros(likelihood.layout.size)
    params[: likelihood.edges[1]] = constant
    if family.least_squares or likelihood.lead == len(params):
        return params

    def totals(block: Block) -> Sums:
        by_row, curvature = _scoring_terms(likelihood, params, block)
        score = likelihood.first_sums(block, {SHARED: by_row}, block.weights)
        return Sums(score=score, weight=block.total(curvature), rows=block.rows)

    sums = blocks.sum(totals)
    step = Inverse(cross).solve(likelihood.vector(sums["score"])) * sums["rows"] / sums["weight"]
    slopes = np.nan_to_num(step[likelihood.lead :])
    params[likelihood.lead :] = slopes / max(np.abs(slopes).max() / _LONGEST_START, 1.0)
    return params


def _with_level_means(
    likelihood: AbsorbedLikelihood, blocks: Blocks[Block], params: Floats
) -> Floats:
    """Under a log link, give each level in turn its own mean. Newton would overshoot small ones."""
    family, params = likelihood.family, params.copy()
    if family.least_squares:
        return params

    def totals(factor: int, block: Block) -> Floats:
        both = np.array(_scoring_terms(likelihood, params, block))
        return block.groups[factor].totals(weighted(block.weights, both))

    for factor, (first, stop) in enumerate(pairwise(likelihood.edges)):
        score, curvature = blocks.sum(partial(totals, factor))
        params[first:stop] += np.log1p(np.maximum(np.nan_to_num(score / curvature), -0.9999))
    return params
