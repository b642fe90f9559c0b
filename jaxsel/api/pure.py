"""The solver and the profile as pure functions, for use under your own `jit` and `vmap`.

They are local: each follows one climb from where you start it, and checks nothing else. `loglik`
and `g` take a flat vector of unconstrained parameters and return one number. Failure is a status
in the result, never an exception.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsel.inference.constrained import PINNED, pin_goal
from jaxsel.inference.objective import MAX_STEPS, TIGHT
from jaxsel.inference.region import SLACK
from jaxsel.models.model import HORIZON
from jaxsel.numerics.drivers import solve_traced
from jaxsel.numerics.goals import Climb, Push
from jaxsel.numerics.jets import Array, Jet, jet_of
from jaxsel.numerics.lanes import require_float64
from jaxsel.numerics.newton import Place, State, Status
from jaxsel.numerics.quadratic import Quadratic

__all__ = ["Limits", "Solution", "Status", "constrained", "maximize", "profile_limits"]

Function = Callable[[Array], Array]


class Solution(NamedTuple):
    """A maximum, with the log-likelihood and its Hessian there, and a `Status`."""

    params: Array
    loglik: Array
    hessian: Array
    status: Array


class Limits(NamedTuple):
    """Profile limits, NaN where the search failed, and the `Status` of each."""

    lower: Array
    upper: Array
    status: Array


def _scales(hessian: Array) -> Array:
    """Steps that are alike in every parameter, whatever its units."""
    diagonal = jnp.abs(jnp.diag(hessian))
    return 5 * jnp.where(diagonal > 0, diagonal, 25.0) ** -0.5


def _solve(goal: Any, loglik: Function, g: Function | None, start: Array, scales: Array) -> State:
    def evaluate(point: Array) -> Place:
        def jet(function: Function) -> Jet:
            return jet_of(lambda p: function(start + scales * p), point)

        return Place(point, jet(loglik), jet(g) if g else ())

    size = len(start)
    return solve_traced(
        goal, evaluate, jnp.zeros(size), jnp.ones(size, bool), jnp.full(size, HORIZON), MAX_STEPS
    )


def _solution(state: State, start: Array, scales: Array) -> Solution:
    value, _, hessian = state.here.loglik
    return Solution(
        start + scales * state.here.point, value, hessian / jnp.outer(scales, scales), state.status
    )


def _linearised(g: Function, top: Solution) -> tuple[Jet, Array, Array, Array]:
    """The contrast's jet, the scales, the standard error, and the step for one such error."""
    contrast, scales = jet_of(g, top.params), _scales(top.hessian)
    local = Quadratic.of(-top.hessian * jnp.outer(scales, scales), jnp.ones(len(scales), bool))
    response = scales * local.solve(scales * contrast.gradient)
    error = jnp.sqrt(contrast.gradient @ response)
    return contrast, scales, error, response / error


def maximize(loglik: Function, start: Array) -> Solution:
    """Climb from `start` by Newton's method, with exact Hessians and a trust region."""
    require_float64()
    start = jnp.asarray(start, float)
    scales = _scales(jax.hessian(loglik)(start))
    return _solution(_solve(Climb(TIGHT, -jnp.inf), loglik, None, start, scales), start, scales)


def constrained(loglik: Function, g: Function, d: Array, top: Solution) -> Solution:
    """The maximum with `g` equal to `d`, reached from `top`, the result of `maximize`."""
    contrast, scales, error, _ = _linearised(g, top)
    goal = pin_goal(d, d - contrast.value, error, 0.0, 1e-4 * PINNED)
    return _solution(_solve(goal, loglik, g, top.params, scales), top.params, scales)


def profile_limits(loglik: Function, g: Function, top: Solution, level: Array = 0.95) -> Limits:
    """The ends of the piece of the confidence set for `g` that holds `top`."""
    contrast, scales, error, step = _linearised(g, top)
    root = jax.scipy.special.ndtri((1 + level) / 2)
    floor = top.loglik - root**2 / 2

    def limit(sign: Array) -> tuple[Array, Array]:
        def is_outside(share: Array) -> Array:
            return ~(loglik(top.params + share * sign * root * step) > floor) & (share > 1e-9)

        share = jax.lax.while_loop(is_outside, lambda share: 0.7 * share, 1 - SLACK)
        goal = Push(sign, floor, root**2 / 2, root * error, sign * contrast.value + 1e6 * error)
        state = _solve(goal, loglik, g, top.params + share * sign * root * step, scales)
        outcomes = [
            state.status == each for each in (Status.CONVERGED, Status.EDGE, Status.UNBOUNDED)
        ]
        values = [goal.limit(state.here, state.plan), state.here.contrast.value, sign * jnp.inf]
        return jnp.select(outcomes, values, jnp.nan), state.status

    (lower, upper), status = jax.vmap(limit)(jnp.array([-1.0, 1.0]))
    return Limits(lower, upper, status)
