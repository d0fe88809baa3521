"""Pooled fits, against mice and mitml and against Rubin's rules applied by hand."""

import json
import pickle
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from kinds import DATA, KINDS, NEW
from matplotlib import pyplot
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/pooling.json").read_text("utf-8"))
AIR = gk.datasets.load("airquality")
LINEAR, LOGISTIC = "Ozone ~ Solar.R + Wind + factor(Month)", "I(Ozone > 40) ~ Solar.R + Wind + Temp"
TEST = ["df", "df_denominator", "statistic", "p_value"]


def completed(filled):
    copy = AIR.astype(dict.fromkeys(filled, float))
    for name, values in filled.items():
        copy.loc[copy[name].isna(), name] = values
    return copy.assign(band=pd.cut(copy.Ozone, [0, 20, 50, 200]))


COPIES = [completed(filled) for filled in R["filled"]]


@cache
def pooled(formula, family="gaussian", count=6):
    return gk.pool(gk.fit(formula, copy, family) for copy in COPIES[:count])


def total_error(estimates, errors):
    between = np.var(estimates, axis=0, ddof=1) * (1 + 1 / len(estimates))
    return np.sqrt(np.mean(np.square(errors), axis=0) + between)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("linear", lambda: pooled(LINEAR)),
        ("logistic", lambda: pooled(LOGISTIC, "binomial")),
        ("robust", lambda: pooled(LOGISTIC, "binomial").robust("HC0")),
        ("spline", lambda: pooled("Ozone ~ ns(Solar.R, 3) + Wind")),
        ("ordinal", lambda: pooled("band ~ Solar.R + Wind", "cumulative")),
        ("weibull", lambda: pooled("Surv(Ozone) ~ Solar.R + Wind", "weibull")),
    ],
)
def test_coefficients_are_those_of_mice(name, make):
    table = make().tidy()
    assert list(table.columns[-2:]) == ["fmi", "df"]
    for column, expected in R[name].items():
        assert_allclose(table[column], expected, 2e-5)


def test_d1_tests_are_those_of_mitml():
    m = pooled(LINEAR)
    assert_allclose(m.tidy().p_value, R["mice"]["p.value"], 1e-7)
    assert_allclose(m.drop1().frame.loc["factor(Month)", TEST], R["month"], 1e-7)
    between = gk.anova(m.update(". ~ . - factor(Month)"), m).frame
    assert_allclose(between.loc[2, TEST], R["month"], 1e-7)
    for name, count in (("joint", 6), ("few_copies", 3)):
        test = pooled(LOGISTIC, "binomial", count).hypothesis("Solar.R = 0", "Wind = 0")
        assert_allclose(test.frame.loc["Joint", TEST], R[name], 1e-5)


def test_parallel_slopes_have_a_d1_test():
    m = pooled("band ~ Solar.R + Wind", "cumulative")
    assert_allclose(m.parallel_test("wald").frame.loc["Omnibus", TEST], R["parallel"], 1e-4)
    single = gk.fit(m.formula, COPIES[0], "cumulative").robust("HC0")
    same = gk.pool([single, single]).parallel_test().frame
    assert_allclose(same.p_value, single.parallel_test().frame.p_value, 1e-6)
    with pytest.raises(gk.GlmkitError, match="pooled over 6 imputations"):
        m.parallel_test("lrt")


def test_means_pool_each_copy_over_its_own_rows():
    m, at = pooled(LOGISTIC, "binomial"), {"Temp": [80, 85]}
    row = m.means("Temp", at).iloc[0]
    assert_allclose(row[["estimate", "std_error", "fmi", "df"]], R["risk"], 1e-5)
    each = pd.concat(gk.fit(LOGISTIC, c, "binomial").means("Temp", at, "ratio") for c in COPIES)
    logs, ratio = np.log(each.estimate), m.means("Temp", at, "ratio").iloc[0]
    assert_allclose(np.log(ratio.estimate), logs.mean())
    assert_allclose(
        ratio.std_error / ratio.estimate, total_error(logs, each.std_error / each.estimate)
    )
    assert_allclose(pooled(LINEAR).margins("Wind"), pooled(LINEAR).tidy(terms="Wind"), 1e-6)


def test_predictions_do_not_depend_on_where_each_copy_was_centred():
    formula, new = "Ozone ~ poly(Solar.R, 2) + scale(Solar.R):Wind + Wind", AIR.dropna().head()
    each = [gk.fit(formula, copy).predict(new, interval="confidence") for copy in COPIES]
    estimates, errors = ([table[name] for table in each] for name in ("estimate", "std_error"))
    m = pooled(formula)
    table = m.predict(new, interval="confidence")
    assert_allclose(table.estimate, np.mean(estimates, axis=0))
    assert_allclose(table.std_error, total_error(estimates, errors))
    own = [gk.fit(formula, copy).predict() for copy in COPIES]
    assert_allclose(m.predict(), np.mean(own, axis=0))
    assert_allclose(m.predict(interval="confidence").loc[new.index], table)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("name", [name for name in KINDS if name != "pooled"])
