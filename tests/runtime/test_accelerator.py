"""The code that accelerators run, on JAX's virtual CPU devices."""

import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import effect, limits, logistic, make_trial, selection

import jaxsel as js
from jaxsel.inference.simulation.replicates import simulated
from jaxsel.numerics import batching, devices, sizing
from jaxsel.numerics.blocks import pack
from jaxsel.numerics.devices import Width

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

MIB = 2**20


@pytest.fixture
def accelerate(monkeypatch):
    """A function that makes the CPU count as an accelerator. It gives each program's memory."""

    def switch(budget):
        used, widest = [], sizing.widest_executable

        def recorded(lower):
            executable = widest(lower)
            used.append(executable.memory_analysis().temp_size_in_bytes)
            return executable

        monkeypatch.setenv("JAXSEL_CACHE_DIR", "off")
        monkeypatch.setattr(devices, "on_accelerator", lambda: True)
        monkeypatch.setattr(devices, "_ASSUMED_MEMORY", budget / devices._MEMORY_SHARE)
        monkeypatch.setattr(sizing, "widest_executable", recorded)
        jax.clear_caches()
        return used

    yield switch
    jax.clear_caches()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 20), st.integers(0, 20), st.integers(1, 9))
def test_groups_of_any_size_take_each_element_once(length, count, group):
    count, values = min(count, length), np.arange(1.0, length + 1)

    @jax.jit
    def both(values, count):
        with devices.with_width(Width(group, 1)):
            total = batching.sum_batch(jnp.square, values, count, group, jnp.zeros(()))
            return batching.map_batch(jnp.square, values, count), total

    squares, total = both(values, count)
    expected = np.where(values <= count, values**2, 0)
    assert list(squares) == list(expected) and total == expected.sum()


def test_the_budget_follows_the_device_and_survives_its_silence(monkeypatch):
    for stats, memory in (({"bytes_limit": 60 * 2**30}, 60), (None, 6), ({}, 6)):
        device = SimpleNamespace(memory_stats=lambda stats=stats: stats)
        monkeypatch.setattr(devices, "current_device", lambda device=device: device)
        assert devices.memory_budget() == memory * 2**30 // 16


@pytest.mark.parametrize("budget", [4 * MIB, 512 * MIB])
def test_a_program_is_as_wide_as_its_own_memory_allows(accelerate, budget):
    def hungry(x):
        return jnp.sort(jnp.sin(x * jnp.arange(10_000.0)))[7]

    def lower(width):
        with devices.with_width(Width(width, 1)):
            return jax.jit(partial(batching.map_batch, hungry)).lower(np.zeros(2**17))

    used = accelerate(budget)
    sizing.widest_executable(lower)
    assert budget / 4 < used[0] <= budget


def test_ten_million_rows_are_summed_in_wide_groups_and_never_copied_for_each_point(accelerate):
    fit = logistic(make_trial())
    likelihood, small = fit._state.model.likelihood, fit._state.model.data
    size = small.columns["design"].shape[1]

    def enlarged(leaf):
        shape = (10_000, *leaf.shape[1:-1], 1024) if leaf.ndim > 1 else leaf.shape
        return jax.ShapeDtypeStruct((2, *shape), leaf.dtype)

    data, work = jax.tree.map(enlarged, small), np.zeros((65, 1 + size))
    widths = []

    def lower(width):
        widths.append(sizing.shared_out(width, data))
        with devices.with_width(widths[-1]):
            function = partial(batching._packed_derivatives, likelihood, True)
            return jax.jit(function).lower(work, data)

    used = accelerate(60 * 2**30 // 16)
    sizing.widest_executable(lower)
    assert used[0] <= devices.memory_budget()
    assert widths[-1].elements == 1 and widths[-1].blocks >= 256


def test_a_few_replicates_are_not_padded_to_a_whole_batch(accelerate):
    accelerate(2**32)
    replicates = simulated(logistic(make_trial())._state.mle)
    assert replicates.batch_size == 2**14
    for count, length in ((8, 8), (9, 64)):
        assert len(replicates.draw(np.arange(count)).datasets.weight) == length


def test_thousands_of_points_go_in_one_call(accelerate, monkeypatch):
    model = logistic(make_trial())._state.model
    points = np.random.default_rng(0).normal(size=(3000, model.space.size))
    expected = batching.derivatives_at(model.likelihood, points, model.data)
    calls, call = [], batching._packed_derivatives
    monkeypatch.setattr(batching, "_packed_derivatives", lambda *a: calls.append(1) or call(*a))
    accelerate(64 * MIB)
    found = batching.derivatives_at(model.likelihood, points, model.data)
    assert len(calls) == 1
    assert_allclose(found.hessian, expected.hessian, rtol=1e-9, atol=1e-9)


def test_blocks_are_shared_out_before_elements():
    data = pack({"y": np.zeros(1000)}, np.ones(1000), spare=False)
    assert [sizing.shared_out(width, (1.0, data)) for width in (2, 64)] == [(1, 2), (16, 4)]


@pytest.mark.slow
def test_empty_cells_give_the_same_draws(accelerate):
    ratio = js.two_binomial((1, 12), (20, 20), "ratio")
    expected = ratio.bootstrap(70, seed=1).draws
    accelerate(MIB)
    assert_allclose(ratio.bootstrap(70, seed=1).draws, expected, rtol=1e-8, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "resample"), [(selection, None), (logistic, "subjects")])
def test_an_analysis_is_the_same_and_stays_within_memory(accelerate, model, resample, trial):
    def analysis():
        contrast = effect(model(trial))
        draws = contrast.bootstrap(50, seed=1, resample=resample).draws
        return [*limits(contrast.profile()), *draws]

    expected = analysis()
    used = accelerate(8 * MIB)
    assert_allclose(analysis(), expected, rtol=1e-6, equal_nan=False)
    assert MIB < max(used) <= 8 * MIB


TWO_DEVICES = """
import os, jax, numpy as np, jaxsel as js
from jaxsel.inference.simulation import replicates
from jaxsel.numerics import devices
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
effect = js.two_binomial((40, 60), (200, 200))
expected = effect.bootstrap(256, seed=1).draws
used, refit = [], replicates.refit_locally
def watched(*arguments):
    packed = refit(*arguments)
    used.extend(device.id for device in packed.rows.devices())
    return packed
replicates.refit_locally, replicates.Replicates.refit_batch_size = watched, 64
devices.on_accelerator = lambda: True
jax.clear_caches()
np.testing.assert_allclose(effect.bootstrap(256, seed=1).draws, expected, rtol=1e-9)
with jax.default_device(jax.devices()[1]):
    np.testing.assert_allclose(effect.bootstrap(256, seed=1).draws, expected, rtol=1e-9)
print(sorted(used[:4]), used[4:])
"""


@pytest.mark.slow
def test_batches_are_shared_among_devices_unless_one_is_chosen():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    environment.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
    command = [sys.executable, "-c", TWO_DEVICES]
    output = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert output.stdout.strip() == "[0, 0, 1, 1] [1, 1, 1, 1]", output.stderr
