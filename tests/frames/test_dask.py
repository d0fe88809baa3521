"""A Dask frame gives the in-memory answer, reading and keeping no more than it must."""

import copy
import gc
import pickle
import re
import weakref
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import glmkit as gk
from glmkit.frames import read_frame, scheduling
from glmkit.frames.scheduling import Cache


def make_data(rows, seed=1):
    rng = np.random.default_rng(seed)
    x, u, g = rng.normal(size=rows), rng.uniform(size=rows), rng.choice(list("abc"), rows)
    latent = x + (g == "c") + rng.logistic(size=rows)
    columns = {
        "x": x,
        "u": u,
        "g": g,
        "z": rng.normal(size=rows),
        "k": rng.integers(30, size=rows),
        "w": rng.integers(1, 4, rows),
        "y": (latent > 0) * 1,
        "grade": np.digitize(latent, [-1, 0.3, 1.5]),
        "count": rng.negative_binomial(3, 1 / (1 + np.exp(0.3 * x))),
        "time": rng.gamma(2, np.exp(0.3 * x)),
        "separated": (latent > 0) * (g != "a") * 1,
        "certain": (rng.uniform(size=rows) < np.exp(1.6 * u - 1.2)) * 1,
    }
    return pd.DataFrame(columns)


DATA = make_data(400).sort_values(["g", "grade"], ignore_index=True)
DATA.loc[:20, "x"] = np.nan
#: Empty, sorted and uneven partitions, one of which loses all its rows.
PARTITIONS = [DATA[:0], DATA[:15], DATA[15:300], DATA[:0], DATA[300:]]


@pytest.fixture
def frame():
    return dd.concat([dd.from_pandas(part, npartitions=1) for part in PARTITIONS])


class Reader:
    """A source that records which columns are read, and can be asked for only some."""

    def __init__(self, partitions):
        self.partitions, self.reads = partitions, []

    def frame(self):
        def read(number, columns=None):
            part = self.partitions[number]
            self.reads.append(set(part if columns is None else columns))
            return part if columns is None else part[columns]

        read.__dask_tokenize__ = lambda: id(self)
        return dd.from_map(read, range(len(self.partitions)), meta=self.partitions[0][:0])


def assert_same(got, want):
    got = got.compute() if dask.is_dask_collection(got) else got
    assert_frame_equal(pd.DataFrame(got), pd.DataFrame(want), rtol=1e-5, check_index_type=False)


MODELS = [
    ("time ~ x + g", "gaussian", {"subset": "u > 0.1", "weights": "w"}),
    ("y ~ ns(x, 3) + g", "binomial", {}),
    ("separated ~ x + g", "binomial", {}),
    ("separated ~ x + g", "binomial", {"method": "firth"}),
    ("certain ~ u", gk.binomial("log"), {}),
    ("cbind(count, w) ~ x + g", "binomial", {}),
    ("count ~ x * g + offset(u)", "poisson", {"freq": "w"}),
    ("count ~ x + g", "negative_binomial", {}),
    ("time ~ x + g + I(2 * x)", "gamma", {}),
    ("grade ~ x + cs(g)", "cumulative", {"weights": "w"}),
    ("grade ~ x + g", gk.cumulative(scale="~ z"), {}),
    ("time ~ x + g", "cumulative", {}),
    ("grade ~ x + g", "multinomial", {}),
    ("grade ~ x + g", "continuation_ratio", {}),
    ("grade ~ x + g", "adjacent_category", {}),
    ("Surv(time, u < 0.8) ~ x + g", "weibull", {}),
]


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize(("formula", "family", "arguments"), MODELS)
def test_every_family_agrees_with_memory_and_pickles(frame, formula, family, arguments):
    want, got = (gk.fit(formula, data, family, **arguments) for data in (DATA, frame))
    stored = pickle.loads(pickle.dumps(got))
    assert_same(got.tidy(), want.tidy())
    # A separated fit names some rows, and a pickle leaves their labels behind.
    labels = re.compile(r"\(\d+,[\d,\s]+\.\.\.\)")
    assert str(stored.summary()).split() == labels.sub("", str(got.summary())).split()
    # The columns are centred partition by partition, which can change the number of steps.
    steps = re.compile(r"Number of iterations: \d+")
    assert steps.sub("", str(got.summary())) == steps.sub("", str(want.summary()))
    assert repr(stored).split() == labels.sub("", repr(want)).split()
    assert_same(got.predict(), want.predict())
    assert_same(*(m.predict(DATA.tail(3), interval="confidence") for m in (stored, want)))


