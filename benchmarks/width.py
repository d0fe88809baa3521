"""The width: one model from many kinds of input, and the members of a fit, each beside a peer."""

from __future__ import annotations

import sys
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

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

SMALL_ROWS, LARGE_ROWS = 200, 200_000
_LOGISTIC = Workload("binomial", LARGE_ROWS, 5, (5,), (), 1)
MEMBER_MODELS = {
    "logistic": _LOGISTIC,
    "ordinal": replace(_LOGISTIC, model="cumulative", categories=4),
}
#: For each member, the models that have it and their peers.
MEMBERS = {
    "summary": {"logistic": "glm", "ordinal": "ordinal"},
    "predict": {"logistic": "glm", "ordinal": "ordinal"},
    "anova": {"logistic": "glm", "ordinal": "ordinal"},
    "drop1": {"logistic": "glm", "ordinal": "ordinal"},
    "confint": {"logistic": "glm", "ordinal": "ordinal"},
    "parallel_test": {"ordinal": "ordinal"},
    "margins": {"logistic": "statsmodels", "ordinal": "marginaleffects"},
    "robust": {"logistic": "sandwich", "ordinal": "sandwich"},
    "influence": {"logistic": "glm", "ordinal": None},
    "report": {"logistic": None, "ordinal": None},
}

Outcome = Timing | NoTiming | None


def input_table(options: Namespace, versions: set[str]) -> list[list[str]]:
    """The header, and then the rows. The packages that ran are added to `versions`."""
    frame = generate(INPUT_MODEL, options.scale)
    lines = [["Input", "Rows", "Peer", "glmkit, s", "Peer, s", "Ratio", "Agrees"]]
    for kind, (peer, settings) in INPUTS.items():
        print(kind, file=sys.stderr)
        job = {"input": kind, **settings}
        pair = _pair(INPUT_MODEL, _altered(frame, kind), job, peer, options, options.timeout)
        versions |= {t.version for t in pair if isinstance(t, Timing)}
        agrees = runner.agreement(*pair) if all(isinstance(t, Timing) for t in pair) else ""
        lines.append([kind, f"{len(frame):,}", peer, *_cells(*pair, unit=1), agrees])
    return lines


def member_table(options: Namespace, versions: set[str]) -> list[list[str]]:
    """The same for members, with the small and the large data side by side."""
    large = max(SMALL_ROWS, round(LARGE_ROWS * options.scale))
    header = ["Model", "Member", "Peer"]
    for rows in (SMALL_ROWS, large):
        header += [f"{rows:,} rows, ms", "Peer, ms", "Ratio"]
    lines = [header]
    for model, workload in MEMBER_MODELS.items():
        frames = [generate(replace(workload, rows=rows)) for rows in (SMALL_ROWS, large)]
        for member, peers in MEMBERS.items():
            if model not in peers:
                continue
            print(f"{model}: {member}", file=sys.stderr)
            line, job = [model, member, peers[model] or "none"], {"member": member}
            for frame in frames:
                pair = _pair(workload, frame, job, peers[model], options, options.member_timeout)
                versions |= {t.version for t in pair if isinstance(t, Timing)}
                line += _cells(*pair, unit=1e-3)
            lines.append(line)
    return lines


def _altered(frame: pd.DataFrame, kind: str) -> pd.DataFrame:
    rng, rows = np.random.default_rng(2), len(frame)
    match kind:
        case "missing values":
            return frame.assign(**{x: frame[x].mask(rng.random(rows) < 0.03) for x in ("x0", "x1")})
        case "weights":
            return frame.assign(w=rng.integers(1, 4, rows))
        case "separated":
            return frame.assign(y=frame.y.mask(frame.f1 == frame.f1.cat.categories[-1], 0))
    return frame


def _pair(
    workload: Workload,
    frame: pd.DataFrame,
    settings: dict[str, str],
    peer: str | None,
    options: Namespace,
    peer_timeout: float,
) -> tuple[Outcome, Outcome]:
    """The outcomes of glmkit and of its peer."""
    with tempfile.TemporaryDirectory() as folder:
        job = runner.write_job(workload, frame, Path(folder), budget=BUDGET, **settings)
        ours = runner.attempt("glmkit", job, options, options.timeout)
        if peer is None or options.only_glmkit:
            return ours, None
        return ours, runner.attempt(peer, job, options, peer_timeout)


def _cells(ours: Outcome, theirs: Outcome, unit: float) -> list[str]:
    """The two times, and their ratio."""

    def time(outcome: Outcome) -> str:
        if not isinstance(outcome, Timing):
            return str(outcome or "")
        value = outcome.seconds / unit
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    timed = isinstance(ours, Timing) and isinstance(theirs, Timing)
    return [time(ours), time(theirs), f"{theirs.seconds / ours.seconds:.1f}×" if timed else ""]
