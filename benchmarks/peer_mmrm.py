"""The dropout model at delta = 0 beside R's mmrm. MMRM_RSCRIPT names an Rscript that has it."""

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
    skipped,
    wald_answer,
)
from benchmarks.workload import VISITS_OUTCOME, visits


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
    frames = list(fresh(visits, subjects, calls=8 if subjects <= 1_000 else 4))
    ours = measure(fit_at_random, frames)
    rscript = os.environ.get("MMRM_RSCRIPT", "Rscript")
    if not r_has("mmrm", rscript):
        return [skipped(work, ours, "mmrm")]
    # mmrm's standard error inverts only the block of the means, so it is not compared.
    peer = measure_r("mmrm.R", frames, rscript)
    for answer, frame in zip(peer.answers, frames, strict=True):
        answer["loglik"] += loglik_of_staying(frame)
    return [compared(work, ours, "mmrm", peer, target=2)]
