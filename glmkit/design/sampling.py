"""Sampling weights, which say how many people a row represents and not how many were seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.design.preparation import Prepared
from glmkit.families.base import Family
from glmkit.families.slots import Outcome, product, weighted


def with_sampling_weights(prepared: Prepared, *, declared: bool) -> Prepared:
    """Weights are sampling weights if a design declares it, or if they cannot be counts of whole
    outcomes. They are then scaled to a mean of 1, so that nothing depends on their scale."""
    family = prepared.encoder.family
    if not declared and not (family.discrete or family.censored):
        return prepared
    if prepared.blocks.peek(lambda block: block.outcome.precision is None):
        return prepared._replace(sampled=declared)
    if declared and not family.discrete:
        prepared = _mapped(prepared, _without_precision)
    total, fractional, rates = prepared.blocks.sum(partial(_totals, family))
    if not declared and (rates or not fractional):
        return prepared
    scale, constants = prepared.nobs / total if total else 1.0, prepared.constants
    return _mapped(prepared, partial(_rescaled, scale))._replace(
        constants=constants._replace(loglik=constants.loglik and constants.loglik * scale),
        sampled=True,
    )


def _mapped(prepared: Prepared, change: Callable[[Block], Block]) -> Prepared:
    sample = prepared.sample and prepared.sample.map(change)
    return prepared._replace(blocks=prepared.blocks.map(change), sample=sample)


def _without_precision(block: Block) -> Block:
    """A measurement with a weight may be coded as a mean of that many, which here it is not."""
    return block._replace(outcome=Outcome(block.outcome.y, block.outcome.precision))


def _totals(family: Family, block: Block) -> Floats:
    """The weights' sum, and whether any is fractional, or any response is a rate and no count."""
    weights, y = block.outcome.weights, block.outcome.y
    if weights is None:
        return np.zeros(3)
    counts = family.discrete and block.outcome.trials is None and y.dtype.kind == "f"
    rates = counts and _is_fractional(y)
    return np.array([weighted(block.freq, weights).sum(), _is_fractional(weights), rates])


def _is_fractional(values: Floats) -> bool:
    return bool((np.abs(values - np.rint(values)) > 1e-9 * np.abs(values)).any())


def _rescaled(scale: float, block: Block) -> Block:
    weights = block.outcome.weights
    outcome = replace(block.outcome, weights=None if weights is None else weights * scale)
    return block._replace(outcome=outcome, weights=product(outcome.precision, block.freq))
