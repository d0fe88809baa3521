"""How often 95% profile and Wald intervals cover the truth, in samples of 80 rows.

Run it with `python benchmarks/simulations/coverage_profile.py`.
"""

import numpy as np
import pandas as pd

import glmkit as gk

REPLICATES, ROWS = 1000, 80
SLOPES = pd.Series({"x": 0.8, "z": -0.6})
THRESHOLDS = pd.Series({"0|1": -1.0, "1|2": 0.0, "2|3": 1.0})
INTERCEPT = pd.Series({"(Intercept)": 0.0})
#: For each family: its constants, and a response for given linear predictors.
DESIGNS = {
    "binomial": (INTERCEPT, lambda eta, rng: eta + rng.logistic(size=ROWS) > 0),
    "poisson": (INTERCEPT, lambda eta, rng: rng.poisson(np.exp(eta))),
    "cumulative": (
        THRESHOLDS,
        lambda eta, rng: np.digitize(eta + rng.logistic(size=ROWS), THRESHOLDS),
    ),
}


def coverage(family, rng):
    constants, draw = DESIGNS[family]
    truth = pd.concat([constants, SLOPES])
    covered = pd.DataFrame(0, truth.index, ["profile", "wald"])
    for _ in range(REPLICATES):
        x, z = rng.normal(size=ROWS), rng.integers(2, size=ROWS)
        data = {"x": x, "z": z, "y": draw(SLOPES["x"] * x + SLOPES["z"] * z, rng)}
        fit = gk.fit("y ~ x + z", data, family)
        for method in covered:
            limits = fit.confint(method=method)
            covered[method] += truth.between(limits["conf_low"], limits["conf_high"])
    return covered / REPLICATES


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    print(pd.concat({family: coverage(family, rng) for family in DESIGNS}))
    print(f"Simulation error: {np.sqrt(0.95 * 0.05 / REPLICATES):.3f}")
