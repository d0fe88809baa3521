"""Conditional logistic regression, against R's clogit and against the textbook recursion."""

import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmkit as gk
from glmkit.objectives import matched
from glmkit.objectives.sets import batches

R = json.loads((Path(__file__).parents[1] / "reference/dependent.json").read_text())["matched"]
INFERT = pd.read_csv(Path(__file__).parents[2] / "data/infert.csv")
FORMULA = "case ~ spontaneous + induced + strata(stratum)"


@pytest.fixture(scope="module")
def m():
    return gk.fit(FORMULA, INFERT, "binomial")


def by_recursion(eta, y):
    """Each row is either left out of the cases chosen so far, or joins them."""
    ways = np.append(0.0, np.full(int(y.sum()), -np.inf))
    for value in eta:
        ways[1:] = np.logaddexp(ways[1:], ways[:-1] + value)
    return eta @ y - ways[-1]


@pytest.mark.parametrize("r", R["fits"], ids=lambda r: r["formula"])
def test_agrees_with_clogit(r):
    m = gk.fit(r["formula"], INFERT.sample(frac=1, random_state=0), "binomial")
    assert_allclose(m.coef, r["coef"], rtol=1e-7)
    assert_allclose(m.se, r["se"], rtol=1e-6)
    assert_allclose([-m.null_deviance / 2, m.loglik], r["loglik"], rtol=1e-10)


@given(st.integers(0, 10**6), st.sampled_from([3, 12, 400]), st.sampled_from([0.0, 1.0, 30.0]))
def test_likelihood_is_the_recursions_and_has_its_derivatives(seed, largest, effect):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, largest + 1, 4)
    codes = np.arange(4).repeat(sizes)
    y = np.concatenate([rng.permutation(n) < rng.integers(1, n) for n in sizes]) * 1.0
    x, theta = rng.normal(size=(2, len(y))), effect * rng.normal(size=2)

    def at(theta):
        totals = np.zeros(7)
        with np.errstate(all="ignore"):
            for sets in batches(codes, x, None, y, None):
                value, chances, matrix = sets.moments(theta, None, information=True)
                totals += [value, *sets.total(sets.residuals(chances)), *matrix.ravel()]
        return totals

    exact = sum(by_recursion((theta @ x)[codes == k], y[codes == k]) for k in range(4))
    here, step = at(theta), np.array([1e-5, 0])
    slopes = (at(theta + step) - at(theta - step)) / 2e-5
    assert_allclose(here[0], exact, rtol=1e-11, atol=1e-11)
    assert_allclose([here[1], *-here[3:5]], slopes[:3], rtol=1e-5, atol=1e-5)


def test_counts_and_frequencies_equal_one_row_a_subject():
    formula = " ~ spontaneous + induced + strata(education)"
    whole = gk.fit("case" + formula, INFERT, "binomial")
    keys = ["education", "spontaneous", "induced"]
    tallied = INFERT.groupby([*keys, "case"]).size().rename("n").reset_index()
    counts = INFERT.groupby(keys).case.agg(["sum", "size", "mean"]).reset_index()
    repeated = gk.fit("case" + formula, tallied, "binomial", freq="n")
    assert (repeated.nobs, repeated.df_residual) == (whole.nobs, whole.df_residual)
    for m in (
        repeated,
        gk.fit("cbind(sum, size - sum)" + formula, counts, "binomial"),
        gk.fit("mean" + formula, counts, "binomial", weights="size"),
    ):
        assert_allclose([*m.coef, *m.se, m.loglik], [*whole.coef, *whole.se, whole.loglik])
        assert_allclose(m.robust("HC0").se, whole.robust("HC0").se)


def test_a_large_table_gives_the_conditional_odds_ratio():
    table = {"x": [1, 0], "cases": [3000, 2500], "controls": [7000, 9000], "set": [1, 1]}
    m = gk.fit("cbind(cases, controls) ~ x + strata(set)", table, "binomial")
    expected = stats.contingency.odds_ratio([[3000, 7000], [2500, 9000]]).statistic
    assert_allclose(np.exp(m.coef["x"]), expected, rtol=1e-8)


