"""The response half of a selection model: who is observed, and how that leans on the outcome."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from jaxsel.models.model import HORIZON, Chart, Departure
from jaxsel.models.parameters import REAL, Range
from jaxsel.models.rowwise import Basis
from jaxsel.numerics.jets import Array

# In standard deviations of the outcome. The likelihood flattens far out, so the gaps can grow.
SCAN_RADII = np.array([0.5, 1.0, 1.6, 2.6, 5.0, 12.0, 35.0, 120.0, 400.0, 1500.0])
STEEPEST = 3e4


class Slopes(NamedTuple):
    """The slopes of being observed on the outcome: one, or one for each level of a column."""

    names: tuple[str, ...]
    members: Array  # (slopes, units): 1 where a unit has that slope
    values: Array | None  # None when they are estimated


class Response(NamedTuple):
    """The predictor z'γ + δ·y, held as z'γ' + δ·(y - centre) so that γ' and δ are nearly unrelated.

    The part of δ·centre that z cannot absorb stays in the predictor as extra design lines.
    Coefficients are (γ', δ again for those lines, δ), and coordinates (γ', δ).
    """

    lines: Array
    chart: Chart
    names: list[tuple[str, Range]]
    report: Array

    @classmethod
    def of(
        cls, basis: Basis, weight: Array, start: Array, slopes: Slopes, centre: float, unit: float
    ) -> "Response":
        size, count = len(basis.names), len(slopes.names)
        absorbed = basis.project(slopes.members, weight)
        rest = slopes.members - absorbed.T @ basis.lines
        kept = np.abs(rest).max(1) > 1e-9
        spread = unit * np.concatenate([np.eye(count)[kept], np.eye(count)])
        origin = np.r_[basis.project(start, weight), np.zeros(len(spread))]
        report = np.zeros((size + count, len(origin)))
        report[:size, :size] = basis.to_natural
        report[:size, -count:] = -centre * basis.to_natural @ absorbed
        report[size:, -count:] = np.eye(count)
        return cls(
            np.concatenate([basis.lines, centre * rest[kept]]),
            Chart(origin, block_diag(np.eye(size), spread)),
            [(name, REAL) for name in (*(f"response:{n}" for n in basis.names), *slopes.names)],
            report,
        )


def rough_predictor(seen: Array, link_name: str) -> Array:
    """A version of a 0/1 response whose least-squares fit is close to the regression on it."""
    return (seen - 0.5) * (4.8 if link_name == "logit" else 2.9)


def instrument_forms(
    outcome: Basis, response: Basis, weight: Array, first: int, size: int
) -> Array:
    """Directions of the response, which starts at `first`, that the outcome's design lacks."""
    scaled = response.lines * weight / weight.sum()
    mimicked = (scaled @ outcome.lines.T) @ outcome.project(response.lines, weight)
    shares, axes = np.linalg.eigh(scaled @ response.lines.T - mimicked)
    return np.pad(axes.T[shares > 1e-8], ((0, 0), (first, size - first - len(axes))))


def join_charts(*charts: Chart) -> Chart:
    origins, bases = zip(*charts, strict=True)
    return Chart(np.concatenate(origins), block_diag(*bases))


def departure_last(size: int, departure: Departure, values: Array | None) -> dict[str, Any]:
    """A model's start, mask and horizon, when its last coordinates are the departure."""
    start, free, horizon = np.zeros((1, size)), np.ones(size, bool), np.full(size, HORIZON)
    horizon[departure.coordinates] = 11.0 if departure.is_correlation else STEEPEST
    if values is not None:
        start[0, departure.coordinates] = departure.to_point(values)
        free[departure.coordinates] = False
    return {"starts": start, "free": free, "horizon": horizon, "departure": departure}


def slope_departure(size: int, names: tuple[str, ...], unit: float) -> Departure:
    return Departure(np.arange(size - len(names), size), names, SCAN_RADII, unit)
