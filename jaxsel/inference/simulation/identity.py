"""What makes two bootstraps the same, in terms that hold across machines and releases."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsel.inference.fits import Estimates
from jaxsel.inference.simulation.draws import Draws
from jaxsel.inference.spec import IntervalSpec
from jaxsel.inference.variance import parameter_covariance

# Keeps a log-likelihood near zero from being compared by its rounding.
_LOGLIK_OFFSET = 10


def _robustly(value: float, error: float) -> list[float]:
    """Adding the error keeps an estimate of zero from being compared by its rounding."""
    if not np.isfinite(value + error) or not error:
        return []
    return [float(abs(value) + error), float(abs(value + error) + error)]


def describe_run(
    contrasts: Sequence[Estimates], labels: Sequence[str], spec: IntervalSpec, job: Draws
) -> dict[str, Any]:
    mle = contrasts[0].fits.mle(0)
    model, values = mle.model, mle.parameters.values
    assert spec.simulation is not None

    def contrast(estimates: Estimates) -> list[float] | str:
        value, se = float(estimates.values[0]), float(estimates.delta_method.se[0])
        return _robustly(value, se) if mle.is_regular else f"{value:z.4f}"

    errors = np.sqrt(np.diag(parameter_covariance(mle)))
    scheme, groups = "subjects" if spec.resample else None, b""
    if spec.clusters is not None and model.rows is not None:
        rows = model.rows.of_unit if model.sensitivity is None else np.sort(model.rows.of_unit)
        scheme = "clusters"
        groups = np.unique(spec.clusters[rows], return_inverse=True)[1].astype("<i8").tobytes()
    return {
        "model or data set": [
            list(model.parameters.names),
            model.nobs,
            values[model.parameters.fixed].tolist(),
            abs(mle.loglik + model.constant) + _LOGLIK_OFFSET,
            list(map(_robustly, values, errors)) if mle.is_regular else [],
        ],
        "contrast": [
            [label, contrast(each)] for label, each in zip(labels, contrasts, strict=True)
        ],
        "seed": spec.simulation.seed,
        "resampling": [scheme, zlib.crc32(groups)],
        "kind or choice of parameters": [job.with_errors, job.with_parameters],
        "simulator": [] if model.traits.kind else job(np.zeros(1, int))[0, :1].round(3).tolist(),
    }
