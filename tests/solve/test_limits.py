"""Where a named predictor goes to infinity, the fit is the simpler model that is its limit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk

pytestmark = pytest.mark.usefixtures("short_search")

RNG = np.random.default_rng(4)
DATA = pd.DataFrame({"x": RNG.normal(size=240), "g": np.repeat(["a", "b", "c"], 80)}).assign(
    steady=RNG.binomial(6, 0.4, 240),
    even=RNG.integers(2, 5, 240),
    spread=RNG.negative_binomial(2, 0.3, 240) * (RNG.random(240) < 0.7),
    tailed=np.minimum(RNG.zipf(1.8, 240), 500),
)
IN_C = DATA.g == "c"


def assert_same_limit(m, simpler, status="boundary"):
    shared = simpler.coef.index
    assert m.status == status
    assert_allclose(m.loglik, simpler.loglik, 1e-10)
    assert_allclose([m.coef[shared], m.se[shared]], [simpler.coef, simpler.se], 1e-5)


@pytest.mark.parametrize(
    ("response", "family", "simpler"),
    [
        ("steady", gk.zero_inflated("poisson"), "poisson"),
        ("steady", gk.zero_inflated("poisson", "~ g"), "poisson"),
        ("even", gk.zero_inflated("negative_binomial", "~ x"), "poisson"),
        ("steady", gk.negative_binomial(theta="~ g"), "poisson"),
        ("steady", gk.hurdle("negative_binomial"), gk.hurdle("poisson")),
        ("cbind(even, 6 - even)", gk.beta_binomial(), "binomial"),
        ("cbind(even, 6 - even)", gk.beta_binomial(precision="~ g"), "binomial"),
        ("cbind(even, 6 - even)", gk.zero_inflated("beta_binomial"), "binomial"),
    ],
    ids=str,
)
def test_an_edge_is_the_simpler_model(response, family, simpler, tmp_path):
    m, plain = (gk.fit(f"{response} ~ x", DATA, each) for each in (family, simpler))
    assert_same_limit(m, plain)
    assert (m.ancillary.estimate == np.inf).all() and m.ancillary.std_error.isna().all()
    assert "Boundary" in str(m) and "Separation" not in str(m)
    assert_allclose(m.margins("x"), plain.margins(), 1e-4)
    assert_allclose(m.robust("HC0").se["x"], plain.robust("HC0").se["x"], 1e-5)
    m.save(tmp_path / "m.json")
    far = pd.DataFrame({"x": [-9.0, 9.0], "g": "b"})
    for each in (m, gk.load(tmp_path / "m.json")):
        assert_allclose(*(f.predict(far, interval="confidence") for f in (each, plain)), 1e-5)


def test_no_excess_zeros_has_a_one_sided_limit():
    m = gk.fit("steady ~ 1", DATA, gk.zero_inflated("poisson"))
    ((low, high),) = m.confint(terms="(Intercept)[zero]").to_numpy()
    pi, means = 1 / (1 + np.exp(-high)), np.linspace(2, 3, 2001)[:, None]
    mixed = pi * (DATA.steady == 0).to_numpy() + (1 - pi) * stats.poisson.pmf(DATA.steady, means)
    assert low == -np.inf
    assert_allclose(2 * (m.loglik - np.log(mixed).sum(axis=1).max()), stats.chi2.isf(0.05, 1), 1e-4)


@pytest.mark.parametrize(
    ("family", "name", "limit"),
    [
        (lambda f: gk.zero_inflated("poisson", f), "gc[zero]", -np.inf),
        (lambda f: gk.negative_binomial(theta=f), "gc[theta]", np.inf),
    ],
)
def test_one_group_may_be_on_an_edge(family, name, limit):
    data = DATA.assign(y=DATA.spread.where(~IN_C, DATA.steady))
    m = gk.fit("y ~ g", data, family("~ g"))
    rest, last = gk.fit("y ~ g", data[~IN_C], family("~ g")), gk.fit("y ~ 1", data[IN_C], "poisson")
    assert (m.status, m.coef[name]) == ("boundary", limit)
    assert_allclose(m.loglik, rest.loglik + last.loglik)
    assert_allclose(m.se[rest.coef.index], rest.se, 1e-5)
    assert "in 80 rows" in " ".join(str(m).split())


@pytest.mark.parametrize("make", [gk.zero_inflated, gk.hurdle])
def test_a_group_of_zeros_is_separated(make):
    data, family = DATA.assign(y=DATA.spread * ~IN_C), make("poisson", "~ g")
    m = gk.fit("y ~ x + g", data, family)
    assert_same_limit(m, gk.fit("y ~ x + g", data[~IN_C], family), "separated")
    assert m.coef["gc[zero]"] == np.inf and not np.isfinite(m.coef["gc"])
    assert (m.predict()[IN_C] == 0).all() and m.means("g").estimate["c"] == 0
    assert np.isfinite(m.confint(terms="gc[zero]").conf_low.item()) == (make is gk.hurdle)


def test_a_hurdle_leaves_open_what_no_positive_count_informs():
    m = gk.fit("y ~ g", DATA.assign(y=DATA.spread * ~IN_C), gk.hurdle("poisson"))
    assert np.isnan(m.coef["gc"]) and "The data say nothing of gc" in str(m)
    with pytest.warns(gk.GlmkitWarning, match="do not determine"):
        assert m.predict().isna().equals(IN_C)


def test_a_group_of_ones_has_a_truncated_mean_of_one():
    data = DATA.assign(y=DATA.tailed.clip(upper=9).where(~IN_C, 1))
    for family in map(gk.truncated, ["poisson", gk.negative_binomial(theta=2)]):
        m = gk.fit("y ~ x + g", data, family)
        assert_same_limit(m, gk.fit("y ~ x + g", data[~IN_C], family), "separated")
        assert m.coef["gc"] == -np.inf
        assert_allclose([m.predict()[IN_C], m.simulate(1, seed=1).sim_1[IN_C]], 1)


def test_a_long_tail_gives_the_logarithmic_series():
    m = gk.fit("tailed ~ 1", DATA, gk.truncated("negative_binomial"))
    series = stats.logser(stats.fit(stats.logser, DATA.tailed, {"p": (0.5, 0.9999)}).params.p)
    assert (m.status, m.coef.item(), m.ancillary.estimate.item()) == ("boundary", -np.inf, 0)
    assert_allclose(m.loglik, series.logpmf(DATA.tailed).sum(), 1e-7)
    assert_allclose(m.predict(), DATA.tailed.mean(), 1e-6)
    assert_allclose(m.predict(type="probability", at=[1, 2]).iloc[0], series.pmf([1, 2]), 1e-3)
    assert abs((m.simulate(5, seed=1) == 1).to_numpy().mean() - series.pmf(1)) < 0.05


def test_zeros_at_one_end_give_a_step():
    data = DATA.assign(y=DATA.steady * (DATA.x < 1.5))
    m = gk.fit("y ~ 1", data, gk.zero_inflated("poisson", "~ x"))
    assert_same_limit(
        m, gk.fit("y ~ 1", data[DATA.x <= DATA.x[data.y > 0].max()], "poisson"), "separated"
    )
    assert m.coef["x[zero]"] == np.inf
