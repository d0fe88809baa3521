"""Checks of fit pass a correct model of person-time or of grouped binomial data."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk


def cohort(rows, seed=0):
    """Follow-up ends at death or after five years."""
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=rows), rng.integers(0, 4, rows)
    time = rng.exponential(5 * np.exp(-0.5 * x - 0.2 * g))
    return pd.DataFrame({"x": x, "g": g, "years": np.minimum(time, 5), "died": 1 * (time < 5)})


@pytest.mark.parametrize(
    ("formula", "family", "offset"),
    [
        ("died ~ x + g + offset(log(years))", "poisson", None),
        ("died ~ x + g", "quasipoisson", "log(years)"),
        ("died ~ x | g", "poisson", "log(years)"),
    ],
)
def test_calibration_is_by_rate(formula, family, offset):
    data = cohort(2000)
    m = gk.fit(formula, data, family, offset=offset)
    ax = m.plot.calibration(ax=Figure().subplots())
    data["fitted"] = m.predict()
    totals = data.groupby(pd.qcut(data.fitted / data.years, 10), observed=True).sum()
    predicted, seen = ax.lines[-1].get_data()
    assert_allclose([predicted, seen], [totals.fitted / totals.years, totals.died / totals.years])
    low, high = np.array(ax.collections[0].get_segments())[:, :, 1].T
    assert ((low < predicted) & (predicted < high)).sum() >= 9
    assert ax.get_ylabel() == "Observed rate of died"


def test_a_group_with_no_events_has_poissons_score_interval():
    data = {"g": list("aabb"), "y": [0, 0, 3, 5], "t": [1, 4, 2, 3]}
    m = gk.fit("y ~ g + offset(log(t))", data, "poisson")
    ax = m.plot.calibration(2, ax=Figure().subplots())
    assert_allclose(ax.collections[0].get_segments()[0][:, 1], [0, 1.959964**2 / 5], atol=1e-6)


def test_residuals_of_follow_up_to_an_event_are_normal_and_flat():
    m = gk.fit("died ~ x + g + offset(log(years))", cohort(2000), "poisson")
    rate, residual = m.plot.diagnostics(ax=Figure()).axes[0].collections[0].get_offsets().data.T
    assert stats.kstest(residual, "norm").pvalue > 0.05
    assert abs(np.corrcoef(rate, residual)[0, 1]) < 0.05


def test_single_events_are_pooled_over_their_exposures():
    data = cohort(3000).assign(years=lambda d: np.ceil(d.years), high=lambda d: d.x > 0)
    m = gk.fit("died ~ high + g + offset(log(years))", data, "poisson")
    pooled = m.update(data=data.groupby(["high", "g"], as_index=False).sum())
    table = m.goodness_of_fit()
    assert_allclose(
        table.frame.statistic, [pooled.deviance, (pooled.residuals("pearson") ** 2).sum()]
    )
    assert "every count is 0 or 1" in str(table)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_only_a_model_with_no_residual_df_is_called_saturated(family):
    litters = pd.DataFrame({"dose": list("aaabbb"), "y": [1, 9, 4, 12, 2, 7], "n": 14})
    formula = "cbind(y, n - y) ~ dose" if family == "binomial" else "y ~ dose + offset(log(n))"
    table = gk.fit(formula, litters, family).goodness_of_fit()
    assert "saturated" not in str(table) and f"quasi{family}" in str(table)
    assert table.frame.p_value["Overdispersion"] < 0.01
    assert "saturated" in str(gk.fit(formula, litters[2:4], family).goodness_of_fit())


def test_large_counts_give_pearsons_chi_square():
    y = np.random.default_rng(0).poisson(10_000, 12) + np.tile([90, -90], 6)
    m = gk.fit("y ~ g", {"y": y, "g": list("aabbcc") * 2}, "poisson")
    pearson = (m.residuals("pearson") ** 2).sum()
    wilson_hilferty = (np.cbrt(pearson / 9) - 1 + 2 / 81) / np.sqrt(2 / 81)
    z = m.goodness_of_fit().frame.statistic["Overdispersion"]
    assert z == pytest.approx(wilson_hilferty, rel=1e-3)


def test_one_pair_of_events_in_a_short_exposure_does_not_decide_the_test():
    rng = np.random.default_rng(0)
    years = np.r_[0.002, rng.uniform(1, 3, 200)]
    data = {"y": np.r_[2, rng.poisson(years[1:])], "years": years}
    table = gk.fit("y ~ offset(log(years))", data, "poisson").goodness_of_fit()
    assert table.frame.p_value["Overdispersion"] > 0.05


@pytest.mark.parametrize("rare", [False, True])
def test_the_overdispersion_statistic_is_standard_normal_in_its_upper_tail(rare):
    rng, found = np.random.default_rng(2), []
    for _ in range(150):
        x, n = rng.normal(size=60), rng.choice([5, 40], 60)
        y = rng.binomial(n, special.expit(x - 4 * rare))
        m = gk.fit("cbind(y, n - y) ~ x", {"x": x, "y": y, "n": n}, "binomial")
        found.append(m.goodness_of_fit().frame.p_value["Overdispersion"])
    assert 0.01 < np.mean(np.array(found) < 0.05) < 0.09
