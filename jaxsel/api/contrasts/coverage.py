"""Coverage studies as users call them."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, Unpack, get_args

import pandas as pd

from jaxsel.api.arguments import by_parameter, count, number
from jaxsel.api.contrasts.bootstrap import Resample, bootstrap_spec
from jaxsel.api.contrasts.checkpoints import opened, runner, seed_to_resume
from jaxsel.api.options import IntervalOptions, base_spec, read_null, read_specs
from jaxsel.api.state import ContrastState, FitState
from jaxsel.errors import DataError, check_choice
from jaxsel.inference.simulation.identities import CoverageIdentity
from jaxsel.inference.spec import BootstrapKind, IntervalSpec, Method, Simulation
from jaxsel.inference.studies.coverage import Measure, coverage_study

# The options that Wald limits and the bootstrap share.
_SHARED_OPTIONS = ("cluster", "covariates")


def study_specs(
    fit: FitState,
    methods: Sequence[str] | str,
    base: IntervalSpec,
    simulation: Simulation,
    of_bootstrap: dict[str, Any],
    options: Mapping[str, Any],
) -> list[IntervalSpec]:
    """A specification for each method. No option may go unused."""
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    for method in methods or ("",):
        check_choice("methods", method, get_args(Method))
    specs: dict[str, IntervalSpec] = {}
    if "bootstrap" in methods:
        shared = {name: options.get(name) for name in _SHARED_OPTIONS}
        if shared["covariates"] == "sampled" and shared["cluster"] is None:
            of_bootstrap = of_bootstrap | {"resample": of_bootstrap["resample"] or "subjects"}
        specs["bootstrap"] = bootstrap_spec(fit, base, simulation, **of_bootstrap, **shared)
        if "wald" not in methods:
            options = {name: value for name, value in options.items() if name not in shared}
    elif given := [name for name, value in of_bootstrap.items() if value is not None]:
        raise DataError(f'{given[0]} is for the bootstrap, so it needs the method "bootstrap".')
    others = [method for method in methods if method != "bootstrap"]
    calibration = {"seed": simulation.seed, "replicates": simulation.replicates}
    for spec in read_specs(fit, others, base.level, base.null, options, **calibration):
        specs[spec.method] = spec
    return [specs[method] for method in methods]


def measure_columns(measures: Mapping[str, Measure]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, measure in measures.items():
        columns |= {name: measure.mean, f"{name}_mc_error": measure.monte_carlo_error}
    return columns


class CoverageCalls:
    _state: ContrastState

    def coverage(
        self,
        trials: int = 1000,
        level: float = 0.95,
        *,
        methods: Sequence[Method] | Method = ("wald", "profile", "bootstrap"),
        params: Mapping[str, float] | None = None,
        replicates: int = 199,
        kind: BootstrapKind | None = None,
        resample: Resample | None = None,
        null: float | None = None,
        seed: int | None = None,
        executor: Executor | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """How often each interval covers in studies like this one.

        Args:
            trials: How many studies to simulate, with this one's covariates.
            level: The confidence level.
            methods: Any of `"wald"`, `"profile"` and `"bootstrap"`.
            params: True values to use in place of the fit's. A fixed δ may differ here from the
                one that the analysis assumes.
            replicates: Of each trial's bootstrap or calibration.
            kind: Of each trial's bootstrap, as in `bootstrap`.
            resample: As in `bootstrap`.
            null: The value whose exclusion counts as power; no effect, by default.
            seed: Repeats the study.
            executor: Where to run it.
            checkpoint: A file that keeps finished trials, to resume or extend the study.
            **options: `df` and `cov` for Wald, `cutoff` for profiles, and `cluster` and
                `covariates` for both Wald and the bootstrap, which then resamples.

        Returns:
            A row for each method, and one for the Wald intervals that carry no flag: coverage,
            width, bias, power and failures, each with its Monte Carlo error.

        Raises:
            DataError: If the model cannot be simulated, an option suits none of the methods, or
                the checkpoint is of another analysis.

        Examples:
            >>> study = js.two_binomial((40, 60), (200, 200)).coverage(100, methods="wald", seed=1)
            >>> study[["method", "coverage"]]
                        method  coverage
            0             wald      0.92
            1  wald, unflagged      0.92
        """
        fit, estimates = self._state.fit, self._state.estimates
        trials, replicates = count(trials, "trials", 2), count(replicates, "replicates", 2)
        base = base_spec(
            level, read_null(null, estimates.estimand.is_ratio), options.get("alternative")
        )
        fit.model.require_likelihood("Simulating from the model")
        truths = None
        if params is not None:
            given = by_parameter(params, fit.model.parameters.names, "params")
            truths = {position: number(value, "params") for position, value in given.items()}
        with opened(checkpoint) as store:
            seed, of_bootstrap = seed_to_resume(store, seed), {"kind": kind, "resample": resample}
            specs = study_specs(
                fit, methods, base, Simulation(replicates, seed), of_bootstrap, options
            )
            identity = partial(CoverageIdentity, [estimates], seed=seed, specs=specs, truths=truths)
            run = runner(store, fit, identity, executor)
            truth, found = coverage_study(estimates, specs, truths, trials, seed, run)
        rows = [
            {"method": method, "trials": each.trials, **measure_columns(each.measures)}
            for method, each in found
        ]
        return pd.DataFrame(rows).assign(truth=truth, seed=seed)
