"""An outcome as an increasing function of a standard normal score, which a copula can take."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.outcomes.families import Family, capped
from jaxsel.models.outcomes.ordinal import Ordinal
from jaxsel.numerics.gamma_scores import gamma_quantile, gamma_score
from jaxsel.numerics.types import Array

# The normal tail beyond this score underflows.
_NO_MASS = 40.0


@dataclass(frozen=True)
class Margin(ABC):
    family: Family

    @abstractmethod
    def outcome(self, z: Array, eta: Array, *auxiliary: Array) -> Array:
        """The outcome whose score is z."""

    def draw(self, key: Array, z: Array, eta: Array, *auxiliary: Array) -> tuple[Array, Array]:
        """An outcome and its score. `z` is a standard normal draw, which it may use."""
        return self.outcome(z, eta, *auxiliary), z


class Continuous(Margin):
    @abstractmethod
    def score(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        """Φ⁻¹ of P(Y ≤ y)."""

    def tilt(self, *auxiliary: Array) -> Array | float:
        """About the score that adds most to the mean."""
        return 0.0


class Discrete(Margin):
    """An outcome that takes the values 0, 1, ..., K."""

    @abstractmethod
    def cuts(self, eta: Array, *auxiliary: Array) -> Array:
        """Φ⁻¹ of P(Y ≤ k), for each k below K, with shape (K, rows)."""

    def outcome(self, z: Array, eta: Array, *auxiliary: Array) -> Array:
        return (z > self.cuts(eta, *auxiliary)).sum(0).astype(float)


class NormalMargin(Continuous):
    def score(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        return (y - eta) * jnp.exp(-auxiliary[0])

    def outcome(self, z: Array, eta: Array, *auxiliary: Array) -> Array:
        return eta + jnp.exp(auxiliary[0]) * z


class LognormalMargin(Continuous):
    def score(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        return (jnp.log(y) - eta) * jnp.exp(-auxiliary[0])

    def outcome(self, z: Array, eta: Array, *auxiliary: Array) -> Array:
        return jnp.exp(eta + jnp.exp(auxiliary[0]) * z)

    def tilt(self, *auxiliary: Array) -> Array:
        return jnp.exp(auxiliary[0])


class _GammaMargin(Continuous):
    def score(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        return gamma_score(jnp.log(y) - eta, capped(auxiliary[0]))

    def outcome(self, z: Array, eta: Array, *auxiliary: Array) -> Array:
        return jnp.exp(eta) * gamma_quantile(z, capped(auxiliary[0]))

    def draw(self, key: Array, z: Array, eta: Array, *auxiliary: Array) -> tuple[Array, Array]:
        # The quantile is good enough for a mean, but not for the log of a tiny outcome.
        y = self.family.sample(jax.random.fold_in(key, 1), eta, *auxiliary)
        return y, self.score(y, eta, *auxiliary)


class _ProbitMargin(Discrete):
    def cuts(self, eta: Array, *auxiliary: Array) -> Array:
        return -eta[None]


@dataclass(frozen=True)
class _OrderedProbitMargin(Discrete):
    family: Ordinal

    def cuts(self, eta: Array, *auxiliary: Array) -> Array:
        below = np.arange(self.family.scores[-1]).reshape(-1, *(1,) * eta.ndim)
        return jnp.clip(self.family.latent(below, eta, *auxiliary), -_NO_MASS, _NO_MASS)


_MARGINS: dict[str, type[Margin]] = {
    "gaussian": NormalMargin,
    "binomial": _ProbitMargin,
    "lognormal": LognormalMargin,
    "gamma": _GammaMargin,
    "ordinal": _OrderedProbitMargin,
}
FAMILIES_WITH_MARGINS = tuple(_MARGINS)


def margin_of(family: Family) -> Margin:
    """A discrete family must have the probit link, and any other its default."""
    return _MARGINS[family.name](family)
