"""Run a program, with jaxsel's own kernels in the place of JAX's slowest.

On a CPU, JAX's log-gamma with its derivatives, and its gamma and Poisson draws, would be most of a
refit. Each substitute is the same function to rounding, or draws from the same distribution.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from jaxsel.models.user.programs.reading import called_function, is_sealed, live_equations
from jaxsel.numerics import random
from jaxsel.numerics.elementary import erf, erfc, log_add_exp, log_gamma, log_ndtr_anywhere
from jaxsel.numerics.splitmix import splitmix_key
from jaxsel.numerics.types import Array

# With how many arguments each takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Array], int]] = {
    "lgamma": (log_gamma, 1),
    "erf": (erf, 1),
    "erfc": (erfc, 1),
    "log_ndtr": (log_ndtr_anywhere, 1),
    "logaddexp": (log_add_exp, 2),
}


def _gamma(key: Array, shape: Array) -> Array:
    return shape * random.gamma(splitmix_key(key), shape, shape.shape)


def _poisson(key: Array, mean: Array) -> Array:
    # JAX marks a mean that is not valid by -1.
    return jnp.where(mean >= 0, random.poisson(splitmix_key(key), mean), -1)


_SAMPLERS = {"random_gamma": _gamma, "_poisson": _poisson}
_keeps_jax_samplers = ContextVar("keeps_jax_samplers", default=False)


@contextmanager
def jax_samplers(are_kept: bool) -> Iterator[None]:
    """For the code being traced. A stored run goes on with the samplers that began it."""
    token = _keeps_jax_samplers.set(are_kept)
    try:
        yield
    finally:
        _keeps_jax_samplers.reset(token)


def _draw(sampler: Callable[..., Array], dtype: Any, key: Array, parameter: Array) -> Array:
    """Under the user's `vmap`, the parameter's leading axes each have their own keys."""
    for _ in key.shape:
        sampler = jax.vmap(sampler)
    return sampler(key, jnp.asarray(parameter, float)).astype(dtype)


def _substitute(equation: Any, is_simulator: bool) -> Callable[..., Array] | None:
    name = called_function(equation) or equation.primitive.name
    if name not in _FUNCTIONS and not (is_simulator and name in _SAMPLERS):
        return None
    inputs, outputs = ([each.aval for each in end] for end in (equation.invars, equation.outvars))
    # A call that has been transformed keeps its name, but not its form.
    function, count = _FUNCTIONS.get(name, (None, 2))
    if (len(inputs), len(outputs)) != (count, 1):
        return None
    [output] = outputs
    if function:
        is_double = all(each.dtype == float for each in (*inputs, output))
        is_aligned = all(each.shape in ((), output.shape) for each in inputs)
        return function if is_double and is_aligned and equation.primitive.name != "jit" else None
    key, parameter = inputs
    is_aligned = key.shape == () or key.shape == parameter.shape or name == "random_gamma"
    if equation.params.get("log_space") or not is_aligned or parameter.shape != output.shape:
        return None
    return partial(_draw, _SAMPLERS[name], output.dtype)


def _is_worth_opening(equation: Any, is_simulator: bool) -> bool:
    """Whether it is a `jit` with something to substitute. Others keep JAX's cached derivatives."""
    if equation.primitive.name != "jit":
        return False
    return not is_sealed(equation) or any(
        _substitute(each, is_simulator) or _is_worth_opening(each, is_simulator)
        for each in equation.params["jaxpr"].eqns
    )


def evaluate(program: Any, *arguments: Any, is_simulator: bool = False) -> list[Array]:
    """The outputs of a closed jaxpr.

    Only a simulator's draws are substituted. Those of a simulated likelihood are part of its value.
    """
    body, is_simulator = program.jaxpr, is_simulator and not _keeps_jax_samplers.get()
    values = dict(zip([*body.constvars, *body.invars], [*program.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    # A print or a check is kept, though no output depends on it.
    for equation in body.eqns if body.effects else live_equations(body):
        inputs, primitive = [read(each) for each in equation.invars], equation.primitive
        if substitute := _substitute(equation, is_simulator):
            results = [substitute(*inputs)]
        elif _is_worth_opening(equation, is_simulator):
            results = evaluate(equation.params["jaxpr"], *inputs, is_simulator=is_simulator)
        else:
            with equation.ctx.manager:
                found = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
            results = found if primitive.multiple_results else [found]
        values.update(zip(equation.outvars, results, strict=True))
    return [read(each) for each in body.outvars]
