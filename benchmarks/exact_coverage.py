"""Exact coverage of 95% intervals for a risk difference, with 20 subjects in each arm.

    python -m benchmarks.exact_coverage

Every possible table is analysed once and weighted by its probability. The run fails unless the
calibrated profile covers at least 93.5% everywhere and at most 96.5% on average.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import binom

import jaxsel as js

SIZE = 20
RISKS = np.arange(1, 20) / 20
CALIBRATED = "profile, calibrated"
METHODS: dict[str, Callable[[js.Contrast, int], Any]] = {
    "Wald": lambda contrast, seed: contrast.wald(),
    "profile, χ²": lambda contrast, seed: contrast.profile(),
    CALIBRATED: lambda contrast, seed: contrast.profile(cutoff="bootstrap", seed=seed),
}


def all_limits(method: Callable[[js.Contrast, int], Any]) -> np.ndarray:
    """The limits for each pair of counts. Swapping the arms, or the outcomes, mirrors them."""
    limits = np.empty((SIZE + 1, SIZE + 1, 2))
    for a in range(SIZE // 2 + 1):
        for b in range(a, SIZE - a + 1):
            interval = method(js.two_binomial((a, b), (SIZE, SIZE)), a * (SIZE + 1) + b)
            limits[b, a] = limits[SIZE - a, SIZE - b] = -interval.upper, -interval.lower
            limits[a, b] = limits[SIZE - b, SIZE - a] = interval.lower, interval.upper
    return limits


def expectation(values: np.ndarray) -> np.ndarray:
    """For each pair of risks, the mean over tables of `values[risk, risk, count, count]`."""
    chances = binom.pmf(np.arange(SIZE + 1), SIZE, RISKS[:, None])
    return np.einsum("ia,jb,ijab->ij", chances, chances, values)


def main() -> None:
    warnings.simplefilter("ignore", js.FitWarning)
    truths, coverage = (RISKS - RISKS[:, None])[:, :, None, None], {}
    print(
        "| interval | lowest | at risks | mean | mean width | failed |\n|---|---|---|---|---|---|"
    )
    for name, method in METHODS.items():
        lower, upper = np.moveaxis(all_limits(method), -1, 0)
        holds = (lower <= truths) & (truths <= upper)
        covered = coverage[name] = expectation(holds)
        worst = RISKS[list(np.unravel_index(covered.argmin(), covered.shape))]
        width = expectation(np.broadcast_to(upper - lower, holds.shape)).mean()
        print(
            f"| {name} | {covered.min():.1%} | {worst[0]:.2f}, {worst[1]:.2f} | "
            f"{covered.mean():.1%} | {width:.3f} | {np.isnan(upper - lower).sum()} |",
            flush=True,
        )
    if coverage[CALIBRATED].min() < 0.935 or coverage[CALIBRATED].mean() > 0.965:
        sys.exit("The calibrated profile misses its target.")


if __name__ == "__main__":
    main()
