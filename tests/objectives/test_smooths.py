"""Smooth terms, against mgcv's recorded values and against mathematics."""

import json
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from formulaic.transforms.cubic_spline import cubic_spline
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk
from glmkit.formula.splines import Spline
from glmkit.inference.testing.smooths import weighted_tail
from glmkit.solve.maximise import Restriction

MGCV = json.loads((Path(__file__).parents[1] / "reference/smooths.json").read_text())
FAMILIES = {"probit": gk.binomial("probit"), "gamma": gk.gamma("log")}


def sample(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.uniform(size=rows), rng.normal(size=rows), rng.integers(10, size=rows)
    eta = np.sin(6 * x) + 0.3 * z
    latent = eta + rng.logistic(size=rows)
    columns = {"x": x, "z": z, "g": g, "f": rng.choice(list("abc"), rows), "event": latent > 0}
    columns |= {"y": rng.normal(eta), "count": rng.poisson(np.exp(eta))}
    columns |= {"grade": np.digitize(latent, [-1, 0, 1]), "t": rng.exponential(np.exp(-eta))}
    return pd.DataFrame(columns)


DATA = sample()


def link(m, data=DATA):
    return m.predict(data, "link", "confidence")[["estimate", "std_error"]].to_numpy()


@pytest.mark.parametrize("name", MGCV)
def test_mgcv(name):
    case = MGCV[name]
    data = gk.datasets.load(case["data"])
    if "race" in data:
        data["race"] = data.race.astype(str)
    m = gk.fit(case["formula"], data, FAMILIES.get(case["family"], case["family"]))
    assert list(m.smooths.index) == case["names"]
    assert_allclose(m.smooths[["edf", "df"]].T, [case["edf"], case["df"]], atol=0.01)
    names, errors = list(case["coef"]), np.array(case["se"])
    assert_allclose(m.coef[names] / errors, list(case["coef"].values()) / errors, atol=0.01)
    assert_allclose(m.se[names], errors, rtol=0.005)
    if name != "mixed":
        found = link(m, data.dropna().head(6)) / np.array(case["link_se"])[:, None]
        assert_allclose(found[:, 0], np.divide(case["link"], case["link_se"]), atol=0.01)
        assert_allclose(found[:, 1], 1, rtol=0.005)
        assert_allclose(m.smooths.p_value, case["p_value"], rtol=0.02, atol=1e-4)
        assert m.df_residual == pytest.approx(case["df_residual"], abs=0.02)
        assert_allclose(m.ancillary.estimate, case["ancillary"], rtol=1e-3)
    if name in ("logistic", "season"):
        scale = np.sqrt(m.nobs / m.df_residual)
        assert_allclose(m.robust("HC0").se[names] * scale, case["robust"], rtol=0.01)


@given(st.lists(st.floats(0.05, 3), min_size=3, max_size=9), st.booleans())
def test_the_basis_is_formulaics_and_the_penalty_is_the_integral(widths, cyclic):
    knots = np.cumsum([0, *widths])
    x, spline = np.linspace(-2, knots[-1] + 2, 50), Spline.cardinal(knots, cyclic=cyclic)
    ends = {"lower_bound": 0, "upper_bound": knots[-1]}
    theirs = cubic_spline(x, knots=knots[1:-1], cyclic=cyclic, **ends, _state={})
    assert_allclose(spline.columns(x), list(theirs.values()), atol=1e-8)
    assert_allclose(spline.totals(x, None), spline.columns(x).sum(axis=1), atol=1e-8)
    basis, roughness = spline.diagonalised(None)
    fine, step = np.linspace(0, knots[-1], 8001, retstep=True)
    bends = np.diff(basis.columns(fine), 2) / step**2
    assert_allclose(bends @ bends.T * step, np.diag(roughness), atol=0.1 * roughness.max())


@given(st.floats(0.01, 30), st.integers(1, 40), st.sampled_from([3, 50, np.inf]))
def test_weighted_tails(f, df, denominator):
    exact = stats.chi2.sf(f * df, df) if np.isinf(denominator) else stats.f.sf(f, df, denominator)
    assert weighted_tail(2 * f * df, np.full(df, 2.0), denominator) == pytest.approx(exact, 1e-7, 0)
    # Two χ²₂ are exponential.
    both = 1.5 * np.exp(-f / 6) - 0.5 * np.exp(-f / 2)
    assert weighted_tail(f, np.array([3.0, 3, 1, 1])) == pytest.approx(both, 1e-7)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("grade ~ s(x) + z", "cumulative"),
        ("grade ~ s(x) + z", gk.cumulative("probit", scale="~ z")),
        ("I(count + g %% 4 * count) ~ s(x) + z", "negative_binomial"),
        ("Surv(t, z < 1) ~ s(x) + z", "weibull"),
        ("Surv(t, z < 1) ~ s(x) + z", "cox"),
        ("count ~ s(x) + z", gk.hurdle("poisson", zero="~ z")),
        ("count ~ s(x) + z | g", "poisson"),
    ],
)
def test_the_smoothness_maximises_laplaces_approximation(formula, family, short_search):
    model = gk.fit(formula, DATA, family)._model
    penalty, constants = model.objective.penalties[0], len(model.family.ancillary)
    size = len(model.params) - constants

    def criterion(shift, constant):
        moved = replace(penalty, precisions=penalty.precisions * np.exp(shift))
        held = Restriction(np.eye(len(model.params))[size:], model.params[size:] + constant)
        found = replace(model.objective, penalties=(moved,)).solve(held)
        information = found.information("observed")
        if constants:
            determinant = np.linalg.slogdet(information.dense[:size, :size])[1]
        else:
            determinant = found.inverse("observed").log_determinant
            determinant += np.log(information.leading.diagonal).sum() if information.lead else 0
        return found.value + (len(penalty.precisions) * shift - determinant) / 2

    for step in np.diag([0.02, 0.02 * np.sqrt(model.covariance.core[-1, -1])]):
        assert (criterion(*step) - criterion(*-step)) / 0.04 == pytest.approx(0, abs=0.005)


