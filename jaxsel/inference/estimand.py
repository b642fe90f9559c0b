"""A contrast as a function of a model's coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.means import Comparison, Line
from jaxsel.models.model import Chart, Model
from jaxsel.models.parameters import POSITIVE, REAL, UNIT, Elementwise, Range, unflatten
from jaxsel.numerics.jets import Array, Jet, jet_of
from jaxsel.numerics.lanes import jets_at
from jaxsel.numerics.snapshot import Snapshot

SCALES = ("difference", "ratio", "odds_ratio")
# A log ratio past this counts as infinite.
LOG_CEILING = 60.0


def _least_squares(matrix: Array, values: Array) -> Array:
    return np.linalg.lstsq(matrix, values)[0]


@dataclass(frozen=True, eq=False)
class Estimand:
    """Solvers see the working scale: the contrast, or with `is_log` its logarithm."""

    chart: Chart
    function: Callable[[Array, Any], Jet] | None  # None when `constants` is a Line
    constants: Any
    range: Range = REAL
    is_log: bool = False
    is_ratio: bool = False
    of_parameters: Callable[[Array], Array] | None = None

    def jets(self, points: Array) -> Jet:
        coefficients = self.chart.coefficients(points)
        if self.function is None:
            return self.chart.pull_back(self.constants.jet(coefficients))
        return self.chart.pull_back(jets_at(self.function, coefficients, self.constants))

    def parameter_gradient(self, model: Model, point: Array) -> Array:
        """The gradient of the contrast itself in the parameters that users see."""
        coefficients = self.chart.coefficients(point)
        values, jacobian = model.parameters.at(coefficients)
        if self.of_parameters is not None:
            return np.array(jax.grad(self.of_parameters)(values))
        identity = Chart(np.zeros_like(coefficients), np.eye(len(coefficients)))
        value, (slopes,), _ = replace(self, chart=identity).jets(coefficients[None])
        own = np.flatnonzero(jacobian[: len(values) - model.parameters.derived].any(1))
        used, gradient = jacobian.any(0), np.zeros(len(values))
        square = jacobian[own][:, used].T
        gradient[own] = (np.linalg.solve if len(own) == used.sum() else _least_squares)(
            square, slopes[used]
        )
        return gradient * (np.exp(value) if self.is_log else 1.0)

    def natural(self, working: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(working) if self.is_log else working

    def working(self, natural: Array) -> Array:
        if not self.is_log:
            return natural
        return np.log(np.clip(natural, np.exp(-LOG_CEILING), np.exp(LOG_CEILING)))

    @property
    def null(self) -> float:
        return 1.0 if self.is_ratio else 0.0


@dataclass(frozen=True)
class _OfParameters:
    parameters: Callable[[Array, Any], Array]
    function: Snapshot | None  # None picks the parameter whose index is among the constants

    def __call__(self, coefficients: Array, constants: tuple[Any, Array]) -> Jet:
        def value(c: Array) -> Array:
            values = self.parameters(c, constants[0])
            return self.function(values) if self.function else values[constants[1]]

        return jet_of(value, coefficients)


def parameter(model: Model, index: int) -> Estimand:
    known = model.parameters

    def pick(values: Array) -> Array:
        return values[index]

    if isinstance(known.function, Elementwise) and known.ranges[index] == REAL:
        return Estimand(model.chart, None, Line(0.0, known.constants[index]), of_parameters=pick)
    function, constants = _OfParameters(known.function, None), (known.constants, np.int64(index))
    return Estimand(model.chart, function, constants, known.ranges[index], of_parameters=pick)


def function_of_parameters(model: Model, g: Callable[[Any], Array]) -> Estimand:
    known = model.parameters
    layout = known.layout

    def value(values: Array) -> Array:
        result = g(unflatten(layout, values))
        if np.size(result) != 1:
            raise DataError(f"The contrast g must return one number, not shape {np.shape(result)}.")
        return jnp.asarray(result, float).reshape(())

    snapshot = Snapshot(value, np.zeros(len(known.names)), what="The contrast g")
    constants = (known.constants, np.int64(0))
    function = _OfParameters(known.function, snapshot)
    return Estimand(model.chart, function, constants, of_parameters=snapshot)


def of_means(model: Model, sides: tuple[Any, ...], scale: str) -> Estimand:
    """One standardised mean, or the second of two against the first."""
    assert model.means is not None
    low, high = model.means.range
    if scale == "odds_ratio" and (low, high) != UNIT:
        raise DataError('scale="odds_ratio" compares risks, so it needs a binary outcome.')
    if scale != "difference":
        # Means that can be negative give Fieller's sets, which the log scale cannot hold.
        is_log = low >= 0
        function = Comparison(
            model.means.row, model.means.widths, f"log_{scale}" if is_log else scale
        )
        return Estimand(model.chart, function, sides, POSITIVE if is_log else REAL, is_log, True)
    if isinstance(sides[0], Line):
        line = Line(*(b - a for a, b in zip(*sides, strict=True))) if sides[1:] else sides[0]
        return Estimand(model.chart, None, line)
    function = Comparison(model.means.row, model.means.widths, scale)
    return Estimand(
        model.chart, function, sides, (low - high, high - low) if sides[1:] else (low, high)
    )
