"""A likelihood with its rows: the function that Newton climbs."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.constraints import outside
from glmkit.engine.information import Information
from glmkit.engine.likelihood import Block, Likelihood
from glmkit.engine.small import SMALL_WORK, DenseAssembler
from glmkit.engine.sums import Sums
from glmkit.frames.blocks import Blocks


class Point(NamedTuple):
    """The log-likelihood at θ, at unit dispersion and up to a constant."""

    theta: Floats
    #: Minus infinity if θ gives no valid model.
    value: float
    score: Floats
    information: Information | None = None
    #: "observed" or "expected".
    kind: str | None = None
    #: Whether θ lies beyond one of the family's bounds.
    crossed: bool = False


@dataclass(frozen=True)
class Problem:
    likelihood: Likelihood
    blocks: Blocks[Block]
    rows: int
    #: Valid coefficients, or nearly, that use no predictor.
    start: Floats
    #: The size of a typical linear predictor.
    unit: float = 1.0
    #: The same problem on some of the rows, if there are enough for that to save time.
    sample: Problem | None = None

    #: Whether the information is the Hessian of the value, so that Newton converges quadratically.
    exact = True

    @property
    def separable(self) -> bool:
        return self.likelihood.family.separable

    def with_drift(self, drift: Floats | None) -> Self:
        return replace(self, likelihood=self.likelihood.with_drift(drift))

    @cached_property
    def _assembler(self) -> Any:
        likelihood = self.likelihood
        small = self.rows * likelihood.layout.size**2 <= SMALL_WORK
        if small and self.blocks.in_memory and type(likelihood) is Likelihood:
            first, *others = self.blocks.collect(lambda block: block)
            if not others:
                return DenseAssembler(likelihood, first)
        return likelihood

    def evaluate(self, theta: Floats, information: str | None = None) -> Point:
        """One pass over the rows, which also forms the information if its kind is given."""
        likelihood, family, assembler = self.likelihood, self.likelihood.family, self._assembler
        predictors, bounded, unit = likelihood.at(theta), likelihood.bounded, self.unit
        expected = information == "expected" and not family.canonical

        def totals(block: Block) -> Sums:
            eta, y = predictors(block), block.outcome.y
            if bounded and outside(family.bounds(y, eta), eta, y, unit):
                return Sums(crossed=1)
            loglik, score, curvature = family.derivatives(y, eta)
            sums = Sums(value=block.total(loglik))
            sums["score"] = assembler.first_sums(block, score, block.weights)
            if expected:
                chunks = block.chunks(likelihood.equations)
                sums["information"] = reduce(operator.add, map(expected_sums, chunks))
            elif information:
                sums["information"] = assembler.second_sums(block, curvature, block.weights)
            return sums

        def expected_sums(block: Block) -> Any:
            curvature = family.expected_curvature(block.outcome.y, predictors(block))
            return assembler.second_sums(block, curvature, block.weights)

        sums = self.blocks.sum(totals)
        if "crossed" in sums:
            return Point(theta, -np.inf, np.zeros_like(theta), crossed=True)
        score = assembler.vector(sums["score"])
        matrix = assembler.matrix(sums["information"]) if information else None
        check = sums["value"] + score.sum() + (matrix.dense.trace() if matrix else 0.0)
        if not math.isfinite(check):
            return Point(theta, -np.inf, score)
        return Point(theta, sums["value"], score, matrix, information)
