"""Bring a design to full rank and good condition.

A column that the earlier ones almost explain is replaced by its residual from them, computed from
the rows, and the cross-product is formed again. That gives the accuracy of a QR decomposition
while factors stay as codes. A residual of rounding error only marks an aliased column.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glmkit.arrays import Floats
from glmkit.engine.design.basis import Design
from glmkit.engine.design.layout import PartLayout
from glmkit.engine.design.pieces import Piece, cross_products
from glmkit.engine.likelihood import Block
from glmkit.engine.sums import Sums, in_columns
from glmkit.families.slots import Part
from glmkit.frames.blocks import Blocks

#: A column is weak if the earlier ones leave less than this share of its sum of squares.
_WEAK = 1e-5
#: A residual this small beside the columns that were combined to get it is rounding error.
_ROUNDING = 1e-12


def is_strong(design: Design, blocks: Blocks[Block]) -> bool:
    """Whether no column is weak. If that holds in a sample of the rows, it holds in them all."""
    grams = (_gram(group, blocks) for group in _groups(design))
    return not any(weak_columns(gram, _WEAK * gram.diagonal())[0] for gram in grams)


def full_rank(design: Design, blocks: Blocks[Block], rows: int) -> Design:
    """Drop the aliased columns, later ones first, and replace the weak ones by their residuals."""
    for index in range(len(_groups(design))):
        settled = False
        while not settled:
            design, settled = _strengthen(design, _groups(design)[-index], blocks, rows)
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


def _total(design: Design, blocks: Blocks[Block], of: Callable[[list[Piece], int], Any]) -> Any:
    return blocks.sum(lambda block: of(design.completed(block.pieces, block.rows), block.rows))


def _gram(design: Design, blocks: Blocks[Block]) -> Floats:
    columns = PartLayout.of(design.maps, 1, 0)

    def products(pieces: list[Piece], rows: int) -> Sums:
        used = [pieces[i].ready() for i in columns.pieces]
        pairs = cross_products(used, used, np.ones(rows), symmetric=True)
        return Sums(((i, j), product) for i, j, product in pairs)

    half = np.zeros((columns.size, columns.size))
    for (i, j), product in _total(design, blocks, products).items():
        half += in_columns(columns.maps[i], product, columns.maps[j]) * (0.5 if i == j else 1.0)
    return half + half.T


def _strengthen(
    design: Design, group: Design, blocks: Blocks[Block], rows: int
) -> tuple[Design, bool]:
    """One round on one group of columns, and whether that leaves nothing more to do."""
    gram = _gram(group, blocks)
    weak, within_group = weak_columns(gram, _WEAK * gram.diagonal())
    if not weak:
        return design, True
    positions = np.flatnonzero(np.isin(design.kept, group.kept))
    combinations = np.zeros((len(design.kept), len(weak)))
    combinations[positions] = within_group
    spread, present = np.zeros(len(weak)), gram.diagonal()[weak] > 0
    if present.any():
        residuals = design.combined(combinations[:, present])
        squares = _total(design, blocks, lambda p, n: (residuals.columns(p, n) ** 2).sum(axis=1))
        spread[present] = np.sqrt(squares / rows)
    aliased = spread <= _ROUNDING * (design.sizes @ np.abs(design.basis @ combinations))
    # A scale column cannot take a share of the constant, so a weak one is left as it is.
    replaced = ~aliased & (design.parts[group.kept[weak]] != Part.SCALE)
    targets = positions[weak]
    vanishing = (design.combined(combinations[:, aliased]),) if aliased.any() else ()
    strong = design.with_residuals(
        targets[replaced], combinations[:, replaced] / 3 / spread[replaced]
    )
    strong = strong.without(targets[aliased], design.basis @ combinations[:, aliased])
    return replace(strong, vanishing=design.vanishing + vanishing), not replaced.any()
