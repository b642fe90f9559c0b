"""Gathers the rows that still need an integral, so that the others do not pay for one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics import devices
from jaxsel.numerics.derivatives import Derivatives, with_known_derivatives
from jaxsel.numerics.types import Array, ArrayLike

# Rows that a CPU takes together. A small trial has about this many missing.
_ROWS_AT_ONCE = 16


def packed(known: Derivatives) -> Array:
    """Rows by their value, gradient and Hessian."""
    return jnp.concatenate([part.reshape(-1, part.shape[-1]) for part in known]).T


def blank_results(rows: int, count: int) -> Array:
    """Zero derivatives keep a row that the caller masks out of everyone else's."""
    return jnp.zeros((rows, 1 + count + count**2)).at[:, 0].set(jnp.nan)


def where_pending(
    rule: Callable[[Array], tuple[Array, Array]], pending: Array, results: Array, at_once: int
) -> tuple[Array, Array]:
    """Fill in the pending rows. `rule(rows)` gives their results, and whether each still pends."""
    size = len(pending) if devices.on_accelerator() else min(len(pending), at_once)
    count = pending.sum()
    [order] = jnp.nonzero(pending, size=len(pending))

    def visit(turn: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        rows = order[jnp.minimum(turn * size + np.arange(size), count - 1)]
        found, failed = rule(rows)
        return state[0].at[rows].set(found), state[1].at[rows].set(failed)

    return jax.lax.fori_loop(0, (count + size - 1) // size, visit, (results, pending))


def where_wanted(
    rule: Callable[..., Derivatives], wanted: Array, arguments: Sequence[Array], refine: ArrayLike
) -> Array:
    """The value of `rule(*arguments, refine)` in the wanted rows, with its derivatives; else NaN.

    An argument has an element for each row, or is a scalar, which `rule` gets as one.
    """
    count = len(arguments)

    def derivatives(*inputs: Any) -> Derivatives:
        *varied, is_wanted, level = inputs

        def of_rows(rows: Array) -> tuple[Array, Array]:
            found = packed(rule(*(each[rows] if each.ndim else each for each in varied), level))
            return found, np.zeros(len(rows), bool)

        blank = blank_results(len(is_wanted), count)
        found = where_pending(of_rows, is_wanted, blank, _ROWS_AT_ONCE)[0].T
        hessian = found[count + 1 :].reshape(count, count, -1)
        return Derivatives(found[0], found[1 : count + 1], hessian)

    return with_known_derivatives(derivatives, arguments, wanted, refine)
