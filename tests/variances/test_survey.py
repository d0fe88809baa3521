"""Survey designs against R's survey package, and sampling weights against their scale."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from variants import ordinary_data

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/survey.json").read_text())
DATA = gk.datasets.load("birthwt").assign(region=np.arange(189) % 3, clinic=np.arange(189) % 7)
DATA["pw"] = 10 + 3.7 * (np.arange(189) % 5) + 20 * (1 - DATA.low)
DATA["size"], DATA["people"] = 9 + 4 * DATA.region, 200 + 50 * DATA.region
DESIGNS = {
    "weights": gk.survey("pw"),
    "strata": gk.survey(strata="region", fpc="people"),
    "clusters": gk.survey("pw", clusters="clinic"),
    "everything": gk.survey("pw", "region", "clinic", "size"),
}
MODELS = {
    "gaussian": ("bwt", "gaussian", None),
    "binomial": ("low", "binomial", None),
    "poisson": ("ftv", "poisson", None),
    "domain": ("low", "binomial", "age < 24 & clinic != 2"),
}


def fitted(design="everything", model="binomial", data=DATA):
    response, family, subset = MODELS[model]
    return gk.fit(f"{response} ~ age + smoke", data, family, design=DESIGNS[design], subset=subset)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("design", DESIGNS)
def test_estimates_errors_and_degrees_of_freedom_are_r_s(design, model):
    table, want = fitted(design, model).tidy(), R[design][model]
    assert_allclose(table[["estimate", "std_error"]].T, [want["coef"], want["se"]], rtol=1e-6)
    assert (table.df == want["df"]).all()


@pytest.mark.parametrize("design", DESIGNS)
def test_means_are_those_of_domains(design):
    means = gk.fit("bwt ~ factor(smoke)", DATA, design=DESIGNS[design]).means("smoke")
    assert_allclose(
        means[["estimate", "std_error"]].T, list(R[design]["means"].values()), rtol=1e-7
    )


def test_a_joint_test_is_the_adjusted_wald_test():
    m = fitted().update(". ~ race")
    wald, row = (
        m.coef[1:] @ np.linalg.solve(m.vcov.iloc[1:, 1:], m.coef[1:]),
        m.drop1().frame.iloc[1],
    )
    assert_allclose([row.statistic, row.df_denominator], [17 / 18 * wald / 2, 17])


def test_a_design_lasts_through_partitions_pickles_and_files(tmp_path):
    m = fitted(model="domain")
    partitioned = fitted(model="domain", data=dd.from_pandas(DATA, npartitions=4))
    assert_allclose(partitioned.margins(), m.margins(), rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(m)).margins(), m.margins())
    loaded = gk.load(m.save(tmp_path / "m.json"))
    assert str(loaded.summary()) == str(m.summary())
    assert_allclose(loaded.update(data=DATA).se, m.se)


def test_a_domain_or_level_inside_one_cluster_has_no_interval():
    m = gk.fit("bwt ~ 1", DATA, design=DESIGNS["everything"], subset="region == 0 & clinic == 1")
    assert m.tidy()[["std_error", "conf_low"]].isna().all(axis=None)
    assert "single cluster" in str(m.summary())
    m = gk.fit("bwt ~ lone", DATA.assign(lone=DATA.clinic == 1), design=DESIGNS["clusters"])
    with pytest.warns(gk.GlmkitWarning, match="single cluster"):
        assert m.means("lone").conf_low.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"region": DATA.region.where(DATA.index != 5, 7)}, "In region '7', there is only one"),
        ({"clinic": DATA.clinic.where(DATA.index != 5)}, "missing in row 5"),
        ({"size": DATA.age}, "size varies"),
        ({"size": 3}, "less than the clusters sampled"),
    ],
)
def test_a_bad_design_is_named(change, message):
    with pytest.raises(gk.DataError, match=message):
        fitted(data=DATA.assign(**change))


def test_a_cluster_that_was_sure_to_be_chosen_adds_no_variance():
    sure = DATA.index < 5
    data = DATA.assign(region=DATA.region.where(~sure, 7), clinic=DATA.clinic.where(~sure, 0))
    assert (fitted(data=data.assign(size=DATA["size"].where(~sure, 1))).se > 0).all()


def test_what_would_ignore_the_design_is_refused():
    m = fitted()
    for call in [m.robust, m.bootstrap, lambda: m.update(weights="pw"), lambda: m.drop1("lrt")]:
        with pytest.raises(gk.GlmkitError, match="design"):
            call()


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("event", "binomial"),
        ("cbind(low, high)", "quasibinomial"),
        ("count", "negative_binomial"),
        ("grade", "cumulative"),
        ("Surv(amount, event)", "weibull"),
    ],
)
def test_nothing_depends_on_the_scale_of_sampling_weights(response, family):
    data = ordinary_data().assign(w=np.random.default_rng(0).uniform(0.5, 3, 150))
    small, large = (
        gk.fit(f"{response} ~ x + g", data, family, weights=w) for w in ["w", "900 * w"]
    )
    tables = [
        gk.Fit.tidy,
        gk.Fit.glance,
        gk.Fit.margins,
        gk.Fit.influence,
        lambda m: m.drop1().frame,
    ]
    tables += [lambda m: m.parallel_test().frame] * (family == "cumulative")
    for table in tables:
        assert_allclose(table(small), table(large), rtol=1e-6)
    assert "sampling weights" in str(small.summary()) and np.isnan(small.aic)
    assert small.goodness_of_fit().frame.empty
    assert_allclose(small.se, small.update(design="model").robust().se, rtol=1e-6)


def test_a_rate_weighted_by_its_exposure_keeps_the_likelihood():
    data = ordinary_data()
    rate = gk.fit("I(count / amount) ~ x", data, "quasipoisson", weights="amount")
    assert_allclose(rate.se, gk.fit("count ~ x + offset(log(amount))", data, "quasipoisson").se)


def test_a_design_needs_leverages_only_if_its_sandwich_is_singular(monkeypatch):
    rng, row = np.random.default_rng(0), np.arange(200)
    data = {"x": rng.normal(size=200), "y": rng.normal(size=200), "psu": row // 5}
    monkeypatch.setattr("glmkit.variances.linearised.MAX_WORK", 1)
    assert gk.fit("y ~ x", data, design=gk.survey(clusters="psu")).se.notna().all()
    with pytest.raises(gk.GlmkitError, match="Merge rare levels"):
        gk.fit("y ~ x + I(psu == 3)", data, design=gk.survey(clusters="psu"))


@pytest.mark.parametrize("design", [gk.survey("w"), gk.survey("w", "s", "c"), gk.survey(fpc="w")])
def test_a_design_on_no_rows_says_so(design):
    with pytest.raises(gk.DataError, match="no rows"):
        gk.fit("y ~ 1", {name: np.zeros(0) for name in "ywsc"}, design=design)
