"""One-sided limits and tests, from the two-sided ones that have the same tail."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from jaxsel.inference.spec import Alternative, IntervalResult, NullTest
from jaxsel.models.parameters import Bounds
from jaxsel.numerics.types import ArrayLike


def two_sided_level(level: float, alternative: Alternative) -> float:
    return level if alternative == "two-sided" else 2 * level - 1


def one_sided_p_value(two_sided: ArrayLike, gap: ArrayLike, alternative: Alternative) -> np.ndarray:
    """`gap` is the estimate less the null."""
    half, sign = np.divide(two_sided, 2), 1 if alternative == "greater" else -1
    return np.where(np.multiply(sign, gap) > 0, half, 1 - half)


def _test(two_sided: Callable[[], NullTest], gap: float, alternative: Alternative) -> NullTest:
    p_value, better_point = two_sided()
    return NullTest(float(one_sided_p_value(p_value, gap, alternative)), better_point)


def one_sided(result: IntervalResult, alternative: Alternative, bounds: Bounds) -> IntervalResult:
    """The other end is the edge of the contrast's range."""
    if alternative == "two-sided":
        return result
    kept = int(alternative == "less")

    def opened(pair: tuple, end: object) -> tuple:
        return (end, pair[1]) if kept else (pair[0], end)

    hull, messages = (result.lower, result.upper), result.messages
    if bounds[0] <= hull[kept] <= bounds[1]:
        of_other_end = {"outside_range", "not_monotone"}
        messages = {flag: text for flag, text in messages.items() if flag not in of_other_end}
    return replace(
        result,
        pieces=[opened(hull, float(bounds[1 - kept]))],
        verdicts=opened(result.verdicts, "boundary"),
        cutoffs=opened(result.cutoffs, np.nan),
        monte_carlo_error=opened(result.monte_carlo_error, 0.0),
        messages=messages,
        test=partial(_test, result.test, result.estimate - result.null, alternative),
    )
