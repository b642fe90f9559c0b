"""Sums over rows of a function of linear predictors, with row-wise derivatives.

Autodiff sees one row and its few predictors; matrix products assemble the full gradient and
Hessian. Rows are held in blocks, so that work stays in cache and a few rows more or fewer give
arrays of the same shape.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.jets import Array, Jet, elementwise_jet

# The number of coefficients in each predictor. Zero marks a scalar, which all rows share.
Widths: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]
Block: TypeAlias = Mapping[str, Array]
RowFunction: TypeAlias = Callable[[tuple[Array, ...], Block], Array]


class Rows(NamedTuple):
    """Columns of shape (blocks, ..., rows in a block). Padding rows have `weight` zero.

    `design` has a line for each coefficient: the predictors' columns, and ones for a scalar.
    """

    columns: dict[str, Array]
    used: Array

    def column(self, name: str) -> Array:
        """One column with rows along its last axis, padding included."""
        blocks = np.asarray(self.columns[name])[: int(self.used)]
        return np.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)

    def replace(self, **columns: Array) -> "Rows":
        return Rows(self.columns | columns, self.used)

    def trimmed(self) -> "Rows":
        """Without the spare blocks."""
        used = int(self.used)
        return jax.device_put(
            Rows({k: np.asarray(v)[:used] for k, v in self.columns.items()}, self.used)
        )


def pack(columns: Mapping[str, Array], *, spare: bool = True) -> Rows:
    """Cut columns, with rows along their last axis, into blocks on the device."""
    count = len(columns["weight"])
    size = 8 if count <= 8 else 256 if count <= 32768 else 1024
    used = capacity = -(-count // size)
    if spare and count > 8:
        # Spare blocks are never visited: they only keep the shape the same for similar sizes.
        grain = 16 if used <= 16 else 128 if used <= 128 else 2 ** (used.bit_length() - 2)
        capacity = -(-used // grain) * grain

    def cut(name: str, values: Array) -> Array:
        blocks = np.zeros((capacity, *values.shape[:-1], size), values.dtype)
        by_block, whole = np.moveaxis(blocks, 0, -2), (used - 1) * size
        by_block[..., : used - 1, :] = values[..., :whole].reshape(
            *values.shape[:-1], used - 1, size
        )
        # Padding repeats the last row, so it is finite whenever the data are.
        blocks[used - 1] = 0 if name == "weight" else values[..., -1:]
        blocks[used - 1, ..., : count - whole] = values[..., whole:]
        return blocks

    return jax.device_put(Rows({name: cut(name, v) for name, v in columns.items()}, np.int64(used)))


def sum_blocks(function: Callable[[Block], Jet], rows: Rows, shapes: Iterable[Shape]) -> Jet:
    """Add up `function`, whose three parts have these `shapes`, over the blocks in use."""

    def add(index: Array, total: Jet) -> Jet:
        block = {name: values[index] for name, values in rows.columns.items()}
        return jax.tree.map(jnp.add, total, function(block))

    return jax.lax.fori_loop(0, rows.used, add, Jet(*map(jnp.zeros, shapes)))


def map_blocks(function: Callable[[Block], Any], rows: Rows) -> Any:
    """Apply `function` to each block in use; the others get zeros."""

    def visit(index: Array, block: Block) -> Any:
        def zeros(block: Block) -> Any:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, block))

        return jax.lax.cond(index < rows.used, function, zeros, block)

    indices = jnp.arange(len(rows.columns["weight"]))
    return jax.lax.map(lambda pair: visit(*pair), (indices, rows.columns))


def put_last(rows: Rows, flag: Array) -> Rows:
    """Move the flagged rows behind the others, so that few blocks hold any of them."""
    flag = flag.ravel()
    ahead = jnp.cumsum(~flag, dtype=jnp.int32)
    index = jnp.arange(flag.size, dtype=jnp.int32)
    place = jnp.where(flag, ahead[-1] + index - ahead, ahead - 1)
    source = jnp.zeros_like(index).at[place].set(index, unique_indices=True)

    def reorder(blocks: Array) -> Array:
        by_row = jnp.moveaxis(blocks, -1, 1)
        moved = by_row.reshape(flag.size, -1)[source].reshape(by_row.shape)
        return jnp.moveaxis(moved, 1, -1)

    return Rows({name: reorder(values) for name, values in rows.columns.items()}, rows.used)


def _spans(widths: Widths) -> list[slice]:
    edges = np.cumsum([0, *(max(width, 1) for width in widths)])
    return [slice(int(low), int(high)) for low, high in zip(edges, edges[1:], strict=False)]


def _owners(widths: Widths) -> Array:
    return np.repeat(np.arange(len(widths)), np.maximum(widths, 1))


def predictors(widths: Widths, coefficients: Array, design: Array) -> tuple[Array, ...]:
    return tuple(
        coefficients[span] @ design[..., span, :] if width else coefficients[span.start]
        for width, span in zip(widths, _spans(widths), strict=True)
    )


def weighted(values: Array, weight: Array) -> Array:
    return jnp.where(weight > 0, values * weight, 0.0)


def _row_jets(row: RowFunction, widths: Widths, coefficients: Array, block: Block) -> Jet:
    return elementwise_jet(
        lambda *p: row(p, block), predictors(widths, coefficients, block["design"])
    )


def _pairing(widths: Widths) -> tuple[Array, Array, Array]:
    """Which (predictor, design line) pairs the Hessian needs, given that it is symmetric.

    The third array holds, for each entry of the Hessian, its place in design @ pairs.
    """
    owners = _owners(widths)
    rank = np.argsort(np.argsort(-np.array(widths), kind="stable"))
    is_needed = rank[:, None] <= rank[owners]
    column = np.cumsum(is_needed).reshape(is_needed.shape) - 1
    places = np.arange(len(owners))[:, None] * is_needed.sum() + column[owners]
    predictor, line = np.nonzero(is_needed)
    return predictor, line, np.where(is_needed[owners], places, places.T)


def total_jet(row: RowFunction, widths: Widths, coefficients: Array, rows: Rows) -> Jet:
    """The weighted sum of `row`, with its gradient and Hessian in the leading coefficients."""
    owners, (predictor, line, places) = _owners(widths), _pairing(widths)

    def block_sums(block: Block) -> Jet:
        design, weight = block["design"], block["weight"]
        value, slope, bend = (
            weighted(part, weight) for part in _row_jets(row, widths, coefficients, block)
        )
        pairs = bend[predictor, owners[line]] * design[line]
        return Jet(value.sum(), design @ slope.T, design @ pairs.T)

    shapes = (), (len(owners), len(widths)), (len(owners), len(line))
    value, slopes, bends = sum_blocks(block_sums, rows, shapes)
    return Jet(value, slopes[np.arange(len(owners)), owners], bends.ravel()[places])


def row_gradients(row: RowFunction, widths: Widths, coefficients: Array, rows: Rows) -> Array:
    """Each row's own gradient, unweighted, with shape (rows, coefficients)."""

    def gradients(block: Block) -> Array:
        slope = _row_jets(row, widths, coefficients, block).gradient
        return (slope[_owners(widths)] * block["design"]).T

    return map_blocks(gradients, rows).reshape(-1, len(coefficients))
