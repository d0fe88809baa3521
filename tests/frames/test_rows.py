"""Rows and values are the user's: indexes, long ids, times and frames that change."""

import datetime as dt
import decimal
import io
import pickle
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.frames.threads import holding_threads

RNG = np.random.default_rng(8)
DATA = pd.DataFrame(RNG.uniform(1, 2, (60, 3)), columns=["x", "y", "w"]).assign(
    firm=np.arange(60) // 5, year=np.arange(60) % 5
)
SORTED = DATA.sort_values("x")
LIBRARIES = {
    "pandas": lambda d: d,
    "arrow-backed": lambda d: pa.Table.from_pandas(d).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "arrow": lambda d: pa.Table.from_pandas(d).replace_schema_metadata(),
    "lists": lambda d: d.to_dict("list"),
    "dask": lambda d: dd.from_pandas(d, 3),
}
each_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


@pytest.mark.parametrize(
    "call",
    [
        lambda: gk.fit("y ~ x", SORTED, weights=DATA.w),
        lambda: gk.fit("y ~ x", SORTED, freq=DATA.year),
        lambda: gk.fit("y ~ x", SORTED, offset=DATA.w),
        lambda: gk.fit("y ~ x", SORTED, subset=DATA.w > 1.2),
        lambda: gk.fit("y ~ z", SORTED, env={"z": DATA.w}),
        lambda: gk.fit("y ~ x", {"y": DATA.y, "x": SORTED.x}),
        lambda: gk.fit("y ~ x", dict(SORTED.items()), weights=DATA.w),
        lambda: gk.fit("y ~ x", SORTED.reset_index(drop=True), weights=SORTED.w),
        lambda: gk.fit("y ~ x", SORTED).robust(cluster=DATA.firm),
        lambda: gk.fit("y ~ x", SORTED).robust(cluster=DATA[["firm", "year"]]),
        lambda: gk.fit("y ~ x", SORTED).bootstrap(5, cluster=DATA.firm),
        lambda: gk.fit("y ~ x", DATA).robust(cluster=DATA.firm).update(data=SORTED),
        lambda: gk.fit("y ~ x", DATA, weights=DATA.w).update(data=SORTED),
        lambda: gk.fit("y ~ x + w", DATA).predict({"x": DATA.x, "w": SORTED.w}),
        lambda: gk.split_time({"t": DATA.x, "s": SORTED.w > 1.5}, "t", "s", [1]),
    ],
)
def test_a_series_in_another_order_is_refused(call):
    with pytest.raises(gk.DataError, match="index.*reindex.*to_numpy"):
        call()


def test_a_series_that_contradicts_no_index_goes_by_position():
    want = gk.fit("y ~ x", DATA, weights="w").coef
    for data in (SORTED, dict(SORTED.items()), pl.from_pandas(SORTED), SORTED.set_index("firm")):
        m = pickle.loads(pickle.dumps(gk.fit("y ~ x", data, weights=SORTED.w)))
        assert_allclose(m.update().coef, want)


@each_library
@pytest.mark.parametrize(("shift", "dtype"), [(2 * 10**17, "Int64"), (10**19, "UInt64")])
def test_long_ids_with_one_missing(convert, shift, dtype):
    ids = [None if row == 7 else firm + shift for row, firm in enumerate(DATA.firm.tolist())]
    data, short = convert(DATA.assign(firm=pd.array(ids, dtype))), DATA.drop(index=7)
    got, want = (gk.fit("y ~ x + factor(firm)", d) for d in (data, short))
    assert_allclose(got.coef, want.coef)
    assert got.coef.index[-1] == f"factor(firm){shift + 11}"
    got, want = (gk.fit("y ~ x", d, subset="!is.na(firm)") for d in (data, short))
    assert_allclose(got.robust(cluster="firm").se, want.robust(cluster="firm").se)
    assert gk.fit("y ~ x", data, subset=f"firm != '{shift + 3}'").nobs == 54
    with pytest.raises(gk.DataError, match="in quotes"):
        gk.fit("y ~ x", data, subset=f"firm != {shift + 3}")


@pytest.mark.parametrize("kind", [int, decimal.Decimal])
def test_long_ids_from_outside_the_data(kind):
    ids = [None, *(kind(firm + 10**18) for firm in DATA.firm.tolist()[1:])]
    m, want = (gk.fit("y ~ x", DATA, subset=DATA.index > 0), gk.fit("y ~ x | firm", DATA[1:]))
    assert_allclose(m.robust(cluster=ids).se, m.robust(cluster="firm").se)
    assert_allclose(
        gk.fit("y ~ x | id", DATA, env={"id": pd.Series(ids, dtype=object)}).se, want.se
    )


