"""The working columns of a design: centred, scaled, and related to the user's by a basis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.layout import Layout, PartLayout, Reporting
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Dense
from glmkit.design.storage import CellRecipe, Storage, TermCoding, plan_storage
from glmkit.design.sums import compact
from glmkit.families.base import Family
from glmkit.families.slots import CATEGORY, SHARED
from glmkit.formula import TermData

#: A column whose range is below this share of its size is a constant with rounding error.
_CONSTANT = 1e-11


def part_names(family: Family) -> list[str]:
    return [CATEGORY, SHARED.part, *(predictor.name for predictor in family.predictors)]


class Ranges(NamedTuple):
    """The middle, the interquartile range and the extremes of each numeric value of each term.

    The middle is a rough median, since one outlier would leave the rest far from their mean.
    """

    rows: int
    middles: Floats
    spreads: Floats
    lows: Floats
    highs: Floats

    @classmethod
    def of(cls, terms: Sequence[TermData], rows: int) -> Ranges:
        values = [value for term in terms for value in term.values]
        stacked = np.array(values).reshape(len(values), rows)
        lows, highs = stacked.min(axis=1, initial=np.inf), stacked.max(axis=1, initial=-np.inf)
        if not rows:
            return cls(0, lows, lows, lows, highs)
        some = np.sort(stacked[:, :: rows // 100 + 1])
        lower, middle, upper = (some[:, k * some.shape[1] // 4] for k in (1, 2, 3))
        return cls(rows, middle, upper - lower, lows, highs)

    @property
    def constant(self) -> Bools:
        return self.highs - self.lows <= _CONSTANT * np.abs(self.middles)

    def merge(self, other: Ranges) -> Ranges:
        if not self.rows or not other.rows:
            return self if self.rows else other
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        rows = self.rows + other.rows
        middles = self.middles + (other.middles - self.middles) * (other.rows / rows)
        return Ranges(rows, middles, np.maximum(self.spreads, other.spreads), lows, highs)


class Combination(NamedTuple):
    """Linear combinations of a block's pieces, less some effects of its absorbed factors."""

    columns: PartLayout
    #: The same combinations, of the user's columns.
    basis: Floats
    #: Levels × combinations, with one factor after another.
    effects: Floats | None = None

    @classmethod
    def of(cls, maps: Sequence[Floats], basis: Floats, effects: Any = None) -> Combination:
        return cls(PartLayout.of(maps), basis, effects)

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
    #: The position of each of the user's columns' parts, in `part_names`.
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
    #: Whether it is shared with a fit to other rows, and so may not be scaled to suit these.
    shared: bool = False

    def completed(self, block: Block) -> Block:
        """The block with any residual pieces that it lacks."""
        for residual in self.residuals[len(block.pieces) - len(self.storage.recipes) - 1 :]:
            block = block._replace(pieces=[*block.pieces, Dense(residual.values(block))])
        return block

    @property
    def linear_predictor(self) -> Ints:
        """`parts`, with the by-category and shared ones as one: they are subtracted."""
        return np.maximum(self.parts, 1)

    @property
    def intercepts(self) -> Ints:
        """The user's columns that are constant by design."""
        terms = self.storage.terms
        widths = [term.coding.shape[1] for term in terms]
        return np.flatnonzero(np.repeat([term.is_intercept for term in terms], widths))

    def with_penalty(self, gram: Floats) -> Floats:
        """A cross-product of the working columns in which no penalised one can be aliased."""
        terms = self.storage.terms
        if all(term.penalised is False for term in terms):
            return gram
        penalised = np.concatenate([np.full(t.coding.shape[1], t.penalised) for t in terms])
        return np.asarray(gram + np.diag(penalised[self.kept] * (np.abs(gram.diagonal()) + 1)))

    def arrange(self, family: Family, lead: int = 0) -> Reporting:
        """Lay out the parameters. `lead` leaves room for absorbed effects."""
        names, equations = part_names(family), len(family.equations)
        # The working columns are in the order of their parts.
        edges = self.parts[self.kept].searchsorted(range(len(names) + 1)).tolist()
        working = [slice(start, stop) for start, stop in pairwise(edges)]
        parts = {
            name: PartLayout.of(self._maps_of(own), equations if k == 0 else 1)
            for k, (name, own) in enumerate(zip(names, working, strict=True))
        }
        constants = {each.name: PartLayout.of([np.ones((1, 1))]) for each in family.ancillary}
        specific, *users = (self.basis.compress(self.parts == k, 0) for k in range(len(names)))
        specific_sign, shared_sign = family.slope_signs
        specific, users[0] = specific_sign * specific, shared_sign * users[0]
        if equations and self.storage.terms[0].is_intercept:
            specific[0] *= specific_sign
        others = zip(names[1:], users, working[1:], strict=True)
        return Reporting(
            Layout.of(parts | constants, lead),
            specific[:, working[0]],
            -specific[:, working[1]],
            {name: compact(basis[:, own]) for name, basis, own in others if name not in constants},
        )

    def _maps_of(self, columns: slice) -> list[Floats]:
        """A factor's cells add up to the constant, which then needs no products of its own."""
        maps = [piece_map[:, columns] for piece_map in self.maps]
        for k, recipe in enumerate(self.storage.recipes, 1):
            if isinstance(recipe, CellRecipe) and recipe.value is None and maps[k].any():
                maps[0], maps[k] = np.zeros_like(maps[0]), maps[k] + maps[0]
                break
        return maps

    def combined(self, weights: Floats, effects: Floats | None = None) -> Combination:
        """Combinations of the working columns, one to a column of `weights`."""
        return Combination.of([m @ weights for m in self.maps], self.basis @ weights, effects)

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

    def in_units(self, unit: float) -> Design:
        """A named predictor has no units. Its columns shrink, so that all the parameters are of
        the size of the shared ones, and one tolerance suits them."""
        scales = np.where(self.parts[self.kept] > 1, 1 / unit, 1.0)
        return replace(self, maps=[m * scales for m in self.maps], basis=self.basis * scales)

    def only(self, columns: Any) -> Design:
        maps = [piece_map[:, columns] for piece_map in self.maps]
        return replace(self, maps=maps, basis=self.basis[:, columns], kept=self.kept[columns])


