"""Bring a design to full rank and good condition.

A column that the earlier ones almost explain is replaced by its residual from them, computed from
the rows, and the cross-product is formed again. That gives the accuracy of a QR decomposition
while factors stay as codes. A residual of rounding error only marks an aliased column.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.basis import Design
from glmkit.design.layout import PartLayout
from glmkit.design.likelihood import Block
from glmkit.design.pieces import cross_products
from glmkit.design.sums import Sums, in_columns
from glmkit.frames.blocks import Blocks

#: A column is weak if the earlier ones leave less than this share of its sum of squares.
WEAK = 1e-5
#: A residual this small beside the columns that were combined to get it is rounding error.
_ROUNDING = 1e-12
#: A column has outliers if its interquartile range is below this share of its half-width.
_OUTLYING = 1e-3

_Weights: TypeAlias = Callable[[Block], Floats] | None


def is_strong(design: Design, blocks: Blocks[Block]) -> bool:
    """Whether no column is weak. A sample that has the outliers speaks for all the rows."""
    return not _weak_count(design, blocks)


def _weak_count(design: Design, blocks: Blocks[Block], weights: _Weights = None) -> int:
    predictors = set(design.linear_predictor.tolist())
    grams = (_gram(_columns_of(design, k), blocks, weights) for k in predictors)
    return sum(len(weak_columns(gram, WEAK * gram.diagonal())[0]) for gram in grams)


def full_rank(design: Design, blocks: Blocks[Block], rows: int) -> Design:
    """Drop the aliased columns, later ones first, and replace the weak ones by their residuals."""
    strong = _strengthened(design, blocks, rows)
    bulk = design.bulk[strong.kept]
    if not strong.residuals or bulk.min() >= _OUTLYING:
        return strong
    # Powell and Reid's pivoting: an outlying row is left to the column that it dominates most.
    # The others are then well conditioned, whatever weight the likelihood gives that row.
    first = np.isin(strong.kept, design.intercepts)
    order = np.lexsort((np.minimum(bulk, _OUTLYING), ~first, design.parts[strong.kept]))
    positions = np.argsort(design.kept)[strong.kept[order]]
    # The aliased columns come last, so that they are the ones to be dropped again.
    positions = np.r_[positions, np.setdiff1d(np.arange(len(design.kept)), positions)]
    positions = positions[design.parts[design.kept[positions]].argsort(kind="stable")]
    pivoted = _strengthened(design.only(positions), blocks, rows)
    return pivoted if set(pivoted.kept) == set(strong.kept) else strong


def hides_columns(design: Design, strong: Design, blocks: Blocks[Block]) -> bool:
    """Whether some that `full_rank` dropped are aliased only because outlying rows swamp the rest.
    Dividing each row by its size changes no rank, and lets the others be seen."""
    outlying = PartLayout.of(design.only(design.bulk[design.kept] < _OUTLYING).maps)
    if not outlying.size or len(strong.kept) == len(design.kept):
        return False

    def weights(block: Block) -> Floats:
        squares = outlying.columns(block.pieces, block.rows) ** 2
        typical = np.median(squares, axis=1, keepdims=True) if block.rows else squares
        return np.asarray(1 / (1 + squares / np.where(typical > 0, typical, 1)).sum(axis=0))

    return _weak_count(design, blocks, weights) < len(design.kept) - len(strong.kept)


def _strengthened(design: Design, blocks: Blocks[Block], rows: int) -> Design:
    for predictor in np.unique(design.linear_predictor):
        settled = False
        while not settled:
            group = _columns_of(design, predictor)
            gram = _gram(group, blocks)
            weak, within_group = weak_columns(gram, WEAK * gram.diagonal())
            positions = np.flatnonzero(np.isin(design.kept, group.kept))
            weights = np.zeros((len(design.kept), len(weak)))
            weights[positions] = within_group
            empty = gram.diagonal()[weak] == 0
            design, settled = resolved(design, positions[weak], weights, blocks, rows, empty=empty)
    return design


def weak_columns(gram: Floats, least: Floats) -> tuple[list[int], Floats]:
    """The columns of which the strong ones before them leave a sum of squares below `least`, and
    for each the combination that is its residual."""
    size = len(gram)
    lower, failed = lapack.dpotrf(gram, lower=True) if size else (gram, 0)
    if not failed and (lower.diagonal() ** 2 > least).all():
        return [], gram[:, :0]
    lower, weak = np.zeros((size, size)), []
    for j in range(size):
        column = gram[j:, j] - lower[j:, :j] @ lower[j, :j]
        if column[0] > least[j]:
            lower[j:, j] = column / np.sqrt(column[0])
        else:
            weak.append(j)
    strong = np.delete(np.arange(size), weak)
    combinations = np.eye(size)[:, weak]
    if len(strong):
        triangle, loadings = lower[np.ix_(strong, strong)], lower[weak][:, strong]
        combinations[strong] = -solve_triangular(triangle, loadings.T, lower=True, trans="T")
    return weak, combinations


def _columns_of(design: Design, predictor: int) -> Design:
    """A named predictor with no intercept may not span the constant, so it gets the model's."""
    own = design.linear_predictor[design.kept] == predictor
    if own.all():
        return design
    return design.only(own | (design.kept == 0) & _borrowing(design)[own].any())


