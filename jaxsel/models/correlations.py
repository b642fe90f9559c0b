"""The numbers that a model with normal errors reports beside its correlations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsel.models.parameters import CORRELATION, REAL, Elementwise, Parameters, Role
from jaxsel.numerics.types import Array


class Derived(NamedTuple):
    """rho times sigma, which multiplies the inverse Mills ratio; with no sigma, Kendall's tau."""

    name: str
    rho: str
    sigma: str | None = None


@dataclass(frozen=True)
class _WithDerived(Elementwise):
    """The last rows of the matrix repeat a correlation's. `sigmas` has a position for each."""

    sigmas: tuple[int | None, ...]

    def _finished(self, values: Array, library: Any) -> Array:
        first = len(self.bounds) - len(self.sigmas)
        derived = [
            2 / math.pi * library.arcsin(values[..., k])
            if sigma is None
            else values[..., k] * values[..., sigma]
            for k, sigma in enumerate(self.sigmas, first)
        ]
        return library.concatenate([values[..., :first], library.stack(derived, -1)], -1)

    def __call__(self, coefficients: Array, matrix: Array) -> Array:
        return self._finished(super().__call__(coefficients, matrix), jnp)

    def on_host(self, coefficients: Array, matrix: Array) -> np.ndarray:
        return np.asarray(self._finished(super().on_host(coefficients, matrix), np))

    @np.errstate(all="ignore")
    def jacobian(self, coefficients: Array, matrix: Array) -> np.ndarray:
        values, rows = super().on_host(coefficients, matrix), super().jacobian(coefficients, matrix)
        for k, sigma in enumerate(self.sigmas, len(values) - len(self.sigmas)):
            if sigma is None:
                rows[k] *= 2 / math.pi * np.cosh(matrix[k] @ coefficients)
            else:
                rows[k] = rows[k] * values[sigma] + values[k] * rows[sigma]
        return rows


def with_derived(parameters: Parameters, derived: Sequence[Derived], held: Any) -> Parameters:
    """Of elementwise `parameters`. `held` has each one's correlation, or is None if it is free."""
    place, own = parameters.names.index, parameters.transform
    assert isinstance(own, Elementwise)
    rhos = [place(each.rho) for each in derived]
    sigmas = tuple(None if each.sigma is None else place(each.sigma) for each in derived)
    is_tau = np.array([sigma is None for sigma in sigmas])
    role: Role = "derived"
    return replace(
        parameters,
        layout=(*parameters.layout, *((each.name, ()) for each in derived)),
        bounds=(*parameters.bounds, *(CORRELATION if each else REAL for each in is_tau)),
        roles=(*parameters.roles, *[role] * len(derived)),
        fixed=np.append(parameters.fixed, parameters.fixed[rhos] & (is_tau | (held == 0))),
        transform=_WithDerived(
            (*own.bounds, *(CORRELATION for _ in derived)), sigmas, ordered=own.ordered
        ),
        constants=np.concatenate([parameters.constants, parameters.constants[rhos]]),
    )
