"""Learn a well-conditioned design of full rank from the user's columns.

Columns are centred and scaled. One that the earlier columns almost explain is replaced by its
residual from them, computed from the rows, and the cross-product is formed again. That gives the
accuracy of a QR decomposition while factors stay as codes. A residual of rounding error only
marks an aliased column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glmkit.arrays import Bools, Floats, Ints
from glmkit.engine.layout import Layout, PartLayout, Reporting
from glmkit.engine.likelihood import Block
from glmkit.engine.pieces import Dense, Piece, cross_products
from glmkit.engine.storage import Storage, TermCoding, TermValues, plan_storage
from glmkit.engine.sums import Sums, in_columns
from glmkit.families.slots import Part
from glmkit.frames.blocks import Blocks

#: A column is weak if the earlier ones leave less than this share of its sum of squares.
_WEAK = 1e-5
#: A residual this small beside the columns that were combined to get it is rounding error.
_ROUNDING = 1e-12


class Encoded(NamedTuple):
    """The terms of one block."""

    terms: Sequence[TermValues]
    rows: int


@dataclass(frozen=True)
class Design:
    """The working columns, Σ pieces[i] @ maps[i], which are the user's columns @ `basis`."""

    storage: Storage
    maps: Sequence[Floats]
    basis: Floats
    #: The user's column that each working column stands for, by-category ones first.
    kept: Ints
    #: The part of each of the user's columns.
    parts: Ints
    #: Further dense pieces, each a combination of the pieces before it.
    residuals: tuple[PartLayout, ...] = ()
    #: Combinations of the user's columns that vanish in the rows fitted, one to an aliased column.
    aliases: Floats | None = None
    #: The root mean square of each of the user's columns, or 1 for zeros, if any is aliased.
    sizes: Floats = field(default_factory=lambda: np.zeros(0))
    #: The aliased combinations, of the pieces.
    vanishing: tuple[PartLayout, ...] = ()

    def build(self, block: Encoded) -> list[Piece]:
        return self.completed(self.storage.build(block.terms, block.rows), block.rows)

    def completed(self, stored: Sequence[Piece], rows: int) -> list[Piece]:
        """The stored pieces, and then the residual ones."""
        pieces = list(stored)
        for residual in self.residuals:
            pieces.append(Dense(np.array(residual.columns(pieces, rows))))
        return pieces

    def estimable(self, pieces: Sequence[Piece], rows: int) -> Bools:
        """The rows whose predictions do not depend on which aliased columns gave way."""
        estimable = np.ones(rows, bool)
        for combinations in self.vanishing:
            estimable &= (np.abs(combinations.columns(pieces, rows)) < 1e-6).all(axis=0)
        return estimable

    def arrange(
        self, equations: int, signs: tuple[float, float], *, ancillary: bool
    ) -> tuple[Layout, Reporting]:
        """Lay out θ. An ancillary parameter is a constant in the scale slot."""
        working = [_where(self.parts[self.kept] == part) for part in Part]
        users = [self.basis[_where(self.parts == part)] for part in Part]
        maps = [[piece_map[:, columns] for piece_map in self.maps] for columns in working]
        scale = users[Part.SCALE][:, working[Part.SCALE]]
        if ancillary:
            maps[Part.SCALE] = [scale := np.ones((1, 1))]
        layout = Layout.of(maps, equations)
        specific = signs[0] * users[Part.CATEGORY]
        if equations and self.storage.terms[0].is_intercept:
            specific[0] *= signs[0]
        shared = signs[1] * users[Part.SHARED][:, working[Part.SHARED]]
        own, moved = specific[:, working[Part.CATEGORY]], -specific[:, working[Part.SHARED]]
        return layout, Reporting(layout, own, moved, shared, scale)

    def only(self, columns: Any) -> Design:
        maps = [piece_map[:, columns] for piece_map in self.maps]
        return replace(self, maps=maps, basis=self.basis[:, columns], kept=self.kept[columns])


