"""The working columns of a design: centred, scaled, and related to the user's by a basis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.engine.design.layout import Layout, PartLayout, Reporting
from glmkit.engine.design.pieces import Dense
from glmkit.engine.design.storage import Storage, TermCoding, TermValues, plan_storage
from glmkit.engine.likelihood import Block
from glmkit.engine.sums import compact
from glmkit.families.slots import Part

#: A column whose range is below this share of its size is a constant with rounding error.
_STEADY = 1e-11


class Encoded(NamedTuple):
    """The terms of one block."""

    terms: Sequence[TermValues]
    rows: int


class Survey(NamedTuple):
    """The middle, the interquartile range and the extremes of each numeric value of each term.

    The middle is a rough median, since one wild value would leave the rest far from their mean.
    """

    rows: int
    middles: Floats
    spreads: Floats
    lows: Floats
    highs: Floats

    @classmethod
    def of(cls, block: Encoded) -> Survey:
        values = [value for term in block.terms for value in term.values]
        stacked = np.array(values).reshape(len(values), block.rows)
        lows, highs = stacked.min(axis=1, initial=np.inf), stacked.max(axis=1, initial=-np.inf)
        if not block.rows:
            return cls(0, lows, lows, lows, highs)
        some = np.sort(stacked[:, :: block.rows // 100 + 1])
        lower, middle, upper = (some[:, k * some.shape[1] // 4] for k in (1, 2, 3))
        return cls(block.rows, middle, upper - lower, lows, highs)

    @property
    def steady(self) -> Bools:
        return self.highs - self.lows <= _STEADY * np.abs(self.middles)

    def merge(self, other: Survey) -> Survey:
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        if not self.rows or not other.rows:
            return self if self.rows else other
        rows = self.rows + other.rows
        middles = self.middles + (other.middles - self.middles) * (other.rows / rows)
        return Survey(rows, middles, np.maximum(self.spreads, other.spreads), lows, highs)


class Combination(NamedTuple):
    """Linear combinations of a block's pieces, less some effects of its absorbed factors."""

    columns: PartLayout
    #: Levels × combinations, with one factor after another.
    effects: Floats | None = None

    def values(self, block: Block) -> Floats:
        """Combinations × rows."""
        values, first = np.array(self.columns.columns(block.pieces, block.rows)), 0
        if self.effects is not None:
            for group in block.groups:
                values -= group.times(self.effects[first : (first := first + group.size)].T)
        return values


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
    #: About the largest value in each of the user's columns.
    sizes: Floats
    #: The interquartile range of each of the user's columns, as a share of its half-width.
    bulk: Floats
    #: Further dense pieces, each a combination of the pieces before it.
    residuals: tuple[Combination, ...] = ()
    #: Combinations of the user's columns that vanish in the rows fitted, one to an aliased column.
    aliases: Floats | None = None
    #: Combinations of the pieces that vanish in the rows fitted.
    vanishing: tuple[Combination, ...] = ()

    def completed(self, block: Block) -> Block:
        """The block with any residual pieces that it lacks."""
        for residual in self.residuals[len(block.pieces) - len(self.storage.recipes) - 1 :]:
            block = block._replace(pieces=[*block.pieces, Dense(residual.values(block))])
        return block

    def arrange(
        self, equations: int, signs: tuple[float, float], *, ancillary: bool, lead: int = 0
    ) -> tuple[Layout, Reporting]:
        """Lay out θ. An ancillary parameter is a constant in the scale slot."""
        # The working columns are in the order of their parts.
        edges = self.parts[self.kept].searchsorted(range(len(Part) + 1)).tolist()
        working = [slice(start, stop) for start, stop in pairwise(edges)]
        users = [self.basis.compress(self.parts == part, axis=0) for part in range(len(Part))]
        maps = [[piece_map[:, columns] for piece_map in self.maps] for columns in working]
        scale = users[Part.SCALE][:, working[Part.SCALE]]
        if ancillary:
            maps[Part.SCALE] = [scale := np.ones((1, 1))]
        layout = Layout.of(maps, equations, lead)
        specific = signs[0] * users[Part.CATEGORY]
        if equations and self.storage.terms[0].is_intercept:
            specific[0] *= signs[0]
        shared = signs[1] * users[Part.SHARED][:, working[Part.SHARED]]
        own, moved = specific[:, working[Part.CATEGORY]], -specific[:, working[Part.SHARED]]
        return layout, Reporting(layout, own, moved, compact(shared), scale)

    def combined(self, weights: Floats, effects: Floats | None = None) -> Combination:
        """Combinations of the working columns, one to a column of `weights`."""
        return Combination(PartLayout.of([m @ weights for m in self.maps], 1, 0), effects)

    def with_residuals(self, positions: Ints, weights: Floats, effects: Floats | None) -> Design:
        """Put a combination, stored as a dense column, in the place of each of some columns."""
        if not len(positions):
            return self
        others = ~np.isin(np.arange(len(self.kept)), positions)
        maps = [*(piece_map * others for piece_map in self.maps), np.eye(len(others))[positions]]
        basis = self.basis.copy()
        basis[:, positions] = self.basis @ weights
        residuals = (*self.residuals, self.combined(weights, effects))
        return replace(self, maps=maps, basis=basis, residuals=residuals)

    def without(self, positions: Ints | list[int], aliases: Floats) -> Design:
        """Drop aliased columns, given the combinations of the user's columns that vanish."""
        if not len(positions):
            return self
        # Each combination is scaled so that its largest share is 1, and cleared of rounding error.
        shares = aliases * self.sizes[:, None]
        shares /= np.abs(shares).max(axis=0)
        aliases = np.where(np.abs(shares) > 1e-9, shares, 0) / self.sizes[:, None]
        aliases = aliases if self.aliases is None else np.hstack([self.aliases, aliases])
        return replace(self, aliases=aliases).only(np.delete(np.arange(len(self.kept)), positions))

    def only(self, columns: Any) -> Design:
        maps = [piece_map[:, columns] for piece_map in self.maps]
        return replace(self, maps=maps, basis=self.basis[:, columns], kept=self.kept[columns])


