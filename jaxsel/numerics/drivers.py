"""Two loops over the solver's steps: one on the host, one in compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsel.numerics import newton
from jaxsel.numerics.jets import Array
from jaxsel.numerics.newton import Goal, Place, State, Status, tree_map


def take(batch: Any, lanes: Any) -> Any:
    return tree_map(lambda leaf: leaf[lanes], batch)


def join(batches: list[Any]) -> Any:
    return tree_map(lambda *leaves: np.concatenate(leaves), *batches)


def with_lanes(batch: State, lanes: Array, others: State) -> State:
    """`batch` with its `lanes` replaced by `others`, in order."""
    order = np.arange(len(batch.status))
    order[lanes] = len(order) + np.arange(len(lanes))
    return take(join([batch, others]), order)


def solve_lanes(
    goal: Goal,
    evaluate: Callable[[Array, Array], Place],
    starts: Array,
    free: Array,
    horizon: Array,
    max_steps: int,
) -> State:
    """Solve a batch of problems. `evaluate(points, lanes)` sees only the unfinished lanes."""
    count = len(starts)
    lanes, ones = np.arange(count), np.ones(count)
    goal = tree_map(lambda leaf: leaf * ones, goal)
    ended, order = [], []
    with np.errstate(all="ignore"):
        everywhere = np.ones(starts.shape, bool)
        state = newton.init(goal, evaluate(starts, lanes), free & everywhere, horizon * everywhere)
        for _ in range(max_steps):
            running = state.status == Status.RUNNING
            if not running.any():
                break
            if not running.all():
                ended.append(take(state, ~running))
                order.append(lanes[~running])
                state, goal, lanes = take(state, running), take(goal, running), lanes[running]
            state = newton.step(goal, state, evaluate(state.trial, lanes))
    if not ended:
        return state
    return take(join([*ended, state]), np.argsort(np.concatenate([*order, lanes])))


def solve_traced(
    goal: Goal,
    evaluate: Callable[[Array], Place],
    start: Array,
    free: Array,
    horizon: Array,
    max_steps: int,
) -> State:
    """Solve one problem inside `jit` or `vmap`."""
    goal = tree_map(lambda leaf: jax.numpy.asarray(leaf, float), goal)

    def begin(place: Place) -> State:
        return newton.init(goal, place, free, horizon)

    def advance(carry: tuple[Array, State]) -> tuple[Array, State]:
        # The first evaluation is inside the loop too, so the likelihood is compiled only once.
        count, state = carry
        place = evaluate(jax.numpy.where(count == 0, start, state.trial))
        return count + 1, jax.lax.cond(
            count == 0, begin, lambda p: newton.step(goal, state, p), place
        )

    def is_running(carry: tuple[Array, State]) -> Array:
        return (carry[0] <= max_steps) & (carry[1].status == Status.RUNNING)

    shapes = jax.eval_shape(lambda: begin(evaluate(start)))
    blank = jax.tree.map(lambda leaf: jax.numpy.zeros(leaf.shape, leaf.dtype), shapes)
    return jax.lax.while_loop(is_running, advance, (0, blank))[1]
