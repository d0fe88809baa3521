"""Writes files/release_0.1.0.pickle. Run it from this folder, with release 0.1.0 installed.

Use the oldest pandas and SciPy allowed, so that the tests read the file across their releases.
"""

import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import glmkit as gk

TERMS = [
    "ns(x, 2) + bs(id, 4) + poly(count, 2) + poly(grade, 2, raw = TRUE) + scale(g)",
    "cut(x, 3) + I(!(id %in% 2:5)) + log(count + 1, base = 2) + as.integer(3 * x)",
    "interaction(g, event) + relevel(factor(grade), '1') + paste(id > 3, count > 0)",
    "factor(g, labels = c('a', 'b', 'c')) + as.numeric(factor(id)) + poly(x, count, degree = 2)",
    "droplevels(addNA(factor(g, exclude = 1))) + as.character(grade) + cbind(x, id)[, 2]",
]


def predicted(m, data):
    return m.predict(data.head(6)).to_numpy().tolist() if not m._model.spec.strata else None


if __name__ == "__main__":
    rng, row = np.random.default_rng(0), np.arange(48)
    x = rng.normal(size=48)
    latent = x + rng.logistic(size=48)
    data = pd.DataFrame(
        {
            "x": x,
            "g": row % 3,
            "id": row // 4,
            "event": 1 * (latent > 0),
            "grade": np.digitize(latent, [-1, 1]),
            "count": rng.poisson(rng.gamma(2, np.exp(x / 2))),
            "time": rng.exponential(np.exp(x)),
        }
    )
    labels = pd.Categorical.from_codes(1 - data.event, pd.Index(["yes", "no"], dtype=object))
    parts = dd.from_pandas(data, npartitions=2)
    gee = gk.fit("event ~ x", data, "binomial", correlation=gk.exchangeable("id"))
    fits = {
        "fractional weights": gk.fit("event ~ x", data, "binomial", weights=1.1 + row % 3 / 2),
        "event last": gk.fit("said ~ x", data.assign(said=labels), "binomial"),
        "scale": gk.fit("grade ~ poly(x, 2)", data, gk.cumulative("probit", scale="~ factor(g)")),
        "robust": gk.fit("count ~ x", data, "poisson", offset="log(time)").robust(),
        "cluster array": gk.fit("count ~ x", data, "poisson").robust(cluster=row // 4),
        "cluster sum": gk.fit("count ~ x", data, "poisson").robust(cluster="id + g"),
        "absorbed": gk.fit("time ~ x | id", data),
        "nested HC1": gk.fit("time ~ x | id", data).robust("HC1", cluster="id"),
        "weighted ordinal": gk.fit("grade ~ x", data, "cumulative", weights="1.1 + g / 2"),
        "weighted counts": gk.fit("count ~ x", data, "poisson", weights="time").robust("HC1"),
        "absorbed gamma": gk.fit("time ~ x | id", data, gk.gamma("log")),
        "strata": gk.fit("event ~ x + strata(id)", data, "binomial"),
        "firth": gk.fit("event ~ x", data, "binomial", method="firth"),
        "gee": gee,
        "gee corrected": gee.robust("HC3"),
        "dask": gk.fit("time ~ x + I(2 * x) + factor(g)", parts),
        "dask ordinal": gk.fit("grade ~ x", parts, "cumulative").robust(cluster="id"),
        "dask survival": gk.fit("Surv(time, event) ~ x", parts, "weibull"),
        "dask separated": gk.fit("I(event * (g > 0)) ~ x + factor(g)", parts, "binomial"),
        "dask scale": gk.fit("grade ~ x + offset(g)", parts, gk.cumulative(scale="~ time")),
        "dask env": gk.fit("count ~ most(x, 0.5)", parts, "poisson", env={"most": np.maximum}),
        **{f"dask {terms}": gk.fit(f"time ~ {terms}", parts) for terms in TERMS},
    }
    recorded = {
        name: (m, m.coef.to_dict(), m.vcov.to_numpy().tolist(), m.aic, predicted(m, data))
        for name, m in fits.items()
    }
    Path("files/release_0.1.0.pickle").write_bytes(
        pickle.dumps((recorded, data.head(6).to_dict("list")))
    )
