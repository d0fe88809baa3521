"""What the data say of each group's effects. It holds no rows, and is saved with the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.components import loadings_in, with_loadings_times
from glmkit.errors import GlmkitError
from glmkit.families.slots import SHARED, Predictors
from glmkit.objectives.mixed.groupings import Groupings, compacted, side_by_side
from glmkit.objectives.mixed.modes import Joint, Modes, dot
from glmkit.objectives.mixed.precision import factoriser
from glmkit.objectives.mixed.stacks import applied


@dataclass(frozen=True)
class Posterior:
    """The normal approximation to the standardised effects u, given the data and the parameters."""

    #: For each grouping, each level's code in each of its variables: variables × levels.
    members: Sequence[Ints]
    widths: Sequence[int]
    modes: Floats
    #: The derivatives of the modes: parameters × effects.
    sensitivity: Floats
    #: The combinations of groups that occur, as groupings × cells, and their shares of H − I.
    #: A saved fit may have in their place each grouping's `level_covariances`.
    cells: Ints | None = None
    blocks: Floats | None = None
    covariances: Sequence[Floats] = ()

    @classmethod
    def of(cls, modes: Modes, members: Sequence[Ints]) -> Posterior:
        rows, groupings = modes.rows, modes.rows.groupings
        codes = [np.argsort(rows.renumbered)[groupings.codes[0]], *groupings.codes[1:]]
        cell = codes[0]
        for own, count in zip(codes[1:], groupings.levels[1:], strict=True):
            cell = compacted(cell * count + own)[1]
        cells = np.empty((len(codes), cell.max() + 1), np.intp)
        cells[:, cell] = codes
        blocks = Groupings([cell], [cells.shape[1]], [1]).totals(modes.blocks)
        effects = (rows.as_numbered(v) for v in (modes.effects, Joint.at(modes).sensitivity))
        return cls(members, groupings.widths, *effects, cells, blocks)  # type: ignore[call-arg, arg-type]

    def beside(self, other: Posterior) -> Posterior:
        """With the later groups of the same one grouping."""
        modes, sensitivity = (
            side_by_side(getattr(self, name), getattr(other, name), self.widths[0])
            for name in ("modes", "sensitivity")
        )
        blocks = np.concatenate([self.blocks, other.blocks], axis=-1)
        cells = np.arange(blocks.shape[-1])[None]
        return Posterior(self.members, self.widths, modes, sensitivity, cells, blocks)

    @property
    def levels(self) -> list[int]:
        return [members.shape[1] for members in self.members]

    @cached_property
    def groupings(self) -> Groupings:
        if self.cells is None:
            raise GlmkitError(
                "With crossed groups, these errors need the rows, and a saved fit holds none. "
                "Leave out interval=, predict with random='average', or save with exact=True."
            )
        return Groupings(list(self.cells), self.levels, self.widths)

    def level_covariances(self) -> Sequence[Floats]:
        """For each grouping, the covariance of u: effects × effects × levels."""
        if self.blocks is None:
            return self.covariances
        precision = factoriser(self.groupings)(self.blocks)
        covariance, found, first = precision.by_unit(precision.covariance), [], 0
        for width, codes in zip(self.widths, self.groupings.codes, strict=True):
            span = slice(first, first := first + width)
            found.append(covariance[span, span, np.unique(codes, return_index=True)[1]])
        return found

    def by_level(self, roots: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
        """For each grouping, root @ u and its standard deviation, as effects × levels."""
        modes = np.split(self.modes, np.cumsum(np.multiply(self.levels, self.widths))[:-1])
        found = []
        for root, own, covariance in zip(roots, modes, self.level_covariances(), strict=True):
            variances = np.einsum("ij,jkc,ik->ic", root, covariance, root)
            found.append((root @ own.reshape(len(root), -1), np.sqrt(np.maximum(variances, 0))))
        return found

    def index(self, codes: Sequence[Ints]) -> Ints:
        """The positions of some rows' effects. A group that was not seen has those of the first."""
        return Groupings([own.clip(0) for own in codes], self.levels, self.widths).index

    def seen(self, codes: Sequence[Ints]) -> Bools:
        """Which of some rows' effects belong to groups that were seen."""
        return np.repeat([own >= 0 for own in codes], self.widths, axis=0)

    def given(self, eta: Predictors, codes: Sequence[Ints]) -> Predictors:
        """With the modes added in. Only the effects of groups that were not seen stay random."""
        seen = self.seen(codes)
        shift = dot(loadings_in(eta) * seen, self.modes[self.index(codes)])
        return with_loadings_times(eta, ~seen).shifted({SHARED: shift})

    def variances(self, codes: Sequence[Ints], loadings: Floats) -> Floats:
        """Of a′u for some rows, whose loadings a are zero for groups that were not seen.

        The rows join the cells with no weight, which puts their entries among those of H⁻¹ that
        are formed. New nested groups get levels of their own, and so stay nested.
        """
        joined, levels, known = [], self.levels, self.groupings.codes
        assert self.blocks is not None
        for j, (own, cells) in enumerate(zip(codes, known, strict=True)):
            own, unseen = own.clip(0), own < 0
            if self.groupings.nested or not j:
                own[unseen] = levels[j] + np.arange(unseen.sum())
                levels[j] += int(unseen.sum())
            joined.append(np.concatenate([cells, own]))
        blocks = np.pad(self.blocks, [(0, 0), (0, 0), (0, loadings.shape[1])])
        precision = factoriser(Groupings(joined, levels, self.widths))(blocks)
        covariance = precision.by_unit(precision.covariance)[:, :, len(known[0]) :]
        return dot(loadings, applied(covariance, loadings))
