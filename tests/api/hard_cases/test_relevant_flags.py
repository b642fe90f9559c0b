"""An interval is flagged only for trouble that can touch it, and advice can be followed."""

import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from support import fit_warnings

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def sites(empty=(2, 1)):
    """Site c has no events, among these numbers of patients on each arm."""
    return pd.DataFrame(
        {
            "arm": [0, 1] * 3,
            "site": np.repeat(list("abc"), 2),
            "events": [25, 15, 26, 11, 0, 0],
            "n": [90, 80, 200, 210, *empty],
        }
    )


def logistic(formula, data):
    return js.glm(formula, data, "binomial", trials="n")


def test_separation_flags_only_the_contrasts_that_it_touches():
    fit = logistic("events ~ arm + site", sites())
    assert "site[T.c]. For those" in fit.diagnostics.messages["separation"]
    for sound in (fit.contrast("arm"), fit.compare("arm", 0, 1), fit.contrast("site[T.b]")):
        assert "separation" not in sound.wald().flags | sound.profile(cutoff="chi2").flags
    for touched in (fit.contrast("site[T.c]"), fit.compare("site", "a", "c")):
        assert "separation" in touched.wald().flags & touched.profile(cutoff="chi2").flags


@pytest.mark.parametrize("events", [(0, 3), (0, 0), (150, 147)])
def test_a_risk_difference_with_an_empty_cell_is_flagged(events):
    assert "boundary" in js.two_binomial(events, (150, 150)).wald().flags


@pytest.mark.parametrize("scale", ["ratio", "odds_ratio"])
@pytest.mark.parametrize("sizes", [(20, 20), (2, 1), (10, 400)])
def test_a_ratio_of_no_events_to_no_events_has_no_estimate(sizes, scale):
    data = sites(sizes)
    fit = logistic("events ~ arm * site", data)
    in_site = fit.compare("arm", 0, 1, scale=scale, at={"site": "c"})
    for ratio in (in_site, js.two_binomial((0, 0), sizes, scale)):
        for interval in (ratio.wald(), ratio.profile(cutoff="chi2")):
            assert np.isnan(interval.estimate) and (interval.lower, interval.upper) == (0, np.inf)
            assert "no estimate" in " ".join(interval.messages.values())
    sound = fit.compare("arm", 0, 1, scale="ratio", at={"site": "a"}).wald()
    assert sound.estimate == approx((15 / 80) / (25 / 90)) and "separation" not in sound.flags


def test_a_singular_pair_does_not_condemn_another_parameter():
    def loglik(p, y):
        return -0.5 * (y - p["a"] - p["b"]) ** 2 - 0.5 * (y - p["c"]) ** 2

    fit = js.fit(loglik, dict.fromkeys("abc", 0.0), np.arange(9.0))
    assert "singular" in fit.contrast("a").wald().flags
    assert not fit.contrast("c").wald().flags
    assert not fit.contrast(lambda p: p["a"] + p["b"]).wald().flags


def test_a_dispersion_at_its_edge_does_not_condemn_a_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    fit = js.glm("y ~ x", pd.DataFrame({"x": x, "y": x + rng.uniform(size=400)}), "student_t")
    assert "boundary" in fit.contrast("df").wald().flags
    assert not fit.contrast("x").wald().flags


def test_a_weighted_fit_is_not_sent_to_what_it_refuses():
    rows = sites().loc[lambda d: d.index.repeat(d["n"])]
    rows["y"] = 1 * (rows.groupby(level=0).cumcount() < rows["events"])
    rows = rows.reset_index(drop=True).assign(w=lambda d: 1 + d.index % 2)
    with fit_warnings() as raised:
        fit = js.glm("y ~ arm + site", rows, "binomial", weights="w", weight_type="sampling")
        fit.contrast("site[T.c]").wald()
    said = [str(each.message) for each in raised]
    assert len(said) == 2 and not re.search("profile|the bootstrap", " ".join(said))


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    return js.glm("y ~ x", pd.DataFrame({"x": x, "y": 3 + 0.3 * x + rng.normal(size=60)}))


@pytest.mark.parametrize(
    "g",
    [
        lambda p: jnp.exp(p["x"]),
        lambda p: -(p["sigma"] ** 2),
        lambda p: 1 / (1 + jnp.exp(p["x"])),
        lambda p: 1 / p["Intercept"],
        "sigma",
    ],
)
def test_a_contrast_that_cannot_be_zero_has_no_default_null(line, g):
    contrast = line.contrast(g)
    with fit_warnings() as raised:
        assert np.isnan([contrast.wald().p_value, contrast.profile().p_value]).all()
        assert "fail" not in str(contrast.summary())
    assert not any("fail" in str(each.message) for each in raised)
    assert contrast.wald(null=contrast.estimate).p_value == approx(1)


@pytest.mark.parametrize(
    "g",
    [
        lambda p: jnp.exp(p["Intercept"]) - 0.01,
        lambda p: p["x"] ** 3,
        lambda p: p["x"] / p["sigma"],
        lambda p: jnp.log(p["Intercept"] * 10),
    ],
)
def test_a_function_that_can_be_zero_is_tested_against_it(line, g):
    interval = line.contrast(g).wald(df=np.inf)
    assert interval.p_value == approx(2 * stats.norm.sf(abs(interval.estimate) / interval.se))


def test_power_and_a_tipping_point_need_a_null(line):
    table = line.contrast("sigma").coverage(4, methods=["wald"], seed=1)
    assert table["power"].isna().all() and table["coverage"].notna().any()
    y = np.where(np.arange(40) % 5, np.random.default_rng(0).normal(size=40), np.nan)
    sigma = js.selection("y ~ 1", "~ 1", pd.DataFrame({"y": y}), delta=0).contrast("sigma")
    with pytest.raises(js.DataError, match="null="):
        sigma.tipping_point()
