"""The likelihood-ratio statistic of data sets that are simulated at one value of a contrast."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.objective import Objective
from jaxsel.inference.simulation.repeats import without_repeats
from jaxsel.inference.simulation.replicates import ReplicateJob, Replicates
from jaxsel.numerics.types import Array
from jaxsel.optimize import EqualityConstrained

# Well below the gap at which two statistics count as tied.
_TOLERANCE = 1e-6
_MAX_STEPS = 100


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
        objective, firsts, places = without_repeats(self.replicates.draw(indices), len(indices))
        return self._statistics(objective, indices[firsts])[places, None]

    def _statistics(self, objective: Objective, indices: np.ndarray) -> np.ndarray:
        unconstrained, count = self.replicates.refit(indices, objective), len(indices)
        every = np.arange(count)

        def constrained(starts: Array, dataset_index: Array, is_near: bool = False) -> np.ndarray:
            residuals = self.target - self.estimand.derivatives(objective.model.space, starts).value
            problem = EqualityConstrained.of(self.target, self.scale, _TOLERANCE, residuals)
            solve = objective.solve_near if is_near else objective.solve
            found = solve(problem, starts, self.estimand, dataset_index, None, _MAX_STEPS)
            return np.array(found.optimum)

        held = constrained(np.tile(self.replicates.start, (count, 1)), every, is_near=True)
        if len(again := every if self.other_starts else np.flatnonzero(~np.isfinite(held))):
            held[again] = np.fmax(held[again], constrained(unconstrained.restart[again], again))
        for start in self.other_starts:
            held = np.fmax(held, constrained(np.tile(start, (count, 1)), every))
        statistics = np.maximum(2 * (unconstrained.optimum - held), 0.0)
        return np.where(Mode.of(unconstrained).converged & np.isfinite(held), statistics, np.nan)
