"""Sums over a frame's rows, which tell whether two passes over it met the same ones.

They do not depend on the order of the rows or on their partitions, which Dask does not keep, and
are compared with a tolerance, because a column that is itself a sum may differ in its last digits.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.frames.columns import Factor, Logical, Stored
from glmkit.frames.frame import Frame

#: For no columns, one, or two neighbours: the sum of their product, and a bound on its size.
Fingerprint: TypeAlias = Mapping[tuple[str, ...], Floats]

_TOLERANCE = 1e-11
_MISSING_CODE = 0.318309886


def fingerprint(frame: Frame) -> Fingerprint:
    """The sums for every column that the frame holds."""
    sums: dict[tuple[str, ...], Floats] = {(): np.array([frame.nrows, 0.0])}
    before: tuple[str, ...] = ()
    earlier, earlier_size = np.ones(frame.nrows), np.sqrt(frame.nrows)
    for name in frame.table.columns:
        # A column that cannot be read is refused by the pass that needs it.
        with suppress(DataError):
            values = _numbers(frame.stored(name))
            if not np.isfinite(size := np.sqrt(values @ values)):
                values = np.where(np.isfinite(values), values, _MISSING_CODE)
                size = np.sqrt(values @ values)
            sums[name,] = np.array([values.sum(), size * np.sqrt(frame.nrows)])
            sums[*before, name] = np.array([values @ earlier, size * earlier_size])
            before, earlier, earlier_size = (name,), values, size
    return sums


def _numbers(column: Stored) -> Floats:
    if isinstance(column, Factor):
        hashes = pd.util.hash_array(np.array(column.levels, dtype=object), categorize=False)
        return np.append(hashes / 2.0**64, _MISSING_CODE)[column.codes]
    return column.as_floats() if isinstance(column, Logical) else np.asarray(column, np.float64)


def added(first: Fingerprint, second: Fingerprint) -> Fingerprint:
    """The fingerprint of two parts together."""
    return {**first, **{key: sums + first.get(key, 0.0) for key, sums in second.items()}}


def require_same(known: dict[tuple[str, ...], Floats], found: Fingerprint) -> None:
    """Compare a pass with the earlier ones, and remember any columns that are new."""
    for key, (total, bound) in found.items():
        if abs(total - known.setdefault(key, found[key])[0]) > _TOLERANCE * bound:
            what = f"values of {' or '.join(map(repr, key))}" if key else "number of rows"
            raise DataError(
                f"The Dask frame gives other rows each time it is computed: the {what} changed "
                "between passes. Seed anything random in it, or fix its rows with data.persist() "
                "or by writing it to Parquet, and fit again."
            )
