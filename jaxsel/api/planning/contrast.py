"""A contrast of a planned study: its power, and the sample size that gives one."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, Unpack

import pandas as pd
from numpy.typing import ArrayLike

from jaxsel.api.arguments import count, number, numbers
from jaxsel.api.contrasts.bootstrap import Resample
from jaxsel.api.contrasts.checkpoints import opened, seed_to_resume
from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.fits.fit import Fit
from jaxsel.api.options import IntervalOptions, base_spec, read_null
from jaxsel.api.planning.simulation import Request
from jaxsel.api.planning.state import PlanState, Study
from jaxsel.api.report import digits
from jaxsel.api.state import ContrastState
from jaxsel.errors import DataError, FitWarning
from jaxsel.inference.spec import BootstrapKind, Method, Simulation
from jaxsel.inference.studies.truths import contrast_at
from jaxsel.progress import progress

# A frame of no more units than this is a block of the allocation, and sizes are its multiples.
_LARGEST_BLOCK = 12
# Each trial is simulated subject by subject, so a larger size is most likely a slip.
_MOST_UNITS = 10**7


class StudyOptions(IntervalOptions, total=False):
    kind: BootstrapKind
    resample: Resample


class PlannedContrast:
    """A contrast of a study that is yet to be run. Get one from `Plan.compare` or its kin."""

    def __init__(self, plan: PlanState, of_fit: Callable[[Fit], Contrast]) -> None:
        self._plan, self._of_fit = plan, of_fit
        self._labelled = self._state(plan.reference).labelled

    def _state(self, study: Study) -> ContrastState:
        # Any warning would be about the provisional outcomes.
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return self._of_fit(study.fit)._state

    def __repr__(self) -> str:
        return f"{self._labelled.label}\nAt the stated parameters: {digits(self.truth)}"

    @property
    def truth(self) -> float:
        """The contrast at the stated parameters."""
        return contrast_at(self._plan.reference.model, self._labelled.estimand, self._plan.truth)

    @contextmanager
    def _request(
        self,
        methods: Sequence[str] | str,
        level: float,
        null: float | None,
        trials: int,
        replicates: int,
        seed: int | None,
        executor: Executor | None,
        checkpoint: str | os.PathLike[str] | None,
        options: Mapping[str, Any],
    ) -> Iterator[Request]:
        null = read_null(null, self._labelled.estimand.is_ratio)
        base = base_spec(level, null, options.get("alternative"))
        trials, replicates = count(trials, "trials", 2), count(replicates, "replicates", 2)
        with opened(checkpoint) as store, progress("Planning"):
            simulation = Simulation(replicates, seed_to_resume(store, seed))
            yield Request(
                self._plan, self._state, methods, base, simulation, options, trials, executor, store
            )

    def power(
        self,
        sizes: ArrayLike | None = None,
        delta: Any = None,
        *,
        methods: Sequence[Method] | Method = "wald",
        level: float = 0.95,
        null: float | None = None,
        null_params: Mapping[str, float] | None = None,
        trials: int = 1000,
        replicates: int = 199,
        seed: int | None = None,
        executor: Executor | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        **options: Unpack[StudyOptions],
    ) -> pd.DataFrame:
        """Power, type I error and coverage, by simulation.

        Args:
            sizes: Total numbers of subjects, over all arms; by default, the frame's own.
            delta: True departures from missing at random, as in `Contrast.sensitivity`. The
                analysis keeps the one that the plan's model assumes. In a built-in model the
                response's coefficients move with δ, so that as many outcomes stay missing.
            methods: Any of `"wald"`, `"profile"` and `"bootstrap"`.
            level: The confidence level.
            null: The value to exclude: no effect by default, or a margin of non-inferiority.
            null_params: What differs from `params` when the null is true. By default the
                coefficients move the least that makes it so.
            trials: How many studies to simulate for each row, and as many under the null.
            replicates: Of each trial's bootstrap or calibration.
            seed: Repeats the table.
            executor: Where to run it.
            checkpoint: A file that keeps finished trials, to resume or extend the table.
            **options: Of the intervals, as in `Contrast.coverage`.

        Returns:
            A row for each size, departure and method, with `power`, `type_i_error`, `coverage`,
            `bias`, `width` and `failures`, each with its Monte Carlo error; the contrast's `truth`;
            and the share of outcomes `observed`. Power counts rejections on the truth's side.

        Raises:
            DataError: If a size is too small for the model, an option suits none of the methods,
                or the checkpoint is of another plan.

        Examples:
            >>> params = {"Intercept": 0, "arm": 0.5, "sigma": 1}
            >>> plan = js.plan(js.glm, "y ~ arm", pd.DataFrame({"arm": [0, 1]}), params=params)
            >>> plan.compare("arm", 0, 1).power([60, 128], seed=1)["power"].round(1).tolist()
            [0.5, 0.8]
        """
        given = numbers(len(self._plan.units) if sizes is None else sizes, "sizes").ravel()
        listed = [count(size, "Each of sizes", 2, _MOST_UNITS) for size in given.tolist()]
        settings = trials, replicates, seed, executor, checkpoint, options
        with self._request(methods, level, null, *settings) as request:
            scenarios = request.scenarios(delta, null_params)
            rows = [row for size in listed for row in request.rows(size, scenarios)]
            return request.table(rows, scenarios)

    def sample_size(
        self,
        power: float = 0.8,
        delta: Any = None,
        *,
        method: Method = "wald",
        level: float = 0.95,
        null: float | None = None,
        null_params: Mapping[str, float] | None = None,
        step: int | None = None,
        most: int = 100_000,
        trials: int = 2000,
        replicates: int = 199,
        seed: int | None = None,
        executor: Executor | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        **options: Unpack[StudyOptions],
    ) -> pd.DataFrame:
        """The total number of subjects that gives a power.

        Args:
            power: The power to reach.
            delta: True departures from missing at random, as in `power`.
            method: `"wald"`, `"profile"` or `"bootstrap"`.
            level: The confidence level.
            null: As in `power`.
            null_params: As in `power`.
            step: The size is a multiple of this. By default it is the frame's number of subjects
                if that is at most 12, which keeps the allocation exact, and otherwise 1.
            most: The largest size to try.
            trials: How many studies to simulate at each size that is tried.
            replicates: Of each trial's bootstrap or calibration.
            seed: Repeats the search.
            executor: Where to run it.
            checkpoint: A file that keeps finished trials, to resume the search.
            **options: As in `power`.

        Returns:
            A row for each departure, with the size `n`, its Monte Carlo error `n_mc_error`, and the
            columns of `power` at that size.

        Raises:
            DataError: If the contrast equals its null, or `most` subjects are too few.

        Examples:
            >>> params = {"Intercept": 0, "arm": 0.5, "sigma": 1}
            >>> plan = js.plan(js.glm, "y ~ arm", pd.DataFrame({"arm": [0, 1]}), params=params)
            >>> int(plan.compare("arm", 0, 1).sample_size(0.8, seed=1)["n"].round(-1).item())
            130
        """
        if not isinstance(method, str):
            raise DataError(f"A sample size is for one method, not {method!r:.60}.")
        target, units = number(power, "power", 0, 1), len(self._plan.units)
        step = (units if units <= _LARGEST_BLOCK else 1) if step is None else count(step, "step")
        # Below this, some models cannot be fitted at all.
        least = -(-2 * len(self._plan.reference.model.parameters.names) // step) * step
        sizes = range(least, count(most, "most", least, _MOST_UNITS) + 1, step)
        settings = trials, replicates, seed, executor, checkpoint, options
        with self._request(method, level, null, *settings) as request:
            scenarios = request.scenarios(delta, null_params)
            rows = [request.solved_row(each, target, sizes) for each in scenarios]
            return request.table(rows, scenarios)
