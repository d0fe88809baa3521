"""`impute`: from the user's frame to completed copies of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from glmkit.arrays import Ints
from glmkit.design.coefficients import as_list
from glmkit.errors import LimitError, require_whole
from glmkit.frames import Frame, read_frame
from glmkit.frames.frame import unknown_column
from glmkit.frames.threads import holding_threads_for
from glmkit.imputation.chain import Chain
from glmkit.imputation.variables import read_variables
from glmkit.inference.intervals.replicates import generator
from glmkit.progress import progress

#: The most numbers in the predictors, and in the completed columns of all the copies.
MAX_NUMBERS = 1_000_000_000


def impute(
    data: Any,
    n: int = 20,
    seed: Any = None,
    *,
    exclude: str | Iterable[str] = (),
    iterations: int = 10,
) -> list[Any]:
    """`n` copies of the data, with the missing values drawn by chained equations.

    Each incomplete column is drawn given all the others, `iterations` times over: numbers and dates
    by predictive mean matching, and categories from a logistic, cumulative or multinomial model.
    Columns in `exclude`, ids and free text are left as they are, and predict nothing. The copies
    keep the frame's type, dtypes and index. Fit each, and `pool` the fits.
    In R: `mice::complete(mice(data, m = n), "all")`.

    >>> import glmkit as gk
    >>> copies = gk.impute(gk.datasets.load("airquality"), n=5, seed=1)
    >>> len(copies), int(copies[0].Ozone.isna().sum())
    (5, 0)
    """
    require_whole("n", n, 1)
    require_whole("iterations", iterations, 1)
    blocks, rng = read_frame(data), generator(seed)
    if not blocks.in_memory:
        import dask.dataframe as dd

        _require_room(len(data) * len(data.columns) * n)
        copies = impute(data.compute(), n, rng, exclude=exclude, iterations=iterations)
        return [dd.from_pandas(copy, data.npartitions, sort=False) for copy in copies]  # type: ignore[no-untyped-call]
    frame: Frame = blocks.peek(lambda frame: frame)
    excluded = [*map(str, as_list(exclude or ()))]
    for name in excluded:
        if name not in frame:
            raise unknown_column(name, frame.names)
    variables = read_variables(frame, excluded)
    _require_room(frame.nrows * sum(len(v.coding) + n * bool(len(v.missing)) for v in variables))
    chain, native, copies = Chain(variables), frame.table.native(frame.names), []
    # A stream for each copy, so that asking for more copies leaves the first ones as they were.
    for stream in progress(rng.spawn(n), "impute"):
        with holding_threads_for(frame.nrows):
            completed = chain.run(iterations, stream) if variables else {}
        donors = {
            frame.table.positions[v.name]: np.where(
                v.codes < 0, v.examples[codes], np.arange(frame.nrows)
            )
            for v, codes in completed.items()
        }
        copies.append(_with_rows(native, donors))
    return copies


def _require_room(numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise LimitError(
            f"Imputing needs {numbers:,} numbers in memory, and the limit is {MAX_NUMBERS:,}. "
            "Keep only the columns that matter, or ask for fewer copies."
        )


def _with_rows(native: Any, donors: Mapping[int, Ints]) -> Any:
    """A copy in which some columns take their values from other rows, and so keep their dtypes."""
    if isinstance(native, pd.DataFrame):
        copy = native.copy()
        for position, rows in donors.items():
            copy.isetitem(position, native.iloc[rows, position].set_axis(native.index))  # type: ignore[arg-type]
        return copy
    table = nw.from_native(native, eager_only=True)
    columns = [table.get_column(table.columns[position])[rows] for position, rows in donors.items()]
    return table.with_columns(*columns).to_native()
