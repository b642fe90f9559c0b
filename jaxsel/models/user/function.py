"""Any pure JAX log-likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, warn
from jaxsel.models.likelihood import Likelihood
from jaxsel.models.model import Model, Rows, Traits
from jaxsel.models.parameters import Named, Parameters, Role
from jaxsel.models.space import SearchSpace
from jaxsel.models.user.constraints import Unconstrained, off_ties
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.blocks import Block, Data
from jaxsel.numerics.types import Array

# Users hand their parameters on to functions under `jit` and `vmap`.
jax.tree_util.register_pytree_node(
    Named,
    lambda named: (list(named.values()), tuple[Any, ...](named)),
    lambda names, values: Named(zip(names, values, strict=True)),
)


@dataclass(frozen=True)
class UserLikelihood(Likelihood):
    """All units are in one block, and share the user's `arrays` and `fixed` values."""

    loglik: Snapshot
    simulator: Snapshot | None
    no_simulator: str

    def user_arrays(self, data: Data) -> dict[int, Array]:
        """The arrays that the user gave, by their place among the leaves of the data."""
        return dict(data.shared["arrays"])

    def unit_loglik(self, coefficients: Array, block: Block) -> Array:
        return self.loglik(off_ties(coefficients), block["fixed"], block["arrays"])

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        assert self.simulator is not None
        return {"arrays": self.simulator(key, coefficients, block["fixed"], block["arrays"])}

    def simulate(self, key: Array, coefficients: Array, data: Data) -> Data:
        return data.with_shared(**self.sample(key, coefficients, data.shared))

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        if self.simulator is None:
            raise DataError(self.no_simulator)
        return self, data


def with_lists_as_arrays(data: Any) -> Any:
    """A typed list of numbers is one array."""

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and bool(node) and all(isinstance(x, Real) for x in node)

    return jax.tree.map(lambda x: np.array(x) if is_numbers(x) else x, data, is_leaf=is_numbers)


def numeric_leaves(leaves: list[Any]) -> dict[int, Array]:
    """Arrays and floats, to be arguments of compiled code. Others, like sizes, stay as they are."""
    arrays = {
        i: np.array(leaf)
        for i, leaf in enumerate(leaves)
        if isinstance(leaf, float) or hasattr(leaf, "__array__")
    }
    return {i: array for i, array in arrays.items() if array.dtype.kind in "fiub"}


def _widened(array: Array) -> Array:
    if array.dtype.kind != "f" or array.dtype.itemsize >= 8:
        return array
    warn(
        f"data holds {array.dtype} values. They are fitted in float64, but digits lost before "
        "that stay lost: create JAX arrays after importing jaxsel, or use NumPy's float64."
    )
    return array.astype(float)


def warn_of_float32(*snapshots: Snapshot) -> None:
    if any(snapshot.uses_float32 for snapshot in snapshots):
        warn(
            "The likelihood computes with float32 values, which are too coarse for its curvature. "
            "Create the JAX arrays that it reads after importing jaxsel, or use NumPy's float64."
        )


def is_discrete(distribution: Any) -> bool | None:
    """Whether its likelihood is a probability mass, and not a density. None if it does not say."""
    try:
        return bool(distribution.support.is_discrete)
    except (AttributeError, NotImplementedError):
        return None


def unscaled_space(start: Array, free: Array) -> SearchSpace:
    """The free coefficients as they are, until a fit has learnt their scale."""
    if not free.any():
        raise DataError("There is nothing to estimate: init is empty, or all of it is fixed.")
    return SearchSpace.around(np.asarray(start), np.eye(len(start))[:, free])


def user_model(
    loglik: Callable[..., Array],
    space: Unconstrained,
    data: Any,
    simulate: Callable[..., Any] | None,
    no_simulator: str,
    *,
    counted: np.ndarray | None = None,
    discrete: bool | None = None,
) -> Model:
    """`counted` marks which of the values of `loglik` are units. By default all are."""
    structure: Any
    leaves, structure = jax.tree.flatten(with_lists_as_arrays(data))
    arrays = {i: _widened(array) for i, array in numeric_leaves(leaves).items()}
    others = [None if i in arrays else leaf for i, leaf in enumerate(leaves)]

    def arguments(coefficients: Array, fixed: Array, arrays: dict[int, Array]) -> tuple[Any, Any]:
        data = structure.unflatten([arrays.get(i, leaf) for i, leaf in enumerate(others)])
        return space.named(coefficients, fixed), data

    def units(*inputs: Any) -> Array:
        values = loglik(*arguments(*inputs))
        if not hasattr(values, "ndim") or values.ndim > 1 and values.size != len(values):
            raise DataError(
                "loglik must return one value for each independent unit, or their total, not "
                f"{getattr(values, 'shape', values)!r}. Sum over the axes within a unit, and check "
                "that a column and a vector have not been broadcast to a matrix."
            )
        values = values.ravel().astype(float) if values.ndim else values.astype(float)
        return values if counted is None else values[np.flatnonzero(counted)]

    def simulated(key: Array, *inputs: Any) -> dict[int, Array]:
        assert simulate is not None
        new = simulate(key, *arguments(*inputs))
        try:
            fresh = structure.flatten_up_to(new)
        except ValueError as error:
            raise DataError(
                f"simulate must return data of the structure it was given. {error}"
            ) from None
        for i, old in inputs[-1].items():
            if jnp.shape(fresh[i]) != old.shape:
                raise DataError(
                    f"simulate turned an array of shape {old.shape} into {jnp.shape(fresh[i])}."
                )
        return {i: jnp.asarray(fresh[i]) for i in inputs[-1]}

    examples = (space.start, space.fixed, arrays)
    simulator = None
    if simulate is not None:
        simulator = Snapshot(simulated, jax.random.key(0), *examples, what="simulate")
        # Whole numbers in the data must not make simulated real numbers whole.
        wider = {
            i: a.astype(np.result_type(a, simulator.output[i].dtype)) for i, a in arrays.items()
        }
        examples = (space.start, space.fixed, wider)
        simulator = Snapshot(
            lambda key, *inputs: {
                i: a.astype(inputs[-1][i].dtype) for i, a in simulated(key, *inputs).items()
            },
            jax.random.key(0),
            *examples,
            what="simulate",
        )
    snapshot = Snapshot(units, *examples, what="loglik")
    warn_of_float32(snapshot)
    count = snapshot.output.shape[0] if snapshot.output.shape else None
    rows = None if count is None else Rows(np.ones(count), np.arange(count))
    if counted is not None:
        rows = Rows(np.ones(len(counted)), np.flatnonzero(counted))
    role: Role = "other"
    shared = {"fixed": space.fixed, "arrays": examples[-1]}
    return Model(
        likelihood=UserLikelihood(snapshot, simulator, no_simulator),
        data=jax.device_put(Data({}, np.ones((1, count or 1)), shared, np.array(1))),
        space=unscaled_space(space.start, space.free),
        parameters=Parameters(
            layout=space.layout,
            bounds=space.bounds,
            roles=(role,) * len(space.bounds),
            fixed=~np.isnan(space.fixed),
            transform=Snapshot(space.parameters, space.start, space.fixed, what="constraints"),
            constants=space.fixed,
        ),
        traits=Traits(n_coefficients=int(space.free.sum()), discrete=discrete),
        rows=rows,
    )
