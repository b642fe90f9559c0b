"""From the arguments of `Imputation.compare` to a regression, and its limits by each variance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from jaxsel.api.arguments import confidence, number
from jaxsel.api.formatting import t_words
from jaxsel.api.imputation.state import ImputationState
from jaxsel.api.interval import WaldInterval
from jaxsel.errors import DataError, check_choice, warn
from jaxsel.frames.ancova import read_ancova, read_visit
from jaxsel.inference.imputation.ancova import Ancova
from jaxsel.inference.imputation.shifts import Limits, ShiftedEstimate
from jaxsel.inference.imputation.variances import jackknife, rubin
from jaxsel.inference.spec import NullTest
from jaxsel.progress import progress

ImputationVariance: TypeAlias = Literal["jackknife", "rubin"]

_VARIANCE_WORDS = {"jackknife": "jackknife", "rubin": "Rubin's rules"}


@dataclass(frozen=True, eq=False)
class Analysis:
    """One contrast of completed outcomes. `compared` are the positions of its one or two arms."""

    imputation: ImputationState
    ancova: Ancova
    compared: tuple[int, ...]
    label: str
    description: str

    @cached_property
    def terms(self) -> np.ndarray:
        return self.ancova.terms(self.imputation.model.moments)

    def shifted(self, terms: np.ndarray) -> np.ndarray:
        """Terms along a last axis, as estimates at the imputation's own shifts."""
        return terms @ np.r_[1.0, self.imputation.shifts]

    @cached_property
    @progress("Jackknife")
    def replicates(self) -> np.ndarray:
        return self.ancova.leaving_one_out(self.imputation.model.leaving_one_out)

    @cached_property
    def by_jackknife(self) -> ShiftedEstimate:
        return jackknife(self.terms, self.replicates, self.ancova.imputer.weight)

    @cached_property
    def by_rubin(self) -> ShiftedEstimate:
        return rubin(self.imputation.model, self.ancova)

    def jackknife_messages(self) -> dict[str, str]:
        failed = np.isnan(self.replicates).any(axis=1)
        if not failed.any():
            return {}
        return {
            "failed": f"{failed.sum():,} of the jackknife's {len(failed):,} refits failed: those "
            f"without {self.imputation.name_subjects(failed)}. The model or the contrast is not "
            "determined by the other subjects, so the jackknife has no variance. Simplify the "
            'covariance or the formulas, or use cov="rubin".'
        }


def read_analysis(state: ImputationState, arms: Sequence[Any], at: Any, adjust: Any) -> Analysis:
    """The mean in one arm, or that in the second of two less that in the first."""
    if at is not None and not isinstance(at, Mapping | pd.Series):
        raise DataError(f"at must be a dict from column names to values, not {at!r:.60}.")
    compared = tuple(state.arms.find(arm, "The contrast") for arm in arms)
    column, names = state.arms.column, [state.arms.levels[arm] for arm in compared]
    if len(set(compared)) < len(compared):
        raise DataError(f"{column!r} is compared at the same value twice: {names[0]!r}.")
    visit, settings = read_visit(state.sample, {} if at is None else dict(at))
    weight = state.imputer.weight
    basis, sides = read_ancova(state.sample, state.arms, weight, visit, adjust, compared, settings)
    ancova = Ancova(state.imputer, visit, basis, sides[-1] - sum(sides[:-1]))

    shown = {**settings, state.schedule.visit: state.schedule.levels[visit]}
    where = ", ".join(f"{name} = {value}" for name, value in shown.items())
    noun = f"mean {state.sample.outcome_name}"
    if len(compared) == 1:
        label = f"{noun}, at {column} = {names[0]}, {where}"
        what = f"The {label}"
    else:
        label = f"{column}: {names[1]} vs {names[0]}, at {where}"
        setting = f"with {column} set to {names[1]} against {names[0]}"
        what = f"Difference in {noun}, {setting}, at {where}"
    how = "unadjusted" if adjust is None else f"adjusted for {adjust.rpartition('~')[2].strip()}"
    description = f"{what}, {how}, over all {round(ancova.subjects):,} subjects."
    return Analysis(state, ancova, compared, label, description)


@dataclass(frozen=True, eq=False)
class Request:
    """An analysis with the options of its limits, checked."""

    analysis: Analysis
    estimate: ShiftedEstimate
    cov: ImputationVariance
    level: float
    null: float
    messages: dict[str, str]

    @classmethod
    def read(cls, analysis: Analysis, level: Any, cov: Any, df: Any, null: Any) -> "Request":
        check_choice("cov", cov, get_args(ImputationVariance))
        level, null = confidence(level), read_null(null)
        if isinstance(df, str):
            check_choice("df", df, ["residual"])
            df = analysis.ancova.residual_df
        elif df is not None:
            df = math.inf if np.ndim(df) == 0 and df == math.inf else number(df, "df", 0)
        estimate = analysis.by_rubin if cov == "rubin" else analysis.by_jackknife
        own = {} if cov == "rubin" else analysis.jackknife_messages()
        for message in own.values():
            warn(message)
        estimate = estimate if df is None else estimate.with_df(df)
        return cls(analysis, estimate, cov, level, null, analysis.imputation.messages | own)

    @property
    def variance_words(self) -> str:
        return _VARIANCE_WORDS[self.cov]

    def limits(self, shifts: np.ndarray) -> Limits:
        return self.estimate.limits(shifts, self.level, self.null)

    def detail(self, df: float, shift_words: Sequence[str] = ()) -> str:
        words = [self.analysis.imputation.assumption, *shift_words, self.variance_words]
        return ", ".join([*words, t_words(df)] if df < np.inf else words)

    def interval(self) -> WaldInterval:
        state = self.analysis.imputation
        row = Limits(*(each.item() for each in self.limits(state.shifts[None])))._asdict()
        return WaldInterval(
            level=self.level,
            method="wald",
            null=self.null,
            label=self.analysis.label,
            detail=self.detail(row["df"], state.shift_words),
            messages=dict(self.messages),
            _test=partial(NullTest, row.pop("p_value")),
            **row,
        )


def read_null(null: Any) -> float:
    return 0.0 if null is None else number(null, "null")
