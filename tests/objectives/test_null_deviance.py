"""The null deviance is the deviance of an intercept alone, however it is found."""

import numpy as np
import pytest

import glmkit as gk


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("I(y > 2)", gk.binomial("cloglog")),
        ("cbind(y, 20 - y)", gk.binomial("log")),
        ("y", gk.poisson("sqrt")),
        ("I(y + 1)", gk.gamma()),
        ("I(y - 10)", gk.gaussian()),
        ("I(y - 1)", gk.gaussian("log")),
        ("I(0 * y)", gk.poisson()),
    ],
    ids=str,
)
def test_the_null_deviance_is_that_of_an_intercept(response, family):
    rng = np.random.default_rng(3)
    data = {"y": rng.poisson(3, 60), "x": rng.normal(size=60), "w": rng.integers(1, 4, 60)}
    full, null = (gk.fit(f"{response} ~ {terms}", data, family, weights="w") for terms in "x1")
    assert full.null_deviance == pytest.approx(null.deviance, rel=1e-10)
