"""The chain rule: from the parameters to each row's slots, and from their derivatives back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.information import Covariance, Information, Tridiagonal
from glmkit.design.layout import Layout
from glmkit.design.pieces import (
    Dense,
    Indexed,
    Piece,
    cross_products,
    group_totals,
    sharing_transpose,
)
from glmkit.design.sums import Sums, as_dense, in_columns
from glmkit.families.base import Family
from glmkit.families.slots import (
    Curvature,
    Gradient,
    Outcome,
    Predictors,
    Slot,
    take,
    weighted,
)
from glmkit.frames import Blocks, Frame
from glmkit.frames.columns import as_index

#: With more thresholds than this, their tridiagonal information is kept as a band.
_BANDED_FROM = 100
#: The most numbers that a temporary of categories × rows may hold.
_TABLE_SIZE = 2**19


class Block(NamedTuple):
    """Some rows of a problem."""

    pieces: Sequence[Piece]
    rows: int
    offset: Floats | None = None
    outcome: Outcome = Outcome(np.zeros(0))
    #: Prior weights × trials × freq.
    weights: Floats | None = None
    freq: Floats | None = None
    #: The caller's record of these rows. Fitting uses only its `slice` method.
    origin: Any = None
    #: How many of its partition's rows come before the block. `take` does not keep it.
    first: int = 0
    #: The absorbed factors, the one with most levels first, or the strata of a baseline hazard.
    groups: Sequence[Indexed] = ()
    #: Where each row is among those fitted, if its objective keeps values by row.
    positions: Ints | None = None

    def take(self, rows: Any) -> Block:
        """The block of a slice or an array of positions."""
        return Block(
            [piece.take(rows) for piece in self.pieces],
            len(range(self.rows)[rows] if isinstance(rows, slice) else rows),
            take(self.offset, rows),
            self.outcome.take(rows) if self.outcome.y.size else self.outcome,
            take(self.weights, rows),
            take(self.freq, rows),
            None if self.origin is None else self.origin.slice(rows),
            groups=[group.take(rows) for group in self.groups],
            positions=None if self.positions is None else self.positions[rows],
        )

    def chunks(self, width: int) -> Iterator[Block]:
        """Blocks short enough for temporaries of `width` × rows. There is always one."""
        length = max(_TABLE_SIZE // max(width, 1), 1)
        if self.rows <= length:
            yield self
        else:
            yield from (self.take(slice(at, at + length)) for at in range(0, self.rows, length))

    def for_products(self) -> Block:
        """The block for one pass of products, which can then share their preparations."""
        return self._replace(pieces=[sharing_transpose(piece) for piece in self.pieces])

    @property
    def all_weights(self) -> Floats:
        """`weights`, with ones for None."""
        return np.ones(self.rows) if self.weights is None else self.weights

    def total(self, values: Floats) -> float:
        return float(values.sum() if self.weights is None else self.weights @ values)


def joined(blocks: Sequence[Block]) -> Block:
    """One block with the design, responses and weights of them all."""

    def join(arrays: Sequence[Any]) -> Any:
        return arrays[0] if arrays[0] is None or not arrays[1:] else np.concatenate(arrays, axis=-1)

    def piece(parts: Sequence[Any]) -> Piece:
        if isinstance(first := parts[0], Dense):
            return Dense(join([part.columns for part in parts]))
        if isinstance(first, Indexed):
            codes: Ints = join([part.codes for part in parts]).astype(np.intp)
            return Indexed(codes, first.size, join([part.values for part in parts]))
        constant: Piece = first
        return constant

    outcomes = zip(
        *((b.outcome.y, b.outcome.weights, b.outcome.trials) for b in blocks), strict=True
    )
    return Block(
        [piece(parts) for parts in zip(*(block.pieces for block in blocks), strict=True)],
        sum(block.rows for block in blocks),
        join([block.offset for block in blocks]),
        Outcome(*map(join, outcomes)),
        join([block.weights for block in blocks]),
        join([block.freq for block in blocks]),
    )


def frame_of(block: Block) -> Frame:
    """The data of a block's own rows."""
    frame: Frame = block.origin.source.take(as_index(block.origin.rows))
    return frame


