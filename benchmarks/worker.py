"""Times one Python package on one job. `runner.py` describes the job and the exchange.

Each function below imports its package and returns the work to time, which gives names,
estimates and standard errors. A job with members has their calls, from `members.toml`.
"""

import ctypes
import gc
import json
import platform
import sys
import time
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import pandas as pd

#: glmkit with the approximation that the peers use for random effects, to check them against.
LAPLACE = "glmkit, Laplace"
COMPARED_ROWS = 50
#: What the calls of members may use.
IMPORTS = {
    "glmkit": "import glmkit as gk, matplotlib.figure, scipy.stats",
    "statsmodels": "import statsmodels.formula.api as smf",
}


def survival_formula(job):
    return f"Surv({'entry, ' * ('entry' in job['columns'])}time, status) ~ {job['slopes']}"


def glmkit(job, frame, **options):
    import glmkit as gk

    slopes = job["slopes"]
    formula = {
        **dict.fromkeys(["weibull", "cox", "late_entry"], survival_formula(job)),
        "conditional": f"y ~ {slopes} + strata(set)",
        "absorbed": f"y ~ {slopes} | id + period",
    }.get(job["model"], f"y ~ {slopes}{job['random']}")
    family = {
        "gamma": gk.gamma("log"),
        "zero_inflated": gk.zero_inflated("negative_binomial", "~ x0 + x1 + x2"),
        "probit": gk.binomial("probit"),
        "nonparallel": gk.cumulative(parallel=False),
        "late_entry": "cox",
        "conditional": "binomial",
        "gee": "binomial",
        "absorbed": "poisson",
    }.get(job["model"], job["model"])
    options |= {"correlation": gk.exchangeable("id")} if job["model"] == "gee" else {}
    if "w" in job["columns"]:
        options["weights"] = "w"

    def fit():
        return gk.fit(formula, frame, family=family, **options)

    def work():
        m = fit()
        coef = m.coef
        found = coef.index, coef, m.se
        return partial(with_curves, m, *found) if job["smooths"] else found

    def with_curves(m, names, coef, se):
        """Packages differ in their bases, so curves are compared at some rows, and untimed."""
        link = m.predict(frame.head(COMPARED_ROWS), "link", "confidence")
        rows = [f"x0 row {k + 1}" for k in range(COMPARED_ROWS)]
        return [*names, *rows], [*coef, *link.estimate], [*se, *link.std_error]

    return work


def glum(job, frame):
    from glum import GeneralizedLinearRegressor

    def work():
        # glum takes no missing values, and its formulas fail on the categories of Polars 2.
        data = frame.dropna() if job.get("input") == "missing values" else frame
        data = data.to_pandas() if job.get("input") == "Polars" else data
        weights = data["w"] if "w" in job["columns"] else None
        m = GeneralizedLinearRegressor(
            formula=f"y ~ {job['slopes']}",
            family=job["model"],
            alpha=0,
            drop_first=True,
            gradient_tol=1e-7,
            robust=False,
        ).fit(data, sample_weight=weights, store_covariance_matrix=True)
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
    from statsmodels.othermod.betareg import BetaModel

    formula, binomial = f"y ~ {job['slopes']}", sm.families.Binomial()

    def columns():
        x = pd.get_dummies(frame.drop(columns="y"), prefix_sep="", drop_first=True, dtype=float)
        return sm.add_constant(x)

    def work():
        match job["model"]:
            case "beta":
                m = BetaModel(frame.y, columns()).fit(disp=False)
            case "zero_inflated":
                x = columns()
                model = sm.ZeroInflatedNegativeBinomialP(frame.y, x, x[["const", "x0", "x1", "x2"]])
                # Its default of 35 iterations stops short of the maximum.
                m = model.fit(maxiter=500, disp=False)
                return (
                    m.params.index.str.replace(r"inflate_(.*)", r"\1[zero]", regex=True),
                    m.params,
                    m.bse,
                )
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


