"""Integrals over a user's outcome: the fixed grid must never pass a row that it gets wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxsel.models.user.programs.hoisting import hoist, is_affine
from jaxsel.models.user.selected import Selected
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.derivatives import derivatives_of
from jaxsel.numerics.quadrature.even_grid import grid_sums
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal

CDF, PDF = stats.norm.cdf, stats.norm.pdf
# A weight of y with a feature at a, of width w, and then its expectation for a standard normal.
# Windows and peaks are down to about the grid's step across.
FEATURES = {
    "step": (lambda y, a, w: 0.2 + w / 4 * (y > a), lambda a, w: 0.2 + w / 4 * CDF(-a)),
    "kink": (
        lambda y, a, w: 0.2 + w / 40 * jnp.abs(y - a),
        lambda a, w: 0.2 + w / 40 * (2 * PDF(a) + a * (2 * CDF(a) - 1)),
    ),
    "window": (
        lambda y, a, w: 0.2 + 0.5 * (jnp.abs(y - a) < w),
        lambda a, w: 0.2 + 0.5 * (CDF(a + w) - CDF(a - w)),
    ),
    "window about the mean": (
        lambda y, a, w: 0.2 + 0.5 * (jnp.abs(y) < w**3),
        lambda a, w: 0.2 + 0.5 * (CDF(w**3) - CDF(-(w**3))),
    ),
    "peak": (
        lambda y, a, w: 0.2 + 0.5 * jnp.exp(-0.5 * (2 * (y - a) / w) ** 2),
        lambda a, w: 0.2 + w / 4 * np.sqrt(2 * np.pi) * PDF(a, 0, np.hypot(1, w / 2)),
    ),
    "far tail": (
        lambda y, a, w: 1e-13 + jax.scipy.special.ndtr((y - 3 * a) / w),
        lambda a, w: 1e-13 + CDF(-3 * a / np.hypot(1, w)),
    ),
}


@pytest.mark.parametrize("name", FEATURES)
def test_the_grid_is_right_wherever_it_says_so(name):
    weight, exact = FEATURES[name]
    rng, rows = np.random.default_rng(0), 20_000
    place, width = rng.uniform(-7, 7, rows), 0.07 * 30 ** rng.random(rows)

    def integrand(y, varied):
        return jax.scipy.stats.norm.logpdf(y), weight(y, varied[0], width)

    sums, is_trusted = jax.jit(lambda: grid_sums(integrand, [place], 0 * place, 1 + 0 * place))()
    is_trusted = np.asarray(is_trusted)
    assert_allclose(np.asarray(sums[0])[is_trusted], exact(place, width)[is_trusted], rtol=1e-8)
    assert is_trusted.mean() < 0.8
    if name in ("peak", "far tail"):
        assert is_trusted.mean() > 0.1


def test_the_grid_serves_smooth_responses_with_their_derivatives_and_heavier_tails():
    rng = np.random.default_rng(1)
    m, s = rng.uniform(-4, 4, 200), rng.uniform(-2.5, 2.5, 200)

    def sums(log_density, s):
        def integrand(y, varied):
            return log_density(y), jax.nn.sigmoid(-varied[0] - varied[1] * y)

        return grid_sums(integrand, [m, s], 0 * m, 1 + 0 * m)

    found, is_trusted = jax.jit(lambda: sums(jax.scipy.stats.norm.logpdf, s))()
    assert is_trusted.all()
    z, weights = special.roots_hermitenorm(400)
    p = special.expit(-m[:, None] - s[:, None] * z)
    first, second = p * (p - 1), p * (p - 1) * (2 * p - 1)
    expected = np.array([p, first, first * z, second, second * z, second * z * z]) @ weights
    assert_allclose(found / found[0], expected / expected[0], atol=3e-7)

    def log_of_a_gamma(x):
        return 2 * x - jnp.exp(x)

    assert jax.jit(lambda: sums(log_of_a_gamma, s / 3))()[1].all()


def test_rows_of_every_kind_in_one_batch_and_under_a_second_vmap():
    rng = np.random.default_rng(2)
    mean, slope = rng.normal(size=(2, 50)), rng.choice([0.5, 2.5, 40.0], 50)
    y = np.where(rng.random((2, 50)) < 0.8, np.nan, 0.3)

    def row(theta, mean, slope, y):
        outcome = dist.Normal(mean + theta[0], jnp.exp(theta[1]))
        return Selected(outcome, probability=lambda y: jax.nn.sigmoid(slope * y)).log_prob(y)

    def general(theta):
        return jax.vmap(jax.vmap(row, (None, 0, 0, 0)), (None, 0, None, 0))(theta, mean, slope, y)

    def direct(theta):
        centre, sigma = mean + theta[0], jnp.exp(theta[1])
        missing = jax.vmap(log_logistic_normal, (0, None))(slope * centre, slope * sigma)
        seen = jax.scipy.stats.norm.logpdf(0.3, centre, sigma) + jax.nn.log_sigmoid(0.3 * slope)
        return jnp.where(np.isnan(y), missing, seen)

    weights = rng.random((2, 50))
    found, expected = (
        jax.jit(lambda theta, f=f: derivatives_of(lambda t: (weights * f(t)).sum(), theta))(
            np.array([0.1, -0.2])
        )
        for f in (general, direct)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (lambda y: 1 - (y - 3) / 2 * 4, True),
        (lambda y: jnp.where(jnp.zeros(()) > 1, y, -y), True),
        (lambda y: 2.0, True),
        (lambda y: y * y, False),
        (lambda y: 1 / y, False),
        (lambda y: jnp.where(y > 1e9, 0.0, y), False),
        (lambda y: jnp.maximum(y, -1e9), False),
        (lambda y: y.astype(int) + 0.0, False),
        (jax.jit(lambda y: y + 1e-300 * jnp.sin(y)), False),
    ],
)
def test_only_a_line_takes_the_built_in_integral(response, expected):
    assert is_affine(response) == expected
    row = Snapshot(lambda y: Selected(dist.Normal(), response).log_prob(y), np.zeros(()), what="f")
    assert row.has_integral != expected


def test_derivatives_are_taken_in_the_fewest_scalars():
    def count(beta, scale, held):
        def function(y):
            centre = beta @ np.ones(50) + jax.lax.stop_gradient(held)
            return (y - centre) / scale + jnp.log(scale) * y + jnp.expm1(-scale) * y * y

        return len(hoist(function)[1])

    assert jax.jit(count)(np.ones(50), 1.0, 1.0) == 2


def test_a_copula_leaves_the_chance_of_being_missing_as_its_margin_says():
    def log_missing(theta, mean, v):
        outcome = dist.Normal(mean, 2.0)

        def observed(y):
            first, second = jnp.expm1(-theta * outcome.cdf(y)), jnp.expm1(-theta * v)
            return 1 - (1 + first) * second / (jnp.expm1(-theta) + first * second)

        return Selected(outcome, probability=observed).log_prob(np.nan)

    rng = np.random.default_rng(3)
    theta, mean, v = rng.uniform(-25, 12, 200), rng.normal(size=200), 10 ** rng.uniform(-5, 0, 200)
    value, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_missing, (0, 1, 2))))(theta, mean, v)
    assert_allclose(value, np.log(v), atol=2e-8)
    assert_allclose([slopes[0], slopes[1], slopes[2] * v - 1], 0, atol=1e-6)
