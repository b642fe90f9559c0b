"""Two loops over the solver's steps, one on the host and one in compiled code, and their result."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.batching import concatenate, take, tree_map
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array
from jaxsel.optimize import trust_region
from jaxsel.optimize.trust_region import Iterate, Position, Problem, State, Status


class Solution(NamedTuple):
    """How one solve, or each of a batch, ended. A failure is a status, never an exception.

    Attributes:
        point: The last point that was accepted.
        loglik: The log-likelihood's derivatives there.
        contrast: The contrast's derivatives there, or None.
        status: A `Status`.
        optimum: The problem's optimal value, as its own `optimum` defines it.
        next_point: Where one more step would go.
        step_length: The length of that step.
        decrement: What a full Newton step would gain.
        free: Which coordinates were estimated.
        at_bound: Which of them ran so far that they count as infinite.
        restart: The first point near the optimum, which is finite even if the optimum is not.
        drift: The way travelled for next to no gain, which is long only toward infinity.
        best_point: Where the highest log-likelihood was met, feasible or not.
        best_loglik: That log-likelihood.
    """

    point: Array
    loglik: Derivatives
    contrast: Any
    status: Array
    optimum: Array
    next_point: Array
    step_length: Array
    decrement: Array
    free: Array
    at_bound: Array
    restart: Array
    drift: Array
    best_point: Array
    best_loglik: Array

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED

    def polished_point(self, longest: float) -> np.ndarray:
        """The point after one more step, unless that is longer than `longest`."""
        return np.where(self.step_length[..., None] < longest, self.next_point, self.point)


def _solution(problem: Problem, state: State) -> Solution:
    current, region, proposal, history = state
    return Solution(
        point=current.point,
        loglik=current.loglik,
        contrast=current.contrast,
        status=proposal.status,
        optimum=problem.optimum(current, proposal),
        next_point=state.trial_point,
        step_length=proposal.length,
        decrement=proposal.decrement,
        free=region.free,
        at_bound=region.free & ~region.movable(current.point),
        restart=history.restart,
        drift=history.drift,
        best_point=history.best_point,
        best_loglik=history.best_loglik,
    )


def solve_on_host(
    problem: Problem,
    evaluate: Callable[[Array, Array], Iterate],
    starts: Array,
    free: Array,
    bound: Array,
    max_steps: int,
) -> Solution:
    """Solve a batch of problems. `evaluate(points, elements)` sees only the unfinished ones."""
    elements, ones = np.arange(len(starts)), np.ones(len(starts))
    problem = unfinished = tree_map(lambda x: x if np.ndim(x) > 1 else x * ones, problem)
    finished, order = [], []
    with np.errstate(all="ignore"):
        everywhere = np.ones(starts.shape, bool)
        first = evaluate(starts, elements)
        state = trust_region.init(problem, first, free & everywhere, bound * everywhere)
        for _ in range(max_steps):
            running = state.status == Status.RUNNING
            if not running.any():
                break
            if not running.all():
                finished.append(take(state, ~running))
                order.append(elements[~running])
                state, unfinished = take(state, running), take(unfinished, running)
                elements = elements[running]
            state = trust_region.step(unfinished, state, evaluate(state.trial_point, elements))
        if finished:
            places = np.argsort(np.concatenate([*order, elements]))
            state = take(concatenate([*finished, state]), places)
        return _solution(problem, state)


def solve_traced(
    problem: Problem,
    evaluate: Callable[[Array], Iterate],
    start: Array,
    free: Array,
    bound: Array,
    max_steps: int | Array,
) -> Solution:
    """Solve one problem inside `jit` or `vmap`."""
    problem = tree_map(lambda leaf: jnp.asarray(leaf, float), problem)
    # The first evaluation and proposal are inside the loop too, so that each is compiled once.
    # `jit` keeps their traces, which the shapes of the loop's state need first.
    evaluate, propose = jax.jit(evaluate), jax.jit(partial(trust_region.propose, problem))

    def begin(first: Iterate) -> Position:
        position = trust_region.begin(problem, first, jnp.asarray(free), jnp.asarray(bound))
        multipliers = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), position.multipliers)
        return position._replace(multipliers=multipliers)

    def advance(carry: tuple[jax.Array, State]) -> tuple[jax.Array, State]:
        count, state = carry
        trial = evaluate(jnp.where(count == 0, start, state.trial_point))
        judge = partial(trust_region.judge, problem, state)
        return count + 1, propose(jax.lax.cond(count == 0, begin, judge, trial))

    def is_running(carry: tuple[Array, State]) -> Array:
        count, state = carry
        return (count <= max_steps) & (state.status == Status.RUNNING)

    shapes = jax.eval_shape(lambda: propose(begin(evaluate(start))))
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    _, state = jax.lax.while_loop(is_running, advance, (jnp.zeros((), int), blank))
    return _solution(problem, state)
