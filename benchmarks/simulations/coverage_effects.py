"""How often nominal 95% intervals cover the truth: margins, means and predictions.

Run from the project's root: python benchmarks/simulations/coverage_effects.py [replicates]
"""

import sys
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import expit

import glmkit as gk

CUTS = np.array([-1.0, 0.3, 1.5])


def covers(table, truth):
    return ((table.conf_low <= truth) & (truth <= table.conf_high)).mean()


def effects(rng, n=400):
    """The truth is the average over the rows drawn, on which the intervals are conditional."""
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(2, size=n)})
    x, z = d.x.to_numpy(), d.z.to_numpy()

    def eta(z):
        return 0.8 * x - 0.2 * x**2 + 0.6 * z + 0.3 * x * z

    latent, rate = eta(z) + rng.logistic(size=n), 0.8 - 0.4 * x + 0.3 * z
    d["event"], d["grade"] = latent > 0, np.digitize(latent, CUTS)
    m, p = gk.fit("event ~ x * z + I(x^2)", d, "binomial"), expit(eta(z))
    risks = np.array([expit(eta(value)).mean() for value in (0, 1)])
    yield "logistic margin", covers(m.margins("x"), (p * (1 - p) * rate).mean())
    yield "risks", covers(m.means("z"), risks)
    yield "risk difference", covers(m.margins("z"), risks[1] - risks[0])
    yield "risk ratio", covers(m.means("z", contrast="ratio"), risks[1] / risks[0])
    yield "logistic confidence band", covers(m.predict(interval="confidence"), p)
    m, below = gk.fit("grade ~ x * z + I(x^2)", d, "cumulative"), expit(CUTS[:, None] - eta(z))
    falls = (below * (1 - below) * rate).mean(axis=1)
    yield "ordinal margins", covers(m.margins("x"), -np.diff(falls, prepend=0, append=0))
    shares = np.diff(below, axis=0, prepend=0, append=1).T.ravel()
    yield "ordinal confidence band", covers(m.predict(interval="confidence"), shares)


def new_observations(rng, n=60):
    x = rng.normal(size=2 * n)
    mean = np.exp(2 + 0.4 * x)
    for name, formula, family, y in [
        ("gaussian", "y ~ x", "gaussian", x + rng.normal(size=2 * n)),
        ("gamma", "y ~ x", gk.gamma("log"), rng.gamma(3, mean / 3)),
        ("poisson", "y ~ x", "poisson", rng.poisson(mean)),
        ("weibull", "Surv(y, y > 0) ~ x", "weibull", mean * rng.weibull(1.5, 2 * n)),
    ]:
        m = gk.fit(formula, {"x": x[:n], "y": y[:n]}, family)
        yield f"{name} prediction", covers(m.predict({"x": x[n:]}, interval="prediction"), y[n:])


def main(replicates=1000):
    rng, results = np.random.default_rng(2024), defaultdict(list)
    for _ in range(replicates):
        for study in (effects, new_observations):
            for name, covered in study(rng):
                results[name].append(covered)
    for name, covered in results.items():
        error = np.std(covered) / np.sqrt(replicates)
        print(f"{name:34} {np.mean(covered):6.1%} ± {error:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
