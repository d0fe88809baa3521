"""Imputation: what it draws, and the data that it is given."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import glmkit as gk


def holes(data, names, share=0.25):
    rng = np.random.default_rng(0)
    return data.assign(**{name: data[name].mask(rng.random(len(data)) < share) for name in names})


def mixed(n=120):
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    level = np.digitize(x + rng.normal(size=n), [-0.5, 0.5])
    columns = {
        "x": x.astype(np.float32),
        "count": pd.array(rng.poisson(3, n), "Int16"),
        "flag": pd.array(x > rng.normal(size=n), "boolean"),
        "text": np.array(["a", "b", "c"])[rng.integers(3, size=n)],
        "grade": pd.Categorical.from_codes(level, ["low", "mid", "high", "unused"], ordered=True),
        "day": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(level + x, "D"),
    }
    return holes(pd.DataFrame(columns), columns)


def test_copies_keep_dtypes_the_index_and_the_values_seen():
    data = mixed().astype({"text": object}).rename(columns={"count": 7})
    data["born"] = [datetime.date(1980, 1, 1 + k % 20) if k % 7 else None for k in range(120)]
    data.index = pd.Index([f"row {k // 2}" for k in range(120)], name="visit")
    before = data.copy()
    for copy in gk.impute(data, 2, seed=1):
        assert copy.notna().all(axis=None)
        assert copy.dtypes.equals(data.dtypes)
        assert copy.index.identical(data.index)
        for name in data:
            seen = data[name].notna().to_numpy()
            assert copy[name][seen].equals(data[name][seen])
            assert set(copy[name]) <= set(data[name])
    assert_frame_equal(data, before)


def test_a_seed_repeats_the_copies_however_many_there_are():
    first, second = gk.impute(mixed(), 2, seed=3, iterations=2)
    assert_frame_equal(gk.impute(mixed(), 1, seed=3, iterations=2)[0], first)
    assert not first.equals(second)


@pytest.mark.parametrize(
    ("convert", "back"),
    [
        (pl.from_pandas, pl.DataFrame.to_pandas),
        (lambda d: pl.from_pandas(d).lazy(), pl.DataFrame.to_pandas),
        (pa.Table.from_pandas, pa.Table.to_pandas),
        (lambda d: dd.from_pandas(d, npartitions=3), dd.DataFrame.compute),
        (lambda d: dict(d.items()), pd.DataFrame.copy),
    ],
)
def test_every_kind_of_frame_gets_the_same_draws(convert, back):
    data = mixed().drop(columns="grade")
    (expected,), (copy,) = (gk.impute(d, 1, seed=1, iterations=2) for d in (data, convert(data)))
    assert back(copy).to_dict("list") == expected.to_dict("list")


@pytest.mark.parametrize(
    ("levels", "ordered"), [(2, False), (4, True), (4, False), (14, False), (14, True)]
)
def test_categories_keep_their_relation_to_a_number(levels, ordered):
    rng = np.random.default_rng(2)
    codes = rng.integers(levels, size=3000)
    x = 3 * codes / levels + rng.normal(size=3000)
    lost = rng.logistic(size=3000) < x - 2
    labels = pd.Categorical.from_codes(np.where(lost, -1, codes), range(levels), ordered)
    drawn = [c.g.cat.codes[lost] for c in gk.impute({"g": labels, "x": x}, 5, seed=1)]
    assert_allclose(np.mean(drawn), codes[lost].mean(), 0.06)
    relation = np.mean([np.corrcoef(each, x[lost])[0, 1] for each in drawn])
    assert_allclose(relation, np.corrcoef(codes[lost], x[lost])[0, 1], 0, 0.07)


def test_the_mean_of_a_cell_is_as_uncertain_as_its_observed_rows_say():
    rng = np.random.default_rng(3)
    data = holes(pd.DataFrame({"g": np.arange(400) % 2, "y": rng.normal(size=400)}), "y", 0.7)
    m = gk.pool(gk.fit("y ~ g", copy) for copy in gk.impute(data, 200, seed=1))
    assert_allclose(m.se, gk.fit("y ~ g", data).se, 0.12)


def test_separation_and_collinearity():
    x = np.random.default_rng(4).normal(size=300)
    whole = pd.DataFrame({"x": x, "twice": 2 * x, "above": pd.array(x > 0), "kg": x**2 + 3 * x})
    whole["third"] = pd.cut(x, [-9, -0.5, 0.5, 9])
    data = holes(whole, ["above", "third", "kg"]).assign(lb=lambda d: 2.2 * d.kg)
    for copy in gk.impute(data, 3, seed=1):
        assert (copy[["above", "third"]] == whole[["above", "third"]]).mean().min() > 0.95
        assert copy.kg.corr(whole.kg) > 0.97
        assert copy.lb.corr(copy.kg) > 0.99


def test_more_columns_than_rows():
    wide = pd.DataFrame(np.random.default_rng(5).normal(size=(30, 50))).add_prefix("v")
    data = holes(wide.assign(y=5 * wide.v7, high=1.0 * (wide.v3 > 0)), ["y", "high"])
    (copy,) = gk.impute(data, 1, seed=1)
    assert copy.notna().all(axis=None)
    assert copy.y.corr(wide.v7) > 0.9


def test_groups_of_many_levels():
    rng = np.random.default_rng(6)
    patient, effects = np.arange(800) // 4, rng.normal(size=200)
    whole = pd.DataFrame({"id": [f"p{k}" for k in patient], "y": effects[patient]})
    whole = whole.assign(y=whole.y + rng.normal(0, 0.3, 800), age=rng.normal(size=200)[patient])
    data = holes(whole, ["y", "age"])
    data.loc[:39, "age"] = np.nan
    (copy,) = gk.impute(data, 1, seed=1)
    assert copy.y[data.y.isna()].corr(whole.y) > 0.75
    assert (copy.groupby("id").age.nunique() == 1).all()
    assert (copy.age == whole.age)[40:].mean() > 0.98
    assert gk.impute(holes(whole, ["id"], 0.1), 1, seed=1)[0].id.notna().all()


def test_columns_that_cannot_take_part_change_nothing():
    data = mixed()
    extras = {
        "id": np.arange(120) + 1000,
        "note": [f"seen by {k}" if k % 3 else None for k in range(120)],
        "ticked": np.where(np.arange(120) % 2, 1, np.nan),
        "empty": None,
        "tags": [[k] for k in range(120)],
        "site": "one",
    }
    messy = data.assign(**extras)
    with pytest.warns(gk.GlmkitWarning, match="'note' .ids or.*'ticked' .only one.*'empty' .no "):
        (copy,) = gk.impute(messy, 1, seed=1, iterations=2)
    assert_frame_equal(copy, gk.impute(data, 1, seed=1, iterations=2)[0].assign(**extras))
    (quiet,) = gk.impute(messy, 1, seed=1, iterations=2, exclude=["note", "ticked", "empty"])
    assert_frame_equal(quiet, copy)


def test_complete_empty_and_single_columns():
    for data in (mixed().dropna(), mixed().head(0)):
        assert_frame_equal(gk.impute(data, 1)[0], data)
    for name, column in mixed().items():
        assert gk.impute({name: column}, 1)[0][name].notna().all()


def test_numbers_as_text_draw_a_warning():
    with pytest.warns(gk.GlmkitWarning, match="'age' is taken as labels"):
        gk.impute(mixed().assign(age=[str(20 + k % 30) for k in range(120)]), 1, iterations=1)


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        ({"x": [1, np.inf, None]}, {}, "'x' has infinite"),
        ({"g": ["a", "?", "b"]}, {}, "mark for a missing"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "2 columns named"),
        ({"x": [1, 2, None]}, {"exclude": "X"}, "Did you mean 'x'"),
        ({"x": [1, 2, None]}, {"n": 0}, "n must be"),
        ({"x": [1, 2, None]}, {"n": 10**9}, "the limit is"),
        ("file.csv", {}, "must be a pandas"),
    ],
)
def test_bad_input(data, arguments, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.impute(data, **arguments)
