"""Row blocks on Dask. A pass is one task for each partition, and a tree that merges the results."""

from __future__ import annotations

import copy
import functools
import operator
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import make_meta
from dask.delayed import Delayed
from pandas.api.types import infer_dtype

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.frames.blocks import AbsentBlocks, Blocks, Item, NotKept, Result, lighten
from glmkit.frames.fingerprints import Fingerprint, added, require_same
from glmkit.frames.frame import Frame
from glmkit.frames.partitions import Part, Stage, all_together, run_stages
from glmkit.frames.scheduling import Cache, applied, run, threads
from glmkit.frames.shuffle import exchanged, neighbours_together
from glmkit.frames.tables import index_keys

#: How many results one task of the tree merges.
_BRANCHES = 8
#: Tasks are fused if that leaves each thread this many, so that none waits long for the last.
_TASKS_EACH = 8
#: How to read back each kind of Python object from the text that Dask makes of it.
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["date", "datetime"], datetime.fromisoformat),
    **dict.fromkeys(["floating", "mixed-integer-float"], float),
    "boolean": {"True": True, "False": False}.__getitem__,
    "decimal": Decimal,
    "integer": int,
    "timedelta": pd.Timedelta,
}


@dataclass(frozen=True, eq=False)
class _Source:
    """The user's frame, and the columns to read of it: all, until some are named."""

    frame: Any
    wanted: frozenset[str] | None = None
    #: The fingerprint of earlier passes, shared by every choice of columns.
    seen: dict[tuple[str, ...], Floats] = field(default_factory=dict)

    @property
    def owner(self) -> object:
        """What the caches of one fit share."""
        return self

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, [*self.frame.columns, *index_keys(make_meta(self.frame))]))  # type: ignore[no-untyped-call]

    @cached_property
    def narrowed(self) -> Any:
        if self.wanted is None:
            return self.frame
        return self.frame[[label for label in self.frame.columns if str(label) in self.wanted]]

    @cached_property
    def partitions(self) -> list[Delayed]:
        return list(self.narrowed.to_delayed())

    @cached_property
    def empty(self) -> pd.DataFrame:
        """No rows, and not the placeholder that Dask puts for categories unknown to it."""
        meta: pd.DataFrame = make_meta(self.narrowed)  # type: ignore[no-untyped-call]
        factors = meta.select_dtypes("category").columns
        return meta.astype(dict.fromkeys(factors, pd.CategoricalDtype([])))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Shuffle(_Source):
    """Stands for the user's frame, with the pieces that a shuffle brings as its partitions."""

    sent: DaskBlocks[Any]
    count: int
    #: Makes that many parts of those sent.
    route: Callable[[list[Delayed], range], list[Delayed]]

    @property
    def owner(self) -> object:
        return self.sent.source

    @property
    def partitions(self) -> list[Delayed]:
        return self.route(self.sent._suited(_one(lighten))._tasks(), range(self.count))


