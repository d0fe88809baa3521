"""Each independent unit's score and information, for a sandwich that allows for leverage.

Everything here is in coordinates in which the whole information is the identity. A unit's own
information is then its leverage H, held as a root R with R′R = H, which has few rows.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, stacked
from glmkit.design.pieces import Indexed
from glmkit.design.sums import Sums
from glmkit.errors import LimitError
from glmkit.families.base import Family
from glmkit.families.slots import Curvature, Predictors, Slot, weighted
from glmkit.frames import Blocks
from glmkit.model import Model
from glmkit.objectives.base import Units

#: The most numbers held for the clusters' roots.
MAX_ROOTS = 400_000_000
_BATCH_NUMBERS = 2**20
_LENGTHS = np.unique(np.ceil(1.25 ** np.arange(120)).astype(np.intp))


class Batch(NamedTuple):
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
        slots, precision = list(score), block.outcome.precision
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
        return Batch(
            np.einsum("ksn,spn->nkp", root, moves),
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


def of_rows(model: Model, coordinates: Floats) -> Batches:
    """Every row is a unit. Their roots are made again for each sum, and never gathered."""
    roots, blocks = RowRoots.of(model, coordinates), model.blocks
    levels = _level_information(roots, blocks) if model.likelihood.lead else []

    def batch(block: Block) -> Batch:
        rows = roots(block)
        if not levels:
            return rows
        own = roots.factors(block)[2][0, 0] ** 2
        shares = [own / total[g.codes] for total, g in zip(levels, block.groups, strict=True)]
        return rows._replace(kept=np.prod(1 - np.array(shares), axis=0))

    def total(function: Callable[[Batch], Sums], block: Block) -> Sums:
        return reduce(operator.add, (function(batch(chunk)) for chunk in roots.chunks(block)))

    return lambda function: blocks.sum(partial(total, function))


def of_clusters(model: Model, coordinates: Floats, coded: Blocks[tuple[Block, Ints]]) -> Batches:
    roots = RowRoots.of(model, coordinates)

    def gathered(pair: tuple[Block, Ints]) -> _Gathered:
        block = pair[0]._replace(positions=pair[1])
        parts = (_Gathered.of(c.positions, roots(c)) for c in roots.chunks(block))
        return reduce(_Gathered.merge, parts)

    kept = _kept_by_effects(roots, coded) if model.likelihood.lead else None
    return coded.reduce(gathered, _Gathered.merge).batches(kept)


def of_units(units: Units, coordinates: Floats, owners: Ints) -> Batches:
    """The objective's own units, in the clusters that own them."""
    scores = units.scores @ coordinates
    if units.roots is None:
        # The scores' outer products then stand in for the information.
        sizes, axes = np.linalg.eigh(scores.T @ scores)
        real = sizes > 1e-14 * sizes.max(initial=0)
        whitened = scores @ (axes[:, real] / np.sqrt(sizes[real]) @ axes[:, real].T)
        roots: Iterable[tuple[Ints, Floats]] = [(np.arange(len(scores)), whitened[:, None])]
    else:
        roots = ((members, root @ coordinates) for members, root in units.roots())
    parts = (
        _Gathered.of(owners[members], Batch(root, scores[members], *np.ones((3, len(members)))))
        for members, root in roots
    )
    return reduce(_Gathered.merge, parts).batches(None)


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
    """Rows of roots by cluster, from blocks in any order."""

    codes: list[Ints]
    #: A root's row, and its parts of the cluster's score and of its trace times its weight.
    tables: list[Floats]
    numbers: int
    #: How many there were after the last compression.
    compressed: int = 0

    @classmethod
    def of(cls, codes: Ints | None, batch: Batch) -> _Gathered:
        assert codes is not None
        count, rank, size = batch.roots.shape
        table = np.zeros((count, rank, 2 * size + 1))
        roots = np.multiply(
            batch.roots, np.sqrt(batch.copies)[:, None, None], out=table[..., :size]
        )
        table[:, 0, size:-1] = batch.scores * batch.copies[:, None]
        table[:, 0, -1] = np.einsum("nkp,nkp->n", roots, roots) * batch.weights
        return cls([codes.repeat(rank)], [table.reshape(-1, 2 * size + 1)], table.size)

    def merge(self, other: _Gathered) -> _Gathered:
        compressed = self.compressed + other.compressed
        both = _Gathered(
            self.codes + other.codes, self.tables + other.tables, self.numbers + other.numbers
        )
        # Waiting until the size has doubled keeps the cost linear.
        if both.numbers < max(2 * compressed, 4 * _BATCH_NUMBERS):
            return both._replace(compressed=compressed)
        groups = list(both._by_size())
        if (numbers := sum(table.size for _, table in groups)) > MAX_ROOTS:
            raise LimitError(
                f"The correction for leverage holds up to {MAX_ROOTS:,} numbers, and these "
                'clusters and coefficients need more. With so many, robust("HC1") serves as well.'
            )
        codes = [own.repeat(table.shape[1]) for own, table in groups]
        return _Gathered(codes, [t.reshape(-1, t.shape[2]) for _, t in groups], numbers, numbers)

    def _by_size(self) -> Iterator[tuple[Ints, Floats]]:
        """Clusters × rows × columns, with no more rows than coordinates."""
        codes, table = np.concatenate(self.codes), np.concatenate(self.tables)
        order, sizes, size = np.argsort(codes, kind="stable"), np.bincount(codes), len(table.T) // 2
        starts, width = sizes.cumsum() - sizes, len(table.T)
        # Rows of zeros bring clusters to a few common lengths, or on small data to one.
        lengths = _LENGTHS[_LENGTHS.searchsorted(sizes)]
        if len(sizes) * sizes.max(initial=0) * width < 2**16:
            lengths[:] = sizes.max(initial=0)
        for count in np.unique(lengths[sizes > 0]):
            alike, places = np.flatnonzero((lengths == count) & (sizes > 0)), np.arange(count)
            parts = min(len(alike), len(alike) * count * width // _BATCH_NUMBERS + 1)
            for own in np.array_split(alike, parts):
                real = places < sizes[own, None]
                rows = table[order[starts[own, None] + places * real]]
                rows[~real] = 0.0
                if count > size > 0:
                    products = rows[..., :size].mT @ rows[..., :size]
                    totals, rows = rows[..., size:].sum(axis=1), np.zeros_like(rows[:, :size])
                    floor = 1e-13 * products.trace(axis1=1, axis2=2) + 1e-300
                    products += floor[:, None, None] * np.eye(size)
                    rows[..., :size], rows[:, 0, size:] = np.linalg.cholesky(products).mT, totals
                yield own, rows

    def batches(self, kept: Floats | None) -> Batches:
        batches = []
        for own, table in self._by_size():
            roots, totals = table[..., : len(table.T) // 2].copy(), table.sum(axis=1)
            weights = totals[:, -1] / np.maximum(np.einsum("nkp,nkp->n", roots, roots), 1e-300)
            ones, scores = np.ones(len(own)), totals[:, roots.shape[2] : -1]
            batches.append(Batch(roots, scores, weights, ones, ones if kept is None else kept[own]))
        return lambda function: reduce(operator.add, map(function, batches))
