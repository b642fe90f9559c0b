"""Sums over nodes of a mass times g(a + b y), with their derivatives."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import Derivatives, log_of, places_of_pairs
from jaxsel.numerics.types import Array

# A density's total may miss one by this much. It is the check that the nodes resolve the density.
MASS_TOLERANCE = 1e-11


class Term(NamedTuple):
    """A derivative of g, times a power of y, times a derivative of the mass in its parameter."""

    of_weight: int = 0
    power: int = 0
    of_mass: int = 0


# What a derivative in each kind of argument adds. A tilt multiplies the mass by exp(tilt * y).
INTERCEPT, SLOPE, PARAMETER, TILT = Term(1), Term(1, 1), Term(of_mass=1), Term(power=1)


def _terms(kinds: Sequence[Term]) -> list[Term]:
    chosen = (each for size in range(3) for each in combinations_with_replacement(kinds, size))
    return [Term(*map(sum, zip(Term(), *each, strict=True))) for each in chosen]


def blank_sums(kinds: Sequence[Term], rows: int) -> Array:
    return jnp.zeros((len(_terms(kinds)) + 1, rows))


def node_sums(
    kinds: Sequence[Term], mass: Array, log_mass: Derivatives, weights: Derivatives, y: Array
) -> Array:
    """By row: the sum, its distinct derivatives in arguments of these `kinds`, and the mass's own.

    Nodes lie along the last axis. `log_mass` gives the derivatives in the parameter.
    """
    terms, (_, score, curvature) = _terms(kinds), log_mass
    relative, ones = (1.0, score, curvature + score * score), np.ones(y.shape[-1])
    total = jnp.broadcast_to(mass @ ones, len(weights.value))
    factors = {term[1:]: y**term.power * relative[term.of_mass] for term in terms}
    if any(each.ndim > 1 for each in factors.values()):
        products = [mass * weights[term.of_weight] * factors[term[1:]] for term in terms]
        return jnp.vstack([jnp.stack(products) @ ones, total])
    # All rows share the factors, so a matrix product gives every sum with one derivative of g.
    shared, places = jnp.stack(list(factors.values()), axis=1), list(factors)
    if mass.ndim == 1:
        tables = [each @ (mass[:, None] * shared) for each in weights]
    else:
        tables = [(mass * each) @ shared for each in weights]
    return jnp.stack(
        [*(tables[term.of_weight][:, places.index(term[1:])] for term in terms), total]
    )


def as_columns(*arrays: Array) -> list[Array]:
    """Scalars stay so, and a term that has only those is taken once for all rows."""
    return [each[:, None] if jnp.ndim(each) else each for each in arrays]


def checked_log(sums: Array, count: int, is_trusted: Array) -> Derivatives:
    """The derivatives of the log of `node_sums` in its `count` arguments; NaN unless trusted."""
    is_trusted &= jnp.isfinite(sums).all(0) & (jnp.abs(sums[-1] - 1) < MASS_TOLERANCE)
    logs = log_of(Derivatives(sums[0], sums[1 : count + 1], sums[places_of_pairs(count)]))
    blanks = jnp.nan, 0.0, 0.0
    return Derivatives(*(jnp.where(is_trusted, *pair) for pair in zip(logs, blanks, strict=True)))
