"""The parameter of Frank's copula that gives a Kendall's tau."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, legendre

from jaxsel.numerics.derivatives import Derivatives, with_known_derivatives
from jaxsel.numerics.types import Array

# θ (1 - τ²) / τ falls smoothly from 9 to 8, and a series of this degree has it to about 1e-12.
_DEGREE = 95
_NODES = 96
# Past this, t / expm1(t) adds nothing to its integral.
_DEBYE_REACH = 45.0
# Each step of the iteration gains most of a digit.
_STEPS = 40


def _tau(theta: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """4 / θ² times the integral up to θ of (t / 2) coth(t / 2) - 1, which does not cancel."""
    end = np.minimum(theta, _DEBYE_REACH)
    half = np.outer(end, (nodes + 1) / 4)
    near = (half / np.tanh(half) - 1) @ weights * end / 2
    return 4 * (near + (theta - end) * ((theta + end) / 4 - 1)) / theta**2


@cache
def _series() -> np.ndarray:
    """Chebyshev coefficients of θ (1 - τ²) / τ, and of its two derivatives."""
    rule = legendre.leggauss(_NODES)

    def ratio(tau: np.ndarray) -> np.ndarray:
        size = np.abs(tau)
        unit, found = size / (1 - size**2), np.full(len(tau), 8.5)
        for _ in range(_STEPS):
            reached = _tau(found * unit, *rule)
            found *= unit * (1 - reached**2) / reached
        return found

    series = Chebyshev.interpolate(ratio, _DEGREE)
    return np.array([np.pad(series.deriv(order).coef, (0, order)) for order in range(3)])


def _ratio(tau: Array) -> Derivatives:
    value, first, second = _series() @ jnp.cos(np.arange(_DEGREE + 1) * jnp.arccos(tau))
    return Derivatives(value, first[None], second[None, None])


def frank_parameter(atanh_tau: Array) -> Array:
    """θ, for one value of atanh(tau)."""
    ratio = with_known_derivatives(_ratio, (jnp.tanh(atanh_tau),))
    return ratio * jnp.sinh(2 * atanh_tau) / 2
