"""Sums over a block's rows of products, in a form that XLA vectorises on a CPU.

XLA adds along the last axis one number at a time, and a call to its matrix library costs more than
a small product does. So the rows are cut into slices, which are added as vectors. Each place in a
slice is a lane, and the lanes are added once, after the last block.
"""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.types import Array

# More slices lengthen the code, and fewer leave more lanes to store and add.
_MOST_SLICES = 16
# The doubles in the widest vector register.
_VECTOR = 8


def gather_lines(matrix: Array, lines: Array) -> Array:
    """`matrix[lines[..., 0]]` with each line along the second axis. No index is checked."""
    axes, sizes = jax.lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, matrix.shape[1])
    return jax.lax.gather(matrix, lines, axes, sizes, mode="promise_in_bounds")


def lane_count(rows: int) -> int:
    """For blocks of this many rows."""
    slices = np.gcd(rows // _VECTOR, _MOST_SLICES) if rows % _VECTOR == 0 else 1
    return rows // int(slices)


def product_sums(factors: Sequence[tuple[Array, np.ndarray]]) -> Array:
    """The sums over rows of `matrix[lines]`, multiplied across factors, as (sums, lanes)."""
    rows = factors[0][0].shape[1]
    lanes = lane_count(rows)
    # Each index is made once. Indexing would give every slice a copy, which the kernel then reads.
    chosen = [(matrix, jnp.asarray(lines[:, None], np.int32)) for matrix, lines in factors]

    def part(matrix: Array, lines: Array, first: int) -> Array:
        sliced = jax.lax.slice_in_dim(matrix, first, first + lanes, axis=1)
        return gather_lines(sliced, lines)

    products = (
        reduce(jax.lax.mul, (part(*factor, first) for factor in chosen))
        for first in range(0, rows, lanes)
    )
    return reduce(jax.lax.add, products)
