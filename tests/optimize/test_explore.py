"""Climbs in search of another maximum: what they skip, and what they must not."""

import numpy as np
from pytest import approx

from jaxsel.numerics.derivatives import Derivatives
from jaxsel.optimize import Explore, Iterate, Maximize, Status, solve_on_host


def climb(problem, parts, starts):
    """On a function of one number. It gives the solutions and the number of evaluations."""
    seen = []

    def evaluate(points, _):
        seen.extend(points)
        value, slope, curvature = parts(points[:, 0])
        return Iterate(points, Derivatives(value, slope[:, None], curvature[:, None, None]))

    starts = np.reshape(starts, (-1, 1)).astype(float)
    found = solve_on_host(problem, evaluate, starts, np.ones(1, bool), np.full(1, 1e7), 300)
    return found, len(seen)


def beside(point, information, height, count=1, **options):
    known = np.full((count, 1), float(point)), np.full((count, 1, 1), float(information))
    return Explore(1e-12, *known, height, **options)


def plateau(x):
    return -np.exp(-x), np.exp(-x), -np.exp(-x)


def wells(x):
    """Maxima at -1 and 1, both of height zero and information 80."""
    return -10 * (x**2 - 1) ** 2, -40 * x * (x**2 - 1), 40 - 120 * x**2


def test_a_wall_and_a_plateau_take_under_half_the_steps():
    (found, steps), (plain, plain_steps) = (
        climb(problem, plateau, [-20]) for problem in (beside(0, 0, -np.inf), Maximize(1e-12))
    )
    assert found.converged and found.optimum == approx(plain.optimum, abs=1e-11)
    assert steps < plain_steps / 2


def test_only_the_climbs_that_return_are_abandoned():
    starts = np.random.default_rng(0).uniform(-6, 6, 200)
    found, _ = climb(beside(1, 80, 0.0, len(starts)), wells, starts)
    returns = found.status == Status.NEEDLESS
    assert 50 < returns.sum() < 150 and found.next_point[returns] == approx(1, abs=0.2)
    assert found.converged[~returns].all() and found.point[~returns] == approx(-1, abs=1e-6)


def test_a_refit_leaves_a_plateau_only_if_it_is_tied():
    heights = np.array([0.0, 30.0, 5.0, -5.0])
    found, _ = climb(beside(-50, 1, heights, 4, is_refit=True), plateau, np.zeros(4))
    assert found.status.tolist() == [Status.NEEDLESS] + [Status.CONVERGED] * 3
    assert climb(beside(-50, 1, heights, 4), plateau, np.zeros(4))[0].converged.all()
