"""js.custom and js.Selected against the built-in models and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from differences import check_maximum
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, special, stats
from support import OUTCOME, RESPONSE, effect, limits, logistic, make_trial, selection

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("error::jaxsel.FitWarning")

TRIAL = make_trial()


def selected_fit(model, **init):
    return js.custom(
        model,
        "change",
        TRIAL,
        predictors={"outcome": OUTCOME.removeprefix("change"), "response": RESPONSE},
        init={"sigma": 1.0, **init},
        constraints={"sigma": "positive"},
    )


def normal_outcome(p, in_y):
    return js.Selected(dist.Normal(p["outcome"], p["sigma"]), lambda y: p["response"] + in_y(y))


@pytest.fixture(scope="module")
def pair():
    return selected_fit(lambda p: normal_outcome(p, lambda y: -0.2 * y)), selection(TRIAL)


def test_selected_reproduces_the_selection_model(pair):
    own, built_in = pair
    assert own.loglik == approx(built_in.loglik, abs=1e-6)
    assert_allclose(own.params, built_in.params[own.params.index], rtol=1e-5)
    assert_allclose(own.se, built_in.se[own.params.index], rtol=1e-5)
    assert limits(effect(own).profile(cutoff="chi2")) == approx(
        limits(effect(built_in).profile(cutoff="chi2")), abs=1e-5
    )


@pytest.mark.slow
def test_selected_simulates_as_the_selection_model_does(pair):
    own, built_in = (effect(fit).bootstrap(200, seed=1) for fit in pair)
    assert own.failed == 0
    assert stats.ks_2samp(own.draws, built_in.draws).pvalue > 0.001


@pytest.mark.slow
def test_a_response_that_is_not_linear_in_y_under_js_fit():
    rng = np.random.default_rng(3)
    y = rng.normal(1, 1.5, 200)
    y[rng.logistic(size=200) > 2 - 0.3 * y**2] = np.nan

    def row(p, y):
        outcome = dist.Normal(p["mu"], p["sigma"])
        return js.Selected(outcome, lambda y: p["level"] - 0.3 * y**2).log_prob(y)

    def by_scipy(theta):
        outcome, seen = stats.norm(*theta[:2]), y[~np.isnan(y)]
        lost = integrate.quad(
            lambda v: outcome.pdf(v) * special.expit(0.3 * v**2 - theta[2]), -20, 20, epsabs=1e-13
        )[0]
        observed = outcome.logpdf(seen) + special.log_expit(theta[2] - 0.3 * seen**2)
        return observed.sum() + np.isnan(y).sum() * np.log(lost)

    init = {"mu": 0, "sigma": 1, "level": 1}
    fit = js.fit(jax.vmap(row, (None, 0)), init, y, constraints={"sigma": "positive"})
    check_maximum(fit, by_scipy)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        lambda p: js.Selected(dist.Laplace(p["mu"], 1.5), lambda y: p["level"] - 0.2 * y),
        lambda p: js.Selected(dist.Normal(p["mu"], 2), lambda y: p["level"] - (y > p["mu"] / 2)),
    ],
    ids=["laplace outcome", "moving threshold"],
)
def test_a_kink_or_jump_that_moves_is_flagged(model):
    with pytest.warns(js.FitWarning):
        fit = js.custom(model, "change", TRIAL[:100], predictors={"mu": "~ 1"}, init={"level": 0})
    assert "not_converged" in fit.diagnostics.flags


@pytest.mark.slow
def test_a_threshold_that_stays_put_is_exact():
    def model(p):
        return js.Selected(dist.Normal(p["mu"], 2), lambda y: p["level"] - (y > -2))

    def by_scipy(theta):
        outcome, y = stats.norm(theta[0], 2), TRIAL["change"].dropna()
        lost = special.expit([-theta[1], 1 - theta[1]]) @ [outcome.cdf(-2), outcome.sf(-2)]
        observed = outcome.logpdf(y) + special.log_expit(theta[1] - (y > -2))
        return observed.sum() + (len(TRIAL) - len(y)) * np.log(lost)

    fit = js.custom(model, "change", TRIAL, predictors={"mu": "~ 1"}, init={"level": 0.0})
    check_maximum(fit, by_scipy)


def test_a_plain_row_likelihood_with_weights_and_columns():
    def model(p):
        eta = p["eta"] + p["slope"] * p["distance"]
        return lambda y: y * eta - jnp.logaddexp(0, eta)

    options = {"init": {"slope": 0.0}, "columns": ["distance"], "weights": "copies"}
    own = js.custom(model, "responder", TRIAL, predictors={"eta": "~ arm"}, **options)
    built_in = js.glm("responder ~ arm + distance", TRIAL, "binomial", weights="copies")
    assert (own.loglik, own.nobs) == approx((built_in.loglik, built_in.nobs))
    assert_allclose(own.cov, built_in.cov, rtol=1e-6)
    robust = built_in.contrast("distance").wald(cov="robust").se
    assert own.contrast("slope").wald(cov="robust").se == approx(robust)
    with pytest.raises(js.DataError, match="no mean"):
        effect(own)
    with pytest.raises(js.DataError, match="cannot be simulated"):
        own.contrast("slope").bootstrap(10)


def test_a_numpyro_distribution_gives_means_and_the_bootstrap():
    predictors = {"eta": "~ arm * baseline + site"}
    fit = js.custom(
        lambda p: dist.Bernoulli(logits=p["eta"]), "responder", TRIAL, predictors=predictors
    )
    own, built_in = (effect(each, scale="odds_ratio") for each in (fit, logistic(TRIAL)))
    assert limits(own.wald()) == approx(limits(built_in.wald()))
    assert np.log(own.bootstrap(200, seed=1).draws).std() == approx(
        own.wald().se / own.estimate, rel=0.2
    )
