"""The maximum-likelihood estimate of one data set, as a value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsel.inference.mle.mode import Candidate, Mode
from jaxsel.inference.mle.scan import BOUNDARY_DEPTH, Scan
from jaxsel.inference.mle.search import distinct, merit, search
from jaxsel.inference.objective import Objective
from jaxsel.models.likelihood import compiled_scores
from jaxsel.models.model import Model
from jaxsel.models.parameters import ParameterValues
from jaxsel.numerics.batching import concatenate, take
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic

# A point is higher than the mode if it gains more than quadrature and rounding could explain. A
# mode at infinity stops short of its supremum, so it needs more.
_HIGHER = 1e-5
_RELATIVELY_HIGHER = 1e-11
_HIGHER_THAN_DIVERGENT = 1e-2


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
    def parameters(self) -> ParameterValues:
        return self.model.parameters.at(self.coefficients)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each unit's score in the coordinates, unweighted, in the order of the model's data."""
        model = self.model
        count = len(model.require_rows("The sandwich, or a subject's influence,").of_unit)
        scores = compiled_scores(model.likelihood, self.coefficients, model.data)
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

    def better_point(self, candidate: Candidate) -> Array | None:
        """The candidate's point, if it shows that this is not the maximum."""
        margin = _HIGHER + _RELATIVELY_HIGHER * abs(self.loglik)
        if self.mode.diverges:
            margin = _HIGHER_THAN_DIVERGENT
        is_higher = self.converged and candidate.best_loglik >= self.loglik + margin
        return candidate.best_point if is_higher else None

    def corrected(self, start: Array) -> "MLE":
        """With the mode above `start`, a point that some later solve found to be higher."""
        found = Mode.of(Objective(self.model).maximize(start[None]))
        modes = concatenate([*(take(mode, None) for mode in self.modes), found])
        order = np.argsort(-merit(modes.point, modes.loglik, modes.status), kind="stable")
        return MLE(self.model, distinct(take(modes, order)), self.scan)


def maximum_likelihood(model: Model) -> MLE:
    found = search(Objective(model))
    return MLE(model, distinct(Mode.of(found.solutions)), found.scan)
