"""Generalized linear models against R's `glm`."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

CASES = json.loads((Path(__file__).parents[1] / "reference" / "glm.json").read_text())
STATISTICS = [
    "deviance",
    "null_deviance",
    "df_residual",
    "nobs",
    "dispersion",
    "loglik",
    "aic",
    "bic",
]


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    case = CASES[request.param]
    data, family = gk.datasets.load(case["data"]), getattr(gk, case["family"])(case["link"])
    return gk.fit(case["formula"], data, family, **dict(case["arguments"])), case, data


def close(actual, expected, label=""):
    assert_allclose(actual, np.array(expected, float), rtol=1e-6, err_msg=label)


def test_coefficients(fitted):
    model, case, _ = fitted
    assert list(model.coef.index) == case["names"]
    close(model.coef, case["coef"])
    close(model.se, case["se"])
    # Far in the tail a p-value magnifies the rounding in its statistic.
    assert_allclose(model.tidy()["p_value"].dropna(), case["p_value"], rtol=1e-5, atol=1e-15)


def test_statistics(fitted):
    model, case, _ = fitted
    for name in STATISTICS:
        close(getattr(model, name), case[name], name)


@pytest.mark.parametrize("scale", ["link", "response"])
def test_predictions_and_their_errors(fitted, scale):
    model, case, data = fitted
    predicted = model.predict(data.iloc[[0, 7, 19]], scale, interval="confidence")
    close(predicted["estimate"], case[f"{scale}_scale"]["fit"])
    close(predicted["std_error"], case[f"{scale}_scale"]["se.fit"])
