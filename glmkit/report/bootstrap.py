"""The result of a bootstrap."""

from __future__ import annotations

import numpy as np
import pandas as pd

from glmkit.inference.wald import LIMITS, critical_value
from glmkit.report.document import Document
from glmkit.report.table import Heading, Note
from glmkit.report.tests import HEADERS, frame_table, limit_headers

#: Stands in for infinity between order statistics, where inf − inf would give NaN.
_FAR = 1e300
_MOST_SHOWN = 100


class Bootstrap(Document):
    """Refitted coefficients. In R: the result of `boot::boot`.

    `samples` has a row for every replicate: ±inf under separation, and NaN where the replicate
    gives no estimate. `status` says why, and `separated`, `incomplete` and `failed` count them.
    `se` is the standard deviation of each coefficient's finite replicates.
    """

    def __init__(
        self,
        description: str,
        estimate: pd.Series[float],
        samples: pd.DataFrame,
        status: pd.Series[str],
    ) -> None:
        self.samples, self.status = samples, status
        self.se = samples.where(np.isfinite(samples)).std()
        self.separated, self.incomplete, self.failed = (
            int((status == kind).sum()) for kind in ("separated", "incomplete", "failed")
        )
        table = self.confint()
        table.insert(0, "estimate", estimate.to_numpy())
        table.insert(1, "std_error", self.se.to_numpy())
        notes = [
            f"{len(samples):,} replicates: {self.separated:,} separated, {self.incomplete:,} "
            f"without some level, {self.failed:,} failed. The limits are percentiles."
        ]
        if self.separated or self.incomplete or self.failed:
            table["infinite"] = np.isinf(samples.to_numpy()).sum(axis=0)
            table["missing"] = samples.isna().to_numpy().sum(axis=0)
            notes.append(
                "Standard errors use the finite replicates. The limits use the infinite ones too."
            )
        if len(table) > _MOST_SHOWN:
            notes.append(f"The last {_MOST_SHOWN} of {len(table):,} coefficients are shown.")
            table = table.iloc[-_MOST_SHOWN:]
        shown = frame_table(table, "", HEADERS | limit_headers(0.95))
        super().__init__([Heading(description), shown, *map(Note, notes)])

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Percentile limits, the (n + 1)p-th smallest replicates. In R: `boot.ci(type="perc")`."""
        critical_value(level)
        ordered = np.sort(np.clip(self.samples.to_numpy(), -_FAR, _FAR), axis=0)
        # NaN sorts last, so each coefficient's known replicates lead.
        known, tails = (~np.isnan(ordered)).sum(axis=0), [(1 - level) / 2, (1 + level) / 2]
        ranks = np.maximum(np.minimum(np.outer(tails, known + 1), known).round(9) - 1, 0)
        below, above = (
            np.take_along_axis(ordered, f(ranks).astype(int), 0) for f in (np.floor, np.ceil)
        )
        limits = (below + ranks % 1 * (above - below)).T
        limits = np.where(np.abs(limits) > _FAR**0.5, np.copysign(np.inf, limits), limits)
        return pd.DataFrame(limits, self.samples.columns, LIMITS)