METHODS = {
    "anova": lambda m: gk.anova(m).frame,
    "drop1": lambda m: m.drop1().frame,
    "confint": lambda m: m.confint(),
    "parallel_test": lambda m: m.parallel_test().frame,
    "HC3": lambda m: m.robust("HC3").se,
    "cluster": lambda m: m.robust(cluster=["k", "round(z)"]).se,
    "lags": lambda m: m.robust(lags=3).se,
    "margins": lambda m: m.margins(),
    "intervals": lambda m: m.predict(interval="confidence"),
    "influence": lambda m: m.influence(),
    "goodness_of_fit": lambda m: m.goodness_of_fit().frame,
    "update": lambda m: gk.anova(m, m.update(". ~ . + z")).frame,
}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.filterwarnings("ignore:With only . clusters")
def test_inference_agrees_with_memory(frame, method):
    assert_same(*(method(gk.fit("grade ~ x + g", data, "cumulative")) for data in (frame, DATA)))


def test_categories_unknown_to_dask(frame):
    frame = frame.astype({"g": "category", "grade": "category"})
    assert not frame.g.cat.known
    got, want = (gk.fit("grade ~ x + g", data, "multinomial") for data in (frame, DATA))
    assert_same(got.coef, want.coef)
    assert_same(want.predict(frame), want.predict(DATA))


@pytest.mark.parametrize("cache", ["0", "1MB", "1GB"])
def test_the_cache_changes_only_how_often_rows_are_read(cache):
    data = make_data(60_000)
    reader = Reader([data[:0]] * 4 + [data[at : at + 10_000] for at in range(0, 60_000, 10_000)])
    with dask.config.set({"glmkit.cache": cache}):
        m = gk.fit("y ~ x + z + g", reader.frame(), "binomial")
        assert_allclose(m.coef, gk.fit("y ~ x + z + g", data, "binomial").coef, atol=1e-7)
        # The sample is kept whatever the limit, and takes its room first.
        sample = Cache._filled[m._model.objective.sample.cache]
        assert sum(Cache._filled.values()) <= max(dask.utils.parse_bytes(cache), sample)
        if cache == "1GB":
            assert len(reader.reads) == 10
        reader.reads.clear()
        assert m.deviance > 0
    assert len(reader.reads) in {"0": [10], "1MB": range(1, 6), "1GB": [0]}[cache]


def test_only_the_columns_used_are_read():
    reader = Reader(PARTITIONS)
    frame = reader.frame()
    m = gk.fit("y ~ x", frame, "binomial", weights="w")
    for act, columns in [
        (m.drop1, "ywx"),
        (partial(m.robust, cluster="k"), "ywxk"),
        (partial(m.update, ". ~ z"), "ywz"),
        (m.predict(frame).compute, "x"),
    ]:
        act()
        assert set.union(*reader.reads) == set(columns)
        reader.reads.clear()


def test_row_results_are_lazy_and_line_up_with_the_frame():
    reader, want = Reader(PARTITIONS), gk.fit("y ~ x + g", DATA, "binomial")
    frame = reader.frame()
    got = gk.fit("y ~ x + g", frame, "binomial")
    reader.reads.clear()
    new = frame.assign(p=want.predict(frame), r=got.residuals())
    assert not reader.reads and list(new.dtypes[["p", "r"]]) == [np.float64] * 2
    assert_same(new[["p", "r"]], DATA.assign(p=want.predict(), r=want.residuals())[["p", "r"]])
    assert isinstance(got.predict(DATA), pd.Series)


def test_a_new_fit_displaces_an_old_cache_and_a_cache_goes_with_its_fit(frame):
    gc.collect()
    old = gk.fit("y ~ x + g", frame, "binomial")
    (size,) = Cache._filled.values()
    with dask.config.set({"glmkit.cache": 1.5 * size}):
        new = gk.fit("y ~ x + g", frame, "binomial")
        assert list(Cache._filled) == [new._model.blocks.cache]
        assert old.deviance == new.deviance
    cache = weakref.ref(new._model.blocks.cache)
    new.margins()
    del new
    assert cache() is None


def test_results_merge_in_order_and_repeat_exactly():
    frame = dd.from_pandas(DATA, npartitions=70)
    assert read_frame(frame).sum(lambda rows: list(rows.index)) == list(DATA.index)
    first, second = (gk.fit("count ~ z", frame, "poisson").coef for _ in range(2))
    assert_series_equal(first, second, check_exact=True)


