"""Bring each group's rows together, so that a likelihood of whole groups is a sum over shards."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.likelihood import Block, joined, stacked
from glmkit.design.pieces import Indexed
from glmkit.frames import Blocks, LocalBlocks
from glmkit.frames.blocks import Result


def with_groups(names: list[str], kept: Bools | None = None) -> Callable[[Block], Block]:
    """Gives a block some of the formula's groupings as its `groups`. If only some groups of the
    first are `kept`, they are numbered afresh, and the others' rows go."""

    def grouped(block: Block) -> Block:
        factors = block.origin.groups
        return block._replace(groups=[Indexed(factors[k].codes, factors[k].count) for k in names])

    if kept is None or kept.all():
        return grouped
    numbers = kept.cumsum() - 1

    def renumbered(block: Block) -> Block:
        block = grouped(block)
        block = block.take(np.flatnonzero(kept[codes_of(block)]))
        first = Indexed(numbers[codes_of(block)], int(numbers[-1]) + 1)
        return block._replace(groups=[first, *block.groups[1:]])

    return renumbered


def codes_of(block: Block, grouping: int = 0) -> Ints:
    return block.groups[grouping].codes


def parents(inner: Ints, outer: Ints, count: int) -> Ints | None:
    """The outer group of each of `count` inner ones, or None if they are not nested in those."""
    found = np.zeros(count, np.intp)
    found[inner] = outer
    return found if (found[inner] == outer).all() else None


def totals_by_group(blocks: Blocks[Block], values: list[Callable[[Block], Any]]) -> Floats:
    """Values × groups of the first grouping: the sums. Rows whose values are None are counted."""

    def totals(own: Blocks[Block]) -> Floats:
        codes, count = stacked(own, codes_of), own.peek(lambda block: block.groups[0].size)
        return np.array([np.bincount(codes, stacked(own, each), count) for each in values], float)

    return blocks.by_partition().sum(totals)


def distinct(blocks: Blocks[Block], values: Callable[[Block], Any]) -> Any:
    """The values that any row has, in order. Whole numbers must not be negative."""

    def found(own: Blocks[Block]) -> Any:
        every = stacked(own, values)
        # Counting is several times quicker than hashing, and that than sorting.
        if every.dtype.kind == "i" and every.max(initial=0) < len(every):
            return np.flatnonzero(np.bincount(every))
        return np.sort(pd.unique(every))

    return blocks.by_partition().reduce(found, np.union1d)


def in_shards(
    blocks: Blocks[Block], sizes: Floats, arrange: Callable[[Blocks[Block]], Result]
) -> Blocks[Result]:
    """What `arrange` makes of each shard: all the rows of a run of groups, in their own order.

    `sizes` are the groups' numbers of rows, and none is zero. Rows in memory are one shard. On Dask
    they are shuffled once, into about as many shards as there are partitions.
    """
    if blocks.in_memory:
        return blocks.by_partition().map(arrange)
    owners = (sizes.cumsum() - sizes) * blocks.partitions // sizes.sum()
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    arrived = blocks.by_partition().exchange(partial(_addressed, firsts), len(firsts))
    return arrived.split(lambda own: [arrange(LocalBlocks([as_one(own)]))])


def _addressed(firsts: Ints, own: Blocks[Block]) -> Iterator[tuple[int, Block]]:
    block = as_one(own)
    shards = firsts.searchsorted(codes_of(block), "right") - 1
    order, sizes = np.argsort(shards, kind="stable"), np.bincount(shards)
    for shard, rows in enumerate(np.split(order, sizes.cumsum()[:-1])):
        if len(rows):
            yield shard, block.take(rows)


def stacked_groups(blocks: Blocks[Block]) -> list[Indexed]:
    """Each grouping, with the codes of all the rows."""
    return [
        group._replace(codes=stacked(blocks, partial(codes_of, grouping=k)))
        for k, group in enumerate(blocks.peek(lambda block: block.groups))
    ]


def as_one(own: Blocks[Block]) -> Block:
    """`joined`, with the groups."""
    return joined(own.collect(lambda block: block))._replace(groups=stacked_groups(own))


def numbered(blocks: Blocks[Block]) -> Blocks[Block]:
    """Blocks that know where their rows are among all or, on Dask, among their partition's."""

    def in_turn(own: Blocks[Block]) -> Iterator[Block]:
        first = 0
        for block in own.collect(lambda block: block):
            yield block._replace(first=first, positions=np.arange(first, first + block.rows))
            first += block.rows

    return blocks.by_partition().split(in_turn)
