"""Reading tables: every library and dtype gives one result, and untidy text is refused."""

import datetime as dt
import decimal
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import glmkit as gk
from glmkit.errors import DataError
from glmkit.formula import build_model, model_matrix
from glmkit.frames import Frame, read_frame

FORMULA = "~ x + k + tree + flag + day"


@pytest.fixture
def tidy():
    rng = np.random.default_rng(5)
    return pd.DataFrame(
        {
            "x": rng.normal(size=40).round(2),
            "k": rng.integers(1, 6, 40),
            "tree": rng.choice(["ash", "Elm", "oak"], 40),
            "flag": rng.random(40) < 0.5,
            "day": pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(0, 90, 40), "D"),
        }
    )


def padded(data):
    return data.convert_dtypes().reindex(range(len(data) + 2))


STORAGE = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "arrow-backed with nulls": lambda d: padded(d).convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object),
    "object with nulls": lambda d: padded(d).astype(object),
    "small integers": lambda d: d.astype({"k": "uint8"}),
    "sparse": lambda d: d.astype(
        {"k": "Sparse[int]", "x": "Sparse[float]", "flag": "Sparse[bool]"}
    ),
    "decimal": lambda d: d.assign(x=[decimal.Decimal(str(x)) for x in d.x]),
    "dates": lambda d: d.assign(day=d.day.dt.date),
    "time zone": lambda d: d.assign(day=d.day.dt.tz_localize("UTC")),
    "empty rows": padded,
    "repeated index": lambda d: d.set_axis([7] * len(d)),
    "polars": pl.from_pandas,
    "polars with nulls": lambda d: pl.from_pandas(padded(d)),
    "polars lazy": lambda d: pl.from_pandas(d).lazy(),
    "polars types": lambda d: (
        pl.from_pandas(padded(d))
        .cast({"x": pl.String})
        .cast({"tree": pl.Categorical, "day": pl.Date, "x": pl.Decimal(9, 2), "k": pl.Int128})
    ),
    "arrow": pa.Table.from_pandas,
    "arrow with nulls": lambda d: pa.Table.from_pandas(padded(d)).replace_schema_metadata(),
    "arrow batch": pa.RecordBatch.from_pandas,
    "lists": lambda d: d.to_dict("list"),
    "other indexes": lambda d: {**d.to_dict("series"), "x": d.x.set_axis(d.index + 100)},
}


@pytest.mark.parametrize("storage", STORAGE)
def test_storage_does_not_change_the_design(tidy, storage):
    want, got = model_matrix(FORMULA, tidy), model_matrix(FORMULA, STORAGE[storage](tidy))
    assert list(got.columns) == ["(Intercept)", "x", "k", "treeElm", "treeoak", "flagTRUE", "day"]
    assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
def test_single_precision_levels_are_labelled_as_typed(dtype):
    data = pd.DataFrame({"x": pd.Series([0.1, 0.2, 0.2, 0.1], dtype=dtype), "y": [1, 2, 4, 3]})
    m = gk.fit("y ~ factor(x)", data)
    assert list(m.coef.index) == ["(Intercept)", "factor(x)0.2"]
    assert m.predict({"x": [0.2]}).item() == pytest.approx(3)


def test_stated_level_order_is_kept():
    order, values = ["low", "mid", "high"], ["high", "low", None, "mid"]
    categorical = pd.DataFrame({"g": pd.Categorical(values, order, ordered=True)})
    table = pa.Table.from_pandas(categorical)
    for data in [
        categorical,
        table,
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame({"g": pl.Series(values, dtype=pl.Enum(order))}),
    ]:
        g = Frame.of(data).column("g")
        assert (g.levels, g.ordered, g.declared) == (tuple(order), True, True)
        assert g.codes.tolist() == [2, 0, -1, 1]


def test_text_sorts_without_regard_to_case_or_accents():
    g = Frame.of({"g": ["b", "Z", "é", "B", "a", " "]}).column("g")
    assert (g.levels, g.declared, g.codes[-1]) == (("a", "b", "B", "é", "Z"), False, -1)


