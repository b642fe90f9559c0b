"""A value with its first two derivatives, and the ways to get one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

# NumPy on the host, JAX in compiled code: the solver runs on both.
Array: TypeAlias = Any


class Jet(NamedTuple):
    value: Array
    gradient: Array
    hessian: Array


def jet_of(function: Callable[[Array], Array], point: Array) -> Jet:
    """The jet of a scalar function of a vector, from one pass through it."""

    def gradient(x: Array) -> tuple[Array, tuple[Array, Array]]:
        value, slope = jax.value_and_grad(function)(x)
        return slope, (value, slope)

    hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(point)
    return Jet(value, slope, hessian)


def elementwise_jet(function: Callable[..., Array], arguments: Sequence[Array]) -> Jet:
    """The jet of each element of `function(*arguments)` in its own elements of the arguments.

    Derivatives lie along the leading axes. Scalar arguments stay scalar.
    """

    def shifted(shift: Array) -> tuple[Array, Array]:
        value = function(*(argument + shift[k] for k, argument in enumerate(arguments)))
        return value, value

    def forward(inner: Callable[[Array], Any], shift: Array) -> Any:
        def along(tangent: Array) -> Any:
            return jax.jvp(inner, (shift,), (tangent,), has_aux=True)[1:]

        return jax.vmap(along, out_axes=(0, None))(jnp.eye(len(arguments)))

    def gradient(shift: Array) -> tuple[Array, tuple[Array, Array]]:
        slope, value = forward(shifted, shift)
        return slope, (value, slope)

    hessian, (value, slope) = forward(gradient, jnp.zeros(len(arguments)))
    return Jet(value, slope, hessian)


def scalar_jet(function: Callable[[Array], Array], x: Array) -> Jet:
    """The elementwise jet of a function of one argument, with no axes for the derivatives."""
    one = jnp.ones_like(x)
    (value, first), (_, second) = jax.jvp(lambda t: jax.jvp(function, (t,), (one,)), (x,), (one,))
    return Jet(value, first, second)


def with_known_derivatives(
    jet: Callable[..., Jet], arguments: Sequence[Array], *constants: Any
) -> Array:
    """The value of an elementwise `jet(*arguments, *constants)`, whose derivatives autodiff reuses.

    Loops inside `jet` run once, however often the value is differentiated. A third derivative
    is NaN rather than wrong.
    """

    @jax.custom_jvp
    def bundle(varied: Sequence[Array], held: Sequence[Any]) -> Jet:
        return jet(*varied, *held)

    @bundle.defjvp
    def chain_rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Jet, Jet]:
        known = bundle(*primals)
        first = sum(known.gradient[k] * tangent for k, tangent in enumerate(tangents[0]))
        second = sum(known.hessian[k] * tangent for k, tangent in enumerate(tangents[0]))
        return known, Jet(first, second, jnp.full_like(known.hessian, jnp.nan) * first)

    return bundle(tuple(arguments), constants).value


def log_of(jet: Jet) -> Jet:
    """The jet of the logarithm of an elementwise jet."""
    slope = jet.gradient / jet.value
    return Jet(jnp.log(jet.value), slope, jet.hessian / jet.value - slope[:, None] * slope)


def dot(left: Array, right: Array) -> Array:
    return (left * right).sum(-1)


def apply(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]
