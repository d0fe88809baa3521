"""Times one Python package on one job. `runner.py` describes the job and the exchange.

Each function below imports its package and returns the work to time, which gives names,
estimates and standard errors.
"""

import gc
import json
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import pandas as pd


def glmkit(job, frame):
    import glmkit as gk

    slopes = job["slopes"]
    formula = {
        "weibull": f"Surv(time, status) ~ {slopes}",
        "conditional": f"y ~ {slopes} + strata(set)",
        "absorbed": f"y ~ {slopes} | id + period",
    }.get(job["model"], f"y ~ {slopes}")
    family = {
        "gamma": gk.gamma("log"),
        "nonparallel": gk.cumulative(parallel=False),
        "conditional": "binomial",
        "gee": "binomial",
        "absorbed": "poisson",
    }.get(job["model"], job["model"])
    options = {"correlation": gk.exchangeable("id")} if job["model"] == "gee" else {}

    def work():
        m = gk.fit(formula, frame, family=family, **options)
        return m.coef.index, m.coef, m.se

    return work


def glum(job, frame):
    from glum import GeneralizedLinearRegressor

    def work():
        m = GeneralizedLinearRegressor(
            formula=f"y ~ {job['slopes']}",
            family=job["model"],
            alpha=0,
            drop_first=True,
            gradient_tol=1e-7,
            robust=False,
        ).fit(frame, store_covariance_matrix=True)
        return m.feature_names_, m.coef_, np.sqrt(np.diag(m.covariance_matrix_))[1:]

    return work


def sklearn(job, frame):
    from sklearn.linear_model import GammaRegressor, LogisticRegression

    options = {"solver": "newton-cholesky", "tol": 1e-8}

    def work():
        x = pd.get_dummies(frame.drop(columns="y"), prefix_sep="", drop_first=True, dtype=float)
        if job["model"] == "gamma":
            return x.columns, GammaRegressor(alpha=0, **options).fit(x, frame.y).coef_, None
        m = LogisticRegression(C=np.inf, **options).fit(x, frame.y)
        if job["model"] == "binomial":
            return x.columns, m.coef_[0], None
        names = [f"{name}[{k}]" for k in m.classes_[1:] for name in x.columns]
        return names, (m.coef_[1:] - m.coef_[0]).ravel(), None

    return work


def rustystats(job, frame):
    import polars as pl
    import rustystats as rs

    data = pl.from_pandas(frame)
    terms = {
        name: {"type": "categorical" if name in job["levels"] else "linear"}
        for name in frame.columns.drop("y")
    }
    options = {"family": job["model"]}
    if job["model"] == "negative_binomial":
        options = {"family": "negbinomial", "theta": "estimate"}

    def work():
        m = rs.glm_dict("y", terms, data, **options).fit()
        return m.feature_names, m.params, m.bse()

    return work


def statsmodels(job, frame):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    formula, binomial = f"y ~ {job['slopes']}", sm.families.Binomial()

    def work():
        match job["model"]:
            case "binomial":
                m = smf.glm(formula, frame, family=binomial).fit()
            case "negative_binomial":
                m = smf.negativebinomial(formula, frame).fit(method="newton", disp=False)
            case "gee":
                structure = sm.cov_struct.Exchangeable()
                m = smf.gee(formula, "id", frame, family=binomial, cov_struct=structure).fit()
            case "multinomial":
                m = smf.mnlogit(formula, frame).fit(disp=False)
                names = [f"{name}[{k + 2}]" for name in m.params.index for k in m.params.columns]
                return names, np.ravel(m.params), np.ravel(m.bse)
        return m.params.index, m.params, m.bse

    return work


PACKAGES = {
    "glmkit": (glmkit, "glmkit"),
    "glum": (glum, "glum"),
    "sklearn": (sklearn, "scikit-learn"),
    "rustystats": (rustystats, "rustystats"),
    "statsmodels": (statsmodels, "statsmodels"),
}


def read_frame(job):
    columns = {}
    with Path(job["data"]).open("rb") as file:
        for name in job["columns"]:
            values = np.fromfile(file, np.float64, job["rows"])
            if name in job["levels"]:
                values = pd.Categorical.from_codes(values.astype(int), job["levels"][name])
            columns[name] = values.astype(int) if name in job["integers"] else values
    return pd.DataFrame(columns)


def tell(message):
    print("@" + json.dumps(message), flush=True)
    sys.stdin.readline()


def main(path, package):
    job = json.loads(Path(path).read_text())
    prepare, distribution = PACKAGES[package]
    try:
        label = f"{distribution} {version(distribution)}"
    except PackageNotFoundError:
        return tell({"missing": True})
    work = prepare(job, read_frame(job))
    tell({"version": label})

    seconds = []
    while len(seconds) < job["runs"] and sum(seconds) < job["budget"]:
        gc.collect()
        start = time.perf_counter()
        for _ in range(job["repeats"]):
            names, estimates, errors = work()
        seconds.append(time.perf_counter() - start)
    tell(
        {
            "seconds": min(seconds) / job["repeats"],
            "names": list(names),
            "estimates": np.asarray(estimates).tolist(),
            "errors": None if errors is None else np.asarray(errors).tolist(),
        }
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
