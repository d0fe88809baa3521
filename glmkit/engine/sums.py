"""Totals over blocks, kept piece by piece until every block is in."""

from __future__ import annotations

from typing import Any

from scipy import sparse

from glmkit.arrays import Floats


class Sums(dict[Any, Any]):
    """Named totals that add key by key."""

    def __add__(self, other: Sums) -> Sums:
        total = Sums(self)
        for key, value in other.items():
            total[key] = total[key] + value if key in total else value
        return total


def in_columns(left: Any, product: Floats, right: Any) -> Floats:
    """left′ @ product @ right, for maps that may be sparse. A vector is a diagonal product."""
    result = left.T @ (product @ right if product.ndim == 2 else right * product[:, None])
    return result.toarray() if sparse.issparse(result) else result  # type: ignore[no-any-return]
