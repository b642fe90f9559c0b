"""A contrast of a fit, and every way to put limits on it."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api import profile, resampling
from jaxsel.api.coverage import coverage_study
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.influence import influence
from jaxsel.api.interval import (
    BootstrapInterval,
    Interval,
    PosteriorInterval,
    ProfileInterval,
    WaldInterval,
    side_by_side,
)
from jaxsel.api.profile import ConstrainedFit
from jaxsel.api.report import Report, digits, rivals_table
from jaxsel.api.sensitivity import Sensitivity, arm_column
from jaxsel.api.tipping import Tipping, TippingPoint
from jaxsel.api.wald import wald_interval
from jaxsel.inference import peaks
from jaxsel.inference.coverage import METHODS
from jaxsel.numerics.drivers import take


class Contrast:
    """A function of a fit's parameters. Get one from `Fit.compare`, `Fit.contrast` or their kin."""

    def __init__(self, fitted: Fitted, target: Target) -> None:
        self._fitted, self._target = fitted, target
        fitted.region(target)

    def _brief(self) -> Report:
        return Report(f"{self._target.description}\nEstimate: {digits(self.estimate)}")

    def __repr__(self) -> str:
        return str(self._brief())

    def _repr_html_(self) -> str:
        return self._brief()._repr_html_()

    @property
    def label(self) -> str:
        """The contrast, in a few words."""
        return self._target.label

    @property
    def estimate(self) -> float:
        """The contrast at the maximum. It is infinite if it runs off with the parameters."""
        return float(self._target.estimand.natural(self._fitted.centre(self._target)))

    @property
    def gradient(self) -> pd.Series:
        """The contrast's gradient in all the parameters."""
        fitted = self._fitted
        slopes = self._target.estimand.parameter_gradient(fitted.model, fitted.estimate.point)
        return pd.Series(slopes, fitted.model.parameters.names, name="gradient")

    def wald(
        self,
        level: float = 0.95,
        *,
        cov: str | None = None,
        cluster: Any = None,
        covariates: str = "fixed",
        df: float | str | None = None,
        null: float | None = None,
    ) -> WaldInterval:
        """The delta-method interval. For a ratio it is formed on the logarithm.

        Args:
            level: The confidence level.
            cov: `"information"` or `"robust"`, the HC0 sandwich. The default is the information,
                unless clusters, sampled covariates or sampling weights call for the sandwich.
            cluster: The column of clusters; for `js.fit`, also a label for each unit.
            covariates: `"sampled"` adds the variance that comes from averaging over a sample of
                covariates (Ye, Bannick, Yi and Shao 2023).
            df: Degrees of freedom for t limits. `"residual"` also rescales the variance, as
                least squares, HC1 and Stata's clustered errors do.
            null: The value that the p-value tests; no effect, by default.
        """
        return wald_interval(self._fitted, self._target, level, cov, cluster, covariates, df, null)

    def profile(
        self,
        level: float = 0.95,
        *,
        cutoff: str | float = "chi2",
        seed: int | None = None,
        replicates: int | None = None,
        executor: Executor | None = None,
        null: float | None = None,
    ) -> ProfileInterval:
        """The profile-likelihood confidence set.

        Args:
            level: The confidence level.
            cutoff: `"chi2"`; a number, which then sets the level; or `"bootstrap"`, which
                calibrates it at each value of the contrast, under the constrained fit there.
            seed: For the calibration.
            replicates: For the calibration, at each value; 2,000 by default.
            executor: Where to run the calibration.
            null: The value that the p-value tests; no effect, by default.
        """
        return profile.profile_interval(
            self._fitted, self._target, level, cutoff, seed, replicates, executor, null
        )

    def bootstrap(
        self,
        replicates: int,
        level: float = 0.95,
        *,
        seed: int | None = None,
        executor: Executor | None = None,
        kind: str = "percentile",
        resample: str | None = None,
        cluster: Any = None,
        parameters: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> BootstrapInterval:
        """The bootstrap: by default, outcomes and responses are simulated from the fit.

        Args:
            replicates: How many data sets to refit.
            level: The confidence level.
            seed: Draw i depends only on this and on i.
            executor: A `concurrent.futures.Executor`. By default all local cores are used.
            kind: `"percentile"`, `"basic"`, `"bias_corrected"` or `"studentised"`.
            resample: `"subjects"` or `"clusters"`, to resample in place of simulating.
            cluster: The column of clusters to resample.
            parameters: Whether to keep each replicate's parameters.
            checkpoint: A file that keeps finished replicates, to resume or extend the run.
        """
        return resampling.bootstrap(
            self._fitted,
            [self._target],
            replicates,
            level,
            seed=seed,
            executor=executor,
            kind=kind,
            resample=resample,
            cluster=cluster,
            parameters=parameters,
            checkpoint=checkpoint,
        )[0]

    def lr(self, d: Any) -> Any:
        """The likelihood-ratio statistic at a number or an array; `inf` where out of reach."""
        return profile.statistic(self._fitted, self._target, d)

    def at(self, d: float) -> ConstrainedFit:
        """The maximum with the contrast held at `d`."""
        return profile.constrained_fit(self._fitted, self._target, d)

    def curve(self, values: Any = None) -> pd.DataFrame:
        """The profile, with columns `value`, `lr` and `loglik`; by default across the 99.5% set."""
        values = profile.default_values(self._fitted, self._target) if values is None else values
        statistics, top = (
            np.ravel(self.lr(values)),
            self._fitted.estimate.loglik + self._fitted.model.constant,
        )
        return pd.DataFrame(
            {"value": np.ravel(values), "lr": statistics, "loglik": top - statistics / 2}
        )

    def maxima(self) -> pd.DataFrame:
        """The contrast at the fit and at each rival maximum, with their log-likelihoods."""
        found, estimand = self._fitted.estimate, self._target.estimand
        table, points = self._fitted.maxima()
        jets = estimand.jets(points)
        values = [
            peaks.limit_of(top, take(jets, k)) for k, top in enumerate([found.top, *found.rivals])
        ]
        return table.assign(estimate=estimand.natural(np.array(values)))

    def influence(self) -> pd.Series:
        """By row or subject, about how much the estimate falls without one such subject."""
        return influence(self._fitted, self._target)

    def sensitivity(
        self, delta: Any = None, *, shift: Any = None, method: str = "wald", level: float = 0.95
    ) -> pd.DataFrame:
        """Refit at fixed departures from missing at random, in one batch.

        Args:
            delta: A list of slopes (for `heckman`, of ρ), or a dict of lists by level for their
                full grid. By default, a range out to strong selection.
            shift: The same in outcome units: how much the mean of the missing differs from what
                missing at random implies.
            method: `"wald"` or `"profile"` limits.
            level: The confidence level.

        Returns:
            A row for each refit, with its slopes, estimate, limits, shifts and flags.
        """
        return Sensitivity(self._fitted, self._target, method, level).grid(delta, shift)

    def tipping_point(
        self,
        group: Any = None,
        *,
        null: float | None = None,
        method: str = "wald",
        level: float = 0.95,
    ) -> TippingPoint:
        """The slope nearest to missing at random at which a limit equals `null`.

        Args:
            group: With `by`, the level whose slope moves; the others stay as in the fit.
            null: No effect, by default.
            method: `"wald"` or `"profile"` limits.
            level: The confidence level.
        """
        return Tipping(self._fitted, self._target, method, level).tipping_point(group, null)

    def tipping_curve(
        self,
        group: Any = None,
        others: Any = None,
        *,
        null: float | None = None,
        method: str = "wald",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The tipping point of one arm at each of several slopes in the other.

        The curve follows one limit: that which is nearer to `null` at missing at random.

        Args:
            group: The arm whose slope is solved for; by default the second.
            others: The slopes of the other arm.
            null: No effect, by default.
            method: `"wald"` or `"profile"` limits.
            level: The confidence level.
        """
        return Tipping(self._fitted, self._target, method, level).tipping_curve(group, others, null)

    def local_sensitivity(self) -> pd.Series:
        """The derivative of the estimate in each δ, or in ρ, at missing at random."""
        return Sensitivity(self._fitted, self._target).local()

    def posterior(
        self,
        prior: Any,
        level: float = 0.95,
        *,
        chains: int = 4,
        draws: int = 1000,
        warmup: int = 500,
        seed: int | None = None,
    ) -> PosteriorInterval:
        """The posterior of the contrast, by NUTS on the same likelihood.

        Args:
            prior: A numpyro distribution for δ or ρ, or a dict of them by parameter name. Other
                parameters are flat on their unconstrained scale. A prior frees a fixed δ or ρ.
            level: The probability inside the interval.
            chains: How many chains.
            draws: Draws kept from each.
            warmup: Draws spent on tuning each.
            seed: Repeats the draws.
        """
        from jaxsel.api.posterior import posterior_interval

        return posterior_interval(
            self._fitted, self._target, prior, level, chains, draws, warmup, seed
        )

    def coverage(
        self,
        trials: int = 1000,
        level: float = 0.95,
        *,
        methods: Sequence[str] = METHODS,
        params: Mapping[str, float] | None = None,
        replicates: int = 199,
        null: float | None = None,
        seed: int | None = None,
        executor: Executor | None = None,
    ) -> pd.DataFrame:
        """How often each interval covers in studies like this one.

        Args:
            trials: How many studies to simulate, with this one's covariates.
            level: The confidence level.
            methods: Any of `"wald"`, `"profile"` and `"bootstrap"`.
            params: True values to use in place of the fit's. A fixed δ may differ here from the
                one that the analysis assumes.
            replicates: Of each trial's bootstrap.
            null: The value whose exclusion counts as power; no effect, by default.
            seed: Repeats the study.
            executor: Where to run it.

        Returns:
            A row for each method, and one for the Wald intervals that carry no flag: coverage,
            width, bias, power and failures, each with its Monte Carlo error.
        """
        return coverage_study(
            self._fitted,
            self._target,
            trials,
            level,
            methods,
            params,
            replicates,
            null,
            seed,
            executor,
        )

    def _standard_intervals(
        self, level: float, replicates: int, seed: int | None
    ) -> list[Interval]:
        is_sampled, estimand = self._fitted.study.is_sampled, self._target.estimand
        # The profile goes first, since it may correct the fit.
        intervals: list[Interval] = [] if is_sampled else [self.profile(level)]
        if not estimand.is_ratio or estimand.is_log or self.estimate > 0:
            intervals.insert(0, self.wald(level))
        if replicates:
            intervals.append(
                self.bootstrap(
                    replicates, level, seed=seed, resample="subjects" if is_sampled else None
                )
            )
        return intervals

    def to_frame(
        self, level: float = 0.95, *, bootstrap: int = 0, seed: int | None = None
    ) -> pd.DataFrame:
        """A tidy row for each interval of `summary`."""
        return pd.concat(
            [each.to_frame() for each in self._standard_intervals(level, bootstrap, seed)],
            ignore_index=True,
        )

    def summary(
        self, level: float = 0.95, *, bootstrap: int = 0, seed: int | None = None
    ) -> Report:
        """The estimand in words, its intervals, the counts of missing outcomes, and any warnings.

        Args:
            level: The confidence level.
            bootstrap: How many replicates to add a bootstrap interval from.
            seed: For the bootstrap.
        """
        fitted, target = self._fitted, self._target
        table, remarks, warnings = side_by_side(self._standard_intervals(level, bootstrap, seed))
        counts = (
            ""
            if fitted.study.y is None
            else fitted.study.missing_counts(arm_column(fitted, target), target.at)
        )
        rivals = rivals_table(self.maxima())
        return Report(
            f"{target.description}\n{fitted.assumption()}".strip(),
            table,
            remarks,
            counts,
            rivals,
            warnings,
        )
