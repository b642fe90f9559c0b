"""Minimise a function with kinks, at which Newton's method stalls.

BFGS with a weak Wolfe line search learns a kink as a very large curvature, and so follows it
(Lewis and Overton, "Nonsmooth optimization via quasi-Newton methods", 2013). It runs on the host.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from jaxsel.numerics.types import TINY, Array

ValueAndGradient: TypeAlias = Callable[[np.ndarray], tuple[float, np.ndarray]]

# The weak Wolfe conditions: the shares of the first slope that a step must gain, and must lose.
_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.5
# This many bisections reach rounding error.
_LINE_TRIES = 50
# Convergence is linear, at a rate that falls with the number of coordinates.
_STEPS_PER_COORDINATE = 100
# The first step is no longer than this, so that it stays on the start's branch.
_FIRST_STEP = 0.01
# At a minimum, the gradients' directions at points this near have a weighted mean this small.
_NEARBY = 1e-5
_STATIONARY = 3e-3
# Rounding spoils the curvature that has been learnt, so a descent that stops short begins afresh.
_MOST_DESCENTS = 3


class _Point(NamedTuple):
    at: np.ndarray
    value: float
    gradient: np.ndarray


def _line_search(visit: Callable[[np.ndarray], _Point], here: _Point, step: Array) -> _Point | None:
    slope, short, long, share = here.gradient @ step, 0.0, np.inf, 1.0
    for _ in range(_LINE_TRIES):
        trial = visit(here.at + share * step)
        if not trial.value < here.value + _SUFFICIENT_DECREASE * share * slope:
            long = share
        elif not trial.gradient @ step > _CURVATURE * slope:
            short = share
        else:
            return trial
        share = (short + long) / 2 if long < np.inf else 2 * short
    return None


def _descend(visit: Callable[[np.ndarray], _Point], here: _Point) -> _Point:
    identity = np.eye(len(here.at))
    inverse = identity * _FIRST_STEP / (1 + np.linalg.norm(here.gradient))
    for _ in range(_STEPS_PER_COORDINATE * len(here.at)):
        if (reached := _line_search(visit, here, -inverse @ here.gradient)) is None:
            break
        step, change = reached.at - here.at, reached.gradient - here.gradient
        projection = identity - np.outer(step, change) / (step @ change)
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
        here = reached
    return here


def _is_stationary(here: _Point, visited: list[_Point]) -> bool:
    """Whether zero is in the convex hull of the gradients nearby: Clarke's condition."""
    near = np.array([p.gradient for p in visited if np.abs(p.at - here.at).max() < _NEARBY])
    near = near[np.isfinite(near).all(1)]
    if not len(near):
        return False
    near = near / (np.linalg.norm(near, axis=1, keepdims=True) + TINY)
    wanted = np.r_[np.zeros(len(here.at)), 1.0]
    try:
        _, distance = scipy.optimize.nnls(np.r_[near.T, np.ones((1, len(near)))], wanted)
        return bool(distance < _STATIONARY)
    except RuntimeError:  # its own limit on iterations
        return False


def minimize_nonsmooth(function: ValueAndGradient, start: Array) -> np.ndarray | None:
    """A local minimum, or None. A unit step should change `function` by a few units."""
    visited: list[_Point] = []

    def visit(at: np.ndarray) -> _Point:
        visited.append(_Point(at, *function(at)))
        return visited[-1]

    with np.errstate(all="ignore"):
        here = visit(np.asarray(start))
        for _ in range(_MOST_DESCENTS):
            here = _descend(visit, here)
            if _is_stationary(here, visited):
                return here.at
    return None
