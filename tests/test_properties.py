"""What holds for every family and link."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from variants import every_variant, ordinary_data

from glmkit.engine.design import storage
from glmkit.frames import Frame, LocalBlocks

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
    maximum = variant.fit(DATA, weights="repeats")._model.maximum
    problem, unit = maximum.problem, maximum.problem.unit
    theta = maximum.theta + 0.01 * unit * np.random.default_rng(seed).uniform(
        -1, 1, maximum.theta.shape
    )
    point = problem.evaluate(theta, "observed")
    score = differences(lambda at: problem.evaluate(at).value, theta, 1e-5 * unit)
    hessian = differences(lambda at: problem.evaluate(at).score, theta, 1e-5 * unit)
    assert_allclose(point.score, score, atol=1e-5 * np.abs(score).max())
    assert_allclose(point.information.dense, -hessian, atol=1e-6 * np.abs(hessian).max())


@every_variant
def test_prediction_gradients_match_finite_differences(variant):
    model = variant.fit(DATA)._model
    likelihood, theta, family = model.likelihood, model.maximum.theta, model.family
    block = model.blocks.collect(lambda block: block.take(slice(5)))[0]
    for kind in set(family.prediction_types) - {"class"}:

        def predicted(at, kind=kind):
            with np.errstate(all="ignore"):
                return family.predict(kind, likelihood.at(at)(block), np.array([0.3]))

        with np.errstate(all="ignore"):
            exact = np.array([likelihood.jacobian(block, g) for g in predicted(theta).gradients()])
        numeric = differences(lambda at: predicted(at).values, theta, 1e-6 * model.problem.unit)
        assert_allclose(exact, numeric.transpose(1, 2, 0), atol=1e-6 * np.abs(exact).max())
        errors = np.sqrt([model.covariance.variances(rows) for rows in exact])
        at = {"at": [0.3]} if kind in ("quantile", "survival") else {}
        table = variant.fit(DATA).predict(DATA.head(), kind, "confidence", **at)
        assert_allclose(table.std_error, errors.T.ravel(), rtol=1e-7)
        assert ((table.conf_low < table.estimate) & (table.estimate < table.conf_high)).all()


@every_variant
def test_expected_information_is_the_average_observed_one(variant):
    model = variant.fit(DATA)._model
    if not model.has_likelihood or not (
        model.family.has_variance_function or model.family.categorical
    ):
        return
    family, rng = model.family, np.random.default_rng(1)
    block = model.blocks.collect(lambda block: block.take(np.arange(len(DATA)).repeat(600)))[0]
    with np.errstate(all="ignore"):
        outcome = family.simulate(block.outcome, model.predictors(block), model.dispersion, rng)
    problem = type(model.problem)(
        model.likelihood,
        LocalBlocks([block._replace(outcome=outcome)]),
        block.rows,
        model.problem.start,
    )
    observed, expected = (
        problem.evaluate(model.maximum.theta, kind) for kind in ["observed", "expected"]
    )
    unit = np.sqrt(expected.information.dense.diagonal())
    gap = (observed.information.dense - expected.information.dense) / np.outer(unit, unit)
    assert np.abs(gap).max() < 0.05
    assert np.abs(observed.score / unit).max() < 4.5 * np.sqrt(model.dispersion)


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
