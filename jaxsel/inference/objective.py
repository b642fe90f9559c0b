"""A model's log-likelihood on its own data or on a batch of data sets, ready to solve."""

from dataclasses import dataclass, replace

import numpy as np

from jaxsel.inference.estimand import Estimand
from jaxsel.models.model import Model
from jaxsel.numerics.batching import derivatives_at
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array, ArrayLike
from jaxsel.optimize import Iterate, Maximize, Problem, Solution, solve_on_host
from jaxsel.optimize.options import MAX_STEPS, TIGHT_TOLERANCE


@dataclass(frozen=True, eq=False)
class Objective:
    """With a batch of `datasets`, a `dataset_index` gives each point its own."""

    model: Model
    datasets: Data | None = None
    chosen: Array | None = None

    def subset(self, chosen: Array) -> "Objective":
        """Some of the data sets, numbered afresh."""
        return replace(self, chosen=chosen)

    def loglik(self, points: Array, dataset_index: Array | None = None) -> Derivatives:
        model, space = self.model, self.model.space
        if self.datasets is None:
            found = model.likelihood.derivatives_at(space.coefficients(points), model.data)
        else:
            index = dataset_index if self.chosen is None else self.chosen[dataset_index]
            found = derivatives_at(
                model.likelihood, space.coefficients(points), self.datasets, index
            )
        return space.pull_back(found)

    def solve(
        self,
        problem: Problem,
        starts: Array,
        estimand: Estimand | None = None,
        dataset_index: Array | None = None,
        free: Array | None = None,
        max_steps: int = MAX_STEPS,
    ) -> Solution:
        space = self.model.space

        def evaluate(points: Array, elements: Array) -> Iterate:
            loglik = self.loglik(points, None if dataset_index is None else dataset_index[elements])
            contrast = None if estimand is None else estimand.derivatives(space, points)
            return Iterate(points, loglik, contrast)

        free = space.free if free is None else free
        return solve_on_host(problem, evaluate, starts, free, space.bound, max_steps)

    def maximize(
        self,
        starts: Array,
        dataset_index: Array | None = None,
        *,
        tolerance: float = TIGHT_TOLERANCE,
        incumbent: ArrayLike = -np.inf,
        free: Array | None = None,
        max_steps: int = MAX_STEPS,
    ) -> Solution:
        problem = Maximize(tolerance, incumbent)
        return self.solve(problem, starts, None, dataset_index, free, max_steps)
