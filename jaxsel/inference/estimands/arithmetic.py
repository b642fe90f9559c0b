"""New estimands from old ones, by the chain rule. Each step takes NumPy batches or JAX arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from jaxsel.inference.estimands.estimand import ContrastFunction, Estimand, Origin
from jaxsel.inference.estimands.transforms import Affine, Power, Transform
from jaxsel.models.means import LinearForm
from jaxsel.models.parameters import POSITIVE, REAL, Bounds
from jaxsel.models.scales import IDENTITY, LOG
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import outer, scaled
from jaxsel.numerics.types import Array

Operator: TypeAlias = Literal["+", "-", "*", "/"]


def _chain(outside: Derivatives, inside: Derivatives) -> Derivatives:
    value, first, second = outside
    hessian = scaled(first, inside.hessian) + scaled(second, outer(inside.gradient))
    return Derivatives(value, first[..., None] * inside.gradient, hessian)


def _exp(inside: Derivatives) -> Derivatives:
    value = inside.value.__array_namespace__().exp(inside.value)
    return _chain(Derivatives(value, value, value), inside)


def logarithm(inside: Derivatives) -> Derivatives:
    value = inside.value
    log = value.__array_namespace__().log(value)
    return _chain(Derivatives(log, 1 / value, -1 / value**2), inside)


def _product(left: Derivatives, right: Derivatives) -> Derivatives:
    cross = left.gradient[..., :, None] * right.gradient[..., None, :]
    return Derivatives(
        left.value * right.value,
        left.value[..., None] * right.gradient + right.value[..., None] * left.gradient,
        scaled(left.value, right.hessian) + scaled(right.value, left.hessian) + cross + cross.mT,
    )


def quotient(left: Derivatives, right: Derivatives) -> Derivatives:
    return _product(left, _chain(Power(-1).traced(right.value), right))


def _of_form(coefficients: Array, form: LinearForm) -> Derivatives:
    xp, shape = coefficients.__array_namespace__(), coefficients.shape
    value = form.intercept + coefficients @ form.slopes
    return Derivatives(value, xp.broadcast_to(form.slopes, shape), xp.zeros((*shape, shape[-1])))


class Operand(NamedTuple):
    function: ContrastFunction | None
    is_log: bool


@dataclass(frozen=True)
class Arithmetic:
    """An operator between two operands, or a transform of one. `is_log` is of the result."""

    operation: Operator | Transform
    operands: tuple[Operand, ...]
    is_log: bool = False

    def _combined(self, working: Sequence[Derivatives], is_traced: bool) -> Derivatives:
        rescaled = logarithm if self.is_log else _exp
        parts = [
            each if operand.is_log == self.is_log else rescaled(each)
            for operand, each in zip(self.operands, working, strict=True)
        ]
        if isinstance(operation := self.operation, Transform):
            outside = operation.traced if is_traced else operation.at
            return _chain(outside(parts[0].value), parts[0])
        left, right = parts
        if self.is_log or operation in "+-":
            sign = 1 if operation in "+*" else -1
            return Derivatives(*(a + sign * b for a, b in zip(left, right, strict=True)))
        return (quotient if operation == "/" else _product)(left, right)

    def derivatives(self, coefficients: Array, constants: Any) -> Derivatives:
        working = [
            function.derivatives(coefficients, own) if function else _of_form(coefficients, own)
            for (function, _), own in zip(self.operands, constants, strict=True)
        ]
        return self._combined(working, is_traced=True)

    @np.errstate(all="ignore")
    def derivatives_at(self, coefficients: Array, constants: Any) -> Derivatives:
        working = [
            function.derivatives_at(coefficients, own) if function else _of_form(coefficients, own)
            for (function, _), own in zip(self.operands, constants, strict=True)
        ]
        return self._combined(working, is_traced=False)

    @np.errstate(all="ignore")
    def of_values(self, values: np.ndarray) -> Derivatives:
        """In the operands' working values, which lie along the last axis."""
        picks = [_of_form(values, LinearForm(0.0, row)) for row in np.eye(values.shape[-1])]
        return self._combined(picks, is_traced=False)


def arithmetic(operation: Operator | Transform, operands: Sequence[Estimand]) -> Arithmetic:
    """A product or quotient of contrasts that cannot be negative is a ratio, on the log scale."""
    is_log = operation in ("*", "/") and all(each.bounds[0] >= 0 for each in operands)
    return Arithmetic(operation, tuple(Operand(e.function, e.is_log) for e in operands), is_log)


def _bounds(operator: Operator, left: Bounds, right: Bounds) -> Bounds:
    if operator == "+":
        return left[0] + right[0], left[1] + right[1]
    return (left[0] - right[1], left[1] - right[0]) if operator == "-" else REAL


def combined(operator: Operator, left: Estimand, right: Estimand) -> Estimand:
    """No effect is 1 for a quotient or a product of ratios, and otherwise 0."""
    if operator in "+-" and left.is_linear and right.is_linear:
        sign, pairs = (
            1 if operator == "+" else -1,
            zip(left.constants, right.constants, strict=True),
        )
        return Estimand(None, LinearForm(*(a + sign * b for a, b in pairs)))
    function = arithmetic(operator, (left, right))
    has_no_null = function.is_log and operator == "*" and not (left.is_ratio and right.is_ratio)
    return Estimand(
        function,
        (left.constants, right.constants),
        POSITIVE if function.is_log else _bounds(operator, left.bounds, right.bounds),
        LOG if function.is_log else IDENTITY,
        is_ratio=function.is_log,
        is_arbitrary=left.is_arbitrary or right.is_arbitrary,
        no_effect=1.0 if operator == "/" else np.nan if has_no_null else None,
    )


def transformed(estimand: Estimand, transform: Transform, estimate: float) -> Estimand:
    """The null is carried over, but that of a contrast plus a number is zero."""
    carries_null = not (isinstance(transform, Affine) and transform.shift)
    null = float(transform.at(estimand.null).value) + 0.0 if carries_null else 0.0
    if isinstance(transform, Affine) and estimand.is_linear and estimand.origin is None:
        intercept, slopes = estimand.constants
        form = LinearForm(transform.slope * intercept + transform.shift, transform.slope * slopes)
        return Estimand(None, form, no_effect=null)
    return Estimand(
        arithmetic(transform, [estimand]),
        (estimand.constants,),
        transform.bounds(estimate, estimand.bounds),
        is_arbitrary=estimand.is_arbitrary or not isinstance(transform, Affine),
        no_effect=null,
        origin=Origin(estimand, transform, carries_null),
    )
