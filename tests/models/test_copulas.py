"""Copulas and margins against their textbook formulas, in arbitrary precision."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

from jaxsel.models.joint.copulas import COPULAS, CORNER
from jaxsel.models.joint.likelihood import Joint
from jaxsel.models.joint.margins import margin_of
from jaxsel.models.outcomes.families import get_family
from jaxsel.numerics.derivatives import elementwise_derivatives, scalar_derivatives
from jaxsel.numerics.frank import frank_parameter
from jaxsel.numerics.gamma_scores import gamma_quantile, gamma_score
from jaxsel.numerics.logarithms import log_exprel, log_log1p, log_minus_log_ndtr

ARCHIMEDEAN = ["frank", "clayton", "gumbel"]
TAUS = [-0.9, -0.4, -0.003, 0.003, 0.05, 0.6, 0.9]


def frank_tau(theta):
    debye = integrate.quad(lambda t: 1 / special.exprel(t), 0, min(theta, 60), epsrel=1e-13)[0]
    return 1 - 4 / theta + 4 * debye / theta**2


def textbook(name, tau):
    """C(u, v) and its derivative in u."""
    size = mp.mpf(abs(tau))
    if name == "frank":
        theta = mp.mpf(optimize.brentq(lambda t: frank_tau(t) - abs(tau), 1e-3, 1e4, xtol=1e-14))

        def cdf(u, v):
            return -mp.log1p(mp.expm1(-theta * u) * mp.expm1(-theta * v) / mp.expm1(-theta)) / theta

        def slope(u, v):
            return mp.exp(theta * (cdf(u, v) - u)) * mp.expm1(-theta * v) / mp.expm1(-theta)
    elif name == "clayton":
        theta = 2 * size / (1 - size)

        def cdf(u, v):
            return (u**-theta + v**-theta - 1) ** (-1 / theta)

        def slope(u, v):
            return (cdf(u, v) / u) ** (1 + theta)
    else:
        theta = 1 / (1 - size)

        def cdf(u, v):
            return mp.exp(-(((-mp.log(u)) ** theta + (-mp.log(v)) ** theta) ** (1 / theta)))

        def slope(u, v):
            return cdf(u, v) / u * (mp.log(u) / mp.log(cdf(u, v))) ** (theta - 1)

    if tau > 0:
        return cdf, slope
    return (lambda u, v: v - cdf(1 - u, v)), (lambda u, v: slope(1 - u, v))


def probabilities(name, z, index, dependence):
    copula = COPULAS[name]
    given = [copula.log_given(z, index, dependence, selected) for selected in (False, True)]
    quadrants = [
        copula.log_quadrant(z, above, index, dependence, selected)
        for above in (False, True)
        for selected in (False, True)
    ]
    return jnp.stack(given + quadrants)


compiled_probabilities = jax.jit(probabilities, static_argnums=0)


@pytest.mark.parametrize("name", ARCHIMEDEAN)
def test_probabilities_keep_their_digits_in_the_tails(name):
    z, index = np.random.default_rng(0).uniform(-5, 5, (2, 12))
    z[0], index[0] = 9, -10
    for tau in TAUS:
        with mp.workdps(400):
            cdf, slope = textbook(name, tau)
            expected = []
            for u, v in zip(map(mp.ncdf, z), map(mp.ncdf, -index), strict=True):
                c, h = cdf(u, v), slope(u, v)
                cells = h, 1 - h, c, u - c, v - c, 1 - u - v + c
                expected.append([float(mp.log(each)) for each in cells])
        found = compiled_probabilities(name, z, index, np.arctanh(tau))
        assert_allclose(found.T, expected, rtol=1e-8, atol=1e-8, err_msg=str(tau))


@pytest.mark.parametrize("name", ARCHIMEDEAN)
def test_zero_is_independence(name):
    z, index = np.random.default_rng(1).uniform(-5, 5, (2, 12))
    z[0], index[0] = 9, -10
    sides = special.log_ndtr([-index, index])
    expected = [*sides, *(special.log_ndtr(s * z) + side for s in (1, -1) for side in sides)]
    assert_allclose(compiled_probabilities(name, z, index, np.float64(0)), expected, atol=1e-9)


@pytest.mark.parametrize("name", ARCHIMEDEAN)
def test_derivatives_are_finite_everywhere_and_continuous_across_zero(name):
    z, index = np.array(np.meshgrid([-60, -9, -1, 0, 0.5, 9, 60], [-40, -6, 0, 1, 6, 40.0]))
    z, index = z.ravel(), index.ravel()
    at = jax.jit(lambda t: elementwise_derivatives(COPULAS[name].log_given, (z, index, t)))
    for t in [0, CORNER / 3, -CORNER, 0.5, -3, 11, -11]:
        assert all(np.isfinite(part).all() for part in at(np.float64(t))), t
    is_usual, step = (np.abs(z) < 2) & (np.abs(index) < 2), 1e-8
    for t in np.array([0, CORNER / 2, CORNER, -CORNER, 0.3]):
        before, here, after = at(t - step), at(t), at(t + step)
        slope = (after.value - before.value) / (2 * step)
        bend = (after.gradient - before.gradient) / (2 * step)
        assert_allclose(here.gradient[2, is_usual], slope[is_usual], atol=1e-6)
        assert_allclose(here.hessian[2][:, is_usual], bend[:, is_usual], rtol=1e-3, atol=3)


@pytest.mark.parametrize("name", ["clayton", "gumbel"])
def test_a_vanishing_probability_keeps_falling(name):
    """On a floor, a fit could give up some rows at no further cost, and find a maximum there."""
    z = np.linspace(5, 60, 12)
    above_and_selected = compiled_probabilities(name, z, np.zeros(12), np.arctanh(0.3))[-1]
    assert (np.diff(above_and_selected) < -1).all()


def test_frank_parameter():
    for theta in [0.05, 1.0, 5.0, 30.0, 400.0, 1e4]:
        for sign in (1, -1):
            found = frank_parameter(sign * np.arctanh(frank_tau(theta)))
            assert float(found) == pytest.approx(sign * theta, rel=1e-9)
    assert np.array(scalar_derivatives(frank_parameter, 0.0)) == pytest.approx([0, 9, 0], abs=1e-8)


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (log_exprel, lambda x: mp.log(mp.expm1(x) / x), [-800, -0.021, -1e-9, 0.019, 3, 800]),
        (
            lambda x: log_log1p(0.5, x),
            lambda x: mp.log(mp.log1p(mp.exp(x) / 2) * 2),
            [-900, -3.3, -3.1, 0, 40, 41, 900],
        ),
        (log_minus_log_ndtr, lambda x: mp.log(-mp.log(mp.ncdf(x))), [-50, -1, 0, 2, 2.1, 20]),
    ],
)
def test_logarithms(function, exact, points):
    with mp.workdps(150):
        expected = [[float(each) for each in mp.diffs(exact, x, 2)] for x in points]
    found = jax.jit(lambda x: scalar_derivatives(function, x))(np.array(points, float))
    assert_allclose(np.transpose(found), expected, rtol=1e-9, atol=1e-10)


@jax.jit
def quantile_derivatives(z, log_shape):
    return scalar_derivatives(lambda varied: gamma_quantile(z, varied), log_shape)


@pytest.mark.parametrize("shape", [0.1, 0.7, 2.0, 300.0])
def test_gamma_scores(shape):
    z = np.linspace(-8, 8, 17)

    def quantile(log_shape):
        law = stats.gamma(np.exp(log_shape), scale=np.exp(-log_shape))
        return np.where(z < 0, law.ppf(special.ndtr(z)), law.isf(special.ndtr(-z)))

    before, here, after = (quantile(np.log(shape) + step) for step in (-1e-3, 0, 1e-3))
    assert_allclose(gamma_score(np.log(here), np.log(shape)), z, atol=1e-9)
    value, first, second = quantile_derivatives(z, np.log(shape))
    assert_allclose(value, here, atol=1e-7)
    assert_allclose(first, (after - before) / 2e-3, rtol=1e-5, atol=1e-5)
    assert_allclose(second, (after - 2 * here + before) / 1e-6, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "family", "auxiliary", "law"),
    [
        ("gumbel", "gaussian", 2.0, stats.norm(0.3, 2.0)),
        ("clayton", "lognormal", 1.5, stats.lognorm(1.5, scale=np.exp(0.3))),
        ("gaussian", "lognormal", 1.5, stats.lognorm(1.5, scale=np.exp(0.3))),
        ("frank", "gamma", 0.5, stats.gamma(0.5, scale=np.exp(0.3) / 0.5)),
    ],
)
@pytest.mark.parametrize("selected", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_mean_given_the_selection(name, family, auxiliary, law, selected):
    joint, index = Joint(margin_of(get_family(family)), COPULAS[name]), np.array([-3, 0.2, 1.5])
    z = np.linspace(-12, 12, 48_001)[:, None]
    y = np.where(z < 0, law.ppf(special.ndtr(z)), law.isf(special.ndtr(-z)))

    @jax.jit
    def both(t):
        mean = joint.mean_given((np.full(3, 0.3), np.log(auxiliary), index, t), selected)
        return mean, joint.copula.log_given(z, index, t, selected)

    for tau in [-0.97, -0.5, 0.0, 0.8]:
        found, log_chance = both(np.arctanh(tau))
        mass = np.exp(log_chance - z * z / 2)
        assert_allclose(found, (mass * y).sum(0) / mass.sum(0), rtol=1e-5, atol=1e-6)
