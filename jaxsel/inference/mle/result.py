"""The maximum-likelihood estimate of one data set, as a value."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxsel.inference.mle.mode import Candidate, Mode
from jaxsel.inference.mle.scan import BOUNDARY_DEPTH, Scan, arm_depths
from jaxsel.inference.mle.search import Search, distinct, is_same, merit, ranked, search
from jaxsel.inference.mle.spikes import are_spikes
from jaxsel.inference.mle.starts import further_modes, further_starts
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Model
from jaxsel.models.parameters import ParameterValues
from jaxsel.numerics.batching import concatenate, take
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic, Solution, Status
from jaxsel.optimize.options import TIGHT_TOLERANCE

# A point is higher than the mode if it gains more than quadrature and rounding could explain. A
# mode at infinity stops short of its supremum, so it needs more.
_HIGHER = 1e-5
_RELATIVELY_HIGHER = 1e-11
_HIGHER_THAN_DIVERGENT = 1e-2
# A mode at infinity is drawn back until the log-likelihood has fallen about as far as at a 95%
# limit. That place is sought by bisection, within this many lengths of its divergent direction.
_DRAWN_BACK_DROP = (1.4, 2.6)
_DRAWN_BACK_REACH = 4.0
_BISECTIONS = 20
# A spike this far below the mode changes no limit, and leaves a p-value under 1e-9.
_HARMLESS_DEPTH = 20


@dataclass(frozen=True, eq=False)
class MLE:
    """Every distinct mode that was found, the highest first."""

    model: Model
    modes: tuple[Mode, ...]
    scan: Scan | None = None

    @property
    def mode(self) -> Mode:
        return self.modes[0]

    @property
    def point(self) -> Array:
        return self.mode.point

    @property
    def coefficients(self) -> Array:
        return self.model.space.coefficients(self.point)

    @property
    def loglik(self) -> float:
        """Without the model's constant."""
        return float(self.mode.loglik)

    @cached_property
    def converged(self) -> bool:
        return bool(self.mode.converged)

    @cached_property
    def curvature(self) -> Quadratic:
        return self.mode.curvature()

    @cached_property
    def flat_directions(self) -> Array:
        return self.mode.flat_directions(self.curvature)

    @cached_property
    def is_regular(self) -> bool:
        """Whether the mode is finite and curved in every direction."""
        return self.converged and not self.flat_directions.any() and not self.mode.diverges

    @cached_property
    def unimodal_depth(self) -> float:
        """How far down the first secondary mode or long arm lies. Zero unless `is_regular`."""
        if not self.is_regular:
            return 0.0
        depths = [np.inf, *(self.loglik - float(mode.loglik) for mode in self.modes[1:])]
        if self.scan is not None:
            depths += list(arm_depths(self.scan, take(self.mode, None)))
        return float(min(depths))

    @cached_property
    def parameters(self) -> ParameterValues:
        return self.model.parameters.at(self.coefficients)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each unit's score in the coordinates, unweighted, in the order of the model's data."""
        model = self.model
        count = len(model.require_rows("The sandwich, or a subject's influence,").of_unit)
        scores = model.likelihood.scores_at(self.coefficients, model.data)
        return scores[:count] @ model.space.basis

    @cached_property
    def secondary_modes(self) -> tuple[Mode, ...]:
        """Other finite modes at any depth, and those at infinity that come close."""

        def is_finite(mode: Mode) -> bool:
            # Unlike a scan, a random start can land so far along a constraint that it never moves.
            is_stuck = self.scan is None and mode.flat_directions(mode.curvature()).any()
            return not mode.diverges and not is_stuck

        threshold = self.loglik - BOUNDARY_DEPTH
        return tuple(mode for mode in self.modes[1:] if mode.loglik > threshold or is_finite(mode))

    @cached_property
    def rivals(self) -> tuple[Mode, ...]:
        """The secondary modes that matter: close ones, and that in which a plain climb ends."""
        threshold = self.loglik - BOUNDARY_DEPTH
        return tuple(
            mode
            for mode in self.secondary_modes
            if mode.loglik > threshold or is_same(self.model, mode, self._plain_climb)
        )

    @cached_property
    def _plain_climb(self) -> Mode:
        return take(Mode.of(Objective(self.model).maximize(self.model.space.starts[:1])), 0)

    @cached_property
    def drawn_back(self) -> Mode | None:
        """For a mode at infinity, a finite point on the way there that the data still allow."""
        mode, (least, most), (near, far) = self.mode, _DRAWN_BACK_DROP, (0.0, _DRAWN_BACK_REACH)
        for _ in range(_BISECTIONS):
            length = (near + far) / 2
            point = mode.point - length * mode.divergent_direction
            found = Objective(self.model).maximize(point[None], max_steps=0)
            drop = self.loglik - found.loglik.value[0]
            if least < drop < most:
                return take(Mode.of(found), 0)
            near, far = (length, far) if drop <= least else (near, length)
        return None

    @property
    def margin(self) -> float:
        """Heights that differ by less than this are equal."""
        if self.mode.diverges:
            return _HIGHER_THAN_DIVERGENT
        return _HIGHER + _RELATIVELY_HIGHER * abs(self.loglik)

    def without_spikes(self, found: Solution, among: Array | bool = True) -> Solution:
        """A batch of solves on this likelihood, in which any that ended on a spike has failed."""
        spikes = np.array(among & (found.loglik.value > self.loglik - _HARMLESS_DEPTH))
        if not spikes.any():
            return found
        spikes[spikes.copy()] = are_spikes(Objective(self.model), take(found, spikes), self.mode)
        return found._replace(
            status=np.where(spikes, Status.NOT_FINITE, found.status),
            optimum=np.where(spikes, np.nan, found.optimum),
            best_loglik=np.where(spikes, -np.inf, found.best_loglik),
        )

    def better_point(self, candidate: Candidate) -> Array | None:
        """The candidate's point, if it shows that this is not the maximum. A spike does not."""
        if not (self.converged and candidate.best_loglik >= self.loglik + self.margin):
            return None
        objective = Objective(self.model)
        above = objective.maximize(candidate.best_point[None])
        return None if are_spikes(objective, above, self.mode)[0] else candidate.best_point

    def corrected(self, start: Array) -> "MLE":
        """With the mode above `start`, a `better_point`. Refits will start there too."""
        found = Mode.of(Objective(self.model).maximize(start[None]))
        modes = concatenate([*(take(mode, None) for mode in self.modes), found])
        order = np.argsort(-merit(modes.point, modes.loglik, modes.status), kind="stable")
        return MLE(
            with_starts(self.model, found.restart),
            distinct(self.model, take(modes, order)),
            self.scan,
        )


