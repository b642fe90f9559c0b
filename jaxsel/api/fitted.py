"""The state that a fit and all its contrasts share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy.special import chdtri

from jaxsel.api.study import Study
from jaxsel.errors import DataError, warn
from jaxsel.inference import peaks
from jaxsel.inference.charting import charted
from jaxsel.inference.covariance import reported, sandwich, unit_scores
from jaxsel.inference.diagnostics import diagnose
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.estimation import Estimate, estimate
from jaxsel.inference.objective import Objective
from jaxsel.inference.region import Region
from jaxsel.models.model import Model
from jaxsel.numerics.drivers import take
from jaxsel.numerics.jets import Array

T = TypeVar("T")
CUTOFF_95 = float(chdtri(1, 1 - 0.95))


@dataclass(frozen=True, eq=False)
class Target:
    """A contrast with the words for it."""

    estimand: Estimand
    label: str
    description: str
    column: str | None = None  # whose levels are compared
    at: Mapping[Any, Any] = field(default_factory=dict)
    # Each subject's pull on the contrast through its covariates, when those are the fit's own.
    covariate_influence: Callable[[Array], Array] | None = None
    regions: dict[Any, Any] = field(
        default_factory=dict
    )  # kept here, to be freed with the contrast


class Fitted:
    """A later solve that beats the maximum corrects it here, for everyone who holds it."""

    def __init__(self, model: Model, study: Study) -> None:
        self.model, self.study = model if model.charted else charted(model), study
        self._adopt(estimate(self.model), set())

    def _adopt(self, found: Estimate, told: set[str]) -> None:
        self.estimate, self.reported = found, reported(found)
        self.diagnostics = diagnose(found, self.reported.jacobian)
        self._memory: dict[Any, Any] = {}
        for flag, message in self.diagnostics.messages.items():
            if flag not in told:
                warn(message)

    def remember(self, key: Any, compute: Callable[[], T]) -> T:
        """A value that holds for as long as the maximum does."""
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    def checked(self, work: Callable[[Objective], T]) -> T:
        """Do `work`, and do it again from a corrected fit if it comes across a higher point."""
        for _ in range(5):
            objective, old = Objective(self.model), self.estimate
            result = work(objective)
            margin = 1e-2 if old.escape.any() else 1e-5 + 1e-11 * abs(old.loglik)
            if not old.converged or objective.best_value < old.loglik + margin:
                break
            self._adopt(old.corrected(objective.best_point), self.diagnostics.flags)
            warn(
                f"A constrained solve found a maximum {self.estimate.loglik - old.loglik:.3g} "
                "units above the fit's. The fit has been corrected: recompute any results that "
                "were taken from it earlier."
            )
        return result

    def region(self, target: Target, cutoff: float = CUTOFF_95) -> Region:
        memory = target.regions
        if memory.get("estimate") is not self.estimate:
            memory.clear()
            jet = take(target.estimand.jets(self.estimate.point[None]), 0)
            if np.isnan(jet.value):
                raise DataError(f"The contrast {target.label} is NaN at the estimate.")
            memory.update(estimate=self.estimate, jet=jet)
        if cutoff not in memory:
            memory[cutoff] = Region(self.estimate, target.estimand, memory["jet"], cutoff / 2)
        return memory[cutoff]

    def centre(self, target: Target) -> float:
        """The estimate on the working scale."""
        return float(peaks.limit_of(self.estimate.top, self.region(target).contrast))

    def parameters_at(self, point: Array) -> Array:
        return self.model.parameters.at(self.model.chart.coefficients(point))[0]

    def scores(self) -> tuple[Array, Array]:
        return self.remember("scores", lambda: unit_scores(self.estimate))

    def covariance(self) -> Array:
        spread, undetermined = self.reported.spread, np.flatnonzero(self.reported.undetermined)
        matrix = spread @ spread.T
        if self.study.is_sampled:
            local, curved, (scores, weight) = (
                self.estimate.information,
                ~self.estimate.flat_axes,
                self.scores(),
            )
            whitened = scores @ local.axes[:, curved] / np.sqrt(local.curvatures[curved])
            matrix = spread @ sandwich(whitened, weight, True, None) @ spread.T
        matrix[undetermined] = matrix[:, undetermined] = np.nan
        matrix[undetermined, undetermined] = np.inf
        return matrix

    def maxima(self) -> tuple[pd.DataFrame, Array]:
        found = [self.estimate.top, *self.estimate.rivals]
        columns = {
            "loglik": [float(m.here.loglik.value) + self.model.constant for m in found],
            "boundary": [bool(peaks.escape(m).any()) for m in found],
        }
        return pd.DataFrame(columns), np.array([m.here.point for m in found])

    def assumption(self) -> str:
        """What is assumed of the missing outcomes, as a sentence."""
        model, departure = self.model, self.model.departure
        if self.study.y is None or not np.isnan(self.study.y).any():
            return ""
        if not model.charted:
            return "Missing outcomes are as the custom model describes them."
        values = (
            np.zeros(1)
            if departure is None
            else departure.from_point(self.estimate.point[departure.coordinates])
        )
        if departure is None or not (model.scanned or values.any()):
            return "Outcomes are taken to be missing at random, given what is observed."
        listed = ", ".join(
            f"{name} = {value:.4g}" for name, value in zip(departure.names, values, strict=True)
        )
        meaning = (
            "correlation of the outcome with being observed"
            if departure.is_correlation
            else f"slope of being observed on {self.study.outcome}"
        )
        held = "estimated as" if model.scanned else "fixed at"
        return f"Outcomes may be missing not at random: the {meaning} is {held} {listed}."
