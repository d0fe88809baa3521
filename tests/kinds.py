"""A fit of every family and of every special kind, and the members that each refuses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from variants import VARIANTS, ordinary_data

import glmkit as gk
from glmkit.families import FAMILIES


def prepared(data):
    return data.assign(
        id=np.arange(len(data)) // 8,
        half=np.arange(len(data)) % 2,
        entry=lambda d: d.amount * d.low / 8,
        twice=lambda d: 2 * d.x,
        steady=lambda d: 3 + d.event,
        never_in_c=lambda d: d.event * (d.g != "c"),
        top_in_c=lambda d: d.grade.where(d.g != "c", 3),
        sure_above=lambda d: d.event.where(d.x < 0.3, 1),
    )


DATA = prepared(ordinary_data(rows=160))
DATA.index = [f"row {k // 2}" for k in range(160)]
NEW = DATA[DATA.g == "a"].head(3)
TESTS = ("lrt", "f", "score", "wald")


# The members that each kind of fit refuses. All others must answer.
def anovas(*tests):
    return {f"anova {kind} {test}" for kind in (1, 2, 3) for test in tests}


RARE = {"random_effects", "hazard_ratios", "qic", "correlation", "parallel_test", "ph_test"}
CONTINUOUS = RARE
COUNTS = RARE | anovas("f")
BINARY = COUNTS | {"predict prediction"}
QUASI = RARE | {"predict prediction", "residuals quantile", "simulate", "bootstrap parametric"}
NOMINAL = BINARY | {"residuals working"}
ORDINAL = NOMINAL - {"parallel_test"}
WALD_ONLY = anovas("lrt", "f", "score")
NO_TERMS = {"margins", "means", "vif", "contrast", "table"}
RESAMPLING = {"bootstrap case", "bootstrap parametric"}
DEPENDENT = RESAMPLING | {"simulate", "influence", "dfbetas", "goodness_of_fit"}
GROUPED = {"influence", "dfbetas", "goodness_of_fit"}
UNOBSERVABLE = {"simulate", "bootstrap parametric"}
COX = (BINARY - {"hazard_ratios", "ph_test"}) | {
    "simulate",
    "bootstrap parametric",
    "goodness_of_fit",
    "margins",
    "means",
    "residuals response",
    "residuals working",
}
REFUSED_BY_FAMILY = {
    "cox": COX,
    **dict.fromkeys(["gaussian", "gamma", "inverse_gaussian"], CONTINUOUS),
    **dict.fromkeys(["poisson", "negative_binomial", "lognormal", "loglogistic"], COUNTS),
    **dict.fromkeys(["exponential", "weibull"], COUNTS - {"hazard_ratios"}),
    **dict.fromkeys(["quasibinomial", "quasipoisson"], QUASI),
    **dict.fromkeys(["cumulative", "adjacent_category", "continuation_ratio"], ORDINAL),
    **dict.fromkeys(["beta", "zero_inflated", "hurdle", "truncated"], COUNTS),
    **dict.fromkeys(["binomial", "beta_binomial"], BINARY),
    "multinomial": NOMINAL,
    "tweedie": RARE | {"predict prediction", "residuals quantile"},
}


@dataclass(frozen=True)
class Kind:
    make: Callable
    refused: set
    status: str = "converged"


def kind(formula, family, refused, status="converged", **arguments):
    def make(data=DATA, **more):
        return gk.fit(formula, data, family, **arguments, **more)

    return Kind(make, refused, status)


def plain(name):
    variant = next(variant for variant in VARIANTS if variant.family.name == name)
    family = variant.family if name in ("tweedie", "zero_inflated", "hurdle", "truncated") else name
    return kind(variant.formula, family, REFUSED_BY_FAMILY[name])


def mixed(formula, family, refused, status="converged", **arguments):
    return kind(formula, family, refused - {"random_effects"} | GROUPED, status, **arguments)


def clustered(data=DATA, **more):
    return gk.fit("count ~ x + g", data, "poisson", **more).robust(cluster="id")


def pooled(data=DATA, **more):
    gaps = data.assign(amount=data.amount.where(np.arange(len(data)) % 5 > 0))
    copies = gk.impute(gaps[["amount", "x", "g", "repeats"]], 3, seed=1)
    return gk.pool(gk.fit("amount ~ x + g", copy, **more) for copy in copies)


RESIDUALS = {f"residuals {w}" for w in ("deviance", "pearson", "response", "working", "quantile")}
KINDS = {
    **{name: plain(name) for name in FAMILIES},
    "robust": Kind(clustered, COUNTS | WALD_ONLY | {"bootstrap parametric"}),
    "firth": kind("never_in_c ~ x + g", "binomial", BINARY, method="firth"),
    "separated": kind("never_in_c ~ x + g", "binomial", BINARY | {"vif"}, "separated"),
    "separated ordinal": kind("top_in_c ~ x + g", "cumulative", ORDINAL | {"vif"}, "separated"),
    "boundary": kind("sure_above ~ x + g", gk.binomial("log"), BINARY, "boundary"),
    "infinite theta": kind("steady ~ x + g", "negative_binomial", COUNTS, "boundary"),
    "aliased": kind("count ~ g + x + twice", "poisson", COUNTS | {"vif"}),
    "weights": kind("amount ~ x + g", "gamma", CONTINUOUS, weights="low + 1"),
    "freq": kind("event ~ x + g", "binomial", BINARY, freq="repeats"),
    "offset": kind("count ~ x + g", "poisson", COUNTS, offset="log(amount)"),
    "no intercept": kind("amount ~ 0 + x + g", "gaussian", CONTINUOUS),
    "intercept only": kind("count ~ 1", "poisson", COUNTS | NO_TERMS),
    "cbind": kind("cbind(low, middle + high) ~ x + g", "binomial", BINARY),
    "cbind ordinal": kind(
        "cbind(low, middle, high) ~ x + g", "cumulative", ORDINAL | {"residuals quantile"}
    ),
    "scale": kind("grade ~ x + g", gk.cumulative(scale="~ x"), ORDINAL),
    "equidistant": kind("grade ~ x + g", gk.cumulative(thresholds="equidistant"), ORDINAL),
    "gaussian scale": kind("amount ~ x + g", gk.gaussian(scale="~ x"), COUNTS, weights="low + 1"),
    "two-part costs": kind("cost ~ x + g", gk.hurdle(gk.gamma("log"), "~ x + g"), COUNTS),
    "no excess zeros": kind("steady ~ x + g", gk.zero_inflated("poisson"), COUNTS, "boundary"),
    "cs": kind("grade ~ x + cs(g)", "cumulative", ORDINAL),
    "absorbed": kind("count ~ x + g | id", "poisson", COUNTS | RESAMPLING),
    "two absorbed": kind("amount ~ x | id + g", "gaussian", CONTINUOUS | RESAMPLING),
    "strata": kind(
        "event ~ x + g + strata(id)",
        "binomial",
        BINARY | DEPENDENT | {"predict confidence", "margins", "means"},
    ),
    "gee": kind(
        "event ~ x + g",
        "binomial",
        (BINARY | DEPENDENT | WALD_ONLY) - {"qic", "correlation"},
        correlation=gk.exchangeable("id"),
    ),
    "survey": kind(
        "grade ~ x + g",
        "cumulative",
        ORDINAL | WALD_ONLY | RESAMPLING | {"robust"},
        design=gk.survey(weights="low + 1", clusters="id"),
    ),
    "linear mixed": mixed(
        "I(amount + id %% 3 + x * (id %% 2)) ~ x + g + (x | id)", "gaussian", CONTINUOUS
    ),
    "crossed": mixed(
        "I(count + id %% 3 + 2 * (repeats > 1)) ~ x + g + (1 | id) + (1 | low)",
        "poisson",
        COUNTS | {"robust", "bootstrap case"},
    ),
    "ordinal mixed": mixed("I(grade + id %% 2) ~ x + g + (1 | id)", "cumulative", ORDINAL),
    "pooled": Kind(
        pooled, CONTINUOUS | DEPENDENT - {"goodness_of_fit"} | WALD_ONLY | RESIDUALS | {"vif"}
    ),
    "cox strata": kind("Surv(entry, amount, event) ~ x + g + strata(half)", "cox", COX),
    "cox firth": kind("Surv(amount, never_in_c) ~ x + g", "cox", COX, method="firth"),
    "cox separated": kind("Surv(amount, never_in_c) ~ x + g", "cox", COX | {"vif"}, "separated"),
    "late entry": kind("Surv(entry, amount, event) ~ x + g", "lognormal", COUNTS | UNOBSERVABLE),
    "interval": kind(
        'Surv(entry, amount, type = "interval2") ~ x + g', "lognormal", COUNTS | UNOBSERVABLE
    ),
    "tobit": kind('Surv(pmax(amount, 4), amount > 4, type = "left") ~ x + g', "gaussian", COUNTS),
    "smooth": kind("count ~ s(x, k = 4) + g", "poisson", COUNTS | WALD_ONLY),
    "smooth ordinal": kind(
        "grade ~ x + g + s(amount, k = 3, by = g)", "cumulative", ORDINAL | WALD_ONLY
    ),
    "159 thresholds": kind("amount ~ x + g", "cumulative", NOMINAL),
}


@cache
def fitted(name):
    return KINDS[name].make()
