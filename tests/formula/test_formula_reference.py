"""Designs and updated formulas against those recorded from R by reference/formulas.R."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmkit.formula import build_model, model_matrix, update_formula
from glmkit.frames import Frame, LocalBlocks, read_frame

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/formulas.json").read_text("utf-8"))
DATA = pd.DataFrame(REFERENCE["data"])


class Partitions(LocalBlocks):
    """Blocks that may not be gathered, as on a cluster."""

    in_memory = False


@pytest.mark.parametrize("right", REFERENCE["designs"])
def test_design_is_rs(right):
    want = REFERENCE["designs"][right]
    got = model_matrix(f"y ~ {right}", DATA)
    assert list(got.columns) == want["columns"]
    assert list(DATA.index.difference(got.index)) == want["dropped"]
    rows = got.index.to_numpy() + 1
    sums = np.array([np.sin(rows), np.sqrt(rows)]) @ got.to_numpy()
    assert_allclose(sums, want["sums"], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("right", REFERENCE["designs"])
def test_partitions_and_new_rows_get_the_same_design(right):
    want = model_matrix(f"y ~ {right}", DATA)
    ordered = DATA.sort_values(["soil", "size", "u"])
    cuts = [(0, 0), (0, 1), (1, 9), (9, 9), (9, 25), (25, 36)]
    blocks = Partitions([Frame.of(ordered.iloc[start:stop]) for start, stop in cuts])
    got = model_matrix(f"y ~ {right}", blocks).sort_index()
    pd.testing.assert_frame_equal(got, want, rtol=1e-9, atol=1e-11, check_index_type=False)

    spec = pickle.loads(pickle.dumps(build_model(f"y ~ {right}", read_frame(DATA))[0]))
    for row in want.index[:3]:
        new = Frame.of(DATA.loc[[row], list(spec.predictor_columns)])
        assert_allclose(spec.matrix(spec.apply(new)), want.loc[[row]], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("old", "new", "want"), REFERENCE["updates"])
def test_update_is_rs(old, new, want):
    assert update_formula(old, new) == want


def test_a_knot_on_the_boundary_extrapolates_as_in_r():
    data = pd.DataFrame({"y": 0.0, "u": [-1, 0.5, 2]})
    got = model_matrix("y ~ 0 + bs(u, knots = c(0, 0.4), Boundary.knots = c(0, 1))", data)
    # The first spline is (1 − u / 0.4)³ up to the knot at 0.4, and the splines add up to one.
    assert_allclose(got.iloc[:, 0], [3.5**3, 0, 0])
    assert_allclose(got.sum(axis=1), 1)
