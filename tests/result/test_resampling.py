"""The bootstrap of a function of the fit."""

import numpy as np
import pytest
from kinds import DATA, fitted
from numpy.testing import assert_allclose

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("error", "ignore::glmkit.GlmkitWarning")


@pytest.mark.parametrize("name", ["cumulative", "freq", "robust", "separated", "ordinal mixed"])
def test_a_seed_gives_the_resamples_of_the_coefficients(name):
    m = fitted(name)
    ours, plain = m.bootstrap(3, 1, statistic=lambda f: f.coef), m.bootstrap(3, 1)
    assert_allclose(ours.samples, plain.samples[m.coef.index], 0.02 if "mixed" in name else 1e-5)
    assert ours.separated == plain.separated


def test_arrays_follow_their_rows():
    data = DATA.reset_index(drop=True).assign(x=lambda d: d.x.mask(d.index % 9 == 0))
    arrays = {"weights": data.low + 1, "offset": np.log(data.amount), "subset": data.id > 1}
    m = gk.fit("count ~ x + z", data, "poisson", env={"z": data.middle}, **arrays)
    m = m.robust(cluster=data.id.to_numpy())
    ours = m.bootstrap(3, 1, statistic=lambda f: f.coef)
    assert_allclose(ours.samples, m.bootstrap(3, 1).samples, 1e-5)


def test_the_function_sees_every_row_drawn_and_may_refit():
    def statistic(fit):
        return {"rows": len(fit.predict()), "slope": fit.update(". ~ x").coef["x"]}

    m = gk.fit("amount ~ x + g", DATA)
    samples = m.bootstrap(4, 1, statistic=statistic).samples
    assert (samples.rows == len(DATA)).all()
    assert_allclose(samples.slope, m.update(". ~ x").bootstrap(4, 1).samples.x)


def test_a_resample_without_the_reference_gives_no_value():
    data = DATA.assign(g=np.where(np.arange(160) == 0, "I", DATA.g))
    m = gk.fit("amount ~ g", data.astype({"g": "category"}))
    with pytest.warns(gk.GlmkitWarning, match="missing value"):
        result = m.bootstrap(8, 1, statistic=lambda f: f.coef["gb"])
    assert_allclose(result.samples.statistic, m.bootstrap(8, 1).samples.gb)
    assert 0 < result.incomplete == result.samples.statistic.isna().sum()


def test_refusals():
    m = fitted("binomial")
    for words, arguments in [
        ("by name", {"n": len}),
        ("a function", {"statistic": "coef"}),
        ("return numbers", {"statistic": lambda f: f.summary()}),
        ("kind='case'", {"statistic": len, "kind": "parametric"}),
    ]:
        with pytest.raises(gk.GlmkitError, match=words):
            m.bootstrap(**arguments)
