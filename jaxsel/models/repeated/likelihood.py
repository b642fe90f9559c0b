"""The likelihood of the mixed model for repeated measures, by REML or by maximum likelihood."""

import weakref
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jaxsel.models.likelihood import Likelihood
from jaxsel.models.repeated.matrices import cholesky, namespace
from jaxsel.models.repeated.normal import Normal, batch_size, without_gaps
from jaxsel.models.repeated.parameters import Layout
from jaxsel.models.repeated.subjects import Patterns, StandIns, Units
from jaxsel.numerics import threefry
from jaxsel.numerics.batching import concatenate, evenly_split, require_float64
from jaxsel.numerics.blocks import Block, Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.types import Array

_LEAST_CAPACITY = 32
# What the host has prepared from each data set, by the identity of its arrays, while they live.
_PREPARED: dict[tuple[Any, ...], tuple[Any, list[weakref.ref]]] = {}


class Sums(NamedTuple):
    """What the derivatives read of a data set.

    Attributes:
        origin: The coefficients whose mean has been taken from the units' outcomes.
        refine: Whether any integral is taken by a finer rule.
        rest: What a subclass reads.
    """

    units: Units
    patterns: Patterns
    origin: Array
    refine: Any
    rest: Any = None


def by_subject(block: Block) -> dict[str, Array]:
    """A block with the axes of its arrays reversed, which puts the subjects first."""
    return {name: values.T for name, values in block.items()}


def capacity(subjects: int) -> int:
    """A power of two, so that similar sizes share their programs."""
    return max(1 << (subjects - 1).bit_length(), _LEAST_CAPACITY)


def _whole(data: Data, most: int | None = None) -> dict[str, Array]:
    """The blocks as one, by subject."""
    joined = {
        name: namespace(blocks).moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)[..., :most]
        for name, blocks in data.blocked.items()
    }
    return by_subject(data.shared | joined)


def _on_host(data: Data) -> dict[str, Array]:
    """As `_whole`, without the padding."""
    count = len(data.unit_weights)
    columns = {name: data.unblocked(blocks)[..., :count] for name, blocks in data.blocked.items()}
    subjects = by_subject({name: np.asarray(each) for name, each in data.shared.items()} | columns)
    return {name: values.copy() for name, values in subjects.items()}


