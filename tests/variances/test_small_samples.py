"""The default sandwich, against its definition in the space of the rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, stats

import glmkit as gk
from glmkit.variances import leverage


def clustered(seed=0, clusters=9, largest=12):
    rng = np.random.default_rng(seed)
    id = np.repeat(np.arange(clusters), rng.integers(2, largest, clusters))
    d = pd.DataFrame({"id": id, "arm": id % 3 == 0, "x": rng.normal(size=len(id))})
    d["z"], d["year"] = rng.normal(size=len(d)), rng.integers(3, size=len(d))
    d["y"] = rng.normal(size=clusters)[id] / 2 + rng.normal(size=len(d))
    d["event"], d["grade"] = d.y > 0, np.digitize(d.y, [-0.5, 0.5])
    return d.assign(count=rng.poisson(np.exp(d.y / 2)), n=rng.integers(1, 4, len(d)))


def by_definition(x, residuals, ids):
    """CR2, and the matrices whose products with a contrast give the clusters' scores' loadings."""
    bread, annihilator = np.linalg.inv(x.T @ x), np.eye(len(x)) - x @ np.linalg.pinv(x)
    loadings = []
    for rows in (ids == k for k in np.unique(ids)):
        root = linalg.sqrtm(linalg.pinvh(annihilator[np.ix_(rows, rows)], atol=1e-9)).real
        loadings.append(annihilator[:, rows] @ root @ x[rows] @ bread)
    scores = residuals @ np.array(loadings)
    return scores.T @ scores, np.array(loadings)


def hotelling_df(loadings, contrasts):
    """Pustejovsky and Tipton's η."""
    p = loadings @ contrasts.T
    p = p @ np.linalg.inv(linalg.sqrtm(np.einsum("gns,gnt->st", p, p)))
    gamma, q = np.einsum("gns,hnt->ghst", p, p), len(contrasts)
    total = np.einsum("ghst,ghts->", gamma, gamma) + (np.einsum("ghss->gh", gamma) ** 2).sum()
    return q * (q + 1) / total


@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), clusters=st.integers(6, 30), by_row=st.booleans())
def test_errors_and_degrees_of_freedom_are_bell_and_mccaffrey_s(seed, clusters, by_row):
    d = clustered(seed, clusters)
    m = gk.fit("y ~ arm + x + z", d).robust(cluster=None if by_row else "id")
    x, ids = gk.model_matrix("~ arm + x + z", d).to_numpy(), d.index if by_row else d.id
    covariance, loadings = by_definition(x, m.residuals().to_numpy(), np.asarray(ids))
    assert_allclose(m.vcov, covariance, rtol=1e-6, atol=1e-10)
    table, df = m.tidy(), [hotelling_df(loadings, row[None]) for row in np.eye(4)]
    assert_allclose(table.df, df, rtol=2e-3)
    assert_allclose(table.p_value, 2 * stats.t.sf(abs(table.statistic), table.df))
    assert_allclose(m.confint(), table[["conf_low", "conf_high"]])
    joint = m.hypothesis("x = 0", "z = 0").frame.loc["Joint"]
    assert joint.df_denominator + 1 == pytest.approx(
        hotelling_df(loadings, np.eye(4)[2:]), rel=0.05
    )


def test_a_test_of_groups_of_equal_clusters_is_hotelling_s():
    rng, id = np.random.default_rng(0), np.arange(100) // 5
    d = pd.DataFrame({"id": id, "site": id % 5, "y": rng.normal(size=100)})
    m = gk.fit("y ~ factor(site)", d).robust(cluster="id")
    x = gk.model_matrix("~ factor(site)", d).to_numpy()
    eta = hotelling_df(by_definition(x, d.y.to_numpy(), id)[1], np.eye(5)[1:])
    row, wald = (
        m.drop1().frame.loc["factor(site)"],
        m.coef[1:] @ np.linalg.solve(m.vcov.iloc[1:, 1:], m.coef[1:]),
    )
    assert_allclose([row.df_denominator, row.statistic], [eta - 3, (eta - 3) / (4 * eta) * wald])
    # With equal clusters, two arms are compared by Welch's test of the clusters' means.
    means = d.groupby("id").y.mean()
    welch = stats.ttest_ind(means[means.index % 5 == 1], means[means.index % 5 == 0])
    assert_allclose(m.tidy().iloc[1][["statistic", "p_value", "df"]], [*welch, 6])
    assert_allclose(m.means("site").df, 3)
    assert_allclose(
        m.predict(d.head(1), interval="confidence").iloc[0, 2:], m.means("site").iloc[0, 4:6]
    )


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_glm_has_the_sandwich_of_its_working_model(family):
    d = clustered().assign(y=lambda d: d["count"] if family == "poisson" else d.event * 1)
    m = gk.fit("y ~ arm + x", d, family)
    root = (m.residuals("response") / m.residuals("pearson")).to_numpy()
    x = gk.model_matrix("~ arm + x", d).to_numpy() * root[:, None]
    want = by_definition(x, m.residuals("pearson").to_numpy(), d.id.to_numpy())[0]
    assert_allclose(m.robust(cluster="id").vcov, want, rtol=1e-6)
    assert_allclose(m.robust().se, m.robust("HC2").se)
    gee = m.update(correlation=gk.independent("id"))
    assert_allclose(gee.tidy(), m.robust(cluster="id").tidy(), rtol=1e-6)


