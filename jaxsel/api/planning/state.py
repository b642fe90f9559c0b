"""What a plan and all its contrasts share: the model at each sample size, and its truth."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxsel.api.arguments import by_parameter, number
from jaxsel.api.calls.survival import survival
from jaxsel.api.fits.fit import Fit
from jaxsel.api.planning.provisional import Columns, ModelCall
from jaxsel.api.planning.units import Units
from jaxsel.errors import DataError
from jaxsel.frames import Table, read_table
from jaxsel.inference.studies.planning import PlannedModel
from jaxsel.inference.studies.truths import point_with, values_at
from jaxsel.models.model import Model
from jaxsel.numerics.types import Array
from jaxsel.progress import progress

# The frame is repeated to at least this size, for all that does not depend on the sample size.
_REFERENCE_ROWS = 500
_REFERENCE_UNITS = 60


@dataclass(frozen=True, eq=False)
class Study:
    """The plan at one sample size. `fit` is to provisional outcomes."""

    size: int
    fit: Fit
    planned: PlannedModel

    @property
    def model(self) -> Model:
        return self.planned.model

    def point(self, values: Mapping[int, float]) -> np.ndarray:
        return point_with(self.model, self.model.space.starts[0], values)

    def values(self, point: Array) -> dict[int, float]:
        """The parameters that decide the rest, by position. They mean the same at every size."""
        values, known = values_at(self.model, point), self.model.parameters
        return {k: float(values[k]) for k in np.flatnonzero(~known.with_role("derived")).tolist()}

    def observed_share(self, point: Array) -> float:
        """Of the outcomes planned, how many are seen; in a survival model, as events."""
        columns, count = self.planned.outcomes(point)
        if (seen := columns.get("observed", columns.get("event"))) is None:
            return float(1 - np.isnan(columns["y"]).mean())
        return float(seen.sum() / (count * len(self.fit._state.sample.frame)))


def read_params(model: Model, params: Any, argument: str) -> dict[int, float]:
    known, values = model.parameters, {}
    for k, value in by_parameter(params, known.names, argument).items():
        values[k] = number(value, f"{argument}[{known.names[k]!r}]", *known.bounds[k])
    return values


def _require_all(model: Model, stated: Mapping[int, float]) -> None:
    known = model.parameters
    needed = np.flatnonzero(~known.fixed & ~known.with_role("derived"))
    if absent := [known.names[k] for k in needed if k not in stated]:
        raise DataError(f"params must state every parameter of the model, and lacks {absent}.")


class PlanState:
    @progress("Planning")
    def __init__(
        self, call: ModelCall, covariates: Any, params: Any, unit: str | None, follow_up: Any
    ) -> None:
        table = read_table(covariates, "The frame of covariates")
        if present := sorted(call.simulated & set(table.columns)):
            raise DataError(
                f"The plan simulates {present[0]!r}, so drop that column from the covariates. To "
                "plan from a pilot study, pass its fit's params."
            )
        if follow_up is not None and call.function is not survival:
            raise DataError("follow_up is for js.survival.")
        if unit is not None and call.arguments.get("subject", unit) != unit:
            raise DataError(f"In long data the unit is the subject, {call.unit!r}, not {unit!r}.")
        unit = call.unit if unit is None else unit
        self.call, self._follow_up = call, follow_up
        self.units = Units.of(table, None if unit is None else table.resolve(unit, "unit"))
        self._follow_ups(table)
        copies = max(-(-_REFERENCE_ROWS // len(table)), -(-_REFERENCE_UNITS // len(self.units)))

        self._like: Columns = {}
        rough = self._built(copies * len(self.units))
        self.stated = read_params(rough.model, params, "params")
        _require_all(rough.model, self.stated)
        # Censored times would hide the scale of the events.
        endless = None if rough.planned.follow_up is None else np.array([np.inf])
        self._like, _ = replace(rough.planned, follow_up=endless).outcomes(rough.point(self.stated))
        self.reference = self._built(rough.size)
        self.truth = self.reference.point(self.stated)
        self.reference.planned.check_simulator(self.truth)

    def _follow_ups(self, table: Table) -> np.ndarray | None:
        if self.call.function is not survival:
            return None
        if self._follow_up is None:
            return np.full(len(table), np.inf)
        if not isinstance(self._follow_up, str):
            return np.full(len(table), number(self._follow_up, "follow_up", 0))
        times = table.numbers(self._follow_up, "follow_up")
        if (times <= 0).any():
            raise DataError(f"follow_up is not positive in {table.describe_rows(times <= 0)}.")
        return times

    def _built(self, size: int) -> Study:
        table = self.units.resized(size)
        fit = self.call.fit(table, self._like)
        return Study(size, fit, PlannedModel(fit._state.model, self._follow_ups(table)))

    def study(self, size: int) -> Study:
        if size == self.reference.size:
            return self.reference
        try:
            study = self._built(size)
        except DataError as error:
            raise DataError(
                f"A sample size of {size} is too small for the model. {error}"
            ) from None
        names = self.reference.model.parameters.names
        if study.model.parameters.names != names:
            lost = sorted(set(names) - set(study.model.parameters.names))
            raise DataError(
                f"At a sample size of {size} the model has other parameters, without {lost}. Use "
                f"a multiple of the frame's {len(self.units)}, and no term for each unit."
            )
        return study
