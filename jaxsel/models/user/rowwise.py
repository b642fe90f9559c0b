"""A user's model for one row, in terms of linear predictors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.errors import DataError
from jaxsel.models.means import Means
from jaxsel.models.model import Model, Rows, Traits
from jaxsel.models.parameters import REAL, UNIT, Named, Parameters, Role, unflatten
from jaxsel.models.rowwise import OrthonormalDesign, RowWise
from jaxsel.models.user.constraints import Unconstrained, off_ties
from jaxsel.models.user.function import is_discrete, unscaled_space, warn_of_float32
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.blocks import Block, Data, pack
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.types import Array


def _each_row(function: Snapshot, predictors: Predictors, block: Block, *more: Array) -> Array:
    axes = tuple(0 if value.ndim else None for value in predictors)
    return jax.vmap(function, (axes, 1, *(0 for _ in more)))(predictors, block["columns"], *more)


@dataclass(frozen=True)
class Custom(RowWise):
    log_prob: Snapshot
    sampler: Snapshot | None

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        return _each_row(self.log_prob, predictors, block, block["y"])

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        assert self.sampler is not None
        keys = jax.random.split(key, len(block["y"]))
        return {"y": _each_row(self.sampler, predictors, block, keys)}

    def summed_derivatives(self, coefficients: Array, data: Data) -> Derivatives:
        return super().summed_derivatives(off_ties(coefficients), data)

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        if self.sampler is None:
            raise DataError(
                "The model cannot be simulated: return a distribution with a `sample` method from "
                'it, or bootstrap with resample="subjects".'
            )
        return super().expand_weights(data)


@dataclass(frozen=True)
class _CustomMean:
    mean: Snapshot

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        mean = _each_row(self.mean, predictors, block)
        return 1 - mean if complement else mean


def custom(
    model: Callable[[Named], Any],
    y: np.ndarray,
    rows: Rows,
    designs: dict[str, OrthonormalDesign],
    levels: dict[str, float],
    space: Unconstrained,
    columns: dict[str, np.ndarray],
) -> Model:
    """`levels` are where the predictors start; `space` holds the parameters that rows share."""
    count, column_names = len(designs), tuple(columns)
    declared: list[bool | None] = []  # The distribution exists only while it is traced.

    def distribution(values: tuple[Array, ...], own: Array) -> Any:
        named = Named(zip([*predictor_names, *column_names], [*values[:count], *own], strict=True))
        if shared := values[count:]:
            named |= unflatten(space.layout, space.parameters(jnp.stack(shared), space.fixed))
        return model(named)

    def log_prob(values: tuple[Array, ...], own: Array, y: Array) -> Array:
        result = distribution(values, own)
        if not (callable(result) or hasattr(result, "log_prob")):
            raise DataError(
                "model must return a distribution, or the log-likelihood as a function of y."
            )
        declared.append(is_discrete(getattr(result, "outcome", result)))
        value = getattr(result, "log_prob", result)(y)
        if jnp.ndim(value):
            raise DataError(
                f"model describes one row, but its log-likelihood has shape {value.shape}."
            )
        return value

    predictor_names = tuple(designs)
    examples = (tuple(np.zeros(count + len(space.start))), np.zeros(len(columns)))
    density = Snapshot(log_prob, *examples, np.zeros(()), what="model")
    warn_of_float32(density)

    def optional(read: Callable[..., Array], *more: Array) -> Snapshot | None:
        def value(values: tuple[Array, ...], own: Array, *rest: Array) -> Array:
            return jnp.asarray(read(distribution(values, own), *rest), float)

        try:
            return Snapshot(value, *examples, *more, what="model")
        except (AttributeError, NotImplementedError):
            return None

    sample, mean = (
        optional(lambda d, key: d.sample(key), jax.random.key(0)),
        optional(lambda d: d.mean),
    )
    widths = (*(len(design.names) for design in designs.values()), *(0 for _ in space.start))
    factors = tuple(design.to_natural for design in designs.values())
    size, ones = sum(widths), np.ones((len(space.start), len(y)))

    def natural(coefficients: Array, matrix: Array) -> Array:
        shared = [space.parameters(coefficients[size:], space.fixed)] if space.layout else []
        return jnp.concatenate([matrix @ coefficients[:size], *shared])

    starts = [
        d.project(np.full(len(y), levels.get(name, 0.0)), rows.weight)
        for name, d in designs.items()
    ]
    start, matrix = np.concatenate([*starts, space.start]), block_diag(*factors)
    is_binary = np.isin(y[~np.isnan(y)], (0, 1)).all()
    mean_bounds = UNIT if is_binary else REAL
    free = np.r_[np.ones(size, bool), space.free]
    names = [f"{predictor}:{term}" for predictor, d in designs.items() for term in d.names]
    roles: list[Role] = [
        "coefficient" if k < size else "other" for k in range(size + len(space.bounds))
    ]
    by_row = {
        "design": np.concatenate([*(design.columns for design in designs.values()), ones]),
        "columns": np.reshape(list(columns.values()), (len(columns), len(y))),
        "y": y,
    }
    return Model(
        likelihood=Custom(widths, density, sample),
        data=pack(by_row, rows.weight),
        space=unscaled_space(start, free),
        parameters=Parameters(
            layout=(*((name, ()) for name in names), *space.layout),
            bounds=(REAL,) * size + space.bounds,
            roles=tuple(roles),
            fixed=np.r_[np.zeros(size, bool), ~np.isnan(space.fixed)],
            transform=Snapshot(natural, start, matrix, what="constraints"),
            constants=matrix,
        ),
        traits=Traits(n_coefficients=int(free.sum()), cheap_hessian=True, discrete=declared[0]),
        rows=rows,
        means=Means(widths, factors, mean_bounds, _CustomMean(mean)) if mean else None,
    )
