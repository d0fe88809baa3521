"""Every member of a fit, on every family and every special kind of fit."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from kinds import DATA, KINDS, NEW, TESTS, fitted
from matplotlib import pyplot
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.families import FAMILIES

pytestmark = [
    pytest.mark.filterwarnings("error", "ignore::glmkit.GlmkitWarning"),
    pytest.mark.usefixtures("short_search"),
]


def close(actual, expected, tolerance=1e-6):
    assert_allclose(np.asarray(actual, float), np.asarray(expected, float), tolerance, 1e-8)


def slope(m):
    """A coefficient with an ordinary estimate: that of x, if there is one."""
    return next((name for name in m.coef.index if name.startswith("x")), m.coef.index[0])


def assert_brackets(table):
    table = table.dropna(subset=["estimate", "conf_low", "conf_high"])
    assert len(table)
    assert (table.conf_low <= table.estimate + 1e-9).all()
    assert (table.estimate <= table.conf_high + 1e-9).all()


def assert_tests(table):
    tested = table.frame.dropna(subset="p_value")
    assert tested.p_value.between(0, 1).all()
    assert all(str(label) in str(table) for label in tested.index)
    return tested


def assert_by_row(m, result):
    assert result.index.equals(m.predict().index)
    assert np.isfinite(result.to_numpy(float)).mean() > 0.5


def estimates(m):
    assert list(m.coef.index) == list(m.se.index) == list(m.vcov.index)
    close(np.sqrt(np.diag(m.vcov)), m.se)
    close(m.vcov, m.vcov.T)
    assert m.se[slope(m)] > 0
    assert (m.ancillary.estimate.drop(m.ancillary.filter(regex=r"\|", axis=0).index) > 0).all()
    assert m.family.name in FAMILIES
    assert m.formula in repr(m)


def statistics(m):
    row = m.glance().iloc[0]
    close(row[["nobs", "df_residual"]], [m.nobs, m.df_residual])
    close(row[["loglik", "aic", "bic"]], [m.loglik, m.aic, m.bic])
    close((m.bic - m.aic) / (np.log(m._model.stats.events or m.nobs) - 2), m.aic / 2 + m.loglik)
    assert not m.deviance > m.null_deviance + 1e-8
    assert m.dispersion > 0


def summary(m):
    for shown in (m.summary(), m.summary(exponentiate=True)):
        for text in (str(shown), shown.to_markdown(), shown.to_latex(), shown.to_html()):
            assert str(m.nobs) in text
            assert "nan" not in text.split()
    assert slope(m) in str(m.summary())


def tidy(m):
    close(m.tidy()[["estimate", "std_error"]], np.c_[m.coef, m.se])
    close(m.tidy(True).estimate[slope(m)], np.exp(m.coef[slope(m)]))
    assert_brackets(m.tidy())


def confint(m):
    ((low, high),) = m.confint(terms=slope(m)).to_numpy()
    assert low < m.coef[slope(m)] < high
    close(m.confint(method="wald"), m.tidy()[["conf_low", "conf_high"]])


def predict(m):
    every = m.predict(DATA, "link")
    assert every.index.equals(DATA.index)
    for rows in (0, 1):
        close(m.predict(DATA.head(rows), "link"), every.head(rows))
    if m.family.categories:
        close(m.predict(NEW).sum(axis=1), 1)


def interval(m, which):
    table = m.predict(NEW, interval=which)
    close(table.estimate, np.ravel(m.predict(NEW)))
    assert_brackets(table)
    assert m.predict(NEW.head(0), interval=which).empty


def margins(m):
    table, means = m.margins("g"), m.means("g").estimate
    close(np.sum(table.estimate.loc["gb"]), np.sum(means.loc["b"]) - np.sum(means.loc["a"]))
    assert_brackets(m.margins())


def means(m):
    # A row counts as often as its freq or its weight says.
    weights = DATA.repeats if m.nobs > len(DATA) else None
    if given := m._arguments.get("weights") or getattr(m._arguments.get("design"), "weights", None):
        weights = DATA.eval(given)
    if "hits" in m.formula:
        weights = DATA.hits + DATA.misses
    average = np.average(m.predict(DATA.assign(g="b"), random="average"), axis=0, weights=weights)
    table = m.means("g")
    assert_brackets(table)
    close(table.estimate.loc["b"], average)


def contrast(m):
    rows = m.contrast("x", values=[1, 2])
    if "twice" in m.formula:
        assert rows.estimate.isna().all()
    elif "x" in m.coef.index:
        close(rows.iloc[0], m.tidy().loc["x"])
    else:
        assert_brackets(rows)


def table(m):
    shown = m.table(unadjusted=True, variables="x")
    assert "Unadjusted" in str(shown) and shown.frame.unadjusted_estimate.notna().any()
    tests = gk.anova(m, type="variables", test="wald" if "Wald" in str(shown) else "lrt")
    close(shown.frame.p_value.iloc[0], tests.frame.p_value["x"])


def hypothesis(m):
    test = assert_tests(m.hypothesis(f"`{slope(m)}` = 0"))
    close(test.p_value, m.tidy().p_value[slope(m)])


def estimate(m):
    row = m.estimate(f"3 * `{slope(m)}`").iloc[0]
    close(row[["estimate", "std_error"]], [3 * m.coef[slope(m)], 3 * m.se[slope(m)]])


def robust(m):
    sandwich = m.robust()
    close(sandwich.coef, m.coef)
    assert 1 / 3 < sandwich.se[slope(m)] / m.se[slope(m)] < 3 or m.status == "boundary"


def influence(m):
    table = m.influence()
    assert_by_row(m, table)
    # Where a row's own likelihood curves upwards, it takes information away.
    assert table.hat.min() > -1e-9 or not m.family.one_peak
    assert not (table.cooks_d < 0).any()


def dfbetas(m):
    changes = m.dfbetas()[slope(m)]
    assert_by_row(m, changes)
    assert changes.min() < 0 < changes.max()


def vif(m):
    assert (m.vif().gvif > 1 - 1e-9).all()


def goodness_of_fit(m):
    table = m.goodness_of_fit()
    assert len(assert_tests(table)) or "No " in str(table)
    assert ("Statistic" in str(table)) == bool(len(table.frame))


def drop1(m):
    tested = assert_tests(m.drop1())
    close(tested.p_value, gk.anova(m, type=2).frame.p_value[tested.index])


def anova(m, which, test):
    tested = assert_tests(gk.anova(m, type=which, test=test))
    assert (tested.statistic >= 0).all()
    # Each sequential Wald test involves all later terms, and an irregular one has no such test.
    irregular = m.status != "converged" and (which, test) == (1, "wald")
    assert len(tested) or irregular or m.formula.endswith("~ 1")
    if which > 1:
        close(tested.p_value, m.drop1(test).frame.p_value[tested.index], 1e-4)


def update(m):
    close(m.update().se, m.se)
    larger = m.update(". ~ . + repeats")
    assert_tests(table := gk.anova(m, larger))
    test = "lrt" if m._model.spec.random else None
    close(table.frame.p_value.iloc[-1], larger.drop1(test).frame.p_value["repeats"], 1e-4)


def simulate(m):
    draws = m.simulate(2, seed=1)
    assert len(draws) == m.nobs
    assert draws.equals(m.simulate(2, seed=1))
    assert not draws.equals(m.simulate(2, seed=2))


def bootstrap(m, which):
    assert m.bootstrap(4, seed=1, kind=which).se[slope(m)] > 0


def bootstrap_statistic(m):
    values = m.bootstrap(2, seed=1, statistic=lambda fit: fit.coef[slope(m)]).samples.statistic
    assert values.nunique() == 2


def validate_new(m):
    found = m.validate(DATA).frame.estimate
    assert 0.5 < found["concordance"] <= 1 and found["slope"] > 0 and not found["brier"] > 0.26
    if not m._model.spec.random and not m._model.copies and m.status == "converged":
        close(found["concordance"], m.glance().concordance)


def validate_own(m):
    table = m.validate(n=2, seed=1).frame
    assert_allclose(table.apparent, m.validate(DATA).frame.estimate, atol=1e-4)
    assert 0 < abs(table.optimism["concordance"]) < 0.3


def compare(m):
    assert {"First", "Second"} <= set(str(gk.compare({"First": m, "Second": m})).split())


def pickling(m):
    copy = pickle.loads(pickle.dumps(m))
    assert str(copy.summary()) == str(m.summary())
    close(copy.predict(), m.predict())
    close(copy.update().se, m.se)


def parallel_test(m):
    assert "Omnibus" in assert_tests(m.parallel_test()).index


def hazard_ratios(m):
    agree = np.log(m.hazard_ratios().estimate["x"]) * m.coef["x"] > 0
    assert agree == (m.family.name == "cox")


def ph_test(m):
    assert "Omnibus" in assert_tests(m.ph_test()).index


def random_effects(m):
    table = m.random_effects()
    assert table.index.names == ["group", "level", "term"]
    assert table.loc["id"].std_error.min() > 0


def smooths(m):
    assert m.smooths.empty == (" s(" not in m.formula)
    assert (m.smooths.edf > 0).all()


def qic(m):
    assert m.qic > 0


def correlation(m):
    assert m.correlation.between(-1, 1).all()


MEMBERS = {
    **{
        check.__name__: check
        for check in (
            *(estimates, statistics, summary, tidy, confint, predict, margins, means, hypothesis),
            *(estimate, robust, influence, dfbetas, vif, goodness_of_fit, drop1, update, simulate),
            *(contrast, table),
            *(compare, pickling, parallel_test, hazard_ratios, random_effects, qic, correlation),
            *(ph_test, smooths),
        )
    },
    **{c.__name__.replace("_", " "): c for c in (bootstrap_statistic, validate_new, validate_own)},
    **{f"predict {w}": lambda m, w=w: interval(m, w) for w in ("confidence", "prediction")},
    **{f"bootstrap {w}": lambda m, w=w: bootstrap(m, w) for w in ("case", "parametric")},
    **{
        f"residuals {w}": lambda m, w=w: assert_by_row(m, m.residuals(w))
        for w in ("deviance", "pearson", "response", "working", "quantile")
    },
    **{f"anova {k} {t}": lambda m, k=k, t=t: anova(m, k, t) for k in (1, 2, 3) for t in TESTS},
}


@pytest.mark.parametrize("name", KINDS)
def test_every_member_answers_or_refuses(name):
    m, refused = fitted(name), set()
    assert m.status == KINDS[name].status
    for member, check in MEMBERS.items():
        try:
            check(m)
        except gk.GlmkitError as error:
            assert type(error).__name__ != "ConvergenceError", member
            refused.add(member)
    expected, family = set(KINDS[name].refused), m.family
    if "bootstrap case" in expected:
        expected |= {"bootstrap statistic", "validate own"}
    if name == "strata" or not (family.binary or family.ordered or family.censored):
        expected |= {"validate new", "validate own"}
    assert refused == expected


def test_no_public_member_is_left_out():
    together = {"coef", "se", "vcov", "ancillary", "family", "formula", "status", "glance", "nobs"}
    together |= {"loglik", "aic", "bic", "deviance", "null_deviance", "df_residual", "dispersion"}
    checked = {member.split()[0] for member in MEMBERS} | together | {"plot", "report", "save"}
    assert {name for name in dir(gk.Fit) if name[0] != "_"} <= checked


PLOTS = {"forest", "diagnostics", "influence", "calibration", "effect", "coef", "profile"}


@pytest.mark.parametrize(
    ("name", "drawn"),
    [
        ("binomial", PLOTS),
        ("cumulative", PLOTS | {"latent", "parallel"}),
        ("weibull", PLOTS | {"survival"}),
        ("ordinal mixed", PLOTS - {"influence"} | {"latent", "parallel", "random"}),
        ("hurdle", PLOTS | {"rootogram"}),
        ("cox strata", PLOTS - {"calibration"} | {"survival", "ph"}),
        ("gee", {"forest", "diagnostics", "calibration", "effect", "coef"}),
    ],
)
def test_every_plot_draws_or_refuses(name, drawn):
    plots, found = fitted(name).plot, set()
    for plot in (plot for plot in dir(plots) if plot[0] != "_"):
        try:
            assert getattr(plots, plot)().axes[0].has_data()
            found.add(plot)
        except gk.GlmkitError:
            pass
        pyplot.close("all")
    assert found == drawn | ({"roc"} if name not in ("hurdle", "cox strata") else set())


def test_report(tmp_path):
    page = fitted("separated").report(tmp_path / "fit.html").read_text("utf-8")
    assert "the likelihood keeps rising as the estimates grow" in page
    with pytest.raises(gk.GlmkitError, match="names the file"):
        fitted("separated").report(io.StringIO())


@pytest.mark.parametrize("name", ["gamma", "cumulative", "weibull", "separated", "absorbed"])
def test_freq_equals_repeated_rows(name):
    data = DATA.reset_index(drop=True)
    short = KINDS[name].make(data, freq="repeats")
    long = KINDS[name].make(data.loc[data.index.repeat(data.repeats)])
    for result in (
        lambda m: m.tidy(),
        lambda m: m.glance(),
        lambda m: m.margins(),
        lambda m: m.drop1().frame,
        lambda m: m.goodness_of_fit().frame,
        lambda m: m.robust("HC3").se,
        lambda m: m.robust(cluster="id").se,
        lambda m: m.influence().groupby(level=0).first(),
    ):
        close(result(short), result(long), 1e-5)


def test_a_saturated_model_gets_no_errors_of_zero():
    table = {"g": ["a", "b"], "yes": [12, 30], "no": [40, 25]}
    m = gk.fit("cbind(yes, no) ~ g", table, "binomial")
    for member in (m.robust, m.bootstrap):
        with pytest.raises(gk.GlmkitError, match="saturated"):
            member()
    close(m.bootstrap(200, seed=1, kind="parametric").se, m.se, 0.2)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_clusters_that_the_model_fits_exactly_are_refused(family):
    with pytest.raises(gk.GlmkitError, match="each cluster's total exactly"):
        gk.fit("count ~ g", DATA, family).robust("HC0", cluster="g")
    errors = gk.fit("count ~ g + x", DATA, family).robust(cluster="g").se
    assert errors["x"] > 0.01 and errors.drop("x").isna().all()


@pytest.mark.parametrize("family", [gk.gaussian("log"), gk.gamma("log"), "quasipoisson"])
def test_a_perfect_fit_is_named(family):
    def says_so(response):
        return "essentially perfect" in str(gk.fit(f"{response} ~ x + g", DATA, family).summary())

    assert says_so("exp(1 + 2 * x)")
    assert not says_so("exp(1 + 2 * x + 1e-7 * low)")


def test_underdispersed_counts_bootstrap_like_poisson_counts():
    m = fitted("infinite theta")
    close(m.bootstrap(20, seed=1).samples, m.update(family="poisson").bootstrap(20, seed=1).samples)


def test_ratios_share_their_decimals():
    m = gk.fit("event ~ I(x / 9) + g + id", DATA, "binomial")
    rows = [line.split() for line in str(m.summary(True)).splitlines() if line[:2] in ("gb", "id")]
    assert len(rows) == 2
    assert len({len(cell.split(".")[1]) for row in rows for cell in row[1:4]}) == 1


def test_dates_are_shown_as_dates():
    data = DATA.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.id, "D"))
    m = gk.fit("count ~ day + g", data, "poisson")
    figure = m.plot.effect("day", at={"day": data.day.to_numpy("datetime64[ns]")[[0, -1]]})
    figure.canvas.draw()
    ax = figure.axes[0]
    assert "Jan" in [label.get_text() for label in ax.get_xticklabels()]
    ends = ax.lines[0].get_ydata()[[0, -1]]
    close(ends, m.predict(data.iloc[[0, -1]].assign(g=data.g.mode()[0])))
    assert m.plot.effect("g").get_supxlabel() == "At day = 2020-01-10"
    pyplot.close("all")
    by_day = gk.fit("count ~ factor(day)", data, "poisson").means("day")
    close(by_day.estimate["2020-01-02"], data["count"][data.id == 1].mean())
