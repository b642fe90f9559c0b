"""A user's function of all their data as a likelihood, whole or in blocks of rows."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.likelihood import Likelihood
from jaxsel.models.user.constraints import off_ties
from jaxsel.models.user.programs.predictors import through_predictors
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.blocks import Block, Data, sum_blocks
from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives
from jaxsel.numerics.types import Array


def column_name(place: int) -> str:
    return f"array {place}"


@dataclass(frozen=True)
class UserLikelihood(Likelihood):
    """The user's arrays are known by their place among the leaves of the data.

    Attributes:
        loglik: Of the coefficients, the `fixed` values and the arrays of one block.
        by_row: The arrays that are columns. Without any, all units are in one block.
        simulator: Of a key and the same, for the whole data. Its shapes follow the number of rows,
            so it is no part of what a fit compiles.
        active_simulator: The same, in the likelihood that `expand_weights` gives.
    """

    loglik: Snapshot
    by_row: tuple[int, ...]
    simulator: Snapshot | None = field(compare=False)
    no_simulator: str = field(compare=False)
    active_simulator: Snapshot | None = None

    def user_arrays(self, data: Data) -> dict[int, Array]:
        """The arrays as the user gave them."""
        count = len(data.unit_weights)
        columns = {i: data.unblocked(data.columns[column_name(i)]) for i in self.by_row}
        own = {i: np.moveaxis(column[..., :count], -1, 0) for i, column in columns.items()}
        return data.shared["arrays"] | own

    def unit_loglik(self, coefficients: Array, block: Block) -> Array:
        own = {i: jnp.moveaxis(block[column_name(i)], -1, 0) for i in self.by_row}
        arrays, loglik = block["arrays"] | own, None
        if self.by_row:
            # The arrays come after the coefficients and the fixed values.
            places = [2 + sorted(arrays).index(i) for i in self.by_row]
            loglik = through_predictors(self.loglik.program, places)
        return (loglik or self.loglik)(off_ties(coefficients), block["fixed"], arrays)

    def summed_derivatives(self, coefficients: Array, data: Data) -> Derivatives:
        try:
            return super().summed_derivatives(coefficients, data)
        except ValueError as error:
            if "while_loop" not in str(error):
                raise

        # A loop of unknown length, as in an adaptive ODE solver, has no reverse mode.
        def of_block(block: Block) -> Derivatives:
            return elementwise_derivatives(
                lambda *each: self._weighted(jnp.stack(each), block).sum(), list(coefficients)
            )

        return sum_blocks(of_block, data, [coefficients.shape * order for order in range(3)])

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        raise NotImplementedError("The user's simulator draws all units at once.")

    def simulate(self, key: Array, coefficients: Array, data: Data) -> Data:
        simulator, shared = self.active_simulator, data.shared["arrays"]
        assert simulator is not None
        own = {}
        for i in self.by_row:
            by_unit = jnp.moveaxis(data.columns[column_name(i)], -1, 1)
            own[i] = by_unit.reshape(-1, *by_unit.shape[2:])[: simulator.output[i].shape[0]]
        drawn = simulator(key, coefficients, data.shared["fixed"], shared | own)

        def blocked(rows: Array) -> Array:
            spare = [(0, data.weight.size - len(rows)), *[(0, 0)] * (rows.ndim - 1)]
            padded = jnp.pad(rows, spare, mode="edge")
            return jnp.moveaxis(padded.reshape(*data.weight.shape, *rows.shape[1:]), 1, -1)

        columns = {column_name(i): blocked(drawn[i]) for i in self.by_row}
        return data.with_columns(columns).with_shared(arrays={i: drawn[i] for i in shared})

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        if self.simulator is None:
            raise DataError(self.no_simulator)
        simulating = replace(self, active_simulator=self.simulator)
        return simulating, data.trimmed() if self.by_row else data
