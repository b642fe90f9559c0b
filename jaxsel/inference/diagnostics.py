"""Whether a fit can be believed: a flag, a number and a message for each kind of trouble."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxsel.inference.estimation import Estimate
from jaxsel.inference.objective import Objective
from jaxsel.models.parameters import REAL
from jaxsel.numerics.jets import Array

# Chosen by simulation: see benchmarks/thresholds.py.
WEAK_DEPARTURE = 0.22
ILL_CONDITIONED = 1e5
# In standard errors for the estimates, and as a share for the standard errors.
QUADRATURE_CHANGE = 1e-3
# A logistic variable is close to this many standard normals.
_LOGISTIC_SCALE = 1.7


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
    rival_gap: float
    quadrature_change: float

    @property
    def flags(self) -> set[str]:
        """Empty for a sound fit."""
        return set(self.messages)


def _names_along(estimate: Estimate, jacobian: Array, directions: Array) -> tuple[str, ...]:
    """The parameters that move most, each against its own scale, along any of `directions`."""
    slopes = jacobian @ estimate.model.chart.basis * estimate.top.limits.free
    shares = np.linalg.norm(slopes @ directions, axis=1) / (np.linalg.norm(slopes, axis=1) + 1e-300)
    order = np.argsort(-shares, kind="stable")[:6]
    return tuple(
        estimate.model.parameters.names[k] for k in order if shares[k] > 0.2 * shares.max()
    )


def _departure_error(estimate: Estimate) -> float:
    departure, local = estimate.model.departure, estimate.information
    if departure is None or not estimate.top.limits.free[departure.coordinates].any():
        return np.nan
    variances = local.axes[departure.coordinates] ** 2 @ (
        1 / np.maximum(local.curvatures, local.floor)
    )
    stretch = np.hypot(_LOGISTIC_SCALE, estimate.point[departure.coordinates])
    return float(np.max(np.sqrt(variances) / (1.0 if departure.is_correlation else stretch)))


def _quadrature_change(estimate: Estimate) -> float:
    rows = estimate.model.rows
    if "refine" not in rows.columns or not estimate.is_regular:
        return 0.0
    finer = rows.replace(refine=jax.device_put(np.ones(rows.columns["refine"].shape, np.int8)))
    _, gradient, hessian = Objective(replace(estimate.model, rows=finer)).loglik(
        estimate.point[None]
    )
    local, before = estimate.information, estimate.top.here.loglik
    whitener = local.axes / np.sqrt(np.abs(local.curvatures))
    shift = np.linalg.norm((gradient[0] - before.gradient) @ whitener)
    stretch = np.linalg.norm(whitener.T @ (hessian[0] - before.hessian) @ whitener) / 2
    return float(np.max([shift, stretch]))


def _is_separation(estimate: Estimate) -> bool:
    """Whether only regression coefficients run off."""
    model, way = estimate.model, np.abs(estimate.escape)
    if not model.separable:
        return False
    others = np.array([bounds != REAL for bounds in model.parameters.ranges[: len(way)]])
    if model.departure is not None:
        others[model.departure.coordinates] = True
    return bool(way[others].max(initial=0.0) < 0.01 * way.max())


def diagnose(estimate: Estimate, jacobian: Array) -> Diagnostics:
    model, local, messages = estimate.model, estimate.information, {}
    bends = np.abs(local.curvatures[(local.axes**2).sum(0) > 1e-6])
    condition = float(np.sqrt(bends.max() / max(bends.min(), 1e-300)))
    flat = estimate.flat_axes
    weak = _names_along(
        estimate, jacobian, local.axes[:, flat] if flat.any() else local.axes[:, :1]
    )
    departure_error, change, rivals = (
        _departure_error(estimate),
        _quadrature_change(estimate),
        estimate.rivals,
    )
    gap = estimate.loglik - float(rivals[0].here.loglik.value) if rivals else np.inf
    is_scanned = not np.isnan(departure_error)

    if not estimate.converged:
        messages["not_converged"] = (
            "The fit did not converge, so none of its numbers should be used. The likelihood may be "
            "unbounded (a perfect fit), or not smooth. Check the model, or try other starting values."
        )
    elif estimate.escape.any():
        running = ", ".join(_names_along(estimate, jacobian, estimate.escape[:, None]))
        if _is_separation(estimate):
            messages["separation"] = (
                f"Some rows are predicted perfectly (separation), so {running} run to infinity. "
                "Report profile intervals, which remain valid, and not Wald intervals."
            )
        else:
            messages["boundary"] = (
                f"The maximum is on a boundary: {running} run to the edge of their range or to "
                "infinity. Report profile intervals and not Wald intervals"
                + (
                    ", or fix the selection parameter and use .sensitivity()."
                    if is_scanned
                    else "."
                )
            )
    elif flat.any():
        messages["singular"] = (
            f"The data cannot tell apart different values of {', '.join(weak)}: the information is "
            "singular, and the estimate is one of many. Report profile intervals, or fix one of them."
        )
    if is_scanned and (
        not model.has_instrument or (estimate.is_regular and departure_error > WEAK_DEPARTURE)
    ):
        cause = (
            "The data say little about how missingness depends on the outcome"
            if model.has_instrument
            else "No covariate is in the response formula alone, so only the assumed shape of the "
            "outcome's distribution says how missingness depends on the outcome"
        )
        messages["weakly_identified"] = (
            f"{cause}. Wald intervals will be too short. Report the profile interval, or fix the "
            "selection parameter and use .sensitivity()."
        )
    elif estimate.is_regular and condition > ILL_CONDITIONED:
        messages["weakly_identified"] = (
            f"The data say very little about a combination of {', '.join(weak)}. Report profile intervals."
        )
    if rivals and estimate.converged:
        messages["multiple_maxima"] = (
            f"The likelihood has another maximum, {gap:.3g} units below this one. See .maxima() on "
            "the fit or a contrast. Profile intervals take all maxima into account; Wald intervals do not."
        )
    if not change <= QUADRATURE_CHANGE:
        messages["quadrature"] = (
            f"A finer rule for the integral over missing outcomes moves the results by {change:.2g} "
            "standard errors. Trust no digit finer than that, and check the outcome for extreme values."
        )
    distance = float(np.abs(estimate.point * estimate.top.limits.free).max())
    gain = float(estimate.top.plan.decrement)
    return Diagnostics(messages, gain, distance, condition, weak, departure_error, gap, change)
