"""The solver on problems with known answers, through both of its loops."""

import jax
import jax.numpy as jnp
import numpy as np
from pytest import approx

from jaxsel.numerics.derivatives import derivatives_of
from jaxsel.optimize import (
    BarrierLimit,
    EqualityConstrained,
    Iterate,
    Maximize,
    Status,
    solve_on_host,
    solve_traced,
)

FREE, BOUND, MAXIMIZE = np.ones(2, bool), np.full(2, 1e7), Maximize(1e-14)


def evaluator(function, contrast=None):
    return lambda x: Iterate(
        x, derivatives_of(function, x), derivatives_of(contrast, x) if contrast else None
    )


def solve(problem, evaluate, starts, free=FREE):
    batched = jax.jit(jax.vmap(evaluate))

    def on_host(points, elements):
        found = jax.device_get(batched(np.resize(points, np.shape(starts))))
        return jax.tree.map(lambda leaf: leaf[: len(elements)], found)

    return solve_on_host(problem, on_host, np.array(starts, float), free, BOUND, 200)


def banana(x):
    return -100 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2


def bowl(x):
    return -0.5 * x @ x


def test_both_loops_follow_a_curved_valley_to_the_same_maximum():
    starts = np.array([[-1.2, 1.0], [3.0, -4.0], [1.0, 1.0]])
    traced = jax.vmap(lambda x: solve_traced(MAXIMIZE, evaluator(banana), x, FREE, BOUND, 200))
    for found in (solve(MAXIMIZE, evaluator(banana), starts), jax.jit(traced)(starts)):
        assert np.all(found.status == Status.CONVERGED)
        assert np.asarray(found.point) == approx(np.ones((3, 2)), abs=1e-6)


def test_a_saddle_is_left():
    found = solve(MAXIMIZE, evaluator(lambda x: x[0] ** 2 - x[0] ** 4 - x[1] ** 2), [[0, 0]])
    assert abs(found.point[0]) == approx([0.5**0.5, 0], abs=1e-6)


def test_a_fixed_coordinate_stays():
    found = solve(MAXIMIZE, evaluator(banana), [[2, 0]], free=np.array([False, True]))
    assert found.point[0] == approx([2, 4])


def test_one_bad_element_leaves_the_others_alone():
    found = solve(MAXIMIZE, evaluator(lambda x: jnp.log(x[0]) + bowl(x)), [[-1, 0], [5, 5]])
    assert found.status.tolist() == [Status.NOT_FINITE, Status.CONVERGED]
    assert found.point[1] == approx([1, 0], abs=1e-6)


def test_an_equality_meets_a_circle_or_says_that_it_cannot():
    problem = EqualityConstrained.of(np.array([4.0, -1.0]), 1.0, 1e-12, residual=3.0)
    evaluate = evaluator(lambda x: bowl(x - 1), lambda x: x @ x)
    found = solve(problem, evaluate, [[1, 0.5], [1, 0.5]])
    assert found.status.tolist() == [Status.CONVERGED, Status.UNATTAINABLE]
    assert found.next_point[0] == approx([2**0.5] * 2, abs=1e-6)


def test_a_barrier_solve_ends_on_the_edge_of_the_region_or_at_a_fold():
    # Over the disc of radius 2, the squared distance from (1, 0) runs from 0 to 9.
    problem = BarrierLimit(np.array([-1.0, 1.0]), -2.0, 2.0, 4.0, np.inf)
    evaluate = evaluator(bowl, lambda x: (x[0] - 1) ** 2 + x[1] ** 2)
    found = solve(problem, evaluate, [[0, 0.3], [0, 0.3]])
    assert found.status.tolist() == [Status.EDGE, Status.CONVERGED]
    assert found.optimum == approx([0, 9], abs=1e-6)
