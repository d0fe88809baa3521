"""The scores and information of the outermost groups, for robust errors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Ints
from glmkit.objectives.base import Units
from glmkit.objectives.mixed.integrated import Integrated
from glmkit.solve.maximise import Solution

_DIFFERENCE = 1e-4


@np.errstate(all="ignore")
def independent_units(objective: Integrated, solution: Solution) -> Units:
    rows, params = objective.workspace.rows, solution.params
    codes, count = rows.groupings.codes[-1], rows.groupings.levels[-1]
    ones, starts = np.ones(len(codes)), np.arange(len(codes) + 1)
    adder = sparse.csc_array((ones, codes, starts), (count, len(codes)))

    def scores(params: Floats) -> Floats:
        modes = objective.modes(params)
        sums = rows.grouped(adder, objective.integral(modes).gradient)
        if unit := objective.components.dispersion_unit:
            sums[-1] += np.bincount(codes, rows.constant_slopes(modes.eta)) / unit
        return sums.T

    own = scores(params)

    @np.errstate(all="ignore")
    def roots() -> Iterator[tuple[Ints, Floats]]:
        """A unit has its own share of the slopes' information, and an equal one of the rest."""
        size, step = objective.likelihood.layout.shared.stop, _DIFFERENCE * objective.unit
        moved = [scores(params + move)[:, :size] for move in step * np.eye(size, len(params))]
        each = _root(np.reshape(own[:, :size] - moved, (size, count, size)).swapaxes(0, 1) / step)
        total = _root((each.mT @ each).sum(axis=0))
        whole = np.linalg.qr(_root(solution.information("observed").dense))[1]
        shares = each @ np.linalg.pinv(total, 1e-7) @ whole[:size]
        rest = np.broadcast_to(whole[size:] / np.sqrt(count), (count, *whole[size:].shape))
        return iter([(np.arange(count), np.hstack([shares, rest]))])

    in_order = np.empty_like(codes)
    in_order[rows.order] = codes
    return Units(objective.components.groupings[-1].name, in_order, own, roots)


def _root(matrices: Floats) -> Floats:
    """The symmetric square roots, without any negative eigenvalues."""
    values, axes = np.linalg.eigh((matrices + matrices.mT) / 2)
    return np.asarray(axes * np.sqrt(values.clip(0))[..., None, :] @ axes.mT)