MODELS = [("y", "gaussian"), ("grade", "cumulative"), ("grade", "multinomial")]


@pytest.mark.parametrize("cluster", [None, "id"])
@pytest.mark.parametrize(("response", "family"), [*MODELS, ("count", "negative_binomial")])
def test_freq_and_partitions_change_nothing(response, family, cluster, monkeypatch):
    monkeypatch.setattr(leverage, "_BATCH_NUMBERS", 16)
    d = clustered(1, 12, 30)
    long = d.loc[d.index.repeat(d.n)].sample(frac=1, random_state=0, ignore_index=True)
    fits = [(d, "n"), (long, None), (dd.from_pandas(long, npartitions=3), None)]
    first, *others = (
        gk.fit(f"{response} ~ arm + x", data, family, freq=freq).robust(cluster=cluster)
        for data, freq in fits
    )
    for other in others:
        assert_allclose(other.tidy(), first.tidy(), rtol=1e-5)
    assert_allclose(others[0].drop1().frame, first.drop1().frame, rtol=1e-5)


@pytest.mark.parametrize(("response", "family"), [*MODELS[:2], ("count", "poisson")])
def test_what_one_cluster_determines_has_no_error(response, family):
    d = clustered(2, 20, 30).assign(arm=lambda d: d.id == d.id.mode()[0])
    m = gk.fit(f"{response} ~ arm + x", d, family).robust(cluster="id")
    table = m.tidy()
    assert table.loc["armTRUE"][1:].isna().all() and table.loc["x"].notna().all()
    assert "single cluster" in str(m.summary()) and "single cluster" in str(m.drop1())
    assert m.drop1().frame.p_value.isna().tolist() == [True, True, False]
    with pytest.warns(gk.GlmkitWarning, match="single cluster"):
        assert m.margins("arm").std_error.isna().all()
    with pytest.warns(gk.GlmkitWarning, match="single cluster"):
        assert m.predict(d[d.arm].head(1), interval="confidence").conf_low.isna().all()


@pytest.mark.parametrize("cluster", [None, "id"])
def test_absorbed_effects_give_the_errors_of_dummies(cluster):
    d = clustered(3, 15)
    absorbed, dummies = (gk.fit(f"y ~ x + z {g}", d) for g in ["| id", "+ factor(id)"])
    got, want = (m.robust(cluster=cluster).tidy().loc[["x", "z"]] for m in (absorbed, dummies))
    assert_allclose(got.std_error, want.std_error, rtol=1e-6)
    assert_allclose(got.df, want.df, rtol=1e-3 if cluster else 0.15)


def test_effects_that_cross_the_clusters_leave_the_sandwich_unbiased():
    """It is quadratic in the errors, so its mean is its sum over one unit error in each row."""
    d = clustered(3, 6, 9)
    fits = [gk.fit("y ~ x | id + year", d.assign(y=unit)) for unit in np.eye(len(d))]
    mean = sum(m.robust(cluster="id").se["x"] ** 2 for m in fits)
    plain = sum(m.robust("HC0").se["x"] ** 2 for m in fits)
    truth = sum(m.coef["x"] ** 2 for m in fits)
    assert plain / truth < 0.75 and mean / truth == pytest.approx(1, abs=0.1)


def test_hc1_leaves_out_the_effects_within_clusters():
    d = clustered(3, 15)
    m = gk.fit("y ~ x + z | id + year", d)
    ratio = m.robust("HC1", cluster="id").se / m.robust("HC0", cluster="id").se
    assert_allclose(ratio**2, (len(d) - 1) / (len(d) - 2 - 3))
    assert (m.robust("HC1", cluster="id").tidy().df == 14).all()


def test_a_short_panel_with_noisy_effects_is_clustered_or_refused():
    rng, id = np.random.default_rng(0), np.arange(400) // 2
    d = {"id": id, "x": rng.normal(size=400), "cost": rng.exponential(size=400)}
    m = gk.fit("cost ~ x | id", d, gk.gamma("log"))
    own = m.update(design="model")
    assert "clustered by id" in str(m.summary()) and 1.3 < m.se["x"] / own.se["x"] < 1.8
    with pytest.raises(gk.GlmkitError, match="quasipoisson"):
        m.update(family=gk.tweedie(1.5))


def test_a_saved_fit_keeps_its_degrees_of_freedom(tmp_path):
    d = clustered(4, 14)
    m = gk.fit("y ~ arm + x * factor(year)", d).robust(cluster="id")
    loaded = gk.load(m.save(tmp_path / "m.json"))
    assert str(loaded.summary()) == str(m.summary())
    for table in [
        lambda f: f.drop1().frame,
        lambda f: gk.anova(f).frame,
        lambda f: f.estimate("exp(x)"),
    ]:
        assert_allclose(table(loaded), table(m))
    assert_allclose(*(f.predict(d, interval="confidence") for f in (loaded, m)))
    live, bound = (f.estimate("x + armTRUE").df.item() for f in (m, loaded))
    assert 1 <= bound <= live


@pytest.mark.parametrize("cluster", [None, "id"])
def test_categories_of_one_row_do_not_inflate_the_errors(cluster):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    data = {"x": x, "y": x + rng.logistic(size=200), "id": np.arange(200) % 40}
    m = gk.fit("y ~ x", data, "cumulative")
    ratios = m.robust(cluster=cluster).se / m.robust("HC0", cluster=cluster).se
    assert ratios.between(0.95, 1.1).all()
