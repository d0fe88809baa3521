"""How a block of a design is stored: a constant, dense columns, and factors kept as codes.

Each piece stands for a matrix X of rows × `size` that is never formed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Ints
from glmkit.families.slots import take, weighted

#: From this many numbers on, a symmetric or a sparse product repays the work of setting it up.
_MANY_NUMBERS = 20_000


#: Unlike `@`, this lets go of Python's lock even when its result is small.
_dot: Callable[[Floats, Floats], Floats] = np.dot


class Constant(NamedTuple):
    """A column of ones."""

    def times(self, coef: Floats) -> Floats:
        """X @ coef for each row of `coef`. The one value broadcasts over the rows."""
        return coef

    def totals(self, values: Floats) -> Floats:
        """values @ X."""
        return np.asarray(values.sum(axis=-1, keepdims=True))

    def squares(self) -> Floats:
        """The sum of squares of each column's numeric values. Indicators have none."""
        return np.zeros(1)

    def take(self, rows: Any) -> Constant:
        return self


class Dense(NamedTuple):
    #: Columns × rows, so that each column is contiguous.
    columns: Floats
    #: Gives the copy as rows × columns that a product with a factor needs, if several share it.
    transposed: Callable[[], Floats] | None = None

    def times(self, coef: Floats) -> Floats:
        return _dot(coef, self.columns)

    def totals(self, values: Floats) -> Floats:
        return _dot(values, self.columns.T)

    def squares(self) -> Floats:
        return np.asarray(np.vecdot(self.columns, self.columns))

    def take(self, rows: Any) -> Dense:
        sliced = isinstance(rows, slice)
        return Dense(self.columns[:, rows] if sliced else self.columns.take(rows, axis=1))


class Indexed(NamedTuple):
    """One column for each cell. A row has its value, or 1, in the column of its own cell."""

    codes: Ints
    size: int
    values: Floats | None = None

    def times(self, coef: Floats) -> Floats:
        return weighted(self.values, coef.take(self.codes, axis=-1))

    def totals(self, values: Floats) -> Floats:
        if values.ndim == 2:
            return np.reshape([self.totals(row) for row in values], (len(values), self.size))
        totals = np.zeros(self.size)
        # An unpickled array has its own copy of the dtype, which would slow `at` twentyfold.
        np.add.at(totals, self.codes, np.asarray(weighted(self.values, values), float).view(float))
        return totals

    def squares(self) -> Floats:
        return np.zeros(self.size) if self.values is None else self.totals(self.values)

    def take(self, rows: Any) -> Indexed:
        return Indexed(self.codes[rows], self.size, take(self.values, rows))


Piece: TypeAlias = Constant | Dense | Indexed


def sharing_transpose(piece: Piece) -> Piece:
    if isinstance(piece, Dense) and _is_large(piece) and not piece.transposed:
        return Dense(piece.columns, cache(piece.columns.T.copy))
    return piece


def _is_large(piece: Dense) -> bool:
    return len(piece.columns) > 2 and piece.columns.size >= _MANY_NUMBERS


def cross_products(
    left: Sequence[Piece], right: Sequence[Piece], weights: Floats, *, symmetric: bool
) -> Iterator[tuple[int, int, Floats]]:
    """Yield (i, j, left[i]′ diag(weights) right[j]), for i ≤ j only if `symmetric`.

    Two pieces with the same codes give a diagonal matrix, which comes as a vector.
    """
    for i, first in enumerate(left):
        for j in range(i if symmetric else 0, len(right)):
            yield i, j, _product(first, right[j], weights)


def _product(first: Piece, second: Piece, weights: Floats) -> Floats:
    if isinstance(first, Constant):
        return second.totals(weights)[None]
    if isinstance(second, Constant):
        return first.totals(weights)[:, None]
    if isinstance(first, Indexed):
        if isinstance(second, Indexed):
            return _table(first, second, weights)
        return _by_cell(first, second, weights)
    if isinstance(second, Indexed):
        return _by_cell(second, first, weights).T
    if first is second and _is_large(first) and (least := weights.min()) >= 0:
        if least == weights.max():
            return np.asarray(least * _dot(first.columns, first.columns.T))
        rooted = first.columns * np.sqrt(weights)
        return _dot(rooted, rooted.T)
    return _dot(first.columns * weights, second.columns.T)


def group_totals(groups: Indexed, piece: Piece, weights: Floats) -> Any:
    """Groups × columns: the weighted total of each column in each group, sparse if mostly zero."""
    if isinstance(piece, Indexed) and groups.size * piece.size > 4 * len(weights):
        entries = weighted(piece.values, weights), (groups.codes, piece.codes)
        return sparse.csr_array(entries, shape=(groups.size, piece.size))
    return _product(groups, piece, weights)


def _by_cell(cells: Indexed, dense: Dense, weights: Floats) -> Floats:
    """Cells × columns. The sparse product lets go of Python's lock, which `totals` holds."""
    if not _is_large(dense):
        return cells.totals(dense.columns * weights).T
    starts = np.arange(len(weights) + 1, dtype=np.int32)
    entries = weighted(cells.values, weights), cells.codes.astype(np.int32), starts
    dummies = sparse.csc_array(entries, shape=(cells.size, len(weights)))
    return np.asarray(dummies @ (dense.transposed() if dense.transposed else dense.columns.T))


def _table(first: Indexed, second: Indexed, weights: Floats) -> Floats:
    weights = weighted(second.values, weights)
    if first is second:
        return first.totals(weights)
    joint = first.codes.astype(np.intp, copy=False) * second.size + second.codes
    table = Indexed(joint, first.size * second.size, first.values).totals(weights)
    return table.reshape(first.size, second.size)
