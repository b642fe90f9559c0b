"""The working scale that suits a parameter's profile, whose limits are the same on any."""

from dataclasses import dataclass, replace

import numpy as np

from jaxsel.inference.estimands.arithmetic import arithmetic
from jaxsel.inference.estimands.estimand import Estimand, OfParameters
from jaxsel.inference.estimands.transforms import Transform
from jaxsel.models.parameters import POSITIVE
from jaxsel.models.scales import IDENTITY, SQUARE, Scale
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array

# With a standard error above this share of it, a positive parameter may range over many powers of
# ten, and tolerances that suit its upper limit would swallow its lower one.
_WEAKLY_DETERMINED = 0.3
# An upper limit beyond this many times the estimate and its error counts as infinite. Much farther
# out, a density in a size or in degrees of freedom is lost in rounding.
_AS_INFINITE = 1e4


@dataclass(frozen=True)
class _Compression(Transform):
    """The identity near zero, and logarithmic well above `unit`."""

    unit: float

    def traced(self, value: Array) -> Derivatives:
        slope = 1 / (1 + value / self.unit)
        compressed = self.unit * value.__array_namespace__().log1p(value / self.unit)
        return Derivatives(compressed, slope, -(slope**2) / self.unit)

    def _compressed(self, natural: Array) -> Array:
        return np.sign(natural) * self.at(np.abs(natural)).value

    @np.errstate(over="ignore")
    def _expanded(self, working: Array) -> Array:
        return np.sign(working) * self.unit * np.expm1(np.abs(working) / self.unit)

    @property
    def scale(self) -> Scale:
        return Scale(self._compressed, self._expanded, lambda x: np.exp(np.abs(x) / self.unit))


def for_profile(estimand: Estimand, values: Array, errors: Array) -> Estimand:
    """Given its `values` and standard `errors` at each fit. Most are unchanged."""
    function = estimand.function
    if not isinstance(function, OfParameters) or estimand.scale != IDENTITY:
        return estimand
    # A standard deviation that can be zero has a kink there, and its square has none.
    if function.is_root:
        return replace(estimand, function=replace(function, is_squared=True), scale=SQUARE)
    # Built-in models bound their coordinates.
    is_users = isinstance(function.transform, Snapshot) and estimand.bounds == POSITIVE
    if not (is_users and len(values) == 1 and 0 < _WEAKLY_DETERMINED * values[0] < errors[0]):
        return estimand
    compression = _Compression(float(values[0]))
    return replace(
        estimand,
        function=arithmetic(compression, [estimand]),
        constants=(estimand.constants,),
        scale=compression.scale,
        ceiling=float(compression.scale.forward(_AS_INFINITE * (values[0] + errors[0]))),
    )
