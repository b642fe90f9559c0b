"""What an analysis compiles. Counting needs no stopwatch."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from support import dropout, effect, heckman, logistic, make_trial, make_visits, selection

import jaxsel as js
from jaxsel.numerics import cache_folder

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@pytest.fixture
def compiled(monkeypatch):
    """Programs that were compiled, or looked for on disk."""
    names, read = [], cache_folder.read
    monkeypatch.setattr(
        cache_folder, "read", lambda path, key: names.append(key) or read(path, key)
    )

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("model", [logistic, selection, heckman, dropout])
def test_a_second_fit_with_a_few_more_rows_compiles_nothing(model, compiled):
    make = make_visits if model is dropout else make_trial
    for size, level in ((300, 0.95), (320, 0.9)):
        compiled.clear()
        contrast = effect(model(make(size, seed=size)))
        contrast.wald(level), contrast.profile(level)
    assert compiled == []


@pytest.mark.parametrize("model", ["glm", "selection"])
def test_another_term_compiles_nothing(model, trial, compiled):
    for terms in ("arm", "arm + baseline", "arm * baseline + site"):
        compiled.clear()
        if model == "glm":
            fit = js.glm(f"responder ~ {terms}", trial, "binomial")
        else:
            fit = js.selection(f"change ~ {terms}", f"~ {terms} + distance", trial, delta=-0.2)
        contrast = effect(fit, scale="ratio")
        contrast.wald(), contrast.wald(cov="robust"), contrast.profile()
        assert terms == "arm" or compiled == []


@pytest.mark.parametrize("resample", [None, "subjects"])
def test_a_bootstrap_of_a_few_more_rows_compiles_nothing(resample, compiled):
    for size in (980, 1070):
        compiled.clear()
        effect(logistic(make_trial(size))).bootstrap(20, seed=1, resample=resample)
    assert compiled == []


def test_replicates_that_need_the_full_search_use_the_fits_own_code(compiled, monkeypatch):
    # Replicates of this many rows are stored in more blocks than the fit's data.
    fit = js.selection("change ~ arm + baseline", "~ arm + distance", make_trial(3000))
    replicates = fit._state.fit.simulator()
    local = replicates.refit(np.arange(3))
    assert replicates.is_local
    compiled.clear()
    monkeypatch.setattr("jaxsel.inference.simulation.replicates.TRUSTED_STEP", -1)
    searched = replicates.refit(np.arange(3))
    assert compiled == [] and searched.decrement.max() < 1e-10
    assert searched.optimum == pytest.approx(local.optimum, abs=1e-3)
    assert len(replicates.draw(np.arange(1)).alone(0, replicates.fit_blocks).weight) == 16


def test_another_slope_contrast_or_seed_compiles_nothing(trial, compiled):
    for delta, column, a, b in ((-0.2, "arm", "control", "drug"), (0.1, "baseline", 18, 22)):
        compiled.clear()
        fit = js.selection("change ~ arm * baseline + site", "~ arm + distance", trial, delta=delta)
        fit.compare(column, a, b).bootstrap(20, seed=len(column))
    assert compiled == []


def test_a_first_analysis_compiles_once_and_a_later_one_traces_nothing(tmp_path):
    program = """
import sys, jax, numpy as np, pandas as pd, jaxsel as js
names = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: names.append(event))
x, w, y = np.random.default_rng(0).normal(size=(3, int(sys.argv[1])))
data = pd.DataFrame({"x": x, "w": w, "y": np.where(w + np.sin(99 * x) > 0, y, np.nan)})
effect = js.selection("y ~ x", "~ w", data).compare("x", 0, 1)
effect.wald(), effect.profile()
late = {"numpyro", "optax", "matplotlib", "scipy.stats", "scipy.optimize"} & set(sys.modules)
print(sum(name.endswith("backend_compile_duration") for name in names), bool(names), sorted(late))
"""
    environment = os.environ | {"JAXSEL_CACHE_DIR": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    for rows, expected in (("500", "1 True []"), ("700", "0 False []")):
        command = [sys.executable, "-c", program, rows]
        output = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert output.stdout.strip() == expected, output.stderr
