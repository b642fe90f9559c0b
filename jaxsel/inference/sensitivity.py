"""Refits over a grid of departures from missing at random, and what each means in outcome units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtri

from jaxsel.inference import peaks
from jaxsel.inference.diagnostics import diagnose
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.estimation import Estimate
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile import confidence_set, on_natural_scale
from jaxsel.inference.pushes import FAILED
from jaxsel.inference.region import Region
from jaxsel.inference.scan import tangents
from jaxsel.inference.wald import NOT_QUADRATIC, asymmetry, outside_range, wald_limits
from jaxsel.models.model import Departure, Model, call_compiled
from jaxsel.numerics.drivers import take, with_lanes
from jaxsel.numerics.jets import Array, Jet
from jaxsel.numerics.newton import State


class Analysis(NamedTuple):
    """One entry for each refit, on the contrast's natural scale."""

    estimate: Array
    se: Array
    limits: Array
    loglik: Array
    flags: list[set[str]]


@dataclass(frozen=True, eq=False)
class Departures:
    """A model with its departure held at chosen values, which are in the model's coordinates."""

    model: Model
    departure: Departure
    estimand: Estimand
    # The contrast's standard error at a refit, where the inverse information does not give it.
    robust_error: Callable[[Estimate], float] | None = None

    @classmethod
    def of(cls, model: Model, estimand: Estimand) -> "Departures":
        assert model.departure is not None
        free, starts = model.free.copy(), model.starts.copy()
        free[model.departure.coordinates], starts[:, model.departure.coordinates] = False, 0.0
        return cls(replace(model, free=free, starts=starts), model.departure, estimand)

    @cached_property
    def at_random(self) -> State:
        return Objective(self.model).climb(self.model.starts)

    def directions(self, state: State) -> Array:
        """How the top moves with each coordinate of the departure."""
        axes = np.eye(len(self.model.free))[self.departure.coordinates]
        return tangents(take(state, np.zeros(len(axes), int)), axes)

    def refit(self, grid: Array) -> State:
        objective, base = Objective(self.model), self.at_random
        origin = base.anchor if peaks.escape(base).any() else base.here.point
        # The tangent holds only near zero, so the steepest points start from less of it.
        starts = origin + np.clip(grid, -3, 3) @ self.directions(base)
        starts[:, self.departure.coordinates] = grid
        states = objective.climb(starts, tolerance=1e-11)
        if (failed := np.flatnonzero(~peaks.succeeded(states))).size:
            starts = np.tile(self.model.starts, (len(failed), 1))
            starts[:, self.departure.coordinates] = grid[failed]
            states = with_lanes(states, failed, objective.climb(starts))
        return states

    def _estimate(self, states: State, lane: int) -> Estimate:
        start = self.model.starts.copy()
        start[:, self.departure.coordinates] = states.here.point[lane, self.departure.coordinates]
        return Estimate(replace(self.model, starts=start), [take(states, lane)], None)

    def _diagnosed(self, states: State, lane: int) -> set[str]:
        one, model = self._estimate(states, lane), self.model
        return diagnose(one, model.parameters.at(model.chart.coefficients(one.point))[1]).flags

    def _fit_flags(self, states: State) -> list[set[str]]:
        """Each refit's own flags. A full diagnosis is slow, so only suspects get one."""
        is_flat = peaks.flat_axes(states, peaks.information(states)).any(1)
        is_suspect = ~peaks.succeeded(states) | is_flat
        # The integral is hardest at the steepest slopes: if it holds there, it holds between.
        totals = states.here.point[:, self.departure.coordinates].sum(1)
        steepest = {totals.argmin(), totals.argmax()}
        if any(is_suspect[lane] or self._diagnosed(states, lane) for lane in steepest):
            is_suspect[:] = True
        return [self._diagnosed(states, k) if s else set() for k, s in enumerate(is_suspect)]

    def analyse(self, states: State, method: str, level: float, check: bool = True) -> Analysis:
        estimand, critical, lanes = self.estimand, ndtri((1 + level) / 2), range(len(states.status))
        jets: Jet = estimand.jets(states.here.point)
        sound = peaks.succeeded(states)
        centre = np.where(sound, peaks.limit_of(states, jets), np.nan)
        error = np.where(sound, peaks.standard_error(states, jets)[0], np.nan)
        flags = self._fit_flags(states) if check else [set() for _ in lanes]
        if self.robust_error is not None:
            error = np.array([self.robust_error(self._estimate(states, lane)) for lane in lanes])
        limits = wald_limits(estimand, centre, error, critical)
        raised = {"outside_range": outside_range(estimand, limits)} if method == "wald" else {}
        if method == "profile":
            for lane in lanes:
                region = Region(
                    self._estimate(states, lane), estimand, take(jets, lane), critical**2 / 2
                )
                pieces = on_natural_scale(region, confidence_set(Objective(self.model), region))
                limits[lane] = pieces[0][0].value, pieces[-1][1].value
            raised[FAILED] = np.isnan(limits).any(1)
        elif check:
            raised["not_quadratic"] = (
                asymmetry(Objective(self.model), estimand, states, jets, critical) > NOT_QUADRATIC
            )
        for name, where in raised.items():
            for lane in np.flatnonzero(where).tolist():
                flags[lane].add(name)
        natural = estimand.natural(centre)
        with np.errstate(invalid="ignore"):
            error = error * natural if estimand.is_log else error
        return Analysis(
            natural, error, limits, states.here.loglik.value + self.model.constant, flags
        )

    def missing_means(self, points: Array, groups: Array, visit: int | None) -> Array:
        """The mean outcome expected of the missing, by point and by line of 0/1 `groups`."""
        model, count = self.model, groups.shape[1]
        weights, means = groups[:, model.order] * model.rows.column("weight")[:count], []
        for coefficients in model.chart.coefficients(points):
            imputed = np.asarray(
                call_compiled(model.likelihood, "imputed", coefficients, model.rows)
            )[:count]
            imputed = imputed if visit is None else imputed[:, visit]
            is_missing = ~np.isnan(imputed)
            with np.errstate(invalid="ignore"):
                means.append(weights @ np.where(is_missing, imputed, 0.0) / (weights @ is_missing))
        return np.array(means)


