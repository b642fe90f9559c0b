"""Copulas that tie an outcome to a probit selection.

Each is a joint law of two standard normal variables: the outcome's normal score Z, and the error u
of the selection. A row is selected when `index + u > 0`. The `dependence` is atanh(rho) for the
Gaussian copula and atanh(tau) for the others, and is positive when high outcomes are selected more
often. Probabilities are logarithms, and keep their relative accuracy in the tails.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np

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

    @staticmethod
    def _either_way(
        log_probability: Callable[[Array, Array], Array], independent: Array, dependence: Array
    ) -> Array:
        """`log_probability(is_reflected, odds)` for the sign of `dependence`."""
        is_negative = dependence < 0
        size = jnp.where(is_negative, -dependence, dependence)
        ways = np.array([False, True]).reshape(2, *[1] * independent.ndim)
        own, other = log_probability(is_negative != ways, jnp.expm1(2 * size) / 2)
        # The other way, continued across zero, has half the share there and none from CORNER on.
        left = jnp.where(size < CORNER, 1 - size / CORNER, 0.0)
        share = left**3 * (1 - left / 2)
        return jnp.where(size < CORNER, own + share * (2 * independent - other - own), own)

    def log_given(self, z: Array, index: Array, dependence: Array, selected: bool = True) -> Array:
        log_y = log_minus_log_ndtr(-index)

        def log_probability(is_reflected: Array, odds: Array) -> Array:
            log_x = log_minus_log_ndtr(jnp.where(is_reflected, -z, z))
            _, log_rate = self._excess(log_x, log_y, odds)
            return log_one_minus_exp(log_rate) if selected else -jnp.exp(log_rate)

        independent = log_ndtr(index if selected else -index) + jnp.zeros_like(z)
        return self._either_way(log_probability, independent, dependence)

    def log_quadrant(
        self, z: Array, above: ArrayLike, index: Array, dependence: Array, selected: bool = True
    ) -> Array:
        log_y = log_minus_log_ndtr(-index)
        y = jnp.exp(log_y)
        independent = log_ndtr(jnp.where(above, -z, z)) + log_ndtr(index if selected else -index)

        def log_probability(is_reflected: Array, odds: Array) -> Array:
            log_x = log_minus_log_ndtr(jnp.where(is_reflected, -z, z))
            x, is_above = jnp.exp(log_x), is_reflected != above
            log_over_x, log_over_y = (
                self._excess(*pair, odds)[0] for pair in ((log_x, log_y), (log_y, log_x))
            )
            if not selected:
                low = -x - jnp.exp(log_over_x)
                return jnp.where(is_above, log_one_minus_exp(log_over_y) - y, low)
            # With both above, it is what independence gives and then C(u, v) - uv.
            gain = jnp.where(x > y, y - jnp.exp(log_over_x), x - jnp.exp(log_over_y))
            surplus = -jnp.expm1(-gain) * jnp.exp(gain - x - y)
            both = jnp.expm1(-x) * jnp.expm1(-y) + surplus
            high = jnp.log(jnp.where(both > _NEGLIGIBLE, both, _NEGLIGIBLE))
            return jnp.where(is_above, high, log_one_minus_exp(log_over_x) - x)

        return self._either_way(log_probability, independent, dependence)


class Clayton(_Reflected):
    name = "clayton"

    def _excess(self, log_x: Array, log_y: Array, odds: Array) -> tuple[Array, Array]:
        theta = 2 * odds
        leading = log_y + log_exprel(theta * jnp.exp(log_y)) - theta * jnp.exp(log_x)
        log_excess = log_log1p(theta, leading)
        return log_excess, log_excess + jnp.log1p(theta)


class Gumbel(_Reflected):
    name = "gumbel"

    def _excess(self, log_x: Array, log_y: Array, odds: Array) -> tuple[Array, Array]:
        # θ = 1 + odds, and A = x exp(growth).
        log_growth = log_log1p(1.0, (1 + odds) * (log_y - log_x)) - jnp.log1p(odds)
        log_ratio = log_x + log_exprel(jnp.exp(log_growth))
        log_rate = jnp.log(jnp.exp(log_ratio) + odds + _NEGLIGIBLE)
        return log_growth + log_ratio, log_growth + log_rate


GAUSSIAN = GaussianCopula()
COPULAS: dict[str, Copula] = {each.name: each for each in (GAUSSIAN, Frank(), Clayton(), Gumbel())}


def gaussian_rho(tau: float) -> float:
    """The correlation at which the Gaussian copula has this Kendall's tau."""
    return math.sin(math.pi / 2 * tau)
