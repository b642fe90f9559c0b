"""Links between a linear predictor and a mean."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from scipy.special import logit, ndtri

from jaxsel.numerics.special import expit, log_expit, log_ndtr, ndtr
from jaxsel.numerics.types import Array, ArrayLike

LinkName: TypeAlias = Literal["identity", "log", "logit", "probit", "cloglog"]


@dataclass(frozen=True)
class Link:
    """`inverse` runs in compiled code; `forward` is NumPy, for starting values."""

    name: str
    inverse: Callable[[Array], Array] = field(repr=False, compare=False)
    forward: Callable[[Any], Any] = field(repr=False, compare=False)

    def log_probability(self, eta: Array, event: ArrayLike) -> Array:
        """The log probability of an event where `event` is true, and of none elsewhere."""
        raise TypeError(f"The {self.name} link does not give a probability.")

    def complement(self, eta: Array) -> Array:
        """1 - inverse(eta), without cancellation."""
        return jnp.exp(self.log_probability(eta, False))


@dataclass(frozen=True)
class _Symmetric(Link):
    log_inverse: Callable[[Array], Array] = field(repr=False, compare=False)

    def log_probability(self, eta: Array, event: ArrayLike) -> Array:
        return self.log_inverse(jnp.where(event, eta, -eta))

    def complement(self, eta: Array) -> Array:
        return self.inverse(-eta)


# From here on exp(-exp(eta)) is zero in float64.
_CERTAIN = 7.0


class _ComplementaryLogLog(Link):
    def log_probability(self, eta: Array, event: ArrayLike) -> Array:
        rate = jnp.exp(jnp.where(event, jnp.minimum(eta, _CERTAIN), eta))
        rare = rate < 0.05
        square = jnp.where(rare, rate, 0.0) ** 2
        series = eta - rate / 2 + square * (1 / 24 - square * (1 / 2880 - square / 181440))
        direct = jnp.log1p(-jnp.exp(-jnp.where(rare, 1.0, rate)))
        return jnp.where(event, jnp.where(rare, series, direct), -rate)

    def complement(self, eta: Array) -> Array:
        return jnp.exp(-jnp.exp(jnp.minimum(eta, _CERTAIN)))


def _identity(x: Array) -> Array:
    return x


def _exp(eta: Array) -> Array:
    return jnp.exp(eta)


def _inverse_cloglog(eta: Array) -> Array:
    rate = jnp.exp(jnp.minimum(eta, _CERTAIN))
    # The derivative of expm1 rounds to zero for large rates.
    return jnp.where(rate < 1, -jnp.expm1(-rate), 1 - jnp.exp(-rate))


def _cloglog(mean: Array) -> Array:
    return np.log(-np.log1p(-mean))


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        Link("identity", _identity, _identity),
        Link("log", _exp, np.log),
        _Symmetric("logit", expit, logit, log_expit),
        _Symmetric("probit", ndtr, ndtri, log_ndtr),
        _ComplementaryLogLog("cloglog", _inverse_cloglog, _cloglog),
    )
}
