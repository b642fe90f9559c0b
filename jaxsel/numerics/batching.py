"""Batches: records whose arrays share a first axis, and compiled code that runs over one."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array

Record = TypeVar("Record")

# About how many numbers one compiled call returns. Its whole buffer is cleared and copied, so it
# is small for the few points of one fit, and larger for a batch of data sets.
_CELLS_FOR_ONE_DATASET = 2**12
_CELLS_FOR_MANY_DATASETS = 2**14


def require_float64() -> None:
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise RuntimeError(
            "jaxsel needs float64, which it turns on at import, and something has turned it off. "
            'Call jax.config.update("jax_enable_x64", True).'
        )


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def tree_map(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`jax.tree.map` for nested named tuples, at a fraction of its cost on the host."""
    if not isinstance(first, tuple):
        return None if first is None else function(first, *others)
    parts = [tree_map(function, *each) for each in zip(first, *others, strict=True)]
    return tuple.__new__(type(first), parts)


def take(batch: Record, index: Any) -> Record:
    """Some elements of a batch. An index of None makes a batch of one from a single record."""
    return tree_map(lambda leaf: leaf[index], batch)


def concatenate(batches: Sequence[Record]) -> Record:
    return tree_map(lambda *leaves: np.concatenate(leaves), *batches)


def put(batch: Record, index: Array, others: Record) -> Record:
    """A copy of `batch` with its elements at `index` replaced by `others`, in order."""

    def replaced(leaf: Array, other: Array) -> Array:
        copy = np.array(leaf)
        copy[index] = other
        return copy

    return tree_map(replaced, batch, others)


def map_batch(function: Callable[[Any], Any], inputs: Any) -> Any:
    """Side by side on an accelerator; one by one on a CPU, where each element stays in cache."""
    return jax.vmap(function)(inputs) if on_accelerator() else jax.lax.map(function, inputs)


@compiled(2, wide_vectors=True)
def _packed_derivatives(owner: Any, stacked: bool, work: Array, data: Any) -> Array:
    def packed(element: Array) -> Array:
        own = jax.tree.map(lambda leaf: leaf[element[0].astype(int)], data) if stacked else data
        return jnp.concatenate([part.ravel() for part in owner.derivatives(element[1:], own)])

    if on_accelerator():
        return jax.vmap(packed)(work)
    size = work.shape[1] - 1
    blank = jnp.zeros((len(work), 1 + size + size**2))
    count = (work[:, 0] >= 0).sum()
    return jax.lax.fori_loop(0, count, lambda i, out: out.at[i].set(packed(work[i])), blank)


def derivatives_at(
    owner: Any, points: Array, data: Any, dataset_index: Array | None = None
) -> Derivatives:
    """`owner.derivatives(point, data)` at any number of points, with one compilation.

    `owner` is hashable. With `dataset_index`, each point has its own slice of `data`.
    """
    require_float64()
    count, size = points.shape
    stacked = dataset_index is not None
    cells = _CELLS_FOR_MANY_DATASETS if stacked else _CELLS_FOR_ONE_DATASET
    capacity = max(2, cells // (size + 4) ** 2)
    # One array carries each element's data set, or -1 for an idle one, and its point.
    work = np.full((-(-count // capacity), capacity, 1 + size), -1.0)
    elements = work.reshape(-1, 1 + size)
    elements[:count, 0] = dataset_index if stacked else 0
    elements[:count, 1:] = points
    parts = [np.asarray(_packed_derivatives(owner, stacked, part, data)) for part in work]
    packed = (parts[0] if len(parts) == 1 else np.concatenate(parts))[:count]
    hessians = packed[:, 1 + size :].reshape(-1, size, size)
    return Derivatives(packed[:, 0], packed[:, 1 : 1 + size], hessians)
