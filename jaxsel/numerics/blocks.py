"""Data held in blocks of units, and sums and maps over those blocks.

Work on a block stays in cache, and a few units more or fewer give arrays of the same shape.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics import devices
from jaxsel.numerics.batching import sum_batch
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.lanes import gather_lines
from jaxsel.numerics.matrices import aligned_zeros
from jaxsel.numerics.types import Array

# One block of each column, its `weight`, and every shared array, by name.
Block: TypeAlias = Mapping[str, Any]

# A table of counts has a handful of units, and would otherwise be nearly all padding.
_TINY_BLOCK = 8
_USUAL_BLOCK = 256
# From this many units, longer blocks repay their padding by fewer turns of the loop.
_MANY_UNITS = 32768
_LONG_BLOCK = 1024
# Up to the last of these counts of blocks, data sets share a shape. Above it, a third is spare.
_SHARED_CAPACITIES = (16, 128)
# Those of data that is copied for each replicate, where spare blocks cost time. No round number of
# units is near the edge of one.
_REPLICATE_CAPACITIES = (1, 3, 5, 11, 22, 44, 88, 128)


class Data(NamedTuple):
    """What a likelihood reads.

    Attributes:
        columns: Arrays by unit, of shape (blocks, ..., units in a block). A unit that is a group
            of rows has them along a middle axis.
        weight: How many times each unit counts; zero for padding.
        shared: Arrays that all units read.
        n_blocks: How many blocks are in use.
    """

    columns: dict[str, Array]
    weight: Array
    shared: dict[str, Any]
    n_blocks: Array

    @property
    def blocked(self) -> dict[str, Array]:
        return self.columns | {"weight": self.weight}

    def unblocked(self, blocks: Array) -> np.ndarray:
        """A column with its units along the last axis, padding included."""
        used = np.asarray(blocks)[: int(self.n_blocks)]
        return np.moveaxis(used, 0, -2).reshape(*used.shape[1:-1], len(used) * used.shape[-1])

    @property
    def unit_weights(self) -> np.ndarray:
        """The weights, without the padding."""
        return np.trim_zeros(self.unblocked(self.weight), "b")

    def with_columns(self, columns: Mapping[str, Array]) -> "Data":
        return self._replace(columns={**self.columns, **columns})

    def with_shared(self, **arrays: Any) -> "Data":
        return self._replace(shared=self.shared | arrays)

    def of_units(self, units: np.ndarray) -> "Data":
        """Only those, in arrays of the same shapes, so that nothing is compiled for them."""
        width = self.weight.shape[-1]
        padded = np.pad(units, (0, -len(units) % width), "edge")
        block, place = np.divmod(padded.reshape(-1, width), width)

        def gathered(column: Array) -> np.ndarray:
            packed, by_unit = np.zeros(column.shape, column.dtype), np.asarray(column)
            packed[: len(block)] = np.moveaxis(by_unit[block, ..., place], 1, -1)
            return packed

        columns: dict[str, Array] = {name: gathered(each) for name, each in self.columns.items()}
        weight = gathered(self.weight)
        weight.flat[len(units) :] = 0
        return jax.device_put(Data(columns, weight, self.shared, np.array(len(block))))

    def trimmed(self) -> "Data":
        """Without the spare blocks."""
        used = int(self.n_blocks)
        columns: dict[str, Array] = {
            name: np.asarray(blocks)[:used] for name, blocks in self.columns.items()
        }
        return jax.device_put(self._replace(columns=columns, weight=np.asarray(self.weight)[:used]))

    def for_replicates(self) -> "Data":
        """With few spare blocks. They repeat the last one in use, so they can be simulated."""
        used = int(self.n_blocks)
        capacity = next((each for each in _REPLICATE_CAPACITIES if each >= used), used)
        if capacity == used == len(self.weight):
            return self
        blocks = np.minimum(np.arange(capacity), used - 1)
        columns: dict[str, Array] = {
            name: np.asarray(values)[blocks] for name, values in self.columns.items()
        }
        weight = np.asarray(self.weight)[blocks]
        weight[used:] = 0
        return jax.device_put(self._replace(columns=columns, weight=weight))


def _capacity(used: int) -> int:
    """Spare blocks are never visited: they only keep the shape the same for similar sizes."""
    for capacity in _SHARED_CAPACITIES:
        if used <= capacity:
            return capacity
    grain = 2 ** (used.bit_length() - 2)
    return -(-used // grain) * grain


def pack(
    columns: Mapping[str, Array],
    weight: Array,
    shared: Mapping[str, Any] | None = None,
    *,
    spare: bool = True,
    on_device: bool = True,
    costly: bool = False,
    few_calls: bool = False,
) -> Data:
    """Cut columns, with units along their last axis, into blocks.

    `costly` units, as when each solves an equation, are not padded out to twice their number.
    Data for only a `few_calls` stays on a CPU's host, since those cost less than `device_put`.
    """
    count = len(weight)
    size = _USUAL_BLOCK if count <= _MANY_UNITS else _LONG_BLOCK
    if count <= _TINY_BLOCK or (costly and count < _USUAL_BLOCK // 2):
        size = _TINY_BLOCK
    used = -(-count // size)
    capacity = _capacity(used) if spare and count > _TINY_BLOCK else used
    whole = (used - 1) * size

    def cut(values: Array, padding: Array | float) -> Array:
        leading = values.shape[:-1]
        blocks = aligned_zeros((capacity, *leading, size), values.dtype)
        by_block = blocks.transpose(*range(1, values.ndim), 0, -1)
        by_block[..., : used - 1, :] = values[..., :whole].reshape(*leading, used - 1, size)
        blocks[used - 1] = padding
        blocks[used - 1, ..., : count - whole] = values[..., whole:]
        return blocks

    # Padding repeats the last unit, so it is finite whenever the data are.
    blocked = {name: cut(values, values[..., -1:]) for name, values in columns.items()}
    data = Data(blocked, cut(weight, 0), dict(shared or {}), np.array(used))
    is_put = on_device and (devices.on_accelerator() or not few_calls)
    return jax.device_put(data) if is_put else data


def weighted(values: Array, weight: Array) -> Array:
    return jnp.where(weight > 0, values * weight, 0.0)


def sum_blocks(
    function: Callable[[Block], Derivatives], data: Data, shapes: Iterable[tuple[int, ...]]
) -> Derivatives:
    """Add up `function`, whose three parts have these `shapes`, over the blocks in use."""
    zero, group = Derivatives(*map(jnp.zeros, shapes)), devices.width().blocks
    return sum_batch(lambda b: function(data.shared | b), data.blocked, data.n_blocks, group, zero)


def map_blocks(function: Callable[[Block], Array], data: Data) -> Array:
    """`function` of each block in use, joined along its first axis. Spare blocks give zeros.

    Unlike `sum_blocks`, it has reverse-mode derivatives.
    """
    # `jit` keeps the trace, which the shape of the zeros needs too.
    of_block = jax.jit(lambda block: function(data.shared | block))

    def zeros(block: Block) -> Array:
        return jnp.zeros_like(jax.eval_shape(of_block, block))

    def visit(pair: tuple[Array, dict[str, Array]]) -> Array:
        index, block = pair
        return jax.lax.cond(index < data.n_blocks, of_block, zeros, block)

    group = min(devices.width().blocks, len(data.weight))
    pairs = jnp.arange(len(data.weight)), data.blocked
    results = jax.lax.map(visit, pairs, batch_size=group if group > 1 else None)
    return results.reshape(-1, *results.shape[2:])


def put_last(data: Data, flag: Array) -> Data:
    """Move the flagged units behind the others, so that few blocks hold any of them."""
    is_spare = jnp.arange(len(flag)) >= data.n_blocks
    flag = (flag | is_spare[:, None]).ravel()
    ahead = jnp.cumsum(~flag, dtype=jnp.int32)
    index = jnp.arange(flag.size, dtype=jnp.int32)
    place = jnp.where(flag, ahead[-1] + index - ahead, ahead - 1)
    source = jnp.zeros_like(index).at[place].set(index, unique_indices=True)
    source = source.reshape(*data.weight.shape, 1)

    def reorder(blocks: Array) -> Array:
        by_unit = jnp.moveaxis(blocks, -1, 1).reshape(flag.size, -1)
        # Each unit's values go straight to the middle axis. Indexing would need a transpose after.
        return gather_lines(by_unit, source).reshape(blocks.shape)

    return data._replace(columns=jax.tree.map(reorder, data.columns), weight=reorder(data.weight))
