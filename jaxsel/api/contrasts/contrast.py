"""A contrast of a fit: its estimate and its summaries. Its other calls are grouped by job."""

from typing import Any, Self, Unpack

import pandas as pd

from jaxsel.api.contrasts.arithmetic import BaseContrast, combined_state, transformed_state
from jaxsel.api.contrasts.coverage import CoverageCalls
from jaxsel.api.contrasts.interval_calls import IntervalCalls
from jaxsel.api.contrasts.profile import CurveCalls
from jaxsel.api.contrasts.sensitivity_calls import SensitivityCalls
from jaxsel.api.contrasts.summary import (
    contrast_maxima,
    contrast_summary,
    interval_of,
    standard_intervals,
)
from jaxsel.api.fits.random_effects import by_group
from jaxsel.api.interval import Interval
from jaxsel.api.options import IntervalOptions
from jaxsel.api.report import Report
from jaxsel.api.state import ContrastState
from jaxsel.inference.estimands.arithmetic import Operator
from jaxsel.inference.estimands.transforms import Transform
from jaxsel.inference.variances.variance import row_influence


class Contrast(IntervalCalls, CurveCalls, SensitivityCalls, CoverageCalls, BaseContrast):
    """A function of a fit's parameters. Get one from `Fit.compare`, `Fit.contrast` or their kin."""

    def __init__(self, state: ContrastState) -> None:
        self._state = state

    def _combined(self, operator: Operator, other: Any, label: str) -> Self:
        right = other._state if isinstance(other, Contrast) else None
        return type(self)(combined_state(operator, self._state, right, label))

    def _transformed(self, transform: Transform, label: str) -> Self:
        return type(self)(transformed_state(self._state, transform, label))

    def _by_method(self, method: str, level: float = 0.95, **options: Any) -> Interval:
        return interval_of(self._state, method, level, options)

    @property
    def _heading(self) -> str:
        return self._state.labelled.description

    @property
    def label(self) -> str:
        """The contrast, in a few words."""
        return self._state.labelled.label

    @property
    def estimate(self) -> float:
        """The contrast at the maximum. It is infinite if it runs off with the parameters."""
        return self._state.estimates.natural()

    @property
    def gradient(self) -> pd.Series:
        """The contrast's gradient in all the parameters."""
        mle = self._state.fit.mle
        gradient = self._state.labelled.estimand.parameter_gradient(mle.model, mle.point)
        return pd.Series(gradient, mle.model.parameters.names, name="gradient")

    def maxima(self) -> pd.DataFrame:
        """The contrast at the fit and at each rival maximum.

        Returns:
            A row for each, highest first, with `loglik`, `boundary` and `estimate`.

        Examples:
            >>> js.two_binomial((4, 12), (20, 20)).maxima().round(3)
               loglik  boundary  estimate
            0  -3.239     False       0.4
        """
        return contrast_maxima(self._state)

    def influence(self) -> pd.Series:
        """Each subject's influence, to first order.

        Returns:
            By row or subject, about how much the estimate falls without one such subject. With
            random effects, it is by group.

        Raises:
            DataError: If the likelihood is known only as a total.

        Examples:
            >>> fit = js.glm("bdi ~ treatment", trial)
            >>> round(float(fit.contrast("treatment[T.TAU]").influence().min()), 1)
            -0.5
        """
        values, fit = row_influence(self._state.estimates), self._state.fit
        if (groups := fit.model.require_rows("influence").groups) is not None:
            return by_group(fit, groups, values).rename("influence")
        return pd.Series(values, fit.sample.subject_labels(len(values)), name="influence")

    def to_frame(
        self,
        level: float = 0.95,
        *,
        bootstrap: int = 0,
        seed: int | None = None,
        null: float | None = None,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """The intervals of `summary`, as a tidy frame.

        Args:
            level: The confidence level.
            bootstrap: How many replicates to add a bootstrap interval from.
            seed: For the bootstrap or a calibration.
            null: The value that the p-values test; no effect, by default.
            **options: As in `summary`.

        Returns:
            A row for each interval.

        Raises:
            DataError: If options conflict.

        Examples:
            >>> table = js.two_binomial((40, 60), (200, 200)).to_frame()
            >>> table[["method", "lower", "upper"]].round(3)
                method  lower  upper
            0     wald  0.016  0.184
            1  profile  0.015  0.185
        """
        intervals = standard_intervals(self._state, level, bootstrap, seed, null, options)
        return pd.concat([each.to_frame() for each in intervals], ignore_index=True)

    def summary(
        self,
        level: float = 0.95,
        *,
        bootstrap: int = 0,
        seed: int | None = None,
        null: float | None = None,
        **options: Unpack[IntervalOptions],
    ) -> Report:
        """The estimand in words, its intervals, the counts of missing outcomes, and any warnings.

        Args:
            level: The confidence level.
            bootstrap: How many replicates to add a bootstrap interval from.
            seed: For the bootstrap or a calibration.
            null: The value that the p-values test; no effect, by default.
            **options: `df`, `cov`, `cluster` and `covariates` for Wald, and `cutoff` for the
                profile. With a sandwich the bootstrap resamples, and the profile, which trusts
                the model, is left out unless `cutoff` asks for it.

        Returns:
            Text, which a notebook shows as HTML.

        Raises:
            DataError: If options conflict.

        Examples:
            >>> fit = js.glm("bdi ~ treatment + baseline", trial)
            >>> print(fit.contrast("treatment[T.TAU]").summary())
            The parameter treatment[T.TAU].
            Outcomes are taken to be missing at random, given what is observed.
            <BLANKLINE>
                                 estimate     SE 95% lower 95% upper null        p
            wald (t on 49 df)       4.010  2.381   -0.7737     8.795    0  0.09843
            profile (t on 49 df)    4.010          -0.7737     8.795    0  0.09843
            <BLANKLINE>
                subjects observed missing
            all      100       52      48
        """
        intervals = standard_intervals(self._state, level, bootstrap, seed, null, options)
        return contrast_summary(self._state, intervals)
