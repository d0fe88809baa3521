"""The sum of a likelihood over independent rows."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.dense import SMALL_WORK, DenseAssembler
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Constant, Indexed, Piece
from glmkit.design.sums import Sums
from glmkit.families.slots import Outcome, weighted
from glmkit.frames import Blocks, LocalBlocks
from glmkit.solve.constraints import outside
from glmkit.solve.problem import Point, Problem
from glmkit.solve.separation import Separation, find_separation

_FEWEST_POOLED = 20_000
#: Each block returns a total for every cell, which pays only while they are this few.
_MAX_CELLS = 2**17


@dataclass(frozen=True, kw_only=True)
class RowSum(Problem):
    @cached_property
    def _assembler(self) -> Any:
        likelihood = self.likelihood
        small = self.rows * likelihood.layout.size**2 <= SMALL_WORK
        if small and self.blocks.in_memory and not likelihood.lead:
            first, *others = self.blocks.collect(lambda block: block)
            if not others:
                return DenseAssembler(likelihood, first)
        return likelihood

    def unpenalised(self, params: Floats, information: str | None) -> Point:
        likelihood, family, assembler = self.likelihood, self.likelihood.family, self._assembler
        predictors, bounded, unit = likelihood.at(params), likelihood.bounded, self.unit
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
            return Point(params, -np.inf, np.zeros_like(params), crossed=True)
        score = assembler.vector(sums["score"])
        matrix = assembler.matrix(sums["information"]) if information else None
        check = sums["value"] + score.sum() + (matrix.dense.trace() if matrix else 0.0)
        if not math.isfinite(check):
            return Point(params, -np.inf, score)
        return Point(params, sums["value"], score, matrix, information)

    def separation(self, held: Floats) -> Separation | None:
        return find_separation(self.likelihood, self.blocks, held)

    def on_rows(self, blocks: Blocks[Block]) -> Self:
        return replace(self, blocks=blocks, rows=blocks.sum(lambda block: block.rows), sample=None)

    def pooled(self) -> Self | None:
        """A design of factors alone has few distinct rows. A cell has its rows' total weight, and
        their mean response if the log-likelihood is linear in that. A categorical response is one
        more factor."""
        likelihood, family = self.likelihood, self.likelihood.family
        if self.rows < _FEWEST_POOLED or likelihood.lead:
            return None
        by_level = bool(family.categories) and not family.grouped
        if not by_level and not (family.moments and family.moments.linear_in_response):
            return None
        used = sorted(
            {index for part in likelihood.layout.parts.values() for index in part.pieces} - {0}
        )
        sizes = self.blocks.peek(partial(_sizes, used))
        if sizes is None:
            return None
        shape = (likelihood.equations + 1 if by_level else 1, *sizes)
        if math.prod(shape) > min(_MAX_CELLS, self.rows // 4):
            return None

        totals = self.blocks.sum(partial(_totals, used, shape, by_level))
        filled = np.flatnonzero(totals[0])
        levels, *codes = np.unravel_index(filled, shape)
        weights = totals[0, filled]
        pieces: list[Piece] = [Constant()] * (max(used, default=0) + 1)
        for index, own, size in zip(used, codes, sizes, strict=True):
            pieces[index] = Indexed(own, size)
        outcome = Outcome(levels if by_level else totals[1, filled] / weights)
        return self.on_rows(LocalBlocks([Block(pieces, len(filled), None, outcome, weights)]))


def _sizes(used: list[int], block: Block) -> list[int] | None:
    """The cells of each piece, if the rows differ in nothing else."""
    pieces = [block.pieces[index] for index in used]
    sizes = [p.size for p in pieces if isinstance(p, Indexed) and p.values is None]
    return sizes if len(sizes) == len(pieces) and block.offset is None else None


def _totals(used: list[int], shape: tuple[int, ...], by_level: bool, block: Block) -> Floats:
    y, size = block.outcome.y, math.prod(shape)
    cell = y.astype(np.intp) if by_level else np.zeros(block.rows, np.intp)
    for index in used:
        piece = block.pieces[index]
        assert isinstance(piece, Indexed)
        cell *= piece.size
        cell += piece.codes
    values = [block.weights] if by_level else [block.weights, weighted(block.weights, y)]
    return np.array([np.bincount(cell, each, size) for each in values], np.float64)
