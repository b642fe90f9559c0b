"""A contrast's calls for sensitivity analysis."""

from typing import Any, Unpack

import pandas as pd
from numpy.typing import ArrayLike

from jaxsel.api.contrasts.sensitivity import Sensitivity
from jaxsel.api.options import IntervalOptions, LimitMethod
from jaxsel.api.state import ContrastState
from jaxsel.api.tipping import TippingPoint, tipping_curve, tipping_point
from jaxsel.inference.sensitivity.differences import slopes_across_zero
from jaxsel.inference.sensitivity.refits import FixedRefits


class SensitivityCalls:
    _state: ContrastState

    def sensitivity(
        self,
        delta: Any = None,
        *,
        shift: Any = None,
        null: float | None = None,
        method: LimitMethod = "wald",
        level: float = 0.95,
        seed: int | None = None,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """Refit at fixed departures from missing at random, in one batch.

        Args:
            delta: A list of slopes (for a model with a correlation, of ρ or τ; for your own, of
                its `departure`), or a dict of lists by level for their full grid; a level that it
                does not name stays as in the fit. By default, a range out to strong selection.
            shift: The same in outcome units: how much the mean of the missing differs from what
                missing at random implies.
            null: The value that Wald p-values test; no effect, by default.
            method: `"wald"` or `"profile"` limits.
            level: The confidence level.
            seed: For `cutoff="bootstrap"`.
            **options: `df`, `cov`, `cluster` and `covariates` for Wald, or `cutoff` for profiles.

        Returns:
            A row for each refit, with its slopes, estimate, limits, shifts and flags.

        Raises:
            DataError: If the model has no δ or ρ, or an option does not suit the method.

        Examples:
            >>> fit = js.selection("bdi ~ treatment", "~ treatment", trial, delta=0)
            >>> table = fit.compare("treatment", "TAU", "BtheB").sensitivity([-0.1, 0])
            >>> table[["delta", "estimate", "lower", "upper"]].round(2)
               delta  estimate  lower  upper
            0   -0.1     -4.76 -10.13   0.61
            1    0.0     -4.75  -9.81   0.31
        """
        return Sensitivity(self._state, method, level, null, seed, options).grid(delta, shift)

    def tipping_point(
        self,
        group: Any = None,
        *,
        null: float | None = None,
        method: LimitMethod = "wald",
        level: float = 0.95,
        seed: int | None = None,
        **options: Unpack[IntervalOptions],
    ) -> TippingPoint:
        """The slope nearest to missing at random at which a limit equals `null`.

        Args:
            group: With `by`, the level whose slope moves; the others stay as in the fit.
            null: No effect, by default.
            method: `"wald"` or `"profile"` limits.
            level: The confidence level.
            seed: For `cutoff="bootstrap"`.
            **options: As in `sensitivity`.

        Returns:
            The slope and what it means in outcome units, or the reason why there is none.

        Raises:
            DataError: If the model has no δ or ρ, or `group` has no slope of its own.

        Examples:
            >>> fit = js.selection("bdi ~ treatment", "~ 1", trial, delta=0, by="treatment")
            >>> round(fit.compare("treatment", "TAU", "BtheB").tipping_point("BtheB").delta, 3)
            0.008
        """
        return tipping_point(Sensitivity(self._state, method, level, null, seed, options), group)

    def tipping_curve(
        self,
        group: Any = None,
        others: ArrayLike | None = None,
        *,
        null: float | None = None,
        method: LimitMethod = "wald",
        level: float = 0.95,
        seed: int | None = None,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """The tipping point of one arm at each of several slopes in the other.

        The curve follows one limit: that which is nearer to `null` at missing at random.

        Args:
            group: The arm whose slope is solved for; by default the second.
            others: The slopes of the other arm.
            null: No effect, by default.
            method: `"wald"` or `"profile"` limits.
            level: The confidence level.
            seed: For `cutoff="bootstrap"`.
            **options: As in `sensitivity`.

        Returns:
            A row for each of `others`, with the columns of `sensitivity` and a `reason`.

        Raises:
            DataError: Unless the fit's `by` column has two levels, or two of them are compared.
                The rest then stay as in the fit.

        Examples:
            >>> fit = js.selection("bdi ~ treatment", "~ 1", trial, delta=0, by="treatment")
            >>> curve = fit.compare("treatment", "TAU", "BtheB").tipping_curve("BtheB", [-0.05, 0])
            >>> curve[["delta[TAU]", "delta[BtheB]"]].round(3)
               delta[TAU]  delta[BtheB]
            0       -0.05        -0.032
            1        0.00         0.008
        """
        analysis = Sensitivity(self._state, method, level, null, seed, options)
        return tipping_curve(analysis, group, others)

    def local_sensitivity(self) -> pd.Series:
        """How fast the estimate moves away from missing at random.

        Returns:
            Its derivative in each δ, or in ρ, at zero.

        Raises:
            DataError: If the model has no δ or ρ.

        Examples:
            >>> fit = js.selection("bdi ~ treatment", "~ treatment", trial, delta=0)
            >>> fit.mean().local_sensitivity().round(1).to_dict()
            {'delta': -38.1}
        """
        refits = FixedRefits.of(self._state.fit.mle)
        estimand = self._state.labelled.estimand
        is_smooth = refits.model.traits.known_smooth
        slopes = (
            refits.local_slopes(estimand) if is_smooth else slopes_across_zero(refits, estimand)
        )
        return pd.Series(slopes, refits.parameter.names, name="slope")
