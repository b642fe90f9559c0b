"""Standardised risks and means of a time, against SciPy's distributions and quadrature."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, optimize, special
from support import limits
from survival_trials import FAMILIES, distribution, load_gbsg, random_trial, recurrence

import jaxsel as js
from jaxsel.models.survival.errors import ExtremeValue, Logistic, Normal
from jaxsel.numerics.derivatives import scalar_derivatives

SURVIVAL = {
    ExtremeValue(): lambda w: np.exp(-np.exp(w)),
    Normal(): lambda w: special.ndtr(-w),
    Logistic(): lambda w: special.expit(-w),
}


def area(times, horizon):
    """Under each row's survival curve, by a far finer rule than the library's."""
    edges = np.log(horizon) - np.linspace(0, 6, 200) ** 2
    nodes, weights = special.roots_sh_legendre(10)
    t = np.exp(edges[1:, None] - np.diff(edges)[:, None] * nodes).ravel()
    with np.errstate(over="ignore"):
        return (-np.diff(edges)[:, None] * weights).ravel() * t @ times.sf(t[:, None])


@pytest.mark.filterwarnings("ignore:The observed values")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_each_row_at_early_and_late_times(family, seed):
    data = random_trial(seed, 100)
    fit, seen = js.survival("t ~ arm + x", data, family, event="event"), data["t"][data["event"]]
    times = distribution(fit.params, family, data, seen)
    for horizon in (seen.min() / 3, seen.median(), 50 * seen.max()):
        survival = times.sf(horizon)
        assert fit.predict(of=js.at_least(horizon)).to_numpy() == approx(survival, rel=1e-7)
        assert fit.predict(of=js.at_most(horizon)).to_numpy() == approx(1 - survival, rel=1e-7)
        found = fit.predict(of=js.restricted_mean(horizon)).to_numpy()
        assert found == approx(area(times, horizon), rel=2e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_error_of_a_restricted_mean_is_the_delta_methods(family):
    data, fit = load_gbsg(), recurrence(family)
    some, seen = data.head(20), data.query("status == 1")["rfstime"]

    def effect(params):
        sides = (distribution(params, family, some.assign(hormon=arm), seen) for arm in (0, 1))
        return np.diff([area(times, 1825).mean() for times in sides]).item()

    steps = np.linalg.cholesky(fit.cov).T / 1000
    slopes = [500 * (effect(fit.params + step) - effect(fit.params - step)) for step in steps]
    found = fit.compare("hormon", 0, 1, over=some, of=js.restricted_mean(1825)).wald(df=np.inf)
    assert (found.estimate, found.se) == approx((effect(fit.params), np.linalg.norm(slopes)), 1e-5)


@pytest.mark.parametrize("family", ["weibull", "spline"])
def test_profile_limits_are_the_extremes_over_the_likelihood_region(family):
    data, fit = load_gbsg(), recurrence(family)
    t, event = data["rfstime"].to_numpy(), data["status"].to_numpy() == 1
    factor = np.linalg.cholesky(fit.cov)

    def times(point, rows):
        return distribution(fit.params + factor @ point, family, rows, t[event])

    def slack(point):
        own = times(point, data)
        return np.where(event, own.logpdf(t), own.logsf(t)).sum() - fit.loglik + 3.841459 / 2

    def log_ratio(point, sign):
        risks = [1 - times(point, data.assign(hormon=arm)).sf(1825).mean() for arm in (0, 1)]
        return sign * np.log(risks[1] / risks[0])

    region, start = {"type": "ineq", "fun": slack}, np.zeros(len(factor))
    expected = [
        np.exp(sign * optimize.minimize(log_ratio, start, sign, constraints=region, tol=1e-9).fun)
        for sign in (1, -1)
    ]
    ratio = fit.compare("hormon", 0, 1, scale="ratio", of=js.at_most(1825))
    assert limits(ratio.profile(cutoff="chi2")) == approx(expected, rel=2e-5)


@pytest.mark.parametrize("errors", SURVIVAL, ids=repr)
def test_the_restricted_share_and_its_derivatives_at_any_scale(errors):
    def share(point):
        return errors.restricted_share(point[:1], point[1])[0]

    value, gradient, hessian = map(jax.jit, (share, jax.jacfwd(share), jax.hessian(share)))
    rng = np.random.default_rng(0)
    for sigma in (0.02, 0.3, 1.0, 1.05, 8.0):
        for z in rng.normal(0, 1, 4) * [1, 3, 10, 10] / max(sigma, 1):

            def integrand(w, sigma=sigma, z=z):
                return sigma * np.exp(sigma * (w - z)) * SURVIVAL[errors](w)

            pieces = [(-np.inf, min(z, 0)), (min(z, 0), z)]
            exact = sum(
                integrate.quad(integrand, *ends, epsabs=0, epsrel=1e-11)[0] for ends in pieces
            )
            point, steps = np.array([z, sigma]), 1e-5 * np.eye(2)
            assert value(point) == approx(exact, rel=1e-7)
            for lower, higher in [(value, gradient), (gradient, hessian)]:
                slopes = np.array([lower(point + h) - lower(point - h) for h in steps]) / 2e-5
                assert np.asarray(higher(point)) == approx(slopes, rel=1e-4, abs=1e-7 * exact)


@pytest.mark.parametrize("errors", [ExtremeValue(), Logistic()], ids=repr)
def test_normal_scores_hold_far_into_both_tails(errors):
    z = np.array([-900, -40, -30, -5, -0.3665, 0, 0.5, 3, 8, 15.0])
    is_extreme = errors == ExtremeValue()

    def exact(z):
        log_upper = -np.exp(z) if is_extreme else special.log_expit(-z)
        log_lower = np.where(z < -100, z, np.log(-np.expm1(np.minimum(log_upper, -1e-300))))
        return np.where(z < 0, special.ndtri_exp(log_lower), -special.ndtri_exp(log_upper))

    score, slope, curvature = map(np.asarray, jax.jit(partial(scalar_derivatives, errors.score))(z))
    assert score == approx(exact(z), rel=1e-11, abs=1e-13)
    assert slope == approx((exact(z + 1e-3) - exact(z - 1e-3)) / 2e-3, rel=1e-6)
    assert curvature == approx((exact(z + 0.01) - 2 * score + exact(z - 0.01)) / 1e-4, 1e-3, 1e-6)
    assert np.asarray(errors.at_score(score[1:])) == approx(z[1:], abs=1e-10)


@pytest.mark.parametrize("family", FAMILIES[:4])
def test_a_mean_is_right_and_says_that_it_extrapolates(family):
    fit = recurrence(family)
    expected = distribution(fit.params, family, load_gbsg(), None).mean()
    with pytest.warns(js.FitWarning, match="extrapolates .* 2659.* of=js.restricted_mean"):
        mean = fit.mean()
    assert mean.estimate == approx(expected.mean(), rel=1e-9)
    assert "extrapolates" in str(mean)
    with pytest.warns(js.FitWarning, match="extrapolates"):
        assert fit.predict().to_numpy() == approx(expected, rel=1e-9)


def test_an_infinite_mean_and_a_splines_are_refused():
    heavy = recurrence("loglogistic", load_gbsg().eval("rfstime = rfstime ** 2"))
    assert heavy.params["sigma"] > 1
    for fit, cause in [(heavy, "infinite unless sigma"), (recurrence("spline"), "A spline")]:
        for call in (fit.mean, fit.predict, lambda fit=fit: fit.compare("hormon", 0, 1)):
            with pytest.raises(js.DataError, match=f"{cause}.* of=js.restricted_mean"):
                call()


@pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
def test_a_mean_that_the_data_allow_to_be_infinite_has_no_upper_limit():
    t = np.exp(0.9 * special.logit(np.arange(1, 41) / 41))
    fit = js.survival("t ~ 1", pd.DataFrame({"t": t, "e": 1}), "loglogistic", event="e")
    assert fit.params["sigma"] < 1 < fit.contrast("sigma").profile().upper
    interval = fit.mean().profile()
    assert 1 < interval.lower < interval.estimate < interval.upper == np.inf


@pytest.mark.parametrize("of", [js.at_most(0), js.restricted_mean(-1), "response_rate", np.exp])
def test_other_measures_are_refused(of):
    with pytest.raises(js.DataError, match="of="):
        recurrence().mean(of=of)
