"""From the arguments of `Imputation.compare` to a regression, and its limits by each variance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from jaxsel.api.arguments import by_column, degrees_of_freedom
from jaxsel.api.contrasts.formatting import t_words
from jaxsel.api.fits.average_words import pattern
from jaxsel.api.imputation.state import ImputationState
from jaxsel.api.many.averages import has_values
from jaxsel.api.options import base_spec, read_null, split_options
from jaxsel.errors import DataError, check_choice, examples, warn
from jaxsel.frames.longitudinal.ancova import read_ancova, read_visit
from jaxsel.frames.longitudinal.arms import visit_table
from jaxsel.inference.hypotheses.one_sided import one_sided_p_value, two_sided_level
from jaxsel.inference.imputation.ancova import Ancova
from jaxsel.inference.imputation.shifts import Limits, ShiftedEstimate
from jaxsel.inference.imputation.variances import jackknife, rubin
from jaxsel.inference.spec import Alternative
from jaxsel.progress import progress

ImputationVariance: TypeAlias = Literal["jackknife", "rubin"]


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
        if (clusters := self.imputation.clusters) is not None:
            return clusters.leaving_one_out(self.ancova)
        return self.ancova.leaving_one_out(self.imputation.model.leaving_one_out)

    @cached_property
    def by_jackknife(self) -> ShiftedEstimate:
        state = self.imputation
        found = jackknife(self.terms, self.replicates, state.unit_weights)
        return found.with_df(state.jackknife_df)

    @cached_property
    def by_rubin(self) -> ShiftedEstimate:
        self.imputation.require_independence("Rubin's rules")
        return rubin(self.imputation.model, self.ancova)

    def counts(self, arm: int) -> tuple[int, int]:
        """The subjects of one arm that the contrast is over, and how many of them are observed."""
        imputer = self.ancova.imputer
        weight = imputer.weight * self.ancova.members * (imputer.arm == arm)
        return round(weight.sum()), round(weight @ ~np.isnan(imputer.outcome[:, self.ancova.visit]))

    def jackknife_messages(self) -> dict[str, str]:
        failed = np.isnan(self.replicates).any(axis=1)
        if not failed.any():
            return {}
        units = self.imputation.units
        return {
            "failed": f"{failed.sum():,} of the jackknife's {len(failed):,} refits failed: those "
            f"without {units.name} {examples(units[failed])}. The model or the contrast is not "
            "determined by the other subjects, so the jackknife has no variance. Simplify the "
            "covariance or the "
            + ("formulas." if self.imputation.clusters else 'formulas, or use cov="rubin".')
        }


def _words(state: ImputationState, compared: tuple[int, ...], where: str) -> tuple[str, str]:
    column, names = state.arms.column, [state.arms.levels[arm] for arm in compared]
    if len(set(compared)) < len(compared):
        raise DataError(f"{column!r} is compared at the same value twice: {names[0]!r}.")
    noun = f"mean {state.sample.outcome_name}"
    if len(compared) == 1:
        label = f"{noun}, at {column} = {names[0]}, {where}"
        return label, f"The {label}"
    setting = f"with {column} set to {names[1]} against {names[0]}"
    return (
        f"{column}: {names[1]} vs {names[0]}, at {where}",
        f"Difference in {noun}, {setting}, at {where}",
    )


def read_analysis(
    state: ImputationState,
    contrasts: Sequence[Sequence[Any]],
    at: Any,
    adjust: Any,
    subgroup: Mapping[str, Any] | None = None,
) -> list[Analysis]:
    """From one regression, the mean in each one arm, or that in the second of two less the first's.

    There are none for a subgroup without a subject.
    """
    each_compared = [
        tuple(state.arms.find(arm, "The contrast") for arm in arms) for arms in contrasts
    ]
    visit, settings = read_visit(state.sample, by_column(at))
    members = has_values(visit_table(state.sample, state.arms, visit), subgroup or {}).astype(float)
    weight, used = state.imputer.weight, sorted({arm for arms in each_compared for arm in arms})
    basis, sides = read_ancova(state.sample, state.arms, weight, visit, adjust, used, settings)
    where = pattern({**settings, state.schedule.visit: state.schedule.levels[visit]})
    how = "unadjusted" if adjust is None else f"adjusted for {adjust.rpartition('~')[2].strip()}"
    count, among = round(weight @ members), pattern(subgroup or {})
    whom = f"the {count:,} subjects with {among}" if subgroup else f"all {count:,} subjects"

    def analysis(compared: tuple[int, ...]) -> Analysis:
        label, what = _words(state, compared, where)
        *first, last = (sides[used.index(arm)] for arm in compared)
        ancova = Ancova(
            state.imputer, visit, basis, (last - sum(first)) * members[:, None], members
        )
        label += f", among {among}" if subgroup else ""
        return Analysis(state, ancova, compared, label, f"{what}, {how}, over {whom}.")

    return list(map(analysis, each_compared)) if count else []


def wald_options(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a table or a plot, which offers more than an imputation has."""
    given, cutoff = split_options(options)
    if method != "wald" or cutoff is not None or given.keys() - {"cov", "df"}:
        raise DataError(
            "An imputation has only Wald limits, with cov, df and alternative. To mix methods, "
            "pass intervals."
        )
    return given | {"alternative": options.get("alternative")}


def read_df(df: Any, analysis: Analysis) -> float | None:
    if isinstance(df, str):
        check_choice("df", df, ["residual"])
        return min(analysis.ancova.residual_df, analysis.imputation.jackknife_df)
    return None if df is None else degrees_of_freedom(df)


@dataclass(frozen=True, eq=False)
class Request:
    """An analysis whose shifts are to vary, with the options of its limits, checked."""

    analysis: Analysis
    estimate: ShiftedEstimate
    cov: ImputationVariance
    level: float
    null: float
    messages: dict[str, str]
    alternative: Alternative

    @classmethod
    def read(
        cls, analysis: Analysis, level: Any, cov: Any, df: Any, null: Any, alternative: Any = None
    ) -> "Request":
        check_choice("cov", cov, get_args(ImputationVariance))
        null, df = read_null(null, is_ratio=False) or 0.0, read_df(df, analysis)
        spec = base_spec(level, null, alternative)
        estimate = analysis.by_rubin if cov == "rubin" else analysis.by_jackknife
        own = {} if cov == "rubin" else analysis.jackknife_messages()
        for message in own.values():
            warn(message)
        estimate = estimate if df is None else estimate.with_df(df)
        messages = analysis.imputation.messages | own
        return cls(analysis, estimate, cov, spec.level, null, messages, spec.alternative)

    @property
    def two_sided_level(self) -> float:
        return two_sided_level(self.level, self.alternative)

    @property
    def variance_words(self) -> str:
        return self.analysis.imputation.variance_words(self.cov)

    def limits(self, shifts: np.ndarray) -> Limits:
        limits = self.estimate.limits(shifts, self.two_sided_level, self.null)
        if self.alternative == "two-sided":
            return limits
        p_value = one_sided_p_value(limits.p_value, limits.estimate - self.null, self.alternative)
        edge = np.full(len(shifts), np.inf)
        opened = {"upper": edge} if self.alternative == "greater" else {"lower": -edge}
        return limits._replace(p_value=p_value, **opened)

    def detail(self, df: float) -> str:
        words = [self.analysis.imputation.assumption, self.variance_words]
        words += [t_words(df)] if df < np.inf else []
        return ", ".join(words + ["one-sided"] * (self.alternative != "two-sided"))
