"""Each independent unit's score and information, for a sandwich that allows for leverage.

Everything here is in coordinates in which the whole information is the identity. A unit's own
information is then its leverage H, held as a root R with R′R = H, which has few rows.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, stacked
from glmkit.design.pieces import Indexed
from glmkit.design.sums import Sums
from glmkit.errors import LimitError
from glmkit.families.base import Family
from glmkit.families.slots import SHARED, Curvature, Predictors, Slot, product, weighted
from glmkit.frames import Blocks, LocalBlocks
from glmkit.model import Model
from glmkit.objectives.base import Units
from glmkit.variances.scores import GivenScores

#: The most numbers held for the clusters' roots.
MAX_ROOTS = 400_000_000
#: The width of a category that has k rows gives each an observed leverage of 1/k. That comes of
#: falling in it, and shrinks no residual, so it is cut down to this.
_MAX_WIDTH_LEVERAGE = 0.02
#: With more, a matrix product for each row is quicker than a loop over them all.
_FEW_SLOTS = 4
_BATCH_NUMBERS = 2**20
_LENGTHS = np.unique(np.ceil(1.25 ** np.arange(120)).astype(np.intp))


@dataclass(frozen=True, eq=False)
class Batch:
    """Units whose roots have the same shape."""

    #: Units × rows × coordinates.
    roots: Floats
    scores: Floats
    #: The variance of each score as a multiple of its information: its sampling weight, or 1.
    weights: Floats
    #: How many independent units each one stands for.
    copies: Floats
    #: The share of each score's variance that absorbed effects leave.
    kept: Floats


#: Adds a function's results over every batch.
Batches: TypeAlias = Callable[[Callable[[Batch], Sums]], Sums]


@dataclass(frozen=True)
class RowRoots:
    """Gives each row's root and score. It holds no rows."""

    family: Family
    predictors: Callable[[Block], Predictors]
    expected: bool
    sampled: bool
    #: The change in a block's predictors along each coordinate.
    moves: Sequence[Callable[[Block], Predictors]]

    @classmethod
    def of(cls, model: Model, coordinates: Floats) -> RowRoots:
        # The expected information of a categorical row involves every equation.
        expected = model.information == "expected" and not model.family.latent
        moves = [model.likelihood.along(direction) for direction in coordinates.T]
        return cls(model.family, model.predictors, expected, model.objective.sampled, moves)

    def chunks(self, block: Block) -> Iterator[Block]:
        slots = 3 if self.family.latent else len(self.family.equations) + 1
        return block._replace(origin=None).chunks(slots * len(self.moves) // 2)

    def factors(self, block: Block) -> tuple[list[Slot], Floats, Floats]:
        """The slots, each row's score in them, and its information's root: rank × slots × rows."""
        y, eta = block.outcome.y, self.predictors(block)
        _, score, curvature = self.family.derivatives(y, eta)
        slots, precision = sorted(score, key=SHARED.__ne__), block.outcome.precision
        curvature = self.family.expected_curvature(y, eta) if self.expected else curvature
        root = _cholesky(slots, curvature, block.rows)
        scores = weighted(precision, np.array([score[slot] for slot in slots]))
        return slots, scores, root if precision is None else root * np.sqrt(precision)

    def __call__(self, block: Block) -> Batch:
        slots, scores, root = self.factors(block)
        moves = np.empty((len(slots), len(self.moves), block.rows))
        for k, move in enumerate(self.moves):
            moved = move(block)
            for j, slot in enumerate(slots):
                moves[j, k] = moved.at(slot, block.outcome.y)
        ones = np.ones(block.rows)
        roots = np.einsum("ksn,spn->nkp", root, moves, optimize=len(slots) > _FEW_SLOTS)
        if self.family.latent and block.outcome.y.ndim == 1:
            width = roots[:, 1:]
            excess = np.einsum("nkp,nkp->n", width, width) / _MAX_WIDTH_LEVERAGE
            width /= np.sqrt(np.maximum(excess, 1.0))[:, None, None]
        return Batch(
            roots,
            np.einsum("sn,spn->np", scores, moves),
            weighted(block.outcome.weights if self.sampled else None, ones),
            weighted(block.freq, ones),
            ones,
        )


def _cholesky(slots: list[Slot], curvature: Curvature, rows: int) -> Floats:
    """Every row's factor at once. An observed curvature that is not positive is cut down until it
    is, and rows of the factor that are zero throughout are left out."""
    left = np.zeros((len(slots), len(slots), rows))
    for first, second, values in curvature:
        i, j = slots.index(first), slots.index(second)
        left[j, i] = left[i, j] = left[i, j] + values
    whole, factor = np.einsum("iin->in", left).copy(), []
    for j in range(len(slots)):
        if (real := left[j, j] > 1e-12 * np.abs(whole[j])).any():
            largest = np.sqrt(np.maximum(np.einsum("iin->in", left), 0))
            factor.append(np.where(real, left[j] / largest[j], 0.0).clip(-largest, largest))
            left -= factor[-1] * factor[-1][:, None]
    return np.array(factor or [left[0] * 0])


@dataclass(frozen=True)
class ScoreRoots:
    """Gives each row's root and score, where a score's outer product stands for information."""

    scores: GivenScores
    whitening: Floats

    def chunks(self, block: Block) -> Iterator[Block]:
        return iter([block])

    def __call__(self, block: Block) -> Batch:
        scores, ones = (
            weighted(block.outcome.precision, self.scores.given(block)).T,
            np.ones(block.rows),
        )
        return Batch(
            (scores @ self.whitening)[:, None], scores, ones, weighted(block.freq, ones), ones
        )


def roots_of(model: Model, coordinates: Floats, given: GivenScores | None) -> RowRoots | ScoreRoots:
    if given is None:
        return RowRoots.of(model, coordinates)
    scores = given.along(coordinates.T)
    squares = model.blocks.sum(lambda b: scores.squares(b, product(b.weights, b.outcome.precision)))
    return ScoreRoots(scores, _whitening(scores.matrix(squares)))


def _whitening(squares: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(squares)
    real = sizes > 1e-14 * sizes.max(initial=0)
    return np.asarray(axes[:, real] / np.sqrt(sizes[real]) @ axes[:, real].T)


def of_rows(model: Model, roots: RowRoots | ScoreRoots) -> Batches:
    """Every row is a unit. Their roots are made again for each sum, and never gathered."""
    blocks = model.blocks
    absorbed = cast(RowRoots, roots)
    levels = _level_information(absorbed, blocks) if model.likelihood.lead else []

    def batch(block: Block) -> Batch:
        rows = roots(block)
        if not levels:
            return rows
        own = absorbed.factors(block)[2][0, 0] ** 2
        shares = [own / total[g.codes] for total, g in zip(levels, block.groups, strict=True)]
        return replace(rows, kept=np.prod(1 - np.array(shares), axis=0))

    def total(function: Callable[[Batch], Sums], block: Block) -> Sums:
        return reduce(operator.add, (function(batch(chunk)) for chunk in roots.chunks(block)))

    return lambda function: blocks.sum(partial(total, function))


def of_clusters(
    model: Model, roots: RowRoots | ScoreRoots, coded: Blocks[tuple[Block, Ints]]
) -> Batches:
    def gathered(pair: tuple[Block, Ints]) -> _Gathered:
        chunks = list(roots.chunks(pair[0]))
        codes = np.split(pair[1], np.cumsum([chunk.rows for chunk in chunks[:-1]], dtype=np.intp))
        return reduce(_Gathered.merge, map(_Gathered.of, codes, map(roots, chunks)))

    kept = _kept_by_effects(cast(RowRoots, roots), coded) if model.likelihood.lead else None
    return coded.reduce(gathered, _Gathered.merge).batches(kept)


def of_units(units: Units, coordinates: Floats, owners: Ints | None) -> Batches:
    """The objective's own units, or the clusters that own them."""

    def batch(members: Ints, scores: Floats, roots: Floats) -> tuple[Ints, Batch]:
        return members, Batch(_shortened(roots), scores, *np.ones((3, len(members))))

    batches: Blocks[tuple[Ints, Batch]]
    if units.roots is None:
        # The scores' outer products then stand in for the information.
        scores = units.scores @ coordinates
        whitened = scores @ _whitening(scores.T @ scores)
        batches = LocalBlocks([batch(np.arange(len(scores)), scores, whitened[:, None])])
    else:
        batches = units.roots().split(
            lambda own: [batch(own.members, own.scores @ coordinates, own.roots @ coordinates)]
        )
    if owners is None:
        return lambda function: batches.sum(lambda pair: function(pair[1]))
    gathered = batches.reduce(lambda pair: _Gathered.of(owners[pair[0]], pair[1]), _Gathered.merge)
    return gathered.batches(None)


def _level_information(roots: RowRoots, blocks: Blocks[Block]) -> list[Floats]:
    """That of each level of each absorbed factor."""

    def totals(block: Block) -> Sums:
        information = weighted(block.freq, roots.factors(block)[2][0, 0] ** 2)
        return Sums(enumerate(group.totals(information) for group in block.groups))

    return [np.maximum(total, 1e-300) for total in blocks.sum(totals).values()]


def _kept_by_effects(roots: RowRoots, coded: Blocks[tuple[Block, Ints]]) -> Floats:
    """An effect that reaches beyond a cluster takes up some of its score. One within takes none."""
    blocks, codes = coded.map(lambda pair: pair[0]), np.concatenate(coded.collect(lambda p: p[1]))
    root = stacked(blocks, lambda block: roots.factors(block)[2][0, 0])
    freq = stacked(blocks, lambda block: block.freq)
    columns = stacked(blocks, lambda block: roots(block).roots[:, 0].T)
    whole = np.bincount(codes, weighted(freq, (columns**2).sum(axis=0)))
    kept = np.ones(len(whole))
    for k, information in enumerate(_level_information(roots, blocks)):
        levels = np.concatenate([groups[k].codes for groups in blocks.collect(lambda b: b.groups)])
        cells, keys = pd.factorize(codes * len(information) + levels)
        sums = Indexed(cells, len(keys)).totals(columns * weighted(freq, root))
        taken = (sums**2).sum(axis=0) / information[keys % len(information)]
        kept *= 1 - np.bincount(keys // len(information), taken) / np.maximum(whole, 1e-300)
    return kept


class _Gathered(NamedTuple):
    """Rows of roots, and totals, by cluster, from blocks in any order."""

    #: Pairs of clusters and rows.
    roots: list[tuple[Ints, Floats]]
    #: Pairs of clusters and rows: a part of the score, and of the trace times the weight.
    totals: list[tuple[Ints, Floats]]
    numbers: int
    #: How many there were when they were last compressed.
    compressed: int = 0

    @classmethod
    def of(cls, codes: Ints, batch: Batch) -> _Gathered:
        count, rank, size = batch.roots.shape
        # Rows are gathered by cluster, so each must be contiguous.
        roots = np.multiply(batch.roots, np.sqrt(batch.copies)[:, None, None], order="C")
        own = np.empty((count, size + 1))
        np.multiply(batch.scores, batch.copies[:, None], out=own[:, :-1])
        own[:, -1] = np.einsum("nkp,nkp->n", roots, roots) * batch.weights
        totals = _summed([(codes, own)])
        return cls([(codes.repeat(rank), roots.reshape(count * rank, size))], [totals], roots.size)

    def merge(self, other: _Gathered) -> _Gathered:
        both = _Gathered(*map(operator.add, self, other))
        # Waiting until the size has doubled keeps the cost linear.
        if both.numbers < max(2 * both.compressed, 4 * _BATCH_NUMBERS):
            return both
        roots, totals = both.roots, _summed(both.totals)
        if 2 * totals[1].size * totals[1].shape[1] < both.numbers:
            roots = [(own.repeat(r.shape[1]), np.concatenate(r)) for own, r in both._by_length()]
        if (numbers := sum(rows.size for _, rows in roots)) > MAX_ROOTS:
            raise LimitError(
                f"The correction for leverage holds up to {MAX_ROOTS:,} numbers, and these "
                'clusters and coefficients need more. With so many, robust("HC1") serves as well.'
            )
        return _Gathered(roots, [totals], numbers, numbers)

    def _by_length(self) -> Iterator[tuple[Ints, Floats]]:
        """Clusters, and their roots with no more rows than coordinates."""
        codes, table = map(np.concatenate, zip(*self.roots, strict=True))
        order, sizes, size = np.argsort(codes, kind="stable"), np.bincount(codes), len(table.T)
        # Rows of zeros bring clusters to a few common lengths, or on small data to one.
        starts, lengths = sizes.cumsum() - sizes, _LENGTHS[_LENGTHS.searchsorted(sizes)]
        if len(sizes) * sizes.max(initial=0) * size < 2**16:
            lengths[:] = sizes.max(initial=0)
        for length in np.unique(lengths[sizes > 0]):
            alike = np.flatnonzero((lengths == length) & (sizes > 0))
            places = np.arange(sizes[alike].max())
            parts = min(len(alike), len(alike) * length * size // _BATCH_NUMBERS + 1)
            for own in np.array_split(alike, parts):
                real = places < sizes[own, None]
                rows = table.take(order[starts[own, None] + places * real], axis=0)
                rows[~real] = 0.0
                yield own, _shortened(rows)

    def batches(self, kept: Floats | None) -> Batches:
        batches, (present, totals) = [], _summed(self.totals)
        positions = np.empty(present.max() + 1, np.intp)
        positions[present] = np.arange(len(present))
        for own, roots in self._by_length():
            sums, ones = totals[positions[own]], np.ones(len(own))
            weights = sums[:, -1] / np.maximum(np.einsum("nkp,nkp->n", roots, roots), 1e-300)
            batches.append(
                Batch(roots, sums[:, :-1], weights, ones, ones if kept is None else kept[own])
            )
        return _over(batches)


def _over(batches: Sequence[Batch]) -> Batches:
    return lambda function: reduce(operator.add, map(function, batches))


def _summed(parts: Sequence[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    """The clusters present, and the total of each one's rows."""
    codes, tables = map(np.concatenate, zip(*parts, strict=True))
    codes, present = pd.factorize(codes)
    entries = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return present, sparse.csc_array(entries, (len(present), len(codes))) @ tables


def _shortened(roots: Floats) -> Floats:
    """Roots of the same leverages, with no more rows than columns."""
    if not roots.shape[1] > (size := roots.shape[2]) > 0:
        return roots
    products = roots.mT @ roots
    floor = 1e-13 * products.trace(axis1=1, axis2=2) + 1e-300
    return np.asarray(np.linalg.cholesky(products + floor[:, None, None] * np.eye(size)).mT)
