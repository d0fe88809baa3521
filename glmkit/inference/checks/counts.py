"""How often each count was seen, against how often the model expects it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.design.sums import Sums
from glmkit.errors import GlmkitError, require_whole
from glmkit.families.slots import Outcome, product, weighted
from glmkit.formula.statistics import order_statistics
from glmkit.model import Model

#: Beyond this many bars, neighbouring counts share one.
_MOST_BARS = 40


def _counts(block: Block) -> Floats:
    return weighted(block.outcome.trials, block.outcome.y)


def _repeats(block: Block) -> Floats:
    """How many counts each row stands for."""
    return weighted(product(block.outcome.weights, block.freq), np.ones(block.rows))


def has_counts(model: Model) -> bool:
    """Whether the response is a count with a distribution, and not a rate or a fraction."""
    if "probability" not in model.family.prediction_types:
        return False
    return not model.blocks.sum(lambda b: (np.abs(_counts(b) - np.rint(_counts(b))) > 1e-7).sum())


@np.errstate(all="ignore")
def frequencies(model: Model, up_to: int | None) -> tuple[Floats, Floats, Floats]:
    """The first count of each bar, and its observed and expected frequency. Zero has a bar to
    itself, and the last holds all the counts beyond `up_to`."""
    if not has_counts(model):
        raise GlmkitError(
            "A rootogram needs whole counts, and a family that gives each a probability, such as "
            "poisson. Use plot.diagnostics()."
        )
    family, predictors, blocks = model.family, model.predictors, model.blocks
    if up_to is None:
        rank = np.array([0.99 * blocks.sum(lambda block: _repeats(block).sum())])
        found = order_statistics(lambda f: blocks.sum(lambda b: f(_counts(b), _repeats(b))), rank)
        up_to = max(round(found[0]), 3)
    require_whole("up_to", up_to, 1)
    width = -(up_to // -_MOST_BARS)
    lasts = np.arange(0.0, up_to + width, width)

    def totals(block: Block) -> Floats:
        eta, repeats, trials = predictors(block), _repeats(block), block.outcome.trials

        def beyond(count: float) -> float:
            y = np.full(block.rows, count) / (1.0 if trials is None else trials)
            return float(family.tails(Outcome(y, trials=trials), eta, 1.0)[1] @ repeats)

        if width == 1:
            each = [family.predict("probability", eta, k[None]).values[0] @ repeats for k in lasts]
            expected = np.append(each, repeats.sum() - sum(each))
        else:
            expected = -np.diff([repeats.sum(), *map(beyond, lasts), 0.0])
        bars = np.searchsorted(lasts, np.rint(_counts(block)))
        return np.array([np.bincount(bars, repeats, len(lasts) + 1), expected])

    observed, expected = blocks.sum(totals)
    return np.append(0.0, lasts + 1), observed, np.maximum(expected, 0.0)


class ExcessZeros(NamedTuple):
    observed: float
    expected: float
    #: The difference, over its standard deviation.
    z: float
    p_value: float


def excess_zeros(model: Model) -> ExcessZeros | None:
    """The number of zeros less its expectation Σ p, whose variance is Σ p(1 − p) − g′Vg, where g is
    the gradient of Σ p. None if the fit leaves that number no room to vary."""
    family, predictors, likelihood = model.family, model.predictors, model.likelihood

    def totals(block: Block) -> Sums:
        zero = family.predict("probability", predictors(block), np.zeros(1))
        (p,), (gradient,), repeats = zero.values, zero.gradients(), _repeats(block)
        counts = np.array([block.outcome.y == 0, p, p * (1 - p)])
        return Sums(counts=counts @ repeats, slope=likelihood.first_sums(block, gradient, repeats))

    sums = model.blocks.sum(totals)
    observed, expected, whole = sums["counts"]
    gradient = likelihood.vector(sums["slope"])
    variance = whole - gradient @ model.inverse.solve(gradient)
    if not variance > 0.01 * whole:
        return None
    # The tail is that of a Poisson count of this variance, which holds when few zeros are expected.
    excess = observed - expected
    tail = special.gammainc(variance + excess, variance) if observed and excess > -variance else 1.0
    return ExcessZeros(observed, expected, excess / variance**0.5, float(tail))
