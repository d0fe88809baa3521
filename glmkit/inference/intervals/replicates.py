"""New responses or resampled rows for a fitted model, and the refit to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.information import Inverse
from glmkit.design.layout import Layout
from glmkit.design.likelihood import Block, Likelihood
from glmkit.errors import ConvergenceError, GlmkitError, LimitError
from glmkit.families.base import Family
from glmkit.families.slots import CATEGORY, Outcome, product
from glmkit.frames.blocks import LocalBlocks, require_memory
from glmkit.model import Model
from glmkit.objectives.base import Objective
from glmkit.solve.constraints import independent, split_space
from glmkit.solve.maximise import Solution
from glmkit.solve.separation import in_the_limit

#: The most rows that `freq` is written out to.
MAX_REPEATED_ROWS = 20_000_000


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise GlmkitError(
            f"seed must be a whole number from 0 up, or a NumPy Generator, not {seed!r}."
        ) from None


def local_blocks(model: Model, what: str) -> list[Block]:
    """The blocks, to be worked on in order so that a seed fixes the result."""
    require_memory(model.blocks, what)
    model.require_own_rows()
    model.objective.require("simulation", what)
    return model.blocks.collect(lambda block: block)


def refittable_blocks(model: Model) -> list[Block]:
    """The blocks, for a bootstrap."""
    blocks = local_blocks(model, "The bootstrap")
    model.objective.require("resampling", "The bootstrap")
    return blocks


def written_out(blocks: Sequence[Block], *, weights_too: bool = False) -> list[Block]:
    """Each row repeated `freq` times, and as often again as its prior weight if that is asked."""
    repeats = [product(b.freq, b.outcome.weights if weights_too else None) for b in blocks]
    counts = [count for count in repeats if count is not None]
    if not counts:
        return list(blocks)
    if any((count != np.rint(count)).any() for count in counts):
        raise GlmkitError(
            "A parametric bootstrap counts a row as often as its weight, and these weights are not "
            "whole numbers. Use bootstrap(kind='case') or robust()."
        )
    if (total := sum(count.sum() for count in counts)) > MAX_REPEATED_ROWS:
        raise LimitError(
            f"The rows stand for {total:,.0f} observations, and at most {MAX_REPEATED_ROWS:,} are "
            "simulated one by one. Give the response as cbind() counts."
        )
    written = []
    for block, count in zip(blocks, counts, strict=True):
        rows = block.take(np.arange(block.rows).repeat(count.astype(np.intp)))
        outcome = replace(rows.outcome, weights=None) if weights_too else rows.outcome
        written.append(rows._replace(outcome=outcome, weights=outcome.precision, freq=None))
    return written


def observations(model: Model) -> list[Block]:
    """A row for each independent observation. With no dispersion, a weight counts them too."""
    blocks = [block._replace(origin=None) for block in refittable_blocks(model)]
    return written_out(blocks, weights_too=not model.family.estimates_dispersion)


@np.errstate(all="ignore")
def drawn(model: Model, blocks: Sequence[Block], rng: np.random.Generator) -> Outcome:
    """A new response from the fitted model, for all the rows of some blocks."""
    if not model.stats.dispersion > 0:
        raise GlmkitError("The model fits exactly, so it has no variance to simulate from.")
    predictors = model.objective.drawn_predictors(model.params, rng)
    simulate = model.family.simulate
    outcomes = [simulate(b.outcome, predictors(b), model.stats.dispersion, rng) for b in blocks]
    outcome, censored = _joined(outcomes), model.family.censored
    return censored.as_observed(outcome, [b.outcome for b in blocks], rng) if censored else outcome


def _joined(outcomes: Sequence[Outcome]) -> Outcome:
    fields: Any = zip(*((o.y, o.weights, o.trials) for o in outcomes), strict=True)
    joined: Any = (None if f[0] is None else np.concatenate(f, axis=-1) for f in fields)
    return Outcome(*joined)


def _spans(blocks: Sequence[Block]) -> list[tuple[Block, slice]]:
    stops = np.cumsum([block.rows for block in blocks])
    return [(b, slice(stop - b.rows, stop)) for b, stop in zip(blocks, stops, strict=True)]


def with_outcome(blocks: Sequence[Block], outcome: Outcome) -> list[Block]:
    return [block._replace(outcome=outcome.take(span)) for block, span in _spans(blocks)]


def with_counts(blocks: Sequence[Block], counts: Floats) -> list[Block]:
    """Each row as often as its count. A row that is left out must not hold back a separation."""
    resampled = []
    for block, span in _spans(blocks):
        kept = np.flatnonzero(counts[span])
        rows, freq = block._replace(origin=None).take(kept), counts[span][kept]
        resampled.append(rows._replace(freq=freq, weights=product(rows.outcome.precision, freq)))
    return resampled


def with_copies(blocks: Sequence[Block], copies: Ints) -> list[Block]:
    """Each row as often as its count of copies, with each copy in groups of its own."""
    resampled = []
    for block, span in _spans(blocks):
        for copy in range(copies[span].max()):
            rows = block._replace(origin=None).take(np.flatnonzero(copies[span] > copy))
            groups = [each._replace(codes=each.codes + copy * each.size) for each in rows.groups]
            resampled.append(rows._replace(groups=groups))
    return resampled


class Replicate(NamedTuple):
    """A maximum for other data, which may lack some categories and so some thresholds."""

    solution: Solution
    #: For each of the model's parameters, its position among those of this maximum.
    source: Ints
    #: ∓inf for the thresholds beyond the categories that are left, and otherwise 0.
    beyond: Floats

    def coef(self, model: Model) -> Floats:
        """±inf under separation, and NaN where the rows do not determine a coefficient."""
        coefficients, solution = model.coefficients, self.solution
        coef = coefficients.of(solution.params[self.source])
        if solution.separation:
            gradients = np.zeros((len(coef), len(solution.params)))
            np.add.at(gradients.T, self.source, coefficients.gradients().T)
            coef = in_the_limit(coef, gradients, solution.separation)
        coef[: len(self.beyond)] = np.where(self.beyond, self.beyond, coef[: len(self.beyond)])
        coef[coefficients.aliased | self._undetermined(model)] = np.nan
        return coef

    def _undetermined(self, model: Model) -> Bools:
        """The coefficients that move along a flat direction."""
        of, flat = model.coefficients.of, self.flat()
        if not flat.size:
            return np.zeros(len(model.coefficients), bool)
        probes = np.random.default_rng(0).normal(size=(len(self.source), 8))
        return np.asarray(np.abs(of(flat)).max(axis=1) > 1e-6 * np.abs(of(probes)).max(axis=1))

    def flat(self) -> Floats:
        """The model's parameters × the directions left open, as when a level has no rows."""
        solution = self.solution
        held = np.vstack([solution.held, solution.tight])
        # Across an edge, the likelihood may curve upwards, and that is no flat direction.
        information = solution.last_information
        if len(solution.tight):
            information = information.on_face(independent(held))
        information = information.stiffened(held)
        if not Inverse(information).singular:
            return np.zeros((len(self.source), 0))
        if information.leading is None or information.border is None:
            flat = split_space(information.dense)[1]
        else:
            explained = information.leading.solve(information.border)
            flat = split_space(information.dense - information.border.T @ explained)[1]
            flat = np.vstack([-explained @ flat, flat])
        return flat[self.source]


