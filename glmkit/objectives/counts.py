"""How many observations and events some rows hold."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.families.base import Family
from glmkit.families.slots import weighted


def observations(family: Family, sampled: bool, block: Block) -> Floats:
    """Whole weights count outcomes. Sampling weights and precisions count nothing."""
    if (family.binary or family.categories or family.censored) and not sampled:
        return block.all_weights
    return weighted(block.freq, weighted(block.outcome.trials, np.ones(block.rows)))


def events(family: Family, sampled: bool, block: Block) -> Floats:
    """NaN unless the response is binary or a time to an event."""
    y = block.outcome.y
    shares = y if family.binary else y[1] if family.censored else np.nan
    return np.asarray(observations(family, sampled, block) * shares)