def test_a_straight_smooth_is_the_line():
    line, m = (gk.fit(f"count ~ s(x) + {z}", DATA, "poisson") for z in ("z", "s(z)"))
    assert m.status == "converged" and m.smooths.edf["s(z)"] == pytest.approx(1, abs=1e-3)
    assert_allclose(link(m), link(line), atol=2e-3)
    assert m.aic == pytest.approx(line.aic, abs=0.01)
    assert m.smooths.p_value["s(z)"] == pytest.approx(line.tidy().p_value["z"], rel=0.02)
    two = gk.fit("count ~ s(g %% 2)", DATA, "poisson")
    assert_allclose(link(two), link(two.update(". ~ I(g %% 2)")))


def test_new_rows_go_on_straight_or_repeat():
    m = gk.fit("y ~ s(x)", DATA)
    for beyond in (DATA.x.max() + np.array([-1e-5, 0, 1, 2]), DATA.x.min() - np.arange(4)):
        slopes = np.diff(m.predict({"x": beyond})) / np.diff(beyond)
        assert_allclose(slopes, slopes[0], rtol=1e-6)
    cycle = gk.fit("y ~ s(x, bs = 'cc', period = c(0, 1))", DATA)
    assert np.ptp(cycle.predict({"x": [-0.75, 0.25, 7.25]})) < 1e-12


def test_the_same_rows_in_any_form_give_the_same_fit():
    formula, repeats = "count ~ f + s(x, by = f, k = 5) + s(z)", 1 + DATA.g % 2
    repeated = DATA.loc[DATA.index.repeat(repeats)].reset_index(drop=True)
    wanted = link(gk.fit(formula, repeated, "poisson"))
    dropped = pd.concat([repeated, DATA.assign(x=DATA.x + 5, count=np.nan)])
    for data, freq in [(DATA, repeats), (dropped, None), (dd.from_pandas(repeated, 2), None)]:
        assert_allclose(link(gk.fit(formula, data, "poisson", freq=freq)), wanted, atol=1e-3)
    moved = repeated.assign(x=1e9 + 1e6 * repeated.x, z=1e-9 * repeated.z)
    found = gk.fit(formula, moved, "poisson").predict(type="link").groupby(moved.x).first()
    assert_allclose(found, wanted[DATA.x.argsort(), 0], atol=1e-3)


def test_a_sample_only_guides_a_large_fit(monkeypatch):
    data = sample(40_000)
    quick = gk.fit("event ~ s(x) + z", data, "binomial")
    monkeypatch.setattr("glmkit.design.preparation._SAMPLED_FROM", 10**9)
    assert quick._model.objective.sample is not None
    assert_allclose(link(quick), link(quick.update()), atol=1e-4)


