"""From a gamma variable with mean one to its normal score, and back."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from jaxsel.numerics.derivatives import Derivatives, scalar_derivatives, with_known_derivatives
from jaxsel.numerics.incomplete import gamma_tail
from jaxsel.numerics.normal_quantile import ndtri_exp
from jaxsel.numerics.special import as_floats, stirling_error
from jaxsel.numerics.types import Array

# A normal density is below 1e-21 past this score.
SCORE_REACH = 10.0
# The quantile is interpolated in asinh(score / 2), since a small shape bends it near the middle.
# With shapes from 0.1 up it is then within 1e-7.
_STRETCH = np.arcsinh(SCORE_REACH / 2)
_NODES = chebyshev.chebpts1(80)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_NEWTON_STEPS = 14
# An outcome this small is zero in any mean, and the square of its reciprocal is still finite.
_LEAST_LOG = -300.0


def _score(log_ratio: Array, log_shape: Array) -> Array:
    # The lower tail is a power of x out there, so it is continued along its line.
    below = jnp.where(log_ratio < _LEAST_LOG, log_ratio - _LEAST_LOG, 0.0)
    shape = jnp.exp(log_shape)
    tail = gamma_tail(*as_floats(jnp.exp(log_ratio - below + log_shape), shape))
    log_tail = tail.log + shape * below
    is_larger = log_tail > np.log(0.5)
    rest = jnp.log(-jnp.expm1(jnp.where(is_larger, log_tail, -1.0)))
    lower = ndtri_exp(jnp.where(is_larger, rest, log_tail))
    return jnp.where(tail.is_upper != is_larger, -lower, lower)


@jax.jit
def _score_derivatives(log_ratio: Array, log_shape: Array) -> Derivatives:
    """Only those in the shape go through the continued fraction. The density gives the rest."""
    z, by_shape, by_shapes = scalar_derivatives(partial(_score, log_ratio), log_shape)

    def log_density(varied: Array) -> Array:
        """Of the log of the variable, without the constant that the normal density has too."""
        shape = jnp.exp(varied)
        return varied / 2 - stirling_error(shape) + shape * (log_ratio - jnp.expm1(log_ratio))

    height, height_by_shape = jax.jvp(log_density, (log_shape,), (jnp.ones_like(log_shape),))
    by_x = jnp.exp(height + z * z / 2)
    by_xx = by_x * (z * by_x - jnp.exp(log_shape) * jnp.expm1(log_ratio))
    mixed = by_x * (z * by_shape + height_by_shape)
    return Derivatives(
        z, jnp.stack([by_x, by_shape]), jnp.array([[by_xx, mixed], [mixed, by_shapes]])
    )


def gamma_score(log_ratio: Array, log_shape: Array) -> Array:
    """Φ⁻¹ of the distribution function, at exp(`log_ratio`) times the mean."""
    return with_known_derivatives(_score_derivatives, (log_ratio, log_shape))


def _series(log_shape: Array) -> Array:
    """Chebyshev coefficients of the quantile and of its two derivatives, with shape (terms, 3)."""
    scores = 2 * np.sinh(_STRETCH * _NODES)

    def step(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        reached, (by_x, by_shape), second = _score_derivatives(state[0], log_shape)
        # Implicit differentiation of the root.
        slope = -by_shape / by_x
        bend = -(second[1, 1] + slope * (2 * second[0, 1] + slope * second[0, 0])) / by_x
        return state[0] + (scores - reached) / by_x, slope, bend

    # The score is convex in log x, and this start is above the root.
    start = 2 * jnp.log1p(jnp.maximum(scores, 0.0) * jnp.exp(-log_shape / 2))
    log_x, slope, bend = jax.lax.fori_loop(0, _NEWTON_STEPS, step, (start, start, start))
    x = jnp.exp(log_x)
    return _TO_SERIES @ jnp.stack([x, x * slope, x * (bend + slope * slope)], axis=1)


@jax.jit
def _quantile_derivatives(log_shape: Array, z: Array) -> Derivatives:
    x = jnp.arcsinh(z / 2) / _STRETCH
    terms = _series(log_shape).reshape(-1, 3, *[1] * z.ndim)

    def clenshaw(state: Any, term: Array) -> tuple[Any, None]:
        return (term + 2 * x * state[0] - state[1], state[0]), None

    zero = jnp.zeros((3, *z.shape))
    (last, before), _ = jax.lax.scan(clenshaw, (zero, zero), terms, reverse=True)
    value, first, second = last - x * before
    return Derivatives(value, first[None], second[None, None])


def gamma_quantile(z: Array, log_shape: Array) -> Array:
    """The value whose score is z, for one shape. `z` is a constant within `SCORE_REACH`."""
    return with_known_derivatives(_quantile_derivatives, (log_shape,), z)
