"""How large a hypothesis the clusters can test.

The scores of G clusters sum to zero, so they span at most G − 1 directions. A test that takes
them all divides by a covariance that nothing is left to estimate.
"""

from __future__ import annotations

import math

import numpy as np

from glmkit.inference.models.gee import GeeModel
from glmkit.inference.models.model import Model
from glmkit.inference.sandwich.robust import Robust
from glmkit.inference.testing.anova import Tests


def largest_df(model: Model) -> float:
    """The most degrees of freedom that a test may have: two fewer than the clusters."""
    if isinstance(model, GeeModel):
        return len(model.equations.structure.clusters.sizes) - 2
    counts = model.sandwich.clusters if isinstance(model.sandwich, Robust) else ()
    return min(counts, default=math.inf) - 2


def within_capacity(tests: Tests, model: Model) -> Tests:
    """The table, with NaN and a note for each test that has too few clusters."""
    most = largest_df(model)
    beyond = tests.frame["df"] > most
    if not beyond.any():
        return tests
    frame = tests.frame.copy()
    frame.loc[beyond, ["statistic", "p_value"]] = np.nan
    note = (
        f"Too few clusters: {most + 2:,} clusters give no test on {most + 1:,} or more degrees of "
        "freedom. Test fewer coefficients at once, or cluster by smaller units."
    )
    return tests._replace(frame=frame, notes=[*tests.notes, note])