def test_ids_that_have_already_lost_digits_are_refused():
    data = DATA.assign(id=(10**18 + 99 * DATA.firm).where(DATA.index > 0))
    with pytest.raises(gk.DataError, match="'id'.*dtype"):
        gk.fit("y ~ x | id", data)
    assert gk.model_matrix("~ factor(n)", {"n": [1e16, 1e17, 2.5e18]}).shape == (3, 3)


@each_library
@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "America/Los_Angeles"])
def test_times_are_compared_and_labelled_on_their_own_clocks(convert, zone):
    days = pd.date_range("2021-03-01", periods=60, tz=zone)
    data = convert(DATA.assign(day=days, naive=days.tz_localize(None)))
    for subset, rows in {
        "day >= '2021-03-11'": 50,
        "day <= '2021-04'": 32,
        "day >= '2021'": 60,
        "day > as.Date('2021-04-01')": 28,
        "day >= start": 50,
        "day == naive": 60,
        "day - as.Date('2021-03-01') < 5": 5,
        "as.Date(day + 0.99) < '2021-03-05'": 4,
        "day > median(day)": 30,
        "day %in% c('2021-03-02', '2021-04-02', '2021-04-03')": 3,
        "!is.na(cut(day, as.Date(c('2021-03-02', '2021-03-09')), right = FALSE))": 7,
    }.items():
        env = {"start": dt.date(2021, 3, 11)}
        assert gk.fit("y ~ 1", data, subset=subset, env=env).nobs == rows, subset
    for term in ("factor(day)", "factor(as.Date(day))"):
        assert gk.model_matrix(f"~ {term}", data).columns[-1] == f"{term}2021-04-29"


@pytest.mark.parametrize("date", ["2021-01-01", "2021", "20210101", "1/1/2021", "'01/02/2021'"])
def test_what_is_not_a_date_is_not_compared_with_one(date):
    data = DATA.assign(day=pd.date_range("2020-12-01", periods=60))
    for subset in (f"day >= {date}", f"day %in% c({date})", f"day > as.Date({date})"):
        with pytest.raises(gk.DataError, match="'2021-03-01'"):
            gk.fit("y ~ x", data, subset=subset)


@pytest.mark.parametrize("term", ["day", "factor(day)", "I(day >= '2021-03-03')"])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "+09:00"])
def test_new_times_are_read_in_the_fitted_zone(term, zone):
    day = pd.Series(pd.date_range("2021-03-01", periods=5, tz=zone)[DATA.year])
    m = gk.fit(f"y ~ {term}", DATA.assign(day=day))
    for new in (day.dt.tz_convert("UTC"), day.dt.tz_localize(None), day.dt.strftime("%F")):
        assert_allclose(m.predict({"day": new}), m.predict())


def test_a_change_of_the_clocks_merges_no_hours_and_shortens_no_day():
    hours = pd.date_range("2021-10-31 01:00", periods=4, freq="h", tz="Europe/Berlin")
    labels = gk.model_matrix("~ 0 + factor(t)", {"t": hours}).columns.str[20:]
    assert list(labels) == ["01:00:00", "02:00:00", "02:00:00+01:00", "03:00:00"]
    data = DATA.assign(day=pd.date_range("2021-03-26", periods=5, tz="Europe/Berlin")[DATA.year])
    got, want = (gk.fit("y ~ x", data, correlation=gk.ar1("firm", t)) for t in ("day", "year"))
    assert_allclose(got.correlation, want.correlation)


@each_library
def test_python_objects_and_the_last_date(convert):
    day = [dt.date(2021, 1, 1), dt.date(9999, 12, 31), None, dt.date(1600, 1, 1)] * 15
    data = convert(DATA.assign(day=day, flag=[True, False, None, True] * 15))
    got = gk.model_matrix("~ day + flag + I(day == '9999-12-31')", data)
    assert list(got.columns[1:3]) == ["day", "flagTRUE"]
    assert np.asarray(got)[:3, [1, 3]].tolist() == [[18628, 0], [2932896, 1], [-135140, 0]]


def test_dates_that_dask_made_into_text_are_no_factor():
    data = dd.from_map(lambda day: DATA.assign(day=dt.date(2021, 1, day)), [1, 2])
    with pytest.raises(gk.DataError, match=r"factor\(day\).*to_datetime"):
        gk.fit("y ~ day", data)


def test_categories_of_zoned_times_have_local_labels():
    day = pd.Categorical(pd.date_range("2021-03-01", periods=5, tz="Asia/Tokyo")[DATA.year])
    assert gk.fit("y ~ x", DATA.assign(day=day), subset="day != '2021-03-01'").nobs == 48


