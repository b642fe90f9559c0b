"""The call that plans a study, and the plan that it returns."""

from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Any

import pandas as pd

from jaxsel.api.fits.fit import Fit
from jaxsel.api.planning.contrast import PlannedContrast
from jaxsel.api.planning.provisional import ModelCall
from jaxsel.api.planning.state import PlanState
from jaxsel.errors import DataError
from jaxsel.inference.studies.truths import values_at


class Plan:
    """A study that is yet to be run. Ask it for a contrast, and that for power or a sample size."""

    def __init__(self, state: PlanState) -> None:
        self._state = state

    def __repr__(self) -> str:
        title = self._state.reference.fit._state.sample.title
        return f"Plan. {title}\n\n{self.params.round(10).to_string()}"

    @property
    def params(self) -> pd.Series:
        """The true parameters, with those that are fixed or derived."""
        model = self._state.reference.model
        return pd.Series(values_at(model, self._state.truth), model.parameters.names, name="truth")

    def compare(self, column: str, a: Any, b: Any, **options: Any) -> PlannedContrast:
        """The mean with `column` set to `b`, against that with `a`.

        Args:
            column: A column of the outcome formula.
            a: The reference value.
            b: The value to compare with it.
            **options: Those of `Fit.compare`: `scale`, `at`, `over` and `of`.

        Returns:
            The contrast.

        Raises:
            DataError: As `Fit.compare` does.

        Examples:
            >>> arms, params = pd.DataFrame({"arm": [0, 1]}), {"Intercept": -1, "arm": 1}
            >>> plan = js.plan(js.glm, "y ~ arm", arms, "binomial", params=params)
            >>> round(plan.compare("arm", 0, 1).truth, 3)
            0.231
        """
        return PlannedContrast(self._state, methodcaller("compare", column, a, b, **options))

    def mean(self, **options: Any) -> PlannedContrast:
        """The full-data mean, as for a study of one arm against a stated `null`.

        Args:
            **options: Those of `Fit.mean`.

        Returns:
            The contrast.

        Raises:
            DataError: As `Fit.mean` does.

        Examples:
            >>> arms, params = pd.DataFrame({"arm": [0, 1]}), {"Intercept": -1, "arm": 1}
            >>> plan = js.plan(js.glm, "y ~ arm", arms, "binomial", params=params)
            >>> round(plan.mean(at={"arm": 1}).truth, 3)
            0.5
        """
        return PlannedContrast(self._state, methodcaller("mean", **options))

    def contrast(self, g: str | Callable[[Any], Any]) -> PlannedContrast:
        """A parameter, or a function of the parameters.

        Args:
            g: As in `Fit.contrast`.

        Returns:
            The contrast.

        Raises:
            DataError: As `Fit.contrast` does.

        Examples:
            >>> arms, params = pd.DataFrame({"arm": [0, 1]}), {"Intercept": -1, "arm": 1}
            >>> plan = js.plan(js.glm, "y ~ arm", arms, "binomial", params=params)
            >>> round(plan.contrast("arm").truth, 3)
            1.0
        """
        return PlannedContrast(self._state, methodcaller("contrast", g))


def plan(
    model: Callable[..., Fit],
    /,
    *arguments: Any,
    params: Mapping[str, float] | pd.Series,
    unit: str | None = None,
    follow_up: float | str | None = None,
    **options: Any,
) -> Plan:
    """Plan a study from its covariates, a model and stated parameters, with no outcomes.

    Args:
        model: `js.glm`, `js.selection`, `js.heckman`, `js.mmrm`, `js.diggle_kenward`,
            `js.survival`, `js.endogenous_treatment` or `js.custom`.
        *arguments: The model's own, with a frame of covariates as its data. The frame is repeated
            to each sample size, so two rows are enough for two equal arms.
        params: The true value of each parameter, by name. A δ or ρ that the model fixes is true
            unless it is stated here. An empty dict is refused with a list of the names.
        unit: The column of what a sample size counts. By default that is the `subject` of long
            data, the groups of a random term, or else rows.
        follow_up: For `js.survival`, the time at which subjects are censored, or a column of such
            times. By default everyone is followed to their event.
        **options: The model's own.

    Returns:
        The plan.

    Raises:
        DataError: If a parameter is absent or out of range, the frame has the outcome, or the
            model cannot be simulated.

    Examples:
        >>> params = {"Intercept": 0, "arm": 0.5, "sigma": 1}
        >>> plan = js.plan(js.glm, "y ~ arm", pd.DataFrame({"arm": [0, 1]}), params=params)
        >>> round(plan.compare("arm", 0, 1).truth, 3)
        0.5
    """
    if not isinstance(params, Mapping | pd.Series):
        raise DataError(f"params must be a dict by parameter name, not {params!r:.60}.")
    call, covariates = ModelCall.of(model, arguments, options, params.keys())
    return Plan(PlanState(call, covariates, params, unit, follow_up))
