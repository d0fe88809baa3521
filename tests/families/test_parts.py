"""Models with several predictors, against glmmTMB, pscl, betareg and ordinal."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk

pytestmark = pytest.mark.usefixtures("short_search")

R = json.loads((Path(__file__).parents[1] / "reference/parts.json").read_text())
DATA = Path(__file__).parents[2] / "data"
QUINE = pd.read_csv(DATA / "quine.csv").assign(
    Weeks=lambda d: d.Days // 5,
    Share=lambda d: (d.Days + 1) / 100,
    Part=lambda d: d.Days / 100,
    Missed=lambda d: np.minimum(d.Days // 5, 8),
    Rate=lambda d: 1 + (d.Lrn == "SL"),
)
ROWS, WINE = QUINE.iloc[[0, 59, 119]], gk.datasets.load("wine")
TRIALS = "cbind(Missed, 8 - Missed)"
MODELS = {
    "inflated_poisson": ("Weeks", gk.zero_inflated("poisson", "~ Eth"), {"offset": "log(Rate)"}),
    "inflated_negative_binomial": ("Days", gk.zero_inflated("negative_binomial"), {}),
    "inflated_binomial": (TRIALS, gk.zero_inflated("binomial", "~ Eth"), {}),
    "inflated_beta_binomial": (TRIALS, gk.zero_inflated("beta_binomial"), {}),
    "hurdle_poisson": ("Weeks", gk.hurdle("poisson", "~ Eth"), {}),
    "hurdle_negative_binomial": (
        "Days",
        gk.hurdle(gk.negative_binomial(theta="~ Sex"), "~ Eth"),
        {},
    ),
    "hurdle_gamma": ("Days", gk.hurdle(gk.gamma("log"), "~ Eth"), {}),
    "hurdle_beta": ("Part", gk.hurdle("beta", "~ Eth"), {}),
    "truncated": ("Days", gk.truncated("negative_binomial"), {"subset": "Days > 0"}),
    "beta": ("Share", gk.beta("probit", "~ Eth"), {}),
    "beta_binomial": (TRIALS, gk.beta_binomial(precision="~ Eth"), {}),
    "theta": ("Days", gk.negative_binomial(theta="~ Eth"), {}),
    "scale": ("Days", gk.gaussian(scale="~ Eth"), {}),
}


@cache
def model(name):
    response, family, arguments = MODELS[name]
    return gk.fit(f"{response} ~ Eth + Sex", QUINE, family, **arguments)


def fit(response, family, data=QUINE, **arguments):
    return gk.fit(f"{response} ~ Eth + Sex", data, family, **arguments)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "inflated_beta_binomial"])
def test_estimates_and_predictions_are_glmmtmbs(name):
    m, r = model(name), R["models"][name]
    constants = m.ancillary
    assert m.loglik == pytest.approx(r["loglik"], abs=1e-7)
    assert_allclose([*m.coef, *np.log(constants.estimate)], r["estimates"], atol=1e-4)
    assert_allclose([*m.se, *(constants.std_error / constants.estimate)], r["se"], rtol=1e-3)
    for kind in {"response", "zero", "conditional"} & set(m.family.prediction_types):
        table = m.predict(ROWS, kind, "confidence")
        assert_allclose(table[["estimate", "std_error"]].T, list(r[kind].values()), rtol=1e-3)


def test_where_glmmtmb_runs_off_the_fit_is_its_limit():
    m, r = model("inflated_beta_binomial"), R["models"]["inflated_beta_binomial"]
    assert r["estimates"][3] < -15
    assert (m.status, m.coef["(Intercept)[zero]"]) == ("boundary", -np.inf)
    assert_allclose([m.loglik, *m.coef[:3]], [r["loglik"], *r["estimates"][:3]], atol=1e-4)


def test_probabilities_residuals_and_the_sandwich_are_pscls():
    m, r = fit("Weeks", gk.zero_inflated("poisson", "~ Eth")), R["pscl"]
    assert_allclose(m.predict(ROWS, "probability", at=[0, 1, 2]), r["probability"], 1e-5)
    assert_allclose(m.residuals("pearson"), r["pearson"], 1e-4)
    assert_allclose(m.robust("HC0").se, r["sandwich"], 1e-4)


def test_expected_information_is_betaregs():
    m = fit("Share", gk.beta(precision="~ Eth"), information="expected")
    assert_allclose(m.se, R["betareg"], 1e-6)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("Weeks", "poisson"),
        ("Weeks", gk.zero_inflated("poisson", "~ Eth")),
        ("Weeks", gk.hurdle("negative_binomial", "~ Eth")),
        (TRIALS, "binomial"),
        (TRIALS, "beta_binomial"),
        (TRIALS, gk.zero_inflated("binomial")),
        (TRIALS, gk.hurdle("binomial")),
        (TRIALS, gk.hurdle("beta_binomial")),
    ],
    ids=str,
)
def test_probabilities_give_the_likelihood_moments_and_draws(response, family):
    m, trials = fit(response, family), 8 if response == TRIALS else 1
    y, counts = QUINE.Missed if trials > 1 else QUINE.Weeks, np.arange(9 if trials > 1 else 120)
    p = m.predict(type="probability", at=counts).to_numpy()
    mean = p @ counts
    assert_allclose(p.sum(axis=1), 1)
    assert_allclose(np.log(p[range(len(y)), y]).sum(), m.loglik)
    assert_allclose(m.predict() * trials, mean)
    assert_allclose(m.residuals("pearson"), (y - mean) / np.sqrt(p @ counts**2 - mean**2), 1e-6)
    lower = stats.norm.cdf(m.residuals("quantile")) - p.cumsum(axis=1)[range(len(y)), y]
    assert ((lower <= 1e-9) & (lower >= -p[range(len(y)), y] - 1e-9)).all()
    drawn = m.simulate(10, seed=1).to_numpy()[:, :: 2 if trials > 1 else 1].ravel()
    assert_allclose(np.bincount(drawn)[:4] / drawn.size, p.mean(axis=0)[:4], atol=0.04)


def test_a_hurdle_is_two_separate_fits():
    m = model("hurdle_poisson")
    zeros = gk.fit("I(Weeks == 0) ~ Eth", QUINE, "binomial")
    rest = fit("Weeks", gk.truncated("poisson"), subset="Weeks > 0")
    assert_allclose([m.loglik, *m.coef], [zeros.loglik + rest.loglik, *rest.coef, *zeros.coef])
    tests = m.drop1().frame.statistic
    assert_allclose(tests["Eth[zero]"], zeros.drop1().frame.statistic["Eth"])
    assert_allclose(tests["Eth[all]"], tests["Eth"] + tests["Eth[zero]"])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(
    "family", [gk.gaussian(scale="~ Rate"), gk.hurdle("gamma", "~ Rate")], ids=str
)
def test_the_units_of_the_response_do_not_matter(family, unit):
    plain, scaled = (gk.fit(f"I(Days * {k}) ~ Rate", QUINE, family) for k in (1, unit))
    assert_allclose(scaled.coef.iloc[-1], plain.coef.iloc[-1], 1e-6)
    assert_allclose(scaled.margins().iloc[:, :2] / unit, plain.margins().iloc[:, :2], 1e-5)


def test_gaussian_weights_divide_the_variance_unless_they_are_a_designs():
    plain, constant = (fit("Days", gk.gaussian(scale=s), weights="Rate") for s in (None, "~ 1"))
    assert_allclose([constant.loglik, *constant.coef[:3]], [plain.loglik, *plain.coef])
    varying = constant.update(family=gk.gaussian(scale="~ Eth"))
    for test in ("lrt", "wald"):
        got, want = (gk.anova(m, varying, test=test).frame.iloc[1] for m in (plain, constant))
        assert_allclose(got[["df", "statistic"]], [1, want.statistic])
    surveyed = fit("Days", varying.family, design=gk.survey("Rate"))
    assert_allclose(surveyed.coef, fit("Days", varying.family, freq="Rate").coef, 1e-6)


@pytest.mark.parametrize("name", R["survival"])
def test_a_scale_for_each_group_is_survregs(name):
    plain = gk.fit("Surv(time, status) ~ karno", pd.read_csv(DATA / "veteran.csv"), name)
    m, r = plain.update(family=getattr(gk, name)(scale="~ factor(trt)")), R["survival"][name]
    assert_allclose([*m.coef, *m.se[:3], m.loglik], [*r["coef"], *r["se"], r["loglik"]], 1e-6)
    assert_allclose(gk.anova(plain, m).frame.statistic[2], m.drop1().frame.statistic.iloc[-1])
    assert "log(sigma) = z*gamma" in str(m.summary(exponentiate=True))
    assert m.means("trt", at={"trt": [1, 2]}, type="survival", times=100).estimate.is_unique
    with pytest.raises(gk.GlmkitError, match="hazard_ratios"):
        m.hazard_ratios()


def test_the_plain_fit_is_on_the_edge_of_the_inflated_one():
    plain = fit("Weeks", "poisson")
    test = gk.anova(plain, plain.update(family=gk.zero_inflated("poisson"))).frame.iloc[1]
    assert_allclose(test.p_value, stats.chi2.sf(test.statistic, 1) / 2)
    sloped = gk.anova(plain, plain.update(family=gk.zero_inflated("poisson", "~ Rate")))
    assert np.isnan(sloped.frame.p_value.iloc[1]) and "bootstrap" in str(sloped)
    with pytest.raises(gk.GlmkitError, match="AIC"):
        gk.anova(plain, model("hurdle_poisson"))


def test_excess_zeros_are_found_and_drawn():
    plain = fit("Weeks", "poisson")
    assert plain.goodness_of_fit().frame.p_value["Excess zeros"] < 1e-5
    for m, up_to, first in [(plain, 5, 6), (fit("Days", "negative_binomial"), 80, 81)]:
        axes = m.plot.rootogram(up_to).axes[0]
        seen = np.array([bar.get_height() for bar in axes.patches]) ** 2
        expected = np.array([bar.get_y() for bar in axes.patches]) ** 2
        assert_allclose([seen.sum(), expected.sum()], len(QUINE))
        assert_allclose(expected[0], m.predict(type="probability", at=0).sum())
        assert axes.get_xticklabels()[-1].get_text() == f"≥{first}"


def test_tables_name_each_part():
    m = model("hurdle_negative_binomial")
    text = " ".join(str(m.summary()).split())
    assert "Zero coefficients (logit scale)" in text and "Theta coefficients (log scale)" in text
    assert "A positive zero coefficient makes Days = 0 more likely." in text
    for table in (str(m.summary(True)), str(gk.compare({"Hurdle": m}, True))):
        order = ["Rate ratio", "SexM ", "Odds ratio", "EthN[zero]", "Theta ratio", "SexM[theta]"]
        assert sorted(order, key=table.index) == order


@pytest.mark.parametrize("kind", R["thresholds"])
def test_structured_thresholds_are_clms(kind):
    m, r = (
        gk.fit("rating ~ temp + contact", WINE, gk.cumulative(thresholds=kind)),
        R["thresholds"][kind],
    )
    assert_allclose([*m.coef, *m.se[4:], m.aic], [*r["coef"], *r["se"], r["aic"]], 1e-6)
    assert_allclose(m.confint(terms=["temp", "contact"]), r["limits"], 1e-4)
    assert_allclose(m.null_deviance, -2 * r["null"])
    freed = m.update(". ~ temp + cs(contact)")
    for test in ("lrt", "wald", "score"):
        row = gk.anova(m, freed, test=test).frame.iloc[1]
        assert_allclose(row[["statistic", "df"]], r["nominal"], 1e-5 if test == "lrt" else 0.1)
        assert_allclose(m.parallel_test(test).frame.loc["contact", "df"], row.df)
        assert freed.drop1(test).frame.df["contact"] == row.df + 1
    assert np.isfinite(m.bootstrap(5, seed=1).se).all()


def test_structured_thresholds_are_nested_in_freer_ones():
    kinds = ["equidistant", "symmetric", "flexible"]
    fits = [gk.fit("rating ~ temp + contact", WINE, gk.cumulative(thresholds=k)) for k in kinds]
    ratio, wald = (gk.anova(*fits, test=test).frame.iloc[1:] for test in ("lrt", "wald"))
    assert_allclose(ratio.statistic, 2 * np.diff([m.loglik for m in fits]))
    assert_allclose(wald[["df", "statistic"]], ratio[["df", "statistic"]], 0.1)
    with pytest.raises(gk.GlmkitError, match="nested"):
        gk.anova(fits[2].update(". ~ temp"), fits[0].update(". ~ temp * contact + bottle"))


def test_adjacent_categories_are_nested_in_the_multinomial():
    housing = gk.datasets.load("housing")
    adjacent = gk.fit("Sat ~ Infl + Cont", housing, "adjacent_category", freq="Freq")
    free = adjacent.update(family=gk.adjacent_category(parallel=False))
    nominal = adjacent.update(family=gk.multinomial("Medium"))
    for test in ("lrt", "wald", "score"):
        assert_allclose(*(gk.anova(adjacent, m, test=test).frame for m in (nominal, free)), 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit("Part", "beta"), r"9 exact zeros\..*hurdle\('beta'\)"),
        (lambda: fit("I(Days / 81)", "beta"), "9 exact zeros and 1 exact one.*quasibinomial"),
        (lambda: fit("I(Days / 81)", gk.hurdle("beta")), "has 1 exact one"),
        (lambda: fit("Days", "beta"), "percentage"),
        (lambda: fit("Days", gk.truncated("poisson")), "9 zeros. Use hurdle"),
        (lambda: fit("Part", gk.zero_inflated("poisson")), "whole numbers"),
        (lambda: fit("I(0 * Days)", gk.hurdle("poisson")), "always 0"),
        (lambda: fit("I(Days > 5)", gk.zero_inflated("binomial")), "cbind"),
        (lambda: fit("cbind(Rate - 1, 2 - Rate)", "beta_binomial"), "all or none"),
        (lambda: fit("Days", gk.hurdle("poisson", "~ 0 + Rate")), "always has an intercept"),
        (lambda: fit("Days", "hurdle"), r"gk.hurdle\('poisson'\)"),
        (lambda: gk.zero_inflated("gamma"), "use hurdle"),
        (lambda: gk.hurdle(gk.poisson("sqrt")), "log link"),
        (lambda: gk.beta(precision=3), "formula"),
        (lambda: gk.cumulative(thresholds="equal"), "equidistant"),
        (lambda: model("theta").predict(type="probability", at=[0.5]), "counts"),
        (lambda: model("beta_binomial").predict(ROWS, "probability", at=0), "trials"),
        (lambda: model("beta").plot.rootogram(), "whole counts"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(gk.GlmkitError, match=message):
        call()


@pytest.mark.parametrize("trials", [8, 1000])
def test_a_truncated_beta_binomial_keeps_its_digits_as_the_mean_vanishes(trials):
    rng = np.random.default_rng(5)
    g, few = np.arange(80) % 2, np.minimum(rng.logseries(0.7, 80), trials)
    y = np.where(g, rng.binomial(trials, rng.beta(2, 3, 80)).clip(1), few)
    m = gk.fit(f"cbind(y, {trials} - y) ~ g", {"y": y, "g": g}, gk.truncated("beta_binomial"))
    assert np.isinf(m.coef).all() and m._model.stats.iterations < 40
    precision, counts = m.ancillary.estimate["precision"], np.arange(1, trials + 1)
    limit = stats.betabinom.pmf(counts, trials, 1e-12, precision)
    found = m.predict(type="probability", at=counts[:5]).to_numpy()[0]
    assert_allclose(found, limit[:5] / limit.sum(), 1e-5)


def test_a_truncated_binomial_is_separated_by_a_group_of_ones():
    data = {"y": [1, 1, 1, 1, 2, 3, 1, 4], "g": [0, 0, 0, 0, 1, 1, 1, 1]}
    m = gk.fit("cbind(y, 6 - y) ~ g", data, gk.truncated("binomial"))
    assert m.coef.tolist() == [-np.inf, np.inf]
    assert_allclose(6 * m.predict(), [1] * 4 + [2.5] * 4)
