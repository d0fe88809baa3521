"""Ratios and probabilities in `estimate` and `hypothesis` are tested on their inner scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from variants import ordinary_data

import glmkit as gk

TEST, LIMITS = ["statistic", "p_value"], ["conf_low", "conf_high"]
RISK_RATIO = "plogis(gb) / plogis(gc)"
SHARE = "exp(gb) / (1 + exp(gb) + exp(gc))"


@pytest.fixture(scope="module", params=["event", "amount"])
def m(request):
    family = "binomial" if request.param == "event" else gk.gamma("log")
    return gk.fit(f"{request.param} ~ x + g", ordinary_data(), family)


@pytest.mark.parametrize(
    ("expression", "inner", "outer"),
    [
        ("exp(2 * x)", "2 * x", np.exp),
        ("(np.exp(x))", "x", np.exp),
        ("10^x", "x", lambda u: 10**u),
        ("exp(x)^3", "x", lambda u: np.exp(3 * u)),
        ("1 / exp(x)", "x", lambda u: np.exp(-u)),
        ("expm1(x)", "x", np.expm1),
        ("100 * (1 - exp(x))", "x", lambda u: -100 * np.expm1(u)),
        ("exp(gb) / exp(gc)", "gb - gc", np.exp),
        ("exp(gb) * exp(gc)", "gb + gc", np.exp),
        ("exp(gb / x)", "gb / x", np.exp),
        ("plogis(x + gb)", "x + gb", special.expit),
        ("1 / (1 + exp(-x))", "-x", lambda u: special.expit(-u)),
        ("exp(x) / (1 + exp(x))", "x", special.expit),
        ("pnorm(x)", "x", special.ndtr),
        ("1 - exp(-exp(x))", "x", lambda u: -np.expm1(-np.exp(u))),
        (RISK_RATIO, "log(plogis(gb)) - log(plogis(gc))", np.exp),
        (f"100 * {RISK_RATIO}", "log(plogis(gb)) - log(plogis(gc))", lambda u: 100 * np.exp(u)),
        (SHARE, "gb - log(1 + exp(gc)) + log(2)", lambda u: special.expit(u - np.log(2))),
    ],
)
def test_the_test_and_limits_are_those_of_the_inner_expression(m, expression, inner, outer):
    got, want = (m.estimate(text, 0.9).iloc[0] for text in (expression, inner))
    assert_allclose(got[TEST], want[TEST])
    assert_allclose(got[LIMITS], np.sort(outer(want[LIMITS])))
    slope = (outer(want.estimate + 1e-6) - outer(want.estimate - 1e-6)) / 2e-6
    assert_allclose(got.iloc[:2], [outer(want.estimate), abs(slope) * want.std_error], 1e-6)


@pytest.mark.parametrize(
    "expression", ["gb / gc", "x^2", "plogis(gb) - plogis(gc)", "(exp(gb / 99) - 1)^2"]
)
def test_other_expressions_are_tested_against_zero(m, expression):
    row = m.estimate(expression).iloc[0]
    assert row.statistic == pytest.approx(row.estimate / row.std_error)
    assert row.conf_low + row.conf_high == pytest.approx(2 * row.estimate)


@pytest.mark.parametrize(
    ("equation", "linear"),
    [
        ("exp(x) = 1", "x = 0"),
        ("2 = exp(x)", "x = log(2)"),
        ("exp(x) - 1", "x"),
        ("exp(x / 1e6) = 2", "x = 1e6 * log(2)"),
        ("plogis(x + gb) = 0.3", "x + gb = qlogis(0.3)"),
        ("exp(gb) = exp(gc)", "gb = gc"),
        ("exp(gb) = 2 * exp(gc)", "gb - gc = log(2)"),
        ("exp(gb) / exp(gc) = 2", "gb - gc = log(2)"),
        ("pnorm(gb) = pnorm(gc)", "gb = gc"),
        ("exp(gb) = exp(gc) = 1", "gb = gc = 0"),
    ],
)
def test_an_equation_is_tested_as_its_linear_form(m, equation, linear):
    assert_allclose(m.hypothesis(equation).frame[TEST], m.hypothesis(linear).frame[TEST])


def test_a_ratio_of_risks_has_one_test(m):
    assert_allclose(
        m.hypothesis(f"{RISK_RATIO} = 1").frame.p_value, m.estimate(RISK_RATIO).p_value.iloc[0]
    )


def test_a_positive_parameter_is_bounded_on_the_log_scale():
    m = gk.fit("Surv(amount, event) ~ x", ordinary_data(), "weibull")
    scale, logarithm = m.estimate(["scale", "log(scale)"]).to_numpy()
    assert_allclose(scale[2:], [*logarithm[2:4], *np.exp(logarithm[4:])])
    assert logarithm[2] == pytest.approx(logarithm[0] / logarithm[1])


def test_a_risk_difference_with_no_events_in_one_arm():
    m = gk.fit("y ~ arm", {"arm": np.repeat(["p", "q"], 40), "y": [0] * 74 + [1] * 6}, "binomial")
    found = m.estimate("plogis((Intercept) + armq) - plogis((Intercept))")
    assert_allclose(found.iloc[0, :2], [0.15, np.sqrt(0.15 * 0.85 / 40)])
    equal = m.hypothesis("plogis((Intercept) + armq) = plogis((Intercept))")
    assert_allclose(equal.frame.p_value, found.p_value.iloc[0])
    assert_allclose(m.estimate("exp(armq)").iloc[0], [np.inf, *[np.nan] * 5])
