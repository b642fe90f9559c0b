"""`js.integrate` against integrals that have closed forms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from pytest import approx

import jaxsel as js
from jaxsel.numerics.derivatives import derivatives_of


def dirichlet(b, a):
    return a @ jax.nn.log_softmax(jnp.append(b, 0.0))


def log_beta(a):
    return gammaln(a).sum() - gammaln(a.sum())


# The log of the integrand, the log of its integral in closed form, the dimension, and a point.
INTEGRALS = {
    "narrow and far from init": (
        lambda b, t: -0.5 * ((b[0] - t[0]) / t[1]) ** 2 + b[0],
        lambda t: jnp.log(jnp.sqrt(2 * jnp.pi) * t[1]) + t[0] + t[1] ** 2 / 2,
        1,
        [50.0, 0.05],
    ),
    "skewed": (
        lambda b, t: t[0] * b[0] - t[1] * jnp.exp(b[0]),
        lambda t: gammaln(t[0]) - t[0] * jnp.log(t[1]),
        1,
        [3.0, 2.0],
    ),
    "two correlated": (dirichlet, log_beta, 2, [4.0, 9.0, 5.0]),
    "three correlated": (dirichlet, log_beta, 3, [8.0, 15.0, 10.0, 7.0]),
}


@pytest.mark.parametrize("f, exact, size, point", INTEGRALS.values(), ids=INTEGRALS)
def test_integrate_against_closed_forms(f, exact, size, point):
    def integral(t):
        return js.integrate(lambda b: f(b, t), jnp.zeros(size))

    points = jnp.outer(jnp.array([1.0, 3.0, 40.0]), jnp.array(point))
    found, expected = (
        jax.jit(jax.vmap(partial(derivatives_of, g)))(points) for g in (integral, exact)
    )
    for ours, theirs, close in zip(found, expected, (1e-5, 1e-4, 1e-4), strict=True):
        assert np.asarray(ours) == approx(np.asarray(theirs), abs=close)


def test_reverse_mode_twice_and_in_two_arguments():
    def log_gamma(shape, rate):
        return js.integrate(lambda b: shape * b - rate * jnp.exp(b), 0.0)

    assert float(jax.jit(jax.grad(jax.grad(log_gamma, 0), 1))(3.0, 2.0)) == approx(-0.5, abs=1e-4)


@pytest.mark.parametrize(
    "f",
    [lambda b: -jnp.log1p(b * b), lambda b: 0 * b, lambda b: jnp.where(b > 0, -b, -jnp.inf)],
    ids=["heavy tails", "no integral", "a jump"],
)
def test_an_integral_that_is_out_of_reach_is_nan(f):
    assert np.isnan(jax.jit(lambda start: js.integrate(f, start))(1.0))


def test_a_fit_that_is_stopped_by_its_integral_is_flagged():
    # At the maximum the shape is 1e-4, and the integrand's tail is far too long for any rule.
    def loglik(p, _):
        shape = jnp.exp(p["log_shape"])
        error = js.integrate(lambda b: shape * b - jnp.exp(b), 0.0) - gammaln(shape)
        return error - (p["log_shape"] - np.log(1e-4)) ** 2

    with pytest.warns(js.FitWarning):
        assert "not_converged" in js.fit(loglik, {"log_shape": 1.0}).diagnostics.flags


def test_refusals():
    with pytest.raises(js.DataError, match="one to 3 numbers, not 4"):
        js.integrate(jnp.sum, np.zeros(4))
    with pytest.raises(js.DataError, match=r"one number.*\(2,\)"):
        js.integrate(lambda b: -(b**2), np.zeros(2))
