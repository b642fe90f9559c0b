"""From the arguments of `impute` to what its contrasts share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import number
from jaxsel.api.state import FitState
from jaxsel.errors import DataError
from jaxsel.frames.column import examples
from jaxsel.frames.longitudinal.arms import Arms, in_reference_arm, read_arms, reference_groups
from jaxsel.frames.longitudinal.events import find_strategy, read_events, subject_ids
from jaxsel.frames.sample import Sample, Schedule
from jaxsel.frames.table import Table
from jaxsel.inference.imputation.strategies import STRATEGIES, Covariates, Events, Imputer, Strategy
from jaxsel.models.repeated.gls import GlsFit


@dataclass(frozen=True, eq=False)
class ImputationState:
    """`listed` is how many subjects the table of events has, and `messages` are the fit's flags."""

    sample: Sample
    model: GlsFit
    imputer: Imputer
    arms: Arms
    reference: int
    strategy: Strategy
    listed: int
    shifts: np.ndarray
    messages: dict[str, str]

    @property
    def schedule(self) -> Schedule:
        assert self.sample.visits is not None
        return self.sample.visits

    @property
    def assumption(self) -> str:
        """The strategies in a few words, without the shifts."""
        words = self.strategy.replace("_", " ")
        if not self.listed:
            return words
        return f"{words} with {self.listed:,} listed event{'s' if self.listed > 1 else ''}"

    @property
    def shift_words(self) -> list[str]:
        shifts = zip(self.arms.levels, self.shifts, strict=True)
        return [f"{arm} shifted {shift:+.10g}" for arm, shift in shifts if shift]

    @property
    def description(self) -> str:
        reference = self.arms.levels[self.reference]
        words = ", ".join([self.assumption, *self.shift_words])
        return f"Imputation: {words}. The reference is {self.arms.column} = {reference}."

    def count_by_arm(self, by_subject: Mapping[str, np.ndarray]) -> pd.DataFrame:
        codes, weight = self.arms.codes, self.imputer.weight
        counts = {name: np.bincount(codes, weight * each) for name, each in by_subject.items()}
        index = pd.Index(self.arms.levels, name=self.arms.column)
        return pd.DataFrame(counts, index).round().astype(int)

    def name_subjects(self, chosen: np.ndarray) -> str:
        return _name_subjects(self.sample, chosen)


def _name_subjects(sample: Sample, chosen: np.ndarray) -> str:
    assert sample.visits is not None
    ids = subject_ids(sample)
    return f"{sample.visits.subject} {examples(ids[k] for k in np.flatnonzero(chosen))}"


def by_arm(values: Any, arms: Arms, argument: str) -> dict[int, Any]:
    """A dict by arm, as one by position."""
    if not isinstance(values, Mapping | pd.Series):
        raise DataError(
            f"{argument} must be a dict by arm, such as {{{arms.levels[-1]!r}: 2.0}}, "
            f"not {values!r:.60}."
        )
    found = {arms.find(arm, argument): value for arm, value in values.items()}
    if len(found) < len(values):
        raise DataError(f"{argument} names an arm twice: {examples(dict(values))}.")
    return found


def _read_shifts(shift: Any, arms: Arms) -> np.ndarray:
    shifts = np.zeros(len(arms.levels))
    for arm, value in by_arm({} if shift is None else shift, arms, "shift").items():
        shifts[arm] = number(value, f"shift[{arms.levels[arm]!r}]")
    return shifts


def _check_has_mean_to_carry(sample: Sample, events: Events) -> None:
    if (lacks := events.follows("last_mean_carried_forward") & (events.first == 0)).any():
        raise DataError(
            f"There is no mean to carry forward for {_name_subjects(sample, lacks)} "
            f"({lacks.sum():,} in all), whose event is at the first visit. Give them another "
            "strategy in events=."
        )


def read_imputation(
    fit: FitState,
    model: GlsFit,
    design: Callable[[Table], np.ndarray],
    strategy: Any,
    arm: Any,
    reference: Any,
    events: Any,
    shift: Any,
) -> ImputationState:
    """`design` gives that of a table like the fit's, in the coordinates of `model`."""
    sample, subjects, declared = fit.sample, model.subjects, fit.model.declared
    if declared is not None and (declared.clusters is not None or declared.design is not None):
        raise DataError(
            "An imputation's variances take subjects to be independent, so they cannot honour the "
            "clusters or strata declared by with_variance. For a sensitivity analysis that does, "
            "use js.diggle_kenward."
        )
    default = STRATEGIES[find_strategy(strategy, STRATEGIES, "strategy")]
    arms = read_arms(sample, arm)
    reference_arm, shifts = arms.find(reference, "reference"), _read_shifts(shift, arms)

    outcome, listed = subjects.outcome, read_events(events, sample, STRATEGIES)
    by_subject = Events.at_dropout(outcome, default)
    by_subject.first[listed.subject] = listed.visit
    by_subject.strategy[listed.subject] = listed.strategy
    _check_has_mean_to_carry(sample, by_subject)

    own, moved = design(sample.frame), design(in_reference_arm(sample, arms, reference_arm))
    if np.array_equal(own, moved):
        raise DataError(
            f"arm={arms.column!r} is not in the outcome's formula, so every arm would be imputed "
            "alike. Name the column of randomised arms, and fit the model with it."
        )
    imputer = Imputer.of(
        outcome,
        subjects.weight,
        arms.codes,
        by_subject,
        Covariates(own, subjects.group),
        Covariates(moved, reference_groups(subjects.group, arms, reference_arm)),
    )
    if (left_out := by_subject.left_out(outcome)).any():
        model = _refitted(sample, model, left_out)
    return ImputationState(
        sample=sample,
        model=model,
        imputer=imputer,
        arms=arms,
        reference=reference_arm,
        strategy=default,
        listed=len(listed.subject),
        shifts=shifts,
        messages=fit.fit.diagnostics().messages,
    )


def _refitted(sample: Sample, model: GlsFit, left_out: np.ndarray) -> GlsFit:
    try:
        return model.without(left_out)
    except DataError as error:
        raise DataError(
            f"The model cannot be fitted without the {left_out.sum():,} outcomes that were "
            f"observed at or after an event. {error}"
        ) from error
