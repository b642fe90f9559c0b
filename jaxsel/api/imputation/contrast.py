"""A contrast of completed outcomes, and every way to put limits on it."""

import os
from concurrent.futures import Executor
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.arithmetic import BaseContrast
from jaxsel.api.imputation.analysis import ImputationVariance, wald_options
from jaxsel.api.imputation.shift_calls import ShiftCalls
from jaxsel.api.imputation.state import ImputationState
from jaxsel.api.imputation.together import (
    Formula,
    bootstrap_intervals,
    jackknife_replicates,
    wald_intervals,
)
from jaxsel.api.interval import BootstrapInterval, Interval, WaldInterval, side_by_side
from jaxsel.api.report import Report
from jaxsel.errors import DataError
from jaxsel.inference.estimands.arithmetic import Operator
from jaxsel.inference.estimands.transforms import Transform
from jaxsel.inference.spec import Alternative, BootstrapKind, DegreesOfFreedom


class ImputedContrast(ShiftCalls, BaseContrast):
    """An analysis of covariance of completed outcomes. Get one from `Imputation.compare`."""

    def __init__(self, formula: Formula) -> None:
        self._formula = formula

    def _combined(self, operator: Operator, other: Any, label: str) -> Self:
        own = self._formula
        if not isinstance(other, ImputedContrast) or other._formula.state is not own.state:
            raise DataError(
                "The two contrasts are not of the same fit and imputation, so their covariance is "
                "unknown. Take both from one call of .impute()."
            )
        return type(self)(Formula(label, operator, (own, other._formula)))

    def _transformed(self, transform: Transform, label: str) -> Self:
        return type(self)(Formula(label, transform, (self._formula,)))

    def _by_method(self, method: str, level: float = 0.95, **options: Any) -> Interval:
        return self.wald(level, **wald_options(method, options))

    @property
    def _heading(self) -> str:
        return f"{self._formula.description}\n{self._formula.state.description}"

    @property
    def label(self) -> str:
        """The contrast, in a few words."""
        return self._formula.label

    @property
    def estimate(self) -> float:
        """From conditional means, and so the mean over infinitely many random imputations."""
        return self._formula.estimate

    def wald(
        self,
        level: float = 0.95,
        *,
        cov: ImputationVariance = "jackknife",
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> WaldInterval:
        """The interval from the jackknife's variance or from Rubin's. Its `detail` says which.

        Args:
            level: The confidence level.
            cov: `"jackknife"` leaves out each subject, refits and imputes again; it estimates how
                the estimate varies from trial to trial. `"rubin"` is Rubin's rules over infinitely
                many imputations, which under a reference-based strategy give a larger variance.
                If the fit declares clusters, the jackknife leaves out each cluster, and has t
                limits on one fewer degrees of freedom than there are clusters.
            df: By default the jackknife has normal limits, and Rubin's rules have t limits on
                Barnard and Rubin's degrees of freedom. Or a number, or `"residual"` for those of
                the regression, which suits the jackknife in a small trial.
            null: The value that the p-value tests; 0, by default.
            alternative: As in `Contrast.wald`.

        Returns:
            The interval. If a refit of the jackknife fails, it has no limits and the flag `failed`.

        Raises:
            DataError: If an option is not available.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> effect = imputation.compare("TAU", "BtheB")
            >>> round(effect.wald().se, 1), round(effect.wald(cov="rubin").se, 1)
            (1.8, 2.2)
        """
        return wald_intervals([self._formula], level, cov, df, null, alternative)[0]

    def bootstrap(
        self,
        replicates: int,
        level: float = 0.95,
        *,
        seed: int | None = None,
        executor: Executor | None = None,
        kind: BootstrapKind = "expanded",
        null: float | None = None,
        alternative: Alternative = "two-sided",
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> BootstrapInterval:
        """The bootstrap: subjects are resampled within arms, refitted and imputed again.

        If the fit declares clusters they are resampled, within arms if each lies in one arm.

        Args:
            replicates: How many data sets to refit.
            level: The confidence level.
            seed: Draw i depends only on this and on i.
            executor: A `concurrent.futures.Executor`. By default all local cores are used.
            kind: `"expanded"`, which is the percentile interval widened for a small sample;
                `"percentile"`, `"basic"` or `"bias_corrected"`.
            null: The value that the p-value tests; 0, by default. The p-value is one less the
                level at which a limit meets it, and at least 2 / (replicates + 1).
            alternative: As in `Contrast.wald`.
            checkpoint: A file that keeps finished replicates, to resume or extend the run. It
                serves any shifts.

        Returns:
            The interval, with its draws, Monte Carlo errors and count of failed refits.

        Raises:
            DataError: If the checkpoint is of another analysis.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> interval = imputation.compare("TAU", "BtheB").bootstrap(500, seed=1)
            >>> round(interval.se, 1), interval.failed
            (1.7, 0)
        """
        options: dict[str, Any] = {"null": null, "alternative": alternative, "kind": kind}
        return bootstrap_intervals(
            [self._formula],
            replicates,
            level,
            seed=seed,
            executor=executor,
            checkpoint=checkpoint,
            **options,
        )[0]

    def jackknife(self) -> pd.Series:
        """The estimate without each subject, or without one of those that it stands for.

        Returns:
            By subject, or by cluster if the fit declares clusters; NaN where the refit failed.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> round(float(imputation.compare("TAU", "BtheB").jackknife().min()), 1)
            -3.0
        """
        formula, state = self._formula, self._formula.state
        values, _ = formula.at(formula.analyses, jackknife_replicates(formula.analyses))
        return pd.Series(values, state.units, name="estimate")

    def _intervals(
        self, level: float, replicates: int, seed: int | None, df: Any, null: Any, alternative: Any
    ) -> list[Interval]:
        intervals: list[Interval] = [
            self.wald(level, cov=cov, df=df, null=null, alternative=alternative)
            for cov in get_args(ImputationVariance)
            if cov == "jackknife" or self._formula.state.clusters is None
        ]
        if replicates:
            intervals.append(
                self.bootstrap(replicates, level, seed=seed, null=null, alternative=alternative)
            )
        return intervals

    def to_frame(
        self,
        level: float = 0.95,
        *,
        bootstrap: int = 0,
        seed: int | None = None,
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> pd.DataFrame:
        """The intervals of `summary`, as a tidy frame.

        Args:
            level: The confidence level.
            bootstrap: How many replicates to add a bootstrap interval from.
            seed: For the bootstrap.
            df: As in `wald`.
            null: As in `wald`.
            alternative: As in `Contrast.wald`.

        Returns:
            A row for each interval, with the columns of `Contrast.to_frame`.

        Raises:
            DataError: If an option is not available.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> imputation.compare("TAU", "BtheB").to_frame()["detail"].tolist()
            ['copy reference, jackknife', "copy reference, Rubin's rules, t on 78.8 df"]
        """
        intervals = self._intervals(level, bootstrap, seed, df, null, alternative)
        return pd.concat([each.to_frame() for each in intervals], ignore_index=True)

    def summary(
        self,
        level: float = 0.95,
        *,
        bootstrap: int = 0,
        seed: int | None = None,
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> Report:
        """The estimand in words, both variances' intervals, the counts imputed, and any warnings.

        Args:
            level: The confidence level.
            bootstrap: How many replicates to add a bootstrap interval from.
            seed: For the bootstrap.
            df: As in `wald`.
            null: As in `wald`.
            alternative: As in `Contrast.wald`.

        Returns:
            Text, which a notebook shows as HTML.

        Raises:
            DataError: If an option is not available.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> print(imputation.compare("TAU", "BtheB").summary())
            Difference in mean bdi, with treatment set to BtheB against TAU, at month = 8,
              unadjusted, over all 100 subjects.
            Imputation: copy reference. The reference is treatment = TAU.
            <BLANKLINE>
                                               estimate     SE 95% lower 95% upper null       p
            wald (jackknife)                     -2.587  1.797    -6.109    0.9342    0  0.1499
            wald (Rubin's rules, t on 78.8 df)   -2.587  2.175    -6.917     1.743    0  0.2379
            <BLANKLINE>
            Outcomes at month 8:
            <BLANKLINE>
            treatment subjects observed imputed
            BtheB           52       27      25
            TAU             48       25      23
        """
        state = self._formula.state
        table, remarks, warnings = side_by_side(
            self._intervals(level, bootstrap, seed, df, null, alternative)
        )
        assert isinstance(table, pd.DataFrame)
        # The heading gives the strategy and the shifts once.
        shared = ", ".join([state.assumption, *state.shift_words, ""])
        table = table.rename(index=lambda name: name.replace(shared, "", 1))
        visits = sorted({each.ancova.visit for each in self._formula.analyses})
        counts = [part for visit in visits for part in _counts_at(state, visit)]
        return Report(self._heading, table, remarks, *counts, warnings)


def _counts_at(state: ImputationState, visit: int) -> tuple[str, pd.DataFrame]:
    is_missing = np.isnan(state.imputer.outcome[:, visit])
    counted = {"subjects": np.ones(len(is_missing)), "observed": ~is_missing, "imputed": is_missing}
    caption = f"Outcomes at {state.schedule.visit} {state.schedule.levels[visit]}:"
    return caption, state.count_by_arm(counted)
