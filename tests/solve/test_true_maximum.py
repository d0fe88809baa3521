"""The maximum does not depend on the number of rows, on absorbing, or on a wild row."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.design import effects


def sparse_counts(seed, factors):
    """Few rows for each level and many zeros, so that most such frames are separated."""
    rng = np.random.default_rng(seed)
    rows = rng.choice([30, 45])
    frame = pd.DataFrame({name: rng.integers(6, size=rows) for name in factors})
    frame["x"], frame["treated"] = rng.normal(size=rows).round(1), rng.random(rows) < 0.12
    return frame.assign(y=rng.poisson(0.6 if len(factors) > 1 else 0.25, rows))


@pytest.mark.parametrize("iterative", [False, True])
@pytest.mark.parametrize("factors", ["a", "ab", "abc"])
def test_absorbed_separation_is_that_of_dummies(factors, iterative, monkeypatch):
    if iterative:
        monkeypatch.setattr(effects, "_FACTORISED", 0)
    dummies, infinite = " + ".join(f"factor({name})" for name in factors), 0
    for seed in range(12):
        frame = sparse_counts(seed, factors)
        got = gk.fit(f"y ~ x + treated | {' + '.join(factors)}", frame, "poisson")
        want = gk.fit(f"y ~ {dummies} + x + treated", frame, "poisson")
        assert got.status == want.status
        assert_allclose(got.coef, want.coef[got.coef.index], rtol=1e-5, atol=1e-7)
        assert_allclose(got.se, want.se[got.coef.index], rtol=1e-5)
        assert_allclose(got.predict(), want.predict(), atol=1e-6)
        infinite += not np.isfinite(got.coef).all()
    assert infinite


def test_a_slope_separated_with_the_effects_has_the_limits_and_tests_of_dummies():
    rng, row = np.random.default_rng(41), np.arange(40)
    frame = pd.DataFrame({"id": row // 4, "x": rng.normal(size=40), "y": rng.poisson(2, 40)})
    frame["treated"] = ((frame.id < 2) & (row % 4 >= 2)) * 1
    frame.loc[(frame.id < 2) & (frame.treated == 0), "y"] = 0
    got, want = (gk.fit(f"y ~ treated + x {g}", frame, "poisson") for g in ["| id", "+ factor(id)"])
    assert got.coef["treated"] == np.inf and "treated" in str(got.summary())
    assert_allclose(got.confint(), want.confint(terms=["treated", "x"]), rtol=1e-5)
    assert_allclose(got.drop1().frame.statistic[1:], want.drop1().frame.statistic[1:3], rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("groups", ["firm", "firm + year"])
def test_absorbing_keeps_a_slope_whose_spread_within_groups_is_slight(family, groups):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"firm": np.arange(240) // 6, "year": np.arange(240) % 6})
    frame["x"], frame["z"] = rng.normal(size=(2, 240))
    frame["y"], frame["stamp"] = rng.poisson(np.exp(1 + frame.x / 2)), frame.firm * 2e6 + frame.x
    got = gk.fit(f"y ~ stamp + z + I(firm * 2e6) | {groups}", frame, family)
    want = gk.fit(f"y ~ x + z | {groups}", frame, family)
    assert_allclose(got.tidy()[:2], want.tidy(), rtol=1e-4)
    assert np.isnan(got.coef.iloc[2])
    assert_allclose(*(m.predict(frame, interval="confidence") for m in [got, want]), atol=1e-5)


def test_repeating_rows_does_not_hide_a_peak_beyond_the_poisson_edge():
    rng = np.random.default_rng(78)
    frame = pd.DataFrame({"x": 1.5 * rng.normal(size=12), "n": 900})
    frame["y"] = rng.poisson(np.exp(1 + 1.5 * frame.x) * rng.gamma(1, 1, 12))
    long = gk.fit("y ~ x", frame.loc[frame.index.repeat(900)], "negative_binomial")
    assert_allclose(long.loglik, gk.fit("y ~ x", frame, "negative_binomial", freq="n").loglik)


def test_repeating_rows_does_not_hide_a_second_peak():
    x = [1.57, -0.62, 0.12, 1.35, 1.22, -0.47, -0.87, -0.35, 1.59, 1.77, -1.21, -0.99, -2.11, 1.97]
    y = [0.28, 0.83, 0.04, 0.63, 0.42, 0.11, 0.46, 0.84, 0.34, 0.02, 0.73, 0.05, 5.04, 0.09]
    frame = pd.DataFrame({"x": [*x, -0.43], "y": [*y, 4.83]})
    short, long = (
        gk.fit("y ~ x", frame.loc[frame.index.repeat(n)], gk.inverse_gaussian("log"))
        for n in [1, 1000]
    )
    assert_allclose(long.coef, short.coef, rtol=1e-6)


@pytest.mark.parametrize("term", ["z", "g:z"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_row_of_sentinels_that_a_sample_misses(family, term):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(50_000, 2)), columns=["x", "z"])
    frame["g"], frame["y"] = rng.choice(list("abcdef"), 50_000), rng.random(50_000) < 0.5
    frame.loc[777, ["x", "z"]] = 999_999_999
    got, want = (gk.fit(f"y ~ {x} + {term}", frame, family) for x in ["x", "I(x - z)"])
    assert got.status == "converged"
    assert_allclose(got.deviance, want.deviance, rtol=1e-9)


@pytest.mark.parametrize("sentinel", [9_999, 999_999, 99_999_999, 999_999_999])
@pytest.mark.parametrize("family", ["binomial", "poisson", "cumulative"])
def test_a_sentinel_that_the_fit_predicts_exactly_changes_nothing(family, sentinel):
    rng = np.random.default_rng(1)
    age = rng.uniform(20, 70, 300)
    latent = 0.3 * age - 0.003 * age**2 - 7
    y = rng.poisson(np.exp(latent)) if family == "poisson" else latent + rng.logistic(size=300) > 0
    frame = pd.DataFrame({"age": age, "y": y * 1.0})
    clean = gk.fit("y ~ age + I(age^2)", frame, family)
    frame.loc[300] = [sentinel, 0]
    got = gk.fit("y ~ age + I(age^2)", frame, family)
    assert got.status == "converged"
    assert_allclose(got.tidy()[["estimate", "std_error"]], np.c_[clean.coef, clean.se], rtol=1e-5)


@pytest.mark.parametrize("sentinel", [9_999, 9_999_999, 999_999_999])
def test_a_sentinel_never_passes_for_aliasing(sentinel):
    x, y = np.random.default_rng(1).normal(size=(2, 300))
    x[0] = sentinel
    twice = gk.fit("y ~ x + I(x^2) + I(2 * x^2)", {"x": x, "y": y})
    assert twice.coef.isna().tolist() == [False, False, False, True]
    if sentinel < 1e6:
        assert twice.update("y ~ x + I(x^2) + I(x^3)").coef.notna().all()
    else:
        with pytest.raises(gk.DataError, match=r"I\(x\^3\) has a value so far"):
            twice.update("y ~ x + I(x^2) + I(x^3)")


def test_a_sentinel_against_the_trend_leaves_the_estimates_finite():
    rng = np.random.default_rng(1)
    age = rng.uniform(20, 70, 300)
    frame = pd.DataFrame({"age": age, "y": 0.3 * age - 0.003 * age**2 + rng.logistic(size=300) > 7})
    straight = gk.fit("y ~ age", frame, "binomial")
    frame.loc[300] = [99_999_999, True]
    got = gk.fit("y ~ age + I(age^2)", frame.astype(float), "binomial")
    # The sentinel forbids a negative square, and costs nothing else.
    assert got.status == "converged"
    assert_allclose(got.deviance, straight.deviance, rtol=1e-6)


def test_a_failed_linear_programme_is_never_taken_for_an_answer(monkeypatch):
    failure = scipy.optimize.OptimizeResult(status=1, x=np.zeros(2))
    monkeypatch.setattr(scipy.optimize, "linprog", lambda *_, **__: failure)
    with pytest.raises(gk.ConvergenceError, match="could not tell"):
        gk.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "binomial")


def test_a_boundary_is_found_when_nnls_gives_up(monkeypatch):
    def give_up(*_, **__):
        raise RuntimeError("Solution number of iterations reached.")

    data = {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 1, 0, 1, 1]}
    want = gk.fit("y ~ x", data, gk.binomial("log"))
    monkeypatch.setattr(scipy.optimize, "nnls", give_up)
    got = gk.fit("y ~ x", data, gk.binomial("log"))
    assert got.status == "boundary"
    assert_allclose(got.coef, want.coef, rtol=1e-6)
