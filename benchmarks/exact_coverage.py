"""Exact coverage of 95% intervals for two risks.

    python -m benchmarks.exact_coverage [difference | ratio | odds_ratio]

Every table is analysed once and weighted by its probability. The run fails unless the default
profile covers at least 94.5% everywhere and at most 97% on average, with no tail over 3%.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit
from scipy.stats import binom

import jaxsel as js


class Design(NamedTuple):
    name: str
    sizes: tuple[int, int]
    risks: np.ndarray


DESIGNS = (
    Design("20 v 20", (20, 20), np.arange(1, 20) / 20),
    Design("10 v 40", (10, 40), np.arange(1, 20) / 20),
    Design("150 v 150", (150, 150), np.arange(1, 21) / 500),
)
DEFAULT = "profile, default"
METHODS: dict[str, Callable[[js.Contrast], js.Interval]] = {
    "Wald": lambda contrast: contrast.wald(),
    "profile, χ²": lambda contrast: contrast.profile(cutoff="chi2"),
    "score": lambda contrast: contrast.score(),
    DEFAULT: lambda contrast: contrast.profile(),
}
TRANSFORMS = {"difference": np.positive, "ratio": np.log, "odds_ratio": logit}
# Counts this unlikely at the highest risk are left out.
NEGLIGIBLE = 1e-5


def all_limits(design: Design, scale: Any) -> np.ndarray:
    """By count, count, method and end; of a ratio, their logarithms. Mirrored tables are reused."""
    n0, n1 = design.sizes
    shape = [int(binom.isf(NEGLIGIBLE, n, design.risks.max())) + 1 for n in design.sizes]
    found: dict[tuple[int, int], np.ndarray] = {}
    for a, b in np.ndindex(*shape):
        if n0 == n1 and (b, a) in found:
            found[a, b] = -found[b, a][:, ::-1]
        elif scale != "ratio" and (n0 - a, n1 - b) in found:
            found[a, b] = -found[n0 - a, n1 - b][:, ::-1]
        else:
            contrast = js.two_binomial((a, b), design.sizes, scale)
            intervals = [method(contrast) for method in METHODS.values()]
            limits = np.array([(each.lower, each.upper) for each in intervals])
            with np.errstate(divide="ignore"):
                found[a, b] = limits if scale == "difference" else np.log(limits)
    return np.reshape(list(found.values()), (*shape, len(METHODS), 2))


def expectation(design: Design, values: np.ndarray) -> np.ndarray:
    """For each pair of risks, the mean over tables of `values[risk, risk, count, count]`."""
    chances = (
        binom.pmf(np.arange(count), size, design.risks[:, None])
        for count, size in zip(values.shape[2:], design.sizes, strict=True)
    )
    return np.einsum("ia,jb,ijab->ij", *chances, values)


def main(scale: str = "difference") -> None:
    warnings.simplefilter("ignore", js.FitWarning)
    print("| design | interval | lowest coverage | mean coverage | worst tail | mean width |")
    print("|---|---|---|---|---|---|")
    is_on_target = True
    for design in DESIGNS:
        limits, transformed = all_limits(design, scale), TRANSFORMS[scale](design.risks)
        truths = (transformed - transformed[:, None])[:, :, None, None]
        for name, (lower, upper) in zip(METHODS, limits.transpose(2, 3, 0, 1), strict=True):
            covered = expectation(design, (lower <= truths) & (truths <= upper))
            tail = max(expectation(design, miss).max() for miss in (truths < lower, upper < truths))
            width = expectation(design, (upper - lower)[None, None]).mean()
            print(
                f"| {design.name} | {name} | {covered.min():.1%} | {covered.mean():.1%} | "
                f"{tail:.1%} | {width:.3f} |",
                flush=True,
            )
            if name == DEFAULT:
                is_on_target &= covered.min() >= 0.945 and covered.mean() <= 0.97 and tail <= 0.03
    if not is_on_target:
        sys.exit("The default profile misses its target.")


if __name__ == "__main__":
    main(*sys.argv[1:])
