"""The covariance of a group's effects, and the parameters that report it.

The effects are Λu, for standard normal u and a lower triangular Λ whose entries are coefficients
like any others. A variance of zero is then an ordinary point, and not one at infinity. The price is
that each column of Λ may change its sign.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from jaxsel.models.parameters import CORRELATION, POSITIVE, Parameters, ParameterValues, Role
from jaxsel.numerics.types import Array

# Added to a variance, it keeps the derivatives of its root finite at zero.
_LEAST_VARIANCE = 1e-120
# An imaginary step gives derivatives with no cancellation, however short it is.
_COMPLEX_STEP = 1e-150


@dataclass(frozen=True)
class Structure:
    """For each effect, the predictor that it moves, and its set of correlated effects."""

    targets: tuple[int, ...]
    sets: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.targets)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return [
            (j, i) for j, i in combinations(range(self.size), 2) if self.sets[i] == self.sets[j]
        ]

    @cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and column in Λ of each coefficient. The diagonal comes first."""
        columns, rows = np.array([*((k, k) for k in range(self.size)), *self.pairs]).T
        return rows, columns

    @property
    def n_coefficients(self) -> int:
        return self.size + len(self.pairs)

    @cached_property
    def placing(self) -> np.ndarray:
        """Gives Λ from its coefficients, which lie along the last axis."""
        placing = np.zeros((self.size, self.size, self.n_coefficients))
        placing[(*self.entries, np.arange(self.n_coefficients))] = 1.0
        return placing

    def factor(self, coefficients: Array) -> Array:
        """Λ, from a model's coefficients, of which its own are the last."""
        return (self.placing * coefficients[..., None, None, -self.n_coefficients :]).sum(-1)

    def reported(self, coefficients: Array, to_natural: Array) -> Array:
        """The standard deviations, and then the correlations."""
        xp, root = coefficients.__array_namespace__(), to_natural @ self.factor(coefficients)
        sd = xp.sqrt((root * root).sum(-1) + _LEAST_VARIANCE)
        unit = root / sd[..., None]
        correlations = [
            (unit[..., j, :] * unit[..., i, :]).sum(-1)[..., None] for j, i in self.pairs
        ]
        return xp.concatenate([sd, *correlations], axis=-1)


class Effects(NamedTuple):
    """A model's random terms, by row of its table.

    Attributes:
        design: (effects, rows), orthonormal within each set.
        to_natural: Gives the formula's effects from those of `design`.
        codes: Each row's group.
    """

    structure: Structure
    names: tuple[str, ...]
    design: np.ndarray
    to_natural: np.ndarray
    codes: np.ndarray


@dataclass(frozen=True)
class _Transform:
    inner: Callable[[Array, Any], Array]
    structure: Structure

    def __call__(self, coefficients: Array, constants: tuple[Any, Array]) -> Array:
        own = self.structure.reported(coefficients, constants[1])
        inner = self.inner(coefficients[: -len(own)], constants[0])
        return own.__array_namespace__().concatenate([inner, own])


@dataclass(frozen=True, eq=False)
class ParametersWithEffects(Parameters):
    """Those of an `inner` model, and then the standard deviations and correlations."""

    inner: Parameters
    structure: Structure

    @classmethod
    def of(cls, inner: Parameters, effects: Effects) -> Self:
        structure, names = effects.structure, effects.names
        own = [f"sd[{name}]" for name in names]
        own += [f"corr[{names[j]},{names[i]}]" for j, i in structure.pairs]
        role: Role = "dispersion"
        return cls(
            layout=(*inner.layout, *((name, ()) for name in own)),
            bounds=(*inner.bounds, *[POSITIVE] * len(names), *[CORRELATION] * len(structure.pairs)),
            roles=(*inner.roles, *[role] * len(own)),
            fixed=np.pad(inner.fixed, (0, len(own))),
            transform=_Transform(inner.transform, structure),
            constants=(inner.constants, effects.to_natural),
            inner=inner,
            structure=structure,
        )

    @property
    def to_natural(self) -> np.ndarray:
        return self.constants[1]

    def is_root(self, index: int) -> bool:
        return 0 <= index - len(self.inner.names) < self.structure.size

    def linear_form(self, index: int) -> np.ndarray | None:
        form = self.inner.linear_form(index) if index < len(self.inner.names) else None
        return None if form is None else np.pad(form, (0, self.structure.n_coefficients))

    def at(self, coefficients: Array) -> ParameterValues:
        count, coefficients = self.structure.n_coefficients, np.asarray(coefficients)
        values, inner = self.inner.at(coefficients[:-count])
        steps = coefficients[-count:] + 1j * _COMPLEX_STEP * np.eye(count)
        own = np.asarray(self.structure.reported(steps, self.to_natural))
        jacobian = np.pad(inner, (0, count))
        jacobian[-count:, -count:] = own.imag.T / _COMPLEX_STEP
        return ParameterValues(np.concatenate([values, own[0].real]), jacobian)

    def at_each(self, coefficients: Array) -> np.ndarray:
        inner = self.inner.at_each(coefficients[:, : -self.structure.n_coefficients])
        return np.hstack([inner, self.structure.reported(coefficients, self.to_natural)])
