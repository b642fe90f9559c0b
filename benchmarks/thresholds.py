"""How often Wald intervals with no flag cover, as an instrument goes from useless to strong.

Run as `python -m benchmarks.thresholds`. It prints a Markdown table.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxsel as js

EFFECT, DELTA = 0.5, 1.0
TRIALS = {200: 1000, 1000: 400}
PULLS = (0.0, 0.5, 1.0, 1.5)


def one_trial(size: int, pull: float, index: int) -> tuple[bool, bool]:
    """Whether the arm effect's Wald interval covers, and whether it carries no flag."""
    rng = np.random.default_rng([size, round(10 * pull), index])
    arm, instrument = rng.integers(0, 2, size), rng.normal(size=size)
    y = EFFECT * arm + rng.normal(size=size)
    seen = rng.random(size) < expit(0.5 + 0.5 * arm + pull * instrument + DELTA * y)
    data = pd.DataFrame({"arm": arm, "w": instrument, "y": np.where(seen, y, np.nan)})
    interval = js.selection("y ~ arm", "~ arm + w", data).compare("arm", 0, 1).wald()
    return interval.lower < EFFECT < interval.upper, not interval.flags


def main() -> None:
    warnings.simplefilter("ignore", js.FitWarning)
    print("| subjects | instrument's log-odds per SD | all cover | flagged | unflagged cover |")
    print("|---|---|---|---|---|")
    for (size, trials), pull in product(TRIALS.items(), PULLS):
        covers, quiet = np.array([one_trial(size, pull, index) for index in range(trials)]).T
        unflagged = f"{covers[quiet].mean():.1%} of {quiet.sum()}" if quiet.any() else "none"
        cells = (f"{size:,}", pull, f"{covers.mean():.1%}", f"{1 - quiet.mean():.1%}", unflagged)
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
