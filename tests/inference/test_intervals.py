"""Profile limits, simulation and the bootstrap."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from variants import every_variant, ordinary_data

import glmkit as gk
from glmkit.datasets import load
from glmkit.inference.intervals.profile import profile_curve
from glmkit.inference.intervals.replicates import refittable_blocks, replicate, with_counts
from glmkit.inference.wald import critical_value

R = json.loads((Path(__file__).parents[1] / "reference" / "inference.json").read_text())["limits"]
CHI_SQUARE = stats.chi2.ppf(0.95, 1)


def test_limits_match_r():
    birthwt = load("birthwt").astype({"race": str})
    firth = gk.fit("HG ~ NV + PI + EH", load("endometrial"), "binomial", method="firth")
    assert_allclose(firth.confint(), R["firth"], 1e-6)
    assert_allclose(gk.fit("bwt ~ race + lwt", birthwt).confint(), R["linear"], 1e-9)
    # R interpolates between the points of a profile.
    assert_allclose(gk.fit("low ~ race + lwt", birthwt, "binomial").confint(), R["logistic"], 1e-4)
    ordinal = gk.fit("rating ~ temp + contact", load("wine"), "cumulative")
    assert_allclose(ordinal.confint(terms=["temp", "contactyes"]), R["cumulative"], 1e-4)


@every_variant
def test_limits_are_roots_of_the_profile(variant):
    m = variant.fit(ordinary_data())
    for position in (0, len(m.coef) - 1):
        limits = m.confint(0.9, terms=m.coef.index[position]).to_numpy()[0]
        assert limits[0] < m.coef.iloc[position] < limits[1]
        fall = profile_curve(m._model, position, limits)[1]
        assert_allclose(2 * fall, critical_value(0.9, m._model.variance.df) ** 2, 1e-6)


def test_limits_on_many_rows_are_roots():
    data = ordinary_data(rows=50_000)
    m = gk.fit("event ~ x + g", data, "binomial")
    for limit in m.confint(terms="x").iloc[0]:
        held = gk.fit("event ~ g", data, "binomial", offset=limit * data["x"])
        assert held.deviance - m.deviance == pytest.approx(CHI_SQUARE, 1e-7)


def test_separation_gives_one_sided_limits():
    data = load("endometrial")
    m = gk.fit("HG ~ NV + PI + EH", data, "binomial")
    limits = m.confint()
    assert limits.loc["NV", "conf_high"] == np.inf
    for name, column in [("NV", "conf_low"), ("EH", "conf_low"), ("EH", "conf_high")]:
        held = m.update(f". ~ . - {name}", offset=limits.loc[name, column] * data[name])
        assert held.deviance - m.deviance == pytest.approx(CHI_SQUARE, 1e-6)
    values, fall = profile_curve(m._model, 1, 9)
    assert values[0] < limits.loc["NV", "conf_low"] < values[-1]
    assert (np.diff(fall) < 0).all()


def test_an_open_sign_has_no_limits_and_an_aliased_column_none_at_all():
    data = pd.DataFrame({"x": [-2.0, -1, 1, 2], "y": [0, 0, 1, 1]})
    limits = gk.fit("y ~ x + I(2 * x)", data, "binomial").confint()
    assert_allclose(limits.iloc[[0, 2]], [[-np.inf, np.inf], [np.nan, np.nan]])
    assert 0 < limits.loc["x", "conf_low"] < limits.loc["x", "conf_high"] == np.inf


def test_a_limit_stops_at_the_edge_of_the_valid_region():
    data = pd.DataFrame({"g": list("aaaabbb"), "y": [0, 0, 0, 0, 3, 1, 2]})
    limits = gk.fit("y ~ 0 + g", data, gk.poisson("identity")).confint()
    assert_allclose(limits.loc["ga"], [0, CHI_SQUARE / 8], atol=1e-7)
    upper = optimize.brentq(lambda mu: 12 * np.log(2 / mu) + 6 * (mu - 2) - CHI_SQUARE, 2, 9)
    assert limits.loc["gb", "conf_high"] == pytest.approx(upper)


def test_many_thresholds_get_wald_limits_unless_chosen():
    m = gk.fit("amount ~ x", ordinary_data(), "cumulative")
    with pytest.warns(gk.GlmkitWarning, match="149 thresholds have Wald limits"):
        limits = m.confint()
    assert_allclose(limits.iloc[:-1], m.confint(method="wald").iloc[:-1])
    for position in (5, 149):
        chosen = m.confint(terms=m.coef.index[position]).to_numpy()[0]
        assert_allclose(2 * profile_curve(m._model, position, chosen)[1], CHI_SQUARE, 1e-6)


def test_a_robust_fit_gets_wald_limits():
    m = gk.fit("count ~ x", ordinary_data(), "poisson").robust()
    assert_allclose(m.confint(), m.tidy()[["conf_low", "conf_high"]])


@pytest.mark.parametrize(("response", "family"), [("amount", "gamma"), ("grade", "cumulative")])
def test_freq_is_repeated_rows(response, family):
    data = ordinary_data().assign(id=np.arange(150) // 5)
    short = gk.fit(f"{response} ~ x + g", data, family, freq="repeats")
    long = gk.fit(short.formula, data.loc[data.index.repeat(data["repeats"])], family)
    assert_allclose(short.confint(), long.confint(), 1e-6)
    pd.testing.assert_frame_equal(short.simulate(2, seed=1), long.simulate(2, seed=1))
    for scheme in ({"kind": "parametric"}, {"cluster": "id"}):
        assert_allclose(*(m.bootstrap(5, 1, **scheme).samples for m in (short, long)), 1e-5)
    assert_allclose(short.bootstrap(200, 1).se, long.robust().se, 0.25)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("count", "poisson"),
        ("event", "binomial"),
        ("flag", "binomial"),
        ("answer", "binomial"),
        ("label", "cumulative"),
        ("grade", "cumulative"),
        ("amount", "gamma"),
    ],
)
def test_simulations_are_coded_as_the_response(response, family):
    data = ordinary_data().set_axis(np.arange(150) + 7)
    data["flag"], data["label"] = data["event"] == 1, pd.cut(data["amount"], 3, labels=list("zya"))
    data["answer"] = pd.Categorical.from_codes(1 * (data["count"] > 7), ["well", "ill"])
    drawn = gk.fit(f"{response} ~ x", data, family).simulate(100, seed=1)
    assert drawn.index.equals(data.index)
    assert (drawn.dtypes == data[response].dtype).all()
    if response in ("answer", "label"):
        drawn, data = (f.apply(lambda c: c.cat.codes) for f in (drawn, data[[response]]))
    assert drawn.to_numpy().mean() == pytest.approx(data[response].mean(), 0.06)


def test_simulated_counts_keep_their_totals():
    drawn = gk.fit("cbind(low, middle, high) ~ x", ordinary_data(), "multinomial").simulate(2, 1)
    assert drawn["sim_2"].columns.tolist() == ["low", "middle", "high"]
    assert (drawn["sim_2"].sum(axis=1) == 6).all()


@every_variant
def test_a_replicate_is_the_fit_to_its_rows(variant):
    data, counts = ordinary_data(), np.random.default_rng(3).poisson(2, 150).astype(float)
    model = variant.fit(data)._model
    found = replicate(model, with_counts(refittable_blocks(model), counts)).coef(model)
    assert_allclose(found, variant.fit(data, freq=counts).coef, 1e-5, 1e-6)


@pytest.mark.parametrize("lost", [0, 1, 3])
def test_a_replicate_may_lack_a_category(lost):
    data = ordinary_data()
    model, kept = gk.fit("grade ~ x", data, "cumulative")._model, data["grade"] != lost
    found = replicate(model, with_counts(refittable_blocks(model), kept.to_numpy(float)))
    low, high, slope = gk.fit("grade ~ x", data[kept], "cumulative").coef
    thresholds = {0: [-np.inf, low, high], 1: [low, low, high], 3: [low, high, np.inf]}[lost]
    assert_allclose(found.coef(model), [*thresholds, slope], 1e-6)


@pytest.mark.parametrize("lost", ["a", "c"])
@pytest.mark.parametrize(
    ("response", "family"),
    [("amount", "gaussian"), ("event", "binomial"), ("amount", "cumulative")],
)
def test_a_replicate_may_lack_a_level(response, family, lost):
    data = ordinary_data(rows=240)
    m, kept = gk.fit(f"{response} ~ x + g", data, family), data["g"] != lost
    rows = with_counts(refittable_blocks(m._model), kept.to_numpy(float))
    found = pd.Series(replicate(m._model, rows).coef(m._model), m.coef.index)
    expected = m.update(data=data[kept]).coef
    assert_allclose(
        found[["x", "gb", "gc"]], [expected["x"], expected.get("gb", np.nan), np.nan], 1e-5
    )


def test_irregular_replicates_are_kept_and_counted():
    data = pd.DataFrame({"g": list("a" * 12 + "b" * 3), "y": [0, 1] * 7 + [1]})
    with pytest.warns(gk.GlmkitWarning, match="infinite or missing"):
        result = gk.fit("y ~ g", data, "binomial").bootstrap(60, seed=1)
    slopes = result.samples["gb"]
    assert len(slopes) == 60
    assert result.separated == np.isinf(result.samples).any(axis=1).sum() > 0
    assert result.incomplete == slopes.isna().sum() > 0
    assert result.confint().loc["gb"].tolist() == [-np.inf, np.inf]
    assert f"{result.separated} separated" in repr(result)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_parametric_errors_are_the_models_own_even_with_weights(family):
    m = gk.fit("count ~ x", ordinary_data(), family, weights="3 * repeats")
    result = m.bootstrap(300, seed=1, kind="parametric")
    assert_allclose(result.se, m.se, 0.15)
    assert (np.abs(result.confint(0.8) - m.confint(0.8)).max(axis=1) < 0.4 * m.se).all()


def test_clusters_are_drawn_whole_and_a_seed_repeats():
    data = load("ohio")
    m = gk.fit("resp ~ smoke", data, "binomial", subset="age < 1")
    result = m.bootstrap(200, seed=1, cluster="id")
    assert_allclose(result.se, m.robust(cluster="id").se, 0.15)
    percentiles = np.quantile(result.samples, [0.05, 0.95], axis=0, method="weibull")
    assert_allclose(result.confint(0.9), percentiles.T)
    again = m.bootstrap(5, seed=1, cluster=data["id"].to_numpy())
    pd.testing.assert_frame_equal(again.samples, result.samples.iloc[:5])
    inherited = m.robust(cluster="id").bootstrap(5, seed=1)
    pd.testing.assert_frame_equal(inherited.samples, again.samples)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.confint(95), "between 0 and 1"),
        (lambda m: m.confint(method="profil"), "Did you mean 'profile'"),
        (lambda m: m.confint(terms="xx"), "no term or coefficient 'xx'"),
        (lambda m: m.simulate(0), "whole number"),
        (lambda m: m.simulate(10**9), "limit"),
        (lambda m: m.simulate(seed="a"), "seed"),
        (lambda m: m.update(family="quasipoisson").simulate(), "no distribution"),
        (lambda m: m.bootstrap(kind="parametric", cluster="g"), "independent rows"),
        (lambda m: m.bootstrap(cluster=[1, 2]), "for 150 rows"),
        (lambda m: m.robust(lags=2).bootstrap(), "autocorrelation"),
        (lambda m: m.update(weights="amount").bootstrap(kind="parametric"), "not whole"),
        (lambda m: gk.anova(m, bootstrap=9), "compares nested fits"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(gk.GlmkitError, match=message):
        call(gk.fit("count ~ x", ordinary_data(), "poisson"))


def test_matched_sets_are_profiled_and_gee_gets_wald_limits():
    data = load("infert")
    matched = gk.fit("case ~ spontaneous + induced + strata(stratum)", data, "binomial")
    limit = matched.confint().loc["induced", "conf_high"]
    held = matched.update(". ~ . - induced", offset=limit * data["induced"])
    assert 2 * (matched.loglik - held.loglik) == pytest.approx(CHI_SQUARE)
    gee = gk.fit("resp ~ smoke", load("ohio"), "binomial", correlation=gk.exchangeable("id"))
    assert_allclose(gee.confint(), gee.tidy()[["conf_low", "conf_high"]])
    for call in (matched.simulate, matched.bootstrap, gee.simulate, gee.bootstrap):
        with pytest.raises(gk.GlmkitError, match="independent"):
            call()
