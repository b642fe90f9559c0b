"""Satterthwaite's and Kenward and Roger's errors, for a normal linear model with a covariance in θ.

For c'β the variance at a known covariance is c'Φc. With W the inverse of the observed information
in θ, and g the gradient of that variance in θ, its degrees of freedom are 2 (c'Φc)² / g'Wg.
Estimating θ adds c'Λc to the variance, and makes the estimate of c'Φc too small by as much again.
So Kenward and Roger (1997) add it twice. This is their linear form, which has no second derivative
of the covariance, and so is the same however that is parameterised.

A contrast may depend on θ too. That part has the variance that W gives it, and the residual
degrees of freedom.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from jaxsel.inference.mle.result import MLE
from jaxsel.models.repeated.likelihood import RepeatedNormal
from jaxsel.numerics.types import TINY, Array

# A smaller share of a variance is rounding error.
_ROUNDING = 1e-12


class GlsError(NamedTuple):
    """Of one contrast.

    Attributes:
        variance: With Φ as if the covariance were known.
        inflation: c'Λc as a share of that; zero for maximum likelihood, which has no such theory.
        has_mean: Whether the contrast depends on β at all.
    """

    variance: float
    inflation: float
    df: float
    has_mean: bool


class _Parts(NamedTuple):
    """Matrices of β are in coordinates in which Φ is the identity."""

    to_beta: np.ndarray  # from a gradient in the model's coordinates
    to_theta: np.ndarray
    theta_covariance: np.ndarray
    slopes: np.ndarray
    inflation: np.ndarray


# Every contrast of a fit shares them.
_PARTS: WeakKeyDictionary[MLE, _Parts] = WeakKeyDictionary()


def _parts(mle: MLE) -> _Parts:
    if mle not in _PARTS:
        likelihood, basis = mle.model.likelihood, mle.model.space.basis
        assert isinstance(likelihood, RepeatedNormal)
        normal = likelihood.normal_at(mle.coefficients, mle.model.data)
        size, inverse = likelihood.layout.columns, np.linalg.inv(basis)
        covariance = np.asarray(mle.curvature.solve(basis[size:])) @ basis[size:].T
        _PARTS[mle] = _Parts(
            inverse[:, :size] @ normal.root,
            inverse[:, size:],
            covariance,
            np.asarray(normal.information_slopes),
            normal.inflation(covariance) if likelihood.restricted else np.zeros((size, size)),
        )
    return _PARTS[mle]


def gls_error(mle: MLE, gradient: Array, residual_df: float) -> GlsError:
    """At a regular maximum, for a contrast with this `gradient` in the coordinates."""
    parts = _parts(mle)
    in_beta, in_theta = gradient @ parts.to_beta, gradient @ parts.to_theta
    of_beta, of_theta = in_beta @ in_beta, in_theta @ parts.theta_covariance @ in_theta
    variance = float(of_beta + of_theta)
    slopes = parts.slopes @ in_beta @ in_beta / (variance + TINY)
    spread = slopes @ parts.theta_covariance @ slopes / 2
    spread += (of_theta / (variance + TINY)) ** 2 / residual_df
    return GlsError(
        variance,
        float(in_beta @ parts.inflation @ in_beta / (variance + TINY)),
        float(1 / spread) if spread > 0 else np.inf,
        bool(of_beta > _ROUNDING * variance),
    )


def gls_covariance(mle: MLE, gradients: Array, is_inflated: bool) -> np.ndarray:
    """Of contrasts with these rows of gradients; if `is_inflated`, Kenward and Roger's."""
    parts = _parts(mle)
    in_beta, in_theta = gradients @ parts.to_beta, gradients @ parts.to_theta
    of_beta = in_beta @ in_beta.T + 2 * is_inflated * in_beta @ parts.inflation @ in_beta.T
    return np.asarray(of_beta + in_theta @ parts.theta_covariance @ in_theta.T)


@np.errstate(all="ignore")
def kenward_roger_f(mle: MLE, gradients: Array) -> tuple[float, float] | None:
    """The denominator degrees of freedom m and the scale λ of their F, in their symbols.

    None if the restrictions are not all of β, or if no F has the statistic's moments.
    """
    parts, q = _parts(mle), len(gradients)
    in_beta, in_theta = gradients @ parts.to_beta, gradients @ parts.to_theta
    if np.sum(in_theta @ parts.theta_covariance * in_theta) > _ROUNDING * np.sum(in_beta**2):
        return None
    axes = np.linalg.qr(in_beta.T).Q
    slopes = axes.T @ parts.slopes @ axes
    traces, entries = np.trace(slopes, axis1=1, axis2=2), slopes.reshape(len(slopes), -1)
    a1, a2 = (
        traces @ parts.theta_covariance @ traces,
        np.vdot(entries, parts.theta_covariance @ entries),
    )
    b = (a1 + 6 * a2) / (2 * q)
    g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
    c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
    mean = 1 / (1 - a2 / q)
    variance = 2 / q * (1 + c1 * b) / ((1 - c2 * b) ** 2 * (1 - c3 * b))
    m = 4 + (q + 2) / (q * variance / (2 * mean**2) - 1)
    scale = m / (mean * (m - 2))
    return (float(m), float(scale)) if 0 < m < np.inf and 0 < scale < np.inf else None
