"""`of=`: what is found for each row before it is averaged, and the words for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from jaxsel.api.arguments import number
from jaxsel.api.state import FitState
from jaxsel.errors import SAME_WORD, DataError, suggestion, warn
from jaxsel.frames.longitudinal.every_visit import EveryVisit
from jaxsel.frames.sample import Sample
from jaxsel.inference.estimands.estimand import require_means
from jaxsel.models.means import MEAN, Means, Measure
from jaxsel.models.parameters import UNIT

Of: TypeAlias = Measure | Literal["mean", "observed_mean", "response_rate"] | Callable[[Any], Any]

_NAMED = ("mean", "observed_mean", "response_rate")
# A time before the first event is ordinary. One this many times earlier is likely in other units.
_OTHER_UNITS = 100


def at_most(value: float) -> Measure:
    """P(Y ≤ value), for `of=`: a risk by some time, or the share with a low score.

    Args:
        value: The threshold, on the scale of the formula's left side. A count equal to it counts.

    Returns:
        The measure.

    Raises:
        DataError: Unless `value` is one finite number.

    Examples:
        >>> fit = js.glm("bdi ~ treatment + baseline", trial)
        >>> round(fit.compare("treatment", "TAU", "BtheB", of=js.at_most(9.5)).estimate, 3)
        0.171
    """
    return Measure("at_most", number(value, "The value of js.at_most"))


def at_least(value: float) -> Measure:
    """P(Y ≥ value), for `of=`: survival to some time, or the share with a high score.

    Args:
        value: As in `at_most`.

    Returns:
        The measure.

    Raises:
        DataError: Unless `value` is one finite number.

    Examples:
        >>> fit = js.glm("bdi ~ treatment + baseline", trial)
        >>> round(fit.mean(of=js.at_least(14)).estimate, 3)
        0.384
    """
    return Measure("at_least", number(value, "The value of js.at_least"))


def restricted_mean(value: float) -> Measure:
    """E[min(Y, value)], for `of=`: the mean survival time up to a horizon, or a capped cost.

    Args:
        value: The cap, on the scale of the formula's left side.

    Returns:
        The measure.

    Raises:
        DataError: Unless `value` is one finite number.

    Examples:
        >>> fit = js.glm("bdi ~ treatment + baseline", trial)
        >>> round(fit.compare("treatment", "TAU", "BtheB", of=js.restricted_mean(20)).estimate, 3)
        -3.321
    """
    return Measure("restricted_mean", number(value, "The value of js.restricted_mean"))


def _read(of: Any) -> Measure:
    if isinstance(of, Measure):
        return of
    if of is None:
        return MEAN
    if isinstance(of, str) and of in _NAMED:
        return Measure(of)  # type: ignore[arg-type]
    for maker in (at_most, at_least, restricted_mean):
        if of is maker or (isinstance(of, str) and of == maker.__name__):
            raise DataError(f"{maker.__name__} needs its value, as in of=js.{maker.__name__}(10).")
    if callable(of):
        return Measure("function", function=of)
    nearest = f"{suggestion(of, _NAMED, SAME_WORD)} Or use" if isinstance(of, str) else "Use one of"
    raise DataError(
        f"of={of!r:.60} is not a measure. {nearest} js.at_most(v), js.at_least(v) and "
        "js.restricted_mean(v)."
    )


def _reading(sample: Sample, names: tuple[str, ...], every_visit: bool) -> Sample:
    """The sample as it would be if these were the designs of its mean."""
    named = dict(sample.measure_designs)
    if every_visit:
        # Nobody can leave at the first visit.
        for name, first in (("outcome", 0), ("response", 1)):
            named[name] = EveryVisit.of(named[name], sample, first)
    designs = tuple(named[name] for name in names)
    used = frozenset().union(*(design.variables for design in designs))
    partly_known = tuple(name for name in sample.partly_known if name in used)
    return replace(sample, designs=designs, partly_known=partly_known)


def _warn_if_beyond_data(measure: Measure, sample: Sample) -> None:
    """Most often the threshold is in other units, or the outcome is logged."""
    assert sample.outcome is not None
    low, high, value = np.nanmin(sample.outcome), np.nanmax(sample.outcome), measure.threshold
    is_below = value < (low / _OTHER_UNITS if low > 0 else low)
    # A cap above every outcome leaves about the mean, which is no extrapolation.
    if is_below or (value > high and measure.is_probability):
        warn(
            f"The observed values of {sample.outcome_name} run from {low:.4g} to {high:.4g}, so "
            f"this js.{measure.kind} rests wholly on the shape of the fitted tail. Check that its "
            "value is on that scale."
        )


@dataclass(frozen=True, eq=False)
class Quantity:
    """A measure of one fit. `sample` gives the rows' covariates that `means` reads."""

    measure: Measure
    means: Means
    sample: Sample
    has_trials: bool

    @classmethod
    def of(cls, state: FitState, of: Any) -> Self:
        measure, sample, rows = _read(of), state.sample, state.model.rows
        means = require_means(state.model, measure)
        if means.designs is not None:
            sample = _reading(sample, means.designs, means.reads_every_visit)
        has_trials = rows is not None and rows.copies is not None
        if measure.has_threshold and not has_trials and not means.outcome_name:
            _warn_if_beyond_data(measure, sample)
        return cls(measure, means, sample, has_trials)

    @property
    def is_risk(self) -> bool:
        return self.means.bounds == UNIT and self.measure.kind != "restricted_mean"

    @property
    def in_outcome_units(self) -> bool:
        return not self.measure.is_probability and self.measure.function is None

    @property
    def _words(self) -> tuple[str, str]:
        name = self.means.outcome_name or self.sample.outcome_name
        value = f"{self.measure.threshold:z.12g}"
        each = " in one trial" if self.has_trials else ""
        mean = f"{'risk of' if self.is_risk else 'mean'} {name}"
        match self.measure.kind:
            case "at_most" | "at_least":
                event = f"{name} {'≤' if self.measure.kind == 'at_most' else '≥'} {value}{each}"
                return f"P({event})", f"probability that {event}"
            case "response_rate":
                return f"response rate of {name}", f"probability that {name} is observed"
            case "function":
                call = f"{self.measure!r}(p)".replace("<lambda>", "of")
                return call, f"mean of {call}"
            case "restricted_mean":
                mean = f"restricted mean {name}{each} up to {value}"
            case "observed_mean":
                mean = f"{mean} if observed"
        return mean, mean

    @property
    def label(self) -> str:
        """For a table or an axis."""
        return self._words[0]

    @property
    def noun(self) -> str:
        """To follow "the" in a sentence."""
        return self._words[1]

    def labelled(self, comparison: str) -> str:
        """A comparison is of means, unless its label says otherwise."""
        return comparison if self.measure == MEAN else f"{self.label}, {comparison}"
