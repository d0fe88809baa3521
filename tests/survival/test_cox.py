"""The Cox model against mathematics: other likelihoods, direct sums, and limits."""

import numpy as np
import pandas as pd
import pytest
from cohort import COHORT, NEW, TIMES
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import glmkit as gk
from glmkit.design import encoder, preparation
from glmkit.objectives.cox.risk_sets import RiskSets
from glmkit.objectives.cox.ties import Terms

FORMULA = "Surv(start, stop, status) ~ x + g + z + strata(site)"
seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=5)


def cohort(seed, rows=60):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.integers(0, 2, rows), "id": range(rows)})
    start = rng.integers(0, 6, rows)
    stop = start + np.ceil(rng.exponential(6 * np.exp(-d.x / 2)))
    return d.assign(start=start, stop=stop, status=(rng.random(rows) < 0.8) * 1, site=d.id % 2)


def direct_loglik(d, eta):
    """Breslow's, one event at a time."""
    start, stop, eta = d.start.to_numpy(), d.stop.to_numpy(), np.asarray(eta)
    at_risk = (start < stop[:, None]) & (stop >= stop[:, None])
    totals = np.logaddexp.reduce(np.where(at_risk, eta, -np.inf), axis=1)
    return (eta - totals) @ d.status


@few
@given(seed=seeds)
def test_breslow_is_poisson_with_a_rate_for_each_event_time(seed):
    d = cohort(seed)
    m = gk.fit("Surv(start, stop, status) ~ x + z", d, gk.cox("breslow"))
    times = d.stop[d.status == 1].unique()
    rows = gk.split_time(d, "stop", "status", times, start="start").query("stop in @times")
    poisson = gk.fit("status ~ x + z + factor(stop)", rows, "poisson")
    assert_allclose(m.tidy(), poisson.tidy().loc[["x", "z"]], rtol=1e-5)


@few
@given(seed=seeds, cuts=st.lists(st.floats(0.1, 20), min_size=1, max_size=5))
def test_splitting_rows_changes_nothing(seed, cuts):
    d, formula = cohort(seed), "Surv(start, stop, status) ~ x + z + strata(site)"
    whole = gk.fit(formula, d, "cox")
    split = whole.update(data=gk.split_time(d, "stop", "status", cuts, start="start"))
    for result in (
        lambda m: m.tidy(),
        lambda m: m.glance()[["loglik", "bic", "concordance"]],
        lambda m: m.ph_test("identity").frame,
        lambda m: m.robust("HC0", cluster="id").se,
        lambda m: m.predict(d.head(2), "rmst", "confidence", at=[4, 8]),
        lambda m: m.robust("HC0", cluster="id").predict(d.head(2), "survival", "confidence", at=6),
    ):
        assert_allclose(result(split), result(whole), rtol=1e-6)


@given(seed=seeds, late=st.booleans(), exact=st.booleans())
def test_sums_over_risk_sets_are_the_direct_ones(seed, late, exact):
    d = cohort(seed, 30)
    start, stop, site = d.start.to_numpy() * late - 0.5, d.stop.to_numpy(), d.site.to_numpy()
    sets = RiskSets.of(start if late else None, stop, d.status.to_numpy() > 0, site)
    times = sets.times[:, None]
    table = (start < times) & (stop >= times) & (site == sets.strata[:, None])
    assert_allclose(sets.totals(d.x.to_numpy(), exact=exact)[0], table @ d.x, atol=1e-12)
    values = np.cos(np.arange(sets.size))
    assert_allclose(sets.while_at_risk(values, exact=exact), values @ table, atol=1e-12)
    least = np.where(table, values[:, None], np.inf).argmin(axis=0)
    assert (sets.lowest(values) == least[table.any(axis=0)]).all()


