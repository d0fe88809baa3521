"""Fits on a real cluster, whose worker processes these tests start and stop."""

import contextlib
import logging
import os
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.frames import scheduling
from glmkit.frames.dask import DaskBlocks

FORMULA = "grade ~ x + g"


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Its HTTP server would otherwise ask for port 8787, which another cluster may hold.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    x, g = rng.normal(size=48_000), rng.choice(list("abc"), 48_000)
    grade = np.digitize(x + (g == "c") + rng.logistic(size=len(x)), [-1, 0, 1])
    return pd.DataFrame({"x": x, "g": g, "grade": grade, "k": rng.integers(50, size=len(x))})


@pytest.fixture(scope="module")
def frame(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for number in range(6):
        data[8000 * number : 8000 * (number + 1)].to_parquet(folder / f"part.{number}.parquet")
    return dd.read_parquet(folder)


def test_workers_give_the_same_answer_and_hold_the_blocks_while_the_fit_lives(client, data, frame):
    got, want = (gk.fit(FORMULA, rows, "cumulative") for rows in (frame, data))
    assert_allclose(got.coef, want.coef, atol=1e-7)
    assert_allclose(got.robust(cluster="k").se, want.robust(cluster="k").se, rtol=1e-6)
    assert_allclose(got.predict().compute(), want.predict(), atol=1e-7)
    assert any(client.has_what().values())
    del got
    deadline = time.monotonic() + 20
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(client.has_what().values())


@pytest.mark.parametrize(
    ("formula", "family", "arguments"),
    [
        ("I(grade > 1) ~ x + (1 | k)", "binomial", {}),
        ("grade ~ x", "gaussian", {"correlation": gk.exchangeable("k")}),
        ("Surv(k + 1, grade > 0) ~ x + strata(g)", "cox", {}),
    ],
)
def test_groups_and_risk_sets_span_the_workers(client, data, formula, family, arguments):
    rows = data.head(1500)
    got, want = (gk.fit(formula, d, family, **arguments) for d in (dd.from_pandas(rows, 2), rows))
    assert_allclose(got.tidy(), want.tidy(), rtol=1e-5)


def test_a_fit_outlasts_its_client(cluster, data, frame):
    with Client(cluster):
        got = gk.fit(FORMULA, frame, "cumulative")
    assert_allclose(got.deviance, gk.fit(FORMULA, data, "cumulative").deviance)


def test_a_mistake_in_a_partition_reaches_the_user(client, frame):
    with pytest.raises(gk.DataError, match=r"^log\(x\) is not a number"):
        gk.fit("grade ~ log(x)", frame, "cumulative")


def test_progress_shows_on_a_cluster(client, frame, monkeypatch, capsys):
    monkeypatch.setattr(scheduling, "is_watched", lambda: True)
    monkeypatch.setattr(scheduling, "DELAY_SECONDS", 1e-4)
    assert gk.fit("x ~ 1", frame).nobs == 48_000
    assert "%" in capsys.readouterr().out


def test_a_worker_killed_midway_changes_nothing(client, frame, monkeypatch):
    reduce, passes, victims = DaskBlocks.reduce, [], []

    def reduce_and_kill(blocks, *functions):
        if len(passes) == doomed:
            address = max(client.has_what().items(), key=lambda held: len(held[1]))[0]
            victims.append(psutil.Process(client.run(os.getpid)[address]))
            victims[0].kill()
        passes.append(None)
        return reduce(blocks, *functions)

    monkeypatch.setattr(DaskBlocks, "reduce", reduce_and_kill)
    doomed = None
    want = gk.fit(FORMULA, frame, "cumulative").tidy()
    doomed = 2 * len(passes) - 2
    got = gk.fit(FORMULA, frame, "cumulative").tidy()
    assert not victims[0].is_running()
    assert_allclose(got, want, rtol=1e-10)
    # Let the replacement start before the cluster closes. On a busy machine it may never come.
    with contextlib.suppress(TimeoutError):
        client.wait_for_workers(2, timeout=20)
