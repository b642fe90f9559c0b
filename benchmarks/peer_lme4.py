"""Random effects beside R's lme4 and glmmTMB, and how their cost grows with the groups.

lme4 with 25 nodes and glmmTMB's Laplace approximation are less accurate than jaxsel. So lme4 is
checked on trials with a moderate variance, where it is right, and glmmTMB only roughly.

The toenail trial is in no Python package. TOENAIL_CSV may name a file of it, with the columns
patient, treatment, month and severe.
"""

import os
import tracemalloc

import jax
import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, roots_hermitenorm

import jaxsel as js
from benchmarks.harness import (
    Answer,
    Row,
    Timing,
    compared,
    fresh,
    measure,
    measure_r,
    r_has,
    require_close,
    skipped,
)

VISITS = np.array([0, 1, 2, 3, 6, 9, 12])
LOGISTIC = "y ~ arm * month + (1 | id)"
NORMAL = "y ~ arm * month + (1 + month | id)"
# In standard errors. On the toenail trial Laplace moves the interaction by a tenth of one.
LAPLACE_TOLERANCE = 0.3
REPLICATES = 200


def _trial(groups: int, rng: np.random.Generator) -> pd.DataFrame:
    """A tenth of the visits are missed, so the groups differ in size."""
    subject, month = np.repeat(np.arange(groups), len(VISITS)), np.tile(VISITS, groups)
    frame = pd.DataFrame({"id": subject, "arm": subject % 2, "month": month})
    return frame[(month == 0) | (rng.random(len(frame)) < 0.9)].reset_index(drop=True)


def binary_visits(groups: int, seed: int) -> pd.DataFrame:
    frame = _trial(groups, rng := np.random.default_rng(seed))
    eta = 2 * rng.normal(size=groups)[frame["id"]] - (0.2 + 0.1 * frame["arm"]) * frame["month"]
    return frame.assign(y=1 * (rng.random(len(frame)) < expit(eta)))


def normal_visits(groups: int, seed: int) -> pd.DataFrame:
    frame = _trial(groups, rng := np.random.default_rng(seed))
    level, slope = rng.normal(size=(2, groups))[:, frame["id"]]
    mean = level + (0.15 * slope + 0.05 * level + 0.1 * frame["arm"]) * frame["month"]
    return frame.assign(y=mean + rng.normal(size=len(frame)))


def toenail() -> pd.DataFrame:
    """The trial itself if TOENAIL_CSV names it; otherwise one of its size, drawn from its fit."""
    if path := os.environ.get("TOENAIL_CSV"):
        trial = pd.read_csv(path).rename(columns={"patient": "id", "severe": "y"})
        return trial.assign(arm=1 * (trial["treatment"] == "terbinafine"))
    frame = _trial(294, rng := np.random.default_rng(0))
    level = -1.6 - 0.16 * frame["arm"] + 4 * rng.normal(size=294)[frame["id"]]
    eta = level - (0.39 + 0.14 * frame["arm"]) * frame["month"]
    return frame.assign(y=1 * (rng.random(len(frame)) < expit(eta)))


def _answer(fit: js.Fit) -> Answer:
    return {"loglik": fit.loglik, "estimate": fit.params["arm:month"], "se": fit.se["arm:month"]}


def _logistic(frame: pd.DataFrame) -> js.Fit:
    return js.glm(LOGISTIC, frame, "binomial")


def _plain_error(frame: pd.DataFrame) -> float:
    """The interaction's standard error at our estimate, by 150 fixed nodes and differences."""
    from statsmodels.tools.numdiff import approx_hess3

    nodes, weights = roots_hermitenorm(150)
    arm, month, sign = frame["arm"], frame["month"], 2 * frame[["y"]].to_numpy() - 1
    design, firsts = np.c_[arm**0, arm, month, arm * month], np.unique(frame["id"], True)[1]

    def loglik(params: np.ndarray) -> float:
        rows = log_expit(sign * ((design @ params[:4])[:, None] + params[4] * nodes))
        return float(np.log(np.exp(np.add.reduceat(rows, firsts)) @ weights).sum())

    information = -approx_hess3(_logistic(frame).params.to_numpy(), loglik, 1e-3)
    return float(np.linalg.inv(information)[3, 3] ** 0.5)


