"""The bootstrap as users call it."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

from jaxsel.api.arguments import count
from jaxsel.api.contrasts.checkpoints import opened, runner, seed_to_resume
from jaxsel.api.contrasts.formatting import as_interval
from jaxsel.api.fits.clusters import variance_of_call
from jaxsel.api.interval import BootstrapInterval
from jaxsel.api.options import Covariates, base_spec, read_null
from jaxsel.api.state import ContrastState, FitState
from jaxsel.errors import DataError, check_choice
from jaxsel.inference.intervals import compute_intervals
from jaxsel.inference.simulation.identities import BootstrapIdentity, held_covariates
from jaxsel.inference.spec import (
    Alternative,
    BootstrapKind,
    IntervalResult,
    IntervalSpec,
    Simulation,
)

Resample: TypeAlias = Literal["subjects", "clusters"]


def bootstrap_spec(
    fit: FitState,
    base: IntervalSpec,
    simulation: Simulation,
    *,
    kind: Any,
    resample: Any,
    cluster: Any,
    covariates: Any,
) -> IntervalSpec:
    check_choice("kind", kind, [None, *get_args(BootstrapKind)])
    check_choice("covariates", covariates, [None, *get_args(Covariates)])
    check_choice("resample", resample, [None, *get_args(Resample)])
    declared = variance_of_call(fit, cluster)
    clusters = declared.clusters if declared else None
    if resample == "subjects" and cluster is None and clusters is not None:
        raise DataError(
            'resample="subjects" would ignore the clusters declared by with_variance. Leave it out.'
        )
    if resample is not None and (resample == "clusters") != (clusters is not None):
        raise DataError('resample="clusters" goes with cluster=, the column to resample by.')
    resamples = resample is not None or declared is not None
    if covariates == "sampled" and not resamples:
        raise DataError(
            'covariates="sampled" needs resample="subjects" or cluster=: data sets that are '
            "simulated from the fit all have its covariates."
        )
    return replace(
        base,
        method="bootstrap",
        clusters=clusters,
        design=declared.design if declared else None,
        simulation=simulation,
        kind=kind or base.kind,
        resample=resamples,
        fixed_covariates=covariates == "fixed",
    )


def bootstrap_results(
    contrasts: Sequence[ContrastState],
    replicates: int,
    level: float = 0.95,
    *,
    seed: int | None = None,
    executor: Executor | None = None,
    kind: BootstrapKind | None = None,
    resample: Resample | None = None,
    cluster: Any = None,
    covariates: Covariates | None = None,
    parameters: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    null: float | None = None,
    alternative: Alternative | None = None,
    with_tests: bool = False,
) -> tuple[IntervalSpec, list[IntervalResult]]:
    replicates = count(replicates, "replicates", 2)
    is_ratio = any(each.labelled.estimand.is_ratio for each in contrasts)
    base = base_spec(level, read_null(null, is_ratio), alternative)
    base = replace(
        base, keep_parameters=bool(parameters), tests_draws=with_tests or base.tests_draws
    )
    fit, estimates = contrasts[0].fit, [contrast.estimates for contrast in contrasts]
    with opened(checkpoint) as store:
        simulation = Simulation(replicates, seed_to_resume(store, seed))
        if covariates is None and held_covariates(store):
            covariates = "fixed"
        spec = bootstrap_spec(
            fit,
            base,
            simulation,
            kind=kind,
            resample=resample,
            cluster=cluster,
            covariates=covariates,
        )
        identity = partial(BootstrapIdentity, estimates, seed=simulation.seed, spec=spec)
        run = runner(store, fit, identity, executor)
        results = compute_intervals(
            estimates, replace(spec, simulation=replace(simulation, run=run))
        )
    return spec, [result for [result] in results]


def bootstrap(
    contrasts: Sequence[ContrastState], replicates: int, level: float = 0.95, **options: Any
) -> list[BootstrapInterval]:
    spec, results = bootstrap_results(contrasts, replicates, level, **options)
    return [
        as_interval(BootstrapInterval, result, spec, contrast.labelled.label, contrast.fit.model)
        for contrast, result in zip(contrasts, results, strict=True)
    ]