@pytest.mark.parametrize("tied", [2, 32, 33, 41, 65, 1000, 123_456])
def test_efrons_sum_over_many_ties_is_exact(tied):
    terms, gone = Terms.efron(*np.full((2, 1), float(tied))), np.arange(tied) / tied
    for function in (lambda f: np.log(1 - f), lambda f: (1 - f) ** -2.0):
        assert_allclose(terms.weights @ function(terms.gone), function(gone).sum(), rtol=1e-10)


def test_a_huge_risk_that_enters_late_does_not_swamp_the_others():
    d = cohort(1).assign(shift=lambda d: 80.0 * (d.start == 5))
    m = gk.fit("Surv(start, stop, status) ~ x + offset(shift)", d, gk.cox("breslow"))
    best = optimize.minimize_scalar(lambda b: -direct_loglik(d, b * d.x + d["shift"]))
    assert_allclose([m.coef["x"], m.loglik], [best.x, -best.fun], rtol=1e-5)
    assert abs(m.residuals("martingale").sum()) < 1e-9


def test_times_that_differ_by_rounding_are_tied():
    blurred = COHORT.assign(stop=(COHORT.stop / 7 + COHORT.x) - COHORT.x, start=COHORT.start / 7)
    assert blurred.stop.nunique() > COHORT.stop.nunique()
    assert_allclose(*(gk.fit(FORMULA, d, "cox").tidy() for d in (blurred, COHORT)))
    late = COHORT.assign(stop=COHORT.stop + 2e9, start=COHORT.start + 2e9, x=COHORT.x + 1e9)
    assert_allclose(*(gk.fit(FORMULA, d, "cox").tidy() for d in (late, COHORT)))


@pytest.mark.parametrize("rounded", [True, False])
def test_a_sample_and_many_blocks_change_nothing(rounded, monkeypatch):
    d = cohort(2, 40_000)
    d["stop"] += 0 if rounded else d.id / 1e5
    formula = "Surv(start, stop, status) ~ x + factor(z) + strata(site)"
    quick = gk.fit(formula, d, "cox")
    assert quick._model.objective.sample
    monkeypatch.setattr(preparation, "_SAMPLED_FROM", 10**9)
    monkeypatch.setattr(encoder, "BLOCK_ROWS", 10**9)
    plain = gk.fit(formula, d, "cox")
    for result in (gk.Fit.tidy, lambda m: m.residuals(), lambda m: m.predict(type="link")):
        assert_allclose(result(quick), result(plain), rtol=1e-6, atol=1e-9)


def test_columns_that_define_the_strata_or_repeat_others_are_aliased():
    m = gk.fit(f"{FORMULA} + site + I(3 - 2 * x)", COHORT, "cox")
    plain = gk.fit(FORMULA, COHORT, "cox")
    assert list(m.coef.index[m.coef.isna()]) == ["sitesouth", "I(3 - 2 * x)"]
    assert_allclose(m.tidy().dropna(), plain.tidy())
    assert_allclose(m.ph_test().frame.dropna(), plain.ph_test().frame)
    assert_allclose(*(fit.predict(NEW, "survival", "confidence", at=TIMES) for fit in (m, plain)))


def test_a_model_with_no_terms_has_nelson_and_aalens_curve():
    m = gk.fit("Surv(stop, status) ~ 1", COHORT, gk.cox("breslow"))
    hazard = sum(1 / (COHORT.stop >= t).sum() for t in COHORT.query("status & stop <= 9").stop)
    assert_allclose(m.predict(NEW, "survival", "confidence", at=9).estimate, np.exp(-hazard))
    assert "No coefficients" in str(m.summary())


