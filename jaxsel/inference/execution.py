"""Run a job over numbered replicates, on all cores or an executor."""

import hashlib
import io
import os
import pickle
import uuid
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
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.replicates import Resampling
from jaxsel.models.model import Model
from jaxsel.numerics.jets import Array
from jaxsel.numerics.lanes import on_accelerator, require_float64

# What each worker process has been sent lately, by digest.
_RECEIVED: OrderedDict[bytes, Any] = OrderedDict()
_RECEIVING = Lock()
_WORKER_NAME = uuid.uuid4().hex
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


def _packed(job: Job) -> tuple[bytes, bytes]:
    """The job's outline, and apart from it the data, which the jobs of a calibration share."""
    import cloudpickle

    outline, data = io.BytesIO(), list[Any]()

    class Outliner(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not isinstance(part, Model | Estimand | Resampling):
                return None
            data.append(part)
            return len(data) - 1

    Outliner(outline).dump(job)
    return outline.getvalue(), cloudpickle.dumps(data)


def _unpacked(outline: bytes, data: list[Any]) -> Job:
    class Filler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return data[place]

    return Filler(io.BytesIO(outline)).load()


def _on_worker(
    outline: bytes, digest: bytes, data: bytes | None, indices: Array, _ticket: str
) -> Array | str:
    """A worker that lacks the data asks for it by returning its name."""
    with _RECEIVING:
        if digest not in _RECEIVED:
            if data is None:
                return _WORKER_NAME
            _RECEIVED[digest] = pickle.loads(data)
            if len(_RECEIVED) > 2:
                _RECEIVED.popitem(last=False)
            # The worker's other threads wait, so that only this one compiles.
            return in_batches(_unpacked(outline, _RECEIVED[digest]), indices)
        job = _unpacked(outline, _RECEIVED[digest])
    return in_batches(job, indices)


def _completed(
    submit: Callable[[Array, bool], Future[Any]], tasks: list[Array], most: int
) -> Generator[tuple[Array, Array], None, None]:
    """Each task's results as they come. The window of `most` tasks widens with each one."""
    waiting = iter(tasks)
    # Each task in flight, with the worker that it carries the data for, if any.
    running: dict[Future[Any], tuple[Array, str | None]] = {}
    # Tasks that a worker sent back while its data was already on the way.
    held: dict[str | None, list[Array]] = {}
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


def _remote(job: Job, executor: Executor) -> Callable[[Array, bool], Future[Any]]:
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
    outline, data = _packed(job)
    digest = hashlib.sha256(data).digest()
    # Dask would answer a repeated task from memory, unless something in it is new.
    return lambda indices, send: executor.submit(
        _on_worker, outline, digest, data if send else None, indices, uuid.uuid4().hex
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
        wanted = indices < count
        results[indices[wanted]], done[indices[wanted]] = values[wanted], True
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
