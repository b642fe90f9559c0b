"""Jump to reference with the jackknife, and a grid of shifts after it, beside one fit of R's mmrm.

rbmi refits mmrm once for each subject. Its whole analysis of 172 subjects takes as long as 160
fits, so 100 times its speed is the time of 1.6. MMRM_RSCRIPT names an Rscript that has mmrm.
"""

import os
from typing import Any

import numpy as np
import pandas as pd

import jaxsel as js
from benchmarks.harness import (
    Row,
    compared,
    fresh,
    measure,
    measure_r,
    r_has,
    require_close,
    skipped,
)
from benchmarks.workload import visits

FORMULA = "y ~ C(week) * (arm + base)"
FITS_ALLOWED = 1.6
SHIFTS = np.linspace(-1, 1, 21)
# The grid repeats the analysis's own arithmetic at no shift.
ROUNDING = 1e-9


def four_visits(subjects: int, seed: int) -> pd.DataFrame:
    return visits(subjects, seed).query("week < 4")


def effect_under(fit: Any, strategy: str) -> Any:
    return fit.impute(strategy, arm="arm", reference=0).compare(0, 1, adjust="~ base")


def analyse(frame: pd.DataFrame) -> tuple[Any, Any, js.Interval]:
    fit = js.mmrm(FORMULA, frame, subject="id", visit="week")
    effect = effect_under(fit, "jump_to_reference")
    return fit, effect, effect.wald()


def imputation(subjects: int) -> list[Row]:
    frames = list(fresh(four_visits, subjects, calls=12 if subjects <= 1_000 else 4))
    ours = measure(analyse, frames)
    fits, effects, intervals = zip(*ours.answers, strict=True)
    grids = measure(lambda effect: effect.sensitivity({0: SHIFTS, 1: SHIFTS}), effects)
    for grid, interval in zip(grids.answers, intervals, strict=True):
        unshifted = grid.iloc[len(grid) // 2]
        require_close("the unshifted limit", unshifted["upper"], interval.upper, ROUNDING)
    after = Row(
        "A 21 × 21 grid of shifts after that",
        grids.first,
        grids.median,
        "that analysis",
        ours.median,
        1,
    )

    work = f"Fit, jump to reference and the jackknife, {subjects:,} subjects, 4 visits"
    rscript = os.environ.get("MMRM_RSCRIPT", "Rscript")
    if not r_has("mmrm", rscript):
        return [skipped(work, ours, "mmrm"), after]
    # mmrm does not impute. But under missing at random, this analysis has mmrm's own estimate.
    at_random = [effect_under(fit, "missing_at_random").wald() for fit in fits]
    ours.answers = [{"estimate": each.estimate, "se": each.se} for each in at_random]
    peer = measure_r("imputation.R", frames, rscript)
    return [compared(work, ours, "one fit of mmrm", peer, target=1 / FITS_ALLOWED), after]
