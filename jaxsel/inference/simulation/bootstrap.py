"""Bootstrap intervals for any number of contrasts, from one set of refits."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from jaxsel.inference.advice import instead_of_bootstrap
from jaxsel.inference.fits import Estimates
from jaxsel.inference.hypotheses.null import default_null
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.inference.simulation.draws import Draws
from jaxsel.inference.simulation.quantiles import expanded, half_width, inverted_test, limit_band
from jaxsel.inference.simulation.replicates import resampled
from jaxsel.inference.spec import IntervalResult, IntervalSpec
from jaxsel.inference.variances.covariates import Reweighting
from jaxsel.inference.variances.variance import TOO_FEW_CLUSTERS, robust_error
from jaxsel.numerics.linalg import log_determinant


def _deviation(draws: np.ndarray) -> float:
    if len(draws) < 2:
        return np.nan
    return float(draws.std(ddof=1)) if np.isfinite(draws).all() else np.inf


def _job(contrasts: Sequence[Estimates], index: int, spec: IntervalSpec) -> Draws:
    fits, simulation = contrasts[0].fits, spec.simulation
    assert simulation is not None
    to_rows, reweightings = None, []
    if spec.resample:
        replicates, to_rows = resampled(fits.mle(index), spec)
        for each in contrasts:
            over = None if spec.fixed_covariates else each.standardisation
            reweightings.append(None if over is None else Reweighting.of(over))
    else:
        replicates = fits.simulator(index)
    modes = fits.modes
    usual = (
        np.inf
        if fits.flat_directions[index].any()
        else log_determinant(modes.information[index], modes.free[index])
    )
    return Draws(
        replicates.seeded(simulation.seed, *simulation.stream),
        tuple(each.estimand for each in contrasts),
        float(usual),
        with_errors=spec.kind == "studentised",
        with_parameters=spec.keep_parameters,
        reweightings=tuple(reweightings),
        to_rows=to_rows,
    )


def _reference(estimates: Estimates, index: int, spec: IntervalSpec) -> Reference | None:
    """That of the Wald interval whose variance the draws estimate; None if it has no variance."""
    if spec.kind != "expanded":
        return NORMAL
    if not spec.resample:
        return estimates.references[index]
    if not estimates.fits.mle(index).is_regular:
        return NORMAL if spec.design is None else Reference(spec.design.df)
    error = robust_error(estimates, index, spec, not spec.fixed_covariates)
    return None if np.isnan(error.se) else error.reference


def _result(
    estimates: Estimates,
    index: int,
    spec: IntervalSpec,
    working: np.ndarray,
    errors: np.ndarray,
    parameters: np.ndarray | None,
    null: float,
) -> IntervalResult:
    estimand, reference, messages = estimates.estimand, _reference(estimates, index, spec), {}
    estimate, se = float(estimates.values[index]), float(estimates.delta_method.se[index])

    def limits(level: float) -> np.ndarray:
        band = limit_band(spec.kind, level, estimate, se, working, errors)
        if reference is None:
            return band * np.nan
        return estimand.scale.inverse(expanded(band, working, reference.widening(level)))

    band = limits(spec.level)
    if reference is None:
        messages["too_few_clusters"] = TOO_FEW_CLUSTERS
    if spec.kind == "expanded":
        band = np.clip(band, *estimand.bounds)
    draws = estimand.scale.inverse(working)
    if failed := int(np.isnan(draws).sum()):
        messages["failed"] = (
            f"{failed:,} of {len(draws):,} refits failed, or had no row to estimate the contrast "
            "from. They are NaN in .draws, and the limits rest on the others. "
            + instead_of_bootstrap(estimates.fits.model)
        )
    return IntervalResult(
        estimate=estimates.natural(index),
        pieces=[tuple(band[1].tolist())],
        se=_deviation(draws[~np.isnan(draws)]),
        reference=reference or NORMAL,
        messages=messages,
        null=null,
        test=partial(inverted_test, limits, null, len(draws) - failed),
        monte_carlo_error=tuple(half_width(band).tolist()),
        draws=draws,
        parameter_draws=parameters,
    )


def bootstrap_intervals(
    contrasts: Sequence[Estimates], spec: IntervalSpec, nulls: Sequence[float | None]
) -> list[list[IntervalResult]]:
    fits, simulation = contrasts[0].fits, spec.simulation
    assert simulation is not None
    results: list[list[IntervalResult]] = [[] for _ in contrasts]
    tested = [
        (default_null(each) if spec.tests_draws else np.nan) if null is None else null
        for each, null in zip(contrasts, nulls, strict=True)
    ]
    for index in range(len(fits)):
        job = _job(contrasts, index, spec)
        table = simulation.run(job, simulation.replicates)
        parameters = table[:, -len(fits.model.parameters.names) :] if job.with_parameters else None
        for column, estimates in enumerate(contrasts):
            errors = table[:, column + len(contrasts) if job.with_errors else column]
            results[column].append(
                _result(
                    estimates, index, spec, table[:, column], errors, parameters, tested[column]
                )
            )
    return results
