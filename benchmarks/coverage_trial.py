"""What a coverage trial with default Wald and profile intervals costs, in bootstrap refits."""

import warnings
from collections.abc import Callable

import pandas as pd

import jaxsel as js
from benchmarks.harness import Row, measure, require_close
from benchmarks.workload import OUTCOME, RESPONSE, trial

MOST_REFITS = 10
TRIALS, REPLICATES, CALLS = 1_000, 4_000, 4
# Four Monte Carlo errors, and a point for the intervals' own.
COVERAGE_TOLERANCE = 0.04

DESIGNS: dict[str, tuple[str, Callable[[], js.Fit]]] = {
    "workload": (
        "selection, δ estimated, 1,000 rows",
        lambda: js.selection(OUTCOME, RESPONSE, trial(1_000)),
    ),
    "small": (
        "selection, δ fixed, t limits, 100 rows",
        lambda: js.selection("y ~ arm + x0", "~ arm", trial(100), delta=0.5),
    ),
    "sparse": (
        "risk difference, modified root, 100 rows",
        lambda: js.glm("event ~ arm + x0", trial(100), "binomial"),
    ),
}


def require_valid(study: pd.DataFrame) -> None:
    for row in study.itertuples():
        require_close(f"the coverage of {row.method}", row.coverage, 0.95, COVERAGE_TOLERANCE)
        require_close(f"the share of failures of {row.method}", row.failures, 0.0, 0.0)


def coverage_trial(design: str) -> list[Row]:
    warnings.simplefilter("ignore", js.FitWarning)
    description, fit = DESIGNS[design]
    effect, methods = fit().compare("arm", 0, 1), ["wald", "profile"]
    trials = measure(lambda seed: effect.coverage(TRIALS, methods=methods, seed=seed), range(CALLS))
    refits = measure(lambda seed: effect.bootstrap(REPLICATES, seed=seed), range(CALLS))
    for study in trials.answers:
        require_valid(study)
    coverage = pd.concat(trials.answers).groupby("method")["coverage"].mean()
    return [
        Row(
            f"Coverage trial, {description}",
            trials.first,
            trials.median / TRIALS,
            "jaxsel, one bootstrap refit",
            refits.median / REPLICATES,
            1 / MOST_REFITS,
            "; ".join(f"{method} covers {coverage[method]:.3f}" for method in methods),
        )
    ]
