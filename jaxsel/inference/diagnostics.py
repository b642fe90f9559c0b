"""Whether a fit can be believed: a flag, a number and a message for each kind of trouble."""

from dataclasses import dataclass, field, replace

import numpy as np

from jaxsel.inference import advice
from jaxsel.inference.mle.checks import FitChecks
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.mle.spikes import COLLAPSED
from jaxsel.models.random_effects.model import structure_of
from jaxsel.models.sensitivity import SensitivityParameter
from jaxsel.numerics.types import TINY, Array

# Chosen by simulation: see benchmarks/thresholds.py.
WEAK_DEPARTURE = 0.3
WEAK_INSTRUMENT = 16.0
# About the information on atanh(rho), at missing at random, that so weak an instrument gives.
WEAK_AT_RANDOM = 4.0
# The information's own condition number is the square of this, which leaves six digits.
ILL_CONDITIONED = 1e5
# In standard errors for the estimates, and as a share for the standard errors.
QUADRATURE_CHANGE = 1e-3
# A message names at most this many parameters, each with at least this share of the largest move.
_MOST_NAMES = 6
_NAMED_SHARE = 0.2
# Under separation, parameters other than coefficients move by less than this share of the most.
_STILL_SHARE = 0.01
# From here on, a difference of log-gammas has too few digits left to climb by.
_RUN_OFF = 1e7

_DEGENERATE = (
    "The random effects are at the edge of their range: a standard deviation is estimated as zero, "
    "or effects as perfectly correlated. The fit is valid. For a standard deviation or a "
    "correlation, use .profile()."
)


@dataclass(frozen=True)
class Diagnostics:
    """What was checked on a fit.

    Attributes:
        messages: For each flag that is raised, what it means and what to do.
        remaining_gain: What one more Newton step would add to the log-likelihood.
        distance: How far the estimate is from the start, in standardised units. It is large
            when the maximum is at infinity.
        condition: The condition number of the standardised information; units do not affect it.
        weak_parameters: The parameters along the direction with least information.
        departure_error: The largest standard error of an estimated δ or ρ, on the scale of
            atanh(ρ); NaN if there is none.
        instrument_strength: The Wald χ², less its degrees of freedom, of the terms that are in
            the response formula alone, at missing at random; NaN unless δ or ρ is estimated.
        rival_gap: How far the next maximum is below this one; infinite if there is none.
        quadrature_change: The largest shift under a finer rule of integration, of an estimate in
            standard errors or of a standard error as a share of itself.
    """

    messages: dict[str, str] = field(repr=False)
    remaining_gain: float
    distance: float
    condition: float
    weak_parameters: tuple[str, ...]
    departure_error: float
    instrument_strength: float
    rival_gap: float
    quadrature_change: float

    @property
    def flags(self) -> set[str]:
        """Empty for a sound fit."""
        return set(self.messages)


def names_along(mle: MLE, directions: Array) -> tuple[str, ...]:
    """The parameters that move most, each against its own scale, along any of `directions`."""
    jacobian = mle.parameters.jacobian @ mle.model.space.basis * mle.mode.free
    moves = np.linalg.norm(jacobian @ directions, axis=1)
    shares = moves / (np.linalg.norm(jacobian, axis=1) + TINY)
    order = np.argsort(-shares, kind="stable")[:_MOST_NAMES]
    names = mle.model.parameters.names
    return tuple(names[k] for k in order if shares[k] > _NAMED_SHARE * shares.max())


def _is_separation(mle: MLE) -> bool:
    """Whether only regression coefficients run off."""
    if not mle.model.traits.separable:
        return False
    moves = np.abs(mle.mode.divergent_direction)
    is_coefficient = mle.model.parameters.with_role("coefficient")[: len(moves)]
    return bool(moves[~is_coefficient].max(initial=0.0) < _STILL_SHARE * moves.max())


