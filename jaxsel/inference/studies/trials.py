"""The trials of a coverage study: each batch is simulated, fitted and analysed together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.fits import Estimates, SingleFit
from jaxsel.inference.intervals import compute_intervals
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.mle.scan import Guide
from jaxsel.inference.simulation.repeats import without_repeats
from jaxsel.inference.simulation.replicates import ReplicateJob, Replicates
from jaxsel.inference.spec import IntervalResult, IntervalSpec
from jaxsel.inference.studies.trial_fits import TrialFits
from jaxsel.inference.variances.covariates import OwnRows
from jaxsel.runtime.execution import run_in_place

# Its random numbers are apart from those of the bootstrap and the calibration.
STREAM = 2
# Small batches keep every worker busy and lose little to a kill, but each costs some milliseconds.
# So a batch has this many trials if each simulates, and this many if each is likely to be analysed
# alone. Otherwise it is this many times smaller than a bootstrap's, down to twice the latter.
_BATCH_IF_SIMULATING = 8
_BATCH_IF_SLOW = 32
_BATCH_RATIO = 4


class Outcomes(NamedTuple):
    """Of one interval in each trial. All are NaN where it could not be computed."""

    flagged: Any
    lower: Any
    upper: Any
    covers: Any
    holds_null: Any


@dataclass(frozen=True, eq=False)
class Trials(ReplicateJob):
    """A row holds the estimate, and then the `Outcomes` of each specification.

    `guide` and `blocks` are as in `TrialFits`.
    """

    replicates: Replicates
    guide: Guide
    estimand: Estimand
    own_rows: Callable[[], OwnRows] | None
    specs: tuple[IntervalSpec, ...]
    truth: float
    blocks: int
    label = "Coverage"

    @property
    def _simulates(self) -> bool:
        return any(spec.simulation is not None for spec in self.specs)

    @property
    def batch_size(self) -> int:
        most = self.replicates.batch_size
        if self._simulates:
            return min(most, _BATCH_IF_SIMULATING)
        if not self.replicates.is_local or not all(map(self._is_batched, self.specs)):
            return min(most, _BATCH_IF_SLOW)
        return min(most, max(most // _BATCH_RATIO, 2 * _BATCH_IF_SLOW))

    @property
    def width(self) -> int:
        return 1 + len(Outcomes._fields) * len(self.specs)

    @property
    def bulky_parts(self) -> tuple[Any, ...]:
        return self.replicates.model, self.estimand, self.specs, self.own_rows

    def _is_batched(self, spec: IntervalSpec) -> bool:
        """Whether the interval needs nothing of a trial's data but its likelihood."""
        is_model_based = spec.variance == "information" and not isinstance(spec.df, str)
        is_gls = self.replicates.model.likelihood.is_gls
        return is_model_based and spec.simulation is None and not is_gls

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        objective, places = self.replicates.draw(indices), np.arange(len(indices))
        if not self._simulates:
            objective, _, places = without_repeats(objective, len(indices))
        count = places.max() + 1
        table = np.full((count, self.width), np.nan)
        objective = replace(objective, companion=self.estimand)
        fits, kept = TrialFits.of(objective, count, self.guide, self.blocks)
        if len(kept):
            table[kept] = self._analyse(fits, indices[kept].tolist())
        return table[places]

    def _analyse(self, fits: TrialFits, indices: list[int]) -> np.ndarray:
        estimates = Estimates(fits, self.estimand, self.own_rows)
        results = {
            spec: compute_intervals([estimates], spec)[0]
            for spec in self.specs
            if self._is_batched(spec)
        }
        if alone := [spec for spec in self.specs if spec not in results]:
            by_trial = [self._alone(fits.mle(k), index, alone) for k, index in enumerate(indices)]
            results |= zip(alone, map(list, zip(*by_trial, strict=True)), strict=True)
        columns = [[self._outcomes(each, spec) for each in results[spec]] for spec in self.specs]
        return np.column_stack([self.estimand.scale.inverse(estimates.values), *columns])

    def _alone(self, mle: MLE, index: int, specs: list[IntervalSpec]) -> list[IntervalResult]:
        inner = replace(self.replicates, source=mle.coefficients, start=mle.mode.warm_start)
        estimates, results = Estimates(SingleFit.of(mle, inner), self.estimand, self.own_rows), []
        for spec in specs:
            if spec.simulation is not None:
                own = replace(spec.simulation, stream=(STREAM, index), run=run_in_place)
                spec = replace(spec, simulation=own)
            results.append(compute_intervals([estimates], spec)[0][0])
        return results

    def _outcomes(self, result: IntervalResult, spec: IntervalSpec) -> Outcomes:
        assert spec.null is not None
        is_flagged = bool(result.all_messages)
        if any(isnan(end) for piece in result.pieces for end in piece):
            return Outcomes(is_flagged, np.nan, np.nan, np.nan, np.nan)
        covers, holds_null = result.contains(self.truth), result.contains(spec.null)
        return Outcomes(is_flagged, result.lower, result.upper, covers, holds_null)
