"""The width: one model from many kinds of input, and the members of a fit, each beside a peer."""

from __future__ import annotations

import math
import sys
import tempfile
import tomllib
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import runner
from benchmarks.runner import NoTiming, Timing
from benchmarks.workloads import Workload, generate

#: Seconds after which no further run starts.
BUDGET = 3

INPUT_MODEL = Workload("binomial", 10**6, 10, (10, 50), (), 1)
_OTHERS = "x3 + x4 + x5 + x6 + x7 + x8 + x9 + f1"
#: Each kind of input's peer, and what it changes in the job.
INPUTS = {
    "Categoricals": ("glum", {}),
    "text columns": ("glum", {}),
    "Polars": ("glum", {}),
    "missing values": ("glum", {}),
    "weights": ("glum", {}),
    "interactions": ("glum", {"slopes": f"x0 * f0 + x1 * x2 + {_OTHERS}"}),
    "splines": ("glum", {"slopes": f"bs(x0, df=5) + bs(x1, df=6) + poly(x2, 3) + f0 + {_OTHERS}"}),
    "probit": ("fixest", {"model": "probit"}),
    "separated": ("glum", {}),
}

SMALL_ROWS = 200
_MEMBERS = tomllib.loads(Path(__file__).with_name("members.toml").read_text("utf-8"))
KINDS = _MEMBERS["kinds"]
_MEMBER_MODEL = Workload("binomial", SMALL_ROWS, 5, (5,), (), 1)
_SETTINGS = ("workload", "formula", "without_peer", "glmkit")
#: Results that are one number must be this close, relatively.
_TOLERANCE = 1e-3


def tables(names: list[str]) -> list[Callable[[Namespace, set[str]], list[list[str]]]]:
    """Those that have the kinds named, or both."""
    inputs, members = not names or "inputs" in names, set(names) != {"inputs"}
    return [input_table] * inputs + [member_table] * members


def input_table(options: Namespace, versions: set[str]) -> list[list[str]]:
    """The header, and then the rows. The packages that ran are added to `versions`."""
    frame = generate(INPUT_MODEL, options.scale)
    lines = [["Input", "Rows", "Peer", "glmkit, s", "Peer, s", "Ratio", "Agrees"]]
    for kind, (peer, changes) in INPUTS.items():
        print(kind, file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            settings = {"input": kind, "budget": BUDGET, **changes}
            job = runner.write_job(INPUT_MODEL, _altered(frame, kind), Path(folder), **settings)
            pair = [runner.attempt("glmkit", job, options, options.timeout)]
            pair += [
                "" if options.only_glmkit else runner.attempt(peer, job, options, options.timeout)
            ]
        versions |= {t.version for t in pair if isinstance(t, Timing)}
        agrees = runner.agreement(*pair) if all(isinstance(t, Timing) for t in pair) else ""
        seconds = (t.seconds if isinstance(t, Timing) else str(t) for t in pair)
        lines.append([kind, f"{len(frame):,}", peer, *_cells(*seconds, unit=1), agrees])
    return lines


def member_table(options: Namespace, versions: set[str]) -> list[list[str]]:
    """The same for members, with the small and the large data side by side."""
    times = ["Peer, ms", "Ratio"]
    header = ["Model", "Member", "Peer", f"{SMALL_ROWS} rows, ms", *times, "Rows", "ms", *times]
    lines = [[*header, "Agrees"]]
    for name in (name for name in options.workloads or KINDS if name in KINDS):
        print(name, file=sys.stderr)
        jobs, workload = _jobs(KINDS[name]), replace(_MEMBER_MODEL, **KINDS[name]["workload"])
        frames = [_altered(generate(workload, scale), name) for scale in (0, options.scale)]
        sizes = [_members(name, workload, frame, jobs, options) for frame in frames]
        versions |= {t.version for t in sizes[0].values() if isinstance(t, Timing)}
        for member in jobs["glmkit"]["members"]:
            peer = next((p for p in list(jobs)[1:] if member in jobs[p]["members"]), "none")
            cells, agreed = [], []
            for outcomes in sizes:
                pair = (_member(outcomes.get(p), member, options) for p in ("glmkit", peer))
                seconds, results = zip(*pair, strict=True)
                cells.append(_cells(*seconds, unit=1e-3))
                agreed += [] if None in results else [math.isclose(*results, rel_tol=_TOLERANCE)]
            agrees = "" if not agreed else "yes" if all(agreed) else "NO: other results"
            lines.append([name, member, peer, *cells[0], f"{len(frames[1]):,}", *cells[1], agrees])
    return lines


def _jobs(kind: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each package's calls. glmkit comes first, with every member that any peer has."""
    peers = {package: calls for package, calls in kind.items() if package not in _SETTINGS}
    names = [name for calls in peers.values() for name in calls if name != "before"]
    names += kind.get("without_peer", [])
    packages = {"glmkit": _MEMBERS["calls"] | kind["glmkit"], **peers}
    return {
        package: {
            "before": calls.get("before", ""),
            "members": {name: calls[name] for name in names if name in calls},
        }
        for package, calls in packages.items()
    }


def _members(
    name: str, workload: Workload, frame: pd.DataFrame, jobs: dict[str, Any], options: Namespace
) -> dict[str, Timing | NoTiming]:
    settings = {
        "formula": KINDS[name]["formula"].format(
            slopes=workload.slopes, random=workload.random_terms
        ),
        "replicates": 200 if len(frame) == SMALL_ROWS else 2,
        "budget": 1,
        "timeout": options.member_timeout,
    }
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        for package in ["glmkit"] if options.only_glmkit else jobs:
            job = runner.write_job(workload, frame, Path(folder), **settings, **jobs[package])
            outcomes[package] = runner.attempt(package, job, options, options.timeout)
    return outcomes


def _member(
    outcome: Timing | NoTiming | None, member: str, options: Namespace
) -> tuple[float | str, float | None]:
    """Its seconds, or why it has none, and its result."""
    if not isinstance(outcome, Timing):
        return str(outcome or ""), None
    seconds, result = outcome.members[member]
    return seconds or f"over {options.member_timeout:g} s", result


def _altered(frame: pd.DataFrame, kind: str) -> pd.DataFrame:
    rng, rows = np.random.default_rng(2), len(frame)
    match kind:
        case "missing values":
            return frame.assign(**{x: frame[x].mask(rng.random(rows) < 0.03) for x in ("x0", "x1")})
        case "weights":
            return frame.assign(w=rng.integers(1, 4, rows))
        case "separated":
            return frame.assign(y=frame.y.mask(frame.f1 == frame.f1.cat.categories[-1], 0))
        case "survey":
            return frame.assign(w=rng.uniform(1, 5, rows), stratum=frame.id // 20)
        case "pooled":
            gaps = {
                x: frame[x].mask(rng.logistic(frame.x3) > 1.5) for x in ("x0", "x1", "x2", "f0")
            }
            return frame.assign(**gaps)
    return frame


def _cells(ours: float | str, theirs: float | str, unit: float) -> list[str]:
    """The two times, or the reasons for none, and their ratio."""

    def time(seconds: float | str) -> str:
        if isinstance(seconds, str):
            return seconds
        return f"{seconds / unit:,.0f}" if seconds >= 100 * unit else f"{seconds / unit:.3g}"

    timed = not isinstance(ours, str) and not isinstance(theirs, str)
    return [time(ours), time(theirs), f"{theirs / ours:.1f}×" if timed else ""]
