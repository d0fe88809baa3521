"""Ill-conditioned designs, against exact arithmetic, and rows far out in the tails."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from variants import ordinary_data

import glmkit as gk
from glmkit.design import storage


@pytest.fixture(params=["dense", "codes"])
def data(request, monkeypatch):
    if request.param == "codes":
        monkeypatch.setattr(storage, "_SMALL_WORK", 0)
    rng = np.random.default_rng(1)
    frame = ordinary_data().assign(year=rng.integers(1990, 2021, 150), z=rng.normal(size=150))
    return frame.assign(h=rng.choice(list("pqrstu"), 150))


def exact_least_squares(design, y):
    rows = np.vectorize(Fraction)(np.c_[design, y])
    system = rows[:, :-1].T @ rows
    for k in range(len(system)):
        system[k] /= system[k, k]
        system -= np.outer(system[:, k] * (np.arange(len(system)) != k), system[k])
    return system[:, -1].astype(float)


@pytest.mark.parametrize(
    ("terms", "rtol"),
    [
        ("I(1e9 * x) + I(1e-9 * z) + g", 1e-11),
        ("year + I(year^2) + I(year^3)", 1e-7),
        ("x + I(x + 1e-8 * z) + g", 1e-5),
        ("0 + g + I(1e6 + x)", 1e-8),
        ("h * year + h:I(year^2)", 1e-7),
    ],
)
def test_least_squares_keeps_its_digits(data, terms, rtol):
    want = exact_least_squares(gk.model_matrix(f"~ {terms}", data), data.amount)
    assert_allclose(gk.fit(f"amount ~ {terms}", data).coef, want, rtol=rtol)


@pytest.mark.parametrize(
    ("response", "family"),
    [("count", "poisson"), ("grade", "cumulative"), ("grade", "multinomial")],
)
def test_a_raw_cubic_in_year_is_the_orthogonal_one(data, response, family):
    raw, tame = (
        gk.fit(f"{response} ~ {terms} + g", data, family)
        for terms in ["year + I(year^2) + I(year^3)", "poly(year, 3)"]
    )
    assert raw.coef.notna().all() and raw.loglik == pytest.approx(tame.loglik, rel=1e-9)
    assert_allclose(*(m.predict(data, interval="confidence") for m in (raw, tame)), rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "aliased"),
    [
        ("amount ~ x + z + I(0.1 * x - 3 * z + 7) + g", "gaussian", "I(0.1 * x - 3 * z + 7)"),
        ("event ~ I(0 * x + 0.1) + x", "binomial", "I(0 * x + 0.1)"),
        ('count ~ g + I(g == "a")', "poisson", 'I(g == "a")'),
        ("grade ~ x + I(2 * x) + g", "cumulative", "I(2 * x)"),
        ("grade ~ cs(x) + I(1 - x)", "adjacent_category", "I(1 - x)"),
        ("grade ~ x + I(2 * x)", "multinomial", "I(2 * x)"),
    ],
)
def test_later_columns_give_way(data, formula, family, aliased):
    fit = gk.fit(formula, data, family)
    without = fit.update(f". ~ . - {aliased}")
    assert fit.coef[fit.coef.index.str.startswith(aliased)].isna().all()
    assert_allclose(fit.coef.dropna(), without.coef, rtol=1e-7)
    assert_allclose(fit.se.dropna(), without.se, rtol=1e-6)
    assert fit.df_residual == without.df_residual and "singularities" in str(fit.summary())


def test_an_empty_cell_is_not_predicted(data):
    fit = gk.fit("amount ~ g * h", data[(data.g != "a") | (data.h != "q")])
    with pytest.warns(gk.GlmkitWarning, match="aliased"):
        predicted = fit.predict({"g": ["a", "b"], "h": ["q", "q"]})
    assert_allclose(predicted, [np.nan, data.amount[(data.g == "b") & (data.h == "q")].mean()])


@pytest.mark.parametrize("far", [-45.0, 45.0])
def test_a_row_far_in_the_tail_counts_in_full(far):
    frame = pd.concat(
        [ordinary_data().assign(o=0.0), pd.DataFrame({"event": [int(far < 0)], "o": far})]
    )
    sign = 2 * frame.event.to_numpy() - 1
    best = optimize.minimize_scalar(
        lambda b: -stats.norm.logcdf(sign * (b + frame.o)).sum(), tol=1e-12
    )
    binary = gk.fit("event ~ offset(o)", frame, gk.binomial("probit"))
    ordinal = gk.fit("event ~ offset(o)", frame, gk.cumulative("probit"))
    assert_allclose([binary.coef.item(), -ordinal.coef.item()], best.x, rtol=1e-5)
    assert_allclose([binary.loglik, ordinal.loglik], -best.fun, rtol=1e-12)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
@pytest.mark.parametrize(
    "family", [gk.gaussian(), gk.gaussian("log"), gk.gamma(), gk.inverse_gaussian()]
)
def test_the_units_of_the_response_do_not_matter(family, factor):
    frame = ordinary_data()
    want, got = (
        gk.fit("amount ~ x + g", d, family)
        for d in (frame, frame.assign(amount=frame.amount * factor))
    )
    assert_allclose(got.predict(), factor * want.predict(), rtol=1e-8)
    assert_allclose(got.tidy().statistic[1:], want.tidy().statistic[1:], rtol=1e-6)


def test_models_with_no_coefficients():
    frame = ordinary_data()
    fit = gk.fit("count ~ 0 + offset(log(amount))", frame, "poisson")
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(frame["count"], frame.amount).sum())
    assert fit.df_residual == len(frame) and "No coefficients" in str(fit.summary())


@pytest.mark.parametrize("wild", [1e5, 1e9])
def test_one_wild_value_is_not_separation(wild):
    frame = ordinary_data().assign(event=lambda d: (d.x + d.event > 0.5) * 1)
    want = gk.fit("event ~ x + g", frame[1:], "binomial")
    frame.loc[0, ["x", "event"]] = wild, 1
    got = gk.fit("event ~ x + g", frame, "binomial")
    assert got.status == "converged"
    assert_allclose(got.tidy(), want.tidy(), rtol=1e-5)


def test_a_continuous_response_that_a_predictor_nearly_determines():
    x, noise = np.random.default_rng(0).normal(size=(2, 8000))
    fit = gk.fit("y ~ x", {"x": x, "y": 50 * x + noise}, gk.cumulative("probit"))
    assert fit.status == "converged" and abs(fit.coef["x"] - 50) < 3 * fit.se["x"]


def test_an_inverse_link_does_not_step_across_its_pole():
    epil = gk.datasets.load("epil")
    fit = gk.fit("I(y + 1) ~ factor(subject)", epil, gk.gaussian("inverse"))
    assert_allclose(fit.predict(), 1 + epil.groupby("subject").y.transform("mean"), rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("event ~ x + span", "binomial"),
        ("grade ~ x + span", "cumulative"),
        ("amount ~ x + span | h", "gaussian"),
    ],
)
def test_a_constant_with_rounding_error_is_aliased(data, formula, family):
    data["span"] = (30 * data.z + 0.1) - 30 * data.z
    assert data.span.nunique() > 1
    got, want = (gk.fit(f, data, family) for f in (formula, formula.replace(" + span", "")))
    assert np.isnan(got.coef["span"]) and got.status == "converged"
    assert_allclose(got.tidy().drop("span"), want.tidy(), rtol=1e-6)


def test_terms_are_tested_in_a_fit_with_no_residuals(data):
    table = gk.fit("I(2 * x) ~ x + g", data).drop1().frame
    assert table.deviance["g"] < 1e-20
    assert table.deviance["x"] == pytest.approx(gk.fit("I(2 * x) ~ g", data).deviance)
