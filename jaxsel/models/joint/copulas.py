"""Copulas that tie an outcome to a probit selection.

Each is a joint law of two standard normal variables: the outcome's normal score Z, and the error u
of the selection. A row is selected when `index + u > 0`. The `dependence` is atanh(rho) for the
Gaussian copula and atanh(tau) for the others, and is positive when high outcomes are selected more
often. Probabilities are logarithms, and keep their relative accuracy in the tails.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal, TypeAlias

import jax
import jax.numpy as jnp

from jaxsel.numerics.derivatives import (
    Derivatives,
    elementwise_derivatives,
    stored,
    with_known_derivatives,
)
from jaxsel.numerics.frank import frank_parameter
from jaxsel.numerics.logarithms import log_exprel, log_log1p, log_minus_log_ndtr, log_one_minus_exp
from jaxsel.numerics.quadrature.bivariate import log_bivariate_ndtr
from jaxsel.numerics.special import log_expit, log_ndtr
from jaxsel.numerics.types import Array, ArrayLike

CopulaName: TypeAlias = Literal["gaussian", "frank", "clayton", "gumbel"]

# Reflecting a copula leaves a corner in the likelihood at independence, where Newton's method
# could not converge. It is rounded off within this much tau of zero.
CORNER = 1e-4
# Added to a term that vanishes at independence. The square of its reciprocal is still finite.
_NEGLIGIBLE = 1e-100
# With both upper tails smaller than this, a difference would leave their overlap under nine digits.
_FAR_TAIL = 1e-6


@dataclass(frozen=True)
class Copula(ABC):
    """`selected` asks for a selected row, and False for one that is not."""

    name: ClassVar[str]
    parameter: ClassVar[str] = "tau"
    corner: ClassVar[float] = 0.0

    @abstractmethod
    def log_given(self, z: Array, index: Array, dependence: Array, selected: bool = True) -> Array:
        """log P(selected | Z = z)."""

    @abstractmethod
    def log_quadrant(
        self, z: Array, above: ArrayLike, index: Array, dependence: Array, selected: bool = True
    ) -> Array:
        """log P(Z > z, selected) where `above`, and log P(Z ≤ z, selected) elsewhere."""

    def selects(self, z: Array, noise: Array, index: Array, dependence: Array) -> Array:
        """A draw of the selection given Z, from standard normal `noise`."""
        return log_ndtr(-noise) < self.log_given(z, index, dependence)


class GaussianCopula(Copula):
    name = "gaussian"
    parameter = "rho"

    @staticmethod
    def index_given(z: Array, index: Array, dependence: Array) -> Array:
        """Φ⁻¹ of P(selected | Z = z)."""
        return index * jnp.cosh(dependence) + z * jnp.sinh(dependence)

    def log_given(self, z: Array, index: Array, dependence: Array, selected: bool = True) -> Array:
        given = self.index_given(z, index, dependence)
        return log_ndtr(given if selected else -given)

    def log_quadrant(
        self, z: Array, above: ArrayLike, index: Array, dependence: Array, selected: bool = True
    ) -> Array:
        sign, side = jnp.where(above, 1.0, -1.0), 1.0 if selected else -1.0
        return log_bivariate_ndtr(-sign * z, side * index, sign * side * dependence)

    def selects(self, z: Array, noise: Array, index: Array, dependence: Array) -> Array:
        return index + jnp.tanh(dependence) * z + noise / jnp.cosh(dependence) > 0


class Frank(Copula):
    """To reflect either variable only changes the sign of θ."""

    name = "frank"

    @staticmethod
    def _log_odds_terms(z: Array, limit: Array, theta: Array) -> tuple[Array, Array]:
        """Two logs whose difference is the log odds that u is below `limit`, given Z = z."""
        log_u, log_v, log_rest = log_ndtr(z), log_ndtr(limit), log_ndtr(-limit)
        v = jnp.exp(log_v)
        return (
            log_v + log_exprel(-theta * v) - theta * jnp.exp(log_u),
            log_rest + log_exprel(-theta * jnp.exp(log_rest)) - theta * v,
        )

    def log_given(self, z: Array, index: Array, dependence: Array, selected: bool = True) -> Array:
        below, above = self._log_odds_terms(z, -index, frank_parameter(dependence))
        return log_expit(above - below if selected else below - above)

    def log_quadrant(
        self, z: Array, above: ArrayLike, index: Array, dependence: Array, selected: bool = True
    ) -> Array:
        sign, side = jnp.where(above, 1.0, -1.0), 1.0 if selected else -1.0
        z, limit, theta = -sign * z, side * index, sign * side * frank_parameter(dependence)
        # C(u, v) = -log(1 - θ exp(leading)) / θ.
        scale, logs = log_exprel(-theta), (log_ndtr(z), log_ndtr(limit))
        leading = sum((each + log_exprel(-theta * jnp.exp(each)) for each in logs), -scale)
        # Where that difference would cancel, it is found as a sum of two positive terms.
        cancels = theta * jnp.exp(leading) > 0.5
        log_sum = jnp.logaddexp(*self._log_odds_terms(z, limit, theta)) - scale
        by_sum = jnp.log(jnp.where(cancels, -log_sum, 1.0) / jnp.where(cancels, theta, 1.0))
        return jnp.where(cancels, by_sum, log_log1p(jnp.where(cancels, 0.0, -theta), leading))


class _Reflected(Copula):
    """A copula of positive dependence only. For a negative one, the outcome is reflected.

    With x = -log Φ(z) and y = -log Φ(-index), the copula is exp(-A(x, y)).
    """

    corner = CORNER

    @abstractmethod
    def _excess(self, log_x: Array, log_y: Array, odds: Array) -> tuple[Array, Array]:
        """The logs of A - x, and of -log P(not selected | z). `odds` is tau / (1 - tau)."""

    @abstractmethod
    def _mended(self, gain: Array, x: Array, y: Array, odds: Array) -> Array:
        """`gain` is x + y - A. Far in the upper tail, its rounding error can exceed x y."""

    def _given(self, selected: bool, z: Array, index: Array, odds: Array) -> Array:
        _, log_rate = self._excess(log_minus_log_ndtr(z), log_minus_log_ndtr(-index), odds)
        return log_one_minus_exp(log_rate) if selected else -jnp.exp(log_rate)

    def _quadrant(self, selected: bool, above: Array, z: Array, index: Array, odds: Array) -> Array:
        logs = log_minus_log_ndtr(jnp.stack(jnp.broadcast_arrays(z, -index)))
        log_over = self._excess(logs, logs[::-1], odds)[0]
        (x, y), (over_x, over_y) = stored((jnp.exp(logs), jnp.exp(log_over)))
        if not selected:
            return jnp.where(above, log_one_minus_exp(log_over[1]) - y, -x - over_x)
        # With both above, it is what independence gives and then C(u, v) - uv.
        gain = self._mended(jnp.where(x > y, y - over_x, x - over_y), x, y, odds)
        both = jnp.expm1(-x) * jnp.expm1(-y) - jnp.expm1(-gain) * jnp.exp(gain - x - y)
        high = jnp.log(jnp.where(both > 0, both, 0.0) + _NEGLIGIBLE)
        # Below that it falls as under independence. A level floor would make maxima of its own.
        share = jnp.exp(math.log(_NEGLIGIBLE) - high)
        high += share * (jnp.minimum(logs, 0.0).sum(0) - high)
        return jnp.where(above, high, log_one_minus_exp(log_over[0]) - x)

    def log_given(self, z: Array, index: Array, dependence: Array, selected: bool = True) -> Array:
        return with_known_derivatives(partial(_either_way, self, selected), (z, index, dependence))

    def log_quadrant(
        self, z: Array, above: ArrayLike, index: Array, dependence: Array, selected: bool = True
    ) -> Array:
        derivatives = partial(_either_way, self, selected)
        return with_known_derivatives(derivatives, (z, index, dependence), jnp.asarray(above))


@partial(jax.jit, static_argnums=(0, 1))
def _either_way(
    copula: _Reflected,
    selected: bool,
    z: Array,
    index: Array,
    dependence: Array,
    above: Array | None = None,
) -> Derivatives:
    """Those of `log_quadrant`, or without `above` of `log_given`, for either sign of dependence."""
    is_negative = dependence < 0

    def term(is_other: Array, z: Array, index: Array, dependence: Array) -> Array:
        size = jnp.where(is_negative, -dependence, dependence)
        is_reflected = is_negative != is_other
        arguments = jnp.where(is_reflected, -z, z), index, jnp.expm1(2 * size) / 2
        independent = log_ndtr(index if selected else -index)
        if above is None:
            found = copula._given(selected, *arguments)
        else:
            found = copula._quadrant(selected, is_reflected != above, *arguments)
            independent += log_ndtr(jnp.where(above, -z, z))
        # The other way, continued across zero, has half the share there and none from CORNER on.
        left = jnp.where(size < CORNER, 1 - size / CORNER, 0.0)
        share = left**3 * (1 - left / 2)
        return jnp.where(is_other, share * (2 * independent - found), (1 - share) * found)

    def add(way: Array, total: Derivatives) -> Derivatives:
        found = elementwise_derivatives(partial(term, way > 0), (z, index, dependence))
        return jax.tree.map(jnp.add, total, found)

    shape = jnp.broadcast_shapes(z.shape, index.shape, () if above is None else above.shape)
    zero = Derivatives(*(jnp.zeros((3,) * order + shape) for order in range(3)))
    return jax.lax.fori_loop(0, 1 + (jnp.abs(dependence) < CORNER).any(), add, zero)


class Clayton(_Reflected):
    name = "clayton"

    def _excess(self, log_x: Array, log_y: Array, odds: Array) -> tuple[Array, Array]:
        theta = 2 * odds
        leading = log_y + log_exprel(theta * jnp.exp(log_y)) - theta * jnp.exp(log_x)
        log_excess = log_log1p(theta, leading)
        return log_excess, log_excess + jnp.log1p(theta)

    def _mended(self, gain: Array, x: Array, y: Array, odds: Array) -> Array:
        series = 2 * odds * x * y * (1 - odds * (x + y))
        return jnp.where((1 + odds) * (x + y) < _FAR_TAIL, series, gain)


class Gumbel(_Reflected):
    name = "gumbel"

    def _excess(self, log_x: Array, log_y: Array, odds: Array) -> tuple[Array, Array]:
        # θ = 1 + odds, and A = x exp(growth).
        log_growth = log_log1p(1.0, (1 + odds) * (log_y - log_x)) - jnp.log1p(odds)
        log_ratio = log_x + log_exprel(jnp.exp(log_growth))
        log_rate = jnp.log(jnp.exp(log_ratio) + odds + _NEGLIGIBLE)
        return log_growth + log_ratio, log_growth + log_rate

    def _mended(self, gain: Array, x: Array, y: Array, odds: Array) -> Array:
        """With any dependence at all, the gain is far larger than its error."""
        return jnp.where((odds == 0) & (x + y < _FAR_TAIL), 0.0, gain)


GAUSSIAN = GaussianCopula()
COPULAS: dict[str, Copula] = {each.name: each for each in (GAUSSIAN, Frank(), Clayton(), Gumbel())}


def gaussian_rho(tau: float) -> float:
    """The correlation at which the Gaussian copula has this Kendall's tau."""
    return math.sin(math.pi / 2 * tau)
