"""The standard deviations and correlations that users see in place of θ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsel.models.parameters import POSITIVE, Parameter, Parameters, ParameterValues
from jaxsel.models.repeated.determinacy import Labels
from jaxsel.models.repeated.matrices import block_diagonal, diagonal, flat, namespace
from jaxsel.models.repeated.structures import Structure
from jaxsel.numerics.types import Array


@dataclass(frozen=True)
class Layout:
    """The coefficients are β, then each group's θ, and then any others."""

    columns: int
    structure: Structure
    groups: int

    @property
    def thetas(self) -> slice:
        return slice(self.columns, self.columns + self.groups * self.structure.size)

    def theta(self, coefficients: Array) -> Array:
        """As (..., groups, parameters)."""
        return coefficients[..., self.thetas].reshape(*coefficients.shape[:-1], self.groups, -1)

    def matrices(self, coefficients: Array) -> Array:
        return self.structure.matrix(self.theta(coefficients))


@dataclass(frozen=True)
class MeansAndLogSds:
    """β, and the log standard deviation at each visit of each group."""

    layout: Layout

    def __call__(self, coefficients: Array, constants: tuple[()]) -> Array:
        xp, variances = namespace(coefficients), diagonal(self.layout.matrices(coefficients))
        return xp.concatenate([coefficients[: self.layout.columns], xp.log(variances).ravel() / 2])


@dataclass(frozen=True)
class _Reported:
    """The other parameters are linear in the coefficients."""

    layout: Layout

    def of_matrices(self, matrices: Array) -> Array:
        structure, xp = self.layout.structure, namespace(matrices)
        sds, (later, earlier) = xp.sqrt(diagonal(matrices)), structure.pairs
        correlations = matrices[..., later, earlier] / (sds[..., later] * sds[..., earlier])
        return xp.concatenate([sds[..., : structure.variances], correlations], -1)

    def __call__(self, coefficients: Array, matrix: Array) -> Array:
        linear, thetas = coefficients @ matrix.T, self.layout.thetas
        own = flat(self.of_matrices(self.layout.matrices(coefficients)))
        parts = [linear[..., : thetas.start], own, linear[..., thetas.stop :]]
        return namespace(linear).concatenate(parts, -1)

    def slopes(self, coefficients: np.ndarray) -> np.ndarray:
        """Those of the standard deviations and correlations in θ."""
        structure = self.layout.structure
        matrices, slopes, _ = structure.at(self.layout.theta(coefficients))
        variances, (later, earlier) = diagonal(matrices)[:, None], structure.pairs
        of_log_sds, values = diagonal(slopes) / (2 * variances), self.of_matrices(matrices)[:, None]
        direct = slopes[..., later, earlier] / np.sqrt(
            variances[..., later] * variances[..., earlier]
        )
        count = structure.variances
        by_scale = values[..., count:] * (of_log_sds[..., later] + of_log_sds[..., earlier])
        found = np.concatenate(
            [(values[..., :count] * of_log_sds[..., :count]), direct - by_scale], -1
        )
        return np.asarray(block_diagonal(found.mT))


@dataclass(frozen=True, eq=False)
class _HostParameters(Parameters):
    """They have closed forms, so nothing is compiled."""

    transform: _Reported

    def linear_form(self, index: int) -> np.ndarray | None:
        return None if self.roles[index] == "dispersion" else self.constants[index]

    @np.errstate(all="ignore")
    def at(self, coefficients: Array) -> ParameterValues:
        coefficients, thetas = np.asarray(coefficients), self.transform.layout.thetas
        jacobian = np.array(self.constants)
        jacobian[thetas, thetas] = self.transform.slopes(coefficients)
        return ParameterValues(self.at_each(coefficients), jacobian)

    @np.errstate(all="ignore")
    def at_each(self, coefficients: Array) -> np.ndarray:
        return np.asarray(self.transform(np.asarray(coefficients), self.constants))


def covariance_parameters(structure: Structure, labels: Labels) -> list[Parameter]:
    def named(name: str, *indices: Any) -> str:
        return f"{name}[{','.join(map(str, indices))}]" if indices else name

    visits = labels.visits
    of_sds = [(visit,) for visit in visits] if structure.heterogeneous else [()]
    of_pairs: list[tuple[Any, ...]] = [
        (f"lag {later}",) if structure.name == "toeplitz" else (visits[earlier], visits[later])
        for later, earlier in zip(*structure.pairs, strict=True)
    ]
    if structure.name in ("ar1", "compound_symmetry"):
        of_pairs = [()]
    listed = []
    for group in [(level,) for level in labels.groups] if labels.by else [()]:
        listed += [Parameter(named("sigma", *group, *i), POSITIVE, "dispersion") for i in of_sds]
        bounds = structure.correlation_bounds
        listed += [Parameter(named("corr", *group, *i), bounds, "dispersion") for i in of_pairs]
    return listed


def reported(
    layout: Layout, listed: Sequence[Parameter], matrix: np.ndarray, fixed: np.ndarray
) -> Parameters:
    """`matrix` gives the parameters that are linear, and is the identity in θ."""
    names, bounds, roles, _ = zip(*listed, strict=True)
    shapes = tuple((name, ()) for name in names)
    return _HostParameters(shapes, bounds, roles, fixed, _Reported(layout), matrix)
