"""Refits with the sensitivity parameter held at chosen values, given in coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.diagnostics import Diagnostics, diagnose
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.fits import Fits
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE, global_maximum, maximum_likelihood, with_starts
from jaxsel.inference.mle.scan import tangents
from jaxsel.inference.mle.starts import further_starts
from jaxsel.inference.objective import Objective
from jaxsel.inference.sensitivity.surface import interpolated
from jaxsel.models.model import Model
from jaxsel.models.sensitivity import SensitivityParameter
from jaxsel.numerics.batching import concatenate, evenly_split, put, take
from jaxsel.numerics.types import Array
from jaxsel.optimize.options import REFIT_TOLERANCE

# The tangent at missing at random predicts a refit only this far out.
_TANGENT_REACH = 3
# A batch of refits holds about this many entries of Hessians.
_BATCH_CELLS = 2**21

# By the user's fit. Its grids and tipping points share one search at missing at random.
_AT_RANDOM: WeakKeyDictionary[MLE, MLE] = WeakKeyDictionary()


def require_sensitivity(model: Model) -> SensitivityParameter:
    if model.sensitivity is None:
        raise DataError(
            "Sensitivity analysis needs a fit from js.selection, js.heckman or "
            "js.diggle_kenward, from js.endogenous_treatment, from js.survival with dropout=, or "
            "your own model with departure=. After js.mmrm, take the contrast from fit.impute(...)."
        )
    return model.sensitivity


def _held(model: Model, values: Array | float) -> Model:
    return replace(model, space=model.space.holding(require_sensitivity(model).indices, values))


def _key(values: Array) -> bytes:
    """Values that have been to their natural scale and back nearly always have the same."""
    return np.asarray(values, np.float32).tobytes()


def _steepest(grid: Array) -> set[int]:
    totals = grid.sum(1)
    return {int(totals.argmin()), int(totals.argmax())}


@dataclass(frozen=True, eq=False)
class GridFits(Fits):
    """`searched` has each fit in full, if the likelihood has shown more than one mode."""

    searched: tuple[MLE, ...] = ()

    @property
    def _indices(self) -> np.ndarray:
        return require_sensitivity(self.model).indices

    def mle(self, index: int) -> MLE:
        if self.searched:
            return self.searched[index]
        mode = take(self.modes, index)
        return MLE(_held(self.model, mode.point[self._indices]), (mode,))

    @cached_property
    def unimodal_depths(self) -> np.ndarray:
        if self.searched:
            return np.array([mle.unimodal_depth for mle in self.searched])
        return np.where(self.is_regular, np.inf, 0.0)

    def diagnostics(self, index: int) -> Diagnostics | None:
        return diagnose(self.mle(index)) if self._suspects[index] else None

    @cached_property
    def _suspects(self) -> Array:
        """A full diagnosis is slow, so only these get one."""
        suspects = ~self.modes.converged | self.flat_directions.any(1)
        # The integral is hardest at the steepest slopes: if it holds there, it holds between.
        steepest = _steepest(self.modes.point[:, self._indices])
        if self.searched or any(
            suspects[index] or diagnose(self.mle(index)).flags for index in steepest
        ):
            return np.ones(len(self), bool)
        return suspects


@dataclass(frozen=True, eq=False)
class FixedRefits:
    """Of the model of the user's `fit`."""

    fit: MLE
    model: Model
    parameter: SensitivityParameter

    @classmethod
    def of(cls, fit: MLE) -> "FixedRefits":
        return cls(fit, _held(fit.model, 0.0), require_sensitivity(fit.model))

    @property
    def _fit_at_random(self) -> MLE:
        fit, indices = self.fit, self.parameter.indices
        if not (fit.model.space.free[indices].any() or fit.point[indices].any()):
            return fit
        if fit not in _AT_RANDOM:
            _AT_RANDOM[fit] = global_maximum(self.model)
        return _AT_RANDOM[fit]

    @property
    def at_random(self) -> Mode:
        return self._fit_at_random.mode

    @cached_property
    def tangents(self) -> Array:
        """How the mode at missing at random moves with each coordinate of the parameter."""
        axes = np.eye(self.model.space.size)[self.parameter.indices]
        return tangents(-self.at_random.information, self.at_random.free, axes)

    def batches(self, rows: np.ndarray) -> list[np.ndarray]:
        """Some rows of a grid, in parts that can each be refitted at once."""
        return evenly_split(rows, _BATCH_CELLS // self.model.space.size**2)

    @cached_property
    def _expected(self) -> dict[bytes, np.ndarray]:
        return {}

    def expect(self, points: Array) -> None:
        """Keep these modes as the starts of later refits at the same values."""
        self._expected.update({_key(each[self.parameter.indices]): each for each in points})

    def _finite_modes(self, grid: np.ndarray) -> np.ndarray:
        modes = self.at(grid, is_searched=False).modes
        return np.where((modes.converged & ~modes.diverges)[:, None], modes.point, np.nan)

    def _starts(self, grid: Array) -> Array:
        moves = np.clip(grid, -_TANGENT_REACH, _TANGENT_REACH) @ self.tangents
        starts = self.at_random.warm_start + moves
        if self._expected:
            return np.array(list(map(self._expected.get, map(_key, grid), starts)))
        nearer = interpolated(np.asarray(grid), self._finite_modes)
        return starts if nearer is None else nearer

    def at(self, grid: Array, starts: Array | None = None, is_searched: bool = True) -> GridFits:
        """`starts` are points near the answers. By default they are predicted.

        Unless `is_searched`, the caller has already looked for other modes on either side.
        """
        objective, indices = Objective(self.model), self.parameter.indices
        starts = np.array(self._starts(grid) if starts is None else starts)
        starts[:, indices] = grid
        modes = Mode.of(objective.maximize(starts, tolerance=REFIT_TOLERANCE, is_near=True))
        if len(failed := np.flatnonzero(~modes.converged)):
            starts = np.tile(self.model.space.starts[0], (len(failed), 1))
            starts[:, indices] = grid[failed]
            modes = put(modes, failed, Mode.of(objective.maximize(starts)))
        fits = GridFits(self.model, modes)
        return self._searched(fits, grid) if is_searched and not self.model.traits.concave else fits

    def _searched(self, fits: GridFits, grid: Array) -> GridFits:
        """Refit from every mode seen in the user's fit, at random, or at the steepest slopes."""
        model = self._fit_at_random.model
        for mle in map(fits.mle, _steepest(grid)):
            model = with_starts(model, further_starts(mle.model, mle.mode))
        if len(model.space.starts) == 1:
            return fits
        searched = tuple(
            maximum_likelihood(_held(with_starts(model, start[None]), values))
            for start, values in zip(fits.modes.warm_start, grid, strict=True)
        )
        return GridFits(self.model, concatenate([take(m.mode, None) for m in searched]), searched)

    def local_slopes(self, estimand: Estimand) -> np.ndarray:
        """The natural contrast's derivative in each natural parameter, at missing at random."""
        contrast = take(estimand.derivatives(self.model.space, self.at_random.point[None]), 0)
        per_natural = self.tangents @ contrast.gradient / self.parameter.scale.derivative(0.0)
        return per_natural * estimand.scale.derivative(contrast.value)
