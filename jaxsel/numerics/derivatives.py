"""A value with its first two derivatives, and the ways to get one."""

import operator
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.types import Array, ArrayLike

Values = TypeVar("Values")
Distinct: TypeAlias = tuple[Array, list[Array], list[Array]]


class Derivatives(NamedTuple):
    value: Array
    gradient: Array
    hessian: Array


def stored(values: Values) -> Values:
    """The same arrays, each computed once. XLA would repeat cheap steps for every use of them."""
    return jax.tree.map(jax.lax.optimization_barrier, values)


def stored_apart(values: Array, axes: int = 1) -> Array:
    """`stored` with more axes. A kernel may overwrite an input of its shape, and is then scalar."""
    return stored(values[(None,) * axes])[(0,) * axes]


def derivatives_of(function: Callable[[Array], Array], point: Array) -> Derivatives:
    """Those of a scalar function of a vector, from one pass through it."""

    def first_order(x: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(function)(x)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(first_order, has_aux=True)(point)
    return Derivatives(value, gradient, hessian)


def elementwise_derivatives(
    function: Callable[..., Array], arguments: Sequence[Array]
) -> Derivatives:
    """Those of each element of `function(*arguments)` in its own elements of the arguments.

    Derivatives lie along the leading axes. Scalar arguments stay scalar.
    """

    # The shifts are apart, since each slice of one vector would be a kernel of its own.
    def shifted(*shifts: Array) -> tuple[Array, Array]:
        value = function(*map(operator.add, arguments, shifts))
        return value, value

    def forward(inner: Callable[..., Any], shifts: tuple[Any, ...]) -> Any:
        def along(*tangents: Array) -> Any:
            return jax.jvp(inner, shifts, tangents, has_aux=True)[1:]

        return jax.vmap(along, out_axes=(0, None))(*np.eye(len(arguments)))

    def first_order(*shifts: Array) -> tuple[Array, tuple[Array, Array]]:
        gradient, value = forward(shifted, shifts)
        return gradient, (value, gradient)

    hessian, (value, gradient) = forward(first_order, tuple(np.zeros(len(arguments))))
    return Derivatives(value, gradient, hessian)


def distinct_derivatives(function: Callable[..., Array], point: Sequence[Array]) -> Distinct:
    """Elementwise: the value, the first derivatives, and the Hessian's upper triangle by rows."""
    value, gradient, hessian = elementwise_derivatives(function, point)
    pairs = combinations_with_replacement(range(len(point)), 2)
    return value, list(gradient), [hessian[pair] for pair in pairs]


def pairwise_derivatives(function: Callable[..., Array], point: Sequence[Array]) -> Distinct:
    """The same, one pair at a time, so that each skips the terms that its arguments do not enter.

    That repays the longer compilation only if most terms have few of the arguments.
    """

    def along(k: int, inner: Callable[..., Array]) -> Callable[..., Array]:
        def derivative(*at: Array) -> Array:
            varied = lambda x: inner(*at[:k], x, *at[k + 1 :])  # noqa: E731
            return jax.jvp(varied, (at[k],), (jnp.ones_like(at[k]),))[1]

        return derivative

    first = [along(k, function)(*point) for k in range(len(point))]
    pairs = combinations_with_replacement(range(len(point)), 2)
    return function(*point), first, [along(j, along(i, function))(*point) for i, j in pairs]


def places_of_pairs(count: int) -> np.ndarray:
    """Where each entry of a Hessian lies, in a stack of all that `distinct_derivatives` gives."""
    places = np.zeros((count, count), int)
    places[np.triu_indices(count)] = 1 + count + np.arange(count * (count + 1) // 2)
    return np.maximum(places, places.T)


def scalar_derivatives(function: Callable[[Array], Array], x: Array) -> Derivatives:
    """Elementwise, for a function of one argument, with no axes for the derivatives."""
    one = jnp.ones_like(x)
    (value, first), (_, second) = jax.jvp(lambda t: jax.jvp(function, (t,), (one,)), (x,), (one,))
    return Derivatives(value, first, second)


def with_known_derivatives(
    derivatives: Callable[..., Derivatives], arguments: Sequence[ArrayLike], *constants: Any
) -> Array:
    """The value of an elementwise `derivatives(*arguments, *constants)`, which autodiff reuses.

    Loops inside it run once, however often the value is differentiated. A third derivative is NaN
    rather than wrong.
    """

    @jax.custom_jvp
    def bundle(varied: Sequence[ArrayLike], held: Sequence[Any]) -> Derivatives:
        return stored(derivatives(*varied, *held))

    @bundle.defjvp
    def chain_rule(
        primals: Sequence[Any], tangents: Sequence[Any]
    ) -> tuple[Derivatives, Derivatives]:
        known = bundle(*primals)
        first: Any = sum(known.gradient[k] * tangent for k, tangent in enumerate(tangents[0]))
        second: Any = sum(known.hessian[k] * tangent for k, tangent in enumerate(tangents[0]))
        return known, Derivatives(first, second, jnp.full_like(known.hessian, jnp.nan) * first)

    return bundle(tuple(arguments), constants).value


def log_of(known: Derivatives) -> Derivatives:
    """Those of the logarithm, from elementwise derivatives."""
    gradient = known.gradient / known.value
    hessian = known.hessian / known.value - gradient[:, None] * gradient
    return Derivatives(jnp.log(known.value), gradient, hessian)


def difference_of(left: Derivatives, right: Derivatives) -> Derivatives:
    return Derivatives(*(a - b for a, b in zip(left, right, strict=True)))


def quotient_of(numerator: Derivatives, denominator: Derivatives) -> Derivatives:
    value = numerator.value / denominator.value
    gradient = (numerator.gradient - value * denominator.gradient) / denominator.value
    cross = gradient[:, None] * denominator.gradient
    hessian = numerator.hessian - value * denominator.hessian - cross - cross.T
    return Derivatives(value, gradient, hessian / denominator.value)
