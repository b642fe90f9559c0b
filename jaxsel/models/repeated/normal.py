"""The normal log-likelihood of repeated outcomes, with its derivatives in closed form.

With A a unit's precision matrix, which is zero at the visits that it missed, and r its residuals:
Z = A X and u = A r. A function of the covariance Σ is differentiated in Σ first, and then in θ.
Everything takes any number of leading batch axes, and NumPy or JAX arrays alike.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsel.models.repeated.matrices import (
    block_diagonal,
    diagonal,
    flat,
    namespace,
    product,
    stacked,
    symmetric_blocks,
    whitener,
)
from jaxsel.models.repeated.structures import Covariance
from jaxsel.models.repeated.subjects import Patterns, Units
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import dot, matvec, outer
from jaxsel.numerics.special import LOG_ROOT_TWO_PI
from jaxsel.numerics.types import Array, ArrayLike

# On the host, a batch has about this many numbers in its largest arrays, which then stay in cache.
_BATCH_CELLS = 2**20


def batch_size(units: Units, groups: int, more_units: int = 0) -> int:
    """How many points to work on at once."""
    count, visits, columns = units.design.shape
    by_unit = (count + more_units) * visits * (visits + columns)
    return max(_BATCH_CELLS // (groups * (by_unit + visits**2 * (visits**2 + columns**2))), 1)


def without_gaps(matrices: Array, patterns: Patterns) -> Array:
    """From a matrix for each group, one for each pattern. Its gaps are made independent."""
    is_known = outer(~patterns.gaps)
    chosen = matrices[..., patterns.group, :, :]
    return namespace(matrices).where(is_known, chosen, np.eye(matrices.shape[-1]))


def _swap_inner(matrix: Array, first: int, second: int) -> Array:
    """From entries [(a, b), (c, d)] to [(a, c), (b, d)]. a and c count to `first`."""
    batch = matrix.shape[:-2]
    split = matrix.reshape(*batch, first, second, first, second)
    return split.swapaxes(-3, -2).reshape(*batch, first * first, second * second)


@dataclass(frozen=True, eq=False)
class Normal:
    """Some units under a covariance for each group, which lie on its last batch axis.

    Attributes:
        whiteners: For each pattern. Row j turns residuals into the standardised innovation of
            visit j given the earlier ones.
        ridge: Added to the coefficients' information, along any directions that no unit informs.
    """

    covariance: Covariance
    patterns: Patterns
    whiteners: Array
    units: Units
    ridge: ArrayLike = 0.0

    @classmethod
    def of(
        cls, covariance: Covariance, patterns: Patterns, units: Units, ridge: ArrayLike = 0.0
    ) -> "Normal":
        whiteners = whitener(without_gaps(covariance.matrix, patterns))
        return cls(covariance, patterns, whiteners, units, ridge)

    @cached_property
    def unit_whiteners(self) -> Array:
        pattern = self.units.pattern
        if pattern.ndim == 1:
            return self.whiteners[..., pattern, :, :]
        return self.whiteners[np.arange(len(pattern))[:, None], pattern]

    @cached_property
    def precision(self) -> Array:
        return (self.unit_whiteners * self.units.observed[..., None]).mT @ self.unit_whiteners

    @cached_property
    def members(self) -> Array:
        """As (groups, units): 1 where a unit is in a group."""
        groups = np.arange(self.covariance.matrix.shape[-3])[:, None]
        return (self.patterns.group[self.units.pattern][..., None, :] == groups).astype(float)

    @cached_property
    def precision_design(self) -> Array:
        """Z."""
        return self.precision @ self.units.design

    @cached_property
    def _weighted_design(self) -> Array:
        return stacked(self.units.design * self.units.weight[..., None, None]).mT

    @cached_property
    def information(self) -> Array:
        """X'V⁻¹X, whose inverse is Φ."""
        return self._weighted_design @ stacked(self.precision_design) + self.ridge

    @cached_property
    def root(self) -> Array:
        """L, where Φ = L L'."""
        return whitener(self.information).mT

    @cached_property
    def whitened_design(self) -> Array:
        """Z L."""
        return (stacked(self.precision_design) @ self.root).reshape(self.precision_design.shape)

    @cached_property
    def best_coefficients(self) -> Array:
        """Those of generalised least squares."""
        weighted = flat(self.units.y * self.units.weight[..., None])
        score = matvec(stacked(self.precision_design).mT, weighted)
        return matvec(self.root, matvec(self.root.mT, score))

    @cached_property
    def information_slopes(self) -> Array:
        """L'PL for each parameter of each group, where P = X'V⁻¹ (∂V/∂θ) V⁻¹X."""
        design, slopes = self.whitened_design, self.covariance.slopes
        (visits, columns), size = design.shape[-2:], slopes.shape[-3]
        weights = self.members * self.units.weight[..., None, :]
        # Of the two orders of summation, take that with fewer multiplications.
        if size * (visits + columns) < visits * columns:
            left = stacked(design[..., None, :, :, :] * weights[..., None, None]).mT
            right = slopes[..., None, :, :] @ design[..., None, None, :, :, :]
            found = flat(left[..., None, :, :] @ stacked(right))
        else:
            rows = flat(design)[..., None, :, :]
            products = rows.mT * weights[..., None, :] @ rows
            found = flat(slopes) @ _swap_inner(products, visits, columns)
        return found.reshape(*found.shape[:-3], -1, columns, columns)

    def residuals(self, beta: Array) -> Array:
        means = matvec(stacked(self.units.design), beta)
        return self.units.y - means.reshape(*means.shape[:-1], *self.units.y.shape[-2:])

    @cached_property
    def log_constants(self) -> Array:
        """Each unit's log-density at its mean."""
        logs = namespace(self.whiteners).log(diagonal(self.unit_whiteners))
        return dot(self.units.observed, logs - LOG_ROOT_TWO_PI)

    @property
    def restriction(self) -> Array:
        """What REML adds to the log-likelihood."""
        return (namespace(self.root).log(diagonal(self.root)) + LOG_ROOT_TWO_PI).sum(-1)

    def unit_slopes(self, in_matrix: Array) -> Array:
        """Each unit's gradient in θ, from that in its covariance matrix."""
        by_group = flat(in_matrix)[..., None, :, :] @ flat(self.covariance.slopes).mT
        return flat((by_group * self.members[..., None]).swapaxes(-3, -2))

    def in_theta(self, first: Array, second: Array) -> tuple[Array, Array]:
        """The gradient and Hessian of a sum over the units.

        A unit's first differential is tr(`first` dΣ), and its second tr(dΣ A dΣ `second`).
        """
        slopes, visits = flat(self.covariance.slopes), first.shape[-1]
        in_matrix = self.members @ flat(first)
        precisions = flat(self.precision).mT[..., None, :, :] * self.members[..., None, :]
        products = _swap_inner(precisions @ flat(second)[..., None, :, :], visits, visits)
        curvature = self.covariance.curvature(in_matrix.reshape(self.covariance.matrix.shape))
        hessians = slopes @ products @ slopes.mT + curvature
        return flat(matvec(slopes, in_matrix)), block_diagonal(hessians)

    def mixed(self, vectors: Array) -> Array:
        """The sum of -v' (∂Σ/∂θ) Z over the units, as (θ, coefficients)."""
        design = self.precision_design
        by_group = vectors.mT[..., None, :, :] * self.members[..., None, :]
        products = by_group @ flat(design)[..., None, :, :]
        products = products.reshape(*products.shape[:-2], -1, design.shape[-1])
        return -stacked(flat(self.covariance.slopes) @ products)

    def _squares(self, scaled: Array, restricted: bool) -> Array:
        """u u', and for REML what the fitted coefficients took from it."""
        squares = product(scaled, scaled)
        return squares + self.whitened_design @ self.whitened_design.mT if restricted else squares

    def scores(self, beta: Array, restricted: bool) -> Array:
        """Each subject's, in (β, θ). With its share of REML's term, they add up to the gradient."""
        scaled = matvec(self.precision, self.residuals(beta))
        in_theta = self.unit_slopes((self._squares(scaled, restricted) - self.precision) / 2)
        return namespace(beta).concatenate([matvec(self.units.design.mT, scaled), in_theta], -1)

    @property
    def restricted_curvature(self) -> Array:
        """tr(Φ P Φ P) / 2, the costliest part of REML's Hessian in θ, and a small one."""
        slopes = flat(self.information_slopes)
        return slopes @ slopes.mT / 2

    def derivatives(self, beta: Array, restricted: bool, held: Array | None = None) -> Derivatives:
        """In (β, θ). REML's maximum over β is the restricted log-likelihood of θ.

        `held` stands in for `restricted_curvature`, where the Hessian only guides steps.
        """
        weight, count = self.units.weight, self.units.frequency
        residuals = self.residuals(beta)
        scaled = matvec(self.precision, residuals)
        value = dot(count, self.log_constants) - dot(weight, dot(scaled, residuals)) / 2
        squares = self._squares(scaled, restricted) * weight[..., None, None]
        expected = self.precision * (count / 2)[..., None, None]
        gradient, hessian = self.in_theta(squares / 2 - expected, expected - squares)
        if restricted:
            value = value + self.restriction
            hessian = hessian + (self.restricted_curvature if held is None else held)
        in_beta = matvec(self._weighted_design, flat(scaled))
        return Derivatives(
            value,
            namespace(beta).concatenate([in_beta, gradient], -1),
            symmetric_blocks(-self.information, self.mixed(scaled * weight[..., None]), hessian),
        )

    def profiled(self, restricted: bool, held: Array | None = None) -> Derivatives:
        """In θ, with β at its best for each θ."""
        size = self.units.design.shape[-1]
        value, gradient, hessian = self.derivatives(self.best_coefficients, restricted, held)
        mixed = hessian[..., size:, :size] @ self.root
        return Derivatives(
            value, gradient[..., size:], hessian[..., size:, size:] + mixed @ mixed.mT
        )

    def inflation(self, theta_covariance: np.ndarray) -> np.ndarray:
        """Kenward and Roger's Σ W (Q - P Φ P), between L' and L. It takes no batch."""
        slopes, visits = flat(self.covariance.slopes), self.precision.shape[-1]
        groups, size = slopes.shape[:2]
        own = np.einsum("gagb->gab", theta_covariance.reshape(groups, size, groups, size))
        pairs = (slopes.mT @ own @ slopes).reshape(groups, visits, visits, visits, visits)
        by_group = flat(self.precision) @ pairs.swapaxes(2, 3).reshape(groups, visits**2, -1)
        middle = (by_group * (self.members * self.units.weight)[..., None]).sum(0)
        design, of_information = self.whitened_design, self.information_slopes
        first = stacked(design).T @ stacked(middle.reshape(-1, visits, visits) @ design)
        moved = np.tensordot(theta_covariance, of_information, 1)
        return np.asarray(first - stacked(of_information).T @ stacked(moved))
