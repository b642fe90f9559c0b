"""A trial whose missing outcomes are imputed."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from jaxsel.api.imputation.analysis import read_analysis
from jaxsel.api.imputation.completed import conditional_means, random_imputations
from jaxsel.api.imputation.contrast import ImputedContrast
from jaxsel.api.imputation.many import ImputedContrasts, of_arms, of_given
from jaxsel.api.imputation.state import ImputationState
from jaxsel.api.imputation.together import Formula
from jaxsel.api.report import Report, Reported, warning_lines
from jaxsel.inference.imputation.strategies import STRATEGIES

Method = TypeVar("Method", bound=Callable[..., Any])


def _may_name_arms(method: Method) -> Method:
    """A fit's calls take the column first, so the same line is allowed here."""

    @wraps(method)
    def call(self: "Imputation", *arguments: Any, **options: Any) -> Any:
        arms, first = self._state.arms, arguments[0] if arguments else None
        is_column = isinstance(first, str) and first == arms.column and first not in arms.levels
        return method(self, *arguments[is_column:], **options)

    return cast(Method, call)


class Imputation(Reported):
    """Missing outcomes, imputed by each subject's strategy. Get one from `js.mmrm(...).impute`."""

    def __init__(self, state: ImputationState) -> None:
        self._state = state

    @_may_name_arms
    def compare(
        self, a: Any, b: Any, *, at: Mapping[str, Any] | None = None, adjust: str | None = None
    ) -> ImputedContrast:
        """The mean in arm `b` less that in arm `a`, from one regression over all arms at a visit.

        Here and in `compare_all` and `means`, the arms' column may come first, as for a fit.

        Args:
            a: The arm to compare with.
            b: The arm to compare.
            at: The visit, such as `{"week": 4}`; by default the last. It may also set columns of
                `adjust`.
            adjust: A one-sided formula of covariates, such as `"~ baseline + site"`. If they
                interact with the arm, the difference is averaged over all subjects.

        Returns:
            The contrast.

        Raises:
            DataError: If an arm or the visit is unknown, or a covariate is unknown at the visit.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> round(imputation.compare("TAU", "BtheB").estimate, 1)
            -2.6
        """
        return ImputedContrast(Formula.of(*read_analysis(self._state, [[a, b]], at, adjust)))

    def mean(
        self, arm: Any, *, at: Mapping[str, Any] | None = None, adjust: str | None = None
    ) -> ImputedContrast:
        """The least-squares mean of one arm: the regression of `compare`, averaged over everyone.

        Args:
            arm: The arm.
            at: As in `compare`.
            adjust: As in `compare`.

        Returns:
            The contrast.

        Raises:
            DataError: As `compare` does.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> round(imputation.mean("BtheB").estimate, 1)
            11.1
        """
        return ImputedContrast(Formula.of(*read_analysis(self._state, [[arm]], at, adjust)))

    @_may_name_arms
    def compare_all(
        self,
        reference: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        adjust: str | None = None,
    ) -> ImputedContrasts:
        """Each arm against a reference, or every pair, as `compare` gives them.

        Args:
            reference: The arm to compare with. By default all pairs, later against earlier.
            by: The visit, or columns that make subgroups, as in `Fit.compare_all`. An effect
                differs between subgroups only if `adjust` has their interaction with the arm.
            at: As in `compare`. A list of values gives a row for each.
            adjust: As in `compare`.

        Returns:
            The contrasts.

        Raises:
            DataError: As `compare` does.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> imputation.compare_all("TAU", by="month").test().df
            4
        """
        return of_arms(self._state, True, reference, by, at, adjust)

    @_may_name_arms
    def means(
        self,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        adjust: str | None = None,
    ) -> ImputedContrasts:
        """The least-squares mean of each arm, as `mean` gives them.

        Args:
            by: As in `compare_all`.
            at: As in `compare_all`.
            adjust: As in `compare`.

        Returns:
            The means.

        Raises:
            DataError: As `compare` does.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> round(float(imputation.means().estimates.iloc[-1]), 1)
            13.7
        """
        return of_arms(self._state, False, None, by, at, adjust)

    def contrasts(self, contrasts: Any) -> ImputedContrasts:
        """Any contrasts of this imputation, together.

        Args:
            contrasts: A list of contrasts or of tables of them, or a dict of contrasts by label.

        Returns:
            The contrasts.

        Raises:
            DataError: If one is of another imputation.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> len(imputation.contrasts([imputation.mean("TAU"), imputation.mean("BtheB")]))
            2
        """
        return of_given(self._state, contrasts)

    def to_frame(self) -> pd.DataFrame:
        """The long frame, completed by conditional means and any shifts.

        Its outcomes vary less than real ones, so a standard error from it alone is too small. For
        other analyses, use `draw`.

        Returns:
            A row for every subject and visit. The column `imputed` marks the missing outcomes.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> int(imputation.to_frame()["imputed"].sum())
            120
        """
        return conditional_means(self._state)

    def draw(self, imputations: int, *, seed: int | None = None) -> pd.DataFrame:
        """Multiple imputations, for any analysis that Rubin's rules can pool.

        Each draws the model's parameters, and then the missing outcomes given them.

        Args:
            imputations: How many completed data sets.
            seed: Imputation i depends only on this and on i. It is kept in the frame's `attrs`.

        Returns:
            Frames like that of `to_frame`, stacked, and numbered from 1 in the column `imputation`.
            A subject with a weight has rows for each `copy`, which are imputed apart.

        Raises:
            DataError: If the frame would be too large for memory.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> imputation.draw(20, seed=1).groupby("imputation").size().unique().tolist()
            [400]
        """
        return random_imputations(self._state, imputations, seed)

    def summary(self) -> Report:
        """The assumptions, and how many subjects of each arm have an event under each strategy.

        Returns:
            Text, which a notebook shows as HTML.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("copy_reference", arm="treatment", reference="TAU")
            >>> print(imputation.summary())
            Imputation: copy reference. The reference is treatment = TAU.
            <BLANKLINE>
                           BtheB TAU
            subjects          52  48
            no event          27  25
            copy reference    25  23
            <BLANKLINE>
            Outcomes imputed: 120 from an event on, and 0 in gaps.
        """
        state, imputer = self._state, self._state.imputer
        events, is_missing = imputer.events, np.isnan(imputer.outcome)
        has_event = events.first < is_missing.shape[1]
        counted = {"subjects": np.ones(len(has_event)), "no event": ~has_event} | {
            strategy.replace("_", " "): follows
            for strategy in STRATEGIES
            if (follows := has_event & events.follows(strategy)).any()
        }
        missing, after, left_out = (
            round(imputer.weight @ cells.sum(axis=1))
            for cells in (is_missing, imputer.is_shifted, events.left_out(imputer.outcome))
        )
        notes = [f"Outcomes imputed: {after:,} from an event on, and {missing - after:,} in gaps."]
        if left_out:
            notes.append(
                f"Outcomes observed at or after an event: {left_out:,} are left out of the model, "
                "which was refitted, and stay in the analysis."
            )
        table = state.count_by_arm(counted).T
        return Report(state.description, table, "\n".join(notes), warning_lines(state.messages))
