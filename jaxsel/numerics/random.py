"""Gamma, Poisson and binomial draws that work on whole arrays at once.

JAX's own are slow under `vmap`, and its Poisson sampler computes in float32.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from jaxsel.numerics import threefry
from jaxsel.numerics.derivatives import stored
from jaxsel.numerics.types import Array

# Counts with a smaller mean are drawn by inversion, and the rest by rejection.
_LARGE_MEAN = 10.0
# Ends the loops when a parameter is NaN.
_MOST_ROUNDS = 64


def _by_rejection(
    key: Array, propose: Callable[[Array, Array], tuple[Array, Array]], wanted: Array
) -> Array:
    """The first proposal that is not refused, for each wanted element; each uses two uniforms."""

    def attempt(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        draws, waiting, turn = state
        proposal, refused = propose(
            *threefry.uniform(jax.random.fold_in(key, turn), (2, *wanted.shape))
        )
        return jnp.where(waiting & ~refused, proposal, draws), waiting & refused, turn + 1

    start = jnp.full(wanted.shape, jnp.nan), wanted, 0
    return jax.lax.while_loop(lambda s: s[1].any() & (s[2] < _MOST_ROUNDS), attempt, start)[0]


def _by_inversion(key: Array, at_zero: Array, ratio: Callable[[Array], Array]) -> Array:
    """A count from P(0) and `ratio(k)` = P(k + 1) / P(k)."""

    def advance(state: tuple[Any, Any, Any, Any]) -> tuple[Any, Any, Any, Any]:
        draws, left, mass, k = state
        mass = mass * ratio(k)
        return draws + (left > 0), left - mass, mass, k + 1

    start = 0 * at_zero, threefry.uniform(key, at_zero.shape) - at_zero, at_zero, 0.0
    return jax.lax.while_loop(lambda s: (s[1] > 0).any() & (s[3] < _MOST_ROUNDS), advance, start)[0]


def _transformed(u: Array, a: Array, b: Array, centre: Array) -> tuple[Array, Array]:
    """Hörmann's (1993) proposal for a count, and the reciprocal of its density."""
    margin = 0.5 - jnp.abs(u - 0.5)
    return jnp.floor((2 * a / margin + b) * (u - 0.5) + centre), a / margin**2 + b


def gamma(key: Array, shape: Array, size: tuple[int, ...]) -> Array:
    """Gamma draws with mean one, by Marsaglia and Tsang's (2000) method."""
    # A shape below one is raised by one, and the draw is then shrunk.
    d = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def propose(u: Array, v: Array) -> tuple[Array, Array]:
        z = stored(threefry.to_normal(u))
        step = z / jnp.sqrt(9 * d)
        excess = step * (3 + step * (3 + step))
        refused = jnp.log(v) > z * z / 2 + d * (3 * jnp.log1p(step) - excess)
        return (1 + step) ** 3, (step <= -1) | refused

    for_draw, for_shrink = jax.random.split(key)
    shrink = jnp.exp(-jax.random.exponential(for_shrink, size) / shape)
    draws = _by_rejection(for_draw, propose, jnp.ones(size, bool))
    return draws * d / shape * jnp.where(shape < 1, shrink, 1.0)


def poisson(key: Array, mean: Array) -> Array:
    large, log_mean = mean >= _LARGE_MEAN, jnp.log(mean)
    b = 0.931 + 2.53 * jnp.sqrt(mean)

    def propose(u: Array, v: Array) -> tuple[Array, Array]:
        k, stretch = _transformed(u, -0.059 + 0.02483 * b, b, mean + 0.43)
        height = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / stretch)
        return k, (k < 0) | (height > k * log_mean - mean - gammaln(k + 1))

    for_large, for_small = jax.random.split(key)
    small = jnp.where(large, 0.0, mean)
    inverted = _by_inversion(for_small, jnp.exp(-small), lambda k: small / (k + 1))
    return jnp.where(large, _by_rejection(for_large, propose, large), inverted)


def binomial(key: Array, count: Array, probability: Array) -> Array:
    count, probability = jnp.broadcast_arrays(jnp.asarray(count, float), probability)
    rare = jnp.minimum(probability, 1 - probability)
    mean, odds = count * rare, rare / (1 - rare)
    large, spread = mean >= _LARGE_MEAN, jnp.sqrt(mean * (1 - rare))
    b = 1.15 + 2.53 * spread

    def log_mass(k: Array) -> Array:
        return k * jnp.log(odds) - gammaln(jnp.stack([k, count - k]) + 1).sum(0)

    def propose(u: Array, v: Array) -> tuple[Array, Array]:
        k, stretch = _transformed(u, -0.0873 + 0.0248 * b + 0.01 * rare, b, mean + 0.5)
        height = jnp.log(v * (2.83 + 5.1 / b) * spread / stretch)
        return k, (k < 0) | (k > count) | (height > log_mass(k) - at_mode)

    at_mode = log_mass(jnp.floor(mean + rare))
    for_large, for_small = jax.random.split(key)
    at_zero = jnp.where(large, 1.0, jnp.exp(count * jnp.log1p(-rare)))
    inverted = _by_inversion(for_small, at_zero, lambda k: odds * (count - k) / (k + 1))
    draws = jnp.where(large, _by_rejection(for_large, propose, large), jnp.minimum(inverted, count))
    return jnp.where(probability > 0.5, count - draws, draws)
