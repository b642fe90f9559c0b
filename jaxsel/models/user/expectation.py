"""The expectation of a function of one row's outcome, for any distribution that a user gives.

The user's code sees one row, under a `vmap` in which a `cond` would run both of its branches. So
the integral is a primitive, which `vmap` hands all the rows at once. It gathers those that need an
integral, tries them on a fixed grid, and gives the adaptive rule only those that fail its check.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxsel.models.user.programs.description import INTEGRAL
from jaxsel.models.user.programs.evaluation import evaluate
from jaxsel.models.user.programs.hoisting import hoist
from jaxsel.models.user.support import log_density, read_support, rough_domain
from jaxsel.numerics.derivatives import (
    Derivatives,
    distinct_derivatives,
    log_of,
    places_of_pairs,
    with_known_derivatives,
)
from jaxsel.numerics.quadrature.adaptive import Counts, RealLine, adaptive_derivatives
from jaxsel.numerics.quadrature.even_grid import grid_sums
from jaxsel.numerics.quadrature.pending import blank_results, packed, where_pending
from jaxsel.numerics.types import Array, ArrayLike

# A density whose log integral is further than this from zero is wrong, or has not been resolved.
_MASS_TOLERANCE = 1e-6
# Rows that a CPU takes together: enough to fill its vectors, and few enough to leave little idle.
_ROWS_AT_ONCE = 32


def _integrate(
    wanted: Array, *operands: Array, program: Any, count: int, discrete: bool, by_row: Any
) -> Array:
    """`operands` are the centre, the scale, `count` scalars and the constants of `program`.

    Those marked in `by_row` have the rows along their first axis, and all rows share the others.
    """
    at_nodes = jax.vmap(
        jax.vmap(partial(evaluate, program), (0, *(0 if each else None for each in by_row[2:]))),
        (0, *(None for _ in by_row[2:])),
    )

    def gathered(rows: Array) -> tuple[Array, Array, list[Array], list[Array]]:
        own = [x[rows] if each else x for x, each in zip(operands, by_row, strict=True)]
        centre, scale = (jnp.broadcast_to(each, rows.shape) for each in own[:2])
        return centre, scale, own[2 : 2 + count], own[2 + count :]

    def on_grid(rows: Array) -> tuple[Array, Array]:
        centre, scale, scalars, constants = gathered(rows)

        def integrand(x: Array, varied: Sequence[Array]) -> tuple[Array, Array]:
            density, _, weight = at_nodes(x, *varied, *constants)
            return density, weight

        sums, is_trusted = grid_sums(integrand, scalars, centre, scale)
        known = Derivatives(sums[0], sums[1 : count + 1], sums[places_of_pairs(count)])
        return packed(log_of(known)), ~is_trusted

    def log_integrands(x: Array, varied: Sequence[Array], constants: Any) -> Array:
        density, log_weight, _ = at_nodes(x, *varied, *constants)
        return jnp.where(density > -jnp.inf, jnp.stack([density, density + log_weight]), -jnp.inf)

    def adaptively(rows: Array) -> tuple[Array, Array]:
        centre, scale, scalars, constants = gathered(rows)
        domain = (Counts if discrete else RealLine)(centre, scale)
        value, *rest = adaptive_derivatives(
            distinct_derivatives, log_integrands, *scalars, domain, constants, 0
        )
        found = jnp.where(jnp.abs(value[0]) <= _MASS_TOLERANCE, value[1], jnp.nan)
        known = Derivatives(found, *(part[..., 1, :] for part in rest))
        return packed(known), jnp.isnan(found)

    results = blank_results(len(wanted), count)
    if not discrete:
        results, wanted = where_pending(on_grid, wanted, results, _ROWS_AT_ONCE)
    return where_pending(adaptively, wanted, results, _ROWS_AT_ONCE)[0]


def _batched(inputs: Any, axes: Any, *, by_row: Any, **params: Any) -> tuple[Array, int]:
    """The rows of every element of a batch, as one set of rows."""
    size = next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)
    leading = [
        x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(map(jnp.asarray, inputs), axes, strict=True)
    ]
    rows, joined, marks = leading[0].shape[1], [], []
    for x, axis, has_rows in zip(leading, axes, (True, *by_row), strict=True):
        marks.append(has_rows or axis is not None)
        if not marks[-1]:
            joined.append(x[0])
            continue
        x = x if has_rows else x[:, None]
        whole = jnp.broadcast_to(x, (size, rows, *x.shape[2:]))
        joined.append(whole.reshape(size * rows, *x.shape[2:]))
    found = _integral.bind(*joined, by_row=tuple(marks[1:]), **params)
    return found.reshape(size, rows, found.shape[1]), 0


_integral = Primitive(INTEGRAL)
_integral.def_impl(lambda *inputs, **params: jax.jit(partial(_integrate, **params))(*inputs))
_integral.def_abstract_eval(
    lambda wanted, *_, count, **__: jax.core.ShapedArray(
        (wanted.shape[0], 1 + count + count**2), np.dtype(float)
    )
)
batching.primitive_batchers[_integral] = _batched
mlir.register_lowering(_integral, mlir.lower_fun(_integrate, multiple_results=False))


def log_expectation(
    outcome: Any,
    log_weight: Callable[[Array], Array],
    wanted: ArrayLike = True,
    weight: Callable[[Array], Array] | None = None,
) -> Array:
    """log E[exp(log_weight(Y))] to 1e-8, with two derivatives, or NaN if that cannot be reached.

    The weight may have kinks and jumps. A row that is not `wanted` gives NaN, and costs nothing.
    `weight` may give the exponential of `log_weight` by a quicker way.
    """
    support, domain = read_support(outcome.support), rough_domain(outcome)

    def at_node(x: Array) -> tuple[Array, Array, Array]:
        y, log_jacobian = support.locate(x)
        density, log = log_density(outcome, y) + log_jacobian, jnp.asarray(log_weight(y), float)
        # Overflow at the ends of the support counts as zero: the check of the mass guards this.
        density = jnp.where(jnp.isfinite(density), density, -jnp.inf)
        return density, log, weight(y) if weight else jnp.exp(log)

    program, scalars, constants = hoist(at_node)
    count = len(scalars)

    def derivatives(*inputs: Any) -> Derivatives:
        *varied, (is_wanted, place, held) = inputs
        operands = (*place, *varied, *held)
        [found] = _integral.bind(
            is_wanted,
            *operands,
            program=program,
            count=count,
            discrete=support.discrete,
            by_row=(False,) * len(operands),
        )
        return Derivatives(found[0], found[1 : count + 1], found[count + 1 :].reshape(count, count))

    held = jnp.asarray(wanted, bool)[None], domain[:2], jax.lax.stop_gradient(constants)
    return with_known_derivatives(derivatives, scalars, held)