def first_design(
    terms: Sequence[TermCoding], survey: Survey, rows: int, *, absorbing: bool
) -> Design:
    """Centre and scale, so that a change in θ moves no row's predictor by much more than itself.

    Centring needs an intercept, or absorbed effects, to take up the shift.
    """
    recipes, maps = plan_storage(terms, rows)
    # Centring a constant would leave its rounding error, to be scaled up into a predictor.
    middles, lows, highs = np.where(survey.steady, 0.0, survey.middles), survey.lows, survey.highs
    has_intercept = bool(terms) and terms[0].is_intercept
    total = maps[0].shape[1]
    basis, reach, parts = np.eye(total), np.ones(total), np.empty(total, np.intp)
    shifts, spreads = np.zeros(total), np.zeros(total)
    centres: list[list[float]] = []
    column = value = 0
    for term in terms:
        columns = slice(column, column := column + term.coding.shape[1])
        values = slice(value, value := value + term.width)
        parts[columns] = term.part
        centre = np.zeros(term.width)
        if term.width and not term.factors:
            if (has_intercept or absorbing) and term.part != Part.SCALE:
                centre = shifts[columns] = middles[values]
            reach[columns] = np.maximum(highs[values] - centre, centre - lows[values])
            spreads[columns] = survey.spreads[values]
        elif term.width:
            sizes = np.repeat(np.maximum(highs[values], -lows[values]), term.cells)
            reach[columns] = (np.abs(term.coding) * sizes[:, None]).max(axis=0)
            usual = np.repeat(survey.spreads[values], term.cells)
            spreads[columns] = (np.abs(term.coding) * usual[:, None]).max(axis=0)
        centres.append(centre.tolist())
    reach[reach == 0] = 1.0
    if has_intercept:
        basis[0] -= shifts
    storage, sizes = Storage(terms, recipes, centres), reach + np.abs(shifts)
    maps, bulk = [m / reach for m in maps], np.where(spreads > 0, spreads / reach, 1.0)
    design = Design(storage, maps, basis / reach, np.arange(total), parts, sizes, bulk)
    return design if (parts[1:] >= parts[:-1]).all() else design.only(parts.argsort(kind="stable"))
