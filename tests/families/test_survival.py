"""Parametric survival models and person-time, against R's survival package."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/survival.json").read_text())
VETERAN = pd.read_csv(Path(__file__).parents[2] / "data/veteran.csv")
VETERAN["w"] = 1 + (VETERAN.index + 1) % 3
FIRST = VETERAN.iloc[[0, 19, 49]]


@pytest.fixture(scope="module", params=R["survival"])
def pair(request):
    family = request.param
    return gk.fit("Surv(time, status) ~ karno + celltype", VETERAN, family), R["survival"][family]


def test_estimates(pair):
    m, r = pair
    assert_allclose([m.coef, m.se], [r["coef"], r["se"]], rtol=1e-6)
    assert_allclose([m.loglik, m.aic, m.df_residual], [r["loglik"][1], r["aic"], r["df"]])
    assert -m.null_deviance / 2 == pytest.approx(r["loglik"][0])
    scale = [r["scale"], r["scale_se"]] if r["scale_se"] else []
    assert_allclose(m.ancillary.to_numpy().ravel(), scale, rtol=1e-6)
    assert m.drop1().frame.statistic["celltype"] == pytest.approx(r["lrt"])


def test_weights_and_offsets(pair):
    m, r = pair[0].update(". ~ karno + offset(log(age))", weights="w"), pair[1]["weighted"]
    assert_allclose([*m.coef, *m.se, m.loglik], [*r["coef"], *r["se"], r["loglik"]], rtol=1e-6)


def test_quantiles_and_curves(pair):
    m, r = pair
    quantiles = m.predict(FIRST, "quantile", "confidence", at=[0.1, 0.5, 0.9])
    assert_allclose(quantiles.iloc[:, :2].T, [r["quantiles"], r["quantile_se"]], rtol=1e-6)
    curve = m.predict(FIRST, "survival", "confidence", at=[100])
    assert_allclose(curve.iloc[:, :2].T, [r["curve"]["estimate"], r["curve"]["se"]], rtol=1e-6)
    ends = m.predict(FIRST, "survival", "confidence", at=[0, 1, 3000, np.inf])
    assert ((ends.conf_low >= 0) & (ends.conf_low <= ends.conf_high) & (ends.conf_high <= 1)).all()


@pytest.mark.parametrize("kind", ["response", "deviance", "working"])
def test_residuals(pair, kind):
    assert_allclose(pair[0].residuals(kind)[:25], pair[1]["residuals"][kind], rtol=1e-5)


def test_ratios(pair):
    m, r = pair
    text = str(m.summary(exponentiate=True))
    assert "Time ratio" in text
    if m.family.name in ("exponential", "weibull"):
        ratios, expected = m.hazard_ratios(), r["log_hazard"]
        assert_allclose(np.log(ratios.estimate), expected["estimate"], rtol=1e-6)
        assert_allclose(ratios.std_error, expected["se"], rtol=1e-6)
        assert "Hazard ratio" in text
    else:
        assert "Hazard ratio" not in text
        with pytest.raises(gk.GlmkitError, match="weibull"):
            m.hazard_ratios()


def test_exponential_is_nested_in_weibull():
    m = gk.fit("Surv(time, status) ~ karno + celltype", VETERAN, "exponential")
    gain = R["survival"]["weibull"]["loglik"][1] - R["survival"]["exponential"]["loglik"][1]
    test = gk.anova(m, m.update(family="weibull")).frame.loc[2]
    assert (test.df, test.statistic) == (1, pytest.approx(2 * gain))


def test_a_group_with_no_events_is_separated(pair):
    data = VETERAN.assign(status=VETERAN.status * (VETERAN.celltype != "large"))
    m = pair[0].update(data=data)
    assert (m.status, m.coef["celltypelarge"]) == ("separated", np.inf)
    assert m.loglik == pytest.approx(m.update(subset="celltype != 'large'").loglik)


def test_split_time_agrees_with_survsplit():
    rows, r = gk.split_time(VETERAN, "time", "status", [180, 30, 90]), R["split"]
    assert_allclose(rows[["start", "stop", "status"]].T, [r["start"], r["stop"], r["status"]])
    assert (rows.interval.cat.codes + 1).tolist() == r["interval"]
    m = gk.fit("status ~ interval + karno + offset(log(exposure))", rows, "poisson")
    assert_allclose(m.coef, r["coef"], rtol=1e-6)


@given(st.lists(st.integers(0, 1200), max_size=6))
def test_splitting_keeps_the_exponential_fit(cuts):
    rows = gk.split_time(VETERAN, "time", "status", cuts)
    split = gk.fit("status ~ karno", rows, "poisson", offset="log(exposure)")
    whole = gk.fit("Surv(time, status) ~ karno", VETERAN, "exponential")
    assert_allclose(split.coef, -whole.coef, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "censored", "event"),
    [("bool", False, True), ("boolean", False, True), ("int8", 0, 1), ("Float64", 1, 2)],
)
def test_split_time_keeps_columns_and_their_types(dtype, censored, event):
    died = pd.array([event, censored, event], dtype)
    data = pd.DataFrame({"t": [3, 2, np.nan], "died": died, "arm": pd.Categorical([*"aba"])})
    before, rows = data.copy(), gk.split_time(data, "t", "died", [2])
    assert rows.dtypes[data.columns].equals(data.dtypes)
    assert rows.died.tolist() == [0, 1, 0, 1]
    assert_allclose(rows.exposure, [2, 1, 2, np.nan])
    assert data.equals(before)


@pytest.mark.parametrize(
    ("columns", "cuts", "message"),
    [
        ({"t": [0, 1]}, [1], "positive"),
        ({"t": ["a", "b"]}, [1], "numbers"),
        ({"d": [0, 2]}, [1], "0/1"),
        ({"start": [0, 0]}, [1], "Rename"),
        ({}, [-1], "cuts"),
        ({}, "weekly", "cuts"),
    ],
)
def test_split_time_refusals(columns, cuts, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.split_time({"t": [1, 2], "d": [0, 1]} | columns, "t", "d", cuts)


def test_simulations_are_censored_as_the_study_was():
    rng = np.random.default_rng(0)
    x, ends = rng.integers(2, size=3000), np.minimum(rng.exponential(12, 3000), 5)
    times = np.exp(2.5 + 0.5 * x) * rng.weibull(1.2, 3000)
    data = pd.DataFrame({"x": x, "t": np.minimum(times, ends), "event": times < ends})
    m = gk.fit("Surv(t, event) ~ x", data.sort_values("t"), "weibull")
    drawn = m.simulate(20, seed=1).stack(level=0, future_stack=True)
    assert drawn.time.max() == pytest.approx(5)
    assert drawn.status.mean() == pytest.approx(data.event.mean(), abs=0.005)
    assert (drawn.time > 4.999).mean() == pytest.approx((data.t == 5).mean(), abs=0.005)
    assert_allclose(m.bootstrap(200, 1, kind="parametric").se, m.se, rtol=0.15)


def test_standardised_survival_is_the_average_curve():
    m, times = gk.fit("Surv(time, status) ~ karno + celltype", VETERAN, "weibull"), [30, 180]
    means = m.means("celltype", type="survival", times=times)
    curves = m.predict(VETERAN.assign(celltype="large"), "survival", at=times)
    assert means.index.names == ["celltype", "time"]
    assert_allclose(means.estimate["large"], curves.mean())
    one = m.means("celltype", {"karno": 60}, type="survival", times=times).loc[60, "large"]
    row = m.predict({"karno": [60], "celltype": ["large"]}, "survival", "confidence", at=times)
    assert_allclose(one.std_error, row.std_error)
    with pytest.raises(gk.GlmkitError, match="times="):
        m.means("celltype", type="survival")


def test_the_scale_is_a_name_in_expressions():
    m = gk.fit("Surv(time, status) ~ karno", VETERAN, "weibull")
    table, ratio = m.estimate(["scale", "-karno / scale"]), m.hazard_ratios().loc["karno"]
    assert_allclose(table.loc["scale"].iloc[:2], m.ancillary.loc["scale"])
    assert_allclose(table.iloc[1, :2], [np.log(ratio.estimate), ratio.std_error])
