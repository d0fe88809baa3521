"""Fits with random effects, against R and against mathematics."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import glmkit as gk
from glmkit.objectives.mixed import crossing, preparation, quadrature, two_way
from glmkit.objectives.mixed.groupings import Groupings
from glmkit.objectives.mixed.precision import factoriser

R = json.loads((Path(__file__).parents[1] / "reference" / "mixed.json").read_text("utf-8"))
SLEEP, EPIL, WINE, OHIO = map(gk.datasets.load, ["sleepstudy", "epil", "wine", "ohio"])
OATS = gk.datasets.load("oats").drop([2, 19, 40])
SEEDS = st.integers(0, 2**16)
FEW = settings(max_examples=2)


def simulated(seed, groups=12, rows=120):
    rng = np.random.default_rng(seed)
    a, b, x = rng.integers(groups, size=rows), rng.integers(5, size=rows), rng.normal(size=rows)
    eta = x / 2 + rng.normal(size=groups)[a] * (1 + x / 4) + rng.normal(0, 0.6, 5)[b]
    responses = {
        "y": rng.normal(eta),
        "event": 1 * (rng.logistic(eta) > 0),
        "count": rng.poisson(rng.gamma(2, np.exp(eta / 2))) * (rng.random(rows) < 0.8),
        "amount": rng.gamma(4, np.exp(eta / 2)),
        "grade": np.digitize(rng.logistic(eta), [-1, 0.5]),
    }
    others = {"a": a, "b": b, "top": a // 3, "x": x, "w": rng.integers(1, 4, rows)}
    return pd.DataFrame(responses | others)


MODELS = {
    "reml": ("y ~ x + (x | a)", "gaussian", {}),
    "ml crossed": ("y ~ x + (1 | a) + (x || b)", "gaussian", {"method": "ml", "weights": "w"}),
    "quadrature": ("event ~ x + (1 | a)", gk.binomial("probit"), {}),
    "three points": ("count ~ x + offset(x / 3) + (x | a)", "poisson", {"quadrature": 3}),
    "nested": ("count ~ x + (1 | top / a)", "negative_binomial", {}),
    "crossed": ("grade ~ cs(x) + (1 | a) + (1 | b)", "continuation_ratio", {}),
    "scale": ("grade ~ x + (x || a)", gk.cumulative(scale="~ w"), {}),
    "dispersion": ("amount ~ x + (1 | a)", gk.gamma("log"), {"weights": "w"}),
    "two-part": ("count ~ x + (1 | a)", gk.zero_inflated("poisson", zero="~ w"), {}),
    "beta": ("I(amount / (amount + 4)) ~ x + (1 | a)", gk.beta(precision="~ w"), {}),
    "survival": ("Surv(amount, w > 1) ~ x + (1 | a)", "weibull", {"quadrature": 1}),
}
each_model = pytest.mark.parametrize("name", MODELS)


def fitted(name, data, **more):
    formula, family, arguments = MODELS[name]
    return gk.fit(formula, data, family, **arguments, **more)


def assert_same(one, other):
    assert_allclose(one.loglik, other.loglik, atol=1e-3)
    assert_allclose(one.coef / one.se, other.coef / one.se, atol=2e-3)
    assert_allclose(one.se, other.se, 3e-3)


@pytest.mark.parametrize(
    ("name", "formula", "data", "arguments"),
    [
        ("slopes", "Reaction ~ Days + (Days | Subject)", SLEEP, {}),
        ("uncorrelated", "Reaction ~ Days + (Days || Subject)", SLEEP, {"method": "ml"}),
        ("weights", "Reaction ~ Days + (1 | Subject)", SLEEP, {"weights": "1 + Days"}),
        ("split_plot", "Y ~ N * V + (1 | B / V)", OATS, {}),
        ("crossed", "Y ~ V + (1 | B) + (1 | N)", OATS, {}),
    ],
)
def test_linear_models_match_lmertest(name, formula, data, arguments):
    m, r = gk.fit(formula, data, **arguments), R["linear"][name]
    tests = gk.anova(m, type=3).frame
    assert_allclose(m.loglik, r["loglik"], atol=1e-6)
    ours = {"coef": m.coef, "se": m.se, "components": m.ancillary.estimate, "df": m.tidy().df}
    ours |= {"fitted": m.predict()[:5], "f": tests.statistic, "f_df": tests.df_denominator}
    for key, values in ours.items():
        assert_allclose(values, r[key], 1e-3 if "df" in key else 3e-5, err_msg=key)


@pytest.mark.parametrize(
    ("name", "formula", "data", "family", "points"),
    [
        ("quadrature", "resp ~ age + smoke + (1 | id)", OHIO, "binomial", None),
        ("ordinal", "rating ~ temp + contact + (1 | judge)", WINE, "cumulative", None),
        ("slopes", "y ~ lbase + period + (period | subject)", EPIL, "poisson", 1),
        ("crossed", "y ~ lbase + (1 | subject) + (1 | period)", EPIL, "poisson", None),
        ("negative_binomial", "y ~ lbase + (1 | subject)", EPIL, "negative_binomial", 1),
        ("gamma", "Reaction ~ Days + (Days | Subject)", SLEEP, gk.gamma("log"), 1),
    ],
)
def test_other_families_match_r(name, formula, data, family, points):
    m, r = gk.fit(formula, data, family, quadrature=points), R["other"][name]
    assert_allclose(m.loglik, r["loglik"], atol=1e-4)
    assert_allclose(m.coef / m.se, r["coef"] / m.se, atol=1e-3)
    assert_allclose(m.se, r["se"], 1e-3)


def test_the_default_likelihood_is_the_integral():
    d = simulated(1)
    m = gk.fit("Surv(amount, w > 1) ~ x + (1 | a)", d, "lognormal")
    sd, scale = m.ancillary.estimate
    u = np.linspace(-8, 8, 801)
    times = stats.lognorm(
        scale, scale=np.exp(m.predict(d, "link", random="zero").to_numpy() + sd * u[:, None])
    )
    rows = pd.DataFrame(np.where(d.w > 1, times.logpdf(d.amount), times.logsf(d.amount)).T)
    each = integrate.trapezoid(np.exp(rows.groupby(d.a).sum()) * stats.norm.pdf(u), u)
    assert_allclose(m.loglik, np.log(each).sum(), atol=1e-5)


@each_model
@FEW
@given(seed=SEEDS)
def test_the_score_and_information_are_derivatives(name, seed):
    model = fitted(name, simulated(0))._model
    rng, objective, step = np.random.default_rng(seed), model.objective, 1e-4
    params = model.params + rng.uniform(0.01, 0.05, len(model.params))
    direction = rng.normal(size=len(params))
    point = objective.evaluate(params, "observed")
    up, down = (objective.evaluate(params + h * direction) for h in (step, -step))
    assert_allclose((up.value - down.value) / (2 * step), point.score @ direction, 1e-4, 1e-4)
    bend = (down.score - up.score) / (2 * step)
    assert_allclose(point.information.dense @ direction, bend, atol=1e-3 * np.abs(bend).max())


@each_model
@FEW
@given(seed=SEEDS)
def test_row_order_and_group_labels_do_not_matter(name, seed):
    d, rng = simulated(0), np.random.default_rng(seed)
    labels = np.array([f"g{k}" for k in rng.permutation(12)])
    m, other = (
        fitted(name, d),
        fitted(name, d.assign(a=labels[d.a]).sample(frac=1, random_state=rng)),
    )
    assert_same(m, other)
    assert_allclose(other.predict().loc[d.index], m.predict(), 1e-3, 1e-4)


@each_model
def test_freq_equals_repeated_rows(name):
    d = simulated(2)
    assert_same(fitted(name, d, freq="w"), fitted(name, d.loc[d.index.repeat(d.w)]))


@pytest.mark.parametrize("name", [name for name in MODELS if name != "dispersion"])
def test_a_zero_variance_gives_the_plain_fit(name):
    one = simulated(3, rows=40)
    copies = pd.concat(one.assign(a=a, b=b, top=a // 2) for a in range(4) for b in range(2))
    m = fitted(name, copies).update(method="ml")
    plain = m.update(m.formula.partition(" + (")[0], quadrature=None, information="observed")
    assert m.status == "boundary" and not m.ancillary.estimate.filter(like="sd(").any()
    assert_allclose([*m.coef, m.loglik], [*plain.coef, plain.loglik], 1e-5, 1e-5)
    assert gk.anova(plain, m).frame.p_value.iloc[1] == 1
    assert "Boundary: sd(" in str(m.summary())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("slope", ["I(x + 2000)", "I(x / 1e8)", "I(1e5 * x + 1.7e9)"])
def test_the_origin_and_scale_of_a_slope_do_not_matter(family, slope):
    m = gk.fit("count ~ x + (x | a)", simulated(4), family)
    assert_same(m, m.update(f". ~ x + ({slope} | a)"))


@pytest.mark.parametrize(("scale", "origin"), [(1e9, 1e13), (1e-9, 0), (1, 1e7)])
def test_the_units_of_a_gaussian_response_do_not_matter(scale, origin):
    m = gk.fit("y ~ x + (x | a)", d := simulated(4))
    other = m.update(data=d.assign(y=scale * d.y + origin))
    assert_allclose(other.tidy().df, m.tidy().df, 1e-4)
    names = ["sd(x|a)", "sigma"]
    assert_allclose(other.confint(terms=names), scale * m.confint(terms=names), 1e-3)


def test_separation_gives_the_limiting_model():
    d = simulated(5).assign(event=lambda d: d.event * (d.b > 0))
    m = gk.fit("event ~ x + I(b == 0) + (1 | a)", d, "binomial")
    rest = gk.fit("event ~ x + (1 | a)", d[d.b > 0], "binomial")
    assert m.status == "separated" and m.coef.iloc[2] == -np.inf
    assert_allclose([*m.coef[:2], *m.se[:2], m.loglik], [*rest.coef, *rest.se, rest.loglik], 1e-3)


@pytest.mark.parametrize("advantage", [0, np.inf])
@settings(max_examples=10)
@given(seed=SEEDS, shape=st.sampled_from(["crossed", "nested", "both"]))
def test_the_precision_agrees_with_a_dense_one(advantage, seed, shape):
    rng = np.random.default_rng(seed)
    a, b = rng.permutation(60) % 12, rng.permutation(60) % 5
    codes = {"crossed": [a, b, a % 3], "nested": [a, a % 6, a % 3], "both": [a * 5 + b, a, b]}[
        shape
    ]
    codes = [np.unique(own, return_inverse=True)[1] for own in codes]
    groupings = Groupings(codes, [own.max() + 1 for own in codes], rng.integers(1, 3, 3).tolist())
    loadings, index = rng.normal(size=groupings.index.shape), groupings.index
    dense, blocks = np.eye(groupings.size), loadings[:, None] * loadings
    np.add.at(dense, (index[:, None], index), blocks)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crossing, "_DENSE_ADVANTAGE", advantage)
        precision = factoriser(groupings)(blocks)
    inverse = np.linalg.inv(dense)
    assert_allclose(precision.log_determinant, np.linalg.slogdet(dense)[1])
    assert_allclose(precision.solve(np.eye(len(dense))), inverse, atol=1e-10)
    assert_allclose(
        precision.by_unit(precision.covariance), inverse[index[:, None], index], atol=1e-10
    )


@pytest.mark.parametrize("second", ["(1 | b)", "(0 + x | b)", "(1 | I(w > 1))"])
def test_the_shortcut_for_two_crossed_groupings_changes_nothing(second, monkeypatch):
    m = gk.fit(f"y ~ x + (1 | a) + {second}", simulated(7), weights="w")
    monkeypatch.setattr(two_way, "_FEWEST_PAIRS", 0)
    short = m.update()
    assert_allclose(short.loglik, m.loglik, 1e-10)
    assert_allclose(short.tidy(), m.tidy(), 1e-5)
    assert_allclose(short.ancillary, m.ancillary, 1e-5)


def test_a_large_fit_reaches_the_exact_maximum():
    data = simulated(5, groups=900, rows=11_000)
    default, exact = (
        gk.fit("event ~ x + (1 | a)", data, "binomial", quadrature=k) for k in [None, 25]
    )
    assert_allclose(default.coef / exact.se, exact.coef / exact.se, atol=0.005)
    assert_allclose(default.se, exact.se, 1e-3)
    assert_allclose(default.ancillary, exact.ancillary, 2e-3)


def test_chunks_change_nothing(monkeypatch):
    model = fitted("scale", simulated(6))._model
    objective = replace(model.objective, workspace=None)
    monkeypatch.setattr(quadrature, "_CHUNK", 500)
    point = objective.evaluate(model.params, "observed")
    assert_allclose(point.value, model.stats.loglik, atol=1e-7)
    assert_allclose(
        point.information.dense, model.solution.information("observed").dense, 1e-3, 1e-3
    )


@pytest.mark.parametrize(
    ("formula", "family", "arguments", "words"),
    [
        ("y ~ x + (1 | row)", "gaussian", {}, "Every level of row has one row"),
        ("event ~ x + (1 | row)", "binomial", {}, "Every level of row has one row"),
        ("y ~ x + (I(a > 5) | a)", "gaussian", {}, "cannot identify the variances"),
        ("y ~ factor(a) + (1 | a)", "gaussian", {}, "already give each level of a"),
        ("y ~ (1 | a) + (x | a)", "gaussian", {}, "in two random terms"),
        ("y ~ (1 | a) + (1 | I(-a))", "gaussian", {}, "the same groups"),
        ("y ~ (x + I(2 * x) | a)", "gaussian", {}, "combination of the term's earlier"),
        ("y ~ (1 | I(a < 0))", "gaussian", {}, "only one level"),
        ("I(a > 5) ~ x + (1 | a)", "binomial", {}, "never varies within a level of a"),
        ("y ~ x:(1 | a)", "gaussian", {}, "cannot be in an interaction"),
        ("y ~ (0 | a)", "gaussian", {}, "has no effects"),
        ("y ~ x + (1 | a) | b", "gaussian", {}, "cannot have both"),
        ("count ~ (1 | a)", "quasipoisson", {}, "need a likelihood"),
        ("grade ~ (1 | a)", "multinomial", {}, "not available for the multinomial"),
        ("count ~ (1 | a)", "poisson", {"method": "reml"}, "for the gaussian family"),
        ("count ~ (1 | a) + (1 | b)", "poisson", {"quadrature": 5}, "single grouping"),
        ("count ~ x", "poisson", {"quadrature": 5}, "for models with random effects"),
        ("event ~ x + (1 | a)", gk.binomial("log"), {}, "to the end of their range"),
    ],
)
def test_refusals_name_their_cause(formula, family, arguments, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.fit(formula, simulated(0).assign(row=range(120)), family, **arguments)


def test_the_limit_on_crossed_levels_spares_nested_ones(monkeypatch):
    monkeypatch.setattr(preparation, "MAX_CROSSED", 3)
    assert (
        gk.fit("y ~ (1 | top / a / b)", simulated(0)).ancillary.index[0]
        == "sd((Intercept)|b:a:top)"
    )
    with pytest.raises(gk.LimitError, match="here 5 do"):
        gk.fit("y ~ (1 | a) + (1 | b)", simulated(0))


def test_a_dot_leaves_out_the_groups_and_update_keeps_them():
    m = gk.fit("y ~ . + (1 | a)", simulated(0)[["y", "x", "a"]])
    assert list(m.coef.index) == ["(Intercept)", "x"]
    assert m.update(". ~ . - x").formula == "y ~ (1 | a)"
    assert m.update(". ~ . - (1 | a)").formula == "y ~ x"
