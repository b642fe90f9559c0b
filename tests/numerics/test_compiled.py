"""Stored executables save compiling, and never give a wrong answer or a crash."""

import os
import pickle
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jax.experimental.compilation_cache import compilation_cache
from numpy.testing import assert_allclose

from jaxsel.models import parameters
from jaxsel.models.outcomes.families import get_family
from jaxsel.models.outcomes.regression import Regression
from jaxsel.models.parameters import POSITIVE, REAL, UNIT, Elementwise
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics import cache_folder, compiled, fingerprint
from jaxsel.numerics.special import log_expit

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Nothing is kept on Windows.")

X = np.array([0.5, 2.0])


def use_jax_cache(folder):
    jax.config.update("jax_compilation_cache_dir", folder)
    compilation_cache.reset_cache()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache_folder.VARIABLE, str(tmp_path))
    before = jax.config.jax_compilation_cache_dir
    use_jax_cache(None)
    yield tmp_path / "compiled"
    use_jax_cache(before)


@pytest.fixture
def events():
    names = []

    def listen(event, seconds, **details):
        names.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def with_jacobian(transform, x, constants):
    return jax.jacfwd(lambda c: (transform(c, constants),) * 2, has_aux=True)(x)


# Only jaxsel's own functions are known by name.
with_jacobian.__module__ = parameters.__name__


def as_new_process(transform, x=X):
    """With nothing in memory."""
    return compiled.compiled(1)(with_jacobian)(transform, x, np.eye(len(x)))


@pytest.fixture
def compiles(events):
    """A function that checks an answer, and says whether it had to be traced."""

    def check():
        events.clear()
        jacobian, values = as_new_process(Elementwise((POSITIVE, REAL)))
        assert_allclose(values, [np.exp(0.5), 2.0], rtol=1e-14)
        assert_allclose(jacobian, np.diag([np.exp(0.5), 1.0]), rtol=1e-14)
        return bool(events)

    return check


def test_a_program_is_compiled_once_and_is_private(compiles, folder):
    assert [compiles(), compiles()] == [True, False]
    [entry] = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)


def test_the_cache_is_moved_or_switched_off(compiles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(cache_folder.VARIABLE, "off")
    assert compiles() and compiles() and not list(tmp_path.iterdir())
    monkeypatch.delenv(cache_folder.VARIABLE)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert compiles() and len(list(tmp_path.rglob("jaxsel/compiled/*"))) == 1


@pytest.mark.parametrize("change", ["software", "processor", "flags", "option", "no source"])
def test_another_environment_compiles_again(change, compiles, monkeypatch):
    compiles()
    if change in ("software", "no source"):
        monkeypatch.setattr(compiled, "SOFTWARE", "other" if change == "software" else None)
    elif change == "processor":
        monkeypatch.setattr(compiled, "_processor", lambda: "other")
    elif change == "flags":
        monkeypatch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", "") + " ")
    with jax.threefry_partitionable(change != "option"):
        assert compiles()


def test_the_software_is_known_by_its_source_and_its_versions(tmp_path, monkeypatch):
    package = Path(shutil.copytree(Path(fingerprint.__file__).parents[1], tmp_path / "jaxsel"))
    monkeypatch.setattr(fingerprint, "__file__", str(package / "numerics" / "fingerprint.py"))
    seen = [fingerprint._software(fingerprint._source())]
    with (package / "models" / "links.py").open("a") as file:
        file.write("\n")
    seen.append(fingerprint._software(fingerprint._source()))
    for library in (fingerprint.jax, fingerprint.jaxlib):
        monkeypatch.setattr(library, "__version__", "0")
        seen.append(fingerprint._software(fingerprint._source()))
    assert len(set(seen)) == 4


def test_built_in_models_are_told_apart_without_tracing():
    kinds = [("gaussian", "log"), ("poisson", "log"), ("binomial", "logit"), ("binomial", "probit")]
    found = [
        fingerprint.fingerprint(Regression(widths, get_family(*kind), pooled))
        for kind in kinds
        for widths in ((2,), (2, 0))
        for pooled in (False, True)
    ]
    assert len(set(found)) == len(found) and all(each.is_complete for each in found)


def test_other_shapes_and_static_arguments_get_their_own_program():
    for _ in range(2):
        assert_allclose(as_new_process(Elementwise((UNIT, UNIT)))[1], 1 / (1 + np.exp(-X)))
        assert_allclose(as_new_process(Elementwise((REAL, REAL)))[1], X)
    scaled = compiled.compiled(1)(lambda factor, first, x: factor * first * x["x"])
    for x in (X, np.arange(3), X[:1], np.arange(3.0), X):
        result = scaled(2, 1, {"x": x})
        assert result.dtype == x.dtype and result.tolist() == (2 * x).tolist()
    assert jax.grad(lambda x: scaled(2, 1, {"x": x}))(1.0) == 2


def with_rule(slope):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda x, dx: (x[0], slope * dx[0]))
    return function


