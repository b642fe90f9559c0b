"""Newton's method with no safeguard: the local tier's one solver.

A maximum, a constrained maximum and a profile limit are all points where score + multiplier *
gradient of the contrast is zero. They differ in one more equation: the multiplier is zero, the
contrast is at a target, or the log-likelihood is at a threshold (Venzon and Moolgavkar 1988). The
choice is data, so one compiled program solves all three.

A step costs one Cholesky factorisation. A solve stalls as soon as it is not near a strict local
maximum, so one that converges has shown that it was. Like `trust_region`, the step takes any
leading batch axes, and NumPy or JAX arrays.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.batching import put, take, tree_map
from jaxsel.numerics.linalg import dot, outer, scaled
from jaxsel.numerics.types import TINY, Array, ArrayLike
from jaxsel.optimize.definite import solve_definite
from jaxsel.optimize.equality import EqualityConstrained
from jaxsel.optimize.loops import Solution
from jaxsel.optimize.trust_region import Iterate, Status, first_status
from jaxsel.optimize.unconstrained import Maximize

# From where a quadratic likelihood would put the answer, nearly every solve takes under half this.
NEWTON_STEPS = 10
# Every step must reduce the decrement. Below the first of these it must leave at most the second
# share: toward a maximum at infinity, each step leaves 1/e.
_QUADRATIC_DECREMENT = 0.01
_MOST_LEFT = 0.25
# The default `share_of_gap`, which suits a solve that is guided by one on similar data.
_SHARE_OF_GAP = 0.1


class LocalProblem(NamedTuple):
    """With the defaults, a maximum.

    Attributes:
        tolerance: On the decrement, which is half a step's squared length in standard errors.
        incumbent: The best log-likelihood known. Far below it, a rough answer will do.
        scale: Roughly the contrast's standard error; infinite if the contrast plays no part.
        multiplier: A guess at it: the signed root over the standard error.
        target: Where the contrast is held, if `sign` is zero.
        sign: -1 for the lower limit, and 1 for the upper.
        loglik_threshold: The log-likelihood at that limit.
        share_of_gap: A maximum below the incumbent is needed only to this share of the gap.
    """

    tolerance: ArrayLike
    incumbent: ArrayLike = -math.inf
    scale: ArrayLike = math.inf
    multiplier: ArrayLike = 0.0
    target: ArrayLike = 0.0
    sign: ArrayLike = 0.0
    loglik_threshold: ArrayLike = 0.0
    share_of_gap: ArrayLike = _SHARE_OF_GAP

    @classmethod
    def of(cls, problem: Maximize | EqualityConstrained) -> Self:
        """The same problem as the trust-region method would solve."""
        if isinstance(problem, Maximize):
            return cls(problem.tolerance, problem.incumbent)
        target, scale, (multiplier, _), tolerance = problem
        return cls(tolerance, scale=scale, multiplier=multiplier, target=target)

    def for_each(self, count: int) -> Self:
        ones = np.ones(count)
        return tree_map(lambda leaf: leaf * ones, self)


class NewtonState(NamedTuple):
    """`multiplier` and `optimum` are as they will be after `step`.

    The optimum of a limit is the contrast, and that of the other problems the log-likelihood.
    """

    current: Iterate
    step: Array
    multiplier: Array
    optimum: Array
    decrement: Array
    status: Array

    def solution(self, free: Array) -> Solution:
        point, loglik, contrast = self.current
        xp = point.__array_namespace__()
        return Solution(
            point=point,
            loglik=loglik,
            contrast=contrast,
            status=self.status,
            optimum=xp.where(self.status == Status.CONVERGED.value, self.optimum, xp.nan),
            next_point=point + self.step,
            step_length=xp.abs(self.step).max(-1),
            decrement=self.decrement,
            free=free,
            at_bound=xp.zeros_like(free),
            restart=point,
            drift=xp.zeros_like(point),
            best_point=point,
            best_loglik=xp.where(xp.isfinite(loglik.value), loglik.value, -xp.inf),
        )


def _unconstrained(current: Iterate, free: Array) -> tuple[Array, Array, Array, Array]:
    value, score, hessian = current.loglik
    step = solve_definite(-hessian, free, score[..., None])[..., 0]
    gain = 0.5 * dot(score, step)
    return step, 0 * gain, value + gain, gain


def _with_contrast(
    problem: LocalProblem, current: Iterate, multiplier: Array, free: Array
) -> tuple[Array, Array, Array, Array]:
    """The step, and the multiplier, the optimum and the decrement that it gives."""
    xp = current.point.__array_namespace__()
    (value, score, hessian), contrast = current.loglik, current.contrast
    # The Lagrangian need be concave only along the constraint. This much across it cancels below.
    stiffness = 1 / xp.asarray(problem.scale) ** 2
    is_used = stiffness > 0
    normal = xp.where(is_used[..., None], contrast.gradient, 0.0)
    curvature = scaled(stiffness, outer(normal)) - hessian - scaled(multiplier, contrast.hessian)
    solved = solve_definite(curvature, free, xp.stack([score, normal], -1))
    newton, across = solved[..., 0], solved[..., 1]
    variance = xp.where(is_used, dot(normal, across), 1.0)

    # The step along the constraint, and then the profile as a parabola in the contrast's change.
    slope, bend = dot(normal, newton) / variance, 1 / variance - stiffness
    along = newton - slope[..., None] * across
    gain = 0.5 * dot(score, along)
    slack, fall = value + gain - problem.loglik_threshold, -slope * problem.sign
    rate = fall + xp.sqrt(xp.maximum(fall**2 + 2 * bend * slack, 0.0))
    is_limit = problem.sign != 0
    to_limit = xp.where(rate > 0, 2 * problem.sign * slack / (rate + TINY), xp.nan)
    change = xp.where(is_limit, to_limit, xp.where(is_used, problem.target - contrast.value, 0.0))
    height = value + gain + change * (slope - 0.5 * bend * change)
    return (
        along + (change / variance)[..., None] * across,
        bend * change - slope,
        xp.where(is_limit, contrast.value + change, height),
        gain + 0.5 * change**2 / variance,
    )


def _advance(
    problem: LocalProblem,
    current: Iterate,
    multiplier: Array,
    last_decrement: Array,
    free: Array,
    bound: Array,
) -> NewtonState:
    xp = current.point.__array_namespace__()
    if current.contrast is None:
        step, multiplier, optimum, decrement = _unconstrained(current, free)
    else:
        step, multiplier, optimum, decrement = _with_contrast(problem, current, multiplier, free)
    gap = xp.maximum(problem.incumbent - optimum, 0.0)
    most = last_decrement * xp.where(last_decrement < _QUADRATIC_DECREMENT, _MOST_LEFT, 1.0)
    is_inside = ((xp.abs(current.point + step) < bound) | ~free).all(-1)
    status = first_status(
        xp,
        (~xp.isfinite(current.loglik.value), Status.NOT_FINITE),
        (~(decrement < most) | ~is_inside | ~xp.isfinite(optimum), Status.STALLED),
        (decrement < problem.tolerance + problem.share_of_gap * gap, Status.CONVERGED),
    )
    return NewtonState(current, step, multiplier, optimum, decrement, status)


@np.errstate(all="ignore")
def newton_on_host(
    problem: LocalProblem,
    evaluate: Callable[[Array, Array], Iterate],
    starts: Array,
    free: Array,
    bound: Array,
) -> NewtonState:
    """`problem` and `free` have a row for each start. See `solve_on_host` for `evaluate`."""
    count = len(starts)
    first = evaluate(starts, np.arange(count))
    state = _advance(problem, first, np.asarray(problem.multiplier), np.array(np.inf), free, bound)
    for _ in range(NEWTON_STEPS):
        if not len(running := np.nonzero(state.status == Status.RUNNING.value)[0]):
            break
        own, last = (problem, state) if len(running) == count else take((problem, state), running)
        trial = evaluate(last.current.point + last.step, running)
        new = _advance(own, trial, last.multiplier, last.decrement, free[running], bound)
        state = new if len(running) == count else put(state, running, new)
    return state


def newton_traced(
    problem: LocalProblem,
    evaluate: Callable[[Array], Iterate],
    start: Array,
    free: Array,
    bound: Array,
) -> NewtonState:
    """One problem inside `jit` or `vmap`."""

    # `jit` keeps the trace, which the shapes of the loop's state need first.
    @jax.jit
    def advance(point: Array, multiplier: Array, decrement: Array) -> NewtonState:
        return _advance(problem, evaluate(point), multiplier, decrement, free, bound)

    def turn(carry: tuple[jax.Array, NewtonState]) -> tuple[jax.Array, NewtonState]:
        count, last = carry
        return count + 1, advance(last.current.point + last.step, last.multiplier, last.decrement)

    def is_running(carry: tuple[Array, NewtonState]) -> Array:
        return (carry[0] <= NEWTON_STEPS) & (carry[1].status == Status.RUNNING)

    multiplier, decrement = jnp.asarray(problem.multiplier, float), jnp.asarray(np.inf, float)
    shapes = jax.eval_shape(advance, start, multiplier, decrement)
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    first = blank._replace(step=start, multiplier=multiplier, decrement=decrement)
    return jax.lax.while_loop(is_running, turn, (jnp.zeros((), int), first))[1]
