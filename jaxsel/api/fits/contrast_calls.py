"""A fit's calls that make one contrast: of averages over rows, or of the parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from jaxsel.api.arguments import name_of
from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.fits import averages
from jaxsel.api.fits.measures import Of, Quantity
from jaxsel.api.state import ContrastState, FitState, LabelledEstimand
from jaxsel.errors import DataError, suggestion
from jaxsel.inference.estimands.estimand import ContrastScale, function_of_parameters, parameter


class ContrastCalls:
    _state: FitState

    def _contrast(self, labelled: LabelledEstimand) -> Contrast:
        return Contrast(ContrastState(self._state, labelled))

    def _average(self, call: Callable[..., LabelledEstimand], of: Of, *arguments: Any) -> Contrast:
        return self._contrast(call(self._state, Quantity.of(self._state, of), *arguments))

    def compare(
        self,
        column: str,
        a: Any,
        b: Any,
        *,
        scale: ContrastScale = "difference",
        at: Mapping[str, Any] | None = None,
        over: Any = None,
        of: Of = "mean",
    ) -> Contrast:
        """The full-data mean with `column` set to `b`, against that with `a`.

        Args:
            column: A column of the outcome formula, or of the response's if `of` depends on it.
            a: The reference value.
            b: The value to compare with it.
            scale: `"difference"`, `"ratio"` or `"odds_ratio"`.
            at: Other columns to set.
            over: The frame to average over. By default every row of the fit, with or without an
                outcome, by its weight.
            of: What to average in place of each row's mean: `js.at_most(v)`, `js.at_least(v)`,
                `js.restricted_mean(v)`, `"observed_mean"`, `"response_rate"` or, in `js.custom`,
                a function of the row's `p`.

        Returns:
            The contrast.

        Raises:
            DataError: If the mean does not depend on `column`, a level is unknown, or the model
                does not give `of`.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ treatment + baseline", trial, "binomial")
            >>> round(fit.compare("treatment", "TAU", "BtheB", scale="ratio").estimate, 3)
            0.51
        """
        return self._average(averages.compare, of, column, a, b, scale, at, over)

    def compare_at(
        self,
        a: Mapping[str, Any],
        b: Mapping[str, Any],
        *,
        scale: ContrastScale = "difference",
        of: Of = "mean",
    ) -> Contrast:
        """The mean at one covariate pattern against that at another.

        Args:
            a: The reference pattern: a value for each column that the mean needs.
            b: The pattern to compare with it.
            scale: As in `compare`.
            of: As in `compare`.

        Returns:
            The contrast.

        Raises:
            DataError: If a pattern lacks a column, or has an unknown one.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ baseline", trial, "binomial")
            >>> round(fit.compare_at({"baseline": 20}, {"baseline": 30}).estimate, 3)
            0.166
        """
        return self._average(averages.compare_at, of, a, b, scale)

    def mean(
        self, at: Mapping[str, Any] | None = None, over: Any = None, *, of: Of = "mean"
    ) -> Contrast:
        """One standardised mean.

        Args:
            at: Columns to set.
            over: As in `compare`.
            of: As in `compare`.

        Returns:
            The contrast.

        Raises:
            DataError: If the model has no mean, or `at` has an unknown column or level.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ treatment + baseline", trial, "binomial")
            >>> round(fit.mean(at={"treatment": "BtheB"}).estimate, 3)
            0.238
        """
        return self._average(averages.mean, of, at, over)

    def marginal_effect(
        self, column: str, *, at: Mapping[str, Any] | None = None, over: Any = None, of: Of = "mean"
    ) -> Contrast:
        """The average slope of the mean in a column; for one of two values, the difference.

        Args:
            column: As in `compare`.
            at: Columns to set.
            over: As in `compare`.
            of: As in `compare`.

        Returns:
            The contrast.

        Raises:
            DataError: If the mean has no slope in `column`, as for a factor of several levels.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ treatment + baseline", trial, "binomial")
            >>> round(fit.marginal_effect("baseline").estimate, 4)
            0.0139
        """
        return self._average(averages.marginal_effect, of, column, at, over)

    def predict(self, data: Any = None, *, of: Of = "mean") -> pd.Series:
        """The full-data mean of each row.

        Args:
            data: A frame; by default the fit's own.
            of: As in `compare`.

        Returns:
            The means, indexed like the frame.

        Raises:
            DataError: If the model has no mean, or the frame lacks a column or has a new level.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ treatment + baseline", trial, "binomial")
            >>> fit.predict().head(2).round(3).tolist()
            [0.569, 0.337]
        """
        return averages.predict(self._state, Quantity.of(self._state, of), data)

    def contrast(self, g: str | Callable[[Any], Any]) -> Contrast:
        """A parameter, or a function of the parameters.

        Args:
            g: A parameter's name, or a JAX function that returns one number. The function takes
                the structure of `init` for `js.fit`, and otherwise a mapping by name.

        Returns:
            The contrast.

        Raises:
            DataError: If there is no such parameter, or the function is not pure JAX.

        Examples:
            >>> fit = js.glm("bdi ~ treatment + baseline", trial)
            >>> round(fit.contrast(lambda p: 10 * p["baseline"]).estimate, 1)
            3.5
        """
        model = self._state.model
        if callable(g):
            label = name_of(g, "g(parameters)")
            description = f"The function {name_of(g, 'g')} of the parameters."
            estimand = function_of_parameters(model, g)
            return self._contrast(LabelledEstimand(estimand, label, description))
        if not isinstance(g, str) or g not in model.parameters.names:
            raise DataError(f"There is no parameter {g!r}. {suggestion(g, model.parameters.names)}")
        estimand = parameter(model, model.parameters.names.index(g))
        return self._contrast(LabelledEstimand(estimand, g, f"The parameter {g}."))
