"""What follows a fit with random effects."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import glmkit as gk
from glmkit.inference.intervals.bootstrap import Resampling
from glmkit.inference.intervals.replicates import replicate

R = json.loads((Path(__file__).parents[1] / "reference" / "mixed.json").read_text("utf-8"))
SLEEP, EPIL, WINE, OATS = map(gk.datasets.load, ["sleepstudy", "epil", "wine", "oats"])


@pytest.fixture(scope="module")
def slopes():
    return gk.fit("Reaction ~ Days + (Days | Subject)", SLEEP)


@pytest.fixture(scope="module")
def counts():
    return gk.fit("y ~ lbase + period + (period | subject)", EPIL, "poisson")


@pytest.fixture(scope="module")
def judges():
    return gk.fit("rating ~ temp + contact + (1 | judge)", WINE, "cumulative")


def test_effects_match_ranef(slopes):
    assert_allclose(slopes.random_effects().loc["Subject", "309"].T, R["effects"], 1e-5)


def test_profile_limits_of_variances_match_lme4(slopes):
    m = slopes.update(method="ml")
    ours = m.confint(terms=m.ancillary.index)
    assert_allclose(sorted(ours.to_numpy().tolist()), sorted(R["limits"]), 2e-4)


@pytest.fixture(scope="module")
def balanced():
    """A linear model that is fitted as any other family is, and the exact fit to its groups."""
    rng, g = np.random.default_rng(3), np.arange(12).repeat(6)
    y = rng.normal(rng.normal(size=12)[g] + g % 3 / 2, 0.5)
    data = pd.DataFrame({"y": y, "g": g, "arm": pd.Categorical(g % 3), "x": np.cos(g)})
    means = data.groupby("g").agg({"y": "mean", "arm": "first", "x": "first"})
    m = gk.fit("y ~ arm + x + (1 | g)", data, gk.gaussian(scale="~ 1"))
    return m, gk.fit("y ~ arm + x", means)


def test_limits_between_groups_are_the_exact_t_limits(balanced, tmp_path):
    m, exact = balanced
    loaded, terms = gk.load(m.save(tmp_path / "m.json")), exact.coef.index
    for limits in [m.confint(), m.confint(method="wald"), loaded.confint(method="wald")]:
        assert_allclose(limits.loc[terms], exact.confint(), atol=2e-3)
    new, columns = {"arm": [1], "x": [0.5]}, ["conf_low", "conf_high"]
    predicted = m.predict(new, interval="confidence", random="average")
    assert_allclose(predicted[columns], exact.predict(new, interval="confidence")[columns], 2e-3)
    assert_allclose(m.means("arm")[columns], exact.means("arm")[columns], atol=2e-3)
    assert "df" not in m.tidy() and "Satterthwaite" in str(loaded.summary())


@pytest.mark.parametrize("test", ["wald", "lrt"])
def test_joint_tests_between_groups_are_the_exact_f_tests(balanced, test):
    m, exact = balanced
    assert_allclose(
        m.drop1(test=test).frame.p_value["arm"], exact.drop1().frame.p_value["arm"], 2e-3
    )


def test_a_profile_limit_has_the_p_value_of_its_level(counts):
    limit = counts.confint(0.9, terms="lbase").iloc[0, 1]
    shifted = counts.update(f". ~ . + offset({limit} * lbase)")
    assert_allclose(shifted.drop1().frame.p_value["lbase"], 0.1, 1e-3)


def test_the_upper_limit_of_a_variance_allows_for_the_slopes(balanced):
    m, name = balanced[0], "sd((Intercept)|g)"
    ml, reml = (m.update(family="gaussian", method=k).confint(terms=name) for k in ["ml", "reml"])
    low, high = m.confint(terms=name).iloc[0]
    assert_allclose(low, ml.conf_low, 1e-3)
    assert_allclose(high, reml.conf_high, 0.1)


def test_the_origin_of_a_scale_leaves_a_slope_within_groups_its_degrees_of_freedom():
    family = gk.cumulative(scale="~ I(3 + (contact == 'yes'))")
    m = gk.fit("rating ~ temp + contact + (1 | judge)", WINE, family)
    assert m.estimate("tempwarm").df.item() > 100


def test_limits_reach_the_edge_if_the_data_allow_it():
    m = gk.fit("y ~ lbase + (1 | subject) + (1 | period)", EPIL, "negative_binomial")
    low, high = m.confint(terms="sd((Intercept)|period)").iloc[0]
    assert low == 0 < high < 1


def test_wald_limits_of_a_correlation_are_fishers(slopes):
    name = "cor((Intercept),Days|Subject)"
    r, error = slopes.ancillary.loc[name]
    limits = np.tanh(np.arctanh(r) + stats.norm.ppf([0.025, 0.975]) * error / (1 - r**2))
    assert_allclose(slopes.confint(method="wald", terms=name).iloc[0], limits)
    assert_allclose(slopes.estimate(name)[["conf_low", "conf_high"]].iloc[0], limits)


def test_likelihood_ratios_use_reml_only_for_the_same_fixed_part(slopes):
    fixed = gk.anova(slopes.update(". ~ . - Days"), slopes).frame.iloc[1]
    assert_allclose(
        [fixed.statistic, slopes.drop1("lrt").frame.statistic["Days"]], R["fixed_test"], 1e-6
    )
    random = gk.anova(slopes.update(". ~ Days + (1 | Subject)"), slopes).frame.iloc[1]
    assert_allclose(random.statistic, R["random_test"], 1e-6)
    assert_allclose(random.p_value, stats.chi2.sf(random.statistic, [1, 2]).mean())
    assert "cannot be compared" in str(
        gk.compare({"a": slopes, "b": slopes.update(". ~ . - Days")})
    )


def test_likelihood_ratios_use_one_approximation(judges):
    crossed, laplace = judges.update(". ~ . + (1 | bottle)"), judges.update(quadrature=1)
    statistic = gk.anova(judges, crossed).frame.statistic.iloc[1]
    assert_allclose(statistic, 2 * (crossed.loglik - laplace.loglik), atol=1e-6)
    with pytest.raises(gk.GlmkitError, match="not nested"):
        gk.anova(judges.update(". ~ temp + (1 | bottle)"), judges)


def test_a_plain_gamma_fit_is_compared_at_its_best_dispersion():
    d = pd.concat(pd.DataFrame({"y": [0.01, 0.2, 1, 3, 9], "g": g}) for g in range(20))
    plain = gk.fit("y ~ 1", d, gk.gamma("log"))
    assert gk.anova(plain, plain.update(". ~ (1 | g)")).frame.statistic.iloc[1] < 1e-6


def test_parallel_test_is_the_likelihood_ratio_of_cs():
    d = WINE.assign(rating=WINE.rating.astype(int).clip(2, 4))
    m = gk.fit("rating ~ temp + contact + (1 | judge)", d, "cumulative")
    freed = m.update(". ~ temp + cs(contact) + (1 | judge)")
    assert_allclose(
        m.parallel_test().frame.statistic["contact"], 2 * (freed.loglik - m.loglik), atol=1e-3
    )


def lognormal_mean(m, data, values=None):
    b0, b1, b2, first, second, r = [*m.coef, *m.ancillary.estimate] if values is None else values
    x = data.period
    variance = first**2 + 2 * r * first * second * x + (second * x) ** 2
    return np.exp(b0 + b1 * data.lbase + b2 * x + variance / 2)


def test_averages_under_a_log_link_have_their_closed_form(counts):
    assert_allclose(counts.predict(random="average"), lognormal_mean(counts, EPIL), 1e-7)
    up, down = (lognormal_mean(counts, EPIL.assign(period=EPIL.period + h)) for h in (1e-4, -1e-4))
    assert_allclose(counts.margins("period").estimate, (up - down).mean() / 2e-4, 1e-6)
    formula = (
        "exp(`(Intercept)` + 2 * period + (sd((Intercept)|subject)^2 + 4 * sd(period|subject)^2"
        "+ 4 * cor((Intercept),period|subject) * sd((Intercept)|subject) * sd(period|subject)) / 2)"
    )
    columns = ["estimate", "std_error"]
    mean = counts.means("period", at={"period": [2], "lbase": 0})
    assert_allclose(mean[columns], counts.estimate(formula)[columns], 1e-6)


def test_average_probabilities_are_the_integral(judges):
    sd, cuts = judges.ancillary.estimate.iloc[0], judges.coef[:4].to_numpy()
    below = integrate.quad_vec(lambda u: special.expit(cuts - sd * u) * stats.norm.pdf(u), -9, 9)[0]
    assert_allclose(
        judges.predict(WINE[:1], "cumulative", random="average").iloc[0, :4], below, 1e-7
    )


def test_conditional_predictions_add_the_modes_and_average_for_new_groups(judges):
    modes = judges.random_effects().estimate.to_numpy()[WINE.judge.astype(int) - 1]
    shift = judges.predict(type="link", random="zero") - judges.predict(type="link")
    assert_allclose(shift.iloc[:, 0], modes)
    new = WINE[:3].assign(judge=[1, 99, None])
    expected = [judges.predict()[:1], judges.predict(new[1:], random="average")]
    assert_allclose(judges.predict(new), np.vstack(expected))
    with pytest.raises(gk.GlmkitError, match="random='average'"):
        judges.predict(WINE.drop(columns="judge"))


@pytest.mark.parametrize("groups", [("V:B", "B"), ("B", "N")])
def test_conditional_errors_are_those_of_the_mixed_model_equations(groups):
    m = gk.fit(f"Y ~ 1 + (1 | {groups[0]}) + (1 | {groups[1]})", OATS)
    *sds, sigma = values = m.ancillary.estimate.to_numpy()
    z = [pd.get_dummies(OATS[g.split(":")].astype(str).sum(axis=1)) for g in groups]

    def hat(values):
        design = np.hstack([np.ones((72, 1)), z[0] * values[0], z[1] * values[1]])
        prior = values[2] ** 2 * np.diag(np.arange(design.shape[1]) > 0)
        return design @ np.linalg.solve(design.T @ design + prior, design.T)

    # The variances' own uncertainty adds to it, by the delta method.
    moves = [(hat(values + h) - hat(values - h)) @ OATS.Y / 2e-4 for h in 1e-4 * np.eye(3)]
    gradients = np.transpose(moves) @ np.vstack([g for _, g in m._model.ancillary.values()])
    variances = sigma**2 * hat(values).diagonal() + m._model.covariance.variances(gradients)
    assert_allclose(m.predict(OATS, interval="confidence").std_error ** 2, variances, 1e-5)
    new = m.predict({"V": ["new"], "B": ["new"], "N": ["new"]}, interval="prediction").iloc[0]
    spread = np.sqrt(m.se.iloc[0] ** 2 + np.sum(np.square([*sds, sigma])))
    assert_allclose(new.conf_high - new.estimate, stats.t.ppf(0.975, m.tidy().df) * spread)


def test_new_rows_on_dask_have_their_groups(slopes):
    dd = pytest.importorskip("dask.dataframe")
    assert_allclose(slopes.predict(dd.from_pandas(SLEEP, 2)).compute(), slopes.predict())


def test_simulations_draw_new_effects(slopes):
    first_day = slopes.simulate(300, seed=1)[SLEEP.Days == 0]
    assert_allclose(first_day.var(axis=1).mean(), 24.74**2 + 25.59**2, 0.06)
    assert first_day.mean(axis=1).std() < 4


@pytest.mark.parametrize("kind", ["case", "parametric"])
def test_the_bootstrap_varies_whole_groups(kind):
    m = gk.fit("Reaction ~ Days + (1 | Subject)", SLEEP)
    errors = m.bootstrap(60, seed=1, kind=kind).se
    assert_allclose(errors["sd((Intercept)|Subject)"], m.ancillary.std_error.iloc[0], 0.3)


def test_a_resample_of_unequal_groups_is_a_fit_to_their_copies():
    d = SLEEP[SLEEP.Days < 3 + SLEEP.Subject % 7]
    m = gk.fit("Reaction ~ Days + (1 | Subject)", d)
    cases = Resampling.of(m._model, m._model.objective.workspace.listed, None)
    counts = cases.counts(np.random.default_rng(1))
    copies = d.loc[d.index.repeat(counts.astype(int))]
    copies = copies.assign(Subject=100 * copies.Subject + copies.groupby(level=0).cumcount().array)
    assert len(copies) != len(d)
    assert_allclose(
        replicate(m._model, cases.rows(counts)).solution.value, m.update(data=copies).loglik
    )


def test_robust_errors_of_a_balanced_design_are_the_models_own(slopes):
    assert_allclose(slopes.robust().tidy(), slopes.tidy(), 1e-3)


def test_the_summary_reads_like_lme4s(slopes, judges):
    text = " ".join(f"{slopes.summary()} {judges.summary()}".split())
    for words in [
        "Subject (Intercept) 612.09 24.740 Days 35.07 5.922 0.07 Residual 654.94 25.592",
        "Days 10.467 1.546 17.0 6.771",
        "REML criterion: 1743.6",
        "adaptive quadrature on 11 points",
        "Number of groups: judge, 9",
        "(ICC), on the latent scale: judge, 0.281",
    ]:
        assert words in text


def test_tables_and_plots_name_their_kind_of_prediction(judges):
    assert "averaged over the groups" in str(judges.means("temp"))
    assert "given each group's effects" in str(judges.predict())
    assert "averaged over the groups" in judges.plot.effect(ax=Figure()).get_supxlabel()
    assert "effects are 0" in judges.plot.latent(ax=Figure()).get_supxlabel()
    labels = judges.plot.random(ax=Figure().subplots()).get_yticklabels()
    assert [label.get_text() for label in labels[::8]] == ["7", "1"]


def test_a_file_or_report_without_groups_has_no_labels(tmp_path):
    m = gk.fit(
        "Reaction ~ Days + (1 | who)", SLEEP.assign(who="person" + SLEEP.Subject.astype(str))
    )
    path = m.save(tmp_path / "m.json", groups=False)
    assert "person" not in path.read_text("utf-8") + m.report(tmp_path / "m.html").read_text(
        "utf-8"
    )
    loaded = gk.load(path)
    assert_allclose(
        *(f.predict({"Days": [1]}, interval="confidence", random="zero") for f in (m, loaded))
    )
    with pytest.raises(gk.GlmkitError, match="groups=False"):
        loaded.random_effects()
