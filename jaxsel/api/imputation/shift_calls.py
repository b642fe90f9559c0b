"""An imputed contrast's calls that vary the shifts."""

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from jaxsel.api.imputation.analysis import Analysis, ImputationVariance, Request
from jaxsel.api.imputation.shifts import TippingShift, shift_grid, tipping_curve, tipping_point
from jaxsel.api.imputation.together import Formula
from jaxsel.errors import DataError
from jaxsel.inference.spec import Alternative, DegreesOfFreedom


class ShiftCalls:
    _formula: Formula

    @property
    def _analysis(self) -> Analysis:
        if not isinstance(analysis := self._formula.operation, Analysis):
            raise DataError(
                f"{self._formula.label} is made by arithmetic, so its shifts cannot be varied. Use "
                "a contrast from .compare() or .mean(), or give shift= to .impute()."
            )
        return analysis

    def sensitivity(
        self,
        shift: Any = None,
        *,
        level: float = 0.95,
        cov: ImputationVariance = "jackknife",
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> pd.DataFrame:
        """The interval at each of a grid of shifts, with no further refit.

        Args:
            shift: A dict of lists by arm, for their full grid; an arm that it does not name keeps
                the imputation's shift. Or one list, for all arms together. By default, 21 values
                in each compared arm.
            level: The confidence level.
            cov: As in `wald`.
            df: As in `wald`.
            null: As in `wald`.
            alternative: As in `Contrast.wald`.

        Returns:
            A row for each combination, with its shifts, estimate, limits, p-value and `detail`.

        Raises:
            DataError: If an arm is unknown, or an option is not available.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> table = imputation.compare("TAU", "BtheB").sensitivity({"BtheB": [-4, 0]})
            >>> table[["shift[BtheB]", "estimate", "lower", "upper"]].round(1)
               shift[BtheB]  estimate  lower  upper
            0          -4.0      -4.5   -8.0   -1.0
            1           0.0      -2.6   -6.1    0.9
        """
        return shift_grid(Request.read(self._analysis, level, cov, df, null, alternative), shift)

    def tipping_point(
        self,
        arm: Any = None,
        *,
        level: float = 0.95,
        cov: ImputationVariance = "jackknife",
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> TippingShift:
        """The shift in one arm, nearest to zero, at which a limit equals `null`. It is solved for.

        Args:
            arm: The arm whose shift moves. The others keep the imputation's. By default, all
                arms' shifts move together.
            level: The confidence level.
            cov: As in `wald`.
            df: As in `wald`.
            null: 0, by default.
            alternative: As in `Contrast.wald`.

        Returns:
            Every arm's `shift` there, or the reason why there is no tipping point.

        Raises:
            DataError: If the arm is unknown, or an option is not available.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> tip = imputation.compare("TAU", "BtheB").tipping_point("BtheB")
            >>> round(float(tip.shift["BtheB"]), 1)
            -1.9
        """
        return tipping_point(Request.read(self._analysis, level, cov, df, null, alternative), arm)

    def tipping_curve(
        self,
        arm: Any,
        others: ArrayLike | None = None,
        *,
        level: float = 0.95,
        cov: ImputationVariance = "jackknife",
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> pd.DataFrame:
        """The tipping point of one compared arm at each of several shifts in the other.

        The curve follows one limit: that which is nearer to `null` at the imputation's own shifts.

        Args:
            arm: The arm whose shift is solved for.
            others: The shifts of the other arm.
            level: The confidence level.
            cov: As in `wald`.
            df: As in `wald`.
            null: 0, by default.
            alternative: As in `Contrast.wald`.

        Returns:
            A row for each of `others`, with the columns of `sensitivity` and a `reason`.

        Raises:
            DataError: Unless `arm` is one of two that are compared.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> curve = imputation.compare("TAU", "BtheB").tipping_curve("BtheB", [-2, 0])
            >>> curve[["shift[TAU]", "shift[BtheB]"]].round(1)
               shift[TAU]  shift[BtheB]
            0        -2.0          -3.8
            1         0.0          -1.9
        """
        return tipping_curve(
            Request.read(self._analysis, level, cov, df, null, alternative), arm, others
        )
