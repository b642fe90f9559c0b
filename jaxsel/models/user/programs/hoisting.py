"""Functions of one number, y: the part of one that depends on y, and whether it is a line."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Var

from jaxsel.models.user.programs.reading import downstream, live_equations, variables
from jaxsel.numerics.types import Array

# Affine in all their inputs together.
_ADDITIVE = ("add", "sub", "neg", "select_n", "convert_element_type", "copy")


def _narrowest(steps: Sequence[Any], sources: list[Any], targets: list[Any]) -> list[Any]:
    """The fewest numbers through which `targets` depend on `sources`: a least cut of the program.

    Of equal cuts it is the last, which leaves the least to compute afterwards.
    """
    from scipy.sparse import csgraph, csr_array

    nodes = [*sources, *(v for each in steps for v in each.outvars)]
    # A variable is an edge from 2k to 2k + 1, which carries as many numbers as it has.
    entry = {v: 2 * k for k, v in enumerate(nodes)}
    start, end, unlimited = 2 * len(nodes), 2 * len(nodes) + 1, 2**30
    edges = {(k, k + 1): v.aval.size for v, k in entry.items()}
    edges |= {(start, entry[v]): unlimited for v in sources}
    edges |= {(entry[v] + 1, end): unlimited for v in targets}
    for equation in steps:
        inputs = [v for v in variables(equation.invars) if v in entry]
        edges |= {(entry[v] + 1, entry[w]): unlimited for v in inputs for w in equation.outvars}
    places = tuple(np.array(list(edges), np.int32).T)
    capacity = csr_array((np.array(list(edges.values()), np.int32), places), (end + 1, end + 1))
    spare = capacity - csgraph.maximum_flow(capacity, start, end).flow
    after = set(csgraph.breadth_first_order((spare > 0).T, end, return_predecessors=False))
    return [v for v, k in entry.items() if k + 1 in after and k not in after]


def _is_real(variable: Any) -> bool:
    return bool(jnp.issubdtype(variable.aval.dtype, jnp.floating))


def _passes_derivatives(equation: Any) -> bool:
    return equation.primitive.name != "stop_gradient" and any(map(_is_real, equation.outvars))


def _free_variables(traced: ClosedJaxpr, early: list[Any], read: list[Any]) -> list[Any]:
    """Those to take derivatives in, given what the rest of the program will `read`."""
    # Only what comes from a tracer can have a derivative.
    given = zip(traced.jaxpr.constvars, traced.consts, strict=True)
    sources = [v for v, value in given if isinstance(value, jax.core.Tracer) and _is_real(v)]
    live, passing = set(sources), []
    for equation in early:
        if _passes_derivatives(equation) and not live.isdisjoint(variables(equation.invars)):
            live.update(equation.outvars)
            passing.append(equation)
    targets = [v for v in read if v in live and _is_real(v)]
    return _narrowest(passing, sources, targets) if targets else []


def hoist(function: Callable[[Array], Any]) -> tuple[ClosedJaxpr, list[Array], list[Array]]:
    """Split a closure into a program of `(x, *scalars, *constants)` and those, which lack x.

    The scalars are as few as can carry its derivatives, whose cost grows as their square. So a
    linear predictor is one, however many coefficients it has, and so is a scale with its log.
    """
    traced = jax.make_jaxpr(function)(np.float64(0))
    whole, steps = traced.jaxpr, live_equations(traced.jaxpr)

    def inputs_of(equations: list[Any], made: set[Any]) -> list[Any]:
        read = variables([*(v for each in equations for v in each.invars), *whole.outvars])
        return [v for v in dict.fromkeys(read) if v not in made]

    def part(inputs: Sequence[Any], equations: Sequence[Any], outputs: Sequence[Any]) -> Any:
        unnamed = whole.debug_info._replace(arg_names=None, result_paths=None)
        jaxpr = Jaxpr([], inputs, outputs, equations, whole.effects, unnamed)
        return lambda *values: jax.core.eval_jaxpr(jaxpr, [], *values)

    varying = downstream(steps, whole.invars)
    early = [each for each in steps if varying.isdisjoint(each.outvars)]
    with_x = [each for each in steps if not varying.isdisjoint(each.outvars)]
    chosen = _free_variables(traced, early, inputs_of(with_x, varying))
    # What follows from those is computed again, inside.
    inside = varying | downstream(list(filter(_passes_derivatives, early)), chosen) - set(chosen)
    late = [
        each.replace(outvars=[Var(v.aval) if v in chosen else v for v in each.outvars])
        for each in steps
        if not inside.isdisjoint(each.outvars)
    ]
    handed = inputs_of(late, inside)
    free = [v in chosen for v in handed]
    pairs = list(zip(part(whole.constvars, early, handed)(*traced.consts), free, strict=True))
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
