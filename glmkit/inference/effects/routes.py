"""Average predictions and slopes for a variable, each by the cheapest route that is right."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.basis import part_names
from glmkit.design.components import loading
from glmkit.design.likelihood import Block
from glmkit.families.slots import CATEGORY, SHARED, Slot
from glmkit.formula import ModelFrame
from glmkit.formula.rows import parts_of
from glmkit.frames import Blocks
from glmkit.inference.effects import condensed
from glmkit.inference.effects.averages import Average, Averager
from glmkit.inference.effects.prediction import Predictor
from glmkit.inference.effects.standardised import CurveAverager
from glmkit.inference.effects.variables import (
    Variable,
    evaluated,
    with_values,
)
from glmkit.model import Model
from glmkit.solve.penalties import WIDTH


class Effects(NamedTuple):
    #: Cases × quantities.
    values: Floats
    #: Cases × quantities × parameters.
    gradients: Floats


def averager_of(model: Model, kind: str, times: Floats | None) -> Averager:
    layout = model.likelihood.layout
    slots = [Slot(CATEGORY, k) for k in range(model.likelihood.equations * layout.has_specific)]
    slots += [SHARED] * bool(layout.shared.size or model.spec.has_offset)
    slots += [Slot(predictor.name) for predictor in model.family.predictors if predictor.formula]
    fields = Predictor.of(model), kind, times, model.objective.unit, slots
    curves = model.family.partial and times is not None
    return CurveAverager(*fields, model) if curves else Averager(*fields)


@dataclass(frozen=True)
class Population:
    """Rows that were fitted, with some columns each set to one value."""

    model: Model
    averager: Averager
    blocks: Blocks[Block]
    setting: Sequence[tuple[Variable, Any]] = ()

    def with_value(self, variable: Variable, value: Any) -> Population:
        others = [pair for pair in self.setting if pair[0].name != variable.name]
        return replace(self, setting=[*others, (variable, value)])

    @np.errstate(all="ignore")
    def means(self, variable: Variable, values: Sequence[Any]) -> Effects:
        """The average prediction with the variable set to each value in turn."""
        if not self._shifts_alike(variable):
            unshifted = np.zeros((1, len(self.averager.slots)))
            cases = [self.with_value(variable, value)._shifted(unshifted) for value in values]
            return Effects(
                np.concatenate([case.values for case in cases]),
                np.concatenate([case.gradients for case in cases]),
            )
        moves, shifts = self._moves(variable, values)
        average = self.with_value(variable, values[0])._shifted(shifts)
        return Effects(average.values, self._plus_moves(average.gradients, average.slopes, moves))

    @np.errstate(all="ignore")
    def slopes(self, continuous: Sequence[tuple[Variable, float]]) -> dict[str, Effects]:
        """The average derivative of the prediction in each variable, given with its range."""
        linear = [v for v, _ in continuous if v.linear and self._shifts_alike(v)]
        found, random = self._linear_slopes(linear) if linear else {}, self.model.encoder.random
        for variable, spread in continuous:
            if variable.name not in found:
                # A random slope moves the loadings too.
                loadings = map(loading, range(random.width if random else 0))
                averager = replace(self.averager, slots=[*self.averager.slots, *loadings])
                average = self._average(partial(averager.slope, variable, spread))
                found[variable.name] = Effects(average.values, average.gradients)
        return found

    def _linear_slopes(self, variables: Sequence[Variable]) -> dict[str, Effects]:
        """For variables that move all rows' slots at constant rates, in one pass."""
        basis, count = self.model.encoder.design.basis, len(self.averager.slots)
        working = np.array([sum(basis[j] for j in each.columns) for each in variables])
        moves, shifts = self._in_slots(working)
        rates = shifts / self.averager.units
        # The gradients are differenced along each slot or each variable, whichever are fewer.
        directions, mixes = np.eye(count), rates
        if len(variables) < count:
            lengths = np.abs(rates).max(axis=1) + np.finfo(float).tiny
            directions, mixes = rates / lengths[:, None], np.diag(lengths)
        steps = WIDTH * directions * self.averager.units
        average = self._shifted(np.concatenate([np.zeros((1, count)), steps, -steps]))
        slopes = np.where(np.isnan(average.values[0, :, None]), np.nan, average.slopes[0])
        ahead, behind = average.gradients[1:].reshape(2, len(steps), -1)
        via_slots = mixes.dot(ahead - behind).reshape(len(variables), len(slopes), -1) / (2 * WIDTH)
        values, gradients = shifts.dot(slopes.T), self._plus_moves(via_slots, slopes[None], moves)
        cases = zip(variables, values[:, None], gradients[:, None], strict=True)
        return {variable.name: Effects(value, gradient) for variable, value, gradient in cases}

    def _shifts_alike(self, variable: Variable) -> bool:
        """Whether changing it moves all rows' slots by the same, determined, amounts."""
        if not variable.additive or self.model.separation:
            return False
        aliases = self.model.encoder.design.aliases
        return aliases is None or not aliases[list(variable.columns)].any()

    def _moves(self, variable: Variable, values: Sequence[Any]) -> tuple[list[Floats], Floats]:
        """From the first value to each: the change in every slot's columns, and in the slots."""
        spec, design = self.model.spec, self.model.encoder.design
        frame = variable.frame(values)
        found = evaluated(spec, [variable], frame)
        rows = ModelFrame(frame, range(frame.nrows), found, parts_of(found))
        columns = spec.matrix(rows, [term for term in spec.terms if variable.name in term.reads])
        return self._in_slots((columns - columns[0]) @ design.basis[list(variable.columns)])

    def _in_slots(self, working: Floats) -> tuple[list[Floats], Floats]:
        """For changes in the working columns, one to a row: each slot's share, and its shifts."""
        design, names = self.model.encoder.design, part_names(self.model.family)
        layout, params, slots = self.model.likelihood.layout, self.model.params, self.averager.slots
        parts, shifts = design.parts[design.kept], np.empty((len(working), len(slots)))
        moves = [working.compress(parts == names.index(slot.part), axis=1) for slot in slots]
        for shift, slot, move in zip(shifts.T, slots, moves, strict=True):
            shift[:] = move.dot(params[layout.positions(slot)])
        return moves, shifts

    def _plus_moves(self, gradients: Floats, slopes: Floats, moves: list[Floats]) -> Floats:
        """Add the gradients that come through the shifts, which depend on the parameters too."""
        for k, (slot, move) in enumerate(zip(self.averager.slots, moves, strict=True)):
            positions = self.model.likelihood.layout.positions(slot)
            gradients[:, :, positions] += slopes[:, :, k, None] * move[:, None]
        return gradients

    def _shifted(self, shifts: Floats) -> Average:
        averager = self.averager
        if condensed.can_condense(self.model, len(shifts)):
            grid = self._reduce(partial(condensed.condense, averager), condensed.merge)
            if grid is not None and (found := condensed.shifted(averager, shifts, grid)):
                return found.finished()
        return self._average(partial(averager.shifted, shifts))

    def _average(self, totals: Callable[[Block], Average]) -> Average:
        width = self.model.likelihood.equations
        total: Average = self._reduce(
            lambda block: reduce(Average.plus, map(totals, block.chunks(width))), Average.plus
        )
        return total.finished()

    def _reduce(self, function: Callable[[Block], Any], merge: Callable[[Any, Any], Any]) -> Any:
        encoder, setting = self.model.encoder, [(v, v.stored(value)) for v, value in self.setting]
        return self.blocks.reduce(lambda b: function(with_values(encoder, b, setting)), merge)
