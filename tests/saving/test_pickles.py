"""Pickles outlive their release."""

import pickle
import pickletools
from unittest.mock import patch

import numpy as np
import pytest
from kinds import DATA, KINDS, NEW, fitted
from numpy.testing import assert_allclose
from saving.make_files import FILES

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("error", "ignore::glmkit.GlmkitWarning")


@pytest.mark.parametrize("name", KINDS)
def test_a_pickle_names_one_function_of_glmkit(name):
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(fitted(name)))]
    assert "restore" in texts
    assert not [text for text in texts if isinstance(text, str) and text.startswith("glmkit.")]


def test_unpickling_fits_again_only_when_the_rows_are_needed():
    m = fitted("robust")
    stored = pickle.dumps(m)
    with patch("glmkit.fitting.estimate", wraps=gk.fitting.estimate) as estimate:
        restored = pickle.loads(stored)
        assert str(restored.summary()) == str(m.summary())
        assert_allclose(restored.predict(NEW), m.predict(NEW))
        assert estimate.call_count == 0
        assert_allclose(restored.residuals(), m.residuals())
        assert_allclose(restored.margins(), m.margins())
        assert estimate.call_count == 1


def test_a_pickle_of_format_1_still_opens():
    restored = pickle.loads((FILES / "format_1.pickle").read_bytes())
    m = gk.fit("count ~ x", DATA, "poisson").robust("HC0", "id")
    assert_allclose([restored.se, restored.update().se], [m.se, m.se])
    assert_allclose(restored.residuals(), m.residuals())


@pytest.mark.filterwarnings("error")
def test_pickles_of_the_first_release_keep_their_estimates_and_errors(tmp_path):
    upgraded, new = gk.upgrade_pickle(FILES / "release_0.1.0.pickle")
    assert len(upgraded) == 26
    for name, (m, coef, vcov, aic, predicted) in upgraded.items():
        for same in (m, gk.load(m.save(tmp_path / "model.json")), pickle.loads(pickle.dumps(m))):
            assert list(same.coef.index) == list(coef), name
            assert_allclose([*same.coef, same.aic], [*coef.values(), aic], 1e-6, err_msg=name)
            assert_allclose(same.vcov, vcov, 1e-6, 1e-10, err_msg=name)
            assert same.formula in " ".join(str(same.summary()).split())
            if predicted and name != "dask env":
                assert_allclose(same.predict(new), predicted, 1e-6, 1e-12, err_msg=name)
        assert name.startswith("dask") or np.isfinite(m.residuals()).all()
    assert_allclose(upgraded["dask env"][0].predict(new), upgraded["dask env"][-1])


def test_what_is_no_pickle_of_a_fit_is_refused(tmp_path):
    for content in (b"{}", (FILES / "release_0.1.0.pickle").read_bytes()[:900]):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(gk.GlmkitError, match="cannot be read as a pickle"):
            gk.upgrade_pickle(tmp_path / "bad")
