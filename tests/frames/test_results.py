"""Results share no state, however their frames were made."""

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.frames import Frame
from glmkit.frames.results import table_of


@pytest.mark.parametrize("second", [[3.0, 4.0], [3, 4]])
def test_a_table_is_the_frame_that_pandas_would_make(second):
    columns = {"a": np.array([1.0, 2.0]), "b": np.array(second)}
    expected, table = pd.DataFrame(columns, ["x", "y"]), table_of(columns, ["x", "y"])
    pd.testing.assert_frame_equal(table, expected)
    table.iloc[0] = 0
    table.columns.name = "edited"
    pd.testing.assert_frame_equal(table_of(columns, ["x", "y"]), expected)


def test_an_edit_to_the_frame_of_tests_does_not_reach_their_printing():
    m = gk.fit("breaks ~ wool + tension", gk.datasets.load("warpbreaks"), "poisson")
    table = m.drop1()
    table.frame.loc["wool", "statistic"] = 0.0
    assert str(table) == str(m.drop1())


@pytest.mark.parametrize(
    "values",
    [["b", "a", "b"], ["a", " ", " NA"], [1.5, np.nan], [2, 1], [2**60 + 1, 2**60], [True, False]],
)
def test_a_few_values_are_read_as_a_column_of_them_is(values):
    quick, full = Frame.of_values("x", values), Frame.of({"x": values})
    assert type(quick.stored("x")) is type(full.stored("x"))
    assert quick.factor("x").levels == full.factor("x").levels
    assert quick.factor("x").codes.tolist() == full.factor("x").codes.tolist()
