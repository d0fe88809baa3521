"""The sparse matrix E that joins the first grouping's effects to those that cross them."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Ints
from glmkit.frames import Blocks, LocalBlocks
from glmkit.objectives.mixed.groupings import Groupings, order_by

#: How many multiplications of a dense product take as long as one of a sparse one.
_DENSE_ADVANTAGE = 130
_CHUNK = 2**18


class Crossing:
    """Where E's entries lie. They come as its own effects × the other effects × units."""

    def __init__(self, groupings: Groupings) -> None:
        self._width = width = groupings.widths[0]
        self._size = size = groupings.size - groupings.offsets[1]
        others = groupings.index[width:] - groupings.offsets[1]
        #: Where each unit's pairs of other effects lie in the dense matrix.
        self.pairs = others[:, None] * size + others
        rows = groupings.index[:width, None].repeat(len(others), axis=1).ravel()
        self._order = order_by(rows)
        self._columns = np.tile(others.ravel(), width)[self._order]
        self._lengths = np.bincount(rows)
        self._starts = np.append(0, self._lengths.cumsum())
        self._places = rows[self._order] * size + self._columns
        sparse_work = float(np.square(self._lengths, dtype=float).sum())
        self._dense = len(self._lengths) * size**2 < _DENSE_ADVANTAGE * sparse_work

    def border(self, entries: Floats) -> Any:
        shape = (len(self._lengths), self._size)
        return sparse.csr_array((entries.take(self._order), self._columns, self._starts), shape)

    def _spans(self, rows: int) -> Blocks[tuple[int, int]]:
        edges = [*range(0, len(self._lengths), rows), len(self._lengths)]
        return LocalBlocks(list(pairwise(edges)), threads=True)

    def _full(self, border: Any, first: int, last: int) -> tuple[Floats, Ints]:
        """Some rows of E in full, and where their entries lie in that."""
        span = slice(self._starts[first], self._starts[last])
        places = self._places[span] - first * self._size
        full: Any = np.bincount(places, border.data[span], (last - first) * self._size)
        return full.reshape(-1, self._size), places

    def schur(self, blocks: Floats, border: Any) -> Floats:
        """I + Σ blocks − E′E."""

        def squares(span: tuple[int, int]) -> Floats:
            full = self._full(border, *span)[0]
            return np.asarray(full.T.dot(full))

        if self._dense:
            matrix = self._spans(max(_CHUNK // self._size, self._size)).sum(squares)
        else:
            matrix = (border.T.tocsr() @ border).toarray()
        np.negative(matrix, out=matrix)
        np.add.at(matrix.reshape(-1), self.pairs.ravel(), blocks.ravel())
        matrix.flat[:: self._size + 1] += 1
        return matrix

    def product_at_entries(self, border: Any, symmetric: Floats) -> Floats:
        """E times a dense matrix, but only where E has entries."""
        entries = np.empty(len(self._order))

        def dense(span: tuple[int, int]) -> None:
            full, places = self._full(border, *span)
            own = self._order[self._starts[span[0]] : self._starts[span[1]]]
            entries[own] = full.dot(symmetric).take(places)

        def by_pairs(at: Ints) -> None:
            entries[self._order[at]] = _row_products(self._columns[at], border.data[at], symmetric)

        if self._dense:
            self._spans(max(_CHUNK // self._size, 256)).collect(dense)
        else:
            self._equal_rows.collect(by_pairs)
        return entries.reshape(self._width, len(self.pairs), -1)

    @cached_property
    def _equal_rows(self) -> Blocks[Ints]:
        """The positions of the entries of rows that have equally many: rows × entries."""
        batches = []
        for length in np.unique(self._lengths).tolist():
            starts, step = self._starts[:-1][self._lengths == length], _CHUNK // length**2 or 1
            for first in range(0, len(starts), step):
                batches.append(starts[first : first + step, None] + np.arange(length))
        return LocalBlocks(batches, threads=True)


def _row_products(columns: Ints, values: Floats, symmetric: Floats) -> Floats:
    """For sparse rows with equally many entries. A long one may name a column many times."""
    if len(columns) == 1:
        distinct, back = np.unique(columns[0], return_inverse=True)
        return np.asarray(symmetric[np.ix_(distinct, distinct)] @ np.bincount(back, values[0]))[
            back
        ]
    picked = symmetric.take(columns[:, :, None] * len(symmetric) + columns[:, None])
    return np.asarray((picked @ values[:, :, None])[:, :, 0])
