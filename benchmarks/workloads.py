"""The workloads: seeded data, the model to fit, the peers to time and the speed-up to reach."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

GROUP_SIZE = 5  # rows in a matched set or a cluster
PERIODS = 20  # rows for each unit of a panel


@dataclass(frozen=True)
class Workload:
    model: str
    rows: int
    covariates: int
    factor_levels: tuple[int, ...]
    peers: tuple[str, ...]  # the fastest comes first
    target: float
    categories: int = 0
    groups: tuple[int, ...] = ()  # the levels of each grouping with a random intercept
    random_slope: bool = False  # of x1, in the first grouping
    smooths: int = 0  # how many of the covariates enter as s(x)

    @property
    def groupings(self) -> list[str]:
        return [f"g{j}" for j in range(len(self.groups))]

    @property
    def random_terms(self) -> str:
        effects = ["1 + x1" if self.random_slope else "1", "1"]
        return "".join(f" + ({effects[j > 0]} | g{j})" for j in range(len(self.groups)))

    @property
    def numeric(self) -> list[str]:
        return [f"x{j}" for j in range(self.covariates)]

    @property
    def slopes(self) -> str:
        curved = [f"s({name}, bs = 'cr')" for name in self.numeric[: self.smooths]]
        return " + ".join(curved + self.numeric[self.smooths :] + self.factors)

    @property
    def factors(self) -> list[str]:
        return [f"f{j}" for j in range(len(self.factor_levels))]


def _mixed(
    model: str, rows: int, groups: tuple[int, ...], peers: str, target: float, slope: bool = False
) -> Workload:
    covariates = 8 if rows > 200 else 2
    return Workload(model, rows, covariates, (4,), tuple(peers.split()), target, 5, groups, slope)


WORKLOADS = {
    "linear": Workload("gaussian", 10**6, 20, (10, 50), ("glum", "fixest", "rustystats", "lm"), 10),
    "logistic": Workload(
        "binomial", 10**6, 20, (10, 50), ("glum", "rustystats", "statsmodels", "glm"), 10
    ),
    "logistic_wide": Workload("binomial", 200_000, 200, (), ("sklearn", "glum", "statsmodels"), 6),
    "poisson_factors": Workload(
        "poisson", 10**6, 4, (5, 8, 12, 22, 60, 200), ("glum", "rustystats"), 10
    ),
    "poisson_table": Workload(
        "poisson", 2 * 10**6, 0, (2, 4, 6, 10, 12), ("glum", "fixest", "rustystats"), 25
    ),
    "gamma": Workload("gamma", 10**6, 10, (10, 30), ("glum", "sklearn", "rustystats"), 10),
    "negative_binomial": Workload(
        "negative_binomial", 500_000, 10, (10,), ("rustystats", "statsmodels", "fixest", "MASS"), 10
    ),
    "ordinal": Workload("cumulative", 10**6, 10, (10,), ("rms", "ordinal"), 50, categories=5),
    "ordinal_nonparallel": Workload("nonparallel", 200_000, 10, (5,), ("ordinal",), 40, 5),
    "ordinal_many_levels": Workload("cumulative", 100_000, 10, (5,), ("rms",), 10, 2000),
    "multinomial": Workload("multinomial", 200_000, 10, (10,), ("sklearn", "statsmodels"), 10, 5),
    "small_logistic": Workload("binomial", 200, 3, (3,), ("glm", "statsmodels", "glum"), 1),
    "small_ordinal": Workload("cumulative", 200, 3, (3,), ("ordinal", "MASS"), 2, categories=4),
    "zero_inflated": Workload(
        "zero_inflated", 200_000, 8, (4,), ("statsmodels", "pscl", "glmmTMB"), 20
    ),
    "beta": Workload("beta", 200_000, 8, (4,), ("statsmodels", "betareg", "glmmTMB"), 4),
    "weibull": Workload("weibull", 500_000, 10, (10,), ("survival",), 2),
    "cox": Workload("cox", 10**6, 10, (4,), ("lifelines", "survival-rust", "survival"), 5),
    "cox_late_entry": Workload("late_entry", 500_000, 10, (4,), ("survival-rust", "survival"), 10),
    "conditional_logistic": Workload("conditional", 500_000, 10, (), ("survival",), 2),
    "gee": Workload("gee", 500_000, 5, (), ("geepack", "statsmodels"), 2),
    "absorbed_poisson": Workload("absorbed", 10**6, 5, (), ("fixest",), 5),
    "smooth_logistic": Workload("binomial", 500_000, 8, (4,), ("bam",), 3, smooths=4),
    "small_smooth": Workload("binomial", 200, 3, (3,), ("gam",), 1, smooths=2),
    "mixed_linear": _mixed("gaussian", 500_000, (20_000,), "glmm lme4", 2, slope=True),
    "mixed_linear_crossed": _mixed("gaussian", 200_000, (5_000, 800), "glmm lme4", 2),
    "mixed_logistic": _mixed("binomial", 200_000, (10_000,), "gpboost glmm glmmTMB", 3),
    "mixed_poisson_slopes": _mixed("poisson", 100_000, (4_000,), "glmm glmmTMB", 5, slope=True),
    "mixed_logistic_crossed": _mixed("binomial", 100_000, (2_000, 300), "glmm gpboost", 2),
    "mixed_ordinal": _mixed("cumulative", 20_000, (1_000,), "ordinal", 200),
    "small_mixed_linear": _mixed("gaussian", 200, (20,), "lme4 glmm", 2, slope=True),
    "small_mixed_ordinal": _mixed("cumulative", 200, (20,), "ordinal", 5),
}


def generate(workload: Workload, scale: float = 1, seed: int = 1) -> pd.DataFrame:
    """A workload's data, with `scale` times its rows. The small workloads do not shrink."""
    rng = np.random.default_rng(seed)
    n = max(200, round(workload.rows * scale / PERIODS) * PERIODS)

    # Covariates correlate at 0.2, and factors have a few common levels and many rare ones.
    z = rng.normal(size=(workload.covariates, n)) + rng.normal(scale=0.5, size=n)
    frame = pd.DataFrame(z.T, columns=workload.numeric, copy=True)
    for name in workload.numeric[::4]:
        frame[name] = frame[name] * 10 + 50
    spread = (workload.covariates + len(workload.factor_levels)) ** -0.5
    terms = list(z.clip(-3, 3) * rng.normal(scale=spread, size=(len(z), 1)))
    for name, size in zip(workload.factors, workload.factor_levels, strict=True):
        frequency = np.arange(1, size + 1) ** -0.5
        codes = rng.choice(size, size=n, p=frequency / frequency.sum())
        frame[name] = pd.Categorical.from_codes(codes, [f"l{k:04}" for k in range(size)])
        terms.append(rng.normal(scale=spread, size=size)[codes])
    terms += [0.6 * np.sin((1 + j / 2) * z[j]) for j in range(workload.smooths)]
    # Groups differ in size, and those of two groupings cross at random.
    for j, (name, levels) in enumerate(zip(workload.groupings, workload.groups, strict=True)):
        size = max(round(levels * n / workload.rows), 5)
        codes = rng.choice(size, size=n, p=rng.dirichlet(np.full(size, 3)))
        groups = pd.Categorical.from_codes(codes, [f"g{k:06}" for k in range(size)])
        frame[name], effects = groups.remove_unused_categories(), rng.normal(0, 1 / (j + 1), size)
        terms.append(effects[codes])
        if workload.random_slope and not j:
            terms.append(rng.normal(effects / 5, 0.4)[codes] * z[1] / z[1].std())

    return pd.concat([pd.DataFrame(_outcome(workload, np.array(terms), rng)), frame], axis=1)


