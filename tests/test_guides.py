"""Every row of the guides for R and statsmodels users gives the other program's numbers.

The rows are read from the pages. reference/from_r.R and reference/from_statsmodels.py record the
result of a row's first cell, and these tests run the code in its second.
"""

import io
import json
import pickle
import re
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from guides import FORMULA, REFERENCE, by_start, data, filled, rows, spans, thinned
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk

R, STATSMODELS = "from-r.md", "from-statsmodels.md"
RECORDED = {
    R: json.loads((REFERENCE / "from_r.json").read_text("utf-8")),
    STATSMODELS: json.loads((REFERENCE / "from_statsmodels.json").read_text("utf-8")),
}
#: How m is fitted in each setting, where that is not by a family of the setting's name.
SURVIVAL = FORMULA.replace("y", "Surv(y, e)")
SETTINGS = {
    "linear": {},
    "logistic": {"family": "binomial"},
    "gamma": {"family": gk.gamma("log")},
    "ordinal": {"family": "cumulative"},
    "labels": {"family": "multinomial"},
    "weibull": {"formula": SURVIVAL, "family": "weibull"},
    "weighted_weibull": {"formula": SURVIVAL, "family": "weibull", "weights": "n"},
}

AS_TERM = "gk.fit('y ~ $1', d)"
AS_FAMILY = "gk.fit('y ~ x', d, $1)"
AVERAGES = ["$1[['estimate', 'std_error']]", "$1[['conf_low', 'conf_high']]"]
#: By the start of a row's first cell, the code for each recorded result. $1 is the first code span
#: of the second cell. In the other rows, each span is run as it stands.
CODE = {
    R: {
        "A factor": [AS_TERM],
        "An ordered response": ["gk.fit('$1 ~ x', d, 'cumulative')"],
        "Gamma": [AS_FAMILY, "gk.fit('y ~ x', d, $2)"],
        "weights": ["gk.fit('y ~ x', d, $1)"],
        "statmod::tweedie": [AS_FAMILY],
        "logistf": ["$1.coef", "$1.se", "$1.confint()"],
        "MASS::polr": ["$1", "$1", "[$1.coef * [-1, -1, 1], $1.se]"],
        "VGAM::acat": [AS_FAMILY, "gk.fit('y ~ x', d, $2, information='expected')"],
        "gam(": ["$1.predict()", "$1.smooths.edf"],
        "geeglm": ["$1.coef", "$1.se"],
        "fixest": ["$1.coef", "$1.se", "$1.se"],
        "cox.zph": ["p_values($1)"],
        "summary(survfit": ["$1[['estimate', 'std_error', 'conf_low', 'conf_high']]"],
        "survdiff": ["p_values($1)"],
        "survSplit": ["$1[['start', 't', 'e']]"],
        "summary(m)": ["summarised($1, m)"],
        "summary(m)$": ["$1 if m.ancillary.empty else $2.estimate"],
        "broom": [
            "$1[['estimate', 'std_error', 'statistic', 'p_value']]",
            "$2[['deviance', 'df_residual', 'nobs', 'loglik', 'aic', 'bic']]",
        ],
        "exp(cbind": ["$1[['estimate', 'conf_low', 'conf_high']]"],
        "modelsummary": ["$1.frame.estimate"],
        "saveRDS": ["($1, pickle.loads(file.getvalue()))[1]"],
        "anova(m0": ["p_values($1)", "p_values(gk.anova(m0, m1, $2))"],
        "anova(m)": ["p_values($1)"],
        "drop1": ["p_values($1)", "p_values($2)"],
        "car::Anova": ["p_values($1)"],
        "car::linearHypothesis": ["p_values($1).iloc[-1]"],
        "car::deltaMethod": AVERAGES,
        "coeftest": ["summarised($1, m.robust('HC3'))[:, :2]", "m.robust('HC3').tidy().p_value"],
        "ordinal::nominal_test": [
            "p_values($1)[['a', 'b', 'x', 'g']]",
            "$2.frame.statistic[['Omnibus', 'a', 'b', 'x']]",
        ],
        "car::Boot": ["$1.se", "[$2.shape, $2.stack().agg(['mean', 'std'])]"],
        "predict(m, new, se": AVERAGES[:1],
        "marginaleffects": AVERAGES,
        "avg_": AVERAGES,
        "hatvalues": [
            f"$1.{column}"
            for column in ["hat", "cooks_d", "std_residual", "student_residual", "dffits"]
        ],
        "plot(m)": ["len($1.axes)", "len($2.axes)"],
        "plot_predictions": ["ranges($1)", "(lambda m: ranges($1))(m.update('. ~ x + g'))"],
    },
    STATSMODELS: {
        "Intercept": ["m.coef[['$1', '$2']]"],
        "C(g": ["""gk.fit('y ~ C(g, Treatment("b"))', d)""", AS_TERM],
        "Q(": [AS_TERM, """gk.fit('y ~ Q("plot area")', d)"""],
        "standardize": ["gk.fit('y ~ I($1 * sqrt(120 / 119))', d)"],
        "s + f": ["gk.fit('$1', d, 'binomial')"],
        "A variable": ["(lambda f: gk.fit('y ~ f(x)', d, $1))(lambda x: x**3)"],
        "Arrays": ["gk.fit($1, {'y': d.y.to_numpy(), 'x': d.x.to_numpy()})"],
        "var_weights": ["gk.fit(f, d, $1'n')", "gk.fit(f, d, $2'n')"],
        ".fit(scale": [AS_FAMILY],
        "smf.negativebinomial": ["[$1.coef, 1 / $1.ancillary.estimate]", "$1.se"],
        "families.": [AS_FAMILY],
        "OrderedModel": ["[$1.coef['x'], $1.se['x']]"],
        "smf.gee": ["$1.coef", "$1.se"],
        "rsquared": [
            "$3.$1",
            "(lambda m: $3.$2)(m.update('event ~ .', family='binomial', data=d))",
        ],
        "fit(cov_type": ["$1.se"],
        "cov_type": ["$1.se"],
        "predict": ["$1", *(code.replace("$1", "$2") for code in AVERAGES)],
        "get_margeff": [f"(lambda m: {AVERAGES[0]})(gk.fit('y ~ x + e', d, 'binomial'))"],
        "wald_test": ["p_values($1).iloc[-1]", "$2[['estimate', 'std_error']]"],
        "compare_f_test": ["p_values($1)", "$2.frame.statistic.dropna()"],
        "get_influence": ["$1.hat", "$1.cooks_d", "$2"],
        "summary_col": ["$1.frame.estimate.unstack(0).loc[['a', 'b']].T.round(4)"],
        # Where the numbers differ: statsmodels' number, from glmkit's and what the row says.
        "Ordinal thresholds": ["cuts(gk.fit(f, d, 'cumulative').coef)"],
        "aic": ["[m.aic - 2, m.bic - np.log(m.nobs)]"],
        "Tests and intervals": ["2 * stats.norm.sf(abs(m.coef / m.se))"],
        "The gamma log": [
            "stats.gamma.logpdf(d.y, 1 / m.dispersion, scale=m.predict() * m.dispersion).sum()"
        ],
        "Sandwich errors": ["m.update($1).robust('HC0').se"],
        "HC3": ["m.robust('HC0').se"],
        "df_resid of": [
            "[gk.fit(f, d, name).df_residual - len(d) for name in ['cumulative', 'multinomial']]"
        ],
        "The scale of a GEE": [
            "gk.fit(f, d, correlation=gk.independent('id')).dispersion * 120 / 118",
            "1",
        ],
        "An exchangeable": ["gk.fit(f, d, correlation=gk.exchangeable('id')).correlation"],
        "Leverage": ["weighted_hat(d.y / m.predict(), gk.model_matrix(m.formula, d))"],
        "dfbetas": ["m.dfbetas()"],
        "Collinear": ["gk.fit('y ~ x + I(-x)', d).coef.ffill() * [1, 0.5, -0.5]"],
        "An empty cell": ["gk.fit('I(y * e) ~ I(1 - e)', d, 'binomial').coef.iloc[1] == -np.inf"],
        "Marginal effects of": ["len(gk.fit('y ~ x + I(x**2)', d, 'binomial').margins()) + 1"],
    },
}
#: Results that are drawn at random agree to within their Monte Carlo error.
TOLERANCES = {"car::Boot": 0.12}

