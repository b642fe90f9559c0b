"""Where replicates run does not change them."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import effect, limits, selection

import jaxsel as js
from jaxsel.runtime import execution

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@dataclass
class Watched(Executor):
    """Passes tasks on, and keeps their sizes. `before_task` is given each one's number."""

    inner: Executor
    before_task: object = lambda number: None
    sizes: list = field(default_factory=list)

    def submit(self, function, *arguments):
        self.before_task(len(self.sizes))
        self.sizes.append(len(pickle.dumps(arguments)))
        return self.inner.submit(function, *arguments)


@dataclass
class Overlaps:
    """A job whose result is how many batches were running as each one ended."""

    label, width = "Test", 1
    batch_bytes: int
    batch_size: int = 1
    running: set = field(default_factory=set)

    def __call__(self, indices):
        self.running.add(threading.get_ident())
        time.sleep(0.02)
        count = len(self.running)
        self.running.remove(threading.get_ident())
        return np.array([[count]])


def own_mean(rows=20_000, centre=1.0):
    """A user's likelihood, which closes over a variable."""
    fit = js.fit(
        lambda params, y: -0.5 * (y - centre - params["mu"]) ** 2,
        {"mu": 0.0},
        np.random.default_rng(1).normal(size=rows),
        simulate=lambda key, params, y: centre + params["mu"] + jax.random.normal(key, y.shape),
    )
    return fit.contrast(lambda params: params["mu"] + centre)


def assert_local_draws(contrast, count, executor, **options):
    remote, local = (
        contrast.bootstrap(count, seed=1, executor=each, **options).draws
        for each in (executor, None)
    )
    assert_allclose(remote, local, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize(("batch_bytes", "most"), [(1, 4), (2**29, 2), (2**31, 1)])
def test_local_threads_are_limited_by_cores_and_memory(monkeypatch, batch_bytes, most):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4), raising=False)
    running = execution.run(Overlaps(batch_bytes), 24)[:, 0]
    assert running[0] == 1, "the batch that compiles runs alone"
    assert running.max() == most


def test_a_calibration_sends_its_data_once():
    mean, options = own_mean(5000), {"cutoff": "bootstrap", "replicates": 100, "seed": 1}
    with ThreadPoolExecutor(1) as pool:
        remote = mean.profile(executor=(watched := Watched(pool)), **options)
    assert limits(remote) == limits(mean.profile(**options))
    assert len(remote.calibration) > 3
    assert sum(size > 8 * 5000 for size in watched.sizes) == 1


def test_unusable_executors_are_refused():
    contrast = js.two_binomial((4, 12), (20, 20))
    with pytest.raises(js.DataError, match="get_executor"):
        contrast.bootstrap(10, executor=4)
    forking = ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork"))
    with forking, pytest.raises(js.DataError, match="spawn"):
        contrast.bootstrap(10, executor=forking)


@pytest.mark.slow
def test_a_pool_of_spawned_processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_local_draws(own_mean(), 100, pool)


@pytest.mark.slow
class TestDask:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        distributed = pytest.importorskip("distributed")
        options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
        # The scheduler serves HTTP even with no dashboard, so give it any free port.
        options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
        with (
            distributed.LocalCluster(host="127.0.0.1", processes=True, **options) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client

    @pytest.mark.parametrize("resample", [None, "subjects"])
    def test_a_selection_model(self, client, trial, resample):
        assert_local_draws(effect(selection(trial)), 600, client.get_executor(), resample=resample)

    def test_data_is_sent_about_once_for_each_worker(self, client):
        assert_local_draws(own_mean(), 8000, watched := Watched(client.get_executor()))
        assert len(watched.sizes) > 50
        assert 1 <= sum(size > 8 * 20_000 for size in watched.sizes) <= 4

    def test_calibration_and_coverage(self, client):
        contrast, executor = js.two_binomial((1, 9), (20, 20)), client.get_executor()
        remote, local = (
            limits(contrast.profile(cutoff="bootstrap", seed=1, executor=each))
            for each in (executor, None)
        )
        assert_allclose(remote, local, rtol=1e-12, equal_nan=False)
        pd.testing.assert_frame_equal(
            contrast.coverage(16, seed=1, executor=executor), contrast.coverage(16, seed=1)
        )

    def test_a_worker_is_killed_midway(self, client):
        workers = list(client.run(os.getpid).values())

        def kill_one(number):
            if number == 30:
                os.kill(workers.pop(), signal.SIGKILL)

        watched = Watched(client.get_executor(), kill_one)
        assert_local_draws(own_mean(centre=2.0), 8000, watched)
        assert sum(size > 8 * 20_000 for size in watched.sizes) <= 6
        assert len(workers) == 1
