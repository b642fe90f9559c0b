"""Bootstrap draws of contrasts, and the limits that follow from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxsel.inference import peaks
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.replicates import ReplicateJob, Replicates, top_points
from jaxsel.numerics.jets import Array
from jaxsel.numerics.newton import Place

KINDS = ("percentile", "basic", "bias_corrected", "studentised")


@dataclass(frozen=True, eq=False)
class Draws(ReplicateJob):
    """A line holds each contrast on its working scale, then their errors, then any parameters."""

    replicates: Replicates
    estimands: tuple[Estimand, ...]
    with_errors: bool = False
    with_parameters: bool = False

    @property
    def width(self) -> int:
        parameters = len(self.replicates.model.parameters.names) * self.with_parameters
        return len(self.estimands) * (1 + self.with_errors) + parameters

    def __call__(self, indices: Array) -> Array:
        objective = self.replicates.objective(indices)
        states, model = self.replicates.refit(indices, objective), self.replicates.model
        sound = peaks.succeeded(states)
        points = np.where(sound[:, None], top_points(states), self.replicates.start)
        with np.errstate(all="ignore"):
            jets = [estimand.jets(points) for estimand in self.estimands]
            columns = [peaks.limit_of(states, jet) for jet in jets]
            if self.with_errors:
                # A refit's last step is taken on trust, so its own Hessian is from the step before.
                top = Place(points, objective.loglik(points, np.arange(len(points))), ())
                columns += [peaks.standard_error(states._replace(here=top), jet)[0] for jet in jets]
        if self.with_parameters:
            columns += list(model.parameters.at_each(model.chart.coefficients(points)).T)
        return np.where(sound[:, None], np.stack(columns, axis=1), np.nan)


def quantile(ordered: Array, shares: Array) -> Array:
    """Quantiles of sorted values, of which some may be infinite."""
    place = np.clip(np.asarray(shares) * (len(ordered) + 1) - 1, 0, len(ordered) - 1)
    low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    with np.errstate(invalid="ignore"):
        between = low + (place % 1) * (high - low)
    return np.where(np.isfinite(between), between, np.where(place % 1 < 0.5, low, high))


def quantile_band(ordered: Array, shares: Array, variances: Array = None) -> Array:
    """The quantiles, between those one Monte Carlo error below and above, along a first axis."""
    error = np.sqrt((shares * (1 - shares) if variances is None else variances) / len(ordered))
    return quantile(ordered, shares + np.multiply.outer([-1, 0, 1], error))


def half_width(band: Array) -> Array:
    """The Monte Carlo error, which is zero for a quantile that is surely infinite."""
    with np.errstate(invalid="ignore"):
        return np.where(band[0] == band[2], 0.0, np.abs(band[2] - band[0]) / 2)


def _bias_corrected_band(ordered: Array, shares: Array, centre: float, tie: float) -> Array:
    below = (np.mean(ordered < centre - tie) + np.mean(ordered <= centre + tie)) / 2
    below = np.clip(below, 0.5 / len(ordered), 1 - 0.5 / len(ordered))
    scores = 2 * ndtri(below) + ndtri(shares)
    moved, slopes = ndtr(scores), 2 * np.exp((ndtri(below) ** 2 - scores**2) / 2)
    # The bias is estimated from the same draws, so its noise enters by the delta method.
    covariances = np.minimum(moved, below) - moved * below
    variances = moved * (1 - moved) - 2 * slopes * covariances + slopes**2 * below * (1 - below)
    return quantile_band(ordered, moved, variances)


class Limits(NamedTuple):
    limits: Array
    monte_carlo: Array


def bootstrap_limits(
    estimand: Estimand,
    kind: str,
    level: float,
    centre: float,
    error: float,
    draws: Array,
    errors: Array,
) -> Limits:
    """All of `centre`, `draws` and the errors are on the working scale; the limits are natural."""
    sound, shares = ~np.isnan(draws), np.array([1 - level, 1 + level]) / 2
    if not sound.any():
        return Limits(np.full(2, np.nan), np.full(2, np.nan))
    ordered = np.sort(draws[sound])
    with np.errstate(all="ignore"):
        # Draws that equal the estimate but for rounding are common when the data are counts.
        finite = ordered[np.isfinite(ordered)]
        tie = 1e-4 * finite.std() if len(finite) else 0.0
        if kind == "studentised":
            gaps = np.where(np.abs(draws - centre) <= tie, 0.0, draws - centre)[sound]
            pivots = np.where(np.isinf(gaps) | (gaps == 0), gaps, gaps / errors[sound])
            band = centre - error * quantile_band(np.sort(pivots), shares[::-1])
        elif kind == "basic":
            band = 2 * centre - quantile_band(ordered, shares[::-1])
        elif kind == "bias_corrected":
            band = _bias_corrected_band(ordered, shares, centre, tie)
        else:
            band = quantile_band(ordered, shares)
        band = estimand.natural(band)
    return Limits(band[1], half_width(band))