def stacked(blocks: Blocks[Block], values: Callable[[Block], Any]) -> Any:
    """The blocks' arrays joined along their rows, or None if that is what they give."""
    parts = blocks.collect(values)
    return None if parts[0] is None else np.concatenate(parts, axis=-1)


@dataclass(frozen=True)
class Likelihood:
    """A family on a layout. It holds no rows, so it can travel to where they are."""

    family: Family
    layout: Layout
    #: Under separation: `params` stands for the limit of params + t × drift.
    drift: Floats | None = None
    #: Where Newton's method had got to, if the directions of recession depend on that.
    reached: Floats | None = None

    @cached_property
    def bounded(self) -> bool:
        return self.family.bounded or (self.layout.has_specific and bool(self.family.latent))

    @property
    def equations(self) -> int:
        return self.layout.category.equations

    @property
    def lead(self) -> int:
        """The number of absorbed effects."""
        return self.layout.shared.start - self.layout.category.stop

    @property
    def ties(self) -> Floats:
        """Rows over the parameters that the family holds at zero, as for equidistant thresholds."""
        categories, layout = self.family.categories, self.layout
        if not categories or not len(categories.ties):
            return np.zeros((0, layout.size))
        rows = np.kron(categories.ties, np.eye(layout.category.size))
        return np.pad(rows, [(0, 0), (0, layout.size - rows.shape[1])])

    def beyond_ties(self, rows: Floats) -> Floats:
        """Hypotheses about the parameters, without what the `ties` already say."""
        if not len(ties := self.ties):
            return rows
        rest: Floats = rows - rows @ np.linalg.pinv(ties) @ ties
        return rest.compress(np.linalg.norm(rest, axis=1) > 1e-9 * np.linalg.norm(rows, axis=1), 0)

    def at(self, params: Floats) -> Callable[[Block], Predictors]:
        """The function that gives a block's predictors."""
        finite = self.finite_at(params)
        if self.drift is None:
            return finite
        drift = self.along(self.drift)
        return lambda block: finite(block)._replace(drift=drift(block))

    def finite_at(self, params: Floats) -> Callable[[Block], Predictors]:
        """The same, leaving out any drift."""
        predictors = self.layout.at(params)

        def of_block(block: Block) -> Predictors:
            eta, trials = predictors(block.pieces, block.rows, block.offset), block.outcome.trials
            return eta if trials is None else eta._replace(trials=trials)

        return of_block

    def along(self, direction: Floats) -> Callable[[Block], Predictors]:
        """The function that gives the change in a block's predictors along a direction."""
        predictors = self.layout.at(direction)
        return lambda block: predictors(block.pieces, block.rows, None)

    def shared_variances(self, block: Block, covariance: Covariance) -> Floats | None:
        """The variance of each row's shared predictor, if its pieces alone do not give it."""
        return None

    def _pieces(self, block: Block, slot: Slot) -> list[Piece]:
        if slot.relative:
            return [Indexed(block.outcome.y.astype(np.intp, copy=False), self.equations + 1)]
        return [block.pieces[index] for index in self.layout.parts[slot.part].pieces]

    def first_sums(self, block: Block, gradient: Gradient, weights: Floats | None) -> Sums:
        """Σ weight × gradient × x over a block. `vector` finishes the sum over all blocks."""
        sums = Sums()
        for slot, values in gradient.items():
            for i, piece in enumerate(self._pieces(block, slot)):
                sums[slot, i] = piece.totals(weighted(weights, values))
        return sums

    def vector(self, sums: Sums) -> Floats:
        vector = np.zeros(self.layout.size)
        for (slot, i), total in sums.items():
            if slot.relative:
                vector[: self.equations] += _by_threshold(total, slot)
            else:
                vector[self.layout.positions(slot)] += total @ self.layout.parts[slot.part].maps[i]
        return vector

    def group_sums(
        self, block: Block, gradient: Gradient, weights: Floats | None, groups: Indexed
    ) -> Floats:
        """Groups × parameters: Σ weight × gradient × x within each group of a block's rows."""
        sums = np.zeros((groups.size, self.layout.size))
        for slot, values in gradient.items():
            own, values = sums[:, self.layout.positions(slot)], weighted(weights, values)
            for i, piece in enumerate(self._pieces(block, slot)):
                totals = group_totals(groups, piece, values)
                if slot.relative:
                    own += _by_threshold(as_dense(totals).T, slot).T
                    continue
                # A piece maps to a run of the columns, and the rest need not be touched.
                piece_map = self.layout.parts[slot.part].maps[i]
                used = np.flatnonzero(abs(piece_map).sum(axis=0))
                run = slice(used[0], used[-1] + 1)
                own[:, run] += as_dense(totals @ piece_map[:, run])
        return sums

    def second_sums(self, block: Block, curvature: Curvature, weights: Floats | None) -> Sums:
        """Σ weight × curvature × x x′ over a block. `matrix` finishes the sum over all blocks."""
        sums = Sums()
        # With slopes by category, a row still touches only the equations beside its level.
        sparse_slots = self.layout.has_specific and block.rows > 1000
        block = block.for_products()
        for one, other, values in curvature:
            first, second = (one, other) if one <= other else (other, one)
            left, values = self._pieces(block, first), weighted(weights, values)
            right = left if first.part == second.part else self._pieces(block, second)
            if not left or not right:
                continue
            rows = np.flatnonzero(values != 0) if sparse_slots and left is right else None
            if rows is not None and 3 * len(rows) < 2 * block.rows:
                left = right = [piece.take(rows) for piece in left]
                values = values[rows]
            for i, j, product in cross_products(left, right, values, symmetric=first == second):
                key = (first, i, second, j)
                sums[key] = sums[key] + product if key in sums else product
        return sums

    def matrix(self, sums: Sums, *, dense: bool = False) -> Information:
        layout, thresholds = self.layout, self.equations
        relative = any(key[0].relative for key in sums)
        lead = thresholds if relative and thresholds > _BANDED_FROM and not dense else 0
        # Each pair of coefficients is entered once, and the matrix is mirrored at the end.
        half = np.zeros((layout.size, layout.size - lead))
        band = np.zeros((2, thresholds))
        for (first, i, second, j), product in sums.items():
            if second.relative:
                band[int(first != second)] += _by_threshold(product, first)
                continue
            right = layout.parts[second.part].maps[j]
            if first.relative:
                entries = _by_threshold(product, first) @ right
            else:
                entries = in_columns(layout.parts[first.part].maps[i], product, right)
            columns = layout.positions(second)
            target = half[layout.positions(first), columns.start - lead : columns.stop - lead]
            target += 0.5 * entries if first == second and i == j else entries
        if relative and not lead:
            diagonals = half.reshape(-1)[: thresholds * (layout.size + 1)]
            diagonals[:: layout.size + 1] = 0.5 * band[0]
            diagonals[1 :: layout.size + 1][: thresholds - 1] = band[1, :-1]
        matrix = half[lead:] + half[lead:].T
        if not lead:
            return Information(matrix)
        return Information(matrix, Tridiagonal(band[0], band[1, :-1]), half[:lead])

    def jacobian(self, block: Block, gradient: Gradient) -> Floats:
        """Each row's gradient, as a dense matrix of rows × parameters. For few rows at a time."""
        jacobian = np.zeros((self.layout.size, block.rows))
        designs: dict[str, Floats] = {}
        for slot, values in gradient.items():
            if slot.relative:
                cut = block.outcome.y.astype(np.intp) + slot.equation
                rows = np.flatnonzero((cut >= 0) & (cut < self.equations))
                jacobian[cut[rows], rows] += values[rows]
                continue
            if slot.part not in designs:
                designs[slot.part] = self.layout.parts[slot.part].columns(block.pieces, block.rows)
            jacobian[self.layout.positions(slot)] += designs[slot.part] * values
        return jacobian.T


def _by_threshold(by_level: Floats, slot: Slot) -> Floats:
    """The top level has no upper cut, and the bottom level no lower one."""
    return by_level[:-1] if slot.equation == 0 else by_level[1:]
