"""A shortcut for the commonest crossed linear model: two groupings, with one effect each.

The table C of weights by cell is then fixed, and the Schur complement needs only Σ f_g c_g c_g′
over its rows. The products of each row's pairs of entries are formed once, for every step.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from glmkit.arrays import Floats
from glmkit.objectives.mixed.groupings import Groupings
from glmkit.objectives.mixed.precision import Factorised
from glmkit.objectives.mixed.stacks import NotDefinite

#: Past this many pairs they would take too much memory, and below the other too much time to form.
_MOST_PAIRS, _FEWEST_PAIRS = 30_000_000, 100_000


class TwoWay(NamedTuple):
    groupings: Groupings
    table: Any
    #: The diagonal of Z′WZ, for each grouping.
    margins: tuple[Floats, Floats]
    #: Rows × the entries of a square matrix: the upper triangle of each c c′.
    pairs: Any
    #: The row of the table for each row of `pairs`.
    order: Any

    @classmethod
    def of(cls, groupings: Groupings, squares: Floats) -> TwoWay | None:
        """None if the shortcut does not apply. `squares` has each row's zwz′."""
        if list(groupings.widths) != [1, 1] or groupings.nested:
            return None
        size, shape = groupings.levels[1], (groupings.levels[0], groupings.levels[1])
        table: Any = sparse.csr_array((squares[0, 1], tuple(groupings.codes)), shape)
        lengths = np.diff(table.indptr).astype(np.int64)
        order = np.argsort(lengths)
        starts = np.append(0, (lengths * (lengths + 1) // 2)[order].cumsum())
        if not _FEWEST_PAIRS <= starts[-1] <= _MOST_PAIRS:
            return None
        places, values, first = np.empty(starts[-1], np.int32), np.empty(starts[-1]), 0
        for length, count in zip(*np.unique(lengths, return_counts=True), strict=True):
            at = table.indptr[order[first : first + count], None] + np.arange(length)
            span = slice(starts[first], starts[first := first + count])
            (a, b), columns, own = np.triu_indices(length), table.indices[at], table.data[at]
            np.add((columns * size).take(a, 1), columns.take(b, 1), places[span].reshape(count, -1))
            np.multiply(own.take(a, 1), own.take(b, 1), values[span].reshape(count, -1))
        pairs = sparse.csr_array((values, places, starts.astype(np.int32)), (shape[0], size**2))
        margins = groupings.totals(squares[0, 0], 0), groupings.totals(squares[1, 1], 1)
        return cls(groupings, table, margins, pairs, order)


class TwoWayPrecision(Factorised):
    def __init__(self, design: TwoWay, root: Floats) -> None:
        self.groupings, self._design, (first, second) = design.groupings, design, root.diagonal()
        self._own = first**2 * design.margins[0]
        self.root = ((1 + self._own) ** -0.5)[None, None]
        #: E is the table with its rows times these.
        self._scales = first * second * self.root[0, 0]
        self._others = second**2 * design.margins[1]
        size = len(self._others)
        schur = (design.pairs.T @ -(self._scales[design.order] ** 2)).reshape(size, size)
        schur.flat[:: size + 1] += 1 + self._others
        self._factor, failed = lapack.dpotrf(schur.T, lower=True, overwrite_a=True)
        if failed:
            raise NotDefinite
        own, others = np.log1p(self._own).sum(), 2 * np.log(self._factor.diagonal()).sum()
        self.log_determinant = float(own + others)

    def _rest(self, head: Floats, tail: Floats) -> tuple[Floats, Floats]:
        table, scaled = self._design.table, head[..., 0, :] * self._scales
        solved = lapack.dpotrs(self._factor, tail.T - table.T @ scaled.T, lower=True)[0]
        return solved.T, ((table @ solved).T * self._scales).reshape(head.shape)

    @property
    def determined(self) -> Floats:
        design, upper = self._design, lapack.dpotri(self._factor, lower=True)[0].T
        others = upper.diagonal() @ self._others
        # Each pair stands for two entries of the inverse, and a square for one.
        upper.flat[:: len(upper) + 1] /= 2
        forms = 2 * (design.pairs @ upper.ravel()) * self._scales[design.order] ** 2
        own = self._own[design.order]
        return np.diag([((own - forms) / (1 + own)).sum(), others - forms.sum()])
