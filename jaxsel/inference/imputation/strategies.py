"""The distribution that each strategy gives a subject's outcomes, and its conditional moments.

Block 1 is the visits before a subject's event, and block 2 the rest (Carpenter, Roger and Kenward
2013). Every strategy's mean is linear in the coefficients, so a strategy changes the design.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from jaxsel.models.repeated.gls import Moments

Strategy: TypeAlias = Literal[
    "missing_at_random",
    "jump_to_reference",
    "copy_reference",
    "copy_increments",
    "last_mean_carried_forward",
]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
NEED_REFERENCE: tuple[Strategy, ...] = ("jump_to_reference", "copy_reference", "copy_increments")


class Covariates(NamedTuple):
    """What decides each subject's mean and covariance."""

    design: np.ndarray  # (subjects, visits, columns)
    group: np.ndarray  # which covariance matrix


class Events(NamedTuple):
    """By subject. `first` is the first visit of block 2, or the number of visits if it is empty."""

    first: np.ndarray
    strategy: np.ndarray

    @classmethod
    def at_dropout(cls, outcome: np.ndarray, strategy: Strategy) -> "Events":
        is_seen_later = np.logical_or.accumulate(~np.isnan(outcome[:, ::-1]), axis=1)
        return cls(is_seen_later.sum(axis=1), np.full(len(outcome), STRATEGIES.index(strategy)))

    def follows(self, *strategies: Strategy) -> np.ndarray:
        return np.isin(self.strategy, [STRATEGIES.index(each) for each in strategies])

    def block_2(self, visits: int) -> np.ndarray:
        return np.arange(visits) >= self.first[:, None]

    def left_out(self, outcome: np.ndarray) -> np.ndarray:
        """The observed outcomes that the imputation model must not learn from."""
        is_affected = self.block_2(outcome.shape[1]) & ~self.follows("missing_at_random")[:, None]
        return is_affected & ~np.isnan(outcome)


def _strategy_design(own: np.ndarray, reference: np.ndarray, events: Events) -> np.ndarray:
    subjects, visits, _ = own.shape
    last = np.arange(subjects), events.first - 1
    lead = np.where((events.first > 0)[:, None], own[last] - reference[last], 0.0)
    block_2, design = events.block_2(visits), own.copy()
    changes: dict[Strategy, tuple[np.ndarray, np.ndarray]] = {
        "jump_to_reference": (block_2, reference),
        "copy_reference": (block_2[:, -1:], reference),
        "copy_increments": (block_2, reference + lead[:, None]),
        "last_mean_carried_forward": (block_2, own[last][:, None]),
    }
    for strategy, (where, rows) in changes.items():
        np.copyto(design, rows, where=(where & events.follows(strategy)[:, None])[..., None])
    return design


def _switches(own: np.ndarray, reference: np.ndarray, events: Events, visits: int) -> np.ndarray:
    """Rows of `Pattern.switch`. Those that give the same covariance are made equal."""
    at = np.where(events.follows(*NEED_REFERENCE), events.first, visits)
    at[events.follows("copy_reference") & (at < visits)] = 0
    before, after = np.where(at == 0, reference, own), np.where(at == visits, own, reference)
    return np.column_stack([before, after, np.where(before == after, visits, at)])


def _switched(covariances: np.ndarray, before: int, after: int, at: int) -> np.ndarray:
    """Block 1 has one group's covariance, and block 2 given block 1 has the other's."""
    own, reference = covariances[:, before], covariances[:, after]
    if before == after:
        return own
    slopes = np.linalg.solve(reference[:, :at, :at], reference[:, :at, at:])
    joined = own.copy()
    joined[:, :at, at:] = own[:, :at, :at] @ slopes
    joined[:, at:, :at] = joined[:, :at, at:].mT
    excess = reference[:, :at, :at] - own[:, :at, :at]
    joined[:, at:, at:] = reference[:, at:, at:] - slopes.mT @ excess @ slopes
    return joined


