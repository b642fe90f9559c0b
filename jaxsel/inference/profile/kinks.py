"""Finish a solve that stopped at a kink of the contrast, by an exact penalty method."""

from collections.abc import Callable

import numpy as np

from jaxsel.inference.profile.region import Region
from jaxsel.numerics.batching import take
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array
from jaxsel.optimize import Iterate, Solution, Status, minimize_nonsmooth

# A penalty is exact once it exceeds the Lagrange multiplier, which is near 1 in these units. Too
# large a one only slows the solve, so they are tried in turn.
_PENALTIES = (10.0, 1000.0)
# A constraint is met to within this much log-likelihood, or this share of the width.
_MET = 1e-6

# The objective and the constraint's violation, each as a value followed by its gradient.
Terms = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def _minimum(region: Region, terms: Terms, start: Array) -> Iterate | None:
    """A local minimum of the objective at which the constraint is met, or None."""
    free = region.mle.model.space.free

    def at(point: np.ndarray) -> Iterate:
        points = point[None]
        return take(Iterate(points, region.objective.loglik(points), region.contrast_at(points)), 0)

    def terms_at(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both: tuple[Derivatives, ...] = at(point)[1:]
        return terms(*(np.r_[each.value, each.gradient * free] for each in both))

    for penalty in _PENALTIES:

        def merit(point: np.ndarray, penalty: float = penalty) -> tuple[float, np.ndarray]:
            objective, violation = terms_at(point)
            total = objective + penalty * violation
            return total[0], total[1:]

        point = minimize_nonsmooth(merit, start)
        if point is not None and terms_at(point)[1][0] < _MET:
            return at(point)
    return None


def _ending_at(solution: Solution, found: Iterate, status: Status, optimum: float) -> Solution:
    is_best = found.loglik.value > solution.best_loglik
    return solution._replace(
        **found._asdict(),
        status=np.asarray(status),
        optimum=np.asarray(optimum),
        next_point=found.point,
        best_point=found.point if is_best else solution.best_point,
        best_loglik=found.loglik.value if is_best else solution.best_loglik,
    )


def finished_limit(region: Region, stopped: Solution, sign: float, width: float) -> Solution:
    """One barrier solve, taken on to its limit if that can be done."""

    def terms(loglik: np.ndarray, contrast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loglik[0] -= region.loglik_threshold
        contrast[0] -= stopped.contrast.value
        return -sign * contrast / width, -loglik * (loglik[0] < 0) / region.half_cutoff

    if (found := _minimum(region, terms, stopped.point)) is None:
        return stopped
    has_slack = found.loglik.value - region.loglik_threshold > _MET * region.half_cutoff
    status = Status.EDGE if has_slack else Status.CONVERGED
    return _ending_at(stopped, found, status, float(found.contrast.value))


def finished_fit(region: Region, stopped: Solution, target: float, width: float) -> Solution:
    """One constrained solve, taken on to its maximum if that can be done."""

    def terms(loglik: np.ndarray, contrast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loglik[0] -= region.mle.loglik
        contrast[0] -= target
        return -loglik, np.sign(contrast[0]) * contrast / width

    def miss(loglik: np.ndarray, contrast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return terms(loglik, contrast)[1], np.zeros_like(loglik)

    if (found := _minimum(region, terms, stopped.point)) is not None:
        return _ending_at(stopped, found, Status.CONVERGED, float(found.loglik.value))
    nearest = _minimum(region, miss, stopped.point)
    if nearest is not None and abs(nearest.contrast.value - target) > _MET * width:
        return _ending_at(stopped, nearest, Status.UNATTAINABLE, -np.inf)
    return stopped
