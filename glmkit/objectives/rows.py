"""Independent rows: the objective of a plain fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glmkit.design.information import Inverse
from glmkit.design.preparation import Prepared
from glmkit.families.slots import SHARED
from glmkit.objectives.base import Objective, Options
from glmkit.solve.rows import RowSum


@dataclass(frozen=True, kw_only=True)
class IndependentRows(RowSum, Objective):
    name = "independent rows"
    capabilities = frozenset(
        ["independent rows", "simulation", "resampling", "penalties", "partitions"]
    )

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> Self:
        rows = cls(**cls.fields(prepared), sample=prepared.sample)
        likelihood, blocks = rows.likelihood, rows.blocks
        if rows.encoder.spec.has_intercept or likelihood.equations:
            return rows
        # With no intercept, start from the slopes that come nearest to a constant.
        sums = blocks.sum(lambda b: likelihood.first_sums(b, {SHARED: np.ones(b.rows)}, None))
        products = blocks.sum(
            lambda b: likelihood.second_sums(b, [(SHARED, SHARED, np.ones(b.rows))], None)
        )
        nearest = Inverse(likelihood.matrix(products)).solve(likelihood.vector(sums))
        shared, start = likelihood.layout.shared.positions(), rows.start.copy()
        start[shared] = rows.constants.shared * nearest[shared]
        return replace(rows, start=start)
