"""Linear constraints on the slots, of which there are as many as rows and only a few matter."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.sums import Sums
from glmkit.errors import ConvergenceError
from glmkit.families.slots import STILL, Constraint, Curvature, Predictors, outer_product
from glmkit.frames.blocks import Blocks

#: In units of a typical predictor, by whether a bound is attainable. Rounding may take a predictor
#: a little past an edge, but it must be inside a barrier by more than rounding.
LEAST_DISTANCE = {True: -1e-10, False: 1e-13}
#: An eigenvalue of a cross-product below this share of the largest is zero.
_NULL = 1e-13

#: Yields a block's constraints, each with the rows chosen and every row's distance inside it.
Chooser = Callable[[Block], Iterable[tuple[Constraint, Bools, Floats]]]


def combine(constraint: Constraint, eta: Predictors, y: Any) -> Floats:
    """Σ weight × slot, for every row."""
    first, *others = (
        eta.at(slot, y) if weight == 1 else weight * eta.at(slot, y)
        for slot, weight in constraint.weights.items()
    )
    total = sum(others, first)
    return total if total.shape == eta.shared.shape else np.full(eta.shared.shape, total)


def applies(constraint: Constraint, chosen: Bools) -> Bools:
    return chosen if constraint.rows is None else chosen & constraint.rows


def distances(bound: Constraint, eta: Predictors, y: Any) -> Floats:
    """How far inside a bound the rows lie: infinitely far, if they drift away from it."""
    distance = combine(bound, eta, y) - bound.bound
    if eta.drift is None:
        return distance
    return np.where(combine(bound, eta.drift, y) > STILL, np.inf, distance)


def crossing(bound: Constraint, eta: Predictors, y: Any, unit: float) -> Bools:
    """The rows that are beyond a bound."""
    return applies(bound, distances(bound, eta, y) < LEAST_DISTANCE[bound.attainable] * unit)


def outside(bounds: Iterable[Constraint], eta: Predictors, y: Any, unit: float) -> bool:
    """Whether some row has crossed a bound."""
    return any(np.count_nonzero(crossing(bound, eta, y, unit)) for bound in bounds)


class Selection(NamedTuple):
    """Constraints written out as rows over the parameters."""

    rows: Floats
    distance: Floats
    #: A random projection of each row, which finds duplicates and orders the rest at random.
    keys: Floats

    def take(self, chosen: Ints) -> Selection:
        return Selection(self.rows[chosen], self.distance[chosen], self.keys[chosen])


def _shortlist(distance: Floats, keys: Floats, count: int) -> Ints:
    """Distinct constraints: the tightest, and some at random lest those all be alike."""
    if len(keys) and not np.count_nonzero(keys != keys[0]):
        return np.array([distance.argmin()])
    order = np.argsort(distance, kind="stable")
    distinct = order[np.sort(np.unique(keys[order].round(11), return_index=True)[1])]
    if len(distinct) <= count:
        return distinct
    tightest, rest = np.split(distinct, [count // 2])
    return np.concatenate([tightest, rest[np.argsort(keys[rest] * 1e5 % 1)[: count // 2]]])


@lru_cache(8)
def _probe(size: int) -> Floats:
    return np.random.default_rng(0).random(size)


def select(
    likelihood: Likelihood,
    blocks: Blocks[Block],
    chooser: Chooser,
    count: int,
    within: Floats | None = None,
) -> Selection:
    """Up to `count` of the chosen constraints, which differ within the span of `within`."""
    size = likelihood.layout.size
    probe = _probe(size) if within is None else within @ _probe(within.shape[1])
    empty = Selection(np.zeros((0, size)), np.zeros(0), np.zeros(0))

    def merge(first: Selection, second: Selection) -> Selection:
        both = Selection(*map(np.concatenate, zip(first, second, strict=True)))
        return both.take(_shortlist(both.distance, both.keys, count))

    def from_block(block: Block) -> Selection:
        found, eta = empty, None
        for constraint, chosen, distance in chooser(block):
            if not len(rows := np.flatnonzero(applies(constraint, chosen))):
                continue
            eta = eta or likelihood.along(probe)(block)
            keys = combine(constraint, eta, block.outcome.y)
            rows = rows[_shortlist(distance[rows], keys[rows], count)]
            gradient = {slot: np.full(len(rows), w) for slot, w in constraint.weights.items()}
            matrix = likelihood.jacobian(block._replace(origin=None).take(rows), gradient)
            found = merge(found, Selection(matrix, distance[rows], keys[rows]))
        return found

    return blocks.reduce(from_block, merge)


def cross_product(likelihood: Likelihood, blocks: Blocks[Block], chooser: Chooser) -> Floats:
    """A′A for all the chosen constraints."""

    def outer_products(block: Block) -> Curvature:
        for constraint, chosen, _ in chooser(block):
            if (rows := applies(constraint, chosen).astype(np.float64)).any():
                yield from outer_product({s: w * rows for s, w in constraint.weights.items()})

    sums: Sums = blocks.sum(lambda b: likelihood.second_sums(b, outer_products(b), None))
    return likelihood.matrix(sums, dense=True).dense


def split_space(cross: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows that span the constraints, and columns that span what they leave free."""
    # A column can be tiny in these rows because it is huge in another, so sizes are evened out.
    sizes = np.sqrt(np.abs(cross.diagonal()))
    used = sizes > 1e-14 * sizes.max(initial=0)
    values, vectors = np.linalg.eigh(cross[used][:, used] / sizes[used] / sizes[used, None])
    null = vectors[:, values <= _NULL * values.max(initial=0)] / sizes[used, None]
    basis, free = np.eye(len(cross)), ~used
    basis[np.ix_(used, used)] = np.linalg.qr(null, mode="complete").Q
    free[np.flatnonzero(used)[: null.shape[1]]] = True
    return basis[:, ~free].T, basis[:, free]


def nonnegative_fit(columns: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The non-negative weights that bring the columns nearest to the target, and what is left."""
    from scipy.optimize import lsq_linear, nnls

    # On degenerate columns nnls can give up, or stop short without a word.
    with suppress(RuntimeError):
        weights = nnls(columns, target, maxiter=30 * columns.shape[1])[0]
        slopes = (left := target - columns @ weights) @ columns
        if max(slopes.max(), abs(slopes @ weights)) <= 1e-9:
            return weights, left
    solution = lsq_linear(columns, target, (0, np.inf), method="bvls", tol=1e-13)
    if solution.status < 0:
        raise ConvergenceError("The constraints on the maximum are degenerate. Simplify the model.")
    return solution.x, target - columns @ solution.x


def independent(rows: Floats) -> Floats:
    """Orthonormal rows with the same span."""
    lengths = np.sqrt(np.vecdot(rows, rows))
    units = rows[used := lengths > 0] / lengths[used, None]
    if len(units) <= rows.shape[1] and np.count_nonzero(units.dot(units.T)) == len(units):
        # They are orthogonal already, as those of separate slopes are.
        return np.asarray(units)
    _, values, vectors = np.linalg.svd(units, False)
    return np.asarray(vectors[: np.count_nonzero(values > 1e-9 * values[0])])
