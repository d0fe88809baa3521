"""Validation against rms, and against what its measures mean."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kinds import DATA, fitted
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.inference.checks.concordance import Pairs
from glmkit.inference.intervals.bootstrap import Resampling

R = json.loads((Path(__file__).parents[1] / "reference" / "validation.json").read_text())
BIRTHS = gk.datasets.load("birthwt").assign(
    size=lambda d: np.digitize(d.bwt, [2000, 2500, 3000, 3500])
)
VETERAN = gk.datasets.load("veteran")
MODELS = {
    "lrm": ("low ~ lwt + smoke + ht", BIRTHS, "binomial", None),
    "orm": ("size ~ lwt + smoke + ht", BIRTHS, "cumulative", None),
    "psm": ("Surv(time, status) ~ karno + age + trt", VETERAN, "weibull", 105.5),
    "cph": ("Surv(time, status) ~ karno + age + trt", VETERAN, "cox", 105.5),
}


def values(m, *data, **options):
    return m.validate(*data, **options).frame.estimate


def drawn(plot, **options):
    return plot(ax=Figure().subplots(), **options)


@pytest.mark.parametrize("name", MODELS)
def test_new_rows_agree_with_rms_even_from_a_saved_model(name, tmp_path):
    formula, data, family, at = MODELS[name]
    m = gk.fit(formula, data.iloc[::2], family)
    for model in (m, gk.load(m.save(tmp_path / "m.json"))):
        found = values(model, data.iloc[1::2], at=at)
        assert found.to_dict() == pytest.approx(R["new"][name], abs=1e-5)
    with pytest.raises(gk.GlmkitError, match="rows"):
        model.validate()


@pytest.mark.parametrize("name", MODELS)
def test_the_correction_is_rms_on_its_resamples(name, monkeypatch):
    counts, expected = iter(R["optimism"][name]["counts"]), R["optimism"][name]["values"]
    monkeypatch.setattr(Resampling, "counts", lambda *_: np.array(next(counts), float))
    found = values(gk.fit(*MODELS[name][:3]), n=5)
    assert found[list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_freq_is_repeated_rows(name):
    formula, data, family, at = MODELS[name]
    data = data.assign(k=1 + np.arange(len(data)) % 3)
    long = data.loc[data.index.repeat(data.k)]
    short, plain = gk.fit(formula, data, family, freq="k"), gk.fit(formula, long, family)
    assert_allclose(values(short, data.iloc[::2]), values(plain, long.loc[data.index[::2]]), 1e-5)
    by_row = values(short, n=2, seed=1, at=at, cluster=data.index.to_numpy())
    assert_allclose(by_row, values(plain, n=2, seed=1, at=at, cluster=long.index.to_numpy()), 1e-5)


@pytest.mark.parametrize(
    ("family", "columns"),
    [("binomial", ["high", "low"]), ("cumulative", ["low", "middle", "high"])],
)
def test_a_table_of_counts_is_its_single_outcomes(family, columns):
    table = gk.fit(f"cbind({', '.join(columns)}) ~ x + g", DATA, family)
    order = columns[::-1] if family == "binomial" else columns
    cells = pd.concat([DATA.assign(y=k, k=DATA[c], row=range(160)) for k, c in enumerate(order)])
    single = gk.fit("y ~ x + g", cells.sort_values(["row", "y"]), family, freq="k")
    assert_allclose(values(table, n=3, seed=1), values(single, n=3, seed=1), 1e-5)


def test_a_published_score_is_validated_as_an_offset():
    data = BIRTHS.assign(score=1 - BIRTHS.lwt / 50)
    table = gk.fit("low ~ 0 + offset(score)", data, "binomial").validate(data).frame.estimate
    assert_allclose(table[["intercept", "slope"]], gk.fit("low ~ score", data, "binomial").coef)


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_noise_is_seen_through(method):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(120, 8))).add_prefix("x").assign(y=np.arange(120) % 2)
    table = gk.fit("y ~ .", data, "binomial", method=method).validate(n=20, seed=1).frame
    assert table.apparent["concordance"] > 0.55 > table.estimate["concordance"]
    assert table.estimate["slope"] < 0.7 and table.estimate["brier"] > 0.25


@pytest.mark.parametrize("name", MODELS)
def test_replicates_may_be_separated_or_lack_a_level_or_category(name):
    formula, data, family, _ = MODELS[name]
    data = data.iloc[::2].reset_index(drop=True).assign(rare="common")
    data.loc[[0, len(data) - 1], "rare"] = "a"
    data.loc[0, ["size", "status"]] = 5, 0
    table = gk.fit(f"{formula} + rare", data, family).validate(n=12, seed=2)
    assert "separated" in str(table) and "lacked some level" in str(table)
    assert 0.2 < table.frame.estimate["slope"] < 1 and table.frame.notna().all(axis=None)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("status ~ karno + celltype + offset(age / 50)", gk.binomial("probit")),
        ("Surv(time, status) ~ karno + celltype", "lognormal"),
        ("Surv(time, status) ~ karno + age + strata(celltype)", "cox"),
        ("Surv(time, status) ~ karno + strata(age %/% 7)", "cox"),
        ("Surv(time / 3, time, status) ~ karno + trt", gk.cox("breslow")),
    ],
)
def test_stacking_small_fits_changes_nothing(formula, family, monkeypatch):
    m = gk.fit(formula, VETERAN, family, weights="1 + prior / 7")
    stacked = values(m, n=6, seed=1)
    monkeypatch.setattr("glmkit.inference.validation.measures.SMALL", 0)
    assert_allclose(stacked, values(m, n=6, seed=1), atol=1e-6)


def test_complete_separation_in_a_replicate_counts_as_a_slope_of_zero():
    x = np.arange(20.0)
    m = gk.fit("y ~ x", {"x": x, "y": (x > 9) ^ (x == 12)}, "binomial")
    assert 0 < values(m, n=10, seed=1)["slope"] < 0.9


def test_the_response_is_read_as_it_was_learnt():
    m = gk.fit("I(bwt < median(bwt)) ~ lwt", BIRTHS, "binomial")
    same = gk.fit(f"I(bwt < {BIRTHS.bwt.median()}) ~ lwt", BIRTHS, "binomial")
    assert_allclose(values(m, BIRTHS.tail(120)), values(same, BIRTHS.tail(120)))
    text = BIRTHS.assign(low=BIRTHS.low.map({0: "no", 1: "yes"}))
    m = gk.fit("low ~ lwt", text, "binomial")
    turned = text.assign(low=pd.Categorical(text.low, ["yes", "no"]))
    assert_allclose(values(m, turned)["slope"], 1)
    with pytest.raises(gk.DataError, match="not fitted to: 'maybe'"):
        m.validate(text.assign(low="maybe"))
    assert "all alike" in str(m.validate(text[text.low == "no"]))
    assert "1 of 189 rows" in str(m.validate(text.assign(low=text.low.mask(text.index == 3))))


def test_a_continuous_ordinal_response_has_new_values():
    m, new = gk.fit("bwt ~ lwt", BIRTHS.iloc[::2], "cumulative"), BIRTHS.iloc[1::2]
    below = m.predict(new, "cumulative")["2495"]
    brier = values(m, new, at=m.family.classes[m.family.classes.index(2495) + 1])["brier"]
    assert_allclose(brier, ((below - (new.bwt <= 2495)) ** 2).mean())


@given(st.integers(0, 999))
def test_both_ways_of_counting_pairs_agree(seed):
    rng = np.random.default_rng(seed)
    start, score = rng.integers(3, size=(2, 40)) * 1.0
    y = np.array([start + rng.integers(1, 6, 40), rng.random(40) < 0.7, start])
    pairs, weights = Pairs.of(gk.cox(), y, rng.integers(2, size=40)), rng.random((2, 40))
    one_by_one = [pairs.concordance(score, row[None])[0] for row in weights]
    assert_allclose(pairs.concordance(score, weights), one_by_one)


def test_the_curves_of_a_saved_model(tmp_path):
    m = gk.load(gk.fit(MODELS["lrm"][0], BIRTHS.iloc[::2], "binomial").save(tmp_path / "m.json"))
    false, true = drawn(m.plot.roc, data=BIRTHS.iloc[1::2]).lines[-1].get_data()
    assert_allclose(np.trapezoid(true, false), R["new"]["lrm"]["concordance"])
    curve = drawn(m.plot.calibration, data=BIRTHS.iloc[1::2]).lines[1].get_ydata()
    assert_allclose(curve[[0, -1]], R["curve"], 1e-5)


def test_survival_curves_allow_for_censoring():
    rng = np.random.default_rng(1)
    x, end = rng.normal(size=4000), rng.exponential(1.5, 4000)
    time = rng.exponential(np.exp(x))
    data = {"x": x, "t": np.minimum(time, end), "seen": time < end}
    m = gk.fit("Surv(t, seen) ~ x", data, "cox")
    for line in drawn(m.plot.calibration, at=1).lines[1:]:
        assert_allclose(*line.get_data(), atol=0.06)
    whole = {"x": x, "t": time, "seen": np.ones(4000)}
    assert_allclose(values(m, data, at=1)["brier"], values(m, whole, at=1)["brier"], atol=0.005)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("poisson", {}, "binary, ordinal and survival"),
        ("strata", {}, "matched sets"),
        ("binomial", {"at": 1}, "needs neither"),
        ("binomial", {"n": 1}, "whole number"),
        ("binomial", {"data": DATA[["x", "g"]]}, "also reads the response"),
        ("binomial", {"data": DATA.head(0)}, "no complete row"),
        ("binomial", {"data": DATA, "cluster": "id"}, "not resampled"),
        ("cumulative", {"at": 99}, "above the lowest"),
        ("weibull", {"at": 1e9}, "within the follow-up"),
    ],
)
def test_refusals(name, options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        fitted(name).validate(**options)