@dataclass(frozen=True, eq=False)
class Pattern:
    """Subjects who are seen at the same visits, and whose outcomes have the same covariance.

    Attributes:
        switch: The covariance group of block 1, that of block 2, and the visit where it begins.
        outcome: As (subjects, visits seen).
        design: As (subjects, visits, columns), under each subject's strategy.
    """

    subjects: np.ndarray
    is_seen: np.ndarray
    switch: tuple[int, ...]
    outcome: np.ndarray
    design: np.ndarray

    def regression(self, moments: Moments, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the `wanted` visits on those seen: the slopes, and the residual covariance."""
        covariance, seen = _switched(moments.covariances, *self.switch), self.is_seen.nonzero()[0]
        cross = covariance[:, seen[:, None], wanted]
        slopes = np.linalg.solve(covariance[:, seen[:, None], seen], cross)
        return slopes, covariance[:, wanted[:, None], wanted] - cross.mT @ slopes

    def conditional_means(
        self, means: np.ndarray, outcome: np.ndarray, slopes: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """From marginal `means` as (batch, subjects, visits)."""
        return means[..., wanted] + (outcome - means[..., self.is_seen]) @ slopes

    def conditional(self, moments: Moments, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means as (batch, subjects, wanted), and the covariance that they share."""
        slopes, covariance = self.regression(moments, wanted)
        means = np.tensordot(moments.beta, self.design, (1, 2))
        return self.conditional_means(means, self.outcome, slopes, wanted), covariance


@dataclass(frozen=True, eq=False)
class Imputer:
    """A trial's outcomes, and how each of those that are missing is imputed.

    Attributes:
        outcome: As (subjects, visits), with NaN where it is missing.
        weight: How many subjects each stands for.
        arm: Codes from zero.
    """

    outcome: np.ndarray
    weight: np.ndarray
    arm: np.ndarray
    events: Events
    patterns: tuple[Pattern, ...]

    @classmethod
    def of(
        cls,
        outcome: np.ndarray,
        weight: np.ndarray,
        arm: np.ndarray,
        events: Events,
        own: Covariates,
        reference: Covariates,
    ) -> "Imputer":
        is_seen = ~np.isnan(outcome)
        design = _strategy_design(own.design, reference.design, events)
        switches = _switches(own.group, reference.group, events, outcome.shape[1])
        incomplete = np.flatnonzero(~is_seen.all(axis=1))
        alike: dict[tuple[int, ...], list[int]] = {}
        keys = np.hstack([switches, is_seen])[incomplete].tolist()
        for subject, key in zip(incomplete.tolist(), keys, strict=True):
            alike.setdefault(tuple(key), []).append(subject)
        patterns = []
        for rows in map(np.array, alike.values()):
            seen, switch = is_seen[rows[0]], tuple(switches[rows[0]].tolist())
            patterns.append(Pattern(rows, seen, switch, outcome[rows][:, seen], design[rows]))
        return cls(outcome, weight, arm, events, tuple(patterns))

    @property
    def arms(self) -> int:
        return int(self.arm.max()) + 1

    @cached_property
    def is_shifted(self) -> np.ndarray:
        """The outcomes that a shift moves: those imputed in block 2."""
        return np.isnan(self.outcome) & self.events.block_2(self.outcome.shape[1])

    def shifted_by_arm(self, visit: int) -> np.ndarray:
        """What a unit shift in each arm adds to each outcome, as (subjects, arms)."""
        return np.eye(self.arms)[self.arm] * self.is_shifted[:, [visit]]

    def missing_at(self, visit: int) -> Iterator[Pattern]:
        return (pattern for pattern in self.patterns if not pattern.is_seen[visit])

    def at_visit(self, moments: Moments, visit: int) -> tuple[np.ndarray, np.ndarray]:
        """Conditional means and variances as (batch, subjects), before any shift."""
        means = np.tile(self.outcome[:, visit], (len(moments.beta), 1))
        variances = np.zeros_like(means)
        for pattern in self.missing_at(visit):
            mean, covariance = pattern.conditional(moments, np.array([visit]))
            means[:, pattern.subjects] = mean[..., 0]
            variances[:, pattern.subjects] = covariance[:, 0]
        return means, variances

    def completed(self, moments: Moments, shifts: np.ndarray) -> np.ndarray:
        """The outcomes at the first of `moments`, with conditional means for those missing."""
        visits = range(self.outcome.shape[1])
        means = np.column_stack([self.at_visit(moments, visit)[0][0] for visit in visits])
        return means + self.is_shifted * shifts[self.arm, None]
