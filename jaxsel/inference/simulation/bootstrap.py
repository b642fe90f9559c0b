"""Bootstrap intervals for any number of contrasts, from one set of refits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsel.inference.advice import instead_of_bootstrap
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.fits import Estimates
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.simulation.quantiles import half_width, limit_band
from jaxsel.inference.simulation.replicates import TRUSTED_STEP, ReplicateJob, Replicates, resampled
from jaxsel.inference.spec import IntervalResult, IntervalSpec


@dataclass(frozen=True, eq=False)
class Draws(ReplicateJob):
    """A row holds each contrast on its working scale, then their errors, then any parameters."""

    replicates: Replicates
    estimands: tuple[Estimand, ...]
    with_errors: bool = False
    with_parameters: bool = False
    label = "Bootstrap"

    @property
    def width(self) -> int:
        parameters = len(self.replicates.model.parameters.names) if self.with_parameters else 0
        return len(self.estimands) * (2 if self.with_errors else 1) + parameters

    @property
    def bulky_parts(self) -> tuple[Any, ...]:
        return self.replicates.model, self.replicates.source, *self.estimands

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        model, objective = self.replicates.model, self.replicates.draw(indices)
        solutions = self.replicates.refit(objective, len(indices))
        modes = Mode.of(solutions)
        converged = modes.converged[:, None]
        points = np.where(converged, solutions.polished_point(TRUSTED_STEP), self.replicates.start)
        with np.errstate(all="ignore"):
            contrasts = [estimand.derivatives(model.space, points) for estimand in self.estimands]
            columns: list[Any] = [modes.limit_of(contrast) for contrast in contrasts]
            if self.with_errors:
                # A refit's last step is taken on trust, so its own Hessian is from the step before.
                hessians = objective.loglik(points, np.arange(len(points))).hessian
                modes = modes._replace(point=points, information=-hessians)
                curvature = modes.curvature()
                flat = modes.flat_directions(curvature)
                columns += [modes.delta_method(each, curvature, flat).se for each in contrasts]
        if self.with_parameters:
            columns += list(model.parameters.at_each(model.space.coefficients(points)).T)
        return np.where(converged, np.stack(columns, axis=1), np.nan)


def _deviation(draws: np.ndarray) -> float:
    if len(draws) < 2:
        return np.nan
    return float(draws.std(ddof=1)) if np.isfinite(draws).all() else np.inf


def _at_fit(contrasts: Sequence[Estimates], index: int, spec: IntervalSpec) -> list[IntervalResult]:
    fits, simulation = contrasts[0].fits, spec.simulation
    assert simulation is not None
    replicates = (
        resampled(fits.mle(index), spec.clusters) if spec.resample else fits.simulator(index)
    )
    job = Draws(
        replicates.seeded(simulation.seed, *simulation.stream),
        tuple(each.estimand for each in contrasts),
        with_errors=spec.kind == "studentised",
        with_parameters=spec.keep_parameters,
    )
    table = simulation.run(job, simulation.replicates)
    parameters = table[:, -len(fits.model.parameters.names) :] if job.with_parameters else None

    def result(column: int, estimates: Estimates) -> IntervalResult:
        to_natural, working = estimates.estimand.scale.inverse, table[:, column]
        errors = table[:, len(contrasts) + column] if job.with_errors else working
        estimate, se = float(estimates.values[index]), float(estimates.delta_method.se[index])
        band = to_natural(limit_band(spec.kind, spec.level, estimate, se, working, errors))
        draws, messages = to_natural(working), {}
        if failed := int(np.isnan(draws).sum()):
            messages["failed"] = (
                f"{failed:,} of {len(draws):,} refits failed. They are NaN in .draws, and the "
                f"limits rest on the others. {instead_of_bootstrap(fits.model)}"
            )
        return IntervalResult(
            estimate=estimates.natural(index),
            pieces=[tuple(band[1].tolist())],
            se=_deviation(draws[~np.isnan(draws)]),
            messages=messages,
            monte_carlo_error=tuple(half_width(band).tolist()),
            draws=draws,
            parameter_draws=parameters,
        )

    return [result(*each) for each in enumerate(contrasts)]


def bootstrap_intervals(
    contrasts: Sequence[Estimates], spec: IntervalSpec
) -> list[list[IntervalResult]]:
    by_fit = [_at_fit(contrasts, index, spec) for index in range(len(contrasts[0].fits))]
    return [list(results) for results in zip(*by_fit, strict=True)]