@dataclass(frozen=True)
class RepeatedNormal(Likelihood):
    """A subject's columns are `design`, `y`, `observed`, `gap` and `pattern`.

    REML's likelihood is that of maximum likelihood plus a term in θ, so it has β in it too.

    Attributes:
        most_subjects: Compiled derivatives look no further into the blocks, whose padding would be
            most of their work in a small trial.
    """

    layout: Layout
    restricted: bool
    most_subjects: int

    @property
    def runs_on_host(self) -> bool:
        return True

    @property
    def is_gls(self) -> bool:
        return True

    @property
    def is_restricted(self) -> bool:
        return self.restricted

    def _sums(self, subjects: Block) -> Sums:
        design, observed, weight = subjects["design"], subjects["observed"], subjects["weight"]
        y = (subjects["y"] - design @ subjects["origin"]) * observed
        units = Units(design, y, observed, weight, weight, subjects["pattern"])
        patterns = Patterns(subjects["pattern_group"], subjects["pattern_gaps"])
        return Sums(units, patterns, subjects["origin"], subjects.get("refine"))

    def _reduced(self, sums: Sums, stand_ins: Units | None) -> Sums:
        """The same sums from fewer rows, on the host."""
        if stand_ins is None:
            stand_ins = StandIns(sums.units.take(np.flatnonzero(sums.units.weight))).fitted
        return sums._replace(units=stand_ins)

    def _batch_size(self, sums: Sums) -> int:
        return batch_size(sums.units, self.layout.groups)

    def _batches(self, points: np.ndarray, sums: Sums) -> list[np.ndarray]:
        size = self._batch_size(sums)
        return [points] if len(points) <= size else evenly_split(points, size)

    def prepared(self, data: Data, stand_ins: Units | None = None) -> Sums:
        """For the host. They are kept for as long as the data. `stand_ins` may be known already."""
        arrays = [*data.blocked.values(), data.shared["origin"]]
        key = (self, *map(id, arrays))
        if (found := _PREPARED.get(key)) is None:
            watched = [weakref.ref(each, lambda _: _PREPARED.pop(key, None)) for each in arrays]
            sums = self._reduced(self._sums(_on_host(data)), stand_ins)
            found = _PREPARED[key] = sums, watched
        return found[0]._replace(refine=data.shared.get("refine"))

    def _normal(self, coefficients: Array, sums: Sums) -> tuple[Normal, Array]:
        """With the β that goes with its units."""
        covariance = self.layout.structure.at(self.layout.theta(coefficients))
        beta = coefficients[..., : self.layout.columns] - sums.origin
        return Normal.of(covariance, sums.patterns, sums.units), beta

    def _derivatives(self, coefficients: Array, sums: Sums) -> Derivatives:
        normal, beta = self._normal(coefficients, sums)
        return normal.derivatives(beta, self.restricted)

    def _scores(self, coefficients: Array, sums: Sums) -> Array:
        normal, beta = self._normal(coefficients, sums)
        return normal.scores(beta, self.restricted)

    def _factors(self, coefficients: Array, subjects: Block) -> Array:
        """Each subject's Cholesky factor."""
        patterns = Patterns(subjects["pattern_group"], subjects["pattern_gaps"])
        factors = cholesky(without_gaps(self.layout.matrices(coefficients), patterns))
        return factors[subjects["pattern"]]

    def _means(self, coefficients: Array, subjects: Block) -> Array:
        return subjects["design"] @ coefficients[: self.layout.columns]

    def _complete_sample(self, key: Array, coefficients: Array, subjects: Block) -> Array:
        innovations = threefry.normal(key, subjects["y"].shape[::-1]).T
        noise = dot(self._factors(coefficients, subjects), innovations[:, None])
        return self._means(coefficients, subjects) + noise

    def unit_loglik(self, coefficients: Array, block: Block) -> Array:
        normal, beta = self._normal(coefficients, self._sums(by_subject(block)))
        residuals = normal.residuals(beta)
        return normal.log_constants - dot(matvec(normal.precision, residuals), residuals) / 2

    def adjustment(self, coefficients: Array, data: Data) -> Array | None:
        if not self.restricted:
            return None
        return self._normal(coefficients, self._sums(_whole(data)))[0].restriction

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        """Each subject keeps the visits that it had."""
        y = self._complete_sample(key, coefficients, by_subject(block))
        return {"y": jnp.where(block["observed"], y.T, 0.0)}

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        _, expanded = super().expand_weights(data, pool)
        return replace(self, most_subjects=capacity(len(expanded.unit_weights))), expanded

    def has_outcome(self, data: Data) -> Array:
        """At the last visit, which has the fewest."""
        return np.asarray(data.columns["observed"])[:, -1]

    def derivatives(self, coefficients: Array, data: Data) -> Derivatives:
        sums = self._sums(_whole(data, self.most_subjects))
        return self._derivatives(jnp.asarray(coefficients), sums)

    def scores(self, coefficients: Array, data: Data) -> Array:
        return self._scores(jnp.asarray(coefficients), self._sums(_whole(data)))

    @np.errstate(all="ignore")
    def derivatives_at(self, coefficients: Array, data: Data) -> Derivatives:
        require_float64()
        sums, points = self.prepared(data), np.asarray(coefficients)
        found = [self._derivatives(batch, sums) for batch in self._batches(points, sums)]
        return concatenate(found) if found[1:] else found[0]

    @np.errstate(all="ignore")
    def scores_at(self, coefficients: Array, data: Data) -> np.ndarray:
        return np.asarray(self._scores(np.asarray(coefficients), self._sums(_on_host(data))))

    def normal_at(self, coefficients: Array, data: Data) -> Normal:
        """The pieces of generalised least squares, on the host."""
        return self._normal(np.asarray(coefficients), self.prepared(data))[0]
