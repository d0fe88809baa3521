"""How often each test of parallel slopes rejects at the 5% level when the slopes are parallel.

python benchmarks/simulations/parallel_size.py [ROWS] [REPLICATES]
"""

import sys

import numpy as np
import pandas as pd

import glmkit as gk

METHODS = ["lrt", "score", "wald", "brant"]


def p_values(rows: int, seed: int) -> pd.DataFrame:
    """For one sample from a proportional-odds model with four categories."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), rng.integers(2, size=rows)
    y = np.searchsorted([-1.0, 0.3, 1.5], 0.8 * x + 0.5 * z + rng.logistic(size=rows))
    model = gk.fit("y ~ x + z", {"y": y, "x": x, "z": z}, "cumulative")
    return pd.DataFrame({name: model.parallel_test(name).frame["p_value"] for name in METHODS})


def main(rows: int = 500, replicates: int = 1000) -> None:
    found = pd.concat(p_values(rows, seed) for seed in range(replicates))
    rejected = (found < 0.05).astype(float).where(found.notna())
    print(rejected.groupby(level=0).mean().T.round(3))
    print(f"Monte Carlo standard error: {np.sqrt(0.05 * 0.95 / replicates):.3f}")
    print(f"Tests with no statistic: {found.isna().sum().to_dict()}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
