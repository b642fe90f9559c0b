"""A model's log-likelihood on its own data or on a batch of data sets, ready to solve."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxsel.inference.batched import Solves, solve_compiled, unit_slopes_compiled
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.models.model import Model
from jaxsel.numerics.batching import concatenate, derivatives_at, put, take, tree_map
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array, ArrayLike
from jaxsel.optimize import (
    EqualityConstrained,
    Iterate,
    LocalProblem,
    Maximize,
    Problem,
    Solution,
    newton_on_host,
    solve_on_host,
)
from jaxsel.optimize.options import MAX_STEPS, TIGHT_TOLERANCE
from jaxsel.optimize.unconstrained import SHARE_OF_GAP

# Stepping on the host costs a solve some tens of microseconds, so fewer than this many on one data
# set would not repay even the loading of a compiled program.
_FEWEST_TO_COMPILE = 4096


@dataclass(frozen=True, eq=False)
class Objective:
    """With a batch of `datasets`, a `dataset_index` gives each point its own.

    Attributes:
        chosen: Where each data set is in the batch, if they are not all in use.
        companion: A contrast whose compiled solves are to serve plain maxima too.
    """

    model: Model
    datasets: Data | None = None
    chosen: Array | None = None
    companion: Estimand | None = None

    @property
    def starts_near(self) -> bool:
        """A replicate that is searched without a guide has already failed to be solved locally."""
        return self.model.traits.starts_near and self.datasets is None

    def subset(self, chosen: Array) -> "Objective":
        """Some of the data sets, numbered afresh."""
        return replace(self, chosen=self.places(chosen))

    @cached_property
    def host_datasets(self) -> Data | None:
        """The whole batch, as NumPy arrays."""
        return jax.device_get(self.datasets)

    def model_of(self, dataset_index: Any) -> Model:
        """With one of the data sets as its own; or several, along a first axis of each array."""
        if self.datasets is None:
            return self.model
        place = self.places(dataset_index)
        return replace(self.model, data=jax.tree.map(lambda leaf: leaf[place], self.host_datasets))

    def alone(self, dataset_index: int, blocks: int) -> Data:
        """One data set, in the fit's number of `blocks` if they hold it, so its code serves."""
        data = self.model_of(dataset_index).data
        stored = len(data.weight)
        padded = np.minimum(np.arange(blocks if blocks >= data.n_blocks else stored), stored - 1)
        weight = data.weight[padded]
        weight[stored:] = 0
        columns = {name: values[padded] for name, values in data.columns.items()}
        return jax.device_put(data._replace(columns=columns, weight=weight))

    def one_by_one(self, count: int, blocks: int) -> "Objective":
        """The first `count` data sets, each `alone`. It is slower, but compiles nothing new."""
        each = tuple(self.alone(index, blocks) for index in range(count))
        places = self.places(np.arange(count)).tolist()
        return _OneByOne(
            self.model, self.datasets, self.chosen, each=dict(zip(places, each, strict=True))
        )

    def n_outcomes(self, count: int) -> np.ndarray:
        """`Model.n_outcomes` of each of the first `count` data sets."""
        if (datasets := self.host_datasets) is None:
            return np.full(count, self.model.n_outcomes)
        # As one data set, with the blocks of each in turn.
        columns, weight = jax.tree.map(
            lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]),
            (datasets.columns, datasets.weight),
        )
        joined = self.model.data._replace(columns=columns, weight=weight)
        counted = weight * (np.asarray(self.model.likelihood.has_outcome(joined)) > 0)
        totals = counted.reshape(len(datasets.weight), -1).sum(1).round().astype(int)
        return totals[self.places(np.arange(count))]

    def refined(self) -> "Objective | None":
        """With a finer rule for its integrals, if it has any."""
        if (finer := self.model.likelihood.refined(self.model.data)) is None:
            return None
        datasets = self.datasets
        if datasets is not None:
            length = len(datasets.weight)
            datasets = datasets.with_shared(
                **{
                    name: np.repeat(np.asarray(value)[None], length, 0)
                    for name, value in finer.shared.items()
                    if value is not self.model.data.shared[name]
                }
            )
        return replace(self, model=replace(self.model, data=finer), datasets=datasets)

    def loglik(self, points: Array, dataset_index: Array | None = None) -> Derivatives:
        model, space = self.model, self.model.space
        if self.datasets is None:
            found = model.likelihood.derivatives_at(space.coefficients(points), model.data)
        else:
            index = self.places(dataset_index)
            found = derivatives_at(
                model.likelihood, space.coefficients(points), self.datasets, index
            )
        return space.pull_back(found)

    def unit_slopes(self, points: Array, directions: Array, dataset_index: Array) -> np.ndarray:
        """For each point, each unit's unweighted score along its direction, padding included."""
        likelihood, space, data = self.model.likelihood, self.model.space, self.model.data
        coefficients, moves = space.coefficients(points), directions @ space.basis.T
        used = int(data.n_blocks) * data.weight.shape[1]
        if self.datasets is None:
            pairs = zip(coefficients, moves, strict=True)
            return np.array(
                [likelihood.scores_at(each, data)[:used] @ move for each, move in pairs]
            )
        places = self.places(dataset_index)
        slopes = unit_slopes_compiled(likelihood, self.datasets, coefficients, moves, places)
        return slopes[:, :used]

    def places(self, dataset_index: Array | None) -> Array:
        """Where some data sets are in the batch."""
        assert dataset_index is not None
        return dataset_index if self.chosen is None else self.chosen[dataset_index]

    def _iterate(
        self, estimand: Estimand | None, dataset_index: Array | None, points: Array, elements: Array
    ) -> Iterate:
        index = None if dataset_index is None else dataset_index[elements]
        loglik = self.loglik(points, index)
        contrast = (
            None if estimand is None else estimand.derivatives(self.model.space, points, index)
        )
        return Iterate(points, loglik, contrast)

    def solve(
        self,
        problem: Problem,
        starts: Array,
        estimand: Estimand | None = None,
        dataset_index: Array | None = None,
        free: Array | None = None,
        max_steps: int = MAX_STEPS,
    ) -> Solution:
        """By the trust-region method, from anywhere."""
        space, evaluate = self.model.space, partial(self._iterate, estimand, dataset_index)
        free = space.free if free is None else free
        return solve_on_host(problem, evaluate, starts, free, space.bound, max_steps)

    def _is_worth_compiling(self, count: int) -> bool:
        """A replicate's result must not depend on how many others are solved with it."""
        if self.datasets is not None:
            return True
        return count >= _FEWEST_TO_COMPILE and not self.model.likelihood.runs_on_host

    def solve_locally(
        self,
        problem: LocalProblem,
        starts: Array,
        estimand: Estimand | None = None,
        dataset_index: Array | None = None,
        free: Array | None = None,
    ) -> Solution:
        """By plain Newton steps, which stall unless a start is near its answer."""
        space, count = self.model.space, len(starts)
        problem = problem.for_each(count)
        free = (space.free if free is None else free) & np.ones(starts.shape, bool)
        if self._is_worth_compiling(count):
            index = np.zeros(count, int) if self.datasets is None else self.places(dataset_index)
            solves = Solves(np.asarray(starts), problem, free, np.asarray(index))
            state = solve_compiled(self.model, self.datasets, estimand or self.companion, solves)
        else:
            evaluate = partial(self._iterate, estimand, dataset_index)
            state = newton_on_host(problem, evaluate, starts, free, space.bound)
        found = state.solution(free)
        return found if estimand else found._replace(contrast=None)

    def solve_near(
        self,
        problem: Maximize | EqualityConstrained,
        starts: Array,
        estimand: Estimand | None = None,
        dataset_index: Array | None = None,
        free: Array | None = None,
        max_steps: int = MAX_STEPS,
    ) -> Solution:
        """`solve` for starts that are mostly near their answers: it takes only those that stall."""
        local = LocalProblem.of(problem)
        if self.datasets is None:
            local = local._replace(share_of_gap=SHARE_OF_GAP)
        found = self.solve_locally(local, starts, estimand, dataset_index, free)
        if not len(rest := np.flatnonzero(~found.converged)):
            return found
        own = tree_map(lambda leaf: np.broadcast_to(leaf, len(starts))[rest], problem)
        index = None if dataset_index is None else dataset_index[rest]
        again = self.solve(own, starts[rest], estimand, index, found.free[rest], max_steps)
        return put(found, rest, again)

    def maximize(
        self,
        starts: Array,
        dataset_index: Array | None = None,
        *,
        tolerance: float = TIGHT_TOLERANCE,
        incumbent: ArrayLike = -np.inf,
        free: Array | None = None,
        max_steps: int = MAX_STEPS,
        is_near: bool = False,
    ) -> Solution:
        problem, solve = Maximize(tolerance, incumbent), self.solve_near if is_near else self.solve
        return solve(problem, starts, None, dataset_index, free, max_steps)


@dataclass(frozen=True, eq=False)
class _OneByOne(Objective):
    """`each` has the data sets by their places in the batch."""

    each: dict[int, Data] = field(default_factory=dict)

    def loglik(self, points: Array, dataset_index: Array | None = None) -> Derivatives:
        space, places = self.model.space, np.asarray(self.places(dataset_index))
        coefficients, evaluate = space.coefficients(points), self.model.likelihood.derivatives_at
        parts = [evaluate(coefficients[places == k], self.each[k]) for k in np.unique(places)]
        order = np.argsort(places, kind="stable")
        return space.pull_back(take(concatenate(parts), np.argsort(order)))

    def _is_worth_compiling(self, count: int) -> bool:
        return False
