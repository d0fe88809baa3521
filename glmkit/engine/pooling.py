"""A design of factors alone has few distinct rows. Pooled, they give the same likelihood."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.design.pieces import Constant, Indexed, Piece
from glmkit.engine.likelihood import Block, Likelihood
from glmkit.engine.problem import Problem
from glmkit.families.slots import Outcome, weighted
from glmkit.frames.blocks import LocalBlocks

_FEWEST_ROWS = 20_000
#: Each block returns a total for every cell, which pays only while they are this few.
_MAX_CELLS = 2**17


def pooled(problem: Problem) -> Problem | None:
    """The problem with a row for each cell of the factors, or None if that would not serve.

    A cell has its rows' total weight, and their mean response if the log-likelihood is linear in
    that. A categorical response is one more factor.
    """
    likelihood, family = problem.likelihood, problem.likelihood.family
    plain = type(problem) is Problem and type(likelihood) is Likelihood
    by_level = family.categorical and not family.grouped
    if problem.rows < _FEWEST_ROWS or not plain or not (by_level or family.linear_in_response):
        return None
    used = sorted({index for part in likelihood.layout.parts for index in part.pieces} - {0})
    sizes = problem.blocks.peek(partial(_sizes, used))
    if sizes is None:
        return None
    shape = (likelihood.equations + 1 if by_level else 1, *sizes)
    if math.prod(shape) > min(_MAX_CELLS, problem.rows // 4):
        return None

    totals = problem.blocks.sum(partial(_totals, used, shape, by_level))
    filled = np.flatnonzero(totals[0])
    levels, *codes = np.unravel_index(filled, shape)
    weights = totals[0, filled]
    pieces: list[Piece] = [Constant()] * (max(used, default=0) + 1)
    for index, own, size in zip(used, codes, sizes, strict=True):
        pieces[index] = Indexed(own, size)
    outcome = Outcome(levels if by_level else totals[1, filled] / weights)
    table = Block(pieces, len(filled), outcome=outcome, weights=weights)
    return replace(problem, blocks=LocalBlocks([table]), rows=table.rows, sample=None)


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