@pytest.mark.parametrize("is_snapshot", [True, False])
def test_a_changed_function_is_never_answered_by_the_old_one(is_snapshot):
    weights = np.arange(2000.0)
    for function, slope in [
        (lambda x: x, 1),
        (jax.lax.stop_gradient, 0),
        (with_rule(2.0), 2),
        (with_rule(3.0), 3),
        (lambda x: x * jnp.asarray(weights)[1500], 1500),
        (lambda x: x * jnp.asarray(weights + (weights == 1500))[1500], 1501),
    ]:

        def transform(x, _, function=function):
            return function(x)

        own = Snapshot(transform, X, np.eye(2), what="f") if is_snapshot else transform
        assert_allclose(as_new_process(own)[0], slope * np.eye(2))
        assert_allclose(parameters._with_jacobian(own, X, np.eye(2))[0], slope * np.eye(2))


def test_only_a_users_own_derivative_rule_keeps_snapshots_apart():
    def backwards(x):
        function = jax.custom_vjp(lambda x: x)
        function.defvjp(lambda x: (x, None), lambda _, dy: (dy,))
        return function(x)

    for function, is_shared in ((jax.nn.softplus, True), (log_expit, True), (backwards, False)):
        assert (Snapshot(function, X, what="f") == Snapshot(function, X, what="f")) == is_shared


def test_a_users_function_is_found_by_its_snapshot(events):
    for is_first in (True, False):
        snapshot = Snapshot(lambda x, _: jnp.log(x), X, np.eye(2), what="f")
        events.clear()
        assert_allclose(as_new_process(snapshot)[1], np.log(X))
        assert bool(events) == is_first


def test_a_program_that_calls_python_is_not_kept(folder):
    for factor in (2.0, 3.0):
        call = compiled.compiled(0)(lambda x, k=factor: jax.pure_callback(lambda y: k * y, x, x))
        assert_allclose(call(X), factor * X)
    assert not folder.exists()


@settings(max_examples=50, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.binary(min_size=1), st.data())
def test_a_damaged_entry_is_absent(folder, content, data):
    cache_folder.write(folder, "key", content)
    assert cache_folder.read(folder, "key") == content
    [entry] = folder.iterdir()
    whole = entry.read_bytes()
    place = data.draw(st.integers(0, len(whole) - 1))
    for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
        entry.write_bytes(damaged)
        assert cache_folder.read(folder, "key") is None


@pytest.mark.parametrize("damage", ["cut short", "not an executable", "another's", "a folder"])
def test_damage_only_means_compiling_again(damage, compiles, folder):
    compiles()
    [entry] = folder.iterdir()
    if damage == "cut short":
        os.truncate(entry, 1000)
    elif damage == "not an executable":
        cache_folder.write(folder, entry.stem, pickle.dumps(((b"", None, None), False)))
    elif damage == "another's":
        as_new_process(Elementwise((UNIT, UNIT)))
        [other] = set(folder.iterdir()) - {entry}
        other.replace(entry)
    else:
        entry.unlink(), entry.mkdir()
    assert [compiles(), compiles()] == [True, damage == "a folder"]


