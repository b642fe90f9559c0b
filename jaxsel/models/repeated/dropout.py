"""The chance of staying in the study and of leaving it, with derivatives in closed form.

A subject leaves with chance E[expit(-(m + s Z))]: the log-odds of staying have mean m and standard
deviation s, given the earlier outcomes. Everything takes batches, and NumPy or JAX arrays alike.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.repeated.matrices import (
    diagonal,
    inverse_lower,
    namespace,
    plus_transpose,
    product,
    symmetric_blocks,
)
from jaxsel.models.repeated.normal import Normal
from jaxsel.models.repeated.subjects import Units
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives
from jaxsel.numerics.linalg import dot, matvec, outer
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal
from jaxsel.numerics.types import Array

# The host hands integrals to compiled code in this many runs of this length, whatever the data.
_RUNS, _RUN = 64, 64


class Stayers(NamedTuple):
    """A row for each visit that a subject stayed for: a logistic regression, with no failure."""

    design: Array
    weight: Array


class Leavers(NamedTuple):
    """The log-odds of staying are `history` @ γ, plus `slope` @ γ times the unseen outcome.

    Attributes:
        places: Each one's among the subjects.
        visit: 1 at the visit of dropout, and 0 at the others.
        offset: What the units' outcome there lacks of the centred one.
    """

    units: Units
    places: Array
    visit: Array
    history: Array
    slope: Array
    offset: Array


def _log_expit(x: Array) -> Derivatives:
    xp = namespace(x)
    small = xp.exp(-xp.abs(x))
    large = 1 / (1 + small)
    value = xp.minimum(x, 0.0) - xp.log1p(small)
    return Derivatives(value, xp.where(x > 0, small * large, large), -small * large * large)


def staying_scores(gamma: Array, stayers: Stayers) -> Array:
    return (_log_expit(stayers.design @ gamma).gradient * stayers.weight)[:, None] * stayers.design


def staying_derivatives(gamma: Array, stayers: Stayers) -> Derivatives:
    design, weight = stayers
    value, first, second = _log_expit(gamma @ design.T)
    hessian = design.T * (second * weight)[..., None, :] @ design
    return Derivatives(value @ weight, first * weight @ design, hessian)


def _integral(m: Array, s: Array, refine: Array) -> Array:
    """Its logarithm, and the derivatives in m, s, mm, ms and ss, as six rows."""
    found = elementwise_derivatives(partial(log_logistic_normal, refine=refine), (m, s))
    return jnp.stack([found.value, *found.gradient, *found.hessian[0], found.hessian[1, 1]])


@compiled(0)
def _integrals(runs: Array, count: Array, refine: Array) -> Array:
    def add(index: Array, found: jax.Array) -> jax.Array:
        return found.at[index].set(_integral(runs[index, 0], runs[index, 1], refine))

    return jax.lax.fori_loop(0, count, add, jnp.zeros((_RUNS, 6, _RUN)))


def _integral_on_host(m: np.ndarray, s: np.ndarray, refine: Array) -> np.ndarray:
    if not s.any():
        # At missing at random there is nothing to integrate, and so nothing to compile.
        value, first, second = _log_expit(-m)
        return np.stack([value, -first, s, second, s, second + first**2])
    # No run has two points of a batch in it, since its steepest member decides the rule.
    count = m.shape[-1]
    padded = np.zeros((m.size // count, 2, -(-count // _RUN) * _RUN))
    padded[:, 0, :count], padded[:, 1, :count] = m.reshape(-1, count), s.reshape(-1, count)
    runs = padded.reshape(len(padded), 2, -1, _RUN).swapaxes(1, 2).reshape(-1, 2, _RUN)
    parts = []
    for start in range(0, len(runs), _RUNS):
        own, work = runs[start : start + _RUNS], np.zeros((_RUNS, 2, _RUN))
        work[: len(own)] = own
        parts.append(np.asarray(_integrals(work, np.int64(len(own)), refine))[: len(own)])
    return np.concatenate(parts).swapaxes(0, 1).reshape(6, *m.shape[:-1], -1)[..., :count]


@dataclass(frozen=True, eq=False)
class Leaving:
    """`normal` is of the leavers' own units. The unseen outcome has mean μ and deviation σ."""

    normal: Normal
    leavers: Leavers
    beta: Array
    gamma: Array
    refine: Array

    @cached_property
    def sigma(self) -> Array:
        return 1 / dot(diagonal(self.normal.unit_whiteners), self.leavers.visit)

    @cached_property
    def _innovation(self) -> Array:
        """e, for which e'r is the unseen residual less its prediction from the earlier ones."""
        return matvec(self.normal.unit_whiteners.mT, self.leavers.visit) * self.sigma[..., None]

    @cached_property
    def residuals(self) -> Array:
        return self.normal.residuals(self.beta)

    @cached_property
    def _mu(self) -> Array:
        # The units' outcome is zero where it is unseen.
        return self.leavers.offset - dot(self._innovation, self.residuals)

    @cached_property
    def _delta(self) -> Array:
        return self.gamma @ self.leavers.slope.T

    @property
    def log_odds(self) -> tuple[Array, Array]:
        """m and s."""
        m = self.gamma @ self.leavers.history.T + self._delta * self._mu
        return m, self._delta * self.sigma

    @cached_property
    def _unweighted(self) -> Array:
        m, s = self.log_odds
        if isinstance(m, np.ndarray):
            return _integral_on_host(m, np.asarray(s), self.refine)
        return _integral(m, s, self.refine)

    @cached_property
    def _integral(self) -> Array:
        return self._unweighted * self.leavers.units.weight

    @property
    def expected_residuals(self) -> Array:
        """At every visit, given the observed outcomes and that the subject left."""
        # Stein's identity gives the innovation expected at the visit of dropout.
        unseen = self.leavers.visit * (self.log_odds[1] * self._unweighted[1])[..., None]
        seen = self.leavers.units.observed * matvec(self.normal.unit_whiteners, self.residuals)
        factors = inverse_lower(self.normal.whiteners)[..., self.leavers.units.pattern, :, :]
        return matvec(factors, seen + unseen)

    @cached_property
    def _in_matrix(self) -> tuple[Array, Array]:
        """The gradients of μ and of σ in the covariance matrix."""
        scaled = matvec(self.normal.precision, self.residuals)
        of_mu = plus_transpose(product(self._innovation / 2, scaled))
        return of_mu, product(self._innovation / (2 * self.sigma[..., None]), self._innovation)

    @cached_property
    def _slopes(self) -> tuple[Array, Array]:
        """Those of μ and of σ in (β, θ)."""
        in_beta = matvec(self.leavers.units.design.mT, self._innovation)
        of_mu, of_sigma = map(self.normal.unit_slopes, self._in_matrix)
        join = namespace(in_beta).concatenate
        return join([in_beta, of_mu], -1), join([0 * in_beta, of_sigma], -1)

    @cached_property
    def _jacobians(self) -> tuple[Array, Array]:
        """Those of m and of s in (β, θ, γ)."""
        (of_mu, of_sigma), delta, slope = self._slopes, self._delta[..., None], self.leavers.slope
        join = namespace(of_mu).concatenate
        of_m = join([delta * of_mu, self.leavers.history + self._mu[..., None] * slope], -1)
        return of_m, join([delta * of_sigma, self.sigma[..., None] * slope], -1)

    @property
    def scores(self) -> Array:
        """By leaver, times its weight."""
        (of_m, of_s), (_, in_m, in_s, *_) = self._jacobians, self._integral[..., None]
        return in_m * of_m + in_s * of_s

    @property
    def derivatives(self) -> Derivatives:
        value, in_m, in_s, in_mm, in_ms, in_ss = self._integral[..., None]
        (of_m, of_s), (of_mu, of_sigma) = self._jacobians, self._slopes
        chained = of_m.mT @ (in_mm * of_m + in_ms * of_s) + of_s.mT @ (in_ms * of_m + in_ss * of_s)

        with_delta = self.leavers.slope.T @ (in_m * of_mu + in_s * of_sigma)
        delta = self._delta[..., None]
        own = self._curvature(in_m * delta, in_s * delta)
        curvature = symmetric_blocks(own, with_delta, 0 * outer(self.gamma))
        return Derivatives(value.sum((-2, -1)), self.scores.sum(-2), chained + curvature)

    def _curvature(self, in_mu: Array, in_sigma: Array) -> Array:
        """The Hessian in (β, θ) of the sum of μ and σ, each times these."""
        of_sigma, columns = self._slopes[1], self.beta.shape[-1]
        if isinstance(in_mu, np.ndarray) and not self._delta.any():
            return np.zeros((*in_mu.shape[:-2], of_sigma.shape[-1], of_sigma.shape[-1]))
        in_matrix = in_mu[..., None] * self._in_matrix[0] + in_sigma[..., None] * self._in_matrix[1]
        _, in_theta = self.normal.in_theta(in_matrix, -2 * in_matrix)
        of_root = of_sigma[..., columns:]
        in_theta = in_theta - of_root.mT @ (of_root * in_sigma / self.sigma[..., None])
        mixed = self.normal.mixed(in_mu * self._innovation)
        return symmetric_blocks(0 * outer(self.beta), mixed, in_theta)
