"""A seed's draws are JAX's own, on which stored runs depend."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

from jaxsel.numerics import threefry
from jaxsel.numerics.splitmix import splitmix_key


@pytest.mark.parametrize("shape", [(), (2, 3, 700)])
def test_draws_are_those_of_jax(shape):
    def draws(source, key):
        return source.uniform(key, shape), source.normal(key, shape)

    both = jax.jit(jax.vmap(lambda key: (draws(threefry, key), draws(jax.random, key))))
    ours, theirs = both(jax.random.split(jax.random.key(7), 20))
    assert_array_equal(ours[0], theirs[0])
    assert_allclose(ours[1], theirs[1], rtol=1e-12)


def test_another_kind_of_key_keeps_its_own_bits():
    key = splitmix_key(jax.random.key(1))
    assert_array_equal(threefry.uniform(key, (5,)), jax.random.uniform(key, (5,)))


def test_quantiles_are_right_to_the_end_of_the_tail():
    uniforms = np.r_[2.0 ** -np.arange(2, 53), 0.5 - 2.0 ** -np.arange(3, 50), 0.0]
    assert_allclose(jax.jit(threefry.to_normal)(uniforms), ndtri(uniforms + 2.0**-54), rtol=1e-13)