def test_dates_are_days_and_label_themselves():
    data = {
        "day": [dt.date(1970, 1, 3), dt.date(2020, 5, 1)],
        "wait": pd.to_timedelta([12, 48], "h"),
    }
    got = model_matrix("~ 0 + day + wait + I(day > '2000-01-01') + factor(day)", data)
    assert got.columns[-1] == "factor(day)2020-05-01"
    assert got.to_numpy().tolist() == [[2, 0.5, 1, 0, 0], [18383, 2, 0, 1, 1]]


def test_long_identifiers_stay_distinct():
    data = {"id": np.array([0, 1, 2, 1]) + 10**18}
    assert model_matrix("~ factor(id)", data).columns[-1] == "factor(id)1000000000000000002"
    codes = np.arange(120) // 3
    m = gk.fit("y ~ 1", {"id": codes + 10**18, "y": np.sqrt(np.arange(120))})
    assert m.robust(cluster="id").se.iloc[0] == pytest.approx(m.robust(cluster=codes).se.iloc[0])


def test_numbers_that_print_alike_are_one_level():
    assert model_matrix("~ 0 + factor(x)", {"x": [0.3, 0.1 + 0.2, 1]}).sum().tolist() == [2, 1]


def test_single_precision_equals_the_number_it_was_written_as():
    data = {"x": np.array([0.1, 0.2], dtype=np.float32)}
    got = model_matrix("~ I(x == 0.1) + I(0.1 < x) + I(x %in% c(0.2, 3))", data)
    assert got.to_numpy().tolist() == [[1, 1, 0, 0], [1, 0, 1, 1]]


def test_later_edits_do_not_reach_a_frame(tidy):
    want, arrays, polars = (
        tidy.x.tolist(),
        {"x": tidy.x.to_numpy(copy=True)},
        pl.from_pandas(tidy.copy()),
    )
    frames = [Frame.of(data) for data in (tidy, arrays, polars)]
    read_early = frames[0].column("x")
    tidy.loc[3, "x"] = arrays["x"][3] = polars[3, "x"] = 99.0
    assert read_early.tolist() == want
    assert all(frame.column("x").tolist() == want for frame in frames)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_some_rows_of_a_frame_can_be_sent_to_a_worker(tidy, convert):
    frame = pickle.loads(pickle.dumps(Frame.of(convert(tidy)).take(slice(5, None, 2))))
    assert frame.column("x").tolist() == tidy.x[5::2].tolist()


def test_take_and_attach_follow_the_rows(tidy):
    frame = Frame.of(tidy.set_axis(tidy.index + 100)).attach({"n": np.arange(40)})
    part = frame.take(slice(None, None, -3)).take(np.array([2, 0]))
    assert list(part.index) == [133, 139] and part.column("n").tolist() == [33, 39]
    assert part.column("x").tolist() == tidy.x[[33, 39]].tolist()


def test_columns_are_not_copied_when_rows_are_dropped(tidy):
    data = tidy.assign(gappy=tidy.x.where(tidy.k > 1))
    frame = Frame.of(data)
    _, blocks = build_model("~ x + k + gappy", read_frame(frame))
    for (_, name), values in blocks.items[0].variables.items():
        assert np.shares_memory(values, frame.stored(name))


MEASURED = [f"{value / 4}" for value in range(1, 16)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*MEASURED, "unknown"], "'unknown'.*to_numeric"),
        (["0", "1", "."], r"'\.'"),
        ([*MEASURED, "<0.1"], "'<0.1'"),
        ([1.5, 2.5, 3, "#DIV/0!"], "#DIV/0!"),
        (["1", "2", " ", "3"], "only numbers"),
        (["1,5", "2", "0,25"], "decimal commas"),
        (["900", "1,200", "1,300,000"], "thousands"),
        ([f"${value}" for value in MEASURED], "signs or units"),
        ([f"{value} kg" for value in MEASURED], "signs or units"),
        (["−1", "2", "3"], "signs or units"),
        ([f"2020-01-{day}" for day in range(10, 30)], "to_datetime"),
        (["oak", "Oak ", "elm"], "'oak'.*'Oak '|'Oak '.*'oak'"),
        (["red oak", "red  oak", "elm"], "two ways"),
    ],
)
def test_untidy_text_is_refused_unless_it_is_meant(values, message):
    with pytest.raises(DataError, match=f"'v'.*({message})"):
        model_matrix("~ v", {"v": values})
    levels = len({str(value) for value in values} - {" "})
    assert model_matrix("~ factor(v)", {"v": values}).shape[1] == levels
    assert model_matrix("~ v", {"v": pd.Categorical(map(str, values))}).shape[1] == levels


