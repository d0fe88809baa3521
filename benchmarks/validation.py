"""Time the bootstrap correction for optimism, beside rms's validate.

python -m benchmarks.validation [ROWS ...]

Each model has five numbers and a factor of five levels. A time is for one replicate, from the best
of three runs. `PEER_RSCRIPT` names the Rscript.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path

from tabulate import tabulate

import glmkit as gk
from benchmarks.workloads import Workload, generate

WORKLOAD = Workload("binomial", 200, 5, (5,), (), 3, categories=4)
#: Each family's kind of data, its response, and rms's function.
MODELS = {
    "binomial": ("binomial", "y", "lrm"),
    "cumulative": ("cumulative", "y", "orm"),
    "weibull": ("weibull", "Surv(time, status)", "psm"),
    "cox": ("weibull", "Surv(time, status)", "cph"),
}
RMS = """
arguments <- commandArgs(TRUE)
suppressMessages({library(rms); library(survival)})
d <- read.csv(arguments[1], stringsAsFactors = TRUE)
m <- get(arguments[2])(as.formula(arguments[3]), d, x = TRUE, y = TRUE)
seconds <- replicate(3, system.time(v <<- validate(m, B = as.integer(arguments[4])))[3])
cat(min(seconds), v["Slope", "index.corrected"])
"""


def line(family: str, rows: int) -> list[str]:
    kind, response, peer = MODELS[family]
    frame, count = generate(replace(WORKLOAD, model=kind, rows=rows)), 200 if rows < 5000 else 10
    formula = f"{response} ~ {' + '.join(WORKLOAD.numeric + WORKLOAD.factors)}"
    validate = partial(gk.fit(formula, frame, family).validate, n=count, seed=1)
    slope = validate().frame.estimate["slope"]
    ours = min(timeit.repeat(validate, number=1, repeat=3))
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "rows.csv", index=False)
        command = [os.getenv("PEER_RSCRIPT", "Rscript"), "-e", RMS, path, peer, formula, str(count)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    theirs, their_slope = map(float, printed.split()[-2:])
    times = [f"{1000 * seconds / count:.4g}" for seconds in (ours, theirs)]
    slopes = f"{slope:.3f}, {their_slope:.3f}"
    return [family, f"{len(frame):,}", peer, *times, f"{theirs / ours:.1f}×", slopes]


def main() -> None:
    sizes = [int(rows) for rows in sys.argv[1:]] or [200, 100_000]
    header = ["Family", "Rows", "Peer", "glmkit, ms", "rms, ms", "Ratio", "Corrected slopes"]
    lines = [line(family, rows) for rows in sizes for family in MODELS]
    print(tabulate(lines, header, "pipe", disable_numparse=True))


if __name__ == "__main__":
    main()
