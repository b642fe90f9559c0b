"""jaxsel against itself: more rows, more replicates, more cores, and a grid of slopes."""

import os
from typing import Any

import numpy as np
import pandas as pd

import jaxsel as js
from benchmarks.harness import (
    Disagreement,
    Row,
    fresh,
    measure,
    peak_gigabytes,
    require_close,
    require_regular_profile,
)
from benchmarks.peer_tmb import analyse, fit_and_effect
from benchmarks.workload import OUTCOME, RESPONSE, TRUE_EFFECT, trial

MEMORY_TARGET_GIGABYTES = 2


def memory_note() -> str:
    peak = peak_gigabytes()
    verdict = "met" if peak < MEMORY_TARGET_GIGABYTES else "**missed**"
    return f"peak {peak:.2f} GB with the data (under {MEMORY_TARGET_GIGABYTES}: {verdict})"


def growth() -> list[Row]:
    small, large = (measure(analyse, fresh(trial, rows, calls=3)) for rows in (100_000, 1_000_000))
    for answer in small.answers + large.answers:
        require_close("the effect", answer["estimate"], TRUE_EFFECT, 5 * answer["se"])
        require_regular_profile(answer)
    work, peer = "Fit and profile, 1,000,000 rows", "jaxsel, 100,000 rows"
    return [Row(work, large.first, large.median, peer, small.median, 1 / 12, memory_note())]


def throughput(replicates: int, rows: int, calls: int) -> list[Row]:
    effects = [fit_and_effect(frame)[1] for frame in fresh(trial, rows, calls)]
    ours = measure(lambda effect: effect.bootstrap(replicates, seed=1), effects)
    for effect, interval in zip(effects, ours.answers, strict=True):
        if interval.failed > replicates / 1_000:
            raise Disagreement(f"{interval.failed} refits failed")
        se = effect.wald().se
        tolerance = se * (0.1 + 4 / (2 * replicates) ** 0.5)  # Wald's own error, and Monte Carlo's
        require_close("the bootstrap's standard error", interval.se, se, tolerance)
    cores = len(os.sched_getaffinity(0))
    work = f"{replicates:,} replicates of {rows:,} rows, {cores} core{'s' * (cores > 1)}"
    note = f"{replicates / ours.median:,.1f} refits a second; {memory_note()}"
    return [Row(work, ours.first, ours.median, note=note)]


def effect_at_slopes(frame: pd.DataFrame, control: float = 0, treated: float = 0) -> Any:
    fit = js.selection(OUTCOME, RESPONSE, frame, by="arm", delta={0: control, 1: treated})
    return fit.compare("arm", 0, 1)


def sensitivity() -> list[Row]:
    frames, grid = list(fresh(trial, 1_000, calls=4)), np.linspace(-1, 1, 21)
    ours = measure(
        lambda effect: effect.sensitivity({0: grid, 1: grid}), map(effect_at_slopes, frames)
    )
    peer = measure(lambda effect: effect.bootstrap(2_000, seed=1), map(effect_at_slopes, frames))
    for frame, table in zip(frames, ours.answers, strict=True):
        require_close("the number of rows", len(table), len(grid) ** 2, 0)
        for _, point in table.iloc[::110].iterrows():
            alone = effect_at_slopes(frame, point["delta[0]"], point["delta[1]"]).wald()
            for name in ("estimate", "se"):
                require_close(name, point[name], getattr(alone, name), 1e-3 * alone.se)
    work = "Sensitivity grid, 21 × 21, 1,000 rows"
    return [Row(work, ours.first, ours.median, "jaxsel, 2,000 refits", peer.median, target=1)]
