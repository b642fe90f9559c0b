"""Users' own models beside the same ones built in."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import ndtr
from scipy import special, stats

import jaxsel as js
from benchmarks.harness import (
    TOLERANCE_OF_LOGLIK,
    Row,
    Timing,
    fresh,
    measure,
    peak_gigabytes,
    require_agreement,
    require_close,
    wald_answer,
)
from benchmarks.peer_tmb import time_refits
from benchmarks.workload import OUTCOME, RESPONSE, design, family_trial, trial

ROWS, REPLICATES, CALLS = 1_000, 2_000, 3
MOST_TIMES_SLOWER = 4
MEAN = OUTCOME.removeprefix("y ")


def _refits(
    work: str, frames: list[pd.DataFrame], own: Callable[..., Any], built_in: Callable[..., Any]
) -> list[Row]:
    timings, answers = [], []
    for fit_to in (own, built_in):
        fits = [(fit, fit.compare("arm", 0, 1)) for fit in map(fit_to, frames)]
        answers.append(Timing([], [wald_answer(*each) for each in fits]))
        timings.append(time_refits((effect for _, effect in fits), REPLICATES))
    note = require_agreement(*answers)
    spread, their_spread = (each.answers[0].se for each in timings)
    # The two draw different replicates, so allow four Monte Carlo errors of the difference.
    require_close("the bootstrap's error", spread, their_spread, 4 * spread / REPLICATES**0.5)
    ours, theirs = (each.median / REPLICATES for each in timings)
    return [Row(work, timings[0].first, ours, "built in", theirs, 1 / MOST_TIMES_SLOWER, note)]


def poisson() -> list[Row]:
    return _refits(
        "Poisson regression, 1,000 rows, js.custom: refit",
        [family_trial("poisson", ROWS, seed) for seed in range(CALLS)],
        lambda frame: js.custom(
            lambda p: dist.Poisson(jnp.exp(p["mu"])), "y", frame, predictors={"mu": MEAN}
        ),
        lambda frame: js.glm(OUTCOME, frame, "poisson"),
    )


def _selected(row: Callable[..., Any], frame: pd.DataFrame, **init: float) -> Any:
    predictors, init = {"mu": MEAN, "stay": RESPONSE}, {"sigma": 1.0, **init}
    return js.custom(
        row, "y", frame, predictors=predictors, init=init, constraints={"sigma": "positive"}
    )


def selection() -> list[Row]:
    def row(p: Any) -> js.Selected:
        return js.Selected(dist.Normal(p["mu"], p["sigma"]), lambda y: p["stay"] + p["delta"] * y)

    return _refits(
        "Normal selection, 1,000 rows, js.Selected: refit",
        list(fresh(trial, ROWS, CALLS)),
        lambda frame: _selected(row, frame, delta=0.0),
        lambda frame: js.selection(OUTCOME, RESPONSE, frame),
    )


def _frank_missing(xp: Any, u: Any, v: Any, theta: Any) -> Any:
    """P(V ≤ v given U = u) in Frank's copula."""
    first, second = xp.expm1(-theta * u), xp.expm1(-theta * v)
    return (1 + first) * second / (xp.expm1(-theta) + first * second)


def frank() -> list[Row]:
    def row(p: Any) -> js.Selected:
        outcome, v = dist.Normal(p["mu"], p["sigma"]), ndtr(-p["stay"])
        return js.Selected(
            outcome, probability=lambda y: 1 - _frank_missing(jnp, outcome.cdf(y), v, p["theta"])
        )

    frames = list(fresh(trial, ROWS, CALLS))
    ours = measure(lambda frame: _selected(row, frame, theta=1.0), frames)
    for fit, frame in zip(ours.answers, frames, strict=True):
        # A copula's margins are known, so the chance of being missing needs no integral.
        values, y = fit.params, frame["y"].to_numpy()
        law = stats.norm(design(frame, MEAN) @ values.filter(like="mu:"), values["sigma"])
        v = special.ndtr(-design(frame, RESPONSE) @ values.filter(like="stay:"))
        seen = law.logpdf(y) + np.log1p(-_frank_missing(np, law.cdf(y), v, values["theta"]))
        exact = np.where(np.isnan(y), np.log(v), seen).sum()
        require_close("loglik", fit.loglik, exact, TOLERANCE_OF_LOGLIK)
    note = f"loglik {fit.loglik:.4f} / {exact:.4f} in closed form"
    return [Row("Frank copula, 1,000 rows, js.Selected: fit", ours.first, ours.median, note=note)]


def new_sizes() -> list[Row]:
    def loglik(p: Any, y: Any) -> Any:
        return y * p["log_mean"] - jnp.exp(p["log_mean"])

    def fit(y: np.ndarray) -> None:
        found = js.fit(loglik, {"log_mean": 0.0}, y).params["log_mean"]
        require_close("the log of the mean", found, np.log(y.mean()), 1e-6)

    rng, halves, peaks = np.random.default_rng(0), [], []
    for sizes in np.split(np.arange(100, 2100), 2):
        halves.append(measure(fit, (rng.poisson(3, size) for size in sizes)))
        peaks.append(1000 * peak_gigabytes())
    note = f"peak memory {peaks[0]:.0f} MB after 1,000 sizes, and {peaks[1]:.0f} MB after 2,000"
    return [Row("js.fit, each time on a new size", halves[0].first, halves[1].median, note=note)]
