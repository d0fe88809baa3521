"""Hand freed memory back to the system after a task, and not after each array.

Dask starts its workers with `MALLOC_TRIM_THRESHOLD_`, so that idle ones hold no freed memory. glibc
then maps every array afresh, and page faults take nearly half the time of a pass.
"""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

#: mallopt's names for the two thresholds, and the default and the highest value of the second.
_TRIM, _MMAP = -1, -3
_SMALL, _LARGE = 2**17, 2**25

_lock, _tasks = threading.Lock(), 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    global _tasks
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    with _lock:
        _tasks += 1
        libc.mallopt(_TRIM, 2 * _LARGE)
        libc.mallopt(_MMAP, _LARGE)
    try:
        yield
    finally:
        with _lock:
            if not (_tasks := _tasks - 1):
                libc.mallopt(_TRIM, int(trim))
                libc.mallopt(_MMAP, _SMALL)
                libc.malloc_trim(0)
