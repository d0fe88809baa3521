"""`python -m glmkit`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import glmkit as gk


def test_the_worked_analysis_prints_even_to_a_pipe_without_unicode():
    result = subprocess.run(
        [sys.executable, "-m", "glmkit"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        encoding="ascii",
        check=True,
    )
    printed = " ".join(result.stdout.split())
    assert not result.stderr
    assert "tempwarm 2.5031 0.5287" in printed
    assert "Omnibus 3.7620 6 0.7088" in printed
    assert "warm yes 0.005 0.054 0.304 0.364 0.274" in printed
    assert "(p = 0.0008)" in printed and "judge (Intercept) 1.288 1.135" in printed


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(gk.GlmkitWarning, match="whole numbers") as caught:
        gk.fit("y ~ x", {"y": [0.5, 1, 2, 3], "x": [1, 2, 4, 3]}, "poisson")
    assert [each.filename for each in caught] == [__file__]
