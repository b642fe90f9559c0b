"""Plain Newton steps on problems with known answers, through both of their loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy.optimize import brentq

from jaxsel.numerics.derivatives import derivatives_of
from jaxsel.optimize import (
    Iterate,
    LocalProblem,
    Status,
    is_definite,
    newton_on_host,
    newton_traced,
)

COUNTS, BOUND = np.array([30.0, 12.0]), np.full(2, 1e7)


def poisson(x):
    return COUNTS @ x - jnp.exp(x).sum()


def total(x):
    return jnp.exp(x).sum()


@pytest.fixture(params=["host", "traced"])
def solve(request):
    def solve(problem, function, starts, contrast=total, free=(True, True)):
        def evaluate(x):
            return Iterate(x, derivatives_of(function, x), derivatives_of(contrast, x))

        starts = np.array(starts, float)
        problem, free = problem.for_each(len(starts)), np.tile(free, (len(starts), 1))
        if request.param == "traced":
            traced = jax.vmap(lambda *one: newton_traced(one[0], evaluate, *one[1:], BOUND))
            return jax.device_get(jax.jit(traced)(problem, starts, free)).solution(free)
        batched = jax.jit(jax.vmap(evaluate))

        def on_host(points, elements):
            found = jax.device_get(batched(np.resize(points, starts.shape)))
            return jax.tree.map(lambda leaf: leaf[: len(elements)], found)

        return newton_on_host(problem, on_host, starts, free, BOUND).solution(free)

    return solve


def test_one_batch_holds_a_maximum_a_constrained_fit_and_both_limits(solve):
    # The total of two Poisson counts is Poisson, and splits in their proportions.
    top, se = float(poisson(np.log(COUNTS))), 42**0.5

    def drop(mean):
        return mean - 42 - 42 * np.log(mean / 42)

    problem = LocalProblem(
        1e-12,
        scale=np.array([np.inf, se, se, se]),
        multiplier=np.array([0, 1, -2, 2]) / se,
        target=50.0,
        sign=np.array([0, 0, -1, 1]),
        loglik_threshold=top - 2,
    )
    found = solve(problem, poisson, np.log(COUNTS) + np.c_[[0.3, 0.1, -0.3, 0.3]])
    limits = [brentq(lambda mean: drop(mean) - 2, 42, far) for far in (10, 100)]
    assert found.converged.all()
    assert found.optimum == approx([top, top - drop(50), *limits], abs=1e-9)
    assert np.exp(found.next_point[:2]) == approx(np.outer([1, 50 / 42], COUNTS))


def test_a_fixed_coordinate_stays(solve):
    problem = LocalProblem(1e-12, scale=3.0, target=40.0)
    found = solve(problem, poisson, [np.log([25.0, 12.0])], free=(False, True))
    assert np.exp(found.next_point[0]) == approx([25, 15])


def test_anything_but_a_strict_finite_maximum_stalls(solve):
    # By the second coordinate: a bowl, a saddle, a ridge, a maximum at infinity, and NaN.
    def function(x):
        shapes = [-(x[0] ** 2), x[0] ** 2, 0 * x[0], -jnp.exp(x[0])]
        return jnp.stack(shapes)[x[1].astype(int) % 4] + jnp.where(x[1] > 3, jnp.nan, 0)

    starts = np.c_[np.full(5, -3.0), np.arange(5)]
    found = solve(LocalProblem(1e-4), function, starts, free=(True, False))
    assert found.status.tolist() == [Status.CONVERGED, *[Status.STALLED] * 3, Status.NOT_FINITE]
    assert np.isnan(found.optimum[1:]).all()


def test_definiteness_agrees_with_the_eigenvalues():
    factors = np.random.default_rng(0).normal(size=(100, 4, 4))
    matrices, free = factors @ factors.mT - 0.2 * np.eye(4), np.array([True, False, True, True])
    expected = np.linalg.eigvalsh(matrices[:, free][:, :, free])[:, 0] > 0
    assert 20 < expected.sum() < 80
    for each in (matrices, jnp.asarray(matrices)):
        assert np.array_equal(is_definite(each, free), expected)
