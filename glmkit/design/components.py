"""Variance components: the covariance of each group's effects, as a function of the parameters.

A row's effects add z′Λu to its shared predictor, where u is standard normal and Λ is lower
triangular. Each entry of Λ′z is linear in the parameters, so it is a slot: the loading of one u.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.layout import Layout, PartLayout
from glmkit.design.pieces import Dense
from glmkit.families.slots import Predictors, Slot
from glmkit.formula import ModelFrame, Spec, Term

#: The logarithm of a dispersion that is estimated with the variances.
DISPERSION = Slot("(dispersion)")


@cache
def loading(effect: int) -> Slot:
    return Slot(f"(loading {effect})")


def loadings_in(eta: Predictors) -> Floats:
    """Λ′z, as effects × rows."""
    return np.array([values for name, values in eta.named.items() if name.startswith("(loading")])


def triangular(root: Floats) -> Floats:
    """The lower triangular L with LL′ = root @ root′."""
    return np.asarray(np.linalg.qr(root.T, mode="r")).T


def with_loadings_times(eta: Predictors, factors: Any) -> Predictors:
    """With each effect's loading multiplied: by zero, if the effect is known."""
    scaled = {loading(k).part: values for k, values in enumerate(loadings_in(eta) * factors)}
    return eta._replace(named={**eta.named, **scaled})


class Grouping(NamedTuple):
    #: The variables whose combinations are the groups.
    variables: tuple[str, ...]
    levels: int
    #: The names of a group's effects.
    effects: tuple[str, ...]

    @property
    def name(self) -> str:
        return ":".join(self.variables)


@dataclass(frozen=True)
class Components:
    """Arrays run over a row's effects, one grouping after another."""

    groupings: Sequence[Grouping]
    terms: Sequence[Term]
    #: The working columns z are the terms' columns @ basis. Correlated ones are orthonormal.
    basis: Floats
    #: Effects are correlated only if they have the same number here.
    blocks: Ints
    #: The parameter is log φ times this, which makes it the size of the others. 0 if there is none.
    dispersion_unit: float = 0.0

    @property
    def width(self) -> int:
        return len(self.blocks)

    @cached_property
    def spans(self) -> list[slice]:
        """Each grouping's effects."""
        stops = np.cumsum([len(grouping.effects) for grouping in self.groupings]).tolist()
        return [slice(*ends) for ends in zip([0, *stops], stops, strict=False)]

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """The row and column in Λ of each of its parameters."""
        free = np.equal.outer(self.blocks, self.blocks) & np.tri(self.width, dtype=bool)
        columns, rows = np.nonzero(free.T)
        return rows, columns

    def piece(self, spec: Spec, rows: ModelFrame) -> Dense:
        return Dense(self.basis.T @ spec.matrix(rows, self.terms).T)

    def extended(self, layout: Layout, piece: int) -> Layout:
        """With a part for each loading, and then for any dispersion."""
        (rows, columns), unit, parts = self.entries, np.eye(self.width), dict(layout.parts)
        for k in range(self.width):
            own = unit[:, rows[columns == k]]
            parts[loading(k).part] = PartLayout((piece,), (own,), own.shape[1])
        if self.dispersion_unit:
            parts[DISPERSION.part] = PartLayout((0,), (np.array([[1 / self.dispersion_unit]]),), 1)
        return Layout.of(parts)

    @property
    def count(self) -> int:
        """The number of its parameters, which come last."""
        return len(self.entries[0]) + bool(self.dispersion_unit)

    @property
    def positions(self) -> slice:
        """Of the parameters of Λ."""
        return slice(-self.count, -1 if self.dispersion_unit else None)

    def matrix(self, entries: Floats) -> Floats:
        root = np.zeros((self.width, self.width))
        root[self.entries] = entries
        return root

    def root(self, params: Floats) -> Floats:
        """Λ."""
        return self.matrix(params[self.positions])

    def with_root(self, params: Floats, root: Floats) -> Floats:
        """The parameters for the covariance root @ root′. The root need not be triangular."""
        params = params.copy()
        if np.triu(root, 1).any():
            root = triangular(root)
        params[self.positions] = root[self.entries]
        return params

    def dispersion(self, params: Floats) -> float:
        return math.exp(params[-1] / self.dispersion_unit) if self.dispersion_unit else 1.0

    @cached_property
    def _named(self) -> dict[str, tuple[int, ...]]:
        named: dict[str, tuple[int, ...]] = {}
        for grouping, span in zip(self.groupings, self.spans, strict=True):
            effects = list(enumerate(grouping.effects, span.start))
            named |= {f"sd({name}|{grouping.name})": (i,) for i, name in effects}
            for (i, first), (j, second) in combinations(effects, 2):
                if self.blocks[i] == self.blocks[j]:
                    named[f"cor({first},{second}|{grouping.name})"] = i, j
        return named

    def effects_of(self, name: str) -> tuple[int, ...]:
        """The effect of a standard deviation, the two of a correlation, or none."""
        return self._named.get(name, ())

    def reported(self, params: Floats, *, sigma: bool) -> Iterator[tuple[str, float, Floats]]:
        """Each standard deviation and correlation, and then σ or φ: its name, value and gradient.

        The gradient is NaN on the edge of the range, where the delta method does not hold.
        """
        root, (rows, columns) = self.basis @ self.root(params), self.entries
        sd = np.linalg.norm(root, axis=1)

        def padded(gradient: Floats, inside: Bools | bool) -> Floats:
            whole = np.zeros(len(params))
            whole[self.positions] = gradient if inside else np.nan
            return whole

        def slope(i: int, j: int) -> Floats:
            """Of the covariance of two effects."""
            halves = (self.basis[a, rows] * root[b, columns] for a, b in [(i, j), (j, i)])
            return np.asarray(sum(halves))

        for name, (i, *other) in self._named.items():
            if not other:
                yield name, float(sd[i]), padded(slope(i, i) / (2 * sd[i] or 1), sd[i] > 0)
                continue
            with np.errstate(all="ignore"):
                value = float(root[i] @ root[j := other[0]] / sd[i] / sd[j])
                spread = slope(i, i) / sd[i] ** 2 + slope(j, j) / sd[j] ** 2
                gradient = slope(i, j) / sd[i] / sd[j] - value * spread / 2
            inside = abs(value) < 1 - 1e-14
            yield name, value if inside else float(np.sign(value)), padded(gradient, inside)
        if self.dispersion_unit:
            power = 0.5 if sigma else 1.0
            value, gradient = self.dispersion(params) ** power, np.zeros(len(params))
            gradient[-1] = power * value / self.dispersion_unit
            yield "sigma" if sigma else "dispersion", value, gradient
