"""Slopes set free in every imputed copy, and pooled."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.inference.parallel.fits import Freed
from glmkit.model import Model
from glmkit.variances.rubin import pooled


@dataclass(frozen=True)
class PooledFreed(Freed):
    each: Sequence[Freed] = ()

    @classmethod
    def of_copies(cls, shared: Model, terms: Collection[int], errors: bool) -> Freed | None:
        """None unless every copy determines the alternative."""
        each: list[Freed] = []
        for copy in shared.copies:
            design = each[0].model.encoder.design if each else None
            if (freed := Freed.of(copy, terms, errors, design)) is None:
                return None
            each.append(freed)
        return cls(shared, pooled([freed.model for freed in each]), terms, each)

    def one_step(self) -> Model | None:
        steps = [step for freed in self.each if (step := freed.one_step())]
        return pooled(steps) if len(steps) == len(self.each) else None

    def largest_change(self) -> float:
        return float(np.mean([freed.largest_change() for freed in self.each]))

    @np.errstate(all="ignore")
    def slopes(self, positions: Ints) -> tuple[Floats, Floats]:
        """A slope that is infinite in any copy is so in the mean."""
        estimates = np.mean([freed.slopes(positions)[0] for freed in self.each], axis=0)
        return estimates, np.where(np.isfinite(estimates), super().slopes(positions)[1], np.nan)
