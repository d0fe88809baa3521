"""What holds for every family and link."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from variants import every_variant, ordinary_data

import glmkit as gk
from glmkit.design import storage
from glmkit.families.base import POINTS
from glmkit.frames import Frame, LocalBlocks

pytestmark = pytest.mark.usefixtures("short_search")

DATA = ordinary_data()
seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=3)


def assert_same_fit(got, want, rtol=1e-6):
    assert list(got.coef.index) == list(want.coef.index)
    assert_allclose(got.coef, want.coef, rtol=rtol, atol=1e-9)
    assert_allclose(got.se, want.se, rtol=rtol)
    for name in ["loglik", "deviance", "null_deviance", "dispersion", "nobs", "df_residual", "bic"]:
        assert_allclose(getattr(got, name), getattr(want, name), rtol=rtol, err_msg=name)


def differences(function, theta, width):
    steps = width * np.eye(len(theta))
    return np.array([(function(theta + h) - function(theta - h)) / (2 * width) for h in steps])


@every_variant
@few
@given(seed=seeds)
def test_derivatives_match_finite_differences(variant, seed):
    maximum = variant.fit(DATA, weights="repeats")._model.solution
    problem, unit = maximum.problem, maximum.problem.unit
    theta = maximum.params + 0.01 * unit * np.random.default_rng(seed).uniform(
        -1, 1, maximum.params.shape
    )
    point = problem.evaluate(theta, "observed")
    score = differences(lambda at: problem.evaluate(at).value, theta, 1e-5 * unit)
    hessian = differences(lambda at: problem.evaluate(at).score, theta, 1e-5 * unit)
    assert_allclose(point.score, score, atol=1e-5 * np.abs(score).max())
    assert_allclose(point.information.dense, -hessian, atol=1e-6 * np.abs(hessian).max())


@every_variant
def test_prediction_gradients_match_finite_differences(variant):
    model = (fit := variant.fit(DATA))._model
    likelihood, theta, family = model.likelihood, model.params, model.family
    block = model.blocks.collect(lambda block: block.take(slice(5)))[0]
    from_baseline = {"survival", "quantile", "rmst"} if family.partial else set()
    for kind in set(family.prediction_types) - {"class"} - from_baseline:
        points = np.array([1.0, 2.0] if kind == "probability" else [0.3])

        def predicted(at, kind=kind, points=points):
            with np.errstate(all="ignore"):
                return family.predict(kind, likelihood.at(at)(block), points)

        with np.errstate(all="ignore"):
            exact = np.array([likelihood.jacobian(block, g) for g in predicted(theta).gradients()])
        numeric = differences(lambda at: predicted(at).values, theta, 1e-6 * model.objective.unit)
        assert_allclose(exact, numeric.transpose(1, 2, 0), atol=1e-6 * np.abs(exact).max())
        errors = np.sqrt([model.covariance.variances(rows) for rows in exact])
        at = {"at": points} if kind in POINTS else {}
        # Only the rows fitted have trials.
        rows = None if family.grouped and kind == "probability" else DATA.head()
        table = fit.predict(rows, kind, "confidence", **at).head(errors.size)
        assert_allclose(table.std_error, errors.T.ravel(), rtol=1e-7)
        assert ((table.conf_low < table.estimate) & (table.estimate < table.conf_high)).all()


def with_response(variant, rows, y):
    """The rows with y as the variant's response: a column, or a frame of several."""
    if variant.response.startswith("Surv"):
        return rows.assign(amount=y.iloc[:, 0].to_numpy(), event=y.iloc[:, 1].to_numpy())
    if variant.response == "cbind(hits, misses)":
        return rows.assign(hits=y.iloc[:, 0].to_numpy(), misses=y.iloc[:, 1].to_numpy())
    if variant.response.startswith("cbind"):
        counts = np.c_[y, np.zeros(len(y))]
        return rows.assign(low=counts[:, 0], middle=counts[:, 1], high=counts[:, 2])
    return rows.assign(**{variant.response: y.to_numpy()})


def simulated(variant, fit):
    """Many draws from the fitted model."""
    draws = fit.simulate(200, seed=1)
    y = pd.DataFrame(draws.to_numpy().reshape(200 * len(DATA), -1)).squeeze()
    return with_response(variant, DATA.loc[DATA.index.repeat(200)], y)


