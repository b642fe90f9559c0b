"""`js.special` against mpmath and SciPy: values and two derivatives, in the tails and at ties."""

from functools import partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import jaxsel as js
import jaxsel.special
from jaxsel.numerics.derivatives import derivatives_of
from jaxsel.numerics.incomplete import beta_odds_tail, tail_probability


def exact_gamma(x, a):
    return mp.gammainc(a, 0, x, regularized=True)


def exact_beta(x, a, b):
    return mp.betainc(a, b, 0, x, regularized=True)


def exact_t(x, df):
    tail = exact_beta(df / (df + x * x), df / 2, 0.5) / 2
    return tail if x < 0 else 1 - tail


def exact_bivariate(x, y, rho):
    """Mehler's expansion in Hermite polynomials, for correlations that are not near ±1."""
    total, u, v = 0, (0, 1), (0, 1)
    factor = mp.npdf(x) * mp.npdf(y)
    for k in range(600):
        factor *= rho / (k + 1)
        total += factor * u[1] * v[1]
        u, v = (u[1], x * u[1] - k * u[0]), (v[1], y * v[1] - k * v[0])
    return mp.ncdf(x) * mp.ncdf(y) + total


# Whole shapes end a continued fraction early, and (3, 2) and (0.5, 2, 2) are where tails change.
CASES = {
    "gamma_cdf": (exact_gamma, [(0.01, 0.3), (2, 1), (3, 2), (3.001, 2), (12, 3.5), (1, 20),
        (480, 500), (500, 500), (60, 3), (1e-8, 2), (1.1, 0.001), (0.2, 0.01)]),
    "beta_cdf": (exact_beta, [(0.3, 2, 5), (0.98, 0.5, 0.4), (0.6, 1, 1), (0.5, 2, 2), (0.01, 8, 3),
        (0.41, 200, 300), (0.999, 3, 9), (0.2, 0.01, 0.02), (0.001, 1, 2000)]),
    "t_cdf": (exact_t, [(0, 4), (1e-9, 3), (1.5, 1), (0.4, 2.5), (-30, 7), (-2, 1000), (9, 30),
        (-1, 2), (-1e5, 0.3)]),
    "bivariate_normal_cdf": (exact_bivariate, [(0, 0, 0), (0.5, -1.2, 0.6), (1, 1, 0.7),
        (1, -1, -0.7), (-3, -2.5, -0.5), (-6, -6, 0.3), (5, 6, 0)]),
}  # fmt: skip


def exact_derivatives(function, point):
    """By central differences, with digits to spare."""
    with mp.workdps(100):
        step, unit = mp.mpf(10) ** -18, np.eye(len(point), dtype=int)

        def at(shift):
            return function(*(mp.mpf(x) + step * int(k) for x, k in zip(point, shift, strict=True)))

        gradient = [(at(u) - at(-u)) / (2 * step) for u in unit]
        hessian = [
            [(at(u + v) - at(u - v) - at(v - u) + at(-u - v)) / (2 * step) ** 2 for v in unit]
            for u in unit
        ]
        return float(at(0 * unit[0])), np.array(gradient, float), np.array(hessian, float)


def found_derivatives(function, points):
    each = jax.jit(jax.vmap(partial(derivatives_of, lambda v: function(*v))))
    return [np.asarray(part) for part in each(np.array(points, float))]


