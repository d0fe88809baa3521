"""Ordinal and multinomial models against R's ordinal, VGAM and rms, and against each other."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

REFERENCE = Path(__file__).parents[1] / "reference"
CASES = json.loads((REFERENCE / "ordinal.json").read_text())
ORM = json.loads((REFERENCE / "orm.json").read_text())
FAMILIES = ["cumulative", "adjacent_category", "continuation_ratio", "multinomial"]
MOTHERS = {"lwt": [100, 160], "smoke": [1, 0]}


@pytest.mark.parametrize("name", CASES)
def test_fit_matches_r(name):
    case = CASES[name]
    data = gk.datasets.load(case["data"])
    family = getattr(gk, case["family"])(**dict(case["options"]))
    model = gk.fit(case["formula"], data, family, **dict(case["arguments"]))
    assert sorted(model.coef.index) == sorted(case["names"])
    assert_allclose(model.coef[case["names"]], case["coef"], rtol=1e-6, atol=1e-7)
    assert_allclose(model.se[case["names"]], case["se"], rtol=1e-6)
    assert_allclose(model.loglik, case["loglik"], rtol=1e-8)
    assert_allclose(model.predict(data.iloc[[0, 3, 6]]), case["fitted"], atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_shapes_of_data_agree(family):
    housing, right = gk.datasets.load("housing"), "Infl + Type + Cont"
    wide = housing.pivot(index=["Infl", "Type", "Cont"], columns="Sat", values="Freq")
    single = gk.fit(f"Sat ~ {right}", housing.loc[housing.index.repeat(housing["Freq"])], family)
    repeated = gk.fit(f"Sat ~ {right}", housing, family, freq="Freq")
    counts = gk.fit(f"cbind(Low, Medium, High) ~ {right}", wide.reset_index(), family)
    for other in (repeated, counts):
        pd.testing.assert_frame_equal(other.tidy(), single.tidy(), rtol=1e-6)
    for name in ("nobs", "loglik", "deviance", "null_deviance", "df_residual", "bic"):
        assert getattr(repeated, name) == pytest.approx(getattr(single, name))

    assert single.deviance == pytest.approx(-2 * single.loglik)
    assert single.df_residual == 2 * 1681 - len(single.coef)
    assert counts.df_residual == 2 * 24 - len(counts.coef)
    observed = wide.to_numpy()
    expected = counts.predict().to_numpy() * observed.sum(axis=1, keepdims=True)
    assert counts.deviance == pytest.approx(2 * (observed * np.log(observed / expected)).sum())


@pytest.mark.parametrize(
    ("family", "link"),
    [
        (gk.cumulative(), "logit"),
        (gk.cumulative("probit"), "probit"),
        (gk.cumulative("cauchit"), "cauchit"),
        # The ordinal link is for the lower category, and the binomial one for the higher.
        (gk.cumulative("cloglog"), "loglog"),
        (gk.continuation_ratio("loglog"), "cloglog"),
        (gk.continuation_ratio(), "logit"),
        (gk.adjacent_category(), "logit"),
        (gk.multinomial(), "logit"),
    ],
    ids=str,
)
def test_two_categories_are_the_binomial_fit(family, link):
    births, formula = gk.datasets.load("birthwt"), "low ~ lwt + race + offset(age/50)"
    model = gk.fit(formula, births, family)
    binary = gk.fit(formula, births, gk.binomial(link), information="observed")
    signs = [-1 if family.ordered else 1, 1, 1, 1]
    assert_allclose(model.coef * signs, binary.coef, rtol=1e-6)
    assert_allclose(model.se, binary.se, rtol=1e-6)
    assert_allclose(model.predict()["1"], binary.predict(), rtol=1e-6)
    for name in ("aic", "deviance", "null_deviance", "df_residual"):
        assert getattr(model, name) == pytest.approx(getattr(binary, name))


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_kinds_of_prediction_follow_from_the_probabilities(family):
    model = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), family)
    probabilities = model.predict().to_numpy()
    assert_allclose(model.predict(type="cumulative"), probabilities.cumsum(axis=1)[:, :-1])
    assert_allclose(model.predict(type="mean"), probabilities @ np.arange(1, 6))
    assert list(model.predict(type="class")) == list(probabilities.argmax(axis=1) + 1)


@pytest.fixture(scope="module", params=ORM)
def continuous(request):
    family = gk.cumulative(request.param)
    return gk.fit("bwt ~ lwt + smoke", gk.datasets.load("birthwt"), family), ORM[request.param]


def test_continuous_response_matches_orm(continuous):
    model, orm = continuous
    assert len(model.coef) == 132
    assert_allclose(model.coef, orm["coef"], rtol=1e-6, atol=1e-7)
    assert_allclose(model.se, orm["se"], rtol=1e-6)
    assert_allclose(np.sqrt(np.diag(model.vcov)), orm["se"], rtol=1e-6)
    assert model.loglik == pytest.approx(orm["loglik"], rel=1e-8)


def test_mean_of_a_continuous_response(continuous):
    model, orm = continuous
    mean = model.predict(MOTHERS, "mean", interval="confidence")
    assert_allclose(mean["estimate"], orm["mean"], rtol=1e-7)
    assert_allclose(mean["std_error"], orm["mean_se"], rtol=1e-6)


@pytest.mark.parametrize("kind", ["cumulative", "response"])
def test_intervals_for_a_continuous_response(continuous, kind):
    model, orm = continuous
    predicted = model.predict(MOTHERS, kind, interval="confidence")
    estimates, errors = orm[kind].values()
    assert_allclose(predicted["estimate"], np.ravel(estimates), rtol=1e-6)
    assert_allclose(predicted["std_error"], np.ravel(errors), rtol=1e-6)
    ordered = predicted[["conf_low", "estimate", "conf_high"]].to_numpy()
    assert (np.diff(ordered, prepend=0, append=1) > 0).all()


@pytest.fixture(scope="module")
def mental():
    folder = os.environ.get("GLMKIT_DATA")
    if not folder or not (Path(folder) / "Mental.dat").is_file():
        pytest.skip("Mental.dat is not shipped. Set GLMKIT_DATA to a folder that holds it.")
    family = gk.cumulative(sign="+")
    return gk.fit("impair ~ life + ses", gk.datasets.load("mental"), family, information="expected")


def test_mental_impairment_matches_agresti(mental):
    assert_allclose(mental.coef, [-0.2819, 1.2128, 2.2094, -0.3189, 1.1112], atol=5e-5)
    assert_allclose(mental.se[["life", "ses"]], [0.1194, 0.6143], atol=5e-5)
    assert (round(mental.deviance, 3), mental.df_residual) == (99.098, 115)
    free = mental.update(family=gk.cumulative(parallel=False, sign="+"))
    for row in (gk.anova(mental, free).frame.iloc[1], mental.parallel_test().frame.iloc[0]):
        assert_allclose(row[["statistic", "df", "p_value"]], [2.349, 4, 0.672], atol=5e-4)


def test_the_null_multinomial_with_no_intercept_has_equal_chances():
    m = gk.fit("Sat ~ 0 + Infl", gk.datasets.load("housing"), "multinomial", freq="Freq")
    assert m.null_deviance == pytest.approx(2 * m.nobs * np.log(3))
    assert "Null deviance" in str(m.summary()) and m.glance().mcfadden.item() > 0


def test_a_scale_variable_far_from_zero_is_told_to_be_centred():
    wine = gk.datasets.load("wine").assign(year=2000 + np.arange(72) % 4)
    with pytest.raises(gk.GlmkitError, match="centre any"):
        gk.fit("rating ~ temp", wine, gk.cumulative(scale="~ year"))
