"""Late entry, intervals and curves, against their definitions."""

import numpy as np
import pytest
from cohort import COHORT, TIMES
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk

FAMILIES = ["exponential", "weibull", "lognormal", "loglogistic"]
INTERVAL = "Surv(lo, hi, type = 'interval2') ~ x + g"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("formula", ["Surv(start, stop, status) ~ x + g", INTERVAL])
def test_derivatives_match_finite_differences(formula, family):
    solution = gk.fit(formula, COHORT, family)._model.solution
    problem, params = solution.problem, solution.params + 0.05
    point = problem.evaluate(params, "observed")
    for k, step in enumerate(1e-5 * np.eye(len(params))):
        up, down = problem.evaluate(params + step), problem.evaluate(params - step)
        assert_allclose(point.score[k], (up.value - down.value) / 2e-5, 1e-5, 1e-6)
        assert_allclose(point.information.dense[k], (down.score - up.score) / 2e-5, 1e-5, 1e-6)


def test_late_entry_conditions_on_lasting_until_then():
    m = gk.fit("Surv(start, stop, status) ~ x", COHORT, "weibull")
    law = stats.weibull_min(1 / m.ancillary.estimate["scale"], scale=m.predict())
    seen = np.where(COHORT.status, law.logpdf(COHORT.stop), law.logsf(COHORT.stop))
    assert m.loglik == pytest.approx((seen - law.logsf(COHORT.start)).sum())


@pytest.mark.parametrize("family", FAMILIES)
def test_splitting_rows_leaves_a_parametric_fit(family):
    m = gk.fit("Surv(start, stop, status) ~ x", COHORT, family)
    split = gk.split_time(COHORT, "stop", "status", [2, 7.5, 20], start="start")
    assert split.exposure.sum() == (COHORT.stop - COHORT.start).sum()
    assert_allclose(m.update(data=split).tidy(), m.tidy(), rtol=1e-5)


def test_open_ends_may_be_missing_infinite_or_zero():
    filled = COHORT.fillna({"lo": 0, "hi": np.inf})
    assert_allclose(*(gk.fit(INTERVAL, d, "weibull").coef for d in (filled, COHORT)))
    with pytest.raises(gk.DataError, match="runs backwards"):
        gk.fit(
            INTERVAL,
            COHORT.assign(hi=COHORT.hi - 3.5, lo=COHORT.lo.fillna(3)).query("hi > 0"),
            "weibull",
        )


def test_a_group_below_the_limit_of_detection_is_separated():
    m = gk.fit("Surv(stop, status * (g != 'c'), type = 'left') ~ g", COHORT, "gaussian")
    assert (m.status, m.coef["gc"]) == ("separated", -np.inf)


def test_a_cut_that_differs_from_a_time_by_rounding_leaves_no_sliver():
    d = {"enter": [0.1], "leave": [0.1 + 0.2], "died": [1]}
    split = gk.split_time(d, "leave", "died", [0.2, 0.3], start="enter")
    assert_allclose(split[["enter", "leave", "died"]], [[0.1, 0.2, 0], [0.2, 0.3, 1]])


@pytest.mark.parametrize("status", ["status", "cause"])
def test_counts_stand_for_rows_of_a_curve(status):
    formula = f"Surv(start, stop, {status}) ~ z"
    counted = gk.survival_curves(formula, COHORT, freq="k")
    repeated = gk.survival_curves(formula, COHORT.loc[COHORT.index.repeat(COHORT.k)])
    for result in (lambda k: k.at(TIMES), lambda k: k.rmst(15), lambda k: k.test().frame):
        assert_allclose(result(counted), result(repeated))


@pytest.mark.parametrize("status", ["status", "cause"])
def test_the_error_of_a_weighted_area_is_from_each_rows_influence(status):
    d = COHORT.head(20)

    def area(weights):
        k = gk.survival_curves(f"Surv(start, stop, {status}) ~ 1", d, weights=weights)
        return k.rmst(15).iloc[0]

    changes = [
        area(d.w * (1 + h)).estimate - area(d.w * (1 - h)).estimate for h in 1e-5 * np.eye(20)
    ]
    assert area(d.w).std_error == pytest.approx(np.linalg.norm(changes) / 2e-5, rel=1e-6)


def test_a_curve_ends_with_follow_up_unless_all_had_the_event():
    d = {"t": [1, 2, 1, 2], "e": [1, 0, 1, 1], "g": list("aabb")}
    k = gk.survival_curves("Surv(t, e) ~ g", d)
    assert_allclose(k.at(3).estimate, [np.nan, 0])
    assert_allclose(k.quantile(0.5).estimate, [1.5, 1.5])


def test_an_empty_risk_set_before_later_entries_is_named():
    with pytest.warns(gk.GlmkitWarning, match="others enter later"):
        gk.survival_curves("Surv(a, b, e) ~ 1", {"a": [0, 2], "b": [1, 5], "e": [1, 1]})


def test_the_plot_has_the_numbers_at_risk_and_labels_stay_text():
    k = gk.survival_curves("Surv(stop, status) ~ arm", COHORT.assign(arm="$" + COHORT.site + "$"))
    ax = k.plot(times=[0, 10], ax=Figure().subplots())
    north, south = k.at([0, 10]).at_risk.map("{:.0f}".format).to_numpy().reshape(2, 2)
    shown = [text.get_text() for text in ax.texts]
    assert shown == ["Number at risk", r"\$north\$", *north, r"\$south\$", *south]
    assert ax.get_ylim()[0] == 0


def test_the_observed_curves_are_kaplan_and_meiers():
    m = gk.fit("Surv(stop, status) ~ site", COHORT, "weibull")
    times, heights = (
        m.plot.survival("site", observed=True, ax=Figure().subplots()).lines[2].get_data()
    )
    k = gk.survival_curves("Surv(stop, status) ~ 1", COHORT, subset="site == 'north'")
    assert_allclose(heights, k.at(times).estimate)


@pytest.mark.parametrize("name", ["rows", "clusters"])
def test_freq_is_repeated_rows_in_a_cox_sandwich(name):
    short = gk.fit("Surv(stop, status) ~ x + z", COHORT, "cox", freq="k")
    long = short.update(data=COHORT.loc[COHORT.index.repeat(COHORT.k)], freq=None)
    cluster = "id" if name == "clusters" else None
    assert_allclose(*(m.robust(cluster=cluster).tidy() for m in (short, long)), rtol=1e-3)
