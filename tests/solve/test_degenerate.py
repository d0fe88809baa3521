"""On small, sparse data a fit is a verified maximum, a verified limit or a clear error."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from variants import degenerate_data, every_variant

import glmkit as gk

#: The seed and rows of each sample. All have several levels of g and of the response.
SAMPLES = [(1, 5), (2, 9), (3, 14), (5, 25)]


def may_have_no_maximum(variant):
    """Whether a spread can shrink to nothing."""
    return re.search(
        r"scale=|^beta\(|family=gamma|weibull|lognormal|loglogistic",
        repr(variant.family),
    )


@every_variant
def test_a_fit_is_a_maximum_or_a_limit(variant):
    refusals = []
    for seed, rows in SAMPLES:
        rng = np.random.default_rng(seed)
        data = degenerate_data(rng, rows)
        try:
            with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
                fit = variant.fit(data)
        except gk.ConvergenceError as error:
            refusals.append(str(error))
        else:
            assert_nothing_nearby_is_higher(fit, rng)
            assert_predicts_and_prints(fit, data)
    assert len(refusals) <= (3 if may_have_no_maximum(variant) else 0), refusals
    assert all(re.search("no maximum|flat at its maximum", message) for message in refusals)


@every_variant
def test_a_factor_with_one_level_is_refused(variant):
    with pytest.raises(gk.DataError, match="g has the single level 'a'"):
        variant.fit(degenerate_data(np.random.default_rng(5), 25).assign(g="a"))


def assert_nothing_nearby_is_higher(fit, rng):
    maximum = fit._model.solution
    problem, theta = maximum.problem.with_drift(None), maximum.params
    with np.errstate(all="ignore"):
        if maximum.separation:
            # Finite models come as close as one likes to the limit.
            far = [theta + t * maximum.separation.direction for t in 10.0 ** np.arange(2, 13)]
            gaps = [abs(problem.evaluate(at).value - maximum.value) for at in far]
            assert min(gaps) < 1e-3
            theta = far[1]
        else:
            assert np.isfinite(fit.coef.dropna()).all()
        for size in np.repeat(10.0 ** np.arange(-4, 0), 4):
            step = problem.likelihood.beyond_ties(rng.normal(size=(1, len(theta))))[0]
            rival = problem.evaluate(theta + size * problem.unit * step)
            assert rival.value <= maximum.value + 1e-7 * (1 + abs(maximum.value))


def assert_predicts_and_prints(fit, data):
    # In these a row can leave one of its own predictors open.
    sequential = fit.family.levels_off or (
        fit.family.categories and fit.family.categories.sequential
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if sequential else "error", gk.GlmkitWarning)
        predicted = fit.predict()
        assert_allclose(fit.predict(data.loc[predicted.index]), predicted, atol=1e-8)
    assert sequential or not np.isnan(predicted.to_numpy()).any()
    said = {"separated": "Separation|The data say nothing", "boundary": "Boundary", "converged": ""}
    assert re.search(said[fit.status], str(fit.summary()))


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32 - 1),
    rows=st.integers(5, 30),
    link=st.sampled_from(["logit", "probit", "cloglog", "cauchit"]),
)
@example(seed=7751386, rows=28, link="logit")
@example(seed=2457603, rows=5, link="logit")
@example(seed=223, rows=6, link="logit")
def test_separation_agrees_with_a_plain_linear_programme(seed, rows, link):
    data = degenerate_data(np.random.default_rng(seed), rows)
    if data.g.nunique() < 2:
        return
    signed = gk.model_matrix("~ x + g", data).to_numpy() * (2 * data.event.to_numpy()[:, None] - 1)
    # The most rows that one direction can put strictly on their own side, with none on the other.
    count = -linprog(
        np.r_[np.zeros(signed.shape[1]), -np.ones(rows)],
        A_ub=np.hstack([-signed, np.eye(rows)]),
        b_ub=np.zeros(rows),
        bounds=[(None, None)] * signed.shape[1] + [(0, 1)] * rows,
    ).fun
    fit = gk.fit("event ~ x + g", data, gk.binomial(link))
    assert (fit.status == "separated") == (count > 0.5)
    assert (np.abs(fit.predict(type="link")) == np.inf).sum() == round(count)


def test_a_steep_probit_fit_has_the_status_of_the_logistic_one():
    data = degenerate_data(np.random.default_rng(1749), 22)
    logistic = gk.fit("event ~ x + g", data, "binomial")
    assert logistic.update(family=gk.binomial("probit")).status == logistic.status
