"""When two sides' numbers agree."""

from collections.abc import Mapping

import numpy as np

# R's optimisers stop at their default tolerances, and its confint interpolates a profile.
TOLERANCE_IN_STANDARD_ERRORS = 0.005
TOLERANCE_OF_LOGLIK = 0.001

ON_THE_CONTRASTS_SCALE = ("estimate", "se", "lower", "upper")

Numbers = Mapping[str, float]


def standard_error(numbers: Numbers) -> float:
    """An interval that has none gets the one that its length implies."""
    return numbers["se"] if "se" in numbers else (numbers["upper"] - numbers["lower"]) / (2 * 1.96)


def largest_difference(ours: Numbers, theirs: Numbers) -> float:
    """In standard errors, over each number of theirs. One that we lack gives NaN."""
    gaps = [
        ours.get(name, np.nan) - theirs[name] for name in ON_THE_CONTRASTS_SCALE if name in theirs
    ]
    return float(np.max(np.abs(gaps), initial=0) / standard_error(ours))


def agree(ours: Numbers, theirs: Numbers) -> bool:
    loglik_gap = abs(ours["loglik"] - theirs["loglik"]) if "loglik" in theirs else 0
    return (
        largest_difference(ours, theirs) <= TOLERANCE_IN_STANDARD_ERRORS
        and loglik_gap <= TOLERANCE_OF_LOGLIK
    )
