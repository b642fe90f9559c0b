"""Run a job over numbered replicates: on all cores or an executor, with progress and checkpoints."""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from itertools import islice
from threading import Lock
from typing import Any, Protocol

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.checkpoint import Checkpoint
from jaxsel.numerics.jets import Array
from jaxsel.numerics.lanes import on_accelerator, require_float64

# What each worker process has been sent lately, by digest.
_RECEIVED: OrderedDict[bytes, Any] = OrderedDict()
_RECEIVING = Lock()
_TASKS_IN_FLIGHT = 1024
_THREAD_BYTES = 2**30


class Job(Protocol):
    @property
    def batch_size(self) -> int: ...

    @property
    def batch_bytes(self) -> int:
        """About how much memory a batch in progress takes."""

    def __call__(self, indices: Array) -> Array:
        """One line of results for each index of one batch."""


def in_batches(job: Job, indices: Array) -> Array:
    require_float64()
    starts = range(0, len(indices), job.batch_size)
    return np.concatenate([job(indices[start : start + job.batch_size]) for start in starts])


def _on_worker(digest: bytes, payload: bytes | None, indices: Array) -> Array | None:
    """None asks for the payload, which is sent only to a worker that lacks it."""
    import cloudpickle

    with _RECEIVING:
        if digest not in _RECEIVED:
            if payload is None:
                return None
            _RECEIVED[digest] = cloudpickle.loads(payload)
        job = _RECEIVED[digest]
        while len(_RECEIVED) > 2:
            _RECEIVED.popitem(last=False)
    return in_batches(job, indices)


def _completed(
    submit: Callable[[Array, bool], Future[Any]], tasks: list[Array], most: int
) -> Generator[tuple[Array, Array], None, None]:
    waiting, running = iter(tasks), dict[Future[Any], Array]()
    try:
        while True:
            # Widen the window as results come, so that each worker is sent the job about once.
            for indices in islice(waiting, max(most - len(running), 0)):
                running[submit(indices, False)] = indices
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                indices, result = running.pop(future), future.result()
                if result is None:
                    running[submit(indices, True)] = indices
                else:
                    most = min(most + 1, _TASKS_IN_FLIGHT)
                    yield indices, result
    finally:
        for future in running:
            future.cancel()


def _remote(job: Job, executor: Executor) -> Callable[[Array, bool], Future[Any]]:
    import cloudpickle

    if not isinstance(executor, Executor):
        raise DataError(
            "executor must be a concurrent.futures.Executor, such as Dask's client.get_executor()."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise DataError(
            "executor forks its workers, which deadlocks JAX. Give ProcessPoolExecutor "
            'mp_context=multiprocessing.get_context("spawn").'
        )
    payload = cloudpickle.dumps(job)
    digest = hashlib.sha256(payload).digest()
    return lambda indices, send: executor.submit(
        _on_worker, digest, payload if send else None, indices
    )


def _threads(job: Job) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return 1 if on_accelerator() else max(1, min(cores or 1, _THREAD_BYTES // job.batch_bytes))


def run(
    job: Job,
    count: int,
    width: int,
    label: str,
    executor: Executor | None,
    checkpoint: Checkpoint | None = None,
) -> Array:
    """The results for indices 0 to count - 1, as a table with `width` columns."""
    from tqdm import tqdm

    results, done = np.full((count, width), np.nan), np.zeros(count, bool)
    for indices, values in checkpoint.stored(width) if checkpoint else ():
        results[indices[indices < count]], done[indices[indices < count]] = (
            values[indices < count],
            True,
        )
    todo = np.flatnonzero(~done)
    size = job.batch_size * int(np.clip(len(todo) // (64 * job.batch_size), 1, 16))
    tasks = [todo[start : start + size] for start in range(0, len(todo), size)]
    with ExitStack() as stack:
        if executor is None:
            pool = stack.enter_context(ThreadPoolExecutor(_threads(job)))
            # The first task runs alone, so that no two threads compile the same code.
            finished = _completed(
                lambda indices, _: pool.submit(in_batches, job, indices), tasks, 1
            )
        else:
            finished = _completed(_remote(job, executor), tasks, 4)
        bar = stack.enter_context(
            tqdm(total=count, initial=count - len(todo), desc=label, delay=5, leave=False)
        )
        for indices, values in stack.enter_context(closing(finished)):
            results[indices] = values
            if checkpoint:
                checkpoint.add(indices, values)
            bar.update(len(indices))
    return results
