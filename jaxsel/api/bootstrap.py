"""The bootstrap's options, and its checkpoint."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from jaxsel.api.arguments import confidence, count, seed_or_fresh
from jaxsel.api.digests import data_digests
from jaxsel.api.formatting import as_interval
from jaxsel.api.interval import BootstrapInterval
from jaxsel.api.options import read_clusters
from jaxsel.api.state import ContrastState
from jaxsel.errors import DataError, check_choice
from jaxsel.inference.intervals import compute_intervals
from jaxsel.inference.simulation.identity import BootstrapIdentity, options_to_resume
from jaxsel.inference.spec import BootstrapKind, IntervalSpec, Simulation
from jaxsel.runtime.checkpoint import Checkpoint
from jaxsel.runtime.execution import run
from jaxsel.runtime.resume import resume

Resample: TypeAlias = Literal["subjects", "clusters"]
Covariates: TypeAlias = Literal["fixed", "sampled"]


def bootstrap(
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
) -> list[BootstrapInterval]:
    replicates, level = count(replicates, "replicates", 2), confidence(level)
    check_choice("kind", kind, [None, *get_args(BootstrapKind)])
    check_choice("covariates", covariates, [None, *get_args(Covariates)])
    check_choice("resample", resample, [None, *get_args(Resample)])
    if resample is not None and (resample == "clusters") != (cluster is not None):
        raise DataError('resample="clusters" goes with cluster=, the column to resample by.')
    resamples = resample is not None or cluster is not None
    if covariates == "sampled" and not resamples:
        raise DataError(
            'covariates="sampled" needs resample="subjects" or cluster=: data sets that are '
            "simulated from the fit all have its covariates."
        )
    fit, estimates = contrasts[0].fit, [contrast.estimates for contrast in contrasts]
    with ExitStack() as stack:
        store = None if checkpoint is None else stack.enter_context(closing(Checkpoint(checkpoint)))
        stored_seed, was_fixed = options_to_resume(store)

        def run_job(job: Any, count: int) -> np.ndarray:
            if store is None:
                return run(job, count, executor)
            identity = BootstrapIdentity(estimates, spec, data_digests(fit.sample, fit.model))
            return resume(store, identity, job, identity.columns(job), count, executor)

        seed = seed_or_fresh(stored_seed if seed is None else seed)
        spec = IntervalSpec(
            "bootstrap",
            level,
            clusters=read_clusters(fit, cluster),
            simulation=Simulation(replicates, seed, run=run_job),
            kind=kind or "expanded",
            resample=resamples,
            fixed_covariates=was_fixed if covariates is None else covariates == "fixed",
            keep_parameters=bool(parameters),
        )
        results = compute_intervals(estimates, spec)
    return [
        as_interval(BootstrapInterval, result, spec, contrast.labelled.label, contrast.fit.model)
        for contrast, [result] in zip(contrasts, results, strict=True)
    ]
