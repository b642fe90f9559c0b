"""Fixtures that several test files share."""

import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest

from jaxsel.numerics import compiled

# So that a failed check in `support` shows its values. This must come before its first import.
pytest.register_assert_rewrite("support")

from support import make_trial, make_visits  # noqa: E402


def pytest_configure(config):
    # Compiled code stays out of the user's own cache. Set the variable for runs to share one.
    if not os.environ.get("JAXSEL_CACHE_DIR"):
        folder = tempfile.TemporaryDirectory(prefix="jaxsel-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAXSEL_CACHE_DIR"] = folder.name
    # Workers inherit this. They fill the cores already, and idle BLAS threads would spin on them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if config.option.markexpr == "not slow":
        compile_quickly()


def compile_quickly():
    """Optimise only refits: the rest run here for less time than LLVM would spend on them.

    Any other choice of tests, such as CI's `-m ""`, compiles as users do.
    """
    level = "xla_backend_optimization_level"
    flags = [f"--{name}={value}" for name, value in (compiled._QUICK_COMPILE | {level: 0}).items()]
    os.environ["XLA_FLAGS"] = " ".join([*map(str.lower, flags), os.environ.get("XLA_FLAGS", "")])
    first_call = compiled._first_call

    def optimising_refits(function, *arguments):
        compiled._WIDE_VECTORS[level] = int(function.__module__.startswith("jaxsel.inference."))
        return first_call(function, *arguments)

    compiled._first_call = optimising_refits


def pytest_collection_finish():
    """Python would spend a tenth of the run in searching the imported modules for garbage."""
    gc.freeze()
    gc.set_threshold(50_000)


# Half of what Linux allows a process. JAX keeps all that the tests compile with it directly.
MOST_MEMORY_MAPS = 32_000


@pytest.fixture(autouse=True, scope="module")
def few_memory_maps():
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > MOST_MEMORY_MAPS:
        jax.clear_caches()


@pytest.fixture
def trial():
    return make_trial()


@pytest.fixture
def visits():
    return make_visits()
