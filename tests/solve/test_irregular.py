"""Maxima at infinity and on the edge, against the limiting model and an independent optimiser."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from variants import ordinary_data

import glmkit as gk


def constrained_maximum(loglik, start, rows, floors=0.0):
    found = optimize.minimize(
        lambda coef: -loglik(coef),
        start,
        method="SLSQP",
        constraints={
            "type": "ineq",
            "fun": lambda coef: rows @ coef - floors,
            "jac": lambda _: rows,
        },
        options={"ftol": 1e-14, "maxiter": 1000},
    )
    return found.x, -found.fun


def log(values):
    return np.log(np.maximum(values, 1e-300))


@pytest.mark.parametrize(
    ("formula", "family", "column", "extreme", "limit"),
    [
        ("event ~ x + g", "binomial", "event", 1, np.inf),
        ("event ~ x + g", gk.binomial("cloglog"), "event", 0, -np.inf),
        ("event ~ x + g", gk.binomial("log"), "event", 0, -np.inf),
        ("count ~ x + g", "poisson", "count", 0, -np.inf),
        ("count ~ x + g", "negative_binomial", "count", 0, -np.inf),
        ("grade ~ x + g", gk.cumulative("probit"), "grade", 3, np.inf),
        ("grade ~ x + g", gk.cumulative(sign="+"), "grade", 3, -np.inf),
        ("grade ~ x + g", "adjacent_category", "grade", 0, -np.inf),
        ("grade ~ x + g", "continuation_ratio", "grade", 0, -np.inf),
        ("Surv(amount, event) ~ x + g", "weibull", "event", 0, np.inf),
    ],
)
def test_a_level_at_one_extreme_leaves_the_fit_to_the_others(
    formula, family, column, extreme, limit
):
    data = ordinary_data()
    data.loc[data.g == "c", column] = extreme
    fit, rest = gk.fit(formula, data, family), gk.fit(formula, data[data.g != "c"], family)
    assert fit.status == "separated" and fit.coef["gc"] == limit and np.isnan(fit.se["gc"])
    assert_allclose(fit.coef.drop("gc"), rest.coef, rtol=1e-6)
    assert_allclose(fit.se.drop("gc"), rest.se, rtol=1e-6)
    assert fit.loglik == pytest.approx(rest.loglik)
    assert f"Separation by g: in {(data.g == 'c').sum()} rows" in str(fit.summary())


def test_separation_along_a_combination():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(-3, 4, (200, 2)), columns=["a", "b"])
    data["z"] = rng.normal(size=200)
    data["y"] = np.where(data.a == data.b, rng.random(200) < 0.5, data.a > data.b)
    fit, tied = gk.fit("y ~ a + b + z", data, "binomial"), data[data.a == data.b]
    assert fit.coef[["a", "b"]].tolist() == [np.inf, -np.inf]
    rest = gk.fit("y ~ a + z", tied, "binomial")
    assert_allclose(fit.coef[["(Intercept)", "z"]], rest.coef[["(Intercept)", "z"]], rtol=1e-6)
    assert_allclose(fit.predict(tied), rest.predict(), rtol=1e-6)


def test_what_separated_data_leave_open_is_nan():
    fit = gk.fit("y ~ x", {"x": [-3, -2, -1, 1, 2, 3], "y": [0, 0, 0, 1, 1, 1]}, "binomial")
    assert np.isnan(fit.coef["(Intercept)"]) and fit.coef["x"] == np.inf
    with pytest.warns(gk.GlmkitWarning, match="gap"):
        predicted = fit.predict({"x": [-9, -1, -0.5, 0, 0.9, 1, 9]})
    assert_allclose(predicted, [0, 0, np.nan, np.nan, np.nan, 1, 1])


def test_an_empty_cell_in_a_multinomial_table():
    table = pd.DataFrame({"g": ["a", "b"], "p": [4, 3], "q": [2, 6], "r": [5, 0]})
    fit = gk.fit("cbind(p, q, r) ~ g", table, "multinomial")
    assert_allclose(fit.coef, [np.log(2 / 4), np.log(5 / 4), np.log(4), -np.inf])
    assert_allclose(fit.predict(), [[4 / 11, 2 / 11, 5 / 11], [1 / 3, 2 / 3, 0]], atol=1e-12)
    assert fit.deviance == pytest.approx(0, abs=1e-9)


def test_wine_keeps_its_errors_when_temperature_is_freed():
    fit = gk.fit("rating ~ cs(temp) + contact", gk.datasets.load("wine"), "cumulative")
    infinite = ["4|5", "tempwarm[1|2]", "tempwarm[4|5]"]
    assert (fit.coef[infinite] == np.inf).all() and fit.se.drop(infinite).between(0.3, 1).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("link", ["log", "identity"])
def test_binomial_boundary(link, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 1, (2, 60))
    y = rng.random(60) < special.expit(9 * x + 2 * z - 4)
    fit = gk.fit("y ~ x + z", {"y": y, "x": x, "z": z}, gk.binomial(link))
    design, inverse = np.c_[np.ones(60), x, z], np.exp if link == "log" else np.positive

    def loglik(coef):
        return log(np.where(y, inverse(design @ coef), 1 - inverse(design @ coef))).sum()

    if link == "log":
        coef, value = constrained_maximum(loglik, [-1, 0, 0], -design)
    else:
        rows, floors = np.r_[design, -design], np.repeat([0, -1], 60)
        coef, value = constrained_maximum(loglik, [0.5, 0, 0], rows, floors)
    assert fit.status == "boundary" and fit.loglik == pytest.approx(value, abs=1e-7)
    assert_allclose(fit.coef, coef, atol=1e-5)
    assert fit.predict().between(0, 1).all()


@pytest.mark.parametrize("seed", range(4))
def test_poisson_identity_boundary(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, 50)
    y, design = rng.poisson(x**3 * (x > 1)), np.c_[np.ones(50), x]
    fit = gk.fit("y ~ x", {"y": y, "x": x}, gk.poisson("identity"))
    coef, _ = constrained_maximum(
        lambda b: y @ log(design @ b) - (design @ b).sum(), [1, 1], design
    )
    assert fit.status == "boundary" and fit.predict().min() == 0
    assert_allclose(fit.coef, coef, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_curves_do_not_cross_at_an_observed_row(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, 120)
    latent = rng.logistic(size=120)
    y = np.where(np.abs(latent) < -x, 1, 2 * (latent > 0))
    fit = gk.fit("y ~ x", {"y": y, "x": x}, gk.cumulative(parallel=False))

    def loglik(coef):
        below = special.expit(coef[:2] - np.outer(x, coef[2:]))
        return log(np.diff(below, prepend=0, append=1)[np.arange(120), y]).sum()

    gaps = np.c_[-np.ones(120), np.ones(120), x, -x]
    coef, value = constrained_maximum(loglik, np.array([-1.0, 1, 0, 0]), gaps)
    assert fit.status == "boundary" and fit.loglik == pytest.approx(value, abs=1e-7)
    assert_allclose(fit.coef, coef, atol=1e-5)
    assert fit.predict().to_numpy().min() == 0
    with pytest.warns(gk.GlmkitWarning, match="cross"):
        assert fit.predict({"x": [5.0]}).isna().all(axis=None)


def test_a_start_is_found_when_the_offset_leaves_the_valid_region():
    data = ordinary_data().assign(known=lambda d: 3 * d.x)
    fit, plain = (
        gk.fit(f"event ~ x{o}", data, gk.binomial("log")) for o in [" + offset(known)", ""]
    )
    assert_allclose(fit.coef + np.array([0, 3]), plain.coef, rtol=1e-6)


def test_a_likelihood_with_no_maximum_is_an_error():
    with pytest.raises(gk.ConvergenceError, match="no maximum"):
        gk.fit("Surv(time) ~ x", {"time": np.exp([1.0, 2, 3, 4]), "x": [1, 2, 3, 4]}, "lognormal")


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table():
    table = pd.DataFrame({"g": ["a", "b"], "p": [4, 3], "q": [2, 0], "r": [5, 0]})
    binomial = gk.fit("cbind(p, q) ~ 0 + g", table, "binomial", method="firth")
    assert binomial.status == "converged"
    assert_allclose(binomial.coef, np.log([4.5 / 2.5, 3.5 / 0.5]), rtol=1e-7)
    assert_allclose(
        gk.fit("q ~ 0 + g", table, "poisson", method="firth").coef, np.log([2.5, 0.5]), rtol=1e-7
    )
    multinomial = gk.fit("cbind(p, q, r) ~ 0 + g", table, "multinomial", method="firth")
    assert_allclose(multinomial.coef, np.log([2.5 / 4.5, 5.5 / 4.5, 1 / 7, 1 / 7]), rtol=1e-7)
    with pytest.raises(gk.GlmkitError, match="firth"):
        gk.fit("p ~ 1", table, "gamma", method="firth")


@pytest.mark.parametrize(
    ("case", "formula", "data", "family"),
    [
        ("probit", "HG ~ NV + PI + EH", "endometrial", gk.binomial("probit")),
        ("cloglog", "HG ~ NV + PI + EH", "endometrial", gk.binomial("cloglog")),
        ("poisson", "ptl ~ lwt + ht + ui", "birthwt", "poisson"),
        ("multinomial", "race ~ lwt + smoke", "birthwt", "multinomial"),
    ],
)
def test_firth_matches_brglm2(case, formula, data, family):
    want = json.loads((Path(__file__).parents[1] / "reference/irregular.json").read_text())[case]
    fit = gk.fit(formula, gk.datasets.load(data), family, method="firth")
    assert_allclose(fit.coef, want["coef"], rtol=1e-6)
    assert_allclose(fit.se, want["se"], rtol=1e-6)


def test_a_stage_that_separation_leaves_open_is_not_predicted():
    """Only x = 0 reaches the second stage, so nothing says what happens there for other x."""
    data = {"x": [-1, 1, 1, 0, 0, 0, 0], "y": [1, 1, 1, 1, 2, 3, 2], "g": [0, 0, 1, 0, 0, 0, 0]}
    fit = gk.fit("y ~ cs(x) + g", data, "continuation_ratio")
    with pytest.warns(gk.GlmkitWarning, match="do not determine"):
        predicted = fit.predict()
    assert predicted["1"].isna().tolist() == [True, True] + [False] * 5


def test_an_edge_does_not_make_errors_vanish():
    """Every group reaches a risk of 1 at the top dose, which pins three coefficients of four."""
    rng = np.random.default_rng(0)
    x, g = np.tile([0.0, 1, 2], 60), np.repeat(list("abc"), 60)
    y = rng.random(180) < np.exp(0.5 * (x - 2))
    fit = gk.fit("y ~ x + g", {"y": y, "x": x, "g": g}, gk.binomial("log"))
    design, mu = (
        gk.model_matrix("~ x + g", {"x": x, "g": g}).to_numpy()[x < 2],
        fit.predict()[x < 2].to_numpy(),
    )
    assert fit.status == "boundary"
    assert_allclose(fit.vcov, np.linalg.inv(design.T * (mu / (1 - mu)) @ design), 1e-5, 1e-15)


@pytest.mark.parametrize("response", ["y", "I(1 - y)", "cbind(y, 1 - y)"])
@pytest.mark.parametrize("arm", ["arm", "I(1 - arm)"])
def test_an_arm_with_one_outcome_adds_no_variance_to_a_risk_difference(response, arm):
    data = {"arm": np.arange(80) // 40, "y": 1 * (np.arange(80) >= 74)}
    fit = gk.fit(f"{response} ~ {arm}", data, gk.binomial("identity"))
    textbook = np.sqrt(0.15 * 0.85 / 40)
    assert_allclose([fit.se.iloc[1], fit.robust("HC0").se.iloc[1]], textbook, rtol=1e-6)


@pytest.mark.parametrize("seed", range(36, 60))
def test_a_step_that_lands_beside_a_barrier_is_not_the_maximum(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([30, 100, 400]))
    data = pd.DataFrame({"x": rng.integers(0, 6, rows), "h": rng.choice(list("pq"), rows)})
    data["y"] = rng.poisson(np.where(data.h == "p", 0.3 * (data.x == 5), 20 * (data.x > 2)))
    totals = data.groupby("h")[["x", "y"]].transform("sum")
    through_origin = stats.poisson.logpmf(data.y, data.x * totals.y / totals.x).sum()
    assert gk.fit("y ~ x * h", data, gk.poisson("identity")).loglik >= through_origin - 1e-8


def test_signs_in_a_degenerate_cone():
    """The baseline cell has counts 0, 1 and 3, so both intercepts are infinite."""
    g, h = "aacccaabbcaabcabbbacabcbbaccabbabbcacc", "pqqpqqqpqppqqpqpqpqpqqpppqqqqpqpppqppp"
    data = {"g": list(g), "h": list(h), "y": list("22000212202220222220120222001221220200")}
    fit = gk.fit("factor(y) ~ g * h", data, "multinomial")
    assert fit.coef[:2].tolist() == [np.inf, np.inf]


@pytest.mark.parametrize("family", [gk.gamma(), gk.poisson("identity")])
def test_a_line_through_the_origin_has_no_valid_null_model(family):
    fit = gk.fit("y ~ 0 + x", {"y": [1, 2, 3, 5], "x": [1, 2, 3, 4]}, family)
    assert np.isnan(fit.null_deviance) and "Residual deviance" in str(fit.summary())
    assert gk.anova(fit).frame.statistic["x"] == np.inf
