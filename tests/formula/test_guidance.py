"""What a newcomer from R meets: slips that get directions, and output fit for a paper."""

import ast

import numpy as np
import pandas as pd
import pytest

import glmkit as gk

WINE, BIRTHS = gk.datasets.load("wine"), gk.datasets.load("birthwt")
WINE["taste"] = np.array(["weak", "mild", "bitter"])[np.digitize(WINE.response, [40, 60])]
TASTE = 'ordered(taste, levels=c("weak", "mild", "bitter")) ~ temp + contact'


def text(document):
    return " ".join(str(document).split())


@pytest.mark.parametrize(
    ("slip", "direction"),
    [
        (lambda: gk.fit("rating ~ temp", "cumulative", WINE), "data come second"),
        (lambda: gk.fit("rating ~ temp", gk.cumulative(), WINE), "data come second"),
        (lambda: gk.fit("rating ~ temp", gk.cumulative, WINE), "data come second"),
        (lambda: gk.fit("rating ~ temp", WINE, "polr"), "use 'cumulative'"),
        (lambda: gk.fit("rating ~ temp", WINE, "logistic"), "Use 'binomial'"),
        (lambda: gk.fit("rating ~ temp", WINE, "multinom"), "Use 'multinomial'"),
        (lambda: gk.fit("rating ~ temp", WINE, "negbin"), "Use 'negative_binomial'"),
        (lambda: gk.fit("rating ~ temp", WINE, "coxph"), "Use 'cox'"),
        (lambda: gk.fit("response ~ temp + cluster(judge)", WINE), r"robust\(cluster='judge'\)"),
        (lambda: gk.fit("rating ~ temp", WINE, method="probit"), r"cumulative\('probit'\)"),
        (lambda: gk.fit("response ~ temp", WINE).plot(), r"plot.diagnostics\(\)"),
        (
            lambda: gk.fit("Surv(low, age) ~ 1", BIRTHS, "weibull"),
            r"from 14 to 45. The order is Surv\(time, status\)",
        ),
        (
            lambda: gk.fit("factor(taste) ~ temp", WINE, "cumulative"),
            r"ordered\(taste, levels=c\(<lowest>, ..., <highest>\)\).*'bitter', 'mild', 'weak'",
        ),
        (lambda: gk.table([1, 2]), "DataFrame"),
    ],
)
def test_a_slip_gets_directions(slip, direction):
    with pytest.raises(gk.GlmkitError, match=direction):
        slip()


def test_a_dot_does_not_take_in_the_row_names_of_a_csv_file():
    data = BIRTHS[["bwt", "age"]].assign(**{"Unnamed: 0": np.arange(len(BIRTHS))})
    with pytest.raises(gk.FormulaError, match="index_col=0"):
        gk.fit("bwt ~ .", data)
    assert gk.fit("bwt ~ . - `Unnamed: 0`", data).formula == "bwt ~ age"
    assert len(gk.fit("bwt ~ . + `Unnamed: 0`", data).coef) == 3


@pytest.mark.parametrize(("formula", "plain"), [("~age", "age"), ("~ age + lwt", ["age", "lwt"])])
def test_clusters_may_be_a_formula(formula, plain):
    m = gk.fit("bwt ~ smoke", BIRTHS)
    pd.testing.assert_series_equal(m.robust(cluster=formula).se, m.robust(cluster=plain).se)


def test_few_clusters_draw_a_warning_and_give_no_large_test():
    m = gk.fit("Sat ~ Infl + Cont", gk.datasets.load("housing"), "cumulative", freq="Freq")
    with pytest.warns(gk.GlmkitWarning, match="only 4 clusters"):
        m = m.robust("HC0", cluster="Type")
    with pytest.warns(gk.GlmkitWarning, match="only 4 clusters"):
        empty = m.update(". ~ 1")
    for table, row in [
        (m.parallel_test(), "Omnibus"),
        (m.parallel_test("wald"), "Omnibus"),
        (m.hypothesis("InflMedium", "InflHigh", "ContHigh"), "Joint"),
        (gk.anova(empty, m), 2),
    ]:
        assert table.frame.loc[row, ["statistic", "p_value"]].isna().all()
        assert "Too few clusters: 4 clusters" in text(table)
    assert m.drop1().frame.p_value[["Infl", "Cont"]].notna().all()


def test_few_clusters_give_no_overall_f_test():
    with pytest.warns(gk.GlmkitWarning, match="only 3 clusters"):
        m = gk.fit("bwt ~ poly(age, 2)", BIRTHS).robust("HC0", cluster="race")
    assert "F-statistic" not in text(m.summary())
    assert "too few clusters" in text(m.summary())
    assert "Too few clusters" in text(m.drop1())


def test_a_wrapped_response_goes_by_its_column():
    m = gk.fit(TASTE, WINE, "cumulative")
    assert "categories of taste (weak < mild < bitter)" in text(m.summary())
    assert text(m.summary()).count("ordered(") == 1
    figure = m.plot.effect("temp")
    words = [artist.get_text() for artist in figure.findobj(lambda a: hasattr(a, "get_text"))]
    assert any("taste" in word for word in words)
    assert not any("ordered" in word for word in words)


def test_the_call_is_python():
    m = gk.fit(TASTE, WINE, "cumulative", subset='judge != "1"')
    call = ast.parse(next(line for line in str(m).splitlines() if "fit(" in line).strip())
    assert call.body[0].value.args[0].value == m.formula
    assert call.body[0].value.keywords[-1].value.value == 'judge != "1"'


def test_a_comparison_says_which_errors_are_robust():
    m = gk.fit(TASTE, WINE, "cumulative")
    shown = text(gk.compare({"Plain": m, "Judges": m.robust(cluster="judge")}))
    assert "Judges: intervals and stars use the small-sample sandwich clustered by judge" in shown
    assert "Plain:" not in shown


def test_a_frame_becomes_a_table_whose_labels_stay_text():
    table = gk.table(pd.DataFrame({"a_b": [1.25], "p_value": [1e-4]}, ["<i>"]), "50%")
    assert "1.25" in table.to_markdown()
    assert "***" in str(table)
    assert "&lt;i&gt;" in table.to_html()
    assert r"50\%" in table.to_latex()


@pytest.mark.parametrize("scale", [0.003, 0.02, 0.1, 0.5, 1, 3, 30])
def test_a_forest_of_ratios_has_a_tick_at_one(scale):
    m = gk.fit(f"low ~ I(smoke * {scale}) + I(ht * {scale})", BIRTHS, "binomial")
    ticks = m.plot.coef(exponentiate=True).axes[0].get_xticks()
    assert 1.0 in ticks
    assert len(ticks) > 2


def test_a_centred_predictor_has_mean_zero():
    panel = gk.fit(TASTE, WINE, "cumulative").plot.diagnostics().axes[0]
    assert panel.get_xlabel() == "Linear predictor, centred"
    # The design is balanced, so the predictor is symmetric about its mean.
    assert sum(panel.get_xlim()) == pytest.approx(0, abs=1e-6)


def test_the_overdispersion_test_names_its_alternative():
    assert "quasipoisson" in text(gk.fit("ftv ~ age", BIRTHS, "poisson").goodness_of_fit())
