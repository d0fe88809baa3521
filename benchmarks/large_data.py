"""Fits more Parquet than a local cluster has memory for, and times glmkit beside dask-glm.

    python -m benchmarks.large_data
    python -m benchmarks.large_data --rows 5e6 --python ../peers/bin/python

It prints a Markdown table. The exit status is 1 if two fits that should agree do not.
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster
from tabulate import tabulate

import glmkit as gk
from glmkit.frames.dask import DaskBlocks

NUMERIC = [f"x{k}" for k in range(10)]
SLOPES = " + ".join([*NUMERIC, "g"])
MODELS = {"logistic": (f"y ~ {SLOPES}", "binomial"), "ordinal": (f"grade ~ {SLOPES}", "cumulative")}
LEVELS = 10
FILE_ROWS = 250_000
#: Two fits agree if no coefficient differs by this many standard errors.
AGREEMENT = 0.001


def write_parquet(folder: Path, rows: int) -> None:
    """Ten numeric predictors, a factor, a binary response and one of five grades."""
    folder.mkdir()
    for number, first in enumerate(range(0, rows, FILE_ROWS)):
        rng, count = np.random.default_rng(number), min(FILE_ROWS, rows - first)
        x, g = rng.normal(size=(len(NUMERIC), count)), rng.integers(LEVELS, size=count)
        latent = np.linspace(-0.5, 0.5, len(NUMERIC)) @ x + g / LEVELS + rng.logistic(size=count)
        frame = pd.DataFrame(dict(zip(NUMERIC, x, strict=True))).assign(
            g=pd.Categorical.from_codes(g, [f"g{k}" for k in range(LEVELS)]),
            y=(latent > 0.5).astype(np.int8),
            grade=np.digitize(latent, [-1, 0, 1, 2]).astype(np.int8),
        )
        frame.to_parquet(folder / f"part.{number:05}.parquet", use_dictionary=["g", "y", "grade"])


@dataclass(frozen=True)
class Measured:
    fit: gk.Fit
    seconds: float
    passes: int
    #: Peak resident bytes, of all workers together and of this process.
    workers: int
    driver: int


def measure(
    model: str, data: dd.DataFrame, on_pass: Callable[[int], None] = lambda _: None
) -> Measured:
    """Fit a model, counting the passes and watching the memory of this process and its children."""
    passes, peaks, finished, reduce = 0, np.zeros(2, int), threading.Event(), DaskBlocks.reduce

    def counted(*arguments):
        nonlocal passes
        passes += 1
        on_pass(passes)
        return reduce(*arguments)

    def watch() -> None:
        driver = psutil.Process()
        while not finished.wait(0.1):
            now = [sum(map(resident, driver.children(recursive=True))), resident(driver)]
            np.maximum(peaks, now, out=peaks)

    threading.Thread(target=watch, daemon=True).start()
    formula, family = MODELS[model]
    start = time.perf_counter()
    with mock.patch.object(DaskBlocks, "reduce", counted):
        fit = gk.fit(formula, data, family)
        _ = fit.se
    seconds = time.perf_counter() - start
    finished.set()
    return Measured(fit, seconds, passes, *peaks)


def resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def distance(coef: np.ndarray, fit: gk.Fit) -> float:
    """The largest difference from a fit's coefficients, in its standard errors."""
    return float(np.max(np.abs(coef - fit.coef.to_numpy()) / fit.se.to_numpy()))


def on_cluster(folder: Path, rows: int, workers: int, memory: float) -> tuple[list[list], bool]:
    """Both models, and then the first again with a worker killed halfway through its passes."""
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=int(memory * 1e9 / workers),
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
    )
    table, data = [], dd.read_parquet(folder)

    def record(name: str, run: Measured, remark: str = "") -> None:
        peaks = [f"{run.workers / 1e9:.2f}", f"{run.driver / 1e9:.2f}"]
        table.append([name, f"{rows:,}", f"{run.seconds:.1f}", run.passes, *peaks, remark])

    with cluster, Client(cluster) as client:
        for model in reversed(MODELS):
            # The last fit is let go first, and its cache with it.
            run = None
            run = measure(model, data)
            record(f"{model}, on the cluster", run)
        coef, halfway = run.fit.coef.to_numpy(), run.passes - 3
        del run
        victim = psutil.Process(min(client.run(os.getpid).values()))

        def kill(passes: int) -> None:
            if passes == halfway:
                threading.Timer(0.05, victim.kill).start()

        run = measure("logistic", data, kill)
        gap = distance(coef, run.fit)
        record("logistic, a worker killed", run, f"differs by {gap:.0e} SE")
        return table, gap < AGREEMENT and not victim.is_running()


def beside_dask_glm(folder: Path, rows: int, python: str) -> tuple[list[list], bool]:
    """Each package starts from partitions in memory, and runs on Dask's threads. Best of three."""
    data = dd.read_parquet(folder).persist()
    runs = [measure("logistic", data) for _ in range(3)]
    best = min(runs, key=lambda run: run.seconds)
    table = [["logistic, in memory", f"{rows:,}", f"{best.seconds:.2f}", best.passes, "", "", ""]]
    script = Path(__file__).with_name("large_data_peer.py")
    peer = subprocess.run([python, script, folder], capture_output=True, text=True, check=False)
    if peer.returncode:
        print(f"dask-glm did not run: {peer.stderr.splitlines()[-1]}", file=sys.stderr)
        return table, False
    agreed = False
    for solver, (seconds, coef) in json.loads(peer.stdout).items():
        gap = distance(np.array(coef), best.fit)
        agreed |= gap < AGREEMENT
        remark = f"{seconds / best.seconds:.1f} times as long, differs by {gap:.0e} SE"
        table.append([f"dask-glm, {solver}", f"{rows:,}", f"{seconds:.2f}", "", "", "", remark])
    return table, agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=float, default=50e6, help="rows fitted on the cluster")
    parser.add_argument("--peer-rows", type=float, default=5e6, help="rows fitted beside dask-glm")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=float, default=2, help="GB for all workers together")
    parser.add_argument("--python", default=os.environ.get("PEER_PYTHON", sys.executable))
    options = parser.parse_args()
    rows, peer_rows = int(options.rows), int(options.peer_rows)
    results = []
    with tempfile.TemporaryDirectory() as name:
        large, small = Path(name, "large"), Path(name, "small")
        if rows:
            write_parquet(large, rows)
            results.append(on_cluster(large, rows, options.workers, options.memory))
        if peer_rows:
            write_parquet(small, peer_rows)
            results.append(beside_dask_glm(small, peer_rows, options.python))
    headers = ["Fit", "Rows", "Seconds", "Passes", "Workers' peak GB", "Driver's peak GB", ""]
    lines = [line for table, _ in results for line in table]
    print(tabulate(lines, headers, "github", disable_numparse=True))
    return int(not all(agreed for _, agreed in results))


if __name__ == "__main__":
    sys.exit(main())
