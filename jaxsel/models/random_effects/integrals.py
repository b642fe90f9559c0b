"""The integrals over the effects of one block of groups, and their derivatives.

A group's score is the posterior mean of its rows' total score. Its Hessian is the posterior mean of
their Hessian plus the posterior variance of that score (Louis 1982). So autodiff sees one row and
its few predictors, and never the search for a mode or the choice of a rule.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.random_effects.structure import Structure
from jaxsel.models.rowwise import RowWise
from jaxsel.numerics.blocks import Block, weighted
from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives
from jaxsel.numerics.predictors import Predictors, linear_predictors
from jaxsel.numerics.quadrature import hermite
from jaxsel.numerics.quadrature.groups import LANES, LaneBlock, at_index
from jaxsel.numerics.quadrature.hermite_rules import Rules
from jaxsel.numerics.special import LOG_ROOT_TWO_PI
from jaxsel.numerics.types import Array

# The errors of all groups may have one sign, so they share out this much between them. No group is
# allowed more than the first of the two limits, or asked for less than rounding leaves.
_TOTAL_ERROR = 5e-5
_GROUP_ERROR = (1e-6, 1e-11)


@dataclass(frozen=True, eq=False)
class Conditional:
    """The rows' likelihood given standard normal effects u, at some coefficients.

    `arrays` has the `layout`, the `layers` of rows, each group's `weight`, and what rows share.
    """

    rows: RowWise
    structure: Structure
    coefficients: Array
    arrays: Block
    factor: Array
    predictors: Predictors

    @classmethod
    def of(cls, rows: RowWise, structure: Structure, coefficients: Array, arrays: Block) -> Self:
        predictors = linear_predictors(rows.widths, coefficients, arrays["layers"]["design"])
        factor = structure.factor(coefficients)
        return cls(rows, structure, coefficients, arrays, factor, predictors)

    @cached_property
    def owners(self) -> np.ndarray:
        """The predictor of each of the rows' own coefficients."""
        return np.repeat(np.arange(len(self.predictors)), np.maximum(self.rows.widths, 1))

    @cached_property
    def all_owners(self) -> np.ndarray:
        """Also of Λ's, with one more predictor for each of its columns."""
        return np.r_[self.owners, len(self.predictors) + self.structure.entries[1]]

    @cached_property
    def ends(self) -> np.ndarray:
        """Of each predictor's coefficients."""
        return np.cumsum(np.maximum(self.rows.widths, 1))

    def block(self, layer: Array) -> Block:
        return {**self.arrays, **at_index(self.arrays["layers"], layer)}

    def shifts(self, block: Block, u: Array) -> dict[int, Array]:
        """What the effects add to each predictor that has any."""
        shifts: dict[int, Array] = {}
        for i, j in zip(*self.structure.entries, strict=True):
            target = self.structure.targets[i]
            shifts[target] = shifts.get(target, 0) + block["effects"][i] * self.factor[i, j] * u[j]
        return shifts

    def given(self, layer: Array, u: Array) -> tuple[Predictors, Block]:
        block = self.block(layer)
        shifts = self.shifts(block, u)
        own = (at_index(each, layer) if each.ndim else each for each in self.predictors)
        return tuple(p + shifts[k] if k in shifts else p for k, p in enumerate(own)), block

    def loglik(self, layer: Array, u: Array) -> Array:
        predictors, block = self.given(layer, u)
        return weighted(self.rows.row_loglik(predictors, block), block["weight"])

    def derivatives(self, layer: Array, u: Array, varied: Sequence[int]) -> Derivatives:
        """Each row's, weighted, in some of its predictors."""
        predictors, block = self.given(layer, u)

        def loglik(*values: Array) -> Array:
            moved = dict(enumerate(predictors)) | dict(zip(varied, values, strict=True))
            return self.rows.row_loglik(tuple(moved.values()), block)

        found = elementwise_derivatives(loglik, [predictors[k] for k in varied])
        return Derivatives(*(weighted(part, block["weight"]) for part in found))


def _log_prior(u: Array) -> Array:
    return sum(-(u[..., k, :] ** 2) / 2 - LOG_ROOT_TWO_PI for k in range(u.shape[-2]))  # type: ignore[return-value]


class _Sums(NamedTuple):
    """Over rows: each node's scores by predictor, and the products that hold the mean Hessian."""

    scores: list[Array]
    hessians: Array


