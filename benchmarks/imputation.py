"""Time imputing, fitting and pooling, beside mice.

python -m benchmarks.imputation [ROWS ...]

Each package makes 5 copies with 10 iterations, of ten columns of which six are a fifth missing:
three numbers, and a binary, an ordered and a nominal factor. `PEER_RSCRIPT` names the Rscript.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import glmkit as gk

FORMULA = "y ~ x0 + x1 + x2 + smoker + grade + region"
MICE = """
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
d$grade <- ordered(d$grade)
run <- function(d) {
  copies <- mice::complete(mice::mice(d, m = 5, maxit = 10, printFlag = FALSE, seed = 1), "all")
  summary(mice::pool(lapply(copies, function(copy) lm(as.formula(arguments[2]), copy))))
}
invisible(run(head(d, 100)))
seconds <- system.time(result <- run(d))
cat(seconds[["elapsed"]], seconds[["user.self"]] + seconds[["sys.self"]], result$estimate[2])
"""


def sample(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    shared = rng.normal(size=rows)
    x = shared[:, None] / 2 + rng.normal(size=(rows, 9))
    data = pd.DataFrame(x[:, :6]).add_prefix("x")
    data["smoker"] = pd.cut(x[:, 6], [-99, 0.5, 99], labels=["no", "yes"], ordered=False)
    data["grade"] = pd.cut(x[:, 7], [-99, -1, 0, 1, 99], labels=list("abcd"))
    data["region"] = pd.cut(x[:, 8], [-99, -1, 0, 1, 99], labels=list("ensw"), ordered=False)
    data["y"] = x[:, :3].sum(axis=1) + (x[:, 6] > 0.5) + 2 * rng.normal(size=rows)
    for name in ("x0", "x1", "x2", "smoker", "grade", "region"):
        data[name] = data[name].mask(rng.logistic(size=rows) < data.x3 / 2 - 1.5)
    return data


def run(data: pd.DataFrame) -> tuple[float, float, float]:
    """Seconds by the clock and of CPU, and the first slope."""
    clock, cpu = time.perf_counter(), time.process_time()
    copies = gk.impute(data, 5, seed=1, iterations=10)
    table = gk.pool(gk.fit(FORMULA, copy) for copy in copies).tidy()
    return time.perf_counter() - clock, time.process_time() - cpu, table.estimate["x0"]


def run_mice(data: pd.DataFrame) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "mice.R"), Path(folder, "data.csv")
        script.write_text(MICE, "utf-8")
        data.to_csv(table, index=False)
        command = [os.environ.get("PEER_RSCRIPT", "Rscript"), script, table, FORMULA]
        return [*map(float, subprocess.check_output(command, text=True).split())]


def main(sizes: list[int]) -> None:
    run(sample(100))
    print(
        "| Rows | glmkit, s | mice, s | Ratio | Ratio of CPU time | Slopes |\n" + "|---" * 6 + "|"
    )
    for rows in sizes:
        ours, theirs = run(data := sample(rows)), run_mice(data)
        print(
            f"| {rows:,} | {ours[0]:.3g} | {theirs[0]:.3g} | {theirs[0] / ours[0]:.1f} "
            f"| {theirs[1] / ours[1]:.1f} | {ours[2]:.3f}, {theirs[2]:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [200, 5_000, 50_000])
