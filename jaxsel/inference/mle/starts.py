"""Starts near the other modes of a likelihood that is not concave.

Rough climbs set out from points spread around the first start, and from fits to subsets of the
units, which outliers cannot all reach. In a large sample they see only a subsample.
"""

from dataclasses import replace

import numpy as np

from jaxsel.inference.mle.climbs import ROUGH_TOLERANCE, SETTLE_STEPS, rough_climbs, settled_climbs
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.scaling import MANY_PARAMETERS, approach, suits_lbfgs
from jaxsel.inference.mle.search import is_same
from jaxsel.inference.mle.spikes import are_spikes
from jaxsel.inference.mle.subsets import SCREEN_UNITS, subsample, subsets
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Model
from jaxsel.models.parameters import unflatten
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.batching import concatenate, take
from jaxsel.numerics.linalg import quadratic_form
from jaxsel.numerics.types import Array
from jaxsel.optimize import Iterate, Maximize, Solution, solve_on_host

# Spread starts lie in opposite pairs at these distances. Larger models get fewer pairs, and so do
# those with an integral, which is slow, and inexact far from the data.
_START_DISTANCES = np.array([1.5, 3.0, 0.7, 6.0, 2.0, 12.0])
_SEVERAL_PARAMETERS = 30
# With an eighth of the units outlying, all of this many subsets of six hold one 1 time in 1,000.
_RANDOM_SUBSETS = 12
_SUBSET_STEPS = 6
# A longer vector is more likely to hold a regression's coefficients than a mixture's components.
_MOST_LABELS = 4
# A subsample's own mode gains half a unit for each parameter by chance. If it gains this much more
# than twice that, the first mode depends on a few units that the subsample lacks.
_BEYOND_CHANCE = 5


def _has_integral(model: Model) -> bool:
    programs = (each for each in vars(model.likelihood).values() if isinstance(each, Snapshot))
    is_refinable = model.likelihood.refined(model.data) is not None
    return is_refinable or any(each.has_integral for each in programs)


def _effort(model: Model) -> tuple[int, int]:
    """How many pairs of spread starts, and how many random subsets."""
    size = model.space.free.sum()
    if size >= MANY_PARAMETERS or _has_integral(model):
        return 1, 0
    if size >= _SEVERAL_PARAMETERS:
        return 2, 0
    # A likelihood whose units cannot be separated costs as much for a subset as for them all.
    is_slow = not model.data.columns and model.data.weight.size > SCREEN_UNITS
    return len(_START_DISTANCES), 0 if is_slow else _RANDOM_SUBSETS


def _spread(model: Model, pairs: int) -> np.ndarray:
    space = model.space
    directions = np.random.default_rng(0).normal(size=(pairs, space.size)) * space.free
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    steps = _START_DISTANCES[:pairs, None] * directions / lengths
    return space.starts[0] + np.concatenate([steps, -steps])


def _relabelled(model: Model, first: Mode) -> Array:
    """The `first` mode with its short vectors reversed, as when a mixture's labels are swapped."""
    space, layout = model.space, model.parameters.layout
    places = unflatten(layout, np.arange(len(model.parameters.names))).values()
    order = np.concatenate(
        [
            each[::-1] if each.ndim == 1 and len(each) <= _MOST_LABELS else each.ravel()
            for each in places
        ]
    )
    # Only then is each parameter known to have the coefficient in its own place.
    if len(order) != len(space.origin) or (np.diff(order) > 0).all():
        return space.starts[:0]
    coefficients, step = space.coefficients(first.warm_start), np.zeros(space.size)
    step[space.free] = np.linalg.lstsq(
        space.basis[:, space.free], coefficients[order] - coefficients
    )[0]
    return (first.warm_start + step)[None]


def _subset_fits(model: Model, count: int) -> Array:
    space = model.space
    objectives = [Objective(replace(model, data=data)) for data in subsets(model, count)]
    starts = space.starts[[0] * len(objectives)]
    if not objectives:
        return starts

    def evaluate(points: Array, elements: Array) -> Iterate:
        each = [objectives[k].loglik(points[[place]]) for place, k in enumerate(elements)]
        return Iterate(points, concatenate(each))

    problem = Maximize(ROUGH_TOLERANCE)
    return solve_on_host(problem, evaluate, starts, space.free, space.bound, _SUBSET_STEPS).point


def _unreturned(model: Model, first: Mode) -> Array:
    """Where the rough climbs end that do not return to the `first` mode."""
    pairs, count = _effort(model)
    starts = _spread(model, pairs)
    if suits_lbfgs(model):
        ends = np.array([approach(model, start) for start in starts])
        return ends[quadratic_form(first.information, ends - first.point) / 2 > 1]
    starts = np.concatenate([starts, _relabelled(model, first), _subset_fits(model, count)])
    found = rough_climbs(Objective(model), starts, first)
    with np.errstate(all="ignore"):
        is_far = quadratic_form(first.information, found.next_point - first.point) / 2 > 1
    # Along a flat direction no distance is far, so heights are compared too.
    differs = (found.loglik.value > first.loglik) | (found.optimum < first.loglik - 1)
    return found.next_point[is_far | differs]


def _other_modes(model: Model, first: Mode, starts: Array) -> Solution | None:
    """A climb to each mode but the `first` that `starts` lead to, if there is any."""
    if not len(starts):
        return None
    objective = Objective(model)
    found = settled_climbs(objective, starts, first)
    if not len(found.point):
        return None
    modes, known, kept = Mode.of(found), [first], []
    for index in np.flatnonzero(~are_spikes(objective, found, first)):
        if not any(is_same(model, other, take(modes, index)) for other in known):
            known.append(take(modes, index))
            kept.append(index)
    return take(found, kept) if kept else None


def _restarts(model: Model, found: Solution | None) -> Array:
    return model.space.starts[:0] if found is None else found.restart


def further_modes(model: Model, first: Mode) -> Solution | None:
    """A climb to each other mode that is found, with any sensitivity parameter held."""
    if not model.traits.needs_search:
        return None
    screen = subsample(model)
    if screen is model:
        return _other_modes(model, first, _unreturned(model, first))
    objective = Objective(screen)
    own = take(Mode.of(objective.maximize(first.warm_start[None], max_steps=SETTLE_STEPS)), 0)
    starts = _restarts(model, _other_modes(screen, own, _unreturned(screen, own)))
    gain = own.loglik - objective.loglik(first.point[None]).value[0]
    if gain > model.space.free.sum() + _BEYOND_CHANCE:
        starts = np.concatenate([own.warm_start[None], starts])
    return _other_modes(model, first, starts)


def further_starts(model: Model, first: Mode) -> Array:
    """A start for each of the `further_modes`."""
    return _restarts(model, further_modes(model, first))
