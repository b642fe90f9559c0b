"""Trials of a model that has no outcomes yet, simulated from stated parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from jaxsel.inference.fits import Estimates
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.inference.simulation.replicates import Replicates, has_one_start, seed_words
from jaxsel.inference.simulation.score_check import check_simulator
from jaxsel.inference.spec import IntervalSpec
from jaxsel.inference.studies.coverage import (
    Measure,
    guide_at,
    measure,
    needs_subjects,
    performance,
    rows_to_sample,
)
from jaxsel.inference.studies.trial_fits import with_rows_marked
from jaxsel.inference.studies.trials import STREAM, Outcomes, Trials
from jaxsel.inference.studies.truths import analysis_start, contrast_at, point_with, values_at
from jaxsel.models.model import Model
from jaxsel.models.survival.censoring import with_stated_follow_up
from jaxsel.numerics.batching import take
from jaxsel.numerics.types import Array

# Shares of missing outcomes are measured on about this many rows, to two tenths of a percent.
_MEASURED_ROWS = 50_000
# The response's coefficients are matched to this many unit steps, each about one in log-odds.
_MATCHED = 2e-3
_MATCHING_STEPS = 100


@dataclass(frozen=True, eq=False)
class PlannedModel:
    """`model` is built on provisional outcomes, which set its scale and are never analysed.

    `follow_up` is how long each unit of a survival model is followed.
    """

    model: Model
    follow_up: np.ndarray | None = None

    def _simulated(self, by_subject: bool) -> Model:
        if by_subject:
            model = with_rows_marked(self.model)
        else:
            likelihood, data = self.model.likelihood.expand_weights(self.model.data)
            model = replace(self.model, likelihood=likelihood, data=data)
        data = model.data
        if self.follow_up is not None:
            data = with_stated_follow_up(data, self.follow_up)
        return replace(model, data=data if by_subject else data.for_replicates())

    def replicates(self, truth: Array, by_subject: bool = False) -> Replicates:
        model = self._simulated(by_subject)
        space, start = model.space, analysis_start(model, truth)
        starts = np.concatenate([start[None], space.starts[1:]])
        if model.sensitivity is not None:
            # A scan sets out from missing at random.
            starts[0, model.sensitivity.indices] = space.starts[0, model.sensitivity.indices]
        model = replace(model, space=space._replace(starts=starts))
        source, is_local = space.coefficients(truth), has_one_start(model)
        return Replicates(model, source, start, seed_words(0), is_local, np.zeros(0))

    def check_simulator(self, truth: Array) -> None:
        if self.model.traits.kind is None:
            there = Objective(self.model).maximize(truth[None], max_steps=0)
            check_simulator(MLE(self.model, (take(Mode.of(there), 0),)), self.replicates(truth))

    @cached_property
    def _rows(self) -> int:
        return len(self.model.require_rows("Planning").weight)

    def _examples(self, truth: Array) -> tuple[Objective, int]:
        """Some data sets, from the same random numbers at any truth, and how many."""
        replicates = self.replicates(truth)
        count = min(-(-_MEASURED_ROWS // self._rows), replicates.batch_size)
        return replicates.draw(np.arange(count)), count

    def outcomes(self, truth: Array) -> tuple[dict[str, np.ndarray], int]:
        """The outcome columns of some data sets, joined on the last axis, and how many sets."""
        objective, count = self._examples(truth)
        data = jax.device_get(objective.datasets)
        # A model with random effects keeps its rows apart from its units, which are groups.
        columns = data.shared.get("layers", data.blocked)
        is_used = columns["weight"][:count] > 0
        names = columns.keys() & {"y", "observed", "log_time", "event"}
        by_unit = {name: np.moveaxis(columns[name][:count], -1, 2)[is_used] for name in names}
        return {name: values.T for name, values in by_unit.items()}, count

    def with_same_response(self, stated: Array, departed: Array) -> np.ndarray:
        """`departed`, with the response's coefficients moved to miss as many outcomes as `stated`.

        The score of those coefficients at `stated` sums each one's covariate over the outcomes
        seen, less what is expected. So it is matched, on the same random numbers.
        """
        model, space = self.model, self.model.space
        is_own = np.array([name.startswith("response:") for name in model.parameters.names])
        jacobian = model.parameters.at(space.coefficients(stated)).jacobian @ space.basis
        # The coordinates that move those coefficients and no other parameter.
        moves = np.eye(space.size)[:, jacobian[is_own].any(0) & ~jacobian[~is_own].any(0)]

        def derivatives(truth: Array) -> tuple[Array, Array]:
            objective, count = self._examples(truth)
            found = objective.loglik(np.tile(stated, (count, 1)), np.arange(count))
            return found.gradient.sum(0) @ moves, -moves.T @ found.hessian.sum(0) @ moves

        (wanted, information), point = derivatives(stated), np.asarray(departed)
        for _ in range(_MATCHING_STEPS):
            step = np.linalg.lstsq(information, wanted - derivatives(point)[0])[0]
            point = point + moves @ np.clip(step, -1, 1)
            if np.abs(step).max() < _MATCHED:
                break
        return point

    def departed(self, stated: Array, departure: Array) -> np.ndarray:
        """`stated` at another natural departure from missing at random."""
        model, parameter = self.model, self.model.sensitivity
        assert parameter is not None
        names, moved = model.parameters.names, np.array(stated)
        moved[parameter.indices] = parameter.scale.forward(departure)
        positions = [names.index(name) for name in parameter.names]
        if np.allclose(values_at(model, stated)[positions], departure, rtol=1e-9, atol=1e-12):
            return np.asarray(stated)
        if model.traits.kind is not None and parameter.label == "delta":
            return self.with_same_response(stated, moved)
        return point_with(model, stated, dict(zip(positions, departure, strict=True)))

    def trials(
        self, estimates: Estimates, truth: Array, specs: Sequence[IntervalSpec], *seed: int
    ) -> Trials:
        """`seed` is the user's, and then whatever sets these trials' random numbers apart."""
        replicates = self.replicates(truth, needs_subjects(specs))
        return Trials(
            replicates=replicates.seeded(seed[0], STREAM, *seed[1:]),
            guide=guide_at(replicates, truth),
            estimand=estimates.estimand,
            own_rows=rows_to_sample(estimates, specs),
            specs=tuple(replace(spec, check=False) for spec in specs),
            truth=contrast_at(self.model, estimates.estimand, truth),
            blocks=len(self.model.data.weight),
        )


def _by_method(job: Trials, table: np.ndarray) -> list[Outcomes]:
    return [Outcomes(*each.T) for each in np.split(table[:, 1:], len(job.specs), axis=1)]


def operating_characteristics(
    job: Trials, table: np.ndarray, under_null: np.ndarray | None
) -> list[dict[str, Measure]]:
    """For each method. A trial whose interval fails neither rejects nor covers."""
    found = []
    for k, (spec, outcomes) in enumerate(zip(job.specs, _by_method(job, table), strict=True)):
        assert spec.null is not None
        measures = performance(table[:, 0] - job.truth, outcomes, spec.null).measures
        power = errors = Measure(np.nan, np.nan)
        if under_null is not None:
            errors = measure(1.0 * (_by_method(job, under_null)[k].holds_null == 0))
            is_above = job.truth > spec.null
            on_true_side = outcomes.upper > spec.null if is_above else outcomes.lower < spec.null
            rejects = (outcomes.holds_null == 0) & on_true_side
            power = errors if under_null is table else measure(1.0 * rejects)
        others = {name: measures[name] for name in ("coverage", "bias", "width", "failures")}
        found.append({"power": power, "type_i_error": errors, **others})
    return found
