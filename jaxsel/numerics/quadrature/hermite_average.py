"""The mean of a function of up to three independent standard normal variables."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsel.numerics.quadrature.hermite_rules import Rules
from jaxsel.numerics.types import Array

_ORDERS = {
    1: (16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384),
    2: (8, 12, 16, 24, 32, 48, 64, 96, 128, 192),
    3: (6, 8, 12, 16, 24, 32, 48),
}
_CHUNK = 16
# Holds all the mass even of exp(7 z).
_REACH = 14.0
# As shares of the mean's size: the agreement of two rules that ends the search, and that which is
# still accepted of the last two. The finer rule is then some digits better.
_WANTED = 1e-7
_ACCEPTED = 1e-5


class _Refinement(NamedTuple):
    level: Array
    moments: Array
    distance: Array


def normal_average(function: Callable[[Array], Array], dimension: int, count: int) -> Array:
    """`function` takes one point, and gives `count` values. NaN where the rules do not agree.

    It has derivatives in forward mode only.
    """
    rules = Rules(dimension, _ORDERS[dimension], _CHUNK, _REACH)
    zero = jnp.zeros((2 + dimension, count))

    def add(total: Array, nodes: Array, log_weights: Array) -> Array:
        values, weights = jax.vmap(function)(nodes), jnp.exp(log_weights)
        # Symmetry can make the mean exact while its slope is not, so first moments count too.
        factors = jnp.concatenate([weights[None], weights * nodes.T])
        return total + jnp.concatenate([factors @ values, (weights @ jnp.abs(values))[None]])

    def advance(last: _Refinement) -> _Refinement:
        moments = rules.fold(last.level + 1, add, zero)
        change, size = jax.lax.stop_gradient((abs(moments - last.moments)[:-1].max(0), moments[-1]))
        return _Refinement(last.level + 1, moments, jnp.where(change == 0, 0.0, change / size))

    def goes_on(last: _Refinement) -> Array:
        return (last.level < 1) | (last.level < rules.top) & (last.distance > _WANTED).any()

    last = jax.lax.while_loop(goes_on, advance, _Refinement(jnp.array(-1), zero, zero[0]))
    return jnp.where(last.distance <= _ACCEPTED, last.moments[0], jnp.nan)
