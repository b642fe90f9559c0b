"""The normal quantile of a probability that is given by its logarithm."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import Derivatives, scalar_derivatives, with_known_derivatives
from jaxsel.numerics.special import log_ndtr, polynomial
from jaxsel.numerics.types import Array

# Hastings' rational approximation, which is within 4.5e-4 of a lower quantile.
_NUMERATOR = np.array([2.515517, 0.802853, 0.010328])
_DENOMINATOR = np.array([1.0, 1.432788, 0.189269, 0.001308])


@jax.jit
def _derivatives(log_p: Array) -> Derivatives:
    root = jnp.sqrt(-2 * log_p)
    x = polynomial(_NUMERATOR, root) / polynomial(_DENOMINATOR, root) - root
    # One of Halley's steps leaves 1e-11, and one of Newton's then only rounding error.
    value, slope, curvature = scalar_derivatives(log_ndtr, x)
    step = (log_p - value) / slope
    x += step / (1 + step * curvature / (2 * slope))
    value, slope, curvature = scalar_derivatives(log_ndtr, x)
    rate = 1 / slope
    return Derivatives(x + (log_p - value) * rate, rate[None], (-curvature * rate**3)[None, None])


def ndtri_exp(log_p: Array) -> Array:
    """The x with log Φ(x) = `log_p`, for a probability up to a half, however small it is."""
    return with_known_derivatives(_derivatives, (log_p,))