DISPERSED = "gamma quasipoisson"
T_AND_F, PROFILE = "Wald tests and intervals", "Profile limits"
THETA, ORDINAL = "Negative binomial tests", "anova and car::Anova of an ordinal"
AVERAGE_LIMITS, SURVIVAL_VCOV = "Limits and tests of average", "vcov of a survival"
#: The results that must differ. By the start of a row's first cell: the result's position, its
#: settings, and the start of the row that lists the difference.
DIFFERENT = {
    R: {
        "logistf": [(1, "logistic", "Standard errors of a Firth")],
        "fixest": [(1, "quasipoisson", "Standard errors of a Poisson fit with absorbed")],
        "coef(m)": [(1, "weibull", SURVIVAL_VCOV), (2, "weibull", SURVIVAL_VCOV)],
        "confint": [
            (0, DISPERSED, PROFILE),
            (0, "negative_binomial", THETA),
            (0, "weibull", "confint of a survival"),
            (1, f"linear {DISPERSED}", T_AND_F),
        ],
        "anova(m)": [(0, "negative_binomial", THETA), (0, "ordinal", ORDINAL)],
        "drop1": [(0, "linear", "drop1's likelihood-ratio"), (1, DISPERSED, "drop1's F")],
        "car::Anova": [
            (0, DISPERSED, "Tests of terms"),
            (0, "negative_binomial", THETA),
            (0, "ordinal", ORDINAL),
        ],
        "car::linearHypothesis": [(0, DISPERSED, T_AND_F)],
        "car::deltaMethod": [(1, f"linear {DISPERSED}", T_AND_F)],
        "coeftest": [(1, DISPERSED, T_AND_F)],
        "marginaleffects": [(1, f"linear {DISPERSED}", T_AND_F)],
        "avg_predictions": [(1, f"linear logistic {DISPERSED}", AVERAGE_LIMITS)],
        "avg_comparisons": [
            (1, f"linear {DISPERSED}", T_AND_F),
            *((position, "weibull", "Errors of a survival") for position in (0, 1)),
        ],
        'residuals(m, "deviance")': [(0, "weighted_weibull", "Deviance residuals")],
        "hatvalues": [(3, "negative_binomial", "Studentised")],
        "plot(m)": [(1, "logistic", "plot.profile")],
        "plot_predictions": [(0, "logistic", "plot.effect")],
    },
    STATSMODELS: {
        "smf.gee": [(position, "linear", "An exchangeable") for position in (0, 1)],
        "tvalues": [(1, "gamma", "Tests and intervals")],
        "conf_int": [(0, "gamma", "Tests and intervals")],
        "llf": [(0, "gamma", "The gamma log-likelihood")],
        "fit(cov_type": [(0, "gamma", "Sandwich errors")],
        "cov_type": [(0, "gamma", "Sandwich errors")],
        "predict": [(2, "gamma", "Tests and intervals")],
        "wald_test": [(0, "gamma", "Tests and intervals")],
        "get_influence": [
            *((position, "gamma", "Leverage") for position in (0, 1)),
            (2, "logistic poisson gamma", "dfbetas"),
        ],
        "An exchangeable": [(0, "linear", "An exchangeable")],
        "dfbetas": [(0, "poisson", "dfbetas")],
    },
}
DIFFERENCES_PAGE = {R: "differences-from-r.md", STATSMODELS: STATSMODELS}


