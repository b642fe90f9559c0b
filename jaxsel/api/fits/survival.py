"""A fitted model of a time to an event."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsel.api.arguments import numbers
from jaxsel.api.fits.fit import Fit
from jaxsel.api.fits.measures import at_least
from jaxsel.api.options import IntervalOptions, LimitMethod, read_specs
from jaxsel.api.report import flag_text
from jaxsel.errors import DataError, warn
from jaxsel.frames.survival import EVENT, SurvivalSample
from jaxsel.inference.spec import Alternative, IntervalResult, IntervalSpec
from jaxsel.models.model import Model
from jaxsel.models.survival.censoring import KaplanMeier, kaplan_meier

# Enough for a smooth line in a figure.
_USUAL_TIMES = 50
# A column with more values than this is a measurement, and not a grouping.
_MOST_CURVES = 12


def _log_log_limits(result: IntervalResult, alternative: Alternative) -> tuple[float, float]:
    """A Wald interval's margins, carried to log(-log S), whose limits stay from 0 to 1."""
    survival = result.estimate
    if not 0 < survival < 1:
        return max(result.lower, 0.0), min(result.upper, 1.0)
    margins = survival - np.array([result.lower, result.upper])
    with np.errstate(over="ignore", divide="ignore"):
        lower, upper = (survival ** np.exp(margins / (survival * -np.log(survival)))).tolist()
    return 0.0 if alternative == "less" else lower, 1.0 if alternative == "greater" else upper


class SurvivalFit(Fit):
    """What `js.survival` returns."""

    def __init__(self, model: Model, sample: SurvivalSample) -> None:
        super().__init__(model, sample)
        self._warn_if_hazard_is_negative()

    @property
    def _sample(self) -> SurvivalSample:
        assert isinstance(sample := self._state.sample, SurvivalSample)
        return sample

    def _warn_if_hazard_is_negative(self) -> None:
        """The likelihood keeps a spline's hazard positive only at the events."""
        model = self._state.model
        if (spline := model.data.shared.get("spline")) is None:
            return
        own = self._state.mle.coefficients[model.traits.n_coefficients :]
        if len(times := np.exp(spline.falling(own))):
            warn(
                f"The spline's hazard is negative at some {self._sample.outcome_name} from "
                f"{times[0]:.4g} to {times[-1]:.4g}, so its survival curve rises there. Use a "
                "lower df, or another family."
            )

    def _groups(self, column: str | None) -> Iterator[tuple[Any, np.ndarray, KaplanMeier]]:
        """Each level of `column`, with its rows and their Kaplan–Meier curve."""
        sample = self._sample
        if column is not None:
            sample.frame.complete(column, "column")
        codes, levels = sample.groups(column)
        if len(levels) > _MOST_CURVES:
            raise DataError(
                f"{column!r} has {len(levels):,} values, too many for a curve each. Put a column "
                "of groups in the data."
            )
        for code, level in enumerate(levels):
            rows = codes == code
            times, ended = np.asarray(sample.outcome)[rows], sample.status[rows] == EVENT
            yield level, rows, kaplan_meier(times, ended, sample.weights[rows])

    def curves(
        self,
        column: str | None = None,
        times: ArrayLike | None = None,
        *,
        standardise: bool = True,
        method: LimitMethod = "wald",
        level: float = 0.95,
        **options: Unpack[IntervalOptions],
    ) -> pd.DataFrame:
        """Survival curves with pointwise limits, beside Kaplan and Meier's.

        Args:
            column: A column with a curve for each of its values. By default there is one curve.
            times: Where to give them; by default at zero, and at 50 times across those seen.
            standardise: Whether each curve is of all subjects with `column` set to its value.
                Otherwise it is of those who have that value, as the Kaplan–Meier curve is.
            method: `"wald"` limits, which are formed on log(-log S), or `"profile"`.
            level: The confidence level.
            **options: `df`, `cov`, `cluster` and `covariates` for Wald, or `cutoff` for profiles.

        Returns:
            A row for each curve and time, with `group`, `time`, `estimate`, `se`, `lower`,
            `upper`, `kaplan_meier` and `flags`. The Kaplan–Meier curve is NaN past the last
            time of its group, unless it has reached zero.

        Raises:
            DataError: If a time is negative, or a column to be set is not in the formula.

        Examples:
            >>> cancer = rdatasets.data("survival", "gbsg")
            >>> fit = js.survival("rfstime ~ hormon + nodes", cancer, "spline", event="status")
            >>> fit.curves("hormon", [1825])[["group", "estimate", "kaplan_meier"]].round(3)
               group  estimate  kaplan_meier
            0      0     0.436         0.437
            1      1     0.555         0.581
        """
        sample = self._sample
        [spec] = read_specs(self._state, [method], level, None, options)
        if times is None:
            seen = np.asarray(sample.outcome)
            times = np.append(0.0, np.linspace(seen.min(), seen.max(), _USUAL_TIMES))
        if (times := numbers(times, "times").ravel()).min() < 0:
            raise DataError(f"times must be zero or more, not {times.min():g}.")
        is_set = standardise and column is not None
        if is_set and sample.frame.resolve(column, "column") not in sample.mean_columns:
            raise DataError(
                f"{column!r} is not in the formula, so setting it changes nothing. With "
                "standardise=False, each curve is of the subjects who have that value."
            )
        frames = []
        for group, rows, observed in self._groups(column):
            at = {str(column): group} if is_set else None
            over = None if is_set or rows.all() else sample.frame.take(rows)
            fitted = [self._survival(time, at, over, replace(spec, check=False)) for time in times]
            frame = pd.DataFrame(fitted, columns=["estimate", "se", "lower", "upper", "flags"])
            frame.insert(0, "group", [group] * len(times))
            frame.insert(1, "time", times)
            frame.insert(len(frame.columns) - 1, "kaplan_meier", observed.at(times))
            frames.append(frame)
        return pd.concat(frames, ignore_index=True)

    def _survival(self, time: float, at: Any, over: Any, spec: IntervalSpec) -> tuple[Any, ...]:
        if time == 0:
            return 1.0, 0.0, 1.0, 1.0, ""
        contrast = self.mean(at, over, of=at_least(time))._state
        [[found]] = self._state.intervals(lambda: [contrast.estimates], [spec])
        limits = found.lower, found.upper
        if spec.method == "wald":
            limits = _log_log_limits(found, spec.alternative)
        flags = set(found.all_messages) - {"outside_range"}
        return found.estimate, found.se, *limits, flag_text(flags)
