"""The baseline hazard of a Cox model: all that its curves need, with no rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.objectives.cox.risks import Risks


@dataclass(frozen=True)
class Baseline:
    """A step for each risk set: Breslow's estimate, or Efron's version of it."""

    times: Floats
    strata: Ints
    #: The predictor that the steps belong to.
    origin: float
    steps: Floats
    #: Each step's variance, if the parameters were known. None if a saved fit has no bands.
    variances: Floats | None
    #: Parameters × sets: minus the gradient of each step's logarithm.
    means: Floats
    #: The end of each stratum's follow-up. Infinite if all who were left had the event.
    ends: Floats

    @classmethod
    def of(cls, risks: Risks, means: Floats, strata: Ints, ends: Floats) -> Baseline:
        """`means` are those of the columns in each term, and `strata` those of the sets."""
        times, by_set = risks.cohort.sets.times, risks.cohort.terms.by_set
        steps, order = by_set(risks.hazards), np.lexsort((times, strata))
        return cls(
            times[order],
            strata[order],
            risks.origin,
            steps[order],
            by_set(risks.hazards / risks.totals)[order],
            (by_set(means * risks.hazards) / steps)[:, order],
            ends,
        )

    def sets_of(self, stratum: int) -> slice:
        return slice(*self.strata.searchsorted([stratum, stratum + 1]).tolist())
