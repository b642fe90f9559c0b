"""A fixed rule for the expectation of a smooth function of several standard normal variables."""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtri, roots_hermitenorm

from jaxsel.numerics.types import Array

# With fewer nodes than this along each axis, a product rule is no better than Sobol's points.
_FEWEST_NODES = 8


class Points(NamedTuple):
    nodes: Array  # (variables, points)
    weights: Array


@cache
def normal_points(variables: int, count: int) -> Points:
    """At most `count` points, which is a power of two. They are exact for any cubic."""
    if (size := round(count ** (1 / variables), 9) // 1) >= _FEWEST_NODES:
        nodes, weights = roots_hermitenorm(int(size))
        places = np.indices((len(nodes),) * variables).reshape(variables, -1)
        return Points(nodes[places], (weights / weights.sum())[places].prod(0))
    half = ndtri(scipy.stats.qmc.Sobol(variables, seed=1).random(count // 2)).T
    whitened = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return Points(np.hstack([whitened, -whitened]), np.full(count, 1 / count))
