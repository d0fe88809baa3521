"""Contrasts, tests of variables and adjusted averages: against rms and emmeans, and by algebra."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference" / "paper.json").read_text("utf-8"))
BIRTHS, VETERAN = gk.datasets.load("birthwt"), gk.datasets.load("veteran")
BIRTHS["size"] = np.digitize(BIRTHS.bwt, [2500, 3000, 3500])
PAIR, TEST = ["estimate", "std_error"], ["statistic", "df", "p_value"]
SAMPLES = {
    "lwt": BIRTHS.lwt,
    "few": BIRTHS.lwt[:40],
    "visits": BIRTHS.ftv,
    "karno": VETERAN.karno,
    "zeros": (BIRTHS.bwt - 2800).clip(0),
    "capped": BIRTHS.bwt.clip(2200, 3600),
}


def logistic(terms, data=BIRTHS, **arguments):
    return gk.fit(f"low ~ {terms}", data, "binomial", **arguments)


def variables(m, test="wald"):
    return gk.anova(m, type="variables", test=test).frame[TEST]


@pytest.mark.parametrize("name", SAMPLES)
def test_rcs_has_harrells_knots(name):
    data = {"x": SAMPLES[name]}
    for count, knots in R["knots"][name].items():
        given = gk.model_matrix("~ rcs(x, knots)", data, env={"knots": knots})
        assert_allclose(gk.model_matrix(f"~ rcs(x, {count})", data), given, 1e-8, 1e-9)


def test_rcs_has_harrells_columns():
    design = gk.model_matrix("~ 0 + rms::rcs(lwt)", BIRTHS)
    assert_allclose(design.head(8), R["columns"], 1e-8, 1e-9)
    assert design.columns[2].endswith(")lwt''")
    with pytest.raises(gk.DataError, match="too few distinct values"):
        logistic("rcs(smoke, 3)")


@pytest.mark.parametrize(
    ("name", "response", "data", "family", "x", "arm", "group"),
    [
        ("logistic", "low", BIRTHS, "binomial", "lwt", "smoke", "race"),
        ("ordinal", "size", BIRTHS, "cumulative", "lwt", "smoke", "race"),
        ("cox", "Surv(time, status)", VETERAN, "cox", "age", "trt", "celltype"),
    ],
)
def test_against_rms(name, response, data, family, x, arm, group):
    m, want = gk.fit(f"{response} ~ rcs({x}, 4) + {arm} * {group}", data, family), R[name]
    assert_allclose(m.contrast(x)[PAIR], want["quartiles"], 1e-5)
    within = m.contrast(arm, by=group)
    assert_allclose(within[PAIR], want["subgroups"], 1e-5)
    assert_allclose(within.p_interaction, want["interaction"], 1e-5)
    assert_allclose(variables(m).loc[[x, f"{x} (nonlinear)", arm, group]], want["tests"], 1e-5)


@pytest.mark.parametrize(
    "terms",
    [
        "rcs(lwt, 3) * race + poly(age, 2)",
        "race / rcs(lwt, 3) + I(age + 2000) + I((age + 2000)^2)",
        "0 + race + race:ns(lwt, knots = 121, Boundary.knots = c(99.6, 170)) + bs(age, degree = 2)",
    ],
)
def test_tests_do_not_depend_on_how_the_model_is_written(terms):
    m, usual = logistic(terms), logistic("rcs(lwt, 3) * race + poly(age, 2)")
    rows = ["lwt", "lwt (nonlinear)", "age", "age (nonlinear)"]
    assert_allclose(variables(m).loc[rows], R["curves"], 1e-5)
    assert_allclose(variables(m).loc["race"], variables(usual).loc["race"], 1e-6)
    assert_allclose(m.contrast("lwt", by="race"), usual.contrast("lwt", by="race"), 1e-6)
    straight = gk.anova(logistic("lwt * race + poly(age, 2)"), usual).frame[TEST]
    assert_allclose(variables(m, "lrt").loc["lwt (nonlinear)"], straight.iloc[1], 1e-6)


def test_a_spline_of_a_transform_is_tested_against_that_transform():
    curved = logistic("rcs(log(lwt), 4) + log(age)")
    table, want = variables(curved, "lrt"), gk.anova(logistic("log(lwt) + log(age)"), curved)
    assert list(table.index) == ["lwt", "lwt (nonlinear)", "age"]
    assert_allclose(table.iloc[1], want.frame[TEST].iloc[1], 1e-6)


def test_against_emmeans():
    epil = gk.datasets.load("epil").drop(range(2, 236, 7))
    m = gk.fit("log(y + 1) ~ trt * factor(period) + lbase + (1 | subject)", epil)
    table = m.contrast("trt", by="period")
    assert_allclose(table[[*PAIR, "df", "p_value"]], R["mixed"]["subgroups"], 1e-4)
    assert_allclose(table.p_interaction, R["mixed"]["interaction"], 1e-4)
    wine = gk.datasets.load("wine")
    m = gk.fit("rating ~ temp * contact + (1 | judge)", wine, "cumulative", quadrature=15)
    assert_allclose(m.contrast("temp", by="contact")[PAIR], R["mixed_ordinal"], 1e-3)
    m = gk.fit("Surv(time, status) ~ celltype + karno", VETERAN, "cox")
    assert_allclose(m.contrast("celltype")[[*PAIR, "p_value"]], R["cox_levels"], 1e-5)


@pytest.mark.parametrize("method", R["adjusted"])
def test_adjustments_are_those_of_emmeans(method):
    m = gk.fit("log(time) ~ celltype + karno", VETERAN)
    table = m.means("celltype", contrast="difference", pairwise=True, adjust=method)
    assert_allclose(
        table[["estimate", "p_value", "conf_low", "conf_high"]], R["adjusted"][method], 1e-5
    )


def test_a_contrast_is_a_difference_of_predictions_and_says_where():
    m = logistic("poly(age, 2) * smoke + log(lwt):race + race")
    new = pd.DataFrame({"age": [19, 26], "smoke": 0, "lwt": 100, "race": "other"})
    row = m.contrast("age")
    assert list(row.index) == ["26 - 19 at smoke = 0"]
    assert_allclose(row.estimate, np.diff(m.predict(new, "link")))
    row = m.contrast("age", values=[30, 20], at={"smoke": 1}, exponentiate=True)
    assert list(row.index) == [(1, "20 / 30")]
    assert_allclose(
        np.log(row.estimate), np.diff(m.predict(new.assign(age=[30, 20], smoke=1), "link"))
    )


@pytest.mark.parametrize("family", [gk.cumulative(sign="+"), "continuation_ratio", "multinomial"])
def test_a_contrast_has_the_sign_and_the_equations_of_its_slopes(family):
    m = gk.fit("size ~ smoke + cs(ui)", BIRTHS, family)
    assert_allclose(m.contrast(), m.tidy(terms=["smoke", "ui"]), 1e-9)


def test_every_layout_has_the_same_quartiles():
    counts = BIRTHS.ftv + 1
    long = logistic("rcs(lwt, 3) + race", BIRTHS.loc[BIRTHS.index.repeat(counts)]).contrast()
    for data in BIRTHS.assign(n=counts), dd.from_pandas(BIRTHS.assign(n=counts), npartitions=2):
        pd.testing.assert_frame_equal(
            logistic("rcs(lwt, 3) + race", data, freq="n").contrast(), long
        )
    assert list(logistic("ptl").contrast("ptl").index) == ["3 - 0"]


def test_what_the_data_leave_open_is_not_a_number():
    m = logistic("smoke * race", subset='!(race == "black" & smoke == 1)')
    with pytest.warns(gk.GlmkitWarning, match="do not determine"):
        table = m.contrast("smoke", by="race")
    assert table.estimate.isna().tolist() == [False, True, False]
    m = logistic("smoke * race", subset='!(race == "black" & smoke == 1 & low == 0)')
    table = m.contrast("smoke", by="race")
    assert table.estimate.iloc[1] == np.inf and table.std_error.isna().tolist() == [
        False,
        True,
        False,
    ]
    with pytest.warns(gk.GlmkitWarning, match="no interaction with race"):
        logistic("smoke + race").contrast("smoke", by="race")


def test_a_loaded_fit_needs_only_the_values_of_numbers(tmp_path):
    m = logistic("rcs(lwt, 4) + race / smoke")
    loaded = gk.load(m.save(tmp_path / "m.json"))
    for member in (
        lambda m: m.contrast("smoke", by="race"),
        lambda m: m.contrast(values={"lwt": [100, 150]}),
        lambda m: m.table(values={"lwt": [100, 150]}).frame.iloc[:, 2:],
        variables,
    ):
        pd.testing.assert_frame_equal(member(loaded), member(m))
    with pytest.raises(gk.GlmkitError, match="needs the rows.*values="):
        loaded.contrast("lwt")


def test_subgroups_and_weights_choose_the_rows_averaged():
    data = BIRTHS.assign(site=np.where(BIRTHS.ftv > 2, None, np.where(BIRTHS.ht, "b", "a")))
    m = logistic("rcs(lwt, 3) + smoke * race", data)
    risks = m.predict(data.assign(smoke=1))
    table = m.means("smoke", over=["site", "race"]).xs(1, level="smoke")
    want = risks.groupby([data.site, data.race], observed=True).mean()
    assert list(table.index) == list(want.index)
    assert_allclose(table.estimate, want)
    assert_allclose(
        m.means("smoke", weights=data.age).estimate[1], np.average(risks, weights=data.age)
    )
    assert_allclose(m.margins(over="ui").loc[1], m.margins(weights="ui == 1"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.contrast("lwtt"), "Did you mean 'lwt'"),
        (lambda m: m.contrast("race", by="race"), "another variable"),
        (lambda m: m.contrast("race", values=["white", "green"]), "green"),
        (lambda m: m.contrast("lwt", values=100), "at least two"),
        (lambda m: m.contrast("lwt", values=[100, np.nan]), "missing"),
        (lambda m: m.contrast(values=[1, 2]), "whose values"),
        (
            lambda m: m.update(". ~ is.na(age)", data=BIRTHS.assign(age=BIRTHS.age[9:])).table(),
            "No two",
        ),
        (lambda m: m.means("race", over="sight"), "no column 'sight'"),
        (lambda m: m.means("race", over="bwt"), "too many values"),
        (lambda m: m.means("race", weights="age - 20"), "negative"),
        (lambda m: m.means("race", weights=[1, 2]), "2 values"),
        (lambda m: m.means("race", adjust="holm"), "for comparisons"),
        (lambda m: m.margins(adjust="tukey"), "every pair"),
    ],
)
def test_slips_are_named(call, message):
    with pytest.raises(gk.GlmkitError, match=message):
        call(logistic("lwt + race"))
