"""A saved model gives the same answers, holds no rows, and is safe to write and to read."""

import json
import pickle
import re
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from kinds import DATA, KINDS, NEW, fitted
from numpy.testing import assert_allclose
from saving.make_files import FILES, answers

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


def rowless_members(m, new):
    slope = f"`{m.coef.index[-1]}`"
    yield lambda m: re.sub(r"rows? \([^)]*\)", "rows", " ".join(str(m.summary()).split()))
    yield lambda m: m.tidy()
    yield lambda m: m.vcov
    yield lambda m: m.glance()
    yield lambda m: m.ancillary
    yield lambda m: m.correlation
    yield lambda m: m.confint(method="wald")
    yield lambda m: m.hypothesis(f"{slope} = 0").frame
    yield lambda m: m.estimate(f"exp({slope})")
    yield lambda m: m.drop1("wald").frame
    yield lambda m: m.contrast("x", values=[0, 1], at=new.filter(["g", "year"]).iloc[0].to_dict())
    for kind in (1, 2, 3, "variables"):
        yield lambda m, kind=kind: gk.anova(m, type=kind, test="wald").frame
    for kind in ("link", "response"):
        for interval in (None, "confidence", "prediction"):
            yield lambda m, kind=kind, interval=interval: m.predict(new, kind, interval)


def assert_same_answers(loaded, m, new, tolerance=1e-9):
    for member in rowless_members(m, new):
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
    assert_same_answers(loaded, m, DATA.head(12))
    if name != "pooled":
        assert_allclose(loaded.update(data=DATA).se, m.se)
    for again in (gk.load(loaded.save(path)), pickle.loads(pickle.dumps(loaded))):
        assert str(again.summary()) == str(loaded.summary())
        assert again.glance().equals(loaded.glance())


@pytest.mark.parametrize("name", KINDS)
def test_a_member_that_needs_the_rows_says_so(name, path):
    m = fitted(name)
    loaded, seeded = gk.load(m.save(path)), {"simulate": (1, 0), "bootstrap": (3, 0)}
    members = ["predict", "residuals", "influence", "dfbetas", "vif", "goodness_of_fit", "margins"]
    members += ["robust", "simulate", "bootstrap", "parallel_test", "update", "confint", "drop1"]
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
        ("y ~ x + I(1e4 * k + year) + I((1e4 * k + year)^2) + I(k^2) | k + g", "gaussian", 400),
        ("count ~ x | k + g", "poisson", 400),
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


def test_separation_by_a_number_leaves_predictions_open_but_never_wrong(path):
    data = table(200)
    m = gk.fit("I(x > 0.2) ~ x", data, "binomial")
    loaded = gk.load(m.save(path))
    assert len(loaded._model.separation.faces) == 2
    predicted = loaded.predict(data)
    assert predicted.notna().equals(data.x < 0)
    assert_allclose(predicted.dropna(), 0, atol=1e-12)
    assert pickle.loads(pickle.dumps(m)).predict(data).notna().all()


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
