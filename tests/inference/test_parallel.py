"""Tests of parallel slopes, against R and against fits written out with cs()."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special

import glmkit as gk
from glmkit.frames import Frame
from glmkit.frames.blocks import LocalBlocks
from glmkit.inference.parallel.table import slopes_by_cut

R = json.loads((Path(__file__).parents[1] / "reference" / "parallel.json").read_text())
METHODS = ["lrt", "score", "wald", "brant"]
HOMES = "Sat ~ Infl + Type + Cont"
HOUSING, WINE = gk.datasets.load("housing"), gk.datasets.load("wine")


def homes(formula=HOMES, family="cumulative", **arguments):
    return gk.fit(formula, HOUSING, family, freq="Freq", **arguments)


def simulated(rows, seed=0, spread=0.3):
    """The latent spread grows with z, so its slopes are not parallel."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), rng.integers(2, size=rows)
    latent = x + z + rng.logistic(size=rows) * (1 + spread * z)
    return pd.DataFrame({"x": x, "z": z, "y": np.searchsorted([-1, 0.5, 2], latent)})


def text(table):
    return " ".join(str(table).split())


@pytest.mark.parametrize("family", R["families"])
@pytest.mark.parametrize("method", ["lrt", "wald"])
def test_matches_vgam(family, method):
    frame = homes(family=family, information="expected").parallel_test(method).frame
    expected = pd.DataFrame(R["families"][family]).T[[method, "df", "max_change"]].astype(float)
    assert list(frame.index) == ["Omnibus", "Infl", "Type", "Cont"]
    assert_allclose(frame[["statistic", "df", "max_change"]], expected, rtol=1e-6)


@pytest.mark.parametrize("family", R["families"])
def test_slopes_by_cut_match_vgam(family):
    model = homes(family=family, information="expected")
    slopes = slopes_by_cut(model._model)
    assert list(slopes["cut"]) == ["Low|Medium", "Medium|High"] * 6
    assert_allclose(slopes["shared_estimate"], model.coef[slopes["coefficient"]])
    assert_allclose(slopes["shared_std_error"], model.se[slopes["coefficient"]])
    for term, rows in slopes.groupby("term"):
        assert_allclose(rows["estimate"], R["families"][family][term]["slopes"], rtol=1e-6)
        assert_allclose(rows["std_error"], R["families"][family][term]["errors"], rtol=1e-6)


def test_scale_and_offset_match_clm():
    scaled = homes(family=gk.cumulative(scale="~ Cont"))
    shifted = homes(family=gk.cumulative("probit"), offset="(Infl == 'High') * (Cont == 'Low')")
    assert_allclose(scaled.parallel_test().frame["statistic"][1:], R["scale"], rtol=1e-5)
    assert_allclose(shifted.parallel_test().frame["statistic"][1:], R["offset"], rtol=1e-5)


def test_brant_matches_car():
    formula = "cut(bwt, c(0, 2500, 3000, 3500, 6000)) ~ lwt + smoke + age"
    test = gk.fit(formula, gk.datasets.load("birthwt"), "cumulative").parallel_test("brant")
    expected = [R["brant"]["omnibus"], *R["brant"]["by_coefficient"]]
    assert_allclose(test.frame["statistic"], expected, rtol=1e-5)
    assert list(test.frame["df"]) == [6, 2, 2, 2]
    printed = [row[2:] for row in test.blocks[3].rows]
    assert_allclose(np.array(printed, float), R["brant"]["slopes"], atol=1e-4)


@pytest.mark.parametrize("sign", ["-", "+"])
def test_brant_slopes_are_those_of_binary_fits(sign):
    data = simulated(400)
    test = gk.fit("y ~ z + offset(x)", data, gk.cumulative("cloglog", sign=sign))
    slopes = np.array(test.parallel_test("brant").blocks[3].rows[0][2:], float)
    side = -1 if sign == "-" else 1
    binary = [
        gk.fit(f"I(y <= {k}) ~ z + offset({side} * x)", data, gk.binomial("cloglog")).coef["z"]
        for k in range(3)
    ]
    assert_allclose(slopes, side * np.array(binary), atol=1e-4)


