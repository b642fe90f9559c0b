import jax
import numpy as np
from scipy import stats

from jaxsel.numerics import random

SIZE = 50_000


def assert_follows(sample, distribution):
    """The empirical distribution function lies in Kolmogorov's 99.99% band."""
    places = np.quantile(sample, np.linspace(0, 1, 201), method="lower")
    empirical = np.searchsorted(np.sort(sample), places, side="right") / SIZE
    assert np.abs(empirical - distribution.cdf(places)).max() < 2.23 / SIZE**0.5


def test_gamma():
    sample = jax.jit(lambda shape: random.gamma(jax.random.key(1), shape, (SIZE,)))
    for shape in (0.05, 0.7, 1.0, 4.0, 1e12):
        assert_follows(sample(shape), stats.gamma(shape, scale=1 / shape))
    assert np.isnan(sample(np.nan)).all()


def test_poisson():
    sample = jax.jit(lambda mean: random.poisson(jax.random.key(2), mean + np.zeros(SIZE)))
    for mean in (0.0, 0.02, 3.0, 9.99, 10.0, 77.0, 1e6, 1e9):
        assert_follows(sample(mean), stats.poisson(mean))
    assert np.isnan(sample(np.nan)).all()


def test_binomial():
    sample = jax.jit(lambda n, p: random.binomial(jax.random.key(3), n, p + np.zeros(SIZE)))
    cases = [(0, 0.3), (1, 0.7), (19, 0.5), (20, 0.5), (50, 0.0), (50, 1.0), (300, 0.9)]
    for count, probability in [*cases, (10**7, 3e-7), (10**7, 0.4)]:
        assert_follows(sample(count, probability), stats.binom(count, probability))
    assert np.isnan(sample(5, np.nan)).all()
