"""Sums over rows of a function of linear predictors, with row-wise derivatives.

Autodiff sees one row and its few predictors; matrix products assemble the full gradient and
Hessian. The column `design` has an entry for each coefficient: the predictors' design columns,
and ones for a scalar.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from jaxsel.numerics.blocks import Block, Data, map_blocks, sum_blocks, weighted
from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives, stored
from jaxsel.numerics.types import Array

# The number of coefficients in each predictor. Zero marks a scalar, which all rows share.
Widths: TypeAlias = tuple[int, ...]
Predictors: TypeAlias = tuple[Array, ...]
RowFunction: TypeAlias = Callable[[Predictors, Block], Array]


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


def _row_derivatives(
    row: RowFunction, widths: Widths, coefficients: Array, block: Block
) -> Derivatives:
    predictors = linear_predictors(widths, coefficients, block["design"])
    return elementwise_derivatives(lambda *varied: row(varied, block), predictors)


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


def total_derivatives(
    row: RowFunction, widths: Widths, coefficients: Array, data: Data
) -> Derivatives:
    """The weighted sum of `row`, with its gradient and Hessian in the leading coefficients."""
    owners = _owners(widths)
    predictor, column, places = _pairing(widths)

    def block_sums(block: Block) -> Derivatives:
        design = block["design"]
        by_row = _row_derivatives(row, widths, coefficients, block)
        value, gradient, hessian = stored([weighted(part, block["weight"]) for part in by_row])
        pairs = hessian[predictor, owners[column]] * design[column]
        return Derivatives(value.sum(), design @ gradient.T, design @ pairs.T)

    shapes = (), (len(owners), len(widths)), (len(owners), len(column))
    sums = sum_blocks(block_sums, data, shapes)
    gradient = sums.gradient[np.arange(len(owners)), owners]
    return Derivatives(sums.value, gradient, sums.hessian.ravel()[places])


def row_gradients(row: RowFunction, widths: Widths, coefficients: Array, data: Data) -> Array:
    """Each row's own gradient, unweighted, with shape (rows, coefficients)."""

    def gradients(block: Block) -> Array:
        by_predictor = _row_derivatives(row, widths, coefficients, block).gradient
        return (by_predictor[_owners(widths)] * block["design"]).T

    return map_blocks(gradients, data)
