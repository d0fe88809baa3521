"""Sandwich covariances, against R's sandwich package and against their definitions."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.datasets import load
from glmkit.frames import Frame, LocalBlocks
from glmkit.variances import clusters
from glmkit.variances import linearised as robust

R = json.loads((Path(__file__).parents[1] / "reference" / "effects.json").read_text())["robust"]
FITS = {
    "logistic": (
        "low ~ poly(age, 2) + log(lwt) * smoke + factor(race, levels=c('black', 'other', 'white'))",
        "birthwt",
    ),
    "gamma": ("Volume ~ log(Girth) + Height", "trees"),
    "grouped": ("cbind(Menarche, Total - Menarche) ~ Age", "menarche"),
    "weighted": ("bwt ~ age + smoke", "birthwt"),
    "negbin": ("Days ~ Eth + Age", "quine"),
    "counts": ("y ~ lbase + trt + lage", "epil"),
    "belts": ("DriversKilled ~ law + PetrolPrice", "seatbelts"),
    "weibull": ("Surv(time, status) ~ karno + age", "veteran"),
    "ordinal": ("rating ~ temp + contact", "wine"),
}
ARGUMENTS = {
    "logistic": {"family": "binomial"},
    "gamma": {"family": gk.gamma("log")},
    "grouped": {"family": gk.binomial("probit")},
    "weighted": {"weights": "lwt"},
    "negbin": {"family": "negative_binomial"},
    "counts": {"family": "poisson"},
    "belts": {"family": "poisson"},
    "weibull": {"family": "weibull"},
    "ordinal": {"family": "cumulative"},
}
SETTINGS = {
    **{kind: {"type": kind} for kind in ["HC0", "HC1", "HC2", "HC3"]},
    "subject": {"type": "HC0", "cluster": "subject"},
    "subject_HC1": {"cluster": "subject", "type": "HC1"},
    "two_way": {"type": "HC0", "cluster": ["subject", "period"]},
    "two_way_HC1": {"cluster": ["subject", "period"], "type": "HC1"},
    "lags": {"lags": 12},
    "lags_HC1": {"lags": 3, "type": "HC1"},
    "judge": {"type": "HC0", "cluster": "judge"},
}
MODELS = {
    "gaussian": ("w ~ x + g", "gaussian"),
    "probit": ("b ~ x + g", gk.binomial("probit")),
    "negative_binomial": ("k ~ x + g", "negative_binomial"),
    "weibull": ("Surv(exp(w), b) ~ x + g", "weibull"),
    "cumulative": ("o ~ x + g", "cumulative"),
    "partial": ("o ~ x + cs(z)", "cumulative"),
    "scale": ("o ~ x + g", gk.cumulative(scale="~ z")),
    "multinomial": ("o ~ x + g", "multinomial"),
    "adjacent": ("o ~ x + g", "adjacent_category"),
    "continuation": ("o ~ x + cs(z)", "continuation_ratio"),
}
KINDS = [
    {"type": "HC0"},
    {"type": "HC1"},
    {"type": "HC3"},
    {"type": "HC0", "cluster": "id"},
    {"type": "HC0", "cluster": ["id", "t"]},
]
KINDS += [{"lags": 2}]


def sample(n=150, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(2, size=n)})
    d["g"], d["f"] = rng.choice(list("abc"), n), rng.integers(1, 6, n)
    d["id"], d["t"] = rng.integers(n // 4, size=n), rng.integers(25, size=n)
    d["w"] = d.x / 2 + rng.logistic(size=n)
    d["b"], d["o"] = (d.x + rng.logistic(size=n) > 0) * 1, np.digitize(d.w, [-1, 0, 1])
    d["k"] = rng.negative_binomial(2, 1 / (1 + np.exp(d.x / 2)))
    return d


def numerical_scores(m):
    """Rows × parameters, by differencing each row's log-likelihood."""
    model = m._model
    (block,) = model.blocks.items

    def loglik(theta):
        return model.family.derivatives(block.outcome.y, model.likelihood.at(theta)(block)).loglik

    theta = model.params
    with np.errstate(all="ignore"):
        steps = 1e-5 * np.eye(len(theta))
        return np.transpose([(loglik(theta + h) - loglik(theta - h)) / 2e-5 for h in steps])


def from_meat(m, meat):
    bread = m._model.inverse.solve(m._model.coefficients.gradients().T)
    return bread.T @ meat @ bread


