"""Fixtures that several test files share."""

import os
import tempfile
from pathlib import Path

import jax
import pytest

# So that a failed check in `support` shows its values. This must come before its first import.
pytest.register_assert_rewrite("support")

from support import make_trial, make_visits  # noqa: E402


def pytest_configure(config):
    """Compiled code stays out of the user's own cache. Set the variable for runs to share one."""
    if not os.environ.get("JAXSEL_CACHE_DIR"):
        folder = tempfile.TemporaryDirectory(prefix="jaxsel-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAXSEL_CACHE_DIR"] = folder.name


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
