"""Times a Cox model's members beside R's survival, on cohorts in which no two times are equal.

    python -m benchmarks.cox_members [rows ...]

Both are timed by the processor's time. Rscript must be on the path, or named by PEER_RSCRIPT.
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

COLUMNS = [f"x{j}" for j in range(5)]
FORMULA = f"Surv(time, status) ~ {' + '.join(COLUMNS)}"
GROUPED = "Surv(time, status) ~ arm"
#: Each gives one number, so that the two programs can be seen to agree.
TASKS = {
    "fit": (
        lambda d, m: gk.fit(FORMULA, d, "cox").se.iloc[0],
        "sqrt(vcov(m <<- coxph(f, d, model = TRUE))[1, 1])",
    ),
    "concordance": (lambda d, m: m.glance().concordance[0], "concordance(m)$concordance"),
    "ph_test": (lambda d, m: m.ph_test().frame.statistic.iloc[-1], "cox.zph(m)$table[6, 1]"),
    "robust": (lambda d, m: m.robust("HC0").se.iloc[0], "sqrt(sum(resid(m, 'dfbeta')[, 1]^2))"),
    "predicted curve": (
        lambda d, m: m.predict(d.head(1), "survival", "confidence", at=1).std_error.iloc[0],
        "summary(survfit(m, d[1, ]), 1)$std.err",
    ),
    "Kaplan-Meier": (
        lambda d, m: gk.survival_curves(GROUPED, d).at(1).std_error.iloc[0],
        f"summary(survfit({GROUPED}, d), 1)$std.err[1]",
    ),
    "log-rank": (
        lambda d, m: gk.survival_curves(GROUPED, d).test().frame.statistic.iloc[0],
        f"survdiff({GROUPED}, d)$chisq",
    ),
}


def cohort(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    d = pd.DataFrame(rng.normal(size=(rows, len(COLUMNS))), columns=COLUMNS)
    ranks = rng.exponential(np.exp(-d.sum(axis=1) / 4)).argsort().argsort()
    status = 1.0 * (rng.random(rows) < 0.7)
    return d.assign(time=2 * (1 + ranks) / rows, status=status, arm=1.0 * (d.x0 > 0))


def in_r(d: pd.DataFrame) -> np.ndarray:
    """Tasks × the seconds and the result."""
    with tempfile.TemporaryDirectory() as folder:
        d.to_numpy().T.tofile(path := Path(folder, "cohort"))
        names = ", ".join(map(repr, d.columns))
        script = [
            f"library(survival); f <- {FORMULA}",
            f"d <- readBin('{path.as_posix()}', 'double', {d.size})",
            f"d <- setNames(as.data.frame(matrix(d, {len(d)})), c({names}))",
            *(f"cat(system.time(r <- {code})[[1]], r, '')" for _, code in TASKS.values()),
        ]
        command = [os.environ.get("PEER_RSCRIPT", "Rscript"), "-e", "; ".join(script)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return np.array(printed.split(), float).reshape(-1, 2)


def main(sizes: list[int]) -> None:
    print("| Rows | Task | Seconds | R's seconds | Agrees |\n|---|---|---|---|---|")
    for rows in sizes:
        d = cohort(rows)
        m = gk.fit(FORMULA, d, "cox")
        for (task, (run, _)), (seconds, answer) in zip(TASKS.items(), in_r(d), strict=True):
            start = time.process_time()
            agrees = "yes" if np.isclose(run(d, m), answer, rtol=1e-4, atol=0) else "NO"
            own = time.process_time() - start
            print(f"| {rows:,} | {task} | {own:.3g} | {seconds:.3g} | {agrees} |", flush=True)


if __name__ == "__main__":
    main([int(rows) for rows in sys.argv[1:]] or [100_000, 1_000_000])
