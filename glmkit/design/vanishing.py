"""Zero counts that absorbed effects can fit exactly, by going to infinity.

For one factor these are the levels with only zeros. For two, the positive counts tie levels into
components, within which one factor's effects can rise as the other's fall. A zero between two
components orders their shifts, and can be fitted exactly unless it lies on a cycle of such orders.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Bools, Ints
from glmkit.design.pieces import Indexed


class Split(NamedTuple):
    """For two factors: a label for each level, and the pairs of labels whose rows vanish."""

    factors: tuple[int, int]
    labels: tuple[Ints, Ints]
    #: 2 × pairs.
    pairs: Ints

    def of(self, groups: Sequence[Indexed]) -> Ints:
        """Each row's pair of labels."""
        each = zip(self.factors, self.labels, strict=True)
        return np.array([own[groups[k].codes] for k, own in each], np.int64)


class Vanishing(NamedTuple):
    #: For each factor, the levels with only zeros.
    levels: Sequence[Bools]
    splits: Sequence[Split]

    def rows(self, groups: Sequence[Indexed]) -> Bools:
        """The rows whose mean is zero in the limit."""
        gone = np.zeros(len(groups[0].codes), bool)
        for empty, group in zip(self.levels, groups, strict=True):
            if empty.any():
                gone |= empty.take(group.codes)
        for split in self.splits:
            gone |= np.isin([2**31, 1] @ split.of(groups), [2**31, 1] @ split.pairs)
        return gone


def find_vanishing(groups: Sequence[Indexed], positive: Bools) -> Vanishing | None:
    """Exact for one or two factors. More are taken in pairs."""
    levels = [np.bincount(group.codes, positive, group.size) == 0 for group in groups]
    found, searched = Vanishing(levels, []), -1
    while searched < len(found.splits):
        searched = len(found.splits)
        for i, j in combinations(range(len(groups)), 2):
            if split := _split(groups, (i, j), positive, ~positive & ~found.rows(groups)):
                found = Vanishing(levels, [*found.splits, split])
    return found if found.splits or any(empty.any() for empty in levels) else None


def _split(
    groups: Sequence[Indexed], factors: tuple[int, int], positive: Bools, zero: Bools
) -> Split | None:
    from scipy.sparse.csgraph import connected_components

    first, second = (groups[k] for k in factors)
    size = first.size + second.size

    def components(sources: Ints, targets: Ints, connection: Literal["weak", "strong"]) -> Ints:
        links = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(size, size))
        return connected_components(links, connection=connection)[1]

    ends = first.codes.astype(np.int32), second.codes.astype(np.int32) + first.size
    tied = components(ends[0].compress(positive), ends[1].compress(positive), "weak")
    sources, targets = (tied.take(end) for end in ends)
    if not len(apart := np.flatnonzero(zero & (sources != targets))):
        return None
    cycles = components(sources[apart], targets[apart], "strong")
    gone = apart[cycles[sources[apart]] != cycles[targets[apart]]]
    split = Split(factors, (cycles[tied[: first.size]], cycles[tied[first.size :]]), gone)
    return split._replace(pairs=np.unique(split.of(groups)[:, gone], axis=1)) if len(gone) else None
