"""Send a job to other processes, with its data going to each only once."""

import hashlib
import io
import pickle
import uuid
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pkgutil import resolve_name
from threading import Lock
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxsel.errors import DataError
from jaxsel.runtime.job import Job, on_next_device

# Of some indices, and whether to send the data with them.
Submit: TypeAlias = Callable[[np.ndarray, bool], Future[Any]]

# What this worker process has been sent lately, by digest. Two analyses may share it.
_RECEIVED: OrderedDict[bytes, Any] = OrderedDict()
_MOST_KEPT = 2
_RECEIVING = Lock()
_WORKER_NAME = uuid.uuid4().hex


def _packed(job: Job) -> tuple[bytes, bytes]:
    """The job's outline, and apart from it the data, which the jobs of a calibration share."""
    import cloudpickle

    outline, bulk, data = io.BytesIO(), io.BytesIO(), job.bulky_parts
    places = {id(part): place for place, part in enumerate(data)}

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            # Annotations name this class, which cloudpickle would copy, and differently each time.
            if part is jax.Array:
                return resolve_name, ("jax:Array",)
            return super().reducer_override(part)

    class Outliner(Packer):
        def persistent_id(self, part: Any) -> int | None:
            return places.get(id(part))

    Outliner(outline).dump(job)
    Packer(bulk).dump(data)
    return outline.getvalue(), bulk.getvalue()


def _unpacked(outline: bytes, data: tuple[Any, ...]) -> Job:
    class Filler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return data[place]

    return Filler(io.BytesIO(outline)).load()


def _on_worker(
    outline: bytes, digest: bytes, data: bytes | None, indices: np.ndarray, _ticket: str
) -> np.ndarray | str:
    """A worker that lacks the data asks for it by returning its name."""
    with _RECEIVING:
        if digest not in _RECEIVED:
            if data is None:
                return _WORKER_NAME
            _RECEIVED[digest] = pickle.loads(data)
            if len(_RECEIVED) > _MOST_KEPT:
                _RECEIVED.popitem(last=False)
            # The worker's other threads wait, so that only this one compiles.
            return on_next_device(_unpacked(outline, _RECEIVED[digest]), indices)
        job = _unpacked(outline, _RECEIVED[digest])
    return on_next_device(job, indices)


def remote(job: Job, executor: Executor) -> Submit:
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
