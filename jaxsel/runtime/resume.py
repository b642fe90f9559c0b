"""Run a job through a checkpoint: take what it holds of the same analysis, and add the rest."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, Protocol

import numpy as np

from jaxsel.errors import DataError
from jaxsel.runtime.checkpoint import FORMAT, Batch, Checkpoint, Description
from jaxsel.runtime.execution import run_missing
from jaxsel.runtime.job import Job

# Where descriptions prove too little, this many stored replicates are computed again.
RECOMPUTED = 12
# They are taken from the first of a run, which are the first to be stored.
_SAMPLED_AMONG = 2**14
# A refit stops within a thousandth of a standard error, and its start may have changed.
_SHARE_OF_SPREAD = 0.01
_ROUNDING = 1e-9
# A later release may find a higher mode in a few replicates. Another analysis changes nearly all.
_MOST_CHANGED = 0.25


class Match(NamedTuple):
    """How a file's analysis compares with the one in hand.

    Attributes:
        difference: What is not the same, in words, or None.
        to_recompute: The columns to check by computing some replicates again, if any.
        negligible: A change in those columns that means nothing, whatever their spread.
        format_1_columns: The names of the columns, in a file that does not hold them.
        as_stored: Gives the job as the file's run drew it, if a new run would draw otherwise.
    """

    difference: str | None
    to_recompute: Sequence[str] = ()
    negligible: float = 0.0
    format_1_columns: Sequence[str] = ()
    as_stored: Callable[[Job], Job] | None = None


class Identity(Protocol):
    """What tells one analysis from another."""

    def describe(self, replacing: Description | None = None) -> Description:
        """For a new file, or for one of format 1 in place of what it said."""

    def match(self, stored: Description, format: int) -> Match:
        """It may raise LookupError, TypeError or ValueError if `stored` is of another kind."""


def _refusal(checkpoint: Checkpoint, difference: str) -> DataError:
    return DataError(
        f"{checkpoint.name} is from a run with another {difference}. "
        "Give a new path, or repeat that run's call."
    )


def _matched(checkpoint: Checkpoint, identity: Identity) -> Match:
    assert checkpoint.description is not None
    try:
        match = identity.match(checkpoint.description, checkpoint.format)
    except (LookupError, TypeError, ValueError) as error:
        raise _refusal(checkpoint, "kind of analysis, or is damaged") from error
    if match.difference:
        raise _refusal(checkpoint, match.difference)
    return match


def _table(
    batches: Sequence[Batch], columns: Sequence[str], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` rows, and which of their cells are known. The first one stored counts."""
    results = np.full((count, len(columns)), np.nan)
    known, places = np.zeros(results.shape, bool), {name: k for k, name in enumerate(columns)}
    for indices, names, values in reversed(batches):
        wanted, shared = indices < count, [k for k, name in enumerate(names) if name in places]
        cells = np.ix_(indices[wanted], [places[names[k]] for k in shared])
        results[cells], known[cells] = values[wanted][:, shared], True
    return results, known


def _is_reproduced(
    job: Job,
    columns: Sequence[str],
    batches: Sequence[Batch],
    match: Match,
    executor: Executor | None,
) -> bool:
    """Whether some stored replicates come out the same. One that fails either time says nothing."""
    stored, _ = _table(batches, match.to_recompute, _SAMPLED_AMONG)
    # Distinct values over the whole range: common ones, like infinity, would agree by chance.
    usable = np.flatnonzero(~np.isnan(stored).all(1))
    distinct = usable[np.unique(stored[usable, 0], return_index=True, equal_nan=False)[1]]
    if not len(distinct):
        return True
    chosen = np.unique(distinct[np.linspace(0, len(distinct) - 1, RECOMPUTED).round().astype(int)])
    blank = np.full((chosen[-1] + 1, job.width), np.nan)
    again = run_missing(job, blank, chosen, executor)[chosen]
    for name, old in zip(match.to_recompute, stored[chosen].T, strict=True):
        new = again[:, columns.index(name)]
        finite, compared = old[np.isfinite(old)], ~np.isnan(old) & ~np.isnan(new)
        spread = np.subtract(*np.quantile(finite, [0.75, 0.25])) if len(finite) else 0.0
        agrees = np.isclose(old, new, _ROUNDING, _SHARE_OF_SPREAD * spread + match.negligible)
        if (compared & ~agrees).sum() > _MOST_CHANGED * compared.sum():
            return False
    return True


def resume(
    checkpoint: Checkpoint,
    identity: Identity,
    job: Job,
    columns: Sequence[str],
    count: int,
    executor: Executor | None = None,
    name: str = "",
) -> np.ndarray:
    """`run`, with each task saved as it ends.

    An analysis that runs several jobs calls this for each, with a `name` of its own. Stored rows
    that lack one of the job's `columns` are computed again for it, and keep their other values.
    """
    assert len(columns) == job.width
    if checkpoint.description is None:
        checkpoint.begin(identity.describe())
    match = _matched(checkpoint, identity)
    job = match.as_stored(job) if match.as_stored else job
    batches = checkpoint.stored(name, match.format_1_columns)
    must_recompute = batches and match.to_recompute
    if must_recompute and not _is_reproduced(job, columns, batches, match, executor):
        raise _refusal(
            checkpoint, "simulator, contrast or data set: its replicates come out differently now"
        )
    stored, known = _table(batches, columns, count)
    todo = np.flatnonzero(~known.all(1))
    if len(todo) and checkpoint.format < FORMAT:
        checkpoint.migrate(identity.describe(checkpoint.description), name, batches)
        _matched(checkpoint, identity)

    def save(indices: np.ndarray, results: np.ndarray) -> None:
        checkpoint.add(name, Batch(indices, columns, results))

    return np.where(known, stored, run_missing(job, stored.copy(), todo, executor, save))
