"""A contrast's interval over a grid of departures, and the departure at which it tips."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.fits import Estimates
from jaxsel.inference.hypotheses.null import default_null
from jaxsel.inference.intervals import compute_intervals
from jaxsel.inference.sensitivity.path import Path
from jaxsel.inference.sensitivity.refits import FixedRefits, GridFits
from jaxsel.inference.sensitivity.roots import RootSearch
from jaxsel.inference.sensitivity.shifts import Shifts
from jaxsel.inference.spec import IntervalResult, IntervalSpec
from jaxsel.numerics.batching import take

Side: TypeAlias = Literal["lower", "upper"]

ONE_SIDED_LIMIT: dict[str, Side] = {"greater": "lower", "less": "upper"}
_SIDES: tuple[Side, Side] = ("lower", "upper")


class GridRow(NamedTuple):
    estimate: float
    se: float
    lower: float
    upper: float
    shifts: np.ndarray
    loglik: float
    flags: set[str]
    interval: IntervalResult | None = None


class Tipping(NamedTuple):
    """A position in coordinates, or NaN and the reason why there is none."""

    position: float
    reason: str = ""


@dataclass(frozen=True, eq=False)
class SensitivityAnalysis:
    """`estimates` is the contrast at the user's own fit."""

    refits: FixedRefits
    estimates: Estimates
    spec: IntervalSpec

    @cached_property
    def null(self) -> float:
        null = default_null(self.estimates) if self.spec.null is None else self.spec.null
        if np.isnan(null):
            raise DataError(
                "This contrast cannot be 0, so it has no default null. Give the value that a "
                "limit should meet in null=."
            )
        return null

    def _at(self, fits: GridFits) -> Estimates:
        return replace(self.estimates, fits=fits)

    def rows(self, grid: np.ndarray, shifts: Shifts) -> list[GridRow]:
        """A refit at each row of `grid`. One with a NaN is flagged as unattainable."""
        model, nowhere = self.refits.model, np.full(len(shifts.groups), np.nan)
        unattainable = GridRow(np.nan, np.nan, np.nan, np.nan, nowhere, np.nan, {"unattainable"})
        rows = [unattainable] * len(grid)
        known = np.flatnonzero(~np.isnan(grid).any(1))
        for batch in self.refits.batches(known):
            fits = self.refits.at(grid[batch])
            estimates = self._at(fits)
            [results] = compute_intervals([estimates], self.spec)
            errors = results
            if self.spec.method != "wald":
                # The column of errors is as corrected as the profile is.
                df = None if self.spec.cutoff is None else np.inf
                [errors] = compute_intervals([estimates], IntervalSpec("wald", df=df, check=False))
            shifted, converged = shifts.of(fits.modes), fits.modes.converged
            for index, (place, result) in enumerate(zip(batch.tolist(), results, strict=True)):
                numbers = [result.estimate, errors[index].se, result.lower, result.upper]
                estimate, se, lower, upper = (
                    numbers if converged[index] else [np.nan] * len(numbers)
                )
                loglik = float(fits.modes.loglik[index]) + model.constant
                flags = set(result.all_messages)
                rows[place] = GridRow(
                    estimate, se, lower, upper, shifted[index], loglik, flags, result
                )
        return rows

    def nearer_side(self) -> Side:
        """The limit that is nearer to the null at missing at random."""
        at_random = self._at(GridFits(self.refits.model, take(self.refits.at_random, None)))
        return "upper" if at_random.natural() < self.null else "lower"

    def tipping_point(
        self, held: np.ndarray, moving: np.ndarray, side: Side | None = None
    ) -> Tipping:
        """How far from zero the `moving` coordinates go before a limit, on any `side`, is null."""
        unchecked, path = replace(self.spec, check=False), Path(self.refits, held, moving)
        side = ONE_SIDED_LIMIT.get(self.spec.alternative, side)

        def margins(positions: np.ndarray) -> np.ndarray:
            fits = path.at(positions)
            [results] = compute_intervals([self._at(fits)], unchecked)
            limits = np.array([(result.lower, result.upper) for result in results])
            return np.where(fits.modes.converged[:, None], limits - self.null, np.nan)

        search, watched = RootSearch(margins), [side in (None, each) for each in _SIDES]
        for radii in self.refits.parameter.grids.tipping:
            if not np.isnan(position := search.nearest(radii, watched)):
                return Tipping(position)
        if np.isnan(list(search.seen.values())).any():
            return Tipping(np.nan, "Some refits failed, so a tipping point cannot be ruled out.")
        if side is not None:
            return Tipping(np.nan, f"The {side} limit never meets {self.null:g}.")
        lower, upper = search.seen[0.0]
        verb = "includes" if lower <= 0 <= upper else "excludes"
        origin = self.refits.parameter.origin
        reason = f"The interval {verb} {self.null:g} however far the data are from {origin}."
        return Tipping(np.nan, reason)