@pytest.mark.parametrize("left", ["Surv(stop, status)", "Surv(start, stop, status)"])
def test_a_group_with_no_events_leaves_the_model_of_the_others(left):
    d = COHORT.assign(status=COHORT.status * (COHORT.g != "c"))
    m = gk.fit(f"{left} ~ x + g", d, "cox")
    rest = m.update(subset="g != 'c'")
    assert (m.status, m.coef["gc"]) == ("separated", -np.inf)
    assert_allclose(m.tidy().iloc[:2], rest.tidy(), rtol=1e-6)
    low, high = m.confint(terms="gc").iloc[0]
    held = rest.update(". ~ x + I(g == 'b')", subset=None, offset=high * (d.g == "c"))
    assert low == -np.inf
    assert 2 * (m.loglik - held.loglik) == pytest.approx(3.841459, rel=1e-4)
    others = d.query("g != 'c'").head(3)
    assert_allclose(*(f.predict(others, "survival", "confidence", at=9) for f in (m, rest)), 1e-6)
    assert m.means("g", type="survival", times=[9]).estimate["c"].item() == pytest.approx(1)


@given(seed=seeds)
def test_small_cohorts_reach_the_supremum(seed):
    d = cohort(seed, 7).assign(x=lambda d: d.x.round(), status=lambda d: d.status | (d.id == 0))
    m = gk.fit("Surv(start, stop, status) ~ x + z", d, gk.cox("breslow"))
    best = optimize.minimize(lambda b: -direct_loglik(d, d[["x", "z"]].to_numpy() @ b), [0, 0])
    assert m.loglik == pytest.approx(-best.fun, abs=1e-3)


def test_firth_maximises_the_penalised_likelihood():
    d = COHORT.assign(status=COHORT.status * (COHORT.z == 0))
    m = gk.fit("Surv(start, stop, status) ~ x + z + strata(site)", d, "cox", method="firth")
    objective, params = m._model.objective, m._model.params
    assert np.isfinite(m.coef).all()
    for step in 1e-4 * np.eye(2):
        up, down = (objective.evaluate(params + sign * step).value for sign in (1, -1))
        assert abs(up - down) < 1e-9


@pytest.mark.parametrize("kind", ["survival", "rmst"])
def test_averages_and_their_errors(kind):
    m = gk.fit(FORMULA, COHORT, "cox")
    for name, value in [("g", "b"), ("site", "south")]:
        rows = m.predict(COHORT.assign(**{name: value}), kind, at=TIMES)
        assert_allclose(m.means(name, type=kind, times=TIMES).estimate[value], rows.mean())
    # With every column fixed, the average is one row's curve.
    fixed = {"x": 55, "z": 1, "site": "north"}
    for fit in (m, m.robust("HC0", cluster="id")):
        one = fit.predict(COHORT.assign(g="b", **fixed), kind, "confidence", at=TIMES).head(3)
        table = fit.means("g", fixed, type=kind, times=TIMES).iloc[3:6]
        assert_allclose(table.iloc[:, :2], one.iloc[:, :2], rtol=1e-8)
    up, down = (m.predict(COHORT.assign(x=COHORT.x + h), kind, at=9).mean() for h in (1e-3, -1e-3))
    curved = m.update(". ~ . - x + I(2 * x)")
    slopes = [fit.margins("x", type=kind, times=[9]) for fit in (m, curved)]
    assert_allclose(slopes[0].estimate, (up - down) / 2e-3, rtol=1e-6)
    assert_allclose(*slopes, rtol=1e-5)


@pytest.mark.parametrize(("right", "cluster"), [("x", None), ("x + strata(site)", "family")])
def test_a_robust_band_is_the_sum_of_squared_influences(right, cluster):
    d, formula = cohort(3, 25), f"Surv(start, stop, status) ~ {right}"
    d["family"] = d.id // 3

    def areas(counts):
        m = gk.fit(formula, d, "cox", weights=counts, design="model")
        return m.predict(d.head(2), "rmst", at=9).iloc[:, 0].to_numpy()

    units = pd.get_dummies(d[cluster or "id"]).to_numpy().T
    influences = [(areas(1 + h) - areas(1 - h)) / 2e-4 for h in 1e-4 * units]
    factor = len(units) / (len(units) - 1) if cluster else 1
    m = gk.fit(formula, d, "cox").robust("HC0", cluster=cluster)
    errors = m.predict(d.head(2), "rmst", "confidence", at=9).std_error
    assert_allclose(errors, np.sqrt(factor) * np.linalg.norm(influences, axis=0), rtol=1e-5)


