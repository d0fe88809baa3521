"""How often a mixed model's default 95% intervals cover the truth, with 10, 30 and 100 groups.

Groups have 8 rows and a standard deviation of 0.8. `within` varies by row, and `between` is 1 in
half the groups. "joint" is the Wald test of both slopes' true values. "mean" and "margin" are the
average at `between` = 1, and its difference from that at 0: of the top category, if there are
several. "group" is each group's own predictor.

    python benchmarks/simulations/coverage_mixed.py [replicates] [family ...]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit, roots_hermitenorm

import glmkit as gk

SD = "sd((Intercept)|g)"
TRUTH = pd.Series({"within": 0.5, "between": 0.5, SD: 0.8})
NODES, WEIGHTS = roots_hermitenorm(40)
#: How each family's responses are drawn, and their mean.
FAMILIES = {
    "gaussian": (lambda eta, rng: rng.normal(eta), lambda eta: eta),
    "binomial": (lambda eta, rng: 1 * (rng.logistic(eta) > 0), expit),
    "poisson": (lambda eta, rng: rng.poisson(np.exp(eta)), np.exp),
    "cumulative": (
        lambda eta, rng: np.digitize(rng.logistic(eta), [-1, 0, 1.5]),
        lambda eta: expit(eta - 1.5),
    ),
}


def covered(family: str, groups: int, rng: np.random.Generator) -> dict[str, float]:
    draw, mean = FAMILIES[family]
    g = np.arange(groups).repeat(8)
    data = pd.DataFrame({"g": g, "within": rng.normal(size=len(g)), "between": g % 2})
    within = 0.5 * data.within.to_numpy()
    eta = within + 0.5 * (g % 2) + rng.normal(0, TRUTH[SD], groups)[g]
    m = gk.fit("y ~ within + between + (1 | g)", data.assign(y=draw(eta, rng)), family)
    lower, upper = (
        np.average(mean(within[:, None] + shift + TRUTH[SD] * NODES).mean(axis=0), weights=WEIGHTS)
        for shift in (0, 0.5)
    )
    wald, profile = m.tidy(), m.confint(terms=TRUTH.index)
    checks = {f"tidy {name}": (wald.loc[name], TRUTH[name]) for name in TRUTH.index[:2]}
    checks |= {f"confint {name}": (profile.loc[name], TRUTH[name]) for name in TRUTH.index}
    checks["mean"] = m.means("between").iloc[-1], upper
    checks["margin"] = m.margins("between").iloc[-1], upper - lower
    if family != "cumulative":
        checks["group"] = m.predict(data[::8], "link", "confidence"), eta[::8]
    found = {
        name: np.mean((limits.conf_low <= truth) & (truth <= limits.conf_high))
        for name, (limits, truth) in checks.items()
    }
    joint = m.hypothesis(["within = 0.5", "between = 0.5"]).frame.p_value.iloc[-1]
    return found | {"joint": joint > 0.05}


def main(replicates: int, families: list[str]) -> None:
    for family in families:
        rows = {}
        for groups in (10, 30, 100):
            rng = np.random.default_rng([groups, list(FAMILIES).index(family)])
            draws = [covered(family, groups, rng) for _ in range(replicates)]
            rows[family, groups] = 100 * pd.DataFrame(draws).mean()
        print(pd.DataFrame(rows).T.round(1).to_string(), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300, sys.argv[2:] or list(FAMILIES))