def test_the_penalty_determines_what_the_rows_do_not():
    few = DATA.assign(x=DATA.x.where(DATA.f != "c", DATA.x.round()))
    assert np.isfinite(gk.fit("y ~ f + s(x, by = f)", few).coef).all()
    both, alone = gk.fit("y ~ x + s(x)", DATA), gk.fit("y ~ s(x)", DATA)
    assert list(both.coef.index[both.coef.isna()]) == ["s(x).1"]
    assert_allclose(link(both), link(alone), atol=1e-3)


def test_a_separated_term_gives_the_limit():
    data = DATA.assign(event=DATA.event & (DATA.f != "c"))
    m = gk.fit("event ~ s(x) + f", data, "binomial")
    assert m.status == "separated" and m.coef["fc"] == -np.inf
    assert_allclose(m.predict(data)[data.f == "c"], 0)
    rest = m.update(subset="f != 'c'")
    assert m.smooths.edf.item() == pytest.approx(rest.smooths.edf.item(), abs=0.05)


def test_a_curve_that_could_separate_stays_finite():
    x = np.linspace(0, 1, 40)
    m = gk.fit("y ~ s(x)", {"x": x, "y": np.abs(x - 0.5) < 0.25}, "binomial")
    assert np.isfinite(m.se).all() and "REML has no maximum" in " ".join(str(m.summary()).split())


def test_an_ordered_by_gives_differences_from_the_first_level():
    m = gk.fit("y ~ f + s(x) + s(x, by = ordered(f))", DATA)
    assert list(m.smooths.index) == ["s(x)", "s(x):ordered(f)b", "s(x):ordered(f)c"]


@pytest.mark.parametrize(
    "terms", ["s(x)", "s(exp(x), by = f) + f", "s(x, bs = 'cc', period = c(0, 0.7)) + s(z, by = x)"]
)
def test_margins_follow_the_curve(terms):
    m = gk.fit(f"count ~ {terms}", DATA, "poisson")
    ahead, behind = (m.predict(DATA.assign(x=DATA.x + step)).mean() for step in (1e-6, -1e-6))
    assert m.margins("x").estimate.item() == pytest.approx((ahead - behind) / 2e-6, abs=1e-5)
    means = [m.predict(DATA.assign(x=x)).mean() for x in (0.2, 0.6)]
    assert_allclose(m.means("x", at={"x": [0.2, 0.6]}).estimate, means)


def test_tables_of_tests_agree():
    m = gk.fit("count ~ s(x) + z + f", DATA, "poisson")
    smooth, slope = m.smooths.p_value["s(x)"], m.tidy().p_value["z"]
    for table in [m.drop1(), gk.anova(m), gk.anova(m, type=3)]:
        assert_allclose(table.frame.p_value[["s(x)", "z"]], [smooth, slope])
    for change, wanted in [("- s(x)", smooth), ("- z", slope)]:
        assert gk.anova(m.update(f". ~ . {change}"), m).frame.p_value[2] == pytest.approx(wanted)
    curvature = m.update(". ~ x + .").smooths.p_value["s(x)"]
    found = gk.anova(m.update(". ~ x + z + f"), m).frame.p_value[2]
    assert np.log(found) == pytest.approx(np.log(curvature), abs=0.01)
    with pytest.raises(gk.GlmkitError, match="one step at a time"):
        gk.anova(m.update(". ~ x"), m)


def test_the_summary_and_the_plot():
    data = DATA.assign(y=DATA.y / 10 + np.sin(16 * DATA.x))
    small, large = (gk.fit(f"y ~ s(x, k = {k}) + z", data) for k in (8, 40))
    assert "k may be too small" in " ".join(str(small.summary()).split())
    assert "too small" not in str(large.summary()) and "s(x).1" not in str(large.summary())
    ax = large.plot.effect("x", ax=Figure().subplots())
    rug = [segment[0, 0] for segment in ax.collections[-1].get_segments()]
    assert np.abs(np.subtract.outer(rug, data.x.to_numpy())).min(axis=0).max() < 0.002


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x, bs = 'tp')", '"cr"'),
        ("s(x, z)", "takes one"),
        ("s(f)", "needs numbers"),
        ("s(x):f", "by = f"),
        ("log(s(x))", "term of its own"),
        ("s(x, k = 2)", "from 3"),
        ("s(0 * x)", "too few distinct"),
        ("s(x, period = c(0, 1))", "two ends"),
        ("(s(x) | g)", "random term"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.fit(f"y ~ {terms}", DATA)


def test_a_function_in_env_may_be_called_s():
    assert list(gk.fit("y ~ s(x)", DATA, env={"s": np.sqrt}).coef.index) == ["(Intercept)", "s(x)"]