def first_design(
    terms: Sequence[TermCoding], ranges: Ranges, rows: int, *, absorbing: bool
) -> Design:
    """Centre and scale, so that a change in a parameter moves no predictor by much more.

    Centring needs an intercept, or absorbed effects, to take up the shift.
    """
    recipes, maps = plan_storage(terms, rows)
    # Centring a constant would leave its rounding error, to be scaled up into a predictor.
    middles = np.where(ranges.constant, 0.0, ranges.middles)
    values = iter(np.array([middles, ranges.spreads, ranges.lows, ranges.highs]).T.tolist())
    basis = np.eye(maps[0].shape[1])
    parts: list[int] = []
    scales: list[tuple[float, float, float]] = []
    centres: list[list[float]] = []
    intercepts: dict[int, int] = {}
    for term in terms:
        own, predictor, first = list(islice(values, term.width)), max(term.part, 1), len(parts)
        parts += [term.part] * term.coding.shape[1]
        centred = not term.factors and (predictor in intercepts or (absorbing and predictor == 1))
        centres.append([middle if centred else 0.0 for middle, *_ in own])
        if not term.width:
            scales += [_scaling(1.0, 0.0)] * term.coding.shape[1]
            if term.is_intercept:
                intercepts[predictor] = first
        elif term.factors:
            sizes = np.array([(max(high, -low), spread) for _, spread, low, high in own]).T
            largest = np.abs(term.coding) * sizes.repeat(term.cells, axis=1)[:, :, None]
            scales += map(_scaling, *largest.max(axis=1).tolist())
        else:
            for j, (_, spread, low, high) in enumerate(own):
                centre = centres[-1][j]
                scales.append(_scaling(max(high - centre, centre - low), spread, centre))
                if predictor in intercepts:
                    basis[intercepts[predictor], first + j] = -centre
    half_widths, sizes, bulk = np.array(scales).reshape(-1, 3).T
    design = Design(
        Storage(terms, recipes, centres),
        [m / half_widths for m in maps],
        basis / half_widths,
        np.arange(len(parts)),
        np.array(parts, np.intp),
        sizes,
        bulk,
    )
    return design if parts == sorted(parts) else design.only(design.parts.argsort(kind="stable"))


def _scaling(half_width: float, spread: float, centre: float = 0.0) -> tuple[float, float, float]:
    """What a column is divided by, and its entries in `Design.sizes` and `Design.bulk`."""
    half_width = half_width or 1.0
    bulk = spread / half_width if spread > _CONSTANT * abs(centre) else 1.0
    # An outlier may not shrink the other rows until they pass for rounding error.
    return half_width * min(max(bulk / _CONSTANT, 1e-5), 1.0), half_width + abs(centre), bulk
