"""All that a linear mixed model needs of its rows, and what that gives for a relative root Θ."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats
from glmkit.design.components import Components
from glmkit.design.layout import PartLayout
from glmkit.design.likelihood import Block, stacked
from glmkit.errors import DataError
from glmkit.families.slots import weighted
from glmkit.frames import Blocks
from glmkit.objectives.mixed.groupings import Groupings, side_by_side
from glmkit.objectives.mixed.precision import Factorised, factoriser
from glmkit.objectives.mixed.two_way import TwoWay, TwoWayPrecision
from glmkit.objectives.mixed.workspace import Workspace

#: Stands in for a zero on the diagonal of Θ, so that it can be inverted.
_TINY = 1e-9
_DIFFERENCE = 1e-6
#: Within this share of Θ, the last second derivatives give the rest to rounding error.
_NEAR = 3e-5


class Reduced(NamedTuple):
    """log det H and M = [X y]′V⁻¹[X y], with their derivatives in the entries of Θ."""

    root: Floats
    log_determinant: float
    matrix: Floats
    determinant_slopes: Floats
    matrix_slopes: Floats
    #: The second derivatives of each, if they were asked for.
    bends: tuple[Floats, Floats] | None = None

    def moved(self, root: Floats) -> Reduced:
        """By Taylor's series."""
        assert self.bends
        step = root - self.root
        first, second = step @ self.bends[0], np.tensordot(step, self.bends[1], 1)
        return Reduced(
            root,
            self.log_determinant + float(step @ (self.determinant_slopes + first / 2)),
            self.matrix + np.tensordot(step, self.matrix_slopes + second / 2, 1),
            self.determinant_slopes + first,
            self.matrix_slopes + second,
            self.bends,
        )


class CrossProducts:
    """Of Z and [X y], where y is less X @ `origin`."""

    def __init__(
        self, shared: PartLayout, components: Components, shards: Blocks[Workspace], origin: Floats
    ) -> None:
        self._components = components
        self._last: Reduced | None = None
        for _ in range(2):
            self.origin = origin
            self._plain, self._crossed = shards.reduce(
                partial(_products, shared, origin),
                lambda a, b: (a[0] + b[0], side_by_side(a[1], b[1], components.width)),
            )
            slopes = np.linalg.solve(self._plain[:-1, :-1], self._plain[:-1, -1])
            self._residual = self._plain[-1, -1] - slopes @ self._plain[:-1, -1]
            # If the slopes explain nearly all of y, the rest has lost digits to rounding.
            if self._residual > 1e-3 * self._plain[-1, -1]:
                break
            origin = origin + slopes
        weight, self._size, self.log_weights = shards.sum(lambda own: own.blocks.sum(_totals))
        #: The typical size of a residual from least squares.
        self.spread = math.sqrt(max(self._residual, 0.0) / weight)
        self._squares, self._groupings = shards.reduce(_squares, _with_later_groups)
        self._design = TwoWay.of(self._groupings, self._squares) or factoriser(self._groupings)

    def require_estimable(self, response: str, nobs: int) -> None:
        if self._residual <= 1e-26 * self._size or nobs < len(self._plain):
            raise DataError(
                f"The fixed effects fit {response} exactly, so no variance is left to estimate."
            )
        effects = self._groupings.split(self._crossed[:-1])
        names = [(e, each.name) for each in self._components.groupings for e in each.effects]
        for k, (own, (effect, name)) in enumerate(zip(effects, names, strict=True)):
            if own.shape[1] <= len(own):
                explained = (own * np.linalg.solve(self._plain[:-1, :-1], own)).sum()
                if explained > (1 - 1e-9) * self._squares[k, k].sum():
                    raise DataError(
                        f"The fixed effects already give each level of {name} its own {effect}, so "
                        "its variance cannot be estimated. Keep the fixed or the random term."
                    )

    def _parts(self, effects: Floats) -> list[Floats]:
        """For each grouping, a view of columns × effects × levels."""
        offsets, widths = self._groupings.offsets, self._groupings.widths
        each = zip(offsets, offsets[1:], widths, strict=False)
        return [effects[:, a:b].reshape(len(effects), width, -1) for a, b, width in each]

    def solved(self, root: Floats) -> tuple[Floats, Floats, Factorised]:
        """M, the modes for each column of [X y], and their precision."""
        each = zip(self._components.spans, self._parts(self._crossed), strict=True)
        parts = [(root[s, s].T @ part).reshape(len(part), -1) for s, part in each]
        crossed = parts[0] if len(parts) == 1 else np.hstack(parts)
        if isinstance(self._design, TwoWay):
            precision: Factorised = TwoWayPrecision(self._design, root)
        else:
            flat = (root.T @ self._squares).reshape(len(root), -1)
            precision = self._design((root.T @ flat).reshape(self._squares.shape))
        modes = precision.solve(crossed)
        return self._plain - modes @ crossed.T, modes, precision

    def reduced(self, entries: Floats, *, bends: bool) -> Reduced:
        scale, last = np.abs(entries).max() + 0.1, self._last
        if last and np.abs(entries - last.root).max() < _NEAR * scale:
            return last.moved(entries)
        found = self._reduced(entries)
        if not bends:
            return found
        (rows, columns), root = self._components.entries, self._components.matrix(entries)
        steps = _DIFFERENCE * (np.abs(root.diagonal()[np.maximum(rows, columns)]) + 0.1)
        moved = [self._reduced(entries + step) for step in np.diag(steps)]
        first = np.array([each.determinant_slopes for each in moved]) - found.determinant_slopes
        second = np.array([each.matrix_slopes for each in moved]) - found.matrix_slopes
        first, second = first / steps[:, None], second / steps[:, None, None, None]
        self._last = found._replace(
            bends=((first + first.T) / 2, (second + second.swapaxes(0, 1)) / 2)
        )
        return self._last

    def _reduced(self, entries: Floats) -> Reduced:
        components = self._components
        (rows, columns), root = components.entries, components.matrix(entries)
        root.flat[:: len(root) + 1] += _TINY * (np.abs(root.diagonal()) < _TINY / 2)
        matrix, modes, precision = self.solved(root)
        # Θ′Z′V⁻¹[X y] is the modes, and Θ′ times the derivative of log det H is 2 Σ (I − H⁻¹).
        inverse, size = lapack.dtrtri(root, lower=True)[0].T, len(matrix)
        products = np.zeros((len(root), len(root), size, size))
        for span, part in zip(components.spans, self._parts(modes), strict=True):
            flat = part.reshape(-1, part.shape[2])
            products[span, span] = (
                flat.dot(flat.T).reshape(size, -1, size, len(part[0])).transpose(1, 3, 0, 2)
            )
        half = (inverse @ products.reshape(len(root), -1)).reshape(products.shape)[rows, columns]
        slopes = 2 * (inverse @ precision.determined)[rows, columns]
        return Reduced(
            entries, precision.log_determinant, matrix, slopes, -half - half.swapaxes(1, 2)
        )


