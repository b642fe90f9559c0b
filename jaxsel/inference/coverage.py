"""How often each interval covers, in data simulated from known parameters."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import scipy
from scipy.special import ndtri

from jaxsel.errors import DataError
from jaxsel.inference import peaks
from jaxsel.inference.bootstrap import Draws, bootstrap_limits
from jaxsel.inference.diagnostics import diagnose
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.estimation import Estimate, estimate
from jaxsel.inference.execution import in_batches
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile import confidence_set, on_natural_scale
from jaxsel.inference.region import Region
from jaxsel.inference.replicates import ReplicateJob, Replicates, seed_words
from jaxsel.inference.wald import NOT_QUADRATIC, asymmetry, outside_range, wald_limits
from jaxsel.numerics.drivers import take
from jaxsel.numerics.jets import Array

METHODS = ("wald", "profile", "bootstrap")


def point_with(fitted: Estimate, values: dict[int, float]) -> Array:
    """The point whose parameters are the fit's, but for `values`, given by position."""
    model = fitted.model
    parameters, chart = model.parameters, model.chart
    wanted, jacobian = parameters.at(chart.coefficients(fitted.near_top))
    wanted[list(values)] = list(values.values())
    own = slice(len(wanted) - parameters.derived)
    scales = np.linalg.norm(jacobian @ chart.basis, axis=1) + 1e-300

    def misses(point: Array) -> Array:
        return (parameters.at(chart.coefficients(point))[0] - wanted) / scales

    solution = scipy.optimize.least_squares(
        lambda point: misses(point)[own],
        fitted.near_top,
        lambda point: (parameters.at(chart.coefficients(point))[1] @ chart.basis / scales[:, None])[
            own
        ],
        xtol=1e-15,
        gtol=1e-15,
    ).x
    if bad := [parameters.names[k] for k in values if not abs(misses(solution)[k]) < 1e-6]:
        raise DataError(
            f"params cannot set {', '.join(bad)}: the value is out of range, fixed or derived."
        )
    return solution


@dataclass(frozen=True, eq=False)
class Trials(ReplicateJob):
    """A line is the estimate and whether its Wald interval is flagged; then for each method the
    lower and upper limits, and whether the set holds the truth and the null.
    """

    replicates: Replicates
    estimand: Estimand
    methods: tuple[str, ...]
    level: float
    truth: float
    null: float
    seed: int
    bootstrap_count: int

    @property
    def batch_size(self) -> int:
        return min(self.replicates.batch_size, 8)

    @property
    def width(self) -> int:
        return 2 + 4 * len(self.methods)

    def __call__(self, indices: Array) -> Array:
        samples = jax.device_get(self.replicates.objective(indices).samples)
        lines = np.full((len(indices), self.width), np.nan)
        for k, index in enumerate(indices):
            rows = jax.device_put(jax.tree.map(lambda leaf: leaf[k], samples))  # noqa: B023
            fitted = estimate(replace(self.replicates.model, rows=rows))
            if fitted.converged:
                lines[k] = self._analyse(fitted, int(index))
        return lines

    def _analyse(self, fitted: Estimate, index: int) -> list[float]:
        estimand, objective, critical = (
            self.estimand,
            Objective(fitted.model),
            ndtri((1 + self.level) / 2),
        )
        jets = estimand.jets(fitted.point[None])
        region = Region(fitted, estimand, take(jets, 0), critical**2 / 2)
        centre, sets, flagged = float(peaks.limit_of(fitted.top, region.contrast)), [], False
        for method in self.methods:
            if method == "wald":
                limits = wald_limits(estimand, centre, region.error, critical)
                jacobian = fitted.model.parameters.at(
                    fitted.model.chart.coefficients(fitted.point)
                )[1]
                flagged = bool(
                    diagnose(fitted, jacobian).flags
                    or outside_range(estimand, limits)
                    or asymmetry(objective, estimand, take(fitted.top, None), jets, critical)[0]
                    > NOT_QUADRATIC
                )
                sets.append(limits[None])
            elif method == "profile":
                pieces = on_natural_scale(region, confidence_set(objective, region))
                sets.append(np.array([[low.value, high.value] for low, high in pieces]))
            else:
                source = fitted.model.chart.coefficients(fitted.point)
                inner = replace(
                    self.replicates,
                    source=source,
                    start=fitted.near_top,
                    seed=seed_words(self.seed, 2, index),
                )
                draws = in_batches(Draws(inner, (estimand,)), np.arange(self.bootstrap_count))[:, 0]
                sets.append(
                    bootstrap_limits(
                        estimand, "percentile", self.level, centre, np.nan, draws, draws
                    ).limits[None]
                )
        line = [float(estimand.natural(centre)), float(flagged)]
        for pieces in sets:
            holds = [
                float(np.any((pieces[:, 0] <= v) & (v <= pieces[:, 1])))
                for v in (self.truth, self.null)
            ]
            line += (
                [np.nan] * 4 if np.isnan(pieces).any() else [pieces[0, 0], pieces[-1, 1], *holds]
            )
        return line
