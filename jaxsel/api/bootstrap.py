"""The bootstrap's options, and its checkpoint."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from jaxsel.api.arguments import confidence, count, seed_or_fresh
from jaxsel.api.formatting import as_interval
from jaxsel.api.interval import BootstrapInterval
from jaxsel.api.options import read_clusters
from jaxsel.api.state import ContrastState
from jaxsel.errors import DataError, check_choice
from jaxsel.inference.intervals import compute_intervals
from jaxsel.inference.simulation.identity import describe_run
from jaxsel.inference.spec import BootstrapKind, IntervalSpec, Simulation
from jaxsel.runtime.checkpoint import Checkpoint
from jaxsel.runtime.execution import run

Resample: TypeAlias = Literal["subjects", "clusters"]


def bootstrap(
    contrasts: Sequence[ContrastState],
    replicates: int,
    level: float = 0.95,
    *,
    seed: int | None = None,
    executor: Executor | None = None,
    kind: BootstrapKind = "expanded",
    resample: Resample | None = None,
    cluster: Any = None,
    covariates: Any = None,
    parameters: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> list[BootstrapInterval]:
    replicates, level = count(replicates, "replicates", 2), confidence(level)
    check_choice("kind", kind, get_args(BootstrapKind))
    check_choice("resample", resample, [None, *get_args(Resample)])
    if resample is not None and (resample == "clusters") != (cluster is not None):
        raise DataError('resample="clusters" goes with cluster=, the column to resample by.')
    estimates = [contrast.estimates for contrast in contrasts]
    with ExitStack() as stack:
        store = None if checkpoint is None else stack.enter_context(closing(Checkpoint(checkpoint)))
        if seed is None and store and store.run:
            seed = store.run["seed"]

        def run_job(job: Any, count: int) -> np.ndarray:
            if store:
                labels = [contrast.labelled.label for contrast in contrasts]
                store.begin(describe_run(estimates, labels, spec, job))
            return run(job, count, executor, store)

        spec = IntervalSpec(
            "bootstrap",
            level,
            clusters=read_clusters(contrasts[0].fit, cluster),
            simulation=Simulation(replicates, seed_or_fresh(seed), run=run_job),
            kind=kind,
            resample=resample is not None or cluster is not None,
            fixed_covariates=covariates == "fixed",
            keep_parameters=bool(parameters),
        )
        results = compute_intervals(estimates, spec)
    return [
        as_interval(BootstrapInterval, result, spec, contrast.labelled.label, contrast.fit.model)
        for contrast, [result] in zip(contrasts, results, strict=True)
    ]
