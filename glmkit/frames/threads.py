"""Work on several blocks at once, with as many threads as the user allows BLAS.

While that lasts BLAS itself gets one thread: its own pool gains nothing on a block, and would
compete for the same cores. Its limit is put back afterwards.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

#: Python's share of a block's time leaves nothing to gain from more.
_MAX_THREADS = 8
_LARGE_ARRAY = 30 * 2**20


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Workers:
    """One pool, shared by overlapping users, and one BLAS limit.

    The thread that sets the limit also lifts it, because threadpoolctl ignores any other. A user
    that outlasts it sets the limit again at its next pass.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._limited = threading.Lock(), 0, False
        self.count = 1
        self.pool: ThreadPoolExecutor | None = None

    @contextmanager
    def hold(self) -> Iterator[None]:
        limit = ExitStack()
        with self._lock:
            if not self._users:
                # Freeing one large array stops glibc from handing each block's temporaries back
                # to the system, and faulting them in again, which can double the time of a pass.
                np.empty(_LARGE_ARRAY, np.uint8)
                allowed = (library.num_threads for library in _blas().lib_controllers)
                self.count = min(min(allowed, default=1), _MAX_THREADS)
                self.pool = ThreadPoolExecutor(max(self.count - 1, 1), "glmkit")
            if limiting := not self._limited:
                limit.enter_context(_blas().limit(limits=1))
            self._users, self._limited = self._users + 1, True
        try:
            yield
        finally:
            with self._lock:
                limit.close()
                self._users, self._limited = self._users - 1, self._limited and not limiting
                idle = None if self._users else self.pool
            # Outside the lock, which a block that is still running after an error may ask for.
            if idle:
                idle.shutdown()


_WORKERS = _Workers()

#: Keeps the threads between passes, so that BLAS's own do not wake in the gaps.
holding_threads = _WORKERS.hold


def holding_threads_for(rows: int) -> AbstractContextManager[None]:
    """`holding_threads`, unless the rows are too few for BLAS to wake its own."""
    return holding_threads() if rows > 2000 else nullcontext()


def in_order(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """The function's results in the items' order, with only a few of them waiting at a time.

    The caller is one of the threads, since to wake for each result would interrupt the others. It
    is `holding_threads`: a generator that an error leaves unfinished would never let go.
    """
    if _WORKERS.count == 1 or (pool := _WORKERS.pool) is None:
        yield from map(function, items)
        return
    quietly = np.errstate(all="ignore")(function)
    futures: dict[int, Future[Result]] = {}
    for k in range(len(items)):
        for ahead in range(k + len(futures), min(k + 3 * _WORKERS.count, len(items))):
            futures[ahead] = pool.submit(quietly, items[ahead])
        for ahead, future in futures.items():
            if not futures[k].done() and future.cancel():
                futures[ahead] = _run_here(function, items[ahead])
        yield futures.pop(k).result()


def _run_here(function: Callable[[Item], Result], item: Item) -> Future[Result]:
    """An error waits its turn too, so that the first in the items' order is the one raised."""
    future: Future[Result] = Future()
    try:
        future.set_result(function(item))
    except Exception as error:
        future.set_exception(error)
    return future
