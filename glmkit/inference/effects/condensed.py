"""Many rows condensed to a grid, when they differ only in the shared predictor.

Any smooth function of that predictor is, to about eight digits, a cubic through the four nearest
grid points. So each row hands its weight and its columns to those points, once, and an average
under any shift of the predictor then costs a few hundred evaluations in place of one for each row.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.engine.design.pieces import Constant, Dense
from glmkit.engine.likelihood import Block
from glmkit.families.slots import SHARED, Part, Predictors, weighted
from glmkit.inference.effects.averages import Average, Averager
from glmkit.inference.models.model import Model

#: Grid points to one unit of the predictor, and the most of them.
_DENSITY = 32
_MAX_POINTS = 4096
_FEWEST_ROWS = 20_000
#: The cubics that are 1 at one of the points −1, 0, 1, 2 and 0 at the others, by rising power.
_LAGRANGE = np.linalg.inv(np.vander([-1.0, 0.0, 1.0, 2.0], increasing=True))


class Grid(NamedTuple):
    first: int
    #: Points × (the weight, and then its product with each shared column).
    moments: Floats


def can_condense(model: Model) -> bool:
    """Whether the rows are many, and prediction is a smooth function of one number."""
    layout = model.likelihood.layout
    varied = layout.has_specific or layout.parts[Part.SCALE].pieces not in ((), (0,))
    awkward = model.family.bounded or model.status != "converged" or model.spec.absorbed
    return model.problem.rows >= _FEWEST_ROWS and not varied and not awkward


def condense(averager: Averager, block: Block) -> Grid | None:
    """None if the rows are spread too widely, or some are undetermined."""
    predictor = averager.predictor
    part, eta = predictor.likelihood.layout.parts[Part.SHARED], predictor.predictors(block)
    if not block.rows:
        return Grid(0, np.zeros((0, 1 + part.size)))
    position = eta.shared * (_DENSITY / averager.unit)
    below = np.floor(position)
    if not np.ptp(below) < _MAX_POINTS or predictor.undetermined(block, eta).any():
        return None
    first, t = int(below.min()) - 1, position - below
    powers = np.array([np.ones_like(t), t, t * t, t * t * t])
    shares = weighted(averager.weights(block), powers).T @ _LAGRANGE
    lowest = (below - (first + 1)).astype(np.int32)
    points, count = np.add.outer(lowest, np.arange(4, dtype=np.int32)), int(lowest.max()) + 4
    starts = np.arange(0, shares.size + 1, 4, dtype=np.int32)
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
            table = np.bincount(
                cells.ravel(), weighted(piece.values, shares.T).T.ravel(), count * piece.size
            ).reshape(count, piece.size)
        moments[:, 1:] += table @ piece_map
    return Grid(first, moments)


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
    return Grid(first, moments)


def shifted(averager: Averager, shifts: Floats, grid: Grid) -> Average:
    """What `Averager.shifted` gives for the rows themselves."""
    layout, theta = averager.predictor.likelihood.layout, averager.predictor.theta
    category, _, scale = layout.parts
    ancillary = theta[scale.positions()] if scale.size else np.zeros(1)
    weights, columns = grid.moments[:, 0], grid.moments[:, 1:]
    points = (grid.first + np.arange(len(weights), dtype=np.float64)) * (averager.unit / _DENSITY)
    values, gradients, slopes = [], [], []
    for shift in shifts:
        eta = averager.moved(Predictors(points, theta[: category.stop], ancillary), shift)
        prediction = averager.predict(eta)
        values.append(prediction.values @ weights)
        for gradient in prediction.gradients():
            vector = np.zeros(layout.size)
            for slot, derivative in gradient.items():
                vector[layout.positions(slot)] = derivative @ (
                    columns if slot == SHARED else weights
                )
            gradients.append(vector)
            slopes.append([gradient[slot] @ weights for slot in averager.slots])
    shape = (len(shifts), len(values[0]))
    return Average(
        weights.sum(),
        np.array(values),
        np.reshape(gradients, (*shape, layout.size)),
        np.reshape(slopes, (*shape, len(averager.slots))),
    )
