"""The rows of a mixed model in one block, sorted by group, and the family's terms for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.components import DISPERSION
from glmkit.design.likelihood import Block, Likelihood, joined
from glmkit.families.base import Family
from glmkit.families.slots import SHARED, Gradient, Predictors, Slot, weighted
from glmkit.frames import LocalBlocks
from glmkit.objectives.mixed.groupings import Groupings, order_by
from glmkit.objectives.mixed.precision import factoriser
from glmkit.solve.constraints import applies, distances

#: Minus the second derivatives, by pair of slots. A pair with the shared slot has that first.
Curvatures: TypeAlias = dict[tuple[Slot, Slot], Floats]
_DISPERSION_STEP = 1e-3
#: Products with the design take this many rows at a time, which stay in the cache.
_SPAN = 8192


class RowTerms:
    """Each row's weighted log-likelihood and derivatives, at one shared predictor or several."""

    def __init__(
        self, family: Family, y: Any, eta: Predictors, weights: Floats | None, saturated: Any
    ) -> None:
        """`eta.shared` is rows or nodes × rows. `saturated` is None if there is no dispersion."""
        self._shape = eta.shared.shape
        if eta.shared.ndim == 2:
            y, eta = np.tile(y, self._shape[0]), _tiled(eta, self._shape[0])
        loglik, score, self._curvature = family.derivatives(y, eta)
        for bound in moving_bounds(family, y, eta):
            loglik = np.where(applies(bound, distances(bound, eta, y) < 0), -np.inf, loglik)
        self._weights = weights
        if saturated is not None:
            self._weights = weighted(weights, np.exp(-eta.at(DISPERSION)))
            loglik = loglik.reshape(self._shape) - saturated
        self.loglik = self._finished(loglik)
        self.score = {slot: self._finished(values) for slot, values in score.items()}
        if saturated is not None:
            self.score[DISPERSION] = -self.loglik

    def _finished(self, values: Floats) -> Floats:
        return weighted(self._weights, values.reshape(self._shape))

    @cached_property
    def curvature(self) -> Curvatures:
        found: Curvatures = {}
        for first, second, values in self._curvature:
            pair = (second, first) if second == SHARED else (first, second)
            values = self._finished(values)
            found[pair] = found[pair] + values if pair in found else values
        if DISPERSION in self.score:
            found |= {(slot, DISPERSION): values for slot, values in self.score.items()}
        return found


def moving_bounds(family: Family, y: Any, eta: Predictors) -> list[Any]:
    """Effects that take a row past one of these have no likelihood."""
    return [b for b in family.bounds(y, eta) if SHARED in b.weights] if family.bounded else []


def _changed(eta: Predictors, change: Any) -> Predictors:
    """With a function applied to every array that has a value for each row."""
    return Predictors(
        change(eta.shared),
        change(eta.category) if eta.category.ndim == 2 else eta.category,
        {name: v if len(v) == 1 else change(v) for name, v in eta.named.items()},
        eta.drift and _changed(eta.drift, change),
        None if eta.trials is None else change(eta.trials),
    )


def _tiled(eta: Predictors, copies: int) -> Predictors:
    repeated = _changed(eta._replace(shared=np.zeros(0)), lambda values: np.tile(values, copies))
    return repeated._replace(shared=eta.shared.ravel())


