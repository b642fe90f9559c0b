"""Any pure JAX log-likelihood."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, warn
from jaxsel.models.model import Model, Rows, Traits
from jaxsel.models.parameters import Named, Parameters, Role
from jaxsel.models.space import SearchSpace
from jaxsel.models.user.constraints import Unconstrained
from jaxsel.models.user.function_likelihood import UserLikelihood, column_name
from jaxsel.models.user.programs.reading import equations, subprograms
from jaxsel.models.user.programs.rows import is_row_by_row
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.blocks import Data, pack
from jaxsel.numerics.types import Array

# Users hand their parameters on to functions under `jit` and `vmap`.
jax.tree_util.register_pytree_node(
    Named,
    lambda named: (list(named.values()), tuple[Any, ...](named)),
    lambda names, values: Named(zip(names, values, strict=True)),
)

# A costly unit, such as one that solves an ODE, is not padded out to more than twice the work.
_COSTLY_PADDING = 2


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


def _for_a_block(whole: Snapshot, resized: Callable[[int], Snapshot], size: int) -> Snapshot | None:
    """The same function of `size` rows, if that provably gives each row what `whole` does."""
    [count] = whole.output.shape
    if whole.has_loop and size > _COSTLY_PADDING * count:
        return None
    other_size = size if size != count else size + 1
    try:
        other = resized(other_size)
    except Exception:
        # The function knows its number of rows in some other way, such as an array that it reads.
        return None
    if not is_row_by_row(whole.program, other.program, (count, other_size)):
        return None
    return other if size != count else whole


def _in_blocks(
    whole: Snapshot,
    resized: Callable[[int, tuple[int, ...]], Snapshot],
    arrays: dict[int, Array],
    has_every_row: bool,
) -> tuple[Snapshot, tuple[int, ...], Data]:
    """The function of a block, the arrays that are cut into blocks, and the data.

    Blocks have few shapes, so data of another size compile nothing.
    """
    shape = whole.output.shape
    by_row = tuple(i for i, array in arrays.items() if shape and array.shape[:1] == shape)
    if by_row and has_every_row and shape != (0,):
        columns = {column_name(i): np.moveaxis(np.asarray(arrays[i]), 0, -1) for i in by_row}
        shared = {"arrays": {i: array for i, array in arrays.items() if i not in by_row}}
        data = pack(columns, np.ones(shape), shared)
        if block := _for_a_block(whole, lambda size: resized(size, by_row), data.weight.shape[-1]):
            return block, by_row, data
    weight = np.ones((1, math.prod(shape) or 1))
    return whole, (), jax.device_put(Data({}, weight, {"arrays": arrays}, np.array(1)))


def _is_average(snapshot: Snapshot) -> bool:
    """Whether its last two steps are a sum and a division by the number of its terms."""
    steps = [
        each
        for each in equations(snapshot.program)
        if each.primitive.name not in ("convert_element_type", "neg") and not any(subprograms(each))
    ]
    if [each.primitive.name for each in steps[-2:]] != ["reduce_sum", "div"]:
        return False
    terms = steps[-2].invars[0].aval.size
    return terms > 2 and np.array_equal(getattr(steps[-1].invars[1], "val", 0), terms)


class UserFunction(NamedTuple):
    """A log-likelihood with its data.

    Attributes:
        no_simulator: What to say if `simulate` is needed, and is None.
        counted: Which of the values of `loglik` are units. By default all are.
        discrete: As in `Traits`.
    """

    loglik: Callable[..., Array]
    data: Any
    simulate: Callable[..., Any] | None
    no_simulator: str
    counted: np.ndarray | None = None
    discrete: bool | None = None


def user_model(function: UserFunction, space: Unconstrained) -> Model:
    loglik, data, simulate, no_simulator, counted, discrete = function
    structure: Any
    leaves, structure = jax.tree.flatten(with_lists_as_arrays(data))
    arrays = {i: _widened(array) for i, array in numeric_leaves(leaves).items()}
    others = [None if i in arrays else leaf for i, leaf in enumerate(leaves)]

    def arguments(
        coefficients: Array, fixed: Array, arrays: dict[int, Array], others: list[Any] = others
    ) -> tuple[Any, Any]:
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
        drawn = simulator.output
        arrays = {i: a.astype(np.result_type(a, drawn[i].dtype)) for i, a in arrays.items()}
        if any(given.dtype != drawn[i].dtype for i, given in examples[-1].items()):
            examples = (space.start, space.fixed, arrays)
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
    if not snapshot.output.shape and _is_average(snapshot):
        raise DataError(
            "loglik returns a mean over the units, which would give the standard errors of a "
            "single one. Return each unit's value, or their sum."
        )
    count = snapshot.output.shape[0] if snapshot.output.shape else None
    rows = None if count is None else Rows(np.ones(count), np.arange(count))
    if counted is not None:
        rows = Rows(np.ones(len(counted)), np.flatnonzero(counted))
    role: Role = "other"

    def resized(size: int, by_row: tuple[int, ...]) -> Snapshot:
        # A number of rows may be among the data, as for a plate.
        sizes = [size if type(leaf) is int and leaf == count else leaf for leaf in others]
        own = {i: np.zeros((size, *arrays[i].shape[1:]), arrays[i].dtype) for i in by_row}
        return Snapshot(
            lambda *inputs: units(*inputs, sizes), *examples[:2], arrays | own, what="loglik"
        )

    snapshot, by_row, packed = _in_blocks(snapshot, resized, arrays, counted is None)
    return Model(
        likelihood=UserLikelihood(snapshot, by_row, simulator, no_simulator),
        data=packed.with_shared(fixed=jax.device_put(space.fixed)),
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
