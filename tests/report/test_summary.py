"""What a printed summary tells its reader, for each kind of model."""

import numpy as np
import pytest

import glmkit as gk

load = gk.datasets.load
TASTING = "rating ~ temp + contact"


def printed(formula, data, family="gaussian", exponentiate=False, **arguments):
    """The summary on one line, so that neither alignment nor wrapping matters."""
    model = gk.fit(formula, load(data), family, **arguments)
    return " ".join(str(model.summary(exponentiate=exponentiate)).split())


def test_linear_model_reads_like_lm():
    text = printed("Volume ~ Girth + Height", "trees")
    assert "Estimate Std. Error t value Pr(>|t|)" in text
    assert "Girth 4.7082 0.2643 17.816 < 2e-16 *** Height 0.3393 0.1302 2.607 0.0145 *" in text
    assert "Residual standard error: 3.882 on 28 degrees of freedom" in text
    assert "Multiple R-squared: 0.948, Adjusted R-squared: 0.9442" in text
    assert "F-statistic: 255 on 2 and 28 DF, p-value: < 2.2e-16" in text


def test_logistic_model_reads_like_glm_and_names_the_event():
    text = printed("low ~ lwt + race + I(2 * lwt)", "birthwt", "binomial")
    assert "logit(P(low = 1)) = x*beta" in text
    assert "Coefficients: (1 not defined because of singularities)" in text
    assert "raceblack 1.081066 0.488052 2.215 0.0268 *" in text
    assert "I(2 * lwt) NA NA NA NA" in text
    assert "(Dispersion parameter for binomial family taken to be 1)" in text
    assert "Null deviance: 234.67 on 188 degrees of freedom" in text
    assert "Residual deviance: 223.26 on 185 degrees of freedom AIC: 231.26" in text


def test_dropped_rows_and_a_reversing_link_are_explained():
    text = printed("Ozone ~ Wind", "airquality", "gamma")
    assert "(37 observations deleted due to missingness)" in text
    assert "A positive coefficient means a lower mean of Ozone." in text


def test_quasi_family_has_a_dispersion_and_no_aic():
    text = printed("Claims ~ Age", "insurance", "quasipoisson", offset="log(Holders)")
    assert 'offset="log(Holders)"' in text
    assert "taken to be 2.80" in text
    assert "AIC: NA" in text


@pytest.mark.parametrize(
    ("family", "left"),
    [
        (gk.cumulative, "logit(P(rating <= k))"),
        (gk.adjacent_category, "log(P(rating = k) / P(rating = k+1))"),
        (gk.continuation_ratio, "logit(P(rating = k | rating >= k))"),
    ],
)
@pytest.mark.parametrize(("sign", "means"), [("-", "higher"), ("+", "lower")])
def test_ordinal_equation_and_direction(family, left, sign, means):
    text = printed(TASTING, "wine", family(sign=sign))
    assert f"{left} = alpha_k {sign} x*beta" in text
    assert f"A positive slope means {means} categories of rating (1 < 2 < 3 < 4 < 5)." in text


@pytest.mark.parametrize("exponentiate", [False, True])
def test_thresholds_stand_apart_and_are_never_exponentiated(exponentiate):
    slopes, thresholds = printed(TASTING, "wine", "cumulative", exponentiate).split("Thresholds:")
    assert ("tempwarm 12.22" if exponentiate else "tempwarm 2.5031 0.5287") in slopes
    assert "1|2 -1.3444 0.5171 -2.600 2|3" in thresholds