class Rows:
    """The groups of the first grouping are numbered by size, and their rows lie together."""

    def __init__(
        self, likelihood: Likelihood, blocks: Sequence[Block], groupings: Groupings
    ) -> None:
        self._likelihood, self.family = likelihood, likelihood.family
        sizes = np.bincount(groupings.codes[0])
        #: The new number of each level of the first grouping, and where each row came from.
        self.renumbered = order_by(order_by(sizes))
        first = self.renumbered[groupings.codes[0]]
        self.order = order_by(first)
        codes = [each[self.order] for each in (first, *groupings.codes[1:])]
        self.groupings = Groupings(codes, groupings.levels, groupings.widths)
        self.factorise = factoriser(self.groupings)
        self.block = joined(blocks).take(self.order)
        starts = range(0, self.block.rows, _SPAN)
        self._spans = LocalBlocks([slice(at, at + _SPAN) for at in starts], threads=True)
        self._designs: dict[Any, Floats] = {}
        #: Any valid predictors, from which the terms that are free of them are worked out.
        self._valid: Predictors | None = None

    @cached_property
    def _kernel(self) -> Floats:
        assert self._valid
        return self.family.derivatives(self.block.outcome.y, self._valid).loglik

    @cached_property
    def _saturated(self) -> Floats | None:
        assert self._valid
        if not self.family.estimates_dispersion:
            return None
        return self._kernel + self.family.deviance(self.block.outcome.y, self._valid) / 2

    def terms(self, eta: Predictors, shift: Floats, span: slice | None = None) -> RowTerms:
        """With the shared predictor shifted, for all the rows or a span of them."""
        self._valid = self._valid or eta._replace(drift=None)
        y, weights, saturated = self.block.outcome.y, self.block.weights, self._saturated
        if span:
            eta, y = _changed(eta, lambda values: values[..., span]), y[..., span]
            weights, saturated = (v if v is None else v[span] for v in (weights, saturated))
        return RowTerms(self.family, y, eta._replace(shared=eta.shared + shift), weights, saturated)

    def _constants(self, dispersion: float) -> Floats:
        assert self._valid
        block = self.block
        density = self.family.log_density(block.outcome, self._valid, dispersion)
        kernel = self._kernel if self._saturated is None else self._kernel - self._saturated
        return weighted(block.freq, density) - weighted(block.weights, kernel) / dispersion

    @cached_property
    def _fixed_constant(self) -> float:
        return float(self._constants(1.0).sum())

    def constant(self, eta: Predictors) -> tuple[float, float, float]:
        """What `terms` leaves out of the log-likelihood, and its slope and bend in log φ."""
        if self._saturated is None:
            return self._fixed_constant, 0.0, 0.0
        step = _DISPERSION_STEP
        dispersions = np.exp(eta.at(DISPERSION) + step * np.arange(-2, 3))
        a, b, c, d, e = (float(self._constants(each).sum()) for each in dispersions)
        return c, (8 * (d - b) - (e - a)) / (12 * step), (2 * c - b - d) / step**2

    def constant_slopes(self, eta: Predictors) -> Floats:
        """Each row's share of the slope of `constant`."""
        step = _DISPERSION_STEP / 10
        below, above = map(self._constants, np.exp(eta.at(DISPERSION) + np.array([-step, step])))
        return (above - below) / (2 * step)

    def as_numbered(self, effects: Floats) -> Floats:
        """Effects in the order of the levels as they were given."""
        effects = effects.copy()
        for own in self.groupings.split(effects)[: self.groupings.widths[0]]:
            own[:] = own[..., self.renumbered]
        return effects

    def design(self, slot: Slot) -> tuple[slice, Floats]:
        """A slot's parameters, and its derivatives in them: rows × parameters."""
        likelihood = self._likelihood
        positions = likelihood.layout.positions(slot)
        if (key := slot if slot.relative else slot.part) not in self._designs:
            design = np.empty((self.block.rows, len(range(likelihood.layout.size)[positions])))

            def fill(span: slice) -> None:
                block = self.block.take(span)
                if slot.relative:
                    ones = {slot: np.ones(block.rows)}
                    design[span] = likelihood.jacobian(block, ones)[:, positions]
                else:
                    part = likelihood.layout.parts[slot.part]
                    design[span] = part.columns(block.pieces, block.rows).T

            self._spans.collect(fill)
            self._designs[key] = design
        return positions, self._designs[key]

    def vector(self, gradient: Gradient) -> Floats:
        vector = np.zeros(self._likelihood.layout.size)
        for slot, values in gradient.items():
            positions, design = self.design(slot)
            vector[positions] += values.dot(design)
        return vector

    def matrix(self, curvature: Mapping[tuple[Slot, Slot], Floats]) -> Floats:
        designs = {slot: self.design(slot) for slot in {s for pair in curvature for s in pair}}

        def of_span(span: slice) -> Floats:
            half = np.zeros((self._likelihood.layout.size,) * 2)
            for (first, second), values in curvature.items():
                (rows, left), (columns, right) = designs[first], designs[second]
                if left.shape[1] < right.shape[1]:
                    rows, left, columns, right = columns, right, rows, left
                entries = left[span].T.dot(right[span] * values[span, None])
                half[rows, columns] += entries / 2 if first == second else entries
            return half + half.T

        return self._spans.sum(of_span)

    def grouped(self, adder: Any, gradient: Gradient) -> Floats:
        """Parameters × groups: sums of the rows' gradients, by a CSC matrix of groups × rows."""
        sums, each = np.zeros((self._likelihood.layout.size, adder.shape[0])), adder.data
        for slot, values in gradient.items():
            positions, design = self.design(slot)
            adder.data = (each.reshape(len(values), -1) * values[:, None]).ravel()
            sums[positions] += (adder @ design).T
        adder.data = each
        return sums
