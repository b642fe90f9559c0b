"""A fitted model."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsel.api.contrasts.bootstrap import bootstrap
from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.contrasts.sensitivity import departure_curve
from jaxsel.api.fits.clusters import declare
from jaxsel.api.fits.criteria import information_criterion
from jaxsel.api.fits.nested import LikelihoodRatioTest, lr_test
from jaxsel.api.fits.parameter_table import fit_summary, maxima, parameter_table
from jaxsel.api.fits.random_effects import conditional_modes
from jaxsel.api.interval import BootstrapInterval
from jaxsel.api.many.calls import ManyCalls
from jaxsel.api.options import IntervalOptions, LimitMethod
from jaxsel.api.report import Report, Reported
from jaxsel.api.state import FitState
from jaxsel.errors import DataError
from jaxsel.frames.sample import Sample
from jaxsel.inference.diagnostics import Diagnostics
from jaxsel.inference.spec import Variance
from jaxsel.inference.variances.variance import parameter_covariance
from jaxsel.models.model import Model


@lru_cache
def _index(names: tuple[str, ...]) -> pd.Index:
    """To build an index of text and look a name up in it takes a tenth of a small fit's time."""
    return pd.Index(names)


class Fit(ManyCalls, Reported):
    """The highest maximum found of a likelihood. Ask it for a contrast, and that for intervals."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self._state = FitState(model, sample)

    @cached_property
    def _names(self) -> pd.Index:
        return _index(self._state.model.parameters.names).view()

    @property
    def params(self) -> pd.Series:
        """The parameters on their natural scale, fixed ones included."""
        return pd.Series(self._state.mle.parameters.values, self._names, name="estimate", copy=True)

    @property
    def cov(self) -> pd.DataFrame:
        """The inverse of the full observed information; with sampling weights, the sandwich.

        A fixed parameter has zero variance, and one that the data do not determine has infinite.
        After `with_variance`, it is the variance declared there.
        """
        return pd.DataFrame(parameter_covariance(self._state.mle), self._names, self._names)

    @property
    def se(self) -> pd.Series:
        """Standard errors, from `cov`."""
        variances = np.diag(parameter_covariance(self._state.mle))
        return pd.Series(np.sqrt(variances), self._names, name="se")

    @property
    def loglik(self) -> float:
        """The total log-likelihood with all its constants; on a boundary, its supremum."""
        return self._state.mle.loglik + self._state.model.constant

    @property
    def nobs(self) -> int | None:
        """The number of independent units in the likelihood: with random effects, of groups."""
        return self._state.model.nobs

    @property
    def diagnostics(self) -> Diagnostics:
        """Flags for trouble, with the numbers behind them."""
        return self._state.fit.diagnostics()

    @property
    def aic(self) -> float:
        """Akaike's criterion. By REML it counts only the covariance, and compares only those.

        It warns if the last one asked for of the same outcomes cannot be compared with it.
        """
        return information_criterion(self._state, "AIC", 2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion. It counts parameters as `aic` does, and its n is `nobs`."""
        if self.nobs is None:
            raise DataError("BIC needs the number of units. Return a log-likelihood for each.")
        return information_criterion(self._state, "BIC", float(np.log(self.nobs)))

    def with_variance(
        self, cov: Variance | None = None, cluster: Any = None, strata: Any = None
    ) -> Self:
        """The same fit, with one variance for its errors, tables, tests, grids and plots.

        With sampling weights or strata it is a survey's linearisation variance, on PSUs less strata
        degrees of freedom. Otherwise it is that of `Contrast.wald` with the same options. The
        bootstrap then resamples, and whatever needs the model's own variance is refused.

        Args:
            cov: `"robust"` for the sandwich, which the other arguments imply, or `"information"`.
            cluster: The column of clusters, or of primary sampling units (PSUs). These may be
                numbered afresh in each stratum. For `js.fit`, also a label for each unit.
            strata: The column of strata; for `js.fit`, also a label for each unit.

        Returns:
            A new fit, in which this replaces any earlier declaration. Nothing is refitted.

        Raises:
            DataError: If a stratum has one PSU, or the arguments conflict.

        Examples:
            >>> fit = js.glm("bdi ~ treatment + baseline", visits)
            >>> round(float(fit.with_variance(cluster="id").se["treatment[T.TAU]"]), 3)
            1.819
        """
        fit = copy.copy(self)
        fit._state = self._state.declaring(declare(self._state, cov, cluster, strata))
        return fit

    def bootstrap(
        self, contrasts: Any, replicates: int, level: float = 0.95, **options: Any
    ) -> list[BootstrapInterval] | dict[Any, BootstrapInterval]:
        """Intervals for several contrasts, from one set of refits.

        Args:
            contrasts: A list or dict of this fit's contrasts.
            replicates: How many data sets to refit.
            level: The confidence level.
            **options: Those of `Contrast.bootstrap`.

        Returns:
            A list or dict of intervals, like `contrasts`.

        Raises:
            DataError: If a contrast is of another fit, and as `Contrast.bootstrap` does.

        Examples:
            >>> fit = js.glm("bdi ~ treatment + baseline", trial)
            >>> intervals = fit.bootstrap([fit.contrast("sigma"), fit.mean()], 500, seed=1)
            >>> [round(interval.se, 1) for interval in intervals]
            [0.8, 1.1]
        """
        given = contrasts.values() if isinstance(contrasts, Mapping) else contrasts
        listed = list(given) if isinstance(given, Iterable) else [given]
        states = [each._state for each in listed if isinstance(each, Contrast)]
        if not listed or [each.fit for each in states] != [self._state] * len(listed):
            raise DataError("contrasts must be a list or dict of this fit's own contrasts.")
        intervals = bootstrap(states, replicates, level, **options)
        if isinstance(contrasts, Mapping):
            return dict(zip(contrasts, intervals, strict=True))
        return intervals

    def lr_test(self, other: "Fit") -> LikelihoodRatioTest:
        """The likelihood-ratio test between two nested fits.

        Args:
            other: A fit that is nested in this one, or in which this one is.

        Returns:
            The statistic, its degrees of freedom and the p-value.

        Raises:
            DataError: If the fits are of different outcomes, or are seen not to be nested.

        Examples:
            >>> test = js.glm("bdi ~ treatment", trial).lr_test(js.glm("bdi ~ 1", trial))
            >>> round(test.statistic, 2), test.df
            (3.57, 1)
        """
        if not isinstance(other, Fit):
            raise DataError(f"other must be a Fit, not {type(other).__name__}.")
        return lr_test(self._state, other._state)

    def random_effects(self) -> pd.DataFrame:
        """Each group's conditional modes: its likeliest effects, given its outcomes.

        Returns:
            A row for each group, and a column for each effect. A group with no outcome has zeros.

        Raises:
            DataError: If no formula of the model has a random term.

        Examples:
            >>> fit = js.glm("bdi ~ month + (1 | id)", visits)
            >>> fit.random_effects().loc[2].round(1).tolist()
            [4.1]
        """
        return conditional_modes(self._state)

    def maxima(self) -> pd.DataFrame:
        """The fit and each rival maximum.

        Returns:
            A row for each, highest first, with `loglik`, `boundary` and the parameters.

        Examples:
            >>> js.glm("bdi ~ treatment", trial).maxima().round(1)
               loglik  boundary  Intercept  treatment[T.TAU]  sigma
            0  -187.5     False        8.9               4.7    8.9
        """
        mle, model = self._state.mle, self._state.model
        points = [mode.point for mode in (mle.mode, *mle.secondary_modes)]
        values = [model.parameters.at(model.space.coefficients(point)).values for point in points]
        return pd.concat([maxima(self._state), pd.DataFrame(values, columns=self._names)], axis=1)

    def departure_curve(self, values: ArrayLike | None = None) -> pd.DataFrame:
        """The likelihood along each δ, or along ρ.

        Args:
            values: Where to hold it; by default, a range that takes in every finite maximum.
                With `by`, the other slopes are estimated or fixed as in the fit.

        Returns:
            A frame with columns `parameter`, `value` and `loglik`.

        Raises:
            DataError: If the model has no δ or ρ, or with sampling weights.

        Examples:
            >>> fit = js.selection("bdi ~ treatment", "~ treatment", trial, delta=0)
            >>> fit.departure_curve([-0.1, 0]).round(2)
              parameter  value  loglik
            0     delta   -0.1 -256.79
            1     delta    0.0 -256.72
        """
        return departure_curve(self._state, values)

    def to_frame(
        self,
        level: float = 0.95,
        *,
        method: LimitMethod = "wald",
        exponentiate: bool | Sequence[str] = False,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """The parameters as a tidy frame.

        Args:
            level: The confidence level.
            method: `"wald"` or `"profile"` limits.
            exponentiate: True for every coefficient, as for odds or rate ratios, or a list of
                parameters. Their limits and null carry over, and `exponentiated` marks them.
            **options: `df`, `cov` and `cluster` for Wald, or `cutoff` for profiles.

        Returns:
            A row for each parameter, with its limits, the p-value and its `null`, and the
            `detail` of any correction.

        Raises:
            DataError: If an option does not suit the method.

        Examples:
            >>> fit = js.glm("bdi ~ treatment", trial)
            >>> fit.to_frame(cov="robust")[["parameter", "estimate", "se"]].round(1)
                      parameter  estimate   se
            0         Intercept       8.9  1.2
            1  treatment[T.TAU]       4.7  2.6
            2             sigma       8.9  1.0
        """
        return parameter_table(self._state, level, method, options, exponentiate)

    def summary(
        self, *, exponentiate: bool | Sequence[str] = False, **options: Unpack[IntervalOptions]
    ) -> Report:
        """A table for people, with the counts of missing outcomes and any warnings.

        Args:
            exponentiate: As in `to_frame`. The nulls are then printed too.
            **options: As in `to_frame`. With `cutoff`, the limits and p-values are the profile's.

        Returns:
            Text, which a notebook shows as HTML.

        Raises:
            DataError: If options conflict.

        Examples:
            >>> print(js.glm("bdi ~ treatment", trial).summary())
            Regression, gaussian with identity link: bdi ~ treatment
            <BLANKLINE>
                             estimate      SE 95% lower 95% upper          p
            Intercept           8.852   1.748     5.342     12.36  5.938e-06
            treatment[T.TAU]    4.748   2.521   -0.3145     9.811    0.06542
            sigma               8.905  0.8905     7.116     10.69
            <BLANKLINE>
            Wald tests: t on 50 df.
            Log-likelihood -187.488, 52 units.
            48 of 100 outcomes are missing. Outcomes are taken to be missing at random, given what
              is observed.
        """
        return fit_summary(self._state, options, exponentiate)
