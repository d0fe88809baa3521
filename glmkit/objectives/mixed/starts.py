"""Starting values for the variances."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.components import Components, triangular
from glmkit.objectives.mixed.precision import Precision

#: The least and most that one step may multiply a variance by.
_LIMITS = (0.1, 1e4)


def rescaled_root(
    components: Components, root: Floats, effects: Floats, precision: Precision
) -> tuple[Floats, float]:
    """A step of Fellner and Schall's iteration, and the largest log of a factor that it applies.

    It scales each covariance by the modes' squares, over what the covariance expects of them. That
    gets near the maximum from anywhere, which Newton's method is slow to do.
    """
    modes, determined = precision.groupings.split(effects), precision.determined
    root, change = root.copy(), 0.0
    for block in range(components.blocks[-1] + 1):
        first, *_, last = np.flatnonzero(components.blocks == block).repeat(2)
        span = slice(first, last + 1)
        own = np.array(modes[span])
        values, vectors = np.linalg.eigh(determined[span, span])
        if values[0] > 0:
            whitened = (vectors / np.sqrt(values)) @ vectors.T @ own
            factors, directions = np.linalg.eigh(whitened @ whitened.T)
            factors = factors.clip(*_LIMITS)
            root[span, span] = triangular(root[span, span] @ directions * np.sqrt(factors))
            change = max(change, np.abs(np.log(factors)).max())
    return root, change
