"""The normal linear mixed model in closed form, in NumPy, so that a fit compiles nothing.

A rotation of a group's rows leaves the effects in as many of them as there are effects. Those have
the covariance σ²I + RΣR', and all the others are independent, so they pool into one small matrix.
"""

import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsel.models.outcomes.regression import Regression
from jaxsel.models.random_effects.likelihood import RandomEffects, by_row
from jaxsel.numerics.batching import concatenate, take
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import matvec, outer
from jaxsel.numerics.quadrature.hermite import exact_rules
from jaxsel.numerics.quadrature.hermite_rules import Rules
from jaxsel.numerics.special import LOG_ROOT_TWO_PI
from jaxsel.numerics.types import TINY, Array

# Less of the variance than this within groups is rounding error.
_LEAST_SHARE = 1e-24
# No effect starts below this share of the largest standard deviation, since zero is stationary.
_LEAST_START = 0.1


class _Rotated(NamedTuple):
    """The mean's design has the outcome as its last column.

    Attributes:
        effects: R, by group.
        between: By group, the rows that go with R.
        within: A triangular matrix with the same cross-product as all the other rows.
        n_within: How many those are.
    """

    effects: np.ndarray
    between: np.ndarray
    within: np.ndarray
    n_within: float
    weight: np.ndarray
    constant: float


# By the identity of the outcomes and of the groups' weights, for as long as both live.
_known: dict[tuple[int, int], _Rotated] = {}


def _rotate(rows: Regression, data: Data) -> _Rotated:
    columns, weight = by_row(data), data.unit_weights
    y, codes, size = columns["y"], columns["group"], len(columns["effects"])
    count, total = codes.max() + 1, 0.0
    weight = np.pad(weight, (0, count - len(weight)))
    counts = columns["weight"] * weight[codes]
    if rows.family.support == "positive":
        total = -counts @ (y := np.log(y))
    parts = [columns["effects"], columns["design"][:-1], (y - columns["offset"])[None]]
    rest = np.concatenate(parts) * np.sqrt(columns["weight"])
    # Modified Gram-Schmidt, in every group at once. Its triangle is accurate at any rank.
    upper = np.zeros((count, size, len(rest)))
    for k in range(size):
        upper[:, k, k] = np.sqrt(np.bincount(codes, rest[k] ** 2))
        unit = rest[k] / (upper[codes, k, k] + TINY)
        for j in range(k + 1, len(rest)):
            upper[:, k, j] = products = np.bincount(codes, unit * rest[j])
            rest[j] -= unit * products[codes]
    within = np.asarray(np.linalg.qr((rest[size:] * np.sqrt(weight[codes])).T, mode="r"))
    n_within, constant = counts.sum() - size * weight.sum(), total - counts.sum() * LOG_ROOT_TWO_PI
    return _Rotated(
        upper[..., :size].copy(), upper[..., size:].copy(), within, n_within, weight, constant
    )


