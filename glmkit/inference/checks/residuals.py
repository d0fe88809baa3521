"""Each row's residual. A row with `freq` has the residual of one of its repeats."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.errors import require_choice, require_whole
from glmkit.families.base import Family
from glmkit.families.slots import Predictors
from glmkit.inference.checks.hazards import residuals_by_coefficient
from glmkit.inference.checks.outcomes import scaled_residuals
from glmkit.inference.effects.prediction import require_table
from glmkit.model import Model

#: A probability smaller than this is not to be found by taking two tails from 1.
_LOST_IN_ROUNDING = 1e-6
#: Keeps the draws apart from those of a user who simulated the data with the same seed.
_STREAM = 0x7265_7369


def residuals(model: Model, kind: str, seed: int) -> Any:
    """A Series, or a DataFrame if there is a residual for each category: lazy, on Dask."""
    family, predictors = model.family, model.predictors
    require_choice("type", kind, family.residual_types)
    if kind in ("score", "schoenfeld"):
        return residuals_by_coefficient(model, kind)
    if kind == "quantile":
        return model.by_row(QuantileResiduals.of(model, seed))
    by_category = family.categories and kind in ("pearson", "response")
    if by_category and model.blocks.in_memory:
        cells = model.objective.rows * len(family.classes)
        what = f"The {cells:,} residuals, one for each row and category,"
        require_table(cells, what, "Use type='quantile' or 'deviance'")

    def values(block: Block) -> Floats:
        return scaled_residuals(family, kind, block.outcome, predictors(block))

    if not by_category:
        return model.by_row(values)
    names = [*map(str, family.classes)]
    return model.blocks.gather(lambda b: pd.DataFrame(values(b).T, b.origin.index, names))


@dataclass(frozen=True)
class QuantileResiduals:
    """Φ⁻¹(u), with u uniform between P(Y < y) and P(Y ≤ y): Dunn and Smyth (1996)."""

    family: Family
    predictors: Callable[[Block], Predictors]
    dispersion: float
    seed: int
    partitioned: bool

    @classmethod
    def of(cls, model: Model, seed: int) -> QuantileResiduals:
        require_whole("seed", seed, 0)
        partitioned = not model.blocks.in_memory
        return cls(model.family, model.predictors, model.stats.dispersion, int(seed), partitioned)

    def draws(self, block: Block) -> Floats:
        entropy = [_STREAM, self.seed]
        if self.partitioned:
            # Every partition counts its rows from zero, so its contents choose its stream.
            labels = pd.util.hash_pandas_object(block.origin.index).to_numpy()
            contents = (labels, block.outcome.y, self.predictors(block).shared)
            entropy += [zlib.crc32(values.tobytes()) for values in contents]
        return np.random.Generator(np.random.PCG64(entropy).advance(block.first)).random(block.rows)

    def __call__(self, block: Block) -> Floats:
        family, outcome, eta = self.family, block.outcome, self.predictors(block)
        below, above = family.tails(outcome, eta, self.dispersion)
        mass = 1 - below - above
        tiny = mass < _LOST_IN_ROUNDING
        # A censored time, like a discrete value, has a probability and not a density.
        atoms = tiny & (family.discrete | (above == 0))
        mass[tiny] = 0.0
        if atoms.any():
            single = replace(outcome, weights=None) if family.discrete else outcome
            mass[atoms] = np.exp(family.log_density(single, eta, self.dispersion))[atoms]
        draws = self.draws(block)
        lower, upper = below + draws * mass, above + (1 - draws) * mass
        values: Floats = np.copysign(special.ndtri(np.minimum(lower, upper)), lower - upper)
        if np.isinf(values).any():
            # A tail underflows beyond 38 standard deviations, where the two residuals converge.
            far = scaled_residuals(family, "deviance", outcome, eta)
            values = np.where(np.isinf(values), far / np.sqrt(self.dispersion), values)
        return values
