"""The log-likelihood along each coordinate of the sensitivity parameter."""

import numpy as np

from jaxsel.inference.estimands.estimand import parameter
from jaxsel.inference.fits import Estimates, SingleFit
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.profile.interval import curve_at
from jaxsel.inference.sensitivity.refits import FixedRefits, require_sensitivity
from jaxsel.numerics.types import Array

# In coordinates, a default curve reaches strong selection; further if a mode is at infinity; and
# this factor beyond every finite mode.
_REACH = 2.5
_REACH_IF_DIVERGENT = 6.0
_BEYOND_MODES = 1.4
# Profiling one slope over the others is a global search at each value, so it takes fewer.
_VALUES = 81
_PROFILED_VALUES = 25


def _is_profiled(mle: MLE) -> bool:
    return mle.model.estimates_sensitivity and len(require_sensitivity(mle.model).names) > 1


def spanning_values(mle: MLE) -> np.ndarray:
    sensitivity, modes = require_sensitivity(mle.model), (mle.mode, *mle.secondary_modes)
    finite = np.ravel([mode.point[sensitivity.indices] for mode in modes if not mode.diverges])
    reach = _REACH_IF_DIVERGENT if any(mode.diverges for mode in modes) else _REACH
    reach = max(reach, _BEYOND_MODES * np.abs(finite).max(initial=0.0))
    grid = np.linspace(-reach, reach, _PROFILED_VALUES if _is_profiled(mle) else _VALUES)
    return sensitivity.scale.inverse(np.union1d(grid, finite))


def logliks_along(fit: SingleFit, values: np.ndarray) -> tuple[list[np.ndarray], Array | None]:
    """A curve for each name, with the others as in the fit; and any better point."""
    mle, model = fit.mle(), fit.model
    sensitivity = require_sensitivity(model)
    if _is_profiled(mle):
        estimands = [parameter(model, model.parameters.names.index(n)) for n in sensitivity.names]
        curves = [curve_at(Estimates(fit, estimand), values) for estimand in estimands]
        better = (curve.better_point for curve in curves if curve.better_point is not None)
        return [curve.loglik for curve in curves], next(better, None)
    refits, held, logliks = FixedRefits.of(mle), mle.point[sensitivity.indices], []
    for moving in np.eye(len(held), dtype=bool):
        modes = refits.at(np.where(moving, sensitivity.scale.forward(values)[:, None], held)).modes
        logliks.append(np.where(modes.converged, modes.loglik + model.constant, np.nan))
    return logliks, None