@pytest.mark.parametrize(
    ("formula", "data", "family", "name"),
    [
        ("low ~ smoke", "birthwt", "binomial", "Odds ratio"),
        ("low ~ smoke", "birthwt", gk.binomial("log"), "Risk ratio"),
        ("breaks ~ wool", "warpbreaks", "poisson", "Rate ratio"),
        ("Volume ~ Girth", "trees", gk.gamma("log"), "Mean ratio"),
        (TASTING, "wine", "adjacent_category", "Odds ratio"),
        ("rating ~ contact", "wine", "multinomial", "Relative risk ratio"),
    ],
)
def test_exponentiated_slopes_are_named(formula, data, family, name):
    text, model = printed(formula, data, family, True), gk.fit(formula, load(data), family)
    ratio = text.split(f" {model.coef.index[-1]} ")[1].split()[0]
    assert name in text
    assert float(ratio) == pytest.approx(np.exp(model.coef.iloc[-1]), rel=0.005)


def test_a_probit_slope_is_not_called_an_odds_ratio():
    assert "Odds ratio" not in printed(TASTING, "wine", gk.cumulative("probit"), True)


def test_multinomial_is_grouped_by_outcome():
    text = printed("Sat ~ Cont", "housing", gk.multinomial("Medium"), freq="Freq")
    marks = ["Outcome Low:", "ContHigh[Low]", "Outcome High:", "ContHigh[High]"]
    assert sorted(marks, key=text.index) == marks
    assert "more likely against Medium" in text
    assert "Number of observations: 1681" in text


def test_scale_coefficients_have_their_own_table():
    text = printed(TASTING, "wine", gk.cumulative(scale="~ temp"))
    assert "/ exp(z*gamma)" in text
    assert text.index("contactyes") < text.index("Scale coefficients") < text.index("[scale]")


def test_thresholds_of_a_continuous_response_are_folded():
    text = printed("bwt ~ smoke", "birthwt", "cumulative")
    assert "... 122 more" in text
    assert len(text) < 1500


def test_terms_choose_the_rows_of_tidy_and_compare():
    crude = gk.fit("low ~ I(lwt / 10)", gk.datasets.load("birthwt"), "binomial")
    adjusted = crude.update(". ~ . + race + smoke")
    wanted = ["race", "I(lwt / 10)"]
    chosen = adjusted.tidy(True, ci="profile", terms=wanted)
    assert chosen.equals(
        adjusted.tidy(True, ci="profile").loc[["raceblack", "raceother", "I(lwt/10)"]]
    )
    table = gk.compare({"crude": crude, "adjusted": adjusted}, terms=wanted)
    assert table.frame.groupby("model").size().to_dict() == {"crude": 1, "adjusted": 3}
    with pytest.raises(gk.GlmkitError, match="Did you mean 'smoke'"):
        gk.compare({"crude": crude, "adjusted": adjusted}, terms="smok")
    with pytest.raises(gk.GlmkitError, match="Did you mean 'smoke'"):
        adjusted.update(". ~ . - smok")


def test_compare_says_when_the_likelihoods_are_not_comparable():
    raw = gk.fit("Volume ~ Girth", gk.datasets.load("trees"))
    assert "different responses" in str(gk.compare({"a": raw, "b": raw.update("log(.) ~ .")}))
    assert "different responses" not in str(gk.compare({"a": raw, "b": raw.update(". ~ 1")}))


def test_powers_of_one_variable_are_not_labelled_as_ratios():
    m = gk.fit("low ~ age + I(age^2) + log(lwt) + smoke", gk.datasets.load("birthwt"), "binomial")
    ratios, others = str(m.summary(exponentiate=True)).split("Spline and polynomial coefficients:")
    ratios = ratios.partition("Odds ratio")[2]
    assert "log(lwt)" in ratios and "age" not in ratios and "I(age^2)" in others


def test_a_deviance_is_not_compared_with_minus_twice_a_log_likelihood():
    quine = gk.datasets.load("quine")
    plain, hurdle = (gk.fit("Days ~ Sex", quine, f) for f in ("poisson", gk.hurdle("poisson")))
    mixed = str(gk.compare({"a": plain, "b": hurdle}))
    assert "-2 log-likelihood for b," in mixed and f"{hurdle.deviance:.2f}" in mixed
    assert "not comparable" not in str(gk.compare({"a": hurdle, "b": hurdle}))