def solve_shifts(shifts_at: Callable[[Array], Array], wanted: Array, limit: float) -> Array:
    """The grid whose shifts are `wanted`, by Broyden's method; NaN where one cannot be reached."""
    size = wanted.shape[1]
    probes = shifts_at(0.1 * np.eye(size)).T / 0.1
    jacobians, grid, misses = np.tile(probes, (len(wanted), 1, 1)), np.zeros_like(wanted), -wanted
    for _ in range(40):
        lanes = np.flatnonzero(
            (np.abs(misses) > 1e-7 * np.abs(np.diag(probes))).any(1) & (np.abs(grid).max(1) < limit)
        )
        if not len(lanes):
            break
        step = -(np.linalg.pinv(jacobians[lanes]) @ misses[lanes, :, None])[..., 0]
        step /= np.maximum(1, np.abs(step).max(1) / (1 + np.abs(grid[lanes]).max(1)))[:, None]
        grid[lanes] += step
        change = np.nan_to_num(shifts_at(grid[lanes]) - wanted[lanes] - misses[lanes])
        surprise = change - (jacobians[lanes] @ step[..., None])[..., 0]
        jacobians[lanes] += (
            surprise[..., None] * step[:, None] / ((step**2).sum(1)[:, None, None] + 1e-300)
        )
        misses[lanes] += change
    return np.where((np.abs(misses) > 1e-5 * np.abs(np.diag(probes))).any(1)[:, None], np.nan, grid)


def tipping_position(
    departures: Departures,
    held: Array,
    moving: Array,
    null: float,
    method: str,
    level: float,
    only_end: int | None = None,
) -> tuple[float, str]:
    """How far from zero the `moving` coordinates go before a limit meets `null`, or why never.

    `only_end` is 0 to watch just the lower limit, and 1 for the upper.
    """

    def margins(positions: Array) -> Array:
        grid = np.where(moving, positions[:, None], held)
        return departures.analyse(departures.refit(grid), method, level, check=False).limits - null

    def refine(bracket: Array, end: int) -> float:
        return scipy.optimize.brentq(
            lambda t: np.clip(margins(np.array([t]))[0, end], -1e300, 1e300), *bracket, xtol=1e-9
        )

    is_correlation = departures.departure.is_correlation
    rings = [np.arange(0, 1.1, 0.25), np.array([1, 1.35, 1.8, 2.4, 3.2])]
    rings.append(
        np.array([3.2, 4.2, 5.5]) if is_correlation else np.array([3.2, 4.5, 7, 12, 30, 100])
    )
    has_failed, inside = False, False
    for radii in rings:
        positions = np.outer([-1, 1], radii)
        found = margins(positions.ravel()).reshape(2, len(radii), 2)
        has_failed |= bool(np.isnan(found).any())
        inside = inside if radii[0] else bool(found[0, 0, 0] <= 0 <= found[0, 0, 1])
        crosses = np.sign(found[:, :-1]) * np.sign(found[:, 1:]) <= 0
        side, place, end = np.nonzero(crosses & [only_end != 1, only_end != 0])
        if len(place):
            first = place == place.min()
            brackets = zip(side[first], place[first], end[first], strict=True)
            return min((refine(positions[s, p : p + 2], e) for s, p, e in brackets), key=abs), ""
    if has_failed:
        return (
            np.nan,
            "Some refits failed, so a tipping point cannot be ruled out.",
        )
    if only_end is not None:
        return np.nan, f"The {('lower', 'upper')[only_end]} limit never meets {null:g}."
    verb = "includes" if inside else "excludes"
    return np.nan, f"The interval {verb} {null:g} however far the data are from missing at random."
