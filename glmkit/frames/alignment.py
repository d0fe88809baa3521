"""Rows are matched by position, which a pandas index may contradict."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import DataError


def refuse_reordered(name: str, index: pd.Index[Any], others: Iterable[pd.Index[Any]]) -> None:
    """Refuse a Series that has the data's row labels in another order.

    Either its values belong with their labels or the labels are stale, and nothing tells which.
    """
    if any(_is_reordering(index, other) for other in others):
        raise DataError(
            f"{name} is a Series whose index has the data's row labels in another order. To match "
            "rows by label, pass series.reindex(data.index). To match them by position, pass "
            "series.to_numpy()."
        )


def _is_reordering(first: pd.Index[Any], second: pd.Index[Any]) -> bool:
    if len(first) != len(second) or first.equals(second):
        return False
    codes, _ = first.to_flat_index().append(second.to_flat_index()).factorize()
    ours, theirs = np.split(codes, 2)
    return bool((ours != theirs).any() and (np.sort(ours) == np.sort(theirs)).all())
