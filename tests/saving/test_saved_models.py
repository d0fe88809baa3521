"""A saved model gives the same answers, holds no rows, and is safe to write and to read."""

import json
import pickle
import re
from collections import Counter
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from kinds import DATA, KINDS, NEW, fitted, prepared
from numpy.testing import assert_allclose
from saving.make_files import FILES, answers, fields_in
from variants import ordinary_data

import glmkit as gk
from glmkit.saving import files

pytestmark = pytest.mark.filterwarnings("error", "ignore::glmkit.GlmkitWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def table(n):
    rng, row = np.random.default_rng(2), np.arange(n)
    x, year = rng.normal(size=n), 2000.0 + rng.integers(0, 20, n)
    latent = x + ((year - 2010) / 8) ** 3 + rng.logistic(size=n)
    columns = {"x": x, "year": year, "y": latent, "event": latent > 0, "g": row % 3, "k": row % 47}
    columns["count"] = rng.poisson(np.exp(x / 2)) * (row % 47 > 0)
    columns["id"] = [f"secret{at // 4}" for at in row]
    return pd.DataFrame(columns, [f"secret row {at}" for at in row])


def rowless_members(m, new, intervals):
    slope = f"`{m.coef.index[-1]}`"
    yield lambda m: re.sub(r"rows? \([^)]*\)", "rows", " ".join(str(m.summary()).split()))
    yield lambda m: m.tidy()
    yield lambda m: m.vcov
    yield lambda m: m.glance()
    yield lambda m: m.ancillary
    yield lambda m: m.correlation
    yield lambda m: m.random_effects()
    yield lambda m: m.confint(method="wald")
    yield lambda m: m.hypothesis(f"{slope} = 0").frame
    yield lambda m: m.estimate(f"exp({slope})")
    yield lambda m: m.drop1("wald").frame
    yield lambda m: m.contrast("x", values=[0, 1], at=new.filter(["g", "year"]).iloc[0].to_dict())
    for kind in (1, 2, 3, "variables"):
        yield lambda m, kind=kind: gk.anova(m, type=kind, test="wald").frame
    for kind in ("link", "response"):
        for interval in (None, "confidence", "prediction") if intervals else [None]:
            yield lambda m, kind=kind, interval=interval: m.predict(new, kind, interval)


def assert_same_answers(loaded, m, new, tolerance=1e-9, *, intervals=True):
    for member in rowless_members(m, new, intervals):
        try:
            expected = member(m)
        except gk.GlmkitError as error:
            with pytest.raises(type(error)):
                member(loaded)
            continue
        if isinstance(expected, str):
            assert member(loaded) == expected
        else:
            actual = member(loaded)
            assert actual.index.equals(expected.index)
            assert_allclose(actual.to_numpy(float), expected.to_numpy(float), tolerance, 1e-12)


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_round_trips(name, path):
    m = fitted(name)
    text = m.save(path).read_text("utf-8")
    assert json.loads(text, parse_constant=pytest.fail)["format"] == 1
    assert not re.search(r"row \d", text)
    loaded = gk.load(path)
    assert_same_answers(loaded, m, DATA.head(12), intervals=name not in ("two absorbed", "crossed"))
    if name != "pooled":
        assert_allclose(loaded.update(data=DATA).se, m.se)
    for again in (gk.load(loaded.save(path)), pickle.loads(pickle.dumps(loaded))):
        assert str(again.summary()) == str(loaded.summary())
        assert again.glance().equals(loaded.glance())


@pytest.mark.parametrize("name", KINDS)
def test_a_member_that_needs_the_rows_says_so(name, path):
    m = fitted(name)
    loaded, seeded = gk.load(m.save(path)), {"simulate": (1, 0), "bootstrap": (3, 0)}
    calls = {
        member: lambda m, member=member: getattr(m, member)(*seeded.get(member, ()))
        for member in [
            "predict",
            "residuals",
            "influence",
            "dfbetas",
            "vif",
            "goodness_of_fit",
            "margins",
            "robust",
            "simulate",
            "bootstrap",
            "parallel_test",
            "update",
            "confint",
            "drop1",
        ]
    }
    calls |= {"means": lambda m: m.means("g"), "anova": gk.anova, "pair": lambda m: gk.anova(m, m)}
    for member, call in calls.items():
        try:
            answer = call(loaded)
        except gk.GlmkitError as error:
            if "rows" not in str(error):
                with pytest.raises(gk.GlmkitError, match=re.escape(str(error))):
                    call(m)
            elif member in ("confint", "drop1", "anova"):
                assert "='wald'" in str(error)
        else:
            assert str(answer) == str(call(m)), member


@pytest.mark.parametrize(
    ("formula", "family", "rows"),
    [
        ("event ~ x + year + I(year^2) + I(year^3)", "binomial", 400),
        ("y ~ factor(k) + factor(g) * x + year + I(year^2) + I(year^3)", "gaussian", 3000),
        ("y ~ x + I(1e4 * k + year) + I((1e4 * k + year)^2) + I(k^2) | k + g", "gaussian", 1500),
        ("count ~ x | k + g", "poisson", 1500),
        ("y ~ x * factor(g) + x:year", "cumulative", 3000),
        ("event ~ x + year + I(2 * x) + strata(id)", "binomial", 400),
    ],
)
def test_hard_designs_keep_their_digits(formula, family, rows, path):
    data = table(rows)
    m = gk.fit(formula, data, family)
    new = pd.concat([data.head(3), data.head(3).assign(x=2.0, year=2003.5)])
    assert_same_answers(gk.load(m.save(path)), m, new)
    assert "secret" not in path.read_text("utf-8")


def test_clustered_absorbed_and_dask_fits(path):
    data = table(400).reset_index(drop=True)
    for m in (
        gk.fit("y ~ x | k + g", data).robust(cluster="id"),
        gk.fit("event ~ ns(x, 2)", dd.from_pandas(data, npartitions=2), "binomial"),
    ):
        assert_same_answers(gk.load(m.save(path)), m, data.head())


def test_arrays_and_labels_stay_behind(path):
    sizes = []
    for data in (table(200), table(8000)):
        arrays = {"weights": data.g + 1, "subset": (data.k > 0).to_numpy()}
        clustered = gk.fit("y ~ x", data, **arrays).robust(cluster=data.id)
        for m in (
            gk.fit("I(x > 0.2) ~ x + year", data, "binomial"),
            gk.fit("y ~ x", data, correlation=gk.exchangeable("id")),
            gk.fit("event ~ x + strata(id)", data, "binomial"),
            clustered,
        ):
            text = m.save(path).read_text("utf-8")
            assert "secret" not in text
            sizes.append(len(text))
            assert_allclose(gk.load(path).coef, m.coef)
    assert_allclose(sizes[4:], sizes[:4], 0.1)
    loaded = gk.load(path)
    assert str(loaded.summary()) == str(clustered.summary())
    with pytest.raises(gk.GlmkitError, match=r"weights had a value for each of the rows"):
        loaded.update(data=data)
    with pytest.raises(gk.GlmkitError, match=r"cluster had a label for each of the rows"):
        loaded.update(data=data, **arrays)
    assert_allclose(pickle.loads(pickle.dumps(clustered)).update().se, clustered.se)


def lengths(value, place=()):
    """How many values a document has at each place."""
    if isinstance(value, dict):
        return sum((lengths(own, (*place, key)) for key, own in value.items()), Counter())
    if isinstance(value, list):
        return sum((lengths(own, place) for own in value), Counter())
    return Counter([place])


@pytest.mark.parametrize("name", sorted(KINDS.keys() - {"159 thresholds", "strata", "gee"}))
def test_no_file_grows_with_the_rows_or_names_a_group_when_told_not_to(name, path):
    kind, sizes = KINDS[name], []
    for m in (fitted(name), kind.make(prepared(ordinary_data(rows=640)))):
        sizes.append(
            lengths(json.loads(m.save(path, groups=False, baseline=False).read_text("utf-8")))
        )
    assert not [place for place, count in sizes[1].items() if count > 1.5 * sizes[0][place] + 10]


@pytest.mark.parametrize(
    ("formula", "family", "arguments"),
    [
        ("y ~ x | id + g", "gaussian", {}),
        ("y ~ x + (x | id)", "gaussian", {}),
        ("count ~ x + (1 | id) + (1 | k)", "poisson", {}),
        ("y ~ x + (1 | id/g)", "gaussian", {}),
        ("event ~ x + strata(id)", "binomial", {}),
        ("Surv(exp(y), x > -1) ~ x + strata(id)", "cox", {}),
        ("y ~ x", "gaussian", {"correlation": gk.exchangeable("id")}),
        ("y ~ x", "gaussian", {"design": gk.survey(strata="id")}),
    ],
)
def test_without_groups_no_label_is_left(formula, family, arguments, path):
    m = gk.fit(formula, table(200), family, **arguments)
    assert "secret" not in m.save(path, groups=False).read_text("utf-8")
    assert_allclose(gk.load(path).tidy(), m.tidy())


@pytest.mark.parametrize("groups", ["| k + year", "+ (1 | k) + (1 | year)"])
def test_pairs_of_groups_are_kept_only_if_they_are_not_the_rows(groups, path):
    panel = table(400).assign(k=np.arange(400) // 20, year=np.arange(400) % 20)
    balanced = gk.fit(f"I(y + k %% 3 + year %% 2) ~ x {groups}", panel)
    assert_same_answers(gk.load(balanced.save(path)), balanced, panel.head())
    m = balanced.update(data=panel.iloc[1:])
    assert max(lengths(json.loads(m.save(path).read_text("utf-8"))).values()) < 399
    assert_same_answers(gk.load(path), m, panel.head(), intervals=False)
    with pytest.raises(gk.GlmkitError, match="rows"):
        gk.load(path).predict(panel.head(), interval="confidence")
    assert_same_answers(gk.load(m.save(path, exact=True)), m, panel.head())
    m = m.update(data=panel.assign(k=panel.k // 4, year=panel.year // 4))
    assert_same_answers(gk.load(m.save(path)), m, panel.head())


@pytest.mark.parametrize("name", ["cox", "cox separated"])
def test_a_baseline_does_not_show_the_covariates_of_those_at_risk(name, path):
    loaded = gk.load((m := fitted(name)).save(path))
    assert not loaded._model.stats.baseline.means[:2].any()
    assert_allclose(*(fit.predict(DATA, "survival", at=[2, 5]) for fit in (loaded, m)))
    with pytest.raises(gk.GlmkitError, match="exact=True"):
        loaded.predict(NEW, "survival", "confidence", at=1)
    tied = gk.fit("Surv(g + 1, event) ~ x", table(400), "cox")
    fits = gk.load(tied.save(path)), tied
    assert_allclose(*(fit.predict(NEW, "survival", "confidence", at=2) for fit in fits))


def test_a_baseline_can_be_left_out(path):
    loaded = gk.load((m := fitted("cox")).save(path, baseline=False))
    assert_same_answers(loaded, m, NEW)
    with pytest.raises(gk.GlmkitError, match="baseline=False"):
        loaded.predict(NEW, "survival", at=1)


@pytest.mark.parametrize(("terms", "most_open"), [("x", 0), ("x + year", 0.03)])
def test_separation_by_numbers_predicts_as_the_fit_does(terms, most_open, path):
    m, new = gk.fit(f"I(x > 0.2) ~ {terms}", table(200), "binomial"), table(2000)
    loaded, own = gk.load(m.save(path)).predict(new), m.predict(new)
    assert_allclose(loaded.dropna(), own[loaded.notna().to_numpy()])
    assert loaded.isna().mean() - own.isna().mean() <= most_open
    assert pickle.loads(pickle.dumps(m)).predict(new).equals(own)


@pytest.mark.parametrize(
    ("larger", "family", "arguments"),
    [
        ("amount ~ x + g", "gamma", {"weights": "low + 1"}),
        ("count ~ x + g", "negative_binomial", {"offset": "log(amount)"}),
        ("count ~ x + g", "quasipoisson", {}),
        ("count ~ x + g | id", "poisson", {}),
        ("grade ~ x + g", "cumulative", {}),
        ("Surv(amount, event) ~ x + g", "cox", {}),
        ("count ~ s(x, k = 4) + g", "poisson", {}),
        ("amount ~ x + g + (1 | id)", "gaussian", {"method": "ml"}),
        ("event ~ x + g", "binomial", {"correlation": gk.exchangeable("id")}),
    ],
)
def test_loaded_fits_are_compared_as_the_originals_are(larger, family, arguments, path):
    m = gk.fit(larger, DATA, family, **arguments)
    fits = [m.update(". ~ . - g"), m]
    loaded = [gk.load(each.save(path)) for each in fits]
    for test in (None, "wald"):
        expected = gk.anova(*fits, test=test).frame
        assert_allclose(gk.anova(*loaded, test=test).frame, expected, 1e-8)
        assert_allclose(gk.anova(fits[0], loaded[1], test=test).frame, expected, 1e-8)


def test_loaded_fits_that_may_not_be_nested_are_refused(path):
    m = gk.fit("count ~ x + g", DATA, "poisson")
    for other, message in [
        (m.update("steady ~ x"), "same rows"),
        (m.update("count ~ x", weights="low + 1"), "same rows"),
        (m.update("count ~ x", offset="log(amount)"), "same rows"),
        (m.update("count ~ amount"), "only the smaller has amount"),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            gk.anova(gk.load(other.save(path)), m)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x | id + g", "gaussian"), ("count ~ x + I(count == 0 & x > 1) | id", "poisson")],
)
def test_groups_can_be_left_out(formula, family, path):
    plain = gk.fit(formula, data := table(200), family)
    for m in (plain, plain.robust(cluster="id")):
        assert "secret" in m.save(path).read_text("utf-8")
        assert "secret" not in m.save(path, groups=False).read_text("utf-8")
        loaded = gk.load(path)
        assert_allclose(loaded.tidy(), m.tidy())
        assert loaded.glance().equals(m.glance())
        with pytest.raises(gk.GlmkitError, match="groups=False"):
            loaded.predict(data)
        assert_allclose(loaded.update(data=data).se, m.se)


def test_functions_are_given_again(path):
    env = {"bend": partial(np.maximum, 0.3)}
    m = gk.fit("count ~ bend(x)", DATA, "poisson", env=env).robust(cluster="id")
    with pytest.raises(gk.GlmkitError, match=r"bend.*env"):
        gk.load(m.save(path)).predict(NEW)
    assert_same_answers(gk.load(path, env), m, NEW)
    assert_allclose(gk.load(path, env).update(data=DATA).se, m.se)
    assert_allclose(pickle.loads(pickle.dumps(m)).predict(), m.predict())


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before = fitted("gamma").save(path).read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(gk.GlmkitError, match="No space left"):
        fitted("poisson").save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_bad_files_are_named(path):
    text = fitted("gamma").save(path).read_text("utf-8")
    for content, message in [
        (text[:-50].encode(), "damaged"),
        (text.replace('"nobs": 160', '"nobs": 161').encode(), "damaged"),
        (text.replace('"format": 1', '"format": 2').encode(), "format 2.*newer"),
        (b'{"format": 1}', "not a model"),
        (b"[1]", "not a model"),
        (b"\xff\xd8\xff", "not a saved model"),
        (pickle.dumps(1), "is a pickle"),
    ]:
        path.write_bytes(content)
        with pytest.raises(gk.GlmkitError, match=message):
            gk.load(path)
    with pytest.raises(gk.GlmkitError, match="Cannot read"):
        gk.load(path.with_name("absent"))
    document = files.read(fitted("gamma").save(path))
    files.write(path, document | {"family": {"$": "builtins.dict"}})
    with pytest.raises(gk.GlmkitError, match=r"builtins\.dict.*newer release"):
        gk.load(path)


@pytest.mark.parametrize("name", json.loads((FILES / "answers.json").read_text()))
def test_files_of_format_1_still_open(name):
    loaded, recorded = gk.load(FILES / name), json.loads((FILES / "answers.json").read_text())
    assert_allclose(answers(loaded), np.array(recorded[name], float), 1e-9)
    assert loaded.formula in str(loaded.summary()) and loaded.glance().nobs.item() == loaded.nobs


def test_the_kept_files_have_every_field_that_is_written(path):
    """A field that no kept file has could be renamed, and no test would notice."""
    kept = set().union(*(fields_in(json.loads(f.read_text("utf-8"))) for f in FILES.glob("*.json")))
    for name in KINDS:
        assert fields_in(files.read(fitted(name).save(path))) <= kept, "Run make_files.py"
