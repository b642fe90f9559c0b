"""The devices that compiled code runs on, and how much of it runs side by side on each."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax

_config: Any = jax.config

# One program's working arrays, or one batch of data sets, may take this share of an accelerator's
# memory. The rest is for the data, the results, and other workers on the same card.
_MEMORY_SHARE = 1 / 16
# Taken for a device that reports no memory: that of the smallest card in common use.
_ASSUMED_MEMORY = 6 * 2**30


class Width(NamedTuple):
    """How many elements of a batch, and how many blocks of units of each, run side by side."""

    elements: int
    blocks: int


# On a CPU each block stays in cache.
_ONE_BY_ONE = Width(1, 1)
# Inside the user's own `jit` no program of ours can be measured. This is small for any card.
_UNMEASURED = Width(4, 16)

_width: ContextVar[Width | None] = ContextVar("width", default=None)


def current_device() -> Any:
    chosen = _config.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_accelerator() -> bool:
    return bool(current_device().platform != "cpu")


def batch_devices() -> list[Any]:
    """The devices that share out batches: every accelerator, unless the user has chosen one."""
    device = current_device()
    if not on_accelerator() or isinstance(_config.jax_default_device, jax.Device):
        return [device]
    return list(jax.local_devices(backend=device.platform))


def placed_on(device: Any) -> AbstractContextManager[Any]:
    """Naming the device that is in use already would make JAX compile again."""
    return nullcontext() if device == current_device() else jax.default_device(device)


def memory_budget() -> int:
    """In bytes, on the current accelerator."""
    reported = current_device().memory_stats() or {}
    return int(_MEMORY_SHARE * reported.get("bytes_limit", _ASSUMED_MEMORY))


def width() -> Width:
    """That of the code being traced."""
    return _width.get() or (_UNMEASURED if on_accelerator() else _ONE_BY_ONE)


@contextmanager
def with_width(chosen: Width) -> Iterator[None]:
    token = _width.set(chosen)
    try:
        yield
    finally:
        _width.reset(token)
