"""The distributions of W, where a time's distribution function is P(W ≤ z) at an index z."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxsel.numerics.derivatives import Derivatives, stored_apart, with_known_derivatives
from jaxsel.numerics.elementary import log_gamma
from jaxsel.numerics.normal_quantile import ndtri_exp
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, log_expit, log_ndtr
from jaxsel.numerics.types import Array

# Below this index, the extreme-value and logistic distribution functions are exp(z), to rounding.
_LOWER_TAIL = -37.0
# An integrand is dropped where its log is this far below its largest.
_DEPTH = 28.0
# Gauss–Legendre in the root of the distance from the centre, near which an integrand bends most.
_ROOTS, _ROOT_WEIGHTS = special.roots_sh_legendre(24)
_NODES, _WEIGHTS = _ROOTS**2, 2 * _ROOTS * _ROOT_WEIGHTS


class Errors(ABC):
    @abstractmethod
    def log_density(self, z: Array) -> Array: ...

    @abstractmethod
    def log_survival(self, z: Array) -> Array: ...

    @abstractmethod
    def on_host(self, z: np.ndarray, event: np.ndarray) -> Derivatives:
        """The log density where there is an `event`, and the log survival elsewhere, by element."""

    @abstractmethod
    def at_score(self, score: Array) -> Array:
        """The index with this normal score."""

    @abstractmethod
    def at_log_hazard(self, log_hazard: np.ndarray) -> np.ndarray:
        """On the host, the index with this log cumulative hazard."""

    @abstractmethod
    def log_mean(self, sigma: Array) -> Array:
        """log E[exp(σW)]."""

    @abstractmethod
    def extent(self, sigma: Array) -> tuple[Array | float, Array | float, Array | float]:
        """Of exp(σw) times the density: its centre, and how far below and above that it matters."""

    def score(self, z: Array) -> Array:
        """The normal quantile of P(W ≤ z), from whichever tail is the smaller."""
        is_far = z < _LOWER_TAIL
        log_upper = self.log_survival(jnp.where(is_far, 0.0, z))
        is_upper = ~is_far & (log_upper < -math.log(2))
        log_lower = jnp.where(is_far, z, jnp.log(-jnp.expm1(log_upper)))
        quantile = ndtri_exp(jnp.where(is_upper, log_upper, log_lower))
        return jnp.where(is_upper, -quantile, quantile)

    def restricted_share(self, z: Array, sigma: Array) -> Array:
        """E[min(T, v)] / v for log T = η + σW, where z is the index at v."""
        return with_known_derivatives(partial(_restricted_share, self), (z, sigma))


@partial(jax.jit, static_argnums=0)
def _restricted_share(errors: Errors, z: Array, sigma: Array) -> Derivatives:
    """P(W > z) + ∫ exp(σ (w - z)) g(w) dw up to z. Its derivatives are moments of that integral."""
    centre, below, above = errors.extent(sigma)
    middle = jnp.minimum(z, centre)
    lengths = jnp.stack([jnp.full_like(z, -below), jnp.minimum(z - middle, above)])
    w = middle + lengths * _NODES[:, None, None]
    # XLA would not vectorise this if it were reshaped for the product, or overwrote its input.
    integrand = stored_apart(jnp.exp(sigma * (w - z) + errors.log_density(w)))
    sums = jnp.tensordot(np.stack([_WEIGHTS * _NODES**power for power in range(3)]), integrand, 1)
    mass, first, second = ((jnp.abs(lengths) * lengths**k * sums[k]).sum(0) for k in range(3))
    gap = middle - z
    first, second = first + gap * mass, second + gap * (2 * first + gap * mass)
    by_z, cross = -sigma * mass, -mass - sigma * first
    by_zz = -sigma * (jnp.exp(errors.log_density(z)) + by_z)
    value = jnp.exp(errors.log_survival(z)) + mass
    return Derivatives(
        value, jnp.stack([by_z, first]), jnp.array([[by_zz, cross], [cross, second]])
    )


@dataclass(frozen=True)
class ExtremeValue(Errors):
    """The log of a unit exponential time."""

    def log_density(self, z: Array) -> Array:
        return z - jnp.exp(z)

    def log_survival(self, z: Array) -> Array:
        return -jnp.exp(z)

    def on_host(self, z: np.ndarray, event: np.ndarray) -> Derivatives:
        log_survival = -np.exp(z)
        return Derivatives(event * z + log_survival, event + log_survival, log_survival)

    def at_score(self, score: Array) -> Array:
        return jnp.log(-log_ndtr(-score))

    def at_log_hazard(self, log_hazard: np.ndarray) -> np.ndarray:
        return log_hazard

    def log_mean(self, sigma: Array) -> Array:
        return log_gamma(1 + sigma)

    def extent(self, sigma: Array) -> tuple[Array, Array, Array]:
        depth = _DEPTH / (1 + sigma)
        return jnp.log1p(sigma), depth + 1, jnp.log1p(depth + jnp.sqrt(2 * depth))


@dataclass(frozen=True)
class Normal(Errors):
    def log_density(self, z: Array) -> Array:
        return -0.5 * z * z - LOG_ROOT_TWO_PI

    def log_survival(self, z: Array) -> Array:
        return log_ndtr(-z)

    def on_host(self, z: np.ndarray, event: np.ndarray) -> Derivatives:
        log_density, log_survival = np.asarray(self.log_density(z)), special.log_ndtr(-z)
        hazard = np.exp(log_density - log_survival)
        value, slope = np.where(event, log_density, log_survival), -np.where(event, z, hazard)
        # Far above zero, rounding could take it out of its range.
        return Derivatives(value, slope, -np.where(event, 1.0, (hazard * (hazard - z)).clip(0, 1)))

    def score(self, z: Array) -> Array:
        return z

    def at_score(self, score: Array) -> Array:
        return score

    def at_log_hazard(self, log_hazard: np.ndarray) -> np.ndarray:
        return -special.ndtri_exp(-np.exp(log_hazard))

    def log_mean(self, sigma: Array) -> Array:
        return sigma * sigma / 2

    def extent(self, sigma: Array) -> tuple[Array, float, float]:
        return sigma, math.sqrt(2 * _DEPTH), math.sqrt(2 * _DEPTH)


@dataclass(frozen=True)
class Logistic(Errors):
    def log_density(self, z: Array) -> Array:
        return z + 2 * log_expit(-z)

    def log_survival(self, z: Array) -> Array:
        return log_expit(-z)

    def on_host(self, z: np.ndarray, event: np.ndarray) -> Derivatives:
        log_survival = -np.maximum(z, 0.0) - np.log1p(np.exp(-np.abs(z)))
        power, risk = 1.0 + event, np.exp(z + log_survival)
        curvature = -power * risk * np.exp(log_survival)
        return Derivatives(event * z + power * log_survival, event - power * risk, curvature)

    def at_score(self, score: Array) -> Array:
        return log_ndtr(score) - log_ndtr(-score)

    def at_log_hazard(self, log_hazard: np.ndarray) -> np.ndarray:
        return np.exp(log_hazard) + np.log(-np.expm1(-np.exp(log_hazard)))

    def log_mean(self, sigma: Array) -> Array:
        angle = math.pi * jnp.where(sigma < 1, sigma, 0.5)
        return jnp.where(sigma < 1, jnp.log(angle / jnp.sin(angle)), jnp.inf)

    def extent(self, sigma: Array) -> tuple[float, Array, Array]:
        return 0.0, _DEPTH / (1 + sigma) + 1, _DEPTH / jnp.maximum(1 - sigma, 0.0)
