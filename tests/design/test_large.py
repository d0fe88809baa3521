"""The shortcuts for many rows, and for many thresholds, change no result."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits
from variants import ordinary_data

import glmkit as gk
from glmkit.design import likelihood, preparation
from glmkit.frames import LocalBlocks
from glmkit.solve import rows as row_sum


@pytest.fixture(scope="module")
def data():
    """Sorted, with a level so rare that a sample misses it."""
    frame = ordinary_data(rows=70_000).sort_values(["event", "grade", "g"], ignore_index=True)
    frame["h"] = np.random.default_rng(0).choice(list("pqrstuv"), len(frame))
    frame.loc[np.arange(12) * 5000 + 7, "h"] = "rare"
    return frame


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("amount ~ x * h + g", "gaussian"),
        ("event ~ x + g * h", "binomial"),
        ("event ~ x + g", gk.binomial("probit")),
        ("event ~ x + h", gk.binomial("log")),
        ("count ~ g + h", "poisson"),
        ("count ~ x + g + h", "negative_binomial"),
        ("amount ~ x + g", "gamma"),
        ("grade ~ x + g + h", "cumulative"),
        ("grade ~ cs(x) + g", gk.cumulative(scale="~ g")),
        ("grade ~ x + h", "multinomial"),
        ("Surv(amount, event) ~ x + g", "weibull"),
    ],
)
def test_a_warm_start_gives_the_plain_newton_fit(data, formula, family, monkeypatch):
    quick = gk.fit(formula, data, family)
    monkeypatch.setattr(preparation, "_SAMPLED_FROM", np.inf)
    monkeypatch.setattr(row_sum, "_COSTLY_ROWS", np.inf)
    plain = gk.fit(formula, data, family)
    assert quick.status == plain.status
    assert_allclose(quick.coef, plain.coef, rtol=1e-7, atol=1e-8)
    assert_allclose(quick.se, plain.se, rtol=5e-7)
    assert_allclose(*(m.drop1().frame.statistic for m in (quick, plain)), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "gaussian", gk.gamma("log")])
def test_many_rows_with_absorbed_factors_give_the_fit_with_dummies(data, family):
    response = "count" if family == "poisson" else "amount"
    absorbed = gk.fit(f"{response} ~ poly(x, 3) | g + h", data, family, weights="repeats")
    dummies = gk.fit(f"{response} ~ poly(x, 3) + g + h", data, family, weights="repeats")
    assert_allclose(absorbed.tidy(), dummies.tidy().loc[absorbed.coef.index], rtol=1e-6, atol=1e-9)


def test_threads_raise_the_error_of_the_first_block_that_fails():
    def failing(number):
        if number >= 5:
            raise ValueError(number)
        return number

    with threadpool_limits(2):
        assert LocalBlocks(range(40), threads=True).collect(abs) == list(range(40))
        with pytest.raises(ValueError, match=r"^5$"):
            LocalBlocks(range(40), threads=True).sum(failing)


def test_threads_change_nothing_and_leave_the_limits_as_they_were(data):
    formula = "event ~ ns(x, 20) + h"
    with threadpool_limits(2):
        before = threadpool_info()
        first, second = (gk.fit(formula, data, "binomial") for _ in range(2))
        assert threadpool_info() == before
    with threadpool_limits(1):
        alone = gk.fit(formula, data, "binomial")
    assert first.coef.equals(second.coef) and first.coef.equals(alone.coef)


@pytest.mark.parametrize("family", [gk.cumulative(), gk.cumulative("cloglog", scale="~ x")])
def test_banded_thresholds_give_the_dense_results(family, monkeypatch):
    frame = ordinary_data().assign(x=lambda d: d.x + 3)

    def results():
        fit = gk.fit("amount ~ x + g", frame, family)
        kinds = ["response", "cumulative", "mean"]
        tables = [fit.predict(frame.head(3), kind, "confidence") for kind in kinds]
        return [fit.tidy(), fit.vcov, fit.drop1().frame, *tables]

    banded = results()
    monkeypatch.setattr(likelihood, "_BANDED_FROM", np.inf)
    for got, want in zip(banded, results(), strict=True):
        assert_allclose(got, want, rtol=1e-6, atol=1e-6)


def test_memory_is_linear_in_the_thresholds():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=30_000)}).eval("y = x + @rng.logistic(0, 1, 30000)")
    tracemalloc.start()
    fit = gk.fit("y ~ x", frame, "cumulative")
    text, errors = str(fit.summary()), fit.se
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 and len(text.splitlines()) < 45 and errors.notna().all()
    assert abs(fit.coef["x"] - 1) < 3 * errors["x"]
    with pytest.raises(gk.LimitError, match="30,000"):
        _ = fit.vcov
    with pytest.raises(gk.LimitError, match="categories"):
        fit.predict()
    with pytest.raises(gk.LimitError, match="categories"):
        fit.update(family="multinomial")


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("event ~ g * h", gk.binomial("probit")),
        ("I(event * (g != 'a')) ~ g + h", "binomial"),
        ("I(event | g == 'a') ~ g + h", gk.binomial("log")),
        ("cbind(low, high) ~ g + h", "quasibinomial"),
        ("I(count * (h != 'p')) ~ g + h", "poisson"),
        ("amount ~ g + h", "gamma"),
        ("grade ~ cs(g) + h", gk.cumulative(scale="~ h")),
        ("grade ~ g + h", "continuation_ratio"),
        ("grade ~ 0 + g + h", "multinomial"),
    ],
)
def test_pooled_cells_give_the_fit_to_the_rows(data, formula, family, monkeypatch):
    def results():
        fit = gk.fit(formula, data.iloc[::3], family, weights="repeats")
        tables = [fit.coef, fit.se, fit.drop1().frame, fit.glance(), fit.robust().se]
        return fit, [table.to_numpy(float) for table in tables]

    quick, got = results()
    assert quick._model.objective.pooled().rows < 100
    monkeypatch.setattr(row_sum, "_FEWEST_POOLED", np.inf)
    plain, want = results()
    assert quick.status == plain.status
    for one, other in zip(got, want, strict=True):
        assert_allclose(one, other, rtol=1e-5, atol=1e-6)
