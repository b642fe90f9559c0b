"""New data sets from a fitted model, and the fit's own estimator applied to them in batches."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.inference import peaks
from jaxsel.inference.estimation import Estimate, search
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Chart, Likelihood, Model
from jaxsel.numerics.drivers import solve_traced, with_lanes
from jaxsel.numerics.goals import QuickClimb
from jaxsel.numerics.jets import Array
from jaxsel.numerics.lanes import WIDE_VECTORS, map_lanes, on_accelerator
from jaxsel.numerics.newton import Place, State, Status, tree_map
from jaxsel.numerics.rows import Rows

# A refit stops this close to its top and takes the last Newton step on trust, which leaves it
# within a thousandth of a standard error.
LOOSE = 1e-3
# Enough to tell a maximum at infinity from a finite one.
FIRM = 1e-11
_FIRST_PASS_STEPS = 12
_BATCH_BYTES = 2**23


class Resampling(NamedTuple):
    """Groups of units to draw with replacement. Each row of the model belongs to one."""

    group: Array
    counts: Array  # how many subjects each group stands for
    weight: Array  # a row's weight for each time that its group is drawn


def _draw(likelihood: Likelihood, seed: Array, index: Array, source: Any, rows: Rows) -> Rows:
    """Data set `index`, which depends on nothing else but the seed."""
    key = jax.random.fold_in(jax.random.wrap_key_data(seed), index)
    if not isinstance(source, Resampling):
        return likelihood.simulate(key, source, rows)
    if source.counts.dtype == bool:
        size = len(source.counts)
        times = jnp.bincount(jax.random.randint(key, (size,), 0, size), length=size)
    else:
        times = jax.random.multinomial(
            key, source.counts.sum(), source.counts / source.counts.sum()
        )
    return rows.replace(weight=times[source.group] * source.weight)


@partial(jax.jit, static_argnums=0, compiler_options=WIDE_VECTORS)
def _draw_batch(
    likelihood: Likelihood, seed: Array, indices: Array, source: Any, rows: Rows
) -> Rows:
    return map_lanes(lambda index: _draw(likelihood, seed, index, source, rows), indices)


@partial(jax.jit, static_argnums=0, compiler_options=WIDE_VECTORS)
def _first_pass(
    likelihood: Likelihood,
    samples: Rows,
    chart: Chart,
    third: Array,
    start: Array,
    free: Array,
    horizon: Array,
) -> State:
    def refit(sample: Rows) -> State:
        def evaluate(point: Array) -> Place:
            return Place(point, chart.pull_back(likelihood(chart.coefficients(point), sample)), ())

        return solve_traced(
            QuickClimb(LOOSE, third), evaluate, start, free, horizon, _FIRST_PASS_STEPS
        )

    return map_lanes(refit, samples)


def third_derivatives(estimate: Estimate) -> Array:
    """Those of the fit's log-likelihood, which a replicate's resemble. They only guide steps."""
    size, step = len(estimate.point), 1e-4
    if size > 60:
        return np.zeros(0)
    points = estimate.near_top + step * np.eye(size + 1, size)
    hessians = Objective(estimate.model).loglik(points).hessian
    return np.nan_to_num(hessians[:-1] - hessians[-1]) / step


def seed_words(seed: int, *stream: int) -> Array:
    return np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)


def population(model: Model) -> Model:
    """The model in the form that can be simulated."""
    likelihood, rows = model.likelihood.population(model.rows)
    return replace(model, likelihood=likelihood, rows=rows)


def top_points(states: State) -> Array:
    """Where each solve ends, with its last step taken unless that heads for infinity."""
    return np.where(states.plan.length[:, None] < 0.05, states.trial, states.here.point)


@dataclass(frozen=True, eq=False)
class Replicates:
    """Numbered data sets. `source` is coefficients to simulate from, or a Resampling."""

    model: Model
    source: Any
    start: Array
    seed: Array
    is_local: bool  # one climb from `start` finds the maximum that the full search would
    third: Array = field(default_factory=lambda: np.zeros(0))

    @cached_property
    def sample_bytes(self) -> int:
        return (
            sum(leaf.nbytes for leaf in jax.tree.leaves(self.model.rows))
            + 100 * len(self.start) ** 2
        )

    @property
    def batch_size(self) -> int:
        """As many as stay in a CPU's cache, or fill a share of an accelerator's memory."""
        size = self.sample_bytes
        if on_accelerator():
            # Each lane's intermediate arrays come to about ten times its data.
            room = jax.local_devices()[0].memory_stats()["bytes_limit"] // 20
            return int(np.clip(2 ** int(np.log2(max(room // size, 1))), 1, 2**14))
        return int(np.clip(2 ** int(np.log2(max(_BATCH_BYTES // size, 1))), 1, 1024))

    def _arguments(self, indices: Array) -> tuple[Any, ...]:
        padded = np.resize(indices, self.batch_size).astype(np.uint32)
        return self.model.likelihood, self.seed, padded, self.source, self.model.rows

    def objective(self, indices: Array) -> Objective:
        """At most one batch of data sets, numbered from zero."""
        return Objective(self.model, _draw_batch(*self._arguments(indices)))

    def refit(self, indices: Array, objective: Objective | None = None) -> State:
        """The maximum of each data set in one batch."""
        model = self.model
        objective = objective or self.objective(indices)
        if not self.is_local:
            return search(objective, len(indices), FIRM).best()
        space = (model.chart, self.third, self.start, model.free, model.horizon)
        states = tree_map(
            lambda leaf: np.asarray(leaf)[: len(indices)],
            _first_pass(model.likelihood, objective.samples, *space),
        )
        # Slow, failed and runaway replicates are batched again, with the full search.
        # A rare group runs away in short steps, but they do not shrink as the gain does.
        travelled = np.abs(states.here.point - self.start).max(1) + 1e-6
        longest = np.where(states.plan.decrement < LOOSE, np.minimum(0.08 * travelled, 0.05), 0.05)
        hard = np.flatnonzero((states.status != Status.CONVERGED) | (states.plan.length > longest))
        if not len(hard):
            return states
        retried = search(objective.subset(hard), len(hard), FIRM).best()
        return with_lanes(states, hard, retried)


class ReplicateJob:
    """The sizes that `execution.run` asks of a job, for one that works through replicates."""

    replicates: Replicates

    @property
    def batch_size(self) -> int:
        return self.replicates.batch_size

    @property
    def batch_bytes(self) -> int:
        return 4 * self.replicates.batch_size * self.replicates.sample_bytes


def local_refits_suffice(estimate: Estimate, replicates: Replicates) -> bool:
    """Whether a climb from the estimate is the same estimator as the full search."""
    model = estimate.model
    if not model.scanned and len(model.starts) == 1:
        return True
    if not estimate.is_regular or estimate.rivals:
        return False
    if (scan := estimate.scan) is not None:
        # The scan must fall away steeply: six standard errors out it is still far down.
        gaps = scan.points - estimate.point
        far = -np.einsum("...i,ij,...j", gaps, estimate.top.here.loglik.hessian, gaps) > 36
        if not far.any() or (scan.values[far] > estimate.loglik - 7).any():
            return False
    # The pilot has its own seed, so that the choice is the same for every run.
    pilot = replace(replicates, seed=seed_words(0, 0))
    count = 16 if (model.nobs or 0) <= 20_000 else 2
    for indices in np.array_split(np.arange(count), -(-count // pilot.batch_size)):
        objective = pilot.objective(indices)
        local, full = (
            replace(pilot, is_local=flag).refit(indices, objective) for flag in (True, False)
        )
        if (
            np.any(full.here.loglik.value > local.here.loglik.value + local.plan.decrement + 0.01)
            or not peaks.succeeded(local).all()
        ):
            return False
    return True