def _products(shared: PartLayout, origin: Floats, shard: Workspace) -> tuple[Floats, Floats]:
    """Those of [X y] with itself, and with Z."""
    size, groupings, first = shared.size + 1, shard.groupings, 0
    plain, crossed = np.zeros((size, size)), np.zeros((size, groupings.size))
    for block in (c for whole in shard.listed for c in whole._replace(origin=None).chunks(size)):
        x = np.empty((size, block.rows))
        x[:-1] = shared.columns(block.pieces, block.rows)
        x[-1] = block.outcome.y - origin @ x[:-1] - (0 if block.offset is None else block.offset)
        scaled, index = weighted(block.weights, x), groupings.index[:, first : first + block.rows]
        plain += scaled.dot(x.T)
        first += block.rows
        for z, own in zip(block.pieces[-1].columns, index, strict=True):  # type: ignore[union-attr]
            for total, column in zip(crossed, scaled, strict=True):
                np.add.at(total, own, column * z)
    return plain, crossed


def _totals(block: Block) -> Floats:
    """Of the weights, the squared responses, and the logarithms of the prior weights."""
    prior = block.outcome.weights
    logs = 0.0 if prior is None else weighted(block.freq, np.log(prior)).sum()
    return np.array([block.all_weights.sum(), block.total(block.outcome.y**2), logs])


def _squares(shard: Workspace) -> tuple[Floats, Groupings]:
    """Z′Z, by the first grouping's groups if that is nested in the others, and otherwise by row."""
    z = stacked(shard.blocks, lambda block: block.pieces[-1].columns)  # type: ignore[union-attr]
    squares = z[:, None] * weighted(stacked(shard.blocks, lambda block: block.weights), z)
    if not (outer := (groupings := shard.groupings).outer):
        return squares, groupings
    codes = [np.arange(groupings.levels[0]), *outer.codes]
    return groupings.totals(squares), Groupings(codes, groupings.levels, groupings.widths)


def _with_later_groups(
    first: tuple[Floats, Groupings], second: tuple[Floats, Groupings]
) -> tuple[Floats, Groupings]:
    squares = np.concatenate([first[0], second[0]], axis=-1)
    levels = squares.shape[-1]
    return squares, Groupings([np.arange(levels)], [levels], first[1].widths)
