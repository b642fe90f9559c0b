"""A row-wise likelihood, integrated over each group's effects. A unit is a group.

All the groups are in one block of the `Data`, and share the arrays of rows, which are laid out as
`numerics/quadrature/groups.py` describes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.likelihood import Likelihood
from jaxsel.models.random_effects.integrals import Conditional, Posterior
from jaxsel.models.random_effects.structure import Structure
from jaxsel.models.rowwise import RowWise
from jaxsel.numerics import threefry
from jaxsel.numerics.blocks import Block, Data, pack, weighted
from jaxsel.numerics.derivatives import Derivatives, with_known_derivatives
from jaxsel.numerics.quadrature import groups, hermite
from jaxsel.numerics.quadrature.groups import LaneBlock
from jaxsel.numerics.quadrature.hermite_rules import Rules
from jaxsel.numerics.types import Array

_OWN_ARRAYS = ("layout", "layers", "n_groups")


def grouped(columns: Mapping[str, np.ndarray], weight: np.ndarray, shared: Block) -> Data:
    """From columns by row, among them the `effects`' design and each row's `group`."""
    layout, source = groups.lay_out(codes := columns["group"])
    layers = {
        name: groups.into_layers(layout, source, values)
        for name, values in columns.items()
        if name != "group"
    }
    layers["weight"] = np.zeros(layers["effects"][:, 0].shape)
    layers["weight"].flat[layout.slot[: len(weight)]] = weight
    count = codes.max() + 1
    own = {"layout": layout, "layers": layers, "n_groups": np.float64(count)}
    units = (np.arange(len(layout.lane)) < count).astype(float)
    return Data({}, units[None], {"refine": np.int8(0), **shared, **own}, np.array(1))


def by_row(data: Data) -> dict[str, np.ndarray]:
    """The columns that `grouped` was given, and each row's `weight`."""
    layout, layers = jax.tree.map(np.asarray, (data.shared["layout"], data.shared["layers"]))
    slots = layout.slot[: np.count_nonzero(layers["weight"])]
    columns = {name: groups.out_of_layers(values, slots) for name, values in layers.items()}
    layer, lane = np.divmod(slots, groups.LANES)
    group = layout.group[np.searchsorted(layout.edges, layer, "right") - 1, lane]
    return {**columns, "group": group.astype(int)}  # type: ignore[dict-item]


def whole(data: Data) -> Block:
    """The one block."""
    return {**data.shared, "weight": data.weight[0]}


