"""The correction for estimated dispersions, where least squares or Welch gives the answer."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from support import limits, make_visits

import jaxsel as js


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=16), (np.arange(16) < 6).astype(int)
    counts = rng.poisson(np.exp(2 + 0.3 * x))
    y = x + (1 + arm) * rng.normal(size=16)
    return pd.DataFrame({"x": x, "sigma_x": x, "arm": arm, "y": y, "count": counts})


def own(row, outcome, data, **options):
    return js.custom(row, outcome, data, predictors={"mu": "~ arm + x"}, **options).compare(
        "arm", 0, 1
    )


@pytest.mark.parametrize("method", ["wald", "profile"])
def test_your_own_normal_model_is_least_squares(small, method):
    expected = limits(js.glm("y ~ arm + x", small).contrast("arm").wald())
    contrast = own(lambda p: dist.Normal(p["mu"], jnp.exp(p["s"])), "y", small, init={"s": 0.0})
    assert limits(getattr(contrast, method)()) == approx(expected, rel=1e-3)


def test_your_own_model_without_a_dispersion_is_not_corrected(small):
    assert own(lambda p: dist.Poisson(jnp.exp(p["mu"])), "count", small).wald().df == np.inf


def test_two_variances_give_about_welchs_interval(small):
    def loglik(p, data):
        arm = data["arm"]
        return jax.scipy.stats.norm.logpdf(data["y"], p["mean"][arm], jnp.exp(p["log_sd"])[arm])

    fit = js.fit(loglik, {"mean": np.zeros(2), "log_sd": np.zeros(2)}, small)
    interval = fit.contrast(lambda p: p["mean"][1] - p["mean"][0]).wald()
    welch = stats.ttest_ind(small["y"][:6], small["y"][6:], equal_var=False)
    low, high = welch.confidence_interval()
    assert interval.upper - interval.lower == approx(high - low, rel=0.1)


@pytest.mark.parametrize("visit", [2, 4])
def test_a_visit_that_nobody_misses_is_least_squares(visit):
    data = make_visits(24, seed=3)
    data = data[data["patient"].isin(data.query("visit == 4").dropna()["patient"])]
    fit = js.diggle_kenward(
        "score ~ arm * C(visit)", "~ 1", data, subject="patient", visit="visit", delta=0
    )
    expected = js.glm("score ~ arm", data[data["visit"] == visit]).compare("arm", "control", "drug")
    found = fit.compare("arm", "control", "drug", at={"visit": visit}).wald()
    assert limits(found) == approx(limits(expected.wald()), rel=1e-3)


def test_the_name_of_a_column_does_not_change_a_standard_error(small):
    plain, named = (
        js.glm(f"count ~ arm + {x}", small, "poisson").contrast("arm") for x in ("x", "sigma_x")
    )
    for options in [{}, {"df": "residual"}]:
        assert named.wald(**options).upper == approx(plain.wald(**options).upper, rel=1e-8)


def test_the_default_bootstrap_is_the_t_interval(small):
    effect = js.glm("y ~ arm + x", small[2:10]).contrast("arm")
    interval, wald = effect.bootstrap(8000, seed=1), effect.wald()
    assert limits(interval) == approx(limits(wald), abs=0.04 * (wald.upper - wald.lower))
    assert interval.detail == "expanded, t on 5 df"
    assert limits(effect.bootstrap(8000, seed=1, kind="percentile")) == approx(
        limits(effect.wald(df=np.inf)), abs=0.02 * (wald.upper - wald.lower)
    )