def check_derivatives(function, exact, points):
    for point, *found in zip(points, *found_derivatives(function, points), strict=True):
        expected = exact_derivatives(exact, point)
        assert found[0] == pytest.approx(expected[0], rel=1e-9, abs=0), point
        for ours, theirs in zip(found[1:], expected[1:], strict=True):
            floor = 1e-11 * max(np.abs(theirs).max(), np.abs(expected[1]).max())
            assert ours == pytest.approx(theirs, rel=1e-8, abs=floor), point


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_in_every_argument(name):
    check_derivatives(getattr(js.special, name), *CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gamma_cdf", "beta_cdf", "t_cdf"])
def test_the_log_of_the_upper_tail(name):
    exact, points = CASES[name]
    function = partial(getattr(js.special, name), upper=True, log=True)
    check_derivatives(function, lambda *v: mp.log(1 - exact(*v)), points)


def test_random_arguments_against_scipy():
    random = np.random.default_rng(0)
    a, b = 10 ** random.uniform(-2, 7, (2, 500))
    p = special.expit(random.normal(size=500) * random.choice([1, 10], 500))
    x = np.maximum(special.gammaincinv(a, p), 1e-300)
    # SciPy's own lower tail is 2% out for some shapes in the millions.
    expected, large = special.gammainc(a, x), (a > 1e5) & (p < 1e-4)
    with mp.workdps(30):
        expected[large] = [
            z**k * mp.exp(-z) / mp.gamma(k + 1) * mp.hyp1f1(1, k + 1, z, maxterms=10**6)
            for z, k in zip(map(mp.mpf, x[large]), map(mp.mpf, a[large]), strict=True)
        ]
    np.testing.assert_allclose(js.special.gamma_cdf(x, a), expected, rtol=1e-10)
    x = np.maximum(special.betaincinv(a, b, p), 1e-300)
    np.testing.assert_allclose(js.special.beta_cdf(x, a, b), special.betainc(a, b, x), rtol=1e-8)
    x = random.normal(size=500) * random.choice([1e-3, 1, 8], 500)
    np.testing.assert_allclose(js.special.t_cdf(x, a), special.stdtr(a, x), rtol=1e-11)
    np.testing.assert_allclose(js.special.t_cdf(x, np.inf + a), special.ndtr(x), rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "points", "expected"),
    [
        ("gamma_cdf", [(0, 2), (-1, 0.5), (np.inf, 2), (1, 0), (np.nan, 1)], [0, 0, 1]),
        ("beta_cdf", [(0, 0.5, 2), (1, 2, 0.5), (3, 1, 1), (0.5, -1, 1)], [0, 1, 1]),
        ("t_cdf", [(-np.inf, 3), (np.inf, 3), (1, -2), (1, np.nan)], [0, 1]),
        (
            "bivariate_normal_cdf",
            [(np.inf, 0, 0.3), (1, -np.inf, 0.3), (np.inf, np.inf, -1), (0, 2, 1), (1, 1, -1)]
            + [(-1, 0.5, -1), (0, 0, 1.1), (np.nan, np.inf, 0)],
            [0.5, 0, 1, 0.5, 2 * stats.norm.cdf(1) - 1, 0],
        ),
    ],
)
def test_the_ends_have_finite_derivatives_and_bad_parameters_give_nan(name, points, expected):
    value, gradient, hessian = found_derivatives(getattr(js.special, name), points)
    valid = len(expected)
    assert value[:valid] == pytest.approx(expected, abs=1e-14)
    assert np.isfinite(gradient[:valid]).all() and np.isfinite(hessian[:valid]).all()
    assert np.isnan(value[valid:]).all()


def test_broadcasting_and_every_mode_of_differentiation():
    x = np.array([[1], [4], [9]])

    def total(shape):
        return js.special.gamma_cdf(x, shape * jnp.array([1, 2])).sum()

    def exact(shape):
        return sum(exact_gamma(int(each), shape * k) for each in x.ravel() for k in (1, 2))

    expected = exact_derivatives(exact, (2,))[2].item()
    for mode in (jax.jacfwd, jax.jacrev):
        assert jax.jit(mode(mode(total)))(2.0) == pytest.approx(expected, rel=1e-10)
    with pytest.raises(ValueError):
        js.special.t_cdf(np.ones(2), np.ones(3))


def test_a_negative_binomial_with_a_huge_shape_is_poisson():
    size, mean, k = np.exp(100), 3.0, np.arange(0, 40, 3)
    found = tail_probability(beta_odds_tail, size / mean, size, k + 1, upper=True)
    np.testing.assert_allclose(found, stats.poisson.sf(k, mean), rtol=1e-11)
