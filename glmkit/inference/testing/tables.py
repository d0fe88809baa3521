"""A table of tests, with its heading and its cautions."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.frames.results import index_of, table_of
from glmkit.inference.testing.restricted import Tested, headers
from glmkit.model import Estimates

UNTESTED = Tested(math.nan, math.nan, math.nan)


class Tests(NamedTuple):
    """A table of tests, as plain values."""

    title: str
    frame: pd.DataFrame
    heading: Sequence[str] = ()
    notes: Sequence[str] = ()
    #: The columns' headers, where those are not the usual ones.
    labels: Mapping[str, str] = {}
    extra: Sequence[tuple[str, pd.DataFrame]] = ()


def model_heading(model: Estimates) -> str:
    return f"Model: {model.spec.formula}, {model.family!r}"


def beside_omnibus(label: str) -> str:
    """A term's label, kept apart from that of the row which tests them all."""
    return f"`{label}`" if label == "Omnibus" else label


def tests_table(model: Estimates, test: str, title: str, frame: pd.DataFrame, *lines: str) -> Tests:
    """The tests of one fit."""
    heading, notes = [model_heading(model), *lines], cautions([model], test)
    return blank_untestable(Tests(title, frame, heading, notes, headers(model, test)), model)


def tests_frame(results: Sequence[Tested], index: Iterable[Hashable], **fits: Any) -> pd.DataFrame:
    """Any columns that describe the `fits` come after `df`."""
    statistic, df, p_value, denominator = np.array(results, float).reshape(-1, 4).T
    own = {} if all(map(math.isnan, denominator)) else {"df_denominator": denominator}
    columns = {"df": df, **fits, **own, "statistic": statistic, "p_value": p_value}
    return table_of(columns, index_of(index))


def cautions(models: Sequence[Estimates], test: str) -> list[str]:
    """What a reader of a test table should know about the fits behind it."""
    notes, statuses = [], {model.status for model in models}
    if test == "wald" and any(model.separation or model.status == "separated" for model in models):
        exists = "" if models[-1].spec.has_smooths else " The likelihood-ratio test still exists."
        notes.append(f"An infinite estimate has no Wald test.{exists}")
    elif "separated" in statuses:
        notes.append("Some estimates are infinite (separation). The tests use the limiting model.")
    if any(model.stats.on_edge and model.status == "boundary" for model in models):
        notes.append("A maximum lies on the edge of the valid region, so p-values are approximate.")
    if len(models) == 1 and models[0].method == "reml" and test != "wald":
        notes.append("The model was fitted again by maximum likelihood, as these tests need.")
    if all(model.variance.model_based and model.variance.shows_df for model in models):
        if test == "wald":
            notes.append("F tests with Satterthwaite's degrees of freedom.")
        elif test == "lrt" and not models[0].family.least_squares:
            notes.append("The p-values of slopes allow for the number of groups.")
    if any(model.spec.has_smooths for model in models):
        notes.append("The tests of smooths allow for their penalty, and are approximate.")
    if models[-1].method == "firth" and test == "lrt":
        notes.append("The likelihood ratios are penalised.")
    variance = max(models, key=lambda model: model.stats.rank).variance
    if test == "wald" and not variance.model_based:
        notes.append(f"Wald tests with the {variance.description}.")
    return notes


def blank_untestable(tests: Tests, model: Estimates) -> Tests:
    """The table, with NaN and a note for each test that has too few clusters."""
    most, gap = model.variance.largest_test, model.variance.gap
    if gap and (tests.frame["p_value"].isna() & (tests.frame["df"] > 0)).any():
        tests = tests._replace(notes=[*tests.notes, gap])
    if math.isinf(most) or not (beyond := tests.frame["df"] > most).any():
        return tests
    frame = tests.frame.copy()
    frame.loc[beyond, ["statistic", "p_value"]] = np.nan
    note = (
        f"Too few clusters: {most + 2:,} clusters give no test on {most + 1:,} or more degrees of "
        "freedom. Test fewer coefficients at once, or cluster by smaller units."
    )
    return tests._replace(frame=frame, notes=[*tests.notes, note])
