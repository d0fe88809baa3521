"""Separation: directions in which the likelihood rises for ever, found by linear programming.

The directions form a cone, {d : A d ≥ 0}, with one or more constraints for each row. The limiting
model sends to infinity every constraint that some direction can make positive.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from glmkit.arrays import Bools, Floats
from glmkit.design.layout import Layout, PartLayout
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import Dense
from glmkit.design.sums import Sums
from glmkit.errors import ConvergenceError
from glmkit.families.binomial import binomial
from glmkit.families.slots import SHARED, STILL, Constraint, Outcome, Slot
from glmkit.frames import Blocks
from glmkit.frames.blocks import Item
from glmkit.solve.constraints import (
    Chooser,
    applies,
    combine,
    cross_product,
    nonnegative_fit,
    select,
    split_space,
)

#: A constraint is positive along a direction of unit size if it exceeds this.
_POSITIVE = 1e-7
_CONE_ROWS = 4000
_MAX_ROUNDS = 300
#: The cone is worked out densely. A larger model that is separated fails to converge.
MAX_SEPARATED = 5000


@dataclass(frozen=True)
class Separation:
    #: A direction inside the cone.
    direction: Floats
    #: Orthonormal columns that span the cone. The limiting likelihood is flat along them.
    flat: Floats
    #: The cone's constraints, in the coordinates of `flat`, as unit rows.
    faces: Floats
    #: Each limit that is a simpler distribution, as `Constraint.edge` says it, and its rows.
    edges: tuple[tuple[str, int], ...] = ()
    #: Whether those are all its limits, so that it fits no row exactly and leaves none open.
    only_edges: bool = False

    @property
    def pivots(self) -> Floats:
        """Unit rows, for parameters that can be held to make the limiting maximum unique."""
        order = linalg.qr(self.flat.T, mode="r", pivoting=True)[-1]
        return np.equal.outer(order[: self.flat.shape[1]], np.arange(len(self.flat))).astype(float)

    def limits(self, gradients: Floats) -> Floats:
        """The limits of linear functions: ±inf, NaN if undetermined, or 0 if they stay finite."""
        along = gradients @ self.flat
        lengths = np.linalg.norm(along, axis=1)
        moving = lengths > _POSITIVE * np.linalg.norm(np.abs(gradients) @ np.abs(self.flat), axis=1)
        limits = np.zeros(len(gradients))
        if moving.any():
            limits[moving] = np.inf * self.signs(along[moving] / lengths[moving, None])
        return limits

    def signs(self, along: Floats) -> Floats:
        """The sign that each unit row has throughout the cone, or NaN if it has both.

        By Farkas's lemma, a row is never negative if it is a non-negative combination of the faces.
        Otherwise the residual of the best fit is a direction that shows it, and others like it.
        """
        distinct, back = np.unique(along.round(10), axis=0, return_inverse=True)
        margins = distinct @ (self.direction @ self.flat)
        signs = np.where(np.abs(margins) > STILL, np.sign(margins), np.nan)
        settled = 0
        # Rows are doubtful only near the cone's surface, so a run of clear ones ends the search.
        for index in np.argsort(np.abs(margins)):
            if settled > 200 + self.flat.shape[1]:
                break
            if np.isnan(signs[index]):
                continue
            row = signs[index] * distinct[index]
            left = nonnegative_fit(self.faces.T, row)[1]
            distance = np.linalg.norm(left)
            settled = settled + 1 if distance < 1e-6 else 0
            if not settled:
                witness = -left / distance
                signs[signs * (distinct @ witness) < -1e-7] = np.nan
        return signs[back.ravel()]


def in_the_limit(values: Floats, gradients: Floats, separation: Separation | None) -> Floats:
    """Linear functions of the parameters, as ±inf or NaN where separation moves them."""
    limits = separation.limits(gradients) if separation else 0.0
    return np.where(limits == 0, values, limits)


def _margins(likelihood: Likelihood, direction: Floats, test: Callable[[Floats], Bools]) -> Chooser:
    family, moved = likelihood.family, likelihood.along(direction)
    here = None if likelihood.reached is None else likelihood.at(likelihood.reached)

    def chooser(block: Block) -> Iterable[tuple[Constraint, Bools, Floats]]:
        eta, y = moved(block)._replace(trials=block.outcome.trials), block.outcome.y
        for constraint in family.recession(y, here(block) if here else eta):
            margin = combine(constraint, eta, y)
            yield constraint, test(margin), margin

    return chooser


def find_separation(
    likelihood: Likelihood, blocks: Blocks[Block], held: Floats
) -> Separation | None:
    """The cone of directions with `held @ d = 0`, or None if the maximum is finite."""
    size = likelihood.layout.size
    if size > MAX_SEPARATED:
        return None
    finite = np.arange(size) >= likelihood.layout.shared.stop
    for predictor in likelihood.family.predictors:
        finite[likelihood.layout.positions(Slot(predictor.name))] = not predictor.may_be_infinite
    held, levels_off = np.vstack([held, np.eye(size)[finite]]), likelihood.family.levels_off
    batch, every = 200 + 4 * size, _margins(likelihood, np.zeros(size), np.isfinite)
    working = select(likelihood, blocks, every, batch).rows
    direction = np.zeros(size)
    while (gain := _total_row(likelihood, blocks, direction)).any():
        found, working = _best_direction(likelihood, blocks, gain, working, held, batch)
        if gain @ found <= _POSITIVE or np.array_equal(
            gain, _total_row(likelihood, blocks, direction + found)
        ):
            break
        direction = direction + found
    # One part of a model may be flat where the rows that could inform it belong to another.
    if not direction.any() and not levels_off:
        return None

    # The programme is exact to its tolerance only. Linear algebra makes the zeros exact.
    still = _margins(likelihood, direction, lambda margin: margin <= _POSITIVE)
    flat = split_space(cross_product(likelihood, blocks, still) + held.T @ held)[1]
    flat[np.linalg.norm(flat, axis=1) < 1e-8] = 0.0
    direction = flat @ (direction @ flat)
    if levels_off:
        direction = _plainest(likelihood, blocks, direction, flat)
    moving = _margins(likelihood, direction, lambda margin: margin > STILL)
    faces = np.vstack([select(likelihood, blocks, moving, _CONE_ROWS, flat)[0], working]) @ flat
    lengths = np.linalg.norm(faces, axis=1)
    if not (real := lengths > _POSITIVE).any() and not (levels_off and flat.size):
        return None
    faces = np.unique((faces[real] / lengths[real, None]).round(12), axis=0)
    if not levels_off:
        return Separation(direction, flat, faces)
    counts = blocks.sum(partial(_rows_by_edge, moving))
    edges = tuple((edge, int(rows)) for edge, rows in counts.items() if edge and rows)
    pointed = len(faces) and np.linalg.matrix_rank(faces, 1e-7) == flat.shape[1]
    return Separation(direction, flat, faces, edges, bool(pointed and not counts[""]))


def _plainest(
    likelihood: Likelihood, blocks: Blocks[Block], direction: Floats, flat: Floats
) -> Floats:
    """The direction that moves the same rows most evenly, if it is in the cone, and otherwise
    the one given. Neither has a part that no row sees. New rows then follow their neighbours."""
    moving = _margins(likelihood, direction, lambda margin: margin > STILL)
    gram = flat.T @ cross_product(likelihood, blocks, moving) @ flat
    inverse, unmoved = np.linalg.pinv(gram, 1e-11), _total_row(likelihood, blocks, direction)
    even = flat @ (inverse @ ((_total_row(likelihood, blocks, 0 * direction) - unmoved) @ flat))
    if np.array_equal(_total_row(likelihood, blocks, even), unmoved):
        return np.asarray(even)
    return np.asarray(flat @ (inverse @ gram @ (direction @ flat)))


def _rows_by_edge(moving: Chooser, block: Block) -> Sums:
    counts = Sums({"": 0})
    for constraint, chosen, _ in moving(block):
        counts += Sums({constraint.edge: int(applies(constraint, chosen).sum())})
    return counts


def _total_row(likelihood: Likelihood, blocks: Blocks[Block], direction: Floats) -> Floats:
    """The sum of the constraints that the direction has not yet made positive."""
    chooser = _margins(likelihood, direction, lambda margin: margin <= _POSITIVE)

    def totals(block: Block) -> Sums:
        gradient = Sums()
        for constraint, chosen, _ in chooser(block):
            rows = applies(constraint, chosen)
            gradient += Sums({slot: weight * rows for slot, weight in constraint.weights.items()})
        return likelihood.first_sums(block, gradient, None)

    return likelihood.vector(blocks.sum(totals))


def _best_direction(
    likelihood: Likelihood,
    blocks: Blocks[Block],
    gain: Floats,
    working: Floats,
    held: Floats,
    batch: int,
) -> tuple[Floats, Floats]:
    """Maximise gain @ d over the cone and the unit box, by constraint generation."""
    for _ in range(_MAX_ROUNDS):
        direction = furthest(gain, working, held)
        chooser = _margins(likelihood, direction, lambda margin: margin < -10 * STILL)
        broken = select(likelihood, blocks, chooser, batch).rows
        if not len(broken):
            return direction, working
        working = np.vstack([working, broken])
    raise undecided()


def furthest(gain: Floats, faces: Floats, held: Floats) -> Floats:
    """The d in the unit box that maximises gain @ d, with faces @ d ≥ 0 and held @ d = 0."""
    from scipy.optimize import linprog

    # The simplex method can fail on so degenerate a programme, where the interior one does not.
    methods: list[Any] = ["highs", "highs-ipm"]
    for method in methods:
        solution = linprog(
            -gain,
            A_ub=-faces,
            b_ub=np.zeros(len(faces)),
            A_eq=held,
            b_eq=np.zeros(len(held)),
            bounds=[(-1, 1)] * len(gain),
            method=method,
            options={"primal_feasibility_tolerance": 1e-10},
        )
        if solution.status == 0:
            return np.asarray(solution.x)
    raise undecided()


def undecided() -> ConvergenceError:
    return ConvergenceError(
        "glmkit could not tell whether the data are separated. Simplify the model, or rescale "
        "predictors that have extreme values."
    )


def cone_of(constraints: Blocks[Floats], held: Floats) -> Separation | None:
    """The cone {d : d @ constraint ≥ 0}, for constraints that are the columns of some matrices.

    It is that of a logistic regression on those columns in which every row is an event.
    """
    layout = Layout.of({SHARED.part: PartLayout.of([np.eye(held.shape[1])])})
    blocks = constraints.map(
        lambda c: Block([Dense(c)], len(c.T), None, Outcome(np.ones(len(c.T))))
    )
    return find_separation(Likelihood(binomial(), layout), blocks, held)


def cone_of_pairs(
    rows: Blocks[Item],
    first: Callable[[Item], Floats],
    closest: Callable[[Floats, Item], Floats],
    held: Floats,
) -> Separation | None:
    """The cone of too many differences between rows to list, by constraint generation.

    It starts from each block's `first` pairs. `closest` gives those that a direction comes nearest
    to breaking.
    """

    def extended(cone: Separation, corners: list[Floats], last: Any) -> tuple[Item, Floats, int]:
        block, pairs, _ = last
        nearest = closest(cone.direction, block)
        moving = np.abs(cone.flat.T @ nearest).max(axis=0) > 100 * STILL
        violated = [nearest[:, moving & (cone.direction @ nearest <= STILL)]]
        for corner in corners:
            nearest = closest(corner, block)
            violated.append(nearest[:, corner @ nearest < -100 * STILL])
        return block, np.hstack([pairs, *violated]), sum(added.size for added in violated)

    listed = rows.map(lambda block: (block, first(block), 0))
    for _ in range(_MAX_ROUNDS):
        if (found := cone_of(listed.map(lambda each: each[1]), held)) is None:
            return None
        listed = listed.map(partial(extended, found, list(_corners(found))))
        if not listed.sum(lambda each: each[2]):
            return found
    raise undecided()


def _corners(cone: Separation) -> Iterator[Floats]:
    """The directions that leave a coefficient's sign open. Each must suit every pair too."""
    for row in cone.flat[np.isnan(cone.limits(np.eye(len(cone.flat))))]:
        for sign in (1, -1):
            yield cone.flat @ furthest(sign * row, cone.faces, cone.faces[:0])


def separated_rows(likelihood: Likelihood, block: Block) -> Bools:
    """The rows whose likelihood keeps rising along the direction of separation."""
    assert likelihood.drift is not None
    rows = np.zeros(block.rows, bool)
    for constraint, chosen, _ in _margins(likelihood, likelihood.drift, lambda m: m > STILL)(block):
        # A constraint on every row keeps the equations in order, and says nothing of this one.
        if constraint.rows is not None and not constraint.edge:
            rows |= applies(constraint, chosen)
    return rows
