"""Monotone functions of one contrast, and what they make of its interval."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.spec import IntervalResult
from jaxsel.models.parameters import REAL, Bounds
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.batching import derivatives_at
from jaxsel.numerics.derivatives import Derivatives, derivatives_of
from jaxsel.numerics.types import Array, ArrayLike

# A function is looked at in this many places: between an estimate and a limit, or in each round of
# the search for its inverse. The rounds narrow that to rounding error.
_PLACES = 64
_ROUNDS = 9
# As multiples of the estimate's size, how far from it a function is followed.
_DISTANCES = np.r_[0.0, np.geomspace(1e-6, 1e12, _PLACES)]
# An inverse must give its target back to this share.
_REACHED = 1e-7

NOT_MONOTONE = (
    "The transform turns back, has a pole or is undefined between the estimate and a limit, which "
    "is therefore NaN. A reciprocal does if the interval includes zero. Report the interval of the "
    "contrast itself."
)


class Transform(ABC):
    """Hashable, so that equal functions share their compiled code."""

    @abstractmethod
    def traced(self, value: Array) -> Derivatives:
        """At one number, inside compiled code."""

    @np.errstate(all="ignore")
    def at(self, values: ArrayLike) -> Derivatives:
        """Elementwise, on the host."""
        return self.traced(np.asarray(values, float))

    @np.errstate(all="ignore")
    def _monotone_run(self, points: np.ndarray) -> np.ndarray:
        """The values at `points`, up to the first at which the function turns back or fails."""
        values, slopes, _ = self.at(points)
        direction = np.sign(slopes[0] if slopes[0] else values[-1] - values[0])
        steps = np.where(values[1:] == values[:-1], 0.0, np.diff(values) * direction)
        holds = steps * (1 if points[-1] >= points[0] else -1) >= 0
        return np.asarray(values[: 1 + np.logical_and.accumulate(holds).sum()])

    def limit(self, estimate: float, limit: float) -> float:
        """The function at `limit`, or NaN unless it is monotone from `estimate` to there."""
        if not np.isfinite(estimate) or np.isnan(limit):
            return float(self.at(limit).value)
        if np.isfinite(limit):
            points = np.linspace(estimate, limit, _PLACES)
        else:
            points = np.r_[_outward(estimate, limit), limit]
        run = self._monotone_run(points)
        return float(run[-1]) if len(run) == len(points) else np.nan

    def bounds(self, estimate: float, bounds: Bounds) -> Bounds:
        low, high = (self.limit(estimate, each) for each in bounds)
        return REAL if np.isnan([low, high]).any() else (min(low, high), max(low, high))

    def inverse(self, target: float, estimate: float, bounds: Bounds) -> float:
        """On the branch that holds `estimate`."""
        start = estimate if np.isfinite(estimate) else float(np.clip(1.0, *bounds))
        value, slope, _ = self.at(start)
        side = np.sign(target - value)
        points = _outward(start, bounds[int(side * slope > 0)])
        for _ in range(_ROUNDS):
            short = max(int(np.sum((target - self._monotone_run(points)) * side > 0)), 1)
            if short == len(points):
                break
            points = np.linspace(points[short - 1], points[short], _PLACES)
        found = float(points[-1])
        miss = abs(float(self.at(found).value) - target)
        if not miss <= _REACHED * (abs(target) + abs(float(value))):
            raise DataError(f"null={target:g} is not a value that the transformed contrast takes.")
        return found


def _outward(start: float, end: float) -> np.ndarray:
    distances = np.minimum(_DISTANCES * (abs(start) or 1.0), abs(end - start))
    return start + np.sign(end - start) * distances


@dataclass(frozen=True)
class Affine(Transform):
    slope: float
    shift: float = 0.0

    def traced(self, value: Array) -> Derivatives:
        ones = value.__array_namespace__().ones_like(value)
        return Derivatives(self.slope * value + self.shift, self.slope * ones, 0 * ones)

    def inverse(self, target: float, estimate: float, bounds: Bounds) -> float:
        return (target - self.shift) / self.slope


@dataclass(frozen=True)
class Power(Transform):
    exponent: float
    factor: float = 1.0

    def traced(self, value: Array) -> Derivatives:
        k, factor = self.exponent, self.factor
        return Derivatives(
            factor * value**k,
            factor * k * value ** (k - 1),
            factor * k * (k - 1) * value ** (k - 2),
        )


@dataclass(frozen=True)
class UserTransform(Transform):
    function: Snapshot

    def derivatives(self, point: Array, unused: Array) -> Derivatives:
        return derivatives_of(lambda varied: self.function(varied[0]), point)

    def traced(self, value: Array) -> Derivatives:
        return Derivatives(*(each.reshape(()) for each in self.derivatives(value[None], value)))

    def at(self, values: ArrayLike) -> Derivatives:
        found = derivatives_at(self, np.reshape(values, (-1, 1)).astype(float), np.zeros(1))
        return Derivatives(*(each.reshape(np.shape(values)) for each in found))


@np.errstate(all="ignore")
def carried_over(result: IntervalResult, transform: Transform, null: float) -> IntervalResult:
    """The interval of the transformed contrast. Its test is the same, now of `null`."""
    estimate, slope, _ = map(float, transform.at(result.estimate))
    order = slice(None, None, -1 if np.signbit(slope) else 1)
    pieces = [
        (transform.limit(result.estimate, lower), transform.limit(result.estimate, upper))
        for lower, upper in result.pieces
    ]
    is_lost = np.isnan(pieces).sum() > np.isnan(result.pieces).sum()
    errors = np.array(result.monte_carlo_error)
    if errors.any():
        errors = errors * np.abs(transform.at(np.array([result.lower, result.upper])).gradient)
    se, draws, calibration = result.se * abs(slope), result.draws, result.calibration
    if draws is not None:
        draws = np.asarray(transform.at(draws).value)
        se = float(np.std(draws[~np.isnan(draws)], ddof=1)) if np.isfinite(result.se) else result.se
    if calibration is not None and len(calibration.value):
        calibration = calibration._replace(value=np.asarray(transform.at(calibration.value).value))
    return replace(
        result,
        estimate=estimate,
        pieces=[piece[order] for piece in pieces[order]],  # type: ignore[misc]
        se=se,
        null=null,
        messages=result.messages | ({"not_monotone": NOT_MONOTONE} if is_lost else {}),
        verdicts=result.verdicts[order],  # type: ignore[arg-type]
        cutoffs=result.cutoffs[order],  # type: ignore[arg-type]
        monte_carlo_error=tuple(errors[order].tolist()),
        draws=draws,
        calibration=calibration,
    )
