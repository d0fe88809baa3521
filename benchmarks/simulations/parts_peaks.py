"""Whether a fit with several predictors ever ends below glmmTMB's, on random problems.

python benchmarks/simulations/parts_peaks.py [PROBLEMS] [FIRST_SEED]

The problems are small and often have no excess zeros or no overdispersion, so that many maxima are
on an edge or at infinity. It needs Rscript with glmmTMB.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import glmkit as gk

#: From the formulas of the zeros and of the dispersion, glmkit's family. Then glmmTMB's.
MODELS = {
    "zero-inflated poisson": (lambda z, d: gk.zero_inflated("poisson", z), "poisson()"),
    "zero-inflated negative binomial": (
        lambda z, d: gk.zero_inflated(gk.negative_binomial(theta=d), z),
        "nbinom2()",
    ),
    "zero-inflated binomial": (lambda z, d: gk.zero_inflated("binomial", z), "binomial()"),
    "zero-inflated beta-binomial": (
        lambda z, d: gk.zero_inflated(gk.beta_binomial(precision=d), z),
        "betabinomial()",
    ),
    "hurdle poisson": (lambda z, d: gk.hurdle("poisson", z), "truncated_poisson()"),
    "hurdle negative binomial": (
        lambda z, d: gk.hurdle(gk.negative_binomial(theta=d), z),
        "truncated_nbinom2()",
    ),
    "hurdle gamma": (lambda z, d: gk.hurdle(gk.gamma("log"), z), "ziGamma('log')"),
    "negative binomial": (lambda z, d: gk.negative_binomial(theta=d), "nbinom2()"),
    "beta": (lambda z, d: gk.beta(precision=d), "beta_family()"),
    "beta-binomial": (lambda z, d: gk.beta_binomial(precision=d), "betabinomial()"),
}
R = """suppressMessages(library(glmmTMB))
problems <- read.csv("problems.csv")
for (p in split(problems, seq_len(nrow(problems)))) try({
  m <- suppressWarnings(glmmTMB(
    as.formula(p$formula), read.csv(paste0(p$seed, ".csv")), eval(parse(text = p$family)),
    ziformula = as.formula(p$zero), dispformula = as.formula(p$spread), se = FALSE))
  write.csv(data.frame(
    mu = predict(m, type = "link"), zero = predict(m, type = "zprob"),
    size = predict(m, type = "disp")), paste0(p$seed, ".out"))
})"""


def problem(seed: int) -> tuple[dict, pd.DataFrame]:
    rng, name = np.random.default_rng(seed), list(MODELS)[seed % len(MODELS)]
    rows = rng.choice([30, 60, 150, 400])
    x, z, g = rng.normal(size=rows), rng.normal(size=rows), rng.choice(list("abc"), rows)
    eta = rng.uniform(-1, 2) + rng.normal(0, 0.6) * x + rng.normal() * (g == "b")
    size, trials = rng.choice([0.3, 2, 10, 1e6]), rng.integers(2, 13, rows)
    if "negative" in name or "poisson" in name:
        y = rng.poisson(rng.gamma(size, np.exp(eta) / size))
    elif "gamma" in name:
        y = rng.gamma(min(size, 50), np.exp(eta))
    else:
        mean, size = expit(eta - 1), min(size, 200) if name == "beta" else size
        y = rng.beta(3 * size * mean, 3 * size * (1 - mean)).clip(1e-12, 1 - 1e-12)
        y = y if name == "beta" else rng.binomial(trials, y)
    zero, spread = "~ 0", "~ 1"
    if name.startswith(("zero", "hurdle")):
        zero = rng.choice(["~ 1", "~ z", "~ g", "~ x + g"])
        odds = rng.choice([-30, -2, -1, 0.5]) + rng.normal() * z + rng.normal() * (g == "c")
        y = y * (rng.random(rows) > expit(odds))
    if "negative" in name or "beta" in name:
        spread = rng.choice(["~ g", "~ z"] + ["~ 1"] * (1 if zero == "~ 0" else 6))
    response = "cbind(y, n - y)" if "binomial" in name and "negative" not in name else "y"
    described = {"seed": seed, "name": name, "formula": f"{response} ~ x + g"}
    described |= {"family": MODELS[name][1], "zero": str(zero), "spread": str(spread)}
    return described, pd.DataFrame({"y": y, "n": trials, "x": x, "z": z, "g": g})


def fit(described: dict, data: pd.DataFrame) -> gk.Fit:
    spread = None if described["spread"] == "~ 1" else described["spread"]
    family = MODELS[described["name"]][0](described["zero"], spread)
    return gk.fit(described["formula"], data, family)


def rising(x: float, steps: int) -> float:
    return np.log(x + np.arange(steps)).sum()


def log_density(name: str, y: float, n: int, eta: float, size: float) -> float:
    """Before any change to the zeros, by plain sums that do not cancel when `size` is huge."""
    mu, p, q = np.exp(eta), expit(eta), expit(-eta)
    if "gamma" in name:
        return stats.gamma.logpdf(y, size**-2, scale=mu * size**2) if y else -np.inf
    if name == "beta":
        return stats.beta.logpdf(y, size * p, size * q)
    if "poisson" in name:
        return stats.poisson.logpmf(y, mu)
    if "negative" in name:
        power = y * np.log(mu / (size + mu)) - size * np.log1p(mu / size)
        return rising(size, y) - rising(1, y) + power
    if "beta" not in name:
        return stats.binom.logpmf(y, n, p)
    ways = rising(1, n) - rising(1, y) - rising(1, n - y)
    return ways + rising(size * p, y) + rising(size * q, n - y) - rising(size, n)


@np.errstate(all="ignore")
def loglik(name: str, data: pd.DataFrame, fitted: pd.DataFrame) -> float:
    """At glmmTMB's estimates. Its own value can be wrong by millions at a huge precision."""
    total = 0.0
    for y, n, eta, zero, size in zip(data.y, data.n, *fitted.to_numpy().T, strict=True):
        own, rest = log_density(name, y, n, eta, size), np.log1p(-zero)
        if "hurdle" in name:
            own = own - np.log(-np.expm1(log_density(name, 0, n, eta, size))) if y else -np.inf
        total += rest + own if y else np.logaddexp(np.log(zero), rest + own)
    return total