def _beside_laplace(
    work: str, ours: Timing, script: str, frames: list[pd.DataFrame], target: float, per: int = 1
) -> Row:
    """`per` is the number of our refits in one call."""
    if not r_has("glmmTMB"):
        return skipped(work, ours, "glmmTMB")
    peer, own = measure_r(script, frames), ours.answers[0]
    for name, value in peer.answers[0].items():
        require_close(name, own[name], value, LAPLACE_TOLERANCE * own["se"])
    note = "; ".join(f"{name} {own[name]:.4f} / {v:.4f}" for name, v in peer.answers[0].items())
    return Row(work, ours.first, ours.median / per, "glmmTMB", peer.median, target, note)


def logistic(groups: int) -> list[Row]:
    work = f"Logistic random intercept, {groups:,} subjects, 7 visits"
    frames = list(fresh(binary_visits, groups, calls=6 if groups <= 1_000 else 3))
    ours = measure(lambda frame: _answer(_logistic(frame)), frames)
    laplace = _beside_laplace(work, ours, "glmmtmb_fit.R", frames, target=2)
    if not r_has("lme4"):
        return [skipped(work, ours, "lme4"), laplace]
    peer = measure_r("glmer.R", frames)
    # lme4's errors come from differences of a rough deviance, and can be 1% out in a large trial.
    for answer, frame in zip(peer.answers, frames, strict=True):
        answer["se"] = _plain_error(frame)
    return [compared(work, ours, "lme4, 25 nodes", peer, 20), laplace]


def normal(groups: int) -> list[Row]:
    work = f"Normal random intercept and slope, {groups:,} subjects, 7 visits"
    frames = list(fresh(normal_visits, groups, calls=12 if groups <= 1_000 else 4))
    ours = measure(lambda frame: _answer(js.glm(NORMAL, frame)), frames)
    if not r_has("lme4"):
        return [skipped(work, ours, "lme4")]
    return [compared(work, ours, "lmer", measure_r("lmer.R", frames), target=2)]


def toenail_intervals() -> list[Row]:
    """Each call has a fit of its own, which is not timed."""
    frames = [toenail()] * 4

    def profile(fit: js.Fit) -> Answer:
        limits = fit.contrast("arm:month").profile(cutoff="chi2")
        return _answer(fit) | {"lower": limits.lower, "upper": limits.upper}

    def bootstrap(fit: js.Fit) -> Answer:
        spread = fit.contrast("arm:month").bootstrap(REPLICATES, seed=1).se
        require_close("the bootstrap's error", spread / fit.se["arm:month"], 1.0, 0.25)
        return _answer(fit)

    profiles, refits = (measure(call, map(_logistic, frames)) for call in (profile, bootstrap))
    return [
        _beside_laplace(
            "Logistic, 294 subjects, sd 4: profile interval",
            profiles,
            "glmmtmb_profile.R",
            frames,
            20,
        ),
        _beside_laplace(
            "Logistic, 294 subjects, sd 4: one bootstrap refit",
            refits,
            "glmmtmb_refit.R",
            frames * 3,
            20,
            REPLICATES,
        ),
    ]


def _bytes(frame: pd.DataFrame) -> int:
    """The peak of the host's arrays during a fit, and those that it leaves on the device."""
    before = sum(each.nbytes for each in jax.live_arrays())
    tracemalloc.start()
    fit = _logistic(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.nobs
    return peak + sum(each.nbytes for each in jax.live_arrays()) - before


def growth() -> list[Row]:
    """Ten times the groups may take twelve times the time and memory."""
    rows, last = [], None
    for groups in (300, 3_000, 30_000):
        frames = list(fresh(binary_visits, groups, calls=4))
        ours, memory = measure(lambda frame: _answer(_logistic(frame)), frames), _bytes(frames[0])
        require_close("the estimate", ours.answers[0]["estimate"], -0.1, 4 * ours.answers[0]["se"])
        note = f"{memory / 1e6:.1f} MB"
        if last is not None:
            note += f"; {ours.median / last[0]:.1f}× the time, {memory / last[1]:.1f}× the memory"
        work, last = f"Logistic random intercept, {groups:,} subjects", (ours.median, memory)
        rows.append(Row(work, ours.first, ours.median, note=note))
    return rows
