"""Results are values, even when a later solve finds that the fit was not the maximum."""

import pickle

import jax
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


def test_tables_grids_and_tipping_points_name_their_correction(trial):
    fit = js.selection("change ~ arm", "~ arm", trial, delta=0)
    words = f"t on {trial['change'].count() - 2} df"
    contrast = fit.compare("arm", "control", "drug")
    assert fit.to_frame()["detail"][1] == contrast.sensitivity([0])["detail"][0] == words
    assert words in fit.summary() and words in " ".join(contrast.tipping_point().summary().split())
    assert contrast.sensitivity([0], df=np.inf)["detail"][0] == ""


def test_a_fit_keeps_what_a_derivative_rule_read():
    y, factor = np.random.default_rng(0).normal(2, 1, 40), [1.0]

    @jax.custom_jvp
    def scaled(mean):
        return factor[0] * mean

    scaled.defjvp(lambda primals, tangents: (scaled(*primals), factor[0] * tangents[0]))

    def fitted():
        return js.fit(lambda p, y: -0.5 * (y - scaled(p["mean"])) ** 2, {"mean": 0.0}, y)

    before = fitted()
    factor[0] = 2.0
    for fit, scale in ((before, 1), (fitted(), 2)):
        interval = fit.contrast("mean").wald(cov="robust")
        assert interval.estimate == pytest.approx(y.mean() / scale)
        assert interval.se == pytest.approx(y.std(ddof=1) / 40**0.5 / scale, rel=1e-4)
