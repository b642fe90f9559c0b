"""The log of the bivariate normal distribution function, with relative accuracy in the tails.

The probability's derivative in t = atanh(rho) is a log-concave density (Plackett 1954). Integrating
it upwards, from rho = 0 or from rho = -1, only ever adds positive terms.
"""

import math

import jax
import jax.numpy as jnp
from scipy.special import roots_sh_legendre

from jaxsel.numerics.derivatives import (
    Derivatives,
    elementwise_derivatives,
    log_of,
    stored,
    with_known_derivatives,
)
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, log_ndtr, ndtr
from jaxsel.numerics.types import Array

_NODES, _WEIGHTS = roots_sh_legendre(48)
# The integrand is dropped where its log is this far below its largest.
_DEPTH = 24.0
# The normal distribution function rounds to one here, and its density to zero.
_CERTAIN = 40.0
# Up to this correlation a short rule has an absolute error near rounding, which is a small
# relative one if the probability is this far from zero and from one.
_SHORT_NODES, _SHORT_WEIGHTS = roots_sh_legendre(16)
_MODERATE_RHO, _MODERATE_TAIL = 0.85, 1e-5


def _log_added(falling: Array, rising: Array, t: Array) -> Array:
    """The log integral of exp(-falling / u - rising u) / (2 cosh), with u = exp(2 t), up to t."""
    start = jnp.where(t < 0, t - _DEPTH, 0.0)
    peak = jnp.clip(jnp.sqrt(falling / rising), jnp.exp(2 * start), jnp.exp(2 * t))
    least = falling / peak + rising * peak
    level = least + _DEPTH
    root = level + jnp.sqrt(jnp.maximum(level * level - 4 * falling * rising, 0.0))
    low = jnp.clip(0.5 * jnp.log(2 * falling / root), start, t)
    width = jnp.clip(0.5 * jnp.log(root / (2 * rising)), start, t) - low
    low, width, least = stored((low, width, least))
    growth = jnp.exp(low[..., None] + width[..., None] * _NODES)
    u = growth * growth
    exponent = least[..., None] - falling[..., None] / u - rising[..., None] * u
    total = (jnp.exp(jnp.minimum(exponent, 0.0)) * growth / (1 + u)) @ _WEIGHTS
    # So far out that the range rounds to nothing, the exponent is all that matters.
    return jnp.log(total * jnp.maximum(width, 1e-30)) - least


@jax.jit
def _derivatives(a: Array, b: Array, t: Array) -> Derivatives:
    total, gap = a + b, a - b
    falling, rising = total * total / 8, gap * gap / 8 + 1e-200
    constant = -falling - rising - math.log(math.pi)

    lower, upper = jnp.minimum(a, b), jnp.maximum(a, b)
    growth = jnp.exp(t)
    along, across = total / (2 * growth), gap * growth / 2
    log_lower, log_other, given_a, given_b = log_ndtr(
        jnp.stack([lower, jnp.where(t < 0, -upper, upper), along - across, along + across])
    )
    overlap = jnp.log(-jnp.expm1(jnp.minimum(log_other - log_lower, 0.0)))
    at_start = log_lower + jnp.where(t < 0, overlap, log_other)
    value = jnp.logaddexp(at_start, constant + _log_added(falling, rising, t))

    # Every derivative below is of the probability, over the probability.
    by_a = jnp.exp(given_a - a * a / 2 - LOG_ROOT_TWO_PI - value)
    by_b = jnp.exp(given_b - b * b / 2 - LOG_ROOT_TWO_PI - value)
    cosh, rho = (growth + 1 / growth) / 2, jnp.tanh(t)
    by_t = jnp.exp(constant - (along * along + across * across) / 2 - value) / (2 * cosh)
    density = by_t * cosh * cosh
    by_at, by_bt = -by_t * cosh * (along + across), -by_t * cosh * (along - across)
    second = jnp.array(
        [
            [-a * by_a - rho * density, density, by_at],
            [density, -b * by_b - rho * density, by_bt],
            [by_at, by_bt, by_t * (along * along - across * across - rho)],
        ]
    )
    gradient = jnp.stack([by_a, by_b, by_t])
    return Derivatives(value, gradient, second - gradient[:, None] * gradient)