@dataclass(frozen=True)
class RandomEffects(Likelihood):
    """Its coefficients are those of `rows`, and then those of `structure`."""

    rows: RowWise
    structure: Structure

    # Read by `numerics.compiled`.
    sums_in_loops = True

    @property
    def rules(self) -> Rules:
        return hermite.adaptive_rules(self.structure.size)

    def _given(self, coefficients: Array, arrays: Block) -> Conditional:
        return Conditional.of(self.rows, self.structure, coefficients, arrays)

    def _each_group(
        self,
        function: Callable[[Posterior], Array],
        coefficients: Array,
        arrays: Block,
        *shape: int,
    ) -> Array:
        given = self._given(coefficients, arrays)
        return groups.map_groups(
            arrays["layout"], lambda block: function(Posterior(given, self.rules, block)), shape
        )

    def unit_loglik(self, coefficients: Array, block: Block) -> Array:
        return self._each_group(lambda each: each.integrals.value, coefficients, block)

    def summed_derivatives(self, coefficients: Array, data: Data) -> Derivatives:
        given = self._given(coefficients, whole(data))

        def add(_: Array, block: LaneBlock, total: Derivatives) -> Derivatives:
            posterior = Posterior(given, self.rules, block)
            weight = given.arrays["weight"][block.group] * block.leads
            scores, hessian = posterior.scores_and_hessian()
            value, gradient = (
                weighted(x, weight).sum(-1) for x in (posterior.integrals.value, scores)
            )
            return jax.tree.map(jnp.add, total, Derivatives(value, gradient, hessian))

        zero = Derivatives(*(jnp.zeros(coefficients.shape * order) for order in range(3)))
        return groups.fold_blocks(data.shared["layout"], add, zero)

    def total(self, coefficients: Array, data: Data) -> Array:
        def derivatives(*arguments: Any) -> Derivatives:
            return self.derivatives(jnp.stack(arguments[:-1]), arguments[-1])

        return with_known_derivatives(derivatives, tuple(coefficients), data)

    def scores(self, coefficients: Array, data: Data) -> Array:
        return self._each_group(
            lambda each: each.scores_and_hessian()[0], coefficients, whole(data), len(coefficients)
        )

    def _modes(self, coefficients: Array, data: Data) -> Array:
        size, factor = self.structure.size, self.structure.factor(coefficients)
        return self._each_group(
            lambda each: factor @ each.mode.centre, coefficients, whole(data), size
        )

    def _curvatures(self, coefficients: Array, data: Data) -> Array:
        size = self.structure.size
        width = len(coefficients) - self.structure.n_coefficients + size
        return self._each_group(Posterior.curvature, coefficients, whole(data), size, width)

    def modes_at(self, coefficients: Array, data: Data) -> np.ndarray:
        """Each group's conditional modes, for the effects' orthonormal design."""
        return self.compiled_call(RandomEffects._modes, coefficients, data)

    def curvatures_at(self, coefficients: Array, data: Data) -> np.ndarray:
        """`Posterior.curvature`, by group."""
        return self.compiled_call(RandomEffects._curvatures, coefficients, data)

    def has_outcome(self, data: Data) -> Array:
        return data.weight

    def n_outcomes(self, data: Data) -> float:
        """In all the groups together."""
        layers = jax.device_get(data.shared["layers"])
        return float(np.sum(layers["weight"] * layers.get("observed", True)))

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Any]:
        given, layers = self._given(coefficients, block), block["layers"]
        for_effects, for_rows = jax.random.split(key)
        effects = threefry.normal(for_effects, (self.structure.size, len(block["weight"])))

        def draw_block(_: Array, lanes: LaneBlock, drawn: dict[str, Array]) -> dict[str, Array]:
            u = effects[:, lanes.group]

            def draw(layer: Array, drawn: dict[str, Any]) -> dict[str, Array]:
                new = self.rows.row_sample(
                    jax.random.fold_in(for_rows, layer), *given.given(layer, u)
                )
                return drawn | {name: drawn[name].at[layer].set(each) for name, each in new.items()}

            return lanes.fold(draw, drawn)

        return {"layers": groups.fold_blocks(block["layout"], draw_block, layers)}

    def simulate(self, key: Array, coefficients: Array, data: Data) -> Data:
        return data.with_shared(**self.sample(key, coefficients, whole(data)))

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        columns = by_row(data)
        shared = {name: array for name, array in data.shared.items() if name not in _OWN_ARRAYS}
        plain = pack(columns, columns.pop("weight"), shared, spare=False, on_device=False)
        rows, expanded = self.rows.expand_weights(plain, pool)
        weight = expanded.unit_weights
        columns = {
            k: expanded.unblocked(v)[..., : len(weight)] for k, v in expanded.columns.items()
        }
        regrouped = jax.device_put(grouped(columns, weight, expanded.shared))
        # A unit's own columns follow it into a layout with room for another number of units.
        shape = regrouped.weight.shape
        own = {name: np.resize(values, shape) for name, values in data.columns.items()}
        return replace(self, rows=rows), regrouped.with_columns(own)  # type: ignore[arg-type]

    def _missing_mean_given(self, given: Conditional, layer: Array, u: Array) -> Array:
        """A predictor's shift is passed as one more column of its design, with a slope of one."""
        block, widths = given.block(layer), self.rows.widths
        shifts = dict(sorted(given.shifts(block, u).items()))
        ends = given.ends[list(shifts)]
        wider = replace(self.rows, widths=tuple(w + (k in shifts) for k, w in enumerate(widths)))
        design = jnp.insert(block["design"], ends, jnp.stack(list(shifts.values())), axis=0)
        coefficients = jnp.insert(given.coefficients[: len(given.owners)], ends, 1.0)
        return wider.missing_mean(coefficients, {**block, "design": design})

    def missing_means(self, coefficients: Array, data: Data) -> Array:
        """By row, and not by unit. Each is given all that is known of its group."""
        given, layout = self._given(coefficients, whole(data)), data.shared["layout"]
        at_nodes = jax.vmap(lambda layer, u: self._missing_mean_given(given, layer, u), (None, 0))

        def add_block(_: Array, block: LaneBlock, means: Array) -> Array:
            def add_chunk(means: Array, points: Array, shares: Array) -> Array:
                def add(layer: Array, means: jax.Array) -> Array:
                    return means.at[layer].add((shares * at_nodes(layer, points)).sum(0))

                return block.fold(add, means)

            return Posterior(given, self.rules, block).fold_nodes(add_chunk, means)

        means = groups.fold_blocks(
            layout, add_block, jnp.zeros_like(data.shared["layers"]["weight"])
        )
        return groups.out_of_layers(means, layout.slot)
