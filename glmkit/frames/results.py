"""Results as pandas frames, whose making can take longer than a small fit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.frames.tables import COPIES_ON_WRITE


def index_of(names: Iterable[Hashable]) -> pd.Index[Any]:
    """An index of names that recur, as those of columns, terms and coefficients do."""
    names = tuple(names)
    if len(names) > 100:
        return pd.Index(names)
    return _remembered(names).view() if COPIES_ON_WRITE else _remembered(names).copy(deep=True)


@lru_cache(maxsize=128)
def _remembered(names: tuple[Hashable, ...]) -> pd.Index[Any]:
    return pd.Index(names)


def table_of(columns: Mapping[str, ArrayLike], index: Any) -> pd.DataFrame:
    """A frame of arrays of one length, which it copies."""
    arrays, names = list(map(np.asarray, columns.values())), index_of(columns)
    if len({array.dtype for array in arrays}) == 1:
        return pd.DataFrame(np.array(arrays).T, index, names, copy=False)
    table = pd.DataFrame(dict(enumerate(map(np.array, arrays))), index, copy=False)
    table.columns = names
    return table


def columns_in(table: pd.DataFrame) -> dict[str, Floats]:
    """The columns of a frame of numbers."""
    return dict(zip(table.columns.tolist(), table.to_numpy(float).T, strict=True))
