"""Grouped and Cox models on a Dask frame give the in-memory answer, or a short refusal."""

import pickle
import re

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import glmkit as gk
from glmkit.frames import dask as on_dask
from glmkit.frames import read_frame

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


def make_data(groups=40):
    """Groups of uneven sizes, whose rows are in no order."""
    rng = np.random.default_rng(3)
    sizes = rng.integers(1, 12, groups)
    k, visit = np.arange(groups).repeat(sizes), np.concatenate([*map(np.arange, sizes)])
    x, g, effects = (
        rng.normal(size=len(k)),
        rng.choice(list("abc"), len(k)),
        rng.normal(size=groups),
    )
    eta = 0.5 * x + (g == "c") + effects[k] + x * rng.normal(0, 0.7, groups)[k]
    latent, time = eta + rng.logistic(size=len(k)), rng.exponential(np.exp(-eta / 2))
    columns = {
        "id": [f"p{own}" for own in k],
        "k": k,
        "site": k % 8,
        "visit": 2 * visit,
        "x": np.where(rng.uniform(size=len(k)) < 0.05, np.nan, x),
        "g": g,
        "u": rng.uniform(size=len(k)),
        "w": rng.integers(1, 4, len(k)),
        "normal": latent,
        "y": (latent > 0) * 1,
        "never_in_a": (latent > 0) * (g != "a") * 1,
        "grade": np.digitize(latent, [-1, 0.3, 1.5]),
        "count": rng.poisson(np.exp(eta / 2)),
        "time": time,
        "week": np.ceil(10 * time),
        "entry": np.floor(10 * time * rng.uniform(size=len(k))),
        "died": rng.uniform(size=len(k)) < 0.7,
    }
    data = pd.DataFrame(columns).sample(frac=1, random_state=1).reset_index(drop=True)
    data.loc[[5, 50], "id"] = None
    return data


DATA = make_data()


def partitioned(data=DATA):
    parts = [data[:0], data[:7], data[7:150], data[150:]]
    return dd.concat([dd.from_pandas(part, npartitions=1) for part in parts])


def assert_same(got, want):
    if isinstance(want, str):
        steps = re.compile(r"Number of iterations: \d+|Concordance: \S+")
        assert steps.sub("", got).split() == steps.sub("", want).split()
        return
    got = got.compute() if dask.is_dask_collection(got) else got
    assert_frame_equal(
        pd.DataFrame(got), pd.DataFrame(want), rtol=1e-4, atol=1e-6, check_index_type=False
    )


MODELS = {
    "linear": ("normal ~ x + g + (x | id)", "gaussian", {"weights": "w"}),
    "linear, by pairs": ("normal ~ x + (1 | site:g)", "gaussian", {"method": "ml", "freq": "w"}),
    "logistic": ("y ~ x + g + (1 | id)", "binomial", {}),
    "slopes": ("count ~ x + offset(u) + (x || k)", "poisson", {"quadrature": 3}),
    "Laplace": ("grade ~ x + (1 | k)", "cumulative", {"quadrature": 1}),
    "dispersion": ("time ~ x + (1 | id)", gk.gamma("log"), {}),
    "exchangeable": ("y ~ x + g", "binomial", {"correlation": gk.exchangeable("id"), "freq": "w"}),
    "ar1": ("normal ~ x", "gaussian", {"correlation": gk.ar1("id", "visit"), "weights": "w"}),
    "unstructured": (
        "count ~ x",
        "poisson",
        {"correlation": gk.unstructured("id", "visit"), "subset": "visit < 5"},
    ),
    "sets": ("y ~ x + g + site + strata(id)", "binomial", {}),
    "separated sets": ("never_in_a ~ x + g + strata(k)", "binomial", {"freq": "w"}),
    "cox": ("Surv(entry, week, died) ~ x + g + site + strata(site)", "cox", {"freq": "w"}),
    "breslow": ("Surv(week, died) ~ x + offset(u)", gk.cox("breslow"), {"weights": "u"}),
    "monotone": ("Surv(time, never_in_a) ~ x + g", "cox", {}),
    "firth": ("Surv(time, never_in_a) ~ x + g", "cox", {"method": "firth"}),
}


def both(name, frame=None):
    formula, family, arguments = MODELS[name]
    frames = partitioned() if frame is None else frame, DATA
    return [gk.fit(formula, data, family, **arguments) for data in frames]


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_agrees_with_memory(name):
    got, want = both(name)
    assert_same(got.tidy(), want.tidy())
    assert_same(str(got.summary()), str(want.summary()))
    assert_same(got.predict(type="link"), want.predict(type="link"))


