"""Arithmetic and transforms of contrasts, as users type them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxsel.api.arguments import name_of, number, plain
from jaxsel.api.fits.average_words import Average
from jaxsel.api.interval import Interval
from jaxsel.api.report import Report, digits
from jaxsel.api.state import ContrastState, LabelledEstimand
from jaxsel.errors import DataError
from jaxsel.inference.estimands.arithmetic import Operator, arithmetic, combined, transformed
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.estimands.transforms import Affine, Power, Transform, UserTransform
from jaxsel.inference.variances.covariates import CombinedRows
from jaxsel.models.user.tracing import Snapshot


def read_transform(function: Any) -> tuple[Transform, str]:
    """With its name. A function of NumPy or `math`, such as `np.exp`, stands for JAX's."""
    if not callable(function):
        raise DataError(f"transform needs a function, such as np.exp, not {function!r:.60}.")
    name = name_of(function, "f")
    if any(function is getattr(module, name, None) for module in (np, math)):
        function = getattr(jnp, name, function)

    def value(number: Any) -> Any:
        if np.size(result := function(number)) != 1:
            raise DataError(f"The transform must return one number, not shape {np.shape(result)}.")
        return jnp.asarray(result, float).reshape(())

    return UserTransform(Snapshot(value, np.zeros(()), what="The transform")), name


def _with_number(operator: Operator, value: float, is_left: bool) -> Transform:
    """`is_left` is of the number."""
    if operator == "+":
        return Affine(1.0, value)
    if operator == "-":
        return Affine(-1.0, value) if is_left else Affine(1.0, -value)
    if not value:
        raise DataError(f"With {operator} 0, nothing is left of a contrast to estimate.")
    if operator == "*":
        return Affine(value)
    return Power(-1.0, value) if is_left else Affine(1 / value)


class BaseContrast(ABC):
    """What a fit's contrast and an imputation's share: `a - b`, `a / b`, `2 * a` and so on."""

    # So that a NumPy number on the left defers to these.
    __array_ufunc__ = None

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def estimate(self) -> float: ...

    @property
    @abstractmethod
    def _heading(self) -> str: ...

    @abstractmethod
    def _by_method(self, method: str, level: float = 0.95, **options: Any) -> Interval:
        """For a table or a plot, which names the method."""

    @abstractmethod
    def _combined(self, operator: Operator, other: Any, label: str) -> Self: ...

    @abstractmethod
    def _transformed(self, transform: Transform, label: str) -> Self: ...

    def _brief(self) -> Report:
        return Report(f"{self._heading}\nEstimate: {digits(self.estimate)}")

    def __repr__(self) -> str:
        return str(self._brief())

    def _repr_html_(self) -> str:
        return self._brief()._repr_html_()

    def _operate(self, operator: Operator, other: Any, is_left: bool = False) -> Self:
        own = f"({self.label})"
        if isinstance(other, BaseContrast):
            return self._combined(operator, other, f"{own} {operator} ({other.label})")
        if not isinstance(plain(other), Real):
            return NotImplemented
        value = number(other, "A number that is combined with a contrast")
        if operator in "+-" and not value and (operator == "+" or not is_left):
            return self
        label = f"{value:g} {operator} {own}" if is_left else f"{own} {operator} {value:g}"
        return self._transformed(_with_number(operator, value, is_left), label)

    def __add__(self, other: Any) -> Self:
        return self._operate("+", other)

    def __radd__(self, other: Any) -> Self:
        return self._operate("+", other, is_left=True)

    def __sub__(self, other: Any) -> Self:
        return self._operate("-", other)

    def __rsub__(self, other: Any) -> Self:
        return self._operate("-", other, is_left=True)

    def __mul__(self, other: Any) -> Self:
        return self._operate("*", other)

    def __rmul__(self, other: Any) -> Self:
        return self._operate("*", other, is_left=True)

    def __truediv__(self, other: Any) -> Self:
        return self._operate("/", other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._operate("/", other, is_left=True)

    def __neg__(self) -> Self:
        return self._transformed(Affine(-1.0), f"-({self.label})")

    def __pow__(self, exponent: float) -> Self:
        exponent = number(exponent, "The exponent")
        return self._monotone(Power(exponent), f"({self.label}) ** {exponent:g}")

    def _monotone(self, transform: Transform, label: str) -> Self:
        value, slope, _ = map(float, transform.at(self.estimate))
        if np.isfinite(self.estimate) and not (np.isfinite(value) and 0 < abs(slope) < np.inf):
            raise DataError(
                f"{label} must be finite, and rising or falling, at the estimate of "
                f"{self.estimate:.4g}. Its value there is {value:.4g}, and its slope {slope:.4g}."
            )
        return self._transformed(transform, label)

    def transform(self, function: Callable[[Any], Any], label: str | None = None) -> Self:
        """A monotone function of the contrast, which carries over its limits, null and p-value.

        Args:
            function: Of one number: a JAX function, or one of NumPy's own such as `np.exp`.
            label: What to call the result.

        Returns:
            The contrast. A limit is NaN, with a flag, if the function is not monotone up to it.

        Raises:
            DataError: If the function is not pure JAX, or is undefined or flat at the estimate.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ treatment", trial, "binomial")
            >>> interval = fit.contrast("treatment[T.TAU]").transform(np.exp).wald()
            >>> round(interval.lower, 2), round(interval.upper, 2), interval.null
            (0.97, 10.72, 1.0)
        """
        transform, name = read_transform(function)
        return self._monotone(transform, f"{name}({self.label})" if label is None else str(label))


def _rows_of(operation: Operator | Transform, parts: Sequence[LabelledEstimand]) -> CombinedRows:
    estimands = tuple(each.estimand for each in parts)
    rows = tuple(each.own_rows() if each.own_rows else None for each in parts)
    return CombinedRows(arithmetic(operation, estimands).of_values, estimands, rows)


def _derived(
    operation: Operator | Transform, estimand: Estimand, label: str, *states: ContrastState
) -> ContrastState:
    parts = [each.labelled for each in states]
    first, last = parts[0], parts[-1]
    has_rows = any(each.own_rows for each in parts)
    labelled = LabelledEstimand(
        estimand,
        label,
        "\n".join(dict.fromkeys([f"{label}.", *(each.description for each in parts)])),
        column=first.column if first.column == last.column else None,
        at={name: value for name, value in first.at.items() if np.all(last.at.get(name) == value)},
        own_rows=partial(_rows_of, operation, parts) if has_rows else None,
    )
    if isinstance(first, Average) and isinstance(last, Average) and first.over is last.over:
        # So that a summary counts the same subjects.
        labelled = Average(**vars(labelled), over=first.over)
    return ContrastState(states[0].fit, labelled)


def combined_state(
    operator: Operator, left: ContrastState, right: ContrastState | None, label: str
) -> ContrastState:
    if right is None or left.fit is not right.fit:
        raise DataError(
            "The two contrasts are not of the same fit, so their covariance is unknown. Take both "
            "from one fit, with an interaction if they are of different groups."
        )
    estimand = combined(operator, left.labelled.estimand, right.labelled.estimand)
    return _derived(operator, estimand, label, left, right)


def transformed_state(state: ContrastState, transform: Transform, label: str) -> ContrastState:
    estimand = transformed(state.labelled.estimand, transform, state.estimates.natural())
    return _derived(transform, estimand, label, state)
