"""Ordered categories: P(Y ≤ k) = G(cut[k] - x'β), for a logistic or normal G."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxsel.models.outcomes.families import Family, Start
from jaxsel.models.parameters import Parameter
from jaxsel.numerics import threefry
from jaxsel.numerics.logarithms import log_difference
from jaxsel.numerics.types import Array, ArrayLike

# The width of the two end categories, and the most of any other: infinite to either link.
_FAR = 1e8
# Categories with this many outcomes between them are all empty in one replicate in 500 million.
_NEVER_LACKING = 20


@dataclass(frozen=True)
class Ordinal(Family):
    """The predictor's intercept is minus one cut, and the auxiliaries are the logs of their gaps.

    Attributes:
        scores: Those of the categories that occur. Any other has no probability.
        anchor: Which cut the intercept gives. With outcomes on both sides of it, a category that
            a replicate lacks sends just one coefficient to infinity.
    """

    scores: tuple[int, ...] = (0, 1)
    anchor: int = 0

    name = "ordinal"
    links = ("logit", "probit")
    support = "ordinal"
    separable = True

    def of_outcomes(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """With the categories of the observed scores `y`."""
        totals = np.bincount(y.astype(int), weights)
        scores = np.flatnonzero(totals)
        below = np.cumsum(totals[scores])[:-1]
        lesser, middle = np.minimum(below, totals.sum() - below), (len(below) - 1) // 2
        # The anchor is compiled in, so it follows the data only where it has to.
        anchor = middle if lesser[middle] >= _NEVER_LACKING else int(lesser.argmax())
        return replace(self, scores=tuple(scores.tolist()), anchor=anchor)

    @property
    def auxiliary(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"gap[{score}]" for score in self.scores[1:-1])

    @property
    def mean_bounds(self) -> tuple[float, float]:
        return float(self.scores[0]), float(self.scores[-1])

    def parameters(
        self, names: list[str], to_natural: np.ndarray
    ) -> tuple[list[Parameter], np.ndarray]:
        """The slopes, without the leading intercept, and then the cuts."""
        _, matrix = super().parameters(names, to_natural)
        size = len(names)
        gaps = np.split(matrix[size:], [self.anchor])
        cuts = [
            Parameter(f"cut[{score}]", side=int(np.sign(place - self.anchor)))
            for place, score in enumerate(self.scores[:-1])
        ]
        rows = np.concatenate([matrix[1:size], gaps[0], -matrix[:1], gaps[1]])
        return [*map(Parameter, names[1:]), *cuts], rows

    def latent(self, k: ArrayLike, eta: Array, *auxiliary: Array) -> Array:
        """G⁻¹ of P(Y ≤ k), for whole numbers k."""
        position: Any = -eta
        for place, (score, log_gap) in enumerate(zip(self.scores[1:-1], auxiliary, strict=True)):
            times = jnp.where(k >= score, 1.0, 0.0) - (place < self.anchor)
            position += times * jnp.exp(jnp.minimum(log_gap, math.log(_FAR)))
        return jnp.where(k < self.scores[0], -_FAR, jnp.where(k < self.scores[-1], position, _FAR))

    def log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        low, high = self.latent(y - 1, eta, *auxiliary), self.latent(y, eta, *auxiliary)
        # It is a difference of two tails, on the side where they are the smaller.
        above = low + high > 0
        tail = self.link.log_probability(jnp.where(above, -low, high), True)
        beyond = self.link.log_probability(jnp.where(above, -high, low), True)
        return log_difference(tail, beyond)

    def each_score(self, like: Array) -> np.ndarray:
        """The scores along a new first axis, which broadcasts against `like`."""
        return np.array(self.scores, float).reshape(-1, *(1,) * jnp.ndim(like))

    def restricted_mean(self, k: ArrayLike, eta: Array, *auxiliary: Array) -> Array:
        """E[min(Y, k)], for a whole number k."""
        scores = self.each_score(eta)
        steps = jnp.diff(jnp.minimum(scores, k), axis=0)
        above = self.link.inverse(-self.latent(scores[:-1], eta, *auxiliary))
        return jnp.minimum(scores[0], k) + (steps * above).sum(0)

    def mean(self, eta: Array, *auxiliary: Array) -> Array:
        return self.restricted_mean(self.scores[-1], eta, *auxiliary)

    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        scores = self.each_score(eta)
        below = self.link.inverse(self.latent(scores[:-1], eta, *auxiliary))
        is_above = threefry.uniform(key, jnp.shape(eta)) >= below
        return scores[0] + (np.diff(scores, axis=0) * is_above).sum(0)

    def _shares(self, y: Array, weights: Array) -> np.ndarray:
        """Of the outcomes in each category, kept off zero."""
        totals = np.bincount(y.astype(int), weights, self.scores[-1] + 1)[list(self.scores)]
        totals = totals + 0.5 * np.mean(weights)
        return np.asarray(totals / totals.sum())

    def working(self, y: Array, weights: Array) -> Array:
        shares = self._shares(y, weights)
        middles = self.link.forward(np.cumsum(shares) - shares / 2)
        level = shares @ middles + self.link.forward(np.cumsum(shares)[self.anchor])
        return (middles - level)[np.searchsorted(self.scores, y)]

    def start(self, y: Array, eta: Array, weights: Array) -> Start:
        cuts = self.link.forward(np.cumsum(self._shares(y, weights))[:-1])
        return 1.0, tuple(np.log(np.diff(cuts)))
