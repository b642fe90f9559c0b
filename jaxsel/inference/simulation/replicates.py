"""New data sets from a fitted model, and the fit's own estimator applied to them in batches."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import scipy

from jaxsel.errors import DataError
from jaxsel.inference.mle.climbs import highest_modes
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.inference.simulation.batches import LOCAL_TOLERANCE, Recipe, draw_batch, refit_locally
from jaxsel.inference.simulation.resampling import Resampling, resampling
from jaxsel.inference.simulation.score_check import check_simulator
from jaxsel.inference.spec import IntervalSpec
from jaxsel.models.model import Model
from jaxsel.numerics import devices
from jaxsel.numerics.batching import (
    concatenate,
    evenly_split,
    padded_size,
    put,
)
from jaxsel.numerics.linalg import quadratic_form
from jaxsel.numerics.types import Array
from jaxsel.optimize import Solution

# A longer last step may be heading for infinity, and is not trusted.
TRUSTED_STEP = 0.05
# A rare group runs off in short steps, but they stay above this share of the way already gone.
_RUNAWAY_SHARE = 0.08
_LEAST_TRAVEL = 1e-6

# Third derivatives are differences of Hessians over this step. Beyond this many coordinates they
# cost more than the steps that they save.
_DIFFERENCE_STEP = 1e-4
_MOST_FOR_THIRD = 60

# Refits are local if the scan is this far down wherever it is six standard errors out...
_FAR_SQUARED_DISTANCE = 36
_STEEP_DROP = 7
# ...and the full search gains less than this in each replicate of a pilot run, which is shorter
# in a large sample.
_PILOT_GAIN = 0.01
_PILOT_REPLICATES = 16
_LARGE_SAMPLE = 20_000
_LARGE_SAMPLE_REPLICATES = 2

# On a CPU a batch stays in cache. The solver's matrices take this many bytes for each entry.
_BATCH_BYTES = 2**24
_SOLVER_BYTES = 100
_MOST_ON_CPU = 2**10
_MOST_ON_ACCELERATOR = 2**14
# A batch in progress holds about this many copies of its data.
_COPIES = 4
# Refits hold little but their results, and come this many to a stored data set. Past the second
# number the host's share is slight, and longer batches would only leave cores idle.
_REFITS_FOR_DATASET = 4
_ENOUGH_REFITS = 256


def seed_words(seed: int, *stream: int) -> np.ndarray:
    return np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)


@dataclass(frozen=True, eq=False)
class Replicates:
    """Numbered data sets.

    Attributes:
        source: Coefficients to simulate from, or a `Resampling`.
        start: Where refits start.
        is_local: Whether one solve from there finds the mode that the full search would.
        third: The fit's third derivatives, which a replicate's resemble. They only guide steps.
        has_jax_samplers: Whether a user's simulator keeps JAX's own gamma and Poisson draws.
        fit_blocks: How many blocks the fit's own compiled code takes.
    """

    model: Model
    source: Any
    start: Array
    seed: np.ndarray
    is_local: bool
    third: np.ndarray
    has_jax_samplers: bool = False
    fit_blocks: int = 0

    def seeded(self, seed: int, *stream: int) -> "Replicates":
        return replace(self, seed=seed_words(seed, *stream))

    @cached_property
    def dataset_bytes(self) -> int:
        data = sum(leaf.nbytes for leaf in jax.tree.leaves(self.model.data))
        return data + _SOLVER_BYTES * len(self.start) ** 2

    @property
    def batch_size(self) -> int:
        """As many as stay in a CPU's cache, or fill a share of an accelerator's memory."""
        room, most = _BATCH_BYTES, _MOST_ON_CPU
        if devices.on_accelerator():
            room, most = devices.memory_budget(), _MOST_ON_ACCELERATOR
        return min(2 ** int(np.log2(max(room // self.dataset_bytes, 1))), most)

    @property
    def refit_batch_size(self) -> int:
        """Local refits store no data sets, so more of them can share a batch's work on the host."""
        size = self.batch_size
        return max(size, min(_REFITS_FOR_DATASET * size, _ENOUGH_REFITS)) if self.is_local else size

    @property
    def _searches_one_by_one(self) -> bool:
        """With the fit's own code, where a few hard replicates would not repay compiling more.

        A scan gives that code many points of one data set at a time, so little is lost.
        """
        model = self.model
        return self.is_local and (model.likelihood.runs_on_host or model.estimates_sensitivity)

    def _arguments(self, indices: Array, most: int) -> tuple[Any, ...]:
        padded = np.resize(indices, padded_size(len(indices), most)).astype(np.uint32)
        recipe = Recipe(self.seed, self.source, self.model.data)
        return self.model.likelihood, self.has_jax_samplers, padded, np.int64(len(indices)), recipe

    def draw(self, indices: Array) -> Objective:
        """At most one batch of data sets, numbered from zero."""
        return Objective(self.model, draw_batch(*self._arguments(indices, self.batch_size)))

    def refit(self, indices: Array, drawn: Objective | None = None) -> Solution:
        """The maximum of each of a batch of data sets, which may be `drawn` already."""

        def search_batch(places: Array) -> Solution:
            objective = self.draw(indices[places]) if drawn is None else drawn.subset(places)
            if self._searches_one_by_one:
                objective = objective.one_by_one(len(places), self.fit_blocks)
            return highest_modes(objective, len(places))

        def searched(places: Array) -> Solution:
            return concatenate(list(map(search_batch, evenly_split(places, self.batch_size))))

        if not self.is_local:
            return searched(np.arange(len(indices)))
        space = self.model.space._replace(starts=self.model.space.starts[:0])
        arguments = self._arguments(indices, self.refit_batch_size)
        found = refit_locally(*arguments, space, self.third, self.start).unpacked(len(indices))
        # Slow, failed and runaway replicates are batched again, with the full search.
        travelled = np.abs(found.point - self.start).max(1) + _LEAST_TRAVEL
        runaway = np.where(found.decrement < LOCAL_TOLERANCE, _RUNAWAY_SHARE * travelled, np.inf)
        is_long = found.step_length > np.minimum(runaway, TRUSTED_STEP)
        if not len(hard := np.flatnonzero(~found.converged | is_long)):
            return found
        return put(found, hard, searched(hard))


