"""Tests of terms, of nested fits and of hypotheses."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from variants import ordinary_data

import glmkit as gk
from glmkit.datasets import load

R = json.loads((Path(__file__).parents[1] / "reference" / "inference.json").read_text())
MODELS = {
    "logistic": ("low ~ race * factor(smoke) + lwt * race", "birthwt", "binomial", {}),
    "rates": (
        "Claims ~ factor(District) * Group + Age + offset(log(Holders))",
        "insurance",
        "poisson",
        {},
    ),
    "quasi": ("Days ~ Eth * Sex * Age", "quine", "quasipoisson", {}),
    "nested": ("Days ~ Age / Sex + Eth * Age", "quine", "quasipoisson", {}),
    "gamma": ("bwt ~ race * factor(smoke) * lwt", "birthwt", gk.gamma("log"), {}),
    "linear": ("bwt ~ race * factor(smoke) + poly(age, 2) * race", "birthwt", "gaussian", {}),
    "aliased": ("Days ~ Age * Lrn + Sex", "quine", "poisson", {}),
    "cumulative": ("rating ~ temp * contact", "wine", "cumulative", {}),
    "multinomial": ("Sat ~ Infl * Type + Cont", "housing", "multinomial", {"freq": "Freq"}),
    "weibull": ("Surv(time, status) ~ celltype * factor(trt) + age", "veteran", "weibull", {}),
    "firth": ("HG ~ NV + PI + EH", "endometrial", "binomial", {"method": "firth"}),
}


def statistics(table):
    return table.frame["statistic"].dropna().to_numpy()


@pytest.mark.parametrize(
    ("name", "table"), [(name, table) for name in MODELS for table in R["tables"][name]]
)
def test_tables_match_r(name, table):
    formula, data, family, arguments = MODELS[name]
    m, (kind, test) = gk.fit(formula, load(data), family, **arguments), table.split()
    result = m.drop1(test) if kind == "drop1" else gk.anova(m, test=test, type=int(kind))
    expected = R["tables"][name][table]
    assert_allclose(np.log(result.frame["p_value"].dropna()), np.log(expected), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("name", "data", "small", "large"),
    [
        (
            "separated",
            "wine",
            ("rating ~ temp + contact", "cumulative"),
            ("rating ~ cs(temp) + contact", "cumulative"),
        ),
        (
            "scale",
            "wine",
            ("rating ~ temp + contact", "cumulative"),
            ("rating ~ temp + contact", gk.cumulative(scale="~ temp")),
        ),
        (
            "negative_binomial",
            "quine",
            ("Days ~ Eth", "negative_binomial"),
            ("Days ~ Eth + Age", "negative_binomial"),
        ),
        ("poisson", "quine", ("Days ~ Eth", "poisson"), ("Days ~ Eth", "negative_binomial")),
        (
            "exponential",
            "veteran",
            ("Surv(time, status) ~ karno", "exponential"),
            ("Surv(time, status) ~ karno", "weibull"),
        ),
    ],
)
def test_likelihood_ratios_between_fits_match_r(name, data, small, large):
    fits = [gk.fit(formula, load(data), family) for formula, family in (small, large)]
    assert_allclose(statistics(gk.anova(*fits)), R["ratios"][name], 1e-6)


@pytest.mark.parametrize("test", ["lrt", "score", "wald"])
@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("count", "negative_binomial"),
        ("event", gk.binomial("probit")),
        ("grade", gk.cumulative(scale="~ x")),
        ("grade", "multinomial"),
        ("Surv(amount, event)", "lognormal"),
    ],
)
def test_dropping_a_term_is_comparing_two_fits(response, family, test):
    large = gk.fit(f"{response} ~ x + g", ordinary_data(), family)
    between = gk.anova(large.update(". ~ x"), large, test=test)
    assert_allclose(statistics(between), large.drop1(test).frame.loc["g", "statistic"], 1e-5)


@pytest.mark.parametrize("test", ["lrt", "score", "wald"])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ 0 + {a} * {b}", "poisson"),
        ("count ~ {a} * {b} * x", "poisson"),
        ("grade ~ cs({a}) + {b} + {a}:{b}", gk.adjacent_category(sign="+")),
        ("grade ~ cs({a}) + {b} + {a}:{b}", "continuation_ratio"),
        ("grade ~ {a} * {b}", gk.continuation_ratio(parallel=False)),
    ],
)
def test_type_3_is_free_of_the_contrasts(formula, family, test):
    def table(a, b):
        m = gk.fit(formula.format(a=a, b=b), ordinary_data(rows=400), family)
        return statistics(gk.anova(m, type=3, test=test))

    summed = table("C(g, sum)", "C(factor(repeats), sum)")
    assert_allclose(table("g", "factor(repeats)"), summed, 1e-6)
    assert_allclose(table("C(g, helmert)", "ordered(repeats)"), summed, 1e-6)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("count ~ g * {}", "poisson"),
        ("amount ~ g * factor(event) * {}", "gaussian"),
        ("event ~ g * {} * poly(amount, 2)", "binomial"),
        ("grade ~ g * {}", "multinomial"),
        ("grade ~ cs(g) + {0} + g:{0}", "adjacent_category"),
    ],
)
def test_type_3_is_free_of_the_basis(model, family):
    def table(term):
        m = gk.fit(model.format(term), ordinary_data(rows=400), family, weights="repeats")
        return statistics(gk.anova(m, type=3))

    for term in ["poly(x, 1)", "ns(x, 1)", "scale(x)", "I(5 - x)"]:
        assert_allclose(table(term), table("x"), 1e-6)
    assert_allclose(table("bs(x, 3)"), table("poly(x, 3)"), 1e-6)
    assert_allclose(table("(x + I(x^2))")[0], table("poly(x, 2)")[0], 1e-6)


def test_a_score_test_on_a_boundary_uses_the_expected_information():
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"x": rng.uniform(size=200), "z": rng.normal(size=200)})
    d["y"] = (rng.uniform(size=200) < np.exp(1.45 * d.x - 1.5)) * 1
    fits = (
        gk.fit("y ~ x + z", d.sample(frac=0.7, random_state=k), gk.binomial("log"))
        for k in range(99)
    )
    m = next(m for m in fits if (m.status, m.update(". ~ x").status) == ("boundary", "converged"))
    p = m.update(". ~ x").predict()
    rows = d.loc[p.index]
    design = np.array([np.ones(len(p)), rows.x, rows.z])
    score = design @ ((rows.y - p) / (1 - p))
    want = score @ np.linalg.solve(design * (p / (1 - p)).to_numpy() @ design.T, score)
    assert m.drop1("score").frame.statistic["z"] == pytest.approx(want, 1e-6)


def test_type_3_refuses_a_model_that_depends_on_its_contrasts():
    m = gk.fit(
        "grade ~ g + factor(event) + cs(g:factor(event))", ordinary_data(), "adjacent_category"
    )
    with pytest.raises(gk.GlmkitError, match="depends on the contrasts"):
        gk.anova(m, type=3)


def test_separation_leaves_all_but_the_wald_test():
    m = gk.fit("rating ~ cs(temp) + contact", load("wine"), "cumulative")
    expected = 2 * (m.loglik - m.update(". ~ contact").loglik)
    assert m.drop1().frame.loc["temp", "statistic"] == pytest.approx(expected)
    assert np.isfinite(gk.anova(m, type=3, test="score").frame["p_value"]).all()
    assert m.drop1("wald").frame["p_value"].isna().tolist() == [True, True, False]


def test_bootstrap_p_value_of_a_linear_model_is_the_f_test():
    large = gk.fit("amount ~ x + g", ordinary_data(rows=20))
    row = gk.anova(large.update(". ~ x"), large, bootstrap=499, seed=1).frame.iloc[1]
    assert abs(row.p_bootstrap - row.p_value) < 3 * np.sqrt(row.p_value * (1 - row.p_value) / 499)


@pytest.mark.parametrize(
    ("formula", "data", "family", "change"),
    [
        ("Days ~ Eth", "quine", "negative_binomial", {"family": "poisson"}),
        ("rating ~ temp + contact", "wine", "cumulative", {"formula": ". ~ contact"}),
    ],
)
def test_bootstrap_p_value_of_a_clear_effect_is_the_least_possible(formula, data, family, change):
    large = gk.fit(formula, load(data), family)
    table = gk.anova(large.update(**change), large, bootstrap=19, seed=1)
    assert table.frame["p_bootstrap"].iloc[1] == 1 / 20
    assert "Pr(boot)" in repr(table)


def test_bootstrap_p_value_of_firth_fits_repeats_with_its_seed():
    large = gk.fit("HG ~ NV + PI + EH", load("endometrial"), "binomial", method="firth")
    small = large.update(". ~ . - PI")
    first, second = (gk.anova(small, large, bootstrap=39, seed=2).frame for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert abs(first["p_bootstrap"].iloc[1] - first["p_value"].iloc[1]) < 0.25


@pytest.fixture(scope="module")
def logistic():
    # As text, race has R's order of levels.
    data = load("birthwt").astype({"race": str})
    return gk.fit("low ~ poly(age, 2) + race * lwt", data, "binomial")


def test_hypothesis_and_estimate_match_r(logistic):
    first, second = [name for name in logistic.coef.index if name.endswith(":lwt")]
    table = logistic.hypothesis("poly(age, 2)1 = 2*poly(age,2)2 + 1", f"{first} == `{second}`")
    assert table.frame["df"].tolist() == [1, 1, 2]
    assert table.frame["statistic"].iloc[-1] == pytest.approx(R["hypothesis"], 1e-6)
    found = logistic.estimate("exp((Intercept) + 100 * lwt) / sqrt(poly(age, 2)1^2)")
    assert_allclose(found.iloc[0, :2], R["estimate"], 1e-6)


@pytest.mark.parametrize("family", [gk.adjacent_category(False), "multinomial"])
def test_every_name_works_bare_and_in_backticks(family):
    data = ordinary_data().rename(columns={"x": "my x"})
    m = gk.fit("grade ~ log(amount) + `my x` * cut(count, c(-1, 3, 99))", data, family)
    quoted = ["`" + name.replace("`", "\\`") + "`" for name in m.coef.index]
    for names in (m.coef.index, quoted):
        assert_allclose(m.estimate([f"({name})*1" for name in names]), m.tidy(), 1e-9)


@pytest.mark.parametrize(
    "function",
    "exp expm1 log log1p log2 log10 sqrt abs plogis qlogis pnorm qnorm 2^ 1/ -".split(),  # noqa: SIM905
)
def test_derivatives_match_differences(function):
    m = gk.fit("count ~ x", ordinary_data(), "poisson")
    found = m.estimate([f"{function}(x + {shift})" for shift in (0.2, 0.2 - 1e-6, 0.2 + 1e-6)])
    slope = (found["estimate"].iloc[2] - found["estimate"].iloc[1]) / 2e-6
    assert found["std_error"].iloc[0] == pytest.approx(abs(slope) * m.se["x"], 1e-7)


def test_a_linear_model_gets_the_f_test_and_repeats_count_once():
    m = gk.fit("amount ~ x + g", ordinary_data())
    joint = m.hypothesis("gb = gc = 0", "gb").frame.iloc[-1]
    columns = ["df", "statistic", "p_value"]
    assert_allclose(joint[columns], m.drop1().frame.loc["g", columns])


def test_infinite_estimates_have_no_error_unless_they_cancel():
    data = pd.DataFrame({"g": list("aabbcc"), "y": [0, 0, 2, 4, 5, 7]})
    m = gk.fit("y ~ g", data, "poisson")
    found = m.estimate(["exp(gc - gb)", "exp((Intercept))", "gb"])
    assert_allclose(found["estimate"], [2, 0, np.inf])
    assert_allclose(found["std_error"], [1, np.nan, np.nan])
    assert m.hypothesis("gb = gc", "gb = 0").frame["p_value"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        ((), "at least one"),
        (("lwtt = 0",), "Did you mean 'lwt'"),
        (("lwt = 0", "lwt = 1"), "contradict"),
        (("lwt - lwt = 0",), "does not change"),
        (("1 = 2",), "no coefficient"),
        (("lwt > 0",), "neither a coefficient nor arithmetic"),
        (("print(lwt)",), "neither a coefficient nor arithmetic"),
        (("log(-abs(lwt))",), "not finite"),
        ((3,), "string"),
        (("exp(lwt)",), "cannot hold"),
        (("plogis(lwt) = 30",), "cannot hold"),
    ],
)
def test_bad_hypotheses_are_refused(logistic, equations, message):
    with pytest.raises(gk.GlmkitError, match=message):
        logistic.hypothesis(*equations)


def test_an_aliased_coefficient_has_no_estimate():
    with pytest.raises(gk.GlmkitError, match="aliased"):
        gk.fit("amount ~ x + I(2 * x)", ordinary_data()).estimate("I(2 * x)")
