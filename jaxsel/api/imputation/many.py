"""Several contrasts of one imputation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.imputation.analysis import Analysis, ImputationVariance, read_analysis, wald_options
from jaxsel.api.imputation.contrast import ImputedContrast
from jaxsel.api.imputation.state import ImputationState
from jaxsel.api.imputation.together import (
    Formula,
    bootstrap_intervals,
    joint_errors,
    wald_intervals,
)
from jaxsel.api.interval import Interval
from jaxsel.api.many.averages import warn_of_unknown_subgroups
from jaxsel.api.many.counts import COUNTS
from jaxsel.api.many.grid import Grid, Setting, crossed, is_list, pairs_of
from jaxsel.api.many.table import ContrastTable, JointTest, Line, simultaneously
from jaxsel.errors import DataError
from jaxsel.inference.hypotheses.joint import JointResult, pooled_df, uncorrelated, wald_statistic
from jaxsel.inference.spec import Alternative, DegreesOfFreedom


def _line(each: Interval, df: float) -> Line:
    numbers = each.estimate, each.se, df, each.lower, each.upper, each.p_value, each.null
    return Line(*numbers, each.detail, each.messages)


@dataclass(frozen=True, repr=False, eq=False)
class ImputedContrasts(ContrastTable[ImputedContrast]):
    """Like `Contrasts`, with an imputation's options. They share their refits."""

    _formulas: list[Formula]

    def _member(self, position: int) -> ImputedContrast:
        return ImputedContrast(self._formulas[position])

    def _by_method(
        self, method: str, level: float = 0.95, simultaneous: bool = False, **options: Any
    ) -> pd.DataFrame:
        null = options.pop("null", None)
        given = wald_options(method, options)
        return self.wald(level, simultaneous=simultaneous, null=null, **given)

    @property
    def estimates(self) -> pd.Series:
        """From conditional means, by label."""
        return pd.Series([each.estimate for each in self._formulas], self.labels, name="estimate")

    @property
    def null(self) -> float:
        """The value of no effect that all share; NaN if there is none."""
        nulls = {each.null for each in self._formulas}
        return nulls.pop() if len(nulls) == 1 else np.nan

    @property
    def cov(self) -> pd.DataFrame:
        """The estimates' covariance, by the jackknife."""
        matrix = joint_errors(self._formulas, "jackknife", None).variance.total
        return pd.DataFrame(matrix, self.labels, self.labels)

    def _lines(
        self,
        level: float,
        simultaneous: bool,
        *,
        cov: Any = "jackknife",
        df: Any = None,
        null: Any = None,
        alternative: Any = "two-sided",
        **unknown: Any,
    ) -> list[Line]:
        for name in unknown:
            raise TypeError(f"An imputation's contrasts have no option {name!r}.")

        def lines_at(own: float) -> list[Line]:
            found = wald_intervals(self._formulas, own, cov, df, null, alternative)
            return [_line(each, each.df) for each in found]

        if not simultaneous:
            return lines_at(level)
        variance = joint_errors(self._formulas, cov, df).variance
        return simultaneously(lines_at, level, variance.total, variance.df, alternative)

    def wald(
        self,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        cov: ImputationVariance = "jackknife",
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> pd.DataFrame:
        """The table of `Contrasts.wald`, with the options of `ImputedContrast.wald`."""
        lines = self._lines(level, simultaneous, cov=cov, df=df, null=null, alternative=alternative)
        return self._table(lines, level)

    def bootstrap(
        self, replicates: int, level: float = 0.95, *, simultaneous: bool = False, **options: Any
    ) -> pd.DataFrame:
        """The table of `Contrasts.bootstrap`, with the options of `ImputedContrast.bootstrap`."""
        extra: dict[str, Any] = {}

        def lines_at(own: float) -> list[Line]:
            found = bootstrap_intervals(self._formulas, replicates, own, **options)
            errors = np.transpose([each.monte_carlo_error for each in found])
            extra["lower_mc_error"], extra["upper_mc_error"] = errors
            extra["failed"], extra["seed"] = [each.failed for each in found], found[0].seed
            is_expanded = options.get("kind", "expanded") == "expanded"
            df = self._formulas[0].analyses[0].ancova.residual_df if is_expanded else np.inf
            return [_line(each, df) for each in found]

        if not simultaneous:
            return self._table(lines_at(level), level, **extra)
        variance = joint_errors(self._formulas, "jackknife", None).variance
        alternative = options.get("alternative") or "two-sided"
        lines = simultaneously(lines_at, level, variance.total, variance.df, alternative)
        return self._table(lines, level, **extra)

    def test(
        self,
        equal: bool | str | Sequence[str] = False,
        *,
        null: Any = None,
        cov: ImputationVariance = "jackknife",
        df: DegreesOfFreedom = None,
    ) -> JointTest:
        """The test of `Contrasts.test`, with the options of `ImputedContrast.wald`."""
        if isinstance(equal, bool | np.bool_) and not equal:
            nulls, hypothesis = self._nulls(null)
            formulas, targets = zip(*map(Formula.untransformed, self._formulas, nulls), strict=True)
            restrictions = np.eye(len(self))
        else:
            restrictions, hypothesis = self._differences(equal, null)
            formulas, targets = tuple(self._formulas), (0.0,) * len(restrictions)
        variance, messages = joint_errors(formulas, cov, df)
        for message in messages.values():
            raise DataError(message)
        gaps = restrictions @ [each.estimate for each in formulas] - targets
        weights, gaps = uncorrelated(restrictions, gaps, variance.total)
        variance = variance.of(weights)
        wald = wald_statistic(gaps, variance.total)
        return JointTest._of(JointResult.of(wald, len(gaps), pooled_df(variance.df)), hypothesis)

    def counts(self) -> pd.DataFrame:
        """The table of `Contrasts.counts`. Outcomes that are not `observed` are imputed."""
        analyses = [
            each.operation for each in self._formulas if isinstance(each.operation, Analysis)
        ]
        if len(analyses) < len(self):
            raise DataError("Counts are for the tables of compare_all and means.")
        found: dict[str, Any] = {}
        for side, prefix in ((-1, ""), (0, "reference_"))[: min(len(a.compared) for a in analyses)]:
            totals = [
                *np.transpose([each.counts(each.compared[side]) for each in analyses]),
                np.nan,
            ]
            found |= {prefix + name: total for name, total in zip(COUNTS, totals, strict=True)}
        return self._frame(found)


def of_arms(
    state: ImputationState, is_compared: bool, reference: Any, by: Any, at: Any, adjust: Any
) -> ImputedContrasts:
    """The arms' means, or their comparisons."""
    column, levels = state.arms.column, state.arms.levels
    grid, settings, formulas = Grid.read(state.sample, by, at, [column]), [], []
    warn_of_unknown_subgroups(state.sample.frame, grid.subgroups)
    sides: list[tuple] = [(level,) for level in levels]
    if is_compared:
        known = None if reference is None else levels[state.arms.find(reference, "reference")]
        sides = pairs_of(levels, known, column)
    for cell in crossed(grid.axes):
        found = read_analysis(state, sides, grid.at(cell), adjust, grid.subgroup(cell))
        for arms, analysis in zip(sides, found, strict=False):
            shown = dict(zip((column, "reference"), arms[::-1], strict=False))
            settings.append(shown | cell if is_compared else cell | shown)
            formulas.append(Formula.of(analysis))
    labels, measure = [each.label for each in formulas], f"mean {state.sample.outcome_name}"
    return ImputedContrasts(labels, column if is_compared else None, measure, settings, formulas)


def of_given(state: ImputationState, contrasts: Any) -> ImputedContrasts:
    given = contrasts.values() if isinstance(contrasts, Mapping) else contrasts
    listed = list(given) if isinstance(contrasts, Mapping) or is_list(given) else [given]
    formulas, settings = list[Formula](), list[Setting]()
    for each in listed:
        if isinstance(each, ImputedContrast):
            formulas.append(each._formula)
            settings.append({})
        elif isinstance(each, ImputedContrasts) and not isinstance(contrasts, Mapping):
            formulas += each._formulas
            settings += each._settings
        else:
            raise DataError(f"{each!r:.60} is not one contrast of this imputation.")
    if not formulas or any(each.state is not state for each in formulas):
        raise DataError("contrasts must be a list or dict of this imputation's own contrasts.")
    names = contrasts if isinstance(contrasts, Mapping) else [each.label for each in formulas]
    return ImputedContrasts(list(map(str, names)), None, "", settings, formulas)
