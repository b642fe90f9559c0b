"""The kernels that stand in for JAX's, against mpmath and SciPy."""

from functools import partial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxsel.models.user.programs.reading import equations
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.derivatives import derivatives_of, scalar_derivatives
from jaxsel.numerics.splitmix import splitmix_key

RNG = np.random.default_rng(0)
GAMMA_POINTS = np.r_[10 ** RNG.uniform(-12, 14, 40), RNG.uniform(-30, 12, 60), 1, 2, 8, 1 + 1e-9]
NORMAL_POINTS = np.r_[RNG.uniform(-25, 25, 30), RNG.normal(size=30), 0, 0.5, -0.5, 1e-200]


def substituted(function, points):
    return Snapshot(function, points, what="f")


def operations(function, *arguments):
    return {each.primitive.name for each in equations(jax.make_jaxpr(function)(*arguments))}


def exact_log_gamma(x):
    return mpmath.loggamma(x).real, mpmath.psi(0, x), mpmath.psi(1, x)


def exact_erfc(x):
    slope = -2 / mpmath.sqrt(mpmath.pi) * mpmath.exp(-x * x)
    return mpmath.erfc(x), slope, -2 * x * slope


def exact_erf(x):
    return mpmath.erf(x), *(-each for each in exact_erfc(x)[1:])


def exact_log_ndtr(x):
    ratio = mpmath.npdf(x) / mpmath.ncdf(x)
    value = mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))
    return value, ratio, -ratio * (x + ratio)


@pytest.mark.parametrize(
    ("function", "exact", "points", "floor"),
    [
        (jax.scipy.special.gammaln, exact_log_gamma, GAMMA_POINTS, 3e-14),
        (jax.scipy.special.erf, exact_erf, NORMAL_POINTS, 0),
        (jax.scipy.special.erfc, exact_erfc, NORMAL_POINTS, 0),
        (jax.scipy.special.log_ndtr, exact_log_ndtr, NORMAL_POINTS, 0),
    ],
)
def test_values_and_two_derivatives(function, exact, points, floor):
    ours = substituted(function, points)
    assert not operations(ours, points) & {"lgamma", "erf", "erfc"}
    found = jax.jit(lambda x: scalar_derivatives(ours, x))(points)
    with mpmath.workdps(40):
        expected = np.array([exact(mpmath.mpf(x)) for x in points], float)
    assert_allclose(np.transpose(found), expected, rtol=2e-11, atol=floor)


def test_poles_infinities_and_nan_are_as_in_jax():
    points = np.array([0.0, -1.0, -7.0, np.inf, -np.inf, np.nan, 1e300])
    for name in ("gammaln", "erf", "erfc", "log_ndtr"):
        function = getattr(jax.scipy.special, name)
        found = jax.jit(substituted(function, points))(points)
        assert_allclose(found, jax.jit(function)(points), rtol=1e-12, err_msg=name)


def test_logaddexp_is_as_in_jax_at_ties_and_infinities():
    values = np.r_[0.0, 1.5, -30.0, 800.0, -np.inf, np.inf, np.nan]
    pairs = np.stack(np.meshgrid(values, values)).reshape(2, -1)
    for function in (lambda x: jnp.logaddexp(*x), lambda x: jax.nn.softplus(x[0] - x[1])):
        ours = substituted(function, pairs[:, 0])
        assert "log1p" not in operations(ours, pairs[:, 0])
        found, expected = (
            jax.jit(jax.vmap(partial(derivatives_of, each), 1))(pairs) for each in (ours, function)
        )
        assert_allclose(found.value, expected.value, rtol=1e-14)
        is_defined = np.isfinite(expected.value)
        for order in (1, 2):
            assert_allclose(found[order][is_defined], expected[order][is_defined], atol=1e-12)


def test_log_gamma_keeps_its_exact_zeros_and_its_third_derivative():
    ours = substituted(jax.scipy.special.gammaln, np.zeros(()))
    assert_array_equal(jax.jit(jax.vmap(ours))(np.array([1.0, 2.0])), 0)
    assert_allclose(jax.jit(jax.grad(jax.grad(jax.grad(ours))))(2.5), special.polygamma(2, 2.5))


@pytest.mark.parametrize("keys", ["one", "for each row"])
def test_substituted_draws_have_their_distributions(keys):
    size, shapes, means = 20_000, np.array([0.2, 1.0, 30.0]), np.array([0.3, 9.0, 400.0])

    def draw(key, shape, mean):
        first, second = jax.random.split(key)
        return jax.random.gamma(first, shape), jax.random.poisson(second, mean)

    def draw_all(key, *parameters):
        if keys == "one":
            return draw(key, *parameters)
        return jax.vmap(draw)(jax.random.split(key, len(parameters[0])), *parameters)

    inputs = jax.random.key(3), np.tile(shapes, size), np.tile(means, size)
    ours = Snapshot(draw_all, *inputs, what="f")
    assert not operations(ours, *inputs) & {"random_gamma", "reduce_precision"}
    gammas, counts = (np.reshape(each, (size, 3)) for each in jax.jit(ours)(*inputs))
    assert counts.dtype.kind == "i"
    jitter = np.random.default_rng(1).random(counts.shape)
    levels = np.c_[
        stats.gamma.cdf(gammas, shapes),
        stats.poisson.cdf(counts - 1, means) + jitter * stats.poisson.pmf(counts, means),
    ]
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-3
    assert np.abs(np.corrcoef(levels.T) - np.eye(6)).max() < 4 / size**0.5


def test_splitmix_gives_the_published_stream():
    key = splitmix_key(jax.random.key(1234567))
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert jax.random.bits(key, (3,), jnp.uint64).tolist() == expected


def test_a_simulated_likelihood_keeps_its_own_draws():
    def function(shape):
        return jax.random.gamma(jax.random.key(0), shape)

    ours = substituted(function, np.zeros(()))
    assert_allclose(*(jax.jit(jax.value_and_grad(each))(2.0) for each in (ours, function)), 1e-12)
