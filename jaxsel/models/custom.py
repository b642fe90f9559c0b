"""A user's model for one row, in terms of linear predictors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.errors import DataError
from jaxsel.models.constraints import Unconstrained, off_ties
from jaxsel.models.means import Means
from jaxsel.models.model import Model
from jaxsel.models.parameters import REAL, UNIT, Named, Parameters, unflatten
from jaxsel.models.rowwise import Basis, RowWise
from jaxsel.models.user import free_space, warn_of_float32
from jaxsel.numerics.jets import Array, Jet
from jaxsel.numerics.rows import Block, Rows, pack
from jaxsel.numerics.snapshot import Snapshot


def _each_row(function: Snapshot, values: tuple[Array, ...], block: Block, *more: Array) -> Array:
    axes = tuple(0 if value.ndim else None for value in values)
    return jax.vmap(function, (axes, 1, *(0 for _ in more)))(values, block["columns"], *more)


@dataclass(frozen=True)
class Custom(RowWise):
    log_prob: Snapshot
    sample: Snapshot | None

    def __call__(self, coefficients: Array, rows: Rows) -> Jet:
        return super().__call__(off_ties(coefficients), rows)

    def row(self, predictors: tuple[Array, ...], block: Block) -> Array:
        return _each_row(self.log_prob, predictors, block, block["y"])

    def draw(self, key: Array, predictors: tuple[Array, ...], block: Block) -> dict[str, Array]:
        assert self.sample is not None
        return {
            "y": _each_row(self.sample, predictors, block, jax.random.split(key, len(block["y"])))
        }

    def population(self, rows: Rows) -> tuple[Self, Rows]:
        if self.sample is None:
            raise DataError(
                "The model cannot be simulated: return a distribution with a `sample` method from "
                'it, or bootstrap with resample="subjects".'
            )
        return super().population(rows)


@dataclass(frozen=True)
class _CustomMean:
    mean: Snapshot

    def __call__(self, predictors: tuple[Array, ...], block: Block) -> Array:
        mean = _each_row(self.mean, predictors, block)
        return 1 - mean if block["flip"] else mean


def custom(
    model: Callable[[Named], Any],
    y: Array,
    weight: Array,
    bases: dict[str, Basis],
    levels: dict[str, float],
    space: Unconstrained,
    columns: dict[str, Array],
) -> Model:
    """`levels` are where the predictors start; `space` holds the parameters that rows share."""
    count, column_names = len(bases), tuple(columns)

    def distribution(values: tuple[Array, ...], own: Array) -> Any:
        named = Named(zip([*names_of_bases, *column_names], [*values[:count], *own], strict=True))
        if shared := values[count:]:
            named |= unflatten(space.layout, space.parameters(jnp.stack(shared), space.fixed))
        return model(named)

    def log_prob(values: tuple[Array, ...], own: Array, y: Array) -> Array:
        result = distribution(values, own)
        if not (callable(result) or hasattr(result, "log_prob")):
            raise DataError(
                "model must return a distribution, or the log-likelihood as a function of y."
            )
        value = getattr(result, "log_prob", result)(y)
        if jnp.ndim(value):
            raise DataError(
                f"model describes one row, but its log-likelihood has shape {value.shape}."
            )
        return value

    names_of_bases = tuple(bases)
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
    widths = (*(len(basis.names) for basis in bases.values()), *(0 for _ in space.start))
    factors = tuple(basis.to_natural for basis in bases.values())
    size, ones = sum(widths), np.ones((len(space.start), len(y)))

    def natural(coefficients: Array, matrix: Array) -> Array:
        shared = [space.parameters(coefficients[size:], space.fixed)] if space.layout else []
        return jnp.concatenate([matrix @ coefficients[:size], *shared])

    starts = [
        b.project(np.full(len(y), levels.get(name, 0.0)), weight) for name, b in bases.items()
    ]
    start, matrix = np.concatenate([*starts, space.start]), block_diag(*factors)
    is_binary = np.isin(y[~np.isnan(y)], (0, 1)).all()
    return Model(
        likelihood=Custom(widths, density, sample),
        rows=pack(
            {
                "design": np.concatenate([*(basis.lines for basis in bases.values()), ones]),
                "columns": np.reshape(list(columns.values()), (len(columns), len(y))),
                "y": y,
                "weight": weight,
            }
        ),
        parameters=Parameters(
            (*((f"{k}:{name}", ()) for k, b in bases.items() for name in b.names), *space.layout),
            (*[REAL] * size, *space.ranges),
            np.r_[np.zeros(size, bool), ~np.isnan(space.fixed)],
            Snapshot(natural, start, matrix, what="constraints"),
            matrix,
        ),
        nobs=round(weight.sum()),
        means=Means(widths, factors, UNIT if is_binary else REAL, _CustomMean(mean))
        if mean
        else None,
        **free_space(start, np.r_[np.ones(size, bool), space.free]),
    )