@each_library
def test_a_column_of_nulls(convert):
    with pytest.raises(gk.DataError, match="Every value of 'notes' is missing"):
        gk.fit("y ~ notes", convert(DATA.assign(notes=None)))


def test_intervals_are_in_the_order_of_their_ends():
    bands = pd.cut(DATA.firm, [-5, 2, 10, 20]).astype("interval")
    data = DATA.assign(g=bands)
    text = pd.read_csv(io.StringIO(data.to_csv()))
    for stored in (data, data.astype({"g": object}), dd.from_pandas(data, 4), text):
        assert list(gk.model_matrix("~ g", stored).columns[1:]) == ["g(2, 10]", "g(10, 20]"]


def test_index_levels_serve_as_columns():
    data = DATA.set_index(["firm", "year"])
    assert gk.fit("y ~ .", data).formula == "y ~ x + w"
    want = gk.fit("y ~ x + firm", DATA).robust(cluster="firm")
    for stored in (dd.from_pandas(DATA.set_index("firm"), 3), data):
        m = gk.fit("y ~ x + firm", stored).robust(cluster="firm")
        assert_allclose(m.se, want.se)
    assert_allclose(pickle.loads(pickle.dumps(m)).update().predict(data), want.predict())
    assert {"firm", "year"} <= {*gk.split_time(data.assign(s=1), "x", "s", [1.5])}


def test_patsys_quoted_names():
    m = gk.fit('y ~ log(Q("leaf area"))', DATA.rename(columns={"x": "leaf area"}))
    assert m.coef["log(`leaf area`)"] == gk.fit("y ~ log(x)", DATA).coef.iloc[1]


CHANGES = {
    "rows": lambda part, n: part.iloc[n % 7 :],
    "values": lambda part, n: part.assign(x=part.x + 1e-4 * n),
    "pairing": lambda part, n: part.assign(y=np.roll(part.y, n)),
    "levels": lambda part, n: part.assign(g=part.g + str(n)),
}


def changing(change):
    # Dask pickles the function, and from Python 3.14 itertools.count does not pickle.
    calls, data = iter(range(10**6)), DATA.assign(g=["a", "b"] * 30)
    return dd.from_pandas(data, 2).map_partitions(lambda part: change(part, next(calls)), meta=data)


@pytest.mark.parametrize("change", CHANGES)
def test_a_dask_frame_that_changes_is_refused(change):
    with dask.config.set({"glmkit.cache": 0}), pytest.raises(gk.DataError, match="persist"):
        gk.fit("y ~ x + g", changing(CHANGES[change]))


def test_a_cached_fit_refuses_rows_that_are_read_again_and_differ():
    m = gk.fit("y ~ x", changing(CHANGES["values"]))
    with pytest.raises(gk.DataError, match="values of 'x' changed"):
        m.robust(cluster="firm")


def test_a_dask_frame_may_change_its_order_and_rounding():
    data = changing(lambda d, n: d.sample(frac=1, random_state=n).assign(x=d.x + 1e-16 * (n % 5)))
    with dask.config.set({"glmkit.cache": 0}):
        assert_allclose(gk.fit("y ~ x", data).coef, gk.fit("y ~ x", DATA).coef)


def test_the_blas_limit_is_restored_when_the_first_thread_leaves_first():
    before = threadpoolctl.threadpool_info()
    entered, leave = threading.Event(), threading.Event()

    def outlast():
        with holding_threads():
            entered.set()
            leave.wait()

    other = threading.Thread(target=outlast)
    with holding_threads():
        other.start()
        entered.wait()
    leave.set()
    other.join()
    assert threadpoolctl.threadpool_info() == before


def test_averages_and_plots_read_times_in_the_column_s_zone():
    days = pd.date_range("2021-03-01", periods=3, tz="Asia/Tokyo").repeat(4)
    data = pd.DataFrame({"day": days, "x": np.arange(12) % 4, "y": np.arange(12.0) ** 2})
    for formula in ["y ~ x + day", "y ~ x + factor(day)"]:
        m, second = gk.fit(formula, data), data.assign(day=days[4])
        for value in ["2021-03-02", pd.Timestamp("2021-03-02"), days[4]]:
            mean = m.means("day", at={"day": [value]}).estimate.item()
            assert mean == pytest.approx(m.predict(second).mean())
        line = m.plot.effect("x", at={"day": "2021-03-02"}).axes[0].lines[0]
        assert line.get_ydata()[0] == pytest.approx(m.predict(second).iloc[0])
        assert m.plot.effect("x", by="day").axes[0].lines