def _has_collapsed(mle: MLE) -> bool:
    """Whether only rounding stopped a scale on its way to zero."""
    if not mle.model.traits.has_scale or mle.mode.diverges or not mle.flat_directions.any():
        return False
    # The coordinates give each unit a curvature near one.
    return bool(mle.curvature.eigenvalues.max() > COLLAPSED * (mle.model.nobs or 1))


def _doubt_of_sign(mle: MLE) -> str:
    """R's and SciPy's optimisers minimise, so a function written for them climbs without end."""
    if "coefficient" in mle.model.parameters.roles or mle.loglik <= 0:
        return ""
    return " Your function is maximised, so it must not be a negative log-likelihood."


def _run_off(mle: MLE) -> str:
    """Why a user's model may not converge, if a bounded parameter is huge."""
    known, values = mle.model.parameters, mle.parameters.values
    is_huge = (values > _RUN_OFF) & ~known.fixed & (np.array(known.bounds)[:, 0] > -np.inf)
    if mle.model.traits.known_smooth or not is_huge.any():
        return ""
    return (
        f" {known.names[is_huge.argmax()]} is {values[is_huge][0]:.2g}. If it is a size or degrees "
        "of freedom, the data favour its limit, near which a density is lost in rounding: fit the "
        "limiting model, or give it an upper bound in constraints."
    )


def _trouble_at_mode(mle: MLE, checks: FitChecks, weak: str) -> dict[str, str]:
    if not mle.converged:
        return {
            "not_converged": "The fit did not converge, so none of its numbers should be used. The "
            "likelihood may be unbounded (a perfect fit), or not smooth. Check the model, or try "
            "other starting values." + (_run_off(mle) or _doubt_of_sign(mle))
        }
    if _has_collapsed(mle):
        return {
            "not_converged": "The likelihood grows without bound as the scale shrinks to zero, so "
            "none of the fit's numbers should be used. The formula fits the outcomes exactly, as "
            "with no more events than coefficients. Use fewer terms."
        }
    if not (mle.mode.diverges or checks.is_smooth()[0]):
        return {
            "not_converged": "The likelihood's derivatives do not match its values, so neither the "
            "estimate nor its standard errors should be used. Smooth any kink or jump (abs, "
            "maximum, where) whose place depends on a parameter, or fix that parameter."
            + _run_off(mle)
        }
    remedy = advice.for_parameters_in_doubt(mle.model)
    if mle.mode.diverges:
        running = ", ".join(names_along(mle, mle.mode.divergent_direction[:, None]))
        if _is_separation(mle):
            return {
                "separation": "Some rows are predicted perfectly (separation), so there is no "
                f"finite estimate of {running}. {remedy}"
            }
        if mle.model.estimates_sensitivity:
            remedy = f"Wald intervals do not hold there. {advice.for_weak_selection(mle.model)}"
        return {
            "boundary": f"The maximum is at infinity or at the edge of the range of {running}. "
            + remedy
            + _doubt_of_sign(mle)
        }
    if checks.is_at_corner()[0]:
        return {
            "boundary": "The maximum is at independence, where this copula is reflected and the "
            "likelihood has a corner. Standard errors and Wald intervals are too small there. "
            f"{advice.for_weak_selection(mle.model)}"
        }
    if mle.flat_directions.any():
        return {
            "singular": f"The data cannot tell apart different values of {weak}: the information "
            f"is singular, and the estimate is one of many. {remedy}"
        }
    return {}


def _rivalry(mle: MLE) -> str:
    rival = mle.rivals[0]
    gap = mle.loglik - float(rival.loglik)
    height = f"{gap:.3g} units below this one"
    if gap < mle.margin:
        height = "as high as this one (as when labels can be swapped)"
    names = ", ".join(names_along(mle, (rival.point - mle.point)[:, None]))
    return (
        f"The likelihood has another maximum, {height}, with other values of {names}: see "
        f".maxima(). {advice.for_several_maxima(mle.model)}"
    )