def test_later_edits_and_copies_leave_a_fit_as_it_is(frame):
    m = gk.fit("y ~ x", frame, "binomial")
    frame["x"] = 0.0
    assert_same(copy.deepcopy(m).predict(), gk.fit("y ~ x", DATA, "binomial").predict())


def test_a_pickle_holds_no_rows():
    fits = [
        gk.fit("y ~ x", dd.from_pandas(make_data(rows), npartitions=3), "binomial")
        for rows in (300, 30_000)
    ]
    small, large = (pickle.dumps(m.robust(cluster="k")) for m in fits)
    assert len(large) < 1.05 * len(small) and b"dask" not in large
    stored = pickle.loads(large)
    assert "clustered by k" in str(pickle.loads(pickle.dumps(stored)).summary())
    for act in (stored.robust, stored.predict, stored.residuals, stored.margins, stored.update):
        with pytest.raises(gk.GlmkitError, match="a saved fit holds none"):
            act()
    assert stored.update(data=DATA).nobs == 379


def test_a_pickle_from_memory_keeps_its_clusters():
    m = gk.fit("y ~ x + g", DATA, "binomial").robust(cluster="k")
    assert_same(pickle.loads(pickle.dumps(m)).update(". ~ x").se, m.update(". ~ x").se)


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ xx", {}, "no column 'xx'"),
        ("y ~ log(x)", {}, f"the first being {DATA.index[DATA.x < 0][0]}\\."),
        ("count ~ x", {}, "count"),
        ("y ~ x", {"weights": np.ones(400)}, "must be a column"),
        ("y ~ x", {"subset": "x > 99"}, "No rows"),
        ("time ~ x | k", {"family": "gaussian"}, "in memory"),
    ],
)
def test_refusals(frame, formula, arguments, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.fit(formula, frame, **{"family": "binomial", **arguments})


@pytest.mark.parametrize("watched", [False, True])
def test_progress_shows_only_to_someone_watching(frame, watched, monkeypatch, capsys):
    monkeypatch.setattr(scheduling, "is_watched", lambda: watched)
    monkeypatch.setattr(scheduling, "DELAY_SECONDS", 0)
    gk.fit("z ~ 1", frame)
    assert ("Pass" in capsys.readouterr().err) == watched


@pytest.fixture(scope="module")
def large():
    data = make_data(60_000)
    data.loc[::97, "z"] = np.nan
    return data


def read_in_parts(data, formula, family):
    """A fit with no cache, and how many times each column was read."""
    reader = Reader([data[at : at + 15_000] for at in range(0, len(data), 15_000)])
    with dask.config.set({"glmkit.cache": 0}):
        m = gk.fit(formula, reader.frame(), family)
    return m, {name: sum(name in read for read in reader.reads) / 4 for name in data}


@pytest.mark.parametrize(("response", "family"), [("y", "binomial"), ("grade", "cumulative")])
def test_a_large_fit_reads_a_complete_column_few_times(large, response, family):
    formula = f"{response} ~ x + z + ns(u, 3) + g"
    (got, reads), want = read_in_parts(large, formula, family), gk.fit(formula, large, family)
    assert_frame_equal(got.tidy(), want.tidy(), rtol=1e-6)
    # Two readings find that nothing fits in the cache, two learn the design, and the rest climb.
    assert got.nobs == want.nobs and reads["x"] <= 8 < reads["u"]


def test_an_outlier_that_the_sample_misses_is_found(large):
    data = large.assign(x=large.x.mask(large.index == 7, 1e9), twin=large.u)
    data.loc[7, "twin"] = 1e9
    formula = "time ~ x + twin"
    assert_same(read_in_parts(data, formula, "gaussian")[0].tidy(), gk.fit(formula, data).tidy())


def test_a_large_cox_model_starts_from_a_sample(large):
    formula = "Surv(ceiling(10 * time), y) ~ x + z + strata(g)"
    got, want = read_in_parts(large, formula, "cox")[0], gk.fit(formula, large, "cox")
    assert got._model.objective.sample
    assert_same(got.tidy(), want.tidy())


def test_fused_tasks_give_the_same_sums(monkeypatch):
    blocks = read_frame(dd.from_pandas(DATA, npartitions=70))
    monkeypatch.setattr("glmkit.frames.dask.threads", lambda: 1)
    assert blocks.sum(lambda rows: list(rows.index)) == list(DATA.index)