def _inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of small positive definite matrices, with their log determinants. NaN for any other."""
    swept, log_determinant = matrices.transpose(1, 2, 0).copy(), np.zeros(len(matrices))
    for k in range(len(swept)):
        pivot, column = swept[k, k].copy(), swept[k].copy()
        swept -= column[:, None] * (scaled := column / pivot)
        swept[k], swept[:, k], swept[k, k] = scaled, scaled, -1 / pivot
        log_determinant += np.log(pivot)
    return -swept.transpose(2, 0, 1).copy(), log_determinant


@dataclass(frozen=True)
class NormalEffects(RandomEffects):
    """The effects' posterior is normal too, so compiled code has an exact rule of fixed size."""

    rows: Regression

    @property
    def runs_on_host(self) -> bool:
        return True

    @property
    def rules(self) -> Rules:
        return exact_rules(self.structure.size)

    def refined(self, data: Data) -> None:
        return None

    def _rotated(self, data: Data) -> _Rotated:
        arrays = data.shared["layers"]["y"], data.weight
        if (found := _known.get(key := (id(arrays[0]), id(arrays[1])))) is None:
            found = _known[key] = _rotate(self.rows, data)
            for each in arrays:
                weakref.finalize(each, _known.pop, key, None)
        return found

    def _whitened(self, coefficients: np.ndarray, rotated: _Rotated) -> tuple[np.ndarray, ...]:
        """By group: the precision, its log determinant's negative, and the residuals."""
        width, root = self.rows.widths[0], rotated.effects @ self.structure.factor(coefficients)
        covariance = root @ root.mT + np.exp(2 * coefficients[width]) * np.eye(self.structure.size)
        return *_inverse(covariance), rotated.between @ np.append(-coefficients[:width], 1.0)

    def _derivatives(self, coefficients: np.ndarray, rotated: _Rotated) -> Derivatives:
        effects, between, within, n_within, weight, constant = rotated
        (count, size, _), width, placing = (
            effects.shape,
            self.rows.widths[0],
            self.structure.placing,
        )
        log_sigma, factor = coefficients[width], self.structure.factor(coefficients)
        variance, design = np.exp(2 * log_sigma), between[..., :-1]
        precision, log_determinant, residuals = self._whitened(coefficients, rotated)
        solved, weighted = matvec(precision, residuals), weight[:, None, None] * precision
        others = within @ np.append(-coefficients[:width], 1.0) / variance**0.5
        squares, pooled = others @ others, within[:, :-1] / variance**0.5
        value = weight @ (log_determinant + (solved * residuals).sum(1)) + squares

        # The slopes of each group's covariance in log σ and in Λ, as (groups, slopes, rows, rows).
        half = np.einsum("gia,gjb->gijab", effects, effects).reshape(-1, size**2)
        of_factor = np.einsum("ace,bc->abe", placing, factor)
        of_factor = half @ (of_factor + of_factor.swapaxes(0, 1)).reshape(size**2, -1)
        of_sigma = np.tile(2 * variance * np.eye(size).reshape(-1, 1), (count, 1))
        slopes = np.hstack([of_sigma, of_factor]).reshape(count, size, size, -1)
        in_covariance = (weight[:, None, None] * outer(solved) - weighted).ravel() / 2
        moved = np.einsum("gija,gj->gia", slopes, solved)
        turned = (precision @ slopes.reshape(count, size, -1)).reshape(slopes.shape)
        both = np.concatenate([design, moved], axis=2)
        gradient = np.r_[
            np.einsum("gip,gi->p", design, weight[:, None] * solved) + others @ pooled,
            in_covariance @ slopes.reshape(len(in_covariance), -1),
        ]
        hessian = -np.tensordot(both, weighted @ both, ((0, 1), (0, 1)))
        traces = np.tensordot(weight[:, None, None, None] * turned, turned, ((0, 1, 2), (0, 2, 1)))
        hessian[width:, width:] += traces / 2
        in_effects = (in_covariance @ half).reshape(size, size)
        hessian[width + 1 :, width + 1 :] += 2 * np.einsum(
            "ab,ace,bcf->ef", in_effects, placing, placing
        )
        hessian[width, width] += 2 * gradient[width]
        pooled = np.column_stack([pooled, 2 * others])
        hessian[: width + 1, : width + 1] -= pooled.T @ pooled
        hessian[width, width] += 2 * squares
        gradient[width] += squares - n_within
        return Derivatives(
            np.asarray(constant - value / 2 - n_within * log_sigma), gradient, hessian
        )

    @np.errstate(all="ignore")
    def derivatives_at(self, coefficients: Array, data: Data) -> Derivatives:
        rotated = self._rotated(data)
        return concatenate(
            [take(self._derivatives(each, rotated), None) for each in np.asarray(coefficients)]
        )

    def start(self, coefficients: np.ndarray, data: Data) -> np.ndarray:
        """With σ and Λ from the moments of the residuals, which saves half of the steps."""
        effects, between, within, n_within, weight, _ = self._rotated(data)
        width, sets = self.rows.widths[0], np.array(self.structure.sets)
        signs, size = np.append(-coefficients[:width], 1.0), len(sets)
        variance = np.sum((within @ signs) ** 2) / max(n_within, 1.0)
        if n_within < weight.sum() or not variance > _LEAST_SHARE * np.exp(2 * coefficients[width]):
            return coefficients
        # Each group has about the same say, whatever its size.
        scaled = effects / (np.linalg.norm(effects, axis=(1, 2), keepdims=True) + TINY)
        excess = (
            scaled.mT @ (outer(between @ signs) - variance * np.eye(size)) @ scaled
        ).T @ weight
        products = scaled.mT @ effects
        system = np.einsum("g,gia,gjb->ijab", weight, products, products).reshape(size**2, -1)
        covariance = np.linalg.lstsq(system, excess.ravel())[0].reshape(size, size)
        values, vectors = np.linalg.eigh(covariance * (sets[:, None] == sets))
        values = np.maximum(values, _LEAST_START**2 * max(variance, values[-1]))
        factor = np.linalg.cholesky(vectors * values @ vectors.T)
        return np.r_[coefficients[:width], np.log(variance) / 2, factor[self.structure.entries]]

    def modes_at(self, coefficients: Array, data: Data) -> np.ndarray:
        rotated, factor = self._rotated(data), self.structure.factor(coefficients)
        precision, _, residuals = self._whitened(np.asarray(coefficients), rotated)
        return np.asarray(matvec(rotated.effects.mT @ precision, residuals) @ factor @ factor.T)

    def curvatures_at(self, coefficients: Array, data: Data) -> np.ndarray:
        """Those against σ are left at their expected value, of zero."""
        effects, between, *_ = self._rotated(data)
        columns = np.concatenate([between[..., :-1], 0 * between[..., -1:], effects], axis=2)
        return effects.mT @ columns * np.exp(-2 * coefficients[self.rows.widths[0]])
