"""The benchmark's data, and its judgement of whether two packages agree."""

import pandas as pd
import pytest

from benchmarks.__main__ import agreement, table_rows
from benchmarks.runner import NoTiming, Timing, run
from benchmarks.workloads import WORKLOADS, generate


def timing(seconds=1.0, estimate=1.0, error=0.1, name="x0"):
    slopes = pd.DataFrame({"estimate": estimate, "error": error}, index=[name])
    return Timing("package 1.0", seconds, 10.0, slopes)


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_workloads_repeat(workload):
    frame = generate(workload, scale=0.001)
    assert frame.equals(generate(workload, scale=0.001))
    assert len(frame) == max(200, workload.rows // 1000)
    assert frame.nunique().min() > 1 and frame.notna().all(axis=None)


def test_disagreement_is_caught():
    assert agreement(timing(), timing(estimate=1.001, error=float("nan"))) == "yes"
    for change in [{"estimate": 1.01}, {"estimate": float("nan")}, {"error": 0.11}, {"name": "x1"}]:
        assert agreement(timing(), timing(**change)).startswith("NO")


def test_the_target_is_judged_against_the_fastest_peer():
    outcomes = {"glmkit": timing(1), "a": timing(9), "b": timing(4), "c": NoTiming("missing")}
    rows = table_rows("logistic", 100, outcomes)
    assert [row[5:7] for row in rows[1:3]] == [["9.0×", ""], ["4.0×", "10× missed"]]
    assert rows[3][3] == "missing"


def test_an_absent_interpreter_is_reported_as_missing(tmp_path):
    with pytest.raises(NoTiming, match="missing"):
        run(str(tmp_path / "Rscript"), "worker.R", tmp_path / "job.json", "rms", timeout=1)
