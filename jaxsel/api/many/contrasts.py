"""Several contrasts of one fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.arithmetic import read_transform
from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.many.averages import Built, Row
from jaxsel.api.many.counts import counts
from jaxsel.api.many.intervals import TableIntervals
from jaxsel.api.many.table import JointTest
from jaxsel.api.options import Covariates
from jaxsel.api.state import ContrastState, FitState
from jaxsel.errors import warn
from jaxsel.frames import Table
from jaxsel.inference.hypotheses.null import default_null
from jaxsel.inference.spec import (
    DegreesOfFreedom,
    Variance,
)
from jaxsel.inference.variances.covariance import equality_test, natural_errors, null_test


@dataclass(frozen=True, repr=False, eq=False)
class Contrasts(TableIntervals):
    """Several contrasts of one fit. Get them from `Fit.compare_all`, `means` or `contrasts`.

    An index or a label picks one `Contrast`. A slice, a list or a mask picks several.
    """

    _members: list[tuple[dict[str, Any], ...]]
    _over: Table | None = None

    @classmethod
    def _of(cls, fit: FitState, built: Built) -> Self:
        labelled, settings, members = map(list, zip(*built.rows, strict=True))
        states = ContrastState.of_each(fit, labelled)
        labels = [each.label for each in labelled]
        return cls(labels, built.column, built.measure, settings, states, members, built.over)

    def _member(self, position: int) -> Contrast:
        return Contrast(self._states[position])

    @property
    def estimates(self) -> pd.Series:
        """The contrasts at the maximum, by label."""
        return pd.Series([e.natural() for e in self._estimates()], self.labels, name="estimate")

    @property
    def is_ratio(self) -> bool:
        """Whether all are ratios."""
        return all(each.labelled.estimand.is_ratio for each in self._states)

    @property
    def null(self) -> float:
        """The value of no effect that all share; NaN if there is none."""
        nulls = set(map(default_null, self._estimates()))
        return nulls.pop() if len(nulls) == 1 else np.nan

    @property
    def cov(self) -> pd.DataFrame:
        """The estimates' covariance, with the standard errors of `wald`."""
        matrix = natural_errors(self._estimates(), self._spec("wald", 0.95)).covariance
        return pd.DataFrame(matrix, self.labels, self.labels)

    def test(
        self,
        equal: bool | str | Sequence[str] = False,
        *,
        null: Any = None,
        cov: Variance | None = None,
        cluster: Any = None,
        covariates: Covariates | None = None,
        df: DegreesOfFreedom = None,
    ) -> JointTest:
        """The Wald test that all are null, or equal. Any that follow from the others count once.

        Args:
            equal: True tests that all are equal. A column of `settings`, or a list of them, tests
                that each contrast is the same across it: the interaction with a subgroup or visit.
            null: One value, or one for each contrast; no effect, by default.
            cov: As in `Contrast.wald`.
            cluster: As in `Contrast.wald`.
            covariates: As in `Contrast.wald`.
            df: As in `Contrast.wald`. By default it is an F test wherever the intervals use t:
                Kenward and Roger's for `js.mmrm`, and Hotelling's approximation for a sandwich.

        Returns:
            The statistic, its degrees of freedom and the p-value. Ratios are tested as logarithms.

        Raises:
            DataError: If the model leaves nothing to test, or a contrast has no standard error.

        Examples:
            >>> fit = js.glm("bdi ~ treatment * drug", trial)
            >>> fit.compare_all("treatment", "TAU", by="drug").test(equal="drug")
            Test that each contrast is the same across drug: F(1, 48) = 4.221, p = 0.04539.
        """
        spec = self._spec("wald", 0.95, cov=cov, cluster=cluster, covariates=covariates, df=df)
        if isinstance(equal, bool | np.bool_) and not equal:
            nulls, hypothesis = self._nulls(null)
            return JointTest._of(null_test(self._estimates(), nulls, spec), hypothesis)
        differences, hypothesis = self._differences(equal, null)
        result = equality_test(self._estimates(), differences, spec)
        self._warn_without_interaction(self.by if isinstance(equal, bool | np.bool_) else equal)
        return JointTest._of(result, hypothesis)

    def _warn_without_interaction(self, across: str | Sequence[str]) -> None:
        sample, column = self._fit.sample, self.column
        names = set(np.atleast_1d(across).tolist()) & set(sample.frame.columns if column else ())
        names = {name for name in names - {column} if not sample.names_visit(name)}
        if names and not any(d.joins(str(column), names) for d in sample.designs):
            warn(
                f"The formula has no interaction of {column!r} with {min(names)!r}. So these "
                "contrasts differ only through the link and the other covariates, and this is no "
                "test of an interaction. Add that term."
            )

    def counts(self) -> pd.DataFrame:
        """The subjects who really have each row's levels, in its subgroup and at its visit.

        Returns:
            A row for each contrast, with `subjects`, `observed` and `events`, which is NaN unless
            the outcome is binary or a survival time. Comparisons have the same of the reference.

        Raises:
            DataError: Unless the contrasts are from `compare_all` or `means`.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ treatment", trial, "binomial")
            >>> fit.means("treatment").counts()[["treatment", "subjects", "events"]]
              treatment  subjects  events
            0     BtheB        52       6
            1       TAU        48      12
        """
        labelled = [each.labelled for each in self._states]
        rows = list(map(Row, labelled, self._settings, self._members))
        return self._frame(counts(self._fit, rows, self._over))

    def transform(self, function: Callable[[Any], Any]) -> Self:
        """The same monotone function of each, as in `Contrast.transform`.

        Args:
            function: Of one number, such as `np.exp`.

        Returns:
            The contrasts.

        Raises:
            DataError: As `Contrast.transform` does.

        Examples:
            >>> fit = js.glm("I(bdi >= 14) ~ treatment + baseline", trial, "binomial")
            >>> slopes = fit.contrasts(["treatment[T.TAU]", "baseline"])
            >>> slopes.transform(np.exp).estimates.round(1).tolist()
            [3.2, 1.1]
        """
        transform, name = read_transform(function)
        labels = [f"{name}({label})" for label in self.labels]
        states = [c._monotone(transform, n)._state for c, n in zip(self, labels, strict=True)]
        return replace(self, labels=labels, _states=states, measure="")
