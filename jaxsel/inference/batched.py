"""The local tier in compiled batches. One program makes every kind of solve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.inference.estimands.estimand import ContrastFunction, Estimand
from jaxsel.models.likelihood import Likelihood
from jaxsel.models.means import LinearForm
from jaxsel.models.model import Model
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.batching import (
    Packed,
    concatenate,
    map_packed,
    padded_size,
    require_float64,
    take,
)
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array
from jaxsel.optimize import Iterate, LocalProblem, NewtonState, newton_traced

# On one data set, a call returns about this many entries of Hessians.
_CELLS = 2**18


class Solves(NamedTuple):
    """Each field has a row for each solve."""

    start: Array
    problem: LocalProblem
    free: Array
    dataset_index: Array


def in_padded_calls(
    call: Callable[[Any, Array], Packed], requests: Any, datasets: Data | None, most: int
) -> Any:
    """A record for each of a batch of `requests`, from calls that share their shapes.

    A call takes `most` of them or, on a batch of `datasets`, two for each: that batch is already
    sized for the device, and most requests are for two limits.
    """
    require_float64()
    total = len(jax.tree.leaves(requests)[0])
    most = max(most, 1) if datasets is None else 2 * len(datasets.weight)
    length = padded_size(min(total, most), most)

    def run(first: int) -> Any:
        count = min(length, total - first)
        padded = take(requests, first + np.minimum(np.arange(length), count - 1))
        return call(padded, np.array(count, np.int64)).unpacked(count)

    return concatenate([run(first) for first in range(0, total, length)])


@compiled(3, wide_vectors=True)
def _solve(
    likelihood: Likelihood,
    function: ContrastFunction | None,
    is_stacked: bool,
    solves: Solves,
    count: Array,
    data: Data,
    constants: Any,
    space: SearchSpace,
) -> Packed:
    def contrast(coefficients: Array) -> Derivatives:
        if function is not None:
            return space.pull_back(function.derivatives(coefficients, constants))
        intercept, slopes = constants
        flat = jnp.zeros((space.size, space.size))
        return Derivatives(intercept + coefficients @ slopes, slopes @ space.basis, flat)

    def unused(_: Array) -> Derivatives:
        return Derivatives(*(jnp.zeros((space.size,) * order) for order in range(3)))

    def solve(one: Solves) -> NewtonState:
        own = jax.tree.map(lambda leaf: leaf[one.dataset_index], data) if is_stacked else data

        def evaluate(point: Array) -> Iterate:
            coefficients = space.coefficients(point)
            loglik = space.pull_back(likelihood.derivatives(coefficients, own))
            is_used = one.problem.scale < jnp.inf
            return Iterate(point, loglik, jax.lax.cond(is_used, contrast, unused, coefficients))

        return newton_traced(one.problem, evaluate, one.start, one.free, space.bound)

    return map_packed(solve, solves, count)


@compiled(1)
def _unit_slopes(likelihood: Likelihood, requests: Any, count: Array, datasets: Data) -> Packed:
    def slopes(request: tuple[Array, Array, Array]) -> Array:
        coefficients, direction, place = request
        own = jax.tree.map(lambda leaf: leaf[place], datasets)
        return likelihood.scores(coefficients, own) @ direction

    return map_packed(slopes, requests, count)


def unit_slopes_compiled(
    likelihood: Likelihood, datasets: Data, coefficients: Array, directions: Array, places: Array
) -> np.ndarray:
    """Each unit's score along a direction, with a row for each of `places` in the batch."""

    def call(padded: Any, count: Array) -> Packed:
        return _unit_slopes(likelihood, padded, count, datasets)

    return in_padded_calls(call, (coefficients, directions, places), datasets, 1)


def solve_compiled(
    model: Model, datasets: Data | None, estimand: Estimand | None, solves: Solves
) -> NewtonState:
    """On the model's own data if there are no `datasets`."""
    space = model.space._replace(starts=model.space.starts[:0])
    function, constants = None, LinearForm(0.0, np.zeros(len(space.origin)))
    if estimand is not None:
        function, constants = estimand.function, estimand.constants
    if function is None:
        constants = LinearForm(np.float64(constants.intercept), constants.slopes)
    data, is_stacked = (model.data, False) if datasets is None else (datasets, True)

    def call(padded: Solves, count: Array) -> Packed:
        return _solve(model.likelihood, function, is_stacked, padded, count, data, constants, space)

    return in_padded_calls(call, solves, datasets, _CELLS // space.size**2)