@dataclass(frozen=True, eq=False)
class DaskBlocks(Blocks[Item]):
    """What some stages make of each partition of a Dask frame. Nothing runs until a pass.

    The blocks that `split` makes are cached as far as memory allows. The rest are made anew on
    each pass, as are all of them for a function that needs what the cache left out.
    """

    source: _Source
    stages: tuple[Stage, ...]
    cache: Cache | None = None
    #: How many of the stages the cached partitions have been through.
    done: int = 0
    sparing: bool = False

    in_memory = False

    @classmethod
    def of(cls, frame: Any) -> DaskBlocks[Frame]:
        """The partitions of a Dask frame, which later assignments to it do not reach."""
        source = _Source(frame.copy())
        return DaskBlocks(source, (partial(_read, source.names, _stringified(frame)),))

    def with_columns(self, names: Iterable[str]) -> Blocks[Item]:
        wanted = frozenset(names).intersection(self.source.names).union(self.source.wanted or ())
        if wanted == self.source.wanted:
            return self
        # Learning a formula takes several passes, so the columns are kept if that is cheap.
        columns: DaskBlocks[Item] = DaskBlocks(replace(self.source, wanted=wanted), self.stages[:1])
        return replace(columns._cached(optional=True), stages=self.stages)

    def sparingly(self) -> Blocks[Item]:
        return replace(self, sparing=True)

    @property
    def is_held(self) -> bool:
        return self.cache is not None and len(self.cache.partitions()) == self.partitions

    def map(self, function: Callable[[Item], Result]) -> Blocks[Result]:
        return self._then(_one(function))

    def split(self, function: Callable[[Item], Iterable[Result]]) -> Blocks[Result]:
        return self._then(function)._cached(optional=False)

    def by_partition(self) -> Blocks[Blocks[Item]]:
        return self._then(all_together)

    @property
    def partitions(self) -> int:  # type: ignore[override]
        return len(self.source.partitions)

    def exchange(
        self, function: Callable[[Item], Iterable[tuple[int, Result]]], count: int
    ) -> Blocks[Blocks[Result]]:
        return (
            self._then(function)
            ._routed(count, exchanged)
            ._then(lambda pair: [pair[1]])
            .by_partition()
        )

    def in_fewer(self, count: int) -> Blocks[Item]:
        return self._routed(min(count, self.partitions), neighbours_together)._cached(
            optional=False
        )

    def _routed(self, count: int, route: Callable[..., list[Delayed]]) -> DaskBlocks[Any]:
        return _Shards(
            _Shuffle(None, seen=self.source.seen, sent=self, count=count, route=route), ()
        )

    def peek(self, function: Callable[[Item], Result]) -> Result:
        result: Result = run_stages(self._then(_one(function)).stages, self.source.empty).get()[0]
        return result

    def reduce(
        self, function: Callable[[Item], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        def attempt(blocks: DaskBlocks[Any]) -> Result:
            whole = blocks._then(_one(function))._merged(merge)
            # After an error, the partitions may not all have been read.
            if not whole.error:
                require_same(self.source.seen, whole.rows)
            result: Result = whole.get()[0]
            return result

        try:
            return attempt(self._suited(_one(function)))
        except NotKept:
            return attempt(self._uncached())
        except (DataError, IndexError, ValueError):
            # Rows that have changed, with a new level for example, can make a pass fail.
            if self.source.seen:
                require_same(self.source.seen, self._fingerprint())
            raise

    def gather(self, function: Callable[[Item], pd.DataFrame | pd.Series[Any]]) -> Any:
        # Made from the user's own frame, the result lines up with it and outlasts the cache.
        stack = _Stack(self._then(_one(function)).stages)
        meta = stack(self.source.empty)
        rows = self.source.narrowed.map_partitions(stack, meta=meta, enforce_metadata=False)
        return rows.clear_divisions() if meta.index.nlevels > 1 else rows

    def _fingerprint(self) -> Fingerprint:
        """That of a pass which only reads."""
        reading: DaskBlocks[Any] = DaskBlocks(self.source, (self.stages[0], lambda _: []))
        return reading._merged(operator.add).rows

    def _merged(self, merge: Callable[[Any, Any], Any]) -> Part:
        tasks = self._tasks(merge)
        while len(tasks) > 1:
            runs = [tasks[at : at + _BRANCHES] for at in range(0, len(tasks), _BRANCHES)]
            fused = len(runs) >= _TASKS_EACH and len(runs) >= _TASKS_EACH * threads()
            tasks = [applied(partial(_join, merge), *own, fused=fused) for own in runs]
        part: Part = run(tasks[0])
        return part

    def _then(self, stage: Stage) -> DaskBlocks[Any]:
        return replace(self, stages=(*self.stages, stage))

    def _uncached(self) -> DaskBlocks[Item]:
        return replace(self, cache=None, done=0)

    def _cached(self, *, optional: bool) -> DaskBlocks[Item]:
        light = self._then(_one(lighten))
        cache = Cache(
            lambda: light._suited(_one(lighten))._tasks(),
            light._uncached()._tasks,
            owner=self.source.owner,
            optional=optional,
            complete=isinstance(self.source, _Shuffle),
        )
        return replace(self, cache=cache, done=len(self.stages))

    def _suited(self, last: Stage) -> DaskBlocks[Item]:
        """Without the cache, if a block of no rows shows that a pass needs what was not kept.
        A sparing pass is left only the columns that it used."""
        if self.sparing and not self.is_held:
            (frame,) = self.stages[0](self.source.empty)
            if not run_stages((*self.stages[1:], last), Part([frame])).error:
                return DaskBlocks(replace(self.source, wanted=frame.table.read), self.stages)
        if self.done > 1:
            stages = (*self.stages[: self.done], _one(lighten), *self.stages[self.done :], last)
            if isinstance(run_stages(stages, self.source.empty).error, NotKept):
                return self._uncached()
        return self

    def _tasks(self, merge: Callable[[Any, Any], Any] | None = None) -> list[Delayed]:
        """A task for each partition, which starts from the cache if the partition is there."""
        kept = self.cache.partitions() if self.cache else {}
        checked = self.source.wanted is not None
        finish, whole = (
            partial(run_stages, stages, merge=merge, checked=checked)
            for stages in (self.stages[self.done :], self.stages)
        )
        sources = self.source.partitions if len(kept) < self.partitions else []
        return [
            applied(finish, kept[at]) if at in kept else applied(whole, sources[at], fused=True)
            for at in range(self.partitions)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return AbsentBlocks, ()

    def __deepcopy__(self, memo: object) -> DaskBlocks[Item]:
        return self


class _Shards(DaskBlocks[Item]):
    """What some stages make of the pieces that a shuffle brings to each target.

    To make one again would take the whole shuffle, so `split` keeps them all.
    """

    source: _Shuffle

    @property
    def partitions(self) -> int:  # type: ignore[override]
        return self.source.count

    def peek(self, function: Callable[[Item], Result]) -> Result:
        return self.collect(function)[0]

    def _suited(self, last: Stage) -> DaskBlocks[Item]:
        return self

    def _fingerprint(self) -> Fingerprint:
        return {}


@dataclass(frozen=True)
class _Stack:
    """The rows that stages make of a partition. Its name spares Dask from hashing the model."""

    stages: Sequence[Stage]
    name: str = field(default_factory=lambda: _name("rows"))

    def __call__(self, partition: pd.DataFrame) -> Any:
        return pd.concat(run_stages(self.stages, partition).get())

    def __dask_tokenize__(self) -> str:
        return self.name


def _name(kind: str) -> str:
    return f"glmkit-{kind}-{uuid.uuid4().hex}"


def _one(function: Callable[[Any], Any]) -> Stage:
    return lambda block: [function(block)]


def _stringified(frame: Any) -> dict[Any, str]:
    """The kind of each column of Python objects, such as dates, that from_pandas made text of."""
    found: dict[Any, str] = {}
    for step in frame.expr.walk():
        if type(step).__name__ == "FromPandas" and (given := step.operand("frame")).ndim == 2:
            objects = [label for label, dtype in given.dtypes.items() if dtype == np.object_]
            found |= {label: infer_dtype(given.get(label)) for label in objects}
    return {label: kind for label, kind in found.items() if kind in _FROM_TEXT}


def _read(names: tuple[str, ...], kinds: dict[Any, str], partition: pd.DataFrame) -> list[Frame]:
    for label, kind in kinds.items():
        if label in partition and isinstance(partition[label].dtype, pd.StringDtype):
            codes, texts = partition[label].factorize()
            # The user may since have made other text of the column.
            with suppress(ValueError, KeyError, ArithmeticError):
                values = np.array([*map(_FROM_TEXT[kind], texts), None], dtype=object)
                partition = partition.copy(deep=False)
                partition[label] = pd.Series(values[codes], partition.index, dtype=object)
    return [replace(Frame.of(partition), names=names)]


def _join(merge: Callable[[Any, Any], Any], *parts: Part) -> Part:
    """Merge results, leaving them as they are: after a worker is lost they may be used again."""

    def merged() -> list[Any]:
        results = [result for part in parts for result in part.get()]
        return results and [functools.reduce(merge, results[1:], copy.deepcopy(results[0]))]

    return replace(Part.of(merged), rows=functools.reduce(added, (part.rows for part in parts)))
