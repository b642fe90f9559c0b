"""How often each interval covers, in data simulated from known parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from jaxsel.errors import DataError
from jaxsel.inference.estimand import Estimand, Standardisation
from jaxsel.inference.fits import Estimates, SingleFit
from jaxsel.inference.intervals import compute_intervals
from jaxsel.inference.mle.result import MLE, maximum_likelihood
from jaxsel.inference.null import default_null
from jaxsel.inference.simulation.replicates import ReplicateJob, Replicates, has_one_start
from jaxsel.inference.spec import IntervalSpec
from jaxsel.models.model import Model
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.types import TINY, Array
from jaxsel.runtime.execution import run_in_place
from jaxsel.runtime.job import Job

# Its random numbers are apart from those of the bootstrap and the calibration.
_STREAM = 2
# Each trial is a whole analysis, so small batches keep every worker busy.
_BATCH_SIZE = 8
# A stated parameter is met if it is missed by less than this many unit steps.
_MET = 1e-6
_MACHINE_PRECISION = 1e-15
# A column that follows each unit through simulation, which may reorder them.
_ROW = "row of unit"


class Outcomes(NamedTuple):
    """Of one interval in each trial. All are NaN where it could not be computed."""

    flagged: Any
    lower: Any
    upper: Any
    covers: Any
    holds_null: Any


class Measure(NamedTuple):
    mean: float
    monte_carlo_error: float


class Performance(NamedTuple):
    trials: int
    measures: dict[str, Measure]


def _point_with(mle: MLE, values: dict[int, float]) -> np.ndarray:
    """The point whose parameters are the fit's, but for `values`, given by position."""
    parameters, space, start = mle.model.parameters, mle.model.space, mle.mode.warm_start
    wanted, jacobian = parameters.at(space.coefficients(start))
    wanted[list(values)] = list(values.values())
    own = ~parameters.with_role("derived")
    scales = np.linalg.norm(jacobian @ space.basis, axis=1) + TINY

    def residuals(point: Array) -> np.ndarray:
        return (parameters.at(space.coefficients(point)).values - wanted) / scales

    def slopes(point: Array) -> np.ndarray:
        return parameters.at(space.coefficients(point)).jacobian @ space.basis / scales[:, None]

    point = scipy.optimize.least_squares(
        lambda point: residuals(point)[own],
        start,
        lambda point: slopes(point)[own],
        xtol=_MACHINE_PRECISION,
        gtol=_MACHINE_PRECISION,
    ).x
    if missed := [parameters.names[k] for k in values if not abs(residuals(point)[k]) < _MET]:
        raise DataError(
            f"params cannot set {', '.join(missed)}: the value is out of range, fixed or derived."
        )
    return point


def _with_rows_marked(model: Model) -> Model:
    """The model as it is simulated, with a unit for each subject, for scores and resampling."""
    data, rows = model.data, model.require_rows('cov="robust", or resample,')
    marked = data.with_columns({_ROW: np.resize(rows.of_unit, data.weight.shape)})
    likelihood, expanded = model.likelihood.expand_weights(marked, pool=False)
    return replace(model, likelihood=likelihood, data=jax.device_put(expanded))


def _trial_model(model: Model, data: Data) -> Model:
    columns, rows = dict(data.columns), model.rows
    if rows is not None and _ROW in columns:
        of_unit = data.unblocked(columns.pop(_ROW))[: len(data.unit_weights)]
        # The copies of a row of trials are simulated apart, and now make up one row.
        copies = None if rows.copies is None else np.ones(len(rows.copies))
        rows = replace(rows, of_unit=of_unit, copies=copies)
    return replace(model, data=jax.device_put(data._replace(columns=columns)), rows=rows)


def samples_covariates(spec: IntervalSpec) -> bool:
    return spec.random_covariates or (spec.resample and not spec.fixed_covariates)


def _itself(value: Standardisation) -> Standardisation:
    return value


