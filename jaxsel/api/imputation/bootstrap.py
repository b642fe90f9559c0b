"""The options of an imputation's bootstrap, and its checkpoint."""

import os
from concurrent.futures import Executor
from contextlib import closing
from typing import Any, get_args

import numpy as np

from jaxsel.api.arguments import confidence, count, seed_or_fresh
from jaxsel.api.formatting import detail
from jaxsel.api.imputation.analysis import Analysis, read_null
from jaxsel.api.interval import BootstrapInterval
from jaxsel.errors import check_choice, warn
from jaxsel.inference.imputation.bootstrap import Resamples, ResamplesIdentity, bootstrap_result
from jaxsel.inference.spec import BootstrapKind, IntervalSpec
from jaxsel.numerics.fingerprint import digest_of_numbers
from jaxsel.runtime.checkpoint import Checkpoint
from jaxsel.runtime.execution import run
from jaxsel.runtime.resume import resume

# Studentised limits would need a jackknife inside each replicate.
_KINDS = [kind for kind in get_args(BootstrapKind) if kind != "studentised"]


def _facts(analysis: Analysis) -> dict[str, str]:
    """All that decides a replicate, as the user gave it. Shifts and levels do not."""
    state, imputer = analysis.imputation, analysis.ancova.imputer
    return {
        "model": state.sample.title,
        "data set": digest_of_numbers(np.c_[imputer.outcome, imputer.weight, imputer.arm]),
        "strategy or table of events": digest_of_numbers(np.array(imputer.events)),
        "reference arm": str(state.arms.levels[state.reference]),
        "contrast": analysis.description,
    }


def _replicates(
    analysis: Analysis, replicates: int, seed: Any, executor: Executor | None, checkpoint: Any
) -> tuple[np.ndarray, int]:
    """Their terms, and the seed."""
    model, ancova = analysis.imputation.model, analysis.ancova
    if checkpoint is None:
        job = Resamples(model, ancova, seed_or_fresh(seed))
        return run(job, replicates, executor), job.seed
    with closing(Checkpoint(checkpoint)) as store:
        stored_seed = (store.description or {}).get("seed")
        job = Resamples(model, ancova, seed_or_fresh(stored_seed if seed is None else seed))
        identity = ResamplesIdentity(_facts(analysis), job)
        return resume(store, identity, job, job.columns, replicates, executor), job.seed


def bootstrap(
    analysis: Analysis,
    replicates: Any,
    level: Any,
    null: Any,
    kind: BootstrapKind = "expanded",
    seed: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> BootstrapInterval:
    replicates, level, null = count(replicates, "replicates", 2), confidence(level), read_null(null)
    check_choice("kind", kind, _KINDS)
    terms, seed = _replicates(analysis, replicates, seed, executor, checkpoint)
    state, draws = analysis.imputation, analysis.shifted(terms)
    estimate = float(analysis.shifted(analysis.terms))
    result = bootstrap_result(analysis.ancova, estimate, draws, kind, level, null)
    for message in result.messages.values():
        warn(message)
    method = detail(result, IntervalSpec("bootstrap", kind=kind, resample=True))
    return BootstrapInterval(
        estimate=estimate,
        lower=result.lower,
        upper=result.upper,
        level=level,
        method="bootstrap",
        se=result.se,
        null=null,
        label=analysis.label,
        detail=", ".join([state.assumption, *state.shift_words, f"{method} by arm"]),
        messages=state.messages | result.messages,
        _test=result.test,
        draws=draws,
        failed=int(np.isnan(draws).sum()),
        monte_carlo_error=result.monte_carlo_error,
        parameters=None,
        seed=seed,
    )
