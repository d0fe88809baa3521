"""From a learnt formula and its rows to a problem for the engine."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Bools, Floats
from glmkit.engine.design.basis import Design, Encoded, Survey, first_design
from glmkit.engine.design.layout import Layout, Reporting
from glmkit.engine.design.pieces import Indexed
from glmkit.engine.design.rank import full_rank, is_strong
from glmkit.engine.design.storage import CellRecipe, TermCoding
from glmkit.engine.information import Inverse
from glmkit.engine.likelihood import Block, Likelihood
from glmkit.engine.problem import Problem
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.families.base import Family, Start
from glmkit.families.slots import SHARED, Part, product
from glmkit.formula import Counts, ModelFrame, Spec, Term
from glmkit.frames import Blocks

#: The most coefficients whose information is held as a dense matrix.
MAX_COEFFICIENTS = 5_000
#: The most categories in a family whose rows involve every equation.
MAX_CATEGORIES = 250

_BLOCK_ROWS = 2**15
_BLOCK_NUMBERS = 2**20
#: With fewer dense columns than this, a second thread only gets in the way.
_THREADED_FROM = 8
#: A sample saves time from this many rows on, if it has enough of them for each coefficient.
#: A numeric column needs half as many as a level, which may be rare.
_SAMPLED_FROM = 40_000
_SAMPLE_ROWS_PER_COEFFICIENT = 50
_LARGEST_SAMPLE = 250_000
_NEIGHBOURS = 4
#: A sample's extremes scale each column to within ±1. A mean square above this means outliers.
_MISSED_OUTLIERS = 10.0


@dataclass(frozen=True)
class Encoder:
    """Turns rows into blocks for the engine, the same way in fitting and in prediction."""

    spec: Spec
    family: Family
    design: Design
    block_rows: int

    def predictors(self, rows: ModelFrame, room: Floats | None = None) -> Block:
        """A block with no response."""
        offset, factors = rows.offset, rows.groups if self.spec.absorbed else {}
        groups = [Indexed(factors[name].codes, factors[name].count) for name in self.spec.absorbed]
        block = Block(
            self.design.storage.build(self.spec.encode(rows), rows.nrows, room),
            rows.nrows,
            None if offset is None else offset * self.family.offset_sign,
            origin=rows,
            groups=sorted(groups, key=lambda group: -group.size),
        )
        return self.design.completed(block)

    def estimable(self, block: Block) -> Bools:
        """The new rows whose predictions do not depend on which aliased columns gave way."""
        estimable = np.ones(block.rows, bool)
        for combinations in self.design.vanishing:
            estimable &= (np.abs(combinations.values(block)) < 1e-6).all(axis=0)
        return estimable

    def block(self, rows: ModelFrame, first: int = 0, room: Floats | None = None) -> Block:
        outcome, freq = self.family.code(rows.response, _copy(rows.weights)), _copy(rows.freq)
        weights = product(outcome.precision, freq)
        return self.predictors(rows, room)._replace(
            outcome=outcome, weights=weights, freq=freq, first=first
        )

    def windows(self, rows: ModelFrame) -> Iterator[tuple[ModelFrame, int]]:
        """One or more runs of rows that fit the processor's cache, and where each starts."""
        return _runs(rows, self.block_rows)

    def blocks(self, rows: ModelFrame) -> Iterator[Block]:
        # One allocation for them all gets huge pages, and so far fewer page faults.
        width = self.design.storage.dense_columns
        room = np.empty(width * rows.nrows)
        for run, first in self.windows(rows):
            own = room[width * first : width * (first + run.nrows)]
            yield self.block(run, first, own.reshape(width, run.nrows))


class Prepared(NamedTuple):
    encoder: Encoder
    problem: Problem
    reporting: Reporting
    #: The constant predictors from which the fit starts.
    start: Start
    #: The number of rows, each counted `freq` times.
    nobs: int