@pytest.mark.parametrize("trouble", ["open folder", "open file", "link", "another owner"])
def test_nothing_that_is_not_private_is_unpickled(trouble, compiles, folder, monkeypatch):
    compiles()
    [entry] = folder.iterdir()
    if trouble == "another owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    elif trouble == "link":
        entry.symlink_to(entry.replace(folder.parent / "elsewhere"))
    else:
        (folder if trouble == "open folder" else entry).chmod(0o770)
    monkeypatch.setattr(pickle, "loads", lambda _: pytest.fail("It was unpickled."))
    assert compiles()


@pytest.mark.parametrize("refused", ["makedirs", "replace"])
def test_a_cache_that_cannot_be_written_is_done_without(refused, compiles, folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError("Read-only file system")

    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(os, refused, refuse)
    assert compiles() and compiles() and not list(folder.glob("*"))


def test_the_entries_used_least_recently_make_way(folder, monkeypatch):
    monkeypatch.setattr(cache_folder, "MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        cache_folder.write(folder, key, bytes(1000))
        os.utime(folder / f"{key}.program", (age, age))
    cache_folder.read(folder, "a")
    cache_folder.write(folder, "d", bytes(1000))
    cache_folder.write(folder, "too large", bytes(4000))
    assert sorted(entry.stem for entry in folder.iterdir()) == ["a", "c", "d"]


def test_writers_that_race_never_show_part_of_an_entry(folder, monkeypatch):
    monkeypatch.setattr(cache_folder, "MOST_BYTES", 350_000)

    def work(number):
        key = str(number % 5)
        cache_folder.write(folder, key, key.encode() * 100_000)
        return cache_folder.read(folder, key) in (None, key.encode() * 100_000)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(200)))
    assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 350_000


@pytest.mark.parametrize("is_accelerated", [False, True])
def test_options_for_a_cpu_are_given_only_to_a_cpu(is_accelerated, monkeypatch):
    seen, jit = [], jax.jit
    monkeypatch.setenv(cache_folder.VARIABLE, "off")
    monkeypatch.setattr(compiled.devices, "on_accelerator", lambda: is_accelerated)
    monkeypatch.setattr(
        jax, "jit", lambda f, compiler_options: seen.append(compiler_options) or jit(f)
    )
    compiled.compiled(0, wide_vectors=True)(lambda x: -x)(X)
    assert bool(seen[0]) != is_accelerated


def test_code_from_the_cache_of_jax_is_not_kept_without_its_kernels(compiles, folder, tmp_path):
    least = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    use_jax_cache(str(tmp_path / "jax"))
    try:
        assert [compiles(), compiles()] == [True, False]
        shutil.rmtree(folder)
        compiles()
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", least)
    assert compiles() == (not list(folder.glob("*")))


def test_new_processes_at_once_load_a_program_that_calls_lapack():
    script = """
import jax, jax.numpy as jnp, numpy as np
from jaxsel.numerics.compiled import compiled
def factor(matrix):
    return jnp.linalg.cholesky(matrix)
factor.__module__ = "jaxsel.test"
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
print(compiled(0)(factor)(np.array([[4.0, 2.0], [2.0, 10.0]])).tolist(), bool(events))
"""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}

    def run(_):
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=environment, text=True).strip()

    expected = "[[2.0, 0.0], [1.0, 3.0]]"
    with ThreadPoolExecutor(2) as pool:
        assert all(output.startswith(expected) for output in pool.map(run, range(2)))
    assert run(None) == f"{expected} False"


def test_all_functions_share_one_limit_on_loaded_code(monkeypatch):
    class Executable:
        def __call__(self, x):
            return x

    loaded = weakref.WeakSet()

    def load(function, static, arrays, wide):
        loaded.add(executable := Executable())
        return executable, arrays[0]

    monkeypatch.setattr(compiled, "_first_call", load)
    for function in (np.add, np.subtract, np.multiply):
        call = compiled.compiled(1)(function)
        for constant in range(compiled._MOST_LOADED):
            call(constant, X)
    assert 0 < len(loaded) <= compiled._MOST_LOADED
