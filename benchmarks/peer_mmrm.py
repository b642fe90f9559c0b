"""Both models of repeated outcomes beside R's mmrm. MMRM_RSCRIPT names an Rscript that has it."""

import os

import numpy as np
import pandas as pd
import statsmodels.api as sm

import jaxsel as js
from benchmarks.harness import (
    Answer,
    Row,
    compared,
    fresh,
    measure,
    measure_r,
    r_has,
    require_close,
    skipped,
    wald_answer,
)
from benchmarks.workload import VISITS_OUTCOME, visits

RSCRIPT = os.environ.get("MMRM_RSCRIPT", "Rscript")
# As a share. mmrm stops at its own default tolerance.
DF_TOLERANCE = 2e-3


def fit_at_random(frame: pd.DataFrame) -> Answer:
    fit = js.diggle_kenward(VISITS_OUTCOME, "~ arm", frame, subject="id", visit="week", delta=0)
    return wald_answer(fit, fit.compare("arm", 0, 1))


def loglik_of_staying(frame: pd.DataFrame) -> float:
    """The factor of the likelihood that mmrm leaves out: a logistic regression for staying."""
    at_risk = frame.assign(previous=frame.groupby("id")["y"].shift()).dropna(subset="previous")
    covariates = np.column_stack([np.ones(len(at_risk)), at_risk[["arm", "previous"]]])
    return sm.Logit(at_risk["y"].notna().to_numpy(float), covariates).fit(disp=False).llf


def longitudinal(subjects: int) -> list[Row]:
    work = f"Longitudinal fit at δ = 0, {subjects:,} subjects, 6 visits"
    frames = list(fresh(visits, subjects, calls=12 if subjects <= 1_000 else 4))
    ours = measure(fit_at_random, frames)
    if not r_has("mmrm", RSCRIPT):
        return [skipped(work, ours, "mmrm")]
    # mmrm's standard error inverts only the block of the means, so it is not compared.
    peer = measure_r("mmrm.R", frames, RSCRIPT)
    for answer, frame in zip(peer.answers, frames, strict=True):
        answer["loglik"] += loglik_of_staying(frame)
    return [compared(work, ours, "mmrm", peer, target=5)]


def kenward_roger(frame: pd.DataFrame) -> Answer:
    fit = js.mmrm(VISITS_OUTCOME, frame, subject="id", visit="week")
    wald = fit.compare("arm", 0, 1).wald()
    return {"loglik": fit.loglik, "estimate": wald.estimate, "se": wald.se, "df": wald.df}


def mixed_model(subjects: int) -> list[Row]:
    work = f"REML fit and Kenward–Roger contrast, {subjects:,} subjects, 6 visits"
    frames = list(fresh(visits, subjects, calls=12 if subjects <= 1_000 else 4))
    ours = measure(kenward_roger, frames)
    if not r_has("mmrm", RSCRIPT):
        return [skipped(work, ours, "mmrm")]
    peer = measure_r("mmrm_reml.R", frames, RSCRIPT)
    for our_answer, answer in zip(ours.answers, peer.answers, strict=True):
        require_close("df", our_answer["df"], df := answer.pop("df"), DF_TOLERANCE * df)
    return [compared(work, ours, "mmrm", peer, target=20 if subjects <= 1_000 else 50)]


def large_dropout() -> list[Row]:
    """It has no peer, so the grid is checked against a fit at one of its points."""

    def effect(frame: pd.DataFrame, delta: object) -> js.Contrast:
        options = {"subject": "id", "visit": "week", "delta": delta, "by": "arm"}
        return js.diggle_kenward(VISITS_OUTCOME, "~ arm", frame, **options).compare("arm", 0, 1)

    frames, shifts = (
        [visits(600, seed, count=10) for seed in range(3)],
        np.linspace(-0.25, 0.25, 11),
    )
    fits = measure(lambda frame: effect(frame, -0.3).wald(), frames)
    at_random = [effect(frame, 0) for frame in frames]
    grids = measure(lambda each: each.sensitivity(shift={0: shifts, 1: shifts}), at_random)
    for frame, grid in zip(frames, grids.answers, strict=True):
        row = grid.iloc[10]
        alone = effect(frame, {0: row["delta[0]"], 1: row["delta[1]"]}).wald()
        require_close("the grid's lower limit", row["lower"], alone.lower, 1e-4 * alone.se)
    work = "Diggle–Kenward, 600 subjects, 10 visits"
    return [
        Row(f"{work}: fit and Wald interval", fits.first, fits.median),
        Row(f"{work}: 11 × 11 grid of shifts", grids.first, grids.median),
    ]
