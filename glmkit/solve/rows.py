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
from glmkit.design.information import Covariance
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Constant, Indexed, Piece
from glmkit.design.row_covariance import RowCovariance
from glmkit.design.sums import Sums
from glmkit.families.slots import Outcome, Predictors, Slot, weighted
from glmkit.frames import Blocks, LocalBlocks
from glmkit.solve.constraints import outside
from glmkit.solve.penalties import WIDTH
from glmkit.solve.problem import Point, Problem
from glmkit.solve.separation import Separation, find_separation

#: From these rows, and rows × coefficients², an old information saves time.
_COSTLY_ROWS, _COSTLY_WORK = 3000, 4e6
#: With up to this many coefficients, the information costs less than to read the rows again.
_CHEAPER_THAN_READING = 60
_FEWEST_POOLED = 20_000
#: Each block returns a total for every cell, which pays only while they are this few.
_MAX_CELLS = 2**17
#: More thresholds than this are a baseline, whose information says nothing about the slopes.
_FEW_THRESHOLDS = 20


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

    @property
    def costly_information(self) -> bool:
        if len(self.start) <= _CHEAPER_THAN_READING and not self.blocks.is_held:
            return False
        work = self.rows * len(self.start) ** 2
        return self.sample is not None or (self.rows >= _COSTLY_ROWS and work >= _COSTLY_WORK)

    @property
    def stackable(self) -> bool:
        plain = not (self.penalties or self.likelihood.equations or self.likelihood.lead)
        return plain and self.rows < _COSTLY_ROWS and self.blocks.in_memory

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

    def information_slope(self, params: Floats, covariance: Covariance, kind: str) -> Floats:
        """Only each row's curvature depends on the parameters, and only through its slots."""
        likelihood, family = self.likelihood, self.likelihood.family
        if family.latent and likelihood.equations > _FEW_THRESHOLDS:
            return np.zeros_like(params)
        predictors, width = likelihood.at(params), WIDTH * self.unit
        between, parts = RowCovariance(likelihood, covariance).between, likelihood.layout.parts

        def slopes(block: Block) -> Sums:
            eta, y = predictors(block), block.outcome.y
            _, score, observed = family.derivatives(y, eta)

            def curvature(at: Predictors) -> Any:
                expected = kind == "expected"
                return (
                    family.expected_curvature(y, at) if expected else family.derivatives(y, at)[2]
                )

            covariances = [
                between(block, first, second) * (1 if first == second else 2)
                for first, second, _ in (curvature(eta) if kind == "expected" else observed)
            ]

            def trace(at: Predictors) -> Floats:
                terms = zip(covariances, curvature(at), strict=True)
                return sum((variance * term[2] for variance, term in terms), np.zeros(block.rows))

            def slope(slot: Slot) -> Floats:
                if not slot.relative:
                    ahead, behind = (eta.shifted({slot: shift}) for shift in (width, -width))
                    return (trace(ahead) - trace(behind)) / (4 * width)
                # A row's two cuts are neighbours, so moving every other one moves just one of them.
                odd = np.arange(likelihood.equations) % 2
                even_cuts, odd_cuts = (
                    trace(eta._replace(category=eta.category + shift))
                    - trace(eta._replace(category=eta.category - shift))
                    for shift in (width * (1 - odd), width * odd)
                )
                return np.where((y + slot.equation) % 2, odd_cuts, even_cuts) / (4 * width)

            gradient = {slot: slope(slot) for slot in score if parts[slot.part].size}
            return likelihood.first_sums(block, gradient, block.weights)

        return likelihood.vector(self.blocks.sum(slopes))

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
