"""The `checkpoint` argument of bootstraps, calibrations and coverage studies."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Any

import numpy as np

from jaxsel.api.arguments import seed_or_fresh
from jaxsel.api.contrasts.digests import data_digests
from jaxsel.api.state import FitState
from jaxsel.inference.simulation.identity import AnalysisIdentity
from jaxsel.runtime.checkpoint import Checkpoint
from jaxsel.runtime.execution import run
from jaxsel.runtime.job import Job
from jaxsel.runtime.resume import resume


def opened(path: str | os.PathLike[str] | None) -> AbstractContextManager[Checkpoint | None]:
    return nullcontext() if path is None else closing(Checkpoint(path))


def seed_to_resume(store: Checkpoint | None, seed: Any) -> int:
    """The user's seed, or else the file's, or else a fresh one."""
    if seed is None and store is not None and store.description is not None:
        seed = store.description.get("seed")
    return seed_or_fresh(seed)


def runner(
    store: Checkpoint | None,
    fit: FitState,
    identify: Callable[[Mapping[str, str]], AnalysisIdentity],
    executor: Executor | None,
) -> Callable[[Job, int], np.ndarray]:
    """Runs the jobs of one analysis, which `identify` describes from the digests of the data."""
    if store is None:
        return partial(run, executor=executor)
    identity = identify(data_digests(fit.sample, fit.model))

    def run_job(job: Job, count: int) -> np.ndarray:
        columns, name = identity.columns(job), identity.job_name(job)
        return resume(store, identity, job, columns, count, executor, name)

    return run_job
