"""The sandwich of values that are given for each row in memory, as a Cox model's influences are."""

from __future__ import annotations

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import stacked
from glmkit.design.pieces import Indexed
from glmkit.model import Model


class Totals:
    """The weighted totals of some columns × rows, whose means are zero."""

    def __init__(self, model: Model, by_row: Floats) -> None:
        self._ways = model.variance.ways(model)
        self._weights = stacked(model.blocks, lambda block: block.all_weights)
        self._by_group = [
            Indexed(groups, len(factors)).totals(by_row * self._weights)
            for groups, factors in self._ways
        ]

    @property
    def covariance(self) -> Floats:
        pairs = zip(self._by_group, self._ways, strict=True)
        return np.asarray(sum(totals * factors @ totals.T for totals, (_, factors) in pairs))

    def beside(self, rows: Ints, values: Floats) -> tuple[Floats, Floats]:
        """For further columns, which are zero outside some rows: the variances of their totals,
        and their covariances with these. It takes no pass over the other rows."""
        values = values * self._weights[rows]
        variances, covariances = [], []
        for (groups, factors), totals in zip(self._ways, self._by_group, strict=True):
            codes, present = pd.factorize(groups[rows])
            own = Indexed(codes, len(present)).totals(values)
            variances.append(own**2 @ factors[present])
            covariances.append(own * factors[present] @ totals[:, present].T)
        return np.sum(variances, axis=0), np.sum(covariances, axis=0)
