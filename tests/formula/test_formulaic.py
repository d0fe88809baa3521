"""Formula objects from formulaic, and a user's own contrasts."""

import numpy as np
import pandas as pd
import pytest
from formulaic import Formula
from numpy.testing import assert_allclose

import glmkit as gk

RNG = np.random.default_rng(3)
DATA = pd.DataFrame(RNG.uniform(1, 2, (24, 3)), columns=["y", "x", "plot area"]).assign(
    g=[*"abc"] * 8, k=[2, 1, 5, 7] * 6
)
OWN = pd.DataFrame({"any": [-2, 1, 1], "more": [0, -1, 1]}, index=[*"abc"])


@pytest.mark.parametrize(
    "text",
    [
        "y ~ x * g",
        "~ 0 + g + `plot area`",
        "y ~ 1",
        "np.log(y) ~ {x + 1} + I(`plot area`**2)",
        "y ~ C(g, contr.treatment('b')) + C(k, contr.treatment(base=2))",
        "y ~ C(g, contr.diff) + C(k, contr.helmert)",
    ],
)
def test_a_formula_object_gives_formulaics_own_design(text):
    want = Formula(text).get_model_matrix(DATA)
    assert_allclose(gk.model_matrix(Formula(text), DATA), getattr(want, "rhs", want))


def test_fit_and_update_take_a_formula_object():
    m = gk.fit(Formula("y ~ x | g"), DATA)
    assert m.formula == "y ~ x | g"
    assert m.coef.equals(gk.fit("y ~ x | g", DATA).coef)
    assert m.update(Formula("~ x + k")).formula == "y ~ x + k | g"


@pytest.mark.parametrize("given", [Formula("y + x ~ g"), Formula("y | x ~ g"), Formula(a="x")])
def test_a_formula_object_of_another_shape_is_refused(given):
    with pytest.raises(gk.GlmkitError, match="one response and no named parts"):
        gk.model_matrix(given, DATA)


def test_successive_differences_are_those_of_the_means():
    m = gk.fit("y ~ C(g, contr.sdif)", DATA)
    assert_allclose(m.coef.iloc[1:], np.diff(DATA.groupby("g").y.mean()))


@pytest.mark.parametrize("own", [OWN, OWN[::-1], OWN.to_numpy(), OWN.to_dict("list")])
def test_own_contrasts_come_from_env(own):
    got = gk.model_matrix("~ C(g, M)", DATA, env={"M": own})
    assert_allclose(got.iloc[:3, 1:], OWN)
    names = ["1", "2"] if isinstance(own, np.ndarray) else OWN.columns
    assert list(got.columns[1:]) == [f"C(g, M){name}" for name in names]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ([1, -1], "one row for each of its 3 levels"),
        (OWN.set_axis([*"abd"]), "but have 'a', 'b', 'd'"),
        (np.eye(3), "at most 2 columns"),
        ([1, 1, 1], "independent"),
        ([1, np.nan, 0], "finite numbers"),
        ("sum", "finite numbers"),
    ],
)
def test_unsuitable_contrasts_are_refused(own, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.model_matrix("~ C(g, M)", DATA, env={"M": own})