def test_the_limit_on_a_robust_band_counts_all_strata_and_times(monkeypatch):
    d = cohort(3)
    m = gk.fit("Surv(start, stop, status) ~ x + strata(site)", d, "cox").robust()
    monkeypatch.setattr("glmkit.inference.effects.baseline_errors.MAX_INFLUENCES", 2 * len(d))
    assert m.predict(d.head(2), "rmst", "confidence", at=[5, 7]).notna().all(axis=None)
    with pytest.raises(gk.LimitError, match="3 points"):
        m.predict(d.head(2), "rmst", "confidence", at=[5, 7, 9])


def test_early_and_late_ratios_are_those_of_the_split_model():
    m = gk.fit(FORMULA, COHORT, "cox")
    middle = COHORT.stop[COHORT.status == 1].quantile(0.5, "lower")
    periods = gk.split_time(COHORT, "stop", "status", [middle], start="start")
    late = m.update(data=periods, subset=f"stop > {middle}").hazard_ratios().estimate["z"]
    shown = str(m.ph_test())
    assert f"up to time {middle:g}," in shown
    assert float(shown.split("\nz ")[2].split()[2]) == pytest.approx(late, rel=1e-3)


def test_a_time_after_follow_up_is_not_predicted():
    m = gk.fit("Surv(pmin(stop, 15), status * (stop < 15)) ~ x", COHORT, "cox")
    with pytest.warns(gk.GlmkitWarning, match="beyond the follow-up"):
        assert m.predict(NEW, "survival", at=[15, 16]).isna().mean().tolist() == [0, 1]


def test_a_saved_model_predicts_curves(tmp_path):
    m = gk.fit(FORMULA, COHORT, "cox")
    loaded = gk.load(m.save(tmp_path / "cox.json", exact=True))
    for kind, at in [("survival", TIMES), ("rmst", TIMES), ("quantile", 0.3)]:
        assert_allclose(*(fit.predict(NEW, kind, "confidence", at=at) for fit in (m, loaded)))
    robust = gk.load(m.robust().save(tmp_path / "robust.json"))
    with pytest.raises(gk.GlmkitError, match="rows"):
        robust.predict(NEW, "survival", "confidence", at=TIMES)


@pytest.mark.parametrize(
    ("left", "message"),
    [
        ("Surv(start, pmin(stop, 8), status)", r"stop must be after its start.*\(8, 8\]"),
        ("Surv(start, start + 1e-12 + (start == 0), status)", "only by rounding"),
        ("Surv(stop - 3, status)", "negative time -2"),
        ("Surv(stop, cause)", "runs from 0 to 2"),
        ("Surv(stop, 0 * status)", "at least one event"),
        ("Surv(lo, hi, type = 'interval2')", "right-censored"),
        ("Surv(start, stop, status, type = 'left')", "Its forms are"),
        ("stop", r"Surv\(time, status\)"),
    ],
)
def test_bad_responses_are_named(left, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.fit(f"{left} ~ x", COHORT, "cox")


def test_a_predictor_that_orders_the_times_has_a_lower_limit():
    d = cohort(4).assign(start=-1, stop=lambda d: np.exp(-3 * d.x))
    m = gk.fit("Surv(stop, status) ~ x", d, "cox")
    low, high = m.confint().iloc[0]
    assert (m.coef["x"], high, m.loglik) == (np.inf, np.inf, pytest.approx(0))
    assert low * np.ptp(d.x) > 1400
    assert direct_loglik(d, low * d.x) == pytest.approx(-3.841459 / 2, rel=1e-4)


def test_a_ratio_beyond_floating_point_is_named():
    d = pd.concat([COHORT, NEW.head(1).assign(x=999_999, stop=0.5, status=1)])
    with pytest.raises(gk.DataError, match="impossible value"):
        gk.fit("Surv(stop, status) ~ x", d, "cox")
