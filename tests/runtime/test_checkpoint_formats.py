"""Old checkpoints resume, other analyses are told apart, and damage gives no false draw."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import support
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from stored_runs import REPLICATES, RUNS, linear, own_counts, patients, rate

import jaxsel as js
from jaxsel.api.contrasts.digests import data_digests
from jaxsel.inference.simulation import identity
from jaxsel.inference.simulation.bootstrap import Draws
from jaxsel.runtime import checkpoint
from jaxsel.runtime.checkpoint import Checkpoint
from jaxsel.runtime.resume import RECOMPUTED, Match, resume

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

STORED = Path(__file__).parent / "stored"


def copy(name, path):
    return shutil.copy(STORED / f"format_{name}.sqlite", path)


def query(path, statement, *values):
    with closing(sqlite3.connect(path)) as file, file:
        return file.execute(statement, values).fetchall()


def table(path):
    """The stored results, read as the docs describe them."""
    indices, results = map(
        b"".join, zip(*query(path, "SELECT indices, results FROM batches"), strict=True)
    )
    rows = np.frombuffer(results, "<f8").reshape(REPLICATES, -1)
    return rows[np.argsort(np.frombuffer(indices, "<i8"))]


def risks():
    return js.two_binomial((4, 12), (20, 20))


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes_whole_and_extends(name, path, refitted):
    make, options = RUNS[name]
    contrast, old = make(), table(copy(name, path))[:, 0]
    before = path.read_bytes()
    whole = contrast.bootstrap(REPLICATES, checkpoint=path, **options)
    assert_array_equal(whole.draws, np.exp(old) if "trials" in name else old)
    assert path.read_bytes() == before
    # Format 1 cannot tell a draw of exactly zero from damage, so it redoes three for each.
    assert len(refitted) <= RECOMPUTED + 3 * np.sum(old == 0)

    longer = contrast.bootstrap(60, checkpoint=path, **options)
    assert query(path, "PRAGMA user_version") == [(2,)]
    assert_array_equal(longer.draws[:REPLICATES], whole.draws)
    fresh = contrast.bootstrap(60, seed=7, covariates="fixed", **options)
    assert_allclose(longer.draws, fresh.draws, rtol=0, atol=0.01 * fresh.se)
    refitted.clear()
    assert_array_equal(contrast.bootstrap(60, checkpoint=path, **options).draws, longer.draws)
    assert len(refitted) <= RECOMPUTED


@pytest.mark.parametrize("name", ["1_parameters", "2_parameters"])
@pytest.mark.parametrize("keep", [True, False])
def test_a_run_resumes_when_the_model_has_gained_a_parameter(name, keep, path, monkeypatch):
    make, options = RUNS[name]
    old, read = table(copy(name, path)), js.api.calls.regression.regression
    if not keep:
        path.unlink()
        options = {}
        old = make().bootstrap(REPLICATES, seed=7, checkpoint=path).draws[:, None]

    def with_variance(*arguments):
        model = read(*arguments)
        known = model.parameters
        gained = replace(
            known,
            layout=(*known.layout, ("variance", ())),
            bounds=(*known.bounds, (0, np.inf)),
            roles=(*known.roles, "derived"),
            fixed=np.append(known.fixed, False),
            transform=lambda *given: jnp.append(v := known.transform(*given), v[-1] ** 2),
        )
        return replace(model, parameters=gained)

    monkeypatch.setattr(js.api.calls.regression, "regression", with_variance)
    monkeypatch.setattr(identity, "SOFTWARE", "a later release")
    resumed = make().bootstrap(50, checkpoint=path, **options)
    assert_array_equal(resumed.draws[:REPLICATES], old[:, 0])
    if keep:
        assert_array_equal(resumed.parameters.iloc[:REPLICATES, :-1], old[:, 2:])
        assert_allclose(resumed.parameters["variance"], resumed.parameters["sigma"] ** 2, 1e-3)


@pytest.mark.parametrize("format", "12")
def test_another_release_tells_runs_apart_by_their_replicates(format, path, monkeypatch):
    monkeypatch.setattr(identity, "SOFTWARE", "a later release")
    with pytest.raises(js.DataError, match="checkpoint.*simulator"):
        rate(stream=2).bootstrap(10, checkpoint=copy(f"{format}_own", path))
    with pytest.raises(js.DataError, match="checkpoint.*data set"):
        linear(patients()[::-1]).bootstrap(
            10, checkpoint=copy(f"{format}_parameters", path), **RUNS["1_parameters"][1]
        )


def test_a_stored_run_goes_on_with_the_samplers_that_began_it(path):
    contrast, old = own_counts(), table(copy("1_own_counts", path))[:, 0]
    # The second call reads format 2.
    for count in (41, 43):
        draws = contrast.bootstrap(count, checkpoint=path).draws
    assert_array_equal(draws[:REPLICATES], old)
    # The next three draws of the release that wrote it.
    assert_allclose(draws[REPLICATES:], [-0.31809, -0.49156, -0.07078], atol=1e-3)
    path.unlink()
    fresh = contrast.bootstrap(5, seed=7).draws
    assert_array_equal(contrast.bootstrap(5, seed=7, checkpoint=path).draws, fresh)


def test_replicates_that_are_now_undetermined_do_not_refuse_a_run(path, monkeypatch):
    refit = Draws.__call__
    monkeypatch.setattr(
        Draws, "__call__", lambda job, some: np.where(some[:, None] % 2, np.nan, refit(job, some))
    )
    resumed = linear().bootstrap(
        REPLICATES, resample="subjects", checkpoint=copy("1_resampled", path)
    )
    assert_array_equal(resumed.draws, table(path)[:, 0])


def test_the_choice_of_covariates_is_recorded(path):
    options = {"resample": "subjects", "seed": 7, "checkpoint": copy("1_resampled", path)}
    with pytest.raises(js.DataError, match="another choice of covariates"):
        linear().bootstrap(10, covariates="sampled", **options)
    path.unlink()
    linear().bootstrap(10, covariates="fixed", **options)
    with pytest.raises(js.DataError, match="another choice of covariates"):
        linear().bootstrap(10, **options)
    with pytest.raises(js.DataError, match="needs resample"):
        linear().bootstrap(10, covariates="sampled")


def test_resampling_tells_the_fits_own_rows_from_an_equal_frame(path):
    fit, options = js.glm("y ~ arm * age", patients()), {"resample": "subjects", "seed": 1}
    fit.mean().bootstrap(10, checkpoint=path, **options)
    with pytest.raises(js.DataError, match="another contrast"):
        fit.mean(over=patients()).bootstrap(10, checkpoint=path, **options)


def other_counts():
    return [js.two_binomial((0, events), (20, 20), "ratio") for events in (3, 17)]


def other_last_digit():
    data = patients()
    return linear(data), linear(data.assign(y=np.nextafter(data["y"], 9)))


def other_rows_to_average_over():
    data = patients()
    fit = js.glm("y ~ arm * age", data)
    return [fit.compare("arm", 0, 1, over=data.assign(age=data["age"] + k)) for k in (0, 1e-7)]


def other_rate_on_a_boundary():
    data = patients().assign(log_time=np.log(1e7), ward=lambda frame: frame["site"] == 0)
    data["events"] *= ~data["ward"]
    fit = js.glm("events ~ arm + age + ward", data, "poisson", offset="log_time")
    halves = data[data["age"] < 0.5], data[data["age"] > 0.5]
    return [fit.compare("arm", 0, 1, at={"log_time": 0}, over=half) for half in halves]


def other_function_away_from_the_estimate():
    fit = js.glm("y ~ arm * age", patients())
    return [fit.contrast(lambda p, top=top: jnp.minimum(p["arm"], top)) for top in (5.0, 6.0)]


def other_simulator():
    return rate(1), rate(2)


@pytest.mark.parametrize(
    "pair",
    [
        other_counts,
        other_last_digit,
        other_rows_to_average_over,
        other_rate_on_a_boundary,
        other_function_away_from_the_estimate,
        other_simulator,
    ],
)
def test_a_checkpoint_does_not_answer_for_another_analysis(pair, path):
    first, second = pair()
    first.bootstrap(20, seed=1, checkpoint=path)
    with pytest.raises(js.DataError, match="checkpoint .* is from a run with another"):
        second.bootstrap(20, seed=1, checkpoint=path)


@pytest.mark.parametrize("name", ["selection", "heckman", "dropout", "custom", "transformed"])
def test_each_kind_of_model_is_recognised_from_its_columns(name):
    def digests(data):
        if name == "custom":
            row = lambda p: lambda y: -((y - p["mu"]) ** 2)  # noqa: E731
            fit = js.custom(row, "baseline", data, predictors={"mu": "~ arm"})
        elif name == "transformed":
            fit = js.glm("log(baseline) ~ arm", data)
        else:
            fit = getattr(support, name)(data)
        return data_digests(fit._state.sample, fit._state.model)

    data = support.make_visits() if name == "dropout" else support.make_trial()
    column = {"selection": "change", "heckman": "change", "dropout": "score"}.get(name, "baseline")
    first, second = digests(data), digests(data.assign(**{column: np.nextafter(data[column], 99)}))
    assert [key for key in first if first[key] != second[key]] == [f"column {column!r}"]


def test_types_labels_and_unused_columns_do_not_matter(path, refitted):
    data = patients()
    first = linear(data).bootstrap(20, seed=1, checkpoint=path)
    refitted.clear()
    same = data.drop(columns="n").astype({"arm": float}).set_axis(pd.RangeIndex(5, 125))
    assert_array_equal(linear(same).bootstrap(20, checkpoint=path).draws, first.draws)
    assert not refitted


@pytest.mark.parametrize("name", ["1_parameters", "2_parameters"])
@pytest.mark.parametrize("lost", [1, 100, 4096])
def test_a_file_that_was_cut_short_is_refused(name, lost, path):
    os.truncate(copy(name, path), path.stat().st_size - lost)
    with pytest.raises(js.DataError, match="checkpoint .* left as it is"):
        linear().bootstrap(REPLICATES, checkpoint=path, **RUNS[name][1])


def test_zeros_in_format_1_are_computed_again(path):
    old = table(copy("1_resampled", path))
    [(first,)] = query(path, "SELECT results FROM batches WHERE rowid = 1")
    query(path, "UPDATE batches SET results = ? WHERE rowid = 1", first[:-28] + bytes(28))
    resumed = linear().bootstrap(REPLICATES, resample="subjects", checkpoint=path)
    assert_allclose(resumed.draws, old[:, 0], rtol=0, atol=0.01 * resumed.se)


@dataclass(frozen=True)
class Roots:
    """A job that needs no model, and is its own identity."""

    power: float = 0.5
    label, width, batch_size, batch_bytes, bulky_parts = "Roots", 1, 100, 1, ()

    def __call__(self, indices):
        return indices[:, None] ** self.power

    def describe(self, replacing=None):
        return {"analysis": "roots"}

    def match(self, stored, format):
        return Match(None if stored == self.describe() else "description")

    def run(self, path, count=600):
        with closing(Checkpoint(path)) as file:
            return resume(file, self, self, ["root"], count, name=str(self.power))[:, 0]


def test_one_file_holds_several_jobs(path):
    for _ in range(2):
        for power in (0.5, 2.0):
            assert_array_equal(Roots(power).run(path), np.arange(600) ** power)
    assert query(path, "SELECT count(*) FROM batches") == [(12,)]
    with pytest.raises(js.DataError, match="another kind of analysis"):
        risks().bootstrap(10, checkpoint=path)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 999), st.binary(min_size=1, max_size=200))
def test_damage_anywhere_gives_the_right_answer_or_a_refusal(path, place, noise):
    path.unlink(missing_ok=True)
    expected = Roots().run(path)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size * place // 1000)
        file.write(noise)
    try:
        assert_array_equal(Roots().run(path), expected)
    except js.DataError as error:
        assert str(error).startswith("checkpoint")


@pytest.mark.parametrize("name", [None, "1_resampled"])
def test_a_full_disk_is_named_and_loses_nothing(name, path, monkeypatch):
    contrast, options = linear(), {"resample": "subjects", "seed": 7, "checkpoint": path}
    if name:
        copy(name, path)
    first, connect = contrast.bootstrap(REPLICATES, **options), sqlite3.connect

    def without_room(*arguments, **more):
        file = connect(*arguments, **more)
        file.execute("PRAGMA max_page_count = 1")
        return file

    with monkeypatch.context() as patch, pytest.raises(js.DataError, match="run.sqlite.*space"):
        patch.setattr(sqlite3, "connect", without_room)
        contrast.bootstrap(1500, **options)
    with closing(Checkpoint(path)) as file:
        kept = {
            i: x
            for at, _, rows in file.stored("", ["only"])
            for i, x in zip(at, rows[:, 0], strict=True)
        }
    assert_array_equal([kept[index] for index in range(REPLICATES)], first.draws)


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_lock_is_named(lock, path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_LOCK_SECONDS", 0.01)
    Roots().run(path, 100)
    before = path.read_bytes()
    with closing(sqlite3.connect(path)) as other:
        other.execute(f"BEGIN {lock}")
        with pytest.raises(js.DataError, match="run.sqlite.*holds its lock"):
            Roots().run(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("seed", [1, 2])
def test_two_runs_that_create_one_file_share_it_or_are_refused(seed, path, monkeypatch):
    begin, rival = Checkpoint.begin, []

    def overtaken(file, description):
        monkeypatch.setattr(Checkpoint, "begin", begin)
        rival.append(risks().bootstrap(20, seed=1, checkpoint=path))
        begin(file, description)

    monkeypatch.setattr(Checkpoint, "begin", overtaken)
    if seed == 1:
        assert_array_equal(
            risks().bootstrap(30, seed=1, checkpoint=path).draws[:20], rival[0].draws
        )
    else:
        with pytest.raises(js.DataError, match="run.sqlite.*another seed"):
            risks().bootstrap(30, seed=seed, checkpoint=path)
    [(description,)] = query(path, "SELECT description FROM run")
    assert json.loads(description)["seed"] == 1
