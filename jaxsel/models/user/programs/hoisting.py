"""Functions of one number, y: the part of one that depends on y, and whether it is a line."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxsel.models.user.programs.cutting import cut, is_real
from jaxsel.models.user.programs.reading import downstream, live_equations, variables
from jaxsel.numerics.types import Array

# Affine in all their inputs together.
_ADDITIVE = ("add", "sub", "neg", "select_n", "convert_element_type", "copy")


def hoist(function: Callable[[Array], Any]) -> tuple[ClosedJaxpr, list[Array], list[Array]]:
    """Split a closure into a program of `(x, *scalars, *constants)` and those, which lack x.

    The scalars are as few as can carry its derivatives, whose cost grows as their square. So a
    linear predictor is one, however many coefficients it has, and so is a scale with its log.
    """
    traced = jax.make_jaxpr(function)(np.float64(0))
    whole = traced.jaxpr
    # Only what comes from a tracer can have a derivative.
    given = zip(whole.constvars, traced.consts, strict=True)
    sources = [v for v, value in given if isinstance(value, jax.core.Tracer) and is_real(v)]
    varying = downstream(whole.eqns, whole.invars)
    # A closed jaxpr is not meant to hold tracers, so they become inputs.
    inputs = [*whole.constvars, *whole.invars]
    unnamed = whole.debug_info._replace(arg_names=None)
    opened = ClosedJaxpr(whole.replace(constvars=[], invars=inputs, debug_info=unnamed), [])
    before, after, free = cut(opened, sources, varying, whole.invars, lambda v: v.aval.size)
    pairs = list(zip(jaxpr_as_fun(before)(*traced.consts), free, strict=True))
    scalars = [each for value, is_free in pairs if is_free for each in _elements(value)]
    constants = [value for value, is_free in pairs if not is_free]

    def rest(x: Array, scalars: Sequence[Array], constants: Sequence[Array]) -> list[Array]:
        supply, held = iter(scalars), iter(constants)

        def rebuild(kind: Any) -> Array:
            elements = [next(supply) for _ in range(kind.size)]
            return jnp.asarray(elements if kind.ndim else elements[0], kind.dtype).reshape(
                kind.shape
            )

        kinds = zip(after.in_avals[1:], free, strict=True)
        return list(jaxpr_as_fun(after)(x, *(rebuild(k) if f else next(held) for k, f in kinds)))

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
