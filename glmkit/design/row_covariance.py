"""Each row's variance of a function of its slots, without any matrix of rows × coefficients."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Covariance, Tridiagonal
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import Constant, Dense, Indexed, Piece
from glmkit.design.sums import as_dense, in_columns
from glmkit.families.slots import SHARED, Curvature, Gradient, Slot, outer_product, weighted


class RowCovariance:
    """x′Vx between the slots of each row."""

    def __init__(self, likelihood: Likelihood, covariance: Covariance) -> None:
        self._likelihood, self._covariance = likelihood, covariance
        self._tables: dict[tuple[Slot, Slot], list[tuple[int, int, Floats]]] = {}

    def between(self, block: Block, first: Slot, second: Slot) -> Floats:
        """The covariance of two slots in each row."""
        if (own := self._likelihood.shared_variances(block, self._covariance)) is not None:
            return own
        first, second = sorted([first, second])
        if (first, second) not in self._tables:
            self._tables[first, second] = self._by_piece(block, first, second)
        levels = Indexed(block.outcome.y, self._likelihood.equations + 1)
        pieces = [*block.pieces, levels]
        total = np.zeros(block.rows)
        for i, j, table in self._tables[first, second]:
            total += _row_products(pieces[i], table, pieces[j])
        return total

    def trace(self, block: Block, curvature: Curvature) -> Floats:
        """Σ curvature × covariance over all pairs of slots. With the information, the leverage."""
        total = np.zeros(block.rows)
        for first, second, values in curvature:
            total += (1 if first == second else 2) * values * self.between(block, first, second)
        return total

    def variances(self, block: Block, gradients: Any) -> Floats:
        """The delta-method variance of each of several quantities: quantities × rows."""
        between = cache(partial(self.between, block))

        def variance(gradient: Gradient) -> Floats:
            parts = self._likelihood.layout.parts
            slots = sorted(slot for slot in gradient if parts[slot.part].size or slot == SHARED)
            if len(slots) > 8 or (self._covariance.leading and len(slots) > 4):
                return self._through_jacobian(block, gradient)
            total = np.zeros(block.rows)
            for first, second, product in outer_product({slot: gradient[slot] for slot in slots}):
                total += (1 if first == second else 2) * product * between(first, second)
            return np.maximum(total, 0.0)

        return np.array([variance(gradient) for gradient in gradients])

    def _through_jacobian(self, block: Block, gradient: Gradient) -> Floats:
        variances, at = [], 0
        for chunk in block.chunks(self._likelihood.layout.size):
            rows = slice(at, at := at + chunk.rows)
            jacobian = self._likelihood.jacobian(chunk, {s: g[rows] for s, g in gradient.items()})
            variances.append(self._covariance.variances(jacobian))
        return np.concatenate(variances)

    def _by_piece(self, block: Block, first: Slot, second: Slot) -> list[tuple[int, int, Floats]]:
        """The covariance of the coefficients of two slots, in the columns of their pieces.

        Index −1 is the piece that holds each row's level. A vector stands for a diagonal.
        """
        layout = self._likelihood.layout
        left, right = layout.parts[first.part], layout.parts[second.part]
        if not left.size or not right.size:
            return []
        if second.relative:
            offset = int(first != second)
            return [(-1, -1, _by_level(self._band(offset), first))]
        entries = self._entries(layout.positions(first), layout.positions(second))
        if first.relative:
            by_level = _by_level(entries, first)
            return [(-1, j, by_level @ m.T) for j, m in zip(right.pieces, right.maps, strict=True)]
        tables = []
        for i, left_map in zip(left.pieces, left.maps, strict=True):
            for j, right_map in zip(right.pieces, right.maps, strict=True):
                if first == second and j < i:
                    continue
                if i == j and isinstance(block.pieces[i], Indexed):
                    # A row is in one cell, so only the diagonal matters.
                    table = ((left_map @ entries) * as_dense(right_map)).sum(axis=1)
                else:
                    table = in_columns(left_map.T, entries, right_map.T)
                tables.append((i, j, 2 * table if first == second and i != j else table))
        return tables

    def _entries(self, rows: slice, columns: slice) -> Floats:
        core, root, leading = self._covariance.core, self._covariance.root, self._covariance.leading
        if root is None:
            return core[rows, columns]
        entries = root[rows] @ (core @ root[columns].T)
        if isinstance(leading, Tridiagonal) and columns.start < len(leading.diagonal):
            if columns.start - rows.start > 1:
                return self._covariance.times(np.eye(len(root), 1, -columns.start))[rows]
            band = leading.inverse_band
            entries += (band.diagonal if rows == columns else band.neighbours)[rows.start]
        return entries

    def _band(self, offset: int) -> Floats:
        """The covariance of each threshold with itself, or with the next (and then a zero)."""
        count = self._likelihood.layout.category.stop
        core, root, leading = self._covariance.core, self._covariance.root, self._covariance.leading
        if root is None:
            band = core[:count, :count].diagonal(offset)
        else:
            band = np.einsum("ij,ij->i", root[: count - offset] @ core, root[offset:count])
        if isinstance(leading, Tridiagonal):
            inverse = leading.inverse_band
            band = band + (inverse.neighbours if offset else inverse.diagonal)
        return np.append(band, np.zeros(offset))


def _by_level(by_threshold: Floats, slot: Slot) -> Floats:
    return np.insert(by_threshold, len(by_threshold) if slot.equation == 0 else 0, 0.0, axis=0)


def _row_products(left: Piece, table: Floats, right: Piece) -> Floats:
    """x′ table z, for each row's x in one piece and z in another."""
    if isinstance(left, Constant):
        return right.times(table[0])
    if isinstance(right, Constant):
        return left.times(table[:, 0])
    if isinstance(left, Dense):
        return np.asarray(np.einsum("ij,ij->j", left.columns, right.times(table)))
    if isinstance(right, Dense):
        return _row_products(right, table.T, left)
    entries = table[left.codes] if table.ndim == 1 else table[left.codes, right.codes]
    return weighted(right.values, weighted(left.values, entries))
