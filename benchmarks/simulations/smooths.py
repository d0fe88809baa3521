"""The average coverage of a smooth's 95% band, and how often its tests reject a true null at 5%.

python benchmarks/simulations/smooths.py [ROWS] [REPLICATES]
"""

import sys

import numpy as np
import pandas as pd

import glmkit as gk

CUTS = {"binomial": np.array([0.0]), "cumulative": np.array([-1.0, 0.0, 1.2])}


def truth(data: pd.DataFrame) -> np.ndarray:
    """A curve in x and a line in u. Neither z nor the season has an effect."""
    return (np.sin(2 * np.pi * data.x) + data.u - 0.5).to_numpy()


def outcomes(family: str, rows: int, seed: int) -> dict[str, float]:
    rng, cuts = np.random.default_rng(seed), CUTS[family]
    data = pd.DataFrame(rng.uniform(size=(rows, 4)), columns=["x", "u", "z", "season"])
    data["y"] = cuts.searchsorted(truth(data) + rng.logistic(size=rows))
    model = gk.fit("y ~ s(x) + s(u) + s(z) + s(season, bs = 'cc')", data, family)
    straight = model.update(". ~ . - s(u) + u")

    band = model.predict(data, "link", "confidence")
    link = truth(data) if len(cuts) == 1 else (cuts - truth(data)[:, None]).ravel()
    p_values = model.smooths.p_value
    return {
        "coverage": ((band.conf_low <= link) & (link <= band.conf_high)).mean(),
        "size, cubic": p_values["s(z)"] < 0.05,
        "size, cyclic": p_values["s(season)"] < 0.05,
        "size, against a line": gk.anova(straight, model).frame.p_value[2] < 0.05,
    }


def main(rows: int = 500, replicates: int = 1000) -> None:
    means = {
        family: pd.DataFrame(outcomes(family, rows, seed) for seed in range(replicates)).mean()
        for family in CUTS
    }
    print(pd.DataFrame(means).T.round(3))
    print(f"Monte Carlo standard error of a size: {np.sqrt(0.05 * 0.95 / replicates):.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