def _where(chosen: Any) -> Any:
    return chosen.nonzero()[0]


def first_design(terms: Sequence[TermCoding], blocks: Blocks[Encoded], rows: int) -> Design:
    """Centre and scale, so that a change in θ moves no row's predictor by much more than itself."""
    recipes, maps = plan_storage(terms, rows)
    count, sums, lows, highs = blocks.reduce(_survey, _merge_surveys)
    has_intercept = bool(terms) and terms[0].is_intercept
    total = maps[0].shape[1]
    basis, reach, parts = np.eye(total), np.ones(total), np.empty(total, np.intp)
    centres: list[list[float]] = []
    column = value = 0
    for term in terms:
        columns = slice(column, column := column + term.coding.shape[1])
        values = slice(value, value := value + term.width)
        parts[columns] = term.part
        centre = np.zeros(term.width)
        if term.width and not term.factors:
            if has_intercept and term.part != Part.SCALE:
                centre = sums[values] / count
                basis[0, columns] = -centre
            reach[columns] = np.maximum(highs[values] - centre, centre - lows[values])
        elif term.width:
            sizes = np.repeat(np.maximum(highs[values], -lows[values]), term.cells)
            reach[columns] = (np.abs(term.coding) * sizes[:, None]).max(axis=0)
        centres.append(centre.tolist())
    reach[reach == 0] = 1.0
    storage = Storage(terms, recipes, centres)
    design = Design(storage, [m / reach for m in maps], basis / reach, np.arange(total), parts)
    return design if (parts[1:] >= parts[:-1]).all() else design.only(parts.argsort(kind="stable"))


_Survey = tuple[int, Floats, Floats, Floats]


def _survey(block: Encoded) -> _Survey:
    values = [value for term in block.terms for value in term.values]
    stacked = np.array(values).reshape(len(values), block.rows)
    lows, highs = stacked.min(axis=1, initial=np.inf), stacked.max(axis=1, initial=-np.inf)
    return block.rows, stacked.sum(axis=1), lows, highs


def _merge_surveys(a: _Survey, b: _Survey) -> _Survey:
    return a[0] + b[0], a[1] + b[1], np.minimum(a[2], b[2]), np.maximum(a[3], b[3])


def _total(
    design: Design, blocks: Blocks[Block], function: Callable[[list[Piece], int], Any]
) -> Any:
    return blocks.sum(
        lambda block: function(design.completed(block.pieces, block.rows), block.rows)
    )


def is_strong(design: Design, blocks: Blocks[Block]) -> bool:
    """Whether no column is weak. If that holds in a sample of the rows, it holds in them all."""
    return not any(_weak(_gram(group, blocks))[0] for group in _rank_groups(design))


def _rank_groups(design: Design) -> list[Design]:
    """The location columns, and the scale columns behind the constant that they may not span."""
    scale = design.parts[design.kept] == Part.SCALE
    if not scale.any():
        return [design]
    return [design.only(~scale), design.only(scale | (design.kept == 0))]


def _gram(design: Design, blocks: Blocks[Block]) -> Floats:
    columns = PartLayout.of(design.maps, 1, 0)

    def products(pieces: Sequence[Piece], rows: int) -> Sums:
        used = [pieces[i].ready() for i in columns.pieces]
        pairs = cross_products(used, used, np.ones(rows), symmetric=True)
        return Sums(((i, j), product) for i, j, product in pairs)

    half = np.zeros((columns.size, columns.size))
    for (i, j), product in _total(design, blocks, products).items():
        half += in_columns(columns.maps[i], product, columns.maps[j]) * (0.5 if i == j else 1.0)
    return half + half.T


