"""How often each interval covers, in data simulated from known parameters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxsel.inference.fits import Estimates
from jaxsel.inference.hypotheses.null import default_null
from jaxsel.inference.mle.scan import Guide, scan
from jaxsel.inference.simulation.replicates import Replicates, has_one_start
from jaxsel.inference.spec import IntervalSpec
from jaxsel.inference.studies.trial_fits import with_rows_marked
from jaxsel.inference.studies.trials import STREAM, Outcomes, Trials
from jaxsel.inference.studies.truths import analysis_start, contrast_at, point_with
from jaxsel.inference.variances.covariates import OwnRows
from jaxsel.numerics.types import Array
from jaxsel.runtime.job import Job


class Measure(NamedTuple):
    mean: float
    monte_carlo_error: float


class Performance(NamedTuple):
    trials: int
    measures: dict[str, Measure]


def samples_covariates(spec: IntervalSpec) -> bool:
    return spec.random_covariates or (spec.resample and not spec.fixed_covariates)


def _itself(value: OwnRows) -> OwnRows:
    return value


def needs_subjects(specs: Sequence[IntervalSpec]) -> bool:
    """Whether each trial must keep a unit for each subject."""
    return any(spec.variance == "robust" or spec.resample for spec in specs)


def rows_to_sample(
    estimates: Estimates, specs: Sequence[IntervalSpec]
) -> Callable[[], OwnRows] | None:
    if any(map(samples_covariates, specs)) and estimates.standardisation is not None:
        return partial(_itself, estimates.standardisation)
    return None


def guide_at(replicates: Replicates, truth: Array) -> Guide:
    """For trials that are simulated from other parameters than a fit's."""
    model, scanned = replicates.model, None
    if model.estimates_sensitivity:
        scanned = scan(replicates.seeded(0, 0).draw(np.arange(1)), 1)
    return Guide(analysis_start(model, truth), scanned)


def measure(values: np.ndarray) -> Measure:
    if len(values) < 2:
        return Measure(values[0] if len(values) else np.nan, np.nan)
    with np.errstate(invalid="ignore"):
        return Measure(values.mean(), values.std(ddof=1) / len(values) ** 0.5)


def performance(errors: np.ndarray, outcomes: Outcomes, null: float | None) -> Performance:
    failed = np.isnan(outcomes.covers)
    measures = {
        # An interval that could not be computed does not cover.
        "coverage": np.nan_to_num(outcomes.covers),
        "width": (outcomes.upper - outcomes.lower)[~failed],
        "bias": errors[~np.isnan(errors)],
        "power": np.where(np.isnan(np.float64(null)), np.nan, outcomes.holds_null == 0),
        "failures": failed.astype(float),
    }
    return Performance(len(failed), {name: measure(each) for name, each in measures.items()})


def coverage_study(
    estimates: Estimates,
    specs: Sequence[IntervalSpec],
    parameters: dict[int, float] | None,
    trials: int,
    seed: int,
    run: Callable[[Job, int], np.ndarray],
) -> tuple[float, list[tuple[str, Performance]]]:
    """The true contrast, and how each interval did. `parameters` replace the fit's, by position."""
    mle, estimand, truth = estimates.fits.mle(0), estimates.estimand, estimates.natural()
    replicates, space = estimates.fits.simulator(0).seeded(seed, STREAM), mle.model.space
    guide = Guide(mle.mode.warm_start, mle.scan)
    if needs_subjects(specs):
        replicates = replace(replicates, model=with_rows_marked(mle.model))
    if parameters is not None:
        point = point_with(mle.model, mle.mode.warm_start, parameters)
        # What the fit showed about secondary modes need not hold at other parameters.
        is_local = has_one_start(mle.model)
        replicates = replace(replicates, source=space.coefficients(point), is_local=is_local)
        guide, truth = guide_at(replicates, point), contrast_at(mle.model, estimand, point)
    own_rows = rows_to_sample(estimates, specs)
    # Only Wald intervals are reported by whether they carry a flag.
    null = default_null(estimates)
    specs = tuple(
        replace(spec, check=spec.method == "wald", null=null if spec.null is None else spec.null)
        for spec in specs
    )
    blocks = len(mle.model.data.weight)
    table = run(Trials(replicates, guide, estimand, own_rows, specs, truth, blocks), trials)

    errors, found = table[:, 0] - truth, []
    for spec, columns in zip(specs, np.split(table[:, 1:], len(specs), axis=1), strict=True):
        found.append((str(spec.method), performance(errors, Outcomes(*columns.T), spec.null)))
        if spec.check:
            quiet = Outcomes(*columns.T).flagged == 0
            unflagged = performance(errors[quiet], Outcomes(*columns[quiet].T), spec.null)
            found.append((f"{spec.method}, unflagged", unflagged))
    return truth, found
