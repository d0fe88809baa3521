"""Labels mean what they say, however they are stored."""

import io

import dask.dataframe as dd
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


JOBS = through_stata(DATA, job={1: "employed", 2: "student", 3: "retired"})


@pytest.mark.parametrize("kind", [pa.int64(), pa.float64(), pa.string()])
def test_a_dictionary_of_numbers_is_in_numeric_order(kind):
    rows = DATA.sort_values("grade", key=lambda grade: (grade + 10) % 15)
    table = pa.table({"grade": pa.array(rows.grade).cast(kind).dictionary_encode()})
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert list(gk.model_matrix("~ grade", data))[1:] == ["grade5", "grade10"]


def test_a_number_with_one_label_is_refused_unless_it_is_a_rating():
    data = through_stata(DATA.assign(n=np.arange(90) % 5), n={0: "never", 4: "always"})
    for term in ("n", "log(n)", "I(n > 2)", "as.numeric(n)"):
        with pytest.raises(gk.DataError, match=r"partly labelled.*factor\(n\).*convert_categ"):
            gk.fit(f"x ~ {term}", data)
    assert gk.fit("x ~ factor(n)", data).coef.index[-1] == "factor(n)always"
    assert gk.fit("n ~ x", data, "cumulative").coef.index[0] == "never|1"


@pytest.mark.parametrize("kind", [int, float, str])
def test_as_numeric_gives_the_numbers_of_categories(kind):
    data = DATA.assign(grade=DATA.grade.astype(kind).astype("category"))
    assert_allclose(gk.model_matrix("~ as.numeric(grade)", data).iloc[:, 1], DATA.grade)
    ranks = gk.model_matrix("~ as.numeric(factor(grade))", DATA).iloc[:, 1]
    assert_allclose(ranks, DATA.grade / 5 + 1)


@pytest.mark.parametrize(
    "subset",
    [
        "job != 3",
        "3 != job",
        "job != TRUE",
        "job != grade",
        "!(job %in% c(3, 9))",
        "job != 'retierd'",
        "job != 'Retired'",
        "job != 'ret'",
        "job %in% c('employed', 'retird')",
        "!is.na(factor(job, levels = c('employed', 'retird')))",
        "!is.na(factor(job, exclude = 3))",
    ],
)
def test_a_comparison_that_cannot_hold_is_refused(subset):
    text = JOBS.astype({"job": str})
    for data in (JOBS, text, pl.from_pandas(text), dd.from_pandas(JOBS, 2)):
        with pytest.raises(gk.DataError, match="job.*retired"):
            gk.fit("t ~ x", data, subset=subset)


@pytest.mark.parametrize("subset", ["job != 'retired'", "(job > 1) != 'yes'", "t < '2021-01-01'"])
def test_numbers_are_not_compared_with_words(subset):
    with pytest.raises(gk.DataError, match="cannot be compared with the text"):
        gk.fit("t ~ x", DATA, subset=subset)


@pytest.mark.parametrize(
    ("labels", "absent"),
    [
        (["site 1", "site 2"], "'site 3'"),
        (["arm A", "arm B"], "'arm C'"),
        (["stage I", "stage II"], "'stage III'"),
        (["A+", "B+"], "'A-'"),
        (["employed", "student"], "'retired'"),
        (pd.Categorical([1, 2]), "3"),
    ],
)
def test_a_label_may_simply_have_no_rows(labels, absent):
    data = DATA.assign(g=pd.Series(labels).take(DATA.event).array)
    assert gk.fit("t ~ x", data, subset=f"g != {absent}").nobs == 90


@pytest.mark.parametrize(
    "term", ["factor(g, c('None', 'Some', 'Much'))", "relevel(g, 'None')", "I(g == 'None')"]
)
def test_a_stated_level_that_pandas_read_as_missing(term):
    text = "g\nNone\nSome\nMuch\n"
    with pytest.raises(gk.DataError, match="keep_default_na=False"):
        gk.model_matrix(f"~ {term}", pd.read_csv(io.StringIO(text)))
    assert (
        len(gk.model_matrix(f"~ {term}", pd.read_csv(io.StringIO(text), keep_default_na=False)))
        == 3
    )


@pytest.mark.parametrize(
    ("values", "harmful"),
    [
        (["AA", "Aa", "aa"], "replace"),
        (["Placebo", "10", "20"], "coerce"),
        (["a", "?"], "na_values"),
    ],
)
def test_the_harmless_remedy_comes_first(values, harmful):
    with pytest.raises(gk.DataError, match=rf"factor\(g\).*{harmful}"):
        gk.model_matrix("~ g", {"g": values})


def test_split_time_reads_a_labelled_status():
    want = gk.split_time(DATA, "t", "event", [1])
    for data in storages(["no", "yes"]):
        assert gk.split_time(data, "t", "event", [1]).event.tolist() == want.event.tolist()