def test_every_kind_of_fit_is_pooled_or_refused(name, tmp_path):
    # Small changes, which leave separation and aliasing as they are.
    shifts = np.random.default_rng(0).uniform(-0.05, 0, (2, len(DATA)))
    copies = [DATA.assign(x=DATA.x + shift, twice=lambda d: 2 * d.x) for shift in shifts]
    fits = [KINDS[name].make(copy) for copy in copies]
    if any(f._model.separation or f._model.spec.has_smooths for f in fits):
        with pytest.raises(gk.GlmkitError, match=r"infinite estimates|its own smoothness"):
            gk.pool(fits)
        return
    m = gk.pool(fits)
    assert_allclose(m.coef, np.mean([f.coef for f in fits], axis=0), 1e-5, 1e-7)
    assert_allclose(m.se, total_error([f.coef for f in fits], [f.se for f in fits]), 1e-4)
    assert_allclose(m.ancillary, fits[0].ancillary, 0.05, 0.01)
    # Divided by a scale, the link is not linear in the parameters.
    if name != "scale":
        links = np.mean([f.predict(NEW, "link") for f in fits], axis=0)
        found = m.predict(NEW, "link")
        if name.startswith("cox"):
            # Each copy measures from its own means, and the pooled fit from the first's.
            found, links = np.diff(found), np.diff(links)
        assert_allclose(found, links, 1e-5, 1e-6)
    loaded = gk.load(m.save(tmp_path / "pooled.json"))
    assert str(loaded.summary()) == str(m.summary())
    assert str(loaded.drop1()) == str(m.drop1())
    assert_allclose(gk.load(m.save(tmp_path / "slopes.json", groups=False)).tidy(), m.tidy())
    if "margins" not in KINDS[name].refused:
        each = np.mean([f.margins().estimate for f in fits], axis=0)
        assert_allclose(m.margins().estimate, each, 1e-4, 1e-7)


def test_absorbed_factors_with_and_without_clusters():
    new = AIR.dropna().head()
    fits = [gk.fit("Ozone ~ Solar.R + Wind | factor(Day)", copy) for copy in COPIES[:3]]
    m, dummies = gk.pool(fits), pooled("Ozone ~ Solar.R + Wind + factor(Day)", count=3)
    assert_allclose(m.tidy(), dummies.tidy(terms=["Solar.R", "Wind"]), 1e-6)
    assert_allclose(*(each.predict(new, interval="confidence") for each in (m, dummies)), 1e-6)
    single = fits[0].robust(cluster="Day")
    df = single.tidy().df
    assert_allclose(gk.pool([single, single]).tidy().df, df * (df + 1) / (df + 3))


def test_random_slopes_and_survey_designs():
    copies = [copy.assign(w=1 + copy.Day % 3) for copy in COPIES[:3]]
    for formula, arguments in [
        ("Ozone ~ Solar.R + Wind + (Wind | Month)", {}),
        ("Ozone ~ Solar.R + Wind", {"design": gk.survey("w", clusters="Day")}),
    ]:
        fits = [gk.fit(formula, copy, **arguments) for copy in copies]
        m = gk.pool(fits)
        assert_allclose(m.se, total_error([f.coef for f in fits], [f.se for f in fits]), 1e-4)
        assert (m.tidy().df < np.mean([f.tidy().df for f in fits], axis=0)).all()
        averages = np.mean([f.ancillary.estimate for f in fits], axis=0)
        assert_allclose(m.ancillary.estimate, averages, 0.02)


def test_plots_and_the_report(tmp_path):
    m, drawn = pooled("band ~ Solar.R + Wind", "cumulative"), set()
    for plot in (plot for plot in dir(m.plot) if plot[0] != "_"):
        try:
            assert getattr(m.plot, plot)().axes[0].has_data()
            drawn.add(plot)
        except gk.GlmkitError:
            pass
        pyplot.close("all")
    assert drawn == {"coef", "effect", "forest", "latent", "parallel"}
    assert "FMI" in pooled("Ozone ~ Wind").report(tmp_path / "fit.html").read_text("utf-8")


def test_fits_on_dask():
    frames = [dd.from_pandas(copy.drop(columns="band"), npartitions=2) for copy in COPIES[:2]]
    m = gk.pool(gk.fit("Ozone ~ scale(Solar.R)", frame) for frame in frames)
    for again in (m, pickle.loads(pickle.dumps(m))):
        assert_allclose(again.tidy(), pooled(m.formula, count=2).tidy(), 1e-7)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda m: m.update(". ~ . + Temp"), "the formula"),
        (lambda m: m.update(family=gk.binomial("probit")), "the family"),
        (lambda m: m.update(subset="Day > 3"), "the arguments"),
        (lambda m: m.robust(), "the standard errors"),
        (lambda m: m.update(data=COPIES[1].head(140)), "number of rows"),
        (lambda m: m.update(data=COPIES[1].replace({"Month": {6: 7}})), "lacks a level"),
        (lambda m: m.update(data=COPIES[1].replace({"Month": {6: 4}})), "not fitted to '4'"),
        (lambda m: m.update(". ~ s(Wind, k = 4)"), "its own smoothness"),
        (lambda m: gk.pool([m, m]), "already pooled"),
        (lambda m: m.coef, "two or more fits"),
    ],
)
def test_fits_that_do_not_mean_the_same_are_refused(other, message):
    m = gk.fit("I(Ozone > 40) ~ Wind + factor(Month)", COPIES[0], "binomial")
    with pytest.raises(gk.GlmkitError, match=message):
        gk.pool([m, other(m)])
