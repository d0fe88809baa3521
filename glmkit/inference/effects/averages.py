"""Predictions and their slopes, averaged over the rows, with their gradients in θ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Dense, Indexed, Piece
from glmkit.families.base import Prediction
from glmkit.families.slots import Gradient, Predictors, Slot, times
from glmkit.inference.effects.prediction import Predictor
from glmkit.inference.effects.variables import Variable, tangents
from glmkit.solve.penalties import WIDTH

#: How far, as a share of its range, a variable is moved along its tangents.
_TANGENT_STEP = 1e-5


class Average(NamedTuple):
    """Weighted totals over some rows. The leading axes run over cases, then over quantities."""

    weight: float
    values: Floats
    gradients: Floats
    #: The derivatives with respect to a shift of each of `Averager.slots` in every row.
    slopes: Floats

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

    def predict(self, eta: Predictors) -> Prediction:
        return self.predictor.likelihood.family.predict(self.kind, eta, self.times)

    def total(self, block: Block, values: Floats) -> Floats:
        return np.asarray(values.sum(axis=-1) if block.weights is None else values @ block.weights)

    def in_params(self, block: Block, gradient: Gradient) -> Floats:
        likelihood = self.predictor.likelihood
        return likelihood.vector(likelihood.first_sums(block, gradient, block.weights))

    def moved(self, eta: Predictors, shift: Any) -> Predictors:
        """With each slot shifted by a number, or by one for each row."""
        return eta.shifted(dict(zip(self.slots, shift, strict=True)))

    def shifted(self, shifts: Floats, block: Block) -> Average:
        """The predictions, with one case for each row of shifts × slots."""
        return self._over_chunks(lambda chunk: self._shifted(shifts, chunk), block)

    def _over_chunks(self, average: Callable[[Block], Average], block: Block) -> Average:
        first, *others = map(average, block.chunks(self.predictor.likelihood.equations))
        for other in others:
            first = first.plus(other)
        return first

    def _shifted(self, shifts: Floats, block: Block) -> Average:
        eta = self.predictor.predictors(block)
        unknown = np.nan if self.predictor.undetermined(block, eta).any() else 0.0
        values, gradients, slopes = [], [], []
        for shift in shifts:
            prediction = self.predict(self.moved(eta, shift))
            values.append(self.total(block, prediction.values) + unknown)
            for gradient in prediction.gradients():
                gradients.append(self.in_params(block, gradient))
                slopes.append(
                    [self.total(block, gradient[s]) if s in gradient else 0.0 for s in self.slots]
                )
        shape = (len(shifts), len(values[0]))
        return Average(
            float(self.total(block, np.ones(block.rows))),
            np.array(values),
            np.reshape(gradients, (*shape, len(self.predictor.params))),
            np.array(slopes).reshape(*shape, len(self.slots)),
        )

    def slope(self, variable: Variable, spread: float, block: Block) -> Average:
        """The derivative with respect to a variable, through whatever terms read it."""
        return self._over_chunks(lambda chunk: self._slope(variable, spread, chunk), block)

    def _slope(self, variable: Variable, spread: float, block: Block) -> Average:
        predictor, step = self.predictor, _TANGENT_STEP * spread
        up, down = tangents(predictor.encoder, block, variable, spread, [step, -step])
        eta, rates = predictor.predictors(block), np.zeros((len(self.slots), block.rows))
        # Along θ rather than at it, so that an infinite effect does not swamp the difference.
        along = predictor.likelihood.along(predictor.params)
        above, below = (_with_offset(along(side), side) for side in (up, down))
        for rate, slot in zip(rates, self.slots, strict=True):
            rate[:] = (above.at(slot) - below.at(slot)) / (2 * step)
        fastest = np.abs(rates).max(axis=0, initial=0)
        width = WIDTH * self.unit / np.where(fastest > 0, fastest, 1.0)
        here, ahead, behind = (self.predict(self.moved(eta, k * width * rates)) for k in (0, 1, -1))

        values, gradients = [], []
        for at, after, before in zip(*(p.gradients() for p in (here, ahead, behind)), strict=True):
            terms = (
                times(at[s], rate) for s, rate in zip(self.slots, rates, strict=True) if s in at
            )
            values.append(self.total(block, sum(terms, np.zeros(block.rows))))
            via_slots = {slot: (after[slot] - before[slot]) / (2 * width) for slot in at}
            via_columns = (self.in_params(up, at) - self.in_params(down, at)) / (2 * step)
            gradients.append(self.in_params(block, via_slots) + via_columns)
        # Aliasing is judged at the far end of the tangent, where it shows above rounding error.
        far = block._replace(pieces=list(map(_extended, up.pieces, down.pieces)))
        unknown = (
            predictor.undetermined(block, eta).any() or not predictor.encoder.estimable(far).all()
        )
        invalid = np.isnan(here.values).any(axis=1) | unknown
        return Average(
            float(self.total(block, np.ones(block.rows))),
            np.where(invalid, np.nan, values)[None],
            np.array(gradients)[None],
            np.zeros(0),
        )


def _with_offset(eta: Predictors, block: Block) -> Predictors:
    return eta if block.offset is None else eta._replace(shared=eta.shared + block.offset)


def _extended(up: Piece, down: Piece) -> Piece:
    if isinstance(up, Dense) and isinstance(down, Dense):
        return Dense(up.columns + (up.columns - down.columns) / _TANGENT_STEP)
    if isinstance(up, Indexed) and isinstance(down, Indexed) and up.values is not None:
        assert down.values is not None
        return up._replace(values=up.values + (up.values - down.values) / _TANGENT_STEP)
    return up
