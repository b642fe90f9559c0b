"""`jax.jit` for our entry points, with each executable kept on disk for later processes."""

import os
import pickle
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import takewhile
from operator import attrgetter
from threading import Lock
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.backend import register_backend_cache

from jaxsel.numerics import cache_folder, devices, sizing
from jaxsel.numerics.fingerprint import SOFTWARE, array_text, digest, fingerprint
from jaxsel.progress import progress

Executable: TypeAlias = Callable[..., Any]

_config: Any = jax.config
# The options that a running program may change, and that change ours. All are in a key on disk.
_LIVE_OPTIONS = (
    "jax_enable_x64",
    "jax_default_device",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_disable_jit",
    "jax_debug_nans",
)
_live_options = attrgetter(*(name for name in _LIVE_OPTIONS if hasattr(_config, name)))
# XLA's default leaves half of an AVX-512 unit idle. Other processors ignore this.
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
# XLA's older code generator compiles in three fifths of the time, and its code is up to a tenth
# slower. Later versions of JAX do not have it.
_QUICK_COMPILE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
# XLA would drop the barriers that `derivatives.stored` sets before it fuses, and so repeat work.
_KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"} if _QUICK_COMPILE else {}
# At most this many executables stay in memory. Each holds a few hundred memory maps, and on Linux a
# process crashes at 65,530.
_MOST_LOADED = 128
# The calls out of a program that jaxlib can serve in any process. A callback, say, it cannot.
_CUSTOM_CALL = re.compile(r'custom_call\s*@"?([\w.$-]+)')
_PORTABLE_CALLS = ("lapack_", "cusolver_", "cu_", "hipsolver_", "hip_")
# JAX's options that say where its own cache is and what it logs, which change no program.
_IDLE_OPTION = re.compile("cache|_log")
# The lines of /proc/cpuinfo that differ between readings, or between one machine's cores.
_IDLE_LINE = re.compile("processor|.*mhz|bogomips|.*apicid|(core|physical) id", re.IGNORECASE)


@cache
def _processor() -> str:
    """Its model and instruction sets, if they are known. Code for another may not run at all."""
    with suppress(OSError, ValueError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "machdep.cpu", "hw.optional"]
            return subprocess.run(command, capture_output=True, text=True).stdout
        with open("/proc/cpuinfo") as file:
            first = takewhile(str.strip, file)
            return "".join(line for line in first if not _IDLE_LINE.match(line))
    return ""


def _environment(device: Any) -> str | None:
    """All that decides an executable but the function and its arguments. None if it is unknown."""
    if not SOFTWARE or not _processor():
        return None
    options = [each for each in _config.values.items() if not _IDLE_OPTION.search(each[0])]
    software = SOFTWARE, sys.version, os.environ.get("XLA_FLAGS"), sorted(options)
    hardware = device.platform, device.device_kind, device.id, device.client.platform_version
    memory = devices.memory_budget() if devices.on_accelerator() else None
    return repr((software, hardware, memory, platform.machine(), _processor()))


def _tried(content: bytes, device: Any, arrays: tuple[Any, ...]) -> tuple[Executable, Any] | None:
    """A stored executable and its result, or None if it fails to load or to run."""
    with suppress(Exception):
        (code, inputs, outputs), calls_lapack = pickle.loads(content)
        if calls_lapack:
            from jaxlib.lapack import prepare_lapack_call

            # Only lowering finds LAPACK's routines, and a call before that crashes the process.
            prepare_lapack_call("potrf_ffi", np.dtype(float))
        loaded = deserialize_and_load(code, inputs, outputs, device.client, [device])
        return loaded, jax.block_until_ready(loaded(*arrays))
    return None


def _serialized(executable: Any, text: str, device: Any, arrays: tuple[Any, ...]) -> bytes | None:
    """None for an executable that another process could not use."""
    calls = _CUSTOM_CALL.findall(text)
    if all(call.startswith(_PORTABLE_CALLS) for call in calls):
        with suppress(Exception):
            calls_lapack = any(call.startswith("lapack_") for call in calls)
            content = pickle.dumps((serialize(executable), calls_lapack))
            # One that came from JAX's own disk cache is serialized without its machine code.
            if not _config.jax_compilation_cache_dir or _tried(content, device, arrays):
                return content
    return None


