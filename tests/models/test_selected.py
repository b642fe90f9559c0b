from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from exact import assert_same_jet
from pytest import approx
from scipy import integrate, special, stats

from jaxsel.errors import DataError
from jaxsel.models.outcomes.families import get_family
from jaxsel.models.outcomes.links import LINKS
from jaxsel.models.selection.unobserved import log_unobserved
from jaxsel.models.user.selected import Selected
from jaxsel.numerics.derivatives import derivatives_of
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal


@dataclass
class Exponential:
    mean: float
    mass: float = 1.0
    support = "positive"

    @property
    def variance(self):
        return self.mean**2

    def log_prob(self, y):
        return jnp.log(self.mass / self.mean) - y / self.mean

    def sample(self, key):
        return self.mean * jax.random.exponential(key)


def bump(y):
    return 1.5 - 0.3 * (y - 2) ** 2


OUTCOMES = {
    "no moments": (lambda: dist.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
    "heavy and positive": (lambda: dist.HalfCauchy(3.0), stats.halfcauchy(0, 3)),
    "shifted": (lambda: dist.Pareto(2.0, 1.5), stats.pareto(1.5, 0, 2)),
    "infinite at zero": (lambda: dist.Gamma(0.3, 0.2), stats.gamma(0.3, 0, 5)),
    "interval": (lambda: dist.Beta(0.5, 0.7), stats.beta(0.5, 0.7)),
    "bounded above": (
        lambda: dist.TruncatedNormal(1.0, 2.0, high=3.0),
        stats.truncnorm(-20, 1, 1, 2),
    ),
    "counts": (lambda: dist.Poisson(4.0), stats.poisson(4)),
    "finite": (lambda: dist.Binomial(60, 0.1), stats.binom(60, 0.1)),
    "binary": (lambda: dist.Bernoulli(0.3), stats.bernoulli(0.3)),
    "table": (lambda: dist.Categorical(jnp.array([0.25, 0.5, 0.25])), stats.binom(2, 0.5)),
    "own": (lambda: Exponential(2.0), stats.expon(0, 2)),
}


# Each case compiles for a second or two, so only these run by default.
QUICK = ("no moments", "bounded above", "counts", "table", "own")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in OUTCOMES]
)
def test_each_support_with_a_response_that_is_not_monotone(name):
    outcome, law = OUTCOMES[name]
    y = float(law.median())
    found = jax.jit(jax.vmap(lambda y: Selected(outcome(), bump).log_prob(y)))(
        np.array([np.nan, y])
    )
    if hasattr(law, "pmf"):
        counts = np.arange(100)
        observed, log_density = law.pmf(counts) @ special.expit(bump(counts)), law.logpmf(y)
    else:
        limits = np.clip(law.support(), -20, 20)
        observed = integrate.quad(lambda x: law.pdf(x) * special.expit(bump(x)), *limits)[0]
        log_density = law.logpdf(y)
    expected = [np.log1p(-observed), log_density + special.log_expit(bump(y))]
    assert found.tolist() == approx(expected, abs=2e-8)


def test_derivatives_survive_a_round_trip_through_a_jaxpr():
    x = np.array([[1, -0.5], [1, 0.3], [1, 2.0]])
    y = np.array([np.nan, 0.4, np.nan])

    def selected(theta):
        def row(x, y):
            outcome = dist.Normal(x @ theta[:2], jnp.exp(theta[2]))
            return Selected(outcome, lambda y: theta[3] + theta[4] * y).log_prob(y)

        return jax.vmap(row)(x, y).sum()

    def direct(theta):
        mean, sigma = x @ theta[:2], jnp.exp(theta[2])
        missing = log_logistic_normal(theta[3] + theta[4] * mean[::2], theta[4] * sigma).sum()
        observed = jax.scipy.stats.norm.logpdf(y[1], mean[1], sigma)
        return missing + observed + jax.nn.log_sigmoid(theta[3] + theta[4] * y[1])

    points = np.array([[0.2, 0.5, -0.1, 0.4, 0.0], [1.0, -0.5, 0.3, -1.0, 4.0]])
    traced = jax.make_jaxpr(selected)(points[0])

    def jets(function):
        return jax.jit(jax.vmap(lambda point: derivatives_of(function, point)))(points)

    found = jets(lambda theta: jax.core.eval_jaxpr(traced.jaxpr, traced.consts, theta)[0])
    assert_same_jet(found, jets(direct), 1e-6, 1e-7)


def test_a_density_that_is_infinite_at_zero_has_finite_derivatives():
    def selected(x):
        outcome = dist.Gamma(jnp.exp(x[0]), jnp.exp(x[0] - x[1]))
        return Selected(outcome, lambda y: 1 - 0.4 * y).log_prob(np.nan)

    def built_in(x):
        return log_unobserved(get_family("gamma"), LINKS["logit"], x[1:], x[:1], 1.0, -0.4)[0]

    point = np.array([-1.5, 0.7])
    assert_same_jet(
        *(jax.jit(derivatives_of, static_argnums=0)(f, point) for f in (selected, built_in)), 1e-6
    )


def test_a_support_that_moves_with_a_parameter_and_a_probability():
    def log_prob(high, y):
        return Selected(dist.Uniform(0.0, high), probability=lambda y: y / 10).log_prob(y)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_prob), (None, 0)))(
        4.0, np.array([np.nan, 1.0])
    )
    assert values.tolist() == approx(np.log([0.8, 0.1 / 4]), abs=1e-8)
    assert slopes.tolist() == approx([-1 / 16, -1 / 4], abs=1e-8)


def test_a_density_that_does_not_integrate_to_one_gives_nan():
    log_prob = jax.jit(lambda mass: Selected(Exponential(2.0, mass), bump).log_prob(np.nan))
    assert np.isfinite(log_prob(1.0))
    assert np.isnan(log_prob(1.0001))


def test_draws_are_missing_as_often_as_the_likelihood_says():
    row = Selected(Exponential(2.0), bump)
    draws = jax.jit(jax.vmap(row.sample))(jax.random.split(jax.random.key(0), 40_000))
    assert np.isnan(draws).mean() == approx(np.exp(jax.jit(row.log_prob)(np.nan)), abs=0.01)
    assert row.mean == 2.0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Selected(dist.Normal(np.zeros(3)), bump), "vmap"),
        (lambda: Selected(dist.Normal(), bump).log_prob(np.zeros(3)), "vmap"),
        (lambda: Selected(dist.Normal(), lambda y: y + np.zeros(2)).log_prob(0.0), "vmap"),
        (lambda: Selected(dist.Normal()), "either response"),
        (lambda: Selected(dist.Normal(), bump, probability=bump), "either response"),
        (lambda: Selected(dist.Normal(), 0.3), "function of y"),
        (lambda: Selected(stats.norm(), bump), "log_prob"),
    ],
)
def test_misuse_is_refused(build, message):
    with pytest.raises(DataError, match=message):
        build()
