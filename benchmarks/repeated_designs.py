"""Trials with repeated outcomes, for the study of coverage in `validity`.

`coverage` simulates a mixed model with each subject's visits held fixed. So this module has a study
of its own too, in which every trial is new and those who are doing badly drop out.

    python -m benchmarks.repeated_designs [--trials N]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxsel as js

VISITS = 4
EFFECT = 0.75  # at the last visit
FORMULA = "y ~ C(visit) * arm + base"
COLUMNS = {"subject": "patient", "visit": "visit"}


def long_trial(per_arm: int, seed: int = 0, delta: float = 0.0) -> pd.DataFrame:
    """Variances grow with the visits, and about a quarter of the subjects have left by the last."""
    rng, step = np.random.default_rng([per_arm, seed]), np.arange(VISITS)
    arm, base = np.arange(2 * per_arm) % 2, rng.normal(size=2 * per_arm)
    noise = rng.multivariate_normal(0 * step, 0.6 ** np.abs(step[:, None] - step), len(arm))
    y = 0.5 * base[:, None] + EFFECT * np.outer(arm, step / step[-1]) + noise * (1 + 0.15 * step)
    stays = rng.random(y[:, 1:].shape) < expit(2.6 - 0.6 * y[:, :-1] + delta * y[:, 1:])
    y[:, 1:][~np.logical_and.accumulate(stays, axis=1)] = np.nan
    patient, visit = np.indices(y.shape).reshape(2, -1)
    columns = {"patient": patient, "visit": visit, "arm": arm[patient], "base": base[patient]}
    return pd.DataFrame(columns | {"y": y.ravel()})


def mixed_effect(per_arm: int, seed: int = 0, method: str = "reml") -> js.Contrast:
    return js.mmrm(FORMULA, long_trial(per_arm, seed), method=method, **COLUMNS).compare(
        "arm", 0, 1
    )


def dropout_effect(per_arm: int, seed: int = 0) -> js.Contrast:
    trial = long_trial(per_arm, seed, delta=-0.3)
    return js.diggle_kenward(FORMULA, "~ 1", trial, delta=-0.3, **COLUMNS).compare("arm", 0, 1)


MODELS: dict[str, Callable[[int, int], js.Contrast]] = {
    "`mmrm`, REML": mixed_effect,
    "`mmrm`, ML": partial(mixed_effect, method="ml"),
    "`diggle_kenward`, δ fixed": dropout_effect,
}


def table_row(name: str, per_arm: int, trials: int) -> str:
    """A trial whose model is refused is counted apart: it gives no interval that could mislead."""
    started, covered = time.process_time(), []
    for seed in range(trials):
        try:
            effect = MODELS[name](per_arm, seed)
        except js.DataError:
            continue
        intervals = effect.wald(), effect.profile(), effect.wald(cov="robust")
        covered.append([each.lower <= EFFECT <= each.upper for each in intervals])
    shares = np.mean(covered, axis=0)
    errors = np.sqrt(shares * (1 - shares) / len(covered))
    cells = [f"{name}, {per_arm} an arm"]
    cells += [f"{100 * p:.1f} ± {100 * e:.1f}" for p, e in zip(shares, errors, strict=True)]
    cells += [f"{1 - len(covered) / trials:.1%}", f"{time.process_time() - started:.0f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage when dropout depends on the outcomes.")
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    warnings.simplefilter("ignore", js.FitWarning)
    print("| design | Wald, % | profile, % | sandwich, % | refused | core s |")
    print("|---" * 6 + "|")
    for name in MODELS:
        for per_arm in (15, 100):
            print(table_row(name, per_arm, trials), flush=True)


if __name__ == "__main__":
    main()
