"""The sample size at which a simulated power meets its target.

Near that size, the probit of the power is close to a·√n less the critical value. So each size that
is tried gives an estimate of the answer, and those that came close are pooled.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

# The search ends at a power within this many Monte Carlo errors of the target.
_NEAR_ERRORS = 2
# Sizes are pooled if their power's probit is this near the target's, where a·√n is trusted.
_NEAR_PROBIT = 0.3
# One round changes the size by at most this factor, since a power of 0 or 1 says little.
_MOST_CHANGE = 8.0
_ROUNDS = 12


class Size(NamedTuple):
    """Not rounded. It is infinite if the largest size allowed falls short."""

    value: float
    monte_carlo_error: float


class _Tried(NamedTuple):
    log_answer: float
    variance: float
    miss: float  # in probits


def _tried(size: int, power: float, trials: int, target: float, critical: float) -> _Tried:
    power = (power * trials + 0.5) / (trials + 1)
    probit, wanted = ndtri(power), critical + ndtri(target)
    reached = max(critical + probit, wanted / _MOST_CHANGE**0.5)
    density = np.exp(-(probit**2) / 2) / np.sqrt(2 * np.pi)
    variance = (2 / (reached * density)) ** 2 * power * (1 - power) / trials
    return _Tried(np.log(size * (wanted / reached) ** 2), variance, probit - ndtri(target))


def solve_size(
    power_at: Callable[[int], float],
    first: int,
    sizes: range,
    target: float,
    trials: int,
    critical: float,
) -> Size:
    """`sizes` are those allowed, and `critical` is the test's normal critical value."""
    tried: dict[int, _Tried] = {}
    guess, error = float(first), np.sqrt(target * (1 - target) / trials)
    for _ in range(_ROUNDS):
        size = sizes[int(np.clip(round((guess - sizes.start) / sizes.step), 0, len(sizes) - 1))]
        if size in tried:
            break
        power = power_at(size)
        tried[size] = _tried(size, power, trials, target, critical)
        if abs(power - target) < _NEAR_ERRORS * error:
            break
        if size == sizes[-1] and power < target:
            return Size(np.inf, np.nan)
        guess = np.exp(tried[size].log_answer)
        # A power that jumps, as of a rare event, would send the guesses back and forth.
        low = max((each for each in tried if tried[each].miss < 0), default=0)
        high = min((each for each in tried if tried[each].miss > 0), default=np.inf)
        if 0 < low < high < np.inf and not low < guess < high:
            guess = np.sqrt(low * high)
    nearest = min(abs(each.miss) for each in tried.values())
    near = [each for each in tried.values() if abs(each.miss) <= max(nearest, _NEAR_PROBIT)]
    answers, variances, _ = np.transpose(near)
    answer = np.exp(np.average(answers, weights=1 / variances))
    return Size(float(answer), float(answer * np.sum(1 / variances) ** -0.5))
