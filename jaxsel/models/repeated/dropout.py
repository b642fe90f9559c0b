"""The chance of staying in the study and of leaving it, with derivatives in closed form.

A subject leaves with chance E[expit(-(m + s Z))]: the log-odds of staying have mean m and standard
deviation s, given the earlier outcomes. Everything takes batches, and NumPy or JAX arrays alike.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxsel.models.repeated.matrices import (
    flat,
    inverse_lower,
    namespace,
    padded,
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


class Kinds(NamedTuple):
    """Leavers who share a pattern and a visit of dropout, and so a conditional distribution.

    `units` and `visit` are those of one leaver of each kind.
    """

    units: Units
    visit: Array
    of_leaver: np.ndarray

    @classmethod
    def of(cls, units: Units, visit: Array) -> Self:
        _, first, of_leaver, _ = np.unique_all(units.pattern * visit.shape[1] + visit.argmax(1))
        return cls(units.take(first), visit[first], of_leaver)

    def totals(self, weights: np.ndarray, rows: Array) -> np.ndarray:
        """Weighted sums of the leavers' rows, for a batch of weights."""
        batch, kinds = weights.reshape(-1, len(rows)), len(self.visit)
        places = self.of_leaver[:, None] + kinds * np.arange(len(batch))
        by_leaver = batch.T.ravel(), places.ravel(), len(batch) * np.arange(len(rows) + 1)
        summing = scipy.sparse.csc_array(by_leaver, (kinds * len(batch), len(rows)))
        return (summing @ rows).reshape(*weights.shape[:-1], kinds, -1)


class Leavers(NamedTuple):
    """The log-odds of staying are `history` @ γ, plus `slope` @ γ times the unseen outcome.

    Attributes:
        places: Each one's among the subjects.
        visit: 1 at the visit of dropout, and 0 at the others.
        offset: What the units' outcome there lacks of the centred one.
        kinds: None in compiled code, where each leaver is a kind.
    """

    units: Units
    places: Array
    visit: Array
    history: Array
    slope: Array
    offset: Array
    kinds: Kinds | None = None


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
    def _by_kind(self) -> Normal:
        kinds = self.leavers.kinds
        return self.normal if kinds is None else replace(self.normal, units=kinds.units)

    def _of_each(self, by_kind: Array, axis: int) -> Array:
        kinds = self.leavers.kinds
        return by_kind if kinds is None else by_kind.take(kinds.of_leaver, axis)

    def _totals(self, weights: Array, rows: Array) -> Array:
        """By kind, for weights as (..., leavers, 1)."""
        kinds = self.leavers.kinds
        return weights * rows if kinds is None else kinds.totals(np.asarray(weights[..., 0]), rows)

    @cached_property
    def _conditional(self) -> tuple[Array, Array]:
        """By kind: σ, and the e for which e'r is the unseen residual less its prediction."""
        visit = (self.leavers.kinds or self.leavers).visit
        row = matvec(self._by_kind.unit_whiteners.mT, visit)
        sigma = 1 / dot(row, visit)
        return sigma, row * sigma[..., None]

    @cached_property
    def sigma(self) -> Array:
        return self._of_each(self._conditional[0], -1)

    @cached_property
    def _innovation(self) -> Array:
        return self._of_each(self._conditional[1], -2)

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
    def _sigma_in_matrix(self) -> Array:
        """By kind: the gradient of σ in the covariance matrix."""
        sigma, innovation = self._conditional
        return product(innovation / (2 * sigma[..., None]), innovation)

    @cached_property
    def _sigma_in_theta(self) -> Array:
        return self._by_kind.unit_slopes(self._sigma_in_matrix)

    @cached_property
    def _slopes(self) -> tuple[Array, Array]:
        """Those of μ and of σ in (β, θ)."""
        in_beta = matvec(self.leavers.units.design.mT, self._innovation)
        scaled = matvec(self._of_each(self._by_kind.precision, -3), self.residuals)
        in_theta = self.normal.unit_slopes(product(self._innovation, scaled))
        of_sigma = padded(self._sigma_in_theta, 1, in_beta.shape[-1], 0)
        return namespace(in_beta).concatenate([in_beta, in_theta], -1), self._of_each(of_sigma, -2)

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
        (sigma, innovation), units = self._conditional, self.leavers.units
        if isinstance(in_mu, np.ndarray) and not self._delta.any():
            size = self._slopes[0].shape[-1]
            return np.zeros((*in_mu.shape[:-2], size, size))
        # μ is linear in a leaver's data, so those of one kind can be added up first.
        design = self._totals(in_mu, flat(units.design)).reshape(*innovation.shape, -1)
        residuals = self._totals(in_mu, units.y) - matvec(design, self.beta[..., None, :])
        in_sigma = self._totals(in_sigma, np.ones((len(units.y), 1)))
        summed = replace(self._by_kind, units=self._by_kind.units._replace(design=design))
        in_matrix = plus_transpose(product(innovation / 2, matvec(summed.precision, residuals)))
        in_matrix = in_matrix + in_sigma[..., None] * self._sigma_in_matrix
        _, in_theta = summed.in_theta(in_matrix, -2 * in_matrix)
        of_sigma = self._sigma_in_theta
        in_theta = in_theta - of_sigma.mT @ (of_sigma * in_sigma / sigma[..., None])
        return symmetric_blocks(0 * outer(self.beta), summed.mixed(innovation), in_theta)