def p_values(table):
    return table.frame.p_value.dropna()


def summarised(summary, fit):
    """The fit's table of coefficients, once the summary is seen to print it."""
    table = fit.tidy()[["estimate", "std_error", "statistic", "p_value"]]
    lines = [line.split() for line in str(summary).splitlines()]
    printed = [words[1:3] for words in lines if words and words[0] in table.index]
    assert_allclose(np.array(printed, float), table.iloc[:, :2], rtol=1e-3)
    return table.to_numpy()


def ranges(figure):
    curves = [line.get_ydata() for line in figure.axes[0].lines if len(line.get_ydata()) > 10]
    return [(curve.min(), curve.max()) for curve in curves]


def weighted_hat(weights, design):
    return (np.linalg.qr(design.mul(weights**0.5, axis=0)).Q ** 2).sum(axis=1)


def cuts(coef):
    return [coef["1|2"], np.log(coef["2|3"] - coef["1|2"])]


@cache
def fitted(setting):
    d = data(setting)
    m = gk.fit(**{"formula": FORMULA, "data": d} | SETTINGS.get(setting, {"family": setting}))
    return {"d": d, "new": d.head(3), "m": m, "m1": m, "m0": m.update(". ~ a + b"), "w": d.w}


def run(code, setting):
    names = {"gk": gk, "np": np, "pickle": pickle, "stats": stats, "file": io.BytesIO()}
    names |= {f.__name__: f for f in (p_values, summarised, ranges, weighted_hat, cuts)}
    try:
        result = eval(code, names | fitted(setting) | {"f": "y ~ x", "a": 0.5})
    finally:
        plt.close("all")
    return thinned([result.coef, result.se] if isinstance(result, gk.Fit) else result)


