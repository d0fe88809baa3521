"""Time glmkit and its peers, check that they agree, and print a Markdown table."""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks import runner, worker
from benchmarks.runner import NoTiming, Timing
from benchmarks.workloads import WORKLOADS, generate

HEADER = ["Workload", "Rows", "Package", "Seconds", "Peak MB", "Ratio", "Target", "Agrees"]

# Packages stop at different tolerances, and some use observed information and some expected.
ESTIMATE_TOLERANCE = 0.02  # in standard errors
ERROR_TOLERANCE = 0.05  # relative


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    add("--scale", type=float, default=1, help="multiplies the number of rows")
    add("--peers", choices=["fastest", "all"], default="fastest", help="(default: fastest)")
    add("--only-glmkit", action="store_true", help="time no peers")
    add("--python", default=os.getenv("PEER_PYTHON", sys.executable), help="or set PEER_PYTHON")
    add("--rscript", default=os.getenv("PEER_RSCRIPT", "Rscript"), help="or set PEER_RSCRIPT")
    add("--timeout", type=float, default=600, help="seconds for one package on one workload")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    return options


def measure(name: str, options: argparse.Namespace) -> tuple[int, dict[str, Timing | NoTiming]]:
    """The number of rows, and each package's timing or the reason that it has none."""
    workload = WORKLOADS[name]
    peers = workload.peers if options.peers == "all" else workload.peers[:1]
    outcomes: dict[str, Timing | NoTiming] = {}
    with tempfile.TemporaryDirectory() as folder:
        frame = generate(workload, options.scale)
        job, rows = runner.write_job(workload, frame, Path(folder)), len(frame)
        del frame
        for package in ["glmkit", *([] if options.only_glmkit else peers)]:
            print(f"{name}: {package}", file=sys.stderr)
            python = sys.executable if package == "glmkit" else options.python
            in_python = package in worker.PACKAGES
            program = (python, "worker.py") if in_python else (options.rscript, "worker.R")
            try:
                outcomes[package] = runner.run(*program, job, package, options.timeout)
            except NoTiming as reason:
                outcomes[package] = reason
    return rows, outcomes


def agreement(reference: Timing, other: Timing) -> str:
    """Whether two packages give the same slopes and, where both report them, standard errors."""
    ours, theirs = reference.slopes, other.slopes
    if ours.empty or set(ours.index) != set(theirs.index):
        return "NO: other coefficients"
    gap = ((theirs.estimate - ours.estimate).abs() / ours.error.fillna(theirs.error)).max(
        skipna=False
    )
    if not gap <= ESTIMATE_TOLERANCE:
        return f"NO: estimates differ by {gap:.2g} SE"
    if (share := (theirs.error / ours.error - 1).abs().max()) > ERROR_TOLERANCE:
        return f"NO: errors differ by {share:.0%}"
    return "yes"


def table_rows(name: str, rows: int, outcomes: dict[str, Timing | NoTiming]) -> list[list[str]]:
    timed = {package: t for package, t in outcomes.items() if isinstance(t, Timing)}
    peers = [t for package, t in timed.items() if package != "glmkit"]
    fastest = min(peers, key=lambda t: t.seconds, default=None)
    reference = next(iter(timed.values()), None)
    lines = []
    for package, outcome in outcomes.items():
        line = dict.fromkeys(HEADER, "") | {"Package": package, "Seconds": str(outcome)}
        if package == "glmkit":
            line |= {"Workload": name, "Rows": f"{rows:,}"}
        if isinstance(outcome, Timing):
            line["Seconds"] = f"{outcome.seconds:.3g}"
            line["Peak MB"] = "" if np.isnan(outcome.megabytes) else f"{outcome.megabytes:.0f}"
            line["Agrees"] = "" if outcome is reference else agreement(reference, outcome)
            if package != "glmkit" and "glmkit" in timed:
                ratio, target = outcome.seconds / timed["glmkit"].seconds, WORKLOADS[name].target
                line["Ratio"] = f"{ratio:.1f}×"
                if outcome is fastest:
                    line["Target"] = f"{target:g}× {'met' if ratio >= target else 'missed'}"
        lines.append(list(line.values()))
    return lines


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    processor = named[1] if named else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}"


def main() -> int:
    options = parse_options()
    lines, versions = [], set()
    for name in options.workloads or WORKLOADS:
        rows, outcomes = measure(name, options)
        lines += table_rows(name, rows, outcomes)
        versions |= {t.version for t in outcomes.values() if isinstance(t, Timing)}

    alignment = ["left", "right", "left", "right", "right", "right", "left", "left"]
    print(tabulate(lines, HEADER, "pipe", colalign=alignment, disable_numparse=True))
    stack = [f"{name} {version(name)}" for name in ["numpy", "scipy", "pandas"]]
    print(f"\nHardware: {hardware()}.\n")
    print(f"Versions: Python {platform.python_version()}, {', '.join(stack + sorted(versions))}.")
    cells = [cell for line in lines for cell in line]
    if "missing" in cells:
        print("\nbenchmarks/README.md says how to install the missing packages.")
    return int(any(cell.startswith(("NO:", "failed")) for cell in cells))


if __name__ == "__main__":
    sys.exit(main())
