"""Totals over blocks, kept piece by piece until every block is in."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats

#: Maps with more entries than this are mostly zeros.
_DENSE_MAP = 40_000


class Sums(dict[Any, Any]):
    """Named totals that add key by key."""

    def __add__(self, other: Sums) -> Sums:
        total = Sums(self)
        for key, value in other.items():
            total[key] = total[key] + value if key in total else value
        return total


def in_columns(left: Any, product: Floats, right: Any) -> Floats:
    """left′ @ product @ right, for maps that may be sparse. A vector is a diagonal product."""
    return as_dense(left.T @ (product @ right if product.ndim == 2 else right * product[:, None]))


def compact(matrix: Floats) -> Any:
    """A map from one set of columns to another, made sparse if it is large."""
    return matrix if matrix.size <= _DENSE_MAP else sparse.csr_array(matrix)


def as_dense(matrix: Any) -> Floats:
    dense: Floats = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense
