"""Rows in blocks. Every pass over the data is a function of one block, merged over all of them."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.frames.threads import holding_threads, in_order

Item = TypeVar("Item")
Result = TypeVar("Result")


class Blocks(ABC, Generic[Item]):
    """An ordered collection of row blocks, in this process or on a Dask cluster.

    Functions run with NumPy's floating-point warnings off. They must be pure and picklable, and
    accept a block with no rows.
    """

    #: Whether the blocks are in this process, so that they may be gathered into one.
    in_memory: bool
    partitions: int = 1

    @abstractmethod
    def split(self, function: Callable[[Item], Iterable[Result]]) -> Blocks[Result]:
        """Turn each block into any number of new ones, which are kept for later passes."""

    @abstractmethod
    def reduce(
        self, function: Callable[[Item], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Merge the function's results in block order. `merge` may reuse its first argument."""

    @abstractmethod
    def gather(self, function: Callable[[Item], pd.DataFrame | pd.Series[Any]]) -> Any:
        """Stack row results: a pandas object, or a lazy Dask collection."""

    @abstractmethod
    def by_partition(self) -> Blocks[Blocks[Item]]:
        """Each partition's blocks as one item, in memory where it lies."""

    def exchange(
        self, function: Callable[[Item], Iterable[tuple[int, Result]]], count: int
    ) -> Blocks[Blocks[Result]]:
        """A shuffle: for each of `count` targets, the pieces that the function addresses to it, in
        order. `split` the result, or each pass shuffles again."""
        raise NotImplementedError

    def in_fewer(self, count: int) -> Blocks[Item]:
        """The same blocks, kept in no more than this many partitions."""
        return self

    def map(self, function: Callable[[Item], Result]) -> Blocks[Result]:
        """Turn each block into a new one."""
        return self.split(lambda block: [function(block)])

    def with_columns(self, names: Iterable[str]) -> Blocks[Item]:
        """The same blocks, for passes that read only these columns and any named before."""
        return self

    def sparingly(self) -> Blocks[Item]:
        """The same blocks, for passes that read only the columns that they use of an empty one."""
        return self

    @property
    def is_held(self) -> bool:
        """Whether a pass finds every block in memory, and need read none again."""
        return True

    def threaded(self) -> Blocks[Item]:
        """The same blocks, with passes shared among threads. That pays only if a block's time
        goes in a few long matrix products, which let go of Python's lock."""
        return self

    def peek(self, function: Callable[[Item], Result]) -> Result:
        """The result of a function that is the same for every block, even one with no rows."""
        return self.collect(function)[0]

    def sum(self, function: Callable[[Item], Result]) -> Result:
        """Add the function's results."""
        add: Callable[[Result, Result], Result] = operator.add
        return self.reduce(function, add)

    def collect(self, function: Callable[[Item], Result]) -> list[Result]:
        """List the function's results in block order. Keep them small."""
        return self.sum(lambda block: [function(block)])


class LocalBlocks(Blocks[Item]):
    """Blocks held in this process."""

    in_memory = True

    def __init__(self, items: Sequence[Item], threads: bool = False) -> None:
        self.items, self._threads = items, threads

    def threaded(self) -> Blocks[Item]:
        return LocalBlocks(self.items, threads=True)

    def peek(self, function: Callable[[Item], Result]) -> Result:
        return LocalBlocks(self.items[:1]).sum(function)

    def by_partition(self) -> Blocks[Blocks[Item]]:
        return self.holding([self])

    def holding(self, items: Sequence[Result]) -> LocalBlocks[Result]:
        """Other blocks, whose passes are threaded if these are."""
        return LocalBlocks(items, self._threads)

    def split(self, function: Callable[[Item], Iterable[Result]]) -> Blocks[Result]:
        return self.holding(self.sum(lambda block: list(function(block))))

    @np.errstate(all="ignore")
    def map(self, function: Callable[[Item], Result]) -> Blocks[Result]:
        return self.holding(
            [function(self.items[0])] if len(self.items) == 1 else self.collect(function)
        )

    @np.errstate(all="ignore")
    def reduce(
        self, function: Callable[[Item], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        if len(self.items) == 1:
            return function(self.items[0])
        with holding_threads():
            results = (in_order if self._threads else map)(function, self.items)
            return functools.reduce(merge, results)

    def gather(self, function: Callable[[Item], pd.DataFrame | pd.Series[Any]]) -> Any:
        pieces = self.collect(function)
        return pieces[0] if len(pieces) == 1 else pd.concat(pieces)


class AbsentBlocks(Blocks[Any]):
    """What blocks on Dask become if a function that holds them is sent to the workers."""

    in_memory = False

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise GlmkitError("This needs all the rows fitted. Call .compute() on the data first.")

    split = reduce = gather = by_partition = _refuse


def require_memory(blocks: Blocks[Any], what: str) -> None:
    if not blocks.in_memory:
        raise GlmkitError(
            f"{what} needs the rows in memory, so call .compute() on the columns used."
        )


class NotKept(Exception):
    """A function read what `lighten` left out of a block, so the block must be made again."""


@functools.singledispatch
def lighten(block: Any) -> Any:
    """A block as a Dask cache holds it, perhaps without parts that few passes read."""
    return block
