"""The sparse matrix E that joins the first grouping's effects to those that cross them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from glmkit.arrays import Floats, Ints
from glmkit.objectives.mixed.groupings import Groupings, order_by

#: How many multiplications of a dense product take as long as one of a sparse one.
_DENSE_ADVANTAGE = 300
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

    def _dense_chunks(self, border: Any) -> Iterator[tuple[Floats, slice, Any]]:
        """Some rows of E in full, which of its entries they hold, and where."""
        step, rows = max(_CHUNK // self._size, 256), len(self._lengths)
        for first in range(0, rows, step):
            last = min(first + step, rows)
            span = slice(self._starts[first], self._starts[last])
            places = self._places[span] - first * self._size
            full: Any = np.bincount(places, border.data[span], (last - first) * self._size)
            yield full.reshape(-1, self._size), span, places

    def schur(self, blocks: Floats, border: Any) -> Floats:
        """The upper triangle of I + Σ blocks − E′E."""
        size = self._size
        matrix: Any = np.bincount(self.pairs.ravel(), blocks.ravel(), size**2)
        matrix[:: size + 1] += 1
        matrix = matrix.reshape(size, size).T
        if not self._dense:
            squares = (border.T @ border).tocoo()
            matrix[squares.row, squares.col] -= squares.data
            return np.asarray(matrix)
        for full, _, _ in self._dense_chunks(border):
            matrix = blas.dsyrk(-1.0, full.T, 1.0, matrix, overwrite_c=True)
        return np.asarray(matrix)

    def product_at_entries(self, border: Any, symmetric: Floats) -> Floats:
        """E times a dense matrix, but only where E has entries."""
        found = np.empty(len(self._order))
        if self._dense:
            for full, span, places in self._dense_chunks(border):
                found[span] = (full @ symmetric).take(places)
        else:
            for length in np.unique(self._lengths).tolist():
                starts, step = self._starts[:-1][self._lengths == length], _CHUNK // length**2
                for first in range(0, len(starts), step or 1):
                    at = starts[first : first + (step or 1), None] + np.arange(length)
                    found[at] = _row_products(self._columns[at], border.data[at], symmetric)
        entries = np.empty_like(found)
        entries[self._order] = found
        return entries.reshape(self._width, len(self.pairs), -1)


def _row_products(columns: Ints, values: Floats, symmetric: Floats) -> Floats:
    """For sparse rows with equally many entries. A long one may name a column many times."""
    if len(columns) == 1:
        distinct, back = np.unique(columns[0], return_inverse=True)
        return np.asarray(symmetric[np.ix_(distinct, distinct)] @ np.bincount(back, values[0]))[
            back
        ]
    picked = symmetric.T.take(columns[:, :, None] * len(symmetric) + columns[:, None])
    return np.asarray((picked @ values[:, :, None])[:, :, 0])