def _weak(gram: Floats) -> tuple[list[int], Floats]:
    """The weak columns, and for each the combination that is its residual from the strong ones
    before it."""
    size = len(gram)
    if not size:
        return [], gram
    lower, failed = lapack.dpotrf(gram, lower=True)
    if not failed and (lower.diagonal() ** 2 > _WEAK * gram.diagonal()).all():
        return [], gram[:, :0]
    lower, weak = np.zeros((size, size)), []
    for j in range(size):
        column = gram[j:, j] - lower[j:, :j] @ lower[j, :j]
        if column[0] > _WEAK * gram[j, j]:
            lower[j:, j] = column / np.sqrt(column[0])
        else:
            weak.append(j)
    strong = np.delete(np.arange(size), weak)
    combinations = np.eye(size)[:, weak]
    if len(strong):
        triangle, loadings = lower[np.ix_(strong, strong)], lower[np.ix_(weak, strong)]
        combinations[strong] = -solve_triangular(triangle, loadings.T, lower=True, trans="T")
    return weak, combinations


def full_rank(design: Design, blocks: Blocks[Block], rows: int) -> Design:
    """Drop the aliased columns, later ones first, and replace the weak ones by their residuals."""
    sizes = np.zeros(len(design.parts))
    for index in range(len(_rank_groups(design))):
        settled = False
        while not settled:
            group = _rank_groups(design)[-index]
            gram = _gram(group, blocks)
            unmeasured = sizes[group.kept] == 0
            own = group.basis[group.kept, np.arange(len(gram))]
            centres = np.where(group.kept > 0, group.basis[0], 0) if len(gram) else own
            measured = np.hypot(np.sqrt(gram.diagonal() / rows), centres) / own
            sizes[group.kept[unmeasured]] = measured[unmeasured]
            design, settled = _strengthen(design, group, gram, sizes, blocks, rows)
    sizes[sizes == 0] = 1.0
    if design.aliases is None:
        return design
    # Each combination is scaled so that its largest share is 1, and cleared of rounding error.
    shares = design.aliases * sizes[:, None]
    shares /= np.abs(shares).max(axis=0)
    return replace(
        design, aliases=np.where(np.abs(shares) > 1e-9, shares, 0) / sizes[:, None], sizes=sizes
    )


def _strengthen(
    design: Design, group: Design, gram: Floats, sizes: Floats, blocks: Blocks[Block], rows: int
) -> tuple[Design, bool]:
    """One round. `sizes` holds the root mean square of each of the user's columns."""
    weak, combinations = _weak(gram)
    if not weak:
        return design, True
    in_users = group.basis @ combinations
    spread = np.zeros(len(weak))
    present = gram.diagonal()[weak] > 0
    if present.any():
        residual = PartLayout.of([m @ combinations[:, present] for m in group.maps], 1, 0)
        squares = _total(design, blocks, lambda p, n: (residual.columns(p, n) ** 2).sum(axis=1))
        spread[present] = np.sqrt(squares / rows)
    aliased = spread <= _ROUNDING * (sizes @ np.abs(in_users))
    columns = group.kept[weak]
    # A scale column cannot take a share of the constant, so a weak one is left as it is.
    replaced = ~aliased & (design.parts[columns] != Part.SCALE)
    if replaced.any():
        position = {column: k for k, column in enumerate(design.kept)}
        targets = [position[column] for column in columns[replaced]]
        scaled = combinations[:, replaced] / (3 * spread[replaced])
        residual = PartLayout.of([m @ scaled for m in group.maps], 1, 0)
        maps = [*(m.copy() for m in design.maps), np.eye(len(design.kept))[targets]]
        for piece_map in maps[:-1]:
            piece_map[:, targets] = 0.0
        basis = design.basis.copy()
        basis[:, targets] = group.basis @ scaled
        design = replace(design, maps=maps, basis=basis, residuals=(*design.residuals, residual))
    if aliased.any():
        earlier = [] if design.aliases is None else [design.aliases]
        vanishing = PartLayout.of([m @ combinations[:, aliased] for m in group.maps], 1, 0)
        aliases = np.hstack([*earlier, in_users[:, aliased]])
        design = replace(design, aliases=aliases, vanishing=(*design.vanishing, vanishing))
        design = design.only(~np.isin(design.kept, columns[aliased]))
    return design, not replaced.any()
