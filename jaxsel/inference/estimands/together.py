"""The derivatives of many estimands at once.

A table's standardised means each have few rows, so a compiled call for each would be nearly all
overhead. One call differentiates all their rows in the linear predictors, and NumPy does the sums.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.inference.estimands.arithmetic import logarithm, quotient
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.models.means import Comparison, RowMean
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.batching import concatenate, map_batch, require_float64, take
from jaxsel.numerics.blocks import Block, Data, weighted
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import Derivatives, difference_of, elementwise_derivatives
from jaxsel.numerics.types import Array

# A mean of more rows than this repays a call of its own, and a place on the device.
MOST_ROWS_TOGETHER = 4096
_BLOCKS_IN_A_CALL = 64


class _Mean(NamedTuple):
    rows: Data
    coefficients: Array


@compiled(3)
def _row_derivatives(
    row: RowMean,
    is_scalar: tuple[bool, ...],
    complement: bool,
    blocks: Block,
    count: Array,
    shared: Any,
) -> Array:
    """By block and row, weighted: the value, the gradient, and then the Hessian."""

    def of_block(own: dict[str, Array]) -> Array:
        block = shared | own
        predictors = [
            x[0] if one else x for x, one in zip(own["predictors"], is_scalar, strict=True)
        ]
        found = elementwise_derivatives(lambda *at: row(at, block, complement), predictors)
        parts = [weighted(part, own["weight"]).reshape(-1, len(own["weight"])) for part in found]
        return jnp.concatenate(parts)

    return map_batch(of_block, blocks, count)


def _by_row(
    function: Comparison, complement: bool, blocks: dict[str, np.ndarray], shared: Any
) -> np.ndarray:
    is_scalar, total = tuple(not width for width in function.widths), len(blocks["weight"])
    parts = []
    for first in range(0, total, _BLOCKS_IN_A_CALL):
        chosen = np.minimum(first + np.arange(_BLOCKS_IN_A_CALL), total - 1)
        padded = {name: values[chosen] for name, values in blocks.items()}
        count = np.int64(min(_BLOCKS_IN_A_CALL, total - first))
        found = _row_derivatives(function.row, is_scalar, complement, padded, count, shared)
        parts.append(np.asarray(found)[:count])
    return np.concatenate(parts)


def _means(function: Comparison, complement: bool, means: Sequence[_Mean]) -> Derivatives:
    count, size = len(function.widths), len(means[0].coefficients)
    owners = np.repeat(np.arange(count), np.maximum(function.widths, 1))
    is_own, width = owners == np.arange(count)[:, None], len(owners)
    designs, used = [], []
    for rows, coefficients in means:
        own = {name: blocks[: rows.n_blocks] for name, blocks in rows.blocked.items()}
        designs.append(own.pop("design"))
        used.append(own | {"predictors": is_own * coefficients[:width] @ designs[-1]})
    blocks = {name: np.concatenate([each[name] for each in used]) for name in used[0]}
    by_row = _by_row(function, complement, blocks, means[0].rows.shared)

    value, gradient, hessian = (np.zeros((len(means), *[size] * order)) for order in range(3))
    spans = list(pairwise(np.searchsorted(owners, np.arange(count + 1))))
    by_mean = np.split(by_row, np.cumsum([len(design) for design in designs[:-1]], dtype=int))
    for k, (design, found) in enumerate(zip(designs, by_mean, strict=True)):
        value[k] = found[:, 0].sum()
        for i, (top, bottom) in enumerate(spans):
            columns = design[:, top:bottom]
            gradient[k, top:bottom] = (columns @ found[:, 1 + i, :, None]).sum(0)[:, 0]
            for j, (left, right) in enumerate(spans):
                scaled = columns * found[:, None, 1 + count * (1 + i) + j]
                hessian[k, top:bottom, left:right] = (scaled @ design[:, left:right].mT).sum(0)
    return Derivatives(value, gradient, hessian)


@np.errstate(all="ignore")
def _comparisons(estimands: Sequence[Estimand], coefficients: Array) -> Derivatives:
    """A mean that several of them share at one point is found once."""
    require_float64()
    function, places, means = estimands[0].function, dict[tuple, int](), list[_Mean]()
    assert isinstance(function, Comparison)

    def place(rows: Data, at: Array) -> int:
        if (key := (id(rows), at.tobytes())) not in places:
            places[key] = len(means)
            means.append(_Mean(rows, at))
        return places[key]

    pairs = zip(estimands, coefficients, strict=True)
    sides = np.array([[place(rows, at) for rows in each.constants] for each, at in pairs])
    found = _means(function, False, means)
    if function.combination in ("log_ratio", "log_odds_ratio"):
        found = logarithm(found)
    if function.combination == "log_odds_ratio":
        found = difference_of(found, logarithm(_means(function, True, means)))
    first, *others = (take(found, side) for side in sides.T)
    combine = quotient if function.combination == "ratio" else difference_of
    return combine(others[0], first) if others else first


def _kind(estimand: Estimand) -> tuple | None:
    """What the comparisons of a batch share. None for an estimand that is best taken alone."""
    function, sides = estimand.function, estimand.constants
    if type(function) is not Comparison or function.is_costly or function.transform:
        return None
    if function.row is None or not isinstance((weight := sides[0].weight), np.ndarray):
        return None
    if sides[0].n_blocks * weight.shape[-1] > MOST_ROWS_TOGETHER:
        return None
    return function, len(sides), weight.shape[-1], *map(id, jax.tree.leaves(sides[0].shared))


def derivatives_of_each(
    estimands: Sequence[Estimand], space: SearchSpace, points: Array
) -> Derivatives:
    """`Estimand.derivatives`, with a point for each."""
    alike: dict[tuple | int, list[int]] = {}
    for position, each in enumerate(estimands):
        alike.setdefault(_kind(each) or id(each), []).append(position)
    parts = []
    for kind, own in alike.items():
        if isinstance(kind, int):
            parts.append(estimands[own[0]].derivatives(space, points[own]))
            continue
        found = _comparisons([estimands[k] for k in own], space.coefficients(points[own]))
        with np.errstate(invalid="ignore"):  # A mean can be infinite.
            parts.append(space.pull_back(found))
    return take(concatenate(parts), np.argsort(np.concatenate(list(alike.values()))))
