"""A fitted model."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api import averages, resampling
from jaxsel.api.contrast import Contrast
from jaxsel.api.departure_curve import departure_curve
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.interval import BootstrapInterval
from jaxsel.api.nested import LikelihoodRatioTest, lr_test
from jaxsel.api.parameter_table import fit_summary, parameter_table
from jaxsel.api.report import Report, Reported
from jaxsel.api.study import Study
from jaxsel.errors import DataError, suggestion
from jaxsel.inference import estimand
from jaxsel.inference.diagnostics import Diagnostics
from jaxsel.models.model import Model


class Fit(Reported):
    """The highest maximum found of a likelihood. Ask it for a contrast, and that for intervals."""

    def __init__(self, model: Model, study: Study) -> None:
        self._fitted = Fitted(model, study)

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self._fitted.model.parameters.names)

    @property
    def params(self) -> pd.Series:
        """The parameters on their natural scale, fixed ones included."""
        return pd.Series(self._fitted.reported.values, self._names, name="estimate", copy=True)

    @property
    def cov(self) -> pd.DataFrame:
        """The inverse of the full observed information; with sampling weights, the sandwich.

        A fixed parameter has zero variance, and one that the data do not determine has infinite.
        """
        return pd.DataFrame(self._fitted.covariance(), self._names, self._names)

    @property
    def se(self) -> pd.Series:
        """Standard errors, from `cov`."""
        return pd.Series(np.sqrt(np.diag(self._fitted.covariance())), self._names, name="se")

    @property
    def loglik(self) -> float:
        """The total log-likelihood with all its constants; on a boundary, its supremum."""
        return self._fitted.estimate.loglik + self._fitted.model.constant

    @property
    def nobs(self) -> int | None:
        """The number of independent units in the likelihood."""
        return self._fitted.model.nobs

    @property
    def diagnostics(self) -> Diagnostics:
        """Flags for trouble, with the numbers behind them."""
        return self._fitted.diagnostics

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        self._fitted.study.refuse_if_sampled("AIC")
        return 2 * (int(self._fitted.model.free.sum()) - self.loglik)

    def contrast(self, g: str | Callable[[Any], Any]) -> Contrast:
        """A parameter by name, or a JAX function of the parameters.

        The function takes the structure of `init` for `js.fit`, and otherwise a mapping by name.
        """
        model = self._fitted.model
        if callable(g):
            name = getattr(g, "__name__", "<lambda>").replace("<lambda>", "g(parameters)")
            target = Target(
                estimand.function_of_parameters(model, g),
                name,
                f"The function {name} of the parameters.",
            )
        elif isinstance(g, str) and g in self._names:
            target = Target(
                estimand.parameter(model, list(self._names).index(g)), g, f"The parameter {g}."
            )
        else:
            raise DataError(f"There is no parameter {g!r}. {suggestion(g, self._names)}")
        return Contrast(self._fitted, target)

    def compare(
        self,
        column: str,
        a: Any,
        b: Any,
        *,
        scale: str = "difference",
        at: Mapping[str, Any] | None = None,
        over: Any = None,
    ) -> Contrast:
        """The full-data mean with `column` set to `b`, against that with `a`.

        Args:
            column: A column of the outcome formula.
            a: The reference value.
            b: The value to compare with it.
            scale: `"difference"`, `"ratio"` or `"odds_ratio"`.
            at: Other columns to set.
            over: The frame to average over. By default every row of the fit, with or without an
                outcome, by its weight.
        """
        return Contrast(self._fitted, averages.compare(self._fitted, column, a, b, scale, at, over))

    def compare_at(
        self, a: Mapping[str, Any], b: Mapping[str, Any], *, scale: str = "difference"
    ) -> Contrast:
        """The mean at covariate pattern `b` against that at `a`."""
        return Contrast(self._fitted, averages.compare_at(self._fitted, a, b, scale))

    def mean(self, at: Mapping[str, Any] | None = None, over: Any = None) -> Contrast:
        """One standardised mean. `at` and `over` are as in `compare`."""
        return Contrast(self._fitted, averages.mean(self._fitted, at, over))

    def marginal_effect(
        self, column: str, *, at: Mapping[str, Any] | None = None, over: Any = None
    ) -> Contrast:
        """The average slope of the mean in `column`; for a column of two values, the difference."""
        return Contrast(self._fitted, averages.marginal_effect(self._fitted, column, at, over))

    def predict(self, data: Any = None) -> pd.Series:
        """The full-data mean for each row of `data`, or of the fit's own frame."""
        return averages.predict(self._fitted, data)

    def bootstrap(
        self, contrasts: Any, replicates: int, level: float = 0.95, **options: Any
    ) -> list[BootstrapInterval] | dict[Any, BootstrapInterval]:
        """Intervals for a list or dict of this fit's contrasts, from one set of refits.

        The options are those of `Contrast.bootstrap`.
        """
        listed = list(contrasts.values() if isinstance(contrasts, Mapping) else np.ravel(contrasts))
        if not listed or not all(
            isinstance(c, Contrast) and c._fitted is self._fitted for c in listed
        ):
            raise DataError("contrasts must be a list or dict of this fit's own contrasts.")
        intervals = resampling.bootstrap(
            self._fitted, [c._target for c in listed], replicates, level, **options
        )
        return (
            dict(zip(contrasts, intervals, strict=True))
            if isinstance(contrasts, Mapping)
            else intervals
        )

    def lr_test(self, other: "Fit") -> LikelihoodRatioTest:
        """The χ² likelihood-ratio test between this fit and one nested in it, or it in that."""
        if not isinstance(other, Fit):
            raise DataError(f"other must be a Fit, not {type(other).__name__}.")
        return lr_test(self._fitted, other._fitted)

    def maxima(self) -> pd.DataFrame:
        """The fit and each rival maximum: log-likelihood, whether on a boundary, and parameters."""
        table, points = self._fitted.maxima()
        values = [self._fitted.parameters_at(point) for point in points]
        return pd.concat([table, pd.DataFrame(values, columns=self._names)], axis=1)

    def departure_curve(self, values: Any = None) -> pd.DataFrame:
        """The likelihood along each δ, or along ρ, with columns `parameter`, `value` and `loglik`.

        Args:
            values: Where to hold it; by default, a range that takes in every finite maximum.
                With `by`, the other slopes are estimated or fixed as in the fit.
        """
        return departure_curve(self._fitted, values)

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """A tidy row for each parameter, with Wald limits and the p-value for zero."""
        return parameter_table(self._fitted, level)

    def summary(self) -> Report:
        """A table for people, with the counts of missing outcomes and any warnings."""
        return fit_summary(self._fitted)
