"""Fixtures that several test files share."""

import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest

from jaxsel.models.selection.model import Selection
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


def runs_long(function, static):
    """Refits, and the normal and binary selection models, which many tests search and profile."""
    owner = static[0] if static else None
    is_searched = isinstance(owner, Selection) and owner.family.name in ("gaussian", "binomial")
    return is_searched or function.__module__.startswith("jaxsel.inference.")


def compile_quickly():
    """Most programs run here for less time than LLVM would take to optimise them.

    Any other choice of tests, such as CI's `-m ""`, compiles as users do.
    """
    level = "xla_backend_optimization_level"
    flags = [f"--{name}={value}" for name, value in (compiled._QUICK_COMPILE | {level: 0}).items()]
    os.environ["XLA_FLAGS"] = " ".join([*map(str.lower, flags), os.environ.get("XLA_FLAGS", "")])
    first_call = compiled._first_call

    def choosing_level(function, static, *arguments):
        compiled._WIDE_VECTORS[level] = int(runs_long(function, static))
        return first_call(function, static, *arguments)

    compiled._first_call = choosing_level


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
