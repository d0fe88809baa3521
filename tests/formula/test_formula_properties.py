"""Properties of the formula layer that hold for any text and any partitioning."""

from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from glmkit.errors import GlmkitError
from glmkit.formula import (
    bases,
    crossing,
    deparse,
    elementwise,
    factors,
    model_matrix,
    parse_expression,
    statistics,
    vectors,
)
from glmkit.formula.evaluation import Scope
from glmkit.frames import Frame, LocalBlocks

DATA = pd.DataFrame(
    {
        "y": np.arange(8.0),
        "x": [0.5, -1, 2, np.nan, 3, 0, 7, 1e3],
        "k": [1, 2, 3, 1, 2, 3, 1, 2],
        "g": ["a", "b", None, "a", "c", "b", "a", "c"],
        "f": pd.Categorical(list("uvuvuvuv"), ["v", "u", "w"], ordered=True),
        "t": [True, False] * 4,
    }
)
MODULES = (bases, crossing, elementwise, factors, statistics, vectors)
FUNCTIONS = [name for module in MODULES for name in module.FUNCTIONS if "np." not in name]
FUNCTIONS.remove("[")
FUNCTIONS += ["C", "cbind", "cs", "offset", "strata", "Treatment", "contr.sum"]
ATOMS = [
    *DATA,
    *DATA,
    ".",
    "0",
    "1",
    "2",
    "3",
    ".5",
    "1e308",
    "Inf",
    "NA",
    "NULL",
    "TRUE",
    "'a'",
    "''",
    "c()",
    "1:3",
    "sum",
]
OPERATORS = ["+", "-", "*", "/", ":", "^", "%in%", "%%", "==", "<", "&", "|", "~"]
KEYWORDS = ["", "", "", "", "", "levels=", "labels=", "df=", "knots=", "base=", "na.rm=", "x="]
KEYWORDS += ["exclude=", "sep=", "degree="]


def compound(inner):
    argument = st.builds(str.__add__, st.sampled_from(KEYWORDS), inner)
    arguments = st.lists(argument, max_size=3).map(", ".join)
    return st.one_of(
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS), arguments),
        st.builds("I({})[, {}]".format, inner, inner),
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}({})".format, st.sampled_from(["", "-", "!", "I"]), inner),
    )


expressions = st.recursive(st.sampled_from(ATOMS), compound, max_leaves=8)
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@seeded
@given(st.sampled_from(["", "y ~ ", "~ "]), expressions | st.text() | st.text("xg~+-:()`'\\,=1. "))
def test_any_text_gives_a_design_or_a_glmkit_error(start, text):
    with suppress(GlmkitError):
        assert np.isfinite(model_matrix(start + text, DATA).to_numpy()).all()


@seeded
@given(expressions)
def test_deparsed_text_parses_to_the_same_tree(text):
    tree = parse_expression(text)
    assert parse_expression(deparse(tree)) == tree


class Partitions(LocalBlocks):
    in_memory = False


@settings(seeded, max_examples=60)
@given(st.lists(st.lists(st.floats(-1e100, 1e100) | st.just(1.0)), min_size=1).filter(any))
def test_quantiles_over_partitions_are_exact(parts):
    blocks = Partitions([Frame.of({"x": np.array(part, dtype=float)}) for part in parts])
    values = np.concatenate(parts)
    x = Scope(blocks, ("x",), None, ["x"]).variable(parse_expression("x"))
    ranks = np.linspace(0, 1, len(values))
    got = statistics.quantiles(x, ranks)
    assert_allclose(got, np.sort(values), rtol=0, atol=1e-13 * np.abs(values).max() + 1e-300)
    assert (got[0], got[-1]) == (values.min(), values.max())
