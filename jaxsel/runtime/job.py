"""What the runtime asks of a piece of work."""

import os
from collections.abc import Sequence
from itertools import count
from typing import Any, Protocol

import numpy as np

from jaxsel.numerics import devices
from jaxsel.numerics.batching import evenly_split, require_float64

# Processes on one machine begin at different devices.
_turns = count(os.getpid())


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
    return np.concatenate([job(batch) for batch in evenly_split(indices, job.batch_size)])


def on_next_device(job: Job, indices: np.ndarray, choices: Sequence[Any] = ()) -> np.ndarray:
    """`in_batches` on each of `choices` in turn, which by default are this process's devices."""
    choices = choices or devices.batch_devices()
    with devices.placed_on(choices[next(_turns) % len(choices)]):
        return in_batches(job, indices)
