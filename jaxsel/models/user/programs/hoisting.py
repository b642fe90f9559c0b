"""Functions of one number, y: the part of one that depends on y, and whether it is a line."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxsel.models.user.programs.reading import downstream, live_equations, variables
from jaxsel.numerics.types import Array

# Affine in all their inputs together.
_ADDITIVE = ("add", "sub", "neg", "select_n", "convert_element_type", "copy")


def hoist(function: Callable[[Array], Any]) -> tuple[ClosedJaxpr, list[Array], list[Array]]:
    """Split a closure into a program of `(x, *scalars, *constants)` and those, which lack x.

    All work that does not involve x is done at once. So a linear predictor is one scalar to
    differentiate in, however many coefficients it has.
    """
    traced = jax.make_jaxpr(function)(np.float64(0))
    whole, steps = traced.jaxpr, live_equations(traced.jaxpr)
    varying = downstream(steps, whole.invars)
    early = [each for each in steps if varying.isdisjoint(variables(each.invars))]
    late = [each for each in steps if not varying.isdisjoint(variables(each.invars))]
    read = variables([*(v for each in late for v in each.invars), *whole.outvars])
    handed = [v for v in dict.fromkeys(read) if v not in varying]

    def part(inputs: Sequence[Any], equations: Sequence[Any], outputs: Sequence[Any]) -> Any:
        unnamed = whole.debug_info._replace(arg_names=None, result_paths=None)
        jaxpr = Jaxpr([], inputs, outputs, equations, whole.effects, unnamed)
        return lambda *values: jax.core.eval_jaxpr(jaxpr, [], *values)

    values = part(whole.constvars, early, handed)(*traced.consts)
    # Only what comes from a tracer can have a derivative.
    sources = zip(whole.constvars, traced.consts, strict=True)
    passing = [each for each in early if each.primitive.name != "stop_gradient"]
    live = downstream(passing, [v for v, value in sources if isinstance(value, jax.core.Tracer)])
    free = [v in live and jnp.issubdtype(v.aval.dtype, jnp.floating) for v in handed]
    pairs = list(zip(values, free, strict=True))
    scalars = [each for value, is_free in pairs if is_free for each in _elements(value)]
    constants = [value for value, is_free in pairs if not is_free]
    remainder = part([*whole.invars, *handed], late, whole.outvars)

    def rest(x: Array, scalars: Sequence[Array], constants: Sequence[Array]) -> list[Array]:
        supply, held = iter(scalars), iter(constants)

        def rebuild(kind: Any) -> Array:
            elements = [next(supply) for _ in range(kind.size)]
            return jnp.asarray(elements if kind.ndim else elements[0], kind.dtype).reshape(
                kind.shape
            )

        inputs = [rebuild(v.aval) if f else next(held) for v, f in zip(handed, free, strict=True)]
        return remainder(x, *inputs)

    scalars = scalars or [jnp.zeros(())]
    return jax.make_jaxpr(rest)(np.float64(0), scalars, constants), scalars, constants


def _elements(value: Array) -> list[Array]:
    value = jnp.asarray(value, float)
    return list(value.ravel()) if value.ndim else [value]


def _is_affine_in(program: Any, sources: Sequence[Any]) -> bool:
    steps = live_equations(program)
    varying = downstream(steps, sources)
    for equation in steps:
        name = equation.primitive.name
        places = [k for k, each in enumerate(equation.invars) if varying & {*variables([each])}]
        if not places:
            continue
        if name == "jit":
            inner = equation.params["jaxpr"].jaxpr
            is_affine = _is_affine_in(inner, [inner.invars[k] for k in places])
        else:
            is_scaled = name == "mul" and len(places) == 1 or name == "div" and places == [0]
            # Rounding, or a condition, would first leave the doubles.
            is_affine = (name in _ADDITIVE or is_scaled) and equation.outvars[0].aval.dtype == float
        if not is_affine:
            return False
    return True


def is_affine(function: Callable[[Array], Array]) -> bool:
    """Whether its program shows it to be a + b y. No set of points could show that."""
    program = jax.make_jaxpr(function)(np.float64(0)).jaxpr
    return _is_affine_in(program, program.invars)
