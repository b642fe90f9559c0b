"""The linear predictors of a user's model, and their coefficients by name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from jaxsel.models.rowwise import OrthonormalDesign


def coefficient_names(designs: Mapping[str, OrthonormalDesign]) -> tuple[str, ...]:
    return tuple(f"{name}:{term}" for name, design in designs.items() for term in design.names)


def _set_apart(design: OrthonormalDesign, apart: np.ndarray) -> OrthonormalDesign:
    """The terms that are `apart` keep their own columns and places. The rest are orthonormal."""
    if not apart.any():
        return design
    factor = solve_triangular(design.to_natural, np.eye(len(apart)))
    to_natural = np.eye(len(apart))
    if not apart.all():
        triangle = np.linalg.qr(factor[:, ~apart], mode="r")
        to_natural[np.ix_(~apart, ~apart)] = solve_triangular(triangle, np.eye(len(triangle)))
    return OrthonormalDesign(design.names, (factor @ to_natural).T @ design.columns, to_natural)


@dataclass(frozen=True, eq=False)
class LinearPredictors:
    """A term that is `apart` has its natural value as its coefficient, so that it can be held."""

    designs: dict[str, OrthonormalDesign]
    apart: frozenset[str]
    weight: np.ndarray

    @classmethod
    def of(
        cls, designs: Mapping[str, OrthonormalDesign], apart: Collection[str], weight: np.ndarray
    ) -> Self:
        separated = {
            name: _set_apart(design, np.array([f"{name}:{term}" in apart for term in design.names]))
            for name, design in designs.items()
        }
        return cls(separated, frozenset(apart), weight)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return coefficient_names(self.designs)

    @cached_property
    def to_natural(self) -> np.ndarray:
        return block_diag(np.zeros((0, 0)), *(each.to_natural for each in self.designs.values()))

    def is_orthonormal(self, name: str) -> np.ndarray:
        """For each term of one predictor."""
        return np.array([f"{name}:{term}" not in self.apart for term in self.designs[name].names])

    def start(self, stated: Mapping[str, float]) -> np.ndarray:
        """Each predictor as near its `stated` level, or zero, as its stated coefficients allow."""
        parts = [np.zeros(0)]
        for name, design in self.designs.items():
            natural = np.array([stated.get(f"{name}:{term}", np.nan) for term in design.names])
            level = np.full(len(self.weight), stated.get(name, 0.0))
            is_open, inverse = np.isnan(natural), np.linalg.inv(design.to_natural)
            if is_open.all():
                parts.append(design.project(level, self.weight))
                continue
            start = inverse[:, ~is_open] @ natural[~is_open]
            directions = np.linalg.qr(inverse[:, is_open]).Q
            rest = design._replace(columns=directions.T @ design.columns)
            start = start + directions @ rest.project(level - start @ design.columns, self.weight)
            is_exact = ~self.is_orthonormal(name) & ~is_open
            parts.append(np.where(is_exact, natural, start))
        return np.concatenate(parts)