@pytest.mark.parametrize(
    "values",
    [
        ["0", "1", "2", "3+"],
        ["02134", "10001"],
        ["5%", "10%", "20%"],
        ["1", "many"],
        [f"{age}-{age + 4}" for age in range(0, 90, 5)],
    ],
)
def test_labels_that_resemble_numbers_are_categories(values):
    assert model_matrix("~ v", {"v": values}).shape[1] == len(values)


@pytest.mark.parametrize(
    "formula", ["~ log(v)", "~ I(v > 2)", "~ I(v)", "~ poly(v, 2)", "~ I(v == 2)", "~ c(v)"]
)
def test_numbers_as_text_are_named_inside_expressions(formula):
    with pytest.raises(DataError, match="'v'.*'unknown'"):
        model_matrix(formula, {"v": [*MEASURED, "unknown"]})


SAVED = {
    "spaces": lambda text: text.replace(",", " , "),
    "spaces in the rows": lambda text: text.replace(",", " , ").replace("x , k , tree", "x,k,tree"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "title": lambda text: "Survey of trees,,\n" + text,
    "bare title": lambda text: "Survey of trees\n" + text,
    "units": lambda text: text.replace("tree\n", "tree\nm,count,\n"),
    "empty rows": lambda text: text + ",,\n , , \n",
    "capitals": lambda text: text.replace("oak", "OAK", 1),
    "header twice": lambda text: text + "x,k,tree\n",
}


@pytest.mark.parametrize("style", SAVED)
def test_no_way_of_saving_silently_changes_the_design(tidy, style):
    data = tidy[["x", "k", "tree"]].assign(tree=tidy.tree.where(tidy.index > 0))
    text = SAVED[style](data.to_csv(index=False, na_rep="NA", lineterminator="\n"))
    saved = pd.read_csv(io.StringIO(text))
    if style == "spaces in the rows":
        want = model_matrix("~ x + k + tree", data)
        pd.testing.assert_frame_equal(model_matrix("~ x + k + tree", saved), want)
    else:
        with pytest.raises(DataError):
            model_matrix("~ x + k + tree", saved)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"Age ": [1], "b": [2]}, "Did you mean 'Age '"),
        ({"age;sex": ["1;f"]}, "separator"),
        ({"Survey": ["age"], "Unnamed: 1": ["sex"]}, "title row"),
        (pd.DataFrame([[1, 2]], columns=["age", "age"]), "2 columns named 'age'"),
        (pa.table([[1], [2]], names=["age", "age"]), "repeat a column name"),
        ({"age": [1, 2], "sex": [1]}, "same number of rows"),
        ({"age": [[1], [2]]}, "'age'.*lists"),
        (pl.DataFrame({"age": [[1], [2]]}), "'age'.*lists"),
        (pl.LazyFrame({"age": ["old"]}).cast(pl.Int8), "query of the data failed"),
        (
            pa.table({"age": pa.UnionArray.from_sparse(pa.array([0], "int8"), [pa.array([1])])}),
            "'age' cannot be used",
        ),
        ({"age": [1j, 2j]}, "'age'.*complex"),
        ({"age": []}, "no rows"),
        ({"age": [None, None]}, "Every value of 'age' is missing"),
        (np.ones((2, 2)), "not ndarray"),
    ],
)
def test_unusable_tables_say_why(data, message):
    with pytest.raises(DataError, match=message):
        model_matrix("~ age", data)


