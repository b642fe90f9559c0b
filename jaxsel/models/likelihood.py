"""A model's log-likelihood, one value for each independent unit, and what follows from it."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.numerics.batching import derivatives_at
from jaxsel.numerics.blocks import Block, Data, map_blocks, pack, sum_blocks, weighted
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import Derivatives, derivatives_of
from jaxsel.numerics.types import Array

# 2 GiB of float64, the limit on a fitted design too.
MAX_SIMULATED_CELLS = 2**28


class Likelihood(ABC):
    """Pure functions of coefficients and data.

    A subclass is a frozen dataclass, so that equal likelihoods share their compiled code. It must
    give `unit_loglik` and `sample`. Every other method has a default.
    """

    @property
    def runs_on_host(self) -> bool:
        """Whether `derivatives_at` and `scores_at` are in NumPy, and so wait for no compilation."""
        return False

    @property
    def is_gls(self) -> bool:
        """Whether it is a normal linear model whose covariance has parameters of its own."""
        return False

    @property
    def is_restricted(self) -> bool:
        """Whether it is REML's, which is comparable only between models with the same mean."""
        return False

    @abstractmethod
    def unit_loglik(self, coefficients: Array, block: Block) -> Array:
        """The log-likelihood of each unit of a block."""

    @abstractmethod
    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        """New values for a block's outcome columns, however many there are."""

    def adjustment(self, coefficients: Array, data: Data) -> Array | None:
        """A term of the log-likelihood that is not a sum over units, such as REML's."""
        return None

    def missing_mean(self, coefficients: Array, block: Block) -> Array:
        """Each unit's expected outcome given that it is missing, and NaN where it is not."""
        return jnp.full(block["weight"].shape, jnp.nan)

    def has_outcome(self, data: Data) -> Array:
        """Which units count as outcomes in the residual degrees of freedom."""
        return data.columns.get("observed", data.weight)

    def refined(self, data: Data) -> Data | None:
        """The data with which integrals are taken by a finer rule, if there are any."""
        if "refine" not in data.shared:
            return None
        return data.with_shared(refine=np.ones((), np.int8))

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        """The same model in the form that `simulate` needs, with frequency weights spelt out.

        With `pool`, equal units may stay together if their mean outcome is sufficient.
        """
        return self, _repeat_units(data)

    def summed_derivatives(self, coefficients: Array, data: Data) -> Derivatives:
        """Those of the weighted sum of `unit_loglik`. Override this with a faster way."""

        def of_block(block: Block) -> Derivatives:
            return derivatives_of(lambda c: self._weighted(c, block).sum(), coefficients)

        return sum_blocks(of_block, data, [coefficients.shape * order for order in range(3)])

    def scores(self, coefficients: Array, data: Data) -> Array:
        """Each unit's own gradient, unweighted, with shape (units, coefficients)."""
        return map_blocks(partial(jax.jacfwd(self.unit_loglik), coefficients), data)

    def simulate(self, key: Array, coefficients: Array, data: Data) -> Data:
        """New outcomes for the same covariates. The units may come in another order."""

        def sample_block(key: Array, block: dict[str, Array]) -> dict[str, Array]:
            return self.sample(key, coefficients, data.shared | block)

        keys = jax.random.split(key, len(data.weight))
        return data.with_columns(jax.vmap(sample_block)(keys, data.blocked))

    def total(self, coefficients: Array, data: Data) -> Array:
        """The whole log-likelihood."""
        total = map_blocks(partial(self._weighted, coefficients), data).sum()
        adjustment = self.adjustment(coefficients, data)
        return total if adjustment is None else total + adjustment

    def derivatives(self, coefficients: Array, data: Data) -> Derivatives:
        """Those of the whole log-likelihood."""
        summed = self.summed_derivatives(coefficients, data)
        if self.adjustment(coefficients, data) is None:
            return summed
        extra = derivatives_of(lambda c: jnp.asarray(self.adjustment(c, data)), coefficients)
        return jax.tree.map(jnp.add, summed, extra)

    def derivatives_at(self, coefficients: Array, data: Data) -> Derivatives:
        """`derivatives` at a batch of coefficients, for a caller outside compiled code."""
        return derivatives_at(self, coefficients, data)

    def scores_at(self, coefficients: Array, data: Data) -> np.ndarray:
        """`scores`, for a caller outside compiled code."""
        return self.compiled_call(type(self).scores, coefficients, data)

    def compiled_call(self, method: Any, coefficients: Array, data: Data) -> np.ndarray:
        """`method(self, coefficients, data)`, for a caller outside compiled code."""
        return np.asarray(_call(method, self, coefficients, data))

    def missing_means(self, coefficients: Array, data: Data) -> Array:
        return map_blocks(partial(self.missing_mean, coefficients), data)

    def missing_means_at(self, coefficients: Array, data: Data) -> np.ndarray:
        """`missing_means` at a batch of coefficients, for a caller outside compiled code."""
        method = type(self).missing_means
        return np.array([self.compiled_call(method, each, data) for each in coefficients])

    def _weighted(self, coefficients: Array, block: Block) -> Array:
        return weighted(self.unit_loglik(coefficients, block), block["weight"])


@compiled(2)
def _call(method: Any, likelihood: Likelihood, coefficients: Array, data: Data) -> Array:
    return method(likelihood, coefficients, data)


def _unit_logliks(likelihood: Likelihood, coefficients: Array, data: Data) -> Array:
    return map_blocks(partial(likelihood.unit_loglik, coefficients), data)


def compiled_unit_logliks(likelihood: Likelihood, coefficients: Array, data: Data) -> np.ndarray:
    return likelihood.compiled_call(_unit_logliks, coefficients, data)


def _repeat_units(data: Data) -> Data:
    """One unit of weight 1 for each subject that the frequency weights stand for."""
    counts = data.unblocked(data.weight).round().astype(int)
    if counts.max() == 1:
        return data.trimmed()
    widest = max(np.prod(blocks.shape[1:-1]) for blocks in data.columns.values())
    if counts.sum() * widest > MAX_SIMULATED_CELLS:
        raise DataError(
            f"The weights stand for {counts.sum():,} subjects, whose design would pass the limit "
            f'of {MAX_SIMULATED_CELLS:,} cells for simulation. Use resample="subjects".'
        )
    columns = {
        name: np.repeat(data.unblocked(blocks), counts, axis=-1)
        for name, blocks in data.columns.items()
    }
    return pack(columns, np.ones(counts.sum()), data.shared, spare=False)
