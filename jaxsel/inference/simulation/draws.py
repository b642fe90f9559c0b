"""The contrasts of each refitted replicate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.mle.mode import Mode, is_undetermined
from jaxsel.inference.objective import Objective
from jaxsel.inference.simulation.replicates import TRUSTED_STEP, ReplicateJob, Replicates
from jaxsel.inference.variances.covariates import CombinedReweighting, Reweighting
from jaxsel.numerics.batching import evenly_split, take
from jaxsel.numerics.linalg import log_determinant
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic

# A replicate may lack a level if its information's log determinant is this far below the fit's. A
# singular one is about 30 below.
_SUSPECT_DROP = 10
# At a finite point, a direction that no row informs has this share of the largest eigenvalue.
_NO_INFORMATION = 1e-11


@dataclass(frozen=True, eq=False)
class Draws(ReplicateJob):
    """A row holds each contrast on its working scale, then their errors, then any parameters.

    Attributes:
        usual_log_determinant: That of the fit's information.
        reweightings: For each contrast, if it is averaged over resampled rows, those rows.
        to_rows: Gives the rows' weights from the times that each group is drawn.
    """

    replicates: Replicates
    estimands: tuple[Estimand, ...]
    usual_log_determinant: float
    with_errors: bool = False
    with_parameters: bool = False
    reweightings: tuple[Reweighting | CombinedReweighting | None, ...] = ()
    to_rows: Any = None
    label = "Bootstrap"

    @property
    def width(self) -> int:
        parameters = len(self.replicates.model.parameters.names) if self.with_parameters else 0
        return len(self.estimands) * (2 if self.with_errors else 1) + parameters

    @property
    def bulky_parts(self) -> tuple[Any, ...]:
        replicates = self.replicates
        return replicates.model, replicates.source, self.reweightings, self.to_rows, *self.estimands

    @property
    def _reads_data(self) -> bool:
        return self.with_errors or any(self.reweightings)

    @property
    def batch_size(self) -> int:
        return self.replicates.batch_size if self._reads_data else self.replicates.refit_batch_size

    def _information_at_start(self, indices: Array) -> Array:
        starts = np.tile(self.replicates.start, (len(indices), 1))
        return -self.replicates.draw(indices).loglik(starts, np.arange(len(indices))).hessian

    def _uninformed(self, indices: Array, modes: Mode) -> dict[int, tuple[Quadratic, Array]]:
        """For each replicate in which a level has vanished, the directions that no row informs."""
        is_low = (
            log_determinant(modes.information, modes.free)
            < self.usual_log_determinant - _SUSPECT_DROP
        )
        if not len(suspects := np.flatnonzero(is_low | modes.diverges)):
            return {}
        # At infinity every direction can look flat, so look where the refits started.
        batches = evenly_split(indices[suspects], self.replicates.batch_size)
        information = np.concatenate([self._information_at_start(each) for each in batches])
        curvature = Quadratic.of(information, modes.free[suspects])
        sizes = np.abs(curvature.eigenvalues)
        empty = sizes < _NO_INFORMATION * sizes.max(-1, keepdims=True)
        return {
            int(suspects[k]): (take(curvature, k), empty[k]) for k in np.flatnonzero(empty.any(1))
        }

    def _resampled_covariates(self, objective: Objective | None, coefficients: Array) -> list[Any]:
        """What averaging over each resample's own rows adds to each contrast."""
        if not any(self.reweightings):
            return [0.0] * len(self.estimands)
        assert objective is not None and objective.datasets is not None
        weights = np.asarray(objective.datasets.shared["times_drawn"]) @ self.to_rows
        # A whole batch keeps the compiled shape.
        padded = np.resize(coefficients, (len(weights), coefficients.shape[1]))
        return [
            0.0 if rows is None else rows.change(estimand, padded, weights)[: len(coefficients)]
            for estimand, rows in zip(self.estimands, self.reweightings, strict=True)
        ]

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        model = self.replicates.model
        objective = self.replicates.draw(indices) if self._reads_data else None
        solutions = self.replicates.refit(indices, objective)
        modes = Mode.of(solutions)
        converged = modes.converged[:, None]
        points = np.where(converged, solutions.polished_point(TRUSTED_STEP), self.replicates.start)
        coefficients = model.space.coefficients(points)
        with np.errstate(all="ignore"):
            uninformed = self._uninformed(indices, modes)
            if self.with_errors or uninformed or modes.diverges.any():
                contrasts = [each.derivatives(model.space, points) for each in self.estimands]
                values = [modes.limit_of(each) for each in contrasts]
            else:
                values = [estimand.values_at(coefficients) for estimand in self.estimands]
            changes = self._resampled_covariates(objective, coefficients)
            columns = [value + change for value, change in zip(values, changes, strict=True)]
            if self.with_errors and objective is not None:
                # A refit's last step is taken on trust, so its own Hessian is from the step before.
                hessians = objective.loglik(points, np.arange(len(points))).hessian
                modes = modes._replace(point=points, information=-hessians)
                curvature = modes.curvature()
                flat = modes.flat_directions(curvature)
                columns += [modes.delta_method(each, curvature, flat).se for each in contrasts]
        if self.with_parameters:
            columns += list(model.parameters.at_each(coefficients).T)
        table = np.where(converged, np.stack(columns, axis=1), np.nan)
        for index, (curvature, empty) in uninformed.items():
            gradients = [each.gradient[index] for each in contrasts] * (
                2 if self.with_errors else 1
            )
            if self.with_parameters:
                gradients += list(
                    model.parameters.at(coefficients[index]).jacobian @ model.space.basis
                )
            table[index, is_undetermined(curvature.components(np.array(gradients)), empty)] = np.nan
        return table