def test_sets_with_no_information_are_dropped_and_counted(m):
    extra = INFERT.head(5).assign(stratum=[100, 100, 101, 101, 102], case=[1, 1, 0, 0, 1])
    padded = m.update(data=pd.concat([extra, INFERT], ignore_index=True))
    assert_allclose(padded.coef, m.coef)
    assert padded.nobs == len(INFERT)
    assert padded.predict().index[0] == 5
    assert "83 used, and 3 dropped" in str(padded.summary())


def test_what_is_constant_within_sets_is_aliased(m):
    wider = m.update(". ~ age + spontaneous + induced + I(induced + age / 7) + strata(stratum)")
    assert wider.coef.isna().tolist() == [True, False, False, True]
    assert_allclose(wider.coef.dropna(), m.coef)
    assert wider.drop1().frame.df["age"] == 0
    assert m.update(". ~ age + strata(stratum)").deviance == pytest.approx(m.null_deviance)


def test_a_distant_origin_changes_nothing(m):
    moved = m.update(data=INFERT.assign(induced=INFERT.induced + 1e8 + 1e4 * INFERT.stratum))
    assert_allclose(moved.coef, m.coef, rtol=1e-6)


def test_tests_and_intervals_use_the_conditional_likelihood(m):
    smaller = m.update(". ~ . - induced")
    loss = smaller.deviance - m.deviance
    assert gk.anova(smaller, m).frame.statistic[2] == pytest.approx(loss)
    assert m.drop1().frame.statistic["induced"] == pytest.approx(loss)
    assert gk.anova(m).frame.deviance.iloc[0] == pytest.approx(m.null_deviance)
    assert gk.anova(m.update(". ~ strata(stratum)"), m).frame.df[2] == 2
    limit = m.confint().loc["induced", "conf_high"]
    held = smaller.update(offset=f"{limit} * induced")
    assert held.deviance - m.deviance == pytest.approx(3.841459, abs=1e-4)


def test_predictions(m):
    assert_allclose(m.predict(), R["expected"], rtol=1e-6)
    new = {"spontaneous": [1], "induced": [2]}
    assert m.predict(new, type="link")[0] == pytest.approx(m.coef @ [1, 2])
    many = m.update(". ~ spontaneous + strata(education)")
    assert_allclose((many.predict() - INFERT.case).groupby(INFERT.education).sum(), 0, atol=1e-10)
    assert_allclose(pickle.loads(pickle.dumps(m)).predict(), m.predict())


def test_residuals_are_from_the_chances_within_sets(m):
    chances = np.array(R["expected"])
    raw, seen = INFERT.case - chances, np.where(INFERT.case, chances, 1 - chances)
    assert_allclose(m.residuals("response"), raw, rtol=1e-6)
    assert_allclose(m.residuals("pearson"), raw / np.sqrt(chances * (1 - chances)), rtol=1e-6)
    assert_allclose(m.residuals(), np.sign(raw) * np.sqrt(-2 * np.log(seen)), rtol=1e-6)
    assert stats.kstest(m.residuals("quantile"), "norm").pvalue > 0.01


def test_robust_errors_cluster_by_set(m):
    assert_allclose(m.robust("HC0").se, np.array(R["robust_se"]) * np.sqrt(83 / 82), rtol=1e-6)
    assert_allclose(m.robust("HC0").update().se, m.robust("HC0").se)
    with pytest.raises(gk.DataError, match="whole sets"):
        m.robust("HC0", cluster="induced")


@pytest.mark.parametrize("strata", ["stratum", "pooled.stratum", "education"])
@pytest.mark.parametrize("room", [1, 10**7], ids=["in rounds", "all pairs"])
def test_separation_gives_the_limiting_model(strata, room, monkeypatch):
    monkeypatch.setattr(matched, "_PAIR_NUMBERS", room)
    data = INFERT.assign(rare=(INFERT.case == 1) & (INFERT.stratum % 9 == 0))
    m = gk.fit(f"case ~ spontaneous + rare + strata({strata})", data, "binomial")
    rest = m.update(". ~ . - rare", subset="!rare")
    assert (m.status, m.coef["rareTRUE"]) == ("separated", np.inf)
    assert_allclose([m.coef.iloc[0], m.se.iloc[0], m.loglik], [*rest.coef, *rest.se, rest.loglik])
    assert (m.predict()[data.rare] == 1).all()
    low, high = m.confint().loc["rareTRUE"]
    assert np.isfinite(low)
    assert high == np.inf
    assert "Separation by rare" in str(m.summary())


