"""Running tasks on the active Dask client, or else in threads, and keeping their results."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import dask
import distributed
from dask.base import get_scheduler, persist
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed.system import MEMORY_LIMIT

from glmkit.frames.partitions import Part
from glmkit.progress import DELAY_SECONDS, is_watched, progress

#: The share of memory that all caches together may take. Workers start to spill at 0.6.
_CACHE_SHARE = 0.3
#: An optional cache leaves at least twice its size for the one that is made from it.
_OPTIONAL_SHARE = 1 / 3


def active_client() -> Any:
    """The client that would run a task, or None."""
    return getattr(get_scheduler(), "__self__", None)


def compute(task: Delayed) -> Part:
    """Run a task, with a progress bar if it is slow and someone is watching."""
    client, part = active_client(), None
    if not is_watched():
        part = task.compute()
    elif client is None:
        from tqdm import tqdm
        from tqdm.dask import TqdmCallback

        with TqdmCallback(tqdm_class=tqdm, desc="Summing", delay=DELAY_SECONDS, leave=False):
            part = task.compute()
    else:
        future = client.compute(task)
        try:
            distributed.wait(future, timeout=DELAY_SECONDS)
        except TimeoutError:
            distributed.progress(future, notebook=False)
        part = future.result()
    assert isinstance(part, Part)
    return part


class Cache:
    """The results of the leading tasks, as many as fit. They are released with this object.

    A pass goes through every partition in turn, so spilling the least recently used would miss
    each time. The partitions that do not fit are computed again instead.
    """

    _all: ClassVar[weakref.WeakSet[Cache]] = weakref.WeakSet()

    def __init__(
        self,
        first_time: Callable[[], list[Delayed]],
        afresh: Callable[[], list[Delayed]],
        *,
        optional: bool,
    ) -> None:
        """`first_time` may use other caches, which are then let go. `afresh` serves when the
        client has changed. An `optional` cache holds every partition or none."""
        self._tasks, self._afresh, self._optional = first_time, afresh, optional
        self._lock = threading.Lock()
        self._kept: list[Delayed] | None = None
        self._client: Any = None
        self._bytes = 0

    def partitions(self) -> list[Delayed]:
        """The results kept, which are computed on first use."""
        with self._lock:
            client = active_client()
            if self._kept is None or client is not self._client:
                self._kept, self._client, self._bytes = None, client, 0
                self._kept, self._bytes = self._fill(self._tasks())
                self._tasks = self._afresh
                self._all.add(self)
            return self._kept

    def _fill(self, tasks: list[Delayed]) -> tuple[list[Delayed], int]:
        budget, threads = _capacity(self._client)
        room = budget - sum(other._bytes for other in self._all if other._client is self._client)
        kept: list[Delayed] = []
        used, size_of = 0, delayed(operator.attrgetter("nbytes"), name="glmkit-size")
        if room <= 0:
            return kept, used
        # Sizes are known only afterwards, so few partitions are made at a time.
        for first in progress(range(0, len(tasks), 2 * threads), "Reading"):
            batch = persist(*tasks[first : first + 2 * threads])
            for part, size in zip(batch, dask.compute(*map(size_of, batch)), strict=True):
                expected = (used + size) * len(tasks) / (len(kept) + 1)
                if self._optional and expected > _OPTIONAL_SHARE * room:
                    return [], 0
                if used + size > room:
                    return kept, used
                kept.append(part)
                used += size
        return kept, used


def _capacity(client: Any) -> tuple[int, int]:
    """The bytes that caches may take, and the number of tasks that can run at once."""
    workers = client.run_on_scheduler(_workers) if client else [(MEMORY_LIMIT, CPU_COUNT)]
    memory = sum(limit or MEMORY_LIMIT / len(workers) for limit, _ in workers)
    budget = parse_bytes(dask.config.get("glmkit.cache", _CACHE_SHARE * memory))
    return budget, max(sum(threads for _, threads in workers), 1)


def _workers(dask_scheduler: Any) -> list[tuple[int, int]]:
    return [(worker.memory_limit, worker.nthreads) for worker in dask_scheduler.workers.values()]
