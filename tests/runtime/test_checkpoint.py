"""Checkpoints resume, extend, and refuse what is not theirs."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import normal_mean

import jaxsel as js
from jaxsel.runtime.checkpoint import Checkpoint
from jaxsel.runtime.resume import RECOMPUTED

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

# Written by `risks().bootstrap(200, seed=7, checkpoint=...)`. Never write it again.
SAMPLE = Path(__file__).parent / "checkpoint_format_1.sqlite"


def risks(events=(4, 12), scale="difference"):
    return js.two_binomial(events, (20, 20), scale)


def stored(path):
    with closing(Checkpoint(path)) as checkpoint:
        return {int(index) for batch in checkpoint.stored("") for index in batch.indices}


def assert_resumes(path, refitted, count):
    finished = stored(path)
    assert 0 < len(finished) < count
    refitted.clear()
    resumed = risks().bootstrap(count, checkpoint=path)
    assert sorted(refitted) == sorted(set(range(count)) - finished)
    assert_allclose(resumed.draws, risks().bootstrap(count, seed=7).draws, 0, 1e-12, False)


def test_a_run_is_extended_and_cut_short(path, refitted):
    first = risks().bootstrap(100, seed=7, checkpoint=path)
    assert_resumes(path, refitted, 300)
    refitted.clear()
    assert_array_equal(risks().bootstrap(50, 0.9, checkpoint=path).draws, first.draws[:50])
    assert not refitted


def test_a_run_resumes_after_an_interrupt(path, refitted, monkeypatch):
    add = Checkpoint.add

    def interrupt(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "add", interrupt)
        risks().bootstrap(3000, seed=7, checkpoint=path)
    assert_resumes(path, refitted, 3000)


@pytest.mark.slow
def test_a_run_resumes_after_a_kill_in_the_middle_of_a_write(path, refitted):
    script = """
import sys, time, jaxsel as js
from jaxsel.runtime.checkpoint import Checkpoint
add = Checkpoint.add
def stall(self, job, batch):
    add(self, job, batch)
    self._file.execute("BEGIN")
    # Too large for SQLite's cache, so that it reaches the file before it is committed.
    self._file.execute("INSERT INTO batches (indices) VALUES (zeroblob(8000000))")
    print("writing", flush=True)
    time.sleep(60)
Checkpoint.add = stall
js.two_binomial((4, 12), (20, 20)).bootstrap(3000, seed=7, checkpoint=sys.argv[1])
"""
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as child:
        line = child.stdout.readline()
        child.kill()
    assert line.strip() == b"writing"
    assert_resumes(path, refitted, 3000)


def test_the_stored_sample_opens_whole(path, refitted):
    interval = risks().bootstrap(200, checkpoint=shutil.copy(SAMPLE, path))
    assert len(refitted) <= RECOMPUTED
    assert path.read_bytes() == SAMPLE.read_bytes()
    assert (interval.seed, interval.failed) == (7, 0)
    # An extension must continue the same stream of data sets.
    assert_allclose(interval.draws, risks().bootstrap(200, seed=7).draws, atol=1e-3)


@pytest.mark.parametrize(
    ("contrast", "options", "cause"),
    [
        ({"events": (4, 13)}, {}, "data set"),
        ({"events": (12, 4)}, {}, "data set"),
        ({"scale": "ratio"}, {}, "contrast"),
        ({}, {"seed": 8}, "seed"),
        ({}, {"resample": "subjects"}, "resampling"),
        ({}, {"kind": "studentised"}, "kind"),
        ({}, {"parameters": True}, "parameters"),
    ],
    ids=str,
)
def test_another_run_is_refused(path, contrast, options, cause):
    with pytest.raises(js.DataError, match=f"another .*{cause}"):
        risks(**contrast).bootstrap(300, checkpoint=shutil.copy(SAMPLE, path), **options)
    assert path.read_bytes() == SAMPLE.read_bytes()


def test_another_link_is_refused(path):
    data = pd.DataFrame({"arm": [0, 1], "events": [4, 12], "n": 20})
    logit, probit = (
        js.glm("events ~ arm", data, "binomial", link, trials="n").compare("arm", 0, 1)
        for link in ("logit", "probit")
    )
    logit.bootstrap(10, seed=1, checkpoint=path)
    with pytest.raises(js.DataError, match="another model"):
        probit.bootstrap(10, seed=1, checkpoint=path)


def test_contrasts_of_a_fit_on_a_boundary_are_told_apart(path):
    data = pd.DataFrame({"arm": [0, 1], "events": [4, 20], "n": 20})
    fit = js.glm("events ~ arm", data, "binomial", trials="n")
    for count in (10, 20):
        fit.contrast(lambda p: p["Intercept"]).bootstrap(count, seed=1, checkpoint=path)
    with pytest.raises(js.DataError, match="another contrast"):
        fit.contrast(lambda p: 2 * p["Intercept"]).bootstrap(10, seed=1, checkpoint=path)


def own_mean(spread=1.0):
    def simulate(key, params, y):
        return params["mu"] + spread * jax.random.normal(key, y.shape)

    return js.fit(normal_mean, {"mu": 0.0}, np.arange(6.0), simulate=simulate).contrast("mu")


def test_another_simulator_is_refused(path):
    for count in (10, 20):
        own_mean().bootstrap(count, seed=1, checkpoint=path)
    with pytest.raises(js.DataError, match="another simulator"):
        own_mean(2.0).bootstrap(10, seed=1, checkpoint=path)


def test_other_clusters_are_refused(path):
    own_mean().bootstrap(10, seed=1, cluster=[0, 0, 1, 1, 2, 2], checkpoint=path)
    with pytest.raises(js.DataError, match="another resampling"):
        own_mean().bootstrap(10, seed=1, cluster=[0, 1, 2, 0, 1, 2], checkpoint=path)


@pytest.mark.parametrize(
    "damage",
    [b"arm,y\n0,1\n", b"1", SAMPLE.read_bytes()[:5000], "application_id = 0", "user_version = 3"],
    ids=["text", "one byte", "truncated", "another program's", "a newer format"],
)
def test_a_foreign_file_is_left_alone(path, damage):
    if isinstance(damage, bytes):
        path.write_bytes(damage)
    else:
        with closing(sqlite3.connect(shutil.copy(SAMPLE, path))) as file:
            file.execute(f"PRAGMA {damage}")
    before = path.read_bytes()
    with pytest.raises(js.DataError, match="left as it is"):
        risks().bootstrap(10, seed=7, checkpoint=path)
    assert path.read_bytes() == before


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(js.DataError, match="absent.*cannot be opened"):
        risks().bootstrap(10, checkpoint=tmp_path / "absent" / "run.sqlite")
