"""The bootstrap as users call it."""

import os
import zlib
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxsel.api.arguments import confidence, count, seed_or_fresh
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.interval import BootstrapInterval
from jaxsel.errors import DataError, check_choice, warn
from jaxsel.inference.bootstrap import KINDS, Draws, bootstrap_limits
from jaxsel.inference.checkpoint import Checkpoint
from jaxsel.inference.execution import run
from jaxsel.inference.replicates import (
    Replicates,
    Resampling,
    local_refits_suffice,
    population,
    seed_words,
    third_derivatives,
)
from jaxsel.numerics.jets import Array


def _stream(fitted: Fitted, model: Any, source: Any) -> Replicates:
    if not fitted.estimate.converged:
        raise DataError(
            "The fit did not converge, so there is nothing to simulate from or resample."
        )
    stream = Replicates(
        model,
        source,
        fitted.estimate.near_top,
        seed_words(0),
        is_local=True,
        third=third_derivatives(fitted.estimate),
    )
    return replace(stream, is_local=local_refits_suffice(fitted.estimate, stream))


def simulations(fitted: Fitted, seed: Array) -> Replicates:
    """Data sets simulated from the fit."""
    fitted.study.refuse_if_sampled("Simulating from the model")
    source = fitted.model.chart.coefficients(fitted.estimate.point)
    stream = fitted.remember(
        "simulations", lambda: _stream(fitted, population(fitted.model), source)
    )
    return replace(stream, seed=seed)


def _groups(fitted: Fitted, cluster: Any) -> Array:
    """The number of each unit's cluster, in the order of the user's data."""
    units = int(np.count_nonzero(fitted.model.rows.columns["weight"]))
    return np.unique(fitted.study.clusters(cluster, units)[0], return_inverse=True)[1]


def _resamples(fitted: Fitted, cluster: Any, seed: Array) -> Replicates:
    model = fitted.model
    if model.nobs is None:
        raise DataError(
            "resample needs one log-likelihood value for each unit, but loglik returns their total."
        )
    weight = np.asarray(model.rows.columns["weight"])
    units = np.count_nonzero(weight)
    group = np.arange(units) if cluster is None else _groups(fitted, cluster)[model.order]
    counts: Array = np.ones(group.max() + 1, bool)
    if cluster is None and not fitted.study.is_sampled and weight.max() > 1:
        counts, weight = weight.ravel()[:units], (weight > 0).astype(float)
    source = jax.device_put(Resampling(np.resize(group, weight.shape), counts, weight))
    return replace(_stream(fitted, model, source), seed=seed)


def _description(
    fitted: Fitted, targets: list[Target], job: Draws, scheme: Any, seed: int
) -> dict[str, Any]:
    """What makes two runs the same, in terms that hold across machines and releases."""
    model, is_regular = fitted.model, fitted.estimate.is_regular
    values, errors = fitted.reported.values, np.sqrt(np.diag(fitted.covariance()))

    def robustly(value: float, error: float) -> list[float]:
        # Adding the error keeps an estimate of zero from being compared by its rounding.
        return (
            [float(abs(value) + error), float(abs(value + error) + error)]
            if np.isfinite(value + error) and error
            else []
        )

    def contrast(target: Target) -> list[float] | str:
        centre = fitted.centre(target)
        return robustly(centre, fitted.region(target).error) if is_regular else f"{centre:z.4f}"

    known = [robustly(*pair) for pair in zip(values, errors, strict=True)] if is_regular else []
    return {
        "model or data set": [
            list(model.parameters.names),
            model.nobs,
            values[model.parameters.fixed].tolist(),
            abs(fitted.estimate.loglik + model.constant) + 10,
            known,
        ],
        "contrast": [[target.label, contrast(target)] for target in targets],
        "seed": seed,
        "resampling": scheme,
        "kind or choice of parameters": [job.with_errors, job.with_parameters],
        # A user's simulator is known only by what it draws.
        "simulator": [] if model.charted else job(np.zeros(1, int))[0, :1].round(3).tolist(),
    }


def _deviation(draws: Array) -> float:
    if len(draws) < 2:
        return np.nan
    return float(draws.std(ddof=1)) if np.isfinite(draws).all() else np.inf


def bootstrap(
    fitted: Fitted,
    targets: list[Target],
    replicates: int,
    level: float = 0.95,
    *,
    seed: int | None = None,
    executor: Executor | None = None,
    kind: str = "percentile",
    resample: str | None = None,
    cluster: Any = None,
    parameters: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> list[BootstrapInterval]:
    replicates, level = count(replicates, "replicates", 2), confidence(level)
    check_choice("kind", kind, KINDS)
    check_choice("resample", resample, [None, "subjects", "clusters"])
    if (resample == "clusters" and cluster is None) or (
        resample == "subjects" and cluster is not None
    ):
        raise DataError('resample="clusters" goes with cluster=, the column to resample by.')
    resample = "clusters" if cluster is not None else resample
    with ExitStack() as stack:
        store = None if checkpoint is None else stack.enter_context(closing(Checkpoint(checkpoint)))
        seed = seed_or_fresh(store.run["seed"] if seed is None and store and store.run else seed)
        stream = (
            _resamples(fitted, cluster, seed_words(seed))
            if resample
            else simulations(fitted, seed_words(seed))
        )
        job = Draws(
            stream, tuple(t.estimand for t in targets), kind == "studentised", bool(parameters)
        )
        if store:
            groups = b"" if cluster is None else _groups(fitted, cluster).astype("<i8").tobytes()
            store.begin(_description(fitted, targets, job, [resample, zlib.crc32(groups)], seed))
        results = run(job, replicates, job.width, "Bootstrap", executor, store)

    names = fitted.model.parameters.names
    frame = pd.DataFrame(results[:, -len(names) :], columns=list(names)) if parameters else None
    intervals, detail = [], kind.replace("_", "-") + f", {resample} resampled" * bool(resample)
    for k, target in enumerate(targets):
        estimand, centre = target.estimand, fitted.centre(target)
        errors = results[:, len(targets) + k] if job.with_errors else None
        limits, noise = bootstrap_limits(
            estimand, kind, level, centre, fitted.region(target).error, results[:, k], errors
        )
        draws, messages = np.array(estimand.natural(results[:, k])), {}
        if failed := int(np.isnan(draws).sum()):
            messages["failed"] = (
                f"{failed:,} of {replicates:,} refits failed. They are NaN in .draws, and the "
                "limits rest on the others. If they are more than a few, report "
                "the profile interval."
            )
            warn(messages["failed"])
        intervals.append(
            BootstrapInterval(
                estimate=float(estimand.natural(centre)),
                lower=float(limits[0]),
                upper=float(limits[1]),
                level=level,
                method="bootstrap",
                se=_deviation(draws[~np.isnan(draws)]),
                label=target.label,
                detail=detail,
                messages=fitted.diagnostics.messages | messages,
                draws=draws,
                failed=failed,
                monte_carlo_error=(float(noise[0]), float(noise[1])),
                parameters=frame,
                seed=seed,
            )
        )
    return intervals
