"""The parameters that measure a departure from missing at random, which is at zero."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxsel.models.parameters import CORRELATION, REAL, Bounds
from jaxsel.models.scales import FISHER_Z, Scale, in_units
from jaxsel.models.space import SearchSpace

# A logistic variable is close to this many standard normals.
_LOGISTIC_SCALE = 1.7
# The default grid of slopes has ten round steps each way, of about this many log-odds for each
# standard deviation of the outcome.
_SLOPE_STEP = 0.15
_CORRELATIONS = np.arange(-8, 9) / 10
# The ends are about as strong as those correlations.
_TAUS = np.arange(-12, 13) / 20


class Grids(NamedTuple):
    """Distances from zero, in coordinates.

    Attributes:
        scan: Where to look for modes.
        tipping: Where to look for a tipping point, in batches from the inside out.
        shift_bound: Where the search for a stated shift gives up.
        bound: Where the parameter counts as being at the edge of its range.
    """

    scan: tuple[float, ...]
    tipping: tuple[tuple[float, ...], ...]
    shift_bound: float
    bound: float


_NEAR_TIPPING = ((0, 0.25, 0.5, 0.75, 1), (1, 1.35, 1.8, 2.4, 3.2))
# In log-odds for each standard deviation. The likelihood flattens far out, so the gaps can grow.
_SLOPE_GRIDS = Grids(
    scan=(0.5, 1.0, 1.6, 2.6, 5.0, 12.0, 35.0, 120.0, 400.0, 1500.0),
    tipping=(*_NEAR_TIPPING, (3.2, 4.5, 7, 12, 30, 100)),
    shift_bound=1e3,
    bound=3e4,
)
# In atanh(rho): the scan is at correlations of 0.46, 0.80, 0.95, 0.993 and on.
_CORRELATION_GRIDS = Grids(
    scan=(0.5, 1.1, 1.85, 2.8, 3.8, 4.8, 5.8, 6.9, 8.0),
    tipping=(*_NEAR_TIPPING, (3.2, 4.2, 5.5)),
    shift_bound=10.0,
    bound=11.0,
)
# In atanh(tau), where selection is as steep at about half the distance.
_KENDALL_GRIDS = Grids(
    scan=(0.3, 0.65, 1.1, 1.55, 2.0, 2.5, 3.0, 3.5, 4.0),
    tipping=((0, 0.15, 0.3, 0.45, 0.6), (0.6, 0.8, 1.05, 1.35, 1.8), (1.8, 2.3, 3.0)),
    shift_bound=5.0,
    bound=6.0,
)


class Instruments(NamedTuple):
    """Whether some covariate moves the response alone, and the size of its effect.

    `exist` is None if the model does not show it. `forms` are linear forms in the leading
    coefficients, all zero if it has no effect.
    """

    exist: bool | None
    forms: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class SensitivityParameter:
    """One such parameter, or one for each level of a column.

    Attributes:
        indices: Their coordinates.
        names: Their names among the model's parameters.
        label: What they are called together, such as "delta".
        meaning: What they are, in words.
        scale: From their natural values to coordinates.
        bounds: Their natural range, which is open.
        default_grid: Natural values for a sensitivity analysis.
        z_unit: At given coordinates, the step that moves the implied correlation's Fisher z by one.
        has_shifts: Whether the likelihood gives the mean of a missing outcome.
        origin: What is assumed at zero, in words.
        equation: The name of the formula that an instrument is in.
        dependence: What they tell, to follow "says".
        corner: Within this of zero, in coordinates, a corner of the likelihood is rounded off.
    """

    indices: np.ndarray
    names: tuple[str, ...]
    label: str
    meaning: str
    scale: Scale
    bounds: Bounds
    grids: Grids
    default_grid: np.ndarray
    z_unit: Callable[[np.ndarray], np.ndarray]
    instruments: Instruments
    has_shifts: bool = True
    origin: str = "missing at random"
    equation: str = "response"
    dependence: str = "how missingness depends on the outcome"
    corner: float = 0.0

    def confine(self, space: SearchSpace, values: np.ndarray | None) -> SearchSpace:
        """`space` with their bound, and with them held at any natural `values`."""
        bound = space.bound.copy()
        bound[self.indices] = self.grids.bound
        space = space._replace(bound=bound)
        return space if values is None else space.holding(self.indices, self.scale.forward(values))

    def with_unit(self, unit: float) -> "SensitivityParameter":
        """An unbounded one, for which a unit step in a coordinate is this much."""
        return replace(self, scale=in_units(unit), default_grid=_round_slopes(unit))


def _round_slopes(unit: float) -> np.ndarray:
    rough = _SLOPE_STEP * unit
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 2.5, 5, 10])
    step = steps[np.abs(np.log(steps / rough)).argmin()]
    return np.array([float(f"{k * step:.6g}") for k in range(-10, 11)])


def response_slopes(
    size: int, names: tuple[str, ...], unit: float, outcome: str, instruments: Instruments
) -> SensitivityParameter:
    """Slopes of being observed on the outcome, as the last of `size` coordinates."""
    return SensitivityParameter(
        indices=np.arange(size - len(names), size),
        names=names,
        label="delta",
        meaning=f"slope of being observed on {outcome}",
        scale=in_units(unit),
        bounds=REAL,
        grids=_SLOPE_GRIDS,
        default_grid=_round_slopes(unit),
        z_unit=partial(np.hypot, _LOGISTIC_SCALE),
        instruments=instruments,
    )


def response_correlation(size: int, outcome: str, instruments: Instruments) -> SensitivityParameter:
    """The correlation of the outcome with being observed, as the last of `size` coordinates."""
    return SensitivityParameter(
        indices=np.array([size - 1]),
        names=("rho",),
        label="rho",
        meaning=f"correlation of {outcome} with being observed",
        scale=FISHER_Z,
        bounds=CORRELATION,
        grids=_CORRELATION_GRIDS,
        default_grid=_CORRELATIONS,
        z_unit=np.ones_like,
        instruments=instruments,
    )


def _kendall_unit(coordinates: np.ndarray) -> np.ndarray:
    """The slope of atanh(tau) in atanh(rho), under the Gaussian copula."""
    shortfall = 2 / (1 + np.exp(2 * np.abs(coordinates)))
    return np.sinc(shortfall / 2) / (2 - shortfall)


def as_kendall(correlation: SensitivityParameter, corner: float) -> SensitivityParameter:
    """Kendall's tau in place of a `correlation`."""
    return replace(
        correlation,
        names=("tau",),
        label="tau",
        meaning=f"Kendall's {correlation.meaning}",
        grids=_KENDALL_GRIDS,
        default_grid=_TAUS,
        z_unit=_kendall_unit,
        corner=corner,
    )


