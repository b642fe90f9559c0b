"""Simulated tables of counts often repeat, and each need be analysed only once."""

import jax
import numpy as np

from jaxsel.inference.objective import Objective
from jaxsel.inference.sparse.counts import Counts
from jaxsel.numerics.blocks import Data

# Only data sets this small, or of this few groups, repeat often enough to be worth comparing.
_SMALL_BYTES = 2**13
_MOST_GROUPS = 4


def _group_totals(objective: Objective, count: int) -> np.ndarray | None:
    """Of a binomial or Poisson regression on a few groups, which depends on nothing else."""
    counts = Counts.of(objective.model)
    if counts is None or counts.family.auxiliary:
        return None
    if objective.model.data.columns.keys() != {"design", "offset", "y"}:
        return None
    rows = np.vstack([counts.column("design"), counts.column("offset")])
    groups, is_left = list[np.ndarray](), counts.weight > 0
    while is_left.any():
        if len(groups) == _MOST_GROUPS:
            return None
        groups.append((rows == rows[:, [is_left.argmax()]]).all(0))
        is_left = is_left & ~groups[-1]
    drawn = Counts(objective.model_of(np.arange(count)), counts.family)
    return np.round((drawn.weight * drawn.column("y")) @ np.transpose(groups))


def _contents(datasets: Data) -> np.ndarray:
    """A row for each data set. Padding is simulated too, but does not count."""
    columns, weight, shared, _ = datasets
    by_unit = (np.moveaxis(np.asarray(each), (0, 1), (-3, -2)) for each in columns.values())
    used = (np.moveaxis(np.where(weight > 0, each, 0), -3, 0) for each in by_unit)
    leaves = [*used, weight, *jax.tree.leaves(shared)]
    return np.hstack([leaf.reshape(len(weight), -1) for leaf in leaves])


def without_repeats(objective: Objective, count: int) -> tuple[Objective, np.ndarray, np.ndarray]:
    """The different ones of `count` data sets, where they came first, and the place of each."""
    if (table := _group_totals(objective, count)) is None:
        if sum(leaf.nbytes for leaf in jax.tree.leaves(objective.model.data)) >= _SMALL_BYTES:
            return objective, np.arange(count), np.arange(count)
        table = _contents(objective.model_of(np.arange(count)).data)
    as_bytes = np.ascontiguousarray(table).view(f"V{table[0].nbytes}").ravel()
    _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    assert objective.datasets is not None
    # The batch keeps its shape, and so its compiled code.
    chosen = np.resize(firsts, len(objective.datasets.weight))
    different = Objective(objective.model, jax.device_put(objective.model_of(chosen).data))
    return different, firsts, places
