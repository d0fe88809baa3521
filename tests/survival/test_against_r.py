"""Cox models, survival curves and censored regression, against R's survival package."""

import numpy as np
import pytest
from cohort import COHORT, NEW, TIMES, R
from numpy.testing import assert_allclose

import glmkit as gk


def close(actual, expected):
    assert_allclose(np.asarray(actual, float), np.asarray(expected, float), 1e-6, 1e-9)


@pytest.fixture(scope="module", params=R["cox"], ids="{0[formula]} {0[ties]} {0[weights]}".format)
def pair(request):
    r = request.param
    return gk.fit(r["formula"], COHORT, gk.cox(r["ties"]), weights=r["weights"]), r


def test_estimates_and_tests(pair):
    m, r = pair
    close([m.coef, m.se], [r["coef"], r["se"]])
    close([-m.null_deviance / 2, m.loglik, m.bic], [*r["loglik"], r["bic"]])
    close(m.glance().concordance, r["concordance"])
    null = m.update(". ~ . - x - g - z")
    statistics = [
        gk.anova(null, m, test=t).frame.statistic.iloc[-1] for t in ("lrt", "score", "wald")
    ]
    close(statistics, [2 * np.diff(r["loglik"])[0], r["score"], r["wald"]])


def test_sandwiches(pair):
    m, r = pair
    count = COHORT.id.nunique()
    close(m.robust("HC0").se, r["robust"])
    close(m.robust("HC0", cluster="id").se * np.sqrt(1 - 1 / count), r["clustered"])


def test_residuals(pair):
    m, r = pair
    close(m.residuals("martingale")[:20], r["martingale"])
    close(m.residuals()[:20] / np.sqrt(COHORT.k[:20] if r["weights"] else 1), r["deviance"])
    close(m.residuals("score")[:10], r["scores"])
    close((m.residuals("schoenfeld") ** 2).sum(), r["schoenfeld"])
    close(m.dfbetas()[:10], r["dfbetas"])
    close(m.influence().hat.sum(), len(m.coef))


@pytest.mark.parametrize("transform", ["km", "identity", "log"])
def test_proportional_hazards(pair, transform):
    m, r = pair
    close(m.ph_test(transform).frame.statistic, r["ph"][transform])


def test_predictions(pair):
    m, r = pair
    # R centres weighted rows on their weighted means, unless they have a start.
    centred = np.diff if r["weights"] and "start" in r["formula"] else np.asarray
    close(centred(m.predict(NEW, "link")), centred(r["link"]))
    close(m.predict(NEW, "survival", "confidence", at=TIMES), r["survival"])
    quantiles = m.predict(NEW, "quantile", "confidence", at=0.4)
    close(quantiles.drop(columns="std_error"), r["quantiles"])
    close(m.predict(NEW, "rmst", at=20.5).squeeze(), r["rmst"])


@pytest.mark.parametrize("r", R["curves"], ids="{0[left]} {0[weights]}".format)
def test_kaplan_meier(r):
    k = gk.survival_curves(f"{r['left']} ~ g", COHORT, weights=r["weights"])
    close(k.at(TIMES).iloc[:, :4], r["at"])
    # One weighted band crosses its level twice, and R does not take the first crossing.
    columns = 2 if r["weights"] else 3
    close(k.quantile([0.25, 0.5]).iloc[:, :columns], np.array(r["quantiles"])[:, :columns])
    close(k.rmst(20.5).estimate, np.array(r["rmst"])[:, 0])
    # With sampling weights, R's restricted mean keeps the error that takes them for counts.
    if not r["weights"]:
        close(k.rmst(20.5).std_error, np.array(r["rmst"])[:, 1])
    start, weights = COHORT.start * ("start" in r["left"]), COHORT.w if r["weights"] else 1
    at_risk = [(weights * (start < t) * (t <= COHORT.stop)).groupby(COHORT.g).sum() for t in TIMES]
    close(k.at(TIMES).at_risk, np.transpose(at_risk).ravel())


@pytest.mark.parametrize("r", R["curves"], ids="{0[left]} {0[weights]}".format)
def test_aalen_johansen(r):
    formula = f"{r['left'].replace('status', 'cause')} ~ g"
    k = gk.survival_curves(formula, COHORT, weights=r["weights"])
    table = k.at(TIMES).unstack("cause")
    close([table.estimate, table.std_error], [r["incidence"], r["incidence_se"]])
    close(k.rmst(20.5).estimate.unstack("g").to_numpy().ravel(), r["lost"])


@pytest.mark.parametrize(
    ("name", "formula", "weights"),
    [
        ("plain", "Surv(stop, status) ~ g", None),
        ("stratified", "Surv(stop, status) ~ g + strata(site)", None),
        ("late", "Surv(start, stop - id / 1000 - x / 1e5, status) ~ g", None),
        ("weighted", "Surv(stop, status) ~ g", "w"),
    ],
)
def test_log_rank(name, formula, weights):
    table = gk.survival_curves(formula, COHORT, weights=weights).test().frame
    close(table[["statistic", "df"]], [[R["log_rank"][name], 2]])


@pytest.mark.parametrize("r", R["censored"], ids="{0[formula]} {0[family]}".format)
def test_censoring_on_either_side(r):
    m = gk.fit(r["formula"], COHORT, r["family"])
    close([m.coef, m.se], [r["coef"], r["se"]])
    close([*m.ancillary.estimate, -m.null_deviance / 2, m.loglik], [r["scale"], *r["loglik"]])
    close(m.residuals("working")[:20], r["working"])
    close(m.predict(NEW, "quantile", at=0.3).squeeze(), r["quantile"])