class ReplicateJob:
    """What `runtime` asks of a job, for one that works through replicates."""

    replicates: Replicates

    @property
    def batch_size(self) -> int:
        return self.replicates.batch_size

    @property
    def batch_bytes(self) -> int:
        return _COPIES * self.replicates.batch_size * self.replicates.dataset_bytes


def has_one_start(model: Model) -> bool:
    """Whether the full search is a single solve."""
    return not model.estimates_sensitivity and len(model.space.starts) == 1


def _local_refits_suffice(mle: MLE, replicates: Replicates) -> bool:
    if has_one_start(mle.model):
        return True
    if not mle.is_regular or mle.secondary_modes:
        return False
    if mle.scan is not None:
        distances = quadratic_form(mle.mode.information, mle.scan.points - mle.point)
        far = mle.scan.logliks[distances > _FAR_SQUARED_DISTANCE]
        if not len(far) or (far > mle.loglik - _STEEP_DROP).any():
            return False
    # The pilot has its own seed, so that the choice is the same for every run.
    pilot = replicates.seeded(0, 0)
    is_large = (mle.model.nobs or 0) > _LARGE_SAMPLE
    count = _LARGE_SAMPLE_REPLICATES if is_large else _PILOT_REPLICATES
    for indices in evenly_split(np.arange(count), pilot.batch_size):
        objective = pilot.draw(indices)
        local = replace(pilot, is_local=True).refit(indices, objective)
        # So few are searched with the fit's own program, since another would have to be compiled.
        apart = objective.one_by_one(len(indices), pilot.fit_blocks)
        full = replace(pilot, is_local=False).refit(indices, apart)
        is_beaten = full.loglik.value > local.optimum + _PILOT_GAIN
        if is_beaten.any() or not Mode.of(local).converged.all():
            return False
    return True


def _third_derivatives(mle: MLE) -> np.ndarray:
    size = len(mle.point)
    if size > _MOST_FOR_THIRD:
        return np.zeros(0)
    points = mle.mode.warm_start + _DIFFERENCE_STEP * np.eye(size + 1, size)
    hessians = Objective(mle.model).loglik(points).hessian
    return np.nan_to_num(hessians[:-1] - hessians[-1]) / _DIFFERENCE_STEP


def _replicates(mle: MLE, model: Model, source: Any) -> Replicates:
    if not mle.converged:
        raise DataError(
            "The fit did not converge, so there is nothing to simulate from or resample."
        )
    start, third = mle.mode.warm_start, _third_derivatives(mle)
    blocks = len(mle.model.data.weight)
    replicates = Replicates(model, source, start, seed_words(0), True, third, fit_blocks=blocks)
    if not isinstance(source, Resampling):
        check_simulator(mle, replicates)
    return replace(replicates, is_local=_local_refits_suffice(mle, replicates))


def simulated(mle: MLE) -> Replicates:
    """Data sets simulated from the fit."""
    mle.model.require_likelihood("Simulating from the model")
    likelihood, data = mle.model.likelihood.expand_weights(mle.model.data)
    model = replace(mle.model, likelihood=likelihood, data=data.for_replicates())
    return _replicates(mle, model, mle.coefficients)


def resampled(mle: MLE, spec: IntervalSpec) -> tuple[Replicates, "scipy.sparse.csr_array"]:
    """Data sets of the fit's own subjects, clusters or PSUs.

    The matrix gives the rows' weights from the number of times that each group is drawn.
    """
    model = replace(mle.model, data=mle.model.data.for_replicates())
    source, to_rows = resampling(model, spec)
    return _replicates(mle, model, jax.device_put(source)), to_rows
