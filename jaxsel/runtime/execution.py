"""Run a job over numbered replicates, on all cores or an executor."""

import os
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any

import numpy as np

from jaxsel.numerics import devices
from jaxsel.numerics.batching import evenly_split
from jaxsel.progress import progress
from jaxsel.runtime.job import Job, in_batches, on_next_device
from jaxsel.runtime.transport import Submit, remote

# Enough to keep a large cluster busy, and few enough for its scheduler.
_TASKS_IN_FLIGHT = 1024
# An executor starts with a few tasks, so that few are sent back for lack of the data.
_FIRST_REMOTE_TASKS = 4
# Batches are joined into tasks, up to this many, while that leaves this many tasks to share out.
_MOST_BATCHES_IN_TASK = 16
_LEAST_TASKS = 64
# The memory that all threads' batches may take.
_THREAD_BYTES = 2**30
# While one thread's batch is on an accelerator, the others' results are worked up on the host.
_THREADS_FOR_ACCELERATOR = 4


def _completed(
    submit: Submit, tasks: list[np.ndarray], most: int
) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
    """Each task's results as they come. The window of `most` tasks widens with each one."""
    waiting = iter(tasks)
    # Each task in flight, with the worker that it carries the data for, if any.
    running: dict[Future[Any], tuple[np.ndarray, str | None]] = {}
    # Tasks that a worker sent back while its data was already on the way.
    held: dict[str | None, list[np.ndarray]] = {}
    try:
        while True:
            room = most - len(running) - sum(map(len, held.values()))
            for indices in islice(waiting, max(room, 0)):
                running[submit(indices, False)] = indices, None
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (indices, supplied), result = running.pop(future), future.result()
                if not isinstance(result, str):
                    most = min(most + 1, _TASKS_IN_FLIGHT)
                    yield indices, result
                    for released in held.pop(supplied, []):
                        running[submit(released, False)] = released, None
                elif result in held:
                    held[result].append(indices)
                else:
                    running[submit(indices, True)], held[result] = (indices, result), []
    finally:
        for future in running:
            future.cancel()


def _threads(job: Job) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if devices.on_accelerator():
        return len(devices.batch_devices()) * min(cores or 1, _THREADS_FOR_ACCELERATOR)
    return max(1, min(cores or 1, _THREAD_BYTES // job.batch_bytes))


def run_in_place(job: Job, count: int) -> np.ndarray:
    """`run` for a job that is itself part of a replicate."""
    return in_batches(job, np.arange(count))


def run_missing(
    job: Job,
    results: np.ndarray,
    todo: np.ndarray,
    executor: Executor | None = None,
    save: Callable[[np.ndarray, np.ndarray], None] | None = None,
) -> np.ndarray:
    """Fill in the rows `todo` of `results`. `save` gets each task's indices and rows."""
    if not len(todo):
        return results
    batches = np.clip(len(todo) // (_LEAST_TASKS * job.batch_size), 1, _MOST_BATCHES_IN_TASK)
    tasks = evenly_split(todo, job.batch_size * int(batches))
    with ExitStack() as stack:
        if executor is None:
            pool = stack.enter_context(ThreadPoolExecutor(_threads(job)))
            # Read here, since a device that the user has chosen is known only to this thread.
            choices = devices.batch_devices()
            # The first task runs alone, since the others would only wait for it to compile.
            finished = _completed(
                lambda indices, _: pool.submit(on_next_device, job, indices, choices), tasks, 1
            )
        else:
            finished = _completed(remote(job, executor), tasks, _FIRST_REMOTE_TASKS)
        advance = stack.enter_context(progress(job.label, len(results), len(results) - len(todo)))
        for indices, values in stack.enter_context(closing(finished)):
            results[indices] = values
            if save:
                save(indices, values)
            advance(len(indices))
    return results


def run(job: Job, count: int, executor: Executor | None = None) -> np.ndarray:
    """A row of results for each index from 0 to count - 1."""
    return run_missing(job, np.full((count, job.width), np.nan), np.arange(count), executor)
