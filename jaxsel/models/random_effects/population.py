"""Means and other measures of the population: those given the effects, integrated over them.

Each column of Λ adds a predictor, whose design is the effects' own. The squares of those that move
one predictor sum to the variance of its shift, so that one integral serves any number of effects.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.errors import DataError
from jaxsel.models.means import Means, Measure, RowMean, Transform, linear_map
from jaxsel.models.measures import FamilyMean
from jaxsel.models.outcomes.families import Family
from jaxsel.models.random_effects.structure import Effects
from jaxsel.numerics.blocks import Block
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.quadrature.hermite_average import normal_average
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal
from jaxsel.numerics.types import Array

# The name of the effects' design among a sample's `measure_designs`.
EFFECTS_DESIGN = "random effects"
# Added to a variance, it keeps rounding out of the derivatives of its root. It moves no mean by
# more than about as much.
_LEAST_VARIANCE = 1e-14
_TOO_STEEP = "It changes too steeply with the random effects to be integrated over them."


def _spread(loadings: list[Array]) -> Array:
    """A standard deviation, but for its sign."""
    if len(loadings) == 1:
        return loadings[0]
    return jnp.sqrt(sum(each * each for each in loadings) + _LEAST_VARIANCE)


@dataclass(frozen=True)
class _Integrated:
    """With `weight`, the mean is among the subjects that it counts, such as those observed."""

    row: RowMean
    targets: tuple[int, ...]
    weight: RowMean | None = None

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        own, moved = predictors[: -len(self.targets)], sorted(set(self.targets))
        loadings = list(zip(self.targets, predictors[len(own) :], strict=True))
        spreads = [_spread([each for t, each in loadings if t == target]) for target in moved]

        def given(z: Array) -> Array:
            shifts = {k: s * z[i] for i, (k, s) in enumerate(zip(moved, spreads, strict=True))}
            shifted = tuple(p + shifts[k] if k in shifts else p for k, p in enumerate(own))
            value = self.row(shifted, block, complement)
            if self.weight is None:
                return value
            weight = self.weight(shifted, block, False)
            return jnp.concatenate([jnp.where(weight > 0, value * weight, 0.0), weight])

        count = len(spreads[0])
        if self.weight is None:
            return normal_average(given, len(moved), count)
        means = normal_average(given, len(moved), 2 * count)
        return means[:count] / means[count:]


@dataclass(frozen=True)
class _OfNormal:
    """The effects only add to the variance of a normal outcome, or of its log."""

    row: RowMean

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        eta, log_sigma, *loadings = predictors
        share = sum(each * each for each in loadings) * jnp.exp(-2 * log_sigma)
        return self.row((eta, log_sigma + jnp.log1p(share) / 2), block, complement)


@dataclass(frozen=True)
class _ThroughLink:
    """The mean of a family whose link is one of `LINKS`, with no loop over rules."""

    row: FamilyMean
    size: int

    LINKS = ("log", "logit", "probit")

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        (eta, *auxiliary), loadings = predictors[: -self.size], list(predictors[-self.size :])
        link, variance = self.row.family.link.name, sum(each * each for each in loadings)
        if link == "log":
            return self.row((eta + variance / 2, *auxiliary), block, complement)
        eta = eta + block["offset"]
        if link == "probit":
            return self.row((eta / jnp.sqrt(1 + variance),), {"offset": 0.0}, complement)
        return jnp.exp(log_logistic_normal(eta if complement else -eta, _spread(loadings)))


@dataclass(frozen=True)
class _Joined:
    """A transform of the rows' own coefficients, followed by a linear one of Λ's."""

    inner: Transform

    def __call__(self, coefficients: Array, constants: tuple[Any, Array]) -> Array:
        own, matrix = constants
        inner, last = jnp.split(coefficients, [-matrix.shape[1]])
        return jnp.concatenate([self.inner(inner, own), matrix @ last])


def _has_inverse_link_mean(row: RowMean) -> bool:
    return isinstance(row, FamilyMean) and type(row.family).mean is Family.mean


@dataclass(frozen=True, eq=False)
class Population:
    """Of a model whose rows' likelihood has `size` coefficients, and whose mean reads `designs`."""

    given: Means
    effects: Effects
    size: int
    designs: tuple[str, ...]
    is_normal: bool

    def _row(self, means: Means, row: RowMean, weight: RowMean | None) -> RowMean:
        targets = self.effects.structure.targets
        if self.is_normal and len(means.widths) == 2:
            return _OfNormal(row)
        if _has_inverse_link_mean(row) and row.family.link.name in _ThroughLink.LINKS:  # type: ignore[attr-defined]
            return _ThroughLink(row, len(targets))  # type: ignore[arg-type]
        return _Integrated(row, targets, weight)

    def _integrated(self, means: Means, weight: RowMean | None = None) -> Means:
        structure, count = self.effects.structure, self.effects.structure.size
        measures = None if self.given.measures is None else self._measure
        if means.row is None:
            return replace(means, measures=measures)
        by_column = structure.placing.swapaxes(0, 1).reshape(count**2, -1)
        leading = np.eye(int(np.maximum(means.widths, 1).sum()), self.size)
        transform: Transform = linear_map
        if means.transform in (None, linear_map):
            constants: Any = block_diag(means.shared.get("constants", leading), by_column)
        else:
            transform, constants = _Joined(means.transform), (means.shared["constants"], by_column)  # type: ignore[arg-type]
        return replace(
            means,
            widths=(*means.widths, *[count] * count),
            to_natural=(*means.to_natural, *[self.effects.to_natural] * count),
            row=self._row(means, means.row, weight),
            measures=measures,
            designs=(*(means.designs or self.designs), *[EFFECTS_DESIGN] * count),
            shared=means.shared | {"constants": constants},
            transform=transform,
            if_undefined=f"{means.if_undefined} {_TOO_STEEP}".strip(),
            is_costly=True,
        )

    def _measure(self, measure: Measure) -> Means:
        measures, weight = self.given.measures, None
        assert measures is not None
        if measure.kind == "observed_mean":
            # Without a model of who is observed, the effects do not bear on it.
            with suppress(DataError):
                weight = measures(Measure("response_rate")).row
        return self._integrated(measures(measure), weight)

    @property
    def means(self) -> Means:
        return self._integrated(self.given)
