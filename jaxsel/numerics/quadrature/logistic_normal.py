"""log E[expit(-(m + s Z))] for a standard normal Z, to 1e-8 for every m and s."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import roots_hermitenorm

from jaxsel.numerics.derivatives import (
    Derivatives,
    log_of,
    stored,
    with_known_derivatives,
)
from jaxsel.numerics.special import scaled_ndtr
from jaxsel.numerics.types import Array, ArrayLike

_CHUNK = 16
# The largest |s| that each count of Gauss-Hermite nodes serves. The mixture takes the rest.
_REACH = {16: 1.0, 32: 1.55, 48: 1.95}


def _hermite_chunks() -> tuple[Array, Array]:
    nodes, weights = np.hstack([roots_hermitenorm(count) for count in _REACH]).reshape(
        2, -1, _CHUNK
    )
    # With v = expit(-t), v and its first two derivatives in t are v times these quadratics in v.
    quadratics = np.array([[1.0, 0, 0], [-1, 1, 0], [1, -3, 2]])[[0, 1, 1, 2, 2, 2]]
    # Each derivative in s brings a factor of the node.
    moments = weights[..., None] * nodes[..., None] ** np.array([0, 0, 1, 0, 1, 2])
    return nodes, (moments[:, :, None] * quadratics.T)[..., None] / math.sqrt(2 * math.pi)


def logistic_as_mixture() -> tuple[Array, Array]:
    """A logistic variable is a normal one times twice Kolmogorov's (Monahan and Stefanski 1992)."""
    scales, j = np.geomspace(0.45, 9.0, 20), np.arange(1, 61)[:, None]
    weights = scales**2 * ((-1.0) ** (j - 1) * j**2 * np.exp(-((j * scales) ** 2) / 2)).sum(0)
    return scales, weights / weights.sum()


_NODES, _QUADRATICS = _hermite_chunks()
_FIRST_CHUNK = np.cumsum([0, *_REACH]) // _CHUNK
_SCALES, _SHARES = logistic_as_mixture()

# Both rules return the integral and its derivatives in m, s, mm, ms and ss, as six rows.


def _hermite(m: Array, s: Array, rule: Array) -> Array:
    def add_chunk(index: Array, sums: Array) -> Array:
        nodes, quadratics = jnp.asarray(_NODES)[index], jnp.asarray(_QUADRATICS)[index]
        at_nodes = stored(1 / (1 + jnp.exp(m + s * nodes[:, None])))
        terms = (
            v * (a + v * (b + v * c)) for v, (a, b, c) in zip(at_nodes, quadratics, strict=True)
        )
        return sums + stored(reduce(jnp.add, terms))

    chunks = jnp.asarray(_FIRST_CHUNK)
    first, last = chunks.take(rule + np.arange(2), mode="clip")
    return jax.lax.fori_loop(first, last, add_chunk, jnp.zeros((6, len(m))))


def _mixture(m: Array, s: Array, shift: Array) -> Array:
    precision = 1 / (_SCALES[:, None] ** 2 + s * s)
    rate = jnp.sqrt(precision)
    value, density = jax.jvp(lambda t: scaled_ndtr(t, shift), (-m * rate,), (rate + 0 * m,))
    # Weighted sums of the density give four derivatives in m; the heat equation gives those in s.
    sum1, sum3, sum5, sum7 = (_SHARES @ (density * precision**k) for k in range(4))
    second, third, fourth = m * sum3, sum3 - m * m * sum5, m * (m * m * sum7 - 3 * sum5)
    return jnp.stack(
        [_SHARES @ value, -sum1, s * second, second, s * third, second + s * s * fourth]
    )


@jax.jit
def _derivatives(m: Array, s: Array, refine: int) -> Derivatives:
    rule = refine + (jnp.abs(s).max() > np.array(list(_REACH.values()))).sum()
    steep = rule >= len(_REACH)
    # Keeps the mixture's terms from underflowing far in the tail.
    shift = jnp.where(steep, 0.5 * jnp.maximum(m, 0.0) ** 2 / (_SCALES[-1] ** 2 + s * s), 0.0)
    # A loop of one turn or none: under vmap, a cond would always pay for the mixture.
    sums = jax.lax.fori_loop(
        0, steep.astype(int), lambda turn, _: _mixture(m + turn, s, shift), _hermite(m, s, rule)
    )
    value, gradient, hessian = log_of(
        Derivatives(sums[0], sums[1:3], jnp.stack([sums[3:5], sums[4:]]))
    )
    return Derivatives(value - shift, gradient, hessian)


def log_logistic_normal(m: Array, s: Array, refine: ArrayLike = 0) -> Array:
    """The integral for a vector `m`, by the cheapest rule that suits `s`, or one `refine` finer."""
    # An exact reflection keeps the integrand's mass where the nodes are.
    reflect = m > s * s / 2
    inner = with_known_derivatives(_derivatives, (jnp.where(reflect, s * s - m, m), s), refine)
    return inner + jnp.where(reflect, s * s / 2 - m, 0.0)
