"""A user's model for one row, in terms of linear predictors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.model import Model, Rows, Traits
from jaxsel.models.parameters import REAL, UNIT, Parameters, Role
from jaxsel.models.rowwise import RowWise
from jaxsel.models.user.coefficients import LinearPredictors
from jaxsel.models.user.constraints import off_ties
from jaxsel.models.user.distributions import integrated_mean
from jaxsel.models.user.function import is_discrete, unscaled_space, warn_of_float32
from jaxsel.models.user.measures import custom_means, each_row
from jaxsel.models.user.row import LACKING, Row
from jaxsel.models.user.selected import Selected
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.blocks import Block, Data, pack
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.types import Array


@dataclass(frozen=True)
class Custom(RowWise):
    """Several `outcomes` are the rows of the column `y`."""

    outcomes: tuple[str, ...]
    log_prob: Snapshot
    sampler: Snapshot | None
    mean_if_missing: Snapshot | None

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        return each_row(self.log_prob, predictors, block, block["y"].T)

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        assert self.sampler is not None
        keys = jax.random.split(key, block["y"].shape[-1])
        drawn = each_row(self.sampler, predictors, block, keys)
        stacked = jnp.stack([drawn[name].astype(float) for name in self.outcomes])
        return {"y": stacked.reshape(block["y"].shape)}

    def missing_mean(self, coefficients: Array, block: Block) -> Array:
        if self.mean_if_missing is None:
            return super().missing_mean(coefficients, block)
        mean = each_row(self.mean_if_missing, self.predictors(coefficients, block), block)
        is_missing = jnp.isnan(block["y"]).reshape(len(self.outcomes), -1).any(0)
        return jnp.where(is_missing, mean, jnp.nan)

    def predictors(self, coefficients: Array, block: Block) -> Predictors:
        return super().predictors(off_ties(coefficients), block)

    def scores(self, coefficients: Array, data: Data) -> Array:
        return super().scores(off_ties(coefficients), data)

    def summed_derivatives(self, coefficients: Array, data: Data) -> Derivatives:
        return super().summed_derivatives(off_ties(coefficients), data)

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        if self.sampler is None:
            raise DataError(
                "The model cannot be simulated: return a distribution with a `sample` method from "
                'it, or bootstrap with resample="subjects".'
            )
        return super().expand_weights(data)


def _mean_if_missing(row: Row) -> Snapshot | None:
    def mean(values: Predictors, own: Array) -> Array:
        found = row.distribution(values, own)
        if isinstance(found, Selected):
            return integrated_mean(found.outcome, partial(found.log_response, observed=False))
        if np.ndim(found.missing_mean):
            raise DataError("model describes one row, so its missing_mean must be one number.")
        return jnp.asarray(found.missing_mean, float)

    try:
        return Snapshot(mean, *row.examples, what="model")
    except LACKING:
        return None


def _parameters(row: Row, predictors: LinearPredictors, is_held: np.ndarray) -> Parameters:
    space, size = row.space, len(predictors.names)

    def natural(coefficients: Array, matrix: Array) -> Array:
        shared = space.parameters(coefficients[size:], space.fixed)
        return jnp.concatenate([matrix @ coefficients[:size], shared])

    roles: list[Role] = [
        "coefficient" if k < size else "other" for k in range(size + len(space.bounds))
    ]
    examples = np.zeros(size + len(space.start)), predictors.to_natural
    return Parameters(
        layout=(*((name, ()) for name in predictors.names), *space.layout),
        bounds=(REAL,) * size + space.bounds,
        roles=tuple(roles),
        fixed=np.r_[is_held, ~np.isnan(space.fixed)],
        transform=Snapshot(natural, *examples, what="constraints"),
        constants=predictors.to_natural,
    )


def custom(
    row: Row,
    y: np.ndarray,
    rows: Rows,
    predictors: LinearPredictors,
    columns: Mapping[str, np.ndarray],
    stated: Mapping[str, float],
    is_held: np.ndarray,
    has_departure: bool,
) -> Model:
    """`stated` are levels and coefficients of the predictors, to start from or to be held at."""
    warn_of_float32(row.density)
    space, designs, count = row.space, predictors.designs.values(), y.shape[-1]
    widths = (*(len(design.names) for design in designs), *(0 for _ in space.start))
    free = np.r_[~is_held, space.free]
    search_space = unscaled_space(np.r_[predictors.start(stated), space.start], free)
    by_row = {
        "design": np.concatenate(
            [*(design.columns for design in designs), np.ones((len(space.start), count))]
        ),
        "columns": np.reshape(list(columns.values()), (len(columns), count)),
        "y": y,
    }
    discrete = row.inspect(lambda each: is_discrete(getattr(each, "outcome", each)))
    observed = y[~np.isnan(y)]
    is_binary = bool(np.isin(observed, (0, 1)).all())
    missing_mean = _mean_if_missing(row) if has_departure else None
    factors, mean_bounds = tuple(each.to_natural for each in designs), UNIT if is_binary else REAL
    return Model(
        likelihood=Custom(widths, row.outcome_names, row.density, row.sampler, missing_mean),
        data=pack(
            by_row, rows.weight, costly=row.density.has_loop and not row.density.has_integral
        ),
        space=search_space,
        parameters=_parameters(row, predictors, is_held),
        traits=Traits(
            n_coefficients=int(free.sum()),
            cheap_hessian=True,
            discrete=discrete,
            counts_events=is_binary if discrete is None else discrete and observed.min() >= 0,
        ),
        rows=rows,
        means=custom_means(row, widths, factors, mean_bounds),
    )
