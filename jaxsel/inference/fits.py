"""Fits of one model, and a contrast at each of them.

A sensitivity grid is many fits, and so is a batch of a study's trials. Their intervals are computed
together, so an ordinary fit is a batch of one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jaxsel.inference.diagnostics import Diagnostics, diagnose
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.estimands.smooth import for_profile
from jaxsel.inference.mle.mode import DeltaMethod, Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile.ellipsoid import Ellipsoid
from jaxsel.inference.profile.limits import Profile
from jaxsel.inference.profile.local import LocalSearch
from jaxsel.inference.profile.region import Region
from jaxsel.inference.references.reference import Reference
from jaxsel.inference.references.small_sample import dispersion_references
from jaxsel.inference.simulation.replicates import Replicates, simulated
from jaxsel.inference.spec import IntervalSpec
from jaxsel.inference.variances.covariates import CombinedRows, OwnRows
from jaxsel.inference.variances.sandwich import Groups, Sandwich
from jaxsel.models.model import Model
from jaxsel.numerics.batching import concatenate, take
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import dot
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic

# Two risks that both vanish do so in step. A log ratio that moves this far on the way has only one.
_RUNAWAY_LOG = 5


@dataclass(frozen=True, eq=False)
class Fits(ABC):
    """`modes` is a batch, with the highest mode of each fit."""

    model: Model
    modes: Mode

    def __len__(self) -> int:
        return len(self.modes.loglik)

    @abstractmethod
    def mle(self, index: int) -> MLE:
        """One fit in full."""

    @abstractmethod
    def diagnostics(self, index: int) -> Diagnostics | None:
        """None for a fit that is known to have no trouble."""

    @cached_property
    def objective(self) -> Objective:
        """A fit's index serves as its `dataset_index`."""
        return Objective(self.model)

    @cached_property
    def is_regular(self) -> np.ndarray:
        """As in `MLE`."""
        return np.asarray(
            self.modes.converged & ~self.flat_directions.any(1) & ~self.modes.diverges
        )

    @cached_property
    def unimodal_depths(self) -> np.ndarray:
        """As in `MLE`."""
        return np.array([self.mle(index).unimodal_depth for index in range(len(self))])

    def simulator(self, index: int) -> Replicates:
        return simulated(self.mle(index))

    def sandwich(self, index: int, spec: IntervalSpec) -> Sandwich:
        """The last one is kept, since all the contrasts of a table share it."""
        by_subject = spec.resample and spec.design is None
        clusters = None if spec.clusters is None else spec.clusters.tobytes()
        if (key := (index, clusters, spec.design, by_subject)) not in self._sandwiches:
            self._sandwiches.clear()
            groups = Groups.of(self.model, spec.clusters, by_subject)
            self._sandwiches[key] = Sandwich(self.mle(index), groups, spec.design)
        return self._sandwiches[key]

    @cached_property
    def _sandwiches(self) -> dict[Hashable, Sandwich]:
        return {}

    @cached_property
    def curvature(self) -> Quadratic:
        return self.modes.curvature()

    @cached_property
    def flat_directions(self) -> Array:
        return self.modes.flat_directions(self.curvature)


@dataclass(frozen=True, eq=False)
class SingleFit(Fits):
    """`replicates`, if given, are data sets from this fit that need no pilot run."""

    only: MLE
    replicates: Replicates | None = None

    @classmethod
    def of(cls, mle: MLE, replicates: Replicates | None = None) -> "SingleFit":
        return cls(mle.model, take(mle.mode, None), mle, replicates)

    def mle(self, index: int = 0) -> MLE:
        return self.only

    def diagnostics(self, index: int = 0) -> Diagnostics:
        return self._diagnostics

    def simulator(self, index: int = 0) -> Replicates:
        return self.replicates or self._simulator

    @cached_property
    def curvature(self) -> Quadratic:
        return take(self.only.curvature, None)

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        return diagnose(self.only)

    @cached_property
    def _simulator(self) -> Replicates:
        return simulated(self.only)


