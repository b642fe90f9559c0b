"""A departure in outcome units: how far it moves the mean of the missing outcomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.objective import Objective
from jaxsel.inference.sensitivity.refits import FixedRefits
from jaxsel.models.rowwise import RowWise
from jaxsel.numerics.batching import evenly_split
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.types import TINY, Array
from jaxsel.optimize.definite import solve_definite

# The first Jacobian is from differences over this step.
_PROBE = 0.1
_MAX_STEPS = 40
# Misses, as the step in a coordinate that they amount to: that at which the search stops, and that
# beyond which a shift counts as out of reach.
_SOLVED = 1e-7
_REACHED = 1e-5
# A prediction differences the shifts over this step. It stops at a move whose square is solved.
_DIFFERENCE = 1e-5
_LAST_MOVE = 1e-4
_NEWTON_STEPS = 14
# Missing means are found for about this many units at a time.
_BATCH_UNITS = 2**17


class _Prediction(NamedTuple):
    """For each row of shifts. The rest mean nothing unless it `is_found`."""

    is_found: np.ndarray
    grid: np.ndarray
    points: np.ndarray
    jacobians: np.ndarray


def _damped(step: Array, grid: np.ndarray) -> np.ndarray:
    """No longer than the way already gone, and one more."""
    return step / np.maximum(1, np.abs(step).max(1) / (1 + np.abs(grid).max(1)))[:, None]


@dataclass(frozen=True, eq=False)
class Shifts:
    """`groups` has a row of booleans over the model's rows for each group that is described.

    `visit` picks the outcome, in a model that has several for each unit.
    """

    refits: FixedRefits
    groups: np.ndarray
    visit: int | None

    @cached_property
    def _described(self) -> tuple[Data, np.ndarray]:
        """The data that hold the missing outcomes, and each group's weights for them."""
        model, data = self.refits.model, self.refits.model.data
        rows = model.require_rows("shift")
        weights = data.unit_weights if rows.groups is None else rows.weight[rows.counted]
        weights = self.groups[:, rows.counted] * weights
        if isinstance(model.likelihood, RowWise):
            at_random = model.space.coefficients(self.refits.at_random.point[None])
            [means] = model.likelihood.missing_means_at(at_random, data)
            if len(missing := np.flatnonzero(~np.isnan(means[: weights.shape[1]]))):
                return data.of_units(missing), weights[:, missing]
        return data, weights

    def _means(self, points: Array) -> np.ndarray:
        """By point and group."""
        model, (data, weights), found = self.refits.model, self._described, []
        for batch in evenly_split(points, _BATCH_UNITS // data.weight.size):
            means = model.likelihood.missing_means_at(model.space.coefficients(batch), data)
            means = means[:, : weights.shape[1]]
            if self.visit is not None:
                means = means[..., self.visit]
            is_missing = ~np.isnan(means)
            with np.errstate(invalid="ignore"):
                found.append(
                    np.where(is_missing, means, 0.0) @ weights.T / (is_missing @ weights.T)
                )
        return np.concatenate(found)

    @cached_property
    def _at_random(self) -> np.ndarray:
        return self._means(self.refits.at_random.point[None])[0]

    def of(self, modes: Mode) -> np.ndarray:
        """By refit and group."""
        shifts = self._means(modes.point) - self._at_random
        return np.where(modes.converged[:, None], shifts, np.nan)

    @cached_property
    def _axes(self) -> np.ndarray:
        """The coordinates that each group moves. With one group, they all move together."""
        axes = np.eye(self.refits.model.space.size)[self.refits.parameter.indices]
        return axes.sum(0, keepdims=True) if len(self.groups) == 1 else axes

    def _departures(self, grid: np.ndarray) -> np.ndarray:
        return grid @ self._axes[:, self.refits.parameter.indices]

    def _refitted(self, grid: np.ndarray, starts: Array | None = None) -> Mode:
        return self.refits.at(self._departures(grid), starts).modes

    def _predicted(self, wanted: np.ndarray, first: np.ndarray) -> _Prediction:
        """Newton's method on the score and the shifts at once, so that a step takes one Hessian."""
        refits, (count, size) = self.refits, wanted.shape
        objective, free = Objective(refits.model), refits.model.space.free
        grid = _damped(wanted @ np.linalg.pinv(first).T, 0 * wanted)
        points = refits.at_random.warm_start + self._departures(grid) @ refits.tangents
        jacobians, is_found = np.tile(first, (count, 1, 1)), np.zeros(count, bool)
        live, differences = np.arange(count), _DIFFERENCE * np.eye(1 + size, size, -1)
        for _ in range(_NEWTON_STEPS):
            _, score, hessian = objective.loglik(points[live])
            sides = np.concatenate([score[..., None], hessian @ self._axes.T], -1)
            each_free = np.broadcast_to(free, score.shape)
            solved = np.asarray(solve_definite(-hessian, each_free, sides)).mT
            is_concave = np.isfinite(solved).all((1, 2))
            if not len(live := live[is_concave]):
                break
            climb, tangents = solved[is_concave, 0], solved[is_concave, 1:] + self._axes
            probes = (points[live] + climb)[:, None] + differences @ tangents
            means = self._means(probes.reshape(-1, len(free))).reshape(len(live), 1 + size, size)
            is_finite = np.isfinite(means).all((1, 2))
            jacobians[live] = np.nan_to_num(means[:, 1:] - means[:, :1]).mT / _DIFFERENCE
            misses = means[:, 0] - self._at_random - wanted[live]
            step = _damped(-matvec(np.linalg.pinv(jacobians[live]), misses), grid[live])
            move = climb + matvec(tangents.mT, step)
            grid[live] += step
            points[live] += move
            is_found[live] = is_finite & (np.abs(move).max(1) < _LAST_MOVE)
            if not len(live := live[is_finite & ~is_found[live] & self._is_near(grid[live])]):
                break
        return _Prediction(is_found, grid, points, jacobians)

    def _is_near(self, grid: np.ndarray) -> np.ndarray:
        return np.abs(grid).max(1) < self.refits.parameter.grids.shift_bound

    def _solve(self, wanted: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Broyden's method on whole refits. It sets out from a prediction, or else from zero."""
        with np.errstate(all="ignore"):
            is_found, grid, points, jacobians = self._predicted(wanted, first)
        grid[~is_found], jacobians[~is_found] = 0.0, first
        misses, per_step = -wanted, np.abs(np.diag(first))
        if is_found.any():
            modes = self._refitted(grid[is_found], points[is_found])
            misses[is_found], points[is_found] = self.of(modes) - wanted[is_found], modes.point
            is_found &= np.isfinite(misses).all(1)
            grid[~is_found], misses[~is_found] = 0.0, -wanted[~is_found]
        for _ in range(_MAX_STEPS):
            is_open = (np.abs(misses) > _SOLVED * per_step).any(1)
            if not len(live := np.flatnonzero(is_open & self._is_near(grid))):
                break
            step = _damped(-matvec(np.linalg.pinv(jacobians[live]), misses[live]), grid[live])
            grid[live] += step
            is_found[live] = False
            shifts = self.of(self._refitted(grid[live]))
            change = np.nan_to_num(shifts - wanted[live] - misses[live])
            error = change - matvec(jacobians[live], step)
            jacobians[live] += (
                error[..., None] * step[:, None] / (dot(step, step) + TINY)[:, None, None]
            )
            misses[live] += change
        self.refits.expect(points[is_found])
        return np.where((np.abs(misses) > _REACHED * per_step).any(1)[:, None], np.nan, grid)

    def solve(self, wanted: np.ndarray) -> np.ndarray:
        """The grid whose shifts are `wanted`, with NaN where there is none."""
        if np.isnan(self._at_random).any():
            raise DataError(
                "shift has no meaning for an arm or a visit with no missing outcome. Give delta."
            )
        first = self.of(self._refitted(_PROBE * np.eye(wanted.shape[1]))).T / _PROBE
        batches = self.refits.batches(np.arange(len(wanted)))
        return np.concatenate([wanted[:0], *(self._solve(wanted[rows], first) for rows in batches)])
