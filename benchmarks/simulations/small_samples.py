"""How often default robust and GEE tests reject a true null at the 5% level, with few clusters.

python benchmarks/simulations/small_samples.py [runs]
"""

import sys
import warnings

import numpy as np
import pandas as pd

import glmkit as gk

CLUSTERS = [6, 10, 20, 50]
MODELS = {
    "Linear": ("y", "gaussian"),
    "Logistic": ("event", "binomial"),
    "Ordinal": ("grade", "cumulative"),
}


def draw(rng, clusters):
    """Sizes from 4 to 60, a third of the clusters treated, and an intraclass correlation of 0.2."""
    id = np.repeat(
        np.arange(clusters), np.exp(rng.uniform(np.log(4), np.log(61), clusters)).astype(int)
    )
    y = 0.5 * rng.normal(size=clusters)[id] + rng.normal(size=len(id))
    x, z = rng.normal(size=(2, clusters))[:, id] + rng.normal(size=(2, len(id)))
    grade = np.digitize(y, [-0.6, 0, 0.6])
    return {"id": id, "arm": id % 3 == 0, "x": x, "z": z, "y": y, "event": y > 0.3, "grade": grade}


def p_values(fit):
    """Of the treatment, of a covariate, and of both covariates together."""
    singles = fit.tidy().p_value[["armTRUE", "x"]]
    return [*singles, fit.hypothesis("x = 0", "z = 0").frame.p_value["Joint"]]


def one_run(data):
    found = {}
    for name, (response, family) in MODELS.items():
        formula = f"{response} ~ arm + x + z"
        found[name] = lambda f=formula, k=family: gk.fit(f, data, k).robust(cluster="id")
        if family != "cumulative":
            found[f"{name} GEE"] = lambda f=formula, k=family: gk.fit(
                f, data, k, correlation=gk.exchangeable("id")
            )
    return {name: attempt(make) for name, make in found.items()}


def attempt(make):
    try:
        return p_values(make())
    except gk.GlmkitError:
        return [np.nan] * 3


def main(runs):
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    rows = {}
    for clusters in CLUSTERS:
        results = [
            one_run(draw(np.random.default_rng([clusters, k]), clusters)) for k in range(runs)
        ]
        for name in results[0]:
            p = np.array([result[name] for result in results])
            answered = ~np.isnan(p)
            sizes = (p < 0.05).sum(axis=0) / np.maximum(answered.sum(axis=0), 1)
            rows[name, clusters] = [*sizes, 1 - answered.mean()]
    table = 100 * pd.DataFrame(rows, ["treatment", "covariate", "joint", "no test"]).T.sort_index()
    print(table.round(1).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