def _borrowing(design: Design) -> Bools:
    """The working columns of named predictors with no intercept."""
    return np.isin(design.parts[design.kept], [0, 1, *design.parts[design.intercepts]], invert=True)


def _gram(design: Design, blocks: Blocks[Block], weights: _Weights = None) -> Floats:
    columns = PartLayout.of(design.maps)

    def products(block: Block) -> Sums:
        pieces = design.completed(block).pieces
        used = [pieces[i] for i in columns.pieces]
        by_row = weights(block) if weights else np.ones(block.rows)
        pairs = cross_products(used, used, by_row, symmetric=True)
        return Sums(((i, j), product) for i, j, product in pairs)

    half = np.zeros((columns.size, columns.size))
    for (i, j), product in blocks.sum(products).items():
        half += in_columns(columns.maps[i], product, columns.maps[j]) * (0.5 if i == j else 1.0)
    return design.with_penalty(half + half.T)


def resolved(
    design: Design,
    weak: Ints,
    weights: Floats,
    blocks: Blocks[Block],
    rows: int,
    *,
    empty: Bools | None = None,
    effects: Floats | None = None,
) -> tuple[Design, bool]:
    """Replace or drop each weak column, and say whether that leaves nothing more to do.

    A column's residual is the working columns @ `weights`, less any absorbed `effects`. The
    `empty` columns are all zero.
    """
    if not len(weak):
        return design, True

    def chosen(which: Bools, scale: Floats | float = 1.0) -> tuple[Floats, Floats | None]:
        return weights[:, which] / scale, None if effects is None else effects[:, which] / scale

    spread = np.zeros(len(weak))
    empty = np.zeros(len(weak), bool) if empty is None else empty
    if not empty.all():
        residuals = design.combined(*chosen(~empty))
        squares = blocks.sum(lambda b: (residuals.values(design.completed(b)) ** 2).sum(axis=1))
        spread[~empty] = np.sqrt(squares / rows)
    aliased = spread <= _ROUNDING * (design.sizes @ np.abs(design.basis @ weights))
    # A column cannot take a share of another predictor's intercept, so it is left as it is.
    replaced = ~aliased & ~_borrowing(design)[weak]
    vanishing = (design.combined(*chosen(aliased)),) if aliased.any() else ()
    strong = design.with_residuals(weak[replaced], *chosen(replaced, 3 * spread[replaced]))
    strong = strong.without(weak[aliased], design.basis @ weights[:, aliased])
    return replace(strong, vanishing=design.vanishing + vanishing), not replaced.any()