def with_starts(model: Model, further: Array) -> Model:
    starts = np.concatenate([model.space.starts, further])
    return replace(model, space=model.space._replace(starts=starts))


def _of_search(model: Model, found: Search) -> MLE:
    return MLE(model, distinct(model, Mode.of(found.solutions)), found.scan)


def maximum_likelihood(model: Model) -> MLE:
    """From the model's own starts."""
    return _of_search(model, search(Objective(model)))


def _starts_with_selection_held(mle: MLE) -> Array:
    """At missing at random, where the scan sets out, and at the estimate if that is finite."""
    model, scan = mle.model, mle.scan
    assert scan is not None and model.sensitivity is not None
    indices, starts = model.sensitivity.indices, []
    at_random = scan.points[0, 0, len(scan.positions) // 2]
    for point in [at_random, mle.point] if mle.is_regular else [at_random]:
        held = replace(model, space=model.space.holding(indices, point[indices]))
        first = take(Mode.of(Objective(held).maximize(point[None])), 0)
        starts.append(further_starts(held, first))
    return np.concatenate(starts)


def global_maximum(model: Model) -> MLE:
    """After a search for other modes. The result's model has a start for each, for its refits."""
    found = search(Objective(model))
    mle = _of_search(model, found)
    if model.traits.concave:
        return mle
    if mle.scan:
        further = _starts_with_selection_held(mle)
        return maximum_likelihood(with_starts(model, further)) if len(further) else mle
    if (others := further_modes(model, mle.mode)) is None:
        return mle
    every = concatenate([found.solutions, others])
    found = ranked(Objective(model), every, np.zeros(len(every.point), int), TIGHT_TOLERANCE)
    return _of_search(with_starts(model, others.restart), found)
