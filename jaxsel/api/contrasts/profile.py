"""The profile curve of a contrast, and its constrained fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsel.api.arguments import number, numbers
from jaxsel.api.report import Report, Reported
from jaxsel.api.state import ContrastState
from jaxsel.errors import DataError, warn
from jaxsel.inference.profile.curve import Curve
from jaxsel.inference.profile.interval import curve_at, spanning_values


@dataclass(frozen=True, repr=False, eq=False)
class ConstrainedFit(Reported):
    """The maximum with a contrast held at `value`.

    Attributes:
        value: The contrast's value.
        params: The parameters there.
        loglik: The log-likelihood there.
    """

    value: float
    params: pd.Series
    loglik: float

    def to_frame(self) -> pd.DataFrame:
        """The parameters as a tidy frame.

        Returns:
            A row for each parameter.

        Examples:
            >>> js.two_binomial((4, 12), (20, 20)).at(0.2).to_frame().round(3)
              parameter  estimate
            0        p0      0.29
            1        p1      0.49
        """
        return self.params.rename_axis("parameter").reset_index()

    def summary(self) -> Report:
        """A table for people.

        Returns:
            Text, which a notebook shows as HTML.

        Examples:
            >>> print(js.two_binomial((4, 12), (20, 20)).at(0.2).summary().splitlines()[0])
            Constrained to 0.2: log-likelihood -4.149
        """
        title = f"Constrained to {self.value:g}: log-likelihood {self.loglik:.3f}"
        return Report(title, self.params.to_frame())


def settled_curve(state: ContrastState, values: np.ndarray) -> Curve:
    def work() -> tuple[Curve, Any]:
        curve = curve_at(state.estimates, values)
        return curve, curve.better_point

    curve = state.fit.settled(work)
    if (failed := np.isnan(curve.statistic)).any():
        warn(
            f"The constrained fit failed at {values[failed][:5].tolist()}, so the statistic is NaN "
            "there."
        )
    return curve


def constrained_fit(state: ContrastState, d: Any) -> ConstrainedFit:
    value, model = number(d, "d"), state.fit.model
    curve = settled_curve(state, np.array([value]))
    loglik, names = float(curve.loglik[0]), model.parameters.names
    if loglik == -np.inf:
        raise DataError(f"d={value:g} cannot be attained by {state.labelled.label} in this model.")
    values = np.full(len(names), np.nan)
    if np.isfinite(loglik):
        values = model.parameters.at(model.space.coefficients(curve.point[0])).values
    return ConstrainedFit(value, pd.Series(values, names, name="estimate"), loglik)


class CurveCalls:
    _state: ContrastState

    def lr(self, d: ArrayLike) -> Any:
        """The likelihood-ratio statistic for given values of the contrast.

        Args:
            d: A number or an array.

        Returns:
            A number or an array like `d`; `inf` where the value is out of reach.

        Raises:
            DataError: With sampling weights.

        Examples:
            >>> round(js.two_binomial((4, 12), (20, 20)).lr(0), 3)
            6.904
        """
        values = numbers(d, "d", allow_infinite=True)
        statistics = settled_curve(self._state, values.ravel()).statistic.reshape(values.shape)
        return statistics if values.ndim else float(statistics)

    def at(self, d: float) -> ConstrainedFit:
        """The maximum with the contrast held at a value.

        Args:
            d: The value.

        Returns:
            The parameters and the log-likelihood there.

        Raises:
            DataError: If the model cannot attain the value, or with sampling weights.

        Examples:
            >>> js.two_binomial((4, 12), (20, 20)).at(0).params.round(3).tolist()
            [0.4, 0.4]
        """
        return constrained_fit(self._state, d)

    def curve(self, values: ArrayLike | None = None) -> pd.DataFrame:
        """The profile curve.

        Args:
            values: Of the contrast; by default, 61 across the 99.5% set.

        Returns:
            A frame with columns `value`, `lr` and `loglik`.

        Raises:
            DataError: With sampling weights.

        Examples:
            >>> js.two_binomial((4, 12), (20, 20)).curve([0, 0.2]).round(3)
               value     lr  loglik
            0    0.0  6.904  -6.691
            1    0.2  1.820  -4.149
        """
        if values is None:
            values = self._state.fit.settled(lambda: spanning_values(self._state.estimates))
        checked = numbers(values, "values", allow_infinite=True).ravel()
        curve = settled_curve(self._state, checked)
        return pd.DataFrame(
            {"value": np.ravel(values), "lr": curve.statistic, "loglik": curve.loglik}
        )
