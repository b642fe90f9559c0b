"""The refits of an imputation's bootstrap, and their checkpoint."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, get_args

import numpy as np

from jaxsel.api.contrasts.checkpoints import opened, seed_to_resume
from jaxsel.api.imputation.analysis import Analysis
from jaxsel.inference.imputation.bootstrap import Resamples, ResamplesIdentity
from jaxsel.inference.spec import BootstrapKind
from jaxsel.numerics.fingerprint import digest_of_numbers
from jaxsel.runtime.execution import run
from jaxsel.runtime.resume import resume

# Studentised limits would need a jackknife inside each replicate.
KINDS = [kind for kind in get_args(BootstrapKind) if kind != "studentised"]


def _facts(analyses: Sequence[Analysis]) -> dict[str, str]:
    """All that decides a replicate, as the user gave it. Shifts and levels do not."""
    state, imputer = analyses[0].imputation, analyses[0].ancova.imputer
    clusters = [] if state.clusters is None else [state.clusters.codes]
    data = np.column_stack([imputer.outcome, imputer.weight, imputer.arm, *clusters])
    return {
        "model": state.sample.title,
        "data set": digest_of_numbers(data),
        "strategy or table of events": digest_of_numbers(np.array(imputer.events)),
        "reference arm": str(state.reference_level),
        "contrast": " ".join(each.description for each in analyses),
    }


def resampled_estimates(
    analyses: Sequence[Analysis],
    replicates: int,
    seed: Any,
    executor: Executor | None,
    checkpoint: Any,
) -> tuple[np.ndarray, int]:
    """As (replicates, analyses); and the seed."""
    state, ancovas = analyses[0].imputation, tuple(each.ancova for each in analyses)
    with opened(checkpoint) as store:
        job = Resamples(state.model, ancovas, seed_to_resume(store, seed), state.clusters)
        if store is None:
            terms = run(job, replicates, executor)
        else:
            identity = ResamplesIdentity(_facts(analyses), job)
            terms = resume(store, identity, job, job.columns, replicates, executor)
    return analyses[0].shifted(terms.reshape(replicates, len(analyses), -1)), job.seed