@given(st.integers(0, 400), st.sampled_from([1, 10**7]))
@example(182, 1)
def test_infinite_estimates_are_those_that_all_pairs_allow(seed, room):
    rng = np.random.default_rng(seed)
    n = rng.integers(6, 25)
    sets, a, b = rng.integers(0, 4, n), rng.integers(0, 2, n), rng.integers(0, 3, n)
    c = rng.normal(size=n).round(1)
    y, x = rng.logistic(size=n) + 2 * a + c > 1, np.column_stack([a, b, c])
    pairs = (x[:, None] - x)[(sets[:, None] == sets) & (y[:, None] > y)]
    assume(len(pairs) and np.linalg.matrix_rank(pairs) == 3)
    with mock.patch.object(matched, "_PAIR_NUMBERS", room):
        data = {"y": y, "a": a, "b": b, "c": c, "set": sets}
        table = gk.fit("y ~ a + b + c + strata(set)", data, "binomial").tidy()
    for estimate, axis in zip(table.estimate, np.eye(3), strict=True):
        rises, falls = (
            optimize.linprog(sign * axis, -pairs, np.zeros(len(pairs)), bounds=(-1, 1)).fun < -1e-7
            for sign in (-1, 1)
        )
        assert (not estimate < np.inf, not estimate > -np.inf) == (rises, falls)


def test_separation_within_sets_that_pooled_rows_do_not_show():
    data = {"y": [0, 1, 1, 0, 0, 1], "x": [1, 2, 3, 7, 8, 9], "set": [1, 1, 1, 2, 2, 2]}
    m = gk.fit("y ~ x + strata(set)", data, "binomial")
    assert (m.coef["x"], m.loglik) == (np.inf, pytest.approx(0, abs=1e-12))
    assert "in 6 rows" in str(m.summary())


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.predict(INFERT), "absolute risks"),
        (lambda m: m.predict(interval="confidence"), "absolute risks"),
        (lambda m: m.margins(), "strata"),
        (lambda m: m.means("induced"), "strata"),
        (lambda m: m.simulate(), "strata"),
        (lambda m: m.bootstrap(10), "strata"),
        (lambda m: m.influence(), "strata"),
        (lambda m: m.robust("HC3"), "HC0"),
        (lambda m: m.update(family="poisson"), "family='binomial'"),
        (lambda m: m.update(family=gk.binomial("probit")), "logit"),
        (lambda m: m.update(weights="age"), "freq="),
        (lambda m: m.update(method="firth"), "firth"),
        (lambda m: m.update(subset="case == 1"), "both a case and a control"),
        (lambda m: m.update(correlation=gk.independent("age")), "cannot have both"),
        (lambda m: m.update("case ~ induced + strata(stratum) | age"), "strata"),
        (lambda m: gk.anova(m, m.update("case ~ spontaneous * induced")), "not nested"),
    ],
)
def test_refusals(m, use, message):
    with pytest.raises(gk.GlmkitError, match=message):
        use(m)


def test_a_matching_variable_has_no_effect_to_report():
    m = gk.fit("case ~ spontaneous * age + strata(stratum)", INFERT, "binomial")
    with pytest.warns(gk.GlmkitWarning, match="matching"):
        effects = m.margins(type="link").estimate
    slope = m.coef["spontaneous"] + m.coef["spontaneous:age"] * INFERT.age.mean()
    assert_allclose(effects, [slope, np.nan])
    with pytest.raises(gk.GlmkitError, match="age does not vary"):
        m.plot.effect("age")


def test_robust_errors_need_more_than_one_set():
    data = pd.DataFrame({"y": [1, 0, 0, 1, 0, 1], "x": [1.0, 2, 0, 3, 1, 0], "set": 1})
    model = gk.fit("y ~ x + strata(set)", data, "binomial")
    with pytest.raises(gk.GlmkitError, match="one value of set"):
        model.robust("HC0")
