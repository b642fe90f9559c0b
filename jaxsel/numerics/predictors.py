"""Sums over rows of a function of linear predictors, with row-wise derivatives.

Autodiff sees one row and its few predictors, and the chain rule gives the full gradient and
Hessian. The column `design` has an entry for each coefficient: the predictors' design columns,
and ones for a scalar.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np

from jaxsel.numerics import devices
from jaxsel.numerics.batching import sum_batch
from jaxsel.numerics.blocks import Block, Data, map_blocks, sum_blocks, weighted
from jaxsel.numerics.derivatives import (
    Derivatives,
    elementwise_derivatives,
    places_of_pairs,
    stored,
)
from jaxsel.numerics.lanes import lane_count, product_sums
from jaxsel.numerics.types import Array

# The number of coefficients in each predictor. Zero marks a scalar, which all rows share.
Widths: TypeAlias = tuple[int, ...]
Predictors: TypeAlias = tuple[Array, ...]
RowFunction: TypeAlias = Callable[[Predictors, Block], Array]

# On a CPU matrix products are quicker than lanes from this many columns, and as many again for
# each predictor, since every predictor adds to the products' work.
_COLUMNS_FOR_PRODUCTS = 8


def _spans(widths: Widths) -> list[slice]:
    edges = np.cumsum([0, *(max(width, 1) for width in widths)])
    return [slice(int(low), int(high)) for low, high in pairwise(edges)]


def _owners(widths: Widths) -> np.ndarray:
    """The predictor that each coefficient belongs to."""
    return np.repeat(np.arange(len(widths)), np.maximum(widths, 1))


def linear_predictors(widths: Widths, coefficients: Array, design: Array) -> Predictors:
    return tuple(
        coefficients[span] @ design[..., span, :] if width else coefficients[span.start]
        for width, span in zip(widths, _spans(widths), strict=True)
    )


def _row_derivatives(row: RowFunction, predictors: Predictors, block: Block) -> Derivatives:
    return elementwise_derivatives(lambda *varied: row(varied, block), predictors)


def _weighted_derivatives(row: RowFunction, predictors: Predictors, block: Block) -> Derivatives:
    found = _row_derivatives(row, predictors, block)
    return Derivatives(*(weighted(part, block["weight"]) for part in found))


def _pairing(widths: Widths) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which (predictor, design column) pairs the Hessian needs, given that it is symmetric.

    The third array holds, for each entry of the Hessian, its place in design @ pairs.
    """
    owners = _owners(widths)
    rank = np.argsort(np.argsort(-np.array(widths), kind="stable"))
    is_needed = rank[:, None] <= rank[owners]
    pair = np.cumsum(is_needed).reshape(is_needed.shape) - 1
    places = np.arange(len(owners))[:, None] * is_needed.sum() + pair[owners]
    predictor, column = np.nonzero(is_needed)
    return predictor, column, np.where(is_needed[owners], places, places.T)


def _by_matrix_products(
    row: RowFunction, widths: Widths, coefficients: Array, data: Data
) -> Derivatives:
    owners = _owners(widths)
    predictor, column, places = _pairing(widths)

    def block_sums(block: Block) -> Derivatives:
        design = block["design"]
        predictors = linear_predictors(widths, coefficients, design)
        value, gradient, hessian = stored(_weighted_derivatives(row, predictors, block))
        pairs = hessian[predictor, owners[column]] * design[column]
        return Derivatives(value.sum(), design @ gradient.T, design @ pairs.T)

    shapes = (), (len(owners), len(widths)), (len(owners), len(column))
    sums = sum_blocks(block_sums, data, shapes)
    gradient = sums.gradient[np.arange(len(owners)), owners]
    return Derivatives(sums.value, gradient, sums.hessian.ravel()[places])


def _in_lanes(row: RowFunction, widths: Widths, coefficients: Array, data: Data) -> Derivatives:
    """Each distinct sum is of one of a row's derivatives, times two design columns or ones."""
    owners = _owners(widths)
    size, lanes = len(owners), lane_count(data.weight.shape[-1])
    left, right = np.triu_indices(size)
    derivative = np.r_[0, 1 + owners, places_of_pairs(len(widths))[owners[left], owners[right]]]
    left, right = np.r_[size, :size, left], np.r_[np.full(1 + size, size), right]

    def predictor(design: Array, width: int, span: slice) -> Array:
        """Term by term, which is one kernel. A product would first copy its columns."""
        terms = map(operator.mul, jnp.unstack(coefficients[span]), jnp.unstack(design[span]))
        return stored(reduce(operator.add, terms)) if width else coefficients[span.start]

    def block_sums(block: Block) -> Array:
        design = stored(jnp.pad(block["design"], ((0, 1), (0, 0)), constant_values=1.0))
        predictors = tuple(map(partial(predictor, design), widths, _spans(widths)))
        value, gradient, hessian = _weighted_derivatives(row, predictors, {**data.shared, **block})
        upper = hessian[np.triu_indices(len(widths))]
        distinct = stored(jnp.concatenate([value[None], gradient, upper]))
        return stored(product_sums([(distinct, derivative), (design, left), (design, right)]))

    by_lane = sum_batch(block_sums, data.blocked, data.n_blocks, 1, jnp.zeros((len(left), lanes)))
    sums = by_lane @ jnp.ones(lanes)
    return Derivatives(sums[0], sums[1 : 1 + size], sums[places_of_pairs(size)])


def total_derivatives(
    row: RowFunction, widths: Widths, coefficients: Array, data: Data
) -> Derivatives:
    """The weighted sum of `row`, with its gradient and Hessian in the leading coefficients."""
    is_narrow = len(_owners(widths)) < _COLUMNS_FOR_PRODUCTS * (1 + len(widths))
    assemble = _in_lanes if is_narrow and not devices.on_accelerator() else _by_matrix_products
    return assemble(row, widths, coefficients, data)


def row_gradients(row: RowFunction, widths: Widths, coefficients: Array, data: Data) -> Array:
    """Each row's own gradient, unweighted, with shape (rows, coefficients)."""

    def gradients(block: Block) -> Array:
        predictors = linear_predictors(widths, coefficients, block["design"])
        by_predictor = _row_derivatives(row, predictors, block).gradient
        return (by_predictor[_owners(widths)] * block["design"]).T

    return map_blocks(gradients, data)
