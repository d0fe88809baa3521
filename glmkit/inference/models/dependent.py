"""What matched sets and GEE share: rows that belong together, gathered from their blocks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.engine.design.layout import Layout
from glmkit.engine.likelihood import Block
from glmkit.errors import GlmkitError, LimitError
from glmkit.families.slots import Part
from glmkit.frames import Blocks

#: The most numbers in a design that is held whole.
MAX_DESIGN = 400_000_000


def require_plain_fit(what: str, rows: Blocks[Any], method: str) -> None:
    if method != "ml":
        raise GlmkitError(f"method={method!r} is not available with {what}.")
    if not rows.in_memory:
        raise GlmkitError(
            f"{what} needs the rows in memory, because a group's rows may lie in different "
            "partitions. Call .compute() on the columns needed."
        )


def require_room(what: str, rows: int, layout: Layout) -> None:
    if rows * layout.size > MAX_DESIGN:
        raise LimitError(
            f"With {what}, rows x coefficients may be up to {MAX_DESIGN:,}, and this model has "
            f"{rows:,} x {layout.size:,}. Merge levels, or use fewer terms."
        )


def stacked(blocks: Blocks[Block], values: Callable[[Block], Any]) -> Any:
    """The blocks' arrays joined along their rows, or None if that is what they give."""
    parts = blocks.collect(values)
    return None if parts[0] is None else np.concatenate(parts, axis=-1)


def whole_design(blocks: Blocks[Block], layout: Layout) -> Floats:
    """The working columns × rows."""
    shared = layout.parts[Part.SHARED]
    return np.asarray(stacked(blocks, lambda block: shared.columns(block.pieces, block.rows)))
