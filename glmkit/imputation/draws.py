"""One column's missing values, drawn given the other columns.

Every model is fitted with random exponential weights, the Bayesian bootstrap, which draws its
parameters. Unlike a normal approximation, that stays sensible under separation.
Predictors are columns × rows, centred, and with a range of about 1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.layout import Layout, PartLayout
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import Constant, Dense, Indexed
from glmkit.design.preparation import start_vector
from glmkit.families.base import Family
from glmkit.families.slots import CATEGORY, SHARED, Outcome
from glmkit.frames import LocalBlocks
from glmkit.solve.newton import newton
from glmkit.solve.penalties import Ridge
from glmkit.solve.rows import RowSum

#: A missing number is taken from one of this many rows with the nearest predictions.
DONORS = 5
#: The standard deviation of a logit slope's normal prior, which keeps it finite.
_PRIOR = 4.0
#: Enough to solve for collinear columns, and too little to shrink the others.
_RIDGE = 1e-3
#: The most numbers in a table of categories × rows.
_TABLE_SIZE = 2**20


class Regression(NamedTuple):
    """The rows with a value, their random weights, and the predictors of the rows without."""

    x: Floats
    #: Positions among the column's distinct values.
    y: Ints
    weights: Floats
    new: Floats


Sampler: TypeAlias = Callable[[Regression, np.random.Generator], Ints]


def matched(values: Floats, rows: Regression, rng: np.random.Generator) -> Ints:
    """Predictive mean matching: the value of a row whose least-squares prediction is near."""
    x, y, weights, new = rows
    root, middle = np.sqrt(weights), x @ weights / weights.sum()
    scaled = (x - middle[:, None]) * root
    gram = scaled @ scaled.T + _RIDGE * np.eye(len(x))
    slopes = np.linalg.solve(gram, scaled @ (root * values[y]))
    # Rounded, so that rows with equal predictors tie exactly.
    known, wanted = ((slopes @ rows).astype(np.float32).astype(float) for rows in (x, new))
    order = known.argsort()
    return y[order[_donors(known[order], weights[order], wanted, rng)]]


def _donors(known: Floats, weights: Floats, wanted: Floats, rng: np.random.Generator) -> Ints:
    """For each value wanted, one of the nearest in the sorted `known`, or any that ties with it."""

    def drawn(weights: Floats, first: Ints, stop: Ints) -> Ints:
        totals = np.concatenate([[0.0], weights.cumsum()])
        points = totals[first] + rng.random(len(first)) * (totals[stop] - totals[first])
        return np.asarray(np.minimum(totals.searchsorted(points, "right"), stop) - 1)

    count = min(DONORS, len(known))
    # A window of neighbours moves on when the value passes the middle of the two that it swaps.
    first = ((known[:-count] + known[count:]) / 2).searchsorted(wanted)
    # Shares among so few donors vary less than a bootstrap's counts, which makes intervals too
    # short. A second random factor restores their coverage in simulations.
    chosen = known[drawn(weights * rng.exponential(size=len(known)), first, first + count)]
    return drawn(weights, known.searchsorted(chosen), known.searchsorted(chosen, "right"))


class Logits:
    """Draws categories from a multinomial or cumulative model. Each fit starts from the last."""

    def __init__(self, family: Family) -> None:
        self._family, self._params = family, np.zeros(0)

    def __call__(self, rows: Regression, rng: np.random.Generator) -> Ints:
        family, outcome = self._family, Outcome(rows.y)
        likelihood = Likelihood(family, self._layout(len(rows.x)))
        block = Block([Constant(), Dense(rows.x)], len(rows.y), None, outcome, rows.weights)
        start = start_vector(likelihood.layout, family.start(family.tally(outcome, None)))
        # The prior's centre is drawn too, or a slope that the rows leave open would not vary.
        centre = np.where(start == 0, rng.normal(0, _PRIOR, len(start)), start)
        problem = RowSum(
            likelihood=likelihood,
            blocks=LocalBlocks([block]),
            rows=block.rows,
            start=start,
            penalties=(Ridge(centre, _PRIOR**-2),),
        )
        warm = (
            problem.evaluate(self._params, "observed") if len(self._params) == len(start) else None
        )
        point = warm if warm and warm.information else problem.evaluate(start, "observed")
        self._params = newton(problem, point, np.zeros((0, len(start))), rough=True).point.params
        eta = likelihood.at(self._params)(Block([Constant(), Dense(rows.new)], rows.new.shape[1]))
        return np.asarray(family.simulate(outcome, eta, 1.0, rng).y)

    def _layout(self, columns: int) -> Layout:
        """The slopes of an ordered response are shared, and those of any other are by category."""
        maps = np.split(np.eye(columns + 1), [1])
        own = 1 if self._family.ordered else columns + 1
        category = PartLayout.of([m[:, :own] for m in maps], len(self._family.equations))
        return Layout.of(
            {CATEGORY: category, SHARED.part: PartLayout.of([m[:, own:] for m in maps])}
        )


def discriminated(rows: Regression, rng: np.random.Generator) -> Ints:
    """Multinomial logits by linear discriminant analysis, which costs little for many levels."""
    x, y, weights, new = rows
    sizes = np.bincount(y, weights)
    # Each level has one more row at the centre, so that a rare one is not taken at its word.
    means = Indexed(y, len(sizes)).totals(x * weights) / (sizes + 1)
    within = (x - means[:, y]) * np.sqrt(weights)
    slopes = np.linalg.solve((within @ within.T + _RIDGE * np.eye(len(x))) / sizes.sum(), means)
    intercepts = np.log(sizes) - (slopes * means).sum(axis=0) / 2
    chunks = np.array_split(new.T, new.shape[1] * len(sizes) // _TABLE_SIZE + 1)
    utilities = (chunk @ slopes + intercepts for chunk in chunks)
    return np.concatenate([(u + rng.gumbel(size=u.shape)).argmax(axis=1) for u in utilities])
