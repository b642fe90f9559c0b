"""Resampling draws whole rows: their covariates too, and sometimes none of a level."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=400), np.arange(400) % 2
    y, event = 3 * x + rng.normal(size=400), rng.binomial(1, expit(3 * x * (2 * arm - 1)))
    partly = np.where(rng.random(400) < 0.5, y, np.nan)
    columns = {"x": x, "arm": arm, "y": y, "event": event, "partly": partly}
    return pd.DataFrame(columns | {"site": np.arange(400) // 5, "copies": 1 + np.arange(400) % 3})


def test_a_standardised_mean_is_resampled_as_the_plain_mean_that_it_equals(data):
    adjusted, plain = (
        js.glm(formula, data).mean().bootstrap(200, seed=1, resample="subjects")
        for formula in ("y ~ x", "y ~ 1")
    )
    assert adjusted.draws == approx(plain.draws, abs=1e-3)


@pytest.mark.parametrize(
    "contrast",
    [
        lambda data: js.glm("partly ~ x", data).mean(),
        lambda data: js.glm("partly ~ x", data, weights="copies").mean(),
        lambda data: js.glm("event ~ arm * x", data, "binomial").compare(
            "arm", 0, 1, scale="odds_ratio"
        ),
    ],
)
@pytest.mark.parametrize("cluster", [None, "site"])
def test_the_spread_is_the_sandwichs_with_or_without_the_covariates(data, contrast, cluster):
    contrast, resample = contrast(data), "clusters" if cluster else "subjects"
    for covariates in ("sampled", "fixed"):
        options = {"cluster": cluster, "covariates": covariates}
        interval = contrast.bootstrap(1000, seed=1, resample=resample, **options)
        assert interval.se == approx(contrast.wald(cov="robust", **options).se, rel=0.1)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_resample_without_the_compared_level_gives_no_draw(family):
    group = np.repeat(["a", "b", "c"], [40, 40, 2])
    y = np.r_[np.random.default_rng(0).poisson(2, 80), 4, 6]
    fit = js.glm("y ~ group", pd.DataFrame({"group": group, "y": y}), family)
    contrasts = [fit.compare("group", "a", level) for level in "cb"]
    rare, common = fit.bootstrap(contrasts, 400, seed=1, resample="subjects", parameters=True)
    assert rare.failed / 400 == approx((80 / 82) ** 82, abs=0.05)
    assert common.failed == 0
    assert list(rare.parameters["group[T.c]"].isna()) == list(np.isnan(rare.draws))