def log_bivariate_ndtr(a: Array, b: Array, atanh_rho: Array) -> Array:
    """log P(U < a, V < b) for standard normals with correlation tanh(atanh_rho)."""
    a, b, _ = jnp.broadcast_arrays(a, b, atanh_rho)
    return with_known_derivatives(_derivatives, (a, b, atanh_rho))


def _log_cdf_anywhere(a: Array, b: Array, rho: Array) -> Array:
    lower, upper = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    is_empty = (lower == -jnp.inf) | (rho == -1) & (a + b <= 0)
    is_inside = jnp.isfinite(a) & jnp.isfinite(b) & (jnp.abs(rho) != 1)
    # Both branches get harmless arguments where they are not used, or gradients would be NaN.
    a_in, b_in, rho_in = (jnp.where(is_inside, each, 0.0) for each in (a, b, rho))
    inside = log_bivariate_ndtr(a_in, b_in, jnp.arctanh(rho_in))
    # On the edges one normal variable decides: it is below `lower`, and above -`upper` if opposed.
    is_opposed = (rho == -1) & (upper < jnp.inf) & ~is_empty
    top = log_ndtr(jnp.where(jnp.isfinite(lower), lower, _CERTAIN))
    bottom = jnp.where(is_opposed, log_ndtr(jnp.where(is_opposed, -upper, 0.0)) - top, -jnp.inf)
    edge = jnp.where(is_empty, -jnp.inf, top + jnp.log(-jnp.expm1(bottom)))
    is_valid = (jnp.abs(rho) <= 1) & ~jnp.isnan(a) & ~jnp.isnan(b)
    return jnp.where(is_valid, jnp.where(is_inside, inside, edge), jnp.nan)


def _moderate(a: Array, b: Array, rho: Array) -> Derivatives:
    """Those of the probability: that at rho = 0, plus an integral over tan(asin(rho) / 2)."""
    root = jnp.sqrt(1 - rho * rho)
    end, by_node = rho / (1 + root), (-1, *(1,) * a.ndim)
    tangent = end * _SHORT_NODES.reshape(by_node)
    plus, minus = 1 + tangent * tangent, 1 - tangent * tangent
    inverse = 1 / (plus * minus * minus)
    exponent = (2 * a * b * tangent - (a * a + b * b) / 2 * plus) * plus * plus * inverse
    heights = jnp.exp(exponent) * minus * minus * inverse
    added = jnp.tensordot(_SHORT_WEIGHTS, heights, 1) * end / math.pi

    a_given_b, b_given_a = (a - rho * b) / root, (b - rho * a) / root
    below = stored(ndtr(jnp.stack([a, b, a_given_b, b_given_a])))
    bells = stored(jnp.exp(-(jnp.stack([a, b, a_given_b]) ** 2) / 2 - LOG_ROOT_TWO_PI))
    by_a, by_b, density = bells[0] * below[3], bells[1] * below[2], bells[1] * bells[2] / root
    by_a_rho, by_b_rho = -density * a_given_b / root, -density * b_given_a / root
    second = [
        [-a * by_a - rho * density, density, by_a_rho],
        [density, -b * by_b - rho * density, by_b_rho],
        [by_a_rho, by_b_rho, density * (rho + a_given_b * b_given_a) / (root * root)],
    ]
    value = stored(below[0] * below[1] + added)
    return Derivatives(value, jnp.stack([by_a, by_b, density]), jnp.array(second))


@jax.jit
def _cdf_derivatives(a: Array, b: Array, rho: Array) -> Derivatives:
    quick = _moderate(a, b, rho)
    is_moderate = (jnp.abs(rho) <= _MODERATE_RHO) & (
        jnp.abs(quick.value - 0.5) < 0.5 - _MODERATE_TAIL
    )

    def mend(turn: Array, known: Derivatives) -> Derivatives:
        careful = elementwise_derivatives(_log_cdf_anywhere, (a + turn, b, rho))
        return jax.tree.map(lambda *pair: jnp.where(is_moderate, *pair), known, careful)

    # A loop of one turn or none: under vmap, a cond would always pay for the careful rule.
    return jax.lax.fori_loop(0, (~is_moderate).any().astype(int), mend, log_of(quick))


def log_bivariate_cdf(a: Array, b: Array, rho: Array) -> Array:
    """The same in terms of the correlation, which may be ±1. The limits may be infinite.

    The three have one shape.
    """
    return with_known_derivatives(_cdf_derivatives, (a, b, rho))
