"""Why a user's log-likelihood is NaN or infinite at its start: in which units, and by what.

This runs only after a failure. It calls the user's own function, with one parameter varied at a
time, since in a vector of coefficients one infinite factor makes every derivative NaN.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.parameters import Named
from jaxsel.numerics.types import Array

_MOST_SHOWN = 12
# Changes that take most parameters into the range that they need, or nearer to the data.
_CHANGES: tuple[Callable[[Array], Array], ...] = (
    np.negative,
    np.ones_like,
    lambda value: np.full_like(value, 0.5),
    lambda value: 100 * value,
    lambda value: value / 100,
)


class Fault(NamedTuple):
    """`names` are the parameters whose derivatives fail or, if the value does, that can mend it."""

    units: np.ndarray
    value: float  # in the first of those units, if it is not finite
    names: list[str]


def _along(units: Callable[[Named], Array], name: str, values: Named) -> Array:
    """Finite wherever the first two derivatives in one parameter are."""

    def slope(function: Callable[[Array], Array], at: Array) -> Array:
        return jax.jvp(function, (at,), (jnp.ones_like(at),))[1]

    first = partial(slope, lambda varied: units(Named(values | {name: varied})))
    return first(values[name]) + slope(first, values[name])


def find_fault(
    units: Callable[[Named], Array], values: Named, estimated: Collection[str]
) -> Fault | None:
    """`units` gives the log-likelihood of each unit, or their total."""
    evaluate = jax.jit(lambda named: jnp.ravel(units(named)))
    logliks = np.asarray(evaluate(values))
    if (failed := ~np.isfinite(logliks)).any():
        first = failed.argmax()

        def mend(*names: str) -> bool:
            tried = (values | {name: change(values[name]) for name in names} for change in _CHANGES)
            return any(np.isfinite(np.asarray(evaluate(Named(each)))[first]) for each in tried)

        names = list(filter(mend, estimated))
        if not names and mend(*estimated):
            names = [name for name in estimated if not mend(*set(estimated) - {name})]
        return Fault(failed, float(logliks[first]), names)
    by_name = {
        name: ~np.isfinite(np.ravel(jax.jit(partial(_along, units, name))(values)))
        for name in estimated
    }
    if not (names := [name for name, failed in by_name.items() if failed.any()]):
        return None
    failed = np.any(list(by_name.values()), axis=0)
    return Fault(failed, 0.0, names)


def find_hidden_fault(
    units: Callable[[Named, dict[int, Array]], Array],
    values: Named,
    estimated: Collection[str],
    arrays: dict[int, Array],
) -> Fault | None:
    """One in a branch that `jnp.where` leaves out, which only reverse mode meets.

    It spoils the gradient of every unit, so each unit is tried alone if the data can be divided.
    """

    def failures(own: dict[int, Array]) -> Array:
        def fails(name: str) -> Array:
            gradient = jax.grad(lambda v: units(Named(values | {name: v}), arrays | own).sum())
            slopes = jax.jvp(gradient, (values[name],), (jnp.ones_like(values[name]),))
            return ~jnp.isfinite(sum(slopes)).all()

        return jnp.array([fails(name) for name in estimated])

    if not (names := list(compress(estimated, np.asarray(jax.jit(failures)({}))))):
        return None
    shape = jax.eval_shape(units, values, arrays).shape[:1]
    alone = {k: array[:, None] for k, array in arrays.items() if shape and array.shape[:1] == shape}
    failed: Any = np.ones(1, bool)
    with suppress(TypeError, ValueError, IndexError):
        if 0 < (found := np.asarray(jax.jit(jax.vmap(failures))(alone)).any(1)).mean() < 1:
            failed = found
    return Fault(failed, 0.0, names)


def _listed(values: Mapping[str, Array]) -> str:
    shown = [f"{name} = {value:.4g}" for name, value in values.items() if not np.ndim(value)]
    return ", ".join(shown[:_MOST_SHOWN]) + (", ..." if len(shown) > _MOST_SHOWN else "")


def explanation(fault: Fault, where: str, inputs: Mapping[str, Array], remedy: str) -> str:
    """`where` names the units, `inputs` are the first one's, and `remedy` is for missing data."""
    names, listed = ", ".join(fault.names), _listed(inputs)
    missing = [name for name, value in inputs.items() if np.isnan(value).any()]
    there = f" There {listed}." if listed else ""
    if np.isfinite(fault.value):
        what = f"has NaN or infinite derivatives in {names} at init{where}.{there}"
        cause = "Look for a logarithm, root or power of zero, or a division by zero."
        guard = "jnp.where does not stop a NaN from reaching the gradient: replace"
        if missing:
            return f"The log-likelihood {what} {guard} missing values before using them."
        return f"The log-likelihood {what} {cause} {guard} the input, and not only the result."
    if fault.names:
        cause = f"It is finite at other values of {names}: change init, or add a constraint."
    elif missing:
        cause = f"The value of {', '.join(missing)} is missing. {remedy}"
    else:
        cause = "Check that the model allows these data, and that init is not too far from them."
    return f"The log-likelihood is {fault.value} at init{where}.{there} {cause}"