def _weak_departure(mle: MLE, found: Diagnostics, parameter: SensitivityParameter) -> str:
    equation, dependence = parameter.equation, parameter.dependence
    remedy = f"Wald intervals will be too short. {advice.for_weak_selection(mle.model)}"
    shape = f"so only the assumed shape of the outcome's distribution says {dependence}. {remedy}"
    if parameter.instruments.exist is None:
        if FitChecks.of(mle).information_at_random()[0] < WEAK_AT_RANDOM:
            return f"Near {parameter.origin} the likelihood has almost no curvature, {shape}"
    elif not parameter.instruments.exist:
        return f"No covariate is in the {equation} formula alone, {shape}"
    if not mle.is_regular:
        return ""
    if found.instrument_strength < WEAK_INSTRUMENT:
        alone = f"The covariates in the {equation} formula alone"
        return f"{alone} barely predict the {equation}, {shape}"
    if found.departure_error > WEAK_DEPARTURE:
        return f"The data say little about {dependence}. {remedy}"
    return ""


def _weakness(mle: MLE, found: Diagnostics) -> str:
    parameter = mle.model.sensitivity if mle.model.estimates_sensitivity else None
    if parameter and (message := _weak_departure(mle, found, parameter)):
        return message
    if mle.is_regular and found.condition > ILL_CONDITIONED:
        names = ", ".join(found.weak_parameters)
        remedy = advice.for_parameters_in_doubt(mle.model)
        return f"The data say very little about a combination of {names}. {remedy}"
    return ""


def diagnose(mle: MLE) -> Diagnostics:
    curvature, flat, others = mle.curvature, mle.flat_directions, mle.secondary_modes
    checks = FitChecks.of(mle)
    weakest = curvature.eigenvectors[:, curvature.moves_free][:, :1]
    found = Diagnostics(
        messages={},
        remaining_gain=float(mle.mode.decrement),
        distance=float(np.abs(mle.point * mle.mode.free).max()),
        condition=float(checks.condition()[0]),
        weak_parameters=names_along(
            mle, curvature.eigenvectors[:, flat] if flat.any() else weakest
        ),
        departure_error=float(checks.departure_error()[0]),
        instrument_strength=float(checks.instrument_strength()[0]),
        rival_gap=mle.loglik - float(others[0].loglik) if others else np.inf,
        quadrature_change=float(checks.quadrature_change()[0]) if mle.is_regular else 0.0,
    )
    messages = _trouble_at_mode(mle, checks, ", ".join(found.weak_parameters))
    if mle.converged and not mle.mode.diverges and checks.is_degenerate()[0]:
        messages.setdefault("boundary", _DEGENERATE)
    if weakness := _weakness(mle, found):
        messages["weakly_identified"] = weakness
    if mle.converged and mle.rivals:
        messages["multiple_maxima"] = _rivalry(mle)
    if not found.quadrature_change <= QUADRATURE_CHANGE:
        over = "missing outcomes" if structure_of(mle.model) is None else "random effects"
        messages["quadrature"] = (
            f"A finer rule for the integral over {over} moves the results by "
            f"{found.quadrature_change:.2g} standard errors. Trust no digit finer than that, and "
            "check the outcome for extreme values."
        )
    return replace(found, messages=messages)


@np.errstate(all="ignore")
def may_be_flagged(checks: FitChecks) -> np.ndarray:
    """For regular fits with one mode each, whether `diagnose` would raise a flag."""
    model = checks.objective.model
    is_flagged = ~checks.is_smooth() | ~(checks.quadrature_change() <= QUADRATURE_CHANGE)
    is_flagged |= (checks.condition() > ILL_CONDITIONED) | checks.is_degenerate()
    if model.sensitivity is not None and model.estimates_sensitivity:
        exist = model.sensitivity.instruments.exist
        is_flagged |= (
            checks.information_at_random() < WEAK_AT_RANDOM if exist is None else not exist
        )
        is_flagged |= checks.is_at_corner()
        is_flagged |= checks.instrument_strength() < WEAK_INSTRUMENT
        is_flagged |= checks.departure_error() > WEAK_DEPARTURE
    return is_flagged
