"""Measure what bounds any fit on this machine, and the cost of importing glmkit."""

import os
import subprocess
import sys
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

NUMBERS = 2**27  # a gigabyte, far more than any cache holds
ORDER = 2000
RUNS = 7


def best(work) -> float:
    return min(timeit.repeat(work, number=1, repeat=RUNS))


def read_rate(cores: int) -> float:
    """Gigabytes a second, with each core taking the dot product of two arrays of its own."""
    values = np.ones((cores, 2, NUMBERS // (2 * cores)))
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        seconds = best(lambda: list(pool.map(np.dot, values[:, 0], values[:, 1])))
    return values.nbytes / seconds / 1e9


def product_rate(cores: int) -> float:
    """Billions of operations a second in a product of two matrices of doubles (dgemm)."""
    first, second = np.random.default_rng(1).random((2, ORDER, ORDER))
    with threadpool_limits(cores):
        return 2 * ORDER**3 / best(lambda: first @ second) / 1e9


def import_seconds(*packages: str) -> list[float]:
    """In fresh processes that take turns. The first turn compiles bytecode, as installing does."""
    script = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        commands = [[sys.executable, "-c", script.format(package)] for package in packages]
        turns = [
            [float(subprocess.check_output(command, env=env)) for command in commands]
            for _ in range(1 + RUNS)
        ]
    return np.min(turns[1:], axis=0).tolist()


def main() -> None:
    print("| Cores | Memory read, GB/s | dgemm, GFLOP/s |\n|--:|--:|--:|")
    for cores in sorted({1, os.cpu_count() or 1}):
        print(f"| {cores} | {read_rate(cores):.1f} | {product_rate(cores):.0f} |")
    ours, theirs = import_seconds("glmkit", "formulaic")
    print(
        f"\nImporting glmkit takes {ours:.2f} s, {ours / theirs:.2f}× formulaic's {theirs:.2f} s."
    )


if __name__ == "__main__":
    main()
