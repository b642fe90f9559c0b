"""Trouble is reported, never passed off as an answer."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from support import assert_close, effect, fit_warnings, heckman, logistic, normal_mean

import jaxsel as js


def test_missing_outcomes_do_not_leak_into_derivatives(trial):
    # With delta = 0 the likelihood splits into two ordinary regressions.
    fit = js.selection("change ~ baseline", "~ distance", trial, delta=0)
    seen = trial["change"].notna()
    outcome = sm.OLS(trial["change"][seen], sm.add_constant(trial["baseline"][seen])).fit()
    response = sm.Logit(seen.astype(int), sm.add_constant(trial["distance"])).fit(disp=False)
    names = ["outcome:Intercept", "outcome:baseline", "response:Intercept", "response:distance"]
    to_ml = np.sqrt(outcome.df_resid / outcome.nobs)
    assert_close(fit.params[names], [*outcome.params, *response.params])
    assert_close(fit.se[names], [*(outcome.bse * to_ml), *response.bse])
    assert_close(fit.loglik, outcome.llf + response.llf)


def test_a_nan_gradient_is_not_convergence(trial):
    def masked(params, y):  # The value is finite, but its gradient is NaN.
        return jnp.where(jnp.isnan(y), 0.0, normal_mean(params, y))

    y = trial["change"].to_numpy()
    try:
        with fit_warnings() as raised:
            fit = js.fit(masked, {"mu": 1.0}, y)
    except js.DataError:
        return
    solved = abs(fit.params["mu"] - np.nanmean(y)) < 1e-4
    assert solved or ("not_converged" in fit.diagnostics.flags and raised)


@pytest.mark.parametrize("seed", [21, 31])
def test_a_free_slope_fits_at_least_as_well_as_any_fixed_one(seed):
    # The likelihood has a maximum on each side of delta = 0. A climb from 0 can find the lesser.
    rng = np.random.default_rng(seed)
    x = rng.normal(size=200)
    y = 0.5 * x + rng.normal(size=200)
    seen = rng.random(200) < special.expit(1 + 0.5 * x + 1.5 * y)
    data = pd.DataFrame({"x": x, "y": np.where(seen, y, np.nan)})
    with fit_warnings():
        free, *fixed = (
            js.selection("y ~ x", "~ x", data, delta=delta).loglik for delta in (None, -2, 0, 2)
        )
    assert free >= max(fixed) - 1e-3


def test_a_better_maximum_inside_the_interval_is_not_passed_over():
    def cauchy(params, y):
        return -jnp.log1p((y - params["mu"]) ** 2)

    y = np.array([-2.1, -1.9, 1.8, 2.0, 2.2, -1.7, 0.9])
    grid = np.linspace(-4, 4, 8001)
    best = grid[np.log1p((y - grid[:, None]) ** 2).sum(axis=1).argmin()]
    with fit_warnings() as raised:
        fit = js.fit(cauchy, {"mu": -1.6}, y)
        interval = fit.contrast("mu").profile()
    assert any(low < best < high for low, high in interval.pieces)
    assert abs(interval.estimate - best) < 1e-2 or raised


def test_a_correlation_of_one_is_flagged():
    rng = np.random.default_rng(15)
    x, z, error = rng.normal(size=(3, 120))
    data = pd.DataFrame({"x": x, "z": z, "y": np.where(0.3 + z + error > 0, x + error, np.nan)})
    with fit_warnings() as raised:
        fit = js.heckman("y ~ x", "~ z", data)
    assert 0.99 < fit.params["rho"] <= 1
    assert "boundary" in fit.diagnostics.flags
    assert raised


def test_an_arm_without_events_is_flagged_and_its_interval_is_open(trial):
    trial.loc[trial["arm"] == "drug", "responder"] = 0
    with fit_warnings() as raised:
        fit = js.glm("responder ~ arm + baseline", trial, family="binomial")
        interval = fit.contrast("arm[T.drug]").profile()
    assert "separation" in fit.diagnostics.flags
    assert raised
    assert tuple(interval.ends) == ("boundary", "crossing")
    assert interval.lower == -np.inf
    assert -np.inf < interval.upper < 0


@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
def test_profile_limits_reach_the_cutoff_at_any_level(trial, level):
    contrast = effect(logistic(trial), scale="ratio")
    interval = contrast.profile(level)
    assert tuple(interval.ends) == ("crossing", "crossing")
    assert interval.lower < contrast.estimate < interval.upper
    statistic = contrast.lr(np.array([interval.lower, interval.upper]))
    assert_allclose(statistic, stats.chi2.ppf(level, 1), atol=1e-3)


def test_an_option_is_used_or_refused(trial):
    seen = trial.dropna(subset="change")
    expected = sm.OLS(seen["change"], sm.add_constant(seen["baseline"])).fit(cov_type="HC0")
    slope = js.glm("change ~ baseline", seen).contrast("baseline")
    assert_close(slope.wald(cov="robust", df=np.inf).se, expected.bse["baseline"])
    fit = heckman(trial)
    assert abs(effect(fit).wald(cov="robust").se / effect(fit).wald().se - 1) > 1e-3
    with pytest.raises(js.DataError, match="cov"):
        slope.wald(cov="robsut")
    with pytest.raises(js.DataError, match="scale"):
        effect(fit, scale="ration").wald()
    with pytest.raises(js.DataError, match="family"):
        js.glm("responder ~ arm", trial, family="binomal")
    with pytest.raises((TypeError, js.DataError), match="wieghts"):
        logistic(trial, wieghts="copies")
