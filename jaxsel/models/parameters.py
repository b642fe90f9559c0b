"""The parameters that users see, as a function of a model's coefficients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, suggestion
from jaxsel.numerics.jets import Array
from jaxsel.numerics.special import expit

Layout: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
Range: TypeAlias = tuple[float, float]

REAL, POSITIVE, UNIT, CORRELATION = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0), (-1.0, 1.0)


class Named(dict[str, Any]):
    """Parameters by name, with a helpful error for a misspelt one."""

    def __missing__(self, name: str) -> Any:
        raise DataError(f"There is no parameter {name!r}. {suggestion(name, self)}")


def flat_names(layout: Layout) -> tuple[str, ...]:
    return tuple(
        f"{name}[{','.join(map(str, index))}]" if shape else name
        for name, shape in layout
        for index in np.ndindex(shape)
    )


def unflatten(layout: Layout, vector: Array) -> Named:
    named, position = Named(), 0
    for name, shape in layout:
        size = math.prod(shape)
        named[name] = vector[position : position + size].reshape(shape)
        position += size
    return named


@dataclass(frozen=True)
class Elementwise:
    """Each parameter is a linear form in the coefficients, mapped onto its range."""

    ranges: tuple[Range, ...]

    def __call__(self, coefficients: Array, matrix: Array) -> Array:
        values = linear = matrix @ coefficients
        for bounds, transform in {POSITIVE: jnp.exp, UNIT: expit, CORRELATION: jnp.tanh}.items():
            chosen = np.array([each == bounds for each in self.ranges])
            if chosen.any():
                values = jnp.where(chosen, transform(jnp.where(chosen, linear, 0.0)), values)
        return values


@partial(jax.jit, static_argnums=0)
def _with_jacobian(function: Callable[..., Array], coefficients: Array, constants: Any) -> Any:
    return jax.jacfwd(lambda c: (function(c, constants),) * 2, has_aux=True)(coefficients)


@partial(jax.jit, static_argnums=0)
def _at_each(function: Callable[..., Array], coefficients: Array, constants: Any) -> Array:
    return jax.vmap(function, (0, None))(coefficients, constants)


@dataclass(frozen=True, eq=False)
class Parameters:
    layout: Layout
    ranges: tuple[Range, ...]
    fixed: Array
    function: Callable[[Array, Any], Array]  # hashable; of the coefficients and the constants
    constants: Any
    derived: int = 0  # how many of the last ones are functions of the others

    def __post_init__(self) -> None:
        names = self.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise DataError(f"Two parameters would be named {twice!r}. Rename that column.")

    @classmethod
    def linear(cls, ranges: list[tuple[str, Range]], matrix: Array, fixed: Array) -> "Parameters":
        bounds = tuple(bound for _, bound in ranges)
        return cls(
            tuple((name, ()) for name, _ in ranges), bounds, fixed, Elementwise(bounds), matrix
        )

    @property
    def names(self) -> tuple[str, ...]:
        return flat_names(self.layout)

    def at(self, coefficients: Array) -> tuple[Array, Array]:
        """The parameters, and their Jacobian in the coefficients."""
        jacobian, values = _with_jacobian(self.function, coefficients, self.constants)
        return np.array(values), np.array(jacobian)

    def at_each(self, coefficients: Array) -> Array:
        # A power of two keeps the number of compiled shapes small.
        size = max(64, 1 << (len(coefficients) - 1).bit_length())
        padded = np.resize(coefficients, (size, coefficients.shape[1]))
        return np.asarray(_at_each(self.function, padded, self.constants))[: len(coefficients)]
