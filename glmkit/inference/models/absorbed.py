"""Fit `y ~ x | id + year`: the model with dummies for those factors, without forming them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.engine.constraints import independent, split_space
from glmkit.engine.design.basis import Design
from glmkit.engine.design.pieces import Indexed
from glmkit.engine.design.rank import WEAK, resolved, weak_columns
from glmkit.engine.grouped.absorbed import AbsorbedLikelihood
from glmkit.engine.grouped.effects import EffectsInformation
from glmkit.engine.grouped.vanishing import Vanishing, find_vanishing
from glmkit.engine.information import Information
from glmkit.engine.likelihood import Block
from glmkit.engine.maximise import maximise
from glmkit.engine.peaks import highest_peak
from glmkit.engine.problem import Problem
from glmkit.engine.separation import MAX_SEPARATED, Separation, cone_of, find_separation
from glmkit.engine.sums import Sums
from glmkit.errors import GlmkitError
from glmkit.families.base import Description, Family
from glmkit.families.slots import FAR, SHARED, STILL, weighted
from glmkit.formula import ModelFrame, Spec
from glmkit.frames import Blocks
from glmkit.inference.models.coefficients import Coefficients
from glmkit.inference.models.dependent import stacked
from glmkit.inference.models.model import Model
from glmkit.inference.models.preparation import prepare

#: A column has no variation left if the effects and earlier ones leave less than this share.
_ALIASED = 1e-11


@dataclass(frozen=True)
class AbsorbedModel(Model):
    #: The number of effects that other effects can stand in for.
    redundant: int = 0

    @property
    def rank(self) -> int:
        return self.likelihood.layout.size - self.redundant

    @property
    def infinite_parameters(self) -> int:
        likelihood = self.likelihood
        assert isinstance(likelihood, AbsorbedLikelihood)
        return super().infinite_parameters + len(likelihood.pinned) - self.redundant

    @cached_property
    def vanished(self) -> int:
        """The number of zero counts that infinite effects fit exactly."""
        likelihood = self.likelihood
        assert isinstance(likelihood, AbsorbedLikelihood)
        if likelihood.vanishing is None and self.maximum.separation is None:
            return 0
        predictors = (
            self.predictors if self.finite.all() else likelihood.finite_at(self.maximum.theta)
        )
        return self.blocks.sum(lambda block: int((predictors(block).location < -FAR / 2).sum()))

    @property
    def status(self) -> str:
        return "separated" if self.vanished else super().status

    @property
    def description(self) -> Description:
        description, spec = super().description, self.spec
        sizes = (f"{name} ({spec.factors['group', name].count:,} levels)" for name in spec.absorbed)
        notes = [f"Absorbed: {', '.join(sizes)}."]
        if self.vanished:
            notes.append(
                f"Separation: infinite effects fit {self.vanished:,} of the zeros exactly, as for "
                "a level that has only zeros. Those rows say nothing about the slopes."
            )
        effects = "".join(f" + alpha[{name}]" for name in spec.absorbed)
        equations = tuple(equation + effects for equation in description.equations)
        return replace(description, equations=equations, notes=(*description.notes, *notes))


@dataclass(frozen=True)
class AbsorbedProblem(Problem):
    likelihood: AbsorbedLikelihood


@find_separation.register
def _separation_of_zeros(problem: AbsorbedProblem, held: Floats) -> Separation | None:
    """A direction separates if it moves no positive response, and raises the mean of no zero.

    The first condition leaves few directions, and the search is made within their span.
    """
    likelihood, blocks = problem.likelihood, problem.blocks
    zeros = blocks.map(lambda block: block.take(np.flatnonzero(block.outcome.y == 0)))
    span = _null_space(likelihood, blocks)
    if not 0 < span.shape[1] <= MAX_SEPARATED:
        return None
    falls = -np.array([stacked(zeros, _moved(likelihood, direction)) for direction in span.T])
    falls, held = (
        _cleared(falls[:, _cleared(falls).any(axis=0)]),
        independent(_cleared(held @ span)),
    )
    if falls.size and (cone := cone_of([falls], held)):
        return Separation(span @ cone.direction, _cleared(span @ cone.flat), cone.faces)
    # A slope that only the rows fitted exactly have can take any value.
    flat = split_space(falls @ falls.T + held.T @ held)[1]
    flat = _cleared(span @ flat)
    return Separation(np.zeros(len(span)), flat, flat[:0]) if flat.size else None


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


def estimate_absorbed(
    spec: Spec, rows: Blocks[ModelFrame], family: Family, information: str, method: str
) -> Model:
    if family.absorbing_refusal:
        raise GlmkitError(family.absorbing_refusal)
    if method != "ml":
        raise GlmkitError(f"method={method!r} is not available with absorbed factors.")
    if not rows.in_memory:
        raise GlmkitError(
            "Absorbed factors need the rows in memory, because their information grows with the "
            "rows. Use factor() terms on a Dask frame, or call .compute() on the columns needed."
        )
    encoder, problem, _, start, nobs = prepare(spec, rows, family)
    family, blocks = encoder.family, problem.blocks
    sizes = blocks.collect(lambda block: [group.size for group in block.groups])[0]
    edges = np.cumsum([0, *sizes])

    def arranged(design: Design) -> AbsorbedLikelihood:
        layout, _ = design.arrange(0, family.slope_signs, ancillary=False, lead=int(edges[-1]))
        return AbsorbedLikelihood(family, layout, edges=edges)

    design, settled = encoder.design, False
    while not settled:
        cross = _CrossProduct.of(arranged(design), blocks)
        weak, weights, effects = cross.weak_slopes(WEAK)
        empty = np.zeros(len(weak), bool)
        design, settled = resolved(
            design, weak, weights, blocks, problem.rows, empty=empty, effects=effects
        )
        blocks = blocks.map(design.completed)
    likelihood, redundant = replace(arranged(design), pinned=cross.pinned), len(cross.pinned)
    if family.separable and (vanishing := _vanishing(blocks)):
        likelihood = replace(likelihood, vanishing=vanishing)
        cross = _CrossProduct.of(likelihood, blocks)
        likelihood = replace(likelihood, pinned=cross.pinned)
    if len(cross.pinned):
        probe = np.random.default_rng(0).uniform(0.5, 1, (likelihood.lead, 1))
        null = design.combined(np.zeros((len(design.kept), 1)), probe - cross.fitted(probe))
        design = replace(design, vanishing=(*design.vanishing, null))
    _, reporting = design.arrange(0, family.slope_signs, ancillary=False, lead=likelihood.lead)
    theta = _start(likelihood, blocks, start.shared)
    problem = AbsorbedProblem(likelihood, blocks, problem.rows, theta, start.unit)
    maximum = highest_peak(maximise(problem, finish=information), finish=information)
    coefficients = Coefficients(replace(encoder, design=design), reporting)
    model = AbsorbedModel(coefficients, maximum, start, nobs, information, redundant=redundant)
    _ = model.inverse
    return model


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

    def weak_slopes(self, share: float) -> tuple[Ints, Floats, Floats]:
        """The columns of which the effects and earlier columns leave less than a share. Their
        residuals are the columns @ the second result, less the effects in the third."""
        gram, leading, border = self.whole.dense, self.whole.leading, self.whole.border
        assert leading is not None and border is not None
        explained = leading.solve(border) if border.size else border
        weak, weights = weak_columns(gram - border.T @ explained, share * gram.diagonal())
        return np.array(weak, np.intp), weights, explained @ weights


def _vanishing(blocks: Blocks[Block]) -> Vanishing | None:
    groups = [
        Indexed(np.concatenate([piece.codes for piece in pieces]), pieces[0].size)
        for pieces in zip(*blocks.collect(lambda block: block.groups), strict=True)
    ]
    return find_vanishing(groups, np.concatenate(blocks.collect(lambda block: block.outcome.y > 0)))


def _start(likelihood: AbsorbedLikelihood, blocks: Blocks[Block], constant: float) -> Floats:
    """Under a log link, give each level in turn its own mean. Newton would overshoot small ones."""
    family, theta = likelihood.family, np.zeros(likelihood.layout.size)
    theta[: likelihood.edges[1]] = constant
    if family.least_squares:
        return theta

    def totals(factor: int, block: Block) -> Floats:
        eta, y = likelihood.at(theta)(block), block.outcome.y
        ((_, _, curvature),) = family.expected_curvature(y, eta)
        both = np.array([family.derivatives(y, eta).score[SHARED], curvature])
        return block.groups[factor].totals(weighted(block.weights, both))

    for factor, (first, stop) in enumerate(pairwise(likelihood.edges)):
        score, curvature = blocks.sum(partial(totals, factor))
        theta[first:stop] += np.log1p(np.maximum(np.nan_to_num(score / curvature), -0.9999))
    return theta
