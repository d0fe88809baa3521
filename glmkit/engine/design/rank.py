"""Bring a design to full rank and good condition.

A column that the earlier ones almost explain is replaced by its residual from them, computed from
the rows, and the cross-product is formed again. That gives the accuracy of a QR decomposition
while factors stay as codes. A residual of rounding error only marks an aliased column.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glmkit.arrays import Bools, Floats, Ints
from glmkit.engine.design.basis import Design
from glmkit.engine.design.layout import PartLayout
from glmkit.engine.design.pieces import cross_products
from glmkit.engine.likelihood import Block
from glmkit.engine.sums import Sums, in_columns
from glmkit.families.slots import Part
from glmkit.frames.blocks import Blocks

#: A column is weak if the earlier ones leave less than this share of its sum of squares.
WEAK = 1e-5
#: A residual this small beside the columns that were combined to get it is rounding error.
_ROUNDING = 1e-12
#: A column has outliers if its interquartile range is below this share of its half-width.
_OUTLYING = 1e-3


def is_strong(design: Design, blocks: Blocks[Block]) -> bool:
    """Whether no column is weak. A sample that has the outliers speaks for all the rows."""
    grams = (_gram(group, blocks) for group in _groups(design))
    return not any(weak_columns(gram, WEAK * gram.diagonal())[0] for gram in grams)


def full_rank(design: Design, blocks: Blocks[Block], rows: int) -> Design:
    """Drop the aliased columns, later ones first, and replace the weak ones by their residuals."""
    strong = _strengthened(design, blocks, rows)
    bulk = design.bulk[strong.kept]
    if not strong.residuals or bulk.min() >= _OUTLYING:
        return strong
    # Powell and Reid's pivoting: an outlying row is left to the column that it dominates most.
    # The others are then well conditioned, whatever weight the likelihood gives that row.
    first = (strong.kept == 0) & design.storage.terms[0].is_intercept
    order = np.lexsort((np.minimum(bulk, _OUTLYING), ~first, design.parts[strong.kept]))
    positions = np.argsort(design.kept)[strong.kept[order]]
    # The aliased columns come last, so that they are the ones to be dropped again.
    positions = np.r_[positions, np.setdiff1d(np.arange(len(design.kept)), positions)]
    positions = positions[design.parts[design.kept[positions]].argsort(kind="stable")]
    pivoted = _strengthened(design.only(positions), blocks, rows)
    return pivoted if set(pivoted.kept) == set(strong.kept) else strong


def _strengthened(design: Design, blocks: Blocks[Block], rows: int) -> Design:
    for index in range(len(_groups(design))):
        settled = False
        while not settled:
            group = _groups(design)[-index]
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


def _groups(design: Design) -> list[Design]:
    """The location columns, and the scale columns behind the constant that they may not span."""
    if not len(design.kept) or design.parts[design.kept[-1]] != Part.SCALE:
        return [design]
    scale = design.parts[design.kept] == Part.SCALE
    return [design.only(~scale), design.only(scale | (design.kept == 0))]


def _gram(design: Design, blocks: Blocks[Block]) -> Floats:
    columns = PartLayout.of(design.maps, 1, 0)

    def products(block: Block) -> Sums:
        pieces = design.completed(block).pieces
        used = [pieces[i].ready() for i in columns.pieces]
        pairs = cross_products(used, used, np.ones(block.rows), symmetric=True)
        return Sums(((i, j), product) for i, j, product in pairs)

    half = np.zeros((columns.size, columns.size))
    for (i, j), product in blocks.sum(products).items():
        half += in_columns(columns.maps[i], product, columns.maps[j]) * (0.5 if i == j else 1.0)
    return half + half.T


def resolved(
    design: Design,
    weak: Ints,
    weights: Floats,
    blocks: Blocks[Block],
    rows: int,
    *,
    empty: Bools,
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
    if not empty.all():
        residuals = design.combined(*chosen(~empty))
        squares = blocks.sum(lambda b: (residuals.values(design.completed(b)) ** 2).sum(axis=1))
        spread[~empty] = np.sqrt(squares / rows)
    aliased = spread <= _ROUNDING * (design.sizes @ np.abs(design.basis @ weights))
    # A scale column cannot take a share of the constant, so a weak one is left as it is.
    replaced = ~aliased & (design.parts[design.kept[weak]] != Part.SCALE)
    vanishing = (design.combined(*chosen(aliased)),) if aliased.any() else ()
    strong = design.with_residuals(weak[replaced], *chosen(replaced, 3 * spread[replaced]))
    strong = strong.without(weak[aliased], design.basis @ weights[:, aliased])
    return replace(strong, vanishing=design.vanishing + vanishing), not replaced.any()