@np.errstate(all="ignore")
def replicate(model: Model, blocks: Sequence[Block]) -> Replicate:
    """Refit to other rows of the same design. It raises a ConvergenceError if that fails."""
    problem = model.objective.with_drift(None)
    start = model.params if model.status == "converged" else problem.start
    resampled = problem.on_rows(LocalBlocks(blocks))
    assert resampled, "An objective that allows resampling defines on_rows."
    problem = replace(resampled, start=start)
    source: Ints = np.arange(len(start))
    beyond = np.zeros(0)
    family, likelihood = model.family, problem.likelihood
    if family.latent and blocks[0].outcome.y.ndim == 1 and not likelihood.layout.has_specific:
        seen = np.sum([family.tally(block.outcome, None) for block in blocks], axis=0) > 0
        if not seen.all() and not len(problem.ties):
            problem, source, beyond = _without_empty_categories(problem, blocks, seen)
    return Replicate(problem.nearest_maximum(), source, beyond)


def _without_empty_categories(
    problem: Objective, blocks: Sequence[Block], seen: Bools
) -> tuple[Objective, Ints, Floats]:
    """At the maximum, the thresholds on the two sides of an empty category coincide."""
    family, layout = problem.likelihood.family, problem.likelihood.layout
    codes = np.cumsum(seen) - 1
    equations, lost = int(codes[-1]), int((~seen).sum())
    family = with_categories(family, equations + 1)
    layout = Layout.of({**layout.parts, CATEGORY: layout.category._replace(equations=equations)})
    others = np.arange(layout.shared.start, layout.size)
    start = problem.start[np.concatenate([np.flatnonzero(seen)[:-1], others + lost])]
    recoded = [b._replace(outcome=replace(b.outcome, y=codes[b.outcome.y])) for b in blocks]
    likelihood = Likelihood(family, layout)
    problem = replace(problem, likelihood=likelihood, blocks=LocalBlocks(recoded), start=start)
    source = np.concatenate([np.clip(codes[:-1], 0, equations - 1), others])
    return problem, source, np.select([codes[:-1] < 0, codes[:-1] == equations], [-np.inf, np.inf])


def with_categories(family: Family, count: int) -> Family:
    """An ordinal family for a response that has only this many of its categories."""
    if count < 2:
        raise ConvergenceError("The replicate has only one category.")
    assert family.response
    levels, values = family.response.levels[:count], np.arange(float(count))
    response = replace(family.response, levels=levels, values=values)
    return family.learn(response, lambda: np.ones(count))