def with_exact_moments(variant, fit):
    """Two copies of each row, with the fitted mean and a variance in proportion to the model's."""
    spread = 0.3 * fit.residuals("response") / fit.residuals("pearson")
    y = pd.concat([fit.predict() - spread, fit.predict() + spread])
    if variant.response.startswith("cbind"):
        y = pd.concat([y, 1 - y], axis=1) * 6
    return with_response(variant, DATA.loc[y.index], y)


def largest_gap(vcov, other):
    """The largest difference between the covariances' inverses, scaled to a unit diagonal."""
    information = np.linalg.pinv(vcov, 1e-12)
    unit = np.sqrt(information.diagonal())
    return np.abs((information - np.linalg.pinv(other, 1e-12)) / np.outer(unit, unit)).max()


@every_variant
def test_expected_and_observed_information_and_the_sandwich_agree_under_the_model(variant):
    truth = variant.fit(DATA)
    if truth.family.partial:
        data = simulated(variant, truth.update(family="weibull"))
        assert largest_gap(variant.fit(data).vcov, variant.fit(data).robust("HC1").vcov) < 0.1
        return
    exact = np.isnan(truth.loglik)
    data = (with_exact_moments if exact else simulated)(variant, truth)
    fit = variant.fit(data, information="observed")
    assert (abs(fit.coef - truth.coef) / fit.se).max() < (1e-5 if exact else 4.5)
    # Pearson's dispersion divides by the residual degrees of freedom, and HC1 does the same.
    assert largest_gap(fit.vcov, fit.robust("HC1").vcov) < (1e-6 if exact else 0.1)
    family = variant.family
    if not (family.moments or family.categories or family.name in ("beta", "gaussian")):
        with pytest.raises(gk.GlmkitError, match="observed"):
            fit.update(information="expected")
    else:
        expected = fit.update(information="expected")
        assert largest_gap(fit.vcov, expected.vcov) < (1e-6 if exact else 0.05)


@every_variant
def test_freq_stands_for_repeated_rows(variant):
    repeated = DATA.loc[DATA.index.repeat(DATA.repeats)]
    assert_same_fit(variant.fit(DATA, freq="repeats"), variant.fit(repeated))


@every_variant
@few
@given(cuts=st.lists(st.integers(0, len(DATA)), min_size=1, max_size=4))
def test_blocks_do_not_change_the_fit(variant, cuts):
    rows, edges = DATA.sort_values(["g", "grade"]), [0, *sorted(cuts), len(DATA)]
    blocks = LocalBlocks([Frame.of(rows.iloc[a:b]) for a, b in pairwise(edges)])
    assert_same_fit(variant.fit(blocks), variant.fit(DATA))


@every_variant
def test_factors_kept_as_codes_give_the_dense_fit(variant, monkeypatch):
    dense = variant.fit(DATA)
    monkeypatch.setattr(storage, "_SMALL_WORK", 0)
    coded = variant.fit(DATA)
    assert_same_fit(coded, dense)
    assert_allclose(*(m.predict(interval="confidence") for m in (coded, dense)), rtol=1e-6)


@every_variant
@few
@given(seed=seeds, exponent=st.integers(-9, 9))
def test_row_order_and_units_do_not_matter(variant, seed, exponent):
    want = variant.fit(DATA)
    got = variant.fit(DATA.sample(frac=1, random_state=seed).assign(x=DATA.x * 10.0**exponent))
    units = np.where(want.coef.index.str.startswith("x"), 10.0**exponent, 1)
    assert_allclose(got.coef * units, want.coef, rtol=1e-6, atol=1e-9)
    assert_allclose(got.se * units, want.se, rtol=1e-6)
    assert got.deviance == pytest.approx(want.deviance, rel=1e-9)


@every_variant
def test_a_pickle_keeps_the_fit_and_no_unused_column(variant):
    fit = variant.fit(DATA.assign(name="A Confidential Name"))
    stored = pickle.dumps(fit)
    assert b"Confidential" not in stored
    assert_same_fit(pickle.loads(stored), fit, rtol=0)
    assert_allclose(pickle.loads(stored).predict(DATA.head()), fit.predict().head())
