"""How often a mixed model's default 95% intervals cover the truth, with 10, 30 and 100 groups.

Groups have 8 rows and a standard deviation of 0.8. `within` varies by row, and `between` is 1 in
half the groups.

    python benchmarks/simulations/coverage_mixed.py [replicates]
"""

import sys

import numpy as np
import pandas as pd

import glmkit as gk

SD = "sd((Intercept)|g)"
TRUTH = pd.Series({"within": 0.5, "between": 0.5, SD: 0.8})
RESPONSES = {
    "gaussian": lambda eta, rng: rng.normal(eta),
    "binomial": lambda eta, rng: 1 * (rng.logistic(eta) > 0),
    "poisson": lambda eta, rng: rng.poisson(np.exp(eta)),
    "cumulative": lambda eta, rng: np.digitize(rng.logistic(eta), [-1, 0, 1.5]),
}


def covered(family: str, groups: int, rng: np.random.Generator) -> pd.Series:
    g = np.arange(groups).repeat(8)
    data = {"g": g, "within": rng.normal(size=len(g)), "between": g % 2}
    eta = 0.5 * data["within"] + 0.5 * data["between"] + rng.normal(0, TRUTH[SD], groups)[g]
    m = gk.fit("y ~ within + between + (1 | g)", data | {"y": RESPONSES[family](eta, rng)}, family)
    limits = {"tidy": m.tidy(terms=TRUTH.index[:2]), "confint": m.confint(terms=TRUTH.index)}
    table = pd.concat(limits)
    truth = TRUTH[table.index.get_level_values(1)].to_numpy()
    return (table.conf_low <= truth) & (truth <= table.conf_high)


def main(replicates: int) -> None:
    rows = {}
    for family in RESPONSES:
        for groups in (10, 30, 100):
            rng = np.random.default_rng(groups)
            draws = [covered(family, groups, rng) for _ in range(replicates)]
            rows[family, groups] = 100 * pd.DataFrame(draws).mean()
    print(pd.DataFrame(rows).T.round(1).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
