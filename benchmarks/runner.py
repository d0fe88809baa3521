"""Runs one package on one workload in a process of its own.

A job is a JSON file, and the columns as consecutive arrays of doubles. A worker writes lines that
start with "@" and hold JSON, and waits for a line of input after each: first its version, once
the frame is in memory, and then its result. The waits let the runner read its memory use.
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.worker import PACKAGES
from benchmarks.workloads import Workload

HERE = Path(__file__).parent
SMALL_ROWS = 1000

# Packages stop at different tolerances, and some use observed information and some expected.
ESTIMATE_TOLERANCE = 0.02  # in standard errors
ERROR_TOLERANCE = 0.05  # relative


@dataclass(frozen=True)
class Timing:
    version: str
    seconds: float
    megabytes: float
    slopes: pd.DataFrame  # estimate and error by name
    #: Each member's seconds and its result, either of which may be None.
    members: dict[str, list[float | None]] = field(default_factory=dict)


class NoTiming(Exception):
    """The package is missing, failed or ran out of time. The message says which."""


def write_job(workload: Workload, frame: pd.DataFrame, folder: Path, **settings: object) -> Path:
    """`settings` add to the job's entries, or replace them."""
    factors = workload.factors + workload.groupings
    with (folder / "columns").open("wb") as file:
        for name, column in frame.items():
            (column.cat.codes if name in factors else column).to_numpy(float).tofile(file)
    job = {
        "model": workload.model,
        "slopes": workload.slopes,
        "smooths": workload.smooths,
        "random": workload.random_terms,
        "data": str(folder / "columns"),
        "rows": len(frame),
        "columns": list(frame.columns),
        "integers": list(frame.select_dtypes("integer").columns),
        "levels": {name: list(frame[name].cat.categories) for name in factors},
        "runs": 3,
        "budget": 20,  # seconds, after which no further run starts
        "repeats": 100 if workload.rows < SMALL_ROWS else 1,
    }
    (folder / "job.json").write_text(json.dumps(job | settings))
    return folder / "job.json"


def run(interpreter: str, worker: str, job: Path, package: str, timeout: float) -> Timing:
    if not shutil.which(interpreter):
        raise NoTiming("missing")
    command = [interpreter, HERE / worker, job, package]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as process,
    ):

        def receive() -> dict:
            for line in process.stdout:
                if line.startswith("@{"):
                    return json.loads(line[1:])
            if timer.finished.is_set():
                raise NoTiming(f"over {timeout:g} s")
            log.seek(0)
            print(log.read()[-2000:], file=sys.stderr)
            raise NoTiming("failed")

        def stop() -> None:
            timer.cancel()
            process.kill()

        timer = threading.Timer(timeout, stop)
        try:
            ready = receive()
            if ready.get("missing"):
                raise NoTiming("missing")
            timer.start()
            before = _peak_megabytes(process.pid, reset=True)
            print(file=process.stdin, flush=True)
            result = receive()
            megabytes = _peak_megabytes(process.pid) - before
        finally:
            timer.cancel()
    if "members" in result:
        return Timing(ready["version"], np.nan, megabytes, pd.DataFrame(), result["members"])
    return Timing(ready["version"], result["seconds"], megabytes, _slopes(result))


def attempt(package: str, job: Path, options: Namespace, timeout: float) -> Timing | NoTiming:
    """A package's timing, from the interpreter that has it, or the reason that it has none."""
    python = sys.executable if package.startswith("glmkit") else options.python
    program = (python, "worker.py") if package in PACKAGES else (options.rscript, "worker.R")
    try:
        return run(*program, job, package, timeout)
    except NoTiming as reason:
        return reason


def agreement(reference: Timing, other: Timing) -> str:
    """Whether two packages give the same slopes and, where both report them, standard errors."""
    ours, theirs = reference.slopes, other.slopes
    if ours.empty or set(ours.index) != set(theirs.index):
        return "NO: other coefficients"
    # Where separation makes an estimate infinite, a peer reports wherever it stopped.
    ours = ours[~np.isinf(ours.estimate)]
    theirs = theirs.loc[ours.index]
    gap = ((theirs.estimate - ours.estimate).abs() / ours.error.fillna(theirs.error)).max(
        skipna=False
    )
    if not gap <= ESTIMATE_TOLERANCE:
        return f"NO: estimates differ by {gap:.2g} SE"
    if (share := (theirs.error / ours.error - 1).abs().max()) > ERROR_TOLERANCE:
        return f"NO: errors differ by {share:.0%}"
    return "yes"


def _peak_megabytes(pid: int, reset: bool = False) -> float:
    """The peak resident memory of a process, which only Linux lets another process reset."""
    if sys.platform != "linux":
        return np.nan
    if reset:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def _slopes(result: dict) -> pd.DataFrame:
    """The slopes, under names that do not depend on how a package marks a factor's level."""
    names = [re.sub(r"\[T\.|[][=]", "", name) for name in result["names"]]
    values = {"estimate": result["estimates"], "error": result["errors"]}
    return pd.DataFrame(values, index=names, dtype=float).filter(regex=r"^[xf]\d", axis=0)
