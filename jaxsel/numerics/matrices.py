"""The matrices that a model is built from, in NumPy."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

# JAX's CPU backend uses an array that starts at a multiple of this many bytes without copying it.
_ALIGNMENT = 64
# Rows are taken in blocks that stay in the cache, and that take too few multiplications for BLAS
# to start threads.
_BLOCK_CELLS = 2**15
_BLOCK_PRODUCTS = 2**18
# At least, in a block, or adding up the blocks' results would cost as much as finding them.
_ROWS_PER_COLUMN = 4
# Just under the most to which glibc raises its threshold for mapping memory.
_KEPT_BYTES = 2**25 - 2**16


def keep_freed_memory() -> None:
    """Let large temporary arrays reuse memory, where glibc would fault in new pages for each.

    It does that up to the largest size that has been freed. This array is never written, so it
    takes no memory itself. Batches of small matrices are then up to twice as quick.
    """
    np.empty(_KEPT_BYTES, np.uint8)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """Zeros whose memory compiled code can share. Do not write to them once it has them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _ALIGNMENT)


def row_blocks(columns: int, rows: int) -> list[slice]:
    columns = max(columns, 1)
    step = min(_BLOCK_CELLS // columns, _BLOCK_PRODUCTS // columns**2)
    step = max(step, _ROWS_PER_COLUMN * columns)
    return [slice(start, start + step) for start in range(0, rows, step)]


def cross_products(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(matrix * weights) @ matrix.T` for (columns, rows), with no copy of the matrix."""
    total = np.zeros((len(matrix), len(matrix)))
    for block in row_blocks(*matrix.shape):
        total += (matrix[:, block] * weights[block]) @ matrix[:, block].T
    return total


def block_diag(*blocks: ArrayLike) -> np.ndarray:
    """As SciPy's, which spends ten times as long on its arguments."""
    parts = [np.atleast_2d(block) for block in blocks]
    whole = np.zeros([sum(part.shape[axis] for part in parts) for axis in range(2)])
    top = left = 0
    for part in parts:
        height, width = part.shape
        whole[top : top + height, left : left + width] = part
        top, left = top + height, left + width
    return whole
