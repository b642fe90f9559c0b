"""One request for power or a sample size: its scenarios, their trials, and the table."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxsel.api.contrasts.coverage import measure_columns, study_specs
from jaxsel.api.contrasts.sensitivity import check_bounds, read_departures
from jaxsel.api.planning.identity import PlanIdentity, job_name
from jaxsel.api.planning.state import PlanState, Study, read_params
from jaxsel.api.state import ContrastState
from jaxsel.errors import DataError, warn
from jaxsel.inference.hypotheses.null import default_null
from jaxsel.inference.sensitivity.refits import require_sensitivity
from jaxsel.inference.spec import IntervalSpec, Simulation
from jaxsel.inference.studies.planning import operating_characteristics
from jaxsel.inference.studies.sample_size import solve_size
from jaxsel.inference.studies.trials import Trials
from jaxsel.inference.studies.truths import contrast_at, meets_null, nearest_null
from jaxsel.runtime.checkpoint import Checkpoint
from jaxsel.runtime.execution import run
from jaxsel.runtime.resume import resume

Values = dict[int, float]

# Beyond this share of failed intervals, power says more of the failures than of the effect.
_MANY_FAILURES = 0.01
# The spread of this many estimates gives the first guess of a sample size, to about a fifth.
_PILOT_TRIALS = 128
_NORMAL_IQR = 1.349


class Scenario(NamedTuple):
    """`departure` labels its rows. `under_null` is None if the contrast has no null."""

    departure: dict[str, float]
    truth: Values
    under_null: Values | None


@dataclass(frozen=True, eq=False)
class Request:
    """`contrast` gives the contrast of a study, and `base` has the level and the user's null."""

    plan: PlanState
    contrast: Callable[[Study], ContrastState]
    methods: Sequence[str] | str
    base: IntervalSpec
    simulation: Simulation
    options: Mapping[str, Any]
    trials: int
    executor: Executor | None
    store: Checkpoint | None

    @cached_property
    def _reference(self) -> ContrastState:
        return self.contrast(self.plan.reference)

    @cached_property
    def null(self) -> float:
        given = self.base.null
        return default_null(self._reference.estimates) if given is None else given

    def _specs(self, study: Study) -> list[IntervalSpec]:
        options = dict(self.options)
        of_bootstrap = {name: options.pop(name, None) for name in ("kind", "resample")}
        state, simulation = study.fit._state, self.simulation
        specs = study_specs(state, self.methods, self.base, simulation, of_bootstrap, options)
        return [replace(spec, null=self.null) for spec in specs]

    @cached_property
    def _identity(self) -> PlanIdentity:
        specs, labelled = self._specs(self.plan.reference), self._reference.labelled
        return PlanIdentity.of(self.plan, labelled, specs, self.simulation.seed)

    def _departures(self, delta: Any) -> list[dict[str, float]]:
        state = self.plan.reference.fit._state
        parameter, grid = require_sensitivity(state.model), read_departures(state, delta, "delta")
        names = parameter.names if isinstance(delta, Mapping) else [parameter.label]
        check_bounds(parameter, grid)
        return [dict(zip(names, row, strict=True)) for row in grid.tolist()]

    def scenarios(self, delta: Any, null_params: Any) -> list[Scenario]:
        study, estimand = self.plan.reference, self._reference.labelled.estimand
        truths = [self.plan.truth]
        if null_params is not None:
            changed = read_params(study.model, null_params, "null_params")
            truths.append(study.point(study.values(self.plan.truth) | changed))
            if not meets_null(study.model, estimand, truths[1], self.null):
                value = contrast_at(study.model, estimand, truths[1])
                raise DataError(f"At null_params the contrast is {value:.6g}, not {self.null:g}.")
        elif not np.isnan(self.null):
            truths.append(nearest_null(study.model, estimand, self.plan.truth, self.null))
        scenarios = []
        for departure in [{}] if delta is None else self._departures(delta):
            moved = truths
            if departure:
                count = len(require_sensitivity(study.model).names)
                values = np.broadcast_to(list(departure.values()), count)
                moved = [study.planned.departed(each, values) for each in truths]
            truth, *under_null = map(study.values, moved)
            scenarios.append(Scenario(departure, truth, under_null[0] if under_null else None))
        return scenarios

    def _run(
        self, study: Study, state: ContrastState, truth: np.ndarray, trials: int
    ) -> tuple[Trials, np.ndarray]:
        """Scenarios share their random numbers, so that they compare closely. Sizes do not."""
        seed = self.simulation.seed, study.size
        job = study.planned.trials(state.estimates, truth, self._specs(study), *seed)
        if self.store is None:
            return job, run(job, trials, executor=self.executor)
        identity, name = self._identity, job_name(study.size, study.values(truth))
        return job, resume(self.store, identity, job, identity.columns, trials, self.executor, name)

    @cached_property
    def _last(self) -> dict[tuple[int, int], tuple[Trials, np.ndarray]]:
        return {}

    def _at_truth(
        self, study: Study, state: ContrastState, scenario: Scenario
    ) -> tuple[Trials, np.ndarray]:
        """The last is kept, since a search for the sample size often ends where it last was."""
        if (key := (study.size, id(scenario))) not in self._last:
            self._last.clear()
            self._last[key] = self._run(study, state, study.point(scenario.truth), self.trials)
        return self._last[key]

    def rows(self, size: int, scenarios: Sequence[Scenario]) -> list[dict[str, Any]]:
        study, rows = self.plan.study(size), []
        state, model = self.contrast(study), study.model
        estimand = state.labelled.estimand
        for scenario in scenarios:
            truth = study.point(scenario.truth)
            (job, table), under_null = self._at_truth(study, state, scenario), None
            if scenario.under_null is not None and meets_null(model, estimand, truth, self.null):
                under_null = table
            elif scenario.under_null is not None:
                # Part of the frame may average to a slightly different contrast than the whole.
                point = nearest_null(model, estimand, study.point(scenario.under_null), self.null)
                _, under_null = self._run(study, state, point, self.trials)
            facts = {"truth": job.truth, "observed": study.observed_share(truth)}
            found = operating_characteristics(job, table, under_null)
            for spec, measures in zip(job.specs, found, strict=True):
                row = {"n": size, **scenario.departure, "method": spec.method}
                rows.append(row | measure_columns(measures) | facts)
        return rows

    def _first_guess(self, scenario: Scenario, distance: float) -> float:
        """The size at which the truth is `distance` standard errors from the null."""
        study, scale = self.plan.reference, self._reference.labelled.estimand.scale
        truth = study.point(scenario.truth)
        if meets_null(study.model, self._reference.labelled.estimand, truth, self.null):
            raise DataError(f"The contrast is {self.null:g}, its null, so no size gives it power.")
        job, table = self._run(study, self._reference, truth, _PILOT_TRIALS)
        with np.errstate(all="ignore"):
            low, centre, high = np.nanquantile(scale.forward(table[:, 0]), [0.25, 0.5, 0.75])
            effect = scale.forward(job.truth) - scale.forward(self.null)
            guess = study.size * (distance * (high - low) / _NORMAL_IQR / effect) ** 2
        return float(guess) if 0 < guess < np.inf else study.size

    def solved_row(self, scenario: Scenario, target: float, sizes: range) -> dict[str, Any]:
        if np.isnan(self.null):
            raise DataError("The contrast has no natural null. Give the value to exclude as null.")
        [spec] = self._specs(self.plan.reference)
        sides = 2 if spec.alternative == "two-sided" else 1
        critical = -ndtri((1 - spec.level) / sides)
        if critical + ndtri(target) <= 0:
            raise DataError(f"A power of {target:g} is no more than the test has by chance.")

        def power_at(size: int) -> float:
            study = self.plan.study(size)
            job, table = self._at_truth(study, self.contrast(study), scenario)
            return operating_characteristics(job, table, table.copy())[0]["power"].mean

        first = self._first_guess(scenario, critical + ndtri(target))
        found = solve_size(power_at, round(first), sizes, target, self.trials, critical)
        if found.value == np.inf:
            at = "".join(f" at {name} = {value:g}" for name, value in scenario.departure.items())
            raise DataError(
                f"The power{at} is below {target:g} even with {sizes[-1]:,}, which is the most. "
                "Check the params and the null, or raise most."
            )
        size = max(int(np.ceil(found.value / sizes.step)) * sizes.step, sizes.start)
        [row] = self.rows(size, [scenario])
        return {"n": size, "n_mc_error": found.monte_carlo_error} | row

    def table(self, rows: list[dict[str, Any]], scenarios: Sequence[Scenario]) -> pd.DataFrame:
        table = pd.DataFrame(rows).assign(trials=self.trials, seed=self.simulation.seed)
        # What the plot needs, so that it can draw a table that the user already has.
        table.attrs = {
            "departures": list(scenarios[0].departure),
            "contrast": self._reference.labelled.label,
            "level": self.base.level,
            "unit": self.plan.units.column,
        }
        if (worst := table["failures"].max()) > _MANY_FAILURES:
            warn(
                f"Up to {worst:.0%} of the trials gave no interval. They count against power and "
                "coverage: read the failures column."
            )
        return table
