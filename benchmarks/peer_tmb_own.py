"""Users' own models beside the same likelihoods in TMB."""

import os
import pickle
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import jaxsel as js
from benchmarks.harness import (
    Answer,
    Row,
    Timing,
    compared,
    measure,
    measure_r,
    profile_answer,
    r_has,
    run_r,
    scratch,
    skipped,
    wald_answer,
)
from benchmarks.own_models import MODELS, ROUTES
from benchmarks.peer_tmb import beside_refits, time_refits

CALLS = 6
REPLICATES = 512
# Each of these refits climbs to every maximum of the fit.
SEARCHED_REPLICATES = 64


def _in_tmb(model: str, run: Callable[..., Any], script: str, calls: int) -> Any:
    """Once in a run, for all routes."""
    path = scratch() / f"{model}-{script}.pickle"
    if not path.exists():
        os.environ["BENCHMARK_MODEL"] = model
        path.write_bytes(pickle.dumps(run(script, map(MODELS[model].data, range(calls)))))
    return pickle.loads(path.read_bytes())


def _rows(model: str, title: str, fit: Callable[[pd.DataFrame], Any], replicates: int) -> list[Row]:
    frames, has_tmb = [MODELS[model].data(seed) for seed in range(CALLS)], r_has("TMB")

    def analyse(answer: Callable[[Any, Any], Answer], frame: pd.DataFrame) -> Answer:
        found, slope = fit(frame)
        return answer(found, found.contrast(slope))

    def beside(work: str, answer: Any, script: str, calls: int) -> Row:
        ours = measure(partial(analyse, answer), frames[:calls])
        if not has_tmb:
            return skipped(f"{title}: {work}", ours, "TMB")
        peer = _in_tmb(model, measure_r, script, calls)
        return compared(f"{title}: {work}", ours, "TMB, one start", peer, target=2)

    rows = [beside("fit and Wald", wald_answer, "tmb_own_fit.R", CALLS)]
    if model == "bivariate_probit":
        rows.append(beside("fit and profile", profile_answer, "tmb_own_profile.R", 3))
    effects = (found.contrast(slope) for found, slope in map(fit, frames[:3]))
    ours, work = time_refits(effects, replicates), f"{title}: refit"
    if not has_tmb:
        return [*rows, skipped(work, Timing([ours.first, ours.median / replicates], []), "TMB")]
    routes = _in_tmb(model, run_r, "tmb_own_bootstrap.R", 1)
    return rows + beside_refits(work, ours, analyse(wald_answer, frames[0]), routes, target=10)[:1]


def beside_tmb(model: str, route: str) -> list[Row]:
    name, method = ROUTES[route]
    title, fit = f"{MODELS[model].title}, {name}", partial(method, MODELS[model])
    if model != "zero_inflated":
        return _rows(model, title, fit, REPLICATES)
    # This likelihood has other maxima, which TMB does not look for and the default search finds.
    warnings.simplefilter("ignore", js.FitWarning)
    rows = _rows(model, title, fit, SEARCHED_REPLICATES)
    return rows + _rows(model, f"{title}, starts=False", partial(fit, starts=False), REPLICATES)
