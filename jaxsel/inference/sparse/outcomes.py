"""The outcomes that each unit of a binary or count model could have had, and sums over them."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.inference.batched import in_padded_calls
from jaxsel.inference.objective import Objective
from jaxsel.models.outcomes.families import Family
from jaxsel.models.rowwise import RowWise
from jaxsel.numerics.batching import Packed, map_packed
from jaxsel.numerics.blocks import Block, Data, map_blocks, sum_blocks
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import TINY, Array
from jaxsel.numerics.widening import widening

# A count's outcomes are listed to this many standard deviations and a few events more, in at most
# this many equal steps. Poisson regression needs only their mean and variance to be about right.
_COUNT_REACH = 4
_SPARE_EVENTS = 2
_MOST_OUTCOMES = 12
# On one data set, a call returns about this many entries of matrices.
_CELLS = 2**12


class Outcomes(NamedTuple):
    """By outcome and unit. Some units have fewer outcomes than others, so not all are listed."""

    y: Array
    is_observed: Array
    is_listed: Array

    @classmethod
    def of(cls, family: Family, means: Array, spreads: Array, may_be_missing: bool) -> "Outcomes":
        """From NumPy or JAX arrays. A binary outcome's `means` and `spreads` play no part."""
        xp = means.__array_namespace__()
        y, is_listed = (
            xp.arange(2.0)[:, None] + xp.zeros_like(means),
            xp.ones((2, len(means)), bool),
        )
        if family.support != "binary":
            low = xp.maximum(xp.floor(means - _COUNT_REACH * spreads), 0)
            end = xp.floor(means + _COUNT_REACH * spreads) + _SPARE_EVENTS
            y = low + xp.ceil((end - low) / _MOST_OUTCOMES) * xp.arange(_MOST_OUTCOMES)[:, None]
            is_listed = y < end
        listed = cls(y, xp.ones_like(is_listed), is_listed)
        if not may_be_missing:
            return listed
        missing = zip(listed, (family.safe_value, False, True), strict=True)
        return cls(*(xp.concat([rows, xp.full_like(rows[:1], last)]) for rows, last in missing))

    def columns(self, may_be_missing: bool) -> dict[str, Array]:
        return {"y": self.y} | ({"observed": self.is_observed} if may_be_missing else {})

    def chances(self, logliks: Array) -> Array:
        """They add up to one for each unit: listed counts stand for those between them."""
        xp = logliks.__array_namespace__()
        chances = xp.where(self.is_listed, xp.exp(logliks), 0.0)
        seen, unseen = (chances * self.is_observed).sum(0), (chances * ~self.is_observed).sum(0)
        return chances * xp.where(self.is_observed, (1 - unseen) / (seen + TINY), 1.0)


class Canonical(NamedTuple):
    """φ(θ) = E[score at the fit × log-likelihood at θ], between a fit and a constrained fit."""

    change: Array  # from the constrained fit to the fit
    at_fit: Array  # its Jacobian
    at_held: Array


def _of_block(likelihood: RowWise, family: Family, pair: Array, data: Data, block: Block) -> Any:
    eta, *auxiliary = likelihood.predictors(pair[0], block)[: 1 + len(family.auxiliary)]
    eta, may_be_missing = eta + block["offset"], "observed" in block
    means, spreads = (eta, eta) if family.support == "binary" else family.bulk(eta, *auxiliary)
    outcomes = Outcomes.of(family, means, spreads, may_be_missing)
    count, units = outcomes.y.shape

    def repeated(column: Array) -> Array:
        return jnp.broadcast_to(column, (count, *column.shape))

    # A block for each outcome.
    columns = {name: repeated(block[name]) for name in data.columns}
    listed = Data(columns, repeated(block["weight"]), data.shared, np.array(count))
    listed = listed.with_columns(outcomes.columns(may_be_missing))

    def at(coefficients: Array) -> tuple[Array, Array]:
        logliks = map_blocks(lambda each: likelihood.unit_loglik(coefficients, each), listed)
        return logliks.reshape(count, units), likelihood.scores(coefficients, listed)

    logliks, scores = jax.lax.map(at, pair)
    chances = outcomes.chances(logliks[0])[..., None]
    # A unit's listed outcomes may not centre its score exactly.
    own = scores[0].reshape(count, units, -1)
    weighted = block["weight"][:, None] * chances * (own - (chances * own).sum(0))
    weighted = weighted.reshape(count * units, -1).T
    return Derivatives(weighted @ (logliks[0] - logliks[1]).ravel(), *(weighted @ scores))


@compiled(3)
def _canonical(
    likelihood: RowWise,
    family: Family,
    is_stacked: bool,
    requests: tuple[Array, Array],
    count: Array,
    data: Data,
) -> Packed:
    def one(request: tuple[Array, Array]) -> Canonical:
        pair, dataset_index = request
        own = jax.tree.map(lambda leaf: leaf[dataset_index], data) if is_stacked else data
        shapes = [pair.shape[1:] * order for order in (1, 2, 2)]
        return Canonical(
            *sum_blocks(lambda block: _of_block(likelihood, family, pair, own, block), own, shapes)
        )

    return map_packed(one, requests, count)


def canonical(objective: Objective, fits: Array, held: Array, dataset_index: Array) -> Canonical:
    """In the coordinates, for each of a batch of pairs of points."""
    model, datasets = objective.model, objective.datasets
    likelihood, family, basis = model.likelihood, model.traits.count_family, model.space.basis
    assert isinstance(likelihood, RowWise)
    pairs, data = model.space.coefficients(np.stack([fits, held], 1)), datasets
    if datasets is None:
        # As for the fit itself, formulas of similar lengths share their compiled code.
        wide = widening(likelihood.widths, model.data)
        likelihood, data = replace(likelihood, widths=wide.widths), wide.data(model.data)
        pairs, basis = wide.coefficients(pairs), wide.coefficients(basis.T).T

    def call(requests: tuple[Array, Array], count: Array) -> Packed:
        return _canonical(likelihood, family, datasets is not None, requests, count, data)

    requests = pairs, np.asarray(objective.places(dataset_index), int)
    change, *jacobians = in_padded_calls(call, requests, datasets, _CELLS // len(basis) ** 2)
    return Canonical(change @ basis, *(basis.T @ each @ basis for each in jacobians))
