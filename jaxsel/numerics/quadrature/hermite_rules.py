"""Gauss-Hermite product rules of rising order, read a chunk of nodes at a time."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import roots_hermitenorm

from jaxsel.numerics.special import LOG_ROOT_TWO_PI
from jaxsel.numerics.types import Array

MOST_DIMENSIONS = 3


class _Tables(NamedTuple):
    """The rules for one axis, end to end."""

    nodes: np.ndarray
    log_weights: np.ndarray
    first: np.ndarray
    sizes: np.ndarray


@cache
def _tables(orders: tuple[int, ...], reach: float) -> _Tables:
    nodes, log_weights = [], []
    for order in orders:
        x, weights = roots_hermitenorm(order)
        kept = np.abs(x) < reach
        nodes.append(x[kept])
        log_weights.append(np.log(weights[kept]) - LOG_ROOT_TWO_PI)
    sizes = np.array([len(each) for each in nodes])
    return _Tables(
        np.concatenate(nodes), np.concatenate(log_weights), sizes.cumsum() - sizes, sizes
    )


@dataclass(frozen=True)
class Rules:
    """For the standard normal distribution. A rule's level is its place in `orders`.

    Its nodes are worked out from their numbers, so one loop of one shape serves every level.

    Attributes:
        chunk: How many nodes are evaluated side by side.
        reach: Nodes farther out along an axis are left out. Past 36 their weights underflow.
    """

    dimension: int
    orders: tuple[int, ...]
    chunk: int
    reach: float = 36.0

    @property
    def top(self) -> int:
        return len(self.orders) - 1

    def _size(self, level: Array) -> Array:
        return jnp.asarray(_tables(self.orders, self.reach).sizes)[level]

    def nodes(self, level: Array, chunk: Array) -> tuple[Array, Array]:
        """As (nodes, dimension), with their log weights, which are -inf past the rule's end."""
        tables, size = _tables(self.orders, self.reach), self._size(level)
        number = chunk * self.chunk + np.arange(self.chunk)
        digits = [
            jax.lax.rem(jax.lax.div(number, size**axis), size) for axis in range(self.dimension)
        ]
        places = jnp.asarray(tables.first)[level] + jnp.stack(digits, axis=1)
        nodes, log_weights = (jnp.asarray(each).take(places, mode="clip") for each in tables[:2])
        is_node = number < size**self.dimension
        return nodes * is_node[:, None], jnp.where(is_node, log_weights.sum(1), -jnp.inf)

    def fold(self, level: Array, add: Any, zero: Any) -> Any:
        """Apply `add(total, nodes, log_weights)` to each chunk of a rule in turn."""
        chunks = jax.lax.div(self._size(level) ** self.dimension + self.chunk - 1, self.chunk)
        return jax.lax.fori_loop(
            0, chunks, lambda chunk, total: add(total, *self.nodes(level, chunk)), zero
        )
