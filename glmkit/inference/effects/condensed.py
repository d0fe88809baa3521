"""Many rows condensed to a grid, when they differ only in the shared predictor.

A smooth function of that predictor is interpolated by the quintic through the six nearest grid
points. So each row hands its weight and its columns to those points, once, and an average under any
shift of the predictor then costs one evaluation for each point in place of one for each row. The
sixth differences on the grid measure the error, and if it is large the rows are summed directly.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Constant, Dense, Indexed
from glmkit.families.slots import SHARED, weighted
from glmkit.inference.effects.averages import Average, Averager
from glmkit.model import Model

#: Grid points to one unit of the predictor, and the most of them.
_DENSITY = 64
_MAX_POINTS = 8192
_FEWEST_ROWS = 20_000
#: A row that is averaged over its group's effects costs at least this many plain ones.
_MIXED_COST = 20
_NODES = 6
#: The quintics that are 1 at one of the points −2, ..., 3 and 0 at the others, by rising power.
_LAGRANGE = np.linalg.inv(np.vander(np.arange(_NODES) - 2.0, increasing=True))
#: Lagrange's remainder as a multiple of the sixth difference, at worst: (1/2 · 3/2 · 5/2)² / 6!.
_REMAINDER = 5 / 1024
#: The largest relative error of an average.
_TOLERANCE = 1e-10


class Grid(NamedTuple):
    first: int
    #: Points × (the weight, and then its product with each shared column).
    moments: Floats
    #: One of the rows, for the predictors that are the same in all.
    row: Block


def can_condense(model: Model, shifts: int) -> bool:
    """Whether the work is much, and prediction is a smooth function of one number."""
    layout, random = model.likelihood.layout, model.encoder.random
    rows = model.objective.rows * (_MIXED_COST if random else shifts > 1)
    varied = (
        model.family.partial
        or layout.has_specific
        or any(term.predictor for term in model.spec.terms)
        or (random and any(term.data_columns for term in random.terms))
    )
    irregular = model.family.bounded or model.status != "converged" or model.likelihood.lead
    return rows > _FEWEST_ROWS and not (varied or irregular)


def condense(averager: Averager, block: Block) -> Grid | None:
    """None if the rows are spread too widely, or some are undetermined."""
    predictor = averager.predictor
    part, eta = predictor.likelihood.layout.shared, predictor.predictors(block)
    if not block.rows:
        return Grid(0, np.zeros((0, 1 + part.size)), block)
    position = eta.shared * (_DENSITY / averager.unit)
    below = np.floor(position)
    if not np.ptp(below) < _MAX_POINTS or predictor.undetermined(block, eta, averager.kind).any():
        return None
    # Empty points at each end give every point in use a central sixth difference.
    first, t = int(below.min()) - 2 - _NODES // 2, position - below
    powers = np.ones((_NODES, block.rows))
    for k in range(1, _NODES):
        np.multiply(powers[k - 1], t, out=powers[k])
    shares = weighted(block.weights, powers).T @ _LAGRANGE
    lowest = (below - (first + 2)).astype(np.int32)
    points = np.add.outer(lowest, np.arange(_NODES, dtype=np.int32))
    count = int(lowest.max()) + _NODES + _NODES // 2
    starts = np.arange(0, shares.size + 1, _NODES, dtype=np.int32)
    spread = sparse.csc_array((shares.ravel(), points.ravel(), starts), (count, block.rows))

    moments = np.zeros((count, 1 + part.size))
    table: Any
    moments[:, 0] = spread @ powers[0]
    for index, piece_map in zip(part.pieces, part.maps, strict=True):
        piece = block.pieces[index]
        if isinstance(piece, Constant):
            table = moments[:, :1]
        elif isinstance(piece, Dense):
            table = spread @ piece.columns.T
        else:
            cells = points * np.intp(piece.size) + piece.codes[:, None]
            products = weighted(piece.values, shares.T).T.ravel()
            table = Indexed(cells.ravel(), count * piece.size).totals(products).reshape(count, -1)
        moments[:, 1:] += table @ piece_map
    return Grid(first, moments, block._replace(origin=None).take(np.zeros(1, np.intp)))


def merge(one: Grid | None, other: Grid | None) -> Grid | None:
    if one is None or other is None:
        return None
    if not len(one.moments) or not len(other.moments):
        return one if len(one.moments) else other
    first = min(one.first, other.first)
    count = max(grid.first + len(grid.moments) for grid in (one, other)) - first
    if count > _MAX_POINTS:
        return None
    moments = np.zeros((count, one.moments.shape[1]))
    for grid in (one, other):
        moments[grid.first - first :][: len(grid.moments)] += grid.moments
    return Grid(first, moments, one.row)


def _is_accurate(functions: Floats, weights: Floats) -> bool:
    """Whether the weighted sums of some functions × grid points are within the tolerance."""
    sizes, margin = np.abs(weights), _NODES // 2
    errors = _REMAINDER * np.abs(np.diff(functions, _NODES)) @ sizes[margin:-margin]
    return bool((errors <= _TOLERANCE * (np.abs(functions) @ sizes)).all())


def shifted(averager: Averager, shifts: Floats, grid: Grid) -> Average | None:
    """What `Averager.shifted` gives for the rows themselves, or None if the grid is too coarse."""
    predictor, row = averager.predictor, grid.row
    layout, constants = predictor.likelihood.layout, predictor.predictors(row)
    # A named predictor, or the loading of a random intercept, has the same columns in every row.
    own = {name: part.columns(row.pieces, 1).T for name, part in layout.named.items()}
    weights, columns = grid.moments[:, 0], grid.moments[:, 1:]
    points = (grid.first + np.arange(len(weights), dtype=np.float64)) * (averager.unit / _DENSITY)
    quantities = []
    for shift in shifts:
        eta = averager.moved(constants._replace(shared=points, trials=None), shift)
        prediction = averager.predict(eta)
        for value, gradient in zip(prediction.values, prediction.gradients(), strict=True):
            if not _is_accurate(np.array([value, *gradient.values()]), weights):
                return None
            vector = np.zeros(layout.size)
            for slot, derivative in gradient.items():
                moments = columns if slot == SHARED else weights[:, None] * own.get(slot.part, 1.0)
                vector[layout.positions(slot)] = derivative @ moments
            slopes = [gradient[slot] @ weights for slot in averager.slots]
            quantities.append((value @ weights, vector, slopes))
    return Average.of(weights.sum(), len(shifts), quantities)
