"""Settings that make the whole suite repeatable, quick and independent of a display."""

import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "Agg"
# The workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture
def short_search(monkeypatch):
    """For tests of many fits to ordinary data, which have no further peaks to find."""
    monkeypatch.setattr("glmkit.solve.peaks._MAX_STARTS", 1)
