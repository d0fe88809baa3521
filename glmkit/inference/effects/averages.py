"""Predictions and their slopes, averaged over the rows, with gradients in the parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Dense, Indexed, Piece
from glmkit.families.base import Prediction
from glmkit.families.slots import SHARED, Gradient, Predictors, Slot, times
from glmkit.inference.effects.prediction import Predictor
from glmkit.inference.effects.variables import Variable, tangents
from glmkit.solve.penalties import WIDTH

#: How far, as a share of its range, a variable is moved along its tangents.
TANGENT_STEP = 1e-5
#: Cases are predicted together up to this many numbers, below which a call's overhead dominates.
_BATCH = 2**14


class Average(NamedTuple):
    """Weighted totals over some rows. The leading axes run over cases, then over quantities."""

    weight: float
    values: Floats
    gradients: Floats
    #: The derivatives with respect to a shift of each of `Averager.slots` in every row.
    slopes: Floats

    @classmethod
    def of(cls, weight: float, cases: int, quantities: Sequence[tuple[Any, Any, Any]]) -> Average:
        """From each quantity's value, gradient and slopes, one case after another."""
        fields = map(np.array, zip(*quantities, strict=True))
        return cls(weight, *(f.reshape(cases, len(f) // cases, *f.shape[1:]) for f in fields))

    def plus(self, other: Average) -> Average:
        return Average(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[operator]

    def finished(self) -> Average:
        return Average(1.0, *(total / self.weight for total in self[1:]))


@dataclass(frozen=True)
class Averager:
    """Totals one type of prediction over a block. It holds no rows."""

    predictor: Predictor
    kind: str
    times: Floats | None
    #: The size of a typical linear predictor.
    unit: float
    #: The slots that a predictor can move.
    slots: Sequence[Slot]

    @property
    def units(self) -> Floats:
        """The size of each of the slots. Only the shared one can have the response's units."""
        return np.array([self.unit if slot == SHARED else 1.0 for slot in self.slots])

    def predict(self, eta: Predictors) -> Prediction:
        return self.predictor.predict(self.kind, eta, self.times)

    def in_params(self, block: Block, gradient: Gradient) -> Floats:
        likelihood = self.predictor.likelihood
        return likelihood.vector(likelihood.first_sums(block, gradient, block.weights))

    def moved(self, eta: Predictors, shift: Any) -> Predictors:
        """With each slot shifted by a number, or by one for each row."""
        return eta.shifted(dict(zip(self.slots, shift, strict=True)))

    def shifted(self, shifts: Floats, block: Block) -> Average:
        """The predictions, with one case for each row of shifts × slots."""
        eta = self.predictor.predictors(block)
        unknown = np.nan if self.predictor.undetermined(block, eta, self.kind).any() else 0.0
        size = max(_BATCH // max(block.rows * (1 + self.predictor.likelihood.equations), 1), 1)
        starts = range(0, len(shifts), size)
        batches = [self._totals(eta, shifts[first : first + size], block) for first in starts]
        values, gradients, slopes = map(np.concatenate, zip(*batches, strict=True))
        return Average(block.all_weights.sum(), values + unknown, gradients, slopes)

    def _totals(self, eta: Predictors, shifts: Floats, block: Block) -> tuple[Floats, ...]:
        """Of several cases, from one prediction of a copy of the rows for each."""
        shape, weights = (len(shifts), block.rows), block.all_weights
        if len(shifts) > 1:
            eta, shifts = eta.repeated(len(shifts)), shifts.repeat(block.rows, axis=0)
        prediction = self.predict(self.moved(eta, shifts.T))
        values = (prediction.values.reshape(len(prediction.values), *shape) @ weights).T
        gradients = np.empty((*values.shape, self.predictor.likelihood.layout.size))
        slopes = np.zeros((*values.shape, len(self.slots)))
        for k, gradient in enumerate(prediction.gradients()):
            by_case = {slot: each.reshape(shape) for slot, each in gradient.items()}
            for case, own in enumerate(gradients):
                own[k] = self.in_params(block, {slot: each[case] for slot, each in by_case.items()})
            for j, slot in enumerate(self.slots):
                slopes[:, k, j] = by_case[slot].dot(weights) if slot in by_case else 0.0
        return values, gradients, slopes

    def slope(self, variable: Variable, spread: float, block: Block) -> Average:
        """The derivative with respect to a variable, through whatever terms read it."""
        predictor, step = self.predictor, TANGENT_STEP * spread
        up, down = tangents(predictor.encoder, block, variable, spread, [step, -step])
        eta, rates = predictor.predictors(block), np.zeros((len(self.slots), block.rows))
        # Without the drift of a separation, whose infinite effects would swamp the difference.
        along = predictor.likelihood.along(predictor.params)
        above, below = (_with_offset(along(side), side) for side in (up, down))
        for rate, slot in zip(rates, self.slots, strict=True):
            rate[:] = (above.at(slot) - below.at(slot)) / (2 * step)
        fastest = np.abs(rates / self.units[:, None]).max(axis=0, initial=0)
        width = WIDTH / np.where(fastest > 0, fastest, 1.0)
        here, ahead, behind = (self.predict(self.moved(eta, k * width * rates)) for k in (0, 1, -1))

        values, gradients = [], []
        for at, after, before in zip(*(p.gradients() for p in (here, ahead, behind)), strict=True):
            terms = (
                times(at[s], rate) for s, rate in zip(self.slots, rates, strict=True) if s in at
            )
            values.append(block.total(sum(terms, np.zeros(block.rows))))
            via_slots = {slot: (after[slot] - before[slot]) / (2 * width) for slot in at}
            via_columns = (self.in_params(up, at) - self.in_params(down, at)) / (2 * step)
            gradients.append(self.in_params(block, via_slots) + via_columns)
        # Aliasing is judged at the far end of the tangent, where it shows above rounding error.
        far = block._replace(pieces=list(map(_extended, up.pieces, down.pieces)))
        unknown = (
            predictor.undetermined(block, eta, self.kind).any()
            or not predictor.encoder.estimable(far).all()
        )
        invalid = np.isnan(here.values).any(axis=1) | unknown
        totals = np.where(invalid, np.nan, values)
        return Average(block.all_weights.sum(), totals[None], np.array([gradients]), np.zeros(0))


def _with_offset(eta: Predictors, block: Block) -> Predictors:
    return eta if block.offset is None else eta._replace(shared=eta.shared + block.offset)


def _extended(up: Piece, down: Piece) -> Piece:
    if isinstance(up, Dense) and isinstance(down, Dense):
        return Dense(up.columns + (up.columns - down.columns) / TANGENT_STEP)
    if isinstance(up, Indexed) and isinstance(down, Indexed) and up.values is not None:
        assert down.values is not None
        return up._replace(values=up.values + (up.values - down.values) / TANGENT_STEP)
    return up