def glmmtmb(problems: list[tuple[dict, pd.DataFrame]]) -> pd.Series:
    found = pd.Series(np.nan, range(len(problems)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.DataFrame([each for each, _ in problems]).to_csv(folder / "problems.csv")
        for described, data in problems:
            data.to_csv(folder / f"{described['seed']}.csv")
        (folder / "fit.R").write_text(R, "utf-8")
        subprocess.run(["Rscript", "fit.R"], cwd=folder, check=True)
        for k, (described, data) in enumerate(problems):
            if (path := folder / f"{described['seed']}.out").exists():
                found[k] = loglik(described["name"], data, pd.read_csv(path, index_col=0))
    return found


def outcome(described: dict, data: pd.DataFrame) -> dict:
    try:
        model = fit(described, data)
    except gk.GlmkitError as error:
        return {"status": type(error).__name__, "loglik": np.nan}
    return {"status": model.status, "loglik": model.loglik}


def main(count: int = 400, first: int = 0) -> None:
    problems = [problem(seed) for seed in range(first, first + count)]
    table = pd.DataFrame([each | outcome(each, data) for each, data in problems])
    table["gain"] = table["loglik"] - glmmtmb(problems)
    table["ends"] = pd.cut(table["gain"], [-np.inf, -1e-4, 1e-4, np.inf], labels=["<", "=", ">"])
    print(pd.crosstab(table["name"], table["status"], margins=True))
    print(pd.crosstab(table["name"], table["ends"], margins=True))
    print(table[~(table["gain"] > -1e-4)].drop(columns=["formula", "family"]).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
