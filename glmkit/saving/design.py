"""A design as mathematics, whatever pieces a release stores its columns in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.basis import Combination, Design
from glmkit.design.encoder import term_codings
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Dense
from glmkit.design.storage import DenseRecipe, Storage, plan_storage
from glmkit.design.sums import compact
from glmkit.families.base import Family
from glmkit.formula import Spec


class Columns(NamedTuple):
    """The user's columns @ `basis`, less any `effects` of the absorbed factors."""

    basis: Floats
    #: Their values at the centres. The intercept's row of `basis` gives these with fewer digits.
    at_centre: Floats
    effects: Floats | None = None

    @classmethod
    def of(cls, design: Design, combination: Combination) -> Columns:
        at_centre = combination.values(_centre(design))[:, 0]
        return cls(combination.basis, at_centre, _all_effects(design, combination))

    def maps(self, centred: Design) -> list[Floats]:
        """From the pieces of a design whose working columns are the user's, centred."""
        slopes = self.basis.copy()
        slopes[centred.intercepts] = 0.0
        return [self.at_centre[None], *(m @ compact(slopes) for m in centred.maps[1:])]


def _centre(design: Design) -> Block:
    """A row in which the intercepts are 1, and every other column is 0 once it is centred."""
    terms, pieces = design.storage.terms, [Dense(np.ones((1, 1)))]
    for recipe in design.storage.recipes:
        column = np.zeros(recipe.size)
        if isinstance(recipe, DenseRecipe):
            own = [terms[k] for k in recipe.terms]
            column += np.repeat([t.is_intercept for t in own], [t.coding.shape[1] for t in own])
        pieces.append(Dense(column[:, None]))
    return design.completed(Block(pieces, 1))


def _all_effects(design: Design, combination: Combination) -> Floats | None:
    """Its own, and those within the residual pieces that it combines."""
    total, first = combination.effects, len(design.storage.recipes) + 1
    for piece, weights in zip(combination.columns.pieces, combination.columns.maps, strict=True):
        inner = _all_effects(design, design.residuals[piece - first]) if piece >= first else None
        if inner is not None:
            total = inner @ weights + (0.0 if total is None else total)
    return total


class SavedDesign(NamedTuple):
    """The fields that `Design` has too are explained there."""

    centres: Sequence[Sequence[float]]
    working: Columns
    #: The working columns that are small differences of large ones, and are formed row by row.
    residual: Bools
    vanishing: Sequence[Columns]
    kept: Ints
    sizes: Floats
    aliases: Floats | None

    @classmethod
    def of(cls, design: Design) -> SavedDesign:
        residual = np.zeros(len(design.kept), bool)
        for piece_map in design.maps[len(design.storage.recipes) + 1 :]:
            residual |= piece_map.any(axis=0)
        working = Columns.of(design, Combination.of(design.maps, design.basis))
        vanishing = [Columns.of(design, each) for each in design.vanishing]
        return cls(
            design.storage.centres,
            working,
            residual,
            vanishing,
            design.kept,
            design.sizes,
            design.aliases,
        )

    def without_effects(self) -> SavedDesign:
        return self._replace(working=self.working._replace(effects=None), vanishing=())

    def rebuilt(self, spec: Spec, family: Family) -> Design:
        terms, weak = term_codings(spec, family), self.residual
        recipes, maps = plan_storage(terms, spec.rows_used)
        parts = np.repeat([t.part for t in terms], [t.coding.shape[1] for t in terms]).astype(int)
        storage, (basis, _, effects) = Storage(terms, recipes, self.centres), self.working
        bulk = np.ones(len(parts))
        centred = Design(storage, maps, basis, self.kept, parts, self.sizes, bulk, (), self.aliases)
        maps, residuals = self.working.maps(centred), []
        if weak.any():
            effects = None if effects is None else effects[:, weak]
            residuals = [Combination.of([m[:, weak] for m in maps], basis[:, weak], effects)]
            maps = [*(m * ~weak for m in maps), np.eye(len(weak))[weak]]
        vanishing = [Combination.of(v.maps(centred), v.basis, v.effects) for v in self.vanishing]
        return replace(centred, maps=maps, residuals=tuple(residuals), vanishing=tuple(vanishing))
