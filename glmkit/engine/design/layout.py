"""Where each coefficient lives: between the working vector θ, the slots and the user's columns.

θ holds the by-category coefficients one equation after another, then the shared ones, then those
of the scale. Its columns are centred, scaled and of full rank, so Newton sees a tame problem.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.engine.design.pieces import Piece
from glmkit.engine.sums import as_dense, compact
from glmkit.families.slots import Part, Predictors, Slot

_NOTHING = np.zeros(0)
_ZERO = np.zeros(1)


class PartLayout(NamedTuple):
    """One part's design is Σ pieces[i] @ maps[i]."""

    pieces: tuple[int, ...]
    maps: tuple[Any, ...]
    size: int
    equations: int
    start: int

    @classmethod
    def of(cls, maps: Sequence[Floats], equations: int, start: int) -> PartLayout:
        used = tuple(i for i, piece_map in enumerate(maps) if np.count_nonzero(piece_map))
        return cls(used, tuple(compact(maps[i]) for i in used), maps[0].shape[1], equations, start)

    @property
    def stop(self) -> int:
        return self.start + self.size * self.equations

    def positions(self, equation: int = 0) -> slice:
        first = self.start + equation * self.size
        return slice(first, first + self.size)

    def values(self, pieces: Sequence[Piece], coefs: Sequence[Floats]) -> Floats:
        total = pieces[self.pieces[-1]].times(coefs[-1])
        for index, coef in zip(self.pieces[:-1], coefs, strict=False):
            total = total + pieces[index].times(coef)
        return total

    def columns(self, pieces: Sequence[Piece], rows: int) -> Floats:
        """The design as a dense matrix, columns × rows. For few rows or columns at a time."""
        if not self.pieces:
            return np.zeros((self.size, rows))
        coefs = [as_dense(m).T for m in self.maps]
        return np.broadcast_to(self.values(pieces, coefs), (self.size, rows))


class Expanded(NamedTuple):
    """θ spread over the pieces, once for a whole pass."""

    thresholds: Floats
    by_part: list[list[Floats]]


@dataclass(frozen=True)
class Layout:
    parts: tuple[PartLayout, PartLayout, PartLayout]

    @classmethod
    def of(cls, maps_by_part: Sequence[Sequence[Floats]], equations: int, lead: int = 0) -> Layout:
        """`lead` leaves room at the front for absorbed effects."""
        category = PartLayout.of(maps_by_part[Part.CATEGORY], equations, 0)
        shared = PartLayout.of(maps_by_part[Part.SHARED], 1, category.stop + lead)
        return cls((category, shared, PartLayout.of(maps_by_part[Part.SCALE], 1, shared.stop)))

    def with_shared(self, shared: PartLayout) -> Layout:
        category, _, scale = self.parts
        return Layout((category, shared, scale._replace(start=shared.stop)))

    @property
    def size(self) -> int:
        return self.parts[Part.SCALE].stop

    @cached_property
    def has_specific(self) -> bool:
        """Whether the equations differ in more than their intercepts."""
        return self.parts[Part.CATEGORY].pieces not in ((), (0,))

    def positions(self, slot: Slot) -> slice:
        """The coefficients of a slot: for a relative one, every threshold."""
        part = self.parts[slot.part]
        return slice(0, part.stop) if slot.relative else part.positions(slot.equation)

    def expand(self, theta: Floats) -> Expanded:
        category, *others = self.parts
        by_part = [[m.dot(theta[part.start : part.stop]) for m in part.maps] for part in others]
        if not self.has_specific:
            intercepts = theta[: category.stop] if category.size else np.zeros(category.equations)
            return Expanded(intercepts, [[], *by_part])
        by_equation = theta[: category.stop].reshape(category.equations, category.size).T
        return Expanded(_NOTHING, [[(m @ by_equation).T for m in category.maps], *by_part])

    def predictors(
        self, coefs: Expanded, pieces: Sequence[Piece], rows: int, offset: Floats | None = None
    ) -> Predictors:
        category, shared, scale = self.parts
        eta = shared.values(pieces, coefs.by_part[1]) if shared.size else _ZERO
        if offset is not None:
            eta = eta + offset
        return Predictors(
            eta if len(eta) == rows else np.full(rows, eta[0]),
            category.values(pieces, coefs.by_part[0]) if self.has_specific else coefs.thresholds,
            scale.values(pieces, coefs.by_part[2]) if scale.size else _ZERO,
        )


@dataclass(frozen=True)
class Reporting:
    """The linear map from θ to the user's coefficients.

    Those come in θ's order, with one for every column, and zero for an aliased one.
    """

    layout: Layout
    #: By-category coefficients from their own equation's θ, and from the shared θ that centring
    #: moved into them; then the shared and the scale coefficients.
    own: Floats
    moved: Floats
    shared: Any
    scale: Floats

    @property
    def size(self) -> int:
        equations = self.layout.parts[Part.CATEGORY].equations
        return equations * len(self.own) + int(self.shared.shape[0]) + len(self.scale)

    def __call__(self, theta: Floats) -> Floats:
        """The coefficients for a vector θ, or for each column of a matrix."""
        category, shared, scale = self.layout.parts
        if not len(self.own) and not len(self.scale):
            return np.asarray(self.shared.dot(theta[shared.positions()]))
        columns = theta if theta.ndim == 2 else theta[:, None]
        count = columns.shape[1]
        slopes = columns[shared.positions()]
        by_equation = columns[: category.stop].reshape(category.equations, category.size, count)
        specific = self.own @ by_equation + self.moved.dot(slopes)
        specific = specific.reshape(category.equations * len(self.own), count)
        stacked = [specific, self.shared.dot(slopes), self.scale.dot(columns[scale.positions()])]
        return np.concatenate(stacked).reshape(self.size, *theta.shape[1:])

    def rows(self, indices: Sequence[int] | Ints) -> Floats:
        """The gradient in θ of some of the coefficients, one to a row."""
        category, shared, scale = self.layout.parts
        specific = category.equations * len(self.own)
        rows = np.zeros((len(indices), self.layout.size))
        for row, index in zip(rows, indices, strict=True):
            if index < specific:
                equation, column = divmod(index, len(self.own))
                row[category.positions(equation)] = self.own[column]
                row[shared.positions()] = self.moved[column]
            elif index < specific + self.shared.shape[0]:
                row[shared.positions()] = as_dense(self.shared[[index - specific]])
            else:
                row[scale.positions()] = self.scale[index - specific - self.shared.shape[0]]
        return rows