def glmm(job, frame):
    import glmm

    def work():
        m = glmm.fit(frame, f"y ~ {job['slopes']}{job['random']}", job["model"])
        return m.names, m.beta, m.se

    return work


def gpboost(job, frame, params=None):
    from gpboost import GPModel

    def work():
        codes = np.column_stack([frame[name].cat.codes for name in frame.filter(regex="^g")])
        x = pd.get_dummies(frame.filter(regex="^[xf]"), prefix_sep="", drop_first=True, dtype=float)
        m = GPModel(group_data=codes, likelihood="bernoulli_logit")
        table = m.fit(frame.y, x.assign(one=1.0), params=params).get_coef(std_err=True)
        return table.columns, *table.to_numpy()

    return work


def lifelines(job, frame):
    from lifelines import CoxPHFitter

    def work():
        m = CoxPHFitter().fit(frame, "time", "status", formula=job["slopes"])
        return m.params_.index, m.params_, m.standard_errors_

    return work


def survival_rust(job, frame):
    import survival

    def work():
        m = survival.coxph(survival_formula(job), frame)
        return survival.coef_names(m), survival.coef(m), np.sqrt(np.diag(survival.vcov(m)))

    return work


PACKAGES = {
    LAPLACE: (partial(glmkit, quadrature=1), "glmkit"),
    "glmm": (glmm, "glmm"),
    "gpboost": (gpboost, "gpboost"),
    "gpboost, converged": (partial(gpboost, params={"delta_rel_conv": 1e-9}), "gpboost"),
    "glmkit": (glmkit, "glmkit"),
    "lifelines": (lifelines, "lifelines"),
    "survival-rust": (survival_rust, "survival"),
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
    frame = pd.DataFrame(columns)
    if job.get("input") == "text columns":
        return frame.astype(dict.fromkeys(job["levels"], "str"))
    if job.get("input") == "Polars":
        import polars as pl

        enums = {name: pl.Enum(levels) for name, levels in job["levels"].items()}
        return pl.from_pandas(frame).cast(enums)
    return frame


def release_freed_memory():
    """Or the work would reuse what loading freed, and its peak would seem lower than it is."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def tell(message):
    print("@" + json.dumps(message), flush=True)
    sys.stdin.readline()


def best_time(job, work):
    """The least time taken by the work, and its result."""
    seconds = []
    while len(seconds) < job["runs"] and sum(seconds) < job["budget"]:
        gc.collect()
        start = time.perf_counter()
        for _ in range(job["repeats"]):
            result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds) / job["repeats"], result


def time_members(job, frame, package):
    """Each member's least time, and its result if that is one number."""
    names = {"d": frame, "f": job["formula"], "B": job["replicates"]}
    names["folder"] = Path(job["data"]).parent
    exec(IMPORTS[package], names)
    exec(job["before"], names)
    found = {}
    for member, call in job["members"].items():
        code, seconds, first = compile(call, member, "eval"), [], time.perf_counter()
        while time.perf_counter() - first < job["budget"] / (10 if seconds[2:] else 1):
            # Results are cached, so each run has a fit of its own.
            if member != "fit":
                names["m"] = eval(job["members"].get("fit", "m"), names)
            start = time.perf_counter()
            result = eval(code, names)
            seconds.append(time.perf_counter() - start)
        found[member] = [min(seconds), result if isinstance(result, float) else None]
    return found


def main(path, package):
    job = json.loads(Path(path).read_text())
    prepare, distribution = PACKAGES[package]
    try:
        label = f"{distribution} {version(distribution)}"
    except PackageNotFoundError:
        return tell({"missing": True})
    if "members" in job:
        tell({"version": label})
        return tell({"members": time_members(job, read_frame(job), package)})
    work = prepare(job, read_frame(job))
    release_freed_memory()
    tell({"version": label})

    seconds, result = best_time(job, work)
    names, estimates, errors = result() if callable(result) else result
    tell(
        {
            "seconds": seconds,
            "names": list(names),
            "estimates": np.asarray(estimates).tolist(),
            "errors": None if errors is None else np.asarray(errors).tolist(),
        }
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
