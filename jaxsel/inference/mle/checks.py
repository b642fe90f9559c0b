"""The numbers behind a fit's flags, for each of a batch of fits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.mle.scan import Scan
from jaxsel.inference.objective import Objective
from jaxsel.models.random_effects.model import is_degenerate
from jaxsel.numerics.batching import take
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.types import TINY, Array
from jaxsel.optimize import Quadratic

# Keeps the condition number of a singular matrix finite.
_LEAST_EIGENVALUE = 1e-200
# In standard errors. Rounding can spoil the short step, and skewness the long one.
_DIFFERENCE_STEPS = (1e-2, 1e-4)
# Differences that miss the derivatives by more than this, in standard errors or as a share of the
# information, would show in reported digits.
_ROUGH = 0.01


@dataclass(frozen=True, eq=False)
class FitChecks:
    """A fit's index serves as its `dataset_index`. See `Diagnostics` for the numbers."""

    objective: Objective
    modes: Mode
    curvature: Quadratic
    flat_directions: Array
    scan: Scan | None

    @classmethod
    def of(cls, mle: MLE) -> Self:
        modes, curvature, flat = take((mle.mode, mle.curvature, mle.flat_directions), None)
        return cls(Objective(mle.model), modes, curvature, flat, mle.scan)

    @property
    def _every(self) -> np.ndarray:
        return np.arange(len(self.modes.loglik))

    @property
    def _whitener(self) -> np.ndarray:
        """Columns that are one standard error long, or zero along a flat direction."""
        lengths = ~self.flat_directions / np.sqrt(np.abs(self.curvature.eigenvalues) + TINY)
        return np.asarray(self.curvature.eigenvectors * lengths[:, None])

    def condition(self) -> np.ndarray:
        sizes, counts = np.abs(self.curvature.eigenvalues), np.asarray(self.curvature.moves_free)
        least = np.maximum(sizes.min(1, where=counts, initial=np.inf), _LEAST_EIGENVALUE)
        return np.sqrt(sizes.max(1, where=counts, initial=0.0) / least)

    def is_degenerate(self) -> np.ndarray:
        return is_degenerate(self.objective.model, self.modes.point, self.modes.information)

    def departure_error(self) -> np.ndarray:
        model, curvature = self.objective.model, self.curvature
        if (parameter := model.sensitivity) is None or not model.estimates_sensitivity:
            return np.full(len(self._every), np.nan)
        inverse = 1 / np.maximum(curvature.eigenvalues, curvature.floor)
        se = np.sqrt(matvec(curvature.eigenvectors[:, parameter.indices] ** 2, inverse))
        return np.max(se / parameter.z_unit(np.asarray(self.modes.point[:, parameter.indices])), 1)

    def is_at_corner(self) -> np.ndarray:
        model = self.objective.model
        if (parameter := model.sensitivity) is None or not model.estimates_sensitivity:
            return np.zeros(len(self._every), bool)
        return np.asarray(np.abs(self.modes.point[:, parameter.indices]).min(1) < parameter.corner)

    def quadrature_change(self) -> np.ndarray:
        """Meaningful only where the fit is regular."""
        if (finer := self.objective.refined()) is None:
            return np.zeros(len(self._every))
        modes, whitener = self.modes, self._whitener
        _, score, hessian = finer.loglik(modes.point, self._every)
        in_estimates = np.linalg.norm(matvec(whitener.mT, score - modes.score), axis=1)
        change = whitener.mT @ (hessian + modes.information) @ whitener
        return np.maximum(in_estimates, np.linalg.norm(change, axis=(1, 2)) / 2)

    def instrument_strength(self) -> np.ndarray:
        model, parameter, scan = self.objective.model, self.objective.model.sensitivity, self.scan
        if scan is None or parameter is None or parameter.instruments.forms is None:
            return np.full(len(self._every), np.nan)
        forms, space = parameter.instruments.forms, model.space.holding(parameter.indices, 0.0)
        at_random, leading = scan.points[:, 0, len(scan.positions) // 2], slice(forms.shape[1])
        hessians = self.objective.loglik(at_random, self._every).hessian
        curvature = Quadratic.of(-hessians[:, None], space.free)
        effects = space.coefficients(at_random)[:, leading] @ forms.T
        slopes = forms @ space.basis[leading]
        weighted = np.linalg.solve(curvature.solve(slopes) @ slopes.T, effects[..., None])[..., 0]
        return np.asarray(dot(effects, weighted) - len(forms))

    def information_at_random(self) -> np.ndarray:
        """The profile's curvature at missing at random, on the scale of atanh(rho)."""
        scan, parameter = self.scan, self.objective.model.sensitivity
        if scan is None or parameter is None:
            return np.full(len(self._every), np.nan)
        middle = len(scan.positions) // 2
        fall = scan.slopes[:, 0, middle - 1] - scan.slopes[:, 0, middle + 1]
        information = fall / (2 * scan.positions[middle + 1])
        return np.abs(information * parameter.z_unit(np.zeros(1))[0] ** 2)

    def is_smooth(self) -> np.ndarray:
        """Whether the derivatives describe the likelihood.

        Autodiff sees neither a kink nor a jump, nor how one moves inside an integral. Differences
        do.
        """
        is_smooth = np.full(len(self._every), self.objective.model.traits.known_smooth)
        for step in _DIFFERENCE_STEPS:
            if not len(rest := np.flatnonzero(~is_smooth)):
                break
            modes, whitener = take(self.modes, rest), self._whitener[rest]
            direction = whitener @ np.random.default_rng(0).choice([-1.0, 1.0], whitener.shape[2])
            before, after = (
                self.objective.loglik(modes.point + each * direction, rest)
                for each in (-step, step)
            )
            first = (after.value - before.value) / (2 * step) - dot(modes.score, direction)
            second = (after.gradient - before.gradient) / (2 * step)
            second = matvec(whitener.mT, second + matvec(modes.information, direction))
            is_smooth[rest] = np.abs(np.c_[first, second]).max(1) <= _ROUGH
        return is_smooth
