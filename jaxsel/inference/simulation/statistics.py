"""The likelihood-ratio statistic of data sets that are simulated at one value of a contrast."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxsel.inference.estimand import Estimand
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.objective import Objective
from jaxsel.inference.simulation.replicates import ReplicateJob, Replicates
from jaxsel.numerics.types import Array
from jaxsel.optimize import EqualityConstrained

# Only data sets this small repeat often enough to be worth comparing.
_SMALL_BYTES = 2**13
# Well below the gap at which two statistics count as tied.
_TOLERANCE = 1e-6
_MAX_STEPS = 100


def _distinct(objective: Objective, count: int) -> tuple[Objective, np.ndarray]:
    """Each different data set once, and the place among those of each of the first `count`."""
    datasets = jax.device_get(objective.datasets)
    leaves = jax.tree.leaves(datasets)
    table = np.hstack([leaf[:count].reshape(count, -1) for leaf in leaves])
    as_bytes = np.ascontiguousarray(table).view(f"V{table[0].nbytes}").ravel()
    _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    # The batch keeps its shape, and so its compiled code.
    chosen = np.resize(firsts, len(leaves[0]))
    kept = jax.device_put(jax.tree.map(lambda leaf: leaf[chosen], datasets))
    return Objective(objective.model, kept), places


@dataclass(frozen=True, eq=False)
class Statistics(ReplicateJob):
    """`target` is on the working scale, and `scale` is roughly the contrast's standard error."""

    replicates: Replicates
    estimand: Estimand
    target: float
    scale: float
    other_starts: tuple[Array, ...]
    label = "Calibrating"
    width = 1

    @property
    def bulky_parts(self) -> tuple[Any, ...]:
        return self.replicates.model, self.estimand

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        objective, places = self.replicates.draw(indices), np.arange(len(indices))
        if self.replicates.dataset_bytes < _SMALL_BYTES:
            objective, places = _distinct(objective, len(indices))
        return self._statistics(objective, places.max() + 1)[places, None]

    def _statistics(self, objective: Objective, count: int) -> np.ndarray:
        unconstrained, every = self.replicates.refit(objective, count), np.arange(count)

        def constrained(starts: Array, dataset_index: Array) -> np.ndarray:
            residuals = self.target - self.estimand.derivatives(objective.model.space, starts).value
            problem = EqualityConstrained.of(self.target, self.scale, _TOLERANCE, residuals)
            found = objective.solve(problem, starts, self.estimand, dataset_index, None, _MAX_STEPS)
            return np.array(found.optimum)

        held = constrained(np.tile(self.replicates.start, (count, 1)), every)
        if len(again := every if self.other_starts else np.flatnonzero(~np.isfinite(held))):
            held[again] = np.fmax(held[again], constrained(unconstrained.restart[again], again))
        for start in self.other_starts:
            held = np.fmax(held, constrained(np.tile(start, (count, 1)), every))
        statistics = np.maximum(2 * (unconstrained.optimum - held), 0.0)
        return np.where(Mode.of(unconstrained).converged & np.isfinite(held), statistics, np.nan)
