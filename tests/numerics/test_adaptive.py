import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import derivatives_of
from jaxsel.numerics.quadrature.adaptive import (
    _DEGREE,
    Counts,
    RealLine,
    _count_rules,
    log_integrals,
)


def on_the_line(log_integrand, *arguments):
    def integrals(*arguments):
        line = RealLine(jnp.zeros(len(arguments[0])), 1.0)
        return log_integrals(lambda x, a, _: log_integrand(x, *a)[None], arguments, line)[0]

    return jax.jit(integrals)(*map(np.array, arguments))


def test_a_lone_peak_is_found_from_a_poor_guess():
    place, width = np.array([0, 50, -1e4, 3, 1e9]), np.array([1, 0.01, 1, 1e-5, 1e12])
    found = on_the_line(lambda x, m, s: -0.5 * ((x - m) / s) ** 2, place, width)
    np.testing.assert_allclose(found, np.log(width * np.sqrt(2 * np.pi)), rtol=0, atol=1e-8)


def test_jumps_and_kinks_are_resolved():
    cut = np.array([0.0, 0.123, 7.7, 300.0])
    found = on_the_line(lambda x, c: jnp.where(x > c, -jnp.abs(x - c - 1), -jnp.inf), cut)
    np.testing.assert_allclose(found, np.log(2 - np.exp(-1)), rtol=0, atol=5e-8)


def test_a_row_that_cannot_be_integrated_is_nan_and_spares_the_others():
    def log_integrand(x, power, ripple):
        return -power * jnp.log1p(x * x) + jnp.sin(ripple * x)

    found = on_the_line(log_integrand, [1, 0.5, 0.1, np.nan, 1], [0, 0, 0, 0, 1e6])
    np.testing.assert_allclose(found, [np.log(np.pi), *[np.nan] * 4], atol=1e-8)


def test_rules_for_counts_have_whole_nodes_and_sum_polynomials():
    for level, (nodes, weights, *_) in enumerate(np.moveaxis(_count_rules(), -1, 0)):
        length = _DEGREE * 2.0**level
        assert (nodes % 1 == 0).all() and (np.diff(nodes) > 0).all()
        assert np.abs(weights).sum() < 1.5
        np.testing.assert_allclose(weights @ nodes**3, length * (length - 1) ** 2 / 4, rtol=1e-12)


def test_sums_differentiate_in_reverse_mode_under_vmap():
    def log_terms(k, arguments, _):
        return (k * arguments[0] - jax.scipy.special.gammaln(k + 1))[None]

    def jet(point):
        counts = Counts(jnp.ones(1), 1.0)
        return derivatives_of(lambda x: log_integrals(log_terms, [x[0]], counts)[0, 0], point)

    means = np.array([1e-3, 1, 30, 5000])
    for part in jax.jit(jax.vmap(jet))(np.log(means)[:, None]):
        np.testing.assert_allclose(part.ravel(), means, rtol=1e-7)
