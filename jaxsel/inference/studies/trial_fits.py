"""The fits of a batch of a study's trials, each to a data set of its own."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from jaxsel.inference.diagnostics import Diagnostics, diagnose, may_be_flagged
from jaxsel.inference.fits import Fits
from jaxsel.inference.mle.checks import FitChecks
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.mle.scan import Guide, Scan, arm_depths
from jaxsel.inference.mle.search import distinct, search
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Model
from jaxsel.numerics.batching import take
from jaxsel.optimize.options import REFIT_TOLERANCE

# A column that follows each unit through simulation, which may reorder them.
_ROW = "row of unit"


def with_rows_marked(model: Model) -> Model:
    """The model as it is simulated, with a unit for each subject, for scores and resampling."""
    data, rows = model.data, model.require_rows('cov="robust", or resample,')
    marked = data.with_columns({_ROW: np.resize(rows.of_unit, data.weight.shape)})
    likelihood, expanded = model.likelihood.expand_weights(marked, pool=False)
    return replace(model, likelihood=likelihood, data=jax.device_put(expanded))


def _with_rows_restored(model: Model) -> Model:
    data, columns, rows = model.data, dict(model.data.columns), model.rows
    if rows is not None and _ROW in columns:
        of_unit = data.unblocked(columns.pop(_ROW))[: len(data.unit_weights)]
        # The copies of a row of trials are simulated apart, and now make up one row.
        copies = None if rows.copies is None else np.ones(len(rows.copies))
        rows = replace(rows, of_unit=of_unit, copies=copies)
    return replace(model, data=data._replace(columns=columns), rows=rows)


@dataclass(frozen=True, eq=False)
class TrialFits(Fits):
    """`model` holds the data that the trials were simulated from, and only `mle` has their own.

    Attributes:
        secondary_modes: By fit, for those that have any.
        blocks: How many the data of the user's fit has. A trial that has as many shares its code.
    """

    datasets: Objective
    scan: Scan | None
    secondary_modes: dict[int, tuple[Mode, ...]]
    blocks: int

    @classmethod
    def of(
        cls, objective: Objective, count: int, guide: Guide, blocks: int
    ) -> tuple["TrialFits", np.ndarray]:
        """The fits that converge, and which of the first `count` data sets they belong to."""
        found = search(objective, count, REFIT_TOLERANCE, guide)
        every = Mode.of(found.solutions)
        _, firsts, climbs = np.unique(found.dataset_index, return_index=True, return_counts=True)
        kept = np.flatnonzero(every.converged[firsts])
        firsts, climbs, secondary = firsts[kept], climbs[kept], {}
        for index in np.flatnonzero(climbs > 1).tolist():
            _, *others = distinct(
                objective.model, take(every, firsts[index] + np.arange(climbs[index]))
            )
            if others:
                secondary[index] = tuple(others)
        scan = found.scan and found.scan.of_datasets(kept)
        modes = take(every, firsts)
        return cls(objective.model, modes, objective.subset(kept), scan, secondary, blocks), kept

    @cached_property
    def objective(self) -> Objective:
        return self.datasets

    @cached_property
    def _built(self) -> dict[int, MLE]:
        return {}

    def mle(self, index: int) -> MLE:
        """The last one is kept, since each step of a hard trial's analysis asks for it."""
        if index not in self._built:
            self._built.clear()
            model = _with_rows_restored(
                replace(self.model, data=self.datasets.alone(index, self.blocks))
            )
            modes = take(self.modes, index), *self.secondary_modes.get(index, ())
            self._built[index] = MLE(model, modes, self.scan and self.scan.of_datasets([index]))
        return self._built[index]

    @cached_property
    def unimodal_depths(self) -> np.ndarray:
        depths = (
            np.full(len(self), np.inf) if self.scan is None else arm_depths(self.scan, self.modes)
        )
        for index, others in self.secondary_modes.items():
            depths[index] = min(
                depths[index], *(self.modes.loglik[index] - m.loglik for m in others)
            )
        return np.where(self.is_regular, depths, 0.0)

    def diagnostics(self, index: int) -> Diagnostics | None:
        return diagnose(self.mle(index)) if self._suspects[index] else None

    @cached_property
    def _suspects(self) -> np.ndarray:
        """A full diagnosis is slow, so only these get one."""
        checks = FitChecks(
            self.objective, self.modes, self.curvature, self.flat_directions, self.scan
        )
        suspects = ~self.is_regular | may_be_flagged(checks)
        suspects[list(self.secondary_modes)] = True
        return suspects
