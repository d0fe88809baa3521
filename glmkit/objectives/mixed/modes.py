"""The effects' conditional modes, and how they and their curvature move with the parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design.components import loading, loadings_in
from glmkit.families.slots import SHARED, Gradient, Predictors, Slot
from glmkit.objectives.mixed.precision import Precision
from glmkit.objectives.mixed.rows import Curvatures, Rows, RowTerms
from glmkit.objectives.mixed.stacks import NotDefinite, applied

_MAX_STEPS = 200
#: The step, in typical predictors, of the difference that gives third derivatives.
_DIFFERENCE = 3e-5


class NoMode(ArithmeticError):
    """The parameters give the effects no proper distribution."""


def dot(left: Floats, right: Floats) -> Floats:
    """The sum over the first axis of a product."""
    total: Floats = left[0] * right[0] if len(left) == 1 else np.einsum("k...,k...", left, right)
    return total


@dataclass(frozen=True)
class Modes:
    """The u that maximises h = Σ loglik(xβ + a′u) − u′u/2, where a = Λ′z are a row's loadings."""

    rows: Rows
    eta: Predictors
    #: Effects × rows.
    loadings: Floats
    effects: Floats
    #: a′u.
    shift: Floats
    terms: RowTerms
    precision: Precision
    #: The Newton step that is left.
    remainder: Floats

    @classmethod
    def find(cls, rows: Rows, eta: Predictors, start: Floats | None, tolerance: float) -> Modes:
        """By Newton's method. Each independent cluster halves its own step."""
        groupings, loadings = rows.groupings, loadings_in(eta)
        squares, owner = loadings[:, None] * loadings, groupings.clusters[1]

        def at(effects: Floats) -> tuple[Floats, RowTerms, Floats]:
            shift = dot(loadings, groupings.gather(effects))
            terms = rows.terms(eta, shift)
            if groupings.nested:
                heights = groupings.totals(terms.loglik, len(groupings.codes) - 1)
            else:
                heights = terms.loglik.sum(keepdims=True)
            return shift, terms, heights - np.bincount(owner, effects * effects) / 2

        effects = np.zeros(groupings.size) if start is None else start
        shift, terms, heights = at(effects)
        if not np.isfinite(heights.sum()):
            raise NoMode
        last = np.inf
        for _ in range(_MAX_STEPS):
            weights, concave = terms.curvature[SHARED, SHARED], True
            try:
                precision = rows.factorise(squares * weights)
            except NotDefinite:
                if not (weights < 0).any() or not np.isfinite(weights.sum()):
                    break
                precision, concave = rows.factorise(squares * np.abs(weights)), False
            slope = groupings.scatter(loadings * terms.score[SHARED]) - effects
            step = precision.solve(slope)
            # In standard deviations. Rounding sets a floor, at which the steps stop shrinking.
            size = float(np.sqrt(np.abs(step * slope).max()))
            if concave and (size <= tolerance or last / 2 < size < 1e-6):
                return cls(rows, eta, loadings, effects, shift, terms, precision, step)
            last, floor = size, heights - 1e-9 * (1 + np.abs(heights))
            for _ in range(60):
                shift, terms, heights = at(effects + step)
                if not (worse := ~(heights >= floor)).any():
                    break
                step = np.where(worse[owner], step / 2, step)
            else:
                break
            effects = effects + step
        raise NoMode

    @property
    def blocks(self) -> Floats:
        """Each row's share of H − I."""
        return self.loadings[:, None] * self.loadings * self.terms.curvature[SHARED, SHARED]

    def movement(
        self, covariance: Floats, slope: Floats | None
    ) -> tuple[dict[Slot, Floats], float]:
        """The part of an integral's gradient that comes through the modes and their precision.

        The integral's derivative in the precision is −covariance/2, and in the modes `slope`. The
        second result corrects its value for the step that was left.
        """
        rows, loadings, groupings = self.rows, self.loadings, self.rows.groupings
        spread = applied(self.precision.by_unit(covariance), loadings)
        width = _DIFFERENCE * rows.family.unit
        scale = dot(loadings, spread) / (-4 * width)
        above, below = (rows.terms(self.eta, self.shift + d).curvature for d in (width, -width))
        gradient = {s: (above[f, s] - below[f, s]) * scale for f, s in above if f == SHARED}
        in_modes = groupings.scatter(loadings * gradient[SHARED])
        in_modes = in_modes if slope is None else in_modes + slope
        adjoint = groupings.gather(self.precision.solve(in_modes))
        moved, curvature = dot(loadings, adjoint), self.terms.curvature
        for slot, values in gradient.items():
            values -= moved * curvature[SHARED, slot]
        by_loading = gradient[SHARED] * groupings.gather(self.effects)
        by_loading += self.terms.score[SHARED] * adjoint - curvature[SHARED, SHARED] * spread
        gradient |= {loading(k): values for k, values in enumerate(by_loading)}
        return gradient, float(in_modes @ self.remainder)


def with_loadings(score: Gradient, effects: Floats) -> dict[Slot, Floats]:
    """A loading moves the shared predictor by its effect."""
    return {**score, **{loading(k): score[SHARED] * u for k, u in enumerate(effects)}}


def curvature_with_loadings(curvature: Curvatures, effects: Floats) -> Curvatures:
    extended = dict(curvature)
    for k, u in enumerate(effects):
        extended |= {(s, loading(k)): v * u for (f, s), v in curvature.items() if f == SHARED}
        for j in range(k + 1):
            extended[loading(j), loading(k)] = extended[SHARED, loading(j)] * u
    return extended


class Joint(NamedTuple):
    """The curvature of h in the parameters, when the effects follow them to stay at the mode."""

    information: Floats
    #: The derivatives of the effects: parameters × effects.
    sensitivity: Floats

    @classmethod
    def of(
        cls,
        modes: Modes,
        score: Floats,
        curvature: Mapping[tuple[Slot, Slot], Floats],
        precision: Precision,
    ) -> Joint:
        """From the rows' shared score and curvature, at the mode or averaged over the effects."""
        rows, groupings = modes.rows, modes.rows.groupings
        width, count = groupings.index.shape
        starts = np.arange(0, width * count + 1, width)
        entries = (modes.loadings.T.ravel(), groupings.index.T.ravel(), starts)
        adder = sparse.csc_array(entries, (groupings.size, count))
        crossed = -rows.grouped(adder, {s: v for (f, s), v in curvature.items() if f == SHARED})
        owners = np.repeat(range(len(groupings.widths)), groupings.widths)
        for k, own in enumerate(groupings.split(crossed)):
            positions, design = rows.design(loading(k))
            own[positions] += groupings.totals(design.T * score, owners[k])
        sensitivity = precision.solve(crossed)
        return cls(rows.matrix(curvature) - sensitivity @ crossed.T, sensitivity)

    @classmethod
    def at(cls, modes: Modes) -> Joint:
        terms, effects = modes.terms, modes.rows.groupings.gather(modes.effects)
        curvature = curvature_with_loadings(terms.curvature, effects)
        return cls.of(modes, terms.score[SHARED], curvature, modes.precision)
