"""What the runtime asks of a piece of work."""

from typing import Any, Protocol

import numpy as np

from jaxsel.numerics.batching import require_float64


class Job(Protocol):
    """A function of numbered replicates, each of which depends only on its number."""

    @property
    def label(self) -> str:
        """For the progress bar."""

    @property
    def width(self) -> int:
        """How many numbers each replicate gives."""

    @property
    def batch_size(self) -> int: ...

    @property
    def batch_bytes(self) -> int:
        """About how much memory a batch in progress takes."""

    @property
    def bulky_parts(self) -> tuple[Any, ...]:
        """Its data, which a worker keeps for the next job that has the same."""

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        """One row of results for each index of one batch."""


def in_batches(job: Job, indices: np.ndarray) -> np.ndarray:
    require_float64()
    starts = range(0, len(indices), job.batch_size)
    return np.concatenate([job(indices[start : start + job.batch_size]) for start in starts])
