"""The three kinds of interval, for a table of contrasts of one fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.bootstrap import bootstrap_results
from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.contrasts.formatting import detail
from jaxsel.api.many.table import ContrastTable, Line, simultaneously
from jaxsel.api.options import Covariates, read_null, read_specs
from jaxsel.api.state import ContrastState, FitState
from jaxsel.errors import DataError, warn
from jaxsel.inference.fits import Estimates
from jaxsel.inference.spec import (
    Alternative,
    Cutoff,
    DegreesOfFreedom,
    IntervalResult,
    IntervalSpec,
    Variance,
)
from jaxsel.inference.variances.covariance import natural_errors
from jaxsel.inference.wald import has_wald_interval

# A warning names this many of the rows that it is about.
_MOST_NAMED = 3


@dataclass(frozen=True, repr=False, eq=False)
class TableIntervals(ContrastTable[Contrast]):
    _states: list[ContrastState]

    def _by_method(
        self, method: str, level: float = 0.95, simultaneous: bool = False, **options: Any
    ) -> pd.DataFrame:
        self._spec(method, level, **options)  # This refuses an option that does not suit.
        call: Any = self.wald if method == "wald" else self.profile
        given = {name: value for name, value in options.items() if value is not None}
        return call(level, simultaneous=simultaneous, **given)

    @property
    def _fit(self) -> FitState:
        return self._states[0].fit

    def _estimates(self) -> list[Estimates]:
        return [each.estimates for each in self._states]

    def _spec(self, method: str, level: float, null: Any = None, **options: Any) -> IntervalSpec:
        is_ratio = any(each.labelled.estimand.is_ratio for each in self._states)
        calibration = {
            name: options.pop(name) for name in ("seed", "replicates") if name in options
        }
        null = read_null(null, is_ratio)
        return read_specs(self._fit, [method], level, null, options, **calibration)[0]

    def _as_lines(self, results: Sequence[IntervalResult], spec: IntervalSpec) -> list[Line]:
        by_message: dict[str, list[str]] = {}
        for label, result in zip(self.labels, results, strict=True):
            for message in result.messages.values():
                by_message.setdefault(message, []).append(label)
        for message, labels in by_message.items():
            more = f"; and {len(labels) - _MOST_NAMED} more" * (len(labels) > _MOST_NAMED)
            warn(f"{message} This concerns {'; '.join(labels[:_MOST_NAMED])}{more}.")
        return [
            Line(
                each.estimate,
                each.se,
                each.reference.df,
                each.lower,
                each.upper,
                each.test().p_value,
                each.null,
                detail(each, spec, self._fit.model),
                each.all_messages,
            )
            for each in results
        ]

    def _limits(
        self, spec: IntervalSpec, of_errors: IntervalSpec, simultaneous: bool
    ) -> list[Line]:
        def lines_at(level: float) -> list[Line]:
            own = replace(spec, level=level)
            [results] = self._fit.intervals(self._estimates, [own], test_now=True)
            return self._as_lines(results, own)

        if not simultaneous:
            return lines_at(spec.level)
        covariance, df, _ = natural_errors(self._estimates(), of_errors)
        return simultaneously(lines_at, spec.level, covariance, df, spec.alternative)

    def _lines(self, level: float, simultaneous: bool, **options: Any) -> list[Line]:
        spec = self._spec("wald", level, **options)
        for label, estimates in zip(self.labels, self._estimates(), strict=True):
            if not has_wald_interval(estimates):
                raise DataError(
                    f"{label} is {estimates.natural():.4g}, and the Wald interval of a ratio is "
                    'formed on its logarithm. Use .profile(), or scale="difference".'
                )
        return self._limits(spec, spec, simultaneous)

    def wald(
        self,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        cov: Variance | None = None,
        cluster: Any = None,
        covariates: Covariates | None = None,
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> pd.DataFrame:
        """A table of delta-method intervals, each as `Contrast.wald` gives it.

        Args:
            level: The confidence level.
            simultaneous: Whether all the limits hold together, and the p-values are adjusted to
                match, by single-step max-t. Dunnett's and Tukey's methods are special cases.
            cov: As in `Contrast.wald`.
            cluster: As in `Contrast.wald`.
            covariates: As in `Contrast.wald`.
            df: As in `Contrast.wald`.
            null: As in `Contrast.wald`.
            alternative: As in `Contrast.wald`.

        Returns:
            A row for each contrast: its label and `settings`, then `estimate`, `se`, `df`, `lower`,
            `upper`, `p_value`, `null`, `detail` and `flags`.

        Raises:
            DataError: As `Contrast.wald` does.

        Examples:
            >>> fit = js.glm("bdi ~ treatment * drug + baseline", trial)
            >>> table = fit.compare_all("treatment", "TAU", by="drug").wald(simultaneous=True)
            >>> table[["drug", "estimate", "lower", "upper", "p_value"]].round(2)
              drug  estimate  lower  upper  p_value
            0   No     -7.06 -14.71   0.59     0.08
            1  Yes      1.56  -6.75   9.87     0.89
        """
        options = {"cov": cov, "cluster": cluster, "covariates": covariates, "df": df}
        lines = self._lines(level, simultaneous, null=null, alternative=alternative, **options)
        return self._table(lines, level)

    def profile(
        self,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        cutoff: Cutoff = None,
        seed: int | None = None,
        replicates: int | None = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> pd.DataFrame:
        """A table of profile-likelihood intervals, which are solved for in one batch.

        Args:
            level: The confidence level.
            simultaneous: As in `wald`. Each profile is cut at the level of the Wald limits.
            cutoff: As in `Contrast.profile`.
            seed: For `cutoff="bootstrap"`.
            replicates: For `cutoff="bootstrap"`.
            null: As in `Contrast.wald`.
            alternative: As in `Contrast.wald`.

        Returns:
            The columns of `wald`, and its `se`. The limits are the hull of each set.

        Raises:
            DataError: As `Contrast.profile` does.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ treatment * drug", trial, "binomial")
            >>> effects = fit.compare_all("treatment", "TAU", by="drug")
            >>> effects.profile(cutoff="chi2")[["lower", "upper"]].round(2)
               lower  upper
            0  -0.74  -0.16
            1  -0.34   0.40
        """
        if replicates is not None and cutoff != "bootstrap":
            raise DataError('replicates needs cutoff="bootstrap".')
        calibration = {"seed": seed, "replicates": replicates}
        spec = self._spec(
            "profile", level, null, cutoff=cutoff, alternative=alternative, **calibration
        )
        if simultaneous and isinstance(spec.cutoff, float):
            raise DataError("A number as cutoff sets the level, so it cannot be simultaneous.")
        of_errors = replace(
            self._spec("wald", level, df=None if cutoff is None else np.inf), check=False
        )
        lines = self._limits(spec, of_errors, simultaneous)
        [errors] = self._fit.intervals(self._estimates, [of_errors])
        pairs = zip(lines, errors, strict=True)
        return self._table([line._replace(se=error.se) for line, error in pairs], spec.level)

    def bootstrap(
        self, replicates: int, level: float = 0.95, *, simultaneous: bool = False, **options: Any
    ) -> pd.DataFrame:
        """A table of bootstrap intervals, from one set of refits.

        Args:
            replicates: How many data sets to refit.
            level: The confidence level.
            simultaneous: As in `wald`. The limits are further out, so they need more replicates.
            **options: Those of `Contrast.bootstrap`, but for `parameters`.

        Returns:
            The columns of `wald`, the Monte Carlo errors of the limits, the count of `failed`
            refits and the `seed`. A p-value is one less the level at which a limit meets the null.

        Raises:
            DataError: As `Contrast.bootstrap` does.

        Examples:
            >>> fit = js.glm("bdi ~ treatment * drug + baseline", trial)
            >>> effects = fit.compare_all("treatment", "TAU", by="drug")
            >>> effects.bootstrap(1000, seed=1)["se"].round().tolist()
            [3.0, 3.0]
        """
        if options.get("parameters"):
            raise DataError(
                "A table has no room for parameters. Use fit.bootstrap(list(contrasts))."
            )
        extra: dict[str, Any] = {}

        def lines_at(own: float) -> list[Line]:
            spec, results = bootstrap_results(
                self._states, replicates, own, with_tests=True, **options
            )
            assert spec.simulation is not None
            extra["lower_mc_error"], extra["upper_mc_error"] = np.transpose(
                [r.monte_carlo_error for r in results]
            )
            extra["failed"] = [int(np.isnan(np.asarray(each.draws)).sum()) for each in results]
            extra["seed"] = spec.simulation.seed
            return self._as_lines(results, spec)

        if not simultaneous:
            return self._table(lines_at(level), level, **extra)
        robust = {"cov": "robust"} if options.get("resample") else {}
        alternative, cluster = options.get("alternative"), options.get("cluster")
        spec = self._spec("wald", level, cluster=cluster, alternative=alternative, **robust)
        covariance, df, _ = natural_errors(self._estimates(), spec)
        lines = simultaneously(lines_at, level, covariance, df, spec.alternative)
        return self._table(lines, level, **extra)
