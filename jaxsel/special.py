"""Distribution functions for your own likelihood, with two derivatives in every argument.

They broadcast, and work under `jit`, `vmap`, and forward and reverse differentiation. A parameter
outside its range gives NaN, and so does a third derivative.
"""

import jax.numpy as jnp

from jaxsel.numerics.incomplete import beta_tail, gamma_tail, t_tail, tail_probability
from jaxsel.numerics.quadrature.bivariate import log_bivariate_cdf
from jaxsel.numerics.special import as_floats
from jaxsel.numerics.types import Array, ArrayLike

__all__ = ["beta_cdf", "bivariate_normal_cdf", "gamma_cdf", "t_cdf"]


def gamma_cdf(x: ArrayLike, shape: ArrayLike, *, upper: bool = False, log: bool = False) -> Array:
    """The gamma distribution function with scale one: the regularised incomplete gamma function.

    Args:
        x: The value, divided by the scale or times the rate.
        shape: The shape, above zero.
        upper: Give the probability above `x`, which stays accurate where 1 - cdf rounds to zero.
        log: Give the log of the probability, which stays finite far into a tail.

    Returns:
        The probability, in the arguments' broadcast shape.

    Raises:
        ValueError: If the arguments do not broadcast.

    Examples:
        >>> round(float(js.special.gamma_cdf(2.0, 1.0)), 6)
        0.864665
        >>> round(float(js.special.gamma_cdf(900.0, 1.0, upper=True, log=True)), 6)
        -900.0
    """
    return tail_probability(gamma_tail, x, shape, upper=upper, log=log)


def beta_cdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, *, upper: bool = False, log: bool = False
) -> Array:
    """The beta distribution function: the regularised incomplete beta function.

    Args:
        x: The value.
        a: The first shape, above zero. The mean is a / (a + b).
        b: The second shape, above zero.
        upper: Give the probability above `x`, which stays accurate where 1 - cdf rounds to zero.
        log: Give the log of the probability, which stays finite far into a tail.

    Returns:
        The probability, in the arguments' broadcast shape.

    Raises:
        ValueError: If the arguments do not broadcast.

    Examples:
        >>> round(float(js.special.beta_cdf(0.3, 2.0, 5.0)), 6)
        0.579825
    """
    return tail_probability(beta_tail, x, a, b, upper=upper, log=log)


def t_cdf(x: ArrayLike, df: ArrayLike, *, upper: bool = False, log: bool = False) -> Array:
    """Student's t distribution function.

    Args:
        x: The value, less the location and over the scale.
        df: The degrees of freedom, above zero. Infinity gives the normal distribution.
        upper: Give the probability above `x`, which stays accurate where 1 - cdf rounds to zero.
        log: Give the log of the probability, which stays finite far into a tail.

    Returns:
        The probability, in the arguments' broadcast shape.

    Raises:
        ValueError: If the arguments do not broadcast.

    Examples:
        >>> round(float(js.special.t_cdf(1.0, 1.0)), 6)
        0.75
    """
    return tail_probability(t_tail, x, df, upper=upper, log=log)


def bivariate_normal_cdf(x: ArrayLike, y: ArrayLike, rho: ArrayLike, *, log: bool = False) -> Array:
    """The probability that two standard normal variables are below `x` and `y`.

    Args:
        x: The first limit, which may be infinite.
        y: The second limit, which may be infinite.
        rho: The correlation, from -1 to 1. At either end its derivatives are given as zero.
        log: Give the log of the probability, which stays finite far into a tail.

    Returns:
        The probability, in the arguments' broadcast shape.

    Raises:
        ValueError: If the arguments do not broadcast.

    Examples:
        >>> round(float(js.special.bivariate_normal_cdf(0.0, 0.0, 0.5)), 6)
        0.333333
    """
    value = log_bivariate_cdf(*as_floats(x, y, rho))
    return value if log else jnp.exp(value)
