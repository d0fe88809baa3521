"""Which effects each row has, and how the groupings lie within each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.groups import parents


@dataclass(frozen=True)
class Groupings:
    """The groupings of some units, which are rows or the groups of a finer grouping.

    The grouping with most levels comes first. A vector of effects runs over the groupings, then
    over each one's effects, then over its levels. Every level has a unit.
    """

    codes: Sequence[Ints]
    levels: Sequence[int]
    #: The number of effects that a level has.
    widths: Sequence[int]

    @cached_property
    def offsets(self) -> list[int]:
        """Where each grouping's effects start, and then their total."""
        return [0, *np.cumsum(np.multiply(self.levels, self.widths)).tolist()]

    @property
    def size(self) -> int:
        return self.offsets[-1]

    @cached_property
    def index(self) -> Ints:
        """The positions of each unit's own effects: effects × units."""
        each = zip(self.codes, self.levels, self.widths, self.offsets, strict=False)
        return np.array(
            [codes + (at + k * count) for codes, count, width, at in each for k in range(width)]
        )

    @cached_property
    def outer(self) -> Groupings | None:
        """The other groupings, of the first one's groups, if it is nested in them all."""
        found = [parents(self.codes[0], codes, self.levels[0]) for codes in self.codes[1:]]
        nested = [codes for codes in found if codes is not None]
        if len(nested) < len(found):
            return None
        return Groupings(nested, self.levels[1:], self.widths[1:])

    @property
    def nested(self) -> bool:
        return len(self.codes) < 2 or (self.outer is not None and self.outer.nested)

    @property
    def crossed_effects(self) -> int:
        """The size of the dense matrix that is left when the block-diagonal ones are eliminated."""
        if self.nested:
            return 0
        return self.outer.crossed_effects if self.outer else self.size - self.offsets[1]

    @cached_property
    def clusters(self) -> tuple[Ints, Ints]:
        """The independent cluster of each unit and of each effect. Crossed groups make just one."""
        of_units = self.codes[-1] if self.nested else np.zeros_like(self.codes[0])
        of_effects = np.empty(self.size, np.intp)
        of_effects[self.index] = of_units
        return of_units, of_effects

    @cached_property
    def starts(self) -> Ints | None:
        """Where each group of the first grouping starts, if the units are in their order."""
        codes = self.codes[0]
        if (codes[1:] < codes[:-1]).any():
            return None
        return np.searchsorted(codes, np.arange(self.levels[0]))

    def totals(self, values: Floats, grouping: int = 0) -> Floats:
        """The sums over the last axis, for each level of a grouping."""
        codes, count = self.codes[grouping], self.levels[grouping]
        if not grouping and self.starts is not None:
            return values if count == len(codes) else np.add.reduceat(values, self.starts, -1)
        totals = [np.bincount(codes, row, count) for row in values.reshape(-1, len(codes))]
        return np.reshape(totals, (*values.shape[:-1], count))

    def scatter(self, values: Floats) -> Floats:
        """Add values of effects × units into a vector of effects. Leading axes are kept."""
        parts, first = [], 0
        for grouping, width in enumerate(self.widths):
            totals = self.totals(values[..., first : (first := first + width), :], grouping)
            parts.append(totals.reshape(*values.shape[:-2], -1))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def gather(self, effects: Floats) -> Floats:
        """Each unit's own effects."""
        return effects.take(self.index, axis=-1)

    def split(self, effects: Floats) -> list[Floats]:
        """A view for each of a unit's effects, with a value for each level."""
        each = zip(self.levels, self.widths, self.offsets, strict=False)
        return [
            effects[..., at + k * count : at + (k + 1) * count]
            for count, width, at in each
            for k in range(width)
        ]


def compacted(codes: Ints) -> tuple[Ints, Ints]:
    """The codes that occur, and each one's position among them."""
    if codes.max() > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    present = np.bincount(codes) > 0
    return np.flatnonzero(present), codes if present.all() else (present.cumsum() - 1)[codes]


def side_by_side(first: Floats, second: Floats, width: int) -> Floats:
    """One vector of effects, from those of two runs of levels. Leading axes are kept."""
    parts = [part.reshape(*part.shape[:-1], width, -1) for part in (first, second)]
    return np.concatenate(parts, axis=-1).reshape(*first.shape[:-1], -1)


def order_by(codes: Ints) -> Ints:
    """A stable argsort. Sorting each code with its position is several times quicker."""
    shift = len(codes).bit_length()
    keys = codes.astype(np.int64) << shift | np.arange(len(codes))
    keys.sort()
    return np.asarray(keys & ((1 << shift) - 1))