NEW = DATA.dropna().head(3)
MEMBERS = {
    "drop1": lambda m: m.drop1().frame,
    "anova": lambda m: gk.anova(m, m.update(". ~ . + visit")).frame,
    "confint": lambda m: m.confint(terms="x"),
    "robust": lambda m: m.robust().tidy(),
    "cluster": lambda m: m.robust(cluster="site").tidy(),
    "predict": lambda m: m.predict(),
    "residuals": lambda m: m.residuals(),
    "margins": lambda m: m.margins("x", type="link"),
    "random_effects": lambda m: m.random_effects(),
    "curves": lambda m: m.predict(NEW, "survival", "confidence", at=[2, 5]),
    "influence": lambda m: m.influence(),
    "ph_test": lambda m: m.ph_test().frame,
    "bootstrap": lambda m: m.bootstrap(2, seed=1).se,
    "saved": lambda m: pickle.loads(pickle.dumps(m)).predict(NEW, "link", "confidence"),
}
REFUSED = {
    "linear": {"bootstrap"},
    "logistic": {"bootstrap"},
    "exchangeable": set(),
    "sets": {"predict", "residuals"},
    "cox": {"bootstrap", "influence"},
}


@pytest.mark.parametrize("name", REFUSED)
def test_members_agree_with_memory_or_refuse_after_one_shuffle(name, monkeypatch):
    shuffles, exchanged = [], on_dask.exchanged
    monkeypatch.setattr(
        on_dask, "exchanged", lambda *given: shuffles.append(1) or exchanged(*given)
    )
    (got, want), refused = both(name), set()
    for member, result in MEMBERS.items():
        try:
            expected = result(want)
        except gk.GlmkitError:
            continue
        try:
            assert_same(result(got), expected)
        except gk.GlmkitError as error:
            assert "needs the rows in memory" in str(error) and ". " not in str(error)
            refused.add(member)
    assert refused == REFUSED[name]
    # The second is that of the larger fit in anova.
    assert len(shuffles) == (0 if name == "cox" else 2)


def test_a_correlation_is_profiled_and_labels_may_be_unknown_to_dask():
    frame = partitioned().astype({"id": "category"})
    assert not frame.id.cat.known
    got, want = both("linear", frame)
    assert_same(got.random_effects(), want.random_effects())
    assert_same(*(m.confint(terms="sd(x|id)") for m in (got, want)))


def test_a_huge_risk_that_enters_late_and_times_that_differ_by_rounding():
    data = DATA.assign(shift=80.0 * (DATA.entry == 5), week=(DATA.week / 7 + DATA.u) - DATA.u)
    formula = "Surv(entry / 7, week, died) ~ x + offset(shift)"
    got, want = (gk.fit(formula, rows, "cox") for rows in (partitioned(data), data))
    assert got._model.objective.risks(got._model.params).exact
    assert_same(got.tidy(), want.tidy())


@pytest.mark.parametrize("member", ["ph_test", "curves"])
def test_what_needs_every_row_s_influence_is_refused(member):
    with pytest.raises(gk.GlmkitError, match=r"A robust .* needs the rows in memory"):
        MEMBERS[member](both("breslow")[0])


def test_a_predictor_that_orders_the_events_has_risks_past_floating_point():
    data = DATA.head(160).assign(rank=lambda d: -(d.time.rank() ** 2))
    got, want = (gk.fit("Surv(time, died) ~ rank", d, "cox") for d in (partitioned(data), data))
    assert got.status == want.status == "separated" and got.coef["rank"] == np.inf


def test_a_shuffle_in_several_rounds_keeps_the_order():
    blocks = read_frame(dd.from_pandas(DATA, npartitions=20))
    arrived = blocks.exchange(lambda rows: ((row % 19, row) for row in rows.index), 19)
    found = arrived.collect(lambda own: own.collect(int))
    assert found == [list(DATA.index[target::19]) for target in range(19)]


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ x + (1 | id) + (1 | w)", {}, "several groupings, nested or crossed, needs the rows"),
        ("y ~ x + (1 | site/id)", {}, "several groupings"),
        ("I(k > 20) ~ x + (1 | id)", {}, "never varies within"),
        ("y ~ x + (1 | u)", {}, "has one row"),
        ("y ~ x + (I(k > 20) | id)", {}, "cannot identify"),
        ("y ~ x", {"correlation": gk.ar1("site", "visit")}, "site 0 has more than one row"),
        ("y ~ x + strata(u)", {}, "both a case and a control"),
    ],
)
def test_refusals(formula, arguments, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.fit(formula, partitioned(), "binomial", **arguments)
