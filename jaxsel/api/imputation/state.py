"""From the arguments of `impute` to what its contrasts share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import number
from jaxsel.api.state import FitState
from jaxsel.errors import DataError, examples
from jaxsel.frames.longitudinal.arms import Arms, in_reference_arm, read_arms, reference_groups
from jaxsel.frames.longitudinal.events import find_strategy, read_events, subject_ids
from jaxsel.frames.longitudinal.schedule import Schedule
from jaxsel.frames.sample import Sample
from jaxsel.frames.table import Table
from jaxsel.inference.imputation.clusters import Clusters
from jaxsel.inference.imputation.strategies import (
    NEED_REFERENCE,
    STRATEGIES,
    Covariates,
    Events,
    Imputer,
    Strategy,
)
from jaxsel.models.repeated.gls import GlsFit


@dataclass(frozen=True, eq=False)
class ImputationState:
    """`listed` is how many subjects the table of events has, and `messages` are the fit's flags.

    `cluster_column` is what `clusters` were declared by.
    """

    sample: Sample
    model: GlsFit
    imputer: Imputer
    arms: Arms
    reference_level: Any
    strategy: Strategy
    listed: int
    shifts: np.ndarray
    messages: dict[str, str]
    clusters: Clusters | None
    cluster_column: str | None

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
        words = f"Imputation: {', '.join([self.assumption, *self.shift_words])}."
        if self.reference_level is not None:
            words += f" The reference is {self.arms.column} = {self.reference_level}."
        if self.clusters is not None:
            words += f" Limits allow for {self.clusters.count:,} clusters ({self.cluster_column})."
        return words

    @property
    def units(self) -> pd.Index:
        """The labels of what the jackknife leaves out."""
        if self.cluster_column is None:
            return pd.Index(subject_ids(self.sample), name=self.schedule.subject)
        levels = self.sample.frame.factor(self.cluster_column, "cluster")[1]
        return pd.Index(levels, name=self.cluster_column)

    @property
    def unit_weights(self) -> np.ndarray:
        return self.imputer.weight if self.clusters is None else np.ones(self.clusters.count)

    @property
    def jackknife_df(self) -> float:
        return np.inf if self.clusters is None else self.clusters.count - 1.0

    def require_independence(self, what: str) -> None:
        if self.clusters is not None:
            raise DataError(
                f"{what} take subjects to be independent, so they cannot honour the clusters "
                "declared by with_variance. Use the jackknife or the bootstrap."
            )

    def variance_words(self, cov: str) -> str:
        if cov == "rubin":
            return "Rubin's rules"
        return "jackknife" if self.clusters is None else "cluster jackknife"

    def count_by_arm(self, by_subject: Mapping[str, np.ndarray]) -> pd.DataFrame:
        codes, weight = self.arms.codes, self.imputer.weight
        counts = {name: np.bincount(codes, weight * each) for name, each in by_subject.items()}
        index = pd.Index(self.arms.levels, name=self.arms.column)
        return pd.DataFrame(counts, index).round().astype(int)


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


def _check_needs_no_reference(strategies: list[Strategy], arms: Arms) -> None:
    if needing := [strategy for strategy in strategies if strategy in NEED_REFERENCE]:
        raise DataError(
            f"{needing[0]!r} needs the reference arm, as in reference={arms.levels[0]!r}."
        )


def _check_clusters(clusters: Clusters, arms: Arms) -> None:
    for arm, level in enumerate(arms.levels):
        if len(np.unique(clusters.codes[arms.codes == arm])) < 2:
            raise DataError(
                f"The arm {level!r} lies in a single cluster, so its variance between clusters "
                "cannot be estimated. Use finer clusters."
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
    if declared is not None and declared.design is not None:
        raise DataError(
            "An imputation's variances cannot honour the strata declared by with_variance. Declare "
            "only the clusters, and adjust for the strata; or use js.diggle_kenward."
        )
    default = STRATEGIES[find_strategy(strategy, STRATEGIES, "strategy")]
    arms = read_arms(sample, arm)
    shifts = _read_shifts(shift, arms)

    outcome, listed = subjects.outcome, read_events(events, sample, STRATEGIES)
    by_subject = Events.at_dropout(outcome, default)
    by_subject.first[listed.subject] = listed.visit
    by_subject.strategy[listed.subject] = listed.strategy
    _check_has_mean_to_carry(sample, by_subject)
    if reference is None:
        _check_needs_no_reference([default, *(STRATEGIES[k] for k in listed.strategy)], arms)
    reference_arm = 0 if reference is None else arms.find(reference, "reference")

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
    clusters = None
    if declared is not None and declared.clusters is not None:
        clusters = Clusters(declared.clusters, model, imputer)
        _check_clusters(clusters, arms)
    return ImputationState(
        sample=sample,
        model=model,
        imputer=imputer,
        arms=arms,
        reference_level=None if reference is None else arms.levels[reference_arm],
        strategy=default,
        listed=len(listed.subject),
        shifts=shifts,
        messages=fit.fit.diagnostics().messages,
        clusters=clusters,
        cluster_column=None if declared is None else declared.cluster,
    )


def _refitted(sample: Sample, model: GlsFit, left_out: np.ndarray) -> GlsFit:
    try:
        return model.without(left_out)
    except DataError as error:
        raise DataError(
            f"The model cannot be fitted without the {left_out.sum():,} outcomes that were "
            f"observed at or after an event. {error}"
        ) from error
