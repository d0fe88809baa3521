"""The chain rule for likelihoods that depend on standardised cuts, z = (cut − xβ) / exp(scale)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.slots import SHARED, Curvature, Derivatives, Slot

#: The logarithm of the scale.
SCALE = Slot("scale")


class Chain(NamedTuple):
    """A tridiagonal curvature, W = diag(row_sums) + Σ coupling_k (e_k − e_k+1)(e_k − e_k+1)′.

    Close cuts have a huge coupling that cancels in the sum over cuts. This form never adds it in.
    """

    row_sums: Sequence[Floats] | Floats
    couplings: Sequence[Floats] | Floats = ()


def through_cuts(
    loglik: Floats,
    slots: Sequence[Slot],
    z: Sequence[Floats] | Floats,
    scores: Sequence[Floats] | Floats,
    chain: Callable[[], Chain],
    log_scale: Floats | None,
) -> Derivatives:
    """Turn derivatives with respect to z into derivatives with respect to the slots.

    `slots` names the cuts, in rising order. It is empty if they are data and not parameters.
    """
    shrink = None if log_scale is None else np.exp(-log_scale)

    def scaled(values: Floats, order: int = 1) -> Floats:
        return values if shrink is None else values * shrink**order

    score = {slot: scaled(values) for slot, values in zip(slots, scores, strict=False)}
    score[SHARED] = -scaled(_total(scores))
    if shrink is not None:
        # An end category's outer cut has a negligible score, but not beside its own size squared.
        z = [cut.clip(-1e15, 1e15) for cut in z]
        score[SCALE] = -_total([s * cut for s, cut in zip(scores, z, strict=True)])

    def curvature() -> Curvature:
        row_sums, couplings = chain()
        yield SHARED, SHARED, scaled(_total(row_sums), 2)
        for k, slot in enumerate(slots):
            yield slot, SHARED, -scaled(row_sums[k], 2)
            yield slot, slot, scaled(sum(couplings[max(k - 1, 0) : k + 1], row_sums[k]), 2)
            if k:
                yield slots[k - 1], slot, -scaled(couplings[k - 1], 2)
        if shrink is None:
            return
        # W z − score, which is how the score of each cut changes with the scale.
        mixed = [total * cut - s for total, cut, s in zip(row_sums, z, scores, strict=True)]
        shared, own = _total(mixed), _total([m * cut for m, cut in zip(mixed, z, strict=True)])
        for k, coupling in enumerate(couplings):
            from_gap = coupling * (z[k + 1] - z[k])
            mixed[k], mixed[k + 1] = mixed[k] - from_gap, mixed[k + 1] + from_gap
            own = own + from_gap * (z[k + 1] - z[k])
        yield SHARED, SCALE, scaled(shared)
        yield SCALE, SCALE, own
        for slot, values in zip(slots, mixed, strict=False):
            yield slot, SCALE, -scaled(values)

    return Derivatives(loglik, score, curvature())


def _total(rows: Sequence[Floats] | Floats) -> Floats:
    return sum(rows[1:], rows[0])
