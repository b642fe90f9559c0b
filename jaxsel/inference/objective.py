"""A model's log-likelihood on its own data or on a batch of simulated sets, ready to solve."""

from typing import Any

import numpy as np

from jaxsel.inference.estimand import Estimand
from jaxsel.models.model import Model
from jaxsel.numerics.drivers import solve_lanes
from jaxsel.numerics.goals import Climb
from jaxsel.numerics.jets import Array, Jet
from jaxsel.numerics.lanes import jets_at
from jaxsel.numerics.newton import Goal, Place, State
from jaxsel.numerics.rows import Rows

# Predicted gain in log-likelihood at which a climb stops: 1e-7 standard errors from the top.
TIGHT = 1e-14
MAX_STEPS = 300


class Objective:
    """`which` gives each lane's data set, where there is a batch of `samples`."""

    def __init__(self, model: Model, samples: Rows | None = None, chosen: Array = None) -> None:
        self.model, self.samples, self._chosen = model, samples, chosen
        self.best_value, self.best_point = -np.inf, model.starts[0]

    def subset(self, chosen: Array) -> "Objective":
        """Some of the samples, numbered afresh."""
        return Objective(self.model, self.samples, chosen)

    def loglik(self, points: Array, which: Array | None = None) -> Jet:
        model, coefficients = self.model, self.model.chart.coefficients(points)
        if self.samples is not None:
            which = which if self._chosen is None else self._chosen[which]
            return model.chart.pull_back(
                jets_at(model.likelihood, coefficients, self.samples, which)
            )
        jet = jets_at(model.likelihood, coefficients, model.rows)
        better = (jet.value > self.best_value) & (jet.value < np.inf)
        if better.any():
            best = np.where(better, jet.value, -np.inf).argmax()
            self.best_value, self.best_point = jet.value[best], points[best]
        return model.chart.pull_back(jet)

    def solve(
        self,
        goal: Goal,
        estimand: Estimand | None,
        starts: Array,
        which: Array | None = None,
        free: Array | None = None,
        max_steps: int = MAX_STEPS,
    ) -> State:
        def evaluate(points: Array, lanes: Array) -> Place:
            loglik = self.loglik(points, None if which is None else which[lanes])
            return Place(points, loglik, estimand.jets(points) if estimand else ())

        mask = self.model.free if free is None else free
        return solve_lanes(goal, evaluate, starts, mask, self.model.horizon, max_steps)

    def climb(
        self,
        starts: Array,
        which: Array | None = None,
        tolerance: float = TIGHT,
        rival: Array = -np.inf,
        **options: Any,
    ) -> State:
        return self.solve(Climb(tolerance, rival), None, starts, which, **options)
