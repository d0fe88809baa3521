"""A learnt design is plain data, of a size that the rows do not decide."""

import dataclasses
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest

from glmkit.errors import GlmkitError
from glmkit.formula import build_model
from glmkit.formula.steps import OPERATIONS, Apply
from glmkit.frames import read_frame

ENV = {"shift": lambda x, by: x + by, "two": 2, "initial": lambda s: [t[0] for t in s]}
TERMS = [
    "poly(x, 3) + poly(x, z, degree = 2) + poly(z, 2, raw = TRUE)[, 2]",
    "bs(x, df = 5) + ns(z, 3) + scale(x) + log(x, base = 2) + np.power(x, 2)",
    "cut(x, 3, labels = c('l', 'm', 'h')) + as.integer(factor(k)) + I(!(x > median(x)))",
    "interaction(g, k) + paste(g, k) + addNA(g) + droplevels(g) + as.character(k)",
    "relevel(g, 'b') * ordered(k) + factor(g, exclude = 'c') + ifelse(g == 'a', 'u', 'v')",
    "shift(x, by = two) + initial(id) + offset(z)",
    "I(id %in% c('p1', 'p2')) + I(id == 'p3') + as.numeric(written) + is.na(id)",
    "factor(id, levels = c('p1', 'p2')) + toupper(g) + I(ordered(g) > 'a')",
    "I(long == '9007199254740995') + as.Date(day) + I(g == 'a')",
    "I(toupper(id) == 'P1') + as.numeric(as.character(x))",
    "x + strata(id)",
    "x | g:k",
]


def table(n):
    rng, row = np.random.default_rng(1), np.arange(n)
    return pd.DataFrame(
        {
            **dict(zip("xzy", rng.uniform(1, 2, (3, n)), strict=True)),
            "g": np.resize(["a ", "b", "c", "c"], n),
            "k": row % 3,
            "id": [f"{'pq'[at % 5 == 0]}{at}" for at in range(n)],
            "written": (row + 0.5).astype(str),
            "long": 2**53 + row,
            "day": (np.datetime64("2020-01-01") + row.astype("timedelta64[D]")).astype(str),
        }
    )


def learn(terms, n=60):
    return build_model(f"y ~ {terms}", read_frame(table(n)), env=ENV)[0]


def design(spec):
    return read_frame(table(48)).peek(lambda frame: spec.matrix(spec.apply(frame)))


def rebuilt(value):
    """A copy made from fields and plain values alone."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return type(value)(**{name: rebuilt(getattr(value, name)) for name in names})
    if isinstance(value, dict):
        return dict(map(rebuilt, value.items()))
    if isinstance(value, tuple):
        return tuple(map(rebuilt, value))
    assert isinstance(value, str | int | float | np.ndarray | None)
    return value


@pytest.mark.parametrize("terms", TERMS)
def test_plain_data_give_the_same_design(terms):
    spec = learn(terms)
    np.testing.assert_array_equal(design(rebuilt(spec.for_saving()).bind(ENV)), design(spec))


@pytest.mark.parametrize("terms", TERMS)
def test_size_does_not_grow_with_the_rows(terms):
    small, large = (len(pickle.dumps(rebuilt(learn(terms, n).for_saving()))) for n in (60, 900))
    assert large < small + 50


def test_a_function_that_was_not_given_again_is_named():
    with pytest.raises(GlmkitError, match="function shift came from env"):
        design(learn("shift(x, 1)").for_saving().bind(None))


def test_an_unknown_operation_is_refused():
    with pytest.raises(GlmkitError, match="no operation 'novel'"):
        Apply("novel", (), {}, "novel(x)")


def test_operations_keep_the_names_that_saved_models_use():
    saved = (
        "as_kind kind; as_logical; as_nominal; as_numbers; as_text; between low high; "
        "bind_columns names; call name keywords; cut breaks right closed levels; "
        "drop_levels levels; event_status censored low high; exclude_levels excluded; in choices; "
        "interaction levels separator lexical; keep_levels levels; level_numbers levels; "
        "matrix_column position; missing_as_level levels; not; operators operators; "
        "orthogonal_polynomials centre alpha norms2; parse_numbers; paste separator; "
        "polynomial_products powers; powers degree; rename_levels old new new_codes; "
        "restricted_spline knots name; "
        "round_like other; single_column; spline knots coefficients degree natural; "
        "standardise centre spread; user_function name keywords constants; "
        "interval_censored; left_censored; refuse reason"
    )
    arguments = {name: rest for name, *rest in map(str.split, saved.split(";"))}
    assert arguments.keys() == OPERATIONS.keys()
    for name, function in OPERATIONS.items():
        assert {*arguments[name]} <= inspect.signature(function).parameters.keys()
