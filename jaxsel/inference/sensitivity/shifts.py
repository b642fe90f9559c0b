"""A departure in outcome units: how far it moves the mean of the missing outcomes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.sensitivity.refits import FixedRefits
from jaxsel.models.likelihood import compiled_missing_means
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.types import TINY, Array

# The first Jacobian is from differences over this step.
_PROBE = 0.1
_MAX_STEPS = 40
# Misses, as the step in a coordinate that they amount to: that at which the search stops, and that
# beyond which a shift counts as out of reach.
_SOLVED = 1e-7
_REACHED = 1e-5


@dataclass(frozen=True, eq=False)
class Shifts:
    """`groups` has a row of booleans over the model's rows for each group that is described.

    `visit` picks the outcome, in a model that has several for each unit.
    """

    refits: FixedRefits
    groups: np.ndarray
    visit: int | None

    @cached_property
    def _weights(self) -> np.ndarray:
        model = self.refits.model
        return self.groups[:, model.require_rows("shift").of_unit] * model.data.unit_weights

    def _means(self, point: Array) -> np.ndarray:
        model = self.refits.model
        means = compiled_missing_means(
            model.likelihood, model.space.coefficients(point), model.data
        )
        means = means[: self._weights.shape[1]]
        if self.visit is not None:
            means = means[:, self.visit]
        is_missing = ~np.isnan(means)
        with np.errstate(invalid="ignore"):
            return self._weights @ np.where(is_missing, means, 0.0) / (self._weights @ is_missing)

    @cached_property
    def _at_random(self) -> np.ndarray:
        return self._means(self.refits.at_random.point)

    def of(self, modes: Mode) -> np.ndarray:
        """By refit and group."""
        shifts = np.array([self._means(point) for point in modes.point]) - self._at_random
        return np.where(modes.converged[:, None], shifts, np.nan)

    def _at(self, grid: np.ndarray) -> np.ndarray:
        """With one group, all of the parameter's coordinates move together."""
        shape = (len(grid), len(self.refits.parameter.indices))
        return self.of(self.refits.at(np.broadcast_to(grid, shape)).modes)

    def solve(self, wanted: np.ndarray) -> np.ndarray:
        """The grid whose shifts are `wanted`, by Broyden's method; NaN where there is none."""
        if np.isnan(self._at_random).any():
            raise DataError(
                "shift has no meaning for an arm or a visit with no missing outcome. Give delta."
            )
        first = self._at(_PROBE * np.eye(wanted.shape[1])).T / _PROBE
        jacobians, per_step = np.tile(first, (len(wanted), 1, 1)), np.abs(np.diag(first))
        grid, misses = np.zeros_like(wanted), -wanted
        for _ in range(_MAX_STEPS):
            is_near = np.abs(grid).max(1) < self.refits.parameter.grids.shift_bound
            live = np.flatnonzero((np.abs(misses) > _SOLVED * per_step).any(1) & is_near)
            if not len(live):
                break
            step = -matvec(np.linalg.pinv(jacobians[live]), misses[live])
            step /= np.maximum(1, np.abs(step).max(1) / (1 + np.abs(grid[live]).max(1)))[:, None]
            grid[live] += step
            change = np.nan_to_num(self._at(grid[live]) - wanted[live] - misses[live])
            error = change - matvec(jacobians[live], step)
            jacobians[live] += (
                error[..., None] * step[:, None] / (dot(step, step) + TINY)[:, None, None]
            )
            misses[live] += change
        return np.where((np.abs(misses) > _REACHED * per_step).any(1)[:, None], np.nan, grid)
