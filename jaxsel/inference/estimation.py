"""The global maximum and its rivals. Fits and bootstrap replicates use the same search."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.inference import peaks
from jaxsel.inference.objective import TIGHT, Objective
from jaxsel.inference.scan import BOUNDARY_DEPTH, Scan, promising_starts, scan
from jaxsel.models.model import Model
from jaxsel.numerics.drivers import join, take
from jaxsel.numerics.jets import Array
from jaxsel.numerics.newton import State, Status
from jaxsel.numerics.quadratic import Quadratic


class Climbs(NamedTuple):
    """Finished climbs with their data sets: each set's highest first."""

    states: State
    which: Array
    scan: Scan | None

    def best(self) -> State:
        return take(self.states, np.unique(self.which, return_index=True)[1])


def _leave_shelves(objective: Objective, states: State, which: Array, tolerance: float) -> State:
    """Climb on from any stationary point that falls on one side only, as δ = 0 often does."""
    local = peaks.information(states)
    weak = np.flatnonzero((local.curvatures[:, 0] < 0.1) & ~peaks.escape(states).any(-1))
    if not len(weak):
        return states
    nudge, lanes = 0.3 * local.axes[weak, :, 0], np.tile(weak, 2)
    tried = objective.climb(
        states.here.point[lanes] + np.r_[nudge, -nudge], which[lanes], tolerance
    )
    choice, values = np.arange(len(which)), states.here.loglik.value + 1e-6
    for k, lane in enumerate(lanes):
        if tried.here.loglik.value[k] > values[lane]:
            choice[lane], values[lane] = len(which) + k, tried.here.loglik.value[k]
    return take(join([states, tried]), choice)


def search(objective: Objective, count: int = 1, tolerance: float = TIGHT) -> Climbs:
    """Climb from every promising start, in each of `count` data sets."""
    model, found = objective.model, None
    if model.scanned:
        found = scan(objective, count)
        with np.errstate(invalid="ignore"):
            starts, which = promising_starts(found)
    else:
        starts, which = (
            np.tile(model.starts, (count, 1)),
            np.repeat(np.arange(count), len(model.starts)),
        )
    states = objective.climb(starts, which, tolerance)
    if model.scanned or not model.concave:
        states = _leave_shelves(objective, states, which, tolerance)
    return Climbs(*_ranked(states, which), found)


def _ranked(states: State, which: Array) -> tuple[State, Array]:
    # Among equals, as on a ridge, prefer one that converged and is nearest the start.
    distance = np.log1p(np.linalg.norm(states.here.point, axis=-1))
    score = states.here.loglik.value - 1e-8 * distance - 1e-3 * (states.status != Status.CONVERGED)
    order = np.lexsort((-np.nan_to_num(score, nan=-np.inf, posinf=-np.inf), which))
    return take(states, order), which[order]


@dataclass(frozen=True, eq=False)
class Estimate:
    """Every distinct maximum that was found, the highest first."""

    model: Model
    maxima: list[State]
    scan: Scan | None

    @property
    def top(self) -> State:
        return self.maxima[0]

    @property
    def point(self) -> Array:
        return self.top.here.point

    @property
    def loglik(self) -> float:
        """Without the model's constant."""
        return float(self.top.here.loglik.value)

    @cached_property
    def information(self) -> Quadratic:
        return peaks.information(self.top)

    @cached_property
    def flat_axes(self) -> Array:
        return peaks.flat_axes(self.top, self.information)

    @cached_property
    def escape(self) -> Array:
        return peaks.escape(self.top)

    @cached_property
    def converged(self) -> bool:
        return bool(peaks.succeeded(self.top))

    @property
    def is_regular(self) -> bool:
        """Whether the top is finite and curved in every direction."""
        return self.converged and not self.flat_axes.any() and not self.escape.any()

    @property
    def near_top(self) -> Array:
        """A start for other solves: from infinity, they could not come back."""
        return self.top.anchor if self.escape.any() else self.point

    @property
    def rivals(self) -> list[State]:
        """Other finite maxima at any depth, and those at infinity that come close."""
        floor = self.loglik - BOUNDARY_DEPTH

        def is_finite(state: State) -> bool:
            # A start can land so far out along a user's constraint that it never moves.
            is_level = peaks.flat_axes(state, peaks.information(state)).any()
            return not peaks.escape(state).any() and (self.model.charted or not is_level)

        return [m for m in self.maxima[1:] if m.here.loglik.value > floor or is_finite(m)]

    def corrected(self, start: Array) -> "Estimate":
        """With the maximum above `start`, a point that some later solve found to be higher."""
        states = join(
            [take(m, None) for m in self.maxima] + [Objective(self.model).climb(start[None])]
        )
        states, _ = _ranked(states, np.zeros(len(self.maxima) + 1))
        return Estimate(self.model, distinct(states), self.scan)


def _same_maximum(one: State, other: State) -> bool:
    drop = abs(one.here.loglik.value - other.here.loglik.value)
    if drop > 2e-3:
        return False
    gap, local = one.here.point - other.here.point, peaks.information(one)
    on_one_ridge = (
        peaks.flat_axes(one, local).any() or peaks.flat_axes(other, peaks.information(other)).any()
    )
    return bool(on_one_ridge or abs(gap @ one.here.loglik.hessian @ gap) < 1e-2)


def distinct(states: State) -> list[State]:
    """The first state, and each other maximum once."""
    kept = [take(states, 0)]
    for lane in np.flatnonzero(peaks.succeeded(states)) if len(states.status) > 1 else []:
        state = take(states, lane)
        if lane and not any(_same_maximum(other, state) for other in kept):
            kept.append(state)
    return kept


def estimate(model: Model) -> Estimate:
    climbs = search(Objective(model))
    return Estimate(model, distinct(climbs.states), climbs.scan)
