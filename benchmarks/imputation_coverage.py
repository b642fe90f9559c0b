"""How often intervals after imputation cover, by strategy and by variance.

    python -m benchmarks.imputation_coverage [--trials N] [--replicates N]

Two arms have four visits, and about 30% drop out, more often after a high outcome. The truth is
the difference at the last visit if outcomes after dropout follow the strategy.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxsel as js

WEEKS = np.arange(4)
EFFECT = np.array([0.2, 0.4, 0.6, 0.8])
COVARIANCE = 0.6 ** abs(WEEKS[:, None] - WEEKS) * np.sqrt(np.outer(1 + WEEKS / 4, 1 + WEEKS / 4))
STRATEGIES = ["missing_at_random", "jump_to_reference", "copy_increments"]
SUBJECTS_FOR_TRUTH = 1_000_000


def outcomes(rng: np.random.Generator, arm: np.ndarray) -> tuple[np.ndarray, ...]:
    """The baseline, the outcomes that there would be without dropout, and which are seen."""
    base = rng.normal(size=len(arm))
    noise = rng.multivariate_normal(np.zeros(len(WEEKS)), COVARIANCE, len(arm))
    y = 0.5 * base[:, None] + arm[:, None] * EFFECT + noise
    stays = rng.random((len(arm), len(WEEKS) - 1)) < expit(2.3 - 0.5 * y[:, :-1])
    return base, y, np.logical_and.accumulate(np.c_[np.ones(len(arm), bool), stays], axis=1)


def trial(rng: np.random.Generator, per_arm: int) -> pd.DataFrame:
    arm = np.repeat([0, 1], per_arm)
    base, y, is_seen = outcomes(rng, arm)
    subject, week = np.indices(y.shape).reshape(2, -1)
    columns = {"id": subject, "week": week, "arm": arm[subject], "base": base[subject]}
    return pd.DataFrame(columns | {"y": np.where(is_seen, y, np.nan).ravel()})


def truths() -> dict[str, float]:
    """With one covariance, a strategy changes only the treated dropouts' mean."""
    *_, is_seen = outcomes(np.random.default_rng(0), np.ones(SUBJECTS_FOR_TRUTH))
    return {
        "missing_at_random": EFFECT[-1],
        "jump_to_reference": EFFECT[-1] * is_seen[:, -1].mean(),
        "copy_increments": EFFECT[is_seen.sum(axis=1) - 1].mean(),
    }


def intervals(data: pd.DataFrame, replicates: int, seed: int) -> list[list[js.Interval]]:
    """By strategy and variance. The slow bootstrap is run only for jump to reference."""
    fit = js.mmrm("y ~ C(week) * (arm + base)", data, subject="id", visit="week")
    table = []
    for strategy in STRATEGIES:
        effect = fit.impute(strategy, arm="arm", reference=0).compare(0, 1, adjust="~ base")
        table.append([effect.wald(), effect.wald(df="residual"), effect.wald(cov="rubin")])
        if replicates and strategy == "jump_to_reference":
            table[-1].append(effect.bootstrap(replicates, seed=seed))
    return table


def coverage(found: tuple[js.Interval, ...], truth: float) -> str:
    covers = [each.lower <= truth <= each.upper for each in found if not np.isnan(each.lower)]
    share = np.mean(covers)
    return f"{100 * share:.1f} ± {100 * np.sqrt(share * (1 - share) / len(covers)):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage of 95% intervals after imputation.")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--replicates", type=int, default=0, help="of a bootstrap, such as 199")
    options, truth = parser.parse_args(), truths()
    warnings.simplefilter("ignore", js.FitWarning)
    headings = ["jackknife, %", 'jackknife, `df="residual"`, %', "Rubin's rules, %"]
    headings += ["bootstrap, %"] if options.replicates else []
    print(f"| design | {' | '.join(headings)} | no jackknife |\n{'|---' * (len(headings) + 2)}|")
    for per_arm in (15, 100):
        rng, results = np.random.default_rng(per_arm), []
        for seed in range(options.trials):
            try:
                results.append(intervals(trial(rng, per_arm), options.replicates, seed))
            except js.DataError:
                continue  # Counted below, with the trials whose jackknife failed.
        for strategy, rows in zip(STRATEGIES, zip(*results, strict=True), strict=True):
            cells = [coverage(column, truth[strategy]) for column in zip(*rows, strict=True)]
            cells += [""] * (len(headings) - len(cells))
            failed = 1 - sum(not np.isnan(row[0].se) for row in rows) / options.trials
            design = f"{strategy.replace('_', ' ').capitalize()}, {per_arm} an arm"
            print(f"| {design} | {' | '.join(cells)} | {failed:.1%} |", flush=True)


if __name__ == "__main__":
    main()
