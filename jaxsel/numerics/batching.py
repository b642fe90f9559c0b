"""Batches: records whose arrays share a first axis, and compiled code that runs over one."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics import devices
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array, ArrayLike

Record = TypeVar("Record")

# About how many numbers one compiled call returns. Its whole buffer is cleared and copied, so it
# is small for the few points of one fit, and larger for a batch of data sets.
_CELLS_FOR_ONE_DATASET = 2**12
_CELLS_FOR_MANY_DATASETS = 2**14
_CELLS_ON_ACCELERATOR = 2**22
# An accelerator's batches are a power of this long: a few programs serve all, with little idle.
_LENGTH_RATIO = 8


def require_float64() -> None:
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise RuntimeError(
            "jaxsel needs float64, which it turns on at import, and something has turned it off. "
            'Call jax.config.update("jax_enable_x64", True).'
        )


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


def evenly_split(rows: Array, most: int) -> list[np.ndarray]:
    """In parts of at least one row, and else of at most `most`.

    There is no short last part, for which an accelerator would compile a program of its own.
    """
    return np.array_split(rows, -(-len(rows) // max(most, 1))) if len(rows) else []


def padded_size(count: int, most: int) -> int:
    """The length to which a request of `count` <= `most` elements is padded, for `map_batch`.

    A CPU skips the padding, so one length and one program serve. An accelerator computes some.
    """
    if not devices.on_accelerator():
        return most
    size = _LENGTH_RATIO
    while size < count:
        size *= _LENGTH_RATIO
    return min(size, most)


def _in_groups(function: Callable[[Any], Any], inputs: Any, group: int) -> Callable[[Array], Any]:
    """From a turn's number, the places of its `group` of elements and their results."""

    def of_group(turn: Array) -> tuple[Array, Any]:
        if group == 1:
            result = function(jax.tree.map(lambda leaf: _element(leaf, turn), inputs))
            return turn[None], jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)
        # The last group overlaps the one before it, so that every group is whole.
        first = jnp.minimum(turn * group, _length(inputs) - group)
        own = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, group), inputs)
        return first + jnp.arange(group), jax.vmap(function)(own)

    return of_group


def map_batch(function: Callable[[Any], Any], inputs: Any, count: ArrayLike | None = None) -> Any:
    """`function` of each element. Those from `count` on are padding, and their results are zero.

    A CPU takes them one by one and skips the padding. An accelerator takes them in groups and skips
    whole groups, so padding should repeat real elements.
    """
    length, width = _length(inputs), devices.width()
    count, group = length if count is None else count, min(length, width.elements)
    # `jit` keeps the trace, which the shapes of the results need first.
    of_group = jax.jit(_in_groups(function, inputs, group))

    def write(turn: Array, results: Any) -> Any:
        places, found = of_group(turn)

        def updated(whole: Array, part: Array) -> Array:
            part = part if group == 1 else _masked(part, places < count)
            start = turn if group == 1 else places[0]
            return jax.lax.dynamic_update_slice_in_dim(
                whole, part, start, 0, allow_negative_indices=False
            )

        return jax.tree.map(updated, results, found)

    # What the group leaves of the width goes to any batch inside it.
    with devices.with_width(width._replace(elements=width.elements // group)):
        shapes = jax.eval_shape(of_group, np.int64(0))[1]
        blank = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape[1:]), leaf.dtype), shapes)
        return jax.lax.fori_loop(np.int64(0), _turns(count, group), write, blank)


class Packed(NamedTuple):
    """A batch of records as one matrix, which takes far less code to fill than a field each.

    `empty` is a batch of no records, and gives their structure, shapes and types.
    """

    rows: Array
    empty: Any

    def unpacked(self, count: int) -> Any:
        """The first `count` records, on the host."""
        rows, (leaves, structure) = np.asarray(self.rows)[:count], jax.tree.flatten(self.empty)
        edges = np.cumsum([math.prod(leaf.shape[1:]) for leaf in leaves[:-1]], dtype=int)
        fields = [
            part.astype(leaf.dtype).reshape(count, *leaf.shape[1:])
            for leaf, part in zip(leaves, np.split(rows, edges, axis=1), strict=True)
        ]
        return jax.tree.unflatten(structure, fields)


def map_packed(function: Callable[[Any], Any], inputs: Any, count: ArrayLike) -> Packed:
    """`map_batch` for small records that go straight to the host."""

    def packed(element: Any) -> Packed:
        record = jax.tree.map(jnp.asarray, function(element))
        row = jnp.concatenate([leaf.ravel().astype(float) for leaf in jax.tree.leaves(record)])
        return Packed(row, jax.tree.map(lambda x: jnp.zeros((0, *x.shape), x.dtype), record))

    rows, empties = map_batch(packed, inputs, count)
    return Packed(rows, jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), empties))


def sum_batch(
    function: Callable[[Any], Any], inputs: Any, count: ArrayLike, group: int, zero: Any
) -> Any:
    """`zero` plus `function` of each of the first `count` elements, taken `group` at a time."""
    group = min(group, _length(inputs))
    of_group = _in_groups(function, inputs, group)

    def add(turn: Array, total: Any) -> Any:
        places, found = of_group(turn)
        if group == 1:
            return jax.tree.map(lambda whole, part: whole + part[0], total, found)
        is_new = (places >= turn * group) & (places < count)
        return jax.tree.map(lambda whole, part: whole + _masked(part, is_new).sum(0), total, found)

    return jax.lax.fori_loop(np.int64(0), _turns(count, group), add, zero)


def _length(batch: Any) -> int:
    return len(jax.tree.leaves(batch)[0])


def _element(leaf: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False, allow_negative_indices=False)


def _turns(count: Any, group: int) -> Array:
    count = np.int64(count) if isinstance(count, int) else jnp.asarray(count, int)
    return count if group == 1 else (count + group - 1) // group


def _masked(part: Array, kept: Array) -> Array:
    return jnp.where(kept.reshape(-1, *(1,) * (part.ndim - 1)), part, jnp.zeros_like(part))


@compiled(2, wide_vectors=True)
def _packed_derivatives(owner: Any, stacked: bool, work: Array, data: Any) -> Array:
    def packed(element: Array) -> Array:
        index = element[0].astype(int)
        own = jax.tree.map(lambda leaf: _element(leaf, index), data) if stacked else data
        return jnp.concatenate([part.ravel() for part in owner.derivatives(element[1:], own)])

    return map_batch(packed, work[1:], work[0, 0].astype(int))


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
    most = max(2, (_CELLS_ON_ACCELERATOR if devices.on_accelerator() else cells) // (size + 4) ** 2)
    capacity, parts = padded_size(min(count, most), most), []
    for first in range(0, count, capacity):
        own = points[first : first + capacity]
        # One array carries the count, and then each element's data set and point.
        work = np.zeros((1 + capacity, 1 + size))
        work[0, 0], work[1:, 1:] = len(own), own[-1]
        work[1 : 1 + len(own), 1:] = own
        if dataset_index is not None:
            work[1 : 1 + len(own), 0] = dataset_index[first : first + capacity]
        parts.append(np.asarray(_packed_derivatives(owner, stacked, work, data))[: len(own)])
    packed = parts[0] if len(parts) == 1 else np.concatenate(parts)
    hessians = packed[:, 1 + size :].reshape(-1, size, size)
    return Derivatives(packed[:, 0], packed[:, 1 : 1 + size], hessians)
