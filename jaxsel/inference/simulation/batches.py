"""The compiled programs that draw a batch of data sets, and that refit one."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsel.inference.simulation.resampling import Resampling
from jaxsel.models.likelihood import Likelihood
from jaxsel.models.space import SearchSpace
from jaxsel.models.user.programs.evaluation import jax_samplers
from jaxsel.numerics.batching import (
    Packed,
    map_batch,
    map_packed,
)
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.types import Array
from jaxsel.optimize import Iterate, Solution, WarmMaximize, solve_traced

# A local refit stops this close to its mode and takes the last Newton step on trust, which leaves
# it within a thousandth of a standard error.
LOCAL_TOLERANCE = 1e-3
_LOCAL_STEPS = 12


class Recipe(NamedTuple):
    """The arrays that every data set is drawn from."""

    seed: Array
    source: Any
    data: Data

    def draw(self, likelihood: Likelihood, index: Array) -> Data:
        """Data set `index`, which depends on nothing else but the seed."""
        seed, source, data = self
        key = jax.random.fold_in(jax.random.wrap_key_data(jnp.asarray(seed)), index)
        if not isinstance(source, Resampling):
            return likelihood.simulate(key, source, data)
        times = source.times_drawn(key)
        resample = data._replace(weight=times[source.group] * source.weight)
        return resample.with_shared(times_drawn=times)


@compiled(2, wide_vectors=True)
def draw_batch(
    likelihood: Likelihood, has_jax_samplers: bool, indices: Array, count: Array, recipe: Recipe
) -> Data:
    with jax_samplers(has_jax_samplers):
        return map_batch(partial(recipe.draw, likelihood), indices, count)


@compiled(2, wide_vectors=True)
def refit_locally(
    likelihood: Likelihood,
    has_jax_samplers: bool,
    indices: Array,
    count: Array,
    recipe: Recipe,
    space: SearchSpace,
    third: Array,
    start: Array,
) -> Packed:
    """It draws each data set itself, as storing a batch and reading it back takes longer."""

    def refit(index: Array) -> Solution:
        data = recipe.draw(likelihood, index)

        def evaluate(point: Array) -> Iterate:
            loglik = likelihood.derivatives(space.coefficients(point), data)
            return Iterate(point, space.pull_back(loglik))

        problem = WarmMaximize(LOCAL_TOLERANCE, third)
        return solve_traced(problem, evaluate, start, space.free, space.bound, _LOCAL_STEPS)

    with jax_samplers(has_jax_samplers):
        return map_packed(refit, indices, count)
