"""JAX's own uniform and normal draws for a key, in a form that a CPU vectorises.

There JAX runs the Threefry hash as a loop of kernels, which takes three times as long to compile,
and it finds normal quantiles one at a time.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import ndtri

from jaxsel.numerics.derivatives import stored_apart
from jaxsel.numerics.special import log1p, polynomial
from jaxsel.numerics.types import Array

# Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw 2011).
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
_INJECTIONS = 5
_BITS_OF_ONE = np.float64(1).view(np.uint64)
_SPARE_BITS = 12
_ABOVE_MINUS_ONE = np.nextafter(-1.0, 0.0)

# With w = -log(1 - u²), the quantile at (1 + u) / 2 is u / r times a polynomial in
# r = 1 / sqrt(w + 6), to 2e-14. The range of r is that of every u that can be drawn.
_OFFSET, _DEGREE = 6.0, 32
_RANGE = (_OFFSET - math.log1p(-(_ABOVE_MINUS_ONE**2))) ** -0.5, _OFFSET**-0.5


def _scaled_quantile(r: np.ndarray) -> np.ndarray:
    w = r**-2 - _OFFSET
    u = np.sqrt(-np.expm1(-w))
    return -ndtri(np.exp(-w) / (1 + u) / 2) * r / u


_QUANTILE = Chebyshev.interpolate(_scaled_quantile, _DEGREE, _RANGE).convert(_RANGE, Polynomial)


def _hashed(words: Array, counts: Array) -> Array:
    """64 bits for each count below 2³²."""
    keys = words[0], words[1], words[0] ^ words[1] ^ _PARITY
    high, low = jnp.broadcast_to(keys[0], counts.shape), counts + keys[1]
    for turn in range(1, _INJECTIONS + 1):
        for rotation in _ROTATIONS[1 - turn % 2]:
            high += low
            low = (low << rotation | low >> 32 - rotation) ^ high
        high, low = high + keys[turn % 3], low + keys[(turn + 1) % 3] + turn
    return high.astype(np.uint64) << 32 | low.astype(np.uint64)


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """`jax.random.uniform`, bit for bit."""
    if jax.random.key_impl(key) != "threefry2x32":
        return jax.random.uniform(key, shape)
    counts = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    bits = _hashed(jax.random.key_data(key), counts) >> _SPARE_BITS | _BITS_OF_ONE
    return stored_apart(jax.lax.bitcast_convert_type(bits, float) - 1)


def to_normal(uniforms: Array) -> Array:
    """The normal quantiles of uniform draws, which are raised by 2⁻⁵⁴ so that none is infinite."""
    u = 2 * uniforms + _ABOVE_MINUS_ONE
    root = stored_apart(jnp.sqrt(_OFFSET + log1p(u * u / ((1 - u) * (1 + u)))), axes=2)
    shift, factor = _QUANTILE.mapparms()
    return u * root * polynomial(_QUANTILE.coef, shift + factor / root)


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """`jax.random.normal`, to rounding."""
    return to_normal(uniform(key, shape))
