"""Margins, means and prediction intervals, against R and against differences of predictions."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.datasets import load
from glmkit.frames import Frame, LocalBlocks
from glmkit.inference.effects import condensed
from glmkit.inference.effects.routes import Population

R = json.loads((Path(__file__).parents[1] / "reference" / "effects.json").read_text())
PAIR = ["estimate", "std_error"]
MODELS = {
    "gaussian": ("w ~ x + u + g + z", "gaussian", "response"),
    "probit": ("b ~ x + u + g + z", gk.binomial("probit"), "response"),
    "cloglog": ("b ~ x + u + g + z", gk.binomial("cloglog"), "response"),
    "link": ("b ~ x * g + poly(u, 2) + z", "binomial", "link"),
    "interactions": ("b ~ x * g + log(u) * x + z:u", "binomial", "response"),
    "offset": ("k ~ x + g + u + z + offset(log(u))", "poisson", "response"),
    "gamma": ("exp(w / 3) ~ x + u + g + z", "gamma", "response"),
    "negative_binomial": ("k ~ x + u + g + z", "negative_binomial", "response"),
    "weibull": ("Surv(exp(w), b) ~ x + u + g + z", "weibull", "quantile"),
    "cumulative": ("o ~ x + u + g + z", "cumulative", "response"),
    "mean": ("o ~ x + sqrt(u) + g + z", "cumulative", "mean"),
    "partial": ("o ~ cs(x) + u + g + cs(z)", "continuation_ratio", "cumulative"),
    "scale": ("o ~ x + u + g", gk.cumulative(scale="~ z + x + log(u)"), "response"),
    "multinomial": ("o ~ x + log(u) + g + z", "multinomial", "response"),
    "adjacent": ("o ~ x + u + g + z", gk.adjacent_category(sign="+"), "response"),
}


def sample(n=200, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "u": rng.lognormal(sigma=0.5, size=n)})
    d["g"], d["z"], d["f"] = rng.choice(list("abc"), n), rng.integers(2, size=n), 1 + d.index % 3
    d["w"] = d.x / 2 + rng.logistic(size=n)
    d["b"], d["o"] = (d.x + rng.logistic(size=n) > 0) * 1, np.digitize(d.w, [-1, 0, 1])
    d["k"] = rng.negative_binomial(2, 1 / (1 + np.exp(d.x / 2)))
    return d


def birthwt():
    return load("birthwt").astype({"race": str})


def assert_matches_r(table, name, rtol=1e-5):
    want = R["effects"][name]
    assert_allclose(table.estimate, want["estimate"], rtol=rtol)
    assert_allclose(table.std_error, want["std.error"], rtol=10 * rtol)


def test_a_logistic_model_matches_marginaleffects():
    m = gk.fit("low ~ poly(age, 2) + log(lwt) * smoke + race", birthwt(), "binomial")
    assert m.margins().index.tolist() == ["age", "lwt", "smoke", "raceother", "racewhite"]
    assert_matches_r(m.margins(["age", "lwt", "race", "smoke"]), "slopes")
    assert_matches_r(m.margins("lwt", at={"smoke": 1}), "at")
    assert_matches_r(m.robust("HC3").margins("race"), "robust")
    assert_matches_r(m.means("race"), "means")
    assert_matches_r(m.means("age", at={"age": [20, 30]}), "ages")
    assert_matches_r(m.means("race", contrast="difference", pairwise=True), "pairwise")
    ratio, want = m.means("smoke", contrast="ratio").loc["1 / 0"], R["effects"]["log_ratio"]
    logs = want["estimate"] + np.array([0, -1.959964, 1.959964]) * want["std.error"]
    assert_allclose(ratio[["estimate", "conf_low", "conf_high"]], np.exp(logs), rtol=1e-5)
    assert_allclose(ratio.statistic, np.divide(want["estimate"], want["std.error"]), rtol=1e-5)


def test_other_models_match_marginaleffects():
    formula = "y ~ ns(age, 3) + factor(period) + trt + offset(log(base))"
    table = gk.fit(formula, load("epil"), "poisson").margins()
    assert table.index[1] == "factor(period)2"
    assert_matches_r(table, "spline")
    ordinal = gk.fit("pmin(ftv, 2) ~ age + race", birthwt(), "cumulative")
    assert_matches_r(ordinal.margins("age"), "proportional", 1e-4)
    nominal = gk.fit("race ~ age + smoke", birthwt(), "multinomial")
    assert_matches_r(nominal.margins(), "nominal", 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_margins_are_differences_of_predictions(name):
    (formula, family, kind), d = MODELS[name], sample()
    m = gk.fit(formula, d, family)
    model, h = m._model, 1e-4
    changes = [{"x": d.x + h}, {"u": d.u + h}, {"g": "b"}, {"g": "c"}, {"z": 1}]
    changes += [{"x": d.x - h}, {"u": d.u - h}, {"g": "a"}, {"g": "a"}, {"z": 0}]
    stacked = Frame.of(pd.concat([d.assign(**change) for change in changes], ignore_index=True))

    def effects(theta):
        moved = gk.Fit(replace(model, params=theta), None, {})
        after, before = moved.predict(stacked, kind).to_numpy().reshape(2, 5, len(d), -1).mean(2)
        return ((after - before) / np.array([[2 * h, 2 * h, 1, 1, 1]]).T).ravel()

    theta = model.params
    steps = 1e-4 * np.eye(len(theta))
    gradients = np.transpose([(effects(theta + s) - effects(theta - s)) / 2e-4 for s in steps])
    table = m.margins(["x", "u", "g", "z"], type=kind)
    assert_allclose(table.estimate, effects(theta), rtol=1e-6, atol=1e-9)
    assert_allclose(table.std_error, np.sqrt(model.covariance.variances(gradients)), rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_shortcuts_agree_with_the_general_route(name, monkeypatch):
    (formula, family, kind), d = MODELS[name], sample()
    parts = LocalBlocks([Frame.of(d[:50]), Frame.of(d[:0]), Frame.of(d[50:])])
    short = gk.fit(formula, parts, family, freq="f")
    long = gk.fit(formula, d.loc[d.index.repeat(d.f)], family)

    def tables(m):
        both = [m.margins(type=kind), m.means("u", {"u": [1, 2], "z": [0, 1]}, type=kind)]
        return np.vstack([table[PAIR] for table in both])

    shifted = tables(short)
    monkeypatch.setattr(condensed, "_FEWEST_ROWS", 0)
    on_a_grid = tables(short)
    monkeypatch.setattr(Population, "_shifts_alike", lambda *_: False)
    assert_allclose(shifted, tables(long), rtol=1e-6, atol=1e-9)
    assert_allclose(on_a_grid, shifted, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("o ~ x + g + (1 | id)", "cumulative"),
        ("b ~ x * g + (1 | id) + (1 | f)", "binomial"),
        ("k ~ x + g + (0 + u | id)", "negative_binomial"),
    ],
)
def test_the_grid_averages_over_random_effects(formula, family, monkeypatch):
    d = sample().assign(id=lambda d: (d.w + 3 * d.b + d.k + 9 * d.u).rank() // 10)
    m = gk.fit(formula, d, family)
    assert m.ancillary.estimate.filter(like="|id").iloc[0] > 0.1
    direct = m.margins(["x", "g"])[PAIR]
    monkeypatch.setattr(condensed, "_FEWEST_ROWS", 0)
    assert_allclose(m.margins(["x", "g"])[PAIR], direct, rtol=1e-7)


def test_the_grid_with_coded_factors_and_with_an_outlier(monkeypatch):
    d = sample(25_000).assign(h=lambda d: d.index % 13)
    d.loc[0, ["u", "b"]] = 1e4, 0
    fits = [gk.fit(f"b ~ x + g + factor(h) * {v}", d, "binomial") for v in ("w", "u")]
    fits.append(gk.fit("b ~ x + g + offset(-u)", d, "binomial"))
    on_a_grid = [m.margins(["x", "g"])[PAIR] for m in fits]
    monkeypatch.setattr(condensed, "_FEWEST_ROWS", np.inf)
    assert_allclose(on_a_grid, [m.margins(["x", "g"])[PAIR] for m in fits], rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-3, 0.02, 0.2, 1.0])
@pytest.mark.parametrize("family", ["weibull", "lognormal"])
def test_averages_of_a_steep_curve_are_the_direct_sums(family, scale, monkeypatch):
    d = sample(500).assign(t=lambda d: np.exp(scale * (d.w + d.z)), died=1)
    m, times = gk.fit("Surv(t, died) ~ x + z", d, family), [1.0, np.exp(scale)]
    direct = m.margins(type="survival", times=times)
    monkeypatch.setattr(condensed, "_FEWEST_ROWS", 0)
    on_a_grid = m.margins(type="survival", times=times)
    assert_allclose(on_a_grid.estimate, direct.estimate, rtol=1e-9)
    assert_allclose(on_a_grid.std_error, direct.std_error, rtol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_averages_use_the_weights(name):
    (formula, family, kind), d = MODELS[name], sample()
    m = gk.fit(formula, d, family, weights="f")

    def average(**change):
        predictions = m.predict(d.assign(**change), kind).to_numpy()
        return np.ravel(np.average(predictions, axis=0, weights=d.f))

    assert_allclose(m.means("z", type=kind).estimate, np.r_[average(z=0), average(z=1)])
    slope = (average(x=d.x + 1e-5) - average(x=d.x - 1e-5)) / 2e-5
    assert_allclose(m.margins("x", type=kind).estimate, slope, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("origin", "span", "period"),
    [
        (0, 50, 7),
        (19_000, 5_000, 7),
        (2_460_000, 70_000, 7),
        (1.7e9, 1e8, 86_400),
        (1.7e9, 1e8, 60),
    ],
)
def test_the_slope_of_a_cycle(origin, span, period):
    d = sample().assign(t=origin + np.random.default_rng(1).uniform(0, span, 200))
    m, angle = gk.fit(f"w ~ sin(2 * pi * t / {period})", d), 2 * np.pi / period
    slope = m.coef.iloc[1] * angle * np.cos(angle * d.t).mean()
    assert_allclose(m.margins().estimate, slope, rtol=1e-5)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("log(t - 1e6)", lambda t: 1 / (t - 1e6)),
        ("pmin(t, 1000001)", lambda t: t < 1000001),
        ("sqrt((t - 1e6) + 1e7)", lambda t: 0.5 / np.sqrt(t + 9e6)),
        ("sin(t + 1e8)", lambda t: np.cos(t + 1e8)),
    ],
)
def test_slopes_of_functions_that_bend_far_from_zero(term, slope):
    d = sample().assign(t=lambda d: 1e6 + np.exp(2 * d.x))
    m = gk.fit(f"w ~ {term}", d)
    assert_allclose(m.margins().estimate, m.coef.iloc[1] * slope(d.t).mean(), rtol=1e-5)


def test_slopes_by_variable_are_the_slopes_by_equation():
    m = gk.fit("pmin(k, 2) ~ x + u + w", sample(), "multinomial")
    assert_allclose(pd.concat([m.margins(name) for name in "xuw"]), m.margins(), rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "variance"),
    [("binomial", 0.15 * 0.85), (gk.binomial("cloglog"), 0.15 * 0.85), ("poisson", 0.15)],
)
def test_a_difference_with_no_events_in_one_arm(family, variance):
    m = gk.fit("y ~ arm", {"arm": np.repeat(list("pqr"), 40), "y": [0] * 114 + [1] * 6}, family)
    want = [[0, np.nan], [0.15, np.sqrt(variance / 40)]]
    for table in (m.means("arm", contrast="difference"), m.margins()):
        assert_allclose(table[PAIR], want, atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "family"), [("b ~ 0 + g", "binomial"), ("k ~ 0 + g", "poisson")]
)
def test_means_are_bounded_on_their_inner_scale_and_not_tested(formula, family):
    m, columns = gk.fit(formula, sample(), family), ["conf_low", "conf_high"]
    assert m.means("g")[["statistic", "p_value"]].isna().all(axis=None)
    inverse = "plogis" if family == "binomial" else "exp"
    want = m.estimate([f"{inverse}({name})" for name in m.coef.index])
    assert_allclose(m.means("g")[columns], want[columns], rtol=1e-7)


def test_every_shape_of_grouped_data_gives_the_same_answer():
    d = load("menarche")
    counts = np.concatenate([d.Menarche, d.Total - d.Menarche])
    long = pd.DataFrame({"Age": np.tile(d.Age, 2), "y": np.repeat([1, 0], len(d)), "n": counts})
    want = gk.fit("y ~ Age", long.loc[long.index.repeat(long.n)], "binomial").margins()[PAIR]
    for formula, data, arguments in [
        ("cbind(Menarche, Total - Menarche) ~ Age", d, {}),
        ("I(Menarche / Total) ~ Age", d, {"weights": "Total"}),
        ("y ~ Age", long, {"weights": "n"}),
        ("y ~ Age", long, {"freq": "n"}),
    ]:
        assert_allclose(gk.fit(formula, data, "binomial", **arguments).margins()[PAIR], want, 1e-6)
    two = gk.fit("cbind(Total - Menarche, Menarche) ~ Age", d, "cumulative").margins()
    assert_allclose(two[PAIR].iloc[1:], want, rtol=1e-6)


def test_slopes_at_jumps_and_at_tiny_values():
    d = sample().assign(a=lambda d: d.index % 7, s=lambda d: np.exp(3 * d.x))
    m = gk.fit("w ~ a + I(a >= 3) + I(a * (a > 4)) + floor(a / 2) + log(s)", d)
    slope = m.coef["a"] + m.coef["I(a * (a > 4))"] * (d.a > 4).mean()
    assert_allclose(m.margins().estimate, [slope, m.coef["log(s)"] * (1 / d.s).mean()], rtol=1e-6)


def test_contrasts_in_a_linear_model_are_its_coefficients():
    d = sample().assign(flag=lambda d: d.f == 1)
    m = gk.fit("w ~ relevel(factor(g), 'c') + flag + cut(u, c(0, 1, 2, 99)) + I(x > 0) + z", d)
    table = m.margins()
    assert_allclose(table, m.tidy().iloc[1:], rtol=1e-7)
    assert table.index.tolist() == m.coef.index[1:].tolist()


def test_tables_are_indexed_by_setting_variable_and_category():
    m = gk.fit("rating ~ temp + contact", load("wine"), "cumulative")
    table = m.means("temp", at={"contact": ["yes", "no"]})
    assert gk.fit("o ~ factor(f)", sample()).means("f").index.tolist() == [1, 2, 3]
    assert table.index.names == ["contact", "temp", "category"]
    row = m.predict({"temp": ["warm"], "contact": ["no"]}, interval="confidence")
    assert_allclose(table.loc["no"].loc["warm"][row.columns], row, rtol=1e-6)
    assert abs(m.margins("temp").estimate.sum()) < 1e-12


def test_what_the_data_do_not_determine_is_nan():
    d = sample().assign(twice=lambda d: 2 * d.x + 1e4)
    m = gk.fit("b ~ x + twice + u + g", d, "binomial")
    with pytest.warns(gk.GlmkitWarning, match="undetermined"):
        table = m.margins()
    assert table.loc[["x", "twice"]].isna().all(axis=None)
    want = gk.fit("b ~ x + u + g", d, "binomial").margins()
    assert_allclose(table.iloc[2:], want.iloc[1:], rtol=1e-6)
    assert_allclose(gk.fit("b ~ x + I(2 * x) + u + g", d, "binomial").margins(), want, rtol=1e-6)


def test_separation():
    d = load("endometrial")
    m = gk.fit("HG ~ NV + PI + EH", d, "binomial")
    limit = gk.fit("HG ~ PI + EH", d[d.NV == 0], "binomial")
    assert_allclose(m.margins("EH")[PAIR], limit.margins("EH")[PAIR] * (d.NV == 0).mean(), 1e-6)
    table = m.means("NV")
    assert_allclose(table.estimate, [limit.predict(d).mean(), 1], rtol=1e-7)
    assert table.std_error.isna().tolist() == [False, True]
    with pytest.warns(gk.GlmkitWarning, match="undetermined"):
        slope = gk.fit("I(x > 0) ~ x", sample(), "binomial").margins()
    assert slope.isna().all(axis=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.margins("log(u)"), "column of the data"),
        (lambda m: m.margins(type="class"), "Unknown type"),
        (lambda m: m.margins(level=95), "between 0 and 1"),
        (lambda m: m.margins(at=[1]), "must map"),
        (lambda m: m.margins(at={"g": "d"}), "new level"),
        (lambda m: m.margins(at={"u": -1}), "not a number"),
        (lambda m: m.margins(at={"u": np.nan}), "missing"),
        (lambda m: m.margins(at={"u": []}), "needs a value"),
        (lambda m: m.margins(at={"u": range(1, 30_000)}), "limit"),
        (lambda m: m.means("u"), "give its values"),
        (lambda m: m.means("g", contrast="odds"), "difference, ratio"),
        (lambda m: m.means("g", {"g": "a"}, "ratio"), "two values"),
        (lambda m: m.means("g", {"u": 1e-9}, "ratio"), "negative"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gk.GlmkitError, match=message):
        call(gk.fit("I(w + 3 * log(u)) ~ log(u) + g", sample()))


def test_intervals_of_predictions_match_r():
    want, limits = R["intervals"], ["estimate", "conf_low", "conf_high"]
    new = {"Girth": [9, 14, 22], "Height": [65, 80, 90]}
    linear = gk.fit("Volume ~ Girth + Height", load("trees"))
    assert_allclose(linear.predict(new, interval="confidence")[limits], want["confidence"])
    assert_allclose(
        linear.predict(new, interval="prediction", level=0.9)[limits], want["prediction"]
    )
    gamma = gk.fit("Volume ~ log(Girth) + Height", load("trees"), gk.gamma("log"))
    assert_allclose(gamma.predict(new, interval="confidence")[limits], want["gamma"], rtol=1e-6)
    ordinal = gk.fit("rating ~ temp + contact", load("wine"), "cumulative")
    shares = ordinal.predict({"temp": ["warm"], "contact": ["no"]}, interval="confidence")
    assert_allclose(shares, want["ordinal"], rtol=1e-5)
    weibull = gk.fit("Surv(time, status) ~ karno + age", load("veteran"), "weibull")
    median = weibull.predict({"karno": [60], "age": [50]}, "quantile", "confidence")
    assert_allclose(median[PAIR].iloc[0], want["median"], rtol=1e-6)


@pytest.mark.parametrize(
    "term", ["ifelse(age > 25, 1, 0)", "as.numeric(age > 25)", "floor(age / 26)"]
)
def test_a_step_has_a_difference_and_not_a_zero_slope(term):
    got, want = (
        gk.fit(f"low ~ {t} + lwt", load("birthwt"), "binomial").margins()
        for t in (term, "I(age > 25)")
    )
    assert list(got.index) == [term.replace(" / ", "/") + "=1", "lwt"]
    assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "rows"),
    [
        ("rating ~ cs(temp) + contact + bottle", gk.cumulative(scale="~ contact"), {}),
        ("response ~ temp + bottle + (1 | judge)", "poisson", {}),
        ("I(rating > 2) ~ temp + bottle", "binomial", {"over": ["judge", "bottle"]}),
    ],
)
def test_margins_are_the_same_with_one_case_at_a_time(formula, family, rows, monkeypatch):
    wine = gk.datasets.load("wine").assign(bottle=lambda d: d.index % 8)
    m = gk.fit(formula, wine, family)
    together = m.margins(**rows)
    monkeypatch.setattr("glmkit.inference.effects.averages._BATCH", 1)
    pd.testing.assert_frame_equal(m.margins(**rows), together, rtol=1e-6)
