"""Gathers the rows that still need an integral, so that the others do not pay for one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics import devices
from jaxsel.numerics.derivatives import Derivatives, with_known_derivatives
from jaxsel.numerics.types import Array, ArrayLike


class Rule(NamedTuple):
    """One way to take an integral.

    Attributes:
        derivatives: From the arguments and `refine`. The value is NaN in a row where it fails.
        at_once: How many rows a CPU gives it together.
        suits: From the arguments, the rows in which it is worth trying.
    """

    derivatives: Callable[..., Derivatives]
    at_once: int
    suits: Callable[..., ArrayLike] = lambda *_: True


def packed(known: Derivatives) -> Array:
    """Rows by their value, gradient and Hessian."""
    return jnp.concatenate([part.reshape(-1, part.shape[-1]) for part in known]).T


def blank_results(rows: int, count: int) -> Array:
    """Zero derivatives keep a row that the caller masks out of everyone else's."""
    return jnp.broadcast_to(np.r_[np.nan, np.zeros(count + count**2)], (rows, 1 + count + count**2))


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


def _fill_windows(
    rule: Rule, pending: Array, arguments: Sequence[Array], refine: Array, results: Array
) -> Array:
    """Pending rows mostly lie together, so each group is a window that starts at one."""
    rows = len(pending)
    size, places = rows if devices.on_accelerator() else min(rows, rule.at_once), np.arange(rows)

    def next_from(start: ArrayLike) -> Array:
        return jnp.where(pending & (places >= start), places, rows).min()

    def visit(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, results = state
        start = jnp.minimum(first, rows - size)

        def window(values: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(
                values, start, size, -1, allow_negative_indices=False
            )

        # The other rows of a window could be absurd, so they repeat the first.
        is_own = window(pending)
        own = [jnp.where(is_own, window(x), x[first]) if x.ndim else x for x in arguments]
        found = jnp.where(is_own, packed(rule.derivatives(*own, refine)).T, window(results))
        return next_from(start + size), jax.lax.dynamic_update_slice_in_dim(
            results, found, start, 1
        )

    return jax.lax.while_loop(lambda state: state[0] < rows, visit, (next_from(0), results))[1]


def where_wanted(
    rules: Sequence[Rule], wanted: Array, arguments: Sequence[Array], refine: ArrayLike
) -> Array:
    """In each wanted row, the value of the first rule that serves, with its derivatives; else NaN.

    An argument has an element for each row, or is a scalar, which a rule gets as one.
    """
    count = len(arguments)

    def derivatives(*inputs: Any) -> Derivatives:
        *varied, is_wanted, level = inputs
        found = blank_results(len(is_wanted), count).T
        for rule in rules:
            pending = is_wanted & jnp.isnan(found[0]) & rule.suits(*varied)
            found = _fill_windows(rule, pending, varied, level, found)
        hessian = found[count + 1 :].reshape(count, count, -1)
        return Derivatives(found[0], found[1 : count + 1], hessian)

    return with_known_derivatives(derivatives, arguments, wanted, refine)
