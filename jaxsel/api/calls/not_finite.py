"""Name the rows and parameters of a user's log-likelihood that is not finite at its start."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.api.calls.row_values import RowValues
from jaxsel.errors import DataError, examples
from jaxsel.frames import Table
from jaxsel.inference.mle.scaling import NotFinite
from jaxsel.models.parameters import Named, unflatten
from jaxsel.models.user.coefficients import LinearPredictors
from jaxsel.models.user.function import numeric_leaves, with_lists_as_arrays
from jaxsel.models.user.not_finite import explanation, find_fault, find_hidden_fault
from jaxsel.models.user.row import Row
from jaxsel.numerics.types import Array

_MISSING_OUTCOME = "To model missing outcomes, return a js.Selected; otherwise remove those rows."
_MISSING_DATA = "If the model reads it, replace it first or leave the unit out."


def _places(failed: np.ndarray, table: Table | None) -> str:
    if len(failed) == 1:
        return ""
    if table is not None and len(table) == len(failed):
        return f", in {table.describe_rows(failed)}"
    positions = examples(np.flatnonzero(failed))
    return f", in {failed.sum()} of {len(failed)} units (at positions {positions})"


@contextmanager
def explaining_nan(
    loglik: Callable[[Any, Any], Any], data: Any, table: Table | None = None
) -> Iterator[None]:
    try:
        yield
    except NotFinite as error:
        with_paths, structure = jax.tree.flatten_with_path(with_lists_as_arrays(data))
        known, arrays = error.parameters, numeric_leaves([leaf for _, leaf in with_paths])

        def units(values: Named, own: dict[int, Array] = arrays) -> Any:
            leaves = (
                jnp.asarray(own[i]) if i in own else leaf for i, (_, leaf) in enumerate(with_paths)
            )
            return loglik(values, jax.tree.unflatten(structure, leaves))

        values = unflatten(known.layout, known.at(error.coefficients).values)
        is_fixed = unflatten(known.layout, known.fixed)
        estimated = [name for name in values if not is_fixed[name].all()]
        fault = find_fault(units, values, estimated)
        if not (fault := fault or find_hidden_fault(units, values, estimated, arrays)):
            raise
        count, first = len(fault.units), fault.units.argmax()
        inputs = {
            "data" + jax.tree_util.keystr(with_paths[i][0]): array[first] if count > 1 else array
            for i, array in arrays.items()
            if count == 1 or array.shape[:1] == (count,)
        }
        where = _places(fault.units, table)
        raise DataError(explanation(fault, where, values | inputs, _MISSING_DATA)) from None


@contextmanager
def explaining_nan_by_row(
    rows: list[Row], predictors: LinearPredictors, data: RowValues
) -> Iterator[None]:
    """The last of `rows` is the one being fitted."""
    try:
        yield
    except NotFinite as error:
        row, known, designs = rows[-1], error.parameters, predictors.designs
        ends = np.cumsum([len(design.names) for design in designs.values()], dtype=int)
        parts = zip(designs.items(), np.split(error.coefficients, ends), strict=False)
        linear = {name: part @ design.columns for (name, design), part in parts}
        natural = unflatten(known.layout, known.at(error.coefficients).values)
        shared = {name: natural[name] for name, _ in row.space.layout}
        columns = {k: v.astype(int) if k in row.integers else v for k, v in data.columns.items()}

        def units(values: Named) -> Any:
            by_row = {name: values[name] for name in linear} | jax.tree.map(jnp.asarray, columns)
            return jax.vmap(lambda own, y: row.log_prob_at(Named(values | own), y))(
                by_row, jnp.asarray(data.y.T)
            )

        estimated = [*linear, *(name for name, _ in row.space.raw_layout)]
        if (fault := find_fault(units, Named(linear | shared), estimated)) is None:
            raise
        by_row = data.outcomes | data.columns | linear
        inputs = {name: values[fault.units.argmax()] for name, values in by_row.items()} | shared
        where = f", in {data.table.describe_rows(fault.units)}"
        raise DataError(explanation(fault, where, inputs, _MISSING_OUTCOME)) from None
