"""The selection model beside the same likelihood in TMB."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

import jaxsel as js
from benchmarks.harness import (
    TOLERANCE_IN_STANDARD_ERRORS,
    Answer,
    Disagreement,
    Row,
    Timing,
    compared,
    fresh,
    measure,
    measure_r,
    profile_answer,
    r_has,
    require_agreement,
    require_close,
    run_r,
    skipped,
    wald_answer,
)
from benchmarks.workload import OUTCOME, RESPONSE, trial

ROWS = 1_000
REPLICATES = 10_000


def fit_and_effect(frame: pd.DataFrame) -> tuple[Any, Any]:
    fit = js.selection(OUTCOME, RESPONSE, frame)
    return fit, fit.compare("arm", 0, 1)


def analyse(frame: pd.DataFrame) -> Answer:
    return profile_answer(*fit_and_effect(frame))


def analysis() -> list[Row]:
    work, calls = "Selection fit, Wald and profile from a frame, 1,000 rows", 8
    ours = measure(analyse, fresh(trial, ROWS, calls))
    if not r_has("TMB"):
        return [skipped(work, ours, "TMB")]
    peer = measure_r("tmb_analysis.R", fresh(trial, ROWS, calls))
    return [compared(work, ours, "TMB, sdreport and tmbprofile", peer, target=20)]


def time_refits(effects: Iterable[Any], replicates: int) -> Timing:
    """A whole bootstrap of each contrast."""
    ours = measure(lambda effect: effect.bootstrap(replicates, seed=1), effects)
    if failed := sum(interval.failed for interval in ours.answers):
        raise Disagreement(f"{failed} refits failed")
    return ours


def beside_refits(
    work: str, ours: Timing, fit: Answer, routes: list[dict[str, str]], target: float
) -> list[Row]:
    """`routes` are what `report_refits` gave in R, on the data of `fit` and our first bootstrap."""
    replicates = len(ours.answers[0].draws)
    accurate = [route for route in routes if float(route["error"]) <= TOLERANCE_IN_STANDARD_ERRORS]
    stock = [route for route in accurate if not route["optimiser"].startswith("whitened")]

    def beside_fastest(candidates: list[dict[str, str]], target: float | None) -> Row:
        route = min(candidates, key=lambda route: float(route["seconds"]))
        their_fit = Timing([], [{name: float(route[name]) for name in fit}])
        note = require_agreement(Timing([], [fit]), their_fit)
        # The two sides draw different replicates, so allow four Monte Carlo errors.
        spread, their_spread = ours.answers[0].se, float(route["spread"])
        tolerance = 4 * spread / (2 * int(route["replicates"])) ** 0.5
        require_close("the bootstrap's standard error", spread, their_spread, tolerance)
        note += f"; spread {spread:.4f} / {their_spread:.4f}; first call is all {replicates:,}"
        name, per_refit = f"TMB, {route['optimiser']}, {route['tape']}", ours.median / replicates
        return Row(work, ours.first, per_refit, name, float(route["seconds"]), target, note)

    # The target is against R's optimisers as they come; a hand-tuned one is shown if it is faster.
    plain, tuned = beside_fastest(stock, target), beside_fastest(accurate, target=None)
    return [plain] if tuned.peer_name == plain.peer_name else [plain, tuned]


def bootstrap() -> list[Row]:
    work = "Bootstrap refit, selection model, 1,000 rows"
    effects = (fit_and_effect(frame)[1] for frame in fresh(trial, ROWS, calls=4))
    ours = time_refits(effects, REPLICATES)
    if not r_has("TMB"):
        return [skipped(work, Timing([ours.first, ours.median / REPLICATES], []), "TMB")]
    frame = trial(ROWS, seed=0)
    fit = wald_answer(*fit_and_effect(frame))
    return beside_refits(work, ours, fit, run_r("tmb_bootstrap.R", [frame]), target=50)
