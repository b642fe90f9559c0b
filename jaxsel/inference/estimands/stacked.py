"""Many contrasts of one fit as one batch, which the engine takes as it does a grid of refits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from jaxsel.inference.diagnostics import Diagnostics
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.estimands.together import derivatives_of_each
from jaxsel.inference.fits import Estimates, Fits
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.profile.region import whitener
from jaxsel.inference.variances.sandwich import Sandwich
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.batching import concatenate, take
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic

# A stack holds about this many entries of Hessians, and few enough solves for the host to take.
_CELLS = 2**21
_MOST_STACKED = 1024
# Third derivatives are sampled along this many directions, by a step of this many standard errors.
# The chance that so many miss two thirds of one is 0.5%.
_PROBES = 6
_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class _RepeatedFit(Fits):
    single: Fits

    def mle(self, index: int) -> MLE:
        return self.single.mle(0)

    def diagnostics(self, index: int) -> Diagnostics | None:
        return self.single.diagnostics(0)

    def sandwich(self, index: int, *arguments: Any, **options: Any) -> Sandwich:
        return self.single.sandwich(0, *arguments, **options)

    @cached_property
    def curvature(self) -> Quadratic:
        return take(self.single.curvature, np.zeros(len(self), int))


@dataclass(frozen=True, eq=False)
class _Stack(Estimand):
    """Estimands with one scale and range. Each point is for one of them, so needs its index."""

    stacked: tuple[Estimand, ...] = ()

    @property
    def members(self) -> tuple[Estimand, ...]:
        return self.stacked

    def derivatives(
        self, space: SearchSpace, points: Array, index: Array | None = None
    ) -> Derivatives:
        assert index is not None
        if self.is_linear:
            forms = [self.stacked[k].constants for k in index.tolist()]
            intercepts, slopes = map(np.array, zip(*forms, strict=True))
            value = intercepts + dot(space.coefficients(points), slopes)
            return Derivatives(value, slopes @ space.basis, np.zeros((*points.shape, space.size)))
        return derivatives_of_each([self.stacked[k] for k in index.tolist()], space, points)


@dataclass(frozen=True, eq=False)
class StackedEstimates(Estimates):
    members: Sequence[Estimates] = ()

    @classmethod
    def of(cls, members: Sequence[Estimates]) -> "StackedEstimates":
        single, first = members[0].fits, members[0].estimand
        fits = _RepeatedFit(single.model, take(single.modes, np.zeros(len(members), int)), single)
        shared = {each.name: getattr(first, each.name) for each in fields(Estimand)}
        stack = _Stack(**shared, stacked=tuple(each.estimand for each in members))
        return cls(fits, stack, members=members)

    @cached_property
    def contrast(self) -> Derivatives:
        return concatenate([each.contrast for each in self.members])

    def alone(self, index: int) -> tuple[Estimates, int]:
        return self.members[index], 0

    @np.errstate(all="ignore")
    def asymmetry_bound(self, roots: np.ndarray) -> np.ndarray:
        """To first order, from the contrasts' curvature and a few of the third derivatives."""
        if len(self.members) <= _PROBES // 2:
            return super().asymmetry_bound(roots)
        mle, (se, cov_gradient) = self.fits.mle(0), self.delta_method
        axes, unit = whitener(mle.curvature), cov_gradient / se[:, None]
        probes = np.random.default_rng(0).standard_normal((_PROBES, axes.shape[1])) @ axes.T
        moved = self.fits.objective.loglik(mle.point + _STEP * probes).hessian
        third = dot(unit @ (moved + mle.mode.information), unit) / _STEP
        bend = np.linalg.norm(matvec(self.contrast.hessian, unit) @ axes, axis=1) / se
        if self.estimand.is_ratio and not self.estimand.is_log:
            bend += se / np.abs(self.values)
        return roots * (np.sqrt(np.mean(third**2, axis=0)) / 6 + bend / 2)


def derivatives_at_fit(fit: Fits, estimands: Sequence[Estimand]) -> Iterator[Derivatives]:
    """`Estimates.contrast` for each of them, found in batches."""
    size = _stack_size(fit)
    for first in range(0, len(estimands), size):
        some = estimands[first : first + size]
        found = derivatives_of_each(some, fit.model.space, fit.modes.point.repeat(len(some), 0))
        yield from (take(found, slice(place, place + 1)) for place in range(len(some)))


def _stack_size(fits: Fits) -> int:
    return int(np.clip(_CELLS // fits.model.space.size**2, 1, _MOST_STACKED))


def _kind(estimates: Estimates) -> tuple | None:
    """What the members of a stack share. None for a contrast that needs checks of its own."""
    each = estimates.estimand
    if each.is_arbitrary or not (each.is_linear or each.of_parameters is None):
        return None
    return each.is_linear, each.bounds, each.scale, each.is_ratio, each.null


def stacks(
    contrasts: Sequence[Estimates], together: bool = True
) -> Iterator[tuple[list[int], Estimates]]:
    """Positions, and their contrasts as one batch. Only those of one regular fit are stacked."""
    fits = contrasts[0].fits
    is_plain = together and len(contrasts) > 1 and len(fits) == 1 and fits.is_regular[0]
    alike: dict[tuple | int, list[int]] = {}
    for position, each in enumerate(contrasts):
        alike.setdefault((is_plain and _kind(each)) or position, []).append(position)
    size = _stack_size(fits)
    for positions in alike.values():
        for first in range(0, len(positions), size):
            chosen = positions[first : first + size]
            members = [contrasts[k] for k in chosen]
            yield chosen, StackedEstimates.of(members) if members[1:] else members[0]
