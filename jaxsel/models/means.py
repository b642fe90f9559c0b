"""Standardised means and the scales on which two of them are compared."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.jets import Array, Jet, log_of
from jaxsel.numerics.rows import Block, Rows, Widths, map_blocks, pack, predictors, total_jet


@dataclass(frozen=True, eq=False)
class Means:
    """How a model's mean follows from its leading coefficients."""

    widths: Widths
    to_natural: tuple[Array, ...]  # for each predictor that has a design
    range: tuple[float, float]
    # Hashable, of (predictors, block). A block with `flip` set asks for one minus a risk.
    row: Callable[[tuple[Array, ...], Block], Array] | None  # None: the first predictor itself
    offset_cancels: bool = False  # from a ratio

    def design(self, matrices: list[Array]) -> Array:
        lines = iter(f.T @ m for f, m in zip(self.to_natural, matrices, strict=True))
        ones = np.ones((1, matrices[0].shape[1]))
        parts = [next(lines) if width else ones for width in self.widths]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def average(self, matrices: list[Array], columns: dict[str, Array], size: int) -> Any:
        """The mean over rows whose `weight` sums to one, in the form that `Comparison` takes."""
        if self.row is not None:
            return pack({"design": self.design(matrices), **columns})
        slopes = self.to_natural[0].T @ (matrices[0] @ columns["weight"])
        return Line(columns["offset"] @ columns["weight"], np.pad(slopes, (0, size - len(slopes))))

    def each_row(
        self, coefficients: Array, matrices: list[Array], columns: dict[str, Array]
    ) -> Array:
        design, count = self.design(matrices), len(columns["offset"])
        if self.row is None:
            return coefficients[: self.widths[0]] @ design[: self.widths[0]] + columns["offset"]
        rows = pack({"design": design, "weight": np.ones(count), **columns})
        return np.array(_each_row(self.row, self.widths, coefficients, rows))[:count]


@partial(jax.jit, static_argnums=(0, 1))
def _each_row(row: Any, widths: Widths, coefficients: Array, rows: Rows) -> Array:
    def means(block: Block) -> Array:
        return row(predictors(widths, coefficients, block["design"]), {**block, "flip": False})

    return map_blocks(means, rows).ravel()


class Line(NamedTuple):
    """A mean or contrast that is linear in the coefficients."""

    intercept: Array
    slopes: Array

    def jet(self, coefficients: Array) -> Jet:
        xp = coefficients.__array_namespace__()
        gradient = self.slopes + xp.zeros_like(coefficients)
        hessian = xp.zeros((*coefficients.shape, coefficients.shape[-1]))
        return Jet(self.intercept + coefficients @ self.slopes, gradient, hessian)


@dataclass(frozen=True)
class Comparison:
    """The jet of a combination of standardised means, each a `Line` or the rows to average."""

    row: Any
    widths: Widths
    scale: str  # "difference", "log_ratio", "log_odds_ratio" or "ratio"

    def _mean(self, coefficients: Array, side: Any, flip: bool = False) -> Jet:
        if isinstance(side, Line):
            return side.jet(coefficients)
        value, gradient, hessian = total_jet(
            lambda p, block: self.row(p, {**block, "flip": flip}), self.widths, coefficients, side
        )
        rest = (0, len(coefficients) - len(gradient))
        return Jet(value, jnp.pad(gradient, rest), jnp.pad(hessian, rest))

    def _transformed(self, coefficients: Array, side: Any) -> Jet:
        mean = self._mean(coefficients, side)
        if self.scale == "log_odds_ratio":
            return _minus(log_of(mean), log_of(self._mean(coefficients, side, flip=True)))
        return log_of(mean) if self.scale == "log_ratio" else mean

    def __call__(self, coefficients: Array, sides: tuple[Any, ...]) -> Jet:
        *first, second = (self._transformed(coefficients, side) for side in sides)
        if not first:
            return second
        return _quotient(second, *first) if self.scale == "ratio" else _minus(second, *first)


def _minus(left: Jet, right: Jet) -> Jet:
    return Jet(*(a - b for a, b in zip(left, right, strict=True)))


def _quotient(top: Jet, bottom: Jet) -> Jet:
    value = top.value / bottom.value
    gradient = (top.gradient - value * bottom.gradient) / bottom.value
    cross = jnp.outer(gradient, bottom.gradient)
    return Jet(
        value, gradient, (top.hessian - value * bottom.hessian - cross - cross.T) / bottom.value
    )
