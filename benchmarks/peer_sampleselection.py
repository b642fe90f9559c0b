"""Heckman's model beside R's sampleSelection."""

import pandas as pd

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
)
from benchmarks.workload import OUTCOME, RESPONSE, trial


def fit_heckman(frame: pd.DataFrame) -> Answer:
    fit = js.heckman(OUTCOME, RESPONSE, frame)
    estimate, se = fit.params["outcome:arm"], fit.se["outcome:arm"]
    return {"loglik": float(fit.loglik), "estimate": float(estimate), "se": float(se)}


def heckman(rows: int) -> list[Row]:
    work = f"Heckman fit with standard errors, {rows:,} rows"
    calls = 12 if rows <= 10_000 else 4
    ours = measure(fit_heckman, fresh(trial, rows, calls))
    if not r_has("sampleSelection"):
        return [skipped(work, ours, "sampleSelection")]
    peer = measure_r("sampleselection.R", fresh(trial, rows, calls))
    return [compared(work, ours, "sampleSelection", peer, target=2)]
