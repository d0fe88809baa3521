"""How often pooled 95% intervals cover the truth, and pooled joint tests keep a true null.

python benchmarks/simulations/coverage_imputation.py [REPLICATES] [DESIGN ...]

Values are missing at random, and each sample has 10 imputations.
"""

import sys

import numpy as np
import pandas as pd

import glmkit as gk


def covers(table: pd.DataFrame, truth: dict[str, float]) -> dict[str, bool]:
    return {k: table.conf_low[k] < value < table.conf_high[k] for k, value in truth.items()}


def pooled(formula, data, rng, family="gaussian"):
    return gk.pool(gk.fit(formula, copy, family) for copy in gk.impute(data, 10, rng))


def lose(rng, values, log_odds):
    return pd.Series(values).mask(rng.logistic(size=len(values)) < log_odds)


def linear(rng, n=300):
    """40% of a predictor is missing, mostly where the response is high."""
    x = rng.normal(size=n)
    y = 1 + x + rng.normal(size=n)
    m = pooled("y ~ x", {"y": y, "x": lose(rng, x, y - 1.5)}, rng)
    return covers(m.tidy(), {"(Intercept)": 1, "x": 1})


def cells(rng, n=200):
    """Half of the response is missing, and a factor with no effect is all that predicts it."""
    g = rng.choice(list("abcd"), n)
    m = pooled("y ~ g", {"y": lose(rng, rng.normal(size=n), (g == "a") - 0.25), "g": g}, rng)
    return covers(m.tidy(), {"gb": 0}) | {"D1 test": m.drop1().frame.p_value["g"] > 0.05}


def small(rng, n=60):
    """Nine columns in 60 rows, three of them a fifth missing."""
    data = pd.DataFrame(rng.normal(size=(n, 8)), columns=list("abcdefgh"))
    data["y"] = data.a + rng.normal(size=n)
    data = data.assign(**{name: lose(rng, data[name], -1.4) for name in "aby"})
    return covers(pooled("y ~ a + b", data, rng).tidy(), {"a": 1, "b": 0})


def logistic(rng, n=300):
    """A third of a binary exposure is missing, and a fifth of its confounder."""
    z = rng.normal(size=n)
    x = 1.0 * (rng.logistic(size=n) < z)
    y = rng.logistic(size=n) < x + z / 2 - 0.5
    data = {"y": y, "x": lose(rng, x, y - 1.2), "z": lose(rng, z, -1 - y)}
    m = pooled("y ~ x + z", data, rng, "binomial")
    difference = np.mean(1 / (1 + np.exp(-0.5 - z / 2)) - 1 / (1 + np.exp(0.5 - z / 2)))
    margin = covers(m.margins("x"), {"x": difference})["x"]
    return covers(m.tidy(), {"x": 1, "z": 0.5}) | {"risk difference": margin}


def ordinal(rng, n=300):
    """A third of a nominal predictor is missing, in a proportional-odds model."""
    x, g = rng.normal(size=n), rng.choice(list("abc"), n)
    y = np.searchsorted([-1.0, 0.3, 1.5], 0.8 * x + 0.7 * (g == "b") + rng.logistic(size=n))
    m = pooled("y ~ x + g", {"y": y, "x": x, "g": lose(rng, g, y / 2 - 1.5)}, rng, "cumulative")
    kept = m.parallel_test().frame.p_value["Omnibus"] > 0.05
    return covers(m.tidy(), {"x": 0.8, "gb": 0.7}) | {"parallel test": kept}


def clustered(rng, n=400):
    """A third of a predictor is missing, in 80 clusters with intercepts of their own."""
    group = np.arange(n) // 5
    x = rng.normal(size=80)[group] + rng.normal(size=n)
    y = x / 2 + rng.normal(size=80)[group] + rng.normal(size=n)
    data = {"y": y, "x": lose(rng, x, y / 2 - 0.8), "id": pd.Categorical(group)}
    copies = gk.impute(data, 10, rng)
    m = gk.pool(gk.fit("y ~ x", copy).robust(cluster="id") for copy in copies)
    within = gk.pool(gk.fit("y ~ x | id", copy) for copy in copies)
    return covers(m.tidy(), {"x": 0.5}) | {"x, absorbed": covers(within.tidy(), {"x": 0.5})["x"]}


DESIGNS = {
    design.__name__: design for design in (linear, cells, small, logistic, ordinal, clustered)
}


def main(replicates: str = "1000", *names: str) -> None:
    for name in names or DESIGNS:
        samples = (DESIGNS[name](np.random.default_rng(seed)) for seed in range(int(replicates)))
        print(name, pd.DataFrame(samples).mean().round(3).to_dict(), flush=True)
    print(f"Monte Carlo standard error: {np.sqrt(0.05 * 0.95 / int(replicates)):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
