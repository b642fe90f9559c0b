"""Whether a fit can be believed: a flag, a number and a message for each kind of trouble."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxsel.inference.estimation import Estimate
from jaxsel.inference.objective import Objective
from jaxsel.inference.smoothness import ROUGH, roughness
from jaxsel.models.parameters import REAL
from jaxsel.numerics.jets import Array
from jaxsel.numerics.quadratic import Quadratic

# Chosen by simulation: see benchmarks/thresholds.py.
WEAK_DEPARTURE, WEAK_INSTRUMENT = 0.3, 16.0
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


def _instrument_strength(estimate: Estimate) -> float:
    model, scan = estimate.model, estimate.scan
    if scan is None or model.departure is None or model.instruments is None:
        return np.nan
    at_random, free = scan.points[0, 0, len(scan.positions) // 2], model.free.copy()
    free[model.departure.coordinates] = False
    local = Quadratic.of(-Objective(model).loglik(at_random[None]).hessian[0], free)
    effects = model.instruments @ model.chart.coefficients(at_random)[: len(free)]
    spread = local.solve(model.instruments) @ model.instruments.T
    return float(effects @ np.linalg.solve(spread, effects) - len(effects))


def _is_separation(estimate: Estimate) -> bool:
    """Whether only regression coefficients run off."""
    model, way = estimate.model, np.abs(estimate.escape)
    if not model.separable:
        return False
    others = np.array([bounds != REAL for bounds in model.parameters.ranges[: len(way)]])
    if model.departure is not None:
        others[model.departure.coordinates] = True
    return bool(way[others].max(initial=0.0) < 0.01 * way.max())


def _trouble_at_top(estimate: Estimate, jacobian: Array, weak: str) -> dict[str, str]:
    if not estimate.converged:
        return {
            "not_converged": "The fit did not converge, so none of its numbers should be used. The "
            "likelihood may be unbounded (a perfect fit), or not smooth. Check the model, or try "
            "other starting values."
        }
    if not estimate.model.charted and not estimate.escape.any() and roughness(estimate) > ROUGH:
        return {
            "not_converged": "The likelihood's derivatives do not match its values, so neither the "
            "estimate nor its standard errors should be used. Smooth any kink or jump (abs, "
            "maximum, where) whose place depends on a parameter, or fix that parameter."
        }
    if estimate.escape.any():
        running = ", ".join(_names_along(estimate, jacobian, estimate.escape[:, None]))
        if _is_separation(estimate):
            return {
                "separation": "Some rows are predicted perfectly (separation), so there is no "
                f"finite estimate of {running}. Report profile intervals, and not Wald intervals."
            }
        return {
            "boundary": f"The maximum is at infinity or at the edge of the range of {running}. "
            "Report profile intervals, and not Wald intervals"
            + (
                ", or fix the selection parameter and use .sensitivity()."
                if estimate.model.scanned
                else "."
            )
        }
    if estimate.flat_axes.any():
        return {
            "singular": f"The data cannot tell apart different values of {weak}: the information "
            "is singular, and the estimate is one of many. Report profile intervals, or fix one."
        }
    return {}


def _weakness(estimate: Estimate, found: Diagnostics) -> str:
    advice = (
        "Wald intervals will be too short. Report the profile interval, or fix the selection "
        "parameter and use .sensitivity()."
    )
    shape = (
        "so only the assumed shape of the outcome's distribution says how missingness depends on "
        f"the outcome. {advice}"
    )
    if estimate.model.scanned and not estimate.model.has_instrument:
        return f"No covariate is in the response formula alone, {shape}"
    if not estimate.is_regular:
        return ""
    if found.instrument_strength < WEAK_INSTRUMENT:
        return f"The covariates in the response formula alone barely predict the response, {shape}"
    if found.departure_error > WEAK_DEPARTURE:
        return f"The data say little about how missingness depends on the outcome. {advice}"
    if found.condition > ILL_CONDITIONED:
        names = ", ".join(found.weak_parameters)
        return f"The data say very little about a combination of {names}. Report profile intervals."
    return ""


def diagnose(estimate: Estimate, jacobian: Array) -> Diagnostics:
    local, flat, rivals = estimate.information, estimate.flat_axes, estimate.rivals
    is_free = local.free_axes
    bends, weakest = np.abs(local.curvatures[is_free]), local.axes[:, is_free][:, :1]
    found = Diagnostics(
        messages={},
        remaining_gain=float(estimate.top.plan.decrement),
        distance=float(np.abs(estimate.point * estimate.top.limits.free).max()),
        condition=float(np.sqrt(bends.max() / max(bends.min(), 1e-200))),
        weak_parameters=_names_along(
            estimate, jacobian, local.axes[:, flat] if flat.any() else weakest
        ),
        departure_error=_departure_error(estimate),
        instrument_strength=_instrument_strength(estimate),
        rival_gap=estimate.loglik - float(rivals[0].here.loglik.value) if rivals else np.inf,
        quadrature_change=_quadrature_change(estimate),
    )
    messages = _trouble_at_top(estimate, jacobian, ", ".join(found.weak_parameters))
    if weakness := _weakness(estimate, found):
        messages["weakly_identified"] = weakness
    if rivals and estimate.converged:
        messages["multiple_maxima"] = (
            f"The likelihood has another maximum, {found.rival_gap:.3g} units below this one: see "
            ".maxima(). Profile intervals take all maxima into account, and Wald intervals do not."
        )
    if not found.quadrature_change <= QUADRATURE_CHANGE:
        messages["quadrature"] = (
            "A finer rule for the integral over missing outcomes moves the results by "
            f"{found.quadrature_change:.2g} standard errors. Trust no digit finer than that, and "
            "check the outcome for extreme values."
        )
    return replace(found, messages=messages)
