"""Simulated tables of counts often repeat, and each need be analysed only once."""

import jax
import numpy as np

from jaxsel.inference.objective import Objective

# Only data sets this small repeat often enough to be worth comparing.
_SMALL_BYTES = 2**13


def without_repeats(objective: Objective, count: int) -> tuple[Objective, np.ndarray]:
    """Each different data set once, and the place among those of each of the first `count`."""
    if sum(leaf.nbytes for leaf in jax.tree.leaves(objective.model.data)) >= _SMALL_BYTES:
        return objective, np.arange(count)
    columns, weight, shared, _ = objective.model_of(np.arange(count)).data
    # Padding is simulated too, but does not count.
    used = [
        np.where(weight > 0, np.moveaxis(each, (0, 1), (-3, -2)), 0) for each in columns.values()
    ]
    leaves = [*(np.moveaxis(each, -3, 0) for each in used), weight, *jax.tree.leaves(shared)]
    table = np.hstack([leaf.reshape(count, -1) for leaf in leaves])
    as_bytes = np.ascontiguousarray(table).view(f"V{table[0].nbytes}").ravel()
    _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    assert objective.datasets is not None
    # The batch keeps its shape, and so its compiled code.
    chosen = np.resize(firsts, len(objective.datasets.weight))
    return Objective(objective.model, jax.device_put(objective.model_of(chosen).data)), places
