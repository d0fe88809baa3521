"""Running tasks on the active Dask client, or else in threads, and keeping their results."""

# mypy: allow-untyped-calls

from __future__ import annotations

import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ClassVar, cast

import dask.config
import distributed
import numpy as np
from dask.base import get_scheduler, persist
from dask.callbacks import Callback
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed.system import MEMORY_LIMIT
from tqdm import tqdm

from glmkit.arrays import Floats, Ints
from glmkit.frames.allocation import reusing_memory
from glmkit.frames.partitions import Part
from glmkit.progress import DELAY_SECONDS, is_watched

#: The share of memory that all caches together may take. Workers start to spill at 0.6.
_CACHE_SHARE = 0.3
#: An optional cache leaves at least twice its size for the one that is made from it.
_OPTIONAL_SHARE = 1 / 3
#: How many partitions are made first, to learn their size.
_TRIAL_PARTITIONS = 4
#: Room for a partition to be larger than expected.
_MARGIN = 1.05


def run(task: Delayed) -> Any:
    """The result of a task, with a progress bar if it is slow and someone is watching."""
    client = _active_client()
    if client is None or not is_watched():
        with _local_progress():
            return task.compute()
    future = client.compute(task)
    with suppress(TimeoutError):
        return future.result(timeout=DELAY_SECONDS)
    distributed.progress(future, notebook=False)
    return future.result()


def applied(function: Callable[..., Part], *given: Delayed, fused: bool = False) -> Delayed:
    """A function of some tasks' results. If those need no others, as tasks that read files do, they
    may be `fused` into its own: a cluster spends milliseconds on each, and may move its result."""
    tasks, name = [each.dask[each.key] for each in given], f"glmkit-pass-{uuid.uuid4().hex}"
    if fused and all(callable(t) and not getattr(t, "dependencies", True) for t in tasks):
        return cast(Delayed, delayed(partial(_after, function, tasks), name=name)())
    return cast(Delayed, delayed(partial(_after, function, []), name=name)(*given))


def _after(function: Callable[..., Part], tasks: list[Callable[[], Any]], *results: Any) -> Part:
    with reusing_memory():
        return function(*results, *(task() for task in tasks))


def threads() -> int:
    """How many tasks may run at once."""
    client = _active_client()
    return int(sum(client.nthreads().values()) if client else CPU_COUNT)


def _active_client() -> Any:
    return getattr(get_scheduler(), "__self__", None)


@contextmanager
def _local_progress() -> Iterator[None]:
    """tqdm has its own callback, but importing it warns in a notebook without widgets."""
    if not is_watched():
        yield
        return
    with tqdm(desc="Pass", delay=DELAY_SECONDS, leave=False) as bar:

        def advance(key: object, result: object, graph: object, state: Any, worker: object) -> None:
            bar.total = sum(len(state[k]) for k in ("ready", "waiting", "running", "finished"))
            bar.update()

        with Callback(posttask=advance):
            yield


class Cache:
    """The results of as many tasks as fit in memory. They are released with this object.

    A pass goes through every partition in turn, so spilling the least recently used would miss
    each time. The partitions that do not fit are computed again instead.
    """

    #: The bytes that each cache holds, oldest first.
    _filled: ClassVar[weakref.WeakKeyDictionary[Cache, float]] = weakref.WeakKeyDictionary()
    _lock = threading.RLock()

    def __init__(
        self,
        first_time: Callable[[], list[Delayed]],
        afresh: Callable[[], list[Delayed]],
        *,
        owner: object,
        optional: bool,
        complete: bool = False,
    ) -> None:
        """`first_time` may use other caches, which are then let go, and `afresh` uses none.

        An `optional` cache holds every partition or none. Any other may, when first filled, take
        the room of caches with another `owner`, so that an old fit does not slow a new one.
        A `complete` one holds every partition, and leaves it to the workers to spill them.
        """
        self._tasks, self._afresh = first_time, afresh
        self._owner, self._optional, self._complete = owner, optional, complete
        self._kept: dict[int, Delayed] | None = None
        self._client: Any = None

    def partitions(self) -> dict[int, Delayed]:
        """The results kept, which are computed on first use, and again if the client changes."""
        with self._lock:
            client = _active_client()
            if self._kept is None or client is not self._client:
                self._release()
                self._client = client
                self._kept, self._filled[self] = self._fill(self._tasks())
                self._tasks = self._afresh
            return self._kept

    def _release(self) -> float:
        self._kept = None
        return self._filled.pop(self, 0)

    def _fill(self, tasks: list[Delayed]) -> tuple[dict[int, Delayed], float]:
        """A size is known only afterwards. So try a few partitions, then as many as seem to fit,
        and last those that turned out larger than the first few."""
        if self._complete:
            every, taken = _persist(tasks, np.arange(len(tasks)), np.full(len(tasks), np.inf))
            self._room(sum(taken))
            return every, sum(taken)
        kept: dict[int, Delayed] = {}
        sizes, used = np.full(len(tasks), np.nan), 0.0
        chosen, room = np.arange(len(tasks))[:_TRIAL_PARTITIONS], self._room(0)
        limits = np.full(len(chosen), room / len(chosen))
        for _ in range(3):
            parts, sizes[chosen] = _persist(tasks, chosen, limits)
            kept |= parts
            used, waiting = sizes[[*kept]].sum(), np.setdiff1d(np.arange(len(tasks)), [*kept])
            expected = _MARGIN * np.nan_to_num(sizes[waiting], nan=np.nanmax(sizes))
            wanted = used + expected.sum()
            room = self._room(wanted) - used
            if self._optional and wanted > _OPTIONAL_SHARE * (room + used):
                return {}, 0
            fitting = expected.cumsum() <= room
            if not fitting.any():
                break
            chosen, limits = waiting[fitting], room * expected[fitting] / expected[fitting].sum()
        return kept, used

    def _room(self, wanted: float) -> float:
        """The bytes free, after displacing old caches as far as is allowed and wanted."""
        others = [other for other in self._filled if other._client is self._client]
        room = _budget(self._client) - sum(self._filled[other] for other in others)
        if not self._optional and self._tasks is not self._afresh:
            for other in others:
                if room < wanted and other._owner is not self._owner:
                    room += other._release()
        return room


def _persist(
    tasks: list[Delayed], chosen: Ints, limits: Floats
) -> tuple[dict[int, Delayed], list[int]]:
    """Run the chosen tasks. Return the results that are within their limits, and all the sizes."""
    within = delayed(_within)
    with _local_progress():
        parts = persist(*map(within, [tasks[at] for at in chosen], limits.tolist()))
    sizes = run(delayed([*map(delayed(_size), parts)]))
    found = zip(chosen.tolist(), parts, sizes <= limits, strict=True)
    return {at: part for at, part, fits in found if fits}, sizes


def _within(part: Part, limit: float) -> Part | int:
    return part if part.nbytes <= limit else part.nbytes


def _size(result: Part | int) -> int:
    return result if isinstance(result, int) else result.nbytes


def _budget(client: Any) -> float:
    """The bytes that caches may take."""
    limits = client.run_on_scheduler(_memory_limits) if client else [MEMORY_LIMIT]
    memory = sum(limit or MEMORY_LIMIT / len(limits) for limit in limits)
    return parse_bytes(dask.config.get("glmkit.cache", _CACHE_SHARE * memory))


def _memory_limits(dask_scheduler: Any) -> list[int]:
    return [worker.memory_limit for worker in dask_scheduler.workers.values()]
