"""Residuals, influence and goodness of fit, against R and against their definitions."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from variants import every_variant, ordinary_data

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference" / "checks.json").read_text())
SIZE = "cut(bwt, c(0, 2500, 3000, 3500, 9000), labels=FALSE)"
MODELS = {
    "low": ("low ~ age + lwt + race + smoke", "birthwt", "binomial"),
    "breaks": ("breaks ~ wool + tension", "warpbreaks", "poisson"),
    "volume": ("Volume ~ log(Girth) + log(Height)", "trees", gk.gamma("log")),
    "girls": ("cbind(Menarche, Total - Menarche) ~ Age", "menarche", gk.binomial("probit")),
    "weighted": ("Volume ~ Girth + Height", "trees", "gaussian"),
    "days": ("Days ~ Eth + Age", "quine", "negative_binomial"),
    "size": (f"{SIZE} ~ age + lwt + smoke", "birthwt", "cumulative"),
    "weibull": ("Surv(time, status) ~ karno + celltype", "veteran", "weibull"),
}
DATA = ordinary_data()


@cache
def model(name):
    formula, data, family = MODELS[name]
    data = pd.read_csv(Path(__file__).parents[2] / "data" / f"{data}.csv")
    return gk.fit(formula, data, family, weights="1 / Girth" if name == "weighted" else None)


def near(actual, expected, rtol=1e-6):
    assert_allclose(actual, expected, rtol=rtol, atol=1e-8)


@pytest.mark.parametrize("name", R["cases"])
def test_cases_match_r(name):
    m, recorded = model(name), R["cases"][name]
    for kind, values in recorded["residuals"].items():
        near(m.residuals(kind)[:8], values)
    for column, values in recorded["influence"].items():
        near(m.influence()[column][:8], values)
    near(m.dfbetas()[:8], recorded["dfbetas"])


def test_other_measures_match_r():
    for column, values in R["days"].items():
        near(model("days").influence()[column][:8], values)
    near(model("volume").residuals("quantile")[:8], R["quantile"])
    near(model("low").vif(), R["vif"]["low"])
    near(model("size").update(". ~ age + lwt + race").vif(), R["vif"]["size"], 1e-3)
    for name, values in R["glance"].items():
        near(model(name).glance().loc[0, list(values)], list(values.values()))


def test_goodness_of_fit_matches_r():
    low, size = (model(name).goodness_of_fit().frame for name in ("low", "size"))
    assert low.index.tolist() == ["Hosmer-Lemeshow"]
    near(low.iloc[0, :2], [R["hosmer_lemeshow"]["low"], 8])
    near(size.iloc[:, :2], [[R["hosmer_lemeshow"]["size"], 26], [R["lipsitz"], 9]])
    near(model("breaks").goodness_of_fit().frame.loc["Deviance"][:2], [R["patterns"], 2])


@every_variant
@pytest.mark.usefixtures("short_search")
def test_freq_is_repeated_rows(variant):
    short = variant.fit(DATA, freq="repeats")
    long = variant.fit(DATA.loc[DATA.index.repeat(DATA.repeats)])
    for member in ("residuals", "influence", "dfbetas"):
        rows = getattr(long, member)()
        assert_allclose(getattr(short, member)(), rows[~rows.index.duplicated()], 1e-4, 1e-6)
    near(short.glance(), long.glance(), 1e-5)
    check = gk.Fit.ph_test if long.family.partial else gk.Fit.goodness_of_fit
    near(check(short).frame, check(long).frame, 1e-4)
    if long.status == "converged":
        near(short.vif(), long.vif(), 1e-5)
        # As in glm.nb, a constant θ is taken as known.
        known = len(long.ancillary) if long.family.moments else 0
        near(long.influence().hat.sum(), long._model.stats.rank - known, 1e-5)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("grade ~ x + g", "cumulative"),
        ("grade ~ cs(x) + g", gk.cumulative("probit", scale="~ g")),
        ("grade ~ x + g", "multinomial"),
        ("cbind(low, middle, high) ~ x + g", "adjacent_category"),
        ("Surv(amount, event) ~ x + g", "weibull"),
    ],
)
def test_influence_foretells_deletion(formula, family):
    data = ordinary_data(rows=600)
    m = gk.fit(formula, data, family)
    moves = np.array([m.coef - gk.fit(formula, data.drop(k), family).coef for k in range(5)])
    exact = moves / m.se.to_numpy()
    assert np.abs(m.dfbetas()[:5] - exact).max(axis=None) < 0.2 * np.abs(exact).max()
    if m.ancillary.empty:
        distances = (moves * np.linalg.solve(m.vcov, moves.T).T).mean(axis=1)
        near(m.influence().cooks_d[:5], distances, 0.1)


def test_dfbetas_keep_their_sign_under_a_falling_link():
    m = gk.fit("amount ~ x", DATA, gk.gamma("inverse"))
    assert (m.dfbetas().loc[0] * (m.coef - m.update(data=DATA.drop(0)).coef) > 0).all()


def test_absorbed_factors_are_dummies():
    absorbed, dummies = (gk.fit(f"count ~ x {s} g", DATA, "poisson") for s in "|+")
    near(absorbed.influence(), dummies.influence(), 1e-5)
    near(absorbed.dfbetas().x, dummies.dfbetas().x, 1e-5)
    near(absorbed.glance(), dummies.glance())
    near(absorbed.goodness_of_fit().frame, dummies.goodness_of_fit().frame)


def test_a_row_with_its_own_coefficient_has_no_distance():
    m = gk.fit("amount ~ x + I(x == max(x))", DATA)
    row = m.influence().loc[DATA.x.idxmax()]
    assert row.hat == pytest.approx(1)
    assert row.drop("hat").isna().all()


@pytest.mark.parametrize("family", ["binomial", "poisson", "cumulative", "multinomial", "weibull"])
def test_quantile_residuals_are_normal(family):
    # The data's own seed is the residuals' too, and must not matter.
    rng = np.random.default_rng(0)
    u, x = rng.random(3000), rng.normal(size=3000)
    time = -np.log(u) * np.exp(x)
    y = {"binomial": u < special.expit(x), "poisson": stats.poisson.ppf(u, np.exp(x))}
    data = {"x": x, "y": y.get(family, np.digitize(x + special.logit(u), [-1, 1])), "t": time}
    response = "Surv(pmin(t, 1), t < 1)" if family == "weibull" else "y"
    m = gk.fit(f"{response} ~ x", data, family)
    residuals = m.residuals("quantile")
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert residuals.equals(m.residuals("quantile"))
    assert not residuals.equals(m.residuals("quantile", seed=1))


def test_quantile_residuals_reach_far_into_both_tails():
    m = gk.fit("y ~ 1", {"y": [100, 0, 260, 5000]}, "poisson", freq=[10**9, 1, 1, 1])
    _, low, high, beyond = m.residuals("quantile")
    assert -15 < low < special.ndtri(stats.poisson.cdf(0, 100))
    assert -special.ndtri(stats.poisson.sf(259, 100)) < high
    assert high < -special.ndtri(stats.poisson.sf(260, 100))
    assert beyond == pytest.approx(m.residuals()[3])


@given(st.integers(0, 1000), st.booleans())
def test_concordance_counts_pairs(seed, censored):
    rng = np.random.default_rng(seed)
    x, w = rng.integers(0, 6, 40), rng.uniform(0.5, 2, 40)
    y, event = rng.integers(1, 12, 40) + x, (rng.random(40) < 0.7) | (not censored)
    formula, family = ("Surv(y, event) ~ x", "weibull") if censored else ("y ~ x", "cumulative")
    m = gk.fit(formula, {"x": x, "y": y, "event": event}, family, weights=w)
    earlier = (y[:, None] < y) | ((y[:, None] == y) & ~event)
    pairs = np.outer(w * event, w) * earlier
    agree = (1 + np.sign(m.coef["x"] * (x - x[:, None]))) / 2
    near(m.glance().concordance, (pairs * agree).sum() / pairs.sum())


def test_grouping_binary_rows_changes_no_test():
    girls = gk.datasets.load("menarche")
    rows = pd.concat(
        [girls.assign(y=1, n=girls.Menarche), girls.assign(y=0, n=girls.Total - girls.Menarche)]
    )
    single, grouped = gk.fit("y ~ Age", rows, gk.binomial("probit"), freq="n"), model("girls")
    tests = ["Deviance", "Pearson", "Hosmer-Lemeshow"]
    near(single.goodness_of_fit().frame, grouped.goodness_of_fit().frame.loc[tests])
    columns = ["mcfadden", "nagelkerke", "concordance"]
    near(single.glance()[columns], grouped.glance()[columns])


@pytest.mark.parametrize(("family", "mean"), [("poisson", 2), ("poisson", 20), ("binomial", 3)])
def test_the_tests_given_keep_their_size(family, mean):
    rng = np.random.default_rng(1)
    x, found = rng.normal(size=300), []
    for _ in range(100):
        if family == "poisson":
            formula, y = "y ~ x", rng.poisson(mean * np.exp(0.3 * x))
        else:
            formula, y = "cbind(y, 6 - y) ~ x", rng.binomial(6, special.expit(0.3 * x))
        found.append(gk.fit(formula, {"x": x, "y": y}, family).goodness_of_fit().frame.p_value)
    rejected = (pd.DataFrame(found) < 0.05).mean()
    assert "Overdispersion" in rejected
    assert (rejected <= 0.12).all()


def test_overdispersion_is_found():
    assert model("breaks").goodness_of_fit().frame.p_value["Overdispersion"] < 1e-10


@pytest.mark.parametrize(
    ("name", "reason"), [("volume", "spread"), ("days", "theta"), ("weibull", "spread")]
)
def test_no_test_when_the_spread_is_estimated(name, reason):
    table = model(name).goodness_of_fit()
    assert set(table.frame.index) <= {"Excess zeros"}
    assert reason in str(table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model("low").residuals("pearsons"), "Did you mean 'pearson'"),
        (lambda: model("low").residuals("quantile", seed=-1), "seed"),
        (lambda: model("size").residuals("working"), "no working residuals"),
        (lambda: model("low").goodness_of_fit(groups=2), "groups"),
        (lambda: model("low").update(". ~ age + I(2 * age)").vif(), r"I\(2 \* age\)"),
        (lambda: model("low").update(". ~ 1").vif(), "no predictors"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gk.GlmkitError, match=message):
        call()


def test_partitions_change_nothing_but_the_draws():
    dd = pytest.importorskip("dask.dataframe")
    frames = (DATA, dd.from_pandas(DATA, npartitions=3))
    local, spread = (gk.fit("grade ~ x + g", data, "cumulative") for data in frames)
    near(spread.influence().compute(), local.influence(), 1e-5)
    near(spread.goodness_of_fit().frame, local.goodness_of_fit().frame, 1e-5)
    assert np.isnan(spread.glance().concordance[0])
    alike = dd.from_pandas(pd.DataFrame({"y": [0, 1] * 50}), npartitions=2)
    assert gk.fit("y ~ 1", alike, "binomial").residuals("quantile").compute().is_unique
