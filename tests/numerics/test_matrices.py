"""The NumPy helpers against the plain ways to the same matrices."""

import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from jaxsel.numerics.matrices import aligned_zeros, block_diag, cross_products


@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (1, 40_000), (6, 12_345), (90, 1_000)])
def test_cross_products_take_every_row_once(shape):
    rng = np.random.default_rng(0)
    matrix, weights = rng.normal(size=shape), rng.random(shape[1])
    assert_allclose(cross_products(matrix, weights), matrix * weights @ matrix.T, atol=1e-9)


def test_block_diag_is_scipys():
    blocks = np.arange(6.0).reshape(2, 3), 7.0, np.eye(0), np.zeros((0, 2)), [1.0, 2.0]
    assert_array_equal(block_diag(*blocks), scipy.linalg.block_diag(*blocks))


@pytest.mark.parametrize("dtype", [float, bool, np.int8])
def test_a_cpu_shares_the_memory_of_aligned_zeros(dtype):
    for length in range(1, 9):
        zeros = aligned_zeros((length, 300), dtype)
        assert_array_equal(zeros, np.zeros((length, 300), dtype), strict=True)
        shared = jax.device_put(zeros, jax.devices("cpu")[0])
        assert shared.unsafe_buffer_pointer() == zeros.ctypes.data
