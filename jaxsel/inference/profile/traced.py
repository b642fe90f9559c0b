"""The local tier for a function of a vector, wholly under `jit` and `vmap`.

There is no global search to hand the rest to, so each gets one solve by the trust-region method.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxsel.inference.profile.ellipsoid import MOST_TURN, Ellipsoid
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
    LocalProblem,
    Maximize,
    Problem,
    Quadratic,
    Solution,
    newton_traced,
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


class _Coordinates(NamedTuple):
    """Parameters as `origin + scales * point`, with every coordinate free."""

    origin: Array
    scales: Array

    @property
    def free(self) -> Array:
        return jnp.ones(len(self.origin), bool)

    @property
    def bound(self) -> Array:
        return jnp.full(len(self.origin), DEFAULT_BOUND)

    def params(self, point: Array) -> Array:
        return self.origin + self.scales * point

    def derivatives(self, function: Function, point: Array) -> Derivatives:
        return derivatives_of(lambda varied: function(self.params(varied)), point)

    def evaluate(self, loglik: Function, g: Function | None, point: Array) -> Iterate:
        contrast = self.derivatives(g, point) if g else None
        return Iterate(point, self.derivatives(loglik, point), contrast)

    def maximum(self, found: Solution) -> Maximum:
        hessian = found.loglik.hessian / outer(self.scales)
        return Maximum(self.params(found.point), found.loglik.value, hessian, found.status)


def maximize(loglik: Function, start: Array) -> Maximum:
    space = _Coordinates(start, _scales(jax.hessian(loglik)(start)))
    evaluate, problem = partial(space.evaluate, loglik, None), Maximize(TIGHT_TOLERANCE)
    return space.maximum(
        solve_traced(problem, evaluate, 0 * start, space.free, space.bound, MAX_STEPS)
    )


def _around(g: Function, mode: Maximum) -> tuple[_Coordinates, Ellipsoid]:
    space, centre = _Coordinates(mode.params, _scales(mode.hessian)), jnp.zeros_like(mode.params)
    information, contrast = -mode.hessian * outer(space.scales), space.derivatives(g, centre)
    cov_gradient = Quadratic.of(information, space.free).solve(contrast.gradient)
    se = jnp.sqrt(contrast.gradient @ cov_gradient)
    return space, Ellipsoid(
        centre, mode.loglik, information, space.free, contrast, se, cov_gradient
    )


def _tiered(
    space: _Coordinates,
    evaluate: Callable[[Array], Iterate],
    own: Ellipsoid,
    root: Array,
    local: LocalProblem,
    safeguarded: Problem,
    start: Array,
) -> tuple[Solution, Array]:
    """The local tier's answer if it can be trusted, and otherwise one safeguarded solve."""
    state = newton_traced(local, evaluate, own.predicted(root), space.free, space.bound)
    found = state.solution(space.free)
    is_trusted = (jnp.abs(root) * own.turn_rate() < MOST_TURN) & own.confirms(found, root)
    # Under `vmap` a `cond` would run both branches, where a loop of no steps runs nothing.
    steps = jnp.where(is_trusted, -1, MAX_STEPS)
    other = solve_traced(safeguarded, evaluate, start, space.free, space.bound, steps)
    return jax.tree.map(partial(jnp.where, is_trusted), found, other), is_trusted


def constrained(loglik: Function, g: Function, target: ArrayLike, mode: Maximum) -> Maximum:
    space, own = _around(g, mode)
    evaluate, local = partial(space.evaluate, loglik, g), own.held_problem(target, TIGHT_TOLERANCE)
    problem = EqualityConstrained.of(target, own.se, TIGHT_TOLERANCE, target - own.contrast.value)
    found, _ = _tiered(space, evaluate, own, own.roots_of(target), local, problem, own.point)
    return space.maximum(found)


def limits(loglik: Function, g: Function, mode: Maximum, level: ArrayLike) -> tuple[Array, ...]:
    """Both limits, the status of each, and whether the local tier vouches for each."""
    space, own = _around(g, mode)
    evaluate = partial(space.evaluate, loglik, g)
    # `Reference` works on the host, and `level` may be traced.
    root = jax.scipy.special.ndtri((1 + level) / 2)
    half_cutoff = root**2 / 2
    threshold = mode.loglik - half_cutoff

    def limit(sign: Array) -> tuple[Array, ...]:
        def is_outside(share: Array) -> Array:
            params = space.params(own.predicted(share * sign * root))
            # A contrast that has moved the wrong way has passed a pole or a fold.
            has_advanced = sign * (g(params) - own.contrast.value) >= 0
            return ~((loglik(params) > threshold) & has_advanced) & (share > _LEAST_SHARE)

        first = jnp.asarray(1 - START_SLACK)
        share = jax.lax.while_loop(is_outside, lambda share: _BACKTRACK * share, first)
        ceiling = sign * own.contrast.value + _UNBOUNDED_ERRORS * own.se
        problem = BarrierLimit(sign, threshold, half_cutoff, root * own.se, ceiling)
        local, start = own.limit_problem(sign * root), own.predicted(share * sign * root)
        found, is_trusted = _tiered(space, evaluate, own, sign * root, local, problem, start)
        return end_values(found, sign, jnp.nan), found.status, is_trusted

    return jax.vmap(limit)(jnp.asarray(SIGNS))
