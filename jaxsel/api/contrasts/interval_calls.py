"""A contrast's calls for each kind of interval."""

import os
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

from jaxsel.api.contrasts.bootstrap import Resample, bootstrap
from jaxsel.api.contrasts.checkpoints import opened, runner, seed_to_resume
from jaxsel.api.contrasts.summary import single_interval
from jaxsel.api.interval import (
    BootstrapInterval,
    Interval,
    PosteriorInterval,
    ProfileInterval,
    WaldInterval,
)
from jaxsel.api.options import Covariates, base_spec, profile_spec, read_null, wald_spec
from jaxsel.api.state import ContrastState
from jaxsel.errors import DataError
from jaxsel.inference.simulation.identities import CalibrationIdentity
from jaxsel.inference.spec import (
    Alternative,
    BootstrapKind,
    Cutoff,
    DegreesOfFreedom,
    IntervalSpec,
    Variance,
)


class IntervalCalls:
    _state: ContrastState

    def _base(self, level: float, null: float | None, alternative: Alternative) -> IntervalSpec:
        is_ratio = self._state.labelled.estimand.is_ratio
        return base_spec(level, read_null(null, is_ratio), alternative)

    def wald(
        self,
        level: float = 0.95,
        *,
        cov: Variance | None = None,
        cluster: Any = None,
        covariates: Covariates | None = None,
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> WaldInterval:
        """The delta-method interval. For a ratio it is formed on the logarithm.

        Args:
            level: The confidence level.
            cov: `"information"` or `"robust"`, the sandwich. The default is the information,
                unless clusters, sampled covariates or sampling weights call for the sandwich.
            cluster: The column of clusters; for `js.fit`, also a label for each unit.
            covariates: `"sampled"` adds the variance that comes from averaging over a sample of
                covariates (Ye, Bannick, Yi and Shao 2023). By default they are `"fixed"`, and in a
                survey that is flagged if it matters, unless you ask for it by name.
            df: By default the variance and the limits are corrected for a small sample. A number
                gives t limits on the large-sample variance, and `np.inf` normal ones. `"residual"`
                rescales the variance as least squares, HC1 and Stata's clustered errors do.
                `js.mmrm` also takes `"satterthwaite"`, and `"kenward_roger"`, its default by REML.
            null: The value that the p-value tests; no effect, by default.
            alternative: `"greater"` for a lower limit alone, and the test that the contrast is
                above `null`; `"less"` for the reverse. All of 1 - `level` is then in one tail.

        Returns:
            The interval, flagged if the likelihood does not bear it out.

        Raises:
            DataError: If options conflict, or the contrast is a ratio that is not positive.

        Examples:
            >>> interval = js.two_binomial((4, 12), (20, 20)).wald()
            >>> round(interval.lower, 3), round(interval.upper, 3)
            (0.123, 0.677)
        """
        fit, base = self._state.fit, self._base(level, null, alternative)
        spec = wald_spec(fit, base, df=df, cov=cov, cluster=cluster, covariates=covariates)
        return single_interval(WaldInterval, self._state, spec)

    def profile(
        self,
        level: float = 0.95,
        *,
        cutoff: Cutoff = None,
        seed: int | None = None,
        replicates: int | None = None,
        executor: Executor | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> ProfileInterval:
        """The profile-likelihood confidence set.

        Args:
            level: The confidence level.
            cutoff: By default it allows for estimated dispersions, and with sparse counts it is
                calibrated in each tail, with no simulation; `detail` says how. Or `"chi2"`; a
                number, which then sets the level; or `"bootstrap"`, which simulates it at each
                value of the contrast, under the constrained fit there.
            seed: For `cutoff="bootstrap"`.
            replicates: For `cutoff="bootstrap"`, at each value; 2,000 by default.
            executor: Where to run them.
            checkpoint: A file that keeps finished replicates, to resume the calibration.
            null: The value that the p-value tests; no effect, by default.
            alternative: As in `wald`.

        Returns:
            The set, with its pieces and a verdict for each end.

        Raises:
            DataError: With sampling weights, if a calibration cannot simulate the model, or if the
                checkpoint is of another analysis.

        Examples:
            >>> interval = js.two_binomial((0, 5), (20, 20), "ratio").profile(cutoff="chi2")
            >>> round(interval.lower, 2), interval.upper, interval.ends
            (2.32, inf, ('crossing', 'boundary'))
        """
        state, base = self._state, self._base(level, null, alternative)
        if checkpoint is not None and not (isinstance(cutoff, str) and cutoff == "bootstrap"):
            raise DataError('checkpoint needs cutoff="bootstrap": no other profile simulates.')
        with opened(checkpoint) as store:
            seed = seed_to_resume(store, seed)
            spec = profile_spec(
                state.fit, base, cutoff=cutoff, seed=seed, replicates=replicates, executor=executor
            )
            if spec.simulation is not None:
                identity = partial(CalibrationIdentity, [state.estimates], seed=seed)
                run = runner(store, state.fit, identity, executor)
                spec = replace(spec, simulation=replace(spec.simulation, run=run))
            return single_interval(ProfileInterval, state, spec)

    def score(
        self,
        level: float = 0.95,
        *,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> Interval:
        """The Miettinen–Nurminen score interval for a difference, ratio or odds ratio of two risks.

        Args:
            level: The confidence level.
            null: The value that the p-value tests; no effect, by default.
            alternative: As in `wald`.

        Returns:
            The interval, with the p-value of the same score test.

        Raises:
            DataError: Unless the contrast compares two risks with no covariate, as those of
                `js.two_binomial` do; or with sampling weights.

        Examples:
            >>> interval = js.two_binomial((48, 56), (80, 70)).score()
            >>> round(interval.lower, 4), round(interval.upper, 4)
            (0.0528, 0.3382)
        """
        spec = replace(self._base(level, null, alternative), method="score")
        return single_interval(Interval, self._state, spec)

    def bootstrap(
        self,
        replicates: int,
        level: float = 0.95,
        *,
        seed: int | None = None,
        executor: Executor | None = None,
        kind: BootstrapKind | None = None,
        resample: Resample | None = None,
        cluster: Any = None,
        covariates: Covariates | None = None,
        parameters: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> BootstrapInterval:
        """The bootstrap: by default, outcomes and responses are simulated from the fit.

        Args:
            replicates: How many data sets to refit.
            level: The confidence level.
            seed: Draw i depends only on this and on i.
            executor: A `concurrent.futures.Executor`. By default all local cores are used.
            kind: `"expanded"`, the default, which is the percentile interval widened for a small
                sample; `"percentile"`, `"basic"`, `"bias_corrected"` or `"studentised"`.
            resample: `"subjects"` or `"clusters"`, to resample in place of simulating.
            cluster: The column of clusters to resample.
            covariates: `"fixed"` averages resampled means over the original rows.
            parameters: Whether to keep each replicate's parameters.
            checkpoint: A file that keeps finished replicates, to resume or extend the run.
            null: A value to test. The p-value is one less the level at which a limit meets it.
            alternative: As in `wald`. A one-sided interval tests no effect, by default.

        Returns:
            The interval, with its draws and Monte Carlo errors.

        Raises:
            DataError: If the model cannot be simulated, or the checkpoint is of another analysis.

        Examples:
            >>> interval = js.two_binomial((4, 12), (20, 20)).bootstrap(1000, seed=1)
            >>> round(interval.se, 2), interval.failed
            (0.14, 0)
        """
        [interval] = bootstrap(
            [self._state],
            replicates,
            level,
            seed=seed,
            executor=executor,
            kind=kind,
            resample=resample,
            cluster=cluster,
            covariates=covariates,
            parameters=parameters,
            checkpoint=checkpoint,
            null=null,
            alternative=alternative,
        )
        return interval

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

        Returns:
            The equal-tailed interval, with its draws and the checks on its chains.

        Raises:
            DataError: If a prior is not of one estimated number, or with sampling weights.

        Examples:
            >>> from numpyro.distributions import Beta
            >>> priors = {"p0": Beta(1, 1), "p1": Beta(1, 1)}
            >>> round(js.two_binomial((4, 12), (20, 20)).posterior(priors, seed=1).estimate, 1)
            0.4
        """
        from jaxsel.api.contrasts.posterior import posterior_interval

        return posterior_interval(self._state, prior, level, chains, draws, warmup, seed)
