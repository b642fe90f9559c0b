"""Climbs from several starts, each followed only as far as it may add to a mode already found."""

import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.search import ranked, search
from jaxsel.inference.objective import Objective
from jaxsel.numerics.batching import concatenate, put, take
from jaxsel.numerics.types import Array
from jaxsel.optimize import Explore, Solution, Status
from jaxsel.optimize.options import MAX_STEPS, REFIT_TOLERANCE, TIGHT_TOLERANCE

# A rough climb goes only far enough to show whether it returns to within a unit of log-likelihood
# of the known mode. Those that do not then get more steps.
ROUGH_TOLERANCE = 0.3
_ROUGH_STEPS = 25
SETTLE_STEPS = 50


def _beside(known: Mode, tolerance: float, is_refit: bool = False) -> Explore:
    height = np.where(known.converged, known.loglik, -np.inf)
    return Explore(tolerance, known.point, known.information, height, is_refit)


def _explored(
    objective: Objective, starts: Array, known: Mode, tolerance: float, max_steps: int
) -> Solution:
    problem = _beside(take(take(known, None), np.zeros(len(starts), int)), tolerance)
    return objective.solve(problem, starts, max_steps=max_steps)


def rough_climbs(objective: Objective, starts: Array, known: Mode) -> Solution:
    """Those from `starts` that are not seen to return to the `known` mode."""
    found = _explored(objective, starts, known, ROUGH_TOLERANCE, _ROUGH_STEPS)
    return take(found, found.status != Status.NEEDLESS)


def settled_climbs(objective: Objective, starts: Array, known: Mode) -> Solution:
    """Those that reach a mode, less any that are seen to return to the `known` one.

    Climbs that never settle are left out: far away, a likelihood is often just rounding error.
    """
    found = _explored(objective, starts, known, TIGHT_TOLERANCE, SETTLE_STEPS)
    # A mode at infinity is recognised before it is reached.
    if len(short := np.flatnonzero(Mode.of(found).converged & (found.status == Status.RUNNING))):
        rest = _explored(objective, found.point[short], known, TIGHT_TOLERANCE, MAX_STEPS)
        whole = rest._replace(restart=found.restart[short], drift=found.drift[short] + rest.drift)
        found = put(found, short, whole)
    return take(found, Mode.of(found).converged & (found.status != Status.NEEDLESS))


def highest_modes(objective: Objective, count: int) -> Solution:
    """The maximum of each of the first `count` data sets of a batch."""
    model, index = objective.model, np.arange(count)
    if model.estimates_sensitivity or model.traits.concave:
        return search(objective, count, REFIT_TOLERANCE).best()
    first, further = np.tile(model.space.starts[0], (count, 1)), model.space.starts[1:]
    no_information = np.zeros((*first.shape, model.space.size))
    alone = Explore(REFIT_TOLERANCE, first, no_information, is_refit=True)
    found = objective.solve(alone, first, dataset_index=index)
    if len(further):
        theirs = np.repeat(index, len(further))
        problem = _beside(take(Mode.of(found), theirs), REFIT_TOLERANCE, is_refit=True)
        others = objective.solve(problem, np.tile(further, (count, 1)), dataset_index=theirs)
        kept = others.status != Status.NEEDLESS
        found, index = concatenate([found, take(others, kept)]), np.r_[index, theirs[kept]]
    return ranked(objective, found, index, REFIT_TOLERANCE).best()
