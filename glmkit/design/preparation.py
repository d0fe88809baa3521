"""From a learnt formula and its rows to blocks of a design of full rank."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.basis import Design, Ranges, first_design
from glmkit.design.encoder import BLOCK_ROWS, Encoder, runs, term_codings, with_response
from glmkit.design.layout import Layout
from glmkit.design.likelihood import Block
from glmkit.design.rank import full_rank, hides_columns, is_strong
from glmkit.design.storage import TermCoding
from glmkit.design.sums import Sums
from glmkit.errors import DataError, LimitError
from glmkit.families.base import Family, Start
from glmkit.formula import Counts, ModelFrame, Spec
from glmkit.frames import Blocks

#: The most coefficients whose information is held as a dense matrix.
MAX_COEFFICIENTS = 5_000
#: The most categories in a family whose rows involve every equation.
MAX_CATEGORIES = 250

#: With fewer numbers than this in a pass, a second thread only gets in the way.
_THREADED_FROM = 800_000
#: A sample saves time from this many rows on, if it has enough of them for each coefficient.
#: A numeric column needs half as many as a level, which may be rare.
_SAMPLED_FROM = 40_000
_SAMPLE_ROWS_PER_COEFFICIENT = 50
_LARGEST_SAMPLE = 250_000
_NEIGHBOURS = 4
#: On Dask, a shard of the sample has about this many rows × coefficients.
_SHARD_NUMBERS = 10_000_000
#: A sample's extremes scale each column to within ±1. A mean square above this means outliers.
_MISSED_OUTLIERS = 10.0


class Prepared(NamedTuple):
    encoder: Encoder
    blocks: Blocks[Block]
    #: Some of the rows, if there are enough for a first fit to them to save time.
    sample: Blocks[Block] | None
    #: The constant predictors from which the fit starts.
    constants: Start
    #: The number of rows, each counted `freq` times.
    nobs: int
    #: Whether the weights are sampling weights, under which there is no likelihood.
    sampled: bool = False


def prepare(
    spec: Spec,
    frames: Blocks[ModelFrame],
    family: Family,
    given: Design | None = None,
    *,
    sampling: bool = True,
) -> Prepared:
    """Learn the response and a design of full rank, unless one is given, and build the blocks."""
    if spec.response.kind == "counts":
        spec, frames = _without_empty_counts(spec, frames)
    levels = len(spec.response.levels)
    family = family.learn(
        spec.response, lambda: frames.sparingly().sum(partial(_level_totals, levels))
    )
    terms = term_codings(spec, family)
    equations, rows = len(family.equations), spec.rows_used
    size = _check_size(spec, terms, family)

    numeric = sum(term.width for term in terms if not term.factors)
    needed = _SAMPLE_ROWS_PER_COEFFICIENT * (size + equations - numeric // 2)
    step = _sample_step(rows, needed, family) if sampling and not spec.absorbed else 0
    sampled, tally = _drawn(spec, frames, family, step, size) if step else (None, None)
    ranges = (sampled or frames).reduce(partial(_ranges, spec, 8 if step else 1), Ranges.merge)
    if sampled and ranges.constant.any():
        # The rows sampled missed the rare values of a column, which are what set its scale.
        ranges = frames.reduce(partial(_ranges, spec, 1), Ranges.merge)
    design = given or first_design(
        terms, ranges, rows, absorbing=bool(spec.absorbed or spec.has_baseline)
    )
    encoder = Encoder(spec, family, design)
    blocks = _built(encoder, frames, rows)
    sample = _built(encoder, sampled, rows // step) if sampled else None
    tame = tally is not None and _is_tame(tally, ranges, rows)
    if sample and not tame and _has_outliers(design, blocks, rows):
        return prepare(spec, frames, family, given, sampling=False)
    if not given and not is_strong(design, sample or blocks):
        design = full_rank(whole := design, blocks, rows)
        if hides_columns(whole, design, blocks):
            name = [name for term in spec.terms for name in term.columns][whole.bulk.argmin()]
            raise DataError(
                f"{name} has a value so far from the rest that they are lost in its rounding "
                "error. Look for a code for a missing value, such as 9999999, and recode it."
            )
        encoder = replace(encoder, design=design)
        if design.residuals:
            blocks = blocks.map(design.completed)
            sample = sample and sample.map(design.completed)

    totals = tally["totals"] if tally else blocks.sum(partial(_totals, family))
    start, mean_offset = family.start(totals[2:]), totals[1] / rows
    start = start._replace(shared=start.shared - mean_offset, category=start.category + mean_offset)
    if start.unit != family.unit:
        encoder = replace(encoder, family=replace(family, unit=start.unit))
    if start.unit != 1 and (varying := {each.name for each in family.predictors if each.formula}):
        encoder = replace(encoder, design=given or design.in_units(start.unit))
        named = {k: v * start.unit if k in varying else v for k, v in start.named.items()}
        start = start._replace(named=named)
    return Prepared(encoder, blocks, sample, start, int(totals[0]))


def start_vector(layout: Layout, start: Start) -> Floats:
    """The parameters with the intercepts, which lead their parts, and zero slopes."""
    params, category = np.zeros(layout.size), layout.category
    if category.size:
        params[: category.stop : category.size] = start.category
    elif layout.shared.size:
        params[layout.shared.start] = start.shared
    for name, part in layout.named.items():
        params[part.start : part.stop][:1] = start.named.get(name, 0.0)
    return params


def _check_size(spec: Spec, terms: list[TermCoding], family: Family) -> int:
    """The number of coefficients other than banded thresholds, if that is within the limits."""
    equations = len(family.equations)
    sizes = [t.coding.shape[1] * (equations if t.part == 0 else 1) for t in terms]
    specific = any(t.part == 0 and not t.is_intercept for t in terms)
    if family.latent and not family.grouped and not specific:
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


def _sample_step(rows: int, needed: int, family: Family) -> int:
    """One row in how many makes a useful sample, or 0 if none does."""
    # Least squares needs no start, so its sample has only to show that the design has full rank.
    share = min(rows // (64 if family.least_squares else 16), _LARGEST_SAMPLE)
    wanted = max(share, needed, 8000)
    return rows // wanted if rows >= _SAMPLED_FROM and rows >= 4 * wanted else 0


def _built(encoder: Encoder, frames: Blocks[ModelFrame], rows: int) -> Blocks[Block]:
    numbers = rows * encoder.design.storage.dense_columns
    return (frames.threaded() if numbers >= _THREADED_FROM else frames).split(encoder.blocks)


def _drawn(
    spec: Spec, frames: Blocks[ModelFrame], family: Family, step: int, size: int
) -> tuple[Blocks[ModelFrame], Sums | None]:
    """A sample. On Dask, the one reading that draws it also gives a tally of all the rows, and it
    goes to a few shards, since a pass costs a task for each."""
    if frames.in_memory:
        return frames.split(partial(_every, step)), None
    count = spec.rows_used // step * size // _SHARD_NUMBERS + 1

    def drawn(rows: ModelFrame) -> tuple[ModelFrame, Sums]:
        tally = reduce(add, (_tally(spec, family, run) for run, _ in runs(rows, BLOCK_ROWS)))
        return rows.slice(_positions(step, rows.nrows)).copied(), tally

    pairs = frames.map(drawn).in_fewer(count)
    return pairs.map(lambda pair: pair[0]), pairs.sum(lambda pair: pair[1])


def _tally(spec: Spec, family: Family, rows: ModelFrame) -> Sums:
    """`_totals`, and the sum and the sum of squares of each numeric value of each term."""
    values = [value for term in spec.encode(rows) for value in term.values]
    offset = None if rows.offset is None else rows.offset * family.offset_sign
    totals = _totals(family, with_response(family, rows, Block([], rows.nrows, offset)))
    sums, squares = np.reshape([(value.sum(), value @ value) for value in values], (-1, 2)).T
    return Sums(totals=totals, sums=sums, squares=squares)


def _is_tame(tally: Sums, ranges: Ranges, rows: int) -> bool:
    """Whether, even allowing for rounding, no value's mean square is beyond the sample's range."""
    middles, half_widths = ranges.middles, (ranges.highs - ranges.lows) / 2
    squares = (1 + 1e-12) * tally["squares"] - 2 * middles * tally["sums"] + rows * middles**2
    return bool((squares <= rows * half_widths**2)[~ranges.constant].all())


def _has_outliers(design: Design, blocks: Blocks[Block], rows: int) -> bool:
    """Whether some rows lie so far beyond the sample that it misjudged the design."""
    squares = blocks.sum(lambda block: np.concatenate([piece.squares() for piece in block.pieces]))
    scales = np.concatenate([np.abs(m).max(axis=1, initial=0) for m in design.maps])
    return bool((squares * scales**2 > _MISSED_OUTLIERS * rows).any())


def _every(step: int, rows: ModelFrame) -> list[ModelFrame]:
    """The sample comes in halves, for two threads."""
    return [rows.slice(half) for half in np.array_split(_positions(step, rows.nrows), 2)]


def _positions(step: int, rows: int) -> Ints:
    """A few neighbours at random from each stretch, which sorted or periodic data cannot mislead.

    Neighbours share a line of the cache, so they are read for the price of one.
    """
    stretches = rows // (step * _NEIGHBOURS)
    chosen = step * np.arange(stretches) + np.random.default_rng(0).integers(step, size=stretches)
    return np.ravel(_NEIGHBOURS * chosen[:, None] + np.arange(_NEIGHBOURS))


def _ranges(spec: Spec, step: int, rows: ModelFrame) -> Ranges:
    some = runs(rows if step == 1 else rows.slice(slice(None, None, step)), BLOCK_ROWS // 16)
    return reduce(Ranges.merge, (Ranges.of(spec.encode(run), run.nrows) for run, _ in some))


def _level_totals(levels: int, rows: ModelFrame) -> Floats:
    response: Any = rows.response
    if isinstance(response, Counts):
        return np.asarray(np.abs(response.columns).sum(axis=1))
    totals = np.zeros(levels)
    for first in range(0, rows.nrows, BLOCK_ROWS):
        totals += np.bincount(response.codes[first : first + BLOCK_ROWS], minlength=levels)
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
