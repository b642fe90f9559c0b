"""The expectation of a function of one row's outcome, for any distribution that a user gives."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsel.models.user.support import log_density, read_support, rough_domain
from jaxsel.models.user.tracing import hoist
from jaxsel.numerics.quadrature.adaptive import log_integrals
from jaxsel.numerics.types import Array, ArrayLike

# A density whose log integral is further than this from zero is wrong, or has not been resolved.
_MASS_TOLERANCE = 1e-6


def log_expectation(
    outcome: Any, log_weight: Callable[[Array], Array], wanted: ArrayLike = True
) -> Array:
    """log E[exp(log_weight(Y))] to 1e-8, with two derivatives, or NaN if that cannot be reached.

    The weight may have kinks and jumps. A row that is not `wanted` gives NaN, and costs little.
    """
    support, domain = read_support(outcome.support), rough_domain(outcome)

    def at_node(x: Array) -> Array:
        y, log_jacobian = support.locate(x)
        density = log_density(outcome, y) + log_jacobian
        # Overflow at the ends of the support counts as zero: the check of the mass guards this.
        inside = jnp.isfinite(density)
        return jnp.where(inside, jnp.stack([density, density + log_weight(y)]), -jnp.inf)

    rest, scalars, constants = hoist(at_node)

    def log_integrands(x: Array, varied: Sequence[Array], held: Any) -> Array:
        return jax.vmap(lambda at: rest(at, varied, held), out_axes=1)(x[:, 0])[..., None]

    domain = domain._replace(centre=jnp.where(wanted, domain.centre, jnp.nan)[None])
    log_mass, found = log_integrals(log_integrands, scalars, domain, constants)[:, 0]
    return found + jnp.where(jnp.abs(log_mass) <= _MASS_TOLERANCE, 0.0, jnp.nan)
