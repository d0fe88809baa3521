"""Fit `y ~ x | id + year`: the model with dummies for those factors, without forming them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from glmkit.arrays import Bools, Floats
from glmkit.engine.design.basis import Design
from glmkit.engine.design.layout import PartLayout
from glmkit.engine.design.pieces import Indexed
from glmkit.engine.design.rank import weak_columns
from glmkit.engine.grouped.absorbed import AbsorbedLikelihood
from glmkit.engine.grouped.effects import EffectsInformation
from glmkit.engine.grouped.vanishing import Vanishing, find_vanishing
from glmkit.engine.information import Information
from glmkit.engine.likelihood import Block
from glmkit.engine.maximise import maximise
from glmkit.engine.peaks import highest_peak
from glmkit.engine.problem import Problem
from glmkit.engine.separation import Separation, find_separation
from glmkit.engine.sums import Sums
from glmkit.errors import GlmkitError
from glmkit.families.base import Description, Family
from glmkit.families.slots import FAR, SHARED, weighted
from glmkit.formula import ModelFrame, Spec
from glmkit.frames import Blocks
from glmkit.inference.models.coefficients import Coefficients
from glmkit.inference.models.model import Model
from glmkit.inference.models.preparation import Encoder, prepare

#: A column is aliased if the effects and earlier columns leave less than this share of it.
_ALIASED = 1e-11


@dataclass(frozen=True)
class AbsorbedEncoder(Encoder):
    likelihood: AbsorbedLikelihood
    #: A random change in the effects and slopes that moves no row fitted.
    hidden_effects: Floats
    hidden_slopes: PartLayout

    def estimable(self, block: Block) -> Bools:
        moved = self.likelihood.effects_of(self.hidden_effects, block)
        moved = moved + self.hidden_slopes.columns(block.pieces, block.rows)[0]
        settled = np.abs(moved) < 1e-5
        if self.likelihood.vanishing:
            settled |= self.likelihood.vanishing.rows(block.groups)
        return np.asarray(super().estimable(block) & settled)


@dataclass(frozen=True)
class AbsorbedModel(Model):
    #: The number of effects that other effects can stand in for.
    redundant: int = 0
    #: The number of zero counts that infinite effects fit exactly.
    vanished: int = 0

    @property
    def rank(self) -> int:
        return self.likelihood.layout.size - self.redundant

    @property
    def infinite_parameters(self) -> int:
        likelihood = self.likelihood
        assert isinstance(likelihood, AbsorbedLikelihood)
        return super().infinite_parameters + len(likelihood.pinned) - self.redundant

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
def _separation_by_slopes(problem: AbsorbedProblem, held: Floats) -> Separation | None:
    """The effects are dealt with beforehand, so only the slopes and a constant are searched."""
    likelihood, lead = problem.likelihood, problem.likelihood.lead
    plain, embedded = likelihood.with_constant()
    fitted = likelihood.at(problem.start)
    blocks = problem.blocks.map(lambda b: b.take(np.flatnonzero(fitted(b).shared > -FAR / 2)))
    start = np.zeros(plain.layout.size)
    found = find_separation(
        Problem(plain, blocks, problem.rows, start), np.insert(held[:, lead:], 0, 0, 1)
    )
    if found is None:
        return None
    flat, triangle = np.linalg.qr(embedded(found.flat))
    faces = found.faces @ np.linalg.inv(triangle)
    faces /= np.linalg.norm(faces, axis=1, keepdims=True)
    return Separation(embedded(found.direction), flat, faces)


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

    structure, gram = _structure(arranged(encoder.design), blocks)
    weak, hidden = _aliasing(gram)
    mix = hidden @ np.random.default_rng(0).uniform(0.5, 1, len(weak))
    hidden_effects = _hidden_effects(structure, gram, mix)
    hidden_slopes = encoder.design.combined(mix[:, None])
    design = encoder.design.without(weak, encoder.design.basis @ hidden)

    likelihood, vanished = replace(arranged(design), pinned=structure.pinned), 0
    if family.separable and (vanishing := _vanishing(blocks)):
        vanished = blocks.sum(lambda block: int(vanishing.rows(block.groups).sum()))
        likelihood, gram = _structure(replace(likelihood, vanishing=vanishing), blocks)
        hidden_effects += _hidden_effects(likelihood, gram, np.zeros(len(gram.dense)))
    _, reporting = design.arrange(0, family.slope_signs, ancillary=False, lead=likelihood.lead)
    theta = _start(likelihood, blocks, start.shared)
    problem = AbsorbedProblem(likelihood, blocks, problem.rows, theta, start.unit)
    maximum = highest_peak(maximise(problem, finish=information), finish=information)
    encoder = AbsorbedEncoder(
        spec, family, design, encoder.block_rows, likelihood, hidden_effects, hidden_slopes
    )
    coefficients = Coefficients(encoder, reporting)
    model = AbsorbedModel(
        coefficients,
        maximum,
        start,
        nobs,
        information,
        redundant=len(structure.pinned),
        vanished=vanished,
    )
    _ = model.inverse
    return model


def _structure(
    likelihood: AbsorbedLikelihood, blocks: Blocks[Block]
) -> tuple[AbsorbedLikelihood, Information]:
    """Pin the redundant effects, and give the cross-product of the rows that have not vanished."""
    predictors = likelihood.at(np.zeros(likelihood.layout.size))

    def products(block: Block) -> Sums:
        present = predictors(block).shared > -FAR / 2
        return likelihood.second_sums(block, [(SHARED, SHARED, present.astype(np.float64))], None)

    sums = blocks.sum(products)
    effects = EffectsInformation(sums["diagonal"], likelihood.edges, sums["tables"])
    likelihood = replace(likelihood, pinned=effects.redundant())
    return likelihood, likelihood.matrix(sums)


def _hidden_effects(likelihood: AbsorbedLikelihood, gram: Information, slopes: Floats) -> Floats:
    """A random change in the redundant effects, and the change that cancels one in the slopes."""
    assert gram.leading is not None and gram.border is not None
    pushed = np.zeros(likelihood.lead)
    pushed[likelihood.pinned] = np.random.default_rng(1).uniform(0.5, 1, len(likelihood.pinned))
    return gram.leading.solve(pushed * gram.leading.diagonal - gram.border @ slopes)


def _vanishing(blocks: Blocks[Block]) -> Vanishing | None:
    groups = [
        Indexed(np.concatenate([piece.codes for piece in pieces]), pieces[0].size)
        for pieces in zip(*blocks.collect(lambda block: block.groups), strict=True)
    ]
    return find_vanishing(groups, np.concatenate(blocks.collect(lambda block: block.outcome.y > 0)))


def _aliasing(gram: Information) -> tuple[list[int], Floats]:
    assert gram.leading is not None and gram.border is not None
    if not gram.border.size:
        return [], gram.dense
    within = gram.dense - gram.border.T @ gram.leading.solve(gram.border)
    return weak_columns(within, _ALIASED * gram.dense.diagonal())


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
