"""Under dropout: the chance of still being observed at a visit, and the mean of those who are.

Each is an integral over a subject's outcomes at every visit. It has too many arguments to be taken
as a function of a few predictors, so it is differentiated in the coefficients themselves.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.errors import DataError
from jaxsel.models.means import (
    Combination,
    Comparison,
    Covariates,
    LinearForm,
    Means,
    Measure,
    Measures,
)
from jaxsel.models.parameters import REAL, UNIT
from jaxsel.models.repeated.parameters import Layout
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.selection.missingness import Response
from jaxsel.numerics.batching import derivatives_at, map_batch, sum_batch
from jaxsel.numerics.blocks import Block, Data, map_blocks, pack, sum_blocks
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import Derivatives, stored
from jaxsel.numerics.predictors import Predictors, Widths
from jaxsel.numerics.quadrature.normal_points import Points, normal_points
from jaxsel.numerics.types import Array

# Values and gradients take this many points. The Hessian only guides solvers, and takes fewer.
_POINTS = 4096
_HESSIAN_POINTS = 128
# Rows share the work on the covariance in groups of this many, which divides any block.
_GROUP = 8
# Selection is eased until no point moves the log-odds by more than the first, which is nearly a
# threshold. Past the second, no point changes a row's chance. The odds of their sum are finite.
_STEEPEST, _SATURATED = 300.0, 340.0


@dataclass(frozen=True)
class _Completing:
    """Its one predictor is the vector (β, θ, γ, ψ, δ). `widths` divide the rows of `design`.

    Rows of one kind share a slope δ and a covariance.
    """

    layout: Layout
    widths: Widths
    gives_mean: bool

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        (own,), layout, (nodes, weights) = predictors, self.layout, block["points"]
        visits, rows = layout.structure.visits, block["design"].shape[-1]
        x, z, members, cells = jnp.split(block["design"], np.cumsum(self.widths[:-1]))
        edges = np.cumsum([layout.thetas.stop, len(z) // (visits - 1), 1])
        _, gamma, psi, delta = jnp.split(own, edges)
        cells = cells.reshape(layout.groups, visits, rows)
        # Each outcome, and so each log-odds, is a part by row plus a part by point.
        means = own[: layout.columns] @ x.reshape(visits, -1, rows)
        factors = jnp.linalg.cholesky(layout.matrices(own))
        noise = factors @ nodes
        by_row = gamma @ z.reshape(visits - 1, -1, rows)
        by_row += psi * means[:-1] + delta @ members * means[1:]
        by_point = psi * noise[:, :-1] + delta[:, None, None, None] * noise[:, 1:]
        by_point = by_point.reshape(-1, visits - 1, len(weights))
        kinds = (members[:, None] * cells.sum(1)).reshape(-1, rows)

        # So the odds of leaving are products, which spares an exponential for each pair.
        steepest = jax.lax.stop_gradient(jnp.abs(by_point).max((1, 2)))
        easing = _STEEPEST / jnp.maximum(steepest, _STEEPEST)
        by_row = jnp.clip(by_row * (easing @ kinds), -_SATURATED, _SATURATED)
        is_reached = jnp.cumsum(cells.sum(0), 0)[:-1] == 0
        of_rows, of_points = stored(
            (
                is_reached * jnp.exp(-by_row) * kinds[:, None],
                jnp.exp(-easing[:, None, None] * by_point),
            )
        )
        odds = (
            sum(of_rows[k, visit, :, None] * of_points[k, visit] for k in range(len(kinds)))
            for visit in range(visits - 1)
        )
        staying = reduce(jnp.multiply, (1 / (1 + each) for each in odds))
        if not self.gives_mean:
            return (1 - staying if complement else staying) @ weights
        # The chance of staying, and the first moments of the nodes among those who do.
        sums = staying @ (weights * jnp.concatenate([jnp.ones_like(nodes[:1]), nodes])).T
        loadings = jnp.einsum("gvr,gvk->rk", cells, factors)
        return (cells.sum(0) * means).sum(0) + (loadings * sums[:, 1:]).sum(1) / sums[:, 0]


def _in_groups(values: Array) -> Array:
    return jnp.moveaxis(values.reshape(*values.shape[:-1], -1, _GROUP), -2, 0)


@dataclass(frozen=True)
class _Comparison(Comparison):
    def _mean(self, coefficients: Array, side: LinearForm | Data, complement: bool) -> Derivatives:
        row, size = self.row, len(coefficients)
        assert row is not None and isinstance(side, Data)
        shapes, shared = ((), (size,), (size, size)), side.shared

        def of_group(group: tuple[Array, Array]) -> Derivatives:
            def total(varied: Array, points: Points) -> Array:
                own = (shared["uncentred"] @ varied,)
                return row(own, {"design": group[0], "points": points}, complement) @ group[1]

            hessian = jax.hessian(total)(coefficients, shared["hessian_points"])
            return Derivatives(*jax.value_and_grad(total)(coefficients, shared["points"]), hessian)

        def of_block(block: Block) -> Derivatives:
            groups = _in_groups(block["design"]), _in_groups(block["weight"])
            count, zero = (groups[1] > 0).any(1).sum(), Derivatives(*map(jnp.zeros, shapes))
            return sum_batch(of_group, groups, count, 1, zero)  # type: ignore[no-any-return]

        return sum_blocks(of_block, side, shapes)

    def derivatives_at(self, coefficients: Array, sides: tuple[Data, ...]) -> Derivatives:
        return derivatives_at(self, coefficients, sides)

    def values_at(self, coefficients: Array, sides: tuple[Data, ...]) -> np.ndarray:
        """Without their derivatives, which take thirty times as long."""
        return np.array([_value(self, each, sides) for each in coefficients])


@compiled(1)
def _value(comparison: _Comparison, coefficients: Array, sides: tuple[Data, ...]) -> Array:
    return comparison.derivatives(coefficients, sides).value


@compiled(1)
def _by_row(row: _Completing, coefficients: Array, data: Data) -> Array:
    def of_block(own: Array, block: Block) -> Array:
        def of_group(design: Array) -> Array:
            return row((own,), {"design": design, "points": block["points"]}, False)

        return jax.lax.map(of_group, _in_groups(block["design"])).ravel()

    uncentred = coefficients @ data.shared["uncentred"].T
    return map_batch(lambda own: map_blocks(partial(of_block, own), data), uncentred)


@dataclass(frozen=True, eq=False)
class _Means(Means):
    def comparison(self, combination: Combination) -> Comparison:
        return _Comparison(self.row, self.widths, combination)

    def average(
        self, rows: Covariates, shares: np.ndarray, size: int, on_device: bool = True
    ) -> Data:
        """Equal rows are integrated once, and those with no share come last."""
        design, places = np.unique(self._design(rows), axis=1, return_inverse=True)
        shares = np.bincount(places.ravel(), shares)
        order = np.argsort(shares == 0, kind="stable")
        return pack({"design": design[:, order]}, shares[order], self.shared, on_device=on_device)

    def by_row(self, coefficients: Array, rows: Data) -> np.ndarray:
        return np.asarray(_by_row(self.row, coefficients, rows))


def _completers(
    layout: Layout, factors: tuple[np.ndarray, np.ndarray], uncentred: np.ndarray, measure: Measure
) -> Means:
    (outcome, staying), visits = factors, layout.structure.visits
    to_natural = (
        np.kron(np.eye(visits), outcome),
        np.kron(np.eye(visits - 1), staying),
        np.eye(len(uncentred) - len(staying) - 1),
        np.eye(layout.groups * visits),
    )
    widths, gives_mean = tuple(map(len, to_natural)), measure.kind == "observed_mean"
    return _Means(
        widths=widths,
        to_natural=to_natural,
        bounds=REAL if gives_mean else UNIT,
        row=_Completing(layout, widths, gives_mean),
        designs=("outcome", "response", "slopes", "spread"),
        reads_every_visit=True,
        shared={
            "uncentred": block_diag(np.eye(layout.thetas.stop), uncentred),
            "points": normal_points(visits, _POINTS),
            "hessian_points": normal_points(visits, _HESSIAN_POINTS),
        },
    )


def _without_dropout(means: Means, measure: Measure) -> Means:
    if measure.kind == "response_rate":
        raise DataError("Nobody drops out, so the response rate is not modelled.")
    return means


def _either(of_outcome: Measures, of_response: Measures, measure: Measure) -> Means:
    return (of_response if measure.is_of_response else of_outcome)(measure)


def with_dropout(
    means: Means, layout: Layout, staying: OrthonormalDesign | None, response: Response
) -> Means:
    """The `means` of repeated outcomes, with the measures that a model of staying adds."""
    assert means.measures is not None
    of_response = partial(_without_dropout, means)
    if staying is not None:
        factors = means.to_natural[0], staying.to_natural
        of_response = partial(_completers, layout, factors, response.uncentred(staying))
    return replace(means, measures=partial(_either, means.measures, of_response))
