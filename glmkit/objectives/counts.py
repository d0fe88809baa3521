"""How many observations and events some rows hold."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.families.base import Family, Form
from glmkit.families.slots import weighted


def observations(family: Family, sampled: bool, block: Block) -> Floats:
    """Whole weights count outcomes. Sampling weights and precisions count nothing."""
    if (family.binary or family.categories or family.censored) and not sampled:
        return block.all_weights
    return weighted(block.freq, weighted(block.outcome.trials, np.ones(block.rows)))


def has_events(family: Family) -> bool:
    """Whether the response is binary, or a time. A censored measurement has no ratio."""
    return bool(family.binary or (family.censored and family.describe(Form()).ratio))


def events(family: Family, sampled: bool, block: Block) -> Floats:
    """NaN unless the family `has_events`."""
    shares = block.outcome.y if has_events(family) else np.full(block.rows, np.nan)
    if family.censored and has_events(family):
        shares = np.isfinite(family.censored.follow_up(shares).upper).astype(float)
    return np.asarray(observations(family, sampled, block) * shares)