@dataclass(frozen=True, eq=False)
class Estimates:
    """An estimand at each fit, on its working scale.

    `own_rows` rebuilds the rows behind a mean that is averaged over the fit's own.
    """

    fits: Fits
    estimand: Estimand
    own_rows: Callable[[], OwnRows] | None = None
    _profiles: dict[tuple[int, float], Profile] = field(default_factory=dict, init=False)

    @cached_property
    def contrast(self) -> Derivatives:
        return self.estimand.derivatives(self.fits.model.space, self.fits.modes.point)

    @cached_property
    def values(self) -> np.ndarray:
        """Infinite where the contrast runs off with the parameters; NaN where it has no limit."""
        fits, values = self.fits, self.fits.modes.limit_of(self.contrast)
        if not (self.estimand.is_log or self.estimand.is_linear) or not fits.modes.diverges.any():
            return values
        is_open = fits.modes.leaves_open(self.contrast, fits.curvature, fits.flat_directions)
        growth = dot(self.contrast.gradient, fits.modes.divergent_direction)
        runs_off = self.estimand.is_log & (np.abs(growth) > _RUNAWAY_LOG)
        return np.where(is_open, np.where(runs_off, np.copysign(np.inf, growth), np.nan), values)

    @cached_property
    def delta_method(self) -> DeltaMethod:
        fits = self.fits
        return fits.modes.delta_method(self.contrast, fits.curvature, fits.flat_directions)

    @cached_property
    def references(self) -> list[Reference]:
        """What a model-based interval is referred to at each fit."""
        return dispersion_references(self.fits, self.delta_method)

    @cached_property
    def standardisation(self) -> OwnRows | None:
        return None if self.own_rows is None else self.own_rows()

    @cached_property
    def untransformed(self) -> "Estimates":
        """The contrast that this is a transform of."""
        assert self.estimand.origin is not None

        def rows() -> OwnRows:
            own = self.standardisation
            assert isinstance(own, CombinedRows) and own.rows[0] is not None
            return own.rows[0]

        return Estimates(self.fits, self.estimand.origin.estimand, rows if self.own_rows else None)

    def alone(self, index: int) -> tuple["Estimates", int]:
        """Where to do work that takes one estimand, which a stack of them does not have."""
        return self, index

    def asymmetry_bound(self, roots: np.ndarray) -> np.ndarray:
        """About the most by which the profile can miss a parabola at `roots`, with no solve."""
        return np.full(len(roots), np.inf)

    @cached_property
    def _rescaled(self) -> "Estimates | None":
        """Never itself, since that cycle would hold the data until Python next collects garbage."""
        estimand = for_profile(self.estimand, self.values, self.delta_method.se)
        return None if estimand is self.estimand else Estimates(self.fits, estimand)

    @property
    def smooth(self) -> "Estimates":
        """On a working scale that suits a profile, which is the same on any."""
        return self._rescaled or self

    @cached_property
    def local(self) -> LocalSearch:
        fits = self.fits
        ellipsoids = Ellipsoid.at(fits.modes, self.contrast, *self.delta_method)
        return LocalSearch(fits.objective, self.estimand, ellipsoids, fits.unimodal_depths)

    def natural(self, index: int = 0) -> float:
        return float(self.estimand.scale.inverse(self.values[index]))

    def profile(self, index: int, cutoff: float) -> Profile:
        """It is kept, since the search of a hard region serves the limits and the curve alike."""
        if (index, cutoff) not in self._profiles:
            se, cov_gradient = take(self.delta_method, index)
            contrast = take(self.contrast, index)
            mle = self.fits.mle(index)
            region = Region(mle, self.estimand, contrast, float(se), cov_gradient, cutoff / 2)
            self._profiles[index, cutoff] = Profile(region)
        return self._profiles[index, cutoff]


def at_every_mode(mle: MLE, estimand: Estimand) -> np.ndarray:
    """The natural contrast at the highest mode, and then at each secondary one."""
    modes = concatenate([take(mode, None) for mode in (mle.mode, *mle.secondary_modes)])
    return estimand.scale.inverse(
        modes.limit_of(estimand.derivatives(mle.model.space, modes.point))
    )
