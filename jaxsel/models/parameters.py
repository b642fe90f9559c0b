"""The parameters that users see, as a function of a model's coefficients."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, suggestion
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.special import expit
from jaxsel.numerics.types import Array

Layout: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
Bounds: TypeAlias = tuple[float, float]
# A derived parameter is a function of the others, and comes after them.
Role: TypeAlias = Literal["coefficient", "dispersion", "sensitivity", "derived", "other"]

REAL: Bounds = (-math.inf, math.inf)
POSITIVE: Bounds = (0.0, math.inf)
UNIT: Bounds = (0.0, 1.0)
CORRELATION: Bounds = (-1.0, 1.0)
# Batches are padded to a power of two from here up, which keeps the compiled shapes few.
_LEAST_BATCH = 64


class Parameter(NamedTuple):
    """With a `side`, it is above the one before it (1) or below the one after it (-1).

    Its linear form is then the log of the gap between them.
    """

    name: str
    bounds: Bounds = REAL
    role: Role = "coefficient"
    side: int = 0


class Named(dict[str, Any]):
    """Parameters by name, with a helpful error for a misspelt one."""

    def __missing__(self, name: str) -> Any:
        raise DataError(f"There is no parameter {name!r}. {suggestion(name, self)}")


def flat_names(layout: Layout) -> tuple[str, ...]:
    return tuple(
        f"{name}[{','.join(map(str, index))}]" if shape else name
        for name, shape in layout
        for index in product(*map(range, shape))
    )


def unflatten(layout: Layout, vector: Array) -> Named:
    named, position = Named(), 0
    for name, shape in layout:
        size = math.prod(shape)
        named[name] = vector[position : position + size].reshape(shape)
        position += size
    return named


class ParameterValues(NamedTuple):
    values: np.ndarray
    jacobian: np.ndarray  # in the coefficients


class _Map(NamedTuple):
    """From the real line into some bounds. `slope` is its derivative, on the host."""

    traced: Callable[..., Array]
    on_host: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]


def _host_expit(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


_MAPS = {
    POSITIVE: _Map(jnp.exp, np.exp, np.exp),
    UNIT: _Map(expit, _host_expit, lambda x: _host_expit(x) * _host_expit(-x)),
    CORRELATION: _Map(jnp.tanh, np.tanh, lambda x: np.cosh(x) ** -2),
}


@dataclass(frozen=True)
class Elementwise:
    """Each parameter is a linear form in the coefficients, mapped into its bounds.

    `ordered` has the position and side of each `Parameter` that has one, after its neighbour's.
    """

    bounds: tuple[Bounds, ...]
    ordered: tuple[tuple[int, int], ...] = field(default=(), kw_only=True)

    def _maps(self) -> Iterator[tuple[np.ndarray, _Map]]:
        for bounds, mapping in _MAPS.items():
            if bounds in self.bounds:
                yield np.array([each == bounds for each in self.bounds]), mapping

    def __call__(self, coefficients: Array, matrix: Array) -> Array:
        values = linear = matrix @ coefficients
        for chosen, mapping in self._maps():
            values = jnp.where(chosen, mapping.traced(jnp.where(chosen, linear, 0.0)), values)
        for k, side in self.ordered:
            values = jnp.asarray(values).at[k].set(values[k - side] + side * jnp.exp(linear[k]))
        return values

    @np.errstate(all="ignore")
    def on_host(self, coefficients: Array, matrix: Array) -> np.ndarray:
        """The values, at one point or a batch, with nothing to compile."""
        values = np.asarray(coefficients) @ np.asarray(matrix).T
        for chosen, mapping in self._maps():
            values[..., chosen] = mapping.on_host(values[..., chosen])
        for k, side in self.ordered:
            values[..., k] = values[..., k - side] + side * np.exp(values[..., k])
        return values

    @np.errstate(all="ignore")
    def jacobian(self, coefficients: Array, matrix: Array) -> np.ndarray:
        rows = np.array(matrix)
        for chosen, mapping in self._maps():
            rows[chosen] *= mapping.slope(rows[chosen] @ np.asarray(coefficients))[:, None]
        for k, side in self.ordered:
            rows[k] = rows[k - side] + side * np.exp(rows[k] @ np.asarray(coefficients)) * rows[k]
        return rows


@compiled(1)
def _with_jacobian(transform: Callable[..., Array], coefficients: Array, constants: Any) -> Any:
    return jax.jacfwd(lambda c: (transform(c, constants),) * 2, has_aux=True)(coefficients)


@compiled(1)
def _at_each(transform: Callable[..., Array], coefficients: Array, constants: Any) -> Array:
    return jax.vmap(transform, (0, None))(coefficients, constants)


@dataclass(frozen=True, eq=False)
class Parameters:
    """`transform(coefficients, constants)` gives their values, and is hashable."""

    layout: Layout
    bounds: tuple[Bounds, ...]
    roles: tuple[Role, ...]
    fixed: np.ndarray
    transform: Callable[[Array, Any], Array]
    constants: Any

    def __post_init__(self) -> None:
        names = self.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise DataError(f"Two parameters would be named {twice!r}. Rename that column.")

    @classmethod
    def elementwise(
        cls, listed: Sequence[Parameter], matrix: np.ndarray, fixed: np.ndarray
    ) -> Self:
        names, bounds, roles, sides = zip(*listed, strict=True)
        sided = [(k, side) for k, side in enumerate(sides) if side]
        ordered = tuple(sorted(sided, key=math.prod))
        layout = tuple((name, ()) for name in names)
        return cls(layout, bounds, roles, fixed, Elementwise(bounds, ordered=ordered), matrix)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return flat_names(self.layout)

    def with_role(self, role: Role) -> np.ndarray:
        return np.array([each == role for each in self.roles])

    def is_root(self, index: int) -> bool:
        """Whether a parameter has a kink at zero, where its square is smooth."""
        return False

    def linear_form(self, index: int) -> np.ndarray | None:
        """The weights on the coefficients that give a parameter, if it is known to be linear."""
        transform = self.transform
        if not isinstance(transform, Elementwise) or index in dict(transform.ordered):
            return None
        return self.constants[index] if transform.bounds[index] == REAL else None

    def at(self, coefficients: Array) -> ParameterValues:
        if isinstance(self.transform, Elementwise):
            values = self.transform.on_host(coefficients, self.constants)
            return ParameterValues(values, self.transform.jacobian(coefficients, self.constants))
        jacobian, values = _with_jacobian(self.transform, coefficients, self.constants)
        return ParameterValues(np.array(values), np.array(jacobian))

    def at_each(self, coefficients: Array) -> np.ndarray:
        if isinstance(self.transform, Elementwise):
            return self.transform.on_host(coefficients, self.constants)
        size = max(_LEAST_BATCH, 1 << (len(coefficients) - 1).bit_length())
        padded = np.resize(coefficients, (size, coefficients.shape[1]))
        return np.asarray(_at_each(self.transform, padded, self.constants))[: len(coefficients)]
