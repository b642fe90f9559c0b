"""The solver and the profile as pure functions, for use under your own `jit` and `vmap`.

They are local: each follows one solve from where you start it, and looks for no other mode.
`loglik` and `g` take a flat vector of unconstrained parameters and return one number. Failure is a
status in the result, never an exception.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxsel.inference.profile import traced
from jaxsel.inference.profile.traced import Function
from jaxsel.inference.profile.traced import Maximum as Solution
from jaxsel.numerics.batching import require_float64
from jaxsel.numerics.types import Array, ArrayLike
from jaxsel.optimize import Status

__all__ = ["Limits", "Solution", "Status", "constrained", "maximize", "profile_limits"]


class Limits(NamedTuple):
    """Profile limits, NaN where the search failed, and the `Status` of each.

    `trusted` is whether the likelihood and the contrast are so regular out to both limits that,
    short of another mode or a kink, they are the whole set. If not, `js.fit` searches for the rest.
    """

    lower: Array
    upper: Array
    status: Array
    trusted: Array


def maximize(loglik: Function, start: Array) -> Solution:
    """Maximise by Newton's method, with exact Hessians and a trust region.

    Args:
        loglik: The log-likelihood.
        start: Where to start.

    Returns:
        `params`, `loglik` and `hessian` at the maximum, and a `status`.

    Raises:
        RuntimeError: If JAX's float64 has been turned off.

    Examples:
        >>> top = js.pure.maximize(lambda x: 7 * x[0] - jnp.exp(x[0]), jnp.zeros(1))
        >>> round(float(jnp.exp(top.params[0])), 6), js.pure.Status(top.status).name
        (7.0, 'CONVERGED')
    """
    require_float64()
    return traced.maximize(loglik, jnp.asarray(start, float))


def constrained(loglik: Function, g: Function, d: ArrayLike, top: Solution) -> Solution:
    """Maximise with a contrast held at a value.

    Args:
        loglik: The log-likelihood.
        g: The contrast.
        d: Its value.
        top: The result of `maximize`, from which the solve starts.

    Returns:
        As `maximize` does.

    Examples:
        >>> loglik = lambda x: -(x**2).sum() / 2
        >>> top = js.pure.maximize(loglik, jnp.ones(2))
        >>> round(float(js.pure.constrained(loglik, jnp.sum, 2.0, top).loglik), 6)
        -1.0
    """
    return traced.constrained(loglik, g, d, top)


def profile_limits(loglik: Function, g: Function, top: Solution, level: ArrayLike = 0.95) -> Limits:
    """The ends of the piece of the χ² confidence set that holds the maximum.

    Args:
        loglik: The log-likelihood.
        g: The contrast.
        top: The result of `maximize`.
        level: The confidence level.

    Returns:
        `lower`, `upper`, the `status` of each, and whether they are `trusted` to be the whole set.

    Examples:
        >>> loglik = lambda x: 7 * x[0] - jnp.exp(x[0])
        >>> top = js.pure.maximize(loglik, jnp.zeros(1))
        >>> round(float(js.pure.profile_limits(loglik, lambda x: jnp.exp(x[0]), top).upper), 2)
        13.54
    """
    (lower, upper), status, trusted = traced.limits(loglik, g, top, level)
    return Limits(lower, upper, status, jnp.all(trusted))
