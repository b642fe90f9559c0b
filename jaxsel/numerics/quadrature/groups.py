"""Groups of any sizes, laid out so that their rows are summed side by side with little padding.

A block has a fixed number of lanes, and as many layers as it needs. A lane holds the rows of one
group, one in each layer. Groups of like size share a block, and a long one is dealt out over
several lanes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.types import Array

LANES = 64
# A block takes fewer groups if they would leave it less full than this, unless only this many
# layers are wasted, which cost less than another block.
_LEAST_FILL = 0.75
_SPARE_LAYERS = 3
# Arrays have room for at least this many blocks and layers, so that small data share their code.
_FEWEST_BLOCKS = 8
_FEWEST_LAYERS = 64


class Layout(NamedTuple):
    """Where each group and row is.

    Attributes:
        group: By block and lane. An unused lane has no rows, and the last group of its block.
        leads: Whether a lane is the first of its group.
        edges: The first layer of each block, and the end of the last.
        is_split: Whether any group of a block has several lanes.
        lane: Each group's first, counted through the blocks. It has a place for every lane.
        slot: Each row's lane, counted through the layers. It has a place for every slot.
    """

    group: Array
    leads: Array
    edges: Array
    is_split: Array
    n_blocks: Array
    lane: Array
    slot: Array


def _capacity(used: int, fewest: int) -> int:
    return max(fewest, 1 << (used - 1).bit_length())


def _lane_counts(sizes: np.ndarray) -> tuple[np.ndarray, int]:
    """The lanes of each group that the next block takes, of these falling sizes, and its layers."""
    while True:
        total, spare = int(sizes.sum()), LANES - len(sizes)
        # Each group wastes less than a lane, so the last of these depths is enough.
        least, most = -(-total // LANES), min(int(sizes[0]), -(-total // max(spare, 1)))
        depths = np.linspace(least, most, LANES).astype(int) if spare else sizes[:1]
        counts = -(-sizes // depths[:, None])
        first = int((counts.sum(1) <= LANES).argmax())
        depth = int(depths[first])
        if len(sizes) == 1 or least >= _LEAST_FILL * depth or depth - least <= _SPARE_LAYERS:
            return counts[first], depth
        sizes = sizes[: len(sizes) // 2]


def lay_out(codes: np.ndarray) -> tuple[Layout, np.ndarray]:
    """For rows in groups numbered from zero, none of them empty; and the row in each slot.

    A group's rows keep their order through the layers. An empty slot repeats its lane's last row.
    """
    sizes = np.bincount(codes)
    order = np.argsort(-sizes, kind="stable")
    plans, taken = [], 0
    while taken < len(order):
        plans.append(_lane_counts(sizes[order[taken : taken + LANES]]))
        taken += len(plans[-1][0])
    counts, depths = zip(*plans, strict=True)
    blocks, edges = _capacity(len(plans), _FEWEST_BLOCKS), np.cumsum([0, *depths])
    layers = _capacity(int(edges[-1]), _FEWEST_LAYERS)

    width, lane = np.empty_like(sizes), np.zeros(blocks * LANES, int)
    width[order] = np.concatenate(counts)
    lane[order] = np.concatenate([k * LANES + c.cumsum() - c for k, c in enumerate(counts)])
    leads = np.zeros(blocks * LANES, bool)
    leads[lane[order]] = True
    group = order[leads.cumsum() - 1].reshape(blocks, LANES)
    is_split = np.zeros(blocks, bool)
    is_split[lane[: len(sizes)][width > 1] // LANES] = True

    by_group, rank = np.argsort(codes, kind="stable"), np.empty_like(codes)
    rank[by_group] = np.arange(len(codes)) - np.repeat(sizes.cumsum() - sizes, sizes)
    (block, first), (layer, offset) = np.divmod(lane[codes], LANES), np.divmod(rank, width[codes])
    slot = np.zeros(layers * LANES, int)
    slot[: len(codes)] = (edges[block] + layer) * LANES + first + offset
    block_of_layer = np.repeat(np.arange(len(plans)), depths)
    source = by_group[sizes.cumsum() - 1][group[block_of_layer]]
    source.flat[slot[: len(codes)]] = np.arange(len(codes))
    layout = Layout(
        group=group.astype(np.int32),
        leads=leads.reshape(blocks, LANES),
        edges=np.pad(edges, (0, blocks + 1 - len(edges)), "edge"),
        is_split=is_split,
        n_blocks=np.array(len(plans)),
        lane=lane.astype(np.int32),
        slot=slot.astype(np.int32),
    )
    return layout, source


def into_layers(layout: Layout, source: np.ndarray, values: np.ndarray) -> np.ndarray:
    """An array with rows along its last axis, as (layers, ..., lanes)."""
    layers = np.zeros((len(layout.slot) // LANES, *values.shape[:-1], LANES), values.dtype)
    layers[: len(source)] = np.moveaxis(values[..., source], -2, 0)
    return layers


def out_of_layers(layers: Array, slots: Array) -> Array:
    """The rows in some slots, along the last axes."""
    xp = layers.__array_namespace__()
    return xp.moveaxis(layers, 0, -2).reshape(*layers.shape[1:-1], -1)[..., slots]


def by_group(layout: Layout, lanes: Array) -> Array:
    """From (blocks, ..., lanes) to (groups, ...)."""
    return jnp.moveaxis(out_of_layers(lanes, layout.lane), -1, 0)


def at_index(arrays: Any, index: Array) -> Any:
    def element(leaf: Array) -> Array:
        return jax.lax.dynamic_index_in_dim(leaf, index, 0, False, allow_negative_indices=False)

    return jax.tree.map(element, arrays)


class LaneBlock(NamedTuple):
    """One block of a `Layout`."""

    group: Array
    leads: Array
    first_layer: Array
    end_layer: Array
    is_split: Array

    def fold(self, add: Callable[[Array, Any], Any], zero: Any) -> Any:
        """Apply `add(layer, total)` to each of its layers in turn."""
        return jax.lax.fori_loop(self.first_layer, self.end_layer, add, zero)

    def group_totals(self, sums: Array) -> Array:
        """In each lane of finite `sums`, the total of all the lanes of its group."""

        def shared_out(own: Array) -> Array:
            return own @ (self.group[:, None] == self.group).astype(float)

        return jax.lax.cond(self.is_split, shared_out, lambda own: own, sums)


def fold_blocks(layout: Layout, add: Callable[[Array, LaneBlock, Any], Any], zero: Any) -> Any:
    """Apply `add(index, block, total)` to each block in use."""
    parts = layout.group, layout.leads, layout.edges[:-1], layout.edges[1:], layout.is_split

    def visit(index: Array, total: Any) -> Any:
        return add(index, LaneBlock(*at_index(parts, index)), total)

    return jax.lax.fori_loop(0, layout.n_blocks, visit, zero)


def map_groups(
    layout: Layout, function: Callable[[LaneBlock], Array], shape: tuple[int, ...]
) -> Array:
    """`function` gives an array of `shape` for each lane. The result has the groups first."""

    def write(index: Array, block: LaneBlock, results: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(results, function(block), index, 0)

    blank = jnp.zeros((len(layout.group), *shape, LANES))
    return by_group(layout, fold_blocks(layout, write, blank))
