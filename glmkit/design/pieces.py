"""How a block of a design is stored: a constant, dense columns, and factors kept as codes.

Each piece stands for a matrix X of rows × `size` that is never formed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.families.slots import take, weighted

#: From this many numbers on, a symmetric product repays the square roots that it needs.
_SYMMETRIC_FROM = 20_000
#: Up to this many cells, a product with their dummies beats adding into them row by row.
_FEW_CELLS = 12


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

    def ready(self) -> Constant:
        return self


class Dense(NamedTuple):
    #: Columns × rows, so that each column is contiguous.
    columns: Floats

    def times(self, coef: Floats) -> Floats:
        return _dot(coef, self.columns)

    def totals(self, values: Floats) -> Floats:
        return _dot(values, self.columns.T)

    def squares(self) -> Floats:
        return np.asarray(np.vecdot(self.columns, self.columns))

    def take(self, rows: Any) -> Dense:
        sliced = isinstance(rows, slice)
        return Dense(self.columns[:, rows] if sliced else self.columns.take(rows, axis=1))

    def ready(self) -> Dense:
        return self


class Indexed(NamedTuple):
    """One column for each cell. A row has its value, or 1, in the column of its own cell."""

    codes: Ints
    size: int
    values: Floats | None = None

    def times(self, coef: Floats) -> Floats:
        return weighted(self.values, coef.take(self.codes, axis=-1))

    def totals(self, values: Floats) -> Floats:
        return _cell_totals(self.codes, self.size, weighted(self.values, values))

    def squares(self) -> Floats:
        return np.zeros(self.size) if self.values is None else self.totals(self.values)

    def take(self, rows: Any) -> Indexed:
        return Indexed(self.codes[rows], self.size, take(self.values, rows))

    def ready(self) -> Indexed:
        """With the codes widened once, for a pass that indexes by them many times."""
        return Indexed(self.codes.astype(np.intp, copy=False), self.size, self.values)


Piece: TypeAlias = Constant | Dense | Indexed


def _cell_totals(codes: Ints, size: int, values: Floats) -> Floats:
    totals = np.zeros((*values.shape[:-1], size))
    if values.ndim == 1:
        np.add.at(totals, codes, values)
    else:
        for total, row in zip(totals, values, strict=True):
            np.add.at(total, codes, row)
    return totals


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
        return _by_cell(first, second.columns, weights)
    if isinstance(second, Indexed):
        return _by_cell(second, first.columns, weights).T
    if first is second and first.columns.size >= _SYMMETRIC_FROM and weights.min() >= 0:
        rooted = first.columns * np.sqrt(weights)
        return _dot(rooted, rooted.T)
    return _dot(first.columns * weights, second.columns.T)


def _by_cell(cells: Indexed, columns: Floats, weights: Floats) -> Floats:
    """The weighted total of each column in each cell."""
    weights = weighted(cells.values, weights)
    if cells.size <= min(len(columns) // 2, _FEW_CELLS) or cells.size * len(weights) < 10_000:
        dummies = (
            cells.codes.astype(np.int16) == np.arange(cells.size, dtype=np.int16)[:, None]
        ).astype(np.float64)
        dummies *= weights
        return _dot(dummies, columns.T)
    totals = np.zeros((len(columns), cells.size))
    for total, column in zip(totals, columns, strict=True):
        np.add.at(total, cells.codes, column * weights)
    return totals.T


def _table(first: Indexed, second: Indexed, weights: Floats) -> Floats:
    weights = weighted(second.values, weights)
    if first is second:
        return first.totals(weights)
    joint = first.codes.astype(np.intp, copy=False) * second.size + second.codes
    table = _cell_totals(joint, first.size * second.size, weighted(first.values, weights))
    return table.reshape(first.size, second.size)
