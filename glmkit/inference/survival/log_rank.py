"""The log-rank test: each group's events against those expected if all had one hazard."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError, LimitError
from glmkit.frames.results import index_of, table_of
from glmkit.inference.survival.sample import Sample
from glmkit.inference.wald import chi_square_tail
from glmkit.objectives.base import MAX_DESIGN
from glmkit.objectives.cox.risks import Risks


def log_rank(sample: Sample, cause: int | None) -> tuple[tuple[float, int, float], pd.DataFrame]:
    """The statistic, its degrees of freedom and its p-value; and the groups' events."""
    subjects, count = sample.subjects, len(sample.names)
    if count < 2:
        raise GlmkitError("The log-rank test compares groups. Name them, as in '... ~ arm'.")
    if count * len(sample.groups) > MAX_DESIGN // 4:
        raise LimitError(f"In a log-rank test, rows x groups may be up to {MAX_DESIGN // 4:,}.")
    cohort = subjects.cohort(cause)
    if not cohort.sets.size:
        raise GlmkitError("The log-rank test needs at least one event, but all times are censored.")
    risks, members = Risks.of(cohort, np.zeros(len(sample.groups))), np.eye(count)[:, sample.groups]
    shares, deaths = risks.means(members), cohort.deaths
    observed, expected = members @ cohort.events, shares @ deaths
    if subjects.sampling is None:
        # Hypergeometric: tied events are drawn from those at risk without replacement.
        spread = deaths * (risks.totals - deaths) / np.maximum(risks.totals - 1, 1)
        covariance = np.diag(shares @ spread) - shares * spread @ shares.T
    else:
        scores = risks.scores(members)
        covariance = scores * subjects.sampling @ scores.T
    statistic, df = chi_square(observed - expected, covariance, 1e-11 * observed.sum())
    events = {"n": members @ subjects.weights, "observed": observed, "expected": expected}
    return (statistic, df, float(chi_square_tail(statistic, df))), table_of(
        events, index_of(sample.names)
    )


def chi_square(score: Floats, covariance: Floats, nil: float) -> tuple[float, int]:
    """Over the directions whose variance exceeds `nil`, and their number."""
    variances, directions = np.linalg.eigh(covariance)
    real = variances > nil
    statistic = float(((score @ directions)[real] ** 2 / variances[real]).sum())
    return statistic if real.any() else np.nan, int(real.sum())


def chi_square_table(rows: Mapping[str, tuple[float, float, float]]) -> pd.DataFrame:
    columns = zip(*rows.values(), strict=True)
    return table_of(dict(zip(("statistic", "df", "p_value"), columns, strict=True)), index_of(rows))
