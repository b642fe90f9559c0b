"""The solver on problems with known answers, through both of its drivers."""

import jax
import jax.numpy as jnp
import numpy as np
from pytest import approx

from jaxsel.numerics.drivers import solve_lanes, solve_traced
from jaxsel.numerics.goals import Climb, Push, pin_goal
from jaxsel.numerics.jets import jet_of
from jaxsel.numerics.newton import Place, Status

FREE, HORIZON, CLIMB = np.ones(2, bool), np.full(2, 1e7), Climb(1e-14, -np.inf)


def place(function, contrast=None):
    return lambda x: Place(x, jet_of(function, x), jet_of(contrast, x) if contrast else ())


def solve(goal, evaluate, starts, free=FREE):
    batched = jax.jit(jax.vmap(evaluate))

    def on_host(points, lanes):
        found = jax.device_get(batched(np.resize(points, np.shape(starts))))
        return jax.tree.map(lambda leaf: leaf[: len(lanes)], found)

    return solve_lanes(goal, on_host, np.array(starts, float), free, HORIZON, 200)


def banana(x):
    return -100 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2


def bowl(x):
    return -0.5 * x @ x


def test_both_drivers_follow_a_curved_valley_to_the_same_top():
    starts = np.array([[-1.2, 1.0], [3.0, -4.0], [1.0, 1.0]])
    traced = jax.vmap(lambda x: solve_traced(CLIMB, place(banana), x, FREE, HORIZON, 200))
    for state in (solve(CLIMB, place(banana), starts), jax.jit(traced)(starts)):
        assert np.all(state.status == Status.CONVERGED)
        assert np.asarray(state.here.point) == approx(np.ones((3, 2)), abs=1e-6)


def test_a_saddle_is_left():
    state = solve(CLIMB, place(lambda x: x[0] ** 2 - x[0] ** 4 - x[1] ** 2), [[0, 0]])
    assert abs(state.here.point[0]) == approx([0.5**0.5, 0], abs=1e-6)


def test_a_fixed_coordinate_stays():
    state = solve(CLIMB, place(banana), [[2, 0]], free=np.array([False, True]))
    assert state.here.point[0] == approx([2, 4])


def test_one_bad_lane_leaves_the_others_alone():
    state = solve(CLIMB, place(lambda x: jnp.log(x[0]) + bowl(x)), [[-1, 0], [5, 5]])
    assert state.status.tolist() == [Status.NOT_FINITE, Status.CONVERGED]
    assert state.here.point[1] == approx([1, 0], abs=1e-6)


def test_pinning_meets_a_circle_or_says_that_it_cannot():
    goal = pin_goal(np.array([4.0, -1.0]), 3.0, 1.0, 0.0, 1e-12)
    evaluate = place(lambda x: bowl(x - 1), lambda x: x @ x)
    state = solve(goal, evaluate, [[1, 0.5], [1, 0.5]])
    assert state.status.tolist() == [Status.CONVERGED, Status.UNATTAINABLE]
    assert state.trial[0] == approx([2**0.5] * 2, abs=1e-6)


def test_pushing_ends_on_the_edge_of_the_region_or_at_a_fold():
    # Over the disc of radius 2, the squared distance from (1, 0) runs from 0 to 9.
    goal = Push(np.array([-1.0, 1.0]), -2.0, 2.0, 4.0, np.inf)
    evaluate = place(bowl, lambda x: (x[0] - 1) ** 2 + x[1] ** 2)
    state = solve(goal, evaluate, [[0, 0.3], [0, 0.3]])
    assert state.status.tolist() == [Status.EDGE, Status.CONVERGED]
    assert goal.limit(state.here, state.plan) == approx([0, 9], abs=1e-6)
