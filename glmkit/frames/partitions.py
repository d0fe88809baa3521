"""The work done on one partition of a Dask frame, wherever it is."""

from __future__ import annotations

import copy
import functools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.frames.blocks import LocalBlocks, NotKept
from glmkit.frames.fingerprints import Fingerprint, fingerprint
from glmkit.frames.threads import holding_threads

#: Turns one block into any number of new ones.
Stage: TypeAlias = Callable[[Any], Iterable[Any]]


@dataclass(eq=False, repr=False)
class Part:
    """A task's blocks or results, or the error that came in their place.

    An error travels as a value, so that the one reported is always the first in the rows' order,
    and no worker logs a mistake in the data as a failure of its own.
    """

    items: list[Any]
    error: Exception | None = None
    #: That of the rows from which the items came.
    rows: Fingerprint = field(default_factory=dict)

    @classmethod
    def of(cls, make: Callable[[], list[Any]]) -> Part:
        try:
            with np.errstate(all="ignore"), holding_threads():
                return cls(make())
        except (GlmkitError, NotKept, ArithmeticError) as error:
            return cls([], error.with_traceback(None))

    def get(self) -> list[Any]:
        if self.error:
            # A copy, whose traceback does not keep the blocks alive through this object.
            raise copy.copy(self.error)
        return self.items

    @cached_property
    def nbytes(self) -> int:
        """The size of the items, found without copying their arrays."""
        buffers: list[pickle.PickleBuffer] = []
        rest = cloudpickle.dumps(self.items, protocol=5, buffer_callback=buffers.append)
        return len(rest) + sum(buffer.raw().nbytes for buffer in buffers)

    def __sizeof__(self) -> int:
        # A worker decides from this when to spill to disk.
        return self.nbytes


def all_together(blocks: Iterable[Any]) -> list[Any]:
    """The one stage that takes all of a partition's blocks at once."""
    return [LocalBlocks(list(blocks))]


def run_stages(
    stages: Sequence[Stage],
    start: pd.DataFrame | Part,
    merge: Callable[[Any, Any], Any] | None = None,
    checked: bool = False,
) -> Part:
    """Take blocks through the stages one at a time, and merge what comes out if asked to.

    The first stage makes a `Frame` of a partition, whose fingerprint is taken if it is `checked`.
    """
    rows = dict(start.rows) if isinstance(start, Part) else {}

    def make() -> list[Any]:
        items: Iterator[Any]
        if isinstance(start, Part):
            items, rest = iter(start.get()), stages
        else:
            (frame,), rest = stages[0](start), stages[1:]
            rows.update(fingerprint(frame) if checked else {})
            items = iter([frame])
        for stage in rest:
            items = chain.from_iterable(map(stage, [items] if stage is all_together else items))
        if merge is None:
            return list(items)
        return [functools.reduce(merge, items, first) for first in items]

    return replace(Part.of(make), rows=rows)
