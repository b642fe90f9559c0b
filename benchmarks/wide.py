"""The first and second call of fit, Wald and profile for every family, and some large jobs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import jaxsel as js
from benchmarks.harness import (
    Answer,
    Disagreement,
    Row,
    compared,
    fresh,
    measure,
    profile_answer,
    require_regular_profile,
)
from benchmarks.peer_statsmodels import fit_regression
from benchmarks.workload import (
    OUTCOME,
    RESPONSE,
    family_trial,
    many_covariates,
)

CALLS = 2
# A small analysis takes milliseconds, so one timing of it is too noisy.
SMALL_ROWS, SMALL_CALLS = 1_000, 16
# The length of a weakly identified search varies tenfold between data sets.
WEAK_CALLS = 6
DELTA = -0.2

Analysis = Callable[[pd.DataFrame], Answer]


def timed(
    work: str, analyse: Analysis, frames: list[pd.DataFrame], peer: Analysis | None = None
) -> list[Row]:
    ours = measure(analyse, frames)
    for answer in ours.answers:
        require_regular_profile(answer)
    if peer is None:
        return [Row(work, ours.first, ours.median)]
    return [compared(work, ours, "statsmodels, no profile", measure(peer, frames), target=None)]


def family_frames(family: str, rows: int, delta: float | None = None) -> list[pd.DataFrame]:
    calls = SMALL_CALLS if rows <= SMALL_ROWS else CALLS
    return list(fresh(partial(family_trial, family, delta=delta), rows, calls))


def analyse_glm(family: str, formula: str, frame: pd.DataFrame) -> Answer:
    fit = js.glm(formula, frame, family=family)
    return profile_answer(fit, fit.compare("arm", 0, 1)) | {"coefficient": fit.params["arm"]}


def glm(family: str, rows: int) -> list[Row]:
    ours, peer = partial(analyse_glm, family, OUTCOME), partial(fit_regression, family, OUTCOME)
    return timed(f"glm, {family}, {rows:,} rows", ours, family_frames(family, rows), peer)


def many_parameters(rows: int) -> list[Row]:
    frames = list(fresh(partial(many_covariates, 198), rows, CALLS))
    formula = "y ~ arm + " + " + ".join(frames[0].columns.drop(["arm", "y"]))
    ours, peer = (partial(side, "binomial", formula) for side in (analyse_glm, fit_regression))
    return timed(f"Logistic regression, 200 parameters, {rows:,} rows", ours, frames, peer)


def selection(family: str, rows: int) -> list[Row]:
    def analyse(frame: pd.DataFrame) -> Answer:
        fit = js.selection(OUTCOME, RESPONSE, frame, family=family, delta=DELTA)
        return profile_answer(fit, fit.compare("arm", 0, 1))

    work = f"selection, {family}, δ fixed, {rows:,} rows"
    return timed(work, analyse, family_frames(family, rows, DELTA))


def weak_selection(family: str, rows: int) -> list[Row]:
    """With no instrument the profile is far from Wald's, so it is only checked for its estimate."""

    def analyse(frame: pd.DataFrame) -> Answer:
        effect = js.selection("y ~ arm", "~ arm", frame, family=family).compare("arm", 0, 1)
        interval = effect.profile(cutoff="chi2")
        if not interval.lower <= interval.estimate <= interval.upper:
            raise Disagreement(f"the profile limits are {interval.lower}, {interval.upper}")
        return {"lower": interval.lower, "upper": interval.upper}

    ours = measure(analyse, fresh(partial(family_trial, family, delta=DELTA), rows, WEAK_CALLS))
    work = f"selection, {family}, δ estimated, no instrument, {rows:,} rows"
    return [Row(work, ours.first, ours.median)]


def calibration(trials: int) -> list[Row]:
    def calibrate(seed: int) -> Any:
        events = (trials // 5 + seed, 3 * trials // 5)
        return js.two_binomial(events, (trials, trials)).profile(cutoff="bootstrap", seed=1)

    ours = measure(calibrate, range(CALLS))
    for interval in ours.answers:
        if not -1 < interval.lower < interval.estimate < interval.upper < 1:
            raise Disagreement(f"the calibrated limits are {interval.lower}, {interval.upper}")
    return [Row(f"Calibrated profile, {trials:,} against {trials:,}", ours.first, ours.median)]


def coverage(rows: int) -> list[Row]:
    fits = (js.glm(OUTCOME, frame, family="binomial") for frame in family_frames("binomial", rows))
    ours = measure(lambda fit: fit.compare("arm", 0, 1).coverage(200, seed=1), fits)
    return [Row(f"Coverage study, 200 trials, logistic, {rows:,} rows", ours.first, ours.median)]
