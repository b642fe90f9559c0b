"""Cut a program in two, where the fewest numbers carry its derivatives across."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Var

from jaxsel.models.user.programs.reading import downstream, live_equations, variables

# How many numbers a variable counts for.
Width: TypeAlias = Callable[[Any], int]


class Parts(NamedTuple):
    """`after` takes the deferred inputs, and then the outputs of `before`, which takes the others.

    Derivatives pass only through the outputs that are `free`.
    """

    before: ClosedJaxpr
    after: ClosedJaxpr
    free: list[bool]


def _narrowest(
    steps: Sequence[Any], sources: list[Any], targets: list[Any], width: Width
) -> list[Any]:
    """The fewest numbers through which `targets` depend on `sources`: a least cut of the program.

    Of equal cuts it is the last, which leaves the least to compute afterwards.
    """
    from scipy.sparse import csgraph, csr_array

    nodes = [*sources, *(v for each in steps for v in each.outvars)]
    # A variable is an edge from 2k to 2k + 1, which carries as many numbers as it has.
    entry = {v: 2 * k for k, v in enumerate(nodes)}
    start, end, unlimited = 2 * len(nodes), 2 * len(nodes) + 1, 2**30
    edges = {(k, k + 1): width(v) for v, k in entry.items()}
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


def is_real(variable: Any) -> bool:
    return bool(jnp.issubdtype(variable.aval.dtype, jnp.floating))


def _passes_derivatives(equation: Any) -> bool:
    return equation.primitive.name != "stop_gradient" and any(map(is_real, equation.outvars))


def differentiable(steps: Sequence[Any], sources: Sequence[Any]) -> set[Any]:
    """The variables that may have a derivative in `sources`."""
    return downstream(list(filter(_passes_derivatives, steps)), sources)


def cut(
    program: ClosedJaxpr, sources: list[Any], late: set[Any], deferred: list[Any], width: Width
) -> Parts:
    """With derivatives in `sources`, and with the `late` variables in the second part.

    `late` holds the `deferred` inputs, and all that follows from any of its members.
    """
    whole, steps = program.jaxpr, live_equations(program.jaxpr)

    def inputs_of(made: set[Any]) -> list[Any]:
        read = (v for each in steps if not made.isdisjoint(each.outvars) for v in each.invars)
        return [v for v in dict.fromkeys(variables([*read, *whole.outvars])) if v not in made]

    early = [each for each in steps if late.isdisjoint(each.outvars)]
    live = differentiable(early, sources)
    passing = [each for each in early if not live.isdisjoint(each.outvars)]
    targets = [v for v in inputs_of(late) if v in live and is_real(v)]
    chosen = set(_narrowest(passing, sources, targets, width) if targets else ())
    # What follows from those is computed again, in the second part.
    inside = late | differentiable(early, list(chosen)) - chosen
    again = [
        each.replace(outvars=[Var(v.aval) if v in chosen else v for v in each.outvars])
        for each in steps
        if not inside.isdisjoint(each.outvars)
    ]
    handed, given = inputs_of(inside), [v for v in whole.invars if v not in deferred]
    unnamed = whole.debug_info._replace(arg_names=None, result_paths=None)
    before = Jaxpr(whole.constvars, given, handed, early, whole.effects, unnamed)
    after = Jaxpr([], [*deferred, *handed], whole.outvars, again, whole.effects, unnamed)
    free = [v in chosen for v in handed]
    return Parts(ClosedJaxpr(before, program.consts), ClosedJaxpr(after, []), free)
