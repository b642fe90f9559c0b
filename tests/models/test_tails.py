"""Each family's tails and partial mean, against scipy and mpmath."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from exact import exact_jet
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxsel.models.outcomes.families import get_family
from jaxsel.models.outcomes.tails import split
from jaxsel.numerics.derivatives import elementwise_derivatives

# By family and link, of eta and the auxiliary parameters on their own scale.
DISTRIBUTIONS = {
    ("gaussian", "identity"): lambda eta, sigma: stats.norm(eta, sigma),
    ("gaussian", "log"): lambda eta, sigma: stats.norm(np.exp(eta), sigma),
    ("student_t", "identity"): lambda eta, sigma, df: stats.t(df, eta, sigma),
    ("lognormal", "identity"): lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta)),
    ("gamma", "log"): lambda eta, shape: stats.gamma(shape, scale=np.exp(eta) / shape),
    ("poisson", "log"): lambda eta: stats.poisson(np.exp(eta)),
    ("negative_binomial", "log"): lambda eta, a: stats.nbinom(1 / a, 1 / (1 + a * np.exp(eta))),
    ("binomial", "logit"): lambda eta: stats.bernoulli(special.expit(eta)),
    ("binomial", "probit"): lambda eta: stats.bernoulli(special.ndtr(eta)),
    ("binomial", "cloglog"): lambda eta: stats.bernoulli(-np.expm1(-np.exp(eta))),
}
RANGES = {"sigma": (0.1, 2.5), "df": (1.5, 200), "shape": (0.2, 300), "alpha": (1e-3, 5)}
CASES = 40


@cache
def compiled(name, link):
    """Derivatives by part and case. Every call has `CASES` of them, so it compiles once."""

    def parts(v, *at):
        stacked = lambda *varied: jnp.stack(split(get_family(name, link), v, *varied))  # noqa: E731
        return elementwise_derivatives(stacked, at)

    jitted = jax.jit(parts)
    return lambda *arguments: jitted(*(np.resize(np.array(a, float), CASES) for a in arguments))


def partial_mean(distribution, v):
    if hasattr(distribution, "pmf"):
        return np.arange(v + 1) @ distribution.pmf(np.arange(v + 1))
    # Over the log of the probability, where every family's quantile function is smooth.
    below = distribution.cdf(v)
    t, weights = np.polynomial.legendre.leggauss(300)
    share = special.expit(np.sinh(5 * t))
    rest, stretch = special.expit(-np.sinh(5 * t)), 5 * np.cosh(5 * t)
    chance, above = below * share, distribution.sf(v) + below * rest
    y = np.where(chance < 0.5, distribution.ppf(chance), distribution.isf(above))
    return below * weights @ (y * share * rest * stretch)


@pytest.mark.parametrize(("name", "link"), DISTRIBUTIONS)
def test_random_thresholds_agree_with_scipy(name, link):
    random, family = np.random.default_rng(3), get_family(name, link)
    eta = random.uniform(-2, 1.5 if name == "binomial" else 5, CASES)
    logs = [random.uniform(*np.log(RANGES[each]), CASES) for each in family.auxiliary]
    make = DISTRIBUTIONS[name, link]
    v = make(eta, *np.exp(logs)).ppf(special.expit(random.uniform(-12, 12, CASES)))
    found = compiled(name, link)(v, eta, *logs)
    each = [make(*case) for case in zip(eta, *np.exp(logs), strict=True)]
    lower, upper, part = found.value
    assert_allclose(lower, [d.cdf(at) for d, at in zip(each, v, strict=True)], rtol=1e-9)
    assert_allclose(upper, [d.sf(at) for d, at in zip(each, v, strict=True)], rtol=1e-9)
    expected = [partial_mean(d, at) for d, at in zip(each, v, strict=True)]
    assert_allclose(part, expected, rtol=1e-7, atol=1e-13)

    point, step = np.array([eta, *logs]), 4e-5
    for k, shift in enumerate(step * np.eye(len(point))[..., None]):
        around = [compiled(name, link)(v, *(point + s * shift)) for s in (1, -1, 2, -2)]
        noise = 1e-7 * (np.abs(found.value) + np.abs(found.gradient).max(0) + 1e-2)
        for derivative, a, b, far_a, far_b in zip(found[1:], *around, strict=False):
            # Five points, since with a log link a step can be a large share of sigma.
            error = np.abs(derivative[k] - (8 * (a - b) - (far_a - far_b)) / (12 * step))
            assert np.max(error / (noise + 1e-5 * np.abs(derivative[k]))) < 1


def poisson_upper(v, eta):
    return mp.gammainc(v + 1, 0, mp.exp(eta), regularized=True)


@pytest.mark.parametrize(
    ("name", "link", "v", "point", "exact"),
    [
        ("poisson", "log", 3, (-40,), poisson_upper),
        ("poisson", "log", 0, (0,), poisson_upper),
        ("poisson", "log", 400, (2,), poisson_upper),
        # At their limits, which a fit may reach, the families are Poisson and normal.
        ("negative_binomial", "log", 3, (1, -60), lambda v, eta, _: poisson_upper(v, eta)),
        ("negative_binomial", "log", 3, (1, -900), lambda v, eta, _: poisson_upper(v, eta)),
        ("student_t", "identity", 2, (1, 0, 900), lambda v, m, s, _: mp.ncdf((m - v) / mp.exp(s))),
        ("gaussian", "identity", 30, (0, 0), lambda v, m, s: mp.ncdf((m - v) / mp.exp(s))),
    ],
)
def test_far_tails_and_limits_keep_two_derivatives(name, link, v, point, exact):
    found = compiled(name, link)(v, *point)
    expected = exact_jet(partial(exact, mp.mpf(v)), point)
    for part, wanted in zip(found, expected, strict=True):
        assert_allclose(part[..., 1, 0], wanted, rtol=1e-9, atol=1e-10 * expected[0])


@pytest.mark.parametrize(("name", "link"), [key for key in DISTRIBUTIONS if key[0] != "binomial"])
def test_a_threshold_beyond_all_outcomes_leaves_the_mean(name, link):
    family = get_family(name, link)
    point = (0.5, *np.log([{"df": 9}.get(each, 0.8) for each in family.auxiliary]))
    found = compiled(name, link)([1e9, 1e15, 1e50], *point)
    mean = DISTRIBUTIONS[name, link](point[0], *np.exp(point[1:])).mean()
    assert_allclose(found.value[:, :3].T, [[1, 0, mean]] * 3, atol=1e-12)
    assert np.isfinite(found.gradient).all() and np.isfinite(found.hessian).all()
