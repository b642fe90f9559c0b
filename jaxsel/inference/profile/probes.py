"""Where a user's function bends, which its derivatives at the mode need not show.

Probes lie in the ellipsoid of a quadratic likelihood, and only the contrast is evaluated at them.
"""

from typing import NamedTuple

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.batching import take
from jaxsel.numerics.linalg import dot
from jaxsel.numerics.types import TINY, Array

# Each coefficient is moved alone, with the others following. Random rays move several together.
_RANDOM_RAYS = 8
# A probe costs a Hessian. So rays share about this many, with at most this many on each.
_PROBES = 200
_MOST_ON_A_RAY = 8


class Probes(NamedTuple):
    """Steps from a centre, and the contrast after each.

    Attributes:
        passed: How many standard errors out the probe before it on its ray lies.
        turn: The tangent of the angle by which the gradient has turned or, if larger, the share of
            the contrast's range that the gradients leave unexplained, as after a jump or a pole.
    """

    steps: np.ndarray
    values: np.ndarray
    passed: np.ndarray
    turn: np.ndarray


def probe(
    estimand: Estimand, space: SearchSpace, centre: Array, axes: Array, distance: float
) -> Probes:
    """Out to `distance` from `centre`. The columns of `axes` are one standard error long."""
    random = np.random.default_rng(0).normal(size=(_RANDOM_RAYS, axes.shape[1]))
    rays = np.r_[space.basis @ axes, random]
    rays = rays / (np.linalg.norm(rays, axis=1, keepdims=True) + TINY)
    rays = np.r_[rays, -rays] @ axes.T
    radii = np.linspace(0, distance, 1 + np.clip(_PROBES // len(rays), 1, _MOST_ON_A_RAY))
    steps = np.concatenate(radii[1:, None, None] * rays)
    found = estimand.derivatives(space, np.r_[centre[None], centre + steps])
    first, (values, gradients, _) = take(found, 0), take(found, slice(1, None))
    with np.errstate(all="ignore"):
        se = np.linalg.norm(first.gradient @ axes)
        normal, whitened = first.gradient @ axes / se, gradients @ axes
        along = whitened @ normal
        tangent = np.linalg.norm(whitened - along[:, None] * normal, axis=1) / np.maximum(along, 0)
        unexplained = values - first.value - dot(first.gradient + gradients, steps) / 2
        turn = np.maximum(tangent, np.abs(unexplained) / (se * distance))
    passed = np.repeat(radii[:-1], len(rays))
    return Probes(steps, np.asarray(values), passed, np.where(np.isnan(turn), np.inf, turn))
