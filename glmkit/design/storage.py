"""Decide how each term is stored, and turn a block's terms into pieces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.pieces import Constant, Dense, Indexed, Piece
from glmkit.formula import TermData

#: Below this much work in one cross-product, dense dummies beat the bookkeeping of codes.
_SMALL_WORK = 3e6
#: A numeric column crossed with this few cells is quicker dense.
_FEW_CELLS = 4
#: Factors share one code while their cells stay below this, so that tables of two stay small.
_MERGED_CELLS = 512


class TermCoding(NamedTuple):
    """A term's columns are E @ coding, where E[:, j × cells + c] is value j within cell c."""

    #: The position of its part among the model's.
    part: int
    #: The name and number of levels of each factor, the first varying fastest in the cell code.
    factors: tuple[tuple[str, int], ...]
    #: The number of numeric values. With none, the value is 1.
    width: int
    coding: Floats
    #: The columns that a penalty determines, whatever the rows say.
    penalised: Bools | bool = False

    @property
    def cells(self) -> int:
        return len(self.coding) // max(self.width, 1)

    @property
    def is_intercept(self) -> bool:
        return not self.width and not self.factors


@dataclass(frozen=True)
class DenseRecipe:
    terms: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class CellRecipe:
    """One code for the cells of several factor terms, or one value of a factor-by-numeric term."""

    #: The terms whose cell codes are combined, the first varying fastest.
    terms: tuple[int, ...]
    size: int
    value: int | None = None


@dataclass(frozen=True)
class Storage:
    """The recipe for each piece after the constant, which always comes first."""

    terms: Sequence[TermCoding]
    recipes: Sequence[DenseRecipe | CellRecipe]
    #: What is subtracted from each value of each term.
    centres: Sequence[Sequence[float]]

    @cached_property
    def dense_columns(self) -> int:
        return sum(recipe.size for recipe in self.recipes if isinstance(recipe, DenseRecipe))

    def build(self, data: Sequence[TermData], rows: int, room: Floats | None = None) -> list[Piece]:
        """The pieces of a block. `room` has space for its `dense_columns`."""
        pieces: list[Piece] = [Constant()]
        room = np.empty((self.dense_columns, rows)) if room is None else room
        for recipe in self.recipes:
            if isinstance(recipe, DenseRecipe):
                pieces.append(self._dense(recipe, data, room[: recipe.size]))
                room = room[recipe.size :]
            else:
                pieces.append(self._indexed(recipe, data))
        return pieces

    def _dense(self, recipe: DenseRecipe, data: Sequence[TermData], columns: Floats) -> Dense:
        at = 0
        for index in recipe.terms:
            term, codes, values = self.terms[index], data[index].codes, data[index].values
            target = columns[at : (at := at + term.coding.shape[1])]
            if term.is_intercept:
                target[:] = 1.0
            elif codes is None:
                for j, centre in enumerate(self.centres[index]):
                    np.subtract(values[j], centre, out=target[j])
            elif not values:
                term.coding.T.take(codes, axis=1, out=target)
            else:
                by_value = term.coding.reshape(term.width, term.cells, -1)
                target[:] = sum(c[codes].T * v for c, v in zip(by_value, values, strict=True))
        return Dense(columns)

    def _indexed(self, recipe: CellRecipe, data: Sequence[TermData]) -> Indexed:
        dtype = np.min_scalar_type(-recipe.size - 1)
        first, *others = reversed(recipe.terms)
        joint = np.array(data[first].codes, dtype=dtype)
        for index in others:
            joint *= self.terms[index].cells
            joint += np.asarray(data[index].codes).astype(dtype, copy=False)
        values = None if recipe.value is None else np.array(data[first].values[recipe.value])
        return Indexed(joint, recipe.size, values)


def plan_storage(
    terms: Sequence[TermCoding], rows: int
) -> tuple[list[DenseRecipe | CellRecipe], list[Floats]]:
    """The recipes, and for each piece the map from its own columns to the design's."""
    edges = [0, *accumulate(term.coding.shape[1] for term in terms)]
    total = edges[-1]
    small = rows * total * (total + 10) <= _SMALL_WORK
    recipes: list[DenseRecipe | CellRecipe] = []
    maps = [np.zeros((1, total))]

    def add(recipe: DenseRecipe | CellRecipe) -> Floats:
        recipes.append(recipe)
        maps.append(np.zeros((recipe.size, total)))
        return maps[-1]

    for part in sorted({term.part for term in terms}):
        members = [index for index, term in enumerate(terms) if term.part == part]
        if terms[members[0]].is_intercept and (len(members) == 1 or not small):
            maps[0][0, edges[members.pop(0)]] = 1.0
        dense = [i for i in members if small or (terms[i].width and terms[i].cells <= _FEW_CELLS)]
        columns = [column for i in dense for column in range(edges[i], edges[i + 1])]
        if columns:
            add(DenseRecipe(tuple(dense), len(columns)))[range(len(columns)), columns] = 1.0
        coded = sorted(set(members) - set(dense))
        for i in coded:
            cells = terms[i].cells
            for j in range(terms[i].width):
                coding = terms[i].coding[j * cells : (j + 1) * cells]
                add(CellRecipe((i,), cells, j))[:, edges[i] : edges[i + 1]] = coding
        factor_terms = [i for i in coded if not terms[i].width]
        for stored, sources in _groups(terms, factor_terms, len(columns), rows):
            size = math.prod(terms[i].cells for i in stored)
            target = add(CellRecipe(stored, size))
            levels = _levels_of_cells([terms[i] for i in stored], size)
            for i, source in sources.items():
                names, counts = zip(*terms[i].factors, strict=True)
                own = [levels[stored.index(source)][name] for name in names]
                cell = np.ravel_multi_index(own, counts, order="F")
                target[:, edges[i] : edges[i + 1]] = terms[i].coding[cell]
    return recipes, maps


def _groups(
    terms: Sequence[TermCoding], factor_terms: list[int], dense_columns: int, rows: int
) -> list[tuple[tuple[int, ...], dict[int, int]]]:
    """Group factor terms under shared codes. A term within a larger one, as `a` is in `a:b`, is
    read from that one's code. Each group lists its stored terms, and maps every term to its own.
    """
    source_of: dict[int, int] = {}
    stored: list[int] = []
    for i in sorted(factor_terms, key=lambda i: -terms[i].cells):
        larger = (c for c in stored if set(terms[i].factors) <= set(terms[c].factors))
        source_of[i] = next(larger, i)
        if source_of[i] == i:
            stored.append(i)

    def cells(group: list[int]) -> int:
        return math.prod(terms[i].cells for i in group)

    # One code for them all pays until its totals, or its map to the columns, rival a block.
    columns = sum(terms[i].coding.shape[1] for i in factor_terms)
    room = min(2**14 // dense_columns if dense_columns else 2**21 // max(columns, 1), rows // 16)
    limit = room if cells(stored) <= room else _MERGED_CELLS
    groups: list[list[int]] = []
    for i in stored:
        group = next((group for group in groups if cells([*group, i]) <= limit), None)
        if group is None:
            groups.append([i])
        else:
            group.append(i)
    return [(tuple(g), {i: c for i, c in source_of.items() if c in g}) for g in groups]


def _levels_of_cells(stored: Sequence[TermCoding], size: int) -> list[dict[str, Ints]]:
    """For each stored term, the level of each of its factors in every joint cell."""
    remainder, levels = np.arange(size), []
    for source in stored:
        own = {}
        for name, count in source.factors:
            remainder, own[name] = np.divmod(remainder, count)
        levels.append(own)
    return levels
