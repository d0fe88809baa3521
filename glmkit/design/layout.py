"""Where each coefficient lives: between the parameters, the slots and the user's columns.

The parameters are the coefficients of centred and scaled columns of full rank, so that Newton's
method sees a well-conditioned problem. The by-category ones come first, one equation after another,
then any absorbed effects, the shared ones, and those of each named predictor.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.pieces import Piece
from glmkit.design.sums import as_dense, compact
from glmkit.families.slots import CATEGORY, SHARED, Predictors, Slot

_ZERO = np.zeros(1)


class PartLayout(NamedTuple):
    """One part's design is Σ pieces[i] @ maps[i]."""

    pieces: tuple[int, ...]
    maps: tuple[Any, ...]
    size: int
    equations: int = 1
    start: int = 0

    @classmethod
    def of(cls, maps: Sequence[Floats], equations: int = 1) -> PartLayout:
        size = maps[0].shape[1]
        used = [i for i, piece_map in enumerate(maps) if size and np.count_nonzero(piece_map)]
        return cls(tuple(used), tuple([compact(maps[i]) for i in used]), size, equations)

    @property
    def stop(self) -> int:
        return self.start + self.size * self.equations

    def positions(self, equation: int = 0) -> slice:
        first = self.start + equation * self.size
        return slice(first, first + self.size)

    def spread(self, params: Floats) -> list[Floats]:
        """The coefficients of each piece, for a part with one equation."""
        own = params[self.start : self.start + self.size]
        return [piece_map.dot(own) for piece_map in self.maps]

    def values(self, pieces: Sequence[Piece], coefs: Sequence[Floats]) -> Floats:
        if not self.pieces:
            return _ZERO
        total = pieces[self.pieces[-1]].times(coefs[-1])
        for k in range(len(coefs) - 1):
            total = total + pieces[self.pieces[k]].times(coefs[k])
        return total

    def columns(self, pieces: Sequence[Piece], rows: int) -> Floats:
        """The design as a dense matrix, columns × rows. For few rows or columns at a time."""
        values, shape = self.values(pieces, [as_dense(m).T for m in self.maps]), (self.size, rows)
        return values if values.shape == shape and rows > 1 else np.full(shape, values)


@dataclass(frozen=True)
class Layout:
    #: The by-category part, the shared one, and then the named predictors.
    parts: Mapping[str, PartLayout]

    @classmethod
    def of(cls, parts: Mapping[str, PartLayout], lead: int = 0) -> Layout:
        """The parts, one after another. `lead` leaves room for absorbed effects."""
        placed, start = {}, lead
        for name, part in {CATEGORY: PartLayout((), (), 0, 0), **parts}.items():
            placed[name] = part._replace(start=0 if name == CATEGORY else start)
            start += part.size * part.equations
        return cls(placed)

    @property
    def category(self) -> PartLayout:
        return self.parts[CATEGORY]

    @property
    def shared(self) -> PartLayout:
        return self.parts[SHARED.part]

    @cached_property
    def named(self) -> Mapping[str, PartLayout]:
        return dict(list(self.parts.items())[2:])

    @cached_property
    def size(self) -> int:
        return max(part.stop for part in self.parts.values())

    @cached_property
    def has_specific(self) -> bool:
        """Whether the equations differ in more than their intercepts."""
        return self.category.pieces not in ((), (0,))

    def positions(self, slot: Slot) -> slice:
        """The parameters of a slot: for a relative one, every threshold."""
        part = self.parts[slot.part]
        return slice(0, part.stop) if slot.relative else part.positions(slot.equation)

    def unit_row(self, name: str) -> Floats:
        """The gradient of a constant named predictor, as a matrix of one row."""
        return np.eye(1, self.size, self.parts[name].start)

    def at(self, params: Floats) -> Callable[[Sequence[Piece], int, Floats | None], Predictors]:
        """The function that gives the predictors from a block's pieces, length and offset."""
        category, shared = self.category, self.shared
        # The parameters are spread over the pieces once, for a whole pass.
        slopes = shared.spread(params)
        named = [(name, part, part.spread(params)) for name, part in self.named.items()]
        cuts = params[: category.stop] if category.size else np.zeros(category.equations)
        specific = None
        if self.has_specific:
            specific = [(m @ cuts.reshape(category.equations, -1).T).T for m in category.maps]

        def predictors(pieces: Sequence[Piece], rows: int, offset: Floats | None) -> Predictors:
            eta = shared.values(pieces, slopes)
            eta = eta if offset is None else eta + offset
            return Predictors(
                eta if len(eta) == rows else np.full(rows, eta[0]),
                cuts if specific is None else category.values(pieces, specific),
                {name: part.values(pieces, coefs) for name, part, coefs in named},
            )

        return predictors


@dataclass(frozen=True)
class Reporting:
    """The linear map from the parameters to the user's coefficients.

    Those come in the parameters' order, with one for every column, and zero for an aliased one.
    """

    layout: Layout
    #: By-category coefficients from their own equation's parameters, and from the shared ones that
    #: centring moved into them.
    own: Floats
    moved: Floats
    #: The coefficients of each other part, from its parameters.
    others: Mapping[str, Any]

    def __call__(self, params: Floats) -> Floats:
        """The coefficients for a vector of parameters, or for each column of a matrix."""
        parts, category = self.layout.parts, self.layout.category
        stacked = [m.dot(params[parts[name].positions()]) for name, m in self.others.items()]
        if len(self.own):
            columns = params if params.ndim == 2 else params[:, None]
            shape = (category.equations, category.size, columns.shape[1])
            specific = self.own @ columns[: category.stop].reshape(shape)
            specific += self.moved.dot(columns[self.layout.shared.positions()])
            stacked.insert(0, specific.reshape(shape[0] * len(self.own), *params.shape[1:]))
        return np.concatenate(stacked)

    def rows(self, indices: Ints) -> Floats:
        """The gradient of some of the coefficients, one to a row."""
        layout, first = self.layout, self.layout.category.equations * len(self.own)
        rows = np.zeros((len(indices), layout.size))
        for row in (indices < first).nonzero()[0]:
            equation, column = divmod(indices[row], len(self.own))
            rows[row, layout.category.positions(equation)] = self.own[column]
            rows[row, layout.shared.positions()] = self.moved[column]
        for name, m in self.others.items():
            inside = (indices >= first) & (indices < first + m.shape[0])
            rows[inside, layout.parts[name].positions()] = as_dense(m[indices[inside] - first])
            first += m.shape[0]
        return rows