def _weight(bounds: Bounds) -> float:
    return 0.5 if np.isfinite(bounds).all() else 1.0


def _to_coordinate(bounds: Bounds, natural: Any) -> Any:
    """Zero at zero and infinite at the bounds. From -1 to 1, it is Fisher's z."""
    low, high = bounds
    return _weight(bounds) * (np.log1p(-natural / low) - np.log1p(-natural / high))


def _to_natural(bounds: Bounds, coordinate: Any) -> Any:
    (low, high), log_odds = bounds, coordinate / _weight(bounds)
    return np.expm1(log_odds) / (np.exp(log_odds) / high - 1 / low)


def _natural_slope(bounds: Bounds, coordinate: Any) -> Any:
    (low, high), natural = bounds, _to_natural(bounds, coordinate)
    return 1 / (1 / (natural - low) + 1 / (high - natural)) / _weight(bounds)


def stated_departure(
    indices: np.ndarray,
    names: tuple[str, ...],
    label: str,
    bounds: Bounds,
    instruments: Instruments,
) -> SensitivityParameter:
    """One of a user's. Without bounds it is taken for a slope, and with any for a correlation."""
    like_slopes = response_slopes(len(names), names, 1.0, "", instruments)
    stated = replace(
        like_slopes, indices=indices, label=label, meaning="departure from missing at random"
    )
    if bounds == REAL:
        return stated
    scale = Scale(*(partial(f, bounds) for f in (_to_coordinate, _to_natural, _natural_slope)))
    grid = scale.inverse(np.arctanh(_CORRELATIONS))
    return replace(
        stated,
        scale=scale,
        bounds=bounds,
        grids=_CORRELATION_GRIDS,
        default_grid=np.array([float(f"{value:.2g}") for value in grid]),
        z_unit=np.ones_like,
    )
