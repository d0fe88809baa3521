"""A Cox model's curves, averaged over the rows. Gradients run on over the baseline's steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.families.slots import SHARED
from glmkit.inference.effects.averages import TANGENT_STEP, Average, Averager
from glmkit.inference.effects.hazards import QUANTITIES, Rows
from glmkit.inference.effects.variables import Variable, tangents
from glmkit.model import Model


@dataclass(frozen=True)
class CurveAverager(Averager):
    model: Model

    def shifted(self, shifts: Floats, block: Block) -> Average:
        model, baseline, size = self.model, self.model.stats.baseline, len(self.model.params)
        assert baseline
        assert self.times is not None
        rows = Rows.of(model, block)
        weights = block.all_weights
        shape = (len(shifts), len(self.times))
        values, slopes = np.zeros(shape), np.zeros((*shape, len(self.slots)))
        gradients = np.zeros((*shape, size + len(baseline.times)))
        groups = list(rows.by_hazard(model))
        for case, shift in enumerate(shifts.sum(axis=1)):
            by_row, by_step = np.empty((len(self.times), block.rows)), gradients[case, :, size:]
            for own, hazard, eta in groups:
                quantity = QUANTITIES[self.kind](hazard, eta + shift, self.times)
                values[case] += quantity.values @ weights[own]
                by_row[:, own] = quantity.slopes
                by_step[:, hazard.sets] += quantity.gradients(weights[own])
            slopes[case] = (by_row @ weights)[:, None]
            gradients[case, :, :size] = [self.in_params(block, {SHARED: each}) for each in by_row]
            gradients[case, :, :size] -= by_step * baseline.steps @ baseline.means.T
        unknown = 0.0 if model.encoder.estimable(block).all() else np.nan
        return Average(float(weights.sum()), values + unknown, gradients, slopes)

    def slope(self, variable: Variable, spread: float, block: Block) -> Average:
        step, still = TANGENT_STEP * spread, np.zeros((1, len(self.slots)))
        sides = tangents(self.predictor.encoder, block, variable, spread, [step, -step])
        up, down = (self.shifted(still, side) for side in sides)
        changes = ((up.values - down.values), (up.gradients - down.gradients))
        return Average(up.weight, changes[0] / (2 * step), changes[1] / (2 * step), np.zeros(0))
