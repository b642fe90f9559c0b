"""How often sandwich intervals cover when the model's own variance is wrong.

    python -m benchmarks.sandwich_coverage [--trials N]

The arm has no effect. Clusters have a random intercept, and the rows' variance differs by arm.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxsel as js

UNEQUAL = [8, 10, 12, 15, 18, 22, 26, 32, 40, 50]
DOMINANT = [4, 5, 6, 8, 10, 12, 15, 20, 40, 80]
Simulator = Callable[[np.random.Generator], pd.DataFrame]


def rows(rng: np.random.Generator) -> pd.DataFrame:
    arm, x = (np.arange(24) < 10).astype(int), rng.normal(size=24)
    return pd.DataFrame({"arm": arm, "x": x, "y": x + (1 + arm) * rng.normal(size=24)})


def clusters(sizes: list[int], family: str, rng: np.random.Generator) -> pd.DataFrame:
    site = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=len(site))
    # In the normal model, a tenth of the variance is between clusters.
    eta = 0.3 * x + rng.normal(0, 1 / 3, len(sizes))[site]
    outcomes = {
        "gaussian": eta + rng.normal(size=len(site)),
        "binomial": rng.binomial(1, expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }
    return pd.DataFrame({"arm": site % 2, "x": x, "site": site, "y": outcomes[family]})


DESIGNS: dict[str, tuple[str, Simulator]] = {
    "Normal, 24 rows, unequal variances": ("gaussian", rows),
    **{
        f"{name}, ten clusters of 8 to 50": (family, partial(clusters, UNEQUAL, family))
        for name, family in [("Normal", "gaussian"), ("Binary", "binomial"), ("Counts", "poisson")]
    },
    "Normal, ten clusters of 4 to 80": ("gaussian", partial(clusters, DOMINANT, "gaussian")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage of 95% sandwich intervals.")
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    warnings.simplefilter("ignore", js.FitWarning)
    print("| design | default, % | `df=np.inf`, % | flagged |\n|---|---|---|---|")
    for description, (family, simulate) in DESIGNS.items():
        rng, covered, flagged = np.random.default_rng(1), [], 0
        for _ in range(trials):
            data = simulate(rng)
            effect = js.glm("y ~ arm + x", data, family).contrast("arm")
            cluster = "site" if "site" in data else None
            intervals = [effect.wald(cov="robust", cluster=cluster, df=df) for df in (None, np.inf)]
            covered.append([each.lower <= 0 <= each.upper for each in intervals])
            flagged += bool(intervals[0].flags)
        shares = np.mean(covered, axis=0)
        errors = np.sqrt(shares * (1 - shares) / trials)
        cells = [
            f"{100 * share:.1f} ± {100 * error:.1f}"
            for share, error in zip(shares, errors, strict=True)
        ]
        print(f"| {description} | {' | '.join(cells)} | {flagged / trials:.0%} |", flush=True)


if __name__ == "__main__":
    main()
