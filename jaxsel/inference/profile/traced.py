"""The local tier for a function of a vector, wholly under `jit` and `vmap`."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxsel.inference.profile.ends import end_values
from jaxsel.inference.profile.local import SIGNS
from jaxsel.inference.profile.region import START_SLACK
from jaxsel.numerics.derivatives import Derivatives, derivatives_of
from jaxsel.numerics.linalg import outer
from jaxsel.numerics.types import Array, ArrayLike
from jaxsel.optimize import (
    BarrierLimit,
    EqualityConstrained,
    Iterate,
    Maximize,
    Problem,
    Quadratic,
    Solution,
    solve_traced,
)
from jaxsel.optimize.options import DEFAULT_BOUND, MAX_STEPS, TIGHT_TOLERANCE

Function: TypeAlias = Callable[[Array], Array]

# A unit step is this many standard errors, as it is for a built-in model of a small sample.
_UNIT_STEP = 5
# A start outside the region is moved in by this factor, until it is no further out than rounding.
_BACKTRACK = 0.7
_LEAST_SHARE = 1e-9
# A contrast that moves this many standard errors counts as infinite.
_UNBOUNDED_ERRORS = 1e6


class Maximum(NamedTuple):
    params: Array
    loglik: Array
    hessian: Array
    status: Array


def _scales(hessian: Array) -> Array:
    """Steps that are alike in every parameter, whatever its units."""
    diagonal = jnp.abs(jnp.diag(hessian))
    return _UNIT_STEP * jnp.where(diagonal > 0, diagonal, _UNIT_STEP**2) ** -0.5


def _solve(
    problem: Problem, loglik: Function, g: Function | None, start: Array, scales: Array
) -> Solution:
    def evaluate(point: Array) -> Iterate:
        def derivatives(function: Function) -> Derivatives:
            return derivatives_of(lambda varied: function(start + scales * varied), point)

        return Iterate(point, derivatives(loglik), derivatives(g) if g else None)

    free, bound = jnp.ones(len(start), bool), jnp.full(len(start), DEFAULT_BOUND)
    return solve_traced(problem, evaluate, jnp.zeros(len(start)), free, bound, MAX_STEPS)


def _maximum(
    problem: Problem, loglik: Function, g: Function | None, start: Array, scales: Array
) -> Maximum:
    found = _solve(problem, loglik, g, start, scales)
    hessian = found.loglik.hessian / outer(scales)
    return Maximum(start + scales * found.point, found.loglik.value, hessian, found.status)


def _delta_method(g: Function, mode: Maximum) -> tuple[Array, Array, Array]:
    """The contrast, its standard error, and the step that moves it by one such error."""
    value, gradient = jax.value_and_grad(g)(mode.params)
    scales = _scales(mode.hessian)
    curvature = Quadratic.of(-mode.hessian * outer(scales), jnp.ones(len(scales), bool))
    cov_gradient = scales * curvature.solve(scales * gradient)
    se = jnp.sqrt(gradient @ cov_gradient)
    return value, se, cov_gradient / se


def maximize(loglik: Function, start: Array) -> Maximum:
    scales = _scales(jax.hessian(loglik)(start))
    return _maximum(Maximize(TIGHT_TOLERANCE), loglik, None, start, scales)


def constrained(loglik: Function, g: Function, target: ArrayLike, mode: Maximum) -> Maximum:
    value, se, _ = _delta_method(g, mode)
    problem = EqualityConstrained.of(target, se, TIGHT_TOLERANCE, target - value)
    return _maximum(problem, loglik, g, mode.params, _scales(mode.hessian))


def limits(loglik: Function, g: Function, mode: Maximum, level: ArrayLike) -> tuple[Array, Array]:
    """Both limits, and the status of each."""
    value, se, step = _delta_method(g, mode)
    # `Reference` works on the host, and `level` may be traced.
    root = jax.scipy.special.ndtri((1 + level) / 2)
    half_cutoff = root**2 / 2
    threshold = mode.loglik - half_cutoff

    def limit(sign: Array) -> tuple[Array, Array]:
        def start(share: ArrayLike) -> Array:
            return mode.params + share * sign * root * step

        def is_outside(share: ArrayLike) -> Array:
            return ~(loglik(start(share)) > threshold) & (share > _LEAST_SHARE)

        share = jax.lax.while_loop(is_outside, lambda share: _BACKTRACK * share, 1 - START_SLACK)
        ceiling = sign * value + _UNBOUNDED_ERRORS * se
        problem = BarrierLimit(sign, threshold, half_cutoff, root * se, ceiling)
        found = _solve(problem, loglik, g, start(share), _scales(mode.hessian))
        return end_values(found, sign, jnp.nan), found.status

    return jax.vmap(limit)(jnp.asarray(SIGNS))
