"""Labels mean what they say, however they are stored."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

RNG = np.random.default_rng(3)
X = RNG.normal(size=90)
DATA = pd.DataFrame(
    {
        "x": X,
        "event": (X + RNG.logistic(size=90) > 0) * 1,
        "grade": np.digitize(X + RNG.logistic(size=90), [-1, 1]) * 5,
        "job": np.arange(90) % 3 + 1,
        "t": RNG.exponential(size=90),
    }
)


def through_stata(frame, **labels):
    file = io.BytesIO()
    frame.to_stata(file, write_index=False, value_labels=labels)
    return pd.read_stata(io.BytesIO(file.getvalue()))


def storages(labels):
    values = np.array(labels)[DATA.event]
    for order in (labels, labels[::-1]):
        for ordered in (False, True):
            data = DATA.assign(event=pd.Categorical(values, order, ordered))
            yield from (data, pa.Table.from_pandas(data), pl.from_pandas(data))


@pytest.mark.parametrize(
    "labels",
    [
        ["no", "yes"],
        ["Control", "Case"],
        ["2. No", "1. Yes"],
        ["not ill", "ill"],
        ["0", "1"],
        [0, 1],
    ],
)
@pytest.mark.parametrize(
    ("formula", "family"), [("event ~ x", "binomial"), ("Surv(t, event) ~ x", "weibull")]
)
def test_storage_order_does_not_choose_the_event(labels, formula, family):
    want = gk.fit(formula, DATA, family).coef
    for data in storages(labels):
        assert_allclose(gk.fit(formula, data, family).coef, want)


@pytest.mark.parametrize(
    "labels", [["alive", "dead"], ["censored", "relapse"], ["censored", "not censored"]]
)
def test_a_status_in_words(labels):
    data = DATA.assign(event=np.array(labels)[DATA.event])
    got, want = (gk.fit("Surv(t, event) ~ x", d, "weibull").coef for d in (data, DATA))
    assert_allclose(got, want)


def test_a_status_that_names_no_event_is_refused():
    with pytest.raises(gk.DataError, match="'a', 'b'.*event == "):
        gk.fit("Surv(t, event) ~ x", next(storages(["a", "b"])), "weibull")


@pytest.mark.parametrize("response", ["relevel(event, 'yes')", "factor(event, c('yes', 'no'))"])
def test_an_order_in_the_formula_chooses_the_event(response):
    got = gk.fit(f"{response} ~ x", next(storages(["no", "yes"])), "binomial")
    assert_allclose(got.coef, -gk.fit("event ~ x", DATA, "binomial").coef)


def test_an_unordered_response_of_numbers_is_in_numeric_order():
    data = DATA.assign(grade=pd.Categorical(DATA.grade, [5, 99, 10, 0]))
    got, want = (gk.fit("grade ~ x", d, "cumulative") for d in (data, DATA))
    pd.testing.assert_series_equal(got.coef, want.coef)
    assert_allclose(got.predict(type="mean"), want.predict(type="mean"))
