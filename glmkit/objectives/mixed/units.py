"""The scores and information of the outermost groups, for robust errors."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design.components import triangular
from glmkit.design.groups import codes_of
from glmkit.frames import Blocks
from glmkit.objectives.base import Roots, Units
from glmkit.objectives.mixed.integrated import Integrated
from glmkit.solve.maximise import Solution

_DIFFERENCE = 1e-4


def independent_units(objective: Integrated, solution: Solution) -> Units:
    params, shards = solution.params, objective.shards
    scores = np.concatenate(shards.collect(partial(_scores, params)))

    def roots() -> Blocks[Roots]:
        """A unit has its own share of the slopes' information, and an equal one of the rest."""
        size, count = objective.likelihood.layout.shared.stop, len(scores)
        units = shards.split(lambda shard: [_in_slopes(params, size, shard)])
        total = _cholesky(units.sum(lambda own: (own.roots.mT @ own.roots).sum(axis=0)))
        whole = _cholesky(solution.information("observed").dense)
        shares, rest = np.linalg.pinv(total, 1e-7) @ whole[:size], whole[size:] / np.sqrt(count)

        def completed(own: Roots) -> Roots:
            equal = np.broadcast_to(rest, (len(own.roots), *rest.shape))
            return own._replace(roots=np.hstack([own.roots @ shares, equal]))

        return units.map(completed)

    return Units(
        objective.components.groupings[-1].name, partial(codes_of, grouping=-1), scores, roots
    )


def _scores(params: Floats, shard: Integrated) -> Floats:
    rows, modes = shard.workspace.rows, shard.modes(params)
    codes, count = rows.groupings.codes[-1], rows.groupings.levels[-1]
    if len(rows.groupings.codes) == 1:
        codes = np.argsort(rows.renumbered)[codes]
    ones, starts = np.ones(len(codes)), np.arange(len(codes) + 1)
    adder = sparse.csc_array((ones, codes, starts), (count, len(codes)))
    sums = rows.grouped(adder, shard.integral(modes).gradient)
    if unit := shard.components.dispersion_unit:
        sums[-1] += np.bincount(codes, rows.constant_slopes(modes.eta)) / unit
    return sums.T


def _in_slopes(params: Floats, size: int, shard: Integrated) -> Roots:
    """With the roots of the information in the first `size` parameters."""
    own, step = _scores(params, shard), _DIFFERENCE * shard.unit
    moved = [_scores(params + move, shard)[:, :size] for move in step * np.eye(size, len(params))]
    each = np.reshape(own[:, :size] - moved, (size, len(own), size)).swapaxes(0, 1) / step
    first = min(codes_of(block, -1).min() for block in shard.workspace.listed)
    return Roots(first + np.arange(len(own)), own, _root(each))


def _cholesky(matrix: Floats) -> Floats:
    """The upper factor, even of a singular matrix. Unlike the symmetric root, its leading block is
    the factor of the matrix's, and it follows the columns' centring and scale."""
    upper = triangular(_root(matrix)).T
    return np.asarray(upper * np.copysign(1.0, upper.diagonal())[:, None])


def _root(matrices: Floats) -> Floats:
    """The symmetric square roots, without any negative eigenvalues."""
    values, axes = np.linalg.eigh((matrices + matrices.mT) / 2)
    return np.asarray(axes * np.sqrt(values.clip(0))[..., None, :] @ axes.mT)
