"""Generalized estimating equations, against geepack and against their definition."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/dependent.json").read_text())
EPIL = pd.read_csv(Path(__file__).parents[2] / "data/epil.csv")
EPIL["w"] = 1 + (EPIL.index + 1) % 3
OHIO = gk.datasets.load("ohio")
DATA = {
    "gappy": EPIL[(EPIL.index + 1) % 7 != 0],
    "ohio": OHIO.assign(subject=OHIO.id, period=OHIO.age + 3),
}
STRUCTURES = {
    "independence": gk.independent("subject"),
    "exchangeable": gk.exchangeable("subject"),
    "ar1": gk.ar1("subject", "period"),
    "unstructured": gk.unstructured("subject", "period"),
}


@pytest.fixture(scope="module")
def m():
    formula = "y ~ trt + lbase + factor(period)"
    return gk.fit(formula, EPIL, "poisson", correlation=STRUCTURES["exchangeable"])


def series(seed, alpha, gaps):
    """Unbalanced AR(1) series, in no order."""
    rng, frames = np.random.default_rng(seed), []
    for subject in range(60):
        period = rng.choice(gaps, rng.integers(1, 7)).cumsum()
        root = np.linalg.cholesky(alpha ** np.abs(period - period[:, None]))
        x, noise = rng.normal(size=(2, len(period)))
        frames.append(np.column_stack([x * 0 + subject, period, x, x + root @ noise]))
    return pd.DataFrame(rng.permutation(np.vstack(frames)), columns=["subject", "period", "x", "y"])


@pytest.mark.parametrize("r", R["gee"], ids=lambda r: f"{r['family']}-{r['structure']}")
def test_agrees_with_geepack(r):
    data = DATA[r["data"]].sample(frac=1, random_state=0)
    m = gk.fit(
        r["formula"],
        data,
        getattr(gk, r["family"])(r["link"]),
        weights="w" if r["weighted"] else None,
        correlation=STRUCTURES[r["structure"]],
    )
    assert_allclose(m.coef, r["coef"], rtol=1e-6, atol=1e-8)
    assert_allclose(m.robust("HC0").se, r["se"], rtol=1e-6)
    assert_allclose(m.correlation, r["alpha"], rtol=1e-6)
    for name in ("dispersion", "qic"):
        assert r[name] is None or getattr(m, name) == pytest.approx(r[name], rel=1e-7)
    assert m.predict().index.equals(data.index)
    assert_allclose(m.predict(), m.predict(data))


@given(
    st.integers(0, 10**6),
    st.sampled_from([(0.6, [1, 2, 5]), (-0.5, [1, 1, 2]), (0.5, [0.3, 1.0, 2**0.5])]),
)
def test_ar1_solves_its_equations_and_has_both_sandwiches(seed, truth):
    data = series(seed, *truth)
    m = gk.fit("y ~ x", data, correlation=STRUCTURES["ar1"])
    alpha, parts = m.correlation["alpha"], []
    for _, rows in data.assign(e=m.residuals("response")).groupby("subject"):
        distance = np.abs(np.subtract.outer(*[rows.period.to_numpy()] * 2))
        x = np.column_stack([np.ones(len(rows)), rows.x])
        parts.append((x, x.T @ np.linalg.inv(alpha**distance), rows.e.to_numpy(), distance))
    bread = np.linalg.inv(sum(a @ x for x, a, _, _ in parts))
    plain = np.array([bread @ a @ e for _, a, e, _ in parts])
    corrected = np.array(
        [bread @ a @ np.linalg.solve(np.eye(len(e)) - x @ bread @ a, e) for x, a, e, _ in parts]
    )
    assert_allclose(plain.sum(axis=0), 0, atol=1e-7)
    assert_allclose(m.robust("HC0").vcov, plain.T @ plain, rtol=1e-5, atol=1e-9)
    assert_allclose(m.robust("HC3").vcov, corrected.T @ corrected, rtol=1e-5, atol=1e-9)

    def misfit(alpha):
        return sum(((np.outer(e, e) / m.dispersion - alpha**d) ** 2).sum() for *_, e, d in parts)

    assert misfit(alpha) < min(misfit(alpha * 0.999), misfit(alpha * 1.001))


def test_the_unit_of_time_does_not_matter():
    data = series(1, 0.6, [1, 2, 5])
    m = gk.fit("y ~ x", data, correlation=STRUCTURES["ar1"])
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * data.period, "D")
    for period in (data.period / 12, 1e9 + 86400 * data.period, dates):
        other = m.update(data=data.assign(period=period))
        assert_allclose([*other.coef, *other.correlation], [*m.coef, *m.correlation], rtol=1e-7)
    assert "alpha^(distance / 7)" in str(other.summary())


def test_unstructured_stays_a_correlation_when_variances_differ_by_time():
    m = gk.fit("y ~ trt", EPIL, "poisson", correlation=STRUCTURES["unstructured"])
    wide = m.residuals("pearson").to_numpy().reshape(-1, 4)
    wide = wide / np.linalg.norm(wide, axis=0)
    assert_allclose(m.correlation, (wide.T @ wide)[np.triu_indices(4, 1)], rtol=1e-6)
    assert "own variance" in str(m.summary())


def test_single_rows_give_the_ordinary_sandwiches():
    plain = gk.fit("y ~ trt + lbase", EPIL.assign(row=EPIL.index), "poisson")
    m = plain.update(correlation=gk.exchangeable("row"))
    for kind in ("HC0", "HC3"):
        assert_allclose(m.robust(kind).se, plain.robust(kind).se, rtol=1e-6)


def test_freq_equals_repeated_rows(m):
    counted, repeated = m.update(freq="w"), m.update(data=EPIL.loc[EPIL.index.repeat(EPIL.w)])
    assert_allclose(counted.robust("HC3").tidy(), repeated.robust("HC3").tidy(), rtol=1e-6)
    assert_allclose([counted.qic, counted.dispersion], [repeated.qic, repeated.dispersion])


def test_anova_is_walds_as_in_geepack(m):
    m = m.robust("HC0")
    assert_allclose(gk.anova(m).frame.statistic[1:], R["gee_anova"], rtol=1e-6)
    last = R["gee_anova"][-1]
    assert m.drop1().frame.statistic["factor(period)"] == pytest.approx(last)
    assert gk.anova(m.update(". ~ trt + lbase"), m).frame.statistic[2] == pytest.approx(last)


def test_the_correction_lasts_through_update_anova_and_pickling(m):
    corrected = pickle.loads(pickle.dumps(m.robust("HC3")))
    first = corrected.update(". ~ trt")
    assert "Mancl-DeRouen" in str(first.summary())
    assert gk.anova(corrected).frame.statistic["trt"] == pytest.approx(
        first.tidy().statistic.iloc[1] ** 2
    )


def test_nothing_pretends_to_have_a_likelihood(m):
    assert np.isnan([m.loglik, m.aic, m.bic, m.deviance, m.null_deviance]).all()
    assert_allclose(m.confint(), m.tidy()[["conf_low", "conf_high"]])
    text = str(m.update(family="gaussian").summary())
    assert all(part in text for part in ("QIC", "exchangeable, with alpha", "t value"))
    assert not any(part in text for part in ("AIC", "deviance", "R-squared"))


def test_aliasing_and_separation(m):
    data = EPIL.assign(none=(EPIL.y == 0) & (EPIL.subject > 40))
    odd = m.update(". ~ . + I(2 * lbase) + none", data=data)
    assert (odd.status, odd.coef["noneTRUE"]) == ("separated", -np.inf)
    assert np.isnan(odd.coef["I(2 * lbase)"])
    independent = odd.update(correlation=STRUCTURES["independence"])
    rest = independent.update(m.formula, subset="!none")
    assert_allclose(independent.robust("HC3").se.dropna(), rest.robust("HC3").se, rtol=1e-6)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.drop1("lrt"), "wald"),
        (lambda m: m.simulate(), "GEE"),
        (lambda m: m.bootstrap(10), "GEE"),
        (lambda m: m.influence(), "independent"),
        (lambda m: m.robust(cluster="period"), "more than one cluster"),
        (lambda m: m.robust(lags=1), "already clustered"),
        (lambda m: m.update(". ~ . + I(subject == 1)").robust("HC3"), "One cluster alone"),
        (lambda m: m.update(family="negative_binomial"), "theta="),
        (lambda m: m.update(family="cumulative"), "one mean"),
        (lambda m: m.update(method="firth"), "firth"),
        (lambda m: m.update("y ~ lbase | period"), "cannot have both"),
        (lambda m: m.update(correlation="exchangeable"), "gk.exchangeable"),
        (lambda m: m.update(correlation=gk.exchangeable("subjects")), "subject"),
        (lambda m: m.update(correlation=gk.ar1("subject", "V4")), "subject 1 has more than one"),
        (lambda m: m.update(correlation=gk.ar1("period", "as.character(subject)")), "not numeric"),
        (lambda m: m.update(correlation=gk.unstructured("period", "subject")), "not a valid"),
        (lambda m: m.update(correlation=gk.unstructured("trt", "4 * subject + period")), "100"),
        (lambda m: m.update("y ~ 1", subset="subject == 1"), "one value"),
        (lambda m: m.update(correlation=None).qic, "Only a GEE fit"),
        (lambda m: gk.exchangeable(EPIL.subject), "name of the cluster column"),
    ],
)
def test_refusals(m, use, message):
    with pytest.raises(gk.GlmkitError, match=message):
        use(m)


def test_an_exchangeable_correlation_below_its_range_is_held_at_zero():
    id = np.repeat(np.arange(21), [2] * 20 + [12])
    x = np.random.default_rng(3).normal(size=len(id))
    data = {"id": id, "x": x, "y": x / 2 + np.where(id < 20, 3, 0.1) * (-1.0) ** np.arange(52)}
    held = gk.fit("y ~ x", data, correlation=gk.exchangeable("id"))
    plain = gk.fit("y ~ x", data, correlation=gk.independent("id"))
    assert held.correlation["alpha"] == 0 and "held at 0" in str(held.summary())
    assert_allclose(held.tidy(), plain.tidy())