def _whole_program(lowered: Any, text: str) -> str:
    """Later versions of JAX leave large constants out of the text, but store them with the code."""
    return " ".join([text, str(lowered.out_tree), *map(array_text, lowered._lowering.const_args)])


@progress("Compiling")
def _first_call(
    function: Callable[..., Any], static: tuple[Any, ...], arrays: tuple[Any, ...], wide: bool
) -> tuple[Executable, Any]:
    """The executable for these arguments, from the disk if it is there, and its result."""
    device, folder = devices.current_device(), cache_folder.location()
    is_accelerated = devices.on_accelerator()
    for_cpu = _QUICK_COMPILE | _KEEP_BARRIERS | (_WIDE_VECTORS if wide else {})
    options = {} if is_accelerated else for_cpu
    if any(getattr(each, "sums_in_loops", False) for each in static):
        # The older generator does not vectorise a kernel that adds to a loop's total in place.
        options.pop("xla_cpu_use_fusion_emitters", None)

    def jitted() -> Any:
        return jax.jit(partial(function, *static), compiler_options=options)

    @cache
    def lower(width: int) -> Any:
        with devices.with_width(sizing.shared_out(width, arrays)):
            return jitted().lower(*arrays)

    def build() -> Any:
        return sizing.widest_executable(lower) if is_accelerated else lower(1).compile()

    if _config.jax_disable_jit or _config.jax_debug_nans:
        return (executable := jitted()), executable(*arrays)
    if folder is None or not (environment := _environment(device)):
        return (executable := build()), executable(*arrays)

    leaves, structure = jax.tree.flatten(arrays)
    first = partial(lower, sizing.FIRST_WIDTH if is_accelerated else 1)
    text = cache(lambda: first().as_text())
    known = fingerprint((function, *static))
    # What a name or a snapshot does not determine is told apart by the whole traced program.
    program = "" if known.is_complete else _whole_program(first(), text())
    types = [jax.typeof(leaf) for leaf in leaves]
    key = digest(environment, known.digest, program, repr((options, structure, types)))
    if (content := cache_folder.read(folder, key)) and (found := _tried(content, device, arrays)):
        return found
    executable = build()
    if content := _serialized(executable, text(), device, arrays):
        cache_folder.write(folder, key, content)
    return executable, executable(*arrays)


@dataclass
class _Slot:
    executable: Executable | None = None
    # Held while compiling, so that other threads wait for the result.
    lock: Lock = field(default_factory=Lock)


@lru_cache(_MOST_LOADED)
def _slot(*signature: Any) -> _Slot:
    return _Slot()


register_backend_cache(_slot, "jaxsel's executables")


def compiled(n_static: int, wide_vectors: bool = False) -> Callable[[Executable], Executable]:
    """Decorate a function whose first `n_static` arguments are hashable, and the rest arrays.

    The function must read nothing but its arguments and constants of jaxsel's source.
    """

    def decorate(function: Executable) -> Executable:
        def call(*arguments: Any) -> Any:
            static, arrays = arguments[:n_static], arguments[n_static:]
            options = _live_options(_config)
            # An executable checks its arguments far faster than Python can, so try the last one.
            last = _slot(call, static, options, getattr(arrays[0], "shape", ()))
            if last.executable:
                try:
                    return last.executable(*arrays)
                except TypeError:
                    pass
            leaves, structure = jax.tree.flatten(arrays)
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                return function(*arguments)
            exact = _slot(call, static, options, structure, *map(jax.typeof, leaves))
            with exact.lock:
                if exact.executable is None:
                    exact.executable, result = _first_call(function, static, arrays, wide_vectors)
                    last.executable = exact.executable
                    return result
            last.executable = exact.executable
            return exact.executable(*arrays)

        return call

    return decorate