@pytest.mark.parametrize("family", R["families"])
@pytest.mark.parametrize("method", METHODS[:3])
def test_a_partial_fit_has_its_other_terms_tested(family, method):
    model = homes("Sat ~ Infl + cs(Type) + Cont", family)
    frame = model.parallel_test(method).frame
    freed = ["cs(Infl) + cs(Cont)", "cs(Infl) + Cont", "Infl + cs(Cont)"]
    assert list(frame.index) == ["Omnibus", "Infl", "Cont"]
    for (_, row), terms in zip(frame.iterrows(), freed, strict=True):
        larger = model.update(f"Sat ~ cs(Type) + {terms}")
        expected = gk.anova(model, larger, test=method).frame.iloc[1]
        assert_allclose(row[:3], expected[["statistic", "df", "p_value"]], rtol=1e-6)


def test_brant_leaves_out_terms_that_are_free():
    partial = homes("Sat ~ Infl + cs(Type) + Cont").parallel_test("brant").frame
    whole = homes().parallel_test("brant").frame
    assert list(partial["df"]) == [3, 2, 1]
    assert_allclose(partial["statistic"][1:], whole["statistic"][["Infl", "Cont"]], rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_every_shape_of_data_gives_the_same_table(method):
    single = HOUSING.loc[HOUSING.index.repeat(HOUSING["Freq"])]
    wide = HOUSING.pivot(index=["Infl", "Type", "Cont"], columns="Sat", values="Freq").reset_index()
    expected = gk.fit(HOMES, single, "cumulative").parallel_test(method).frame
    for model in [
        homes(),
        homes(family=gk.cumulative(sign="+")),
        gk.fit(HOMES, HOUSING, "cumulative", weights="Freq"),
        gk.fit("cbind(Low, Medium, High) ~ Infl + Type + Cont", wide, "cumulative"),
    ]:
        assert_frame_equal(model.parallel_test(method).frame, expected, rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_blocks_that_are_empty_or_lack_levels_give_the_same_table(method):
    data = simulated(300).sort_values("y")
    blocks = LocalBlocks([Frame.of(part) for part in (data[:40], data[:0], data[40:])])
    tables = [
        gk.fit("y ~ x + z", rows, "cumulative", subset="x > -2").parallel_test(method).frame
        for rows in (data, blocks)
    ]
    assert_frame_equal(*tables, rtol=1e-5)


def test_methods_agree_on_many_rows_near_the_null():
    model = gk.fit("y ~ x + z", simulated(50_000, spread=0.08), "cumulative")
    frames = {method: model.parallel_test(method).frame for method in METHODS}
    exact = gk.anova(model, model.update("y ~ x + cs(z)")).frame["statistic"].iloc[1]
    assert frames["lrt"].loc["z", "statistic"] == pytest.approx(exact)
    # Brant's separate fits are less efficient, so his statistic need not be close.
    for method in ("score", "wald"):
        assert_allclose(frames[method]["statistic"], frames["lrt"]["statistic"], rtol=0.02)
    for frame in frames.values():
        assert frame.loc["z", "p_value"] < 0.001
        assert_allclose(frame["max_change"], frames["lrt"]["max_change"], atol=0.005)


def test_the_score_test_is_continuous_as_cells_empty():
    counts = np.array([[0, 0, 3, 9, 14], [8, 11, 6, 2, 0], [2, 7, 12, 6, 1]]).ravel()
    cells = {"g": np.repeat(list("abc"), 5), "y": np.tile(range(5), 3)}
    empty, nearly = (
        gk.fit("y ~ g", cells | {"n": counts + extra}, "cumulative", weights="n", design="model")
        .parallel_test("score")
        .frame.statistic
        for extra in (0, 1e-6)
    )
    assert_allclose(empty, nearly, rtol=1e-4)


def test_a_robust_fit_uses_its_sandwich():
    data, clusters = simulated(400), np.arange(400) // 5
    model = gk.fit("y ~ x + z", data, "cumulative").robust("HC0", cluster=clusters)
    freed = gk.fit("y ~ x + cs(z)", data, "cumulative").robust("HC0", cluster=clusters)
    contrasts = np.diff(np.eye(len(freed.coef))[-3:], axis=0)
    gaps = contrasts @ freed.coef
    expected = gaps @ np.linalg.solve(contrasts @ freed.vcov.to_numpy() @ contrasts.T, gaps)
    assert model.parallel_test("wald").frame.loc["z", "statistic"] == pytest.approx(expected)
    assert "80 clusters" in text(model.parallel_test("wald"))
    assert_allclose(slopes_by_cut(model._model)["std_error"][3:], freed.se[-3:], rtol=1e-6)
    with pytest.raises(gk.GlmkitError, match="Use method='score'"):
        model.parallel_test("lrt")


def test_a_robust_fit_defaults_to_the_generalised_score_test():
    data, clusters = simulated(400), np.arange(400) // 5
    model = gk.fit("y ~ x + z", data, "cumulative").robust("HC0", cluster=clusters)
    x, z = data.x.to_numpy()[:, None], data.z.to_numpy()[:, None]

    def log_probabilities(b):
        below = special.expit(b[:3] - x * b[3] - z * (b[4] + np.array([0, *b[5:]])))
        return np.log(np.diff(below, prepend=0, append=1))

    null = np.append(model.coef, [0, 0])
    steps = 1e-6 * np.eye(7)
    slopes = np.array([log_probabilities(null + h) - log_probabilities(null - h) for h in steps])
    slopes /= 2e-6
    information = np.einsum("ink,jnk,nk->ij", slopes, slopes, np.exp(log_probabilities(null)))
    totals = slopes[:, np.arange(400), data.y].reshape(7, 80, 5).sum(axis=2)
    efficient = totals[5:] - information[5:, :5] @ np.linalg.solve(information[:5, :5], totals[:5])
    score = efficient.sum(axis=1)
    expected = score @ np.linalg.solve(efficient @ efficient.T * 80 / 79, score)
    assert model.parallel_test().frame.loc["z", "statistic"] == pytest.approx(expected, rel=1e-5)


def rejections(clusters, slopes, samples):
    """The omnibus test's rate at 5%, for parallel slopes and correlated rows."""
    found, ids = [], np.arange(clusters).repeat(8)
    for seed in range(samples):
        rng = np.random.default_rng(seed)
        x, noise = np.split(rng.normal(size=(slopes + 1, len(ids))), [slopes])
        x[::2] = rng.integers(2, size=(len(x[::2]), clusters))[:, ids]
        noise = 0.6 * rng.normal(size=clusters)[ids] + 0.8 * noise[0]
        latent = 0.2 * x.sum(axis=0) + special.logit(special.ndtr(noise))
        data = pd.DataFrame(x.T).add_prefix("x")
        data["y"] = np.searchsorted([-1.5, -0.5, 0.2, 1, 2], latent)
        model = gk.fit("y ~ .", data, "cumulative").robust("HC0", cluster=ids)
        found.append({m: model.parallel_test(m).frame.p_value["Omnibus"] for m in METHODS[1:3]})
    return (pd.DataFrame(found) < 0.05).mean()


def test_the_robust_score_test_holds_its_size_where_wald_does_not():
    rates = rejections(40, 4, 25)
    assert rates["score"] <= 0.08 < 0.2 < rates["wald"]


@pytest.mark.parametrize("method", METHODS)
def test_a_separated_alternative_still_gives_a_table(method):
    test = gk.fit("rating ~ temp + contact", WINE, "cumulative").parallel_test(method)
    needs_finite_slopes = method in ("wald", "brant")
    assert list(test.frame["p_value"].isna()) == [needs_finite_slopes, needs_finite_slopes, False]
    assert_allclose(test.frame["max_change"], [0.0601, 0.0580, 0.0428], atol=1e-4)
    assert "infinite (separation) for Omnibus, temp" in text(test)
    assert "doubtful for temp, contact" in text(test)
    assert ("no Wald statistic" in text(test)) == needs_finite_slopes


@pytest.mark.parametrize("method", METHODS[:2])
def test_a_separated_fit_can_be_checked(method):
    data = simulated(300).assign(top=lambda d: (d["y"] == 3) & (d.index < 40))
    model = gk.fit("y ~ z + top", data, "cumulative")
    rest = gk.fit("y ~ z", data, "cumulative", subset="!top")
    assert model.status == "separated"
    rows = [fit.parallel_test(method).frame.loc["z"] for fit in (model, rest)]
    assert_allclose(*rows, rtol=1e-5)


def test_curves_that_would_cross_are_noted():
    model = gk.fit("y ~ x", simulated(25, seed=3), "cumulative")
    freed, test = model.update("y ~ cs(x)"), model.parallel_test()
    assert freed.status == "boundary"
    assert test.frame.loc["x", "statistic"] == pytest.approx(2 * (freed.loglik - model.loglik))
    assert "kept from crossing" in text(test)


def test_only_thin_terms_are_called_sparse():
    data = simulated(1000).assign(rare=lambda d: 1 * (d.index < 12))
    assert "doubtful for rare:" in text(
        gk.fit("y ~ x + z + rare", data, "cumulative").parallel_test()
    )
    assert "Sparse" not in text(homes().parallel_test())


@pytest.mark.parametrize("method", METHODS)
def test_an_aliased_term_is_not_tested(method):
    test = homes(f"{HOMES} + I(Cont == 'Low')").parallel_test(method)
    assert_frame_equal(test.frame[:4], homes().parallel_test(method).frame, rtol=1e-6)
    assert test.frame["df"].iloc[4] == 0
    assert "Aliased, and so not tested" in text(test)


def test_slopes_that_scale_already_frees_have_no_test():
    test = homes("Sat ~ Cont", gk.cumulative(scale="~ Cont")).parallel_test()
    assert test.frame["statistic"].isna().all()
    assert "do not determine" in text(test)


@pytest.mark.parametrize(
    ("formula", "family", "method", "message"),
    [
        ("rating ~ temp", "multinomial", "lrt", "multinomial family has no parallel slopes"),
        ("response ~ temp", "gaussian", "lrt", "gaussian family has no parallel slopes"),
        ("rating ~ cs(contact)", "cumulative", "lrt", "no slopes that the cuts share"),
        ("rating ~ contact", gk.cumulative(parallel=False), "lrt", "no slopes that the cuts share"),
        ("I(response > 50) ~ contact", "cumulative", "lrt", "two categories"),
        ("rating ~ temp", "cumulative", "Brandt", "Did you mean 'brant'"),
        ("rating ~ temp", "adjacent_category", "brant", "serves cumulative models"),
        ("rating ~ temp", gk.cumulative(scale="~ contact"), "brant", "no scale="),
    ],
)
def test_refusals(formula, family, method, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.fit(formula, WINE, family).parallel_test(method)


def test_a_continuous_response_is_refused_with_a_remedy_that_works():
    model = gk.fit("bwt ~ smoke", gk.datasets.load("birthwt"), "cumulative")
    with pytest.raises(gk.LimitError, match="131 categories") as refusal:
        model.parallel_test()
    grouped = str(refusal.value).split("such as ")[1].rstrip(".")
    assert list(model.update(f"{grouped} ~ .").parallel_test().frame["df"]) == [2, 2]


@pytest.mark.parametrize(("case", "term"), [("factors", "Infl"), ("mixed", "as.numeric(Infl)")])
@pytest.mark.parametrize("reference", ["Tower", "Terrace"])
def test_interactions_match_nominal_test_under_any_reference(case, term, reference):
    m, want = homes(f"Sat ~ {term} * relevel(Type, '{reference}')"), R["interactions"][case]
    test = m.parallel_test()
    assert_allclose(test.frame[["statistic", "df"]][1:].T, [want["lrt"], want["df"]], rtol=1e-5)
    printed = np.array([row[2:] for row in test.blocks[3].rows], float)
    assert_allclose(printed.ravel(), slopes_by_cut(m._model).estimate, atol=1e-3)


def test_the_score_test_keeps_its_size_with_rare_categories():
    """The observed information alone rejects most of these true nulls."""
    p_values = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=100)
        y = np.searchsorted([0, 0.15, 0.3, 2], 0.8 * x + rng.logistic(size=100))
        m = gk.fit("y ~ x", {"x": x, "y": y}, "cumulative")
        p_values.append(m.parallel_test("score").frame.p_value["Omnibus"])
    assert min(p_values) > 0.01