def cases(page):
    for theirs, *others in rows(page):
        ours = others[-1] if page == R else others[0]
        yield pytest.param(page, theirs, ours, id=theirs)


@pytest.mark.parametrize(("page", "theirs", "ours"), [*cases(R), *cases(STATSMODELS)])
def test_a_row_gives_the_recorded_numbers_or_a_listed_difference(page, theirs, ours):
    assert theirs in RECORDED[page], "Record this row with the page's script in tests/reference."
    code = [filled(text, ours) for text in by_start(CODE[page], theirs) or []] or spans(ours)
    tolerance = {"rtol": by_start(TOLERANCES, theirs) or 1e-4, "atol": 1e-7}
    different = {
        (position, setting)
        for position, settings, _ in by_start(DIFFERENT[page], theirs) or []
        for setting in settings.split()
    }
    for setting, results in RECORDED[page][theirs].items():
        for position, (text, recorded) in enumerate(zip(code, results, strict=True)):
            got, want = run(text, setting), np.array(recorded, float)
            if (position, setting) in different:
                assert np.isfinite(got).all(), (setting, text)
                same = got.shape == want.shape and np.allclose(got, want, 1e-5, 0)
                assert not same, f"{setting}: {text} no longer differs."
            else:
                assert_allclose(got, want, **tolerance, strict=True, err_msg=f"{setting}: {text}")


@pytest.mark.parametrize("page", [R, STATSMODELS])
def test_each_difference_is_listed_once(page):
    listed = [re.sub(r"[`\[]", "", row[0]) for row in rows(DIFFERENCES_PAGE[page])]
    for start in {start for found in DIFFERENT[page].values() for *_, start in found}:
        assert sum(case.startswith(start) for case in listed) == 1, start


@pytest.mark.parametrize("page", [R, STATSMODELS])
def test_the_record_has_the_rows_of_the_page(page):
    assert sorted(RECORDED[page]) == sorted(row[0] for row in rows(page))
