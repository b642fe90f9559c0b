"""The one thing that can change: a fit's maximum, when a later solve finds a higher one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from jaxsel.api.pickling import frozen, thawed
from jaxsel.errors import DataError, warn
from jaxsel.frames.sample import Sample
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.estimands.stacked import derivatives_at_fit
from jaxsel.inference.fits import Estimates, SingleFit
from jaxsel.inference.intervals import compute_intervals
from jaxsel.inference.mle.result import MLE, global_maximum
from jaxsel.inference.mle.scaling import precondition
from jaxsel.inference.spec import IntervalResult, IntervalSpec, NullTest
from jaxsel.inference.variances.covariates import OwnRows
from jaxsel.models.model import Model
from jaxsel.models.sampling import DeclaredVariance
from jaxsel.models.user.differentiability import differentiating
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array
from jaxsel.progress import progress

T = TypeVar("T")

# Each correction climbs to a higher mode. One that keeps finding more has no maximum.
_MOST_CORRECTIONS = 5


@dataclass(frozen=True, eq=False)
class LabelledEstimand:
    """`column` is the one whose levels are compared, and `at` those that are set."""

    estimand: Estimand
    label: str
    description: str
    column: str | None = None
    at: Mapping[Any, Any] = field(default_factory=dict)
    own_rows: Callable[[], OwnRows] | None = None


class FitState:
    """What a fit and all its contrasts share."""

    @progress("Fitting")
    def __init__(self, model: Model, sample: Sample) -> None:
        self.sample = sample
        with differentiating("The log-likelihood"):
            self._adopt(global_maximum(precondition(model)), set())

    def __getstate__(self) -> tuple[str, bytes]:
        """Without what was only kept to save time."""
        mle = MLE(self.mle.model, self.mle.modes, self.mle.scan)
        kept = {name: value for name, value in vars(self).items() if name != "fit"}
        return frozen((kept, mle))

    def __setstate__(self, state: tuple[str, bytes]) -> None:
        kept, mle = thawed(*state)
        vars(self).update(kept, fit=SingleFit.of(mle))

    def declaring(self, declared: DeclaredVariance | None) -> "FitState":
        """The same maximum, in a state of its own that has another variance."""
        state, model = object.__new__(FitState), replace(self.model, declared=declared)
        vars(state).update(
            vars(self), model=model, fit=SingleFit.of(replace(self.mle, model=model))
        )
        return state

    def _adopt(self, mle: MLE, already_told: set[str]) -> None:
        self.model, self.fit = mle.model, SingleFit.of(mle)
        for flag, message in self.fit.diagnostics().messages.items():
            if flag not in already_told:
                warn(message)

    @property
    def mle(self) -> MLE:
        return self.fit.mle()

    @progress("Computing")
    def settled(self, work: Callable[[], tuple[T, Array | None]]) -> T:
        """Do `work`, and do all of it again from a corrected fit if it returns a better point."""
        for _ in range(_MOST_CORRECTIONS):
            result, better_point = work()
            if better_point is None:
                return result
            old = self.mle
            self._adopt(old.corrected(better_point), self.fit.diagnostics().flags)
            warn(
                f"A constrained solve found a maximum {self.mle.loglik - old.loglik:.3g} units "
                "above the fit's. The fit has been corrected: recompute any results that were "
                "taken from it earlier."
            )
        return work()[0]

    def intervals(
        self,
        contrasts: Callable[[], Sequence[Estimates]],
        specs: Sequence[IntervalSpec],
        test_now: bool = False,
    ) -> list[list[IntervalResult]]:
        """By specification and contrast, all from the same maximum."""

        def work() -> tuple[list[list[IntervalResult]], Array | None]:
            table: list[list[IntervalResult]] = []
            for spec in specs:
                results = [result for [result] in compute_intervals(contrasts(), spec)]
                if test_now or spec.null is not None:
                    results = list(map(_tested, results))
                table.append(results)
            better = (each.better_point for results in table for each in results)
            return table, next((point for point in better if point is not None), None)

        with differentiating("The log-likelihood"):
            return self.settled(work)


def _tested(result: IntervalResult) -> IntervalResult:
    if result.better_point is not None:
        return result
    p_value, better_point = result.test()
    return replace(result, test=partial(NullTest, p_value), better_point=better_point)


class ContrastState:
    """A contrast at whichever maximum its fit has now."""

    def __init__(
        self, fit: FitState, labelled: LabelledEstimand, known: Derivatives | None = None
    ) -> None:
        self.fit, self.labelled = fit, labelled
        self._estimates = self._evaluate(known)

    @classmethod
    def of_each(cls, fit: FitState, labelled: Sequence[LabelledEstimand]) -> list[Self]:
        with differentiating("One of the contrasts"):
            known = list(derivatives_at_fit(fit.fit, [each.estimand for each in labelled]))
        return list(map(partial(cls, fit), labelled, known))

    def __getstate__(self) -> tuple[FitState, tuple[str, bytes], Derivatives]:
        return self.fit, frozen(self.labelled), self.estimates.contrast

    def __setstate__(self, state: tuple[FitState, tuple[str, bytes], Derivatives]) -> None:
        self.fit, self.labelled = state[0], thawed(*state[1])
        self._estimates = self._evaluate(state[2])

    def _evaluate(self, known: Derivatives | None = None) -> Estimates:
        """`known` are its derivatives at the maximum."""
        labelled = self.labelled
        estimates = Estimates(self.fit.fit, labelled.estimand, labelled.own_rows)
        if known is not None:
            vars(estimates)["contrast"] = known
        with differentiating(f"The contrast {labelled.label}"):
            value = estimates.contrast.value
        if np.isnan(value).any():
            raise DataError(f"The contrast {labelled.label} is NaN at the estimate.")
        return estimates

    @property
    def estimates(self) -> Estimates:
        if self._estimates.fits is not self.fit.fit:
            self._estimates = self._evaluate()
        return self._estimates
