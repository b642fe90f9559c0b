"""js.from_numpyro against the built-in models and SciPy."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm
from differences import check_maximum
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("error::jaxsel.FitWarning")

Y = np.random.default_rng(0).normal(3, 2, (30, 2))


def logistic(x, y):
    beta = numpyro.sample("beta", dist.Normal(5, 0.1).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)


@pytest.mark.parametrize("events", [(20, 20), (20, 31)])
def test_logistic_regression_at_logit_zero(events):
    x = np.c_[np.ones(80), np.repeat([0, 1], 40)]
    y = (np.arange(40) < np.array(events)[:, None]).ravel().astype(int)
    fit, peer = js.from_numpyro(logistic, x, y=y), sm.Logit(y, x).fit(disp=False)
    assert (fit.loglik, fit.nobs) == approx((peer.llf, 80))
    assert_allclose(fit.params, peer.params, atol=1e-6)
    assert_allclose(fit.se, peer.bse, rtol=1e-6)
    assert fit.contrast("beta[1]").lr(0) == approx(peer.llr, abs=1e-6)
    draws = fit.contrast("beta[0]").bootstrap(300, seed=1).draws
    assert (draws.mean(), draws.std()) == approx((0, peer.bse[0]), abs=0.06)


@pytest.mark.parametrize("kind", ["beta", pytest.param("beta-binomial", marks=pytest.mark.slow)])
def test_equal_shapes(kind):
    half = np.random.default_rng(1).beta(3, 3, 30)
    counts = np.round(20 * half).astype(int)
    y = np.r_[half, 1 - half] if kind == "beta" else np.r_[counts, 20 - counts]

    def model(y):
        a, b = (numpyro.param(name, 3.0, constraint=dist.constraints.positive) for name in "ab")
        numpyro.sample(
            "y", dist.Beta(a, b) if kind == "beta" else dist.BetaBinomial(a, b, 20), obs=y
        )

    def by_scipy(theta):
        each = (
            stats.beta.logpdf(y, *theta)
            if kind == "beta"
            else stats.betabinom.logpmf(y, 20, *theta)
        )
        return each.sum()

    check_maximum(js.from_numpyro(model, y), by_scipy)


def test_the_outer_plate_holds_the_units():
    def model(y):
        sigma = numpyro.sample("sigma", dist.HalfNormal(1))
        with numpyro.plate("visits", 2, dim=-1):
            mu = numpyro.sample("mu", dist.Normal(0, 1))
            with numpyro.plate("subjects", len(y), dim=-2):
                numpyro.sample("y", dist.Normal(mu, sigma), obs=y)

    fit = js.from_numpyro(model, Y)
    assert fit.nobs == 30
    assert_allclose(fit.params, [Y.var(0).mean() ** 0.5, *Y.mean(0)], rtol=1e-6)
    change = fit.contrast(lambda p: p["mu"][1] - p["mu"][0]).wald(cov="robust", df=np.inf)
    assert change.se == approx(np.diff(Y).std() / 30**0.5)


@pytest.mark.parametrize("reads", ["sample", "argument"])
def test_a_later_site_is_simulated_from_an_earlier_one(reads):
    def model(first, second):
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        with numpyro.plate("rows", len(first)):
            drawn = numpyro.sample("first", dist.Normal(0, 1), obs=first)
            mean = slope * (drawn if reads == "sample" else first)
            numpyro.sample("second", dist.Normal(mean, 1), obs=second)

    slope = js.from_numpyro(model, Y[:, 0], Y[:, 1]).contrast("slope")
    if reads == "argument":
        with pytest.raises(js.DataError, match="cannot be simulated"):
            slope.bootstrap(10)
    else:
        assert slope.bootstrap(300, seed=1).se == approx(28**-0.5, rel=0.15)


def test_a_column_of_a_shared_array_is_not_simulated_stale():
    def model(y):
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        numpyro.sample("first", dist.Normal(0, 1), obs=y[:, 0])
        numpyro.sample("second", dist.Normal(slope * y[:, 0], 1), obs=y[:, 1])

    with pytest.raises(js.DataError, match="cannot be simulated"):
        js.from_numpyro(model, Y).contrast("slope").bootstrap(10)


def test_refusals():
    def hierarchical(y):
        tau = numpyro.sample("tau", dist.HalfNormal(1))
        effects = numpyro.sample("effects", dist.Normal(0, tau))
        numpyro.sample("y", dist.Normal(effects, 1), obs=y)

    with pytest.raises(js.DataError, match="'effects'.*random effect"):
        js.from_numpyro(hierarchical, Y)
    with pytest.raises(js.DataError, match="no observed site"):
        js.from_numpyro(hierarchical, None)
    with pytest.raises(js.DataError, match="discrete"):
        js.from_numpyro(logistic, Y, None)


def test_the_options_of_js_fit():
    y = np.r_[np.linspace(-1, 1, 30), np.linspace(9, 11, 13)] - 10

    def shifted(y):
        centre, delta = (numpyro.sample(name, dist.Normal()) for name in ("centre", "delta"))
        numpyro.sample("y", dist.Cauchy(centre + delta), obs=y)

    def fit(**options):
        return js.from_numpyro(shifted, y, fixed={"delta": 0}, **options)

    # On a fine grid, the maximum at -0.55 is far below the one at -9.91.
    assert fit(starts=False).params["centre"] == approx(-0.55, abs=0.01)
    with pytest.warns(js.FitWarning, match="another maximum"):
        assert fit(starts=[{"centre": -8}]).params["centre"] == approx(-9.91, abs=0.01)
    centre = fit(starts=False, departure="delta").contrast("centre")
    assert centre.sensitivity([0.2])["estimate"][0] == approx(centre.estimate - 0.2)


def test_an_argument_named_like_an_option_goes_to_the_model():
    def gaps(ends, starts):
        rate = numpyro.sample("rate", dist.HalfNormal())
        numpyro.sample("gap", dist.Exponential(rate), obs=ends - starts)

    fit = js.from_numpyro(gaps, np.array([3.0, 7.0]), starts=np.array([1.0, 1.0]))
    assert fit.params["rate"] == approx(0.25)
