"""The signed root of the likelihood ratio, referred to its exact distribution in each tail.

At a difference d, the tail is the probability under the constrained fit of a table whose root is
at least the data's, or under a fit on either side of that one if it is larger. It jumps as tables
enter and leave, so a limit is the farthest value that is not rejected, and a p-value is the largest
tail from the null outward.

Only the lower side is written out. The upper one is that of the swapped table.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import betainc, betaincinv, betaln, ndtri, xlog1py, xlogy

from jaxsel.inference.sparse.risks import Pair, TwoRisks, Values
from jaxsel.numerics.types import TINY

# Roots this close are equal but for rounding.
TIE = 1e-6
# In standard errors. At the constrained fit alone a tail can err by 3.4%, as for a ratio of 10
# subjects to 40; a longer step adds little but width.
_NUISANCE_STEP = 0.4
# Counts are enumerated to this many standard deviations past the data's root, and a few events
# more for skewness. That leaves out less than a thousandth of the tail.
_PAST_ROOT = 2.5
_PAST_EVENTS = 4
# Beyond this root a tail underflows.
_LARGEST_ROOT = 39.0
# A limit is first looked for where the root is from this far below its normal quantile to this
# far above. An empty cell moves it up by about 0.8.
_BELOW, _ABOVE = 0.5, 1.25
# The tail does not rise again after the root has grown by this.
_LAST_RISE = 0.5
# The first grid steps by about 0.04 standard errors, and the later ones leave 2e-5.
_GRIDS = (44, 4, 4, 4, 4, 4)
_LOCATING_GRID = 128
# Each round of locating gains two digits.
_MOST_ROUNDS = 10
# Secants that have not found a threshold after this many steps give way to bisection.
_SECANT_STEPS = 4


def _at_least(count: Values, trials: Values, risk: Values) -> np.ndarray:
    inside = np.clip(count, 1, trials)
    tail = betainc(inside, trials - inside + 1, risk)
    return np.where(count < 1, 1.0, np.where(count > trials, 0.0, tail))


def _likely_counts(trials: Values, risk: Values, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = trials * risk
    reach = (root + _PAST_ROOT) * np.sqrt(mean * (1 - risk)) + _PAST_EVENTS + root**2 / 3
    return np.maximum(np.floor(mean - reach), 0), np.minimum(np.ceil(mean + reach), trials)


def _nearby(table: TwoRisks, risks: Pair, d: np.ndarray) -> Iterator[Pair]:
    """The constrained fit, and those to a total of events that is a little lower and higher."""
    yield risks
    trials, fitted = np.array(table.trials)[:, None], np.array(risks)
    variances = trials * fitted * (1 - fitted)
    step = _NUISANCE_STEP * variances / np.sqrt(variances.sum(0) + TINY)
    for sign in (-1, 1):
        first, second = np.clip(trials * fitted + sign * step, 0, trials)
        yield table._replace(events=(first, second)).risks(d)


def upper_tail(table: TwoRisks, d: np.ndarray) -> np.ndarray:
    """The root rises with the second count and falls with the first. So for each count of the
    group that varies less, the tail is a binomial tail of the other, from a threshold.
    """
    observed, risks = table.root(d), table.risks(d)
    size = np.fmin(np.abs(observed), _LARGEST_ROOT)
    ranges = [_likely_counts(n, p, size) for n, p in zip(table.trials, risks, strict=True)]
    listed = int(np.argmin([np.sum(high - low) for low, high in ranges]))
    other, sign = 1 - listed, 1 - 2 * listed
    lengths = (ranges[listed][1] - ranges[listed][0] + 1).astype(int)
    place = np.repeat(np.arange(len(d)), lengths)
    counts = ranges[listed][0][place] + np.arange(len(place)) - (lengths.cumsum() - lengths)[place]

    # The threshold is the least count of the other group at which `excess` is positive.
    def excess(at: np.ndarray, trial: np.ndarray) -> np.ndarray:
        events = (counts[at], trial) if other else (trial, counts[at])
        return sign * (table._replace(events=events).root(d[place[at]]) - observed[place[at]] + TIE)

    low, high = ranges[other][0][place] - 1, ranges[other][1][place] + 1
    trial, last = np.clip(table.events[other], low + 1, high - 1), np.full((2, len(place)), np.nan)
    at, step = np.arange(len(place)), 0
    while len(at):
        found = excess(at, trial)
        high[at], low[at] = np.where(found > 0, (trial, low[at]), (high[at], trial))
        # The root is nearly linear in a count, so secants are quick. Bisection is sure.
        secant = trial - found * (trial - last[0, at]) / (found - last[1, at])
        guess = trial - np.sign(found) if step == 0 else secant
        is_usable = np.isfinite(guess) & (step <= _SECANT_STEPS)
        last[:, at] = trial, found
        trial = np.round(np.where(is_usable, guess, (low[at] + high[at]) / 2))
        trial, is_open = np.clip(trial, low[at] + 1, high[at] - 1), high[at] - low[at] > 1
        at, trial, step = at[is_open], trial[is_open], step + 1

    n, m = table.trials[listed], table.trials[other]
    log_choose = -np.log1p(n) - betaln(n - counts + 1, counts + 1)

    def tail_under(risks: Pair) -> np.ndarray:
        own, rest = np.array(risks)[[listed, other]][:, place]
        chances = np.exp(log_choose + xlogy(counts, own) + xlog1py(n - counts, -own))
        beyond = _at_least(high, m, rest) if other else _at_least(m - high + 1, m, 1 - rest)
        return np.bincount(place, chances * beyond)

    tails = np.max([tail_under(each) for each in _nearby(table, risks, d)], axis=0)
    return np.where(observed < _LARGEST_ROOT, tails, 0.0)


def span(
    table: TwoRisks, statistic: Callable[[np.ndarray], np.ndarray], least: float, most: float
) -> np.ndarray:
    """Differences just outside those at which a falling `statistic` is from `most` to `least`."""
    reach = table.scale.reach
    ends = np.array([-reach, reach])
    for _ in range(_MOST_ROUNDS):
        grid = np.linspace(ends[0], ends[1], _LOCATING_GRID)
        values = statistic(grid[1:-1])
        first, last = int(np.sum(~(values <= most))), 1 + int(np.sum(~(values < least)))
        ends = grid[[first, last]]
        if last - first > _LOCATING_GRID // 4:
            break
    return ends


def _grid(low: float, high: float, size: int) -> np.ndarray:
    """Between two values. At no effect many tables tie, so the tail has a spike to include."""
    grid = np.linspace(low, high, size + 2)[1:-1]
    return np.union1d(grid, [0.0]) if low < 0 < high else grid


def lower_limit(table: TwoRisks, tail: float) -> float:
    """For a table whose estimate is above the edge of its range."""
    quantile = -ndtri(tail)
    for widening in range(1, _MOST_ROUNDS):
        ends = span(table, table.root, quantile - widening * _BELOW, quantile + widening * _ABOVE)
        grid = _grid(ends[0], ends[1], _GRIDS[0])
        accepted = upper_tail(table, grid) > tail
        if accepted.any() and (not accepted[0] or ends[0] == -table.scale.reach):
            break
    for size in (*_GRIDS[1:], 0):
        first = int(np.r_[accepted, True].argmax())
        ends = np.r_[ends[0], grid, ends[1]][first : first + 2]
        if size:
            grid = _grid(ends[0], ends[1], size)
            accepted = upper_tail(table, grid) > tail
    return float(ends[0])


def largest_tail(table: TwoRisks, null: float) -> float:
    """At `null`, which is below the estimate, or any lower value."""
    root = float(table.root(np.array(null)))
    if not root < _LARGEST_ROOT:
        return 0.0
    low = span(table, table.root, root, root + _LAST_RISE)[0]
    return float(upper_tail(table, np.r_[_grid(min(low, null), null, _GRIDS[0]), null]).max())


def one_risk_limits(events: float, trials: float, tail: float) -> np.ndarray:
    """With one group the root is in the order of the count: Clopper and Pearson's limits."""
    lower = betaincinv(events, trials - events + 1, tail) if events else 0.0
    upper = betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1.0
    return np.array([lower, upper])


def one_risk_tail(events: float, trials: float, risk: float) -> float:
    """The smaller of the two."""
    return float(
        np.minimum(_at_least(events, trials, risk), _at_least(trials - events, trials, 1 - risk))
    )
