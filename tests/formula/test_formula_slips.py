"""Formulas that would silently mean something else, and the advice for those that are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmkit as gk
from glmkit.formula import update_formula

BIRTHS = gk.datasets.load("birthwt")


@pytest.mark.parametrize(
    ("subset", "advice"),
    [
        ("20 <= age <= 30", "Write 20 <= age & age <= 30"),
        ("lwt > 99 & 30>age>20", "Write 30 > age & age > 20"),
        ("ht == ui == 0", "Write ht == ui & ui == 0"),
        ("age > 20 and age < 30", "`and` is written &"),
        ("(age < 20 or age > 30)", r"`or` is written \|"),
        ("not age > 20", "`not` is written !"),
        ("not (age > 20)", "`not` is written !"),
        ("~(age > 20)", "use !"),
        ("ftv in [1, 2]", "`in` is written %in%"),
        ("ftv not in [1, 2]", r"!\(x %in%"),
        ("-c(1, 2)", "not row numbers.*data.drop"),
        ("1:30", "not row numbers.*iloc"),
        ("which(age > 20)", "condition itself"),
    ],
)
def test_a_subset_in_another_dialect_gets_directions(subset, advice):
    with pytest.raises(gk.FormulaError, match=advice):
        gk.fit("bwt ~ lwt", BIRTHS, subset=subset)


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("I(20 <= age <= 30)", "Write 20 <= age & age <= 30"),
        ("ifelse(20 < age < 30, 1, 0)", "Write 20 < age & age < 30"),
        ("cr(age, 4)", r"use rcs\("),
        ("lgo(age)", "Did you mean 'log'"),
        ("facter(age)", "Did you mean 'factor'"),
        *[(f"{name}(age)", r"\. Compute it") for name in ("substr", "signif", "factorial")],
        *[(f"{name}(age)", "other rows") for name in ("rank", "np.cumsum", "ave", "lag")],
        ("rev(age)", "constant"),
        ("factor(age, levels = levels(age))", r"levels\(factor\(age\)\)"),
        ("poly(age, 2)[, 3]", "from 1 to 2"),
        ("scale(age)[1]", "only indexing"),
        ("poly(age, 2, TRUE)", "Name its other arguments"),
        ("poly(age, lwt, ftv, ptl, degree = 30)", "5,000 columns"),
        ("addNA(ifelse(age > 20, 'NA', 'EU'))", "'NA' already"),
    ],
)
def test_a_refused_term_gets_advice_that_works(term, advice):
    with pytest.raises(gk.GlmkitError, match=advice):
        gk.model_matrix(f"~ {term}", BIRTHS)


def test_comparisons_in_parentheses_and_chained_hypotheses_are_allowed():
    m = gk.fit("bwt ~ age + lwt + ftv", BIRTHS, subset="(age > 20) == (lwt > 120)")
    assert m.nobs == ((BIRTHS.age > 20) == (BIRTHS.lwt > 120)).sum()
    for equation in ("age = lwt = ftv", "age == lwt == ftv"):
        assert m.hypothesis(equation).frame.df["Joint"] == 2


TENTHS = np.arange(1, 10).repeat(3) / 10


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float16"])
@pytest.mark.parametrize(
    "term",
    [
        "cut(x, c(0, 0.2, 0.7, 1))",
        "cut(x, c(0.1, 0.3, 0.7, 0.9), right = FALSE, include.lowest = TRUE)",
        "cut(x, seq(0, 1, 0.1))",
        "cut(x, quantile(x), include.lowest = TRUE, labels = FALSE)",
        "cut(as.numeric(x), c(0, 0.2, 0.7, 1))",
        "I(x <= 0.2) + I(0.7 <= x) + I(x == '0.3') + I(abs(x) > 0.6) + I(x %in% c(0.2, 0.7))",
        "I(x >= max(x)) + I(x <= median(x))",
    ],
)
def test_short_floats_fall_on_the_side_they_were_typed_on(term, dtype):
    double = pd.DataFrame({"x": TENTHS, "y": np.sin(np.arange(27))})
    short = double.astype({"x": dtype})
    assert_array_equal(gk.model_matrix(f"~ {term}", short), gk.model_matrix(f"~ {term}", double))
    m = gk.fit(f"y ~ {term}", short)
    for new in (double, short.astype({"x": "float64"})):
        assert_allclose(m.predict(new), m.predict())


def test_short_floats_on_a_boundary_knot_count_towards_the_knots():
    formula = "~ ns(x, 3, Boundary.knots = c(0.2, 0.8))"
    got = gk.model_matrix(formula, {"x": TENTHS.astype(np.float32)})
    assert_allclose(got, gk.model_matrix(formula, {"x": TENTHS}), atol=1e-6)


def test_a_level_for_missing_values_is_used_in_prediction():
    data = {"g": ["a", "a", None, None, "b"], "y": [1, 3, 6, 8, 4]}
    m = gk.fit("y ~ addNA(g)", data)
    assert_allclose(m.predict({"g": [None, "b"]}), [7, 4])
    assert_allclose(m.predict({"g": [np.nan]}), [7])
    with pytest.raises(gk.DataError, match="'c'"):
        m.predict({"g": ["c"]})


def test_an_update_keeps_offsets_out_of_products():
    # R loses a:b from the first, and cannot remove an offset.
    assert update_formula("y ~ a + offset(t)", ". ~ ./b") == "y ~ a + a:b + offset(t)"
    assert update_formula("y ~ a + offset(t)", ". ~ (. - offset(t)) * b") == "y ~ a + b + a:b"
    assert update_formula("y ~ a + offset(t)", ". ~ cs(.)") == "y ~ cs(a) + offset(t)"


PANEL = BIRTHS.assign(a=np.arange(189) % 11, b=np.arange(189) % 13, kg=BIRTHS.lwt / 2.2)


def test_groupings_are_not_arithmetic():
    m = gk.fit("bwt ~ lwt", PANEL)
    for spellings in (
        [["a", "b"], "a + b", "~a+b", "(a + b)", ["a + b"]],
        [PANEL.a * 13 + PANEL.b, "a:b", "a^b", "~ a^b", "I(13 * a + b)"],
        [["interaction(a, race)", "b"], "a^race + b"],
    ):
        want, *others = (m.robust("HC1", cluster=cluster).se for cluster in spellings)
        for got in others:
            assert_allclose(got, want)
    want, got = (
        gk.fit("bwt ~ lwt", PANEL, correlation=gk.exchangeable(id)).se
        for id in ("interaction(a, race)", "a^race")
    )
    assert_allclose(got, want)


@pytest.mark.parametrize(
    "call",
    [
        *[lambda s=s: gk.fit("bwt ~ lwt", PANEL).robust(cluster=f"a {s} b") for s in "*/-&|"],
        lambda: gk.fit("bwt ~ lwt", PANEL, correlation=gk.exchangeable("a + b")),
        lambda: gk.fit("low ~ lwt + strata(a + b)", PANEL, "binomial"),
    ],
)
def test_arithmetic_on_groups_is_refused(call):
    with pytest.raises(gk.FormulaError, match="write a:b"):
        call()


@pytest.mark.parametrize(
    ("right", "advice"),
    [
        ("lwt | 1", "Leave it out.*pscl"),
        ("lwt | 1 + race", "Leave it out"),
        ("lwt + 1 | race", r"\(1 \| race\)"),
        ("lwt + smoke | smoke", "both sides"),
        ("ht * smoke | ht + smoke", "both sides"),
        ("age | kg", r"measurement.*factor\(kg\)"),
        ("age | log(lwt)", "measurement"),
        ("age | .", "Name the factors"),
        ("ht#smoke", "Stata"),
        ("ht##smoke + age", "Stata"),
        ("ht ## smoke", "Stata"),
        ("ht + smoke + ht & smoke", "a:b"),
        ("smoke + age > 30", r"I\(age > 30\)"),
    ],
)
def test_another_tools_formula_is_refused(right, advice):
    with pytest.raises(gk.FormulaError, match=advice):
        gk.fit(f"ftv ~ {right}", PANEL, "poisson")


@pytest.mark.parametrize(
    "right", ["1 + lwt | a", "lwt * smoke | smoke", "age | factor(kg)", "lwt | I(age/4) # quarters"]
)
def test_a_bar_that_means_absorption(right):
    assert gk.fit(f"bwt ~ {right}", PANEL).coef.notna().any()
