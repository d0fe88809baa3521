"""Every registered family with each of its links and forms, and data that suit it."""

import inspect
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.families import FAMILIES
from glmkit.families.links import DISTRIBUTION_LINKS, MEAN_LINKS


@dataclass(frozen=True)
class Variant:
    family: object
    response: str
    terms: str = "x + g"

    @property
    def formula(self):
        return f"{self.response} ~ {self.terms}"

    def fit(self, data, **arguments):
        return gk.fit(self.formula, data, self.family, **arguments)


def _families(constructor):
    parameters = inspect.signature(constructor).parameters
    required = {"power": 1.5} if "power" in parameters else {}
    if "family" in parameters:
        yield constructor("poisson")
        return
    if "precision" in parameters:
        yield constructor()
        return
    if "link" not in parameters:
        yield constructor(**required)
        return
    for link in [*DISTRIBUTION_LINKS, *MEAN_LINKS]:
        try:
            yield constructor(link=link, **required)
        except gk.GlmkitError:
            continue


_RESPONSES = {
    "beta": "share",
    "beta_binomial": "cbind(hits, misses)",
    "zero_inflated": "visits",
    "hurdle": "visits",
    "truncated": "nights",
}


def _forms(family):
    if family.categories:
        yield Variant(family, "grade")
        yield Variant(family, "cbind(low, middle, high)")
        if family.ordered:
            yield Variant(family, "grade", "cs(x) + g")
    elif family.censored:
        yield Variant(family, "Surv(amount, event)")
    elif not family.moments:
        yield Variant(family, _RESPONSES[family.name])
    elif family.binary:
        yield Variant(family, "event")
        yield Variant(family, "cbind(low, middle + high)")
    else:
        yield Variant(family, "count" if family.discrete else "amount")


VARIANTS = [
    *(form for make in FAMILIES.values() for family in _families(make) for form in _forms(family)),
    *_forms(gk.cumulative(scale="~ x")),
    *_forms(gk.cumulative("cloglog", scale="~ g", sign="+")),
    Variant(gk.cumulative(parallel=False), "grade"),
    Variant(gk.negative_binomial(theta=3), "count"),
    Variant(gk.tweedie(1.3), "count"),
    Variant(gk.tweedie(2.5), "amount"),
    Variant(gk.cumulative(thresholds="equidistant"), "grade"),
    Variant(gk.gaussian(scale="~ x"), "amount"),
    Variant(gk.negative_binomial(theta="~ x"), "visits"),
    Variant(gk.beta("cloglog", precision="~ x"), "share"),
    Variant(gk.hurdle("gamma", "~ x"), "cost"),
    Variant(gk.hurdle("negative_binomial", "~ x"), "visits"),
    Variant(gk.zero_inflated("binomial", "~ x"), "cbind(hits, misses)"),
]

every_variant = pytest.mark.parametrize(
    "variant", VARIANTS, ids=[f"{v.family!r} {v.formula}".replace("'", "") for v in VARIANTS]
)


def ordinary_data(seed=0, rows=150):
    """Mild effects, so that every link has its maximum inside the valid region."""
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(-1, 1, rows), rng.choice(["a", "b", "c"], rows)
    effect = 0.2 * x + 0.1 * (g == "b")
    counts = rng.multinomial(6, [0.4, 0.3, 0.3], rows)
    data = pd.DataFrame(
        {
            "x": x,
            "g": g,
            "event": (rng.random(rows) < 0.4 + 0.3 * effect).astype(int),
            "count": rng.poisson(rng.gamma(4, np.exp(effect))),
            "amount": rng.gamma(5, np.exp(effect)),
            "grade": np.digitize(effect + rng.logistic(size=rows), [-1, 0, 1]),
            **dict(zip(["low", "middle", "high"], counts.T, strict=True)),
            "repeats": rng.integers(1, 4, rows),
        }
    )
    return _with_parts(data, rng.random(rows) < 0.75)


def _with_parts(data, used):
    """Responses for the families with several predictors, which are zero where not `used`."""
    trials = 2 + data.low + data.middle + data.high + data.grade
    hits = np.minimum(data["count"], trials) * used
    return data.assign(
        visits=data["count"] * used,
        nights=data["count"] + 1,
        cost=data.amount * used,
        share=data.amount / (data.amount + 4),
        hits=hits,
        misses=trials - hits,
    )


def degenerate_data(rng, rows):
    """Few rows, ties, empty cells and strong effects."""
    x, g = rng.integers(-2, 3, rows) * 1.0, rng.choice(["a", "b", "c"], rows)
    if rng.random() < 0.5:
        x += rng.normal(size=rows).round(1)
    effect = rng.choice([0, 1, 4]) * x + rng.choice([0, 3]) * (g == "b")
    counts = rng.poisson(0.7 * np.exp(np.clip(np.outer(effect, [-1, 0, 1]), -5, 1)))
    data = pd.DataFrame(
        {
            "x": x,
            "g": g,
            "event": (effect + rng.logistic(size=rows) > 0).astype(int),
            "count": rng.poisson(np.exp(np.clip(effect - 1, -9, 3))),
            "amount": rng.integers(1, 4, rows) * np.exp(np.clip(effect, -2, 2).round()),
            "grade": np.digitize(effect + rng.logistic(size=rows), [-1, 0, 1]),
            **dict(zip(["low", "middle", "high"], counts.T, strict=True)),
        }
    )
    return _with_parts(data, np.arange(rows) % 4 > 0)
