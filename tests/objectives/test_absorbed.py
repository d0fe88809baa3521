"""Absorbed factors give the fit with dummies."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.design import effects

SLOPES = ["x", "z"]


@pytest.fixture(params=["factorised", "iterative"])
def panel(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(effects, "_FACTORISED", 0)
    rng, rows = np.random.default_rng(0), 500
    frame = pd.DataFrame({"id": rng.integers(40, size=rows), "site": rng.integers(4, size=rows)})
    # Two halves that share no year, and a region that the ids determine.
    frame["year"] = rng.integers(5, size=rows) + 5 * (frame.id >= 20)
    frame["region"], frame["w"] = frame.id // 10, rng.uniform(0.5, 2, rows)
    frame["x"], frame["z"] = rng.normal(size=rows) + frame.id / 20, 2000 + rng.normal(size=rows)
    mean = np.exp(0.3 * frame.x + np.sin(frame.id) + 0.1 * frame.year)
    return frame.assign(count=rng.poisson(mean), amount=rng.gamma(3, mean))


def both(response, groups, frame, family, terms="x + z", **arguments):
    dummies = " + ".join(f"factor({name})" for name in groups)
    formulas = [f"{response} ~ {terms} | {' + '.join(groups)}", f"{response} ~ {dummies} + {terms}"]
    return [gk.fit(formula, frame, family, **arguments) for formula in formulas]


@pytest.mark.parametrize(
    "groups", [["id"], ["year", "id"], ["id", "region"], ["id", "year", "site"]], ids="+".join
)
@pytest.mark.parametrize(
    ("response", "family"),
    [("amount", "gaussian"), ("count", "poisson"), ("amount", gk.gamma("log"))],
)
def test_every_result_is_that_of_dummies(panel, response, family, groups):
    absorbed, dummies = both(
        response, groups, panel, family, weights="w", design="model", offset="x^2/9"
    )
    assert list(absorbed.coef.index) == SLOPES
    assert_allclose(absorbed.tidy(), dummies.tidy().loc[SLOPES], rtol=1e-5, atol=1e-12)
    for name in ["deviance", "null_deviance", "df_residual", "aic", "dispersion"]:
        assert getattr(absorbed, name) == pytest.approx(getattr(dummies, name), rel=1e-7), name
    stored, new = pickle.loads(pickle.dumps(absorbed)), panel.head(9).assign(x=1.0)
    assert_allclose(*(m.predict(new, interval="confidence") for m in (stored, dummies)), rtol=1e-6)
    assert_allclose(*(m.drop1().frame.statistic[SLOPES] for m in (absorbed, dummies)), rtol=1e-6)
    assert_allclose(*(m.confint(terms=SLOPES) for m in (absorbed, dummies)), rtol=1e-5)
    assert_allclose(
        *(m.robust("HC0", cluster="id").se[SLOPES] for m in (absorbed, dummies)), rtol=1e-6
    )
    assert_allclose(*(m.influence().hat for m in (absorbed, dummies)), rtol=1e-6)


def test_a_predictor_constant_within_groups_is_aliased(panel):
    fit = gk.fit("count ~ region + x + I(x + year) | id + year", panel, "poisson")
    assert fit.coef.isna().tolist() == [True, False, True]
    assert fit.coef["x"] == pytest.approx(
        gk.fit("count ~ x | id + year", panel, "poisson").coef["x"]
    )
    with pytest.warns(gk.GlmkitWarning, match="do not determine"):
        assert fit.predict(panel.head(1).assign(region=9)).isna().all()


def test_levels_that_were_never_connected_are_not_predicted(panel):
    fit = gk.fit("amount ~ x | id + year", panel)
    with pytest.warns(gk.GlmkitWarning, match="do not determine"):
        assert fit.predict({"x": [0, 0], "id": [3, 3], "year": [1, 7]}).isna().tolist() == [
            False,
            True,
        ]


def test_groups_of_zeros_and_a_separating_slope(panel):
    panel["flag"] = (panel["count"] == 0) & (panel.site == 0)
    panel.loc[panel.id.isin([0, 21]), "count"] = 0
    absorbed, dummies = both("count", ["id", "year"], panel, "poisson", "x + z + flag")
    assert absorbed.status == "separated" and absorbed.coef["flagTRUE"] == -np.inf
    assert_allclose(absorbed.tidy().loc[SLOPES], dummies.tidy().loc[SLOPES], rtol=1e-5)
    assert_allclose(absorbed.predict(), dummies.predict(), rtol=1e-6)
    assert absorbed.df_residual == dummies.df_residual
    assert f"fit {panel.id.isin([0, 21]).sum()} of the zeros" in " ".join(
        str(absorbed.summary()).split()
    )


@pytest.mark.parametrize("test", ["lrt", "score", "wald"])
def test_nested_fits(panel, test):
    small, large = (
        both("count", ["id"], panel, "poisson", "x"),
        both("count", ["id"], panel, "poisson"),
    )
    got, want = (gk.anova(*pair, test=test).frame for pair in zip(small, large, strict=True))
    assert_allclose(got, want, rtol=1e-6)


def test_effects_alone_and_more_effects(panel):
    one, two = (gk.fit(f"amount ~ 1 | {groups}", panel) for groups in ["id", "id + year"])
    assert_allclose(one.predict(), panel.groupby("id").amount.transform("mean"))
    assert gk.anova(one, two).frame.df.iloc[1] == 8


def test_a_binomial_model_is_pointed_to_strata(panel):
    with pytest.raises(gk.GlmkitError, match="strata"):
        gk.fit("I(count > 1) ~ x | id", panel, "binomial")


@pytest.mark.parametrize(
    ("response", "family"), [("y", gk.poisson()), ("I(y + 1)", gk.gamma("log"))]
)
def test_matches_r(response, family):
    recorded = json.loads((Path(__file__).parents[1] / "reference/irregular.json").read_text())
    want, epil = recorded[f"absorbed_{family.name}"], gk.datasets.load("epil")
    epil = epil[epil.groupby("subject").y.transform("sum") > 0]
    fit = gk.fit(f"{response} ~ I(period * base) | subject + period", epil, family)
    assert_allclose([fit.coef, fit.se], [want["coef"], want["se"]], rtol=1e-5)
    assert_allclose(fit.robust("HC0", cluster="subject").se, want["clustered"], rtol=1e-5)
    assert (fit.deviance, fit.df_residual) == pytest.approx((want["deviance"], want["df"]))


@settings(max_examples=60)
@given(seed=st.integers(0, 2**32 - 1))
def test_sparse_two_way_tables_reach_the_limit_that_dummies_do(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.integers(6, size=18), "b": rng.integers(6, size=18)})
    frame["y"] = rng.poisson(0.8, 18)
    absorbed, dummies = both("y", ["a", "b"], frame, "poisson", "1")
    assert (absorbed.status, absorbed.df_residual) == (dummies.status, dummies.df_residual)
    for predicted in (absorbed.predict(), absorbed.predict(frame)):
        assert_allclose(predicted, dummies.predict(), atol=1e-6)


@pytest.mark.parametrize("family", [gk.quasipoisson(), gk.tweedie(1.5)], ids=repr)
def test_rows_fitted_exactly_do_not_shrink_the_dispersion(panel, family):
    panel["flag"] = (panel["count"] == 0) & (panel.site == 0)
    panel.loc[panel.id % 3 == 0, "count"] = 0
    panel["n"] = 1 + panel.site
    informative = panel[(panel.id % 3 != 0) & ~panel.flag]
    want = gk.fit("count ~ x + z | id + year", informative, family, freq="n")
    assert want.status == "converged"
    for fit in both("count", ["id", "year"], panel, family, "x + z + flag", freq="n"):
        assert fit.dispersion == pytest.approx(want.dispersion)
        assert_allclose(fit.tidy().loc[SLOPES], want.tidy(), rtol=1e-5)
        assert f"have {want.df_residual:,} degrees" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        ("x + year | id", "x | id + year"),
        ("x | region", "x | id"),
        ("x | site + year", "x | site:year"),
        ("x | year", "x + z + factor(year)"),
        ("x + region + offset(id)", "x | id"),
    ],
)
def test_nesting_goes_by_what_the_effects_span(panel, smaller, larger):
    def dummies(terms):
        slopes, _, groups = terms.partition(" | ")
        return slopes + "".join(
            f" + interaction({g.replace(':', ', ')})" for g in groups.split(" + ") if g
        )

    got, want = (
        gk.anova(*(gk.fit(f"amount ~ {write(terms)}", panel) for terms in (smaller, larger))).frame
        for write in (str, dummies)
    )
    assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("smaller", ["x | site", "z | region", "x + offset(z) | region", "x + w"])
def test_effects_that_do_not_span_the_smaller_model_are_refused(panel, smaller):
    with pytest.raises(gk.GlmkitError, match="not nested"):
        gk.anova(gk.fit(f"amount ~ {smaller}", panel), gk.fit("amount ~ x | id", panel))