@dataclass(frozen=True, eq=False)
class Trials(ReplicateJob):
    """A row holds the estimate, and then the `Outcomes` of each specification."""

    replicates: Replicates
    estimand: Estimand
    own_rows: Callable[[], Standardisation] | None
    specs: tuple[IntervalSpec, ...]
    truth: float
    label = "Coverage"

    @property
    def batch_size(self) -> int:
        return min(self.replicates.batch_size, _BATCH_SIZE)

    @property
    def width(self) -> int:
        return 1 + len(Outcomes._fields) * len(self.specs)

    @property
    def bulky_parts(self) -> tuple[Any, ...]:
        return self.replicates.model, self.estimand, self.specs, self.own_rows

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        datasets = jax.device_get(self.replicates.draw(indices).datasets)
        table = np.full((len(indices), self.width), np.nan)
        for place, index in enumerate(indices.tolist()):
            data = jax.tree.map(partial(np.take, indices=place, axis=0), datasets)
            mle = maximum_likelihood(_trial_model(self.replicates.model, data))
            if mle.converged:
                table[place] = self._analyse(mle, index)
        return table

    def _analyse(self, mle: MLE, index: int) -> list[float]:
        inner = replace(self.replicates, source=mle.coefficients, start=mle.mode.warm_start)
        estimates = Estimates(SingleFit.of(mle, inner), self.estimand, self.own_rows)
        row = [estimates.natural()]
        for spec in self.specs:
            if spec.simulation is not None:
                own = replace(spec.simulation, stream=(_STREAM, index), run=run_in_place)
                spec = replace(spec, simulation=own)
            [[result]] = compute_intervals([estimates], spec)
            found = [result.lower, result.upper, result.contains(self.truth)]
            assert spec.null is not None
            found.append(result.contains(spec.null))
            row.append(bool(result.all_messages))
            row += [np.nan] * len(found) if np.isnan(result.pieces).any() else found
        return row


def _measure(values: np.ndarray) -> Measure:
    if len(values) < 2:
        return Measure(values[0] if len(values) else np.nan, np.nan)
    with np.errstate(invalid="ignore"):
        return Measure(values.mean(), values.std(ddof=1) / len(values) ** 0.5)


def _performance(errors: np.ndarray, outcomes: Outcomes, null: float | None) -> Performance:
    failed = np.isnan(outcomes.covers)
    measures = {
        # An interval that could not be computed does not cover.
        "coverage": np.nan_to_num(outcomes.covers),
        "width": (outcomes.upper - outcomes.lower)[~failed],
        "bias": errors[~np.isnan(errors)],
        "power": np.where(np.isnan(np.float64(null)), np.nan, outcomes.holds_null == 0),
        "failures": failed.astype(float),
    }
    return Performance(len(failed), {name: _measure(each) for name, each in measures.items()})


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
    replicates, space = estimates.fits.simulator(0).seeded(seed, _STREAM), mle.model.space
    if any(spec.variance == "robust" or spec.resample for spec in specs):
        replicates = replace(replicates, model=_with_rows_marked(mle.model))
    if parameters is not None:
        point = _point_with(mle, parameters)
        # What the fit showed about secondary modes need not hold at other parameters.
        is_local = has_one_start(mle.model)
        replicates = replace(replicates, source=space.coefficients(point), is_local=is_local)
        truth = float(estimand.scale.inverse(estimand.derivatives(space, point[None]).value[0]))
    own_rows = None
    if any(map(samples_covariates, specs)) and estimates.standardisation is not None:
        own_rows = partial(_itself, estimates.standardisation)
    # Only Wald intervals are reported by whether they carry a flag.
    null = default_null(estimates)
    specs = tuple(
        replace(spec, check=spec.method == "wald", null=null if spec.null is None else spec.null)
        for spec in specs
    )
    table = run(Trials(replicates, estimand, own_rows, specs, truth), trials)

    errors, found = table[:, 0] - truth, []
    for spec, columns in zip(specs, np.split(table[:, 1:], len(specs), axis=1), strict=True):
        found.append((str(spec.method), _performance(errors, Outcomes(*columns.T), spec.null)))
        if spec.check:
            quiet = Outcomes(*columns.T).flagged == 0
            unflagged = _performance(errors[quiet], Outcomes(*columns[quiet].T), spec.null)
            found.append((f"{spec.method}, unflagged", unflagged))
    return truth, found