@pytest.mark.parametrize(("name", "setting"), [(name, key) for name in R for key in R[name]])
@pytest.mark.filterwarnings("ignore:With only . clusters")
def test_matches_sandwich(name, setting):
    formula, data = FITS[name]
    m = gk.fit(formula, load(data), **ARGUMENTS[name])
    assert_allclose(m.robust(**SETTINGS[setting]).se, R[name][setting], rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_matches_the_definitions(name):
    d = sample()
    m = gk.fit(MODELS[name][0], d, MODELS[name][1])
    scores = numerical_scores(m)
    count, gaps = d.id.nunique(), np.abs(np.subtract.outer(range(len(d)), range(len(d))))
    kernels = [
        ({"type": "HC0"}, np.eye(len(d))),
        (
            {"type": "HC0", "cluster": "id"},
            np.equal.outer(*[d.id.to_numpy()] * 2) * count / (count - 1),
        ),
        ({"lags": 4}, np.maximum(1 - gaps / 5, 0)),
    ]
    for arguments, kernel in kernels:
        want = from_meat(m, scores.T @ kernel @ scores)
        assert_allclose(m.robust(**arguments).vcov, want, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", ["cumulative", "multinomial", "weibull"])
def test_hc3_sums_the_newton_steps_of_leaving_out_each_row(name):
    m = gk.fit(MODELS[name][0], sample(), MODELS[name][1], information="observed")
    model, steps = m._model, []
    theta, (block,) = model.params, model.blocks.items
    for row in range(block.rows):
        rest = LocalBlocks([block.take(np.delete(np.arange(block.rows), row))])
        point = replace(model.objective, blocks=rest).evaluate(theta, "observed")
        steps.append(model.coefficients.of(np.linalg.solve(point.information.dense, point.score)))
    assert_allclose(m.robust("HC3").se, np.linalg.norm(steps, axis=0), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:Two-way")
@pytest.mark.parametrize("name", MODELS)
def test_freq_is_repeated_rows_and_blocks_do_not_matter(name):
    (formula, family), d = MODELS[name], sample()
    long = d.loc[d.index.repeat(d.f)]
    cuts = [0, 1, 1, 2, 200, len(long)]
    parts = LocalBlocks([Frame.of(long.iloc[cuts[k] : cuts[k + 1]]) for k in range(5)])
    short, split = gk.fit(formula, d, family, freq="f"), gk.fit(formula, parts, family)
    for arguments in KINDS:
        assert_allclose(short.robust(**arguments).se, split.robust(**arguments).se, rtol=1e-5)


@given(st.integers(0, 100), st.integers(1, 30))
def test_newey_west_across_any_seam(cut, lags):
    d = sample(100)
    parts = LocalBlocks([Frame.of(d[:cut]), Frame.of(d[cut : cut + 3]), Frame.of(d[cut + 3 :])])
    whole, split = (gk.fit("w ~ x", data).robust(lags=lags) for data in (d, parts))
    assert_allclose(split.vcov, whole.vcov, rtol=1e-8)


def test_coded_factors_and_several_passes_over_clusters(monkeypatch):
    d = sample(4000)
    formula = "w ~ x * factor(t) + g"
    m, x = gk.fit(formula, d), gk.model_matrix(formula, d)
    totals = x.mul(d.w - m.predict(), axis=0).groupby(d.id).sum().to_numpy()
    influence = totals @ np.linalg.inv(x.T @ x)
    want = np.linalg.norm(influence, axis=0) * np.sqrt(len(totals) / (len(totals) - 1))
    assert_allclose(m.robust("HC0", cluster="id").se, want, rtol=1e-8)
    monkeypatch.setattr(clusters, "_TABLE_SIZE", 10_000)
    assert_allclose(m.robust("HC0", cluster="id").se, want, rtol=1e-8)


def test_clusters_are_matched_across_partitions_held_elsewhere(monkeypatch):
    d = sample().assign(label=lambda d: "c" + d.id.astype(str))
    m = gk.fit(
        "b ~ x", LocalBlocks([Frame.of(d[:9]), Frame.of(d[:0]), Frame.of(d[9:])]), "binomial"
    )
    want = gk.fit("b ~ x", d, "binomial").robust("HC0", cluster=["id", "t"]).se
    monkeypatch.setattr(LocalBlocks, "in_memory", False)
    assert_allclose(m.robust("HC0", cluster=["label", "t"]).se, want, rtol=1e-7)
    with pytest.raises(gk.GlmkitError, match="must be a column"):
        m.robust("HC0", cluster=d.id)


def test_every_way_of_naming_clusters():
    d = sample().assign(label=lambda d: "c" + d.id.astype(str))
    d.loc[[3, 9], "x"] = np.nan
    d.loc[3, "label"] = None
    m = gk.fit("b ~ x", d, "binomial")
    want = gk.fit("b ~ x", d.dropna(), "binomial").robust("HC0", cluster="id").se
    for cluster in ["label", "id + 0.5", ["id"], d.id, d.label.tolist(), d[["id"]], ["id", d.id]]:
        assert_allclose(m.robust("HC0", cluster=cluster).se, want, rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("arguments", KINDS)
def test_absorbed_factors_match_dummies(family, arguments):
    d = sample(400).assign(h=lambda d: d.id % 12)
    absorbed = gk.fit("k ~ x + z | h + g", d, family).robust(**arguments)
    dummies = gk.fit("k ~ x + z + factor(h) + g", d, family).robust(**arguments)
    assert_allclose(absorbed.se, dummies.se[["x", "z"]], rtol=1e-6)
    assert_allclose(absorbed.margins(), dummies.margins(["x", "z"]), rtol=1e-5)
    with pytest.raises(gk.GlmkitError, match="slopes only"):
        absorbed.predict(interval="confidence")


def test_many_thresholds(monkeypatch):
    m = gk.fit("w ~ x + g", sample(), "cumulative")
    scores, full = numerical_scores(m), m.robust("HC0")
    assert_allclose(full.se, np.sqrt(from_meat(m, scores.T @ scores).diagonal()), rtol=1e-4)
    monkeypatch.setattr(robust, "MAX_THRESHOLDS", 100)
    slopes = m.robust("HC0")
    assert_allclose(slopes.se.iloc[-3:], full.se.iloc[-3:], rtol=1e-8)
    assert slopes.se.iloc[:-3].isna().all()
    assert_allclose(slopes.margins("x", type="mean"), full.margins("x", type="mean"), rtol=1e-6)


def test_a_separated_fit_has_the_sandwich_of_its_limit():
    d = load("endometrial")
    m, limit = gk.fit("HG ~ NV + PI + EH", d, "binomial"), d[d.NV == 0]
    for kind in ["HC0", "HC3"]:
        se = m.robust(kind).se
        assert_allclose(
            se.drop("NV"), gk.fit("HG ~ PI + EH", limit, "binomial").robust(kind).se, 1e-6
        )
        assert np.isnan(se["NV"])


def test_firth_uses_the_ordinary_scores():
    d, formula = load("endometrial"), "HG ~ NV + PI + EH"
    m = gk.fit(formula, d, "binomial", method="firth")
    influence = gk.model_matrix(formula, d).mul(d.HG - m.predict(), axis=0) @ m.vcov
    assert_allclose(m.robust("HC0").se, np.linalg.norm(influence, axis=0), rtol=1e-6)


def test_a_fit_on_an_edge_has_the_sandwich_of_the_model_there():
    d = sample().assign(k=lambda d: d.b + 2)
    edge, poisson = (gk.fit("k ~ x", d, family) for family in ["negative_binomial", "poisson"])
    assert edge.status == "boundary"
    for arguments in [{}, {"type": "HC3"}, {"type": "HC0", "cluster": "id"}]:
        assert_allclose(edge.robust(**arguments).se, poisson.robust(**arguments).se, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:With only . clusters")
def test_a_negative_two_way_variance_is_mended():
    m = gk.fit("w ~ x + g + z", sample())
    with pytest.warns(gk.GlmkitWarning, match="negative variance"):
        mended = m.robust("HC0", cluster=["g", "z"])
    assert (mended.se > 0).all()
    assert np.linalg.eigvalsh(mended.vcov).min() > -1e-12


def test_a_robust_fit_stays_robust():
    d = sample()
    m = pickle.loads(pickle.dumps(gk.fit("b ~ x + g", d, "binomial").robust("HC0", cluster="id")))
    assert f"clustered by id ({d.id.nunique()} clusters)" in str(m.summary())
    want = gk.fit("b ~ x", d, "binomial").robust("HC0", cluster="id")
    assert_allclose(m.update(". ~ . - g").se, want.se)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"type": "HC9"}, "HC0, HC1"),
        ({"type": "HC3", "cluster": "id"}, "independent rows"),
        ({"cluster": "id", "lags": 1}, "not both"),
        ({"cluster": "idd"}, "no column 'idd'"),
        ({"cluster": "ifelse(x > 0, id, NA)"}, "is missing in"),
        ({"cluster": "z * 0"}, "one cluster"),
        ({"cluster": np.arange(7)}, "7 values"),
        ({"cluster": ["id", "t", "g"]}, "list of two"),
        ({"cluster": 3}, "list of two"),
        ({"lags": -1}, "whole number"),
        ({"lags": 150}, "less than the number of rows"),
        ({"type": "HC3"}, "leverage 1"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.fit("w ~ x + I(x == max(x))", sample()).robust(**arguments)
