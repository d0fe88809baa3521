"""H = I + Λ′Z′WZΛ, the precision of the standardised effects given the data.

The grouping with most levels is block diagonal, and is eliminated first. If it is nested in the
others, they are left with a matrix of the same form. If it crosses them, that is dense.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats
from glmkit.objectives.mixed.crossing import Crossing
from glmkit.objectives.mixed.groupings import Groupings
from glmkit.objectives.mixed.stacks import NotDefinite, applied, inverse_root, product, transposed


class Factorised(ABC):
    """H = [[LL′, LE], [E′L′, R]], factorised, with R − E′E the Schur complement."""

    groupings: Groupings
    #: L⁻¹, for each level of the first grouping.
    root: Floats
    log_determinant: float

    @abstractmethod
    def _rest(self, head: Floats, tail: Floats) -> tuple[Floats, Floats]:
        """x = (R − E′E)⁻¹ (tail − E′ head), and E x."""

    def solve(self, values: Floats) -> Floats:
        """H⁻¹ times a vector, or times each row of a matrix."""
        first, lead = self.groupings.offsets[1], values.shape[:-1]
        head = applied(self.root, values[..., :first].reshape(*lead, len(self.root), -1))
        if first == values.shape[-1]:
            return applied(transposed(self.root), head).reshape(values.shape)
        tail, explained = self._rest(head, values[..., first:])
        head = applied(transposed(self.root), head - explained)
        return np.concatenate([head.reshape(*lead, -1), tail], axis=-1)

    @property
    @abstractmethod
    def determined(self) -> Floats:
        """Σ (I − H⁻¹) over the levels. Its diagonal is the effective number of each effect."""


class Precision(Factorised):
    """It also gives the entries of H⁻¹ that the rows need."""

    #: H − I is the sum of these: effects × effects × cells. Cells are units, or groups of them.
    blocks: Floats

    @property
    @abstractmethod
    def covariance(self) -> Floats:
        """The entries of H⁻¹ that lie where `blocks` do."""

    def by_unit(self, by_cell: Floats) -> Floats:
        return by_cell

    @property
    def determined(self) -> Floats:
        return np.asarray(np.tensordot(self.blocks, self.covariance, ([1, 2], [0, 2])))


def factoriser(groupings: Groupings) -> Callable[[Floats], Precision]:
    """Gives the precision from each unit's share of H − I. That may raise `NotDefinite`."""
    if (outer := groupings.outer) is None:
        return partial(_Crossed, groupings, Crossing(groupings))
    return partial(_Nested, groupings, factoriser(outer) if outer.codes else None)


def _joined(own: Floats, between: Floats, others: Floats) -> Floats:
    upper, lower = np.hstack([own, between]), np.hstack([transposed(between), others])
    return np.vstack([upper, lower])


class _Nested(Precision):
    def __init__(
        self, groupings: Groupings, outer: Callable[[Floats], Precision] | None, blocks: Floats
    ) -> None:
        self.groupings, self.blocks, q = groupings, groupings.totals(blocks), groupings.widths[0]
        self.root, self.log_determinant = inverse_root(self.blocks[:q, :q])
        self._outer = None
        if outer:
            self._border = border = product(self.root, self.blocks[:q, q:])
            self._outer = outer(self.blocks[q:, q:] - product(transposed(border), border))
            self.log_determinant += self._outer.log_determinant

    def _rest(self, head: Floats, tail: Floats) -> tuple[Floats, Floats]:
        assert self._outer
        groupings = self._outer.groupings
        tail = self._outer.solve(tail - groupings.scatter(applied(transposed(self._border), head)))
        return tail, applied(self._border, groupings.gather(tail))

    @cached_property
    def covariance(self) -> Floats:
        own = product(transposed(self.root), self.root)
        if not self._outer:
            return own
        others = self._outer.by_unit(self._outer.covariance)
        slopes = product(transposed(self.root), self._border)
        between = -product(slopes, others)
        return _joined(own - product(between, transposed(slopes)), between, others)

    def by_unit(self, by_cell: Floats) -> Floats:
        return by_cell.take(self.groupings.codes[0], axis=-1)


class _Crossed(Precision):
    def __init__(self, groupings: Groupings, crossing: Crossing, blocks: Floats) -> None:
        self.groupings, self.blocks, self._crossing = groupings, blocks, crossing
        q = groupings.widths[0]
        self.root, self.log_determinant = inverse_root(groupings.totals(blocks[:q, :q]))
        self._unit_root = self.root.take(groupings.codes[0], axis=-1)
        self._entries = product(self._unit_root, blocks[:q, q:])
        self._border = crossing.border(self._entries)
        schur = crossing.schur(blocks[q:, q:], self._border)
        self._factor, failed = lapack.dpotrf(schur.T, overwrite_a=True)
        if failed:
            raise NotDefinite
        self.log_determinant += 2 * float(np.log(self._factor.diagonal()).sum())

    def _rest(self, head: Floats, tail: Floats) -> tuple[Floats, Floats]:
        reduced = tail.T - self._border.T @ head.reshape(*tail.shape[:-1], -1).T
        solved = lapack.dpotrs(self._factor, reduced)[0]
        return solved.T, (self._border @ solved).T.reshape(head.shape)

    @cached_property
    def covariance(self) -> Floats:
        upper = lapack.dpotri(self._factor)[0]
        inverse = np.add(upper, upper.T, order="C")
        inverse.flat[:: len(inverse) + 1] /= 2
        spread = self._crossing.product_at_entries(self._border, inverse)
        core = self.groupings.totals(product(spread, transposed(self._entries)))
        core += np.eye(len(core))[:, :, None]
        own = product(transposed(self.root), product(core, self.root))
        return _joined(
            own.take(self.groupings.codes[0], axis=-1),
            -product(transposed(self._unit_root), spread),
            inverse.take(self._crossing.pairs),
        )
