"""Profile intervals, likelihood-ratio statistics and constrained fits of a contrast."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtr, chdtrc, chdtri

from jaxsel.api.arguments import confidence, count, number, numbers, seed_or_fresh
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.interval import ProfileInterval
from jaxsel.api.report import Report, Reported
from jaxsel.api.resampling import simulations
from jaxsel.api.wald import null_value
from jaxsel.errors import DataError, check_choice, warn
from jaxsel.inference import calibration
from jaxsel.inference.bootstrap import half_width
from jaxsel.inference.constrained import Pinned, pinned
from jaxsel.inference.profile import confidence_set, on_natural_scale
from jaxsel.inference.replicates import seed_words
from jaxsel.numerics.jets import Array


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
        """A tidy row for each parameter."""
        return self.params.rename_axis("parameter").reset_index()

    def summary(self) -> Report:
        """A table for people."""
        return Report(
            f"Constrained to {self.value:g}: log-likelihood {self.loglik:.3f}",
            self.params.to_frame(),
        )


def _pinned(fitted: Fitted, target: Target, values: Array) -> Pinned:
    fitted.study.refuse_if_sampled("A likelihood-ratio statistic")
    estimand, (low, high) = target.estimand, target.estimand.range
    possible = (low <= values) & (values <= high) & (np.isfinite(values) | estimand.is_log)
    found = fitted.checked(
        lambda objective: pinned(
            objective, fitted.region(target), estimand.working(values[possible])
        )
    )
    whole = Pinned(
        np.full(len(values), -np.inf), *np.full((2, len(values), len(fitted.model.free)), np.nan)
    )
    for part, known in zip(whole, found, strict=True):
        part[possible] = known
    # An edge of the range is reached only if the likelihood levels off on the way there.
    at_edge = np.isin(values, (low, high))
    whole.loglik[at_edge & ~(whole.loglik > fitted.estimate.loglik - 25)] = -np.inf
    if (failed := np.isnan(whole.loglik)).any():
        warn(
            f"The constrained fit failed at {values[failed][:5].tolist()}, "
            "so the statistic is NaN there."
        )
    return whole


def statistic(fitted: Fitted, target: Target, d: Any) -> Any:
    values = numbers(d, "d", allow_infinite=True)
    held = _pinned(fitted, target, values.ravel()).loglik
    result = np.maximum(2 * (fitted.estimate.loglik - held), 0.0).reshape(values.shape)
    return result if values.ndim else float(result)


def constrained_fit(fitted: Fitted, target: Target, d: Any) -> ConstrainedFit:
    value = number(d, "d")
    (loglik,), (point,), _ = _pinned(fitted, target, np.array([value]))
    if loglik == -np.inf:
        raise DataError(f"d={value:g} cannot be attained by {target.label} in this model.")
    names = fitted.model.parameters.names
    values = fitted.parameters_at(point) if np.isfinite(loglik) else np.full(len(names), np.nan)
    params = pd.Series(values, names, name="estimate")
    return ConstrainedFit(value, params, float(loglik) + fitted.model.constant)


def _calibrated(
    fitted: Fitted,
    target: Target,
    level: float,
    replicates: int,
    seed: int,
    executor: Executor | None,
    null: float,
) -> tuple[list[Any], dict[str, Any]]:
    estimand, nominal = target.estimand, float(chdtri(1, 1 - level))
    fitted.checked(lambda objective: confidence_set(objective, fitted.region(target, nominal)))
    stream = simulations(fitted, seed_words(seed, 1))
    found = fitted.checked(
        lambda objective: calibration.calibrated_set(
            objective, fitted.region(target, nominal), stream, level, replicates, executor
        )
    )
    table = pd.DataFrame(
        [
            (estimand.natural(d), cutoff.value, float(half_width(cutoff.band)), cutoff.failed)
            for d, cutoff in sorted(found.cutoffs.items())
        ],
        columns=["value", "cutoff", "monte_carlo_error", "failed"],
    )
    if failed := int(table["failed"].sum()):
        warn(
            f"{failed:,} refits failed in the calibration. "
            "They count as extreme, which lengthens the interval."
        )

    def test() -> float:
        if (observed := statistic(fitted, target, null)) == np.inf:
            return 0.0
        simulated = calibration.statistics_at(
            fitted.region(target), stream, float(estimand.working(null)), replicates, None
        )
        return calibration.p_value(simulated, observed)

    ends = [
        found.ends.get(end.value, (np.nan, 0.0))
        for end in (found.pieces[0][0], found.pieces[-1][1])
    ]
    limits = estimand.natural(np.array([found.pieces[0][0].value, found.pieces[-1][1].value]))
    errors = [
        error * limit if estimand.is_log and error else error
        for (_, error), limit in zip(ends, limits.tolist(), strict=True)
    ]
    details = {
        "cutoffs": (ends[0][0], ends[1][0]),
        "monte_carlo_error": tuple(errors),
        "calibration": table,
    }
    return found.pieces, details | {"seed": seed, "detail": "calibrated", "_test": test}


def profile_interval(
    fitted: Fitted,
    target: Target,
    level: float,
    cutoff: Any,
    seed: Any,
    replicates: Any,
    executor: Executor | None,
    null: Any,
) -> ProfileInterval:
    fitted.study.refuse_if_sampled("A profile interval")
    level, null = confidence(level), null_value(target, null)
    if isinstance(cutoff, str):
        check_choice("cutoff", cutoff, ["chi2", "bootstrap"])
        nominal = float(chdtri(1, 1 - level))
    else:
        nominal = number(cutoff, "cutoff", 0)
        level = float(chdtr(1, nominal))
    if cutoff == "bootstrap":
        least = int(np.ceil(5 / (1 - level)))
        replicates = (
            max(2000, 4 * least) if replicates is None else count(replicates, "replicates", least)
        )
        pieces, details = _calibrated(
            fitted, target, level, replicates, seed_or_fresh(seed), executor, null
        )
    elif replicates is not None or executor is not None:
        raise DataError('replicates and executor need cutoff="bootstrap".')
    else:
        pieces = fitted.checked(
            lambda objective: confidence_set(objective, fitted.region(target, nominal))
        )
        details = {
            "cutoffs": (nominal, nominal),
            "_test": lambda: float(chdtrc(1, statistic(fitted, target, null))),
        }
    pieces, messages = on_natural_scale(fitted.region(target, nominal), pieces), {}
    if any(np.isnan(end.value) for piece in pieces for end in piece):
        messages["failed"] = (
            "The search for a profile limit failed, so it is NaN. The likelihood or the contrast "
            "may be undefined or not smooth there. Look at .curve(), or use the bootstrap."
        )
        warn(messages["failed"])
    return ProfileInterval(
        estimate=float(target.estimand.natural(fitted.centre(target))),
        lower=pieces[0][0].value,
        upper=pieces[-1][1].value,
        level=level,
        method="profile",
        label=target.label,
        messages=fitted.diagnostics.messages | messages,
        pieces=[(low.value, high.value) for low, high in pieces],
        ends=(pieces[0][0].verdict, pieces[-1][1].verdict),
        **details,
    )


def default_values(fitted: Fitted, target: Target) -> Array:
    """Values that span the 99.5% set, or its finite part."""
    estimand, region = target.estimand, fitted.region(target, 7.88)
    pieces = fitted.checked(
        lambda objective: confidence_set(objective, fitted.region(target, 7.88))
    )
    ends = np.array([end.value for piece in pieces for end in piece])
    finite = np.r_[
        ends[np.isfinite(ends)], [region.centre] * bool(np.isfinite(fitted.centre(target)))
    ]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = max(high - low, 3.0 if estimand.is_log else 3 * region.width)
    return estimand.natural(
        np.linspace(low - margin * np.isinf(ends[0]), high + margin * np.isinf(ends[-1]), 61)
    )