@dataclass(frozen=True, eq=False)
class Posterior:
    """Of the effects of the groups in one block."""

    given: Conditional
    rules: Rules
    block: LaneBlock

    def _log_joint(self, points: Array) -> Array:
        of_nodes = jax.vmap(self.given.loglik, (None, 0))
        sums = self.block.fold(
            lambda layer, total: total + of_nodes(layer, points), jnp.zeros((len(points), LANES))
        )
        finite = jnp.where(sums > hermite.LOG_OF_NOTHING, sums, hermite.LOG_OF_NOTHING)
        return self.block.group_totals(finite) + _log_prior(points)

    def _joint_derivatives(self, u: Array) -> Derivatives:
        given, structure = self.given, self.given.structure
        size, varied = structure.size, sorted(set(structure.targets))
        place = [varied.index(target) for target in structure.targets]

        def add(layer: Array, total: Array) -> Array:
            value, gradient, hessian = given.derivatives(layer, u, varied)
            design = given.block(layer)["effects"]
            loads = [sum(design[i] * given.factor[i, j] for i in range(size)) for j in range(size)]
            first = [gradient[k] * load for k, load in zip(place, loads, strict=True)]
            second = [
                hessian[place[i], place[j]] * loads[i] * loads[j] for i, j in np.ndindex(size, size)
            ]
            return total + jnp.stack([value, *first, *second])

        sums = self.block.fold(add, jnp.zeros((1 + size + size**2, LANES)))
        failure = hermite.LOG_OF_NOTHING * np.eye(len(sums), 1)
        sums = self.block.group_totals(jnp.where(jnp.isfinite(sums.sum(0)), sums, failure))
        hessian = sums[1 + size :].reshape(size, size, -1) - np.eye(size)[..., None]
        return Derivatives(sums[0] + _log_prior(u), sums[1 : 1 + size] - u, hessian)

    @cached_property
    def mode(self) -> hermite.Placement:
        start = jnp.zeros((self.given.structure.size, LANES))
        return hermite.find_modes(self._joint_derivatives, start)

    @cached_property
    def integrals(self) -> hermite.Integrals:
        arrays = self.given.arrays
        tolerance = jnp.clip(_TOTAL_ERROR / arrays["n_groups"], *_GROUP_ERROR[::-1])
        tolerance = jnp.where(self.block.leads, tolerance, jnp.inf)
        refine = arrays["refine"].astype(int)
        return hermite.log_integrals(self._log_joint, self.rules, self.mode, tolerance, refine)

    def fold_nodes(self, add: Callable[[Any, Array, Array], Any], zero: Any) -> Any:
        return hermite.fold_nodes(self._log_joint, self.rules, self.integrals, add, zero)

    def _add_layer(self, points: Array, shares: Array, layer: Array, sums: _Sums) -> _Sums:
        """Column j of Λ acts as one more predictor, whose design is the effects' own times u[j]."""
        given, structure, own = self.given, self.given.structure, self.given.block(layer)
        count, weight = len(given.predictors), given.arrays["weight"][self.block.group]
        _, gradient, hessian = jax.vmap(lambda u: given.derivatives(layer, u, range(count)))(points)
        moved = [*range(count), *structure.targets]
        designs = [*jnp.split(own["design"], given.ends[:-1]), *own["effects"][:, None]]
        scores = [
            total + gradient[:, k] * design[:, None]
            for total, k, design in zip(sums.scores, moved, designs, strict=True)
        ]
        factors = [1.0] * count + [points[:, j] for j in range(structure.size)]
        means = {
            (a, b): (hessian[:, moved[a], moved[b]] * factors[a] * factors[b] * shares).sum(0)
            for a, b in combinations_with_replacement(range(len(moved)), 2)
        }
        design = jnp.concatenate([own["design"], own["effects"][structure.entries[0]]])
        matrix = jnp.array(
            [[means[min(a, b), max(a, b)] for b in given.all_owners] for a in range(len(moved))]
        )
        products = (weighted(matrix, weight) * design).reshape(-1, LANES)
        return _Sums(scores, sums.hessians + design @ products.T)

    def scores_and_hessian(self) -> tuple[Array, Array]:
        """Each lane's group's score, and the weighted sum of the groups' Hessians."""
        given, block, structure = self.given, self.block, self.given.structure
        owners, count = given.all_owners, len(given.predictors)
        size, weight = len(owners), given.arrays["weight"][block.group] * block.leads
        widths = [*np.diff(given.ends, prepend=0), *[1] * structure.size]

        def add_chunk(total: Any, points: Array, shares: Array) -> Any:
            zero = _Sums([jnp.zeros((width, *shares.shape)) for width in widths], total[2])
            parts, hessians = block.fold(partial(self._add_layer, points, shares), zero)
            of_factor = [
                parts[count + i] * points[:, j] for i, j in zip(*structure.entries, strict=True)
            ]
            scores = block.group_totals(jnp.concatenate([*parts[:count], *of_factor]))
            shared = scores * shares
            squares = weighted(shared, weight).reshape(size, -1) @ scores.reshape(size, -1).T
            return total[0] + shared.sum(1), total[1] + squares, hessians

        shapes = (size, LANES), (size, size), (size, len(widths) * size)
        scores, squares, hessians = self.fold_nodes(add_chunk, tuple(map(jnp.zeros, shapes)))
        expected = hessians.reshape(size, len(widths), size)[np.arange(size), owners]
        return scores, expected + squares - weighted(scores, weight) @ scores.T

    def curvature(self) -> Array:
        """The rows' information at the mode: effects against coefficients, and then effects."""
        given, u = self.given, self.mode.centre
        targets, every = np.array(given.structure.targets), list(range(len(given.predictors)))
        owners = np.r_[given.owners, targets]

        def add(layer: Array, total: Array) -> Array:
            own, hessian = given.block(layer), given.derivatives(layer, u, every).hessian
            design = jnp.concatenate([own["design"], own["effects"]])
            return total - hessian[targets[:, None], owners] * own["effects"][:, None] * design

        zero = jnp.zeros((len(targets), len(owners), LANES))
        return self.block.group_totals(self.block.fold(add, zero))
