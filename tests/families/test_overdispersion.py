"""The negative binomial and Tweedie families, against MASS and statmod."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/survival.json").read_text())
QUINE = pd.read_csv(Path(__file__).parents[2] / "data/quine.csv")
QUINE["w"] = 1 + (QUINE.index + 1) % 3


@pytest.mark.parametrize("r", R["counts"], ids=lambda r: f"{r['formula']}, {r['link']}")
def test_agrees_with_glm_nb(r):
    weights = "w" if r["weighted"] else None
    m = gk.fit(r["formula"], QUINE, gk.negative_binomial(r["link"]), weights=weights)
    assert_allclose([m.coef, m.se], [r["coef"], r["se"]], rtol=1e-5, atol=1e-6)
    assert_allclose(m.ancillary.loc["theta"], [r["theta"], r["theta_se"]], rtol=1e-5)
    for name in ("loglik", "deviance", "null_deviance"):
        assert getattr(m, name) == pytest.approx(r[name])
    assert_allclose(m.residuals("pearson")[:5], r["pearson"], rtol=1e-5)


def test_a_given_theta():
    m, r = gk.fit("Days ~ Eth + Age", QUINE, gk.negative_binomial(theta=2)), R["fixed"]
    assert_allclose([m.coef, m.se], [r["coef"], r["se"]], rtol=1e-5)
    assert_allclose([m.deviance, m.aic], [r["deviance"], r["aic"]])


def test_against_poisson_the_p_value_is_halved():
    poisson = gk.fit("Days ~ Eth + Age", QUINE, "poisson")
    test = gk.anova(poisson, poisson.update(family="negative_binomial")).frame.loc[2]
    assert test.statistic == pytest.approx(2 * (R["counts"][0]["loglik"] - R["poisson_loglik"]))
    assert np.log(2 * test.p_value) == pytest.approx(stats.chi2.logsf(test.statistic, 1))


@pytest.mark.parametrize("mean", [3, 1e3, 1e7])
@pytest.mark.parametrize("spread", [0.8, 1.01])
def test_near_poisson(mean, spread):
    quantiles = (np.arange(2000) + 0.5) / 2000
    overdispersed = stats.nbinom(mean / 0.01, 1 / 1.01)
    y = (overdispersed if spread > 1 else stats.binom(5 * mean, 0.2)).ppf(quantiles)
    m = gk.fit("y ~ 1", {"y": y}, "negative_binomial")
    theta = m.ancillary.estimate["theta"]
    assert m.coef.iloc[0] == pytest.approx(np.log(y.mean()))
    if spread < 1:
        assert (m.status, theta) == ("boundary", np.inf)
        assert m.loglik == pytest.approx(m.update(family="poisson").loglik)
    else:
        # So near the Poisson, the maximum is almost the moment estimate.
        assert theta == pytest.approx(y.mean() ** 2 / (y.var() - y.mean()), rel=0.02)


@pytest.mark.parametrize("r", R["tweedie"], ids=lambda r: str(r["power"]))
def test_tweedie_agrees_with_statmod(r):
    response = "Days" if r["power"] < 2 else "I(Days + 1)"
    m = gk.fit(f"{response} ~ Eth + Age", QUINE, gk.tweedie(r["power"], r["link"]))
    assert_allclose([m.coef, m.se], [r["coef"], r["se"]], rtol=1e-5, atol=1e-6)
    assert_allclose([m.deviance, m.dispersion], [r["deviance"], r["dispersion"]], rtol=1e-6)
