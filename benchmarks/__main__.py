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

from benchmarks import runner, width
from benchmarks.runner import NoTiming, Timing, agreement
from benchmarks.worker import LAPLACE
from benchmarks.workloads import WORKLOADS, generate

HEADER = ["Workload", "Rows", "Package", "Seconds", "Peak MB", "Ratio", "Target", "Agrees"]
TEXT_COLUMNS = {"Workload", "Package", "Target", "Agrees", "Input", "Model", "Member", "Peer"}
#: Peers that are timed with settings that miss the maximum: why, and the run that must agree.
INEXACT = {"bam": ("rounds x", "bam, unrounded"), "gpboost": ("stops early", "gpboost, converged")}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    add("--width", action="store_true", help="time kinds of input, and the members of a fit")
    add("--scale", type=float, default=1, help="multiplies the number of rows")
    add("--peers", choices=["fastest", "all"], default="fastest", help="(default: fastest)")
    add("--only-glmkit", action="store_true", help="time no peers")
    add("--python", default=os.getenv("PEER_PYTHON", sys.executable), help="or set PEER_PYTHON")
    add("--rscript", default=os.getenv("PEER_RSCRIPT", "Rscript"), help="or set PEER_RSCRIPT")
    add("--timeout", type=float, default=600, help="seconds for one package on one workload")
    add("--member-timeout", type=float, default=5, help="seconds for a peer on one member")
    options = parser.parse_args()
    known = ["inputs", *width.KINDS] if options.width else WORKLOADS
    if unknown := [name for name in options.workloads if name not in known]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(known)}")
    return options


def measure(name: str, options: argparse.Namespace) -> tuple[int, dict[str, Timing | NoTiming]]:
    """The number of rows, and each package's timing or the reason that it has none."""
    workload = WORKLOADS[name]
    peers = workload.peers if options.peers == "all" else workload.peers[:1]
    if len(workload.groups) == 1 and workload.model != "gaussian":
        peers = (LAPLACE, *peers)
    peers = (*peers, *(INEXACT[peer][1] for peer in peers if peer in INEXACT))
    outcomes: dict[str, Timing | NoTiming] = {}
    with tempfile.TemporaryDirectory() as folder:
        frame = generate(workload, options.scale)
        job, rows = runner.write_job(workload, frame, Path(folder)), len(frame)
        del frame
        for package in ["glmkit", *([] if options.only_glmkit else peers)]:
            print(f"{name}: {package}", file=sys.stderr)
            outcomes[package] = runner.attempt(package, job, options, options.timeout)
    return rows, outcomes


def table_rows(name: str, rows: int, outcomes: dict[str, Timing | NoTiming]) -> list[list[str]]:
    timed = {package: t for package, t in outcomes.items() if isinstance(t, Timing)}
    peers = [t for package, t in timed.items() if not package.startswith("glmkit")]
    fastest = min(peers, key=lambda t: t.seconds, default=None)
    reference = timed.get(LAPLACE) or next(iter(timed.values()), None)
    lines = []
    for package, outcome in outcomes.items():
        line = dict.fromkeys(HEADER, "") | {"Package": package, "Seconds": str(outcome)}
        if package == "glmkit":
            line |= {"Workload": name, "Rows": f"{rows:,}"}
        if isinstance(outcome, Timing):
            line["Seconds"] = f"{outcome.seconds:.3g}"
            line["Peak MB"] = "" if np.isnan(outcome.megabytes) else f"{outcome.megabytes:.0f}"
            own = package.startswith("glmkit")
            line["Agrees"] = "" if own or outcome is reference else agreement(reference, outcome)
            if package in INEXACT:
                line["Agrees"] = INEXACT[package][0]
            if not own and "glmkit" in timed:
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


def workload_table(options: argparse.Namespace, versions: set[str]) -> list[list[str]]:
    """The header, and then the rows. The packages that ran are added to `versions`."""
    lines = [HEADER]
    for name in options.workloads or WORKLOADS:
        rows, outcomes = measure(name, options)
        lines += table_rows(name, rows, outcomes)
        versions |= {t.version for t in outcomes.values() if isinstance(t, Timing)}
    return lines


def main() -> int:
    options = parse_options()
    cells, versions = [], set()
    for table in width.tables(options.workloads) if options.width else [workload_table]:
        header, *lines = table(options, versions)
        alignment = ["left" if name in TEXT_COLUMNS else "right" for name in header]
        print(
            tabulate(lines, header, "pipe", colalign=alignment, disable_numparse=True), end="\n\n"
        )
        cells += [cell for line in lines for cell in line]

    stack = [f"{name} {version(name)}" for name in ["numpy", "scipy", "pandas"]]
    print(f"Hardware: {hardware()}.\n")
    print(f"Versions: Python {platform.python_version()}, {', '.join(stack + sorted(versions))}.")
    if "missing" in cells:
        print("\nbenchmarks/README.md says how to install the missing packages.")
    return int(any(cell.startswith(("NO:", "failed")) for cell in cells))


if __name__ == "__main__":
    sys.exit(main())
