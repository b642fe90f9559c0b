"""Results are values, even when a later solve finds that the fit was not the maximum."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@pytest.fixture
def fit():
    """No start leads to the narrow, higher maximum at x = 3.1, where the contrast is zero."""
    return js.fit(
        lambda p, _: -0.5 * p["x"] ** 2 + 8 * jnp.exp(-5000 * (p["x"] - 3.1) ** 2), {"x": 0.1}
    )


def shifted(fit):
    return fit.contrast(lambda p: p["x"] - 3.1)


def test_printing_or_pickling_leaves_the_fit_alone(fit):
    interval = shifted(fit).profile()
    with pytest.warns(js.FitWarning, match="maximum above"):
        text = repr(interval)
    assert repr(pickle.loads(pickle.dumps(interval))) == text == repr(interval)
    assert np.isnan(interval.p_value)
    assert fit.params["x"] == approx(0, abs=1e-6)


def test_a_table_is_all_from_the_corrected_fit(fit):
    with pytest.warns(js.FitWarning, match="has been corrected"):
        table = shifted(fit).to_frame()
    assert fit.params["x"] == approx(3.1, abs=1e-4)
    assert list(table["estimate"]) == approx([0, 0], abs=1e-4)
    assert (table["lower"] < 0).all() and (table["upper"] > 0).all()


def test_a_stated_null_is_tested_at_once(fit):
    interval = fit.contrast("x").profile(null=3.1)
    assert interval.lower < 3.1 < interval.upper and interval.p_value > 0.9


def test_an_interval_keeps_the_fit_that_it_came_from(fit):
    interval = fit.contrast(lambda p: p["x"] - 1).profile(cutoff="chi2")
    shifted(fit).lr(0)
    assert fit.params["x"] == approx(3.1, abs=1e-4)
    assert interval.p_value == approx(0.3173105)
