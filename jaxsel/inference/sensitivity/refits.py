"""Refits with the sensitivity parameter held at chosen values, given in coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.diagnostics import Diagnostics, diagnose
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.fits import Fits
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.mle.scan import tangents
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Model
from jaxsel.models.sensitivity import SensitivityParameter
from jaxsel.numerics.batching import put, take
from jaxsel.numerics.types import Array

# The tangent at missing at random predicts a refit only this far out.
_TANGENT_REACH = 3
# Enough to tell a mode at infinity from a finite one.
_TOLERANCE = 1e-11


def require_sensitivity(model: Model) -> SensitivityParameter:
    if model.sensitivity is None:
        raise DataError(
            "Sensitivity analysis needs a fit from js.selection, js.heckman or js.diggle_kenward."
        )
    return model.sensitivity


@dataclass(frozen=True, eq=False)
class GridFits(Fits):
    @property
    def _indices(self) -> np.ndarray:
        return require_sensitivity(self.model).indices

    def mle(self, index: int) -> MLE:
        mode = take(self.modes, index)
        space = self.model.space.holding(self._indices, mode.point[self._indices])
        return MLE(replace(self.model, space=space), (mode,))

    def diagnostics(self, index: int) -> Diagnostics | None:
        return diagnose(self.mle(index)) if self._suspects[index] else None

    @cached_property
    def _suspects(self) -> Array:
        """A full diagnosis is slow, so only these get one."""
        suspects = ~self.modes.converged | self.flat_directions.any(1)
        # The integral is hardest at the steepest slopes: if it holds there, it holds between.
        totals = self.modes.point[:, self._indices].sum(1)
        steepest = {int(totals.argmin()), int(totals.argmax())}
        if any(suspects[index] or diagnose(self.mle(index)).flags for index in steepest):
            return np.ones(len(self), bool)
        return suspects


@dataclass(frozen=True, eq=False)
class FixedRefits:
    model: Model
    parameter: SensitivityParameter

    @classmethod
    def of(cls, model: Model) -> "FixedRefits":
        parameter = require_sensitivity(model)
        return cls(replace(model, space=model.space.holding(parameter.indices, 0.0)), parameter)

    @cached_property
    def at_random(self) -> Mode:
        return take(Mode.of(Objective(self.model).maximize(self.model.space.starts[:1])), 0)

    @cached_property
    def tangents(self) -> Array:
        """How the mode at missing at random moves with each coordinate of the parameter."""
        axes = np.eye(self.model.space.size)[self.parameter.indices]
        return tangents(-self.at_random.information, self.at_random.free, axes)

    def at(self, grid: Array) -> GridFits:
        objective, indices = Objective(self.model), self.parameter.indices
        predicted = np.clip(grid, -_TANGENT_REACH, _TANGENT_REACH) @ self.tangents
        starts = np.array(self.at_random.warm_start + predicted)
        starts[:, indices] = grid
        modes = Mode.of(objective.maximize(starts, tolerance=_TOLERANCE))
        if len(failed := np.flatnonzero(~modes.converged)):
            starts = np.tile(self.model.space.starts[0], (len(failed), 1))
            starts[:, indices] = grid[failed]
            modes = put(modes, failed, Mode.of(objective.maximize(starts)))
        return GridFits(self.model, modes)

    def local_slopes(self, estimand: Estimand) -> np.ndarray:
        """The natural contrast's derivative in each natural parameter, at missing at random."""
        contrast = take(estimand.derivatives(self.model.space, self.at_random.point[None]), 0)
        per_natural = self.tangents @ contrast.gradient / self.parameter.scale.derivative(0.0)
        return per_natural * estimand.scale.derivative(contrast.value)