def _outcome(
    workload: Workload, terms: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The response and any grouping columns, given each term's effect on each row."""
    eta = terms.sum(axis=0)
    n, mu = eta.size, np.exp(eta / 2)
    group = np.arange(n) // GROUP_SIZE
    match workload.model:
        case "gaussian":
            return {"y": rng.normal(eta)}
        case "binomial":
            return {"y": (rng.logistic(eta) > 0.5) * 1}
        case "poisson":
            return {"y": rng.poisson(mu / 2)}
        case "gamma":
            return {"y": rng.gamma(shape=2, scale=mu / 2)}
        case "negative_binomial":
            return {"y": rng.negative_binomial(1.5, 1.5 / (1.5 + 2 * mu))}
        case "cumulative" | "nonparallel":
            rank = rng.logistic(eta).argsort().argsort()
            return {"y": 1 + rank * workload.categories // n}
        case "multinomial":
            loadings = rng.normal(scale=0.7, size=(workload.categories, len(terms)))
            return {"y": 1 + rng.gumbel(loadings @ terms).argmax(axis=0)}
        case "weibull":
            event, censoring = mu * rng.weibull(1.5, n), rng.exponential(3, n)
            return {"time": np.minimum(event, censoring), "status": (event <= censoring) * 1}
        case "cox" | "late_entry":
            # Whole days, so that many events are tied.
            event, censoring = rng.exponential(1500 / mu), rng.uniform(200, 3000, n)
            entry = {"entry": rng.integers(300, size=n)} if workload.model == "late_entry" else {}
            time = entry.get("entry", 0) + np.ceil(np.minimum(event, censoring))
            return {**entry, "time": time, "status": (event <= censoring) * 1}
        case "conditional":
            utility = rng.gumbel(eta).reshape(-1, GROUP_SIZE)
            return {"y": (utility == utility.max(axis=1, keepdims=True)).ravel() * 1, "set": group}
        case "zero_inflated":
            counts = rng.negative_binomial(1.5, 1.5 / (1.5 + 3 * mu))
            return {"y": counts * (rng.logistic(2 * terms[1]) < 1)}
        case "beta":
            mean = 1 / (1 + np.exp(-0.4 * eta))
            return {"y": rng.beta(12 * mean, 12 * (1 - mean))}
        case "gee":
            frailty = rng.normal(size=n // GROUP_SIZE)[group]
            return {"y": (rng.logistic(eta + frailty) > 0.5) * 1, "id": group}
        case "absorbed":
            unit, period = np.divmod(np.arange(n), PERIODS)
            level = rng.normal(0, 0.5, n // PERIODS)[unit] + rng.normal(0, 0.2, PERIODS)[period]
            return {"y": rng.poisson(mu * np.exp(level)), "id": unit, "period": period}
    raise ValueError(f"Unknown model {workload.model!r}")
