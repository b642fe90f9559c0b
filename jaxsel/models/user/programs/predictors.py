"""Find the linear predictors of a row-by-row program, and take its derivatives in those.

Otherwise the row's whole density is differentiated once for each coefficient. Any cut gives the
same derivatives: which operations count as linear decides only how quick they are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from jaxsel.models.user.programs.cutting import cut, differentiable
from jaxsel.models.user.programs.evaluation import evaluate
from jaxsel.models.user.programs.reading import (
    downstream,
    equations,
    live_equations,
    subprograms,
    variables,
)
from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives, with_known_derivatives
from jaxsel.numerics.types import Array

_LINEAR = frozenset(
    """add sub neg dot_general gather reshape squeeze slice transpose broadcast_in_dim reduce_sum
    concatenate convert_element_type""".split()  # noqa: SIM905
)
# The work grows as the square of this many predictors and shared values, and must repay itself.
_MOST_PREDICTORS = 6
_COEFFICIENTS_PER_PREDICTOR = 2


def _is_linear(equation: Any, live: set[Any]) -> bool:
    if equation.primitive.name in ("mul", "div"):
        return len(live.intersection(variables(equation.invars))) == 1
    return equation.primitive.name in _LINEAR


def through_predictors(
    program: ClosedJaxpr, row_inputs: Sequence[int]
) -> Callable[..., Array] | None:
    """The same function, with quicker derivatives in its first input; None if there are none.

    `row_inputs` are the places of the inputs whose rows it has been proved to keep apart.
    """
    if any(each.primitive.name.startswith("custom_vjp") for each in equations(program)):
        return None  # It has no forward mode.
    whole, steps, [size] = program.jaxpr, live_equations(program.jaxpr), program.out_avals[0].shape
    rows = [whole.invars[place] for place in row_inputs]
    # A call might ignore the rows that it is given, but no plain operation can lose them.
    by_row = downstream([each for each in steps if not any(subprograms(each))], rows)
    live = differentiable(steps, whole.invars[:1])
    moving = downstream(steps, rows) & live
    bent = [v for each in steps if not _is_linear(each, live) for v in each.outvars if v in moving]

    def row_axis(variable: Any) -> int | None:
        """Whatever is computed from rows has them along one axis, which its length gives away."""
        shape = variable.aval.shape
        return shape.index(size) if variable in by_row and shape.count(size) == 1 else None

    def width(variable: Any) -> int:
        return int(variable.aval.size // (1 if row_axis(variable) is None else size))

    before, after, free = cut(program, whole.invars[:1], downstream(steps, bent), [], width)
    chosen = [v for v, is_free in zip(before.jaxpr.outvars, free, strict=True) if is_free]
    most = min(_MOST_PREDICTORS, whole.invars[0].aval.size / _COEFFICIENTS_PER_PREDICTOR)
    if not 0 < sum(map(width, chosen)) <= most:
        return None

    def apart(variable: Any, value: Array) -> list[Array]:
        if (axis := row_axis(variable)) is None:
            return list(jnp.ravel(value).astype(float))
        return list(jnp.moveaxis(value, axis, -1).reshape(-1, size).astype(float))

    def joined(variable: Any, elements: list[Array]) -> Array:
        value, shape = jnp.stack(elements).astype(variable.aval.dtype), variable.aval.shape
        if (axis := row_axis(variable)) is None:
            return value.reshape(shape)
        return jnp.moveaxis(value.reshape(*shape[:axis], *shape[axis + 1 :], size), -1, axis)

    def derivatives(*inputs: Any) -> Derivatives:
        *predictors, constants = inputs

        def of_predictors(*varied: Array) -> Array:
            supply, held = iter(varied), iter(constants)
            handed = [
                joined(v, [next(supply) for _ in range(width(v))]) if is_free else next(held)
                for v, is_free in zip(before.jaxpr.outvars, free, strict=True)
            ]
            return evaluate(after, *handed)[0]

        return elementwise_derivatives(of_predictors, predictors)

    def function(*arguments: Any) -> Array:
        handed = list(zip(evaluate(before, *jax.tree.leaves(arguments)), free, strict=True))
        values = (value for value, is_free in handed if is_free)
        predictors = [each for pair in zip(chosen, values, strict=True) for each in apart(*pair)]
        constants = jax.lax.stop_gradient([value for value, is_free in handed if not is_free])
        return with_known_derivatives(derivatives, predictors, constants)

    return function
