"""Times dask-glm's unpenalised solvers on a Parquet folder, and prints seconds and coefficients.

Its design matrix is built and persisted before the clock starts, and it finds no standard errors.
"""

import contextlib
import json
import sys
import time

import dask.array as da
import dask.dataframe as dd
import pandas as pd
from dask_glm.algorithms import lbfgs, newton


def design(frame):
    dummies = pd.get_dummies(frame.g, drop_first=True)
    columns = pd.concat([frame.filter(regex="^x"), dummies], axis=1).astype(float)
    columns.insert(0, "intercept", 1.0)
    return columns.to_numpy()


def best_of_three(solver, x, y):
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        coef = solver(x, y)
        runs.append((time.perf_counter() - start, coef.tolist()))
    return min(runs)


if __name__ == "__main__":
    frames = [partition.compute() for partition in dd.read_parquet(sys.argv[1]).partitions]
    x = da.concatenate([da.from_array(design(frame), chunks=-1) for frame in frames]).persist()
    y = da.concatenate([da.from_array(f.y.to_numpy(float), chunks=-1) for f in frames]).persist()
    with contextlib.redirect_stdout(sys.stderr):
        timings = {solver.__name__: best_of_three(solver, x, y) for solver in (newton, lbfgs)}
    print(json.dumps(timings))