@pytest.mark.parametrize(
    "variant",
    [
        "cafe\u0301",
        "café.",
        "ｃａｆé",
        "caf\u200bé",
        "<b>café</b>",
        "**café**",
        "\x1b[31mcafé\x1b[0m",
    ],
)
def test_a_label_spelt_another_way_is_refused(variant):
    with pytest.raises(DataError, match="typed two ways"):
        model_matrix("~ place", {"place": ["café", "bar", variant, "bar"]})


@pytest.mark.parametrize("variant", [' "low"', "'low'", "\u201cLow\u201d"])
def test_a_quoted_copy_of_a_label_is_refused(variant):
    data = {"g": ["low", "high", variant]}
    with pytest.raises(DataError, match=r"typed two ways.*factor\(g\).*replace\(.*, 'low'\)"):
        model_matrix("~ g", data)
    assert model_matrix("~ factor(g)", data).shape[1] == 3


@pytest.mark.parametrize("marker", [".", " ?", ".a", "-", "#DIV/0!", "#VALUE!"])
def test_a_mark_for_a_missing_value_is_no_level(marker):
    text = f"g,x\nlow,1\nhigh,2\n{marker},3\n"
    data = pd.read_csv(io.StringIO(text))
    for formula in ("~ g", "~ relevel(g, 'low')", "~ I(g == 'low')", "~ tolower(g)"):
        with pytest.raises(DataError, match="'g'.*na_values"):
            model_matrix(formula, data)
    assert len(model_matrix("~ g", pd.read_csv(io.StringIO(text), na_values=[marker]))) == 2
    assert model_matrix("~ factor(g)", data).shape == (3, 3)
    assert model_matrix("~ g", data.astype({"g": "category"})).shape == (3, 3)


@pytest.mark.parametrize("labels", [["-", "+", "++"], ["A", "A'", "A''"], ['"a"', '"b"', "why?"]])
def test_punctuation_can_be_part_of_a_label(labels):
    assert model_matrix("~ g", {"g": labels}).shape[1] == 3


@pytest.mark.parametrize("first", ["x", "tree", "grams", "change"])
def test_rows_that_end_in_a_comma_are_refused(tidy, first):
    grams = (3000 + 500 * tidy.x).round(-2).astype(int)
    data = tidy.assign(grams=grams, change=tidy.k - 3, a=np.arange(40), b=1.5)[[first, "a", "b"]]
    header, rows = data.to_csv(index=False, lineterminator="\n").split("\n", 1)
    text = header + "\n" + rows.replace("\n", ",\n")
    with pytest.raises(DataError, match="index_col=False"):
        model_matrix(f"~ {first}", pd.read_csv(io.StringIO(text)))
    got = model_matrix(f"~ {first}", pd.read_csv(io.StringIO(text), index_col=False))
    assert_array_equal(got, model_matrix(f"~ {first}", data))


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda d: d[d.k > 2].sort_values("x"),
        lambda d: d.set_axis(1000 + 7 * d.index).sample(40, replace=True, random_state=1),
        lambda d: pd.concat([d, d.assign(x=-d.x)]).query("k > 2").sort_values("x"),
        lambda d: pd.concat([d[28:], d[28:].assign(x=0.0)]),
        lambda d: d.set_axis([f"plot {row}" for row in d.index]),
        lambda d: d.set_axis([f"plot {row}" for row in d.index]).iloc[d.index.repeat(5)],
        lambda d: d.set_index("x"),
        lambda d: d.set_index("day").rename_axis(None),
    ],
)
def test_an_empty_last_column_is_no_fault_in_an_ordinary_frame(tidy, rearrange):
    data = rearrange(tidy.assign(notes=np.nan))
    assert len(model_matrix("~ k", data)) == len(data)


def test_a_frame_that_only_shows_its_schema_is_refused(tidy):
    class Foreign:
        def __dataframe__(self, *args, **kwargs):
            return pa.Table.from_pandas(tidy).__dataframe__()

    with pytest.raises(DataError, match="not Foreign"):
        model_matrix("~ x", Foreign())
