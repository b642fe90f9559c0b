import jax
import numpy as np
import pytest
from exact import assert_same_jet, dense_rule, log_total_and_shares
from scipy.special import expit, log_expit
from scipy.stats import norm

from jaxsel.numerics.derivatives import Derivatives, derivatives_of, elementwise_derivatives
from jaxsel.numerics.quadrature.logistic_normal import _REACH, log_logistic_normal


@jax.jit
def jets(m, s, refine=0):
    return elementwise_derivatives(lambda *x: log_logistic_normal(*x, refine), (m, s))


def reference(m, s):
    z, log_weights = dense_rule((0, 1), (-m / s, 1 / abs(s)))
    t = m + s * z
    total, shares = log_total_and_shares(log_weights + norm.logpdf(z) + log_expit(-t))
    basis, p = np.stack([np.ones_like(z), z]), expit(t)
    gradient = -basis @ (p * shares)
    second = (basis * shares * p * (2 * p - 1)) @ basis.T
    return Derivatives(total, gradient, second - np.outer(gradient, gradient))


EDGES = [edge + side for edge in _REACH.values() for side in (0, 1e-9)]


@pytest.mark.parametrize("s", [0.01, *EDGES, -3.0, 10.0, 60.0, 3e4])
def test_each_rule_is_accurate_to_the_edge_of_its_reach(s):
    m = np.array([*np.linspace(-4, 4, 17), -30, -10, 10, 30, 300]) * max(1, abs(s) / 10)
    m = np.append(m, [min(s * s / 2, 30 * abs(s)), 5 * s])
    expected = Derivatives(
        *(np.stack(part, -1) for part in zip(*(reference(x, s) for x in m), strict=True))
    )
    for refine in (0, 1):
        found = jets(m, s, refine)
        np.testing.assert_allclose(found.value, expected.value, rtol=0, atol=1e-8)
        assert_same_jet(found, expected, 0, 3e-6)


def test_no_slope_is_a_logistic_probability():
    m = np.linspace(-40, 40, 9)
    found = jets(m, 0.0)
    np.testing.assert_allclose(found.value, log_expit(-m), atol=1e-14)
    np.testing.assert_allclose(found.gradient, [-expit(m), 0 * m], atol=1e-14)


def test_lanes_choose_their_own_rules_in_reverse_mode():
    def jet(point):
        return derivatives_of(lambda x: log_logistic_normal(x[:1], x[1])[0], point)

    points = np.array([[0.3, 0.5], [2.5, -1.5], [-1.0, 7.0]])
    for point, *found in zip(points, *jax.jit(jax.vmap(jet))(points), strict=True):
        assert_same_jet(found, reference(*point), 0, 1e-6)
