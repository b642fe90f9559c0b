"""Calibrations and coverage studies resume from checkpoints, and refuse what is not theirs."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support import normal_mean

import jaxsel as js
from jaxsel.inference.simulation import identity
from jaxsel.inference.simulation.statistics import Statistics
from jaxsel.inference.studies.trials import Trials
from jaxsel.runtime.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

Y = [1.2, 0.4, 2.9, 1.7, 0.8, 2.2]
STUDY = {"methods": ["wald", "profile"], "seed": 3}
CALIBRATION = {"cutoff": "bootstrap", "replicates": 200, "seed": 3}


def mean(y=Y):
    return js.glm("y ~ 1", pd.DataFrame({"y": y})).mean()


def watch(monkeypatch, job):
    """The index of each row that is computed from here on, in batches of 16."""
    seen, compute = [], job.__call__
    monkeypatch.setattr(job, "batch_size", 16)
    monkeypatch.setattr(
        job, "__call__", lambda self, some: seen.extend(some) or compute(self, some)
    )
    return seen


def interrupted(monkeypatch, call, saved):
    add, added = Checkpoint.add, []

    def interrupt(*arguments):
        added.append(add(*arguments))
        if len(added) == saved:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "add", interrupt)
        call()


def test_an_interrupted_study_resumes_to_the_same_table(path, monkeypatch):
    computed = watch(monkeypatch, Trials)
    whole = mean().coverage(64, **STUDY)
    interrupted(monkeypatch, lambda: mean().coverage(64, **STUDY, checkpoint=path), saved=2)
    computed.clear()
    resumed = mean().coverage(64, methods=STUDY["methods"], checkpoint=path)
    assert len(computed) == 32
    assert_frame_equal(resumed, whole, check_exact=True)


def test_a_study_is_extended_and_cut_short(path, monkeypatch):
    first = mean().coverage(20, **STUDY, checkpoint=path)
    computed = watch(monkeypatch, Trials)
    longer = mean().coverage(50, **STUDY, checkpoint=path)
    assert_frame_equal(mean().coverage(20, **STUDY, checkpoint=path), first, check_exact=True)
    assert sorted(computed) == list(range(20, 50))
    assert_frame_equal(longer, mean().coverage(50, **STUDY), rtol=1e-9)


def test_an_interrupted_calibration_resumes_to_the_same_limits(path, monkeypatch):
    computed = watch(monkeypatch, Statistics)
    whole = mean().profile(**CALIBRATION)
    total = len(computed)
    # All 13 batches at the first value, and two at the second.
    interrupted(monkeypatch, lambda: mean().profile(**CALIBRATION, checkpoint=path), saved=15)
    for most in (total - 200 - 8, 0):
        computed.clear()
        resumed = mean().profile(cutoff="bootstrap", replicates=200, checkpoint=path)
        assert len(computed) <= most
        assert resumed.pieces == whole.pieces
        assert_frame_equal(resumed.calibration, whole.calibration, check_exact=True)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 4}, "seed"),
        ({"level": 0.9}, "level"),
        ({"null": 1.0}, "null"),
        ({"params": {"sigma": 3.0}}, "params"),
        ({"methods": "wald"}, "methods"),
        ({"df": np.inf}, "options"),
        ({"cutoff": "chi2"}, "options"),
    ],
    ids=str,
)
def test_another_study_is_refused(path, change, named):
    mean().coverage(4, **STUDY, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(js.DataError, match=f"another .*{named}"):
        mean().coverage(4, **STUDY | change, checkpoint=path)
    assert path.read_bytes() == before


CALLS = {
    "bootstrap": lambda contrast, path: contrast.bootstrap(20, seed=3, checkpoint=path),
    "calibration": lambda contrast, path: contrast.profile(**CALIBRATION, checkpoint=path),
    "coverage": lambda contrast, path: contrast.coverage(20, **STUDY, checkpoint=path),
}


@pytest.mark.parametrize("first", CALLS)
def test_other_data_and_other_kinds_of_analysis_are_refused(path, first):
    CALLS[first](mean(), path)
    with pytest.raises(js.DataError, match="another data set"):
        CALLS[first](mean(Y[::-1]), path)
    for other in CALLS.keys() - {first}:
        with pytest.raises(js.DataError, match="another kind of analysis"):
            CALLS[other](mean(), path)


@pytest.mark.parametrize("call", ["calibration", "coverage"])
def test_a_bootstrap_of_format_1_is_refused_and_kept(path, call):
    sample = Path(__file__).parent / "checkpoint_format_1.sqlite"
    shutil.copy(sample, path)
    with pytest.raises(js.DataError, match="another kind of analysis"):
        CALLS[call](mean(), path)
    assert path.read_bytes() == sample.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("call", ["calibration", "coverage"])
def test_after_an_upgrade_only_the_same_simulator_resumes(path, call, monkeypatch):
    def own(spread):
        def simulate(key, params, y):
            return params["mu"] + spread * jax.random.normal(key, y.shape)

        return js.fit(normal_mean, {"mu": 0.0}, np.array(Y), simulate=simulate).contrast("mu")

    first = CALLS[call](own(1.0), path)
    monkeypatch.setattr(identity, "SOFTWARE", "a later release")
    assert str(CALLS[call](own(1.0), path)) == str(first)
    with pytest.raises(js.DataError, match="come out differently"):
        CALLS[call](own(2.0), path)


def test_a_profile_that_does_not_simulate_takes_no_checkpoint(path):
    with pytest.raises(js.DataError, match='checkpoint needs cutoff="bootstrap"'):
        mean().profile(checkpoint=path)
    assert not path.exists()
