"""A likelihood whose shared predictor also holds one effect for each level of some large factors.

The effects lead the parameters, so the information is an arrow, and Newton solves for them jointly.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations, pairwise

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.effects import EffectsInformation
from glmkit.design.information import Covariance, Information
from glmkit.design.layout import Layout
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import group_totals
from glmkit.design.sums import Sums
from glmkit.design.vanishing import Vanishing
from glmkit.families.slots import FAR, SHARED, Curvature, Gradient, Predictors, weighted


@dataclass(frozen=True, kw_only=True)
class AbsorbedLikelihood(Likelihood):
    #: Where each factor's effects start in the parameters, and where the last one's end.
    edges: Ints
    #: Effects that are held, because other effects can stand in for them or no row informs them.
    pinned: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    #: The zero counts that infinite effects fit exactly.
    vanishing: Vanishing | None = None

    @property
    def slopes_only(self) -> Likelihood:
        return Likelihood(self.family, Layout.of(self.layout.parts))

    def effects_of(self, effects: Floats, block: Block) -> Floats:
        """The sum of each row's effects."""
        spans = zip(block.groups, pairwise(self.edges), strict=True)
        first, *others = (group.times(effects[start:stop]) for group, (start, stop) in spans)
        return sum(others, first)

    def _with_effects(
        self, slopes: Callable[[Block], Predictors], effects: Floats, vanished: float
    ) -> Callable[[Block], Predictors]:
        def predictors(block: Block) -> Predictors:
            eta = slopes(block)
            shared = eta.shared + self.effects_of(effects, block)
            if self.vanishing is not None:
                shared[self.vanishing.rows(block.groups)] = vanished
            return eta._replace(shared=shared)

        return predictors

    def finite_at(self, params: Floats) -> Callable[[Block], Predictors]:
        return self._with_effects(super().finite_at(params), params, -FAR)

    def along(self, direction: Floats) -> Callable[[Block], Predictors]:
        return self._with_effects(super().along(direction), direction, 0.0)

    def first_sums(self, block: Block, gradient: Gradient, weights: Floats | None) -> Sums:
        values = weighted(weights, gradient[SHARED])
        effects = np.concatenate([group.totals(values) for group in block.groups])
        return Sums(slopes=super().first_sums(block, gradient, weights), effects=effects)

    def vector(self, sums: Sums) -> Floats:
        vector = super().vector(sums.get("slopes", Sums()))
        vector[: self.lead] = sums.get("effects", 0.0)
        return vector

    def second_sums(self, block: Block, curvature: Curvature, weights: Floats | None) -> Sums:
        values = weighted(weights, sum((term[2] for term in curvature), np.zeros(block.rows)))
        block, groups, slopes = block.for_products(), block.groups, self.slopes_only
        pairs = combinations(range(len(groups)), 2)
        return Sums(
            slopes=super().second_sums(block, [(SHARED, SHARED, values)], None),
            diagonal=np.concatenate([group.totals(values) for group in groups]),
            tables=Sums({(i, j): group_totals(groups[i], groups[j], values) for i, j in pairs}),
            border=np.vstack([slopes.group_sums(block, {SHARED: values}, None, g) for g in groups]),
        )

    def matrix(self, sums: Sums, *, dense: bool = False) -> Information:
        diagonal = sums["diagonal"].copy()
        # A level has no information at all if every row of it is in a limit.
        held = np.union1d(self.pinned, np.flatnonzero(diagonal == 0))
        diagonal[held] += np.where(diagonal[held] == 0, 1.0, np.abs(diagonal[held]))
        effects = EffectsInformation(diagonal, self.edges, sums["tables"])
        return Information(self.slopes_only.matrix(sums["slopes"]).dense, effects, sums["border"])

    def jacobian(self, block: Block, gradient: Gradient) -> Floats:
        jacobian = super().jacobian(block, gradient)
        for group, edge in zip(block.groups, self.edges, strict=False):
            jacobian[np.arange(block.rows), group.codes + edge] = gradient[SHARED]
        return jacobian

    def shared_variances(self, block: Block, covariance: Covariance) -> Floats:
        assert covariance.root is not None
        moves = np.array([self.along(column)(block).shared for column in covariance.root.T])
        moves = moves.reshape(len(covariance.core), block.rows)
        variances: Floats = np.einsum("ij,ij->j", moves, covariance.core @ moves)
        if isinstance(covariance.leading, EffectsInformation):
            return variances + covariance.leading.row_variances(block.groups)
        return variances