def prepare(
    spec: Spec, frames: Blocks[ModelFrame], family: Family, *, sampling: bool = True
) -> Prepared:
    """Learn the response and a design of full rank, and build the blocks."""
    if spec.response.kind == "counts":
        spec, frames = _without_empty_counts(spec, frames)
    levels = len(spec.response.levels)
    family = family.learn(spec.response, lambda: frames.sum(partial(_level_totals, levels)))
    terms = [_coding(spec, term, family) for term in spec.terms]
    equations, rows = len(family.equations), spec.rows_used
    size = _check_size(spec, terms, family)

    numeric = sum(term.width for term in terms if not term.factors)
    needed = _SAMPLE_ROWS_PER_COEFFICIENT * (size + equations - numeric // 2)
    step = _sample_step(rows, needed, family) if sampling and not spec.absorbed else 0
    sampled = frames.map(partial(_every, step)) if step else None
    survey = (sampled or frames).reduce(partial(_survey, spec, 8 if step else 1), Survey.merge)
    if sampled and survey.steady.any():
        # The rows surveyed missed the rare values of a column, which are what set its scale.
        survey = frames.reduce(partial(_survey, spec, 1), Survey.merge)
    design = first_design(terms, survey, rows, absorbing=bool(spec.absorbed))
    encoder = Encoder(spec, family, design, _block_rows(spec, design, family))
    blocks = frames.split(encoder.blocks)
    sample = sampled.split(encoder.blocks) if sampled else None
    if design.storage.dense_columns >= _THREADED_FROM:
        blocks, sample = blocks.threaded(), sample and sample.threaded()
    if sample and _has_outliers(design, blocks, rows):
        return prepare(spec, frames, family, sampling=False)
    if not is_strong(design, sample or blocks):
        design = full_rank(design, blocks, rows)
        encoder = replace(encoder, design=design)
        if design.residuals:
            blocks = blocks.map(design.completed)
            sample = sample and sample.map(design.completed)

    layout, reporting = design.arrange(
        equations, family.slope_signs, ancillary=family.ancillary is not None
    )
    totals = blocks.sum(partial(_totals, family))
    start, mean_offset = family.start(totals[2:]), totals[1] / rows
    start = start._replace(shared=start.shared - mean_offset, category=start.category + mean_offset)
    if start.unit != family.unit:
        encoder = replace(encoder, family=replace(family, unit=start.unit))
    likelihood = Likelihood(encoder.family, layout)
    problem = Problem(likelihood, blocks, rows, start_vector(layout, start), start.unit)
    if not spec.has_intercept and not equations and not spec.absorbed and not spec.strata:
        problem = replace(problem, start=_projected_start(problem, start))
    if sample:
        thinned = replace(problem, blocks=sample, rows=sample.sum(lambda block: block.rows))
        problem = replace(problem, sample=thinned)
    return Prepared(encoder, problem, reporting, start, int(totals[0]))


def start_vector(layout: Layout, start: Start) -> Floats:
    """θ with the intercepts, which lead their parts, and zero slopes."""
    theta, (category, shared, scale) = np.zeros(layout.size), layout.parts
    if category.size:
        theta[: category.stop : category.size] = start.category
    elif shared.size:
        theta[shared.start] = start.shared
    theta[scale.positions()] = start.scale
    return theta


def _projected_start(problem: Problem, start: Start) -> Floats:
    """With no intercept, the slopes that come nearest to the constant start."""
    likelihood = problem.likelihood

    def products(block: Block) -> Any:
        return likelihood.second_sums(block, [(SHARED, SHARED, np.ones(block.rows))], None)

    sums = problem.blocks.sum(lambda b: likelihood.first_sums(b, {SHARED: np.ones(b.rows)}, None))
    gram = likelihood.matrix(problem.blocks.sum(products))
    shared, theta = likelihood.layout.parts[Part.SHARED].positions(), problem.start.copy()
    theta[shared] = start.shared * Inverse(gram).solve(likelihood.vector(sums))[shared]
    return theta


def part_of(term: Term, family: Family) -> Part:
    """The part of the model to which a term's coefficients belong."""
    if term.role == "scale":
        return Part.SCALE
    by_category = term.role == "specific" or family.all_specific or not term.variables
    return Part.CATEGORY if by_category and family.categorical else Part.SHARED


def _coding(spec: Spec, term: Term, family: Family) -> TermCoding:
    if term.role == "specific" and not family.categorical:
        raise FormulaError(
            f"cs({term.label}) asks for category-specific slopes, which the {family.name} family "
            "does not have. Use an ordinal family such as cumulative, or remove cs()."
        )
    factors = tuple((name, spec.factors["predictor", name].count) for name in term.factors)
    return TermCoding(part_of(term, family), factors, term.width, term.coding)


def _check_size(spec: Spec, terms: list[TermCoding], family: Family) -> int:
    """The number of coefficients other than banded thresholds, if that is within the limits."""
    equations = len(family.equations)
    sizes = [t.coding.shape[1] * (equations if t.part == Part.CATEGORY else 1) for t in terms]
    specific = any(t.part == Part.CATEGORY and not t.is_intercept for t in terms)
    if family.windowed and not family.grouped and not specific:
        return sum(sizes) - equations
    if equations >= MAX_CATEGORIES:
        raise LimitError(
            f"{spec.response.name} has {equations + 1:,} categories, and this model allows "
            f"{MAX_CATEGORIES}. Group them, or use the cumulative family with parallel slopes, "
            "which has no limit."
        )
    if sum(sizes) > MAX_COEFFICIENTS:
        raise LimitError(
            f"The model has {sum(sizes):,} coefficients, {max(sizes):,} of them for "
            f"{spec.terms[int(np.argmax(sizes))].label}, and the limit is {MAX_COEFFICIENTS:,}. "
            "Merge levels, or let that term's slopes be shared."
        )
    return sum(sizes)


def _block_rows(spec: Spec, design: Design, family: Family) -> int:
    """Short enough for the cache, and long enough to outweigh the totals that a block returns."""
    equations = len(family.equations)
    dense = design.storage.dense_columns
    cells = sorted(
        (r.size for r in design.storage.recipes if isinstance(r, CellRecipe)), reverse=True
    )
    tables = equations if not family.windowed or (design.parts == Part.CATEGORY).sum() > 1 else 0
    cached = min(_BLOCK_ROWS, _BLOCK_NUMBERS // max(dense, 8 * tables, 1))
    if spec.absorbed:
        cells = sorted((spec.factors["group", name].count for name in spec.absorbed), reverse=True)
        return max(cached, 8 * cells[0], min(int(np.prod(cells[:2])), spec.rows_used) // 2)
    return max(cached, 2048, 4 * dense, 4 * equations, 2 * sum(cells), math.prod(cells[:2]) // 2)


def _sample_step(rows: int, needed: int, family: Family) -> int:
    """One row in how many makes a useful sample, or 0 if none does."""
    # Least squares needs no start, so its sample has only to show that the design has full rank.
    share = min(rows // (64 if family.least_squares else 16), _LARGEST_SAMPLE)
    wanted = max(share, needed, 8000)
    return rows // wanted if rows >= _SAMPLED_FROM and rows >= 4 * wanted else 0


def _has_outliers(design: Design, blocks: Blocks[Block], rows: int) -> bool:
    """Whether some rows lie so far beyond the sample that it misjudged the design."""
    squares = blocks.sum(lambda block: np.concatenate([piece.squares() for piece in block.pieces]))
    scales = np.concatenate([np.abs(m).max(axis=1, initial=0) for m in design.maps])
    return bool((squares * scales**2 > _MISSED_OUTLIERS * rows).any())


def _every(step: int, rows: ModelFrame) -> ModelFrame:
    """A few neighbours at random from each stretch, which sorted or periodic data cannot mislead.

    Neighbours share a line of the cache, so they are read for the price of one.
    """
    stretches = rows.nrows // (step * _NEIGHBOURS)
    chosen = step * np.arange(stretches) + np.random.default_rng(0).integers(step, size=stretches)
    return rows.slice((_NEIGHBOURS * chosen[:, None] + np.arange(_NEIGHBOURS)).ravel())


def _runs(rows: ModelFrame, longest: int) -> Iterator[tuple[ModelFrame, int]]:
    if rows.nrows <= longest:
        yield rows, 0
        return
    length = -(rows.nrows // -math.ceil(rows.nrows / longest))
    for first in range(0, rows.nrows, length):
        yield rows.slice(slice(first, first + length)), first


def _survey(spec: Spec, step: int, rows: ModelFrame) -> Survey:
    runs = _runs(rows if step == 1 else rows.slice(slice(None, None, step)), _BLOCK_ROWS // 4)
    return reduce(Survey.merge, (Survey.of(_encoded(spec, run)) for run, _ in runs))


def _encoded(spec: Spec, rows: ModelFrame) -> Encoded:
    return Encoded(spec.encode(rows), rows.nrows)


def _copy(values: Floats | None) -> Floats | None:
    return None if values is None else np.array(values)


def _level_totals(levels: int, rows: ModelFrame) -> Floats:
    response: Any = rows.response
    if isinstance(response, Counts):
        return np.asarray(np.abs(response.columns).sum(axis=1))
    totals = np.zeros(levels)
    for first in range(0, rows.nrows, 8 * _BLOCK_ROWS):
        totals += np.bincount(response.codes[first : first + 8 * _BLOCK_ROWS], minlength=levels)
    return totals


def _totals(family: Family, block: Block) -> Floats:
    nobs = block.rows if block.freq is None else block.freq.sum()
    offset = 0.0 if block.offset is None else block.offset.sum()
    return np.concatenate([[nobs, offset], family.tally(block.outcome, block.weights)])


def _without_empty_counts(
    spec: Spec, frames: Blocks[ModelFrame]
) -> tuple[Spec, Blocks[ModelFrame]]:
    """A row of counts that are all zero has no weight."""

    def with_counts(rows: ModelFrame) -> ModelFrame:
        response = rows.response
        assert isinstance(response, Counts)
        counted = response.columns.any(axis=0)
        return rows if counted.all() else rows.slice(np.flatnonzero(counted))

    frames = frames.map(with_counts)
    used = frames.sum(lambda rows: rows.nrows)
    if not used:
        raise DataError(
            f"Every count in {spec.response.name} is zero, so there are no rows to fit."
        )
    if used == spec.rows_used:
        return spec, frames
    empty = spec.dropped.get("zero weight", 0) + spec.rows_used - used
    return replace(spec, rows_used=used, dropped={**spec.dropped, "zero weight": empty}), frames
